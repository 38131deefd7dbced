"""The library's own random draws, from ordinary JAX keys.

On CPU, each call of `jax.random` is a loop of about 80 small kernels, which a short iteration
spends most of its time and of its compilation on. Here a draw is a keyed hash of a counter, and
fuses into whatever uses it. It is for simulation, not for secrets.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


def mix(x: jax.Array) -> jax.Array:
    """A bijection of uint32 in which every bit reaches every other (MurmurHash3's last step)."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


@jax.jit  # traced once for each shape
def _hash(words: jax.Array, counter: jax.Array) -> jax.Array:
    first, last = words[0], words[-1]
    return mix(mix(mix(counter + first) ^ last) + (first ^ np.uint32(0x9E3779B9)))


def bits(key: jax.Array, shape: Sequence[int]) -> jax.Array:
    """Uniform uint32. Keys that differ in any bit give unrelated draws."""
    return _hash(jax.random.key_data(key), jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape))


def as_keys(words: jax.Array) -> jax.Array:
    """uint32 `[..., 2]` as keys `[...]`, which `jax.random` takes too."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def split(key: jax.Array, count: int) -> jax.Array:
    """`count` new keys."""
    return as_keys(bits(key, (count, 2)))


def split_at(key: jax.Array, index: jax.Array) -> jax.Array:
    """The key that `split` gives at one place."""
    counter = 2 * index.astype(np.uint32) + np.arange(2, dtype=np.uint32)
    return as_keys(_hash(jax.random.key_data(key), counter))


def uniform(key: jax.Array, shape: Sequence[int], low: float = 0.0, high: float = 1.0) -> jax.Array:
    """Uniform float32. With the default bounds, it is never exactly 0 or 1."""
    share = ((bits(key, shape) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23
    return share * (high - low) + low


def below(share: jax.Array, count: ArrayLike) -> jax.Array:
    """A uniform share in (0, 1) as a whole number from 0 to `count` − 1."""
    return jnp.minimum((share * count).astype(jnp.int32), count - 1)


def normal(key: jax.Array, shape: Sequence[int]) -> jax.Array:
    """Standard normal float32."""
    return math.sqrt(2) * jax.lax.erf_inv(uniform(key, shape, -1.0, 1.0))


def gumbel(key: jax.Array, shape: Sequence[int]) -> jax.Array:
    """Standard Gumbel float32."""
    return -jnp.log(-jnp.log(uniform(key, shape)))
