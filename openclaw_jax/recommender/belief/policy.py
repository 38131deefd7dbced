"""The networks that correct the belief's shortlists, and the policy that they make."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core.policy import Policy
from openclaw_jax.core.record import static_field
from openclaw_jax.core.spec import Spec
from openclaw_jax.recommender.belief.env import PRIVATE
from openclaw_jax.recommender.data.world import SHORTLIST
from openclaw_jax.recommender.dialogue.rules import TURNS
from openclaw_jax.recommender.dialogue.simulator import Observation
from openclaw_jax.recommender.dialogue.survey import entropy

_ILLEGAL = -1e9
# An untrained policy prefers informative questions, by _PER_NAT in log odds for each nat. It is as
# likely to recommend as to ask when the chance of showing a target is _EVEN_AT.
_PER_NAT, _EVEN_AT, _STEEPNESS = 12.0, 0.35, 4.0


class Judgement(NamedTuple):
    """The actor's outputs for a batch of observations."""

    items: jax.Array  # [B, ITEMS]: the log odds that each is a target
    moves: jax.Array  # [B, 1 + SHORTLIST]: log probabilities of recommending and of each question
    state: jax.Array  # [B, features]: for the critic


def _output(x: jax.Array) -> jax.Array:
    """A layer with one output, which starts near 0."""
    return nn.Dense(1, kernel_init=nn.initializers.normal(0.01))(x)[..., 0]


class ItemNetwork(nn.Module):
    """Corrects each item's chance, from how it fits each answer and how the other items do."""

    width: int

    @nn.compact
    def __call__(self, obs: Observation) -> tuple[jax.Array, jax.Array]:
        def dense(x: jax.Array) -> jax.Array:
            return nn.Dense(self.width)(x)

        chances, has = obs["chances"], obs["has_answered"].astype(jnp.float32)
        weights = chances / (chances.sum(1, keepdims=True) + 1e-20)
        agreement = jnp.einsum("ban,bn->ba", has, weights)
        answered = obs["answers"][..., :2].sum(-1, keepdims=True)
        answers = nn.relu(dense(jnp.concatenate([obs["answers"], agreement[..., None]], -1)))
        if_it_has, anyway = (dense(answers) * answered / 2 for _ in range(2))
        shared = anyway.sum(1) + dense(obs["summary"])
        x = dense(obs["items"]) + jnp.einsum("ban,baw->bnw", has, if_it_has) + shared[:, None]
        x = nn.relu(x)
        context = jnp.einsum("bn,bnw->bw", weights, x)
        x = nn.relu(dense(x) + dense(context)[:, None])
        odds = jnp.log(chances + 1e-20) + 0.5 + _output(x)  # 0.5: there are nearly two targets
        return jnp.where(chances > 0, odds, _ILLEGAL), context


class Actor(nn.Module):
    """Whether to recommend, what to ask, and in which order to show the items."""

    width: int

    @nn.compact
    def __call__(self, obs: Observation) -> Judgement:
        def dense(x: jax.Array) -> jax.Array:
            return nn.Dense(self.width)(x)

        odds, context = ItemNetwork(self.width)(obs)
        chances, context = jax.lax.stop_gradient((nn.sigmoid(odds), context))
        likeliest = jax.lax.top_k(chances, 2 * SHORTLIST)[0]
        hit, total = likeliest[:, :SHORTLIST].sum(1) + 1e-6, chances.sum(1) + 1e-6
        outlook = jnp.stack([hit, jnp.log(hit), likeliest.sum(1), total], 1)
        features = jnp.concatenate([obs["summary"], outlook, context / 4], 1)
        state = nn.relu(dense(features))

        has, present = obs["has_offered"].astype(jnp.float32), obs["questions"][..., :1]
        among_ten = chances * (chances >= likeliest[:, SHORTLIST - 1, None])
        weights = jnp.stack([chances / total[:, None], among_ten / hit[:, None]], -1)
        shares = jnp.einsum("bqkn,bnx->bqkx", has, weights)
        attributes = jnp.concatenate([obs["questions"], shares, entropy(shares)], -1)
        x = nn.relu(dense(attributes) + dense(state)[:, None, None])
        loss = obs["information"] - obs["information"][:, :1]
        x = nn.relu(dense((x * present).sum(2)) + dense(4 * loss[..., None]))
        askable = obs["information"] > 0
        questions = jnp.where(askable, _PER_NAT * loss + 4 * _output(x), _ILLEGAL)

        show = _STEEPNESS * jnp.log(hit / _EVEN_AT) + 4 * _output(nn.relu(dense(state)))
        show = jnp.where(askable[:, 0] & (obs["turn"] < TURNS - 1), show, -_ILLEGAL)[:, None]
        moves = [nn.log_sigmoid(show), nn.log_sigmoid(-show) + nn.log_softmax(questions)]
        return Judgement(odds, jnp.concatenate(moves, 1), features)


def action_for(move: jax.Array, odds: jax.Array) -> jax.Array:
    """The environment's action for a move `[B]`, which is 0 to recommend, and the items' odds."""
    chosen = 2 * jax.nn.one_hot(move, 1 + SHORTLIST) - 1
    return jnp.concatenate([chosen, jax.nn.soft_sign(odds / 8)], 1)


def move_in(action: jax.Array) -> jax.Array:
    """The move that actions `[..., 61]` make."""
    question = jax.lax.argmax(action[..., 1 : 1 + SHORTLIST], action.ndim - 1, jnp.int32)
    return jnp.where(action[..., 0] > 0, 0, 1 + question)


class BeliefPolicy(Policy):
    """Asks its likeliest question, unless the log odds of recommending exceed `patience`.

    A `patience` above 0 costs a few hundredths of a turn, and makes failures rarer.
    """

    params: Any
    patience: jax.Array
    width: int = static_field()

    @property
    def acting_spec(self) -> Spec:
        return self.spec.only([name for name in self.spec.observation_space if name not in PRIVATE])

    def judge(self, obs: Observation) -> Judgement:
        """Run the actor, which never sees the targets."""
        visible = {name: x for name, x in obs.items() if name not in PRIVATE}
        return Actor(self.width).apply(self.params, visible)  # type: ignore[return-value]

    def act_batch(self, obs: Observation, action_mask: jax.Array | None) -> jax.Array:
        odds, moves, _ = self.judge(obs)
        move = jnp.where(
            moves[:, 0] >= nn.log_sigmoid(self.patience), 0, 1 + moves[:, 1:].argmax(1)
        )
        return action_for(move, odds)
