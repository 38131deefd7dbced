"""Behaviour cloning."""

import jax
import jax.numpy as jnp

from openclaw_jax.agents.actor_critic_policy import ActorCriticPolicy
from openclaw_jax.agents.neural import NeuralAgent, Prediction
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.construction import method_owner
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Clock, Metrics, Transition, check_metrics
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Key, Obs, Params, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import continuous_size, output_size
from openclaw_jax.learning.heads import Headed, init_params
from openclaw_jax.learning.logged import Logged
from openclaw_jax.learning.networks import Activation
from openclaw_jax.learning.optimizers import OptimizerState
from openclaw_jax.learning.stateful import with_statistics


class ClonedPolicy(ActorCriticPolicy):
    """The actor of the on-policy agents, without a critic."""

    def value_batch(self, obs: Obs, action_mask: jax.Array | None) -> jax.Array:
        return Policy.value_batch(self, obs, action_mask)


class BCState(Record):
    """Everything that cloning carries between iterations."""

    policy: ClonedPolicy
    optimizer: OptimizerState
    extras: PyTree  # from `init_extras`


class BC(NeuralAgent):
    """Behaviour cloning (Pomerleau 1988) for `train_offline`, in every action space, with masks.

    It minimises −log π(a | s) over the data, and ignores rewards. For continuous actions, π is a
    Gaussian whose spread is the same in every state, so its mean minimises the squared error.

    >>> BC().batch_size
    256
    """

    num_envs: int = 1
    rollout_steps: int = 1
    hidden: tuple[int, ...] = (256, 256)
    activation: Activation = "relu"
    normalize_obs: bool = True
    max_grad_norm: float | None = None
    batch_size: int = setting(256, "Transitions per gradient update.")

    def check_online(self, data_size: tuple[int, int] | None) -> None:
        raise InputError(
            "BC learns from a data set alone. Try train_offline(BC(), data, updates), and then "
            "pass that run as start_from to an agent that plays."
        )

    def check_offline(self) -> None:
        if method_owner(type(self), "value_head") is not NeuralAgent:
            raise InputError("BC has no critic, so its value_head would have no effect. Try IQL.")

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        return super().unused_settings(spec) | {"gamma": Unused("since it ignores rewards")}

    def init(self, key: Key, spec: Spec) -> BCState:
        network_key, extras_key = draws.split(key, 2)
        encoder, heads = self.make_encoder(spec), tuple(self.auxiliary_heads(spec).items())
        outputs = output_size(spec.action_space)
        network = Headed(self.torso(), outputs, 0.01, None, heads, self.precision)
        actor = {"network": init_params(network, network_key, encoder(spec.zero_obs(1)))}
        if size := continuous_size(spec.action_space):
            actor["log_std"] = jnp.zeros(size, jnp.float32)
        policy = ClonedPolicy(spec, encoder, actor, None, None, network, network, False)
        return BCState(
            policy, self.make_optimizer().init(actor), self.init_extras(extras_key, spec)
        )

    def adopt(self, state: BCState, policy: Policy) -> BCState:
        return state.replace(policy=self.adopted(state.policy, policy))

    def take_in(self, state: BCState, rollout: Transition) -> BCState:
        encoder = state.policy.encoder.update(rollout.obs)
        return state.replace(policy=state.policy.replace(encoder=encoder))

    def actor_loss(self, prediction: Prediction, batch: Transition) -> tuple[jax.Array, Metrics]:
        """The number that the actor minimises on transitions `[N]`, and metrics that are logged.

        `batch.extras` holds the agent's own arrays.
        """
        pi = prediction.distribution
        loss = -pi.log_prob(pi.from_env(batch.action))
        return loss.mean(), {"actor_loss": loss, "entropy": pi.entropy()}

    def update_offline(
        self, state: BCState, key: Key, data: Logged, clock: Clock
    ) -> tuple[BCState, Metrics]:
        optimizer = self.make_optimizer(self.rate_factor(clock))

        def step(state: BCState, key: Key) -> tuple[BCState, Metrics]:
            batch_key, key = draws.split(key, 2)
            batch = data.draw(batch_key, self.batch_size)[0].replace(extras=state.extras)

            def loss(actor: Params) -> tuple[jax.Array, PyTree]:
                policy = state.policy.replace(actor=actor)
                pi, outputs = policy.run_actor(batch.obs, batch.action_mask, key=key)
                total, metrics = self.actor_loss(
                    Prediction.of(policy, key, outputs, distribution=pi), batch
                )
                check_metrics(metrics, self.batch_size)
                return total, (with_statistics(actor, outputs.statistics), metrics)

            gradient = jax.grad(loss, has_aux=True, allow_int=True)
            grads, (actor, metrics) = gradient(state.policy.actor)
            actor, stepped, norm = optimizer.step(actor, grads, state.optimizer)
            state = state.replace(policy=state.policy.replace(actor=actor), optimizer=stepped)
            return state, metrics | {"actor_grad_norm": norm}

        state, metrics = jax.lax.scan(step, state, draws.split(key, self.steps_per_iteration))
        means = jax.tree.map(jnp.mean, metrics)
        return state, means | {"learning_rate": jnp.asarray(optimizer.rate)}
