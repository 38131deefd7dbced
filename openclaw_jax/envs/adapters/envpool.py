"""EnvPool environments, which its own threads step between compiled calls."""

import warnings
from typing import Any, Self

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.node import attributes
from openclaw_jax.core.pytree import Action, Obs
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.atari import AtariRules
from openclaw_jax.envs.adapters.gymnasium_spaces import in_their_form, ours
from openclaw_jax.envs.adapters.info import Names, numbers_in
from openclaw_jax.envs.base import NO_LIMIT, Adapter
from openclaw_jax.envs.python_env import Outcome, PythonEnv, Simulators

_CHOSEN_HERE = ("num_envs", "batch_size", "seed", "env_seed", "max_episode_steps")


class EnvPool(PythonEnv, Adapter):
    """An EnvPool task for one player. Its state is not saved, so a resumed run starts new episodes.

    Atari games have the standard preprocessing. `reward_clip` and `episodic_life` are on unless
    you turn them off, and change only what is learned from: returns are whole games' scores.

    Args:
        source: A registered id.
        max_steps: The time limit, if not the task's own.
        last_info: Keys of `info` to log at an episode's end.
        summed_info: Keys of `info` to sum over an episode.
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
        **options: Any,
    ) -> None:
        self.source = self.find_task(str(source))
        self.keep_info_names(last_info, summed_info)
        max_steps = options.pop("max_episode_steps", max_steps)
        config = self._spec().config._asdict()
        for name in options.keys() - (known := [k for k in config if k not in _CHOSEN_HERE]):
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
        has_mask = isinstance(seen, dict) and "action_mask" in seen
        masked = has_mask and seen["action_mask"].size == sum(choice_sizes(actions))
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
        return self._declared.masked

    @property
    def _arguments(self) -> dict[str, Any]:
        return {name: x for name, x in attributes(self).items() if not name.startswith("_")}

    def replace(self, **changes: Any) -> Self:
        """The environment made again, with other options."""
        return type(self)(**self._arguments | changes)

    def open(self, count: int, seed: int) -> Simulators:
        own = ("source", "max_steps", "last_info", "summed_info")
        options = {name: x for name, x in self._arguments.items() if name not in own}
        rules = [options.pop(name, True) for name in ("reward_clip", "episodic_life")]
        # EnvPool seeds its environments with consecutive numbers, which runs must not share.
        first = int(np.random.SeedSequence(seed).generate_state(1)[0] >> 2)
        with warnings.catch_warnings(action="ignore"):
            pool = require("envpool", "envpool").make_gymnasium(
                self.source, num_envs=count, seed=first, max_episode_steps=self.max_steps, **options
            )
            simulators = _Pool(pool, self)
        return AtariRules(simulators, *rules) if self._is_atari else simulators


class _Pool:
    """Resets each environment as soon as it ends. EnvPool would spend the next step on that."""

    def __init__(self, pool: Any, env: EnvPool) -> None:
        self._pool, self._env, self._actions = pool, env, pool.action_space
        self._names = (*env.info_names, "lives") if env._is_atari else env.info_names
        obs, info = pool.reset()
        env.check_info(numbers_in(info))
        self._obs = self._conformed(obs)

    def _conformed(self, obs: Any) -> Obs:
        return jax.tree.map(
            lambda space, x: np.asarray(x, space.dtype).reshape(-1, *space.shape),
            self._env.observation_space,
            obs,
        )

    def _mask(self, obs: Obs) -> np.ndarray | None:
        if not self._env.masked:
            return None
        return obs["action_mask"].reshape(len(obs["action_mask"]), -1) != 0

    def look(self) -> tuple[Obs, np.ndarray | None]:
        return self._obs, self._mask(self._obs)

    def step(self, action: Action) -> Outcome:
        actions = in_their_form(self._actions, action)
        obs, reward, terminated, truncated, info = self._pool.step(actions)
        last = self._obs = self._conformed(obs)
        if len(ended := np.flatnonzero(terminated | truncated).astype(np.int32)):
            fresh, about = self._pool.reset(ended)
            self._obs = jax.tree.map(np.copy, last)
            for whole, part in zip(
                *map(jax.tree.leaves, (self._obs, self._conformed(fresh))), strict=True
            ):
                whole[about["env_id"]] = part
        numbers = numbers_in(info) if self._names else {}
        means = {name: numbers[name].reshape(len(reward), -1).mean(1) for name in self._names}
        return Outcome(reward, last, terminated, truncated, self._mask(last), info=means)

    def close(self) -> None:
        self._pool.close()
