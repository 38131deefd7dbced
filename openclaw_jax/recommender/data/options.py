"""The options for reading users' tables, and the headings that need none."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Literal

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike

HEADINGS = {
    "user": ("user", "user_id", "customer_id", "reviewer_id"),
    "item": ("item", "item_id", "movie_id", "movie", "book_id", "product_id"),
    "rating": ("rating", "score", "stars", "user_rating", "liked"),
    "time": ("timestamp", "time", "date", "date_time", "rated_at", "created_at"),
    "name": ("name", "title"),
    "attributes": ("genres", "genre", "attributes", "attribute", "tags", "categories"),
}
BLANK = ("", "na", "n/a", "#n/a", "nan", "null", "\\n")  # as R, pandas and databases write it


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ratings:
    """How `prepare` reads a table of ratings, or a catalogue's tables. The defaults fit MovieLens.

    In a catalogue, `interactions` stands for the ratings and `item_attributes` for the items.

    Attributes:
        items: The table of items. By default, `items` or `movies` beside the ratings, or another
            sheet of their workbook.
        user_column: The heading of the users' ids, if it is not a usual one such as userId.
        item_column: The heading of the items' ids. In the table of items, `id` also works.
        rating_column: The heading of the ratings, or "none" if every row counts as liking.
        time_column: The heading of the times, which are numbers or dates.
        name_column: The heading of the items' names.
        attributes_column: The heading of the genres or other attributes; or of several columns,
            as in "colour,brand".
        separator: What stands between the attributes in one cell. By default, `|`.
        min_rating: The lowest rating that counts as liking. By default, the top quarter of the
            scale counts.
        split: How each user's liked items are split 70/15/15. By default by "time", with the
            latest held out, or at "random" if the ratings have no times.
        header: For ratings without a header, the names of their columns in order, as in
            "user,item,rating,time". An empty name skips a column.
        items_header: The same for the items, as in "item,name,genres". In place of `genres`, name
            each column of 0s and 1s after its genre.
        sheet: The workbook's sheet of ratings, if several have such columns.
        items_sheet: The same for the items.
        decimal: The decimal mark, if numbers such as 4,125 leave it open.
        date_order: Whether the day or the month is first, if dates like 03/04/2017 leave it open.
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
    header: str | Sequence[str] | None = None
    items_header: str | Sequence[str] | None = None
    sheet: str | None = None
    items_sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None

    def __post_init__(self) -> None:
        choices = {"split": ("time", "random"), "decimal": (".", ","), "date_order": ("dmy", "mdy")}
        for name, words in choices.items():
            if getattr(self, name) not in (None, *words):
                raise unknown(name, getattr(self, name), words)
        if self.separator == "":
            raise InputError("separator is empty. Try '|'.")
        least = self.min_rating
        if least is not None and not (isinstance(least, numbers.Real) and math.isfinite(least)):
            raise InputError(f"min_rating must be a number, got {least!r}. Try 4.")
        if least is not None and self.has_no_ratings:
            raise InputError("min_rating needs ratings, but rating_column is none. Give only one.")

    @property
    def has_no_ratings(self) -> bool:
        """Whether the user has said that every row counts as liking."""
        return self.rating_column is not None and str(self.rating_column).lower() == "none"

    def refuse(self, names: Sequence[str], why: str) -> None:
        """Refuse any of these options that is given, since it would have no effect."""
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} ({name}) has no effect: {why}")
