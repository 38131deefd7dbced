"""Calibrating a corridor again, on days that were logged with control."""

import dataclasses

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.traffic.control.days import inputs_of
from openclaw_jax.traffic.control.report import Report
from openclaw_jax.traffic.model.agreement import BLOCK, Observed
from openclaw_jax.traffic.model.calibration import Calibration, fit_and_check
from openclaw_jax.traffic.model.corridor import Corridor
from openclaw_jax.traffic.model.layout import Findings

_LOW_LIMIT = 0.5  # a share of the highest one


def check_can_refit(env: Corridor) -> None:
    """Refuse `fixed_days` that are too few or too short."""
    if len(env.dates) < 2 or env.max_steps < BLOCK:
        raise InputError(
            f"Refitting needs two days of {BLOCK} minutes or more, to leave one out, and these are "
            f"{len(env.dates)} of {env.max_steps} minutes. Try 12 whole rush hours."
        )


def refit(report: Report) -> Calibration:
    """Fit a corridor's model to all that a comparison logged, such as one in SUMO.

    Counts without control do not show what waits on the ramps, or what a merge can carry while
    its ramp is held back. These days do, above all those of `trial`. Every third day is left out
    under all controllers.
    """
    if not isinstance(report, Report):
        raise InputError(f"This needs the result of traffic.compare, got {type(report).__name__}.")
    check_can_refit(env := report.env)
    if not any((x.levels == env.rules.top).all() for x in report.traces.values()):
        raise InputError(
            "Refitting needs days without limits, on which to find the bottlenecks. Add the "
            "controller no_control to the comparison."
        )
    logs = [(inputs_of(env, x), Observed.of(x.minutes, BLOCK)) for x in report.traces.values()]
    inputs, measured = jax.tree.map(lambda *x: np.concatenate(x), *logs)
    labels = [f"{day}, {name}" for name in report.traces for day in report.days]
    days = np.arange(len(labels)).reshape(len(logs), -1).T
    found = fit_and_check(env.layout, inputs, measured, BLOCK, days, labels, env.clock)
    notes = [f"Each day counts once for each of the {len(logs)} controller(s).", *found.notes]
    if env.layout.signs and (inputs.limits > _LOW_LIMIT).all():
        notes.append("No limit was ever low, so their effect is a guess. Add traffic.trial(env).")
    # A model of days that were unlike the road is no model of the road.
    inherited = [
        f"It is fitted to days that are unlike the road. {x}" for x in report.disagreements
    ]
    findings = Findings(
        intervals=found.layout.intervals, disagreements=(*found.disagreements, *inherited)
    )
    return dataclasses.replace(
        found,
        layout=found.layout.model_copy(update={"calibration": findings}),
        notes=tuple(notes),
        inputs=(report.counts,) if report.counts else (),
    )
