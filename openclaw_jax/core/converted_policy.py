"""A policy with its wrappers inside, which acts in the bare environment."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.conversion import Conversion, check_declared
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy, conform_memory, needs_memory
from openclaw_jax.core.pytree import (
    Action,
    Key,
    Memory,
    Obs,
    PyTree,
    leading_size,
    merge_time_and_batch,
    select,
    structure_of,
)
from openclaw_jax.core.spaces import Space, zeros_in
from openclaw_jax.core.spec import Spec

_SPLIT = 4096  # a 32-bit integer is exact in two float32 numbers: its multiples of this, and a rest


def converted(policy: Policy, conversions: Sequence[Conversion]) -> Policy:
    """`policy` behind conversions, which are listed from the bare environment outwards."""
    if not conversions:
        return policy
    check_declared(conversions)
    for index, one in enumerate(conversions):
        stays_apart = all(later.keeps_keys for later in conversions[index + 1 :])
        for key in one.hidden_keys:
            if not (stays_apart and key in policy.acting_spec.ignored_keys):
                raise InputError(
                    f"The policy acts on {key!r}, which {one.origin} reads from the environment's "
                    "state, so it cannot act in the bare environment. Use run.policy, or "
                    "load_policy(..., with_wrappers=False)."
                )
    seen = conversions[0].spec.observation_space
    if _has_central_critic(policy):
        seen = policy.spec.observation_space | {"observation": seen}
    spec = Spec(seen, conversions[0].spec.action_space, conversions[0].spec.masked)
    return ConvertedPolicy(spec, policy, tuple(conversions))


def _has_central_critic(policy: Policy) -> bool:
    """Whether all that the policy acts on is the key "observation" of what its critic sees."""
    whole = policy.spec.observation_space
    own = policy.acting_spec.observation_space
    return isinstance(whole, Mapping) and whole.get("observation") == own


class ConvertedPolicy(Policy):
    """Passes observations through conversions to `inner`, and its actions back.

    If a conversion remembers anything, the whole memory is one float32 vector, as that of a
    recurrent network is. It starts with the last reward, if that is needed.
    """

    inner: Policy
    conversions: tuple[Conversion, ...]

    @property
    def acting_spec(self) -> Spec:
        bare, ignored = self.conversions[0].spec, self.inner.acting_spec.ignored_keys
        space = bare.observation_space
        if ignored and isinstance(space, Mapping) and all(x.keeps_keys for x in self.conversions):
            return bare.only([key for key in space if key not in ignored])
        return bare

    @property
    def needs_reward(self) -> bool:
        return any(one.needs_reward for one in self.conversions)

    @property
    def agent_shape(self) -> tuple[int, ...]:
        return max(one.agent_shape for one in self.conversions)

    def initial_memory(self) -> Memory:
        parts = self._initial_parts()
        return _packed(parts, parts, ()) if self._remembers else self.inner.initial_memory()

    def with_reward(self, memory: Memory, reward: Any) -> Memory:
        if not self.needs_reward:
            return memory
        return jnp.concatenate([reward[..., None], memory[..., 1:]], axis=-1)

    def act_batch(self, obs: Obs, action_mask: jax.Array | None) -> Action:
        self._check_has_no_memory()
        return self.step_batch((), obs, action_mask, None)[0]

    def sample_batch(
        self, key: Key, obs: Obs, action_mask: jax.Array | None
    ) -> tuple[Action, jax.Array]:
        self._check_has_no_memory()
        own, obs, mask = self._first_step(self._with_ignored_keys(obs), action_mask)
        action, log_prob = self.inner.sample_batch(key, self._for_inner(obs), mask)
        return self._act(own, action)[1], log_prob

    def step_batch(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, Memory]:
        initial, obs = self._initial_parts(), self._with_ignored_keys(obs)
        if self._remembers:
            reward, before, inner_before = _unpacked(initial, memory)
        else:
            (reward, before, _), inner_before = initial, memory
        observed, obs, mask = self._observe(before, obs, action_mask, reward)
        action, inner = self.inner.step_batch(inner_before, self._for_inner(obs), mask, key)
        own, action = self._act(observed, action)
        for index, one in enumerate(self.conversions):
            decides = _mapped(one, lambda memory, _, one=one: one.decides(memory))
            if (moves := decides(observed[index], action)) is not None:
                outer = slice(index + 1, None)
                own[outer], inner = select(
                    moves, (own[outer], inner), (before[outer], inner_before)
                )
        if not self._remembers:
            return action, inner
        return action, _packed(initial, (reward, own, inner), memory.shape[:1])

    def value_batch(self, obs: Obs, action_mask: jax.Array | None) -> jax.Array:
        if any(one.hidden_keys for one in self.conversions):
            raise InputError("This critic sees the environment's state. Try run.policy.value.")
        is_central = _has_central_critic(self.inner)
        _, seen, mask = self._first_step(obs["observation"] if is_central else obs, action_mask)
        seen = obs | {"observation": seen} if is_central else seen
        return self.inner.value_batch(self.inner.spec.conform_obs(seen)[0], mask)

    @property
    def _remembers(self) -> bool:
        return bool(jax.tree.leaves(self._initial_parts()[:2]))

    def _initial_parts(self) -> tuple[Any, list[Memory], Memory]:
        reward = np.float32(0) if self.needs_reward else None
        own = [one.initial_memory() for one in self.conversions]
        arrays = jax.tree.map(lambda x: x if hasattr(x, "dtype") else jnp.asarray(x), own)
        return reward, arrays, self.inner.initial_memory()

    def _check_has_no_memory(self) -> None:
        if jax.tree.leaves(self.initial_memory()):
            raise needs_memory()

    def _with_ignored_keys(self, obs: Obs) -> Obs:
        if not (ignored := self.acting_spec.ignored_keys):
            return obs
        space = self.conversions[0].spec.observation_space
        return dict(obs) | zeros_in({key: space[key] for key in ignored}, leading_size(obs))

    def _for_inner(self, obs: Obs) -> Obs:
        return self.inner.acting_spec.conform_obs(obs)[0]

    def _first_step(self, obs: Obs, mask: jax.Array | None) -> tuple[list[Memory], Obs, Any]:
        initial = self._initial_parts()[1]
        return self._observe(
            conform_memory(initial, initial, (leading_size(obs),)), obs, mask, None
        )

    def _observe(
        self, memories: list[Memory], obs: Obs, mask: jax.Array | None, reward: jax.Array | None
    ) -> tuple[list[Memory], Obs, Any]:
        reward = jnp.zeros(leading_size(obs), jnp.float32) if reward is None else reward
        after = []
        for one, memory in zip(self.conversions, memories, strict=True):
            given = one.spec.conform_obs(obs)[0]
            memory, obs, reward = _mapped(one, one.observe)(memory, given, reward)
            mask = _mapped(one, one.action_mask)(memory, given, mask)
            after.append(memory)
        return after, obs, mask

    def _act(self, memories: list[Memory], action: Action) -> tuple[list[Memory], Action]:
        def as_declared(space: Space, x: jax.Array) -> jax.Array:
            fit = jnp.reshape if x.size == math.prod(space.shape) else jnp.broadcast_to
            return fit(x, space.shape).astype(space.dtype)

        after: list[Memory] = []
        for one, memory in zip(self.conversions[::-1], memories[::-1], strict=True):
            memory, action = _mapped(one, one.act)(memory, action)
            action = jax.tree.map(
                lambda space, x: jax.vmap(lambda row: as_declared(space, row))(x),
                one.spec.action_space,
                action,
            )
            after.insert(0, memory)
        return after, action


def _mapped(conversion: Conversion, method: Callable[..., Any]) -> Callable[..., Any]:
    """A conversion's method for `[B]` rows, among which the agents of one environment adjoin."""
    if not (agents := conversion.agent_shape):
        return jax.vmap(method)

    def by_environment(*rows: PyTree) -> Any:
        teams = jax.tree.map(lambda x: x.reshape(-1, *agents, *x.shape[1:]), rows)
        return merge_time_and_batch(jax.vmap(method)(*teams))

    return by_environment


def _is_wide_integer(like: Any) -> bool:
    return like.dtype.kind in "iu" and like.dtype.itemsize >= 4


def _packed(initial: PyTree, parts: PyTree, batch: tuple[int, ...]) -> Any:
    """Arrays like `initial`, with leading axes `batch`, as one float32 row."""
    leaves = jax.tree.leaves(parts)
    library: Any = jnp if any(isinstance(x, jax.Array) for x in leaves) else np
    columns = []
    for like, x in zip(jax.tree.leaves(initial), leaves, strict=True):
        x = library.reshape(x, (*batch, like.size))
        if _is_wide_integer(like):
            whole = x.astype(np.int32)
            multiples = library.floor(whole.astype(np.float32) / _SPLIT).astype(np.int32)
            columns.append(multiples)
            x = whole - multiples * _SPLIT
        columns.append(x)
    return library.concatenate([x.astype(np.float32) for x in columns], axis=-1)


def _unpacked(initial: PyTree, rows: jax.Array) -> Any:
    """The inverse of `_packed`, for rows `[B, n]`."""
    leaves, end = [], 0
    for like in jax.tree.leaves(initial):
        x, end = rows[:, end : end + like.size], end + like.size
        if _is_wide_integer(like):
            rest, end = rows[:, end : end + like.size], end + like.size
            x = x.astype(np.int32) * _SPLIT + rest.astype(np.int32)
        dtype = jax.dtypes.canonicalize_dtype(like.dtype)
        leaves.append(x.astype(dtype).reshape(len(rows), *like.shape))
    return structure_of(initial).unflatten(leaves)
