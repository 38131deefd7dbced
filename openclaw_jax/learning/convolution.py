"""Convolutions that are quick on CPU too.

Inside a loop, XLA's CPU convolution takes 10 to 20 times as long over a gradient step as slices
of the image and one matrix product do. Accelerators have good kernels of their own.
"""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.learning.layers import orthogonal

# The slices hold each pixel once for every window that covers it. Beyond this many numbers, the
# memory matters more than the time.
_MOST_SLICED = 2**27


def convolution(size: int, window: int, stride: int, padding: str, name: str) -> nn.Conv:
    """A layer over images `[N, height, width, planes]`, with the parameters of any `nn.Conv`."""
    return nn.Conv(
        size,
        (window, window),
        stride,
        padding.upper(),
        kernel_init=orthogonal(math.sqrt(2)),
        conv_general_dilated=_convolve,
        name=name,
    )


def _convolve(
    images: jax.Array, kernel: jax.Array, strides: tuple[int, ...], padding: str, **options: Any
) -> jax.Array:
    def native(images: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(images, kernel, strides, padding, **options)

    def sliced(images: jax.Array, kernel: jax.Array) -> jax.Array:
        return sliced_convolution(images, kernel, strides, padding)

    if not isinstance(images.shape[0], int):  # an export, for batches of any size
        return native(images, kernel)
    if images.size * math.prod(kernel.shape[:2]) // math.prod(strides) > _MOST_SLICED:
        return native(images, kernel)
    return jax.lax.platform_dependent(images, kernel, cpu=sliced, default=native)


def sliced_convolution(
    images: jax.Array, kernel: jax.Array, strides: tuple[int, ...], padding: str
) -> jax.Array:
    """Put each window's pixels side by side, and multiply all windows by the kernel at once."""
    margins = jax.lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], strides, padding)
    x = jnp.pad(images, [(0, 0), *margins, (0, 0)])
    for axis in (2, 1):  # columns, then rows, which gives the order of the kernel's numbers
        window, stride = kernel.shape[axis - 1], strides[axis - 1]
        reach = x.shape[axis] - window + 1
        shifted = [jax.lax.slice_in_dim(x, i, i + reach, stride, axis) for i in range(window)]
        x = jnp.concatenate(shifted, axis=-1)
    products = x.reshape(-1, x.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return products.reshape(*x.shape[:3], -1)
