"""Writing a catalogue as complete tables, also from ratings or the HetRec Last.fm download."""

import dataclasses
import gzip
import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io import folders, guard
from openclaw_jax.io.files import PathLike, csv_text, spreadsheet_text
from openclaw_jax.io.tables import Table, read_table
from openclaw_jax.recommender.data import reading
from openclaw_jax.recommender.data.assembly import COLUMNS, assemble
from openclaw_jax.recommender.data.catalogue import SPLITS, Catalogue
from openclaw_jax.recommender.data.demo import demo_tables
from openclaw_jax.recommender.data.options import Ratings
from openclaw_jax.recommender.data.ratings import (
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
# Each file of a catalogue, and how it begins.
_FILES = {f"{name}.csv.gz": f"{','.join(columns)}\n" for name, columns in COLUMNS.items()}
_FILES[reading.MARKER] = '{\n  "format_version": '


def prepare(
    source: PathLike | None,
    out: PathLike,
    *,
    encoding: str | None = None,
    ratings: Ratings | None = None,
    update: bool = False,
) -> dict[str, Any]:
    """Write a catalogue with its splits and target pairs, and return its counts.

    Args:
        source: A folder of tables, a table of ratings or its folder, the unpacked HetRec 2011
            Last.fm download, or None for the built-in catalogue. The download's artists that lack
            a tag or a name are left out.
        out: A new or empty folder. After a kill, the same call finishes it.
        encoding: The tables' encoding, such as "cp1250", if it is not recognised.
        ratings: How to read the tables. The result's "ratings" and "notes" say what was dropped.
        update: Replace the catalogue that an earlier call wrote to `out`. If the source cannot be
            read, that one stays as it is.
    """
    out, ratings = Path(out), Ratings() if ratings is None else ratings
    if not isinstance(ratings, Ratings):
        raise InputError(f"ratings is {ratings!r}. Try recommender.Ratings(min_rating=4).")
    if source is not None and not os.path.exists(source):
        raise InputError(
            f"{source} does not exist. Name a folder of tables, or a table of ratings."
        )
    if source is None or _is_hetrec(source):
        every = [field.name for field in dataclasses.fields(ratings)]
        why = f"{source or 'the built-in catalogue'} is read in one way only."
        ratings.refuse(every, f"{why} Name a table of ratings as the source.")

    def check_free() -> None:
        if folders.contents(out):
            advice = ", or give --update to replace its catalogue" * (out / reading.MARKER).exists()
            raise InputError(f"{out} is not empty. Name a new folder{advice}.")

    with folders.hold(out):
        plan = {"kind": "catalogue", "source": None if source is None else os.path.abspath(source)}
        if update and (out / reading.MARKER).exists():
            if source is not None and os.path.samefile(source, out):
                raise InputError(f"{out} is the source too. Name the ratings that it was made of.")
            try:
                guard.check_replaceable(*(out / name for name in _FILES))
            except InputError:
                raise InputError(
                    f"{out} was edited after it was prepared, so it is not replaced. Make those "
                    "edits in the source too, and prepare a new folder."
                ) from None
            catalogue, more = _read(source, encoding, ratings)
            folders.begin(out, plan)
            return _write(catalogue, out, more)
        if folders.is_planned(out, plan):
            _claim(out)
        folders.begin(out, plan, check_free)
        guard.claim(out, list(_FILES), adopt=False)
        catalogue, more = _read(source, encoding, ratings)
        return _write(catalogue, out, more)


def _claim(out: Path) -> None:
    """Take over what an earlier call left, which has no list of files if version 0.2 made it."""
    ours = [name for name, beginning in _FILES.items() if _begins(out / name, beginning)]
    guard.check_replaceable(*(out / name for name in _FILES if name not in ours))
    guard.claim(out, ours, adopt=True)


def _begins(path: Path, beginning: str) -> bool:
    """Whether a file begins as ours do. Unlike most, our gzip files hold no date."""
    try:
        with open(path, "rb") as file:
            content = file.read(4096)
        if path.suffix == ".gz":
            content = (
                zlib.decompressobj(31).decompress(content) if content[3:8] == bytes(5) else b""
            )
    except (OSError, zlib.error):
        return False
    return content.startswith(beginning.encode())


def _is_hetrec(source: PathLike) -> bool:
    return Path(source, _HETREC["interactions"][0]).exists()


def describe_catalogue(facts: dict[str, Any], out: PathLike) -> str:
    """The result of `prepare`, as text for a person."""
    counts = ", ".join(f"{n:,} {name}" for name, n in facts.items() if isinstance(n, int))
    lines = describe_ratings(facts["ratings"]) if "ratings" in facts else []
    lines += [*facts.get("notes", ()), f"Wrote {counts} to {out}."]
    if lost := facts.get("left_out"):
        lines += [
            f"Left out {lost['items']:,} artists without a tag, and their "
            f"{lost['interactions']:,} interactions.",
            facts["credit"],
        ]
    return "\n".join(lines)


def _read(
    source: PathLike | None, encoding: str | None, ratings: Ratings
) -> tuple[Catalogue, dict[str, Any]]:
    """The catalogue, and what its marker says about how it was read."""
    more: dict[str, Any] = {}
    notes: list[str] = []
    if source is None:
        tables = demo_tables()
    elif _is_hetrec(source):
        tables, left_out = _hetrec_tables(Path(source))
        more = {"left_out": left_out, "credit": CREDIT}
    elif path := find_ratings(source):
        tables, more["ratings"], notes = read_ratings(path, ratings, encoding)
    else:
        tables, notes = reading.read_tables(Path(source), encoding, ratings, mend=True)
    return assemble(tables), more | ({"notes": notes} if notes else {})


def _write(catalogue: Catalogue, out: Path, more: dict[str, Any]) -> dict[str, Any]:
    for name, rows in _rows(catalogue).items():
        text = csv_text([COLUMNS[name], *(map(spreadsheet_text, row) for row in rows)])
        guard.write_file(out / f"{name}.csv.gz", gzip.compress(text.encode(), mtime=0))
    counted = ("users", "items", "attributes", "interactions", "pairs")
    facts = {name: len(getattr(catalogue, name)) for name in counted} | more
    marker = json.dumps({"format_version": reading.FORMAT_VERSION, **facts}, indent=2)
    guard.write_file(out / reading.MARKER, f"{marker}\n".encode())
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
        "dislikes": named(c.dislikes, c.users, c.items),
    }
