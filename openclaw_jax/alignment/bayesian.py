"""The default learner: a few Kalman filters over a linear model of satisfaction."""

import dataclasses
import functools

import numpy as np

from openclaw_jax.alignment import evidence
from openclaw_jax.alignment.learner import Model
from openclaw_jax.alignment.terms import (
    MOOD,
    SIZES,
    TASK,
    TECH,
    TIME,
    Array,
    Lesson,
    head_matrix,
    namespace,
    normalized,
)

# Of the context features: the constant, task type, technologies, mood and time of day.
_GROUP_SIZES = (1, 4, 8, 3, 2)
_CONTEXT_SHARES = np.array([0.0, 0.38, 0.32, 0.27, 0.03])
_CAUTION = 1.3  # people are not quite linear, so the posterior is a little too sure
CONTEXT_SIZE = sum(_GROUP_SIZES)
_CHANNELS = len(evidence.CHANNELS)


def context_features(state: Array) -> Array:
    """`[..., 18]` from states `[..., 17]`. Recent performance says nothing about taste."""
    xp, angle, stack = namespace(state), 2 * np.pi * state[..., TIME, None], state[..., TECH]
    stack = stack / xp.sqrt(xp.maximum(stack.sum(-1, keepdims=True), 1))
    parts = [xp.ones_like(angle), state[..., TASK], stack, state[..., MOOD]]
    return xp.concatenate([*parts, xp.sin(angle), xp.cos(angle)], axis=-1)


def context_prior(share: float) -> np.ndarray:
    """`[18]`: variances that add up to 1 in any context, of which `share` depends on it."""
    return np.repeat([1 - share, *(share * _CONTEXT_SHARES[1:])], _GROUP_SIZES)


@functools.cache
def contrasts(sizes: tuple[int, ...]) -> np.ndarray:
    """`[options, options − heads]`: orthonormal columns that sum to 0 in each head (Helmert's)."""
    columns, start = [], 0
    for size in sizes:
        for k in range(1, size):
            column = np.zeros(sum(sizes), np.float32)
            column[start : start + k], column[start + k] = 1, -k
            columns.append(column / np.linalg.norm(column))
        start += size
    return np.stack(columns, axis=1)


@dataclasses.dataclass(frozen=True)
class Bayesian:
    """Satisfaction as a sum over heads of effects that are linear in the context.

    A task's channels (see `evidence`) are merged into one reading of satisfaction, each by how
    informative it has been. Several filters take that reading. They start with different ideas
    of how much taste depends on context, and are weighted by how well they predict. Every few
    tasks the worst gives way to a copy of the best that has mostly forgotten: the hypothesis
    that the person has just changed. No step needs a matrix factorisation.

    Attributes:
        sizes: Options per head.
        width: How boldly it explores. At 1, an option is drawn with its probability of being the
            best, as in Thompson sampling; towards 0, the best-looking one is taken.
        exploration: The share of each head's draws that is uniform.
    """

    sizes: tuple[int, ...] = SIZES
    width: float = 0.25
    exploration: float = 0.004
    effect: float = 0.03  # prior variance of an option's effect
    shares: tuple[float, ...] = (0.35, 0.55, 0.75)  # of it that depends on the context, by filter
    spare_filters: int = 2
    whim: float = 0.008  # variance of satisfaction that no context explains
    drift: float = 5e-4  # share of each effect's variance that is renewed per task
    change_rate: float = 3e-3  # prior probability per task of a sudden change
    change_interval: int = 6
    kept: float = 0.3  # correlation of tastes across a change
    memory: int | None = 2000

    def init(self, seed: Array = 0) -> Model:
        """Nothing here is random."""
        shares = [*self.shares, *self.shares[:1] * self.spare_filters]
        effects = contrasts(self.sizes).shape[1]
        rows = []
        for context in map(context_prior, shares):
            level = np.concatenate([[0.03], 0.1 * self.effect * (context[1:] > 0)])
            rows.append([*np.tile(self.effect * context, effects), *level, *[0.02] * _CHANNELS])
        prior = np.array(rows)
        model = {
            "prior": prior,
            "mean": np.zeros_like(prior),
            "covariance": prior[:, :, None] * np.eye(prior.shape[1]),
            "log_weight": np.where(np.arange(len(shares)) < len(self.shares), 0, -100),
            "scale": np.ones(len(shares)),  # of all variances, as each filter's errors suggest
            "channels": np.zeros((evidence.SUMS, _CHANNELS)),
            "readings": np.zeros(()),
        }
        return {name: x.astype(np.float32) for name, x in model.items()}

    def effects(self, model: Model, state: Array) -> tuple[Array, Array]:
        """Each filter's mean `[filters, options]` and covariance of the options' effects."""
        codes, context = contrasts(self.sizes), context_features(state)
        count, filters = codes.shape[1], len(model["mean"])
        used = count * CONTEXT_SIZE
        mean = model["mean"][:, :used].reshape(filters, count, -1) @ context
        half = model["covariance"][:, :used, :used].reshape(filters, count, -1, count, CONTEXT_SIZE)
        covariance = (_times(half, context) * context[:, None]).sum(2) * model["scale"][
            :, None, None
        ]
        return mean @ codes.T, codes @ covariance @ codes.T

    def filter_weights(self, model: Model) -> Array:
        """`[filters]`, summing to 1."""
        weights = namespace(model["log_weight"]).exp(model["log_weight"])
        return weights / weights.sum()

    def confidence(self, model: Model, state: Array) -> Array:
        return self._best(model, state, np.ones(sum(self.sizes), bool), _CAUTION)

    def probabilities(self, model: Model, state: Array, allowed: Array) -> Array:
        uniform = normalized(allowed.astype(np.float32), self.sizes)
        best = self._best(model, state, allowed, self.width)
        return (1 - self.exploration) * best + self.exploration * uniform

    def _best(self, model: Model, state: Array, allowed: Array, width: float) -> Array:
        """The chance of being a head's best, as the product of those of beating each rival."""
        xp, heads = namespace(state, model["mean"]), head_matrix(self.sizes)
        mean, covariance = self.effects(model, state)
        own = xp.diagonal(covariance, axis1=1, axis2=2)
        spread = xp.sqrt(xp.maximum(own[:, :, None] + own[:, None, :] - 2 * covariance, 1e-10))
        z = xp.clip((mean[:, :, None] - mean[:, None, :]) / (width * spread + 1e-10), -5, 5)
        beats = 1 / (1 + xp.exp(-1.702 * z))  # within 0.01 of the normal distribution function
        rivals = (heads.T @ heads - np.eye(len(heads.T)) > 0) & allowed
        best = normalized(xp.where(rivals, beats, 1).prod(-1) * allowed, self.sizes)
        return self.filter_weights(model) @ best

    def learn(self, model: Model, lesson: Lesson) -> Model:
        xp = namespace(lesson.state, model["mean"])
        values = evidence.channels(lesson.facts)
        informative = ~xp.isnan(values).all() & (lesson.chosen.sum() > 0)
        corrected = lesson.preferred.sum() > 0
        if xp is np:  # which can branch
            model = self._read(model, lesson, values) if informative else model
            return self._correct(model, lesson) if corrected else model
        read = self._read(model, lesson, values)
        model = {name: xp.where(informative, read[name], x) for name, x in model.items()}
        if isinstance(corrected, np.bool_) and not corrected:
            return model
        changed = self._correct(model, lesson)
        return {name: xp.where(corrected, changed[name], x) for name, x in model.items()}

    def _features(self, state: Array, options: Array, level: float, channels: Array) -> Array:
        xp, context = namespace(state, options, channels), context_features(state)
        effects = (options @ contrasts(self.sizes))[:, None] * context
        return xp.concatenate([effects.ravel(), level * context, channels], dtype=np.float32)

    def _read(self, model: Model, lesson: Lesson, values: Array) -> Model:
        xp, weights = namespace(values, model["mean"]), self.filter_weights(model)
        slope, noise = evidence.fit(model["channels"])
        known = ~xp.isnan(values)
        precision = xp.maximum((known * slope**2 / noise).sum(), 1e-6)
        blend = known * slope / noise / precision
        unknown_heads = len(self.sizes) - lesson.chosen.sum()
        whim = self.whim + unknown_heads * self.effect

        plain = self._features(lesson.state, lesson.chosen, 1, np.zeros(_CHANNELS))
        channels = evidence.observed(
            model["channels"],
            values,
            offsets=weights @ model["mean"][:, -_CHANNELS:],
            mean=weights @ model["mean"] @ plain,
            variance=weights @ (_times(model["covariance"], plain) @ plain) + whim,
        )
        features = self._features(lesson.state, lesson.chosen, 1, blend)
        error = (blend * xp.where(known, values, 0)).sum() - model["mean"] @ features
        model, variance = _filtered(model, features, error, whim + 1 / precision)

        # Student's t keeps one odd task from passing for a change of taste.
        surprise, readings = error**2 / (variance * model["scale"]), model["readings"] + 1
        log_weight = model["log_weight"] - 0.5 * xp.log(variance * model["scale"])
        log_weight -= 4.5 * xp.log1p(surprise / 8)
        step = xp.maximum(1 / (readings + 15), 0.01)
        scale = xp.maximum(model["scale"] * (1 + step * (xp.minimum(surprise, 9) - 1)), 0.1)
        model |= {"log_weight": log_weight, "scale": scale}
        return self._aged(model | {"channels": channels, "readings": readings})

    def _aged(self, model: Model) -> Model:
        """Let tastes drift; now and then, replace the worst filter by one that assumes a change."""
        xp, log_weight = namespace(model["mean"]), model["log_weight"]
        filters, size = model["mean"].shape
        due = model["readings"] % self.change_interval == 0
        reborn = due & (np.arange(filters) == log_weight.argmin())
        parent = xp.where(reborn, log_weight.argmax(), np.arange(filters))
        change = np.where(np.arange(size) < size - _CHANNELS, self.kept, 1).astype(np.float32)
        kept = xp.where(reborn[:, None], change, np.float32(1 - self.drift / 2))
        prior = model["prior"][parent]
        renewed = ((1 - kept**2) * prior)[:, None] * np.eye(size, dtype=np.float32)
        odds = xp.where(reborn, xp.log(self.change_rate * self.change_interval), 0)
        aged = {
            "prior": prior,
            "mean": model["mean"][parent] * kept,
            "covariance": model["covariance"][parent] * (kept[:, None] * kept[..., None]) + renewed,
            "log_weight": log_weight[parent] - log_weight.max() + odds,
            "scale": model["scale"][parent],
        }
        return {name: xp.asarray(x, np.float32) for name, x in (model | aged).items()}

    def _correct(self, model: Model, lesson: Lesson) -> Model:
        """A correction says that each option it names is clearly better than its head's others."""
        xp = namespace(lesson.state, model["mean"])
        features = self._features(lesson.state, lesson.preferred, 0, np.zeros(_CHANNELS))
        named = xp.maximum(lesson.preferred.sum(), 1)
        shortfall = xp.maximum(1.5 * named * self.effect**0.5 - model["mean"] @ features, 0)
        return _filtered(model, features, shortfall, 0.3 * named * self.effect)[0]


def _times(matrices: Array, vector: Array) -> Array:
    """`matrices @ vector` without BLAS, whose threads stall for milliseconds on a busy machine."""
    return namespace(matrices, vector).einsum("...i,i->...", matrices, vector)


def _filtered(model: Model, features: Array, error: Array, noise: Array) -> tuple[Model, Array]:
    """A Kalman step on each filter, and the variance that each expected of its error."""
    xp, gain = namespace(features, model["mean"]), _times(model["covariance"], features)
    variance = gain @ features + noise
    root = (gain / xp.sqrt(variance)[:, None]).astype(np.float32)
    mean = (model["mean"] + gain * (error / variance)[:, None]).astype(np.float32)
    covariance = model["covariance"] - root[:, :, None] * root[:, None, :]
    return model | {"mean": mean, "covariance": covariance}, variance
