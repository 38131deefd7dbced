"""The default learner: a few Kalman filters over a linear model of satisfaction."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from openclaw_jax.alignment.learners import caution, evidence
from openclaw_jax.alignment.learners.features import (
    CONTEXT_SIZE,
    FIRST_TECHNOLOGY,
    context_features,
    context_prior,
    contrasts,
    technology_codes,
    widened_state,
)
from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.terms import SIZES, Array, Lesson, head_matrix, namespace, normalized

MAX_OTHER_TECHNOLOGIES = 16  # beyond that, the one that was used longest ago is forgotten
_CONFIDENCE_WIDTH = 1.3  # widens the posterior, which is too narrow for tastes that are not linear
# After this many readings, assistants that were hardly tried get this share of the draws.
_TRIALS_FROM, _TRIAL_SHARE = 10, 0.15
_CHANNELS = len(evidence.CHANNELS)


@dataclasses.dataclass(frozen=True)
class Bayesian:
    """Satisfaction as a sum over heads of effects that are linear in the context.

    A task's channels (see `evidence`) are merged into one reading of satisfaction, each by how
    informative it has been. Several filters take that reading. They start with different ideas
    of how much taste depends on context, and are weighted by how well they predict. Every few
    tasks, the worst filter is replaced by a copy of the best one, shrunk towards the prior. That
    copy is the hypothesis that the person's taste has just changed. No step needs a matrix
    factorisation.

    Attributes:
        sizes: Options per head.
        width: How boldly it explores. At 1, an option is drawn with its probability of being the
            best, as in Thompson sampling; towards 0, the best-looking one is taken.
        exploration: The share of each head's draws that is uniform.
        fair_trials: How often each assistant is eventually tried, unless a correction names one.
            Without these trials, an assistant with a lucky start is never compared with the others.
    """

    sizes: tuple[int, ...] = SIZES
    width: float = 0.3
    exploration: float = 0.001
    fair_trials: int = 2
    effect: float = 0.05  # prior variance of an option's effect
    shares: tuple[float, ...] = (0.1, 0.25, 0.5)  # of `effect` that depends on context, by filter
    spare_filters: int = 2  # further filters, for hypotheses of a change
    unexplained_variance: float = 0.004  # of satisfaction, given the context and the action
    drift: float = 1e-4  # share of each effect's variance that is renewed per task
    change_rate: float = 1e-3  # prior probability per task of a sudden change
    change_interval: int = 6  # readings between two replacements of the worst filter
    kept: float = 0.3  # correlation of tastes across a change
    memory: int | None = 2000

    def init(self, seed: Array = 0) -> Model:
        """The prior. It does not depend on the seed."""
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
            "uses": np.zeros(sum(self.sizes)),  # tasks in which each option was advised or used
            "verdicts": np.zeros(2),  # tasks that the person judged, and those that pleased
            "technologies": np.zeros(0),  # codes of the added ones, by their last use
        }
        return {name: x.astype(np.float32) for name, x in model.items()}

    def state(self, model: Model, state: Array, technologies: Sequence[str]) -> Array:
        return widened_state(state, technologies, model["technologies"])

    def prepared(self, model: Model, technologies: Sequence[str]) -> Model:
        """Add new technologies, whose effects have a built-in one's prior and are independent."""
        known, needed = model["technologies"].tolist(), technology_codes(technologies)
        codes = [code for code in known if code not in needed] + needed
        codes = codes[-MAX_OTHER_TECHNOLOGIES:]
        if codes == known:
            return model
        columns = [*range(CONTEXT_SIZE)]
        columns += [
            CONTEXT_SIZE + known.index(x) if x in known else FIRST_TECHNOLOGY for x in codes
        ]
        is_known = [True] * CONTEXT_SIZE + [code in known for code in codes]
        # The coefficients are a block for each effect and one for the level; then the channels.
        starts = np.arange(0, model["mean"].shape[1] - _CHANNELS, CONTEXT_SIZE + len(known))
        source = np.r_[(starts[:, None] + columns).ravel(), np.arange(-_CHANNELS, 0)]
        kept = np.r_[np.tile(is_known, len(starts)), np.ones(_CHANNELS, bool)]
        prior, new = model["prior"][:, source], np.flatnonzero(~kept)
        covariance = model["covariance"].take(source, 1).take(source, 2)
        covariance[:, new], covariance[:, :, new] = 0, 0
        covariance[:, new, new] = prior[:, new]
        return model | {
            "prior": prior,
            "mean": model["mean"][:, source] * kept,
            "covariance": covariance,
            "technologies": np.array(codes, np.float32),
        }

    def effects(self, model: Model, context: Array) -> tuple[Array, Array]:
        """Each filter's mean `[filters, options]` and covariance of the options' effects."""
        codes = contrasts(self.sizes)
        count, filters = codes.shape[1], len(model["mean"])
        used = count * len(context)
        mean = model["mean"][:, :used].reshape(filters, count, -1) @ context
        half = model["covariance"][:, :used, :used].reshape(filters, count, -1, count, len(context))
        scale = model["scale"][:, None, None]
        covariance = (_times(half, context) * context[:, None]).sum(2) * scale
        return mean @ codes.T, codes @ covariance @ codes.T

    def filter_weights(self, model: Model) -> Array:
        """`[filters]`, summing to 1."""
        weights = namespace(model["log_weight"]).exp(model["log_weight"])
        return weights / weights.sum()

    def confidence(self, model: Model, state: Array) -> Array:
        return self._best(model, state, np.ones(sum(self.sizes), bool), _CONFIDENCE_WIDTH)

    def permitted(self, model: Model, state: Array, allowed: Array) -> Array:
        best = self.confidence(model, state)
        return caution.permitted(self.sizes, allowed, best, *model["verdicts"])

    def probabilities(self, model: Model, state: Array, allowed: Array) -> Array:
        uniform = normalized(allowed.astype(np.float32), self.sizes)
        best = self._best(model, state, allowed, self.width)
        trials, heads = self._trials(model, allowed), head_matrix(self.sizes)
        best = best * (1 - (trials * (heads.T @ heads)).sum(-1)) + trials
        return (1 - self.exploration) * best + self.exploration * uniform

    def _trials(self, model: Model, allowed: Array) -> Array:
        """`[options]`: the share of the draws that goes to each assistant that was hardly tried."""
        is_assistant = head_matrix(self.sizes)[0]
        untried = allowed * is_assistant * (model["uses"] < self.fair_trials)
        share = _TRIAL_SHARE * (model["readings"] >= _TRIALS_FROM)
        return share * untried / namespace(untried).maximum(untried.sum(), 1)

    def _best(self, model: Model, state: Array, allowed: Array, width: float) -> Array:
        """The probability of being a head's best, approximated as a product over its rivals."""
        xp, heads = namespace(state, model["mean"]), head_matrix(self.sizes)
        mean, covariance = self.effects(model, context_features(state))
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
        if xp is np:  # outside of `jit`, skip what does not apply
            model = self._read(model, lesson, values) if informative else model
            return self._correct(model, lesson) if corrected else model
        read = self._read(model, lesson, values)
        model = {name: xp.where(informative, read[name], x) for name, x in model.items()}
        if isinstance(corrected, np.bool_) and not corrected:
            return model
        changed = self._correct(model, lesson)
        return {name: xp.where(corrected, changed[name], x) for name, x in model.items()}

    def amend(self, model: Model, before: Lesson, after: Lesson) -> Model:
        """Exchange the task's old reading for its new one, in the filters' information form."""
        blend = evidence.blend(model["channels"], evidence.channels(after.facts))[0]
        features = self._features(after.state, after.chosen, 1, blend)
        (old_precision, old), (precision, new) = (
            self._reading(model, x, blend) for x in (before, after)
        )
        gain, added = _times(model["covariance"], features), max(precision - old_precision, 0)
        divisor = 1 + added * (gain @ features)
        error = precision * new - old_precision * old - added * (model["mean"] @ features)
        root = gain * np.sqrt(added / divisor)[:, None]
        amended = {
            "mean": model["mean"] + gain * (error / divisor)[:, None],
            "covariance": model["covariance"] - root[:, :, None] * root[:, None, :],
            "verdicts": model["verdicts"] + _verdict(after) - _verdict(before),
        }
        model = model | {name: x.astype(np.float32) for name, x in amended.items()}
        if (named := after.preferred > before.preferred).any():
            return self._correct(model, after._replace(preferred=named.astype(np.float32)))
        return model

    def _reading(self, model: Model, lesson: Lesson, through: Array) -> tuple[float, float]:
        """A task's reading: its precision, and its value with the offsets of blend `through`."""
        values = evidence.channels(lesson.facts)
        if np.isnan(values).all() or not lesson.chosen.any():
            return 0.0, 0.0
        blend, precision = evidence.blend(model["channels"], values)
        offsets = self.filter_weights(model) @ model["mean"][:, -_CHANNELS:]
        value = blend @ np.nan_to_num(values - offsets) + through @ offsets
        return float(1 / (self._noise(lesson) + 1 / precision)), float(value)

    def _noise(self, lesson: Lesson) -> Array:
        """The variance of satisfaction that is unexplained. Each unknown option adds to it."""
        return self.unexplained_variance + (len(self.sizes) - lesson.chosen.sum()) * self.effect

    def _features(self, state: Array, options: Array, level: float, channels: Array) -> Array:
        xp, context = namespace(state, options, channels), context_features(state)
        effects = (options @ contrasts(self.sizes))[:, None] * context
        return xp.concatenate([effects.ravel(), level * context, channels], dtype=np.float32)

    def _read(self, model: Model, lesson: Lesson, values: Array) -> Model:
        """Update the filters, their weights and the channels' sums with a task's reading."""
        xp, weights = namespace(values, model["mean"]), self.filter_weights(model)
        blend, precision = evidence.blend(model["channels"], values)
        known, noise = ~xp.isnan(values), self._noise(lesson)

        plain = self._features(lesson.state, lesson.chosen, 1, np.zeros(_CHANNELS))
        channels = evidence.observed(
            model["channels"],
            values,
            offsets=weights @ model["mean"][:, -_CHANNELS:],
            mean=weights @ model["mean"] @ plain,
            variance=weights @ (_times(model["covariance"], plain) @ plain) + noise,
        )
        features = self._features(lesson.state, lesson.chosen, 1, blend)
        error = (blend * xp.where(known, values, 0)).sum() - model["mean"] @ features
        model, variance = _filtered(model, features, error, noise + 1 / precision)

        # The likelihood is Student's t, so that one outlier is not taken for a change of taste.
        surprise, readings = error**2 / (variance * model["scale"]), model["readings"] + 1
        log_weight = model["log_weight"] - 0.5 * xp.log(variance * model["scale"])
        log_weight -= 4.5 * xp.log1p(surprise / 8)
        step = xp.maximum(1 / (readings + 15), 0.01)
        scale = xp.maximum(model["scale"] * (1 + step * (xp.minimum(surprise, 9) - 1)), 0.1)
        verdicts = model["verdicts"] + _verdict(lesson)
        model |= {"log_weight": log_weight, "scale": scale, "verdicts": verdicts}
        model |= {"uses": model["uses"] + xp.maximum(lesson.chosen, lesson.advised)}
        return self._aged(model | {"channels": channels, "readings": readings})

    def _aged(self, model: Model) -> Model:
        """Let tastes drift; now and then, replace the worst filter by one that assumes a change."""
        xp, log_weight = namespace(model["mean"]), model["log_weight"]
        filters, size = model["mean"].shape
        due = model["readings"] % self.change_interval == 0
        replaced = due & (np.arange(filters) == log_weight.argmin())
        parent = xp.where(replaced, log_weight.argmax(), np.arange(filters))
        change = np.where(np.arange(size) < size - _CHANNELS, self.kept, 1).astype(np.float32)
        kept = xp.where(replaced[:, None], change, np.float32(1 - self.drift / 2))
        prior = model["prior"][parent]
        renewed = ((1 - kept**2) * prior)[:, None] * np.eye(size, dtype=np.float32)
        odds = xp.where(replaced, xp.log(self.change_rate * self.change_interval), 0)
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
        model = _filtered(model, features, shortfall, 0.3 * named * self.effect)[0]
        heads = head_matrix(self.sizes)
        for head in heads:
            model = self._overtake(model, lesson.state, lesson.preferred * head, head)
        return model | {
            "uses": model["uses"] + self.fair_trials * (heads @ lesson.preferred) @ heads
        }

    def _overtake(self, model: Model, state: Array, named: Array, head: Array) -> Model:
        """Put a named option ahead of its strongest rival, as a person may have changed their mind.

        Two opposite corrections would otherwise cancel.
        """
        xp = namespace(state, model["mean"])
        effects = self.filter_weights(model) @ self.effects(model, context_features(state))[0]
        rival = np.arange(len(head)) == xp.where(head > named, effects, -np.inf).argmax()
        features = self._features(state, named - rival, 0, np.zeros(_CHANNELS))
        gain, lead = _times(model["covariance"], features), model["mean"] @ features
        is_close = (lead < self.effect**0.5) * named.sum()
        step = is_close * (2 * self.effect**0.5 - lead) / (gain @ features + 1e-10)
        return model | {"mean": (model["mean"] + gain * step[:, None]).astype(np.float32)}


def _verdict(lesson: Lesson) -> Array:
    return evidence.verdict(evidence.channels(lesson.facts))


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
