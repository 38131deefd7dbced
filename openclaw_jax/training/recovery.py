"""Beginning a folder of runs, or finding in it what the same call left unfinished."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from openclaw_jax.core import fingerprint
from openclaw_jax.core.errors import (
    whole_number,
)
from openclaw_jax.io import folders, guard
from openclaw_jax.storage import run_folder
from openclaw_jax.training import checkpoint
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun
from openclaw_jax.training.run import Run


def begin_or_recover(
    planned: Sequence[PlannedRun], plan: folders.Plan, options: TrainOptions
) -> list[Run | None]:
    """For each planned run, its checkpoint from an unfinished call with this plan, or None."""
    out = options.out
    assert out is not None
    batching = {"stop_at": options.stop_at, "runs_at_once": options.runs_at_once}
    plan = plan | {name: x and whole_number(name, x, high=2**62) for name, x in batching.items()}
    places = [out / run.place for run in planned]

    def check_free() -> None:
        for place in (out, *places):
            run_folder.check_free(place)
        for place in places:
            options.check_files(place)
        guard.reserve(out, [run_folder.PICTURE], adopt=False)

    if options.leads:
        for place in places:
            folders.check_not_in_use(place)
        is_unfinished = folders.begin(out, plan, check_free)
        for place in places if is_unfinished else ():
            options.check_files(place)
    else:
        is_unfinished = folders.is_planned(out, plan)
    return [
        _stored(run, place) if is_unfinished and run_folder.has_run(place) else None
        for run, place in zip(planned, places, strict=True)
    ]


def _stored(planned: PlannedRun, place: Path) -> Run:
    run = checkpoint.read(Run, place, planned.agent, planned.env)
    if 0 < run.steps < run.budget and fingerprint.holds_users_code((planned.agent, planned.env)):
        warnings.warn(
            "This call goes on from the checkpoints of an unfinished one with the same settings. "
            "If you have changed your code since then, stop it and choose another folder.",
            stacklevel=6,
        )
    return run
