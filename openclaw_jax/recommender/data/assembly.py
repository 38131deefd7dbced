"""Numbering the ids of a catalogue's tables, checking them, and deriving what is absent."""

from collections.abc import Mapping

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.tables import Table
from openclaw_jax.io.text import name_key
from openclaw_jax.recommender.data import catalogue as parts
from openclaw_jax.recommender.data.catalogue import SPLITS, Catalogue, distinct, in_order

COLUMNS = {
    "interactions": ("user", "item", "split"),
    "item_attributes": ("item", "attribute"),
    "items": ("item", "name"),
    "attribute_types": ("attribute", "type", "name"),
    "friends": ("user", "friend"),
    "user_attributes": ("user", "attribute"),
    "target_pairs": ("user", "item_a", "item_b", "split"),
    "dislikes": ("user", "item"),
}
SPLIT_WORDS = {"training": "train", "val": "valid", "validation": "valid", "testing": "test"}
SPLIT_WORDS |= {word: word for word in SPLITS}


def assemble(tables: Mapping[str, Table], *, drop_stale_pairs: bool = False) -> Catalogue:
    """The catalogue of some tables. Dislikes count only of its items.

    A target pair that does not fit the other tables is refused, unless it is to be dropped.
    """
    for name in ("interactions", "item_attributes"):
        if not tables[name].rows:
            raise InputError(f"{tables[name].path} has nothing but totals below its header.")
    dislikes = tables["dislikes"].cells if "dislikes" in tables else {"user": [], "item": []}
    tables = {name: table for name, table in tables.items() if table.rows and name != "dislikes"}

    def ids(*columns: str) -> list[str]:
        cells = (table.cells.get(column, ()) for table in tables.values() for column in columns)
        return in_order(text for column in cells for text in column)

    listing = tables.get("items", tables["item_attributes"])
    users = in_order([*ids("user", "friend"), *filter(None, dislikes["user"])])
    items = in_order(listing.cells["item"])
    attributes = ids("attribute")
    numbers = {
        column: {text: number for number, text in enumerate(known)}
        for columns, known in (
            (("user", "friend"), users),
            (("item", "item_a", "item_b"), items),
            (("attribute",), attributes),
            (("split",), SPLITS),
        )
        for column in columns
    }

    def rows(name: str) -> np.ndarray:
        if name not in tables:
            return np.zeros((0, len(COLUMNS[name])), np.int32)
        present = [c for c in COLUMNS[name] if c in numbers and c in tables[name].cells]
        return np.column_stack([_numbered(tables[name], c, numbers[c], listing) for c in present])

    def described(name: str, column: str, defaults: list[str]) -> list[str]:
        texts = tables[name].cells.get(column, ()) if name in tables else ()
        found: dict[int, str] = {}
        for index, (number, text) in enumerate(zip(rows(name)[:, 0].tolist(), texts, strict=False)):
            first = found.setdefault(number, text) if text else text
            if first != text and name_key(first) != name_key(text):
                raise tables[name].error(
                    index, f"its {column} is {text!r} here, and {found[number]!r} above. Keep one."
                )
        return [found.get(number, default) for number, default in enumerate(defaults)]

    item_attributes = distinct(rows("item_attributes"), 2)
    features = parts.matrix(item_attributes, len(items), len(attributes))
    given = rows("interactions")
    interactions = distinct(given, given.shape[1])
    if given.shape[1] == 2:
        if "target_pairs" in tables:
            raise InputError(
                f"{tables['target_pairs'].path} needs a split column in "
                f"{tables['interactions'].path}. Add one, or remove the pairs to have both derived."
            )
        interactions = parts.with_splits(interactions, parts.SHARES)
    else:
        _check_one_split_each(tables["interactions"], given)
        if not (interactions[:, 2] == parts.VALID).any() and len(
            own := parts.of_split(interactions, parts.TRAIN)
        ):
            held_out = interactions[interactions[:, 2] == parts.TEST]
            interactions = distinct(
                np.concatenate([parts.with_splits(own, (0.8, 0.2)), held_out]), 3
            )
    pairs = parts.derived_pairs(interactions, features)
    if "target_pairs" in tables:
        own = rows("target_pairs")
        stale = _stale_pairs(own, features, interactions)
        for problem, is_stale in stale.items():
            if is_stale.any() and not drop_stale_pairs:
                raise tables["target_pairs"].error(int(is_stale.argmax()), problem)
        own = own[~np.any(list(stale.values()), 0)]
        pairs = distinct(np.concatenate([own, pairs[~np.isin(pairs[:, 3], own[:, 3])]]), 4)
    for split, word in enumerate(SPLITS):
        if not len(parts.of_split(pairs if split else interactions, split)):
            raise InputError(
                f"{tables['interactions'].path} leaves nothing for the {word} split. Each of "
                "train, valid and test needs items with attributes. Add some, "
                "or drop any split column."
            )
    kinds, friends = described("attribute_types", "type", [""] * len(attributes)), rows("friends")
    kind_numbers = {kind: number for number, kind in enumerate(in_order(kinds))}
    disliked = [
        (numbers["user"][user], numbers["item"][item])
        for user, item in zip(dislikes["user"], dislikes["item"], strict=True)
        if user in numbers["user"] and item in numbers["item"]
    ]
    return Catalogue(
        users,
        items,
        attributes,
        described("items", "name", items),
        described("attribute_types", "name", attributes),
        list(kind_numbers),
        np.array([kind_numbers[kind] for kind in kinds], np.int32),
        interactions,
        item_attributes,
        distinct([friends, friends[:, ::-1]], 2),
        distinct(rows("user_attributes"), 2),
        pairs,
        distinct(disliked, 2),
    )


def _numbered(table: Table, column: str, known: dict[str, int], listing: Table) -> np.ndarray:
    texts = table.cells[column]
    if column == "split":
        texts = [SPLIT_WORDS.get(text.lower(), text.lower()) for text in texts]
    numbers = np.array([known.get(text, -1) if text else -1 for text in texts], np.int32)
    for index in np.flatnonzero(numbers < 0)[:1].tolist():
        text = texts[index][:60]
        if not text:
            raise table.error(index, f"{column} is empty. Fill it in, or remove the row.")
        if column == "split":
            raise table.error(index, f"split is {text!r}. It must be train, valid or test.")
        raise table.error(
            index, f"the item {text!r} is unknown. Add it to {listing.path}, or remove the row."
        )
    return numbers


def _stale_pairs(
    pairs: np.ndarray, features: parts.sparse.csr_array, interactions: np.ndarray
) -> dict[str, np.ndarray]:
    """Each thing that can be wrong with a target pair, and the pairs of which it is true."""
    shared = features[pairs[:, 1]].multiply(features[pairs[:, 2]]).sum(1)
    trained = set(map(tuple, parts.of_split(interactions, parts.TRAIN).tolist()))
    is_trained = [bool({(user, a), (user, b)} & trained) for user, a, b, _ in pairs.tolist()]
    return {
        "the two items share no attribute. Name one item twice instead.": shared == 0,
        "split is 'train'. A pair must be in valid or test.": pairs[:, 3] == parts.TRAIN,
        "a target is among the user's training items. Remove the pair.": np.array(is_trained),
    }


def _check_one_split_each(table: Table, interactions: np.ndarray) -> None:
    _, first, same = np.unique(interactions[:, :2], axis=0, return_index=True, return_inverse=True)
    for index in np.flatnonzero(interactions[first[same], 2] != interactions[:, 2])[:1].tolist():
        other = table.rows[first[same[index]]]
        raise table.error(index, f"row {other} puts this user and item in another split. Keep one.")
