"""EnvPool environments, which its own threads step between compiled calls."""

import ctypes
import functools
import importlib.metadata
import warnings
from typing import Any, Literal, Self

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.node import attributes
from openclaw_jax.core.pytree import Action, Obs
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.atari import AtariRules, fire_action
from openclaw_jax.envs.adapters.gymnasium_spaces import in_their_form, ours
from openclaw_jax.envs.adapters.info import Names, numbers_in
from openclaw_jax.envs.base import NO_LIMIT, Adapter
from openclaw_jax.envs.python_env import (
    FirstEpisodes,
    Outcome,
    PythonEnv,
    Simulators,
    episode_seeds,
)

_CHOSEN_HERE = ("num_envs", "batch_size", "seed", "env_seed", "max_episode_steps")
_OURS = ("source", "max_steps", "last_info", "summed_info", "score", "score_direction")
# Options of `envpool.make` that are not in a task's configuration.
_OF_MAKE = (
    "from_pixels",
    "render_mode",
    "render_env_id",
    "render_width",
    "render_height",
    "render_camera_id",
)
_MASK_IN_INFO = "legal_action_mask"


class EnvPool(PythonEnv, Adapter):
    """An EnvPool task for one player. Its state is not saved, so a resumed run starts new episodes.

    Atari games have the standard preprocessing. `reward_clip` and `episodic_life` are on unless
    you turn them off, and change only what is learned from: returns are whole games' scores.

    Args:
        source: A registered id.
        max_steps: The time limit, if not the task's own.
        last_info: Keys of `info` to log at an episode's end.
        summed_info: Keys of `info` to sum over an episode.
        score: What ranks policies: "return", "length" or a logged number.
        score_direction: Whether a higher ("max") or a lower ("min") score is better.
        options: For `envpool.make`.
    """

    library = "envpool"

    def __init__(
        self,
        source: str,
        *,
        max_steps: int | None = None,
        last_info: Names = (),
        summed_info: Names = (),
        score: str | None = None,
        score_direction: Literal["max", "min"] | None = None,
        **options: Any,
    ) -> None:
        self.source = self.find_task(str(source))
        self.keep_options(last_info, summed_info, score, score_direction)
        alias = options.pop("max_episode_steps", None)
        max_steps = alias if max_steps is None else max_steps
        config = self._spec().config._asdict()
        known = [name for name in (*config, *_OF_MAKE) if name not in _CHOSEN_HERE]
        for name in options.keys() - set(known):
            raise unknown(f"option of {self.source}:", name, known)
        if config["max_num_players"] > 1:
            raise InputError(
                f"{self.source} has several players, which EnvPool's adapter does not support. "
                "Try a game of pgx: or jaxmarl:."
            )
        vars(self).update(options)
        limit = min(config["max_episode_steps"], NO_LIMIT) if max_steps is None else max_steps
        self.max_steps = whole_number("max_steps", limit, example=1000)
        self._is_atari = "episodic_life" in config
        with warnings.catch_warnings(action="ignore"):  # Gymnasium warns about 64-bit bounds
            spec = self._spec(**options)
            seen, actions = ours(spec.observation_space), ours(spec.action_space, action=True)
        if any(base.__module__.startswith("envpool.mujoco") for base in type(spec).__mro__):
            _show_mujoco_the_bundled_egl()
        has_mask = isinstance(seen, dict) and "action_mask" in seen
        masked = has_mask and seen["action_mask"].size == sum(choice_sizes(actions))
        masked |= _MASK_IN_INFO in {k.removeprefix("info:") for k in spec.state_array_spec}
        self._declared = Spec(seen, actions, masked)

    @classmethod
    def tasks(cls) -> list[str]:
        return sorted(require("envpool", "envpool").list_all_envs())

    def _spec(self, **options: Any) -> Any:
        try:
            return require("envpool", "envpool").make_spec(self.source, **options)
        except (TypeError, ValueError, RuntimeError, ImportError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"EnvPool cannot make {self.source} with {options}: {reason}"
            ) from error

    @property
    def observation_space(self) -> Any:
        return self._declared.observation_space

    @property
    def action_space(self) -> Any:
        return self._declared.action_space

    @property
    def masked(self) -> bool:  # type: ignore[override]
        return self._declared.masked and not self._ignores_mask

    @property
    def _arguments(self) -> dict[str, Any]:
        return {name: x for name, x in attributes(self).items() if not name.startswith("_")}

    @property
    def can_stagger(self) -> bool:
        return not self._is_atari and self.max_steps < NO_LIMIT

    def for_rendering(self) -> Self:
        return self.replace(render_mode="rgb_array")

    def open(self, count: int, seed: int, *, scoring: bool = False) -> Simulators:
        options = {name: x for name, x in self._arguments.items() if name not in _OURS}
        clip, lives = (options.pop(name, True) for name in ("reward_clip", "episodic_life"))
        pool = _Pool(self, options)
        # EnvPool seeds its environments with consecutive numbers, which runs must not share.
        consecutive = 2 * ((episode_seeds(seed, 1) >> 2) + np.arange(count))
        pool.restart(episode_seeds(seed, count) if scoring else consecutive)
        if not self._is_atari:
            return pool
        return AtariRules(pool, clip, lives, fire_action(pool.config["task"], pool.config))


@functools.cache
def _show_mujoco_the_bundled_egl() -> None:
    """EnvPool's Linux wheels bring their own EGL, and its MuJoCo ends the process at the first
    picture unless that one's symbols are global. This must come before another EGL is loaded."""
    for file in importlib.metadata.files("envpool") or ():
        if file.name.startswith("libEGL"):
            ctypes.CDLL(str(file.locate()), ctypes.RTLD_GLOBAL)


class _Pool(Simulators):
    """Resets each environment as soon as it ends. EnvPool would spend the next step on that."""

    def __init__(self, env: EnvPool, options: dict[str, Any]) -> None:
        self._env, self._options = env, options
        self._names = (*env.info_names, "lives") if env._is_atari else env.info_names
        self._pool: Any = None

    def restart(self, seeds: np.ndarray) -> None:
        self.close()  # a pool can be seeded only when it is made
        with warnings.catch_warnings(action="ignore"):
            self._pool = require("envpool", "envpool").make_gymnasium(
                self._env.source,
                num_envs=len(seeds),
                seed=(seeds >> 1).tolist(),
                max_episode_steps=self._env.max_steps,
                **self._options,
            )
            self._actions, self.config = self._pool.action_space, self._pool.config
            obs, info = self._pool.reset()
        self._env.check_info(numbers_in(info))
        self._view, self._lengths = self._seen(obs, info), np.zeros(len(seeds), int)
        self._first, self._has_ended = FirstEpisodes(self._lengths.copy()), False

    def cut_short(self, lengths: np.ndarray) -> None:
        self._first = FirstEpisodes(lengths)

    def render(self) -> np.ndarray | None:
        try:
            return None if self._has_ended else self._pool.render()[0]
        except RuntimeError as error:
            raise InputError(f"EnvPool cannot draw {self._env.source}: {error}") from error

    def _seen(self, obs: Any, info: dict[str, Any]) -> tuple[Obs, np.ndarray | None]:
        obs = jax.tree.map(
            lambda space, x: np.asarray(x, space.dtype).reshape(-1, *space.shape),
            self._env.observation_space,
            obs,
        )
        if not self._env.masked:
            return obs, None
        mask = info[_MASK_IN_INFO] if _MASK_IN_INFO in info else obs["action_mask"]
        return obs, mask.reshape(len(mask), -1) != 0

    def look(self) -> tuple[Obs, np.ndarray | None]:
        return self._view

    def step(self, action: Action, playing: np.ndarray | None = None) -> Outcome:
        actions = in_their_form(self._actions, action)
        obs, reward, terminated, truncated, info = self._pool.step(actions)
        if self._env._is_atari:  # a game that ends in the limit's step has ended all the same
            terminated = terminated | (info["terminated"] != 0)
        self._lengths += 1  # some tasks ignore max_episode_steps
        truncated = (truncated | (self._lengths >= self._env.max_steps)) & ~terminated
        last, mask = self._view = self._seen(obs, info)
        outcome = self._first.staggered(Outcome(reward, last, terminated, truncated, mask))
        self._has_ended = terminated[0] | outcome.truncated[0]
        if len(ended := np.flatnonzero(terminated | outcome.truncated).astype(np.int32)):
            fresh, about = self._pool.reset(ended)
            self._view, self._lengths[ended] = jax.tree.map(np.copy, self._view), 0
            for whole, part in zip(
                *map(jax.tree.leaves, (self._view, self._seen(fresh, about))), strict=True
            ):
                whole[about["env_id"]] = part
        numbers = numbers_in(info) if self._names else {}
        means = {name: numbers[name].reshape(len(reward), -1).mean(1) for name in self._names}
        return outcome._replace(info=means)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None
