"""The corridor file: a road with its ramps, signs and detectors, as an engineer describes it."""

import itertools
from typing import Annotated, Any, Literal, Self

import pydantic
import tomli_w
from pydantic import Field

from openclaw_jax.io.text import name_key, visible
from openclaw_jax.traffic.counts.options import CountOptions
from openclaw_jax.traffic.counts.units import KM_PER_MILE

FORMAT_VERSION = 2
RAMP_CAPACITY = 2000.0  # veh/h, unless the file gives another
LEAST_GAP = 0.1  # km: the least distance between ramps or section ends, and the shortest zone

Fitted = Literal[
    "free_speed",
    "slowdown",
    "capacity",
    "wave_speed",
    "capacity_drop",
    "speed_bias",
    "capacity_spread",
    "ramp_share",
    "mainline_drop",
]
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


class Entry(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A table of the file."""


class Section(Entry, frozen=True):
    """A stretch with one number of lanes."""

    length: float = Field(gt=0, examples=[2.5])
    lanes: int = Field(ge=1, le=12, examples=[3])


class Origin(Entry, frozen=True):
    """The upstream end of the mainline."""

    peak: Flow | None = None
    station: Name | None = None


class Point(Entry, frozen=True):
    """Something that stands at one place along the road."""

    at: Place
    name: Name | None = None


class Meter(Entry, frozen=True):
    """A signal on a ramp, with room for `storage` vehicles before it."""

    storage: int = Field(ge=5, le=500, examples=[60])
    min_rate: Flow = Field(300, examples=[300])
    max_rate: Flow = Field(1800, examples=[1800])


class OnRamp(Point, frozen=True):
    """A ramp of one lane, on which vehicles wait if they cannot merge."""

    capacity: Flow = RAMP_CAPACITY
    peak: Flow | None = None
    station: Name | None = None
    meter: Meter | None = None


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


class Stretch(Point, frozen=True):
    """A part of the road whose lanes carry `factor` times the model's capacity."""

    until: Place
    factor: float = Field(ge=0.5, le=1.5, examples=[0.95])


class Rules(Entry, frozen=True):
    """What signs may show. The highest limit is the road's own."""

    limits: tuple[Speed, ...] = Field(min_length=1, max_length=30, examples=[[60, 80, 100]])
    neighbour_step: Speed | None = None
    period_step: Speed | None = None
    hold_minutes: int = Field(1, ge=1, le=60, examples=[2])


class Model(Entry, frozen=True):
    """How traffic behaves. The free speed is the highest limit unless it is given."""

    free_speed: Speed | None = None
    capacity: float = Field(default=2000, ge=500, le=4000, examples=[2000])
    wave_speed: Speed | None = None
    capacity_drop: float = Field(default=0.1, ge=0, le=0.5, examples=[0.1])
    compliance: float = Field(default=0.8, ge=0, le=1, examples=[0.8])
    slowdown: float | None = Field(default=None, ge=0, le=0.45, examples=[0.15])
    speed_bias: float | None = Field(default=None, ge=0, le=1, examples=[0.3])
    capacity_spread: float | None = Field(default=None, ge=0, le=0.3, examples=[0.04])
    ramp_share: float | None = Field(default=None, ge=0.2, le=1.5, examples=[0.7])
    mainline_drop: float | None = Field(default=None, ge=0, le=1, examples=[0.5])


class Findings(Entry, frozen=True):
    """What a calibration found, beside the `[model]` itself."""

    intervals: dict[Fitted, tuple[float, float]] = Field(
        {}, examples=["{ capacity = [1850, 1950] }"]
    )
    disagreements: tuple[Annotated[str, pydantic.AfterValidator(visible)], ...] = Field(
        default=(), examples=["[]"]
    )


class Layout(Entry, frozen=True):
    """A corridor file's content, in its own units. Points are listed in driving order."""

    units: Annotated[
        Literal["km/h", "mph"],
        pydantic.BeforeValidator(lambda units: name_key(str(units))),
        Field(examples=['"km/h"']),
    ]
    sections: tuple[Section, ...] = Field(min_length=1, max_length=100)
    origin: Origin = Origin()
    on_ramps: tuple[OnRamp, ...] = Field((), max_length=50)
    off_ramps: tuple[OffRamp, ...] = Field((), max_length=50)
    signs: tuple[Sign, ...] = Field((), max_length=100)
    detectors: tuple[Detector, ...] = Field(min_length=1, max_length=200)
    rules: Rules
    model: Model = Model()
    stretches: tuple[Stretch, ...] | None = Field(None, max_length=250)
    calibration: Findings | None = None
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
        following = [*(sign.at for sign in self.signs), self.length][1:]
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

    @property
    def meters(self) -> dict[int, Meter]:
        """Each meter, by the index of its ramp among the entries."""
        return {i: ramp.meter for i, ramp in enumerate(self.on_ramps, 1) if ramp.meter}

    @property
    def intervals(self) -> dict[Fitted, tuple[float, float]]:
        """The interval of each value that a calibration has fitted."""
        return self.calibration.intervals if self.calibration else {}

    @property
    def disagreements(self) -> tuple[str, ...]:
        """Why a calibration found that the model does not reproduce the road."""
        return self.calibration.disagreements if self.calibration else ()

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

    def with_model(self, **values: float | None) -> Self:
        """The same road with some of its `[model]` changed."""
        return self.model_copy(
            update={"model": Model.model_validate(self.model.model_dump() | values)}
        )

    def to_toml(self) -> str:
        """The text of a file that describes this corridor, in the oldest version that can."""
        first = {"free_speed", "capacity", "wave_speed", "capacity_drop", "compliance"}
        model = self.model.model_dump(exclude=first, exclude_none=True)
        is_later = any((self.counts, self.meters, self.stretches, self.calibration, model))
        version = {"format_version": FORMAT_VERSION if is_later else 1}
        return tomli_w.dumps(version | self.model_dump(exclude_none=True))
