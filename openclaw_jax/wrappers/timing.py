"""Wrappers that change how long steps and episodes last."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core import draws
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.conversion import Conversion
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.pytree import Action, Key, Obs, select, strongly_typed
from openclaw_jax.core.spaces import zeros_in
from openclaw_jax.envs.base import Env, spec_of
from openclaw_jax.wrappers.base import State, StatefulWrapper, Wrapper
from openclaw_jax.wrappers.conversions import Hold
from openclaw_jax.wrappers.observations import as_declared


class TimeLimit(Wrapper):
    """Truncates episodes after `max_steps`, which is at most the environment's own limit."""

    def __init__(self, env: Env, max_steps: int) -> None:
        super().__init__(env)
        self.max_steps = whole_number("max_steps", max_steps, example=env.max_steps)
        if self.max_steps > env.max_steps:
            raise InputError(
                f"TimeLimit can only shorten episodes, and these end after {env.max_steps} steps. "
                f"For {self.max_steps}, raise the environment's own max_steps."
            )


class _Repeating(State):
    """`own` counts the steps of the wrapped environment."""

    cut_short: jax.Array | None  # [A] bool, where one of several agents may be truncated alone


class ActionRepeat(StatefulWrapper):
    """Takes each action `repeats` times, and adds up the rewards.

    It stops early where the episode terminates or is truncated. Budgets and lengths count the
    agent's decisions.
    """

    def __init__(self, env: Env, repeats: int = 4) -> None:
        super().__init__(env)
        self.repeats = whole_number("repeats", repeats, high=10_000, example=4)
        self.max_steps = ceil_div(env.max_steps, self.repeats)
        if spec_of(env).masked:
            raise InputError(
                "ActionRepeat cannot wrap an environment with an action mask, because a repeated "
                "action may have become illegal."
            )

    def reset(self, key: Key) -> tuple[State, Obs]:
        inner, obs = self.env.reset(key)
        is_needed = self.agent_shape and self.env.truncated(inner) is not False
        cut_short = jnp.zeros(self.agent_shape, bool) if is_needed else None
        return _Repeating(inner, jnp.int32(0), cut_short), obs

    def truncated(self, state: Any) -> Any:
        return super().truncated(state) if state.cut_short is None else state.cut_short

    def step(self, key: Key, state: State, action: Action) -> tuple[State, Obs, Any, Any]:
        def once(before: Any, key: Key) -> tuple[Any, None]:
            state, seen, total, terminated, finished = before
            inner, obs, reward, ends = self.env.step(key, state.inner, action)
            terminated |= jnp.asarray(ends, bool) & ~finished
            obs, cut_short = as_declared(self.env, obs), self.env.truncated(inner)
            state_after = state.replace(inner=inner, own=state.own + 1)
            if state.cut_short is not None:  # the others play on, so keep what this one saw last
                obs = select(finished, seen, obs)
                state_after = state_after.replace(cut_short=state.cut_short | cut_short)
            after = (
                state_after,
                obs,
                total + jnp.where(finished, 0, jnp.float32(reward)),
                terminated,
                finished | terminated | cut_short,
            )
            is_over = finished.all() | (state.own >= self.env.max_steps)
            return select(is_over, before, strongly_typed(after)), None

        shape = self.agent_shape
        obs, no = zeros_in(self.observation_space, *shape), jnp.zeros(shape, bool)
        start = strongly_typed(state), obs, jnp.zeros(shape, jnp.float32), no, no
        return jax.lax.scan(once, start, draws.split(key, self.repeats))[0][:4]

    def policy_conversions(self) -> list[Conversion]:
        return [Hold(self.repeats)]
