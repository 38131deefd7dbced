"""What both environments share: demand that is random, nominal, or recorded in a file."""

import dataclasses
import numbers
import os
from pathlib import Path
from typing import Any, ClassVar, NewType, Self

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.settings import setting
from openclaw_jax.envs.base import Env
from openclaw_jax.traffic.counts.options import CountOptions
from openclaw_jax.traffic.counts.reading import Days
from openclaw_jax.traffic.counts.series import MAX_FLOW
from openclaw_jax.traffic.model.demand import MINUTES

# Text that reading a file of counts fills in. Commands offer no flag for a setting of this type.
FromCounts = NewType("FromCounts", str)


class DemandEnv(Env, CountOptions):
    """A road with demand. A file is read at once, so a saved run holds its days and not a path."""

    demand: str | Path | Days | np.ndarray = setting(
        "random", "random, nominal, or a file of counts."
    )
    demand_scale: float = setting(
        1.0, "Multiplies all demand, for a wider or narrower road.", high=100
    )
    dates: tuple[FromCounts, ...] = setting((), "The recorded days' dates, from the counts.")
    notes: tuple[FromCounts, ...] = setting((), "What was read, used and left out of the counts.")

    score = "total_time_spent"
    score_direction = "min"
    _FROM_COUNTS: ClassVar[tuple[str, ...]] = ("dates", "notes")

    @property
    def entries(self) -> int:
        """The number of places where vehicles enter: the origin and the on-ramps."""
        raise NotImplementedError

    def read_days(self, path: str | Path, options: CountOptions) -> Days:
        """This road's demand in a file of counts."""
        raise NotImplementedError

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

    def metrics(self, state: Any) -> dict[str, jax.Array]:
        return {"total_time_spent": state.total_time_spent}

    @property
    def data_notes(self) -> tuple[str, ...]:
        if not isinstance(self.demand_scale, numbers.Real) or self.demand_scale == 1:
            return self.notes
        return *self.notes, f"demand_scale multiplies all demand by {self.demand_scale:g}."

    def replace(self, **changes: Any) -> Self:
        """A checked copy. Counts that replace the demand are scaled only if this call asks."""
        if "demand" in changes:
            defaults = {field.name: field.default for field in dataclasses.fields(self)}
            names = [*self._FROM_COUNTS]
            if _is_file(changes["demand"]) or isinstance(changes["demand"], Days):
                names.append("demand_scale")
            changes = {name: defaults[name] for name in names} | changes
        return super().replace(**changes)

    def validate(self) -> None:
        super().validate()
        demand = self.demand
        defaults = {field.name: field.default for field in dataclasses.fields(CountOptions)}
        options = {name: vars(self)[name] for name, x in defaults.items() if vars(self)[name] != x}
        if _is_file(demand):
            path: Any = demand
            if not os.path.exists(path):
                raise InputError(
                    f"demand={os.fspath(path)!r} is not 'random', 'nominal' or a file that exists."
                )
            demand = self.read_days(path, CountOptions(**options))
            vars(self).update(defaults)  # the options are now applied, and `notes` records them
        elif options:
            raise InputError(
                f"{next(iter(options))} applies to a file of counts. Give one as demand beside it."
            )
        if isinstance(demand, Days):
            vars(self).update(dates=tuple(map(str, demand.dates)), notes=demand.notes)
            if demand.exit_shares is not None:
                vars(self)["exit_shares"] = demand.exit_shares
            demand = demand.flows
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
