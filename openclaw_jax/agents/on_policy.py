"""What the on-policy agents share: a stochastic actor, a separate critic, and advantages."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.base import NeuralAgent
from openclaw_jax.core import draws, registry
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import PyTree, Record, filled_from, merge_time_and_batch, static_field
from openclaw_jax.core.records import Clock, Metrics, Transition, View
from openclaw_jax.core.settings import setting
from openclaw_jax.core.shards import over_shards
from openclaw_jax.core.spaces import Box, Choices, Spec
from openclaw_jax.learning import returns
from openclaw_jax.learning.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    correlate,
    output_size,
    standard_noise,
)
from openclaw_jax.learning.minibatches import Order, descend
from openclaw_jax.learning.networks import Encoder, Headed, init_params
from openclaw_jax.learning.normalization import Moments
from openclaw_jax.learning.optimizers import AdamState, adam_init

# A larger rollout is valued step by step, or the critic's activations would be most of the memory.
_VALUED_AT_ONCE = 2**16


class ActorCriticPolicy(Policy):
    """A softmax or Gaussian actor and a state-value critic, sharing no weights."""

    encoder: Encoder
    actor: PyTree  # {"network": ...}, and for a Box "log_std"
    critic: PyTree
    return_moments: Moments | None  # present if rewards are normalised
    actor_network: nn.Module = static_field()
    critic_network: nn.Module = static_field()

    def distribution(
        self, actor: PyTree, inputs: PyTree, action_mask: jax.Array | None
    ) -> Distribution:
        """π(· | inputs) under the parameters `actor`, for encoded observations `[B, ...]`."""
        outputs: Any = self.actor_network.apply({"params": actor["network"]}, inputs)
        space = self.spec.action_space
        if isinstance(space, Choices):
            return Categorical.create(space, outputs, action_mask)
        assert isinstance(space, Box)
        return Gaussian(outputs, actor["log_std"], space)

    def state_value(self, critic: PyTree, inputs: PyTree) -> jax.Array:
        """V(inputs) `[B]` under the parameters `critic`, in units of `reward_scale`."""
        outputs: Any = self.critic_network.apply({"params": critic}, inputs)
        return outputs[:, 0]

    @property
    def reward_scale(self) -> jax.Array | float:
        """What rewards are divided by for learning."""
        if self.return_moments is None:
            return 1.0
        # Returns that have hardly varied (a constant reward in one-step episodes) must not blow up.
        return jnp.maximum(self.return_moments.std, 0.1 * jnp.abs(self.return_moments.mean))

    def act_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        pi = self.distribution(self.actor, self.encoder(obs), action_mask)
        return pi.to_env(pi.mode())

    def sample_batch(
        self, key: jax.Array, obs: PyTree, action_mask: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        pi = self.distribution(self.actor, self.encoder(obs), action_mask)
        batch = jax.tree.leaves(obs)[0].shape[:1]
        action = pi.from_noise(standard_noise(key, self.spec.action_space, batch))
        return pi.to_env(action), pi.log_prob(action)

    def value_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        return self.state_value(self.critic, self.encoder(obs)) * self.reward_scale


class OnPolicyState(Record):
    """Everything an on-policy agent carries between iterations."""

    policy: ActorCriticPolicy
    actor_optimizer: AdamState | None
    critic_optimizer: AdamState
    running_return: jax.Array | None  # [B], present if rewards are normalised


class Samples(Record):
    """A rollout made ready for learning; every field is `[N, ...]`."""

    inputs: PyTree  # observations, encoded exactly as when acting
    action_mask: jax.Array | None
    action: jax.Array  # as drawn, before clipping
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array  # the λ-return that the critic regresses on

    def standardized(self) -> "Samples":
        """The same samples, with advantages of zero mean and unit deviation."""
        return self.replace(advantage=returns.standardize(self.advantage))


class OnPolicyAgent(NeuralAgent):
    """Acts by the current policy and estimates advantages. Subclasses implement `improve`."""

    architecture: Literal["dense", "board", "board_paths"] = setting(
        "dense", "Dense heads, or the territory game's networks that fit any size of board."
    )
    gae_lambda: float = setting(0.95, "λ of generalised advantage estimation.", high=1)
    entropy_bonus: float = setting(0.0, "Weight of the policy's entropy in its objective.")
    critic_learning_rate: float | None = setting(None, "The critic's rate, if not learning_rate.")
    critic_max_grad_norm: float | None = setting(None, "The critic's own norm limit.", above=0)
    normalize_reward: bool = setting(False, "Divide rewards by the running spread of returns.")
    noise_correlation: float = setting(
        0.0, "Correlation of Gaussian exploration noise between consecutive steps.", below=1
    )

    def check(self, spec: Spec) -> None:
        space = spec.action_space
        if isinstance(space, Box) and not jnp.issubdtype(space.dtype, jnp.floating):
            raise InputError(
                f"{type(self).__name__} cannot act in {space}: a Box of actions must hold floats. "
                "Use Discrete or MultiDiscrete for whole numbers."
            )
        self.networks(spec)

    def networks(self, spec: Spec) -> tuple[nn.Module, nn.Module]:
        """The actor and the critic."""
        if self.architecture == "dense":
            # A small last layer makes the first policy nearly uniform (Andrychowicz et al. 2021).
            actor = Headed(self.torso(), output_size(spec.action_space), 0.01)
            return actor, Headed(self.torso(), 1, 1.0)
        if self.network is not None:
            raise InputError("Your own network gets dense heads. Try architecture='dense'.")
        return registry.ARCHITECTURES.load(self.architecture)(self, spec)

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        encoder = Encoder.create(spec, normalize=self.normalize_obs)
        inputs = encoder(spec.zero_obs(1))
        actor_network, critic_network = self.networks(spec)
        actor_key, critic_key = draws.split(key, 2)
        actor = {"network": init_params(actor_network, actor_key, inputs)}
        if isinstance(spec.action_space, Box):
            actor["log_std"] = jnp.zeros(spec.action_space.size, jnp.float32)
        critic = init_params(critic_network, critic_key, inputs)
        moments = Moments.create() if self.normalize_reward else None
        return OnPolicyState(
            ActorCriticPolicy(spec, encoder, actor, critic, moments, actor_network, critic_network),
            actor_optimizer=adam_init(actor),
            critic_optimizer=adam_init(critic),
            running_return=jnp.zeros(self.num_envs, jnp.float32) if self.normalize_reward else None,
        )

    def adopt(self, state: OnPolicyState, policy: Policy) -> OnPolicyState:
        return state.replace(policy=filled_from(state.policy, policy, "The run to start from"))

    def init_memory(self, spec: Spec) -> jax.Array | None:
        """The last step's Gaussian noise."""
        if isinstance(spec.action_space, Box):
            return jnp.zeros((self.num_envs, spec.action_space.size), jnp.float32)
        return None

    def draw(self, key: jax.Array, spec: Spec) -> PyTree:
        return standard_noise(key, spec.action_space, (self.num_envs,))

    def act(
        self, state: OnPolicyState, memory: jax.Array | None, noise: Any, view: View, clock: Clock
    ) -> tuple[jax.Array, PyTree, PyTree]:
        policy = state.policy
        pi = policy.distribution(policy.actor, policy.encoder(view.obs), view.action_mask)
        action, log_prob, memory = self.explore(pi, memory, noise, view)
        return pi.to_env(action), memory, (action, log_prob)

    def explore(
        self, pi: Distribution, memory: jax.Array | None, noise: Any, view: View
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        """Draw from π: `(action, log probability, memory)`.

        With correlated noise, learning uses each step's marginal density, which is exact only
        for a correlation of 0.
        """
        if memory is not None:
            memory = noise = correlate(memory, noise, view.first, self.noise_correlation)
        action = pi.from_noise(noise)
        return action, pi.log_prob(action), memory

    def update(
        self, state: OnPolicyState, key: jax.Array, rollout: Transition, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        if state.policy.return_moments is not None and state.running_return is not None:
            carried, totals = returns.running_returns(
                state.running_return, rollout.reward, rollout.done, gamma=self.gamma
            )
            policy = state.policy.replace(return_moments=state.policy.return_moments.update(totals))
            state = state.replace(policy=policy, running_return=carried)
        samples = self.samples(state.policy, rollout)
        state, metrics = self.improve(state, key, samples, clock)
        metrics["explained_variance"] = returns.explained_variance(
            samples.target - samples.advantage, samples.target
        )
        # Observation moments move only now, so that learning saw the inputs that acting saw.
        policy = state.policy.replace(encoder=state.policy.encoder.update(rollout.obs))
        return state.replace(policy=policy), metrics

    def improve(
        self, state: OnPolicyState, key: jax.Array, samples: Samples, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        """Update the actor and the critic from one rollout."""
        raise NotImplementedError

    def samples(self, policy: ActorCriticPolicy, rollout: Transition) -> Samples:
        """Encode a rollout `[T, B]`, and attach its advantages and value targets."""
        flat = over_shards(merge_time_and_batch(rollout))
        inputs = policy.encoder(flat.obs)
        both = jax.tree.map(lambda *x: jnp.concatenate(x), inputs, policy.encoder(flat.next_obs))
        value_of, shape = functools.partial(policy.state_value, policy.critic), rollout.reward.shape
        if rollout.reward.size <= _VALUED_AT_ONCE:
            values = value_of(both)
        else:
            by_step = jax.tree.map(lambda x: x.reshape(-1, shape[1], *x.shape[1:]), both)
            values = jax.lax.map(value_of, over_shards(by_step, 1))
        value, next_value = values.reshape(2, *shape)
        advantage = returns.gae(
            rollout.reward / policy.reward_scale,
            value,
            next_value,
            rollout.terminated,
            rollout.truncated,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
        )
        action, log_prob = flat.extras
        return Samples(
            inputs,
            flat.action_mask,
            action,
            log_prob,
            advantage.ravel(),
            (advantage + value).ravel(),
        )

    @property
    def critic_norm_limit(self) -> float | None:
        """The limit on the critic's gradient norm."""
        return self.critic_max_grad_norm

    def check_standardizable(self, samples: int, scope: str) -> None:
        """Refuse to standardise advantages over one sample."""
        if samples == 1:
            raise InputError(
                f"A {scope} holds one sample, whose standardised advantage is always 0. Collect "
                f"more (rollout_steps={2 * self.rollout_steps}) or set "
                "advantage_normalization='off'."
            )

    def descend_both(
        self,
        state: OnPolicyState,
        actor_loss: Callable[[ActorCriticPolicy, PyTree, Samples], tuple[jax.Array, Metrics]],
        samples: Samples,
        order: Order,
        clock: Clock,
        prepare: Callable[[Samples], Samples] | None = None,
    ) -> tuple[OnPolicyState, Metrics]:
        """Adam on the actor and on the critic, each in a loop of its own."""
        rate = self.learning_rate * self.rate_factor(clock)
        actor, actor_optimizer, actor_metrics = descend(
            functools.partial(actor_loss, state.policy),
            state.policy.actor,
            state.actor_optimizer,
            samples,
            order,
            rate=rate,
            max_grad_norm=self.max_grad_norm,
            prepare=prepare,
        )
        critic, critic_optimizer, critic_metrics = self.fit_critic(state, samples, order, clock)
        state = state.replace(
            policy=state.policy.replace(actor=actor, critic=critic),
            actor_optimizer=actor_optimizer,
            critic_optimizer=critic_optimizer,
        )
        return state, {**actor_metrics, **critic_metrics, "learning_rate": rate}

    def fit_critic(
        self, state: OnPolicyState, samples: Samples, order: Order, clock: Clock
    ) -> tuple[PyTree, AdamState, Metrics]:
        """Regress the critic on the targets, one Adam step per minibatch of `order`."""

        def loss(critic: PyTree, batch: Samples) -> tuple[jax.Array, Metrics]:
            error = 0.5 * (state.policy.state_value(critic, batch.inputs) - batch.target) ** 2
            return error.mean(), {"critic_loss": error}

        rate = (
            self.learning_rate if self.critic_learning_rate is None else self.critic_learning_rate
        )
        return descend(
            loss,
            state.policy.critic,
            state.critic_optimizer,
            samples,
            order,
            rate=rate * self.rate_factor(clock),
            max_grad_norm=self.critic_norm_limit,
        )
