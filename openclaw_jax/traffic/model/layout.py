"""The corridor file: a road with its ramps, signs and detectors, as an engineer describes it."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import tomli_w
from pydantic import Field

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.documents import read_toml
from openclaw_jax.io.files import PathLike, check_version
from openclaw_jax.io.text import name_key, visible
from openclaw_jax.traffic.counts.options import CountOptions
from openclaw_jax.traffic.counts.units import KM_PER_MILE
from openclaw_jax.traffic.model.quantities import in_file_units

EXAMPLE = Path(__file__).parent / "example" / "road.toml"
FORMAT_VERSION = 2  # only a file with [counts] needs more than version 1
MAX_KM = 200
RAMP_CAPACITY = 2000.0  # veh/h, unless the file gives another
LEAST_GAP = 0.1  # km: the least distance between ramps or section ends, and the shortest zone

Place = Annotated[float, Field(ge=0, examples=[2.5])]
Flow = Annotated[float, Field(gt=0, le=50_000, examples=[1200])]
Speed = Annotated[float, Field(gt=0, le=200, examples=[20])]
# A station's number may be written without quotation marks.
Name = Annotated[
    str,
    pydantic.BeforeValidator(lambda name: str(name) if type(name) is int else name),
    Field(min_length=1, max_length=100, examples=['"717696"']),
    pydantic.AfterValidator(visible),
]


class _Entry(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass


class Section(_Entry, frozen=True):
    """A stretch with one number of lanes."""

    length: float = Field(gt=0, examples=[2.5])
    lanes: int = Field(ge=1, le=12, examples=[3])


class Origin(_Entry, frozen=True):
    """The upstream end of the mainline."""

    peak: Flow | None = None
    station: Name | None = None


class Point(_Entry, frozen=True):
    """Something that stands at one place along the road."""

    at: Place
    name: Name | None = None


class OnRamp(Point, frozen=True):
    """A ramp of one lane, on which vehicles wait if they cannot merge."""

    capacity: Flow = RAMP_CAPACITY
    peak: Flow | None = None
    station: Name | None = None


class OffRamp(Point, frozen=True):
    """An exit that takes a share of the vehicles, and never backs up."""

    share: float = Field(ge=0, le=0.9, examples=[0.1])
    station: Name | None = None


class Sign(Point, frozen=True):
    """Its limit holds `until` some place; by default to the next sign, or the road's end."""

    until: Place | None = None


class Detector(Point, frozen=True):
    """Induction loops across all lanes of the mainline."""

    station: Name | None = None


class Rules(_Entry, frozen=True):
    """What signs may show. The highest limit is the road's own."""

    limits: tuple[Speed, ...] = Field(min_length=2, max_length=30, examples=[[60, 80, 100]])
    neighbour_step: Speed | None = None
    period_step: Speed | None = None
    hold_minutes: int = Field(1, ge=1, le=60, examples=[2])


class Model(_Entry, frozen=True):
    """How traffic behaves. The free speed is the highest limit unless it is given."""

    free_speed: Speed | None = None
    capacity: float = Field(default=2000, ge=500, le=4000, examples=[2000])
    wave_speed: Speed | None = None
    capacity_drop: float = Field(default=0.1, ge=0, le=0.5, examples=[0.1])
    compliance: float = Field(default=0.8, ge=0, le=1, examples=[0.8])


class Layout(_Entry, frozen=True):
    """A corridor file's content, in its own units. Points are listed in driving order."""

    format_version: int = 1
    units: Annotated[
        Literal["km/h", "mph"],
        pydantic.BeforeValidator(lambda units: name_key(str(units))),
        Field(examples=['"km/h"']),
    ]
    sections: tuple[Section, ...] = Field(min_length=1, max_length=100)
    origin: Origin = Origin()
    on_ramps: tuple[OnRamp, ...] = Field((), max_length=50)
    off_ramps: tuple[OffRamp, ...] = Field((), max_length=50)
    signs: tuple[Sign, ...] = Field(min_length=1, max_length=100)
    detectors: tuple[Detector, ...] = Field(min_length=1, max_length=200)
    rules: Rules
    model: Model = Model()
    counts: dict[str, Any] | None = None  # options for reading its counts

    @property
    def km(self) -> float:
        """What a length or a speed is multiplied by to give km or km/h."""
        return KM_PER_MILE if self.units == "mph" else 1.0

    @property
    def length_unit(self) -> str:
        """The unit of lengths and places."""
        return "miles" if self.units == "mph" else "km"

    @property
    def section_ends(self) -> list[float]:
        """Where each section ends."""
        ends = itertools.accumulate(section.length for section in self.sections)
        return [round(end, 9) for end in ends]

    @property
    def length(self) -> float:
        """The length of the whole road."""
        return self.section_ends[-1]

    @property
    def zones(self) -> list[tuple[float, float]]:
        """Where each sign's limit begins and ends."""
        following = [*(sign.at for sign in self.signs[1:]), self.length]
        return [
            (sign.at, end if sign.until is None else sign.until)
            for sign, end in zip(self.signs, following, strict=True)
        ]

    @property
    def entries(self) -> list[Origin | OnRamp]:
        """Where vehicles come from."""
        return [self.origin, *self.on_ramps]

    @property
    def ramps(self) -> list[OnRamp | OffRamp]:
        """The on-ramps, then the off-ramps."""
        return [*self.on_ramps, *self.off_ramps]

    def lanes_at(self, place: float) -> int:
        """The lanes of the mainline just downstream of a place."""
        passed = sum(end <= place for end in self.section_ends[:-1])
        return self.sections[passed].lanes

    def label(self, point: Point) -> str:
        """What reports call a ramp or a detector."""
        return point.name or f"{point.at:g} {self.length_unit}"

    def count_options(self, given: dict[str, Any]) -> CountOptions:
        """The options of the file's `[counts]`, and over those the `given` ones."""
        return CountOptions(
            **(self.counts or {}) | {k: x for k, x in given.items() if x is not None}
        )

    def with_model(self, **values: float) -> Self:
        """The same road with some of its `[model]` changed."""
        return self.model_copy(update={"model": Model(**self.model.model_dump() | values)})

    def to_toml(self) -> str:
        """The text of a file that describes this corridor."""
        return tomli_w.dumps(self.model_dump(exclude_none=True))


def read_layout(road: PathLike) -> Layout:
    """The corridor in a file, or the one that ships with the library if `road` is "example"."""
    if not isinstance(road, str | os.PathLike):
        raise InputError(f"road must be a corridor file, got {road!r}. Try road.toml.")
    path = EXAMPLE if road == "example" else road
    return checked_layout(read_toml(path), path)


def checked_layout(table: dict[str, Any], where: PathLike) -> Layout:
    """The corridor in a TOML table. An error names the entry at fault."""
    if type(version := table.get("format_version")) is int:
        check_version(version, FORMAT_VERSION, where)
    table = _converted(table, where)
    try:
        layout = Layout.model_validate(table)
    except pydantic.ValidationError as error:
        # A misspelt key is both unknown and missing. The first error is the more helpful.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise InputError(f"{where}: {_explained(first, table)}") from None
    if problem := next(_problems(layout), None):
        raise InputError(f"{where}: {problem}")
    downstream = {
        kind: tuple(sorted(getattr(layout, kind), key=lambda point: point.at))
        for kind in ("on_ramps", "off_ramps", "detectors")
    }
    return layout.model_copy(update=downstream)


_KINDS: dict[str, type[_Entry]] = {
    "sections": Section,
    "origin": Origin,
    "on_ramps": OnRamp,
    "off_ramps": OffRamp,
    "signs": Sign,
    "detectors": Detector,
    "rules": Rules,
    "model": Model,
}


def _converted(table: dict[str, Any], where: PathLike) -> dict[str, Any]:
    """The table with every value in the file's own units, and with its `[counts]` checked."""
    table = dict(table)
    km = KM_PER_MILE if name_key(str(table.get("units"))) == "mph" else 1.0

    def converted(entry: Any, kind: str, label: str) -> Any:
        if not isinstance(entry, dict):
            return entry
        return in_file_units(entry, _KINDS[kind].model_fields, km, f"{where}: in {label}")

    for kind in table.keys() & _KINDS.keys():
        if isinstance(entries := table[kind], list):
            table[kind] = [converted(x, kind, _entry(kind, i)) for i, x in enumerate(entries)]
        else:
            table[kind] = converted(entries, kind, f"[{kind}]")
    if counts := table.pop("counts", None):
        return table | {"counts": _checked_counts(counts, where), "format_version": FORMAT_VERSION}
    return table


def _checked_counts(counts: Any, where: PathLike) -> dict[str, Any]:
    if not isinstance(counts, dict):
        raise InputError(
            f'{where}: counts must be a table of options, as in counts = {{ start = "06:00" }}. '
            "The file of counts is given as demand."
        )
    kinds: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(CountOptions)}

    def typed(key: str, value: Any) -> Any:
        """Quotation marks may be left off a time or a station's number, or put round a number."""
        if key not in kinds:
            raise unknown("key", key, kinds)
        if kinds[key] in (str, str | None):
            return ",".join(map(str, value)) if isinstance(value, list) else str(value)
        with contextlib.suppress(pydantic.ValidationError):
            return pydantic.TypeAdapter(kinds[key]).validate_python(value)
        return value

    try:
        counts = {key: typed(key, value) for key, value in counts.items()}
        CountOptions(**{"start": "00:00", "end": "24:00"} | counts)
    except InputError as error:
        raise InputError(f"{where}: in [counts]: {error}") from None
    return counts


def _entry(kind: str, index: int, name: object = None) -> str:
    return f"[[{kind}]] number {index + 1}" + (f" ({name})" if name else "")


def _explained(error: Any, table: dict[str, Any]) -> str:
    """One of pydantic's errors, in the words of the file."""
    top, *rest = error["loc"]
    kind, where, key = Layout, "", top
    if rest and isinstance(rest[0], int):
        entry = table[top][rest[0]]
        name = entry.get("name") if isinstance(entry, dict) else None
        if len(rest) == 1:
            return f"{_entry(top, rest[0])} must be a table of keys, got {entry!r}."
        kind, where, key = _KINDS[top], f"in {_entry(top, rest[0], name)}, ", rest[1]  # type: ignore[assignment]
    elif rest:
        kind, where, key = _KINDS[top], f"in [{top}], ", rest[0]  # type: ignore[assignment]
    if error["type"] == "extra_forbidden":
        complaint = str(unknown("key", key, kind.model_fields))
        return f"{where}{complaint[0].lower()}{complaint[1:]}"
    if kind is Layout and key in _KINDS:
        heading = f"[[{key}]]" if issubclass(_KINDS[key], Point | Section) else f"[{key}]"
        if error["type"] == "too_long":
            return f"there are more {heading} than the limit of {error['ctx']['max_length']}."
        return f"it needs a table headed {heading}, with {', '.join(_KINDS[key].model_fields)}."
    problem = "is missing" if error["type"] == "missing" else f"is {error['input']!r}"
    reason = "" if error["type"] == "missing" else f" {error['msg'].replace('Input', 'It')}."
    return f"{where}{key} {problem}.{reason} Try {key} = {_example(kind, key)}."


def _example(kind: type[_Entry], key: str) -> Any:
    described = kind.model_json_schema()["properties"][key]
    return next(
        (x["examples"][0] for x in (described, *described.get("anyOf", ())) if "examples" in x), 1
    )


def _problems(layout: Layout) -> Iterator[str]:
    """The conflicts between entries, each of which is valid by itself."""
    unit, gap = layout.length_unit, LEAST_GAP / layout.km - 1e-9
    if layout.length * layout.km > MAX_KM:
        yield (
            f"the [[sections]] add up to {layout.length:g} {unit}, and the limit is {MAX_KM} km. "
            f"Lengths are in {unit}, as in length = 2.5."
        )
    points = {
        _entry(kind, index, point.name): point
        for kind in ("on_ramps", "off_ramps", "signs", "detectors")
        for index, point in enumerate(getattr(layout, kind))
    }
    for label, point in points.items():
        if point.at > layout.length:
            yield (
                f"{label} is at {point.at:g} {unit}, but the road ends at {layout.length:g}. "
                "Places count from the start of the first section."
            )
    ramps = {label: x for label, x in points.items() if isinstance(x, OnRamp | OffRamp)}
    changes = [(0.0, "the road's start"), *((ramp.at, label) for label, ramp in ramps.items())]
    changes += [
        (end, f"the end of {_entry('sections', i)}") for i, end in enumerate(layout.section_ends)
    ]
    for (before, first), (after, second) in itertools.pairwise(sorted(changes)):
        # Lanes may change at a ramp, but two ramps do not share a place.
        lanes_change_at_ramp = after == before and (first in ramps) != (second in ramps)
        if after - before < gap and not (lanes_change_at_ramp and 0 < after < layout.length):
            yield (
                f"{first} and {second} are {after - before:.3g} {unit} apart. "
                f"Leave at least {gap:.2g} {unit} between them."
            )
    following = [*(sign.at for sign in layout.signs[1:]), layout.length]
    for index, ((start, end), latest) in enumerate(zip(layout.zones, following, strict=True)):
        if not start + gap <= end <= latest:
            yield (
                f"the limit of {_entry('signs', index, layout.signs[index].name)} holds from "
                f"{start:g} to {end:g} {unit}. List signs in the direction of travel, and let each "
                f"hold for at least {gap:.2g} {unit}, and no further than the next sign or the "
                "road's end."
            )
    yield from _problems_of_speeds(layout)


def _problems_of_speeds(layout: Layout) -> Iterator[str]:
    limits, model = layout.rules.limits, layout.model
    steps = [after - before for before, after in itertools.pairwise(limits)]
    if min(steps) <= 0:
        rising = ", ".join(f"{limit:g}" for limit in sorted(set(limits)))
        yield f"in [rules], limits must rise. Try limits = [{rising}]."
    for key in ("neighbour_step", "period_step"):
        if (step := getattr(layout.rules, key)) is not None and step < max(steps):
            yield (
                f"in [rules], {key} = {step:g} is less than the step between two of the limits, "
                f"so some could never be shown. Try {key} = {max(steps):g}."
            )
    free_speed = model.free_speed or limits[-1]
    if (model.wave_speed or 0) > free_speed:
        yield (
            f"in [model], wave_speed = {model.wave_speed:g} is above the free speed of "
            f"{free_speed:g}. Try wave_speed = {free_speed / 5:g}."
        )
