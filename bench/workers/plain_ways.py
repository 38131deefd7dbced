"""For each speed trick, how to put the plain way in its place. bench/tricks.py times them."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import openclaw_jax as oc
from openclaw_jax.agents import rollouts
from openclaw_jax.core import draws
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.adapters import physics
from openclaw_jax.execution import compiler, report, sizing, unrolling, xla_options
from openclaw_jax.learning import convolution, minibatches, optimizers


def sorted_shuffles(key: jax.Array, count: int, size: int) -> jax.Array:
    return jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, count))


def restart_all(env: Any, episodes: Any, done: jax.Array, keys: jax.Array) -> Any:
    return vectorized.restart(episodes, done, vectorized.start(env, keys))


def look_at_each_number(rollout: oc.Transition) -> jax.Array:
    return ~jnp.isfinite(rollout.next_obs).reshape(rollout.reward.size, -1).all(1)


def value_again(values_of: Callable[..., Any] = rollouts.RolloutAgent.values_of) -> Any:
    def plain(agent: Any, value_of: Any, rollout: oc.Transition, sequences: Any) -> Any:
        rollout = rollout.replace(extras=rollout.extras.replace(value=None))
        return values_of(agent, value_of, rollout, sequences)

    return plain


def at_once(*arguments: Any, compile_soon: Any = compiler.compile_soon, **options: Any) -> Any:
    future = compile_soon(*arguments, **options)
    with contextlib.suppress(Exception):
        future.result()
    return future


PATCHES: dict[str, list[tuple[Any, str, Any]]] = {
    "hash": [(draws, "bits", jax.random.bits)],
    "shuffle": [(minibatches, "permutations", sorted_shuffles)],
    "second-core": [(sizing, "core_count", lambda: 1)],
    "joined-parameters": [(optimizers, "_LARGE", 0)],
    "large-blocks": [(rollouts, "_BLOCK_SAMPLES", 1)],
    "small-blocks": [(rollouts, "_BLOCK_SAMPLES", 2**40), (rollouts, "_BLOCK_NUMBERS", 2**40)],
    "acted-values": [(rollouts.RolloutAgent, "values_of", value_again())],
    "sparing-resets": [(vectorized, "restart_sparingly", restart_all)],
    "nan-product": [(report, "_non_finite", look_at_each_number)],
    "sliced-convolution": [(convolution, "_MOST_SLICED", 0)],
    "gradient-in-parts": [(convolution, "_product_in_parts", jnp.matmul)],
    "one-thread": [(xla_options, "for_training", lambda jaxpr: xla_options.LASTING)],
    "background-compiling": [(compiler, "compile_soon", at_once)],
    "halved-physics": [(physics.Physics, "costly_step", False)],
    "unrolling": [(unrolling, "PLATFORMS", ())],
    "concurrency": [(xla_options, "ACCELERATOR", {})],
}


def leave_out(trick: str) -> None:
    """Call it before anything is traced."""
    for owner, name, plain in PATCHES[trick]:
        getattr(owner, name)  # which fails if the library has renamed it
        setattr(owner, name, plain)
