"""Which rows of a table count as liking, and how the liked ones are split."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.tables import Table, heading_key
from openclaw_jax.recommender.data.catalogue import SHARES, SPLITS, in_order, with_splits
from openclaw_jax.recommender.data.options import BLANK, Ratings
from openclaw_jax.recommender.data.times import read_times

_LIKED_PART = 0.25  # by default, this top part of the rating scale counts as liking
_FEWEST_LIKED = 0.05  # if a smaller share of ratings is liked, the user must give min_rating
_WORDS = dict.fromkeys(("yes", "y", "true", "t", "like", "liked", "up", "👍"), 1.0)
_WORDS |= dict.fromkeys(("no", "n", "false", "f", "dislike", "disliked", "down", "👎"), 0.0)
_RATING = re.compile(r"rating|score|stars|^liked?$")
_NO_RATING = re.compile(
    r"avg|average|mean|count|num|total|date|time|(ed|ing)at$|id$|plays|views|visits|quantity|qty"
    r"|price|amount|weight|hour|day|month|fold|rank|position"
)
_SCALE = re.compile(r"(/ ?\d+|out of \d+( stars)?|stars?|%)$")  # as in 4/5
_SMALL_NUMBER = re.compile(r"-?(\d([.,]\d+)?|10([.,]0+)?)")


class Judged(NamedTuple):
    """A table's rows, by what their ratings say."""

    liked: Table
    disliked: Table
    times: np.ndarray | None  # of the liked rows
    scale: tuple[float, float] | None  # the lowest and the highest rating, if there are ratings
    least: float | None  # the lowest that counts as liking
    dropped: dict[str, int]  # by reason


def judge(table: Table, keys: Sequence[str], options: Ratings) -> Judged:
    """Apply the threshold to the latest rating of each thing, which the columns `keys` name."""
    if "rating" not in table.cells:
        times = read_times(table, options)
        latest = _is_latest(table, keys, times)
        times = None if times is None else times[latest]
        nothing, repeats = table.only([False] * len(latest)), int((~latest).sum())
        return Judged(table.only(latest.tolist()), nothing, times, None, None, {"repeats": repeats})
    rated = table.only([text.casefold() not in (*BLANK, "-") for text in table.cells["rating"]])
    if not rated.rows:
        raise InputError(
            f"{table.path} has nothing in its column {table.headings['rating']}. If every row "
            f"counts as liking, give {table.advice('rating_column', 'none')}."
        )
    values = _values(rated)
    if (mark := _mark_of_unrated(values)) is not None:
        rated, values = rated.only((values != mark).tolist()), values[values != mark]
    times = read_times(rated, options)
    least, latest = _least_liked(rated, values, options.min_rating), _is_latest(rated, keys, times)
    liked, disliked = latest & (values >= least), latest & (values < least)
    dropped = {
        "blank" if mark is None else f"blank or marked {mark:g}": len(table.rows) - len(rated.rows),
        "replaced by the same user's later rating": int((~latest).sum()),
        f"below {least:g}": int(disliked.sum()),
    }
    return Judged(
        rated.only(liked.tolist()),
        rated.only(disliked.tolist()),
        None if times is None else times[liked],
        (float(values.min()), float(values.max())),
        least,
        dropped,
    )


def rating_heading(table: Table) -> str | None:
    """Which of a table's other columns holds ratings. Refuses to guess from the values alone."""
    keys = {heading: heading_key(heading) for heading in table.others}
    possible = [heading for heading, key in keys.items() if not _NO_RATING.search(key)]
    named = [heading for heading in possible if keys[heading] == "rating"]
    named = named or [heading for heading in possible if _RATING.search(keys[heading])]
    if len(named) == 1:
        return named[0]
    for heading in named or possible:
        cells = {cell.casefold() for cell in set(table.others[heading])}.difference(BLANK)
        is_scale = cells <= _WORDS.keys() or all(map(_SMALL_NUMBER.fullmatch, cells))
        if named or (len(cells) > 1 and is_scale):
            raise InputError(
                f"The column {heading} of {table.path} may hold ratings. If it does, give "
                f"{table.advice('rating_column', heading)}. If every row counts as liking, name "
                "the column none."
            )
    return None


def with_column(table: Table, name: str, heading: str) -> Table:
    """The table with one of its other columns among the wanted ones."""
    return dataclasses.replace(
        table,
        cells=table.cells | {name: table.others[heading]},
        headings=table.headings | {name: heading},
        others={text: column for text, column in table.others.items() if text != heading},
        unused=tuple(text for text in table.unused if text != heading),
    )


def split_table(liked: Table, times: np.ndarray | None) -> Table:
    """The table of interactions, with splits. It does not depend on the order of the rows."""
    ids = {column: in_order(liked.cells[column]) for column in ("user", "item")}
    places = {column: {text: n for n, text in enumerate(known)} for column, known in ids.items()}
    edges = np.column_stack([[places[c][text] for text in liked.cells[c]] for c in ids])
    order = np.lexsort(edges.T[::-1])
    rows = with_splits(edges[order], SHARES, None if times is None else times[order])
    columns = zip((*ids, "split"), (*ids.values(), SPLITS), rows.T.tolist(), strict=True)
    cells = {name: [known[n] for n in column] for name, known, column in columns}
    return dataclasses.replace(
        liked, rows=[liked.rows[index] for index in order], cells=cells, others={}
    )


def _values(table: Table) -> np.ndarray:
    texts = table.cells["rating"]
    if all(text.casefold() in _WORDS for text in set(texts)):
        return np.array([_WORDS[text.casefold()] for text in texts])
    scales = {found and found[0].replace(" ", "") for found in map(_SCALE.search, set(texts))}
    if len({x.removesuffix("s") for x in scales if x}) == 1:
        plain = [_SCALE.sub("", text).strip() for text in texts]
        table = dataclasses.replace(table, cells=table.cells | {"rating": plain})
    return np.array(table.numbers("rating"))


def _mark_of_unrated(values: np.ndarray) -> float | None:
    """A number such as -1 or -99 that stands alone, well below a scale without negative ratings."""
    lowest, *scale = np.unique(values).tolist()
    stands_alone = len(scale) > 2 and lowest < 0 <= scale[0] and lowest < scale[0] - 1
    return lowest if stands_alone and lowest % 1 == 0 else None


def _least_liked(table: Table, values: np.ndarray, asked: float | None) -> float:
    low, high, path = values.min(), values.max(), table.path
    # A scale starts at 1 or below, also if a table holds only its fours and fives.
    usual = float(values[values >= high - _LIKED_PART * max(high - min(low, 1), 0)].min())
    if asked is not None and asked > high:
        raise InputError(
            f"min_rating is {asked:g}, but the ratings in {path} run from {low:g} to {high:g}. "
            f"Try {usual:g}."
        )
    is_rare = (values >= usual).mean() < _FEWEST_LIKED and high != 1  # labels may mostly be 0
    if asked is None and (is_rare or high <= 0):
        raise InputError(
            f"The ratings in {path} run from {low:g} to {high:g}, but hardly any reach "
            f"{max(usual, 1):g}. Say what counts as liking, as in "
            f"{table.advice('min_rating', f'{np.median(values):g}')}."
        )
    return usual if asked is None else float(asked)


def _is_latest(table: Table, keys: Sequence[str], times: np.ndarray | None) -> np.ndarray:
    """Whether each row is the latest rating of its thing. In a tie, the last row wins."""
    order = range(len(table.rows)) if times is None else np.argsort(times, stable=True).tolist()
    things = list(zip(*(table.cells[key] for key in keys), strict=True))
    latest = {things[index]: index for index in order}
    return np.isin(np.arange(len(table.rows)), list(latest.values()))
