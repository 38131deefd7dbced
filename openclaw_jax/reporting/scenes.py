"""The classic control tasks, drawn from their states."""

from typing import Any

import numpy as np

from openclaw_jax.reporting.replay import HEIGHT, WIDTH, Canvas
from openclaw_jax.reporting.style import color

_GREY, _MIDDLE = "#999999", np.array([WIDTH / 2, HEIGHT / 2 + 10])


def _rod(canvas: Canvas, pivot: np.ndarray, angle: float, length: float) -> np.ndarray:
    """A rod at an angle clockwise from upright. Returns its tip."""
    tip = pivot + length * np.array([np.sin(angle), -np.cos(angle)])
    canvas.line([pivot, tip], color(1), 10)
    canvas.disc(tip, 5, color(1))
    canvas.disc(pivot, 6, "#222222")
    return tip


def cartpole(canvas: Canvas, env: Any, state: np.ndarray) -> None:
    """The track spans the allowed ±2.4 m."""
    pivot = np.array([WIDTH / 2 + state[0] / 2.4 * (WIDTH / 2 - 40), HEIGHT - 80])
    canvas.line([(40, HEIGHT - 58), (WIDTH - 40, HEIGHT - 58)], _GREY, 2)
    canvas.box(pivot - (30, 8), pivot + np.array([30, 20]), color(0))
    _rod(canvas, pivot, state[2], 130)


def pendulum(canvas: Canvas, env: Any, state: np.ndarray) -> None:
    """The grey line is upright."""
    canvas.line([_MIDDLE, _MIDDLE - (0, 128)], _GREY, 1)
    _rod(canvas, _MIDDLE, -state[0], 115)


def acrobot(canvas: Canvas, env: Any, state: np.ndarray) -> None:
    """The tip must rise above the grey line."""
    canvas.line([(100, _MIDDLE[1] - 60), (WIDTH - 100, _MIDDLE[1] - 60)], _GREY, 1)
    elbow = _rod(canvas, _MIDDLE, np.pi - state[0], 60)
    _rod(canvas, elbow, np.pi - state[0] - state[1], 60)


def mountain_car(canvas: Canvas, env: Any, state: np.ndarray) -> None:
    """The flag is on the right-hand hill."""

    def ground(x: Any) -> np.ndarray:
        return np.stack([20 + (x + 1.2) / 1.8 * (WIDTH - 40), 175 - 100 * np.sin(3 * x)], -1)

    flag = ground(0.45 if env.action_space.shape else 0.5)
    canvas.line(ground(np.linspace(-1.2, 0.6, 90)), _GREY, 2)
    canvas.line([flag, flag - (0, 36)], "#222222", 2)
    canvas.box(flag - (0, 36), flag - (-18, 24), color(2))
    canvas.disc(ground(state[0]) - (0, 11), 10, color(0))
