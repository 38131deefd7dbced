"""Reading and checking a corridor file. An error names the entry at fault."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.documents import read_toml
from openclaw_jax.io.files import PathLike, check_version
from openclaw_jax.io.text import name_key
from openclaw_jax.traffic.counts.options import CountOptions
from openclaw_jax.traffic.counts.units import KM_PER_MILE
from openclaw_jax.traffic.model.layout import (
    FORMAT_VERSION,
    LEAST_GAP,
    Detector,
    Entry,
    Findings,
    Layout,
    Meter,
    Model,
    OffRamp,
    OnRamp,
    Origin,
    Point,
    Rules,
    Section,
    Sign,
    Stretch,
)
from openclaw_jax.traffic.model.quantities import in_file_units

EXAMPLE = Path(__file__).parent / "example" / "road.toml"
MAX_KM = 200


def read_layout(road: PathLike) -> Layout:
    """The corridor in a file, or the one that ships with the library if `road` is "example"."""
    if not isinstance(road, str | os.PathLike):
        raise InputError(f"road must be a corridor file, got {road!r}. Try road.toml.")
    path = EXAMPLE if road == "example" else road
    return checked_layout(read_toml(path), path)


def checked_layout(table: dict[str, Any], where: PathLike) -> Layout:
    """The corridor in a TOML table. An error names the entry at fault."""
    if type(version := table.get("format_version", 1)) is not int:
        raise InputError(f"{where}: format_version is {version!r}. Try format_version = 1.")
    check_version(version, FORMAT_VERSION, where)
    table = _converted({k: x for k, x in table.items() if k != "format_version"}, where)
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


_KINDS: dict[str, type[Entry]] = {
    "sections": Section,
    "origin": Origin,
    "on_ramps": OnRamp,
    "off_ramps": OffRamp,
    "signs": Sign,
    "detectors": Detector,
    "rules": Rules,
    "model": Model,
    "stretches": Stretch,
    "calibration": Findings,
}


def _converted(table: dict[str, Any], where: PathLike) -> dict[str, Any]:
    """The table with every value in the file's own units, and with its `[counts]` checked."""
    table = dict(table)
    km = KM_PER_MILE if name_key(str(table.get("units"))) == "mph" else 1.0

    def converted(entry: Any, kind: str, label: str) -> Any:
        if not isinstance(entry, dict):
            return entry
        label = f"{where}: in {label}"
        if isinstance(meter := entry.get("meter"), dict):
            entry = entry | {"meter": in_file_units(meter, Meter.model_fields, km, label)}
        return in_file_units(entry, _KINDS[kind].model_fields, km, label)

    for kind in table.keys() & _KINDS.keys():
        if isinstance(entries := table[kind], list):
            table[kind] = [converted(x, kind, _entry(kind, i)) for i, x in enumerate(entries)]
        else:
            table[kind] = converted(entries, kind, f"[{kind}]")
    if counts := table.pop("counts", None):
        return table | {"counts": _checked_counts(counts, where)}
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
        if key == "meter" and len(rest) > 2:
            kind, where, key = Meter, f"in the meter of {where[3:]}", rest[2]  # type: ignore[assignment]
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


def _example(kind: type[Entry], key: str) -> Any:
    if key == "meter":
        return "{ storage = 60 }"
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
    following = [*(sign.at for sign in layout.signs), layout.length][1:]
    for index, ((start, end), latest) in enumerate(zip(layout.zones, following, strict=True)):
        if not start + gap <= end <= latest:
            yield (
                f"the limit of {_entry('signs', index, layout.signs[index].name)} holds from "
                f"{start:g} to {end:g} {unit}. List signs in the direction of travel, and let each "
                f"hold for at least {gap:.2g} {unit}, and no further than the next sign or the "
                "road's end."
            )
    yield from _problems_of_control(layout)
    yield from _problems_of_speeds(layout)
    yield from _problems_of_fit(layout)


def _problems_of_control(layout: Layout) -> Iterator[str]:
    if not layout.signs and not layout.meters:
        yield (
            "there is nothing to control. It needs a table headed [[signs]], or an on-ramp with a "
            "meter, as in meter = { storage = 60 }."
        )
    if layout.signs and len(layout.rules.limits) < 2:
        yield "in [rules], signs need two limits or more. Try limits = [60, 80, 100]."
    for entry, meter in layout.meters.items():
        if meter.min_rate >= meter.max_rate:
            yield (
                f"in the meter of {_entry('on_ramps', entry - 1, layout.on_ramps[entry - 1].name)}"
                f", min_rate = {meter.min_rate:g} must be below max_rate = {meter.max_rate:g}. Try "
                f"min_rate = {meter.max_rate / 6:.0f}."
            )


def _problems_of_fit(layout: Layout) -> Iterator[str]:
    end = 0.0
    for index, stretch in enumerate(layout.stretches or ()):
        if not end <= stretch.at < stretch.until <= layout.length:
            yield (
                f"{_entry('stretches', index, stretch.name)} runs from {stretch.at:g} to "
                f"{stretch.until:g} {layout.length_unit}. List stretches in the direction of "
                f"travel, without overlap, between 0 and {layout.length:g}."
            )
        end = stretch.until
    for name, ends in layout.intervals.items():
        try:
            for value in ends:
                Model.model_validate({name: value})
        except pydantic.ValidationError:
            yield (
                f"in [calibration], {name} cannot range from {ends[0]:g} to {ends[1]:g}. Delete "
                "that interval, or calibrate again."
            )


def _problems_of_speeds(layout: Layout) -> Iterator[str]:
    limits, model = layout.rules.limits, layout.model
    steps = [after - before for before, after in itertools.pairwise(limits)]
    if min(steps, default=1) <= 0:
        rising = ", ".join(f"{limit:g}" for limit in sorted(set(limits)))
        yield f"in [rules], limits must rise. Try limits = [{rising}]."
    for key in ("neighbour_step", "period_step"):
        if (step := getattr(layout.rules, key)) is not None and step < max(steps, default=0):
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
