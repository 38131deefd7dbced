"""Convolutions that are quick on CPU too.

Inside a loop, XLA's CPU convolution takes 10 to 20 times as long over a gradient step as slices
of the image and one matrix product do. A GPU's own kernels are slow only on images
of a few planes.
"""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.learning.layers import orthogonal

# The slices hold each pixel once for every window that covers it. Beyond this many numbers, the
# memory matters more than the time.
_MOST_SLICED = 2**27
_PARTS = 16
_FEW_PLANES = 10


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
    on_gpu = sliced if max(strides) == 1 and images.shape[-1] <= _FEW_PLANES else native
    return jax.lax.platform_dependent(images, kernel, cpu=sliced, cuda=on_gpu, default=native)


def sliced_convolution(
    images: jax.Array, kernel: jax.Array, strides: tuple[int, ...], padding: str
) -> jax.Array:
    """Put each window's pixels side by side, and multiply all windows by the kernel at once."""
    margins = jax.lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], strides, padding)
    x = jnp.pad(images, [(0, 0), *margins, (0, 0)])
    multiply: Callable[[jax.Array, jax.Array], jax.Array]
    if max(strides) == 1:
        x, multiply = _sliced(x, kernel.shape[:2]), jnp.matmul
    else:  # strided slices and the kernel gradient's long sum are slow, so avoid both
        x, multiply = _gathered(x, kernel.shape[:2], strides), _product_in_parts
    products = multiply(x.reshape(-1, x.shape[-1]), kernel.reshape(-1, kernel.shape[-1]))
    return products.reshape(*x.shape[:3], -1)


def _sliced(x: jax.Array, window: tuple[int, ...]) -> jax.Array:
    for axis in (2, 1):  # columns, then rows, which gives the order of the kernel's numbers
        size = window[axis - 1]
        reach = x.shape[axis] - size + 1
        shifted = [jax.lax.slice_in_dim(x, i, i + reach, axis=axis) for i in range(size)]
        x = jnp.concatenate(shifted, axis=-1)
    return x


def _gathered(x: jax.Array, window: tuple[int, ...], strides: tuple[int, ...]) -> jax.Array:
    count, height, width, planes = x.shape
    rows = jnp.arange(0, height - window[0] + 1, strides[0])
    columns = jnp.arange(0, width - window[1] + 1, strides[1])
    corners = jnp.stack(jnp.meshgrid(jnp.arange(count), rows, columns, indexing="ij"), axis=-1)
    axes = jax.lax.GatherDimensionNumbers((3, 4, 5), (0,), (0, 1, 2))
    windows = jax.lax.gather(x, corners, axes, (1, *window, planes), mode="promise_in_bounds")
    return windows.reshape(*corners.shape[:3], -1)


@jax.custom_jvp
def _product_in_parts(windows: jax.Array, kernel: jax.Array) -> jax.Array:
    """A matrix product. The kernel's gradient is summed in parts, each over some of the rows."""
    return windows @ kernel


@_product_in_parts.defjvp
def _product_tangent(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (windows, kernel), (windows_tangent, kernel_tangent) = primals, tangents
    parts = math.gcd(len(windows), _PARTS)
    copies = jnp.broadcast_to(kernel_tangent, (parts, *kernel.shape))
    by_kernel = windows.reshape(parts, -1, len(kernel)) @ copies
    return windows @ kernel, windows_tangent @ kernel + by_kernel.reshape(len(windows), -1)
