"""JaxMARL environments, inside the compiled program."""

import copy
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.node import attributes, overridable
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.core.spaces import Box, Discrete, Space, unbounded
from openclaw_jax.envs.adapters.gymnax import space_of
from openclaw_jax.envs.adapters.suite import Step, Suite, raw_key
from openclaw_jax.envs.base import NO_LIMIT
from openclaw_jax.envs.multi_agent import MultiAgentEnv


class World(Record):
    """JaxMARL's state, and the "world_state" that came with the observations."""

    state: PyTree
    world_state: jax.Array | None


class JaxMarl(Suite, MultiAgentEnv):
    """A JaxMARL environment, with its agents along the first axis in the order of their names.

    Observations and actions of different sizes are padded to the largest. `max_steps` is the
    number of steps in an episode, which in MPE and SMAX is one more than JaxMARL's own setting.
    A dead unit in SMAX plays on with the one action that it has, and shares its team's rewards.
    """

    library = "jaxmarl"
    _needed_method = "step_env"

    @classmethod
    def tasks(cls) -> list[str]:
        return list(require("jaxmarl", "jaxmarl").registered_envs)

    def _make(self, name: str, **options: Any) -> Any:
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
        return self._seen(*self._with_limit(self.max_steps).reset(raw_key(key)))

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
        reward = jnp.stack([jnp.float32(rewards[agent]).reshape(()) for agent in agents])
        return Step(*self._seen(obs, after), reward, jnp.stack(ended).reshape(-1), info)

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
        return jnp.stack([jnp.pad(mask, (0, space.n - len(mask))) for mask in masks])

    def world_state(self, state: Any) -> PyTree:
        return self._own_state(state).world_state


def _core(inner: Any) -> Any:
    """The game itself, which SMAX wraps when the enemy is scripted."""
    return vars(inner).get("_env", inner)
