"""Run folders. docs/formats.md describes the format.

One safetensors file holds everything, with a JSON manifest in its header, so that a save is a
single atomic rename. `run.json` and `metrics.csv` are copies for people to read.
"""

import dataclasses
import json
import os
import re
import uuid
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import is_key, named_leaves, structure_of, type_name
from openclaw_jax.core.settings import values
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.python_env import External
from openclaw_jax.execution.compiled import state_types
from openclaw_jax.io.files import PathLike, check_version, numbered, write_atomically
from openclaw_jax.storage import manifest, tensor_file
from openclaw_jax.storage.history import History
from openclaw_jax.storage.stored_spaces import describe_spec, rebuild_spec
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.snapshot import R, Snapshot

FORMAT_VERSION = 1
BEST = "best"
CHECKPOINT, SUMMARY, METRICS, PICTURE = (
    "checkpoint.safetensors",
    "run.json",
    "metrics.csv",
    "learning_curve.png",
)


def write(run: Snapshot, folder: PathLike, *, overwrite: bool = False) -> None:
    """Store a run. Unless `overwrite`, the folder must be free or hold this run, no further on."""
    folder = Path(folder)
    if not overwrite:
        check_free(folder, run)
    elif seed_folders(folder):
        raise InputError(
            f"{folder} holds a sweep, which one run cannot replace. Choose another folder."
        )
    tensors = {
        f"state/{path}": np.asarray(jax.random.key_data(x) if is_key(x) else x)
        for path, x in named_leaves(run.state).items()
    }
    record = describe(run, tensors)
    text = json.dumps(record, indent=2)
    for name in (CHECKPOINT, SUMMARY, METRICS):
        for draft in folder.glob(f".{name}.*.partial"):  # left by a save that was killed
            draft.unlink(missing_ok=True)
    _write_best(run, folder / BEST)
    write_atomically(folder / CHECKPOINT, tensor_file.to_bytes(text, tensors, FORMAT_VERSION))
    if overwrite:
        (folder / PICTURE).unlink(missing_ok=True)
    write_atomically(folder / SUMMARY, f"{text}\n".encode())
    write_atomically(folder / METRICS, run.history.to_csv(run.agent.steps_per_iteration).encode())


def describe(run: Snapshot, tensors: manifest.Tensors) -> dict[str, Any]:
    """A run's manifest. The arrays that it refers to go into `tensors`."""
    history = dict(vars(run.history))
    tensors["history"] = history.pop("sums")
    return {
        "format_version": FORMAT_VERSION,
        "run_id": run.run_id,
        "agent": manifest.describe(run.agent, "agent", tensors),
        "env": manifest.describe(run.env, "env", tensors),
        "spec": describe_spec(run.policy.spec),
        "seed": run.seed,
        "steps": run.steps,
        "budget": run.budget,
        "seconds": run.seconds,
        "diverged": run.diverged,
        "monitor": run.monitor and values(run.monitor),
        "scores": run.evaluations,
        "stopped": run.stopped,
        "score": {"name": run.env.score, "direction": run.env.score_direction},
        "steps_per_iteration": run.agent.steps_per_iteration,
        "history": history,
        "platform": run.platform,
    }


def _write_best(run: Snapshot, folder: Path) -> None:
    """It goes first, so a kill leaves a best state that is at least as good as the run knows."""
    held = open_folder(folder, header_only=True)[0] if (folder / CHECKPOINT).exists() else {}
    if run.best is not None:
        if (held.get("run_id"), held.get("steps")) != (run.run_id, run.best.steps):
            write(dataclasses.replace(run.best, run_id=run.run_id), folder, overwrite=True)
    elif held and held["run_id"] != run.run_id:  # of the run that is being overwritten
        _remove(folder)


def _remove(folder: Path) -> None:
    for name in (SUMMARY, METRICS, CHECKPOINT):
        (folder / name).unlink(missing_ok=True)


def read(kind: type[R], folder: PathLike, agent: Agent | None, env: Env | None) -> R:
    """The run in a folder. `agent` and `env` take the place of the stored ones."""
    if agent is not None:
        check_agent(agent)
    if env is not None:
        check_declarations(env)
    record, tensors = open_folder(folder)
    best, best_folder = (
        None,
        Path(folder).parent / BEST if Path(folder).is_file() else Path(folder, BEST),
    )
    if record.get("scores") and (best_folder / CHECKPOINT).exists():
        best = read(kind, best_folder, agent, env)
    for role, given in (("agent", agent), ("env", env)):
        if given is not None and (changed := manifest.differences(record[role], given, role)):
            warnings.warn(
                f"The {role} differs from the stored one: {'; '.join(changed)}.", stacklevel=3
            )
            record["run_id"] = uuid.uuid4().hex  # a fork, which must not overwrite its siblings
    agent = manifest.rebuild(record["agent"], "agent", tensors, agent)
    if env is None and record["env"]["class"] == External.__name__ and record.get("spec"):
        spec = rebuild_spec(record["spec"])
        env = External(spec.observation_space, spec.action_space, spec.masked)
    env = manifest.rebuild(record["env"], "env", tensors, env)
    if agent.steps_per_iteration != record["steps_per_iteration"]:
        raise _misfit(
            folder,
            "num_envs × rollout_steps",
            record["steps_per_iteration"],
            agent.steps_per_iteration,
        )
    types = state_types(agent, env)
    stored = {name[6:]: x for name, x in tensors.items() if name.startswith("state/")}
    leaves = []
    for path, wanted in named_leaves(types).items():
        if path not in stored:
            raise _misfit(folder, path, "absent", type_name(wanted))
        leaf: Any = stored.pop(path)
        leaves.append(jax.random.wrap_key_data(leaf) if is_key(wanted) else leaf)
        if type_name(leaves[-1]) != type_name(wanted):
            raise _misfit(folder, path, type_name(leaf), type_name(wanted))
    for path, leaf in stored.items():
        raise _misfit(folder, path, type_name(leaf), "nothing")
    return kind(
        agent=agent,
        env=env,
        state=structure_of(types).unflatten(leaves),
        history=_history(record, tensors),
        **{k: record[k] for k in ("seed", "budget", "run_id", "seconds", "platform", "diverged")},
        monitor=Monitor(**record["monitor"]) if record.get("monitor") else None,
        evaluations=tuple(map(tuple, record.get("scores", ()))),
        best=best,
        stopped=record.get("stopped"),
    )


def read_history(folder: PathLike) -> tuple[dict[str, Any], History]:
    """A run's manifest and metrics, which need neither its agent nor its environment."""
    record, tensors = open_folder(folder)
    return record, _history(record, tensors)


def seed_folders(folder: PathLike) -> list[Path]:
    """The runs of a sweep's folder, by their place in its grid and by seed."""
    patterns = f"seed-*/{CHECKPOINT}", f"*=*/seed-*/{CHECKPOINT}"
    found = [p.parent for pattern in patterns for p in Path(folder).glob(pattern)]
    found = [p for p in found if re.fullmatch(r"seed-\d+", p.name)]
    return sorted(found, key=lambda p: (p.parent, int(p.name[5:])))


def run_folders(folder: PathLike) -> list[Path]:
    """The runs that a path stands for: those of a sweep, else the path itself."""
    return seed_folders(folder) or [Path(folder)]


def check_free(folder: PathLike, run: Snapshot | None = None) -> None:
    """Refuse a folder in which saving `run`, or a new run, would destroy something."""
    folder = Path(folder)
    nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.exists(p))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Name a folder, such as runs/first.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write in {nearest}. Choose a folder that you can write to.")
    if run is not None and (folder / CHECKPOINT).exists():
        record, _ = open_folder(folder, header_only=True)
        if record["run_id"] == run.run_id:
            if record["steps"] <= run.steps:
                return
            raise InputError(
                f"{folder} holds this run at step {record['steps']:,}, further on than "
                f"{run.steps:,}. Choose another folder, such as {unused_folder(folder)}."
            )
    if (folder / CHECKPOINT).exists() or seed_folders(folder):
        raise InputError(
            f"{folder} already holds another run. Resume that one, or choose another folder, "
            f"such as {unused_folder(folder)}."
        )
    if taken := [name for name in (SUMMARY, METRICS, PICTURE, BEST) if (folder / name).exists()]:
        raise InputError(
            f"{folder} holds a {taken[0]} that a run would overwrite. Choose another folder, "
            f"such as {unused_folder(folder)}."
        )


def discard_untrained(folder: Path) -> None:
    """Remove the files of a run that has taken no step."""
    if (folder / CHECKPOINT).exists() and open_folder(folder, header_only=True)[0]["steps"] == 0:
        _remove(folder)


def unused_folder(folder: Path) -> Path:
    """`folder` if it does not exist, else the first free one of `folder-2`, `folder-3`, ..."""
    return next(free for free in numbered(folder) if not free.exists())


def _history(record: dict[str, Any], tensors: manifest.Tensors) -> History:
    stored = record["history"]
    return History(
        stored["stride"], stored["iterations"], tuple(stored["names"]), tensors["history"]
    )


def open_folder(
    folder: PathLike, *, header_only: bool = False
) -> tuple[dict[str, Any], manifest.Tensors]:
    """A run's manifest and tensors."""
    path = Path(folder)
    if path.name != CHECKPOINT:
        path /= CHECKPOINT
    if not os.path.isfile(path):
        seeds = seed_folders(folder)
        advice = (
            f"It holds a sweep; name one seed, such as {seeds[0]}."
            if seeds
            else "Name a folder that training wrote."
        )
        raise InputError(f"{folder} holds no run: there is no {CHECKPOINT} in it. {advice}")
    summary = path.with_name(SUMMARY)
    check_version(_version_in_summary(summary), FORMAT_VERSION, summary)
    return tensor_file.read(path, FORMAT_VERSION, header_only=header_only)


def _version_in_summary(path: Path) -> int:
    try:
        return int(json.loads(path.read_bytes())["format_version"])
    except (OSError, ValueError, KeyError, TypeError):
        return FORMAT_VERSION  # it is only a copy; the checkpoint decides


def _misfit(folder: PathLike, what: str, stored: object, wanted: object) -> InputError:
    return InputError(
        f"The run in {folder} does not fit this agent and environment: {what} is stored as "
        f"{stored}, and they need {wanted}. Pass them with the settings in its {SUMMARY}."
    )
