"""Runs that are yet to start, and the record of them that an unfinished folder keeps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.settings import values
from openclaw_jax.data.dataset import Dataset
from openclaw_jax.envs.base import Env, spec_of
from openclaw_jax.envs.recorded import Recorded
from openclaw_jax.io.folders import Plan
from openclaw_jax.storage import manifest
from openclaw_jax.training.monitor import Monitor

_ROLES = ("agent", "env")


class PlannedRun(NamedTuple):
    """A run that is yet to start. `place` is its folder within that of its sweep."""

    agent: Agent
    env: Env
    seed: int
    place: str = ""
    data: Dataset | None = None  # which an offline run learns from


def as_trained(run: Any) -> Any:
    """A run as its executor sees it. An offline one has its data in the environment's place."""
    if run.data is None:
        return run
    return PlannedRun(run.agent, Recorded(spec_of(run.env), run.data.logged), run.seed)


def plan_of(
    runs: Sequence[PlannedRun],
    steps: int,
    monitor: Monitor | None,
    start_from: Policy | None,
    data: Dataset | None,
) -> Plan:
    """All that decides these runs. Each lists only the settings that differ from the first's."""
    things = {id(x): (x, role) for m in runs for x, role in zip(m[:2], _ROLES, strict=True)}
    described = {key: manifest.describe(x, role, {}) for key, (x, role) in things.items()}
    first = {role: described[id(getattr(runs[0], role))] for role in _ROLES}

    def entry(run: PlannedRun) -> dict[str, Any]:
        changes = {}
        for role in _ROLES:
            usual, own = first[role]["settings"], described[id(getattr(run, role))]["settings"]
            changes[role] = {name: x for name, x in own.items() if usual.get(name) != x}
        return {"place": run.place, "seed": run.seed, **changes}

    return {
        "kind": "training",
        **{role: manifest.outline(getattr(runs[0], role), role) for role in _ROLES},
        "steps": int(steps),
        "monitor": None if monitor is None else values(monitor),
        "start_from": None if start_from is None else checksum(jax.tree.leaves(start_from)),
        "data": None if data is None else data.checksum,
        "offline": runs[0].data is not None or None,
        "parts": sorted({part for run in runs for part in Path(run.place).parts[:1]}),
        "runs": list(map(entry, runs)),
    }


def departures(
    records: dict[Path, dict[str, Any]], runs: Sequence[PlannedRun], folder: Path
) -> dict[str, str]:
    """In words and by name, how runs depart from the records of those in a folder."""
    if {x: records[x]["seed"] for x in records} != {folder / run.place: run.seed for run in runs}:
        return {"runs": "its seeds or its grid are others"}
    found: dict[str, str] = {}
    for run in {(id(run.agent), id(run.env)): run for run in runs}.values():
        for role, prefix in zip(_ROLES, ("", "env."), strict=True):
            own = manifest.departures(records[folder / run.place][role], getattr(run, role), role)
            found |= {prefix + name: words for name, words in own.items()}
    return found


def is_same_work(stored: Plan, plan: Plan, runs: Sequence[PlannedRun]) -> bool:
    """Whether a stored plan is that of these runs, though another release may have worded it."""
    options = plan.keys() - {*_ROLES, "runs", "code"}
    if "runs" not in stored or "resumed_to" in stored:
        return False
    if not all(manifest.agrees(stored.get(name), plan[name]) for name in options):
        return False
    return not departures(described_runs(stored, Path()), runs, Path())


def described_runs(plan: Plan, folder: Path) -> dict[Path, dict[str, Any]]:
    """For the folder of each planned run, its `agent`, `env` and `seed` as a manifest has them."""
    runs = {}
    for entry in plan["runs"]:
        if (place := Path(entry["place"])).is_absolute() or ".." in place.parts:
            raise InputError(f"The plan in {folder} names a run outside that folder.")
        runs[folder / place] = {"seed": entry["seed"]} | {
            role: plan[role] | {"settings": plan[role]["settings"] | entry[role]} for role in _ROLES
        }
    return runs
