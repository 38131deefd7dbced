"""Resuming a folder of runs from what it stores, without the call that started it."""

import dataclasses
from pathlib import Path
from typing import Any

from openclaw_jax.core import registry
from openclaw_jax.core.errors import InputError
from openclaw_jax.envs.base import Env
from openclaw_jax.io import folders
from openclaw_jax.io.documents import damaged
from openclaw_jax.io.files import PathLike
from openclaw_jax.storage import manifest, run_folder
from openclaw_jax.training import planned
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.resume import resume_runs
from openclaw_jax.training.run import Run, load
from openclaw_jax.training.start import start_runs


def runs_in(folder: Path) -> dict[Path, dict[str, Any]]:
    """The folder of each saved or planned run, with the record of its `agent`, `env` and `seed`."""
    plan = folders.unfinished_plan(folder) or {}
    if "runs" not in plan:
        return {place: run_folder.read_manifest(place) for place in run_folder.run_folders(folder)}
    try:
        return planned.described_runs(plan, folder)
    except (KeyError, TypeError):
        raise damaged(folder / folders.UNFINISHED, folders.IF_DAMAGED) from None


def start_missing(folder: Path, env: Env | None, options: TrainOptions) -> None:
    """Save the initial state of each planned run that was killed before its first checkpoint."""
    records = runs_in(folder)
    saved = [place for place in records if run_folder.has_run(place)]
    if len(saved) == len(records) or not (plan := folders.unfinished_plan(folder)):
        return
    tensors = run_folder.open_folder(saved[0])[1] if saved else {}
    runs = []
    try:
        for place, record in records.items():
            agent = manifest.rebuild(record["agent"], "agent", tensors, None)
            own = manifest.rebuild(record["env"], "env", tensors, _env_like(record, env))
            name = "/".join(place.relative_to(folder).parts)
            runs.append(planned.PlannedRun(agent, own, record["seed"], name))
        monitor = Monitor(**plan["monitor"]) if plan["monitor"] else None
        is_bare = plan["start_from"] is None and plan.get("data") is None
        matches_plan = is_bare and not planned.departures(records, runs, folder)
    except KeyError:  # an array that no saved run holds
        matches_plan = False
    if not matches_plan:
        raise InputError(
            f"{len(records) - len(saved):,} of the {len(records):,} runs in {folder} have not "
            "started, and need data that is not stored there. Repeat the call that began them."
        )
    options = dataclasses.replace(options, only_start=True, runs_at_once=plan.get("runs_at_once"))
    with folders.hold(folder, reopen=True):
        start_runs(runs, plan["steps"], options, monitor=monitor)


def resume_folder(steps: int | None, env: Env | None, options: TrainOptions) -> list[Run]:
    """Continue the run or the sweep in `options.out`, saving to it."""
    options, folder = options.checked(), options.out
    assert folder is not None
    with options.in_effect():
        start_missing(folder, env, options)
        plan = folders.unfinished_plan(folder) or {"kind": "training"}
        places = list(runs_in(folder))
        runs = [load_like(place, env) for place in places]
        steps = plan.get("resumed_to") if steps is None else steps
        plan = plan if steps is None else plan | {"resumed_to": steps}
        options = dataclasses.replace(options, runs_at_once=plan.get("runs_at_once"))
        return resume_runs(runs, steps, options, places, plan)


def load_like(folder: PathLike, env: Env | None) -> Run:
    """`load`, but a user's `env` is first rebuilt with the plain arguments that the run stored."""
    return load(folder, env=_env_like(run_folder.read_manifest(folder), env))


def own_env(name: str, record: dict[str, Any], given: dict[str, Any]) -> Env:
    """A stored run's environment of a class that the user has named, with the `given` arguments."""
    stored = manifest.stored_arguments(registry.env_class(name), record["env"], {})
    return registry.make_env(name, **stored | given)


def _env_like(record: dict[str, Any], env: Env | None) -> Env | None:
    if env is None or manifest.has_only_spaces(record["env"]):
        return env
    return manifest.with_stored_arguments(env.unwrapped, record["env"], {})
