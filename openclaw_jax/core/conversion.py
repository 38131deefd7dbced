"""Conversions: what an environment does to observations and actions, in a form that is served."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, Memory, Obs, PyTree
from openclaw_jax.core.record import Record, static_field


class Conversion(Record):
    """One step between a bare environment and the policy that was trained on it.

    An environment or a wrapper lists its own in `policy_conversions()`, and they go inside a
    served policy. Override the methods that you need. Each is pure, and is given one agent's
    values, with no axis for a batch.

    Attributes:
        spec: The spaces on the environment's side. By default, those of the wrapped environment.
        needs_reward: Set it if observations depend on the reward. The caller must then give it.
    """

    spec: Any = dataclasses.field(default=None, kw_only=True)
    # The library fills these in: the spaces on the policy's side, and the class that listed it.
    outer_spec: Any = dataclasses.field(default=None, kw_only=True)
    origin: str = static_field(default="", kw_only=True)

    needs_reward: ClassVar[bool] = False
    # Whether it changes nothing but the reward, and so matters only where that is observed.
    only_reward: ClassVar[bool] = False
    # Whether each key of a dict keeps its name, and depends on no other key.
    keeps_keys: ClassVar[bool] = False
    # Keys that it can only fill with zeros, since they come from the environment's hidden state.
    hidden_keys: ClassVar[tuple[str, ...]] = ()

    @property
    def agent_shape(self) -> tuple[int, ...]:
        """Empty, or `(num_agents,)` if the methods take the values of all agents at once."""
        return ()

    def initial_memory(self) -> Memory:
        """Arrays to carry through an episode. Start them as zeros, as exported files do."""
        return ()

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> tuple[Memory, Obs, Any]:
        """The memory, what the policy sees, and the reward of the step that led to `obs`."""
        return memory, obs, reward

    def action_mask(self, memory: Memory, obs: Obs, action_mask: jax.Array | None) -> Any:
        """The policy's mask, from the environment's observation and its flat mask or None."""
        return action_mask

    def decides(self, memory: Memory) -> Any:
        """Optional: whether the policy takes this step. If not, its own memory stands still."""
        return None

    def act(self, memory: Memory, action: Action) -> tuple[Memory, Action]:
        """The memory, and what the environment gets for the policy's action."""
        return memory, action


class Standardize(Conversion):
    """The policy sees (obs − mean) / √(variance + epsilon), clipped to ±limit.

    >>> Standardize(1.0, 4.0, epsilon=0.0).observe((), jnp.float32(5), 0.0)[1].item()
    2.0
    """

    mean: PyTree
    variance: PyTree
    epsilon: float = 1e-8
    limit: float = math.inf

    keeps_keys: ClassVar[bool] = True

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> tuple[Memory, Obs, Any]:
        def standardized(x: jax.Array, mean: jax.Array, variance: jax.Array) -> jax.Array:
            x = (x.astype(jnp.float32) - mean) / jnp.sqrt(variance + self.epsilon)
            return jnp.clip(x, -self.limit, self.limit)

        return memory, jax.tree.map(standardized, obs, self.mean, self.variance), reward


class Undeclared(Conversion):
    """Stands for a wrapper that changes observations or actions, and does not say how."""


class UndeclaredReward(Undeclared):
    """Stands for a wrapper that changes rewards, and does not say how."""

    only_reward: ClassVar[bool] = True


def in_effect(conversions: Sequence[Conversion]) -> tuple[Conversion, ...]:
    """Those that can change an action. A changed reward can, if a later conversion observes it."""
    return tuple(
        one
        for index, one in enumerate(conversions)
        if not one.only_reward or any(later.needs_reward for later in conversions[index + 1 :])
    )


def check_declared(conversions: Sequence[Conversion]) -> None:
    """Refuse to serve a policy if one of its wrappers would be left out."""
    for one in conversions:
        if isinstance(one, Undeclared):
            what = "the rewards that it sees" if one.only_reward else "its observations or actions"
            raise InputError(
                f"The policy was trained under {one.origin}, which changes {what} and does not say "
                f"how. Give {one.origin} a method policy_conversions that returns a list of "
                "Conversion, or [] if its change belongs to the world and not to the policy. To "
                "act in the wrapped environment, use run.policy, or load_policy(..., "
                "with_wrappers=False); in a command, --no-wrappers."
            )
