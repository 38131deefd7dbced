"""A catalogue's tables from a table of ratings and a table of items with their genres."""

import collections
import dataclasses
import datetime as dt
import math
import numbers
import re
import unicodedata
from pathlib import Path
from typing import Any, Literal

import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.tables import Table, read_table
from openclaw_jax.recommender.data.catalogue import SHARES, SPLITS, in_order, with_splits
from openclaw_jax.recommender.data.reading import LIMIT_MB, find_table

_HEADINGS = {
    "user": ("user", "user_id", "customer_id"),
    "item": ("item", "item_id", "movie_id", "movie", "book_id", "product_id"),
    "rating": ("rating", "score", "stars"),
    "time": ("timestamp", "time", "date"),
    "name": ("name", "title"),
    "attributes": ("genres", "genre", "attributes", "attribute", "tags", "categories"),
}
_BLANK = ("", "na", "n/a", "nan", "null", "\\n")  # as R, pandas and databases write it
_NO_ATTRIBUTE = (*_BLANK, "(no genres listed)")
_LIKED_PART = 0.25  # by default, this top part of the rating scale counts as liking
_FEWEST_LIKED = 0.05  # if a smaller share of ratings is liked, the user must give min_rating


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ratings:
    """How `prepare` reads a table of ratings. The defaults fit MovieLens.

    Attributes:
        items: The table of items. By default, `items` or `movies` beside the ratings.
        user_column: The heading of the users' ids, if it is not a usual one such as userId.
        item_column: The heading of the items' ids. In the table of items, `id` also works.
        rating_column: The heading of the ratings.
        time_column: The heading of the times, which are numbers, or dates like 2017-04-17 05:00.
        name_column: The heading of the items' names.
        attributes_column: The heading of the genres or other attributes.
        separator: What stands between the attributes in one cell. By default, `|`.
        min_rating: The lowest rating that counts as liking. By default, the top quarter of the
            scale counts.
        split: How each user's liked items are split 70/15/15. By default by "time", with the
            latest held out, or at "random" if the table has no times.
    """

    items: PathLike | None = None
    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    name_column: str | None = None
    attributes_column: str | None = None
    separator: str | None = None
    min_rating: float | None = None
    split: Literal["time", "random"] | None = None

    def __post_init__(self) -> None:
        if self.split not in (None, "time", "random"):
            raise unknown("split", self.split, ("time", "random"))
        if self.separator == "":
            raise InputError("separator is empty. Try '|'.")
        least = self.min_rating
        if least is not None and not (isinstance(least, numbers.Real) and math.isfinite(least)):
            raise InputError(f"min_rating must be a number, got {least!r}. Try 4.")


def find_ratings(source: PathLike | None) -> Path | None:
    """The table of ratings that `source` is, or that it holds in place of `interactions`."""
    if source is None or not Path(source).exists():
        return None
    if Path(source).is_file():
        return Path(source)
    return None if find_table(Path(source), "interactions") else find_table(Path(source), "ratings")


def read_ratings(
    path: Path, options: Ratings, encoding: str | None
) -> tuple[dict[str, Table], dict[str, Any]]:
    """The tables of a catalogue, and an account of what was kept and dropped."""
    beside = find_table(path.parent, "items") or find_table(path.parent, "movies")
    if (items_path := options.items or beside) is None:
        raise InputError(
            f"{path} is read as a table of ratings, but there is no items.csv or movies.csv beside "
            "it. Name the table of items and their genres with --items."
        )
    listing = _read(items_path, ("item", "attributes", "name"), options, encoding)
    ratings = _read(path, ("user", "item", "rating", "time"), options, encoding)
    items, tables = _item_tables(listing, options.separator)

    rated = ratings.only([text.casefold() not in _BLANK for text in ratings.cells["rating"]])
    if not rated.rows:
        raise InputError(f"{path} has nothing in its column {ratings.headings['rating']}.")
    values, times = np.array(rated.numbers("rating")), _times(rated, options)
    least = _least_liked(values, options.min_rating, path)
    listed = set(listing.cells["item"])
    reasons = {
        "replaced by the same user's later rating": ~_is_latest(rated, times),
        f"below {least:g}": values < least,
        "of items that are not listed": [item not in listed for item in rated.cells["item"]],
        "of items without attributes": [item not in items for item in rated.cells["item"]],
    }
    kept, dropped = np.ones(len(values), bool), {"blank": len(ratings.rows) - len(rated.rows)}
    for reason, applies in reasons.items():
        dropped[reason] = int((kept & applies).sum())
        kept &= ~np.asarray(applies)
    if not kept.any():
        raise InputError(
            f"None of the liked items in {path} has attributes in {items_path}. "
            "Check that both use the same ids: the first are "
            f"{rated.cells['item'][0][:40]!r} and {listing.cells['item'][0][:40]!r}."
        )

    by_time = times is not None and options.split != "random"
    liked = rated.only(kept.tolist())
    tables["interactions"] = _split(liked, times[kept] if times is not None and by_time else None)
    account = {
        "read": len(ratings.rows),
        "kept": len(liked.rows),
        "dropped": {reason: count for reason, count in dropped.items() if count},
        "scale": [float(values.min()), float(values.max())],
        "min_rating": least,
        "split": "time" if by_time else "random",
        "users_dropped": len(set(ratings.cells["user"]) - set(liked.cells["user"])),
        "items_dropped": len(listed - items),
        "distinct_times": 0 if times is None else len(np.unique(times)),
        "ignored_columns": [*ratings.unused, *listing.unused],
        "some_attributes": tables["attribute_types"].cells["name"][-8:],
    }
    return tables, account


def describe_ratings(account: dict[str, Any]) -> list[str]:
    """What `read_ratings` kept and dropped, in lines for a person."""
    low, high = account["scale"]
    how = "by time, with the latest held out" if account["split"] == "time" else "at random"
    if account["split"] == "time" and account["distinct_times"] < account["read"] / 100:
        how += (
            f". There are only {account['distinct_times']} different times, and ties fall at random"
        )
    ignored = ", ".join(account["ignored_columns"])
    return [
        f"Read {account['read']:,} ratings from {low:g} to {high:g}. Those of "
        f"{account['min_rating']:g} or more count as liking; --min-rating changes that.",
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


def _read(
    path: PathLike, columns: tuple[str, ...], options: Ratings, encoding: str | None
) -> Table:
    """A table whose last column may be absent, unless the user has named it."""
    named = {column: getattr(options, f"{column}_column") for column in columns}
    headings = {column: (name,) if name else _HEADINGS[column] for column, name in named.items()}
    if "attributes" in columns:
        # Here, a column such as `movie` beside `id` holds names.
        usual = sorted((*_HEADINGS["item"], "id"), key=lambda heading: not heading.endswith("id"))
        headings["item"] = (named["item"], "id") if named["item"] else tuple(usual)
    optional = () if named[columns[-1]] else columns[-1:]
    table = read_table(
        path, headings, optional=optional, limit_mb=LIMIT_MB, any_text=True, encoding=encoding
    )
    for column in ("user", "item"):
        if "" in (texts := table.cells.get(column, [])):
            raise table.error(texts.index(""), f"{column} is empty. Fill it in, or remove the row.")
    return table


def _item_tables(listing: Table, separator: str | None) -> tuple[set[str], dict[str, Table]]:
    """The items that have attributes, and the tables about them. Letter case does not count."""
    cells = listing.cells["attributes"]
    counts = {mark: sum(mark in cell for cell in cells) for mark in "|,;/"}
    if separator is None and (mark := max(counts, key=counts.__getitem__)) != "|":
        index = next(index for index, cell in enumerate(cells) if mark in cell)
        raise listing.error(
            index,
            f"{cells[index][:60]!r} may be one attribute or several. Give --separator '{mark}' to "
            "split such cells, or --separator '|' to keep them whole.",
        )
    found = [
        (index, word)
        for index, cell in enumerate(cells)
        for word in _words(cell, separator or "|")
        if word.casefold() not in _NO_ATTRIBUTE
    ]
    spellings = collections.Counter(word for _, word in found)
    names = {word.casefold(): word for word, _ in reversed(spellings.most_common())}
    owners = [listing.cells["item"][index] for index, _ in found]

    def table(rows: list[int], **columns: list[str]) -> Table:
        return Table(listing.path, listing.delimiter, rows, columns)

    items, rows = set(owners), [listing.rows[index] for index, _ in found]
    return items, {
        "items": listing.only([item in items for item in listing.cells["item"]]),
        "item_attributes": table(rows, item=owners, attribute=[w.casefold() for _, w in found]),
        "attribute_types": table(rows[: len(names)], attribute=[*names], name=[*names.values()]),
    }


def _words(cell: str, separator: str) -> list[str]:
    """The attributes in a cell, which may be written as a list in Python or JSON.

    >>> _words("['Sci-Fi', \'Horror\']", ","), _words("'90s | Drama.", "|")
    (['Sci-Fi', 'Horror'], ["'90s", 'Drama'])
    """
    cell, separator = (
        unicodedata.normalize("NFKC", x) for x in (cell.removesuffix("."), separator)
    )
    if cell.startswith("[") and cell.endswith("]"):
        return [word.strip(" '\"") for word in cell[1:-1].split(separator)]
    return [word.strip() for word in cell.split(separator)]


def _times(table: Table, options: Ratings) -> np.ndarray | None:
    """Numbers that rise with the time of each rating; None if there are none, or none is needed."""
    if "time" not in table.cells:
        if options.split == "time":
            raise InputError(
                f"{table.path} has no timestamp to split by. Name the column with --time-column, "
                "or give --split random."
            )
        return None
    try:
        if re.fullmatch(r"[\d\s,]+(\.\d*)?([eE]\+?\d+)?", table.cells["time"][0]):
            return np.array(table.numbers("time"))
        return np.array([_seconds(table, index) for index in range(len(table.rows))])
    except InputError as error:
        if options.split == "random":
            return None
        raise InputError(f"{error} To do without times, give --split random.") from None


def _seconds(table: Table, index: int) -> float:
    try:
        moment = dt.datetime.fromisoformat(text := table.cells["time"][index])
    except ValueError:
        raise table.error(
            index, f"time is {text[:40]!r}. Write it like 2017-04-17 05:00."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp()


def _least_liked(values: np.ndarray, asked: float | None, path: Path) -> float:
    low, high = values.min(), values.max()
    usual = float(values[values >= high - _LIKED_PART * (high - low)].min())
    if asked is not None and asked > high:
        raise InputError(
            f"min_rating is {asked:g}, but the ratings in {path} run from {low:g} to {high:g}. "
            f"Try {usual:g}."
        )
    if asked is None and (values >= usual).mean() < _FEWEST_LIKED:
        raise InputError(
            f"The ratings in {path} run from {low:g} to {high:g}, but hardly any reach {usual:g}. "
            f"Say what counts as liking, as in --min-rating {np.median(values):g}."
        )
    return usual if asked is None else float(asked)


def _is_latest(table: Table, times: np.ndarray | None) -> np.ndarray:
    """Whether each row is its user's latest rating of its item. In a tie, the last row wins."""
    order = range(len(table.rows)) if times is None else np.argsort(times, stable=True).tolist()
    users, items = table.cells["user"], table.cells["item"]
    latest = {(users[index], items[index]): index for index in order}
    return np.isin(np.arange(len(table.rows)), list(latest.values()))


def _split(liked: Table, times: np.ndarray | None) -> Table:
    """The table of interactions. It does not depend on the order of the rows."""
    ids = {column: in_order(liked.cells[column]) for column in ("user", "item")}
    places = {column: {text: n for n, text in enumerate(known)} for column, known in ids.items()}
    edges = np.column_stack([[places[c][text] for text in liked.cells[c]] for c in ids])
    order = np.lexsort(edges.T[::-1])
    rows = with_splits(edges[order], SHARES, None if times is None else times[order])
    columns = zip((*ids, "split"), (*ids.values(), SPLITS), rows.T.tolist(), strict=True)
    cells = {name: [known[n] for n in column] for name, known, column in columns}
    return Table(liked.path, liked.delimiter, [liked.rows[index] for index in order], cells)
