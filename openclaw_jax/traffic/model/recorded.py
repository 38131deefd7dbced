"""What both environments share: demand that is random, nominal, or recorded in a file."""

import numbers
import os
from pathlib import Path
from typing import Any, NamedTuple, NewType, Self

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.node import changes_only_numbers
from openclaw_jax.core.settings import setting
from openclaw_jax.envs.base import Env
from openclaw_jax.traffic.counts.options import DEFAULTS, CountOptions
from openclaw_jax.traffic.counts.reading import Days
from openclaw_jax.traffic.counts.series import MAX_FLOW
from openclaw_jax.traffic.model.demand import MINUTES

# Text that reading a file of counts fills in. Commands offer no flag for a setting of this type.
FromCounts = NewType("FromCounts", str)


class Source(NamedTuple):
    """The file that an environment's demand was read from, and the settings given with it."""

    path: Path
    options: dict[str, Any]


class _NotesOfFile(tuple[str, ...]):
    """Notes that know their file. They are stored and compared as plain text, so the place of
    that file never tells two environments apart.
    """

    source: Source


class DemandEnv(Env, CountOptions):
    """A road with demand. A file is read at once, so a saved run holds its days and not a path."""

    demand: str | Path | Days | np.ndarray = setting(
        "random", "random, nominal, or a file or folder of counts."
    )
    demand_scale: float = setting(
        1.0, "Multiplies all demand, for a wider or narrower road.", high=100
    )
    dates: tuple[FromCounts, ...] = setting((), "The recorded days' dates, from the counts.")
    notes: tuple[FromCounts, ...] = setting((), "What was read, used and left out of the counts.")
    clock: FromCounts = setting("", "The time of day at which the recorded days begin.")

    score = "total_time_spent"
    score_direction = "min"

    def __new__(cls, *args: Any, **given: Any) -> Self:
        env = super().__new__(cls, *args, **given)
        if _is_file(given.get("demand")):
            # An option that is given overrides a corridor file's, even with its default value.
            vars(env)["_given"] = given.keys() & DEFAULTS.keys()
        return env

    @property
    def source(self) -> Source | None:
        """The file of counts that this environment was made from. A stored run has none."""
        return getattr(self.notes, "source", None)

    @property
    def entries(self) -> int:
        """The number of places where vehicles enter: the origin and the on-ramps."""
        raise NotImplementedError

    def read_days(self, path: str | Path, options: dict[str, Any]) -> Days:
        """This road's demand in a file of counts, with the options that were given."""
        raise NotImplementedError

    def usual_options(self, changes: dict[str, Any]) -> dict[str, Any]:
        """The options for counts that apply unless others are given, after these changes."""
        return DEFAULTS

    def reads_counts_anew(self, changes: dict[str, Any]) -> list[str]:
        """Those of these changes that would make another demand of the same counts."""
        return [name for name in changes if name in DEFAULTS]

    @property
    def max_steps(self) -> int:  # type: ignore[override]
        return MINUTES if isinstance(self.demand, str) else np.shape(self.demand)[1]  # type: ignore[arg-type]

    @property
    def has_random_demand(self) -> bool:
        """Whether each episode draws a new synthetic day."""
        return isinstance(self.demand, str) and self.demand == "random"

    def recorded_demand(self, day: jax.Array, minute: jax.Array) -> jax.Array:
        """`[entries]`: the demand during one minute of a recorded day."""
        return self.demand_scale * jnp.asarray(self.demand).at[day, minute].get(mode="clip")

    def unlabelled(self) -> Self:
        """A copy for compiled code. Labels are static, so each set of them would compile anew."""
        return self.replace(dates=(), notes=(), clock="")

    def metrics(self, state: Any) -> dict[str, jax.Array]:
        return {"total_time_spent": state.total_time_spent}

    @property
    def data_notes(self) -> tuple[str, ...]:
        if not isinstance(self.demand_scale, numbers.Real) or self.demand_scale == 1:
            return self.notes
        return *self.notes, f"demand_scale multiplies all demand by {self.demand_scale:g}."

    def replace(self, **changes: Any) -> Self:
        """A checked copy, as the constructor would make it. Counts are read again if need be."""
        if changes_only_numbers(self, changes):
            return super().replace(**changes)
        source = self.source
        given = {} if source is None else source.options
        given = given | {k: x for k, x in changes.items() if k in (*DEFAULTS, "exit_shares")}
        if "demand" in changes:
            changes = self._with_other_days(changes, given)
        elif not isinstance(self.demand, str) and (names := self.reads_counts_anew(changes)):
            if source is None:
                raise InputError(
                    f"{names[0]} decides how counts are read, and this environment holds only "
                    'their days. Give the file beside it, as in demand="counts.csv".'
                )
            changes = self._with_other_days(changes | {"demand": source.path}, given)
        copy = super().replace(**changes)
        if source := copy.source if "demand" in changes else source:
            copy._note_source(source._replace(options=given))
        return copy

    def _with_other_days(self, changes: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """A change of demand, with all that follows from it."""
        demand, follows = changes["demand"], DEFAULTS | {"dates": (), "notes": (), "clock": ""}
        are_counts = _is_file(demand) or isinstance(demand, Days)
        if are_counts and isinstance(self.demand, str) and "demand_scale" not in changes:
            self._check_is_not_scaled()
        if "exit_shares" in vars(self) and (self.notes or isinstance(demand, str)):
            follows["exit_shares"] = None  # they came with the old days
        if "measured" in vars(self):
            follows["measured"] = None
        if _is_file(demand):
            follows |= self.usual_options(changes) | given
        return follows | changes

    def _note_source(self, source: Source) -> None:
        notes = vars(self)["notes"] = _NotesOfFile(self.notes)
        notes.source = source

    def _check_is_not_scaled(self) -> None:
        if isinstance(self.demand_scale, numbers.Real) and self.demand_scale != 1:
            raise InputError(
                f"demand_scale={self.demand_scale:g} was set for {self.demand} demand. Beside the "
                "counts, give demand_scale=1 to use them as measured, or "
                f"demand_scale={self.demand_scale:g} to scale them too."
            )

    def validate(self) -> None:
        demand, given, source = self.demand, vars(self).pop("_given", ()), None
        options = {
            k: vars(self)[k] for k, x in DEFAULTS.items() if k in given or vars(self)[k] != x
        }
        vars(self).update(DEFAULTS)  # the options are applied once, and `notes` records them
        super().validate()
        if _is_file(demand):
            path: Any = demand
            if not os.path.exists(path):
                raise InputError(
                    f"demand={os.fspath(path)!r} is not 'random', 'nominal' or a file that exists."
                )
            demand = self.read_days(path, options)
            shares = vars(self).get("exit_shares")
            options |= {} if shares is None else {"exit_shares": shares}
            source = Source(Path(path).absolute(), options)
        elif options:
            raise InputError(
                f"{next(iter(options))} applies to a file of counts. Give one as demand beside it."
            )
        if isinstance(demand, Days):
            vars(self).update(dates=tuple(map(str, demand.dates)), notes=demand.notes)
            vars(self)["clock"] = demand.clock
            if "measured" in vars(self):
                vars(self)["measured"] = demand.measured
            if demand.exit_shares is not None and vars(self).get("exit_shares") is None:
                vars(self)["exit_shares"] = demand.exit_shares
            demand = demand.flows
        if source is not None:
            self._note_source(source)
        if isinstance(demand, str):
            vars(self)["demand"] = demand.lower()
        elif not isinstance(demand, jax.core.Tracer):
            vars(self)["demand"] = _checked_flows(demand, self.entries)


def _is_file(demand: Any) -> bool:
    is_word = isinstance(demand, str) and demand.lower() in ("random", "nominal")
    return isinstance(demand, str | os.PathLike) and not is_word


def _checked_flows(demand: Any, entries: int) -> np.ndarray:
    form = (
        f"demand must be flows in veh/h of shape [days, minutes, {entries}], at the origin and "
        "on each on-ramp"
    )
    try:
        flows = np.array(demand, np.float32)
    except (TypeError, ValueError):
        raise InputError(f"{form}, got {type(demand).__name__}.") from None
    if flows.ndim != 3 or flows.shape[2] != entries or not flows.size:
        example = [5000] + [1000] * (entries - 1)
        raise InputError(
            f"{form}, got shape {flows.shape}. Try np.full((1, 120, {entries}), {example})."
        )
    if len(wrong := np.argwhere(~((flows >= 0) & (flows <= MAX_FLOW)))):
        raise InputError(
            f"{form}, each from 0 to {MAX_FLOW:,}; demand{wrong[0].tolist()} is {flows[*wrong[0]]}."
        )
    return flows
