"""Torsos: networks from encoded observations to features."""

import math
import warnings
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.learning.convolution import convolution
from openclaw_jax.learning.layers import dense

Activation = Literal["tanh", "relu", "silu", "elu"]
ChannelOrder = Literal["auto", "first", "last"]
Padding = Literal["same", "valid"]


def flatten_features(inputs: PyTree) -> jax.Array:
    """Every leaf `[N, ...]` flattened and joined: `[N, features]`."""
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(inputs)], axis=-1)


class MLP(nn.Module):
    """Dense layers over the flattened inputs, each perhaps normalised before its activation.

    >>> MLP((8, 3)).init_with_output(jax.random.key(0), jnp.ones((5, 2, 2)))[0].shape
    (5, 3)
    """

    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    layer_norm: bool = False

    @nn.compact
    def __call__(self, inputs: PyTree) -> jax.Array:
        x = flatten_features(inputs)
        for i, size in enumerate(self.hidden):
            x = dense(size, math.sqrt(2), f"dense_{i}")(x)
            if self.layer_norm:
                x = nn.LayerNorm(name=f"norm_{i}")(x)
            x = getattr(jax.nn, self.activation)(x)
        return x


class ConvNet(nn.Module):
    """Convolutions over each image among the inputs, then an MLP over everything.

    An image is `(height, width)`, or has its planes first or last. A stack of colour frames,
    `(frames, height, width, planes)`, is one image with all their planes.

    >>> network = ConvNet((4,), hidden=())
    >>> network.init_with_output(jax.random.key(0), jnp.ones((5, 3, 6, 6)))[0].shape
    (5, 144)

    Attributes:
        channels: The width of each convolution.
        kernel_size: The side of the windows; one for all, or one for each convolution.
        stride: One for all, or one for each convolution.
        hidden: The widths of the dense layers.
        channel_order: Where an image has its planes. "auto" goes by its shape.
    """

    channels: tuple[int, ...]
    kernel_size: int | tuple[int, ...] = 3
    stride: int | tuple[int, ...] = 1
    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "relu"
    layer_norm: bool = False
    padding: Padding = "same"
    channel_order: ChannelOrder = "auto"

    @nn.compact
    def __call__(self, inputs: PyTree) -> jax.Array:
        leaves = jax.tree.leaves(inputs)
        images = [_as_image(x, self.channel_order) for x in leaves]
        if all(image is None for image in images):
            raise InputError(
                "Convolutions need an observation of shape (height, width) or (height, width, "
                f"planes), got {[x.shape[1:] for x in leaves]}. Try channels=(), and no "
                "network or critic_network."
            )
        features = [
            x if image is None else self._convolve(image, leaf)
            for leaf, (x, image) in enumerate(zip(leaves, images, strict=True))
        ]
        return MLP(self.hidden, self.activation, self.layer_norm, name="mlp")(features)

    def _convolve(self, x: jax.Array, leaf: int) -> jax.Array:
        windows, strides = (
            (given,) * len(self.channels) if isinstance(given, int) else given
            for given in (self.kernel_size, self.stride)
        )
        for i, (size, window, stride) in enumerate(
            zip(self.channels, windows, strides, strict=True)
        ):
            if self.padding == "valid" and min(x.shape[1:3]) < window:
                raise InputError(
                    f"The image is too small: convolution {i + 1} has a window of {window}, and "
                    f"gets {x.shape[1]}×{x.shape[2]} pixels. Try padding='same'."
                )
            x = convolution(size, window, stride, self.padding, f"conv_{leaf}_{i}")(x)
            if self.layer_norm:
                x = nn.LayerNorm(name=f"norm_{leaf}_{i}")(x)
            x = getattr(jax.nn, self.activation)(x)
        return x


def nature_network(*, layer_norm: bool = False, channel_order: ChannelOrder = "auto") -> ConvNet:
    """The torso of Mnih et al. 2015, for images of at least 36×36 pixels. It gives 512 features.

    >>> nature_network().kernel_size
    (8, 4, 3)
    """
    layers = (32, 64, 64), (8, 4, 3), (4, 2, 1), (512,)
    return ConvNet(*layers, "relu", layer_norm, "valid", channel_order, parent=None)


def _as_image(x: jax.Array, order: ChannelOrder) -> jax.Array | None:
    """`[N, height, width, planes]`, or None if `x` is not an image."""
    if x.ndim == 3:
        return x[..., None]
    if x.ndim == 4:
        first = order == "first" or (order == "auto" and _planes_come_first(*x.shape[1:]))
        return jnp.moveaxis(x, 1, -1) if first else x
    if x.ndim == 5 and order != "last":
        frames = jnp.stack([_as_image(frame, order) for frame in jnp.unstack(x, axis=1)], axis=3)  # type: ignore[misc]
        return frames.reshape(*frames.shape[:3], -1)
    return None


def has_ambiguous_planes(shape: tuple[int, ...]) -> bool:
    """Whether an observation of this shape is an image that may have its planes first or last."""
    return len(shape) in (3, 4) and _guess_order(*shape[-3:]) is None


def _guess_order(first: int, middle: int, last: int) -> ChannelOrder | None:
    """Two equal axes are the image; else a much shorter one is planes."""
    if first == middle != last or (2 * last <= first and last < middle):
        return "last"
    if first < middle == last or (2 * first <= last and first < middle):
        return "first"
    return None


def _planes_come_first(*shape: int) -> bool:
    # An agent refuses such a shape for a new run. A stored run, or a user's network, may have one.
    if (order := _guess_order(*shape)) is None:
        warnings.warn(
            f"An image of shape {shape} may have its planes first or last. They are taken to be "
            "last; settle it with channel_order='last' or channel_order='first'.",
            stacklevel=2,
        )
    return order == "first"
