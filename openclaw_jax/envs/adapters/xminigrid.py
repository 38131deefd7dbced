"""XLand-MiniGrid environments, inside the compiled program."""

import copy
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.spaces import Discrete, MultiDiscrete, unbounded
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.adapters.suite import Step, SuiteWithParameters, raw_key


class XMiniGrid(SuiteWithParameters):
    """A MiniGrid or XLand task. Each cell in view is a tile and a colour, which become one-hot.

    Args:
        source: A registered name, or an environment of xminigrid. Its wrappers apply, except
            those that reset it.
        benchmark: For XLand, the rule sets of which each episode draws one: an
            `xminigrid.Benchmark`, or the name of one, which xminigrid downloads.
        max_steps: The time limit. It is xminigrid's own, on which the reward depends.
        last_info: Numbers in xminigrid's state to log at an episode's end, as "step_num".
        summed_info: Such numbers to sum over an episode.
        options: Its parameters, such as `view_size`, or one `ruleset`.
    """

    library = "xminigrid"
    costly_reset = True
    benchmark: Any = None

    def __init__(
        self,
        source: Any,
        *,
        benchmark: Any = None,
        max_steps: int | None = None,
        last_info: Names = (),
        summed_info: Names = (),
        **options: Any,
    ) -> None:
        if benchmark is not None:
            self.benchmark = benchmark
        super().__init__(
            source, max_steps=max_steps, last_info=last_info, summed_info=summed_info, **options
        )

    @classmethod
    def tasks(cls) -> list[str]:
        return list(require("xminigrid", "xminigrid").registered_environments())

    def _make(self, name: str, **options: Any) -> Any:
        return _registered(name)[0]

    @property
    def _inner(self) -> Any:
        return _without_resets(super()._inner)

    @property
    def _defaults(self) -> Any:
        is_named = isinstance(self.source, str)
        return _registered(self.source)[1] if is_named else self.source.default_params()

    def _check(self, inner: Any) -> None:
        super()._check(inner)
        has_rules = self.benchmark is not None or "ruleset" in self._options
        if "ruleset" in self.default_parameters and not has_rules:
            raise InputError(
                "An XLand task has no goal until it gets rules. Try benchmark='trivial-21k', or in "
                "Python a ruleset."
            )
        if "ruleset" not in self.default_parameters and has_rules:
            raise InputError("Only XLand tasks have rule sets. Try XLand-MiniGrid-R1-9x9.")
        if self.benchmark is not None and "ruleset" in self._options:
            raise InputError("A benchmark draws the ruleset. Pass benchmark or ruleset, not both.")
        if isinstance(self.benchmark, str):
            _downloaded(self.benchmark)

    def _own_limit(self) -> int:
        return int(self._defaults.max_steps)

    @property
    def observation_space(self) -> Any:
        constants, seen = require("xminigrid.core.constants", "xminigrid"), self._first_types[1]
        if getattr(seen, "shape", ())[-1:] != (constants.NUM_LAYERS,):
            return unbounded(seen)
        kinds = max(len(vars(constants.Tiles())), len(vars(constants.Colors())))
        return MultiDiscrete(np.full(seen.shape, kinds), dtype=seen.dtype)

    @property
    def action_space(self) -> Discrete:
        return Discrete(self._inner.num_actions(self._params))

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        params, rules = self._params, self.benchmark
        if rules is not None:
            rules = _downloaded(rules) if isinstance(rules, str) else rules
            params = params.replace(ruleset=rules.sample_ruleset(draws.split(key, 1)[0]))
        timestep = self._inner.reset(params, raw_key(key))
        return timestep, timestep.observation

    def _advance(self, key: Key, state: Any, action: Action) -> Step:
        after = self._inner.step(self._params, state, action)  # the state holds the rules
        return Step(after, after.observation, after.reward, after.discount == 0, vars(after.state))

    def _cut_short(self, state: Any) -> jax.Array:
        return state.last() & (state.discount != 0)

    def _picture(self, state: Any) -> Any:
        return self._inner.render(self._params.replace(render_mode="rgb_array"), state)

    def _measure(self, state: Any) -> dict[str, Any]:
        return {"success": jnp.asarray(state.reward > 0)}


def _without_resets(env: Any) -> Any:
    """Leave out the wrappers that replace an episode's last observation by the next one's first."""
    wrappers = require("xminigrid.wrappers", "xminigrid")
    if isinstance(env, wrappers.GymAutoResetWrapper | wrappers.DmEnvAutoResetWrapper):
        return _without_resets(env._env)
    if isinstance(env, wrappers.Wrapper):
        env = copy.copy(env)
        env._env = _without_resets(env._env)
    return env


@functools.cache
def _registered(name: str) -> tuple[Any, Any]:
    with jax.ensure_compile_time_eval():
        return require("xminigrid", "xminigrid").make(name)


@functools.cache
def _downloaded(name: str) -> Any:
    xminigrid = require("xminigrid", "xminigrid")
    if name not in xminigrid.registered_benchmarks():
        raise unknown("xminigrid benchmark", name, xminigrid.registered_benchmarks())
    try:
        with jax.ensure_compile_time_eval():
            return xminigrid.load_benchmark(name)
    except OSError as error:
        raise InputError(
            f"xminigrid cannot download {name}: {error}. Put its file in the folder that "
            "XLAND_MINIGRID_DATA names."
        ) from error
