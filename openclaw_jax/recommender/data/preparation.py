"""Writing a catalogue as complete tables, also from ratings or the HetRec Last.fm download."""

import gzip
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io import folders
from openclaw_jax.io.files import PathLike, csv_text, spreadsheet_text, write_atomically
from openclaw_jax.io.tables import Table, read_table
from openclaw_jax.recommender.data import reading
from openclaw_jax.recommender.data.catalogue import SPLITS, Catalogue
from openclaw_jax.recommender.data.ratings import (
    Ratings,
    describe_ratings,
    find_ratings,
    read_ratings,
)

CREDIT = (
    "The data is from Last.fm (https://www.last.fm), for non-commercial use only. Cite Last.fm, "
    "and Cantador, Brusilovsky and Kuflik, HetRec 2011."
)
_HETREC = {
    "interactions": ("user_artists.dat", {"user": "userID", "item": "artistID"}),
    "item_attributes": ("user_taggedartists.dat", {"item": "artistID", "attribute": "tagID"}),
    "items": ("artists.dat", {"item": "id", "name": "name"}),
    "attribute_types": ("tags.dat", {"attribute": "tagID", "name": "tagValue"}),
    "friends": ("user_friends.dat", {"user": "userID", "friend": "friendID"}),
}


def prepare(
    source: PathLike | None,
    out: PathLike,
    *,
    encoding: str | None = None,
    ratings: Ratings | None = None,
) -> dict[str, Any]:
    """Write a catalogue with its splits and target pairs, and return its counts.

    Args:
        source: A folder of tables, a table of ratings or its folder, the unpacked HetRec 2011
            Last.fm download, or None for the built-in catalogue. The download's artists that lack
            a tag or a name are left out.
        out: A new or empty folder. After a kill, the same call finishes it.
        encoding: The tables' encoding, such as "cp1251", unless it is UTF-8, UTF-16 or
            Windows-1252.
        ratings: How to read a table of ratings. The result's "ratings" says what was dropped.
    """
    out, ratings = Path(out), Ratings() if ratings is None else ratings
    if not isinstance(ratings, Ratings):
        raise InputError(f"ratings is {ratings!r}. Try recommender.Ratings(min_rating=4).")
    if source is not None and not os.path.exists(source):
        raise InputError(
            f"{source} does not exist. Name a folder of tables, or a table of ratings."
        )
    if ratings != Ratings() and find_ratings(source) is None:
        raise InputError(
            f"The options for ratings need a table of ratings, which {source or 'no source'} is "
            "not. Name that file as the source."
        )

    def check_free() -> None:
        if folders.contents(out):
            raise InputError(f"{out} is not empty. Name a new folder.")

    with folders.hold(out):
        plan = {"kind": "catalogue", "source": None if source is None else os.path.abspath(source)}
        folders.begin(out, plan, check_free)
        return _write(source, out, encoding, ratings)


def describe_catalogue(facts: dict[str, Any], out: PathLike) -> str:
    """The result of `prepare`, as text for a person."""
    counts = ", ".join(f"{n:,} {name}" for name, n in facts.items() if isinstance(n, int))
    lines = describe_ratings(facts["ratings"]) if "ratings" in facts else []
    lines += [f"Wrote {counts} to {out}."]
    if lost := facts.get("left_out"):
        lines += [
            f"Left out {lost['items']:,} artists without a tag, and their "
            f"{lost['interactions']:,} interactions.",
            facts["credit"],
        ]
    return "\n".join(lines)


def _write(
    source: PathLike | None, out: Path, encoding: str | None, ratings: Ratings
) -> dict[str, Any]:
    notes: dict[str, Any] = {}
    if source is not None and Path(source, _HETREC["interactions"][0]).exists():
        tables, left_out = _hetrec_tables(Path(source))
        catalogue, notes = reading.assemble(tables), {"left_out": left_out, "credit": CREDIT}
    elif path := find_ratings(source):
        tables, account = read_ratings(path, ratings, encoding)
        catalogue, notes = reading.assemble(tables), {"ratings": account}
    else:
        catalogue = reading.read_catalogue(source, encoding)
    for name, rows in _rows(catalogue).items():
        text = csv_text([reading.COLUMNS[name], *(map(spreadsheet_text, row) for row in rows)])
        write_atomically(out / f"{name}.csv.gz", gzip.compress(text.encode(), mtime=0))
    counted = ("users", "items", "attributes", "interactions", "pairs")
    facts = {name: len(getattr(catalogue, name)) for name in counted} | notes
    marker = json.dumps({"format_version": reading.FORMAT_VERSION, **facts}, indent=2)
    write_atomically(out / reading.MARKER, f"{marker}\n".encode())
    return facts


def _hetrec_tables(folder: Path) -> tuple[dict[str, Table], dict[str, int]]:
    whole = {
        name: read_table(
            folder / file, {k: (v,) for k, v in columns.items()}, limit_mb=reading.LIMIT_MB
        )
        for name, (file, columns) in _HETREC.items()
    }
    usable = set(whole["items"].cells["item"]) & set(whole["item_attributes"].cells["item"])
    tables = {
        name: table.only([item in usable for item in table.cells["item"]])
        if "item" in table.cells
        else table
        for name, table in whole.items()
    }
    lost = {name: len(whole[name].rows) - len(tables[name].rows) for name in whole}
    return tables, {name: lost[name] for name in ("items", "interactions")}


def _rows(c: Catalogue) -> dict[str, Iterable[Iterable[str]]]:
    def named(rows: np.ndarray, *ids: Any) -> Iterable[Iterable[str]]:
        return ([known[n] for known, n in zip(ids, row, strict=True)] for row in rows.tolist())

    return {
        "interactions": named(c.interactions, c.users, c.items, SPLITS),
        "item_attributes": named(c.item_attributes, c.items, c.attributes),
        "items": zip(c.items, c.item_names, strict=True),
        "attribute_types": zip(
            c.attributes, (c.type_names[t] for t in c.types), c.attribute_names, strict=True
        ),
        "friends": named(c.friends, c.users, c.users),
        "user_attributes": named(c.user_attributes, c.users, c.attributes),
        "target_pairs": named(c.pairs, c.users, c.items, c.items, SPLITS),
    }
