"""The agent of Recommend-v1."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from openclaw_jax.agents.base import Agent
from openclaw_jax.agents.neural import OptimizingAgent
from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Clock, Transition, View
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.losses import clipped_surrogate_loss, regression_loss
from openclaw_jax.learning.minibatches import check_divides, run_epochs, shuffled_minibatches
from openclaw_jax.learning.networks import MLP
from openclaw_jax.learning.returns import gae
from openclaw_jax.recommender.belief.env import PRIVATE
from openclaw_jax.recommender.belief.policy import (
    Actor,
    BeliefPolicy,
    Judgement,
    action_for,
    move_in,
)
from openclaw_jax.recommender.data.world import SHORTLIST
from openclaw_jax.recommender.dialogue.simulator import Observation


class Critic(nn.Module):
    """Estimates a state's value, also from the user's targets."""

    width: int

    @nn.compact
    def __call__(self, obs: Observation, judgement: Judgement) -> jax.Array:
        odds, wanted = jax.lax.stop_gradient(judgement.items), obs["wanted"] > 0
        ahead = (odds > jnp.where(wanted, odds, -jnp.inf).max(1, keepdims=True)).sum(1)
        places = ahead[:, None] < SHORTLIST * jnp.arange(1, 4)
        inputs = [judgement.state, obs["secrets"], places, jnp.log1p(ahead)[:, None] / 2]
        x = MLP((self.width, self.width), "relu")(jnp.concatenate(inputs, 1))
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(x)[:, 0] - 0.4


class BeliefState(Record):
    """Everything the agent carries between iterations."""

    policy: BeliefPolicy
    critic: Any  # its parameters
    optimizer: Any  # the optimisers' states, under "actor" and "critic"


class BeliefRecommender(OptimizingAgent):
    """Learns which items the belief misjudges, what to ask, and when to recommend.

    The items' odds are trained by cross-entropy against the simulated user's targets. The choice
    of move is trained by PPO. Its critic sees the targets, which lowers the variance of the
    advantages; the policy never sees them.
    """

    num_envs: int = 32
    rollout_steps: int = 16
    width: int = setting(
        32, "Units in each of the actor's layers; the critic has twice as many.", high=1024
    )
    learning_rate: float = 3e-3
    schedule = "linear"
    schedule_floor: float = 0.02
    max_grad_norm: float | None = 1.0
    gae_lambda: float = setting(0.9, "λ of the advantages.", high=1)
    clip: float = setting(0.2, "How far a move's probability ratio may leave 1.", above=0)
    patience: float = setting(
        0.75, "Log odds by which the trained policy must prefer recommending to asking."
    )
    epochs: int = setting(3, "Passes over each rollout.")
    minibatches: int = setting(4, "Gradient steps in each pass.")

    def validate(self) -> None:
        steps = self.steps_per_iteration
        check_divides(self.minibatches, steps, f"{steps} steps of a rollout")

    def check(self, spec: Spec) -> None:
        space = spec.observation_space
        if not isinstance(space, dict) or not space.keys() >= {*PRIVATE, "chances"}:
            raise InputError(
                "BeliefRecommender acts in Recommend-v1 alone. For Recommend-v0, try Recommender."
            )

    def init(self, key: jax.Array, spec: Spec) -> BeliefState:
        keys, obs = draws.split(key, 2), jax.tree.map(lambda x: x[None], spec.zero_obs())
        judgement, actor = Actor(self.width).init_with_output(keys[0], obs)
        critic = Critic(2 * self.width).init(keys[1], obs, judgement)
        optimizer = self.make_optimizer()
        states = {"actor": optimizer.init(actor), "critic": optimizer.init(critic)}
        return BeliefState(
            BeliefPolicy(spec, actor, jnp.float32(self.patience), self.width), critic, states
        )

    def policy(self, state: BeliefState) -> BeliefPolicy:
        return state.policy.replace(patience=jnp.full_like(state.policy.patience, self.patience))

    def carry_over(self, state: BeliefState, source: Agent, learned: Any) -> BeliefState:
        return state.replace(critic=learned.critic)

    def draw(self, key: jax.Array, spec: Spec) -> jax.Array:
        return draws.gumbel(key, (self.num_envs, 1 + SHORTLIST))

    def act(
        self, state: BeliefState, memory: Any, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[jax.Array, Any, Any]:
        judgement = state.policy.judge(view.obs)
        move = jax.lax.argmax(judgement.moves + noise, 1, jnp.int32)
        value = self._value(state.critic, view.obs, judgement)
        return action_for(move, judgement.items), memory, (_log_prob(judgement, move), value)

    def update(
        self, state: BeliefState, key: jax.Array, rollout: Transition, clock: Clock
    ) -> tuple[BeliefState, dict[str, jax.Array]]:
        (log_prob, value), move = rollout.extras, move_in(rollout.action)
        last = jax.tree.map(lambda x: x[-1], rollout.next_obs)
        after = self._value(state.critic, last, state.policy.judge(last))
        # The environment ends every conversation itself, so none is cut short by a time limit.
        next_value, ended = jnp.concatenate([value[1:], after[None]]), rollout.done
        advantage = gae(rollout.reward, value, next_value, ended, ended, 1.0, self.gae_lambda)
        scaled = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        samples = jax.tree.map(
            lambda x: jax.lax.collapse(x, 0, 2),
            (rollout.obs, move, log_prob, scaled, advantage + value),
        )

        def loss(params: Any, batch: Any, key: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
            obs, move, log_prob, advantage, target = batch
            judgement = state.policy.replace(params=params["actor"]).judge(obs)
            ratio = jnp.exp(_log_prob(judgement, move) - log_prob)
            errors = optax.sigmoid_binary_cross_entropy(judgement.items, obs["wanted"])
            value = self._value(params["critic"], obs, judgement)
            losses = {
                "item_loss": errors.sum(1).mean(),
                "actor_loss": clipped_surrogate_loss(ratio, advantage, self.clip).mean(),
                "critic_loss": regression_loss(value, target).mean(),
            }
            entropy = -(jnp.exp(judgement.moves) * judgement.moves).sum(1).mean()
            return jnp.stack(list(losses.values())).sum(), losses | {"entropy": entropy}

        optimizer = self.make_optimizer(self.rate_factor(clock))
        params, optimizer_state, metrics = run_epochs(
            loss,
            {"actor": state.policy.params, "critic": state.critic},
            {"actor": optimizer, "critic": optimizer},
            state.optimizer,
            samples,
            shuffled_minibatches(key, self.steps_per_iteration, self.epochs, self.minibatches),
        )
        policy = state.policy.replace(params=params["actor"])
        more = {"asking": (move > 0).mean(), "learning_rate": jnp.asarray(optimizer.rate)}
        return BeliefState(policy, params["critic"], optimizer_state), metrics | more

    def _value(self, params: Any, obs: Observation, judgement: Judgement) -> jax.Array:
        return Critic(2 * self.width).apply(params, obs, judgement)  # type: ignore[return-value]


def _log_prob(judgement: Judgement, move: jax.Array) -> jax.Array:
    """The log probability of moves `[B]`."""
    return jnp.take_along_axis(judgement.moves, move[:, None], 1)[:, 0]
