"""How likely each item is to be a user's target, before any question is asked.

The log odds are linear in a few features of the training split. Their weights are fitted to the
validation pairs, by maximum likelihood among the items that a conversation would start with.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from openclaw_jax.recommender.data.catalogue import VALID, Catalogue, matrix, of_split

_KEPT = 768  # items per user whose personal part is stored
_FITTED_USERS, _FITTED_ROWS, _BLOCK_NUMBERS = 1000, 2_000_000, 2**21
_FITTED_NEWCOMERS = 300  # fewer, since a person waits for this fit


class Prior(NamedTuple):
    """The log odds of item v for user u are `general[v]`, plus `boosts[u]` at `boosted[u]`."""

    general: np.ndarray  # [items]
    boosted: np.ndarray  # [users + 1, kept] int32; the last row is for a new user
    boosts: np.ndarray  # [users + 1, kept]


def fit_prior(catalogue: Catalogue) -> Prior:
    """Fit the weights, and keep for each user the items that their own taste moves most."""
    users, items = catalogue.history.shape
    general, tastes = _general_features(catalogue), _personal_features(catalogue)
    friends = matrix(catalogue.friends, users, users)

    def personal(some: np.ndarray) -> np.ndarray:
        return tastes(catalogue.history[some], friends[some], catalogue.history[some])

    weights = _fit(catalogue, general, personal, _FITTED_USERS)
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


def newcomer_odds(catalogue: Catalogue, liked: Sequence[int] = ()) -> np.ndarray:
    """`[items]`: the log odds for somebody without a history, who may name a few liked items."""
    return fit_newcomers(catalogue, len(set(liked)))(liked)


def fit_newcomers(catalogue: Catalogue, count: int) -> Callable[[Sequence[int]], np.ndarray]:
    """`newcomer_odds` for people who name `count` items.

    New users need weights of their own. In `fit_prior`, the personal features explain much of an
    item's popularity, so its general part alone ranks items worse than popularity does.
    """
    (users, items), general = catalogue.history.shape, _general_features(catalogue)
    if not count:
        popularity = general[:, :2]  # the number of attributes added nothing on two catalogues
        weights = _fit(catalogue, popularity, lambda _: np.zeros((1, items, 0)), _FITTED_USERS)
        return lambda _: (popularity @ weights).astype(np.float32)
    tastes, generator = _personal_features(catalogue), np.random.default_rng(0)
    nobody = sparse.csr_array((1, users), dtype=np.float32)

    def as_row(some: np.ndarray) -> sparse.csr_array:
        return matrix(np.column_stack([np.zeros_like(some), some]), 1, items)

    def as_newcomer(user: np.ndarray) -> np.ndarray:
        """A known user's features if they named only `count` of their items."""
        history = catalogue.history[user]
        return tastes(as_row(generator.permutation(history.indices)[:count]), nobody, history)

    weights = _fit(catalogue, general, as_newcomer, _FITTED_NEWCOMERS)

    def odds(liked: Sequence[int]) -> np.ndarray:
        own = as_row(np.unique(liked))
        features = np.concatenate([general, tastes(own, nobody, own)[0]], 1)
        return (features @ weights).astype(np.float32)

    return odds


def _general_features(catalogue: Catalogue) -> np.ndarray:
    plays, tags = catalogue.history.sum(0), np.log1p(catalogue.features.sum(1))
    return np.stack([np.log1p(plays), plays == 0, tags, tags**2 / 4], -1)


def _unit_rows(x: sparse.csr_array) -> sparse.csr_array:
    return (sparse.diags_array((x.power(2).sum(1) + 1e-12) ** -0.5) @ x).tocsr()


def _personal_features(catalogue: Catalogue) -> Callable[..., np.ndarray]:
    """A function from some users' liked items, friends and owned items to their features.

    Each argument has a sparse row for each user, and the result is `[users, items, features]`.
    """
    history, features = catalogue.history, catalogue.features
    rarity = np.log(features.shape[0] / np.maximum(features.sum(0), 1)).astype(np.float32)
    content = _unit_rows(features @ sparse.diags_array(rarity))
    people, audiences = _unit_rows(history), _unit_rows(history.T.tocsr())

    def of(
        liked: sparse.csr_array, friends: sparse.csr_array, owned: sparse.csr_array
    ) -> np.ndarray:
        own = _unit_rows(liked)
        columns = [
            np.sqrt((own @ audiences @ audiences.T).toarray()),  # items with the same audience
            np.sqrt(((own @ people.T).power(3) @ history).toarray()),  # users of the same taste
            np.log1p((friends @ history).toarray()),
            np.sqrt((_unit_rows(own @ content) @ content.T).toarray()),  # similar attributes
            owned.toarray(),
        ]
        return np.stack(columns, -1, dtype=np.float32)

    return of


def _fit(
    catalogue: Catalogue,
    general: np.ndarray,
    personal: Callable[[np.ndarray], np.ndarray],
    users: int,
) -> np.ndarray:
    generator, features = np.random.default_rng(0), catalogue.features
    pairs, holders = of_split(catalogue.pairs, VALID), features.T.tocsr()
    candidates, targets, rows = [], [], 0
    for user in generator.permutation(np.unique(pairs[:, 0]))[:users]:
        table = np.concatenate([general, personal(np.array([user]))[0]], 1)
        for pair in generator.permutation(pairs[pairs[:, 0] == user, 1:])[:3]:
            first = generator.choice(np.intersect1d(*(features[[v]].indices for v in pair)))
            candidates.append(table[holders[[first]].indices])
            targets.append(table[pair].mean(0))
            rows += len(candidates[-1])
        if rows > _FITTED_ROWS:
            break
    sizes, everyone, wanted = (
        list(map(len, candidates)),
        np.concatenate(candidates),
        np.sum(targets, 0),
    )
    starts = np.cumsum(sizes) - sizes

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The negated log likelihood, with a small L2 penalty, and its gradient."""
        odds = everyone @ weights
        odds -= np.repeat(peaks := np.maximum.reduceat(odds, starts), sizes)
        totals = np.add.reduceat(np.exp(odds), starts)
        chances = np.exp(odds) / np.repeat(totals, sizes)
        value = (np.log(totals) + peaks).sum() - wanted @ weights + 0.05 * weights @ weights
        return value / len(sizes), (chances @ everyone - wanted + 0.1 * weights) / len(sizes)

    return optimize.minimize(loss, np.zeros(len(wanted)), jac=True, method="BFGS", tol=1e-3).x
