"""What the agents without replay share: memory, and learning from one rollout in minibatches."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.edits import as_drawn, is_unedited
from openclaw_jax.agents.neural import NeuralAgent
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core.arithmetic import largest_divisor
from openclaw_jax.core.differentiation import finite_sqrt
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.loops import compute_if
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import (
    Action,
    Key,
    Obs,
    PyTree,
    count_numbers,
    merge_time_and_batch,
)
from openclaw_jax.core.record import Record
from openclaw_jax.core.second_core import side_by_side
from openclaw_jax.core.settings import setting
from openclaw_jax.core.shards import over_shards
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.heads import Headed, memory_size
from openclaw_jax.learning.memory import memory_layer
from openclaw_jax.learning.minibatches import (
    Minibatches,
    check_divides,
    shuffled_minibatches,
)
from openclaw_jax.learning.normalization import standardize
from openclaw_jax.learning.recurrence import Cell, Sequences

# A rollout is valued in blocks of steps, which hold at most this many samples, and this many
# numbers in their observations. Larger blocks outgrow a core's cache, and smaller ones waste calls.
_BLOCK_SAMPLES, _BLOCK_NUMBERS = 2**10, 2**15

# Maps observations with their action masks, and any sequences, to values and memories.
# A value may be a pytree.
ValueFunction = Callable[[tuple[Obs, jax.Array | None], Sequences | None], tuple[PyTree, Any]]


class RolloutBatch(Record):
    """Samples of a rollout, as the losses of PPO, A2C, TRPO and PQN see them.

    Each field but `sequences` and `extras` is `[N, ...]`.

    Attributes:
        obs: As the environment gave it. `prediction.policy.encoder(obs)` is the networks' input.
        action_mask: True for each legal action, or None.
        action: As drawn: before clipping, and counted from 0.
        log_prob: The action's log probability when it was drawn. None for PQN.
        reward: Divided by the spread of returns, if `normalize_reward` is set.
        next_obs: The observation after the step, before any reset.
        terminated: Whether the episode ended for good.
        truncated: Whether the episode was cut off, as by a time limit.
        value: The critic's estimate before this update.
        advantage: Standardised, as `advantage_normalization` says.
        target: What the critic regresses on: the λ-return, or any pytree of your own.
        sequences: For each recurrent network, by name, how the samples form sequences.
        active: False for the steps of an agent that had already finished. None with one agent.
        extras: In a loss, the agent's own arrays, from `init_extras`.
    """

    obs: Obs
    action_mask: jax.Array | None
    action: Action
    log_prob: Any
    reward: jax.Array
    next_obs: Obs
    terminated: jax.Array
    truncated: jax.Array
    value: jax.Array
    advantage: Any
    target: PyTree
    sequences: dict[str, Sequences]
    active: jax.Array | None = None
    extras: PyTree = ()

    def weighted(self, x: jax.Array) -> jax.Array:
        """Numbers `[N]`, scaled so that their mean is that of the active samples alone."""
        if self.active is None:
            return x
        return jnp.where(self.active, x, 0) * len(x) / jnp.maximum(self.active.sum(), 1)

    def standardized(self) -> "RolloutBatch":
        """The same samples, with advantages of zero mean and unit deviation."""
        if self.active is None:
            return self.replace(advantage=standardize(self.advantage))
        centred = self.active * (self.advantage - self.weighted(self.advantage).mean())
        return self.replace(
            advantage=centred / (finite_sqrt(self.weighted(centred**2).mean()) + 1e-8)
        )

    def grouped(self) -> "RolloutBatch":
        """For recurrent networks, one row `[T, ...]` per sequence, so that minibatches cut none."""
        if not self.sequences:
            return self
        shape = next(iter(self.sequences.values())).first.shape
        return self.map_samples(lambda x: x.reshape(*shape, *x.shape[1:]))

    def ungrouped(self) -> "RolloutBatch":
        """Undo `grouped`."""
        return self.map_samples(merge_time_and_batch) if self.sequences else self

    def map_samples(self, function: Callable[[jax.Array], jax.Array]) -> "RolloutBatch":
        """Apply a function to every array that has a row for each sample."""
        mapped = jax.tree.map(function, self.replace(sequences={}, extras=()))
        return mapped.replace(sequences=self.sequences, extras=self.extras)


class Acted(Record):
    """What `act` keeps of each step, in `Transition.extras`."""

    action: Action  # as drawn
    log_prob: jax.Array | None
    memory: jax.Array | None  # of a recurrent policy, before this step
    first: jax.Array | None  # for a recurrent policy, whether this step starts an episode
    value: PyTree = None  # the observation's value, if acting computes it anyway

    def sequences(self, memory: jax.Array | None = None) -> Sequences:
        """One sequence per environment, which starts from `memory` or else from the stored one."""
        assert self.memory is not None
        assert self.first is not None
        return Sequences(self.memory[0] if memory is None else memory, self.first.T)


class RolloutAgent(NeuralAgent):
    """Learns from each rollout, and then drops it. With memory, it learns from whole sequences."""

    recurrent: Cell | Callable[..., Any] | None = setting(
        None,
        "A layer of memory after the torso, or in Python a Flax module of your own.",
        static=True,
    )
    memory_size: int = setting(64, "Width of the recurrent layer.", high=65_536)

    def headed(
        self, torso: nn.Module, outputs: int, gain: float, heads: Mapping[str, int] | None = None
    ) -> nn.Module:
        """A torso and any recurrent layer, with a main head and auxiliary ones."""
        layer = None
        if self.recurrent is not None:
            layer = memory_layer(self.recurrent, self.memory_size)
        auxiliary = tuple((heads or {}).items())
        return Headed(torso, outputs, gain, layer, auxiliary, self.precision, parent=None)

    def empty_memory(self, network: nn.Module) -> jax.Array | None:
        """A network's memory in each environment before the first step; None if it has none."""
        size = memory_size(network)
        return jnp.zeros((self.num_envs, size), jnp.float32) if size else None

    def adopt(self, state: PyTree, policy: Policy) -> PyTree:
        return state.replace(policy=self.adopted(state.policy, policy))

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if self.recurrent is None and self.builds_its_torso:
            reason = "without memory, such as recurrent='gru'"
            unused["memory_size"] = Unused(reason, "recurrent", is_usual=True)
        elif callable(self.recurrent):
            unused["memory_size"] = Unused("with a recurrent module of your own", "recurrent")
        return unused

    def following_edits(self, policy: Policy, rollout: Transition) -> Transition:
        """The rollout with extras that agree with it, where `update` was given an edited one."""
        acted = rollout.extras
        if jnp.shape(jax.tree.leaves(acted.action)[0])[:2] != rollout.reward.shape:
            raise InputError(
                f"The rollout has {rollout.reward.shape} steps, and its extras have others. Give "
                "all its fields the same steps, as with jax.tree.map."
            )
        if not is_unedited(action=rollout.action):
            space, squash = policy.spec.action_space, getattr(policy, "squash", False)
            acted = acted.replace(action=as_drawn(space, rollout, acted.action, squash))
        valued = ("obs", "action_mask", "next_obs", "next_action_mask", "terminated", "truncated")
        if not is_unedited(policy=policy, **{name: getattr(rollout, name) for name in valued}):
            acted = acted.replace(value=None)
        return rollout.replace(extras=acted)

    def check_minibatches(self, minibatches: int) -> None:
        """Refuse a number of minibatches that would leave samples over, or cut sequences."""
        if self.recurrent is not None:
            whole = f"num_envs={self.num_envs} sequences, which a recurrent network learns whole"
            check_divides(minibatches, self.num_envs, whole)
        counted = (
            f"{self.steps_per_iteration} samples of an iteration (num_envs={self.num_envs} × "
            f"rollout_steps={self.rollout_steps})"
        )
        check_divides(minibatches, self.steps_per_iteration, counted)

    def shuffle(self, key: Key, batch: RolloutBatch, epochs: int, minibatches: int) -> Minibatches:
        """Shuffled minibatches of samples, or of whole sequences for a recurrent network."""
        return shuffled_minibatches(key, len(batch.grouped().reward), epochs, minibatches)

    def values_of(
        self, value_of: ValueFunction, rollout: Transition, sequences: Sequences | None
    ) -> tuple[PyTree, PyTree, jax.Array | None]:
        """The values of `obs` and of `next_obs`, each `[T, B]`, and the memory at the end.

        Each next observation is valued with its own episode's memory, even if the episode ends.
        """
        now = rollout.obs, rollout.action_mask
        later = rollout.next_obs, rollout.next_action_mask
        steps, envs = rollout.reward.shape
        if sequences is not None:
            value, memories = value_of(self._flatten(now), sequences)
            next_value, _ = value_of(self._flatten(later), Sequences.of_one_step(memories))
            value, next_value = jax.tree.map(
                lambda x: x.reshape(envs, steps, *x.shape[1:]).swapaxes(0, 1), (value, next_value)
            )
            return value, next_value, memories.reshape(envs, steps, -1)[:, -1]

        if (value := rollout.extras.value) is not None:
            following = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), value)
            # The following step has valued the next observation, except after a truncation and at
            # the end of the rollout.
            is_cut = rollout.truncated.any(1).at[-1].set(True)

            def next_value_of(step: Any) -> jax.Array:
                is_cut, observed, following = step
                return compute_if(is_cut, lambda: value_of(observed, None)[0], following)

            per_step = is_cut, over_shards(later, 1), following
            return value, jax.lax.map(next_value_of, per_step), None

        most = min(_BLOCK_SAMPLES // envs, _BLOCK_NUMBERS * steps // count_numbers(rollout.obs))
        block = largest_divisor(steps, max(most, 1))

        def in_blocks(observed: Any) -> jax.Array:
            size = block if block > 1 else None  # an extra axis of 1 would slow the products
            observed = over_shards(observed, 1)
            return jax.lax.map(lambda x: value_of(x, None)[0], observed, batch_size=size)

        if block == steps:  # too little work to share between two cores
            return in_blocks(now), in_blocks(later), None
        return *side_by_side(lambda: in_blocks(now), lambda: in_blocks(later)), None

    def make_batch(
        self,
        rollout: Transition,
        value: jax.Array,
        advantage: jax.Array | None,
        target: PyTree,
        sequences: dict[str, Sequences],
    ) -> RolloutBatch:
        """All samples of a rollout, from arrays `[T, B]`."""
        for x in jax.tree.leaves((advantage, target)):
            if jnp.shape(x)[:2] != rollout.reward.shape:
                raise InputError(
                    f"An advantage or a target has the shape {jnp.shape(x)}. Its first axes must "
                    f"be those of the rollout, {rollout.reward.shape}."
                )
        batch = RolloutBatch(
            obs=rollout.obs,
            action_mask=rollout.action_mask,
            action=rollout.extras.action,
            log_prob=rollout.extras.log_prob,
            reward=rollout.reward,
            next_obs=rollout.next_obs,
            terminated=rollout.terminated,
            truncated=rollout.truncated,
            value=value,
            advantage=advantage,
            target=target,
            sequences=sequences,
            active=rollout.active,
        )
        return batch.map_samples(self._flatten)

    def _flatten(self, tree: PyTree) -> PyTree:
        """`[T, B, ...]` to `[N, ...]`. With memory, each environment's steps stay together."""
        if self.recurrent is not None:
            tree = jax.tree.map(lambda x: x.swapaxes(0, 1), tree)
        return over_shards(merge_time_and_batch(tree))

    def _by_time(self, x: jax.Array, rollout: Transition) -> jax.Array:
        """Undo `_flatten`."""
        steps, envs = rollout.reward.shape
        return x.reshape(steps, envs) if self.recurrent is None else x.reshape(envs, steps).T
