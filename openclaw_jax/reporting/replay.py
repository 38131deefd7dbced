"""One episode as an animation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageDraw

from openclaw_jax.core import registry
from openclaw_jax.core.errors import InputError, checked_seed, whole_number
from openclaw_jax.core.formatting import format_number
from openclaw_jax.core.policy import Policy
from openclaw_jax.envs.base import Env
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting.animation import Animation, font
from openclaw_jax.training.snapshot import Snapshot
from openclaw_jax.training.standing import chosen
from openclaw_jax.wrappers.base import innermost_state

WIDTH, HEIGHT, _OVERSAMPLING = 560, 300, 2
_MOST_FRAMES, _MOST_STEPS = 250, 100_000


class Canvas:
    """A frame to draw on, in pixels from its top left corner."""

    def __init__(self) -> None:
        self._image = Image.new("RGB", (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING), "white")
        self._draw = ImageDraw.Draw(self._image)

    @staticmethod
    def _scaled(*points: Any) -> list[float]:
        return (np.array(points, float).ravel() * _OVERSAMPLING).tolist()

    def line(self, points: Any, color: Any, width: int) -> None:
        """A line through several points."""
        self._draw.line(self._scaled(*points), color, width * _OVERSAMPLING, "curve")

    def box(self, top_left: Any, bottom_right: Any, color: Any) -> None:
        """A filled rectangle."""
        self._draw.rectangle(self._scaled(top_left, bottom_right), color)

    def disc(self, centre: Any, radius: float, color: Any) -> None:
        """A filled circle."""
        self._draw.ellipse(self._scaled(np.subtract(centre, radius), np.add(centre, radius)), color)

    def text(self, place: Any, text: str, anchor: str = "mm") -> None:
        """A label."""
        x, y = self._scaled(place)
        self._draw.text((x, y), text, "#222222", font(13 * _OVERSAMPLING), anchor)

    def finished(self) -> Image.Image:
        """The frame, with smooth edges."""
        return self._image.reduce(_OVERSAMPLING)


@jax.jit
def episode(policy: Policy, env: Env, key: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
    """After each of `max_steps` greedy steps: the state, the reward, and whether it has ended."""

    def step(carry: Any, key: jax.Array) -> Any:
        state, obs, memory, reward = carry
        told = {"reward": reward} if policy.needs_reward else {}
        action, memory = policy.step(memory, obs, env.action_mask(state), **told)
        state, obs, reward, terminated = env.step(key, state, action)
        carry = state, obs, memory, jnp.zeros(env.agent_shape, jnp.float32) + jnp.float32(reward)
        return carry, (state, reward, terminated | env.truncated(state))

    keys = jax.random.split(key, env.max_steps + 1)
    start = *env.reset(keys[0]), policy.initial_memory(), jnp.zeros(env.agent_shape, jnp.float32)
    return jax.lax.scan(step, start, keys[1:])[1]


def replay(
    run: Snapshot, path: PathLike | None = None, *, seed: int = 0, checkpoint: str = "best"
) -> Animation:
    """Animate one greedy episode in an environment that has a picture, in up to 250 frames.

    It shows in a notebook, and is written to `path`, a GIF file, if there is one. Of a run with a
    monitor, the best checkpoint plays, unless `checkpoint` is "last".
    """
    if not isinstance(run, Snapshot):
        raise InputError(f"replay needs a run, got {run!r}. Try load(folder).")
    Animation.check_path(path)
    run, standing = chosen(run, checkpoint)
    env, name = run.scoring_env, registry.label_of(run.env)
    if name not in registry.SCENES:
        raise InputError(
            f"There is no picture of {name}. Try {', '.join(registry.SCENES)}. An application may "
            "have a replay command of its own."
        )
    draw = registry.SCENES.load(name)
    whole_number("max_steps", env.max_steps, high=_MOST_STEPS, example=1000)
    key = jax.random.key(np.uint32(checked_seed(seed)))
    states, rewards, ended = jax.device_get(episode(run.policy, env, key))
    length = int(np.argmax(np.append(ended[:-1], True))) + 1
    returns, frames = np.cumsum(rewards), []
    for index in range(length - 1, -1, -length // _MOST_FRAMES)[::-1]:
        canvas, state = Canvas(), jax.tree.map(lambda x, index=index: x[index], states)
        draw(canvas, env.unwrapped, innermost_state(env, state))
        own = env.own_return(state)
        total = returns[index] if own is None else own
        score = {"return": total, **env.metrics(state)}[env.score]
        canvas.text((10, 8), name, "la")
        if standing.state in ("diverged", "unfinished"):
            canvas.text((10, 26), f"{standing.state} run, at step {standing.steps:,}", "la")
        status = f"step {index + 1}, {env.score.replace('_', ' ')} {format_number(float(score))}"
        canvas.text((WIDTH - 10, 8), status, "ra")
        frames.append(canvas.finished())
    animation = Animation(frames, frames_per_second=min(25, max(10, len(frames) / 8)))
    if path is not None:
        animation.save(path)
    return animation
