"""A catalogue's tables from a table of ratings and a table of items with their genres."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.tables import Headerless, MissingColumns, Table, as_option, read_table
from openclaw_jax.recommender.data import liking
from openclaw_jax.recommender.data.attributes import attribute_columns, item_tables
from openclaw_jax.recommender.data.options import HEADINGS, Ratings
from openclaw_jax.recommender.data.reading import LIMIT_MB, find_table, naming_options
from openclaw_jax.recommender.data.spelling import respelled

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# MovieLens's older downloads have no headers. They are known by the names of their files.
_RECORD = re.compile(r"^\d+(?P<delimiter>\t|::|\|)", re.MULTILINE)
_MOVIELENS = {
    "u.data": "user,item,rating,timestamp",
    "u.item": "item,title,,,,,Action,Adventure,Animation,Children's,Comedy,Crime,Documentary,Drama,"
    "Fantasy,Film-Noir,Horror,Musical,Mystery,Romance,Sci-Fi,Thriller,War,Western",
    "ratings.dat": "user,item,rating,timestamp",
    "movies.dat": "item,title,genres",
}


def find_ratings(source: PathLike | None) -> Path | None:
    """The table of ratings that `source` is, or that it holds in place of `interactions`."""
    if source is None or not (path := Path(source)).exists():
        return None
    if not path.is_dir():
        return path
    if find_table(path, "interactions"):
        return None
    return find_table(path, "ratings") or find_table(path, "u", ["data"])


def read_ratings(
    path: Path, options: Ratings, encoding: str | None
) -> tuple[dict[str, Table], dict[str, Any], list[str]]:
    """The tables of a catalogue, an account of what was kept and dropped, and further notes."""
    listing = _read_items(options.items or _items_beside(path, options), options, encoding)
    columns = (
        ("user", "item", "time") if options.has_no_ratings else ("user", "item", "rating", "time")
    )
    try:
        ratings = _read(path, columns, ("time",), options, encoding, "")
    except MissingColumns as error:
        hint = " Without ratings, give --rating-column none." * (error.missing == ["rating"])
        raise InputError(f"{naming_options(error)}{hint}") from None
    both, notes = respelled({"items": listing, "ratings": ratings})
    listing, ratings = both["items"], both["ratings"]
    items, tables = item_tables(listing, options.separator)

    judged = liking.judge(ratings, ("user", "item"), options)
    listed, liked_items = set(listing.cells["item"]), judged.liked.cells["item"]
    kept, unlisted = [x in items for x in liked_items], sum(x not in listed for x in liked_items)
    dropped = judged.dropped | {
        "of items that are not listed": unlisted,
        "of items without attributes": kept.count(False) - unlisted,
    }
    if not any(kept):
        raise InputError(
            f"None of the liked items in {path} has attributes in {listing.path}. "
            "Check that both use the same ids: the first are "
            f"{ratings.cells['item'][0][:40]!r} and {listing.cells['item'][0][:40]!r}."
        )
    liked = judged.liked.only(kept)
    times = None if judged.times is None or options.split == "random" else judged.times[kept]
    tables |= {"interactions": liking.split_table(liked, times), "dislikes": judged.disliked}
    account = {
        "read": len(ratings.rows),
        "kept": len(liked.rows),
        "dropped": {reason: count for reason, count in dropped.items() if count},
        "scale": judged.scale and list(judged.scale),
        "min_rating": judged.least,
        "split": "random" if times is None else "time",
        "users_dropped": len(set(ratings.cells["user"]) - set(liked.cells["user"])),
        "items_dropped": len(listed - items),
        "distinct_times": 0 if judged.times is None else len(np.unique(judged.times)),
        "ignored_columns": [*ratings.unused, *listing.unused],
        "some_attributes": tables["attribute_types"].cells["name"][-8:],
    }
    return tables, account, [*ratings.notes, *listing.notes, *notes]


def describe_ratings(account: dict[str, Any]) -> list[str]:
    """What `read_ratings` kept and dropped, in lines for a person."""
    how = "by time, with the latest held out" if account["split"] == "time" else "at random"
    if account["split"] == "time" and account["distinct_times"] < account["kept"] / 100:
        how += (
            f". There are only {account['distinct_times']} different times, and ties fall at random"
        )
    read, ignored = f"Read {account['read']:,}", ", ".join(account["ignored_columns"])
    return [
        "{} ratings from {:g} to {:g}. Those of {:g} or more count as liking; --min-rating changes "
        "that.".format(read, *account["scale"], account["min_rating"])
        if account["scale"]
        else f"{read} rows, which all count as liking.",
        *(f"  Dropped {count:,} {reason}." for reason, count in account["dropped"].items()),
        f"  Kept {account['kept']:,}. Each user's items are split {how}.",
        f"Left out {account['users_dropped']:,} users with nothing kept, and "
        f"{account['items_dropped']:,} items without attributes.",
        f"The commonest attributes: {' | '.join(reversed(account['some_attributes']))}.",
        *(
            [f"Ignored the columns {ignored}. Options such as --name-column use them."]
            if ignored
            else []
        ),
    ]


def _items_beside(path: Path, options: Ratings) -> Path:
    folder, own = path.parent, path if path.suffix.lower() in _WORKBOOKS else None
    beside = find_table(folder, "items") or find_table(folder, "movies")
    found = (own if options.items_sheet else None) or beside or find_table(folder, "u", ["item"])
    if (found := found or own) is None:
        raise InputError(
            f"{path} is read as a table of ratings, but there is no items.csv or movies.csv beside "
            "it. Name the table of items and their genres with --items."
        )
    return found


def _read(
    path: PathLike,
    columns: tuple[str, ...],
    optional: Collection[str],
    options: Ratings,
    encoding: str | None,
    prefix: str,
) -> Table:
    """A table without its totals. A column that the user has named is never optional."""
    named = {column: getattr(options, f"{column}_column") for column in columns}
    headings = {column: (name,) if name else HEADINGS[column] for column, name in named.items()}
    if "user" not in columns:
        # Here, a column such as `movie` beside `id` holds names.
        usual = sorted((*HEADINGS["item"], "id"), key=lambda heading: not heading.endswith("id"))
        headings["item"] = (named["item"], *usual) if named["item"] else tuple(usual)
    known = _MOVIELENS.get(Path(path).name)
    table = read_table(
        path,
        headings,
        optional=[column for column in optional if not named[column]],
        limit_mb=LIMIT_MB,
        any_text=True,
        keep_others=True,
        headerless=Headerless(_RECORD, known) if known else None,
        encoding=encoding,
        sheet=getattr(options, f"{prefix}sheet"),
        header=getattr(options, f"{prefix}header"),
        decimal=options.decimal,
        advice=lambda name, x: as_option(prefix * (name in ("sheet", "header")) + name, x),
    )
    keys = [column for column in ("user", "item") if column in columns]
    table = table.without_totals(keys)
    if not table.rows:
        raise InputError(f"{path} has nothing but totals below its header.")
    for column in keys:
        if "" in (texts := table.cells[column]):
            raise table.error(texts.index(""), f"{column} is empty. Fill it in, or remove the row.")
    return table


def _read_items(path: PathLike, options: Ratings, encoding: str | None) -> Table:
    """The items with their attributes in one column, or else in the columns `others`."""
    try:
        return _read(path, ("item", "attributes", "name"), ("name",), options, encoding, "items_")
    except MissingColumns as error:
        hint = " It takes several, as in colour,brand."
        hint += " Each genre may also have its own column of 0s and 1s."
        hint += " If the items are in another file, name it with --items." * (not options.items)
        refusal = InputError(f"{naming_options(error)}{hint * ('attributes' in error.missing)}")
    try:
        table = _read(path, ("item", "name"), ("name",), options, encoding, "items_")
    except MissingColumns:
        raise refusal from None
    if not (columns := attribute_columns(table, options)):
        raise refusal
    unused = tuple(heading for heading in table.unused if heading not in columns)
    others = {heading: table.others[heading] for heading in columns}
    return dataclasses.replace(table, others=others, unused=unused)
