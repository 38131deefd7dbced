"""Craftax and Craftax-Classic, inside the compiled program."""

import contextlib
import functools
import sys
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.spaces import Discrete
from openclaw_jax.envs.adapters.suite import Step, SuiteWithParameters


class Craftax(SuiteWithParameters):
    """A Craftax world. Options are its parameters, as `day_length`, or static ones, as `map_size`.

    The metric `achievements` counts those of an episode, and `achieved/NAME` is 1 or 0 for each.
    """

    library = "craftax"
    costly_reset = True
    _needed_method = "step_env"

    @classmethod
    def tasks(cls) -> list[str]:
        games, views = ("Craftax-Classic", "Craftax"), ("Symbolic", "Pixels")
        return [f"{game}-{view}-v1" for game in games for view in views]

    def _make(self, name: str, **options: Any) -> Any:
        world = _registered(name)
        return type(world)(world.default_static_params().replace(**options))

    @property
    def _constructor_names(self) -> list[str]:
        if not isinstance(self.source, str):
            return []
        return list(vars(_registered(self.source).default_static_params()))

    def _own_limit(self) -> int:
        return int(self._params.max_timesteps)

    @property
    def action_space(self) -> Discrete:
        return Discrete(self._inner.num_actions)

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        obs, state = self._inner.reset_env(key, self._params)
        return state, obs

    def _advance(self, key: Key, state: Any, action: Action) -> Step:
        params = self._params.replace(max_timesteps=self.max_steps)
        obs, after, reward, _, info = self._inner.step_env(key, state, action, params)
        terminated = self._inner.is_terminal(after, params.replace(max_timesteps=2**31 - 1))
        return Step(after, obs, reward, terminated, info)

    def _picture(self, state: Any) -> Any:
        game = ".".join(type(state).__module__.split(".")[:2])
        return np.clip(_renderer(game)(state), 0, 255).astype(np.uint8)

    def _measure(self, state: Any) -> dict[str, Any]:
        game = ".".join(type(state).__module__.split(".")[:2])
        each = {
            f"achieved/{achievement.name.lower()}": state.achievements[achievement.value]
            for achievement in sys.modules[f"{game}.constants"].Achievement
        }
        return {"achievements": state.achievements.sum(), **each}


@functools.cache
def _registered(name: str) -> Any:
    with contextlib.redirect_stdout(sys.stderr), jax.ensure_compile_time_eval():
        return require("craftax.craftax_env", "craftax").make_craftax_env_from_name(name, False)


@functools.cache
def _renderer(game: str) -> Any:
    with contextlib.redirect_stdout(sys.stderr):
        return jax.jit(require(f"{game}.renderer", "craftax").make_craftax_pixel_renderer(16))
