"""How likely each item is to be a user's target, before any question is asked.

The log odds are linear in a few features of the training split. Their weights are fitted to the
validation pairs, by maximum likelihood among the items that a conversation would start with.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from openclaw_jax.recommender.catalogue import VALID, Catalogue, matrix, of_split

_KEPT = 768  # items per user whose personal part is stored
_FITTED_USERS, _FITTED_ROWS, _BLOCK_NUMBERS = 1000, 2_000_000, 2**21


class Prior(NamedTuple):
    """The log odds of item v for user u are `general[v]`, plus `boosts[u]` at `boosted[u]`."""

    general: np.ndarray  # [items]
    boosted: np.ndarray  # [users + 1, kept] int32; the last user is a stranger
    boosts: np.ndarray  # [users + 1, kept]


def fit_prior(catalogue: Catalogue) -> Prior:
    """Fit the weights, and keep for each user the items that their own taste moves most."""
    users, items = catalogue.history.shape
    plays, tags = catalogue.history.sum(0), np.log1p(catalogue.features.sum(1))
    general = np.stack([np.log1p(plays), plays == 0, tags, tags**2 / 4], -1)
    personal = _personal_features(catalogue)
    weights = _fit(catalogue, general, personal)

    kept, block = min(_KEPT, items), max(1, _BLOCK_NUMBERS // items)
    boosted = np.tile(np.arange(kept, dtype=np.int32), (users + 1, 1))
    boosts = np.zeros(boosted.shape, np.float32)
    for first in range(0, users, block):
        some = np.arange(first, min(first + block, users))
        odds = personal(some) @ weights[general.shape[1] :]
        odds -= np.median(odds, 1, keepdims=True)
        boosted[some] = np.argpartition(-np.abs(odds), kept - 1, 1)[:, :kept]
        boosts[some] = np.take_along_axis(odds, boosted[some], 1)
    return Prior((general @ weights[: general.shape[1]]).astype(np.float32), boosted, boosts)


def _unit_rows(x: sparse.csr_array) -> sparse.csr_array:
    return (sparse.diags_array((x.power(2).sum(1) + 1e-12) ** -0.5) @ x).tocsr()


def _personal_features(catalogue: Catalogue) -> Callable[[np.ndarray], np.ndarray]:
    """A function from some users to `[users, items, features]`."""
    history, features = catalogue.history, catalogue.features
    rarity = np.log(features.shape[0] / np.maximum(features.sum(0), 1)).astype(np.float32)
    content = _unit_rows(features @ sparse.diags_array(rarity))
    people, audiences = _unit_rows(history), _unit_rows(history.T.tocsr())
    friends = matrix(catalogue.friends, history.shape[0], history.shape[0])

    def of(users: np.ndarray) -> np.ndarray:
        own = people[users]
        columns = [
            np.sqrt((own @ audiences @ audiences.T).toarray()),  # items with the same audience
            np.sqrt(((own @ people.T).power(3) @ history).toarray()),  # users of the same taste
            np.log1p((friends[users] @ history).toarray()),
            np.sqrt((_unit_rows(own @ content) @ content.T).toarray()),  # similar attributes
            history[users].toarray(),  # what they already have
        ]
        return np.stack(columns, -1, dtype=np.float32)

    return of


def _fit(
    catalogue: Catalogue, general: np.ndarray, personal: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    generator, features = np.random.default_rng(0), catalogue.features
    pairs, holders = of_split(catalogue.pairs, VALID), features.T.tocsr()
    rivals, targets, rows = [], [], 0
    for user in generator.permutation(np.unique(pairs[:, 0]))[:_FITTED_USERS]:
        table = np.concatenate([general, personal(np.array([user]))[0]], 1)
        for pair in generator.permutation(pairs[pairs[:, 0] == user, 1:])[:3]:
            first = generator.choice(np.intersect1d(*(features[[v]].indices for v in pair)))
            rivals.append(table[holders[[first]].indices])
            targets.append(table[pair].mean(0))
            rows += len(rivals[-1])
        if rows > _FITTED_ROWS:
            break
    sizes, everyone, wanted = list(map(len, rivals)), np.concatenate(rivals), np.sum(targets, 0)
    starts = np.cumsum(sizes) - sizes

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The negated log likelihood, with a weak pull towards 0, and its gradient."""
        odds = everyone @ weights
        odds -= np.repeat(peaks := np.maximum.reduceat(odds, starts), sizes)
        totals = np.add.reduceat(np.exp(odds), starts)
        chances = np.exp(odds) / np.repeat(totals, sizes)
        value = (np.log(totals) + peaks).sum() - wanted @ weights + 0.05 * weights @ weights
        return value / len(sizes), (chances @ everyone - wanted + 0.1 * weights) / len(sizes)

    return optimize.minimize(loss, np.zeros(len(wanted)), jac=True, method="BFGS", tol=1e-3).x
