"""JaxMARL environments, inside the compiled program."""

import copy
import functools
import inspect
import math
import numbers
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.node import attributes, overridable
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.core.registry import find_name
from openclaw_jax.core.spaces import Box, Discrete, Space, unbounded
from openclaw_jax.envs.adapters.gymnax import space_of
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.adapters.jaxmarl_pictures import picture_of
from openclaw_jax.envs.adapters.suite import Step, Suite, raw_key
from openclaw_jax.envs.base import NO_LIMIT
from openclaw_jax.envs.multi_agent import MultiAgentEnv

_SET_BY_SCENARIO = {
    "num_allies",
    "num_enemies",
    "smacv2_position_generation",
    "smacv2_unit_type_generation",
}
# What MPE takes from its keyword arguments without declaring it.
_MPE_PHYSICS = (
    *("rad", "moveable", "silent", "collide", "mass", "accel", "max_speed"),
    *("u_noise", "c_noise", "damping", "contact_force", "contact_margin"),
)


class World(Record):
    """JaxMARL's state, and the "world_state" that came with the observations."""

    state: PyTree
    world_state: jax.Array | None
    own_return: Any = None  # without the shaped rewards, where those are added


class JaxMarl(Suite, MultiAgentEnv):
    """A JaxMARL environment, with its agents along the first axis in the order of its `agents`.

    Observations and actions of different sizes are padded to the largest. `max_steps` is the
    number of steps in an episode, which in MPE and SMAX is one more than JaxMARL's own setting.
    A dead unit in SMAX plays on with the one action that it has, and shares its team's rewards;
    the metric `win` is 1 where the allies have won.

    Args:
        source: A registered name, or an environment without wrappers.
        shaped_reward: In Overcooked, the weight of the shaped rewards in what the agents learn
            from. True is 1. Reported returns leave them out.
        shaping_iterations: Over this many iterations, that weight falls linearly to 0.
        max_steps: The time limit.
        last_info: Keys of `info` to log at an episode's end.
        summed_info: Keys of `info` to sum over an episode.
        options: For the task's constructor. A `scenario` or a `layout` may be given by name.
    """

    library = "jaxmarl"
    shaped_reward: Any = None
    shaping_iterations: int | None = None
    shaping_left: Any = 1.0  # the share of `shaped_reward` that has not faded yet
    _needed_method = "step_env"

    def __init__(
        self,
        source: Any,
        *,
        shaped_reward: float | None = None,
        shaping_iterations: int | None = None,
        max_steps: int | None = None,
        last_info: Names = (),
        summed_info: Names = (),
        **options: Any,
    ) -> None:
        if shaped_reward is not None:
            self.shaped_reward = _checked_weight(shaped_reward)
        if shaping_iterations is not None:
            if shaped_reward is None:
                raise InputError("shaping_iterations fades shaped rewards. Add shaped_reward=1.")
            self.shaping_iterations = whole_number(
                "shaping_iterations", shaping_iterations, example=500
            )
        super().__init__(
            source, max_steps=max_steps, last_info=last_info, summed_info=summed_info, **options
        )

    @classmethod
    def stored_arguments(cls, source: str, settings: dict[str, Any]) -> dict[str, Any]:
        if not source.startswith("MPE"):
            return settings
        known = {*_mpe_options(source), *inspect.signature(cls).parameters}
        return {name: x for name, x in settings.items() if name in known or hasattr(cls, name)}

    @classmethod
    def tasks(cls) -> list[str]:
        return list(require("jaxmarl", "jaxmarl").registered_envs)

    def _make(self, name: str, **options: Any) -> Any:
        if name.startswith("MPE"):
            for option in options.keys() - set(_mpe_options(name)):
                raise unknown(f"option of {name}:", option, _mpe_options(name))
        if isinstance(options.get("scenario"), str):
            for option in options.keys() & _SET_BY_SCENARIO:
                raise InputError(f"A scenario decides {option}. Leave out one of the two.")
        for option, table in _tables(name).items():
            if isinstance(options.get(option), str):
                options[option] = table[_entry(f"{option} of {name}:", options[option], table)]
        return require("jaxmarl", "jaxmarl").make(name, **options)

    @property
    def _options(self) -> dict[str, Any]:
        return super()._options | {k: x for k, x in attributes(self).items() if k == "num_agents"}

    def _check(self, inner: Any) -> None:
        has_own_step = "step" in vars(inner) or hasattr(inner, "num_inner_steps")
        if has_own_step or hasattr(inner, "auto_reset"):
            raise InputError(
                f"{type(inner).__name__} resets itself inside its step, so the last observation of "
                "an episode is lost. MPE, SMAX, Overcooked, Hanabi and JaxNav are supported."
            )
        self.action_space  # noqa: B018, which refuses actions of different kinds
        if self.shaped_reward is not None:
            self._step_types  # noqa: B018, which refuses a task without shaped rewards

    @overridable
    def num_agents(self) -> int:
        return len(self._inner.agents)

    @property
    def _is_smax(self) -> bool:
        return isinstance(_core(self._inner), require("jaxmarl.environments", "jaxmarl").SMAX)

    @property
    def _overrun(self) -> int:
        """The extra step of MPE and SMAX, which check their time limit before they count a step."""
        mpe = require("jaxmarl.environments", "jaxmarl").SimpleMPE
        return int(self._is_smax or isinstance(self._inner, mpe))

    def _own_limit(self) -> int:
        return int(getattr(self._inner, "max_steps", NO_LIMIT)) + self._overrun

    def _with_limit(self, steps: int) -> Any:
        """A copy whose episodes last `steps` steps. It is cached, since its methods are jitted."""

        def change() -> Any:
            outer = object.__new__(type(self._inner))
            vars(outer).update(vars(self._inner))
            if _core(outer) is not outer:
                outer._env = copy.copy(outer._env)
            _core(outer).max_steps = steps - self._overrun
            return outer

        return self._once(f"limit {steps}", change)

    @property
    def _spaces(self) -> list[Any]:
        return [space_of(self._inner.action_space(agent)) for agent in self._inner.agents]

    @property
    def action_space(self) -> Space:
        spaces = self._spaces
        if all(isinstance(space, Discrete) for space in spaces):
            return max(spaces, key=lambda space: space.n)
        if all(isinstance(space, Box) and len(space.shape) == 1 for space in spaces):
            return max(spaces, key=lambda space: space.size)
        raise InputError(f"The agents' actions must be all Discrete or all vectors, got {spaces}.")

    @property
    def observation_space(self) -> Any:
        seen = self._first_types[1]
        return unbounded(jax.ShapeDtypeStruct(seen.shape[1:], seen.dtype))

    def _seen(self, obs: Any, state: PyTree) -> tuple[World, Obs]:
        each = [jnp.asarray(obs[agent]) for agent in self._inner.agents]
        if len({x.shape for x in each}) > 1:
            size = max(math.prod(x.shape) for x in each)
            each = [jnp.pad(x.ravel(), (0, size - x.size)) for x in each]
        # Convert to floats, or counts of type uint8 would be scaled like pixels.
        return World(state, obs.get("world_state")), jnp.stack(each).astype(jnp.float32)

    def _begin(self, key: Key) -> tuple[World, Obs]:
        world, obs = self._seen(*self._with_limit(self.max_steps).reset(raw_key(key)))
        return world.replace(own_return=None if self.shaped_reward is None else jnp.float32(0)), obs

    def _advance(self, key: Key, state: World, action: Action) -> Step:
        agents, key = self._inner.agents, raw_key(key)
        actions = {
            agent: own[: space.size] if isinstance(space, Box) else own
            for agent, own, space in zip(agents, action, self._spaces, strict=True)
        }
        limited, unlimited = self._with_limit(self.max_steps), self._with_limit(2**30)
        obs, after, rewards, _, info = limited.step_env(key, state.state, actions)
        # JaxMARL counts its time limit as done, so ask again without one.
        done = unlimited.step_env(key, state.state, actions)[3]
        ended = [done["__all__"] | (False if self._is_smax else done[agent]) for agent in agents]
        (world, obs), reward = self._seen(obs, after), self._of_each(rewards)
        if self.shaped_reward is not None:
            if "shaped_reward" not in info:
                raise InputError(
                    f"{type(self._inner).__name__} has no shaped_reward. Leave it out, or try "
                    "jaxmarl:overcooked."
                )
            world = world.replace(own_return=state.own_return + reward.mean())
            reward += self.shaped_reward * self.shaping_left * self._of_each(info["shaped_reward"])
        return Step(world, obs, reward, jnp.stack(ended).reshape(-1), info)

    def _of_each(self, rewards: Mapping[str, Any]) -> jax.Array:
        return jnp.stack([jnp.float32(rewards[agent]).reshape(()) for agent in self._inner.agents])

    def _legal(self, state: World) -> Any:
        inner, space = self._inner, self.action_space
        if not isinstance(space, Discrete):
            return None
        try:
            own = getattr(inner, "get_legal_moves", inner.get_avail_actions)(state.state)
            masks = [jnp.asarray(own[agent], bool) for agent in inner.agents]
        except NotImplementedError:
            if len(set(self._spaces)) == 1:
                return None
            masks = [jnp.asarray(np.ones(own.n, bool)) for own in self._spaces]
        # JaxNav gives two ones, whatever the number of its actions.
        masks = [
            mask if len(mask) == own.n else jnp.ones(own.n, bool)
            for mask, own in zip(masks, self._spaces, strict=True)
        ]
        return jnp.stack([jnp.pad(mask, (0, space.n - len(mask))) for mask in masks])

    def _picture(self, state: Any) -> Any:
        return picture_of(self._inner, jax.tree.map(jnp.asarray, state.state))

    def _measure(self, state: World) -> dict[str, Any]:
        if not self._is_smax:
            return {}
        # A scripted enemy adds a state of its own.
        battle = state.state.state if hasattr(state.state, "state") else state.state
        allies, enemies = jnp.split(battle.unit_alive, [self._inner.num_allies])
        return {"win": allies.any() & ~enemies.any()}

    def own_return(self, state: Any) -> Any:
        return self._own_state(state).own_return

    def between_iterations(self, key: Key, iteration: jax.Array, policy: Policy) -> Self:
        if self.shaping_iterations is None:
            return self
        left = jnp.maximum(0.0, 1 - iteration / self.shaping_iterations)
        return self.replace(shaping_left=left)

    def world_state(self, state: Any) -> PyTree:
        return self._own_state(state).world_state


def _core(inner: Any) -> Any:
    """The game itself, which SMAX wraps when the enemy is scripted."""
    return vars(inner).get("_env", inner)


def _checked_weight(weight: Any) -> Any:
    if isinstance(weight, jax.core.Tracer):
        return weight
    is_number = isinstance(weight, numbers.Real) or getattr(weight, "shape", None) == ()
    if not is_number or not 0 <= weight < math.inf:
        raise InputError(
            f"shaped_reward is a weight of 0 or more, got {weight!r}. Try shaped_reward=1."
        )
    return float(weight)


def _tables(task: str) -> dict[str, Mapping[str, Any]]:
    """For each option that JaxMARL's trainers give by name, the table in which they look it up."""
    environments = require("jaxmarl.environments", "jaxmarl")
    if task.endswith("SMAX"):
        return {"scenario": environments.smax.smax_env.MAP_NAME_TO_SCENARIO}
    if task.startswith("overcooked"):
        return {"layout": getattr(environments, f"{task}_layouts")}
    return {}


def _entry(kind: str, name: str, table: Mapping[str, Any]) -> str:
    return name if name in table else find_name(kind, name, table)


@functools.cache
def _mpe_options(task: str) -> tuple[str, ...]:
    """What an MPE task reads. It accepts any other option too, and ignores it."""
    with jax.ensure_compile_time_eval():
        kind = type(require("jaxmarl", "jaxmarl").make(task))
    named = (name for base in kind.__mro__[:-1] for name in inspect.signature(base).parameters)
    return tuple(sorted({*named, *_MPE_PHYSICS} - {"kwargs"}))
