"""Encodes a dialogue as four interest vectors, with a graph convolution over the catalogue.

Attributes and items are numbered together as nodes, the attributes first. Users send messages,
but their own convolved vectors are never read, so friendships matter only in pretraining.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core import draws
from openclaw_jax.core.pytree import take
from openclaw_jax.core.record import Record
from openclaw_jax.recommender.data.world import World
from openclaw_jax.recommender.dialogue.simulator import Observation

INTERESTS = 4
Weights = dict[str, Any]  # nested dicts and lists of arrays


class Graph(Record):
    """The edges `[E, 2]` of three relations."""

    user_items: jax.Array
    user_attributes: jax.Array
    item_attributes: jax.Array


class Nodes(Record):
    """What the networks read of the graph."""

    table: jax.Array  # [nodes, D]: the trainable vectors
    convolved: jax.Array  # [nodes, width]: after the convolution


def linear_init(key: jax.Array, inputs: int, outputs: int, gain: float = 1.0) -> Weights:
    """A layer that scales its inputs' standard deviation by `gain`."""
    kernel = draws.normal(key, (inputs, outputs)) * gain / math.sqrt(inputs)
    return {"kernel": kernel, "bias": jnp.zeros(outputs, jnp.float32)}


def linear(layer: Weights, x: jax.Array) -> jax.Array:
    """Apply a layer."""
    return x @ layer["kernel"] + layer["bias"]


def graph_init(key: jax.Array, world: World, width: int) -> Weights:
    """The trainable table, which starts as the TransE vectors, and a layer per relation."""
    size = world.item_vectors.shape[1]
    return {
        "users": world.user_vectors,
        "items": world.item_vectors,
        "attributes": world.attribute_vectors,
        "relations": [linear_init(k, size, width, 2.0) for k in draws.split(key, 3)],
    }


def _messages(edges: jax.Array, sources: jax.Array, count: int) -> jax.Array:
    """Σ x_source / √(degree × the source's degree), for edges from source to receiver."""
    source, receiver = edges.T
    out, into = jnp.bincount(source, length=len(sources)), jnp.bincount(receiver, length=count)
    sent = sources * jax.lax.rsqrt(jnp.maximum(out, 1.0))[:, None]
    total = jax.ops.segment_sum(take(sent, source), receiver, count, mode="promise_in_bounds")
    return total * jax.lax.rsqrt(jnp.maximum(into, 1.0))[:, None]


def convolve(params: Weights, graph: Graph) -> Nodes:
    """One graph convolution per relation, averaged over each node's two relations."""
    users, items, attributes = params["users"], params["items"], params["attributes"]
    listens, likes, has = params["relations"]
    to_attributes = linear(likes, _messages(graph.user_attributes, users, len(attributes)))
    to_attributes += linear(has, _messages(graph.item_attributes, items, len(attributes)))
    to_items = linear(listens, _messages(graph.user_items, users, len(items)))
    to_items += linear(has, _messages(graph.item_attributes[:, ::-1], attributes, len(items)))
    convolved = jax.nn.leaky_relu(jnp.concatenate([to_attributes, to_items]) / 2, 0.2)
    return Nodes(jnp.concatenate([attributes, items]), convolved)


def encoder_init(key: jax.Array, size: int, width: int) -> Weights:
    """The layers from a dialogue to its interests."""
    local, negative, attention = draws.split(key, 3)
    return {
        "local": linear_init(local, size, width),
        "negative": linear_init(negative, width, width),
        "blend": jnp.float32(0),  # λ
        "attention": draws.normal(attention, (2, width, INTERESTS)) / math.sqrt(width),
    }


def rows_at(table: jax.Array, ids: jax.Array, offset: Any = 0) -> jax.Array:
    """The rows `offset + ids`, and zeros for padding."""
    return take(table, offset + jnp.maximum(ids, 0)) * (ids >= 0)[..., None]


def interests(
    params: Weights, convolved: jax.Array, first_item: int, obs: Observation, keep: jax.Array | None
) -> jax.Array:
    """`[B, INTERESTS, width]`, by two passes of attention over the tokens.

    There is a token for each accepted attribute, and one for all that was turned down. The
    second pass needs no summary of the first: it would add the same to every token's score.
    `keep` `[2, B, tokens, width]` is each pass's dropout.
    """

    def mean(ids: jax.Array, offset: int) -> jax.Array:
        shares = (ids >= 0) / jnp.maximum((ids >= 0).sum(1, keepdims=True), 1)
        return jnp.einsum("bn,bnw->bw", shares, take(convolved, offset + jnp.maximum(ids, 0)))

    local = linear(params["local"], obs["local"].astype(jnp.float32))
    wanted = (1 - params["blend"]) * local + params["blend"] * rows_at(convolved, obs["accepted"])
    unwanted = mean(obs["refused"], 0) + mean(obs["rejected"], first_item)
    tokens = jnp.concatenate(
        [jax.nn.relu(linear(params["negative"], unwanted))[:, None], wanted], 1
    )
    present = jnp.pad(obs["accepted"] >= 0, ((0, 0), (1, 0)), constant_values=True)[..., None]
    first, second = (tokens, tokens) if keep is None else (tokens * keep[0], tokens * keep[1])
    weights = jax.nn.softmax(first @ params["attention"][0], 1, where=present)
    weights = jax.nn.softmax(second @ params["attention"][1] + weights, 1, where=present)
    return jnp.einsum("bti,btw->biw", weights, second)
