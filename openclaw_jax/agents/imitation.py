"""Fitting a built-in agent's policy to the actions of any other policy."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from openclaw_jax.agents.action_critic_policy import ActionCriticPolicy
from openclaw_jax.agents.actor_critic_policy import ActorCriticPolicy
from openclaw_jax.agents.q_policy import QPolicy
from openclaw_jax.agents.soft_actor import SoftPolicy
from openclaw_jax.core import draws
from openclaw_jax.core.pytree import Action, Key, Obs, Params, take
from openclaw_jax.core.record import Record
from openclaw_jax.learning.distributions import Categorical, Distribution, Joint
from openclaw_jax.learning.optimizers import Optimizer
from openclaw_jax.learning.q_values import action_value
from openclaw_jax.learning.recurrence import Sequences
from openclaw_jax.learning.stateful import with_statistics
from openclaw_jax.learning.unit_actions import to_unit

_BATCH, _SEQUENCE, _RATE = 256, 64, 3e-3
# A perfect copy of greedy actions would stop exploring. So discrete actions get an entropy bonus,
# and continuous ones a minimum standard deviation, in units of half their range.
_ENTROPY_BONUS, _LEAST_STD = 0.3, 0.15


class Examples(Record):
    """Steps `[N]` in the order of time, with what the teacher would have done in each."""

    obs: Obs
    action_mask: jax.Array | None
    first: jax.Array
    wanted: Action  # the teacher's greedy action
    taken: Action
    value: jax.Array  # the discounted return that followed


def can_learn(policy: Any) -> bool:
    """Whether `fit` knows this kind of policy."""
    return isinstance(policy, ActorCriticPolicy | ActionCriticPolicy | QPolicy)


def fit(
    steps: int, policy: Any, optimizer: Optimizer, examples: Examples, count: jax.Array, key: Key
) -> Any:
    """The policy after gradient steps on the first `count` examples.

    Its actor learns the teacher's actions. Networks of Q also learn the returns, without which the
    first updates of training would undo all this.
    """
    names = ["params"] if isinstance(policy, QPolicy) else ["actor"]
    # FlashSAC's critics are left out, since the scale of their values is found only in training.
    if isinstance(policy, ActionCriticPolicy) and not hasattr(policy, "reward_scale"):
        names.append("critics")
    length = _SEQUENCE if policy.memory_size else 1

    def step(carry: Any, index: jax.Array) -> tuple[Any, None]:
        params, state = carry
        rows_key, loss_key = draws.split(draws.split_at(key, index), 2)
        starts = draws.below(draws.uniform(rows_key, (_BATCH // min(length, 16), 1)), count)
        batch = take(examples, ((starts + jnp.arange(length)) % count).ravel())
        sequences = None
        if policy.memory_size:
            memory = jnp.zeros((len(starts), policy.memory_size), jnp.float32)
            sequences = Sequences(memory, batch.first.reshape(-1, length))
        loss = functools.partial(_loss, policy, batch, sequences, loss_key)
        grads, params = jax.grad(loss, has_aux=True, allow_int=True)(params)
        rate = _RATE * (1 - index / steps)
        return optimizer.replace(rate=rate).step(params, grads, state)[:2], None

    params = {name: getattr(policy, name) for name in names}
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jnp.arange(steps))
    return policy.replace(**params)


def _loss(
    policy: Any, batch: Examples, sequences: Sequences | None, key: Key, params: Params
) -> tuple[jax.Array, Params]:
    """The mean loss, and the parameters with their new statistics."""
    policy, space = policy.replace(**params), policy.spec.action_space
    if isinstance(policy, ActorCriticPolicy):
        pi, outputs = policy.run_actor(batch.obs, batch.action_mask, sequences, key)
        loss = _cloning(pi, batch.wanted)
    elif isinstance(policy, QPolicy):
        outputs = policy.run(batch.obs, sequences, key)
        loss = _cloning(Categorical.create(space, outputs.main, batch.action_mask), batch.wanted)
        value = action_value(outputs.main, space.to_index(batch.wanted))
        loss += 0.1 * optax.huber_loss(value, batch.value)
    elif isinstance(policy, SoftPolicy):
        outputs = policy.run_actor(batch.obs, key)
        soft = policy.distribution(outputs, batch.action_mask)
        if isinstance(soft, Categorical):
            loss = _cloning(soft, batch.wanted)
        else:
            loss = soft.cloning_loss(_unit(space, batch.wanted), _LEAST_STD)
    else:
        outputs = policy.run_actor(batch.obs, key)
        loss = ((jnp.tanh(outputs.main) - _unit(space, batch.wanted)) ** 2).sum(1)
    name = "params" if isinstance(policy, QPolicy) else "actor"
    moved = {name: with_statistics(params[name], outputs.statistics)}
    if "critics" in params:
        losses, critics = zip(
            *(_critic_loss(policy, x, batch, key) for x in policy.critics), strict=True
        )
        loss, moved["critics"] = loss + sum(losses), critics
    return loss.mean(), moved


def _critic_loss(
    policy: Any, critic: Params, batch: Examples, key: Key
) -> tuple[jax.Array, Params]:
    space = policy.spec.action_space
    unit = None if policy.is_discrete else _unit(space, batch.taken)
    outputs = policy.run_critic(critic, batch.obs, unit, key)
    # Only the action that was taken has a return, so every Discrete action's Q starts from it.
    loss = optax.huber_loss(outputs.main, batch.value[:, None]).mean(1)
    return loss, with_statistics(critic, outputs.statistics)


def _unit(space: Any, action: jax.Array) -> jax.Array:
    return to_unit(space, action).reshape(len(action), -1).astype(jnp.float32)


def _cloning(pi: Distribution, action: Action) -> Any:
    if isinstance(pi, Joint):
        parts = jax.tree.map(_cloning, pi.parts, action, is_leaf=lambda x: isinstance(x, Record))
        return sum(jax.tree.leaves(parts))
    loss = -pi.log_prob(pi.from_env(action))
    if isinstance(pi, Categorical):
        return loss - _ENTROPY_BONUS * pi.entropy()
    reach = (pi.space.high / 2 - pi.space.low / 2).ravel()
    least = _LEAST_STD * np.where(np.isfinite(reach) & (reach > 0), reach, 1)
    return loss + ((least * jnp.exp(-pi.log_std)) ** 2).sum(-1) / 2
