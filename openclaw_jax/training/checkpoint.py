"""Run folders. docs/formats.md describes the format.

One safetensors file holds everything, with a JSON manifest in its header, so that a save is a
single atomic rename. `run.json` and `metrics.csv` are copies for people to read.
"""

import json
import os
import re
import uuid
import warnings
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core import registry
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.files import PathLike, check_version, write_atomically
from openclaw_jax.core.pytree import is_key, named_leaves, structure_of, type_name
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.training import manifest
from openclaw_jax.training.history import History
from openclaw_jax.training.program import state_types
from openclaw_jax.training.snapshot import Snapshot

FORMAT_VERSION = 1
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
    history = dict(vars(run.history))
    tensors["history"] = history.pop("sums")
    record = {
        "format_version": FORMAT_VERSION,
        "run_id": run.run_id,
        "agent": manifest.describe(run.agent, "agent", tensors),
        "env": manifest.describe(run.env, "env", tensors),
        "seed": run.seed,
        "steps": run.steps,
        "budget": run.budget,
        "seconds": run.seconds,
        "diverged": run.diverged,
        "score": {"name": run.env.score, "direction": run.env.score_direction},
        "steps_per_iteration": run.agent.steps_per_iteration,
        "history": history,
        "platform": run.platform,
    }
    text = json.dumps(record, indent=2)
    tensors = {name: np.asarray(x, order="C") for name, x in tensors.items()}
    header = {
        "format_version": str(FORMAT_VERSION),
        "manifest": text,
        "crc32": _checksum(text, tensors),
    }
    for draft in folder.glob(".*.partial"):  # left by a save that was killed
        draft.unlink(missing_ok=True)
    write_atomically(folder / CHECKPOINT, safetensors.numpy.save(tensors, header))
    if overwrite:
        (folder / PICTURE).unlink(missing_ok=True)
    write_atomically(folder / SUMMARY, f"{text}\n".encode())
    write_atomically(folder / METRICS, run.history.to_csv(run.agent.steps_per_iteration).encode())


def read(folder: PathLike, agent: Agent | None, env: Env | None) -> Snapshot:
    """The run in a folder. `agent` and `env` take the place of the stored ones."""
    if agent is not None:
        check_agent(agent)
    if env is not None:
        check_declarations(env)
    record, tensors = _open(folder)
    for role, given in (("agent", agent), ("env", env)):
        if given is not None and (changed := manifest.differences(record[role], given, role)):
            warnings.warn(
                f"The {role} differs from the stored one: {'; '.join(changed)}.", stacklevel=3
            )
            record["run_id"] = uuid.uuid4().hex  # a fork, which must not overwrite its siblings
    agent = manifest.rebuild(record["agent"], "agent", tensors, agent, registry.agent_class)
    env = manifest.rebuild(record["env"], "env", tensors, env, registry.env_class)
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
    return Snapshot(
        agent=agent,
        env=env,
        state=structure_of(types).unflatten(leaves),
        history=_history(record, tensors),
        **{k: record[k] for k in ("seed", "budget", "run_id", "seconds", "platform", "diverged")},
    )


def read_history(folder: PathLike) -> tuple[dict[str, Any], History]:
    """A run's manifest and metrics, which need neither its agent nor its environment."""
    record, tensors = _open(folder)
    return record, _history(record, tensors)


def seed_folders(folder: PathLike) -> list[Path]:
    """The runs of a sweep's folder, by seed."""
    found = [p.parent for p in Path(folder).glob(f"seed-*/{CHECKPOINT}")]
    found = [p for p in found if re.fullmatch(r"seed-\d+", p.name)]
    return sorted(found, key=lambda p: int(p.name[5:]))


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
        record, _ = _open(folder, header_only=True)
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
    if taken := [name for name in (SUMMARY, METRICS, PICTURE) if (folder / name).exists()]:
        raise InputError(
            f"{folder} holds a {taken[0]} that a run would overwrite. Choose another folder, "
            f"such as {unused_folder(folder)}."
        )


def unused_folder(folder: Path) -> Path:
    """`folder` if it does not exist, else the first free one of `folder-2`, `folder-3`, ..."""
    stem, number = folder if folder.name else folder / "run", 1
    while folder.exists():
        number += 1
        folder = stem.with_name(f"{stem.name}-{number}")
    return folder


def _history(record: dict[str, Any], tensors: manifest.Tensors) -> History:
    stored = record["history"]
    return History(
        stored["stride"], stored["iterations"], tuple(stored["names"]), tensors["history"]
    )


def _open(
    folder: PathLike, *, header_only: bool = False
) -> tuple[dict[str, Any], manifest.Tensors]:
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
    damaged = f"{path} is truncated or damaged. Restore it from a copy, or train again."
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            check_version(int(header["format_version"]), FORMAT_VERSION, path)
            names = [] if header_only else file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        if not header_only and header["crc32"] != _checksum(header["manifest"], tensors):
            raise InputError(damaged)
        return json.loads(header["manifest"]), tensors
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(damaged) from error


def _version_in_summary(path: Path) -> int:
    try:
        return int(json.loads(path.read_bytes())["format_version"])
    except (OSError, ValueError, KeyError, TypeError):
        return FORMAT_VERSION  # it is only a copy; the checkpoint decides


def _checksum(text: str, tensors: manifest.Tensors) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].tobytes(), zlib.crc32(name.encode(), crc))
    return f"{crc:08x}"


def _misfit(folder: PathLike, what: str, stored: object, wanted: object) -> InputError:
    return InputError(
        f"The run in {folder} does not fit this agent and environment: {what} is stored as "
        f"{stored}, and they need {wanted}. Pass them with the settings in its {SUMMARY}."
    )
