"""Losses for each sample. Take their mean, or weight them first.

Their gradients treat advantages and targets as constants. A gradient step on them can still be
differentiated with respect to those, as meta-gradients need.
"""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from openclaw_jax.core.differentiation import holding_first
from openclaw_jax.core.shapes import check_shapes


def policy_gradient_loss(log_prob: jax.Array, advantage: jax.Array) -> jax.Array:
    """−log π(a | s) A, whose gradient is the policy gradient (Williams 1992). Both are `[N]`.

    >>> policy_gradient_loss(jnp.array([-0.5]), jnp.array([4.0])).tolist()
    [2.0]
    """
    check_shapes("policy_gradient_loss", rank=1, log_prob=log_prob, advantage=advantage)
    return holding_first(lambda advantage, log_prob: -log_prob * advantage, advantage, log_prob)


def clipped_surrogate_loss(
    ratio: jax.Array, advantage: jax.Array, clip: ArrayLike = 0.2
) -> jax.Array:
    """PPO's loss (Schulman et al. 2017), for ratios ρ = π(a | s) / π_old(a | s) `[N]`:

        −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A)

    >>> clipped_surrogate_loss(jnp.array([2.0, 2.0]), jnp.array([1.0, -1.0]), clip=0.25).tolist()
    [-1.25, 2.0]
    """
    check_shapes("clipped_surrogate_loss", rank=1, ratio=ratio, advantage=advantage)

    def loss(advantage: jax.Array, ratio: jax.Array, clip: ArrayLike) -> jax.Array:
        return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)

    return holding_first(loss, advantage, ratio, clip)


def approximate_kl(log_ratio: jax.Array) -> jax.Array:
    """ρ − 1 − log ρ, which is never negative. Over actions drawn from π_old, its mean is an
    unbiased estimate of KL(π_old ‖ π) (Schulman 2020).

    >>> approximate_kl(jnp.zeros(2)).tolist()
    [0.0, 0.0]
    """
    return jnp.exp(log_ratio) - 1 - log_ratio


def regression_loss(
    value: jax.Array, target: jax.Array, huber_delta: ArrayLike | None = None
) -> jax.Array:
    """½ (value − target)² for `[N]` samples. No gradient flows into the target.

    With `huber_delta`, the loss grows only linearly beyond that error.

    >>> regression_loss(jnp.array([1.0, 4.0]), jnp.zeros(2), huber_delta=1.0).tolist()
    [0.5, 3.5]
    """
    check_shapes("regression_loss", rank=1, value=value, target=target)

    def loss(target: jax.Array, value: jax.Array, delta: ArrayLike | None) -> jax.Array:
        if delta is None:
            return optax.l2_loss(value, target)
        return optax.huber_loss(value, target, delta=delta)

    return holding_first(loss, target, value, huber_delta)


def quantile_loss(
    quantiles: jax.Array, target: jax.Array, huber_delta: ArrayLike = 1.0
) -> jax.Array:
    """The quantile Huber loss (Dabney et al. 2018) of `K` quantiles `[N, K]`, against `M` equally
    likely returns `[N, M]`. With τᵢ = (i + ½) / K and u = target − quantileᵢ, it is

        Σᵢ mean over the targets of |τᵢ − 1(u < 0)| Huber(u) / δ.

    >>> quantile_loss(jnp.array([[0.0, 4.0]]), jnp.array([[1.0]])).tolist()
    [0.75]
    """
    check_shapes("quantile_loss", rank=2, quantiles=quantiles)
    check_shapes("quantile_loss", rank=2, target=target)
    check_shapes("quantile_loss", rows_of_quantiles=quantiles[:, 0], rows_of_target=target[:, 0])
    levels = (jnp.arange(quantiles.shape[1])[:, None] + 0.5) / quantiles.shape[1]

    def loss(target: jax.Array, quantiles: jax.Array, delta: ArrayLike) -> jax.Array:
        error = target[:, None, :] - quantiles[:, :, None]
        weight = jnp.where(error < 0, 1 - levels, levels)
        return (weight * optax.huber_loss(error, delta=delta) / delta).mean(2).sum(1)

    return holding_first(loss, target, quantiles, huber_delta)


def cross_entropy_loss(logits: jax.Array, target: jax.Array) -> jax.Array:
    """−Σ target × log softmax(logits), for probabilities `[N, K]`.

    >>> round(float(cross_entropy_loss(jnp.zeros((1, 2)), jnp.array([[1.0, 0.0]]))[0]), 3)
    0.693
    """
    check_shapes("cross_entropy_loss", rank=2, logits=logits, target=target)
    return holding_first(lambda target, x: -(target * jax.nn.log_softmax(x)).sum(1), target, logits)
