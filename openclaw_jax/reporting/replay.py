"""One episode as an animation."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image, ImageDraw

from openclaw_jax.core import registry
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError, checked_seed
from openclaw_jax.core.formatting import format_number
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import type_name
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.canvas import font
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.python_env import PythonEnv, Simulators
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting.animation import Animation
from openclaw_jax.training.fitting import check_policy, fitted
from openclaw_jax.training.host_evaluation import play_on_host
from openclaw_jax.training.rollout import pieces
from openclaw_jax.training.snapshot import Snapshot
from openclaw_jax.training.standing import chosen

_MOST_FRAMES = 250
_LEAST_SIDE, _MOST_SIDE, _LEAST_WIDTH, _LINE = 300, 640, 360, 19  # pixels


class _Moment(NamedTuple):
    """An episode after so many steps: its score so far, and its state or its picture."""

    steps: int
    score: float
    shown: Any


def replay(
    run: Snapshot | Policy,
    path: PathLike | None = None,
    *,
    env: Env | None = None,
    seed: int = 0,
    checkpoint: str = "best",
) -> Animation:
    """Animate one greedy episode of an environment that can draw itself, in up to 250 frames.

    The result plays in a notebook.

    Args:
        run: A run; or with `env`, any policy that `evaluate` takes.
        path: A .gif or .mp4 file to write.
        env: Where to play, if not in the run's own environment.
        seed: The episode is the first of `evaluate` with this seed.
        checkpoint: Of a run with a monitor, "best" or "last".
    """
    Animation.check_path(path)
    seed, notes = checked_seed(seed), []
    if isinstance(run, Snapshot):
        own, standing = chosen(run, checkpoint)
        if standing.state in ("diverged", "unfinished"):
            notes.append(f"{standing.state} run, at step {standing.steps:,}")
        source: Any = (
            own.policy if env is None else dataclasses.replace(own, best=None, diverged=None)
        )
        env = own.scoring_env if env is None else env
    elif env is None:
        raise InputError(
            f"replay needs a run, or a policy and env=; got {run!r}. Try load(folder)."
        )
    else:
        source = run
    check_declarations(env)
    policy, env = fitted(source, env)
    check_policy(policy, env)
    moments = (_of_simulator if isinstance(env, PythonEnv) else _of_states)(policy, env, seed)
    pictures = _alike([_as_image(env, moment.shown) for moment in moments])
    title, score = registry.label_of(env), env.score.replace("_", " ")
    frames = [
        _captioned(
            picture,
            [title, *notes, f"step {moment.steps:,}, {score} {format_number(moment.score)}"],
        )
        for picture, moment in zip(pictures, moments, strict=True)
    ]
    animation = Animation(frames, frames_per_second=min(25, max(4, len(frames) / 8)))
    if path is not None:
        animation.save(path)
    return animation


class _Selection:
    """Keeps evenly spaced moments of an episode whose length is not known beforehand."""

    def __init__(self) -> None:
        self._kept: list[_Moment] = []
        self._stride = 1

    def wants(self, steps: int) -> bool:
        return steps % self._stride == 0

    def add(self, moment: _Moment) -> None:
        self._kept.append(moment)
        if len(self._kept) > 2 * _MOST_FRAMES:
            self._kept, self._stride = self._kept[::2], 2 * self._stride

    def until(self, last: _Moment) -> list[_Moment]:
        earlier = [moment for moment in self._kept if moment.steps < last.steps]
        return [*earlier[:: ceil_div(len(earlier), _MOST_FRAMES - 1)], last]


def _of_states(policy: Policy, env: Any, seed: int) -> list[_Moment]:
    kept = _Selection()
    for steps, (state, total) in enumerate(_states(policy, env, seed)):
        if not steps:
            env.render(state)  # so that an environment without a picture is refused at once
        if kept.wants(steps):
            kept.add(_Moment(steps, total, state))

    def drawn(steps: int, total: float, state: Any) -> _Moment:
        own = env.own_return(state)
        scores = {"return": total if own is None else own, "length": steps}
        score = scores[env.score] if env.score in scores else env.metrics(state)[env.score]
        return _Moment(steps, float(score), env.render(state))

    return [drawn(*moment) for moment in kept.until(_Moment(steps, total, state))]


def _states(policy: Policy, env: Env, seed: int) -> Iterator[tuple[Any, float]]:
    """The episode's first state and that after each step, with the sum of rewards so far."""
    total = 0.0
    for number, piece in enumerate(
        pieces(policy, env, np.array([0, seed], np.uint32), 1, True, True)
    ):
        if not number:
            yield jax.tree.map(lambda x: x[0, 0].copy(), piece.state), total
        for step in np.flatnonzero(np.reshape(piece.active, (len(piece.reward), -1)).any(1)):  # type: ignore[arg-type]
            total += float(piece.reward[step].mean())
            yield jax.tree.map(lambda x, step=step: x[step, 0].copy(), piece.next_state), total


def _of_simulator(policy: Policy, env: Any, seed: int) -> list[_Moment]:
    kept, shown = _Selection(), None

    def draw(simulators: Simulators, steps: int, score: float) -> _Moment:
        nonlocal shown
        if (picture := simulators.render()) is not None:
            shown = np.array(picture)
        return _Moment(steps, score, shown)

    def begin(simulators: Simulators) -> None:
        kept.add(draw(simulators, 0, 0.0))

    for step in play_on_host(policy, env.for_rendering(), 1, seed, True, begin):
        if kept.wants(step.time + 1) or step.transition.done[0]:
            last = draw(step.simulators, step.time + 1, float(step.results[env.score][0]))
            if kept.wants(last.steps):
                kept.add(last)
    return kept.until(last)


def _as_image(env: Env, picture: Any) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture.convert("RGB")
    pixels = np.asarray(picture)
    if pixels.dtype.kind in "fb" and pixels.size and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = np.round(255.0 * pixels).astype(np.uint8)
    is_bytes = (
        pixels.dtype.kind in "iu" and pixels.size and 0 <= pixels.min() <= pixels.max() <= 255
    )
    if not is_bytes or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"{type(env.unwrapped).__name__}.render must give an image [height, width, 3], of "
            f"whole numbers up to 255 or floats up to 1; got {type_name(pixels)}. "
            "Try .astype(np.uint8)."
        )
    return Image.fromarray(pixels.astype(np.uint8)).convert("RGB")


def _alike(pictures: list[Image.Image]) -> list[Image.Image]:
    """Pictures of one handy size. Small ones grow by a whole factor, which keeps them sharp."""
    longest = max(pictures[0].size)
    factor = min(ceil_div(_LEAST_SIDE, longest), _MOST_SIDE / longest)
    method = Image.Resampling.NEAREST if factor >= 1 else Image.Resampling.LANCZOS
    width, height = (max(round(side * factor), 1) for side in pictures[0].size)
    return [picture.resize((width, height), method) for picture in pictures]


def _captioned(picture: Image.Image, lines: list[str]) -> Image.Image:
    top = _LINE * len(lines) + 8
    frame = Image.new("RGB", (max(picture.width, _LEAST_WIDTH), top + picture.height), "white")
    frame.paste(picture, ((frame.width - picture.width) // 2, top))
    for number, line in enumerate(lines):
        ImageDraw.Draw(frame).text((8, 5 + _LINE * number), line, "#222222", font(13))
    return frame
