"""A catalogue: users, items and attributes by number, and the relations between them."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable

import numpy as np
from scipy import sparse

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
SHARES = (0.7, 0.15, 0.15)  # of each user's items, where the tables have no splits


@dataclasses.dataclass(frozen=True, eq=False)
class Catalogue:
    """Users, items and attributes are numbered by id. Relations are sorted, distinct int32 rows."""

    users: list[str]
    items: list[str]
    attributes: list[str]
    item_names: list[str]
    attribute_names: list[str]
    type_names: list[str]
    types: np.ndarray  # [attributes]
    interactions: np.ndarray  # user, item, split
    item_attributes: np.ndarray  # item, attribute
    friends: np.ndarray  # user, friend, in both directions
    user_attributes: np.ndarray  # user, attribute
    pairs: np.ndarray  # user, item, item, split
    dislikes: np.ndarray  # user, item; only conversations with people use them

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the ids and relations, which ignores names, dislikes and layout."""
        digest = hashlib.sha256(json.dumps([self.users, self.items, self.attributes]).encode())
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray) and field.name != "dislikes":
                digest.update(np.append(value.shape, value).astype("<i4").tobytes())
        return digest.hexdigest()[:16]

    @functools.cached_property
    def features(self) -> sparse.csr_array:
        """Which attributes each item has."""
        return matrix(self.item_attributes, len(self.items), len(self.attributes))

    @functools.cached_property
    def history(self) -> sparse.csr_array:
        """Which items each user has in the training split."""
        return matrix(of_split(self.interactions, TRAIN), len(self.users), len(self.items))

    def backed_user_attributes(self) -> np.ndarray:
        """The users' attributes that one of their training items has too.

        The others may stem from held-out items, and so give the answer away.
        """
        if not len(self.user_attributes):
            return self.user_attributes
        return self.user_attributes[(self.history @ self.features)[*self.user_attributes.T] > 0]


def in_order(ids: Iterable[str]) -> list[str]:
    """Distinct ids, whole numbers first and by value.

    >>> in_order(["b", "10", "9", "b"])
    ['9', '10', 'b']
    """
    return sorted(set(ids), key=lambda x: (0, len(x), x) if x.isdecimal() else (1, 0, x))


def distinct(rows: object, columns: int) -> np.ndarray:
    """Rows of numbers, sorted and without repeats."""
    return np.unique(np.array(rows, np.int32).reshape(-1, columns), axis=0)


def of_split(rows: np.ndarray, split: int) -> np.ndarray:
    """The rows of one split, without that column."""
    return rows[rows[:, -1] == split, :-1]


def matrix(edges: np.ndarray, rows: int, columns: int) -> sparse.csr_array:
    """Edges as a sparse matrix of ones."""
    return sparse.csr_array((np.ones(len(edges), np.float32), tuple(edges.T)), (rows, columns))


def row_of(edges: sparse.csr_array, row: int) -> np.ndarray:
    """The columns that one row of a matrix has."""
    return edges.indices[edges.indptr[row] : edges.indptr[row + 1]]


def starts_of(groups: np.ndarray, count: int) -> np.ndarray:
    """`[count + 1]`: where each group begins in a sorted column."""
    return np.searchsorted(groups, np.arange(count + 1)).astype(np.int32)


def with_splits(
    edges: np.ndarray, shares: tuple[float, ...], times: np.ndarray | None = None
) -> np.ndarray:
    """Split each user's items in these shares, in the order of `times` or else at random.

    The edges are sorted by user. The counts are rounded at random.
    """
    generator, users = np.random.default_rng(0), edges[:, 0]
    counts, starts = np.bincount(users), starts_of(users, users.max() + 1)
    keys = [generator.random(len(edges)), *([] if times is None else [times]), users]
    place = np.empty(len(edges))
    place[np.lexsort(keys)] = np.arange(len(edges)) - starts[users]
    share = (place + generator.random(len(counts))[users]) / counts[users]
    split = np.digitize(share, np.cumsum(shares[:-1]))
    return distinct(np.column_stack([edges, split]), 3)


def derived_pairs(interactions: np.ndarray, features: sparse.csr_array) -> np.ndarray:
    """Pair each held-out item with an item of the same user and split that shares an attribute.

    An item may be paired with itself. One without attributes cannot be asked for, and gets no pair.
    """
    generator, pairs = np.random.default_rng(0), []
    usable = interactions[np.diff(features.indptr)[interactions[:, 1]] > 0]
    for split in (VALID, TEST):
        edges = of_split(usable, split)
        for own in np.split(edges, np.flatnonzero(np.diff(edges[:, 0])) + 1):
            held = features[own[:, 1]]
            shared = (held @ held.T).tocsr()
            shared.sort_indices()
            other = shared.indices[generator.integers(shared.indptr[:-1], shared.indptr[1:])]
            pairs.append(np.column_stack([own, own[other, 1], np.full(len(own), split)]))
    return distinct(np.concatenate(pairs), 4)
