"""The classic control tasks, drawn from their states."""

from typing import Any

import numpy as np

from openclaw_jax.envs.canvas import HEIGHT, WIDTH, Canvas

_BLUE, _ORANGE, _GREEN, _GREY = "#0072B2", "#D55E00", "#009E73", "#999999"
_MIDDLE = np.array([WIDTH / 2, HEIGHT / 2])


def _rod(canvas: Canvas, pivot: np.ndarray, angle: float, length: float) -> np.ndarray:
    """A rod at an angle clockwise from upright. Returns its tip."""
    tip = pivot + length * np.array([np.sin(angle), -np.cos(angle)])
    canvas.line([pivot, tip], _ORANGE, 10)
    canvas.disc(tip, 5, _ORANGE)
    canvas.disc(pivot, 6, "#222222")
    return tip


def cartpole(state: Any) -> np.ndarray:
    """The track spans the allowed ±2.4 m."""
    canvas = Canvas()
    pivot = np.array([WIDTH / 2 + state[0] / 2.4 * (WIDTH / 2 - 40), HEIGHT - 80])
    canvas.line([(40, HEIGHT - 58), (WIDTH - 40, HEIGHT - 58)], _GREY, 2)
    canvas.box(pivot - (30, 8), pivot + np.array([30, 20]), _BLUE)
    _rod(canvas, pivot, state[2], 130)
    return canvas.finished()


def pendulum(state: Any) -> np.ndarray:
    """The grey line is upright."""
    canvas = Canvas()
    canvas.line([_MIDDLE, _MIDDLE - (0, 128)], _GREY, 1)
    _rod(canvas, _MIDDLE, -state[0], 115)
    return canvas.finished()


def acrobot(state: Any) -> np.ndarray:
    """The tip must rise above the grey line."""
    canvas = Canvas()
    canvas.line([(100, _MIDDLE[1] - 60), (WIDTH - 100, _MIDDLE[1] - 60)], _GREY, 1)
    elbow = _rod(canvas, _MIDDLE, np.pi - state[0], 60)
    _rod(canvas, elbow, np.pi - state[0] - state[1], 60)
    return canvas.finished()


def mountain_car(state: Any, goal: float) -> np.ndarray:
    """The flag is on the right-hand hill."""
    canvas = Canvas()

    def ground(x: Any) -> np.ndarray:
        return np.stack([20 + (x + 1.2) / 1.8 * (WIDTH - 40), 175 - 100 * np.sin(3 * x)], -1)

    flag = ground(goal)
    canvas.line(ground(np.linspace(-1.2, 0.6, 90)), _GREY, 2)
    canvas.line([flag, flag - (0, 36)], "#222222", 2)
    canvas.box(flag - (0, 36), flag - (-18, 24), _GREEN)
    canvas.disc(ground(state[0]) - (0, 11), 10, _BLUE)
    return canvas.finished()


def arm(angles: Any, goal: Any, link: float) -> np.ndarray:
    """An arm of two links on a turning base, from above and from the side. Its goal is green."""
    canvas, (base, shoulder, elbow) = Canvas(), angles
    out, up = (link * np.cumsum([0, f(shoulder), f(shoulder + elbow)]) for f in (np.cos, np.sin))
    joints = np.stack([out * np.cos(base), out * np.sin(base), up], axis=1)
    for name, axis, origin in (("from above", 1, (110, 160)), ("from the side", 2, (390, 160))):
        *points, aim = origin + np.array([120, -120]) * np.vstack([joints, goal])[:, [0, axis]]
        canvas.text((origin[0] + 30, 14), name)
        canvas.disc(aim, 9, _GREEN)
        canvas.line(points, _ORANGE, 6)
        for point in points:
            canvas.disc(point, 4, "#222222")
    return canvas.finished()
