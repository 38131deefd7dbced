"""What the off-policy agents share: replay, warm-up, and the loop of gradient updates."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from openclaw_jax.agents.edits import checked_action, is_unedited
from openclaw_jax.agents.exploration import ExploringAgent
from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.replay_records import Learner, OffPolicyState, Phase, ReplayBatch
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.construction import is_ours, method_owner
from openclaw_jax.core.differentiation import needs_fixed_loops
from openclaw_jax.core.errors import InputError, MissingMethodError
from openclaw_jax.core.experience import (
    WRONG_GOAL_REWARDS,
    Average,
    Clock,
    Diagnostics,
    Metrics,
    Transition,
    check_metrics,
)
from openclaw_jax.core.loops import repeat_unless
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Key, Params, merge_time_and_batch, zeros_like
from openclaw_jax.core.settings import setting
from openclaw_jax.core.shards import over_shards
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning import hindsight
from openclaw_jax.learning.hindsight import GoalEnds, GoalReward
from openclaw_jax.learning.logged import Logged
from openclaw_jax.learning.networks import Activation
from openclaw_jax.learning.replay_buffer import Priorities
from openclaw_jax.learning.transition_replay import TransitionReplay, observation_places

MAX_CAPACITY = 2**28


class OffPolicyAgent(ExploringAgent):
    """Stores each rollout, then learns from replayed batches.

    A new algorithm implements `init_learner`, `with_policy`, `act` and `learn`. Unless its actions
    are Discrete, it also overrides `stored_action` and `replayed_action`.
    """

    num_envs: int = 1
    rollout_steps: int = 1
    activation: Activation = "relu"
    replay_capacity: int = setting(100_000, "Transitions kept for replay.", high=MAX_CAPACITY)
    replay_spare: int = setting(
        0,
        "Extra slots for the last observations of episodes that reach a time limit. Once they are "
        "full, each such observation displaces the oldest transition.",
        low=0,
        high=MAX_CAPACITY,
        if_not_stored=0,
    )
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
    hindsight: bool | Callable[..., Any] = setting(
        False,
        "Replay transitions with goals that their episodes reached later (HER). True takes the "
        "reward to be 0 at the goal and else −1; in Python, give any function of the achieved and "
        "the desired goal.",
        static=True,
    )
    hindsight_share: float = setting(0.8, "Share of replayed transitions with such a goal.", high=1)
    goal_tolerance: float = setting(0.05, "With hindsight=True, the distance that counts as there.")

    def validate(self) -> None:
        least = max(self.steps_per_iteration, self.n_step * self.num_envs)
        if self.replay_capacity < least:
            raise InputError(
                f"replay_capacity={self.replay_capacity} cannot hold one rollout, and n_step steps "
                f"of each environment. Try replay_capacity={max(least, 100_000)}."
            )

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if not self.prioritized:
            uniform = Unused("without prioritized=True", "prioritized")
            unused |= {"priority_alpha": uniform, "priority_beta": uniform}
        if not self.hindsight:
            unused["hindsight_share"] = Unused("without hindsight", "hindsight")
        if self.hindsight is not True:
            unused["goal_tolerance"] = Unused("without hindsight=True", "hindsight")
        return unused

    def check_agent_count(self, count: int | None) -> None:
        if count is not None:
            raise InputError(
                f"{type(self).__name__} cannot learn for several agents. Try IPPO, MAPPO or PQN."
            )

    def check_online(self, data_size: tuple[int, int] | None) -> None:
        if data_size is None:
            return
        rows, observations = (size + 2 * self.num_envs for size in data_size)
        places = observation_places(self.replay_capacity, self.rollout_steps, self.num_envs)
        if data_size[0] > self.replay_capacity or observations > places + self.replay_spare:
            enough = ceil_div(max(rows, observations) + 100_000, 10_000) * 10_000
            raise InputError(
                f"replay_capacity={self.replay_capacity} cannot hold the {data_size[0]:,} "
                f"transitions of the data, with their {data_size[1]:,} observations. "
                f"Try replay_capacity={enough}."
            )

    def check_offline(self) -> None:
        for name in ("prioritized", "hindsight"):
            if getattr(self, name):
                raise InputError(f"{name} needs a replay, which offline learning lacks. Try False.")
        own, offline = (method_owner(type(self), x) for x in ("update", "update_offline"))
        if not is_ours(own) and is_ours(offline):
            raise InputError(
                f"{own.__name__}.update would have no effect, since offline learning collects "
                "nothing. Edit the data set instead, or override update_offline too."
            )

    @property
    def idle_iterations(self) -> int:
        return ceil_div(self.warmup_steps, self.steps_per_iteration)

    @property
    def target_interval(self) -> int:
        """Gradient updates from one move of the targets to the next."""
        return 1

    def init_learner(self, key: Key, spec: Spec) -> Learner:
        """The networks and optimisers before any learning."""
        raise MissingMethodError(self, "init_learner", "OffPolicyAgent")

    def stored_action(self, spec: Spec) -> jax.ShapeDtypeStruct:
        """The form of the action that `act` returns as its extras, for replay."""
        return jax.ShapeDtypeStruct((), jnp.int32)

    def replayed_action(self, space: Any, rollout: Transition) -> jax.Array:
        """The actions `[T, B]` of an edited or a logged rollout, in that form."""
        return space.to_index(rollout.action).astype(jnp.int32)

    def learn(
        self,
        learner: Learner,
        key: Key,
        batch: ReplayBatch,
        factor: jax.Array,
        move_targets: jax.Array,
    ) -> tuple[Learner, jax.Array, Diagnostics]:
        """One gradient update: the learner, each transition's |TD error|, and diagnostics.

        `factor` scales the learning rates. `move_targets` is true once in `target_interval` calls.
        """
        raise MissingMethodError(self, "learn", "OffPolicyAgent")

    def warming_up(self, clock: Clock) -> jax.Array:
        """Whether this iteration only fills the replay, and learns nothing."""
        return clock.iteration < self.idle_iterations

    def acts_at_random(self, state: OffPolicyState, clock: Clock) -> jax.Array:
        """Whether this is a warm-up without a trained policy to act by."""
        return self.warming_up(clock) & ~state.phase.is_adopted

    def with_policy(self, learner: Learner, policy: Any) -> Learner:
        """The learner with this policy, and with target networks that equal it."""
        raise MissingMethodError(self, "with_policy", "OffPolicyAgent")

    def adopt(self, state: OffPolicyState, policy: Policy) -> OffPolicyState:
        learner = self.with_policy(state.learner, self.adopted(state.learner.policy, policy))
        phase: Any = np.array(-self.target_interval, np.int32)
        return state.replace(learner=learner, phase=Phase(phase))

    def update_target(self, target: Params, params: Params) -> Params:
        """The Polyak average (1 − τ) target + τ params; exactly `params` for τ = 1."""

        def moved(old: jax.Array, new: jax.Array) -> Any:
            is_count = not jnp.issubdtype(new.dtype, jnp.floating)  # among a network's statistics
            return new if is_count else optax.incremental_update(new, old, self.tau)

        return jax.tree.map(moved, target, params)

    def td_error(self, prediction: Prediction, batch: ReplayBatch, metrics: Metrics) -> jax.Array:
        """Each sample's priority `[N]`: |Q − target|, or its loss if a target is not one number."""
        shape = prediction.value.shape
        if getattr(batch.target, "shape", None) == shape:
            return jnp.abs(prediction.value - batch.target)
        if jnp.shape(metrics.get("critic_loss", 0)) == shape:
            return jnp.abs(metrics["critic_loss"])
        if self.prioritized:
            raise InputError(
                "A target is not one number, so prioritized=True needs each sample's loss. Let "
                "critic_loss return it as the metric 'critic_loss', or try prioritized=False."
            )
        return jnp.zeros(shape)

    @property
    def goal_reward(self) -> GoalReward:
        """The reward that `hindsight` stands for."""
        if callable(self.hindsight):
            return self.hindsight
        return functools.partial(hindsight.sparse_reward, tolerance=self.goal_tolerance)

    def estimate_advantages(self, state: OffPolicyState, rollout: Transition) -> jax.Array:
        """The TD errors of the policy's values."""
        rows, value_of = merge_time_and_batch(rollout), self.policy(state).value_batch
        later = jnp.where(rows.terminated, 0, value_of(rows.next_obs, rows.next_action_mask))
        error = rows.reward + self.gamma * later - value_of(rows.obs, rows.action_mask)
        return error.reshape(rollout.reward.shape)

    def policy(self, state: OffPolicyState) -> Policy:
        return state.learner.policy

    def without_replay(self, state: OffPolicyState) -> OffPolicyState:
        if state.replay is None:
            return state
        priorities = state.priorities
        if priorities is not None:
            priorities = priorities.replace(tree=zeros_like(priorities.tree))
        return state.replace(replay=state.replay.emptied(), priorities=priorities)

    def init(self, key: Key, spec: Spec) -> OffPolicyState:
        shape, stored = (self.rollout_steps, self.num_envs), self.stored_action(spec)
        obs, flag = spec.zero_obs(*shape), jnp.zeros(shape, bool)
        mask = jnp.zeros((*shape, spec.mask_size), bool) if spec.masked else None
        action, reward = jnp.zeros(shape + stored.shape, stored.dtype), flag.astype(jnp.float32)
        rollout = Transition(obs, mask, action, reward, obs, mask, flag, flag, ())
        if self.hindsight:
            hindsight.check_goals(spec.observation_space, self.goal_reward)
        sizes = self.replay_capacity, self.replay_spare
        return OffPolicyState(
            self.init_learner(key, spec),
            TransitionReplay.create(rollout, *sizes, whole_episodes=bool(self.hindsight)),
            Priorities.create(self.replay_capacity) if self.prioritized else None,
            Phase(jnp.int32(0)),
            self.init_extras(draws.split(key, 8)[-1], spec),
            GoalEnds.create() if self.hindsight else None,
        )

    def update(
        self, state: OffPolicyState, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[OffPolicyState, Diagnostics]:
        state, stored = self._store(state, rollout)
        if not self.updates_per_iteration:  # as in `take_in`
            return state, stored
        sample = functools.partial(self._sample, state, clock=clock)
        state, diagnostics = self._learn_from(sample, state, key, clock)
        return state, diagnostics | stored

    def for_offline(self, state: OffPolicyState) -> OffPolicyState:
        return state.replace(replay=None)

    def take_in(self, state: OffPolicyState, rollout: Transition) -> OffPolicyState:
        """`update` without its gradient updates, so that a subclass's edits apply to data too."""
        sizes = {"rollout_steps": len(rollout.reward), "updates_per_iteration": 0}
        clock = Clock(jnp.int32(0), jnp.int32(1))
        return with_attributes(self, sizes).update(state, jax.random.key(0), rollout, clock)[0]

    def update_offline(
        self, state: OffPolicyState, key: Key, data: Logged, clock: Clock
    ) -> tuple[OffPolicyState, Diagnostics]:
        def sample(priorities: None, bits: jax.Array) -> tuple[None, ReplayBatch]:
            key = draws.as_keys(bits[np.array([0, -1])])
            drawn, discount = data.draw(key, self.batch_size, gamma=self.gamma, n_step=self.n_step)
            action = self.replayed_action(state.learner.policy.spec.action_space, drawn)
            return None, ReplayBatch.of(drawn.replace(action=action), discount, extras=state.extras)

        at_once = {"updates_per_iteration": self.steps_per_iteration, "warmup_steps": 0}
        return with_attributes(self, at_once)._learn_from(sample, state, key, clock)

    def _learn_from(
        self, sample: Callable[..., Any], state: OffPolicyState, key: Key, clock: Clock
    ) -> tuple[OffPolicyState, dict[str, Any]]:
        """An iteration's updates. `sample` maps priorities and random bits to slots and a batch."""
        factor = self.rate_factor(clock)
        # Draw for the whole iteration at once: each update gets a key and one uint32 per sample.
        bits = draws.bits(key, (self.updates_per_iteration, 2 + self.batch_size))

        @jax.jit  # so that finding the diagnostics' names costs no second trace
        def once(
            bits: jax.Array, learner: Learner, priorities: Priorities | None, phase: Phase
        ) -> Any:
            slots, batch = sample(priorities, bits[2:])
            phase = phase.next(self.target_interval)
            key = draws.as_keys(bits[:2])
            learner, error, diagnostics = self.learn(
                learner, key, batch, factor, phase.updates % self.target_interval == 0
            )
            check_metrics(diagnostics, self.batch_size)
            if priorities is not None and state.replay is not None:
                # Adding 0 × weight orders this write after the last read of the sum tree.
                # Otherwise XLA would copy the tree.
                error = jnp.where(state.replay.intact(slots), error, 0) + 0 * batch.weight
                priorities = priorities.update(slots, error, alpha=self.priority_alpha)
            return (learner, priorities, phase), {k: Average.of(v) for k, v in diagnostics.items()}

        def step(index: jax.Array, carry: Any) -> Any:
            learning, diagnostics = once(bits[index], *carry[0])
            return learning, jax.tree.map(jnp.add, carry[1], diagnostics)

        learning = (state.learner, state.priorities, state.phase)
        nothing = jax.tree.map(jnp.zeros_like, once.eval_shape(bits[0], *learning)[1])
        start, turns = (learning, nothing), self.updates_per_iteration
        repeat = functools.partial(jax.lax.fori_loop, 0, turns, step)
        if not self.idle_iterations:
            learning, diagnostics = repeat(start)
        elif needs_fixed_loops():
            learning, diagnostics = jax.lax.cond(self.warming_up(clock), lambda x: x, repeat, start)
        else:
            learning, diagnostics = repeat_unless(self.warming_up(clock), turns, step, start)
        learner, priorities, phase = learning
        state = state.replace(learner=learner, priorities=priorities, phase=phase)
        return state, diagnostics | {"learning_rate": self.learning_rate * factor}

    def _store(self, state: OffPolicyState, rollout: Transition) -> tuple[OffPolicyState, Metrics]:
        """Add a rollout to the replay, and to the moments of observations."""
        priorities, policy, metrics = state.priorities, state.learner.policy, {}
        if priorities is not None and state.replay is not None:
            priorities = priorities.add(state.replay.steps.next_slots(rollout.reward.size))
        action, space = rollout.extras, policy.spec.action_space
        if not is_unedited(action=rollout.action):
            edited = rollout.replace(action=checked_action(space, rollout))
            action = self.replayed_action(space, edited)
        encoder = policy.encoder.update(rollout.obs)
        if state.goal_ends is not None:
            metrics[WRONG_GOAL_REWARDS] = hindsight.count_wrong(self.goal_reward, rollout)
            state = state.replace(goal_ends=state.goal_ends.update(rollout))
            # Achieved goals will stand where the desired ones do, which may hardly vary.
            reached = rollout.next_obs[hindsight.ACHIEVED]
            encoder = encoder.update(hindsight.with_goal(rollout.obs, reached))
        return state.replace(
            learner=state.learner.replace(policy=policy.replace(encoder=encoder)),
            replay=state.replay and state.replay.add(rollout.replace(action=action)),
            priorities=priorities,
        ), metrics

    def _sample(
        self, state: OffPolicyState, priorities: Priorities | None, bits: jax.Array, clock: Clock
    ) -> tuple[jax.Array, ReplayBatch]:
        replay = state.replay
        assert replay is not None
        weight: jax.Array | float = 1.0
        if priorities is None:
            slots = replay.steps.uniform_slots(bits)
        else:
            beta = self.priority_beta + (1 - self.priority_beta) * clock.progress
            slots, weight = priorities.sample(bits, beta=beta)
        if state.goal_ends is None:
            drawn, discount = replay.get(slots, n_step=self.n_step, gamma=self.gamma)
        else:
            drawn, discount = hindsight.relabelled(
                replay,
                slots,
                draws.uniform(draws.as_keys(bits[np.array([0, -1])]), (2, len(slots))),
                self.goal_reward,
                share=self.hindsight_share,
                ends=state.goal_ends,
                gamma=self.gamma,
                n_step=self.n_step,
            )
        return slots, ReplayBatch.of(
            over_shards(drawn), discount, weight=weight, extras=state.extras
        )
