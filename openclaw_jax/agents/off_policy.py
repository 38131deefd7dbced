"""What the off-policy agents share: replay, warm-up, and the loop of gradient updates."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.agents.base import NeuralAgent
from openclaw_jax.core import draws
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Lockstep, PyTree, Record, merge_time_and_batch
from openclaw_jax.core.records import Average, Clock, Diagnostics, Transition
from openclaw_jax.core.settings import setting
from openclaw_jax.core.shards import over_shards
from openclaw_jax.core.spaces import Spec
from openclaw_jax.learning.distributions import output_size
from openclaw_jax.learning.networks import Activation
from openclaw_jax.learning.replay_buffer import Priorities, Replay, n_step_transitions

MAX_CAPACITY = 2**28


class Phase(Lockstep):
    """Gradient updates since the targets last moved. Unlike a running count, it cannot overflow."""

    updates: jax.Array  # [] int32


class OffPolicyState(Record):
    """Everything an off-policy agent carries between iterations."""

    learner: Any  # the agent's own record, with a `policy` that has an `encoder`
    replay: Replay  # of transitions, with raw observations
    priorities: Priorities | None
    phase: Phase


class Batch(Record):
    """Replayed transitions made ready for learning; every field is `[N, ...]`."""

    inputs: PyTree
    action: jax.Array
    reward: jax.Array  # discounted, over up to `n_step` steps
    discount: jax.Array  # of the bootstrap; 0 after termination
    next_inputs: PyTree
    next_action_mask: jax.Array | None
    weight: jax.Array | float  # corrects for prioritised sampling


class OffPolicyAgent(NeuralAgent):
    """Stores each rollout, then learns from replayed batches. Subclasses implement `learn`."""

    num_envs: int = 1
    rollout_steps: int = 1
    activation: Activation = "relu"
    replay_capacity: int = setting(100_000, "Transitions kept for replay.", high=MAX_CAPACITY)
    batch_size: int = setting(256, "Transitions per gradient update.")
    updates_per_iteration: int = setting(1, "Gradient updates after each rollout.")
    warmup_steps: int = setting(
        1000, "Steps of random actions before learning; rounded up to whole iterations.", low=0
    )
    n_step: int = setting(1, "Steps of real reward in each target.", high=100)
    prioritized: bool = setting(False, "Replay transitions more often the larger their TD error.")
    priority_alpha: float = setting(0.6, "α: how strongly priorities count.", high=1)
    priority_beta: float = setting(
        0.4, "β of importance weights; rises to 1 over the budget.", high=1
    )
    tau: float = setting(0.005, "Share of the way that targets move; 1 copies.", above=0, high=1)

    def validate(self) -> None:
        least = max(self.steps_per_iteration, self.n_step * self.num_envs)
        if self.replay_capacity < least:
            raise InputError(
                f"replay_capacity={self.replay_capacity} cannot hold one rollout, and n_step steps "
                f"of each environment. Try replay_capacity={max(least, 100_000)}."
            )

    @property
    def idle_iterations(self) -> int:
        return ceil_div(self.warmup_steps, self.steps_per_iteration)

    @property
    def target_interval(self) -> int:
        """Gradient updates from one move of the targets to the next."""
        raise NotImplementedError

    def init_learner(self, key: jax.Array, spec: Spec) -> Any:
        """The networks and optimisers before any learning."""
        raise NotImplementedError

    def stored_action(self, spec: Spec) -> jax.ShapeDtypeStruct:
        """The form of the action that `act` returns as its extras, for replay."""
        raise NotImplementedError

    def learn(
        self, learner: Any, key: jax.Array, batch: Batch, factor: jax.Array, move_targets: jax.Array
    ) -> tuple[Any, jax.Array, Diagnostics]:
        """One gradient update: the learner, each transition's |TD error|, and diagnostics.

        `factor` is the schedule's, and `move_targets` is true once in `target_interval` calls.
        """
        raise NotImplementedError

    def warming_up(self, clock: Clock) -> jax.Array:
        """Whether this iteration acts at random and learns nothing."""
        return clock.iteration < self.idle_iterations

    def policy(self, state: OffPolicyState) -> Any:
        return state.learner.policy

    def init(self, key: jax.Array, spec: Spec) -> OffPolicyState:
        obs, flag = spec.zero_obs(), jnp.zeros((), bool)
        mask = jnp.zeros(output_size(spec.action_space), bool) if spec.masked else None
        action: Any = self.stored_action(spec)
        example = Transition(obs, None, action, jnp.float32(0), obs, mask, flag, flag, ())
        return OffPolicyState(
            self.init_learner(key, spec),
            Replay.create(example, self.replay_capacity),
            Priorities.create(self.replay_capacity) if self.prioritized else None,
            Phase(jnp.int32(0)),
        )

    def update(
        self, state: OffPolicyState, key: jax.Array, rollout: Transition, clock: Clock
    ) -> tuple[OffPolicyState, Diagnostics]:
        fresh = merge_time_and_batch(
            rollout.replace(action=rollout.extras, action_mask=None, extras=())
        )
        slots, replay = state.replay.next_slots(self.steps_per_iteration), state.replay.add(fresh)
        priorities = state.priorities and state.priorities.add(slots)
        policy = state.learner.policy
        learner = state.learner.replace(
            policy=policy.replace(encoder=policy.encoder.update(fresh.obs))
        )
        factor = self.rate_factor(clock)
        # One draw for the whole iteration: per update, a key's two words and a word per sample.
        bits = draws.bits(key, (self.updates_per_iteration, 2 + self.batch_size))

        @jax.jit  # so that finding the diagnostics' names costs no second trace
        def once(bits: jax.Array, learner: Any, priorities: Priorities | None, phase: Phase) -> Any:
            slots, batch = self._sample(replay, priorities, learner.policy, bits[2:], clock)
            phase = Phase((phase.updates + 1) % self.target_interval)
            key = draws.as_keys(bits[:2])
            learner, error, diagnostics = self.learn(
                learner, key, batch, factor, phase.updates == 0
            )
            if priorities is not None:
                # The zero puts the write after the last read of the tree, which XLA else copies.
                error += 0 * batch.weight
                priorities = priorities.update(slots, error, alpha=self.priority_alpha)
            return (learner, priorities, phase), {k: Average.of(v) for k, v in diagnostics.items()}

        def step(index: jax.Array, carry: Any) -> Any:
            learning, diagnostics = once(bits[index], *carry[0])
            return learning, jax.tree.map(jnp.add, carry[1], diagnostics)

        learning = (learner, priorities, state.phase)
        nothing = jax.tree.map(jnp.zeros_like, once.eval_shape(bits[0], *learning)[1])
        # A loop of no turns skips the warm-up. A `cond` would copy the priorities.
        turns = jnp.where(self.warming_up(clock), 0, self.updates_per_iteration)
        (learner, priorities, phase), diagnostics = jax.lax.fori_loop(
            0, turns, step, (learning, nothing)
        )
        return OffPolicyState(learner, replay, priorities, phase), diagnostics | {
            "learning_rate": self.learning_rate * factor
        }

    def _sample(
        self,
        replay: Replay,
        priorities: Priorities | None,
        policy: Any,
        bits: jax.Array,
        clock: Clock,
    ) -> tuple[jax.Array, Batch]:
        weight: jax.Array | float = 1.0
        if priorities is None:
            slots = replay.uniform_slots(bits)
        else:
            beta = self.priority_beta + (1 - self.priority_beta) * clock.progress
            slots, weight = priorities.sample(bits, beta=beta)
        drawn, discount = n_step_transitions(
            replay, slots, n=self.n_step, num_envs=self.num_envs, gamma=self.gamma
        )
        drawn = over_shards(drawn)
        inputs, next_inputs = policy.encoder(drawn.obs), policy.encoder(drawn.next_obs)
        return slots, Batch(
            inputs,
            drawn.action,
            drawn.reward,
            discount,
            next_inputs,
            drawn.next_action_mask,
            weight,
        )

    def moved(self, target: PyTree, params: PyTree) -> PyTree:
        """The Polyak average (1 − τ) target + τ params; exactly `params` for τ = 1."""
        return jax.tree.map(lambda t, p: (1 - self.tau) * t + self.tau * p, target, params)
