"""Initialising and training the actor-critic, in JAX."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.learners.networks import Networks
from openclaw_jax.alignment.terms import STATE_SIZE, Lesson
from openclaw_jax.core import draws
from openclaw_jax.core.leaf_paths import filled_from, named_leaves
from openclaw_jax.core.record import Record
from openclaw_jax.learning.replay_buffer import Priorities, Replay

_BATCHES, _BATCH_SIZE, _ALPHA, _BETA = 4, 32, 0.6, 0.4


class Transitions(Record):
    """Transitions `[N, ...]`."""

    state: jax.Array
    chosen: jax.Array  # [N, options]
    reward: jax.Array
    done: jax.Array
    next_state: jax.Array
    probability: jax.Array  # of the action when it was drawn; 0 if it was not


class ReplayState(Record):
    """The replay buffer and its random key, which are stored as part of the model."""

    replay: Replay
    priorities: Priorities
    key: jax.Array  # [2] uint32


def _new_replay_state(learner: Networks, key: jax.Array) -> ReplayState:
    state, number = jnp.zeros(STATE_SIZE, jnp.float32), jnp.float32(0)
    example = Transitions(
        state, jnp.zeros(sum(learner.sizes), jnp.float32), number, number, state, number
    )
    capacity = learner.replay_capacity
    return ReplayState(Replay.create(example, capacity), Priorities.create(capacity), key)


@functools.partial(jax.jit, static_argnums=0)
def initial(learner: Networks, seed: jax.Array) -> Model:
    """Zero biases, and output weights from N(0, 0.01²); hidden layers are scaled for ReLU."""
    key, model = jax.random.key(seed), {}
    for network in ("actor", "critic"):
        for i, (name, inputs, outputs) in enumerate(learner.layers(network)):
            key, layer_key = draws.split(key, 2)
            spread = inputs**-0.5 if i < len(learner.hidden) else 0.01
            model[f"{name}/weights"] = spread * draws.normal(layer_key, (inputs, outputs))
            model[f"{name}/bias"] = jnp.zeros(outputs, jnp.float32)
    if learner.replay != "off":
        model |= named_leaves(_new_replay_state(learner, draws.bits(key, (2,))))
    return model


def gradient_step(
    learner: Networks, weights: Model, steps: Transitions, actor_share: jax.Array, share: jax.Array
) -> tuple[Model, tuple[jax.Array, jax.Array, jax.Array]]:
    """One SGD step. Returns the weights, and the actor's loss, the critic's and the advantages.

    `actor_share` and `share` weight each sample in the actor's and the critic's loss.
    """

    def value(weights: Model, state: jax.Array) -> jax.Array:
        return learner.outputs(weights, "critic", state)[:, 0]

    target = steps.reward + learner.gamma * (1 - steps.done) * value(weights, steps.next_state)

    def loss(weights: Model) -> tuple[jax.Array, tuple[jax.Array, jax.Array, jax.Array]]:
        advantage = target - value(weights, steps.state)
        log_probability = (learner.log_probabilities(weights, steps.state) * steps.chosen).sum(-1)
        actor = -(actor_share * jax.lax.stop_gradient(advantage) * log_probability).mean()
        critic = (share * advantage**2).mean()
        return learner.actor_rate * actor + learner.critic_rate * critic, (actor, critic, advantage)

    gradients, measured = jax.grad(loss, has_aux=True)(weights)
    return jax.tree.map(jnp.subtract, weights, gradients), measured


def learn_trajectory(
    learner: Networks, model: Model, steps: Transitions
) -> tuple[Model, dict[str, jax.Array]]:
    """Learn each transition in turn, then from replay. The losses are the trajectory's means."""
    weights = {name: x for name, x in model.items() if name.startswith(("actor/", "critic/"))}

    def one(weights: Model, step: Transitions) -> tuple[Model, Any]:
        return gradient_step(
            learner, weights, jax.tree.map(lambda x: x[None], step), jnp.ones(1), jnp.ones(1)
        )

    weights, measured = jax.lax.scan(one, weights, steps)
    losses = {"actor_loss": measured[0].mean(), "critic_loss": measured[1].mean()}
    if learner.replay == "off":
        return weights, losses
    stored = {name: x for name, x in model.items() if name not in weights}
    memory = filled_from(_new_replay_state(learner, model["key"]), stored, "The stored replay")
    slots = memory.replay.next_slots(len(steps.reward))
    memory = memory.replace(
        replay=memory.replay.add(steps), priorities=memory.priorities.add(slots)
    )
    weights, memory = jax.lax.fori_loop(
        0, _BATCHES, lambda _, carry: _replayed(learner, *carry), (weights, memory)
    )
    return weights | named_leaves(memory), losses


def _replayed(learner: Networks, weights: Model, memory: ReplayState) -> tuple[Model, ReplayState]:
    bits = draws.bits(draws.as_keys(memory.key), (_BATCH_SIZE + 2,))
    if learner.replay == "prioritized":
        slots, share = memory.priorities.sample(bits[2:], beta=_BETA)
    else:
        slots, share = memory.replay.uniform_slots(bits[2:]), jnp.ones(_BATCH_SIZE)
    share *= memory.replay.cursor.size >= _BATCH_SIZE
    steps: Transitions = memory.replay.get(slots)
    now = jnp.exp((learner.log_probabilities(weights, steps.state) * steps.chosen).sum(-1))
    # The ratio is clipped at 1 (Munos et al. 2016), since that of a rare action can be huge.
    ratio = now / jnp.maximum(now + 1e-30, steps.probability)
    weights, (_, _, advantage) = gradient_step(learner, weights, steps, share * ratio, share)
    priorities = memory.priorities.update(slots, jnp.abs(advantage), alpha=_ALPHA)
    return weights, memory.replace(priorities=priorities, key=bits[:2])


@functools.partial(jax.jit, static_argnums=0)
def learn_task(learner: Networks, model: Model, lesson: Lesson) -> Model:
    """`learn_trajectory` for an episode of one task."""
    probability = jnp.nan_to_num(lesson.probability)
    parts = lesson.state, lesson.chosen, lesson.reward, 1, lesson.state, probability
    steps = Transitions(*(jnp.asarray(x, np.float32)[None] for x in parts))
    return learn_trajectory(learner, model, steps)[0]
