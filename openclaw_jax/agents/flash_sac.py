"""FlashSAC: SAC with networks whose scale stays bounded."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from openclaw_jax import learning
from openclaw_jax.agents.action_critics import ActionCriticAgent
from openclaw_jax.agents.replay_records import OffPolicyState, ReplayBatch
from openclaw_jax.agents.sac import SAC, SACLearner
from openclaw_jax.agents.soft_actor import SoftPolicy
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.experience import Clock, Diagnostics, Transition, View
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.pytree import Action, Key, Obs
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning import hindsight
from openclaw_jax.learning.schedules import ScheduleName

_VALUE_LIMIT = 5.0  # the critics' atoms reach this far to either side, in scaled rewards


class FlashPolicy(SoftPolicy):
    """A squashed Gaussian actor, with critics that count in units of `reward_scale`."""

    return_moments: learning.Moments
    largest_return: jax.Array
    goal_return: jax.Array | None  # with hindsight: a goal's return, even before one is reached

    @property
    def reward_scale(self) -> jax.Array:
        """The spread of discounted returns, or more if the largest would not fit the atoms."""
        largest = self.largest_return
        if self.goal_return is not None:
            largest = jnp.maximum(largest, self.goal_return)
        return jnp.maximum(self.return_moments.std, largest / _VALUE_LIMIT)

    def log_std(self, outputs: jax.Array) -> jax.Array:
        return -4 + 6 * jnp.tanh(outputs)  # from −10 to 2

    def value_batch(self, obs: Obs, action_mask: jax.Array | None) -> jax.Array:
        return super().value_batch(obs, action_mask) * self.reward_scale


class FlashLearner(SACLearner):
    """SAC's learner, and each environment's discounted sum of rewards so far."""

    running_return: jax.Array


class HeldNoise(Record):
    """Each environment's noise `[B, size]`, and for how many steps it is held `[B]`."""

    noise: jax.Array
    steps: jax.Array


class FlashSAC(SAC):
    """FlashSAC (arXiv 2604.04539), for a bounded Box or MultiDiscrete levels.

    It is SAC in which the scale of everything is bounded, so that the critics learn from fewer
    steps:

    - The networks are `learning.ResidualNet`s, with a block for each entry of `hidden` and
      `critic_hidden`. After every step, their weights are scaled to `learning.unit_norms`.
    - Replayed rewards are divided by the spread of discounted returns.
    - A critic gives the chances of `atoms` returns z. Its target is the distribution of
      r + γⁿ (z − α log π(a′ | s′)), with z from the target critic that has the lowest mean.
    - After the warm-up, noise is held for k steps, with a chance in proportion to 1 / k².

    The defaults suit a CPU; the preset "paper" has the authors'. It departs from their code in
    three ways. The returns that scale rewards continue through time limits, as the critics' values
    do. The actor's batch statistics come from s alone. Each environment draws its own k.

    >>> FlashSAC(critic_hidden=(256, 256)).value_head().count
    101
    """

    hidden: tuple[int, ...] = (32, 32)
    critic_hidden: tuple[int, ...] | None = (64, 64)
    batch_size: int = 128
    learning_rate: float = 2e-3
    schedule: ScheduleName = "cosine"
    schedule_floor: float = 0.1
    tau: float = 0.02
    policy_delay: int = 2
    temperature: float = 0.1
    target_entropy: float | None = setting(
        None,
        "The entropy that α aims at. By default, that of a Gaussian with a spread of 0.15.",
        low=-float("inf"),
    )
    atoms: int = setting(101, "Returns whose chances a critic estimates.", low=2, high=4096)
    noise_hold: int = setting(16, "The most steps for which exploration noise is held.", high=1000)

    def check(self, spec: Spec) -> None:
        ActionCriticAgent.check(self, spec)  # unlike SAC's, it refuses Discrete actions

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if self.network is None and not self.channels:
            unused["layer_norm"] = Unused("in its residual blocks, which have batch normalisation")
        if getattr(self.value_head(), "count", None) != self.atoms:
            unused["atoms"] = Unused("with a value_head of its own")
        return unused

    def torso(self) -> nn.Module:
        if self.network is not None:
            return super().torso()
        blocks = learning.ResidualNet(self.hidden, self.activation, parent=None)
        if not self.channels:
            return blocks
        return _Stacked(SAC.torso(with_attributes(self, {"hidden": ()})), blocks, parent=None)

    def value_head(self) -> learning.Atoms:
        return learning.Atoms(self.atoms, -_VALUE_LIMIT, _VALUE_LIMIT)

    def make_optimizer(
        self, factor: ArrayLike = 1.0, rate: ArrayLike | None = None
    ) -> learning.Optimizer:
        # Scaled rewards make the actor's gradients small, so Adam's usual ε would damp them.
        optimizer = super().make_optimizer(factor, rate)
        return optimizer.replace(epsilon=1e-8, constrain=learning.unit_norms)

    def init_learner(self, key: Key, spec: Spec) -> FlashLearner:
        learner = super().init_learner(key, spec)
        policy = FlashPolicy(
            **vars(learner.policy),
            return_moments=learning.Moments.create(),
            largest_return=jnp.float32(0),
            goal_return=jnp.float32(0) if self.hindsight else None,
        )
        parts = vars(learner.replace(policy=policy))
        return FlashLearner(**parts, running_return=jnp.zeros(self.num_envs))

    def init_memory(self, spec: Spec) -> HeldNoise:
        return HeldNoise(super().init_memory(spec), jnp.zeros(self.num_envs, jnp.int32))

    def draw(self, key: Key, spec: Spec) -> HeldNoise:
        noise_key, hold_key = draws.split(key, 2)
        chances = np.arange(1, self.noise_hold + 1) ** -2.0
        thresholds = (chances.cumsum() / chances.sum()).astype(np.float32)
        steps = 1 + (draws.uniform(hold_key, (self.num_envs, 1)) > thresholds).sum(1, jnp.int32)
        return HeldNoise(super().draw(noise_key, spec), steps)

    def act(
        self, state: OffPolicyState, memory: HeldNoise, noise: HeldNoise, view: View, clock: Clock
    ) -> tuple[Action, HeldNoise, jax.Array]:
        is_held = (memory.steps > 1) & ~view.first & ~self.acts_at_random(state, clock)
        # SAC takes the noise of an episode's first step as it is, and correlates any other.
        given = jnp.where(is_held[:, None], memory.noise, noise.noise)
        view = view.replace(first=view.first | is_held)
        action, used, unit = super().act(state, memory.noise, given, view, clock)
        return action, HeldNoise(used, jnp.where(is_held, memory.steps - 1, noise.steps)), unit

    def default_target_entropy(self, policy: SoftPolicy, batch: ReplayBatch) -> float:
        return 0.5 * batch.action.shape[1] * math.log(2 * math.pi * math.e * 0.15**2)

    def targets(self, learner: SACLearner, key: Key, batch: ReplayBatch) -> jax.Array:
        """The chances that a critic's atoms should have `[N, atoms]`."""
        head = learner.policy.value_head
        if not isinstance(head, learning.Atoms):  # a subclass's own, which gets SAC's targets
            return super().targets(learner, key, batch)
        action, log_prob = self.next_action(learner, key, batch)
        later, value = self.run_target_critics(learner, key, batch, action)
        # The distribution is that of the critic nearest to `target_value`, moved to that mean.
        gaps = (value - later.main)[..., 0].T
        chosen = jnp.abs(gaps).argmin(1)
        logits = learning.action_value(later.estimate[:, :, 0].swapaxes(0, 1), chosen)
        shift = learning.action_value(gaps, chosen) - jnp.exp(learner.log_temperature) * log_prob
        soft = head.support + shift[:, None]
        returns = batch.reward[:, None] + batch.discount[:, None] * soft
        return head.project(returns, jax.nn.softmax(logits))

    def learn(
        self,
        learner: SACLearner,
        key: Key,
        batch: ReplayBatch,
        factor: jax.Array,
        move_targets: jax.Array,
    ) -> tuple[SACLearner, jax.Array, Diagnostics]:
        assert isinstance(learner.policy, FlashPolicy)
        scaled = batch.replace(reward=batch.reward / learner.policy.reward_scale)
        return super().learn(learner, key, scaled, factor, move_targets)

    def update(
        self, state: OffPolicyState, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[OffPolicyState, Diagnostics]:
        """SAC's update, after the rollout has moved `reward_scale`."""
        learner, policy = state.learner, state.learner.policy
        carried, returns = learning.running_returns(
            learner.running_return, rollout.reward, rollout.terminated, gamma=self.gamma
        )
        policy = policy.replace(
            return_moments=policy.return_moments.update(returns),
            largest_return=jnp.maximum(policy.largest_return, jnp.abs(returns).max()),
        )
        if state.goal_ends is not None:
            goal = rollout.obs[hindsight.DESIRED]
            best = hindsight.rewards(self.goal_reward, goal, goal, 2)
            steps = jnp.where(state.goal_ends.at(best), 1, 1 / jnp.maximum(1 - self.gamma, 1e-3))
            policy = policy.replace(goal_return=jnp.abs(best * steps).max())
        state = state.replace(learner=learner.replace(policy=policy, running_return=carried))
        state, diagnostics = super().update(state, key, rollout, clock)
        return state, {**diagnostics, "reward_scale": policy.reward_scale}


class _Stacked(nn.Module):
    """Convolutions, and then residual blocks."""

    convolutions: nn.Module
    blocks: nn.Module

    def __call__(self, inputs: Obs, train: bool = False) -> jax.Array:
        return self.blocks(self.convolutions(inputs), train)
