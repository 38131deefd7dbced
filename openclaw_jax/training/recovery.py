"""Beginning a folder of runs, or finding in it what the same call left unfinished."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.io import folders, guard
from openclaw_jax.io.documents import damaged
from openclaw_jax.storage import run_folder
from openclaw_jax.training import checkpoint, users_code
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun, is_same_work
from openclaw_jax.training.run import Run


def begin_or_recover(
    planned: Sequence[PlannedRun],
    plan: folders.Plan,
    options: TrainOptions,
    monitor: Monitor | None,
) -> list[Run | None]:
    """For each planned run, its checkpoint from an unfinished call with this plan, or None."""
    out = options.out
    assert out is not None
    batching = {"stop_at": options.stop_at, "runs_at_once": options.runs_at_once}
    plan = plan | {name: x and whole_number(name, x, high=2**62) for name, x in batching.items()}
    places, things = [out / run.place for run in planned], (planned[0].agent, planned[0].env)
    plan |= {"code": code} if (code := users_code.checksums(things)) else {}
    if (stored := folders.unfinished_plan(out)) and _is_same_work(stored, plan, planned, out):
        edited = users_code.edited(stored.get("code"), code)
        if edited and not options.only_start and any(map(_has_trained, places)):
            raise InputError(
                f"{out} holds this call's unfinished work, but {edited} has been edited since. "
                "Choose another folder. To go on with the new code instead, use "
                f"`openclaw-jax train --resume {shlex.quote(str(out))}`, or the run's resume()."
            )
        plan = stored

    def check_free() -> None:
        for place in (out, *places):
            run_folder.check_free(place)
        for run, place in zip(planned, places, strict=True):
            options.check_files(place)
            checkpoint.check_parts_are_free(run, monitor, place)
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
        checkpoint.read(Run, place, run.agent, run.env)
        if is_unfinished and run_folder.has_run(place)
        else None
        for run, place in zip(planned, places, strict=True)
    ]


def _is_same_work(
    stored: folders.Plan, plan: folders.Plan, planned: Sequence[PlannedRun], out: Path
) -> bool:
    try:
        return is_same_work(stored, plan, planned)
    except (KeyError, TypeError):
        raise damaged(out / folders.UNFINISHED, folders.IF_DAMAGED) from None


def _has_trained(place: Path) -> bool:
    return run_folder.has_run(place) and run_folder.read_manifest(place)["steps"] > 0
