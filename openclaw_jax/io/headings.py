"""Finding the wanted columns among a table's headings."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence

from openclaw_jax.core.errors import InputError

_NUMBERED = re.compile(r"(.+) #([1-9]\d?)")
Finder = Callable[[list[str]], Mapping[str, int]]


class MissingColumns(InputError):
    """A table lacks some columns. A reader can add which of its options name them."""

    missing: Sequence[str] = ()


def heading_key(heading: str) -> str:
    """A heading in lower case and without spaces, punctuation or unit, for comparing."""
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", unicodedata.normalize("NFKC", heading)).lower()


@dataclasses.dataclass
class WantedColumns:
    """For each column, the headings that it may have, best first."""

    columns: Mapping[str, Sequence[str]]
    optional: Collection[str]
    finder: Finder | None

    def __post_init__(self) -> None:
        self.required = [name for name in self.columns if name not in self.optional]
        self._nearest: tuple[tuple[int, int], str, Sequence[str], list[str]] | None = None

    def _places(self, cells: Sequence[str]) -> dict[str, list[int]]:
        """For each column that is found, where its best heading stands."""
        if self.finder is not None:
            return {name: [at] for name, at in self.finder(list(cells)).items()}
        places: dict[str, list[int]] = {}
        for at, cell in enumerate(cells):
            places.setdefault(heading_key(cell), []).append(at)
        found: dict[str, list[int]] = {}
        for name, headings in self.columns.items():
            taken = {first for first, *_ in found.values()}
            matches = (_matching(heading, cells, places) for heading in headings)
            if free := next((x for x in matches if x and x[0] not in taken), None):
                found[name] = free
        return found

    def find(self, cells: Sequence[str], where: str) -> dict[str, int] | None:
        """Each column's position, or None if these cells are not the header."""
        found = self._places(cells)
        if missing := [name for name in self.required if name not in found]:
            nearness = len(found), sum(map(bool, cells))
            if any(cells) and (self._nearest is None or nearness > self._nearest[0]):
                self._nearest = nearness, where, cells, missing
            return None
        for name, (first, *others) in found.items():
            if others:
                one, other = cells[first], cells[others[0]]
                also = "" if other == one else f" and {other!r}, which count as the same"
                raise InputError(
                    f"{where}: two columns are headed {one!r}{also}. Name the one for {name} as "
                    f"'{one} #1' or '{other} #2', or rename one by a word outside any brackets."
                )
        return {name: first for name, (first,) in found.items()}

    def not_found(self, path: object, if_headerless: str) -> MissingColumns:
        """The error for a file in which no row was the header. It shows the nearest one."""
        where, missing, seen = str(path), self.required, "It is empty."
        if self._nearest is not None:
            (count, _), row, cells, missing = self._nearest
            where, seen = f"{row},", f"Its columns seem to be: {', '.join(cells)[:200]}."
            seen += f" {if_headerless}" if if_headerless and not count else ""
        wanted = " and ".join(
            f"{name} (or {', '.join(others[:3])})" if others else name
            for name in missing
            for others in [[heading for heading in self.columns[name] if heading != name]]
        )
        error = MissingColumns(f"{where} needs a column headed {wanted}. {seen}")
        error.missing = missing
        return error


def _matching(heading: str, cells: Sequence[str], places: Mapping[str, list[int]]) -> list[int]:
    """Where a heading stands. `volume #2` is the second of two columns that are headed `volume`."""
    if (key := heading_key(heading)) in places:
        return places[key] if key else [at for at in places[key] if cells[at] == heading]
    if numbered := _NUMBERED.fullmatch(heading):
        alike = places.get(heading_key(numbered[1]), [])
        return alike[int(numbered[2]) - 1 :][:1] if len(alike) > 1 else []
    return []
