"""Action distributions. Leading axes are batch axes throughout.

Sampling is split in two: `standard_noise` draws parameter-free noise, and `from_noise` turns
it into an action. That lets a rollout's noise be drawn at once, or be correlated in time.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from openclaw_jax.core import draws
from openclaw_jax.core.pytree import Action, Key, PyTree, structure_of
from openclaw_jax.core.record import Record, static_field
from openclaw_jax.core.spaces import Box, Choices, choice_sizes
from openclaw_jax.learning.unit_actions import from_unit, log_reach, to_unit

# The log probability of an illegal action. It is finite, so 0 * log 0 and its gradient are 0.
_ILLEGAL = -1e30
_SPREAD_WEIGHT = 0.01  # in cloning, the mode matters most, and both share a network
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def output_size(space: PyTree) -> int:
    """How many numbers a network must give to define a distribution over `space`."""
    return sum(choice_sizes(space)) + continuous_size(space)


def continuous_size(space: PyTree) -> int:
    """How many numbers the Boxes of a space, or of a dict or tuple of spaces, hold together."""
    return sum(part.size for part in jax.tree.leaves(space) if isinstance(part, Box))


def standard_noise(key: Key, space: PyTree, batch: tuple[int, ...]) -> PyTree:
    """Standard normal noise for a Box and Gumbel noise for choices, in the space's structure."""
    if isinstance(space, Choices):
        return draws.gumbel(key, (*batch, len(space.sizes), max(space.sizes)))
    if isinstance(space, Box):
        return draws.normal(key, (*batch, space.size))
    parts, structure = jax.tree.flatten(space)
    keys = draws.split(key, len(parts))
    return jax.tree.unflatten(
        structure, [standard_noise(keys[i], part, batch) for i, part in enumerate(parts)]
    )


def correlate(
    previous: jax.Array, fresh: jax.Array, first: jax.Array, correlation: ArrayLike
) -> jax.Array:
    """The next Ornstein-Uhlenbeck noise `[B, size]`: εₜ = ρ εₜ₋₁ + √(1 − ρ²) ξₜ.

    It starts afresh in an episode's `first` step, so every εₜ is standard normal.
    """
    rho = jnp.where(first[:, None], 0, correlation)
    return rho * previous + jnp.sqrt(1 - rho**2) * fresh


def legal_or_all(mask: jax.Array) -> jax.Array:
    """The mask, with all actions allowed in each row that allows none."""
    return mask | ~mask.any(axis=-1, keepdims=True)


class Categorical(Record):
    """Independent softmax heads, padded to one width. A Discrete space is a single head.

    Illegal actions have probability exactly 0. A head with no legal action is left unmasked.

    >>> from openclaw_jax import Discrete
    >>> pi = Categorical.create(Discrete(3), jnp.zeros(3), jnp.array([True, False, True]))
    >>> jnp.exp(pi.log_probs).tolist()
    [[0.5, 0.0, 0.5]]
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

    def from_env(self, action: jax.Array) -> jax.Array:
        """Undo `to_env`."""
        return self.space.to_index(action)

    def _argmax(self, scores: jax.Array) -> jax.Array:
        best = jax.lax.argmax(scores, scores.ndim - 1, jnp.int32)
        return best.reshape(scores.shape[:-2] + self.space.shape)


class Gaussian(Record):
    """A diagonal normal over a flattened Box. It is not squashed: only `to_env` clips.

    >>> pi = Gaussian(jnp.zeros(1), jnp.zeros(1), Box(-1.0, 1.0, (1,)))
    >>> round(float(pi.log_prob(jnp.ones(1))), 3)
    -1.419
    """

    mean: jax.Array  # [..., size]
    log_std: jax.Array  # [size], or [..., size]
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
        """The action in the Box's shape and dtype, clipped to its bounds."""
        return self.space.nearest(action.reshape(action.shape[:-1] + self.space.shape))

    def from_env(self, action: jax.Array) -> jax.Array:
        """An environment's action in the form that `log_prob` takes."""
        return action.reshape(self.mean.shape).astype(jnp.float32)


class BoundedGaussian(Gaussian):
    """A `Gaussian` whose draws u reach the environment as tanh u, stretched over the Box.

    Actions are kept as u, since tanh rounds to ±1 and could not be undone. The density and the
    entropy are those of the stretched action.

    >>> pi = BoundedGaussian(jnp.zeros(1), jnp.zeros(1), Box(0.0, 4.0, (1,)))
    >>> pi.to_env(jnp.array([[0.0], [20.0]])).tolist()
    [[2.0], [4.0]]
    """

    def log_prob(self, action: jax.Array) -> jax.Array:
        """The log density of the action that u gives."""
        return super().log_prob(action) - _log_slope(action).sum(-1) - log_reach(self.space)

    def entropy(self) -> jax.Array:
        """That of u, plus the mean of log(1 − tanh² u) by Gauss-Hermite quadrature."""
        points, weights = np.polynomial.hermite_e.hermegauss(16)
        u = self.mean[..., None] + jnp.exp(self.log_std)[..., None] * points.astype(np.float32)
        squashing = (_log_slope(u) * (weights / weights.sum()).astype(np.float32)).sum((-2, -1))
        return super().entropy() + squashing + log_reach(self.space)

    def to_env(self, action: jax.Array) -> jax.Array:
        """The action in the Box's shape, dtype and bounds."""
        stretched = from_unit(self.space, jnp.tanh(action).reshape(-1, action.shape[-1]))
        return stretched.reshape(action.shape[:-1] + self.space.shape)

    def from_env(self, action: jax.Array) -> jax.Array:
        """The u that gives an action. A bound has none, so it is taken to lie just inside."""
        return jnp.arctanh(jnp.clip(to_unit(self.space, action), -0.999, 0.999)).reshape(
            self.mean.shape
        )


def _log_slope(u: jax.Array) -> jax.Array:
    """log(1 − tanh² u), in a form that is exact also where tanh u rounds to ±1."""
    return 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))


class SquashedGaussian(Record):
    """a = tanh u for a normal u, as in SAC (Haarnoja et al. 2018). Actions lie in (−1, 1).

        log π(a) = log N(u) − Σ log(1 − tanh² u)

    >>> action, log_prob = SquashedGaussian(jnp.zeros(1), jnp.zeros(1)).draw(jnp.zeros(1))
    >>> float(action[0]), round(float(log_prob), 3)
    (0.0, -0.919)
    """

    mean: jax.Array  # [..., size], of u
    log_std: jax.Array  # [..., size]

    def draw(self, normal: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The action that this noise gives, and its log density. Gradients pass through both."""
        u = self.mean + jnp.exp(self.log_std) * normal
        correction = _log_slope(u)
        return jnp.tanh(u), (-0.5 * normal**2 - self.log_std - _LOG_SQRT_2PI - correction).sum(-1)

    def mode(self) -> jax.Array:
        """The squashed mean."""
        return jnp.tanh(self.mean)

    def cloning_loss(self, action: jax.Array, least_std: float = 0.01) -> jax.Array:
        """What draws the mode to actions in [−1, 1], and the spread to their distance from it.

        Logged actions often lie on the bounds, where the density of tanh u is 0. So the mode takes
        a squared error, and the spread the likelihood of a Gaussian around that mode.
        """
        error = (self.mode() - action) ** 2
        variance = jax.lax.stop_gradient(error) + least_std**2
        spread = self.log_std + variance * jnp.exp(-2 * self.log_std) / 2
        return (error + _SPREAD_WEIGHT * spread).sum(-1)


class Joint(Record):
    """Independent distributions over the parts of a dict or tuple of actions."""

    parts: PyTree  # a Categorical or a Gaussian in the place of each space

    def _each(self, method: str, *arguments: PyTree) -> PyTree:
        return jax.tree.map(
            lambda part, *own: getattr(part, method)(*own),
            self.parts,
            *arguments,
            is_leaf=lambda node: isinstance(node, Record),
        )

    def _total(self, method: str, *arguments: PyTree) -> Any:
        return sum(jax.tree.leaves(self._each(method, *arguments)))

    def from_noise(self, noise: PyTree) -> Action:
        """An exact sample of every part."""
        return self._each("from_noise", noise)

    def mode(self) -> Action:
        """The likeliest action of every part."""
        return self._each("mode")

    def log_prob(self, action: Action) -> jax.Array:
        """The sum over the parts."""
        return self._total("log_prob", action)

    def entropy(self) -> jax.Array:
        """The sum over the parts."""
        return self._total("entropy")

    def kl(self, other: "Joint") -> jax.Array:
        """KL(self ‖ other), summed over the parts."""
        return self._total("kl", other.parts)

    def to_env(self, action: Action) -> Action:
        """The action as an environment takes it."""
        return self._each("to_env", action)

    def from_env(self, action: Action) -> Action:
        """An environment's action in the form that `log_prob` takes."""
        return self._each("from_env", action)


Distribution = Categorical | Gaussian | Joint


def distribution_over(
    space: PyTree,
    outputs: jax.Array,
    log_std: jax.Array | None = None,
    action_mask: jax.Array | None = None,
    squash: bool = False,
) -> Distribution:
    """The distribution that a network's outputs define over any action space.

    Args:
        space: A space, or a dict or tuple of spaces.
        outputs: `[..., output_size(space)]`: each part's logits or means, end to end.
        log_std: `[continuous_size(space)]`, if the space has a Box.
        action_mask: `[..., options]`: the masks of all choices, end to end.
        squash: Whether tanh keeps actions within a Box, where otherwise they are clipped.
    """
    if isinstance(space, Choices):
        return Categorical.create(space, outputs, action_mask)
    if isinstance(space, Box):
        assert log_std is not None
        return (BoundedGaussian if squash else Gaussian)(outputs, log_std, space)
    parts, choices, numbers = [], 0, 0  # how many of either kind of output have been used
    for part in jax.tree.leaves(space):
        size = output_size(part)
        own = outputs[..., choices + numbers : choices + numbers + size]
        if isinstance(part, Box):
            assert log_std is not None
            spread = log_std[numbers : numbers + size]
            parts.append(distribution_over(part, own, spread, squash=squash))
            numbers += size
        else:
            mask = None if action_mask is None else action_mask[..., choices : choices + size]
            parts.append(distribution_over(part, own, action_mask=mask))
            choices += size
    return Joint(structure_of(space).unflatten(parts))
