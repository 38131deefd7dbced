"""A trained policy, apart from the agent that made it."""

import contextlib
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, MissingMethodError
from openclaw_jax.core.experience import View
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, PyTree, leading_size
from openclaw_jax.core.record import Record
from openclaw_jax.core.spec import Spec


class Policy(Record):
    """A pytree that maps observations to actions.

    `act`, `sample`, `step` and `value` take raw observations, one or a batch with any leading
    axes, and work under `jit` and `vmap`. A subclass adds its parameters as fields, and implements
    the `*_batch` methods for exactly one leading axis.
    """

    spec: Spec

    def __repr__(self) -> str:
        spec = self.acting_spec
        return f"{type(self).__name__}({spec.observation_space} to {spec.action_space})"

    @property
    def acting_spec(self) -> Spec:
        """The spec with only those observations that acting needs."""
        return self.spec

    @property
    def needs_reward(self) -> bool:
        """Whether `step` must be given the reward of the step before."""
        return False

    @property
    def agent_shape(self) -> tuple[int, ...]:
        """Empty, or `(num_agents,)` if it acts for all agents at once: a batch's last axis."""
        return ()

    def act(self, obs: Obs, action_mask: Any = None) -> Action:
        """The greedy legal action."""
        return self._call("act_batch", self.acting_spec, obs, action_mask)

    def sample(self, key: Key, obs: Obs, action_mask: Any = None) -> tuple[Action, jax.Array]:
        """A drawn action, ready for the environment, and the log probability of the draw.

        A continuous action is clipped to its bounds; its log density is that before clipping.
        """
        return self._call("sample_batch", self.acting_spec, obs, action_mask, key=key)

    def initial_memory(self) -> Memory:
        """The memory at the start of an episode. That of a feed-forward policy is empty."""
        return ()

    def step(
        self,
        memory: Memory,
        obs: Obs,
        action_mask: Any = None,
        *,
        key: Key | None = None,
        reward: Any = None,
    ) -> tuple[Action, Memory]:
        """The action, and the memory for the next step. Every policy can be played this way.

        Args:
            memory: What the last step gave, or `initial_memory()` in an episode's first step.
                One memory serves a whole batch.
            obs: One observation, or a batch.
            action_mask: True for each legal action.
            key: Draws the action. Without it, the action is the greedy one.
            reward: The environment's reward for the last step, or 0 in an episode's first. Only a
                policy with `needs_reward` uses it.
        """
        return self._call("step_batch", self.acting_spec, obs, action_mask, memory, key, reward)

    def value(self, obs: Obs, action_mask: Any = None) -> jax.Array:
        """The critic's estimate of the discounted return, in the environment's reward units.

        A policy with memory takes `obs` as the first of an episode.
        """
        return self._call("value_batch", self.spec, obs, action_mask)

    def act_batch(self, obs: Obs, action_mask: jax.Array | None) -> Action:
        """`act` for observations `[B, ...]`."""
        raise MissingMethodError(self, "act_batch", "Policy")

    def sample_batch(
        self, key: Key, obs: Obs, action_mask: jax.Array | None
    ) -> tuple[Action, jax.Array]:
        """`sample` for observations `[B, ...]`. By default, the greedy action with certainty."""
        return self.act_batch(obs, action_mask), jnp.zeros(leading_size(obs), jnp.float32)

    def step_batch(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, Memory]:
        """`step` for memories and observations `[B, ...]`. A policy with memory overrides it."""
        if key is None:
            return self.act_batch(obs, action_mask), memory
        return self.sample_batch(key, obs, action_mask)[0], memory

    def step_view(self, memory: Memory, view: View, key: Key | None) -> tuple[Action, Memory]:
        """`step_batch` as `rollout` and `evaluate` call it in an environment written in JAX.

        Override it to plan with `view.env` from the states `view.state`.
        """
        return self.step_batch(memory, view.obs, view.action_mask, key)

    def with_reward(self, memory: Memory, reward: jax.Array) -> Memory:
        """The memory `[B, ...]` for `step_batch`, after a step that earned `reward` `[B]`."""
        return memory

    def value_batch(self, obs: Obs, action_mask: jax.Array | None) -> jax.Array:
        """`value` for observations `[B, ...]`."""
        raise NotImplementedError(f"{type(self).__name__} has no critic.")

    def _call(
        self,
        method: str,
        spec: Spec,
        obs: Obs,
        mask: Any,
        memory: Memory = (),
        key: Key | None = None,
        reward: Any = None,
    ) -> Any:
        if any(isinstance(x, jax.Array) for x in jax.tree.leaves(obs)):  # perhaps traced
            obs, batch = spec.conform_obs(obs)
        else:
            obs, _, batch = spec.on_host(obs, None)
        mask = None if mask is None else spec.conform_mask(mask, batch)
        check_all_agents(self.agent_shape, batch)
        if method == "step_batch":
            memory = conform_memory(self.initial_memory(), memory, batch)
            reward = conform_reward(reward, batch) if self.needs_reward else None
        arguments = self, method, batch, key, memory, obs, mask, reward
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((self, obs))):
            return _over_batch(*arguments)  # as part of the caller's trace, and not from a cache
        return _compiled_over_batch(*arguments)


def forget_policy_traces() -> None:
    """Clear the traces of `act`, `sample`, `step` and `value`, so that edited code takes effect."""
    _compiled_over_batch.clear_cache()


def needs_memory() -> InputError:
    """The error for asking a policy to act without its memory."""
    return InputError(
        "This policy is recurrent, or has a wrapper that remembers earlier steps, so it needs its "
        "memory to act. Start each episode with memory = policy.initial_memory(), then call "
        "action, memory = policy.step(memory, obs)."
    )


def check_all_agents(agent_shape: tuple[int, ...], batch: tuple[int, ...]) -> None:
    """Refuse observations that do not tell which agent each belongs to."""
    if agent_shape and batch[-1:] != agent_shape:
        raise InputError(
            f"This policy tells its {agent_shape[0]} agents apart, as under AgentId, so the "
            f"observations' leading axes must end in {agent_shape[0]}; got {batch}. Pass the "
            "observations of all agents, in their order."
        )


def conform_reward(reward: Any, batch: tuple[int, ...]) -> Any:
    """A float32 reward for each observation of a batch."""
    library: Any = jnp if isinstance(reward, jax.Array) else np
    with contextlib.suppress(TypeError, ValueError):
        given = library.asarray(reward, np.float32)  # None becomes NaN
        if given.shape in ((), batch) and (library is jnp or np.isfinite(given).all()):
            return library.broadcast_to(given, batch)
    raise InputError(
        "This policy sees the previous reward, as under PreviousActionAndReward, so it needs a "
        f"finite reward of shape {batch}; got {reward!r}. Call step(memory, obs, reward=reward), "
        "with reward=0.0 in an episode's first step."
    )


def memory_for(policy: Policy, count: int) -> Memory:
    """The initial memory of `count` episodes."""
    return conform_memory(policy.initial_memory(), policy.initial_memory(), (count,))


def conform_memory(initial: Memory, memory: Memory, batch: tuple[int, ...]) -> Memory:
    """A memory like `initial` for each observation of a batch."""

    def conform(like: Any, given: Any) -> Any:
        library: Any = jnp if isinstance(given, jax.Array) else np
        if np.shape(given) not in (np.shape(like), batch + np.shape(like)):
            raise ValueError
        return library.broadcast_to(library.asarray(given, like.dtype), batch + np.shape(like))

    try:
        return jax.tree.map(conform, initial, memory)
    except (TypeError, ValueError):
        wanted = jax.tree.map(lambda x: batch + np.shape(x), initial)
        raise InputError(
            f"For these observations, the memory must have the shape {wanted}, got "
            f"{jax.tree.map(np.shape, memory)}. Start from policy.initial_memory(), and call "
            "step(memory, obs)."
        ) from None


def _over_batch(
    policy: Policy, method: str, batch: tuple[int, ...], key: Key | None, *inputs: PyTree
) -> Any:
    memory, obs, mask, reward = jax.tree.map(
        lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), inputs
    )
    memory = memory if reward is None else policy.with_reward(memory, reward)
    arguments = {"sample_batch": (key, obs, mask), "step_batch": (memory, obs, mask, key)}
    result = getattr(policy, method)(*arguments.get(method, (obs, mask)))
    return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), result)


_compiled_over_batch: Any = jax.jit(_over_batch, static_argnums=(1, 2))
