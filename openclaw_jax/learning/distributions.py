"""Action distributions. Leading axes are batch axes throughout.

Sampling is split in two: `standard_noise` draws parameter-free noise, and `from_noise` turns
it into an action. A whole rollout's noise can so be drawn at once, or correlated in time.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from openclaw_jax.core import draws
from openclaw_jax.core.pytree import Record, static_field
from openclaw_jax.core.spaces import Box, Choices, Space

# The log probability of an illegal action. It is finite, so 0 * log 0 and its gradient are 0.
_ILLEGAL = -1e30
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def output_size(space: Space) -> int:
    """How many numbers a network must give to define a distribution over `space`."""
    return sum(space.sizes) if isinstance(space, Choices) else math.prod(space.shape)


def standard_noise(key: jax.Array, space: Space, batch: tuple[int, ...]) -> jax.Array:
    """Standard normal noise for a Box, Gumbel noise for choices."""
    if isinstance(space, Choices):
        return draws.gumbel(key, (*batch, len(space.sizes), max(space.sizes)))
    return draws.normal(key, (*batch, output_size(space)))


def correlate(
    previous: jax.Array, fresh: jax.Array, first: jax.Array, correlation: ArrayLike
) -> jax.Array:
    """The next Ornstein-Uhlenbeck noise `[B, size]`: εₜ = ρ εₜ₋₁ + √(1 − ρ²) ξₜ.

    It starts afresh in an episode's `first` step, so every εₜ is standard normal.
    """
    rho = jnp.where(first[:, None], 0, correlation)
    return rho * previous + jnp.sqrt(1 - rho**2) * fresh


def legal_or_all(mask: jax.Array) -> jax.Array:
    """The mask itself; where it allows nothing along its last axis, everything."""
    return mask | ~mask.any(axis=-1, keepdims=True)


class Categorical(Record):
    """Independent softmax heads, padded to one width. A Discrete space is a single head.

    Illegal actions have probability exactly 0. A head with no legal action is left unmasked.
    """

    logits: jax.Array  # [..., heads, width]: legal ones peak near 0, illegal ones are _ILLEGAL
    space: Choices = static_field()

    @classmethod
    def create(
        cls, space: Choices, logits: jax.Array, action_mask: jax.Array | None = None
    ) -> "Categorical":
        """From the heads' logits end to end, `[..., sum(sizes)]`, and a mask of that shape."""
        sizes = np.array(space.sizes)
        exists = np.arange(sizes.max()) < sizes[:, None]

        def by_head(flat: jax.Array) -> jax.Array:
            if exists.all():
                return flat.reshape(*flat.shape[:-1], *exists.shape)
            return flat[..., np.cumsum(exists).reshape(exists.shape) - 1]

        logits = by_head(logits)
        if action_mask is None and exists.all():
            return cls(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)), space)
        legal = (
            exists if action_mask is None else legal_or_all(by_head(action_mask) & exists) & exists
        )
        # Shifting by the best legal logit first keeps even logits of -1e9 above the illegal ones.
        best = jnp.where(legal, logits, -jnp.inf).max(-1, keepdims=True)
        return cls(jnp.where(legal, logits - jax.lax.stop_gradient(best), _ILLEGAL), space)

    @property
    def log_probs(self) -> jax.Array:
        """`[..., heads, width]`."""
        return self.logits - jnp.log(jnp.exp(self.logits).sum(-1, keepdims=True))

    def mixed_with_uniform(self, epsilon: ArrayLike) -> "Categorical":
        """In each head, (1 − ε) π + ε × uniform over the legal actions."""
        legal = self.logits > _ILLEGAL / 2
        mixed = (1 - epsilon) * jnp.exp(self.log_probs) + epsilon / legal.sum(-1, keepdims=True)
        return self.replace(logits=jnp.where(legal, jnp.log(jnp.maximum(mixed, 1e-30)), _ILLEGAL))

    def from_noise(self, gumbel: jax.Array) -> jax.Array:
        """An exact sample, by the Gumbel-max trick."""
        return self._argmax(self.logits + gumbel)

    def mode(self) -> jax.Array:
        """The likeliest legal action."""
        return self._argmax(self.logits)

    def log_prob(self, action: jax.Array) -> jax.Array:
        """log π(action), summed over heads."""
        chosen = action.reshape(*self.logits.shape[:-1], 1) == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, self.log_probs, 0).sum((-2, -1))

    def entropy(self) -> jax.Array:
        """−Σ π log π."""
        log_probs = self.log_probs
        return -(jnp.exp(log_probs) * log_probs).sum((-2, -1))

    def kl(self, other: "Categorical") -> jax.Array:
        """KL(self ‖ other); both must have the same mask."""
        log_probs = self.log_probs
        return (jnp.exp(log_probs) * (log_probs - other.log_probs)).sum((-2, -1))

    def to_env(self, action: jax.Array) -> jax.Array:
        """The action as an environment takes it."""
        return self.space.from_index(action)

    def _argmax(self, scores: jax.Array) -> jax.Array:
        best = jax.lax.argmax(scores, scores.ndim - 1, jnp.int32)
        return best.reshape(scores.shape[:-2] + self.space.shape)


class Gaussian(Record):
    """A diagonal normal over a flattened Box. It is not squashed: only `to_env` clips."""

    mean: jax.Array  # [..., size]
    log_std: jax.Array  # [size]
    space: Box = static_field()

    def from_noise(self, normal: jax.Array) -> jax.Array:
        """An exact sample: μ + σ ε."""
        return self.mean + jnp.exp(self.log_std) * normal

    def mode(self) -> jax.Array:
        """The mean."""
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        """The log density of an unclipped action."""
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * z**2 - self.log_std - _LOG_SQRT_2PI).sum(-1)

    def entropy(self) -> jax.Array:
        """Σ log σ + ½ log 2πe."""
        return jnp.broadcast_to((self.log_std + 0.5 + _LOG_SQRT_2PI).sum(-1), self.mean.shape[:-1])

    def kl(self, other: "Gaussian") -> jax.Array:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio).sum(-1)

    def to_env(self, action: jax.Array) -> jax.Array:
        """The action in the Box's shape, clipped to its bounds."""
        shaped = action.reshape(action.shape[:-1] + self.space.shape)
        return jnp.clip(shaped, self.space.low, self.space.high)


Distribution = Categorical | Gaussian
