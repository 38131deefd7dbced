"""How likely each item is to be a user's target, before any question is asked.

The log odds are linear in a few features of the training split. Their weights are fitted to the
validation pairs, by maximum likelihood among the items that a conversation would start with.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from openclaw_jax.recommender.data.catalogue import VALID, Catalogue, matrix, of_split, row_of

_KEPT = 768  # items per user whose personal part is stored
_FITTED_USERS = 1000  # the most users on whom the weights are fitted
_FEWER_USERS = 300  # the same, while a person waits for the result
_FITTED_ROWS = 2_000_000  # no further user is added once there are so many candidates
_BLOCK_NUMBERS = 2**21  # users × items whose features are in memory at once
_GENERAL = 4  # features that do not depend on the user
_NAMED = 3  # the liked items that a new user is taken to name, when the weights are fitted


class Prior(NamedTuple):
    """The log odds of item v for user u are `general[v]`, plus `boosts[u]` at `boosted[u]`."""

    general: np.ndarray  # [items]
    boosted: np.ndarray  # [users + 1, kept] int32; the last row is for a new user
    boosts: np.ndarray  # [users + 1, kept]


def fit_prior(catalogue: Catalogue) -> Prior:
    """Fit the weights, and keep for each user the items that their own taste moves most."""
    (users, items), odds = catalogue.history.shape, Odds(catalogue)
    kept = min(_KEPT, items)
    boosted = np.tile(np.arange(kept, dtype=np.int32), (users + 1, 1))
    boosts = np.zeros(boosted.shape, np.float32)
    for some in _blocks(np.arange(users), items):
        own = odds.personal(some)
        boosted[some] = np.argpartition(-np.abs(own), kept - 1, 1)[:, :kept]
        boosts[some] = np.take_along_axis(own, boosted[some], 1)
    return Prior(odds.general, boosted, boosts)


class Odds:
    """The log odds `[items]` for one person at a time.

    Args:
        for_people: Draw on all of the interactions, as nothing needs to be held out. The weights
            are fitted on fewer users, since somebody waits for them.
    """

    def __init__(self, catalogue: Catalogue, *, for_people: bool = False) -> None:
        self._catalogue, self._users = catalogue, _FEWER_USERS if for_people else _FITTED_USERS
        self._fitted = self._used = _Features(catalogue, catalogue.history)
        if for_people:
            everything = matrix(catalogue.interactions[:, :2], *catalogue.history.shape)
            self._used = _Features(catalogue, everything)

    @functools.cached_property
    def general(self) -> np.ndarray:
        """The part of a known user's odds that all users share."""
        return (self._used.general @ self._known[:_GENERAL]).astype(np.float32)

    def personal(self, users: np.ndarray) -> np.ndarray:
        """`[users, items]`: the other part."""
        odds = self._used.of_users(users) @ self._known[_GENERAL:]
        return odds - np.median(odds, 1, keepdims=True)

    @functools.cached_property
    def newcomer(self) -> np.ndarray:
        """The odds for somebody without a history.

        They need weights of their own. For a known user, the personal features explain much of an
        item's popularity, so `general` alone ranks items worse than popularity does.
        """
        # The number of attributes added nothing on two catalogues.
        fitted, used = (x.general[:, :2] for x in (self._fitted, self._used))

        def nothing(users: np.ndarray) -> np.ndarray:
            return np.zeros((len(users), len(fitted), 0))

        return (used @ _fit(self._catalogue, fitted, nothing, self._users)).astype(np.float32)

    def of_liked(self, liked: Sequence[int]) -> np.ndarray:
        """The odds for somebody of whom only a few liked items are known."""
        own = self._used.of_newcomers([np.unique(liked)])[0]
        return (np.concatenate([self._used.general, own], 1) @ self._liking).astype(np.float32)

    @functools.cached_property
    def _known(self) -> np.ndarray:
        return _fit(self._catalogue, self._fitted.general, self._fitted.of_users, self._users)

    @functools.cached_property
    def _liking(self) -> np.ndarray:
        generator, history = np.random.default_rng(0), self._fitted.history

        def as_newcomers(users: np.ndarray) -> np.ndarray:
            """Known users' features, if they named only a few of their items."""
            named = [generator.permutation(row_of(history, x))[:_NAMED] for x in users]
            return self._fitted.of_newcomers(named, owned=history[users])

        return _fit(self._catalogue, self._fitted.general, as_newcomers, _FEWER_USERS)


class _Features:
    """What one history tells of the items: `general`, and `[people, items, features]`."""

    def __init__(self, catalogue: Catalogue, history: sparse.csr_array) -> None:
        features, users = catalogue.features, history.shape[0]
        plays, tags = history.sum(0), np.log1p(features.sum(1))
        self.general = np.stack([np.log1p(plays), plays == 0, tags, tags**2 / 4], -1)
        rarity = np.log(features.shape[0] / np.maximum(features.sum(0), 1)).astype(np.float32)
        self.history, self._friends = history, matrix(catalogue.friends, users, users)
        self._content = _unit_rows(features @ sparse.diags_array(rarity))
        self._audiences = _unit_rows(history.T.tocsr())
        self._transposed = [
            x.T.tocsr() for x in (self._audiences, _unit_rows(history), self._content)
        ]

    def of_users(self, users: np.ndarray) -> np.ndarray:
        return self._of(self.history[users], self._friends[users], self.history[users])

    def of_newcomers(
        self, liked: list[np.ndarray], owned: sparse.csr_array | None = None
    ) -> np.ndarray:
        people = np.repeat(np.arange(len(liked)), list(map(len, liked)))
        users, items = self.history.shape
        rows = matrix(np.column_stack([people, np.concatenate(liked)]), len(liked), items)
        nobody = sparse.csr_array((len(liked), users), dtype=np.float32)
        return self._of(rows, nobody, rows if owned is None else owned)

    def _of(
        self, liked: sparse.csr_array, friends: sparse.csr_array, owned: sparse.csr_array
    ) -> np.ndarray:
        own, (audiences, people, content) = _unit_rows(liked), self._transposed
        columns = [
            np.sqrt((own @ self._audiences @ audiences).toarray()),  # items with the same audience
            np.sqrt(((own @ people).power(3) @ self.history).toarray()),  # users of the same taste
            np.log1p((friends @ self.history).toarray()),
            np.sqrt((_unit_rows(own @ self._content) @ content).toarray()),  # similar attributes
            owned.toarray(),
        ]
        return np.stack(columns, -1, dtype=np.float32)


def _unit_rows(x: sparse.csr_array) -> sparse.csr_array:
    return (sparse.diags_array((x.power(2).sum(1) + 1e-12) ** -0.5) @ x).tocsr()


def _blocks(users: np.ndarray, items: int) -> Iterator[np.ndarray]:
    """So many users at a time that their features fit in memory."""
    size = max(1, _BLOCK_NUMBERS // items)
    return (users[first : first + size] for first in range(0, len(users), size))


def _fit(
    catalogue: Catalogue,
    general: np.ndarray,
    personal: Callable[[np.ndarray], np.ndarray],
    users: int,
) -> np.ndarray:
    generator, features = np.random.default_rng(0), catalogue.features
    pairs, holders = of_split(catalogue.pairs, VALID), features.T.tocsr()
    candidates, targets, rows = [], [], 0
    chosen = generator.permutation(np.unique(pairs[:, 0]))[:users]
    tables = itertools.chain.from_iterable(map(personal, _blocks(chosen, len(general))))
    for user, own in zip(chosen, tables, strict=True):
        table = np.concatenate([general, own], 1)
        for pair in generator.permutation(pairs[pairs[:, 0] == user, 1:])[:3]:
            shared = np.intersect1d(row_of(features, pair[0]), row_of(features, pair[1]))
            first = generator.choice(shared)
            candidates.append(table[row_of(holders, first)])
            targets.append(table[pair].mean(0))
            rows += len(candidates[-1])
        if rows > _FITTED_ROWS:
            break
    sizes, wanted = list(map(len, candidates)), np.sum(targets, 0)
    everyone = np.concatenate(candidates, dtype=float)
    starts = np.cumsum(sizes) - sizes

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The negated log likelihood, with a small L2 penalty, and its gradient."""
        odds = everyone @ weights
        odds -= np.repeat(peaks := np.maximum.reduceat(odds, starts), sizes)
        totals = np.add.reduceat(chances := np.exp(odds), starts)
        chances /= np.repeat(totals, sizes)
        value = (np.log(totals) + peaks).sum() - wanted @ weights + 0.05 * weights @ weights
        return value / len(sizes), (chances @ everyone - wanted + 0.1 * weights) / len(sizes)

    return optimize.minimize(loss, np.zeros(len(wanted)), jac=True, method="BFGS", tol=1e-3).x
