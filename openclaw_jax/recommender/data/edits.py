"""Reading a catalogue whose tables have been edited since a run was trained on them."""

import dataclasses
import os
import warnings
from pathlib import Path

from openclaw_jax.io.tables import Table
from openclaw_jax.recommender.data.assembly import assemble
from openclaw_jax.recommender.data.catalogue import Catalogue
from openclaw_jax.recommender.data.options import Ratings
from openclaw_jax.recommender.data.reading import read_catalogue, read_tables

_ITEM_COLUMNS = "item", "item_a", "item_b"


def signature(folder: str | None) -> object:
    """A value that changes whenever a file in the folder does."""
    if folder is None:
        return None
    try:
        with os.scandir(folder) as entries:
            found = [(x.name, x.stat()) for x in entries if x.is_file()]
    except OSError as error:  # which reading the folder will explain
        return error.errno
    return sorted((name, x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for name, x in found)


def read_edited(folder: str | None, encoding: str | None) -> Catalogue:
    """Like `read_catalogue`, but an edit of one table need not be repeated in the others.

    An item is removed by deleting it from the table that lists the items, and a user by deleting
    their interactions. A new interaction needs no split.
    """
    if folder is None:
        return read_catalogue(None)
    tables, _ = read_tables(Path(folder), encoding, Ratings())
    listing = tables["items" if "items" in tables and tables["items"].rows else "item_attributes"]
    items, users = set(listing.cells["item"]), set(tables["interactions"].cells["user"])
    for name, table in tables.items():
        named = [table.cells[column] for column in _ITEM_COLUMNS if column in table.cells]
        unlisted = set().union(*named) - items - {""}
        if unlisted and name == "item_attributes":
            warnings.warn(
                f"{listing.path} does not list {len(unlisted):,} item(s) of {table.path}, such as "
                f"{min(unlisted)!r}, so they count as removed.",
                stacklevel=2,
            )
        if unlisted:
            tables[name] = table.only([unlisted.isdisjoint(x) for x in zip(*named, strict=True)])
    if pairs := tables.get("target_pairs"):
        tables["target_pairs"] = pairs.only([user in users for user in pairs.cells["user"]])
    tables["interactions"] = _with_every_split(tables["interactions"])
    return assemble(tables, drop_stale_pairs=True)


def _with_every_split(table: Table) -> Table:
    """An interaction without a split is for training, unless another row gives it one."""
    if all(table.cells.get("split", ())):
        return table
    keys = list(zip(table.cells["user"], table.cells["item"], strict=True))
    splits = table.cells["split"]
    given = {key: split for key, split in zip(keys, splits, strict=True) if split}
    filled = [split or given.get(key, "train") for key, split in zip(keys, splits, strict=True)]
    return dataclasses.replace(table, cells=table.cells | {"split": filled})
