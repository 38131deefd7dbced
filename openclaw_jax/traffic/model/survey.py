"""Correcting a corridor file's ramps and peaks by its counts, before the model is fitted."""

import itertools
import math
from typing import Any

import numpy as np

from openclaw_jax.traffic.model.layout import LEAST_GAP, Layout, OffRamp, OnRamp
from openclaw_jax.traffic.model.ramp_flows import (
    MISCOUNT,
    Counted,
    Gap,
    plausible_peaks,
    ramp_flows,
    typical_peak,
)

# A gap between stations hides a ramp if it gains or loses more than a miscount, and so many veh/h.
_HIDDEN_FLOW = 100
_EXIT_SHARE = 0.02  # an exit's share is replaced if the counts differ from it by more
_MOST_RAMPS = 50


def surveyed(layout: Layout, counted: Counted) -> tuple[Layout, list[str]]:
    """The corridor with the ramps, peaks and shares that its counts show; and what was changed."""
    notes = []
    for gap in ramp_flows(layout, counted).gaps:
        if abs(gap.unexplained) > max(MISCOUNT * gap.passing, _HIDDEN_FLOW):
            layout, note = _with_hidden_ramp(layout, gap)
            notes.append(note)
    found = ramp_flows(layout, counted)
    entries = []
    for entry, flows in zip(layout.entries, np.moveaxis(found.entering, 2, 0), strict=True):
        changes: dict[str, Any] = {}
        low, high = plausible_peaks(flows)
        if not entry.peak or not low <= entry.peak <= high:
            changes["peak"] = max(round(typical_peak(flows), -1), 10.0)
        if isinstance(entry, OnRamp) and typical_peak(flows) > entry.capacity:
            changes["capacity"] = 100.0 * math.ceil(flows.max() / 100)
        name = f"the ramp {layout.label(entry)}" if isinstance(entry, OnRamp) else "the origin"
        notes += [
            f"By the counts, the {key} of {name} is {value:,.0f} veh/h, not {old:,.0f}."
            for key, value in changes.items()
            if (old := getattr(entry, key))
        ]
        entries.append(entry.model_copy(update=changes))
    exits = []
    for ramp, share in zip(layout.off_ramps, found.exit_shares.mean((0, 1)).tolist(), strict=True):
        if ramp.share and abs(share - ramp.share) > _EXIT_SHARE:
            notes.append(
                f"By the counts, the share of the ramp {layout.label(ramp)} is {share:.1%}, not "
                f"{ramp.share:.1%}."
            )
        is_kept = ramp.share and abs(share - ramp.share) <= _EXIT_SHARE
        exits.append(ramp if is_kept else ramp.model_copy(update={"share": round(share, 3)}))
    changed = {"origin": entries[0], "on_ramps": tuple(entries[1:]), "off_ramps": tuple(exits)}
    return layout.model_copy(update=changed), notes


def _with_hidden_ramp(layout: Layout, gap: Gap) -> tuple[Layout, str]:
    """Put a ramp in the middle of the gap's longest stretch without one."""
    kind, verb = ("on_ramps", "gains") if gap.unexplained > 0 else ("off_ramps", "loses")
    finding = (
        f"Between {gap.names}, the road {verb} {abs(gap.unexplained):,.0f} veh/h that no ramp of "
        "the file explains."
    )
    cuts = [0.0, *layout.section_ends, *(ramp.at for ramp in layout.ramps)]
    inside = sorted([gap.start, gap.end, *(x for x in cuts if gap.start < x < gap.end)])
    start, end = max(itertools.pairwise(inside), key=lambda ends: ends[1] - ends[0])
    at, ramps = round((start + end) / 2, 3), getattr(layout, kind)
    if min(abs(at - cut) for cut in cuts) * layout.km < LEAST_GAP or len(ramps) == _MOST_RAMPS:
        return layout, f"{finding} There is no room for one, so check both stations."
    ramp = OnRamp(at=at) if gap.unexplained > 0 else OffRamp(at=at, share=0)
    ramps = tuple(sorted([*ramps, ramp], key=lambda x: x.at))
    return layout.model_copy(update={kind: ramps}), (
        f"{finding} So one is added at {at:g} {layout.length_unit}. Check its place; if there is "
        "no ramp, one of the two stations miscounts."
    )
