"""The reasons why a comparison on a corridor may not report a saving."""

from collections.abc import Iterable

import numpy as np

from openclaw_jax.traffic.control.days import inputs_of
from openclaw_jax.traffic.model.agreement import BLOCK, Agreement, Observed, contradicted_peaks
from openclaw_jax.traffic.model.corridor import Corridor, Trace
from openclaw_jax.traffic.model.corridor_counts import UNCHECKED
from openclaw_jax.traffic.model.prediction import predicted


def of_file(env: Corridor) -> list[str]:
    """What the file's calibration found, and where its demand contradicts the counts."""
    found = [*env.layout.disagreements, *(x for x in env.notes if x.startswith(UNCHECKED))]
    if env.measured is None:
        return found
    return found + contradicted_peaks(env.layout, np.asarray(env.demand))


def of_model(env: Corridor) -> list[str]:
    """Where the file's model disagrees with the detectors, over all recorded days."""
    if env.measured is None:
        return []
    return _beside_measured(env, predicted(env.layout, inputs_of(env), _block(env)))


def of_sumo(env: Corridor, traces: Iterable[Trace]) -> list[str]:
    """Where SUMO disagrees with the detectors, if one of the controllers left the road alone."""
    for trace in traces if env.measured is not None else ():
        if (trace.levels == env.rules.top).all() and np.isinf(trace.rates).all():
            return _beside_measured(env, Observed.of(trace.minutes, _block(env)))
    return []


def _block(env: Corridor) -> int:
    return min(BLOCK, env.max_steps)


def _beside_measured(env: Corridor, simulated: Observed) -> list[str]:
    readings = np.asarray(env.measured)
    flows, speeds = np.moveaxis(np.where(readings < 0, np.nan, readings), -1, 0)
    measured = Observed.in_blocks(flows, speeds, None, _block(env))
    return Agreement(env.layout, measured, simulated, _block(env)).disagreements()
