"""A catalogue from a folder of tables."""

import contextlib
import dataclasses
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.io import folders
from openclaw_jax.io.documents import read_versioned
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.tables import MissingColumns, Table, as_option, heading_key, read_table
from openclaw_jax.recommender.data import liking
from openclaw_jax.recommender.data.assembly import COLUMNS, SPLIT_WORDS, assemble
from openclaw_jax.recommender.data.catalogue import Catalogue
from openclaw_jax.recommender.data.demo import demo_tables
from openclaw_jax.recommender.data.options import HEADINGS, Ratings
from openclaw_jax.recommender.data.spelling import respelled

FORMAT_VERSION, MARKER, LIMIT_MB = 2, "catalogue.json", 200
_REQUIRED = ("interactions", "item_attributes")
_OPTIONAL = {"interactions": ("split",), "items": ("name",), "attribute_types": ("type", "name")}
_OTHER_HEADINGS = {
    "user": HEADINGS["user"][2:],
    "item": ("movie_id", "book_id", "product_id"),
    "attribute": ("genre", "tag"),
    "split": ("set",),
    "name": ("title",),
    "type": ("category",),
}
_ENDINGS = (r"(csv|tsv|txt)(\.gz)?", r"xls[xmb]?|ods|dat")  # text comes before its workbook
_WORDS = re.compile(r"(?!\S*://)[^|]*?[^\W\d_][^|]*+")  # no number, address or list
_RATED = ("interactions", "user_attributes", "friends", "item_attributes", "target_pairs")
_PREFIXES = {"interactions": "", "item_attributes": "items_"}  # of `sheet` and `header`


def read_catalogue(folder: PathLike | None, encoding: str | None = None) -> Catalogue:
    """The catalogue in a folder; for None, the built-in one. Warns of what it leaves out."""
    if folder is None:
        return assemble(demo_tables())
    tables, notes = read_tables(Path(folder), encoding, Ratings())
    catalogue = assemble(tables)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return catalogue


def readings(folder: PathLike | None, encoding: str | None) -> Iterator[Catalogue]:
    """Each catalogue that a stored run may have found in a folder, the likeliest first.

    Runs of version 0.2 and before took every row and id as it was written, and some read UTF-8 as
    Windows-1252.
    """
    if folder is None:
        yield assemble(demo_tables())
        return
    failure = None
    try:
        yield assemble(read_tables(Path(folder), encoding, Ratings())[0])
    except InputError as error:
        failure = error
    for other in [encoding] if encoding else [None, "cp1252"]:
        with contextlib.suppress(InputError):
            paths = _paths(Path(folder), _ENDINGS[:1]).items()
            tables = {n: _read(n, x, other, Ratings(), True) for n, x in paths if n != "dislikes"}
            yield assemble(tables)
    if failure is not None:
        raise failure


def read_tables(
    folder: Path, encoding: str | None, options: Ratings, *, mend: bool = False
) -> tuple[dict[str, Table], list[str]]:
    """A folder's tables, ready to assemble, and notes on what was left out.

    Tables that `prepare` wrote are taken as they are, unless they are to be mended.
    """
    options.refuse(
        ("items", "separator"),
        f"it needs a table of ratings, which {folder} is not. Name that file as the source.",
    )
    paths = _paths(folder, _ENDINGS)
    stored = {n for n, x in paths.items() if x.name == f"{n}.csv.gz" and (folder / MARKER).exists()}
    verbatim = stored == paths.keys() and not mend
    tables = {
        name: _read(name, path, "utf-8" if name in stored else encoding, options, verbatim)
        for name, path in paths.items()
    }
    notes: list[str] = []
    if not verbatim:
        for name in paths.keys() - stored:
            keys = [column for column in COLUMNS[name][:2] if column not in _OPTIONAL.get(name, ())]
            tables[name] = _with_likely_columns(name, tables[name], options).without_totals(keys)
        tables, notes = respelled(tables)
    notes += _apply_ratings(tables, options)
    for name, table in tables.items():
        notes += table.notes
        absent = [column for column in COLUMNS[name] if column not in table.cells]
        if table.unused and (absent or name == "interactions"):
            notes.append(f"Ignored these columns of {table.path}: {', '.join(table.unused)}.")
    return tables, notes


def find_table(folder: Path, name: str, endings: Sequence[str] = _ENDINGS) -> Path | None:
    """The file of a table, in any letter case and with any of the usual endings."""
    for ending in endings:
        pattern = re.compile(rf"{name.replace('_', '[-_ ]')}\.({ending})", re.IGNORECASE)
        found = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name))
        if len(found) > 1:
            raise InputError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one.")
        if found:
            return found[0]
    return None


def naming_options(error: MissingColumns) -> InputError:
    """The error, with the options that name the missing columns."""
    columns = ["attributes" if name == "attribute" else name for name in error.missing]
    options = " ".join(f"--{name}-column HEADING" for name in columns if name in HEADINGS)
    advice = f" For other headings, give `recommend prepare` {options}."
    return InputError(f"{error}{advice if options else ''}")


def _paths(folder: Path, endings: Sequence[str]) -> dict[str, Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder. Name one that holds a catalogue's tables.")
    if folders.unfinished_plan(folder) is not None:
        raise InputError(f"{folder} is unfinished. Repeat the call that was preparing it.")
    if (marker := folder / MARKER).exists():
        read_versioned(marker, FORMAT_VERSION, "Move it away; the tables suffice.", limit_mb=1)
    paths = {name: path for name in COLUMNS if (path := find_table(folder, name, endings))}
    for name in _REQUIRED:
        if name not in paths:
            raise InputError(
                f"{folder} has no {name}.csv (or .tsv, .gz or .xlsx) with the columns "
                f"{' and '.join(COLUMNS[name][:2])}. For a table of ratings or the HetRec "
                "download, first run `openclaw-jax recommend prepare`."
            )
    return paths


def _read(name: str, path: Path, encoding: str | None, options: Ratings, verbatim: bool) -> Table:
    prefix = _PREFIXES.get(name)
    prepare = f"openclaw-jax recommend prepare {shlex.quote(str(path.parent))} --out FOLDER"

    def advice(option: str, value: str) -> str:
        if option == "encoding":
            return as_option(option, value)
        if option in ("sheet", "header"):
            if prefix is None:
                return f"a file with {'the first line' if option == 'header' else 'only'} {value}"
            option = prefix + option
        return f"`{prepare} --{option.replace('_', '-')} {shlex.quote(value)}`"

    named = {
        "interactions": {"user": options.user_column, "item": options.item_column},
        "item_attributes": {"attribute": options.attributes_column},
        "items": {"name": options.name_column},
    }.get(name, {})
    # What names the users and the items in one table may do so in the others too.
    elsewhere = {"user": options.user_column, "item": options.item_column}
    headings = {}
    for column in COLUMNS[name]:
        usual = column, f"{column}_id", *_OTHER_HEADINGS.get(column, ()), elsewhere.get(column)
        headings[column] = [x for x in ([named[column]] if named.get(column) else usual) if x]
    if name == "interactions" and options.time_column:
        headings["time"] = [options.time_column]
    try:
        return read_table(
            path,
            headings,
            optional=[column for column in _OPTIONAL.get(name, ()) if not named.get(column)],
            limit_mb=LIMIT_MB,
            may_be_empty=name not in _REQUIRED,
            any_text=True,
            verbatim=verbatim,
            keep_others=True,
            encoding=encoding,
            sheet=None if prefix is None else getattr(options, f"{prefix}sheet"),
            header=None if prefix is None else getattr(options, f"{prefix}header"),
            decimal=options.decimal,
            advice=advice,
        )
    except MissingColumns as error:
        raise naming_options(error) from None


def _with_likely_columns(name: str, table: Table, options: Ratings) -> Table:
    """The table with those of its other columns whose meaning is clear."""
    if not table.rows:
        return table
    if name in _RATED and (heading := _rating_heading(name, table, options)):
        table = liking.with_column(table, "rating", heading)
    absent = [column for column in COLUMNS[name] if column not in table.cells]
    if name == "interactions":
        for heading, cells in table.others.items():
            if absent and {cell.lower() for cell in set(cells)} <= SPLIT_WORDS.keys():
                table, absent = liking.with_column(table, "split", heading), []
        wants_times = "rating" in table.cells or options.split == "time"
        times = [x for key in HEADINGS["time"] if (x := _other_heading(table, key))]
        if wants_times and times and "time" not in table.cells:
            table = liking.with_column(table, "time", times[0])
    elif absent:
        table = _with_labels(table, absent)
    return table


def _with_labels(table: Table, absent: Sequence[str]) -> Table:
    """A listing's only column of words holds names if they differ, and types if they repeat."""
    words = [x for x, cells in table.others.items() if _WORDS.fullmatch(max(cells, key=len)[:200])]
    if len(words) != 1:
        return table
    share = len(set(table.others[words[0]])) / len(table.rows)
    column = "type" if share <= 0.5 else "name" if share > 0.9 else None
    if column is None or column not in absent:
        return table
    note = f"Took the column {words[0]} of {table.path} for the {column}s."
    return dataclasses.replace(liking.with_column(table, column, words[0]), notes=(note,))


def _other_heading(table: Table, like: str) -> str | None:
    return next((x for x in table.others if heading_key(x) == heading_key(like)), None)


def _rating_heading(name: str, table: Table, options: Ratings) -> str | None:
    if options.has_no_ratings:
        return None
    heading = _other_heading(table, options.rating_column or "rating")
    if heading is None and options.rating_column is not None:
        heading = _other_heading(table, "rating")
    elif heading is None and name in ("interactions", "user_attributes"):
        heading = liking.rating_heading(table)
    if heading is not None and name == "item_attributes":
        # One value for each item describes the item, as an average or an age limit does.
        items = table.cells["item"]
        if len(set(zip(items, table.others[heading], strict=True))) == len(set(items)):
            return None
    return heading


def _apply_ratings(tables: dict[str, Table], options: Ratings) -> list[str]:
    """Leave only liked rows in the tables, move low ratings of items to `dislikes`, and split."""
    rated, notes = [name for name in tables if "rating" in tables[name].cells], list[str]()
    given = tables["interactions"]
    used = {heading_key(tables[name].headings["rating"]) for name in rated}
    if not options.has_no_ratings and heading_key(options.rating_column or "") not in {"", *used}:
        options.refuse(("rating_column",), f"{given.path} has no such column.")
    if not rated:
        options.refuse(("min_rating",), f"{given.path} has no ratings. Try --rating-column.")
    if "split" in given.cells:
        options.refuse(("split",), f"{given.path} has splits of its own.")
    if "items" not in tables:
        options.refuse(("name_column",), "the folder has no table `items`.")
    if not rated and options.split != "time" and options.time_column is None:
        return notes
    for name in dict.fromkeys(["interactions", *rated]):
        table, own = tables[name], options
        if name != "interactions":
            own = dataclasses.replace(options, split=None)
        elif "split" in table.cells:  # times then only tell which of two ratings is the later
            own = dataclasses.replace(options, split="random")
        keys = [column for column in COLUMNS[name] if column in table.cells]
        judged = liking.judge(table, keys, own)
        tables[name] = judged.liked
        if judged.scale is not None:
            notes.append(
                f"Kept {len(judged.liked.rows):,} of the {len(table.rows):,} rows of {table.path}: "
                f"those with a {table.headings['rating']} of {judged.least:g} or more. "
                "`recommend prepare --min-rating` changes that."
            )
        if name == "interactions":
            if own.split != "random" and judged.times is not None:
                tables[name] = liking.split_table(judged.liked, judged.times)
            _add_dislikes(tables, judged.disliked)
    return notes


def _add_dislikes(tables: dict[str, Table], low: Table) -> None:
    """Add these rows to `dislikes`, and drop the target pairs that name one of their items."""
    listed = tables.get("dislikes", low.only([False] * len(low.rows)))
    cells = {column: listed.cells[column] + low.cells[column] for column in COLUMNS["dislikes"]}
    tables["dislikes"] = Table(low.path, low.delimiter, listed.rows + low.rows, cells)
    if pairs := tables.get("target_pairs"):
        disliked = set(zip(low.cells["user"], low.cells["item"], strict=True))
        rows = zip(*(pairs.cells[column] for column in ("user", "item_a", "item_b")), strict=True)
        tables["target_pairs"] = pairs.only([not {(u, a), (u, b)} & disliked for u, a, b in rows])
