"""The folder of population-based training. docs/formats.md describes it."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.experiments.population_result import WINNER, Member
from openclaw_jax.experiments.trials import Subject
from openclaw_jax.experiments.tuning_result import PICTURE
from openclaw_jax.io import folders, guard
from openclaw_jax.io.documents import damaged, read_versioned
from openclaw_jax.io.files import PathLike
from openclaw_jax.storage import manifest
from openclaw_jax.training import users_code
from openclaw_jax.training.run import Run, load

FORMAT_VERSION, RECORD = 1, "population.json"
_PARTS = "even", "odd"  # generations take turns, so that a kill leaves the last one whole
_IF_DAMAGED = "Restore it from a copy, or choose another folder."


class Folder:
    """Keeps each whole generation. Without a path, it keeps nothing."""

    def __init__(self, path: Path | None, subject: Subject, record: dict[str, Any]) -> None:
        self._path, self._subject, self._record = path, subject, record

    def restored(self) -> tuple[list[list[Member]], Sequence[Any]]:
        """The generations so far, and the runs of the last one."""
        history = [
            [
                Member(point, parent, np.nan if score is None else score)
                for point, parent, score in x
            ]
            for x in self._record["history"]
        ]
        agent, env, _, vary, _ = self._subject
        runs = []
        for i, member in enumerate(history[-1] if history else ()):
            own_agent, own_env = vary(agent, env, member.settings)
            runs.append(load(self._place(len(history), i), agent=own_agent, env=own_env))
        return history, runs

    def store(self, history: list[list[Member]], runs: Sequence[Run]) -> None:
        """Save a generation's runs, and then the record that makes them the latest."""
        for i, run in enumerate(runs if self._path else ()):
            run.save(self._place(len(history), i), overwrite=True)
        self._write(history=[[(*x[:2], _finite(x.score)) for x in members] for members in history])

    def confirmed(
        self, seeds: int, measure: Callable[[], list[list[float]]]
    ) -> dict[str, np.ndarray]:
        """The scores of the winner's schedule and of the starting settings, measured only once."""
        known = self._record["confirmed"]
        if seeds and str(seeds) not in known:
            self._write(confirmed=known | {str(seeds): [[*map(_finite, x)] for x in measure()]})
        rows = np.array(self._record["confirmed"].get(str(seeds), ()), float)
        return dict(zip(("winner", "start"), rows, strict=False))

    def _place(self, generation: int, index: int) -> Path:
        assert self._path is not None
        return self._path / _PARTS[generation % 2] / f"run-{index}"

    def _write(self, **changes: Any) -> None:
        self._record |= changes
        if self._path is not None:
            text = json.dumps({"format_version": FORMAT_VERSION} | self._record)
            guard.write_file(self._path / RECORD, text.encode())


def _finite(score: float) -> float | None:
    return score if np.isfinite(score) else None


@contextlib.contextmanager
def opened(out: PathLike | None, subject: Subject, definition: dict[str, Any]) -> Iterator[Folder]:
    """The folder of this very search, locked. `subject` and `definition` decide it."""
    start = {"agent": subject.agent, "env": subject.env}
    record: dict[str, Any] = {role: manifest.describe(x, role, {}) for role, x in start.items()}
    record |= {"definition": definition, "code": users_code.checksums(tuple(start.values()))}
    record |= {"history": [], "confirmed": {}}
    if out is None:
        yield Folder(None, subject, record)
        return
    with folders.hold(path := Path(out)):
        folders.check_no_other_work(path, "population")
        guard.check_replaceable(path / PICTURE, path / RECORD)
        if (path / RECORD).exists():
            record = _checked(path, record, start)
        else:
            for name in (name for name in (*_PARTS, WINNER) if (path / name).exists()):
                raise InputError(
                    f"{path} holds a {name}, where the population would keep its runs. Choose "
                    f"another folder, such as {folders.unused_folder(path)}."
                )
        folders.begin(path, {"kind": "population", "parts": [*_PARTS, WINNER]})
        (folder := Folder(path, subject, record))._write()
        yield folder


def _checked(path: Path, wanted: dict[str, Any], start: dict[str, Any]) -> dict[str, Any]:
    """The stored record, if it is of the same search."""
    stored = read_versioned(path / RECORD, FORMAT_VERSION, _IF_DAMAGED, limit_mb=100)
    if stored.keys() != wanted.keys():
        raise damaged(path / RECORD, _IF_DAMAGED)
    own = wanted["definition"]
    changed = [f"another {name}" for name in own if stored["definition"].get(name) != own[name]]
    for role, thing in start.items():
        changed += manifest.differences(stored[role], thing, role)
    if edited := users_code.edited(stored["code"], wanted["code"]):
        changed.append(f"other code in {edited}")
    if changed:
        raise InputError(
            f"The population in {path} is of another call ({changed[0]}). Repeat that call to "
            "resume it, or choose another folder."
        )
    return stored
