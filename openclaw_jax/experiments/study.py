"""Where a search keeps its trials: an Optuna study, in a folder or in a database."""

import contextlib
import json
import os
import sqlite3
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.renamed import with_present_names
from openclaw_jax.envs.base import Env
from openclaw_jax.experiments.task_file import TASK
from openclaw_jax.experiments.tuning_result import PICTURE, SETTINGS
from openclaw_jax.io import folders
from openclaw_jax.io.files import PathLike, check_version, replacing
from openclaw_jax.io.guard import check_replaceable, claim
from openclaw_jax.storage import manifest
from openclaw_jax.training import users_code

FORMAT_VERSION, STUDY = 1, "study.sqlite3"
_NAME, _BEGINS = "openclaw-jax", b'preset = "none"\n'


class OtherStudyError(InputError):
    """The stored study is of another search. `is_released` says that release 0.2.0 began it."""

    is_released = False


@contextlib.contextmanager
def open_study(
    optuna: Any,
    out: PathLike | None,
    storage: str | None,
    start: tuple[Agent, Env],
    search: dict[str, Any],
) -> Iterator[Any]:
    """The stored study, or a new one. Trials that were left under way are marked as failed.

    Args:
        start: The agent and the environment whose settings are varied.
        search: All else that decides the trials.
    """
    roles = dict(zip(("agent", "env"), start, strict=True))
    described = {role: manifest.describe(thing, role, {}) for role, thing in roles.items()}
    definition = json.loads(json.dumps({"format_version": FORMAT_VERSION, **described, **search}))
    where, name, goal = "the storage" if storage else out, _NAME, start[1].score_direction
    if storage is not None:  # which other searches may use too
        name += f"-{checksum(os.path.abspath(out) if out else json.dumps(definition)):08x}"
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        if out is not None:
            stack.enter_context(folders.hold(Path(out)))
            folders.check_no_other_work(Path(out), "study")
            _claim(Path(out), has_own_database=storage is None)
        urls, errors = require("sqlalchemy", "tune").URL, require("sqlalchemy.exc", "tune")
        stack.enter_context(_naming_failures(where, errors, optuna))
        if storage is None and out is not None:
            storage = urls.create("sqlite", database=str(Path(out, STUDY))).render_as_string()
            if not Path(out, STUDY).exists():
                # Optuna makes its tables one by one, and cannot open a file with only some.
                with replacing(Path(out, STUDY)) as draft:
                    url = urls.create("sqlite", database=str(draft)).render_as_string()
                    optuna.storages.RDBStorage(url).engine.dispose()
        direction = "minimize" if goal == "min" else "maximize"
        study = optuna.create_study(
            storage=storage, study_name=name, direction=direction, load_if_exists=True
        )
        code = users_code.checksums(start)
        if "definition" not in study.user_attrs:
            study.set_user_attr("code", code)
            study.set_user_attr("definition", definition)
        stored = with_present_names(study.user_attrs["definition"])
        check_version(stored["format_version"], FORMAT_VERSION, str(where))
        changed = [
            f"another {key}"
            for key in (*search, "target")
            if stored.get(key) != definition.get(key)
        ]
        for role, thing in roles.items():
            if found := manifest.differences(stored[role], thing, role):
                changed.append(f"another {role} ({'; '.join(found)})")
        if edited := users_code.edited(study.user_attrs.get("code"), code):
            changed.append(f"other code in {edited}")
        if changed:
            error = OtherStudyError(
                f"The study in {where} was made with {changed[0]}. Repeat its call to resume it, "
                "or choose another folder."
            )
            error.is_released = "code" not in study.user_attrs
            raise error
        if out is not None:
            folders.begin(Path(out), {"kind": "study", "definition": definition})
        states = optuna.trial.TrialState
        for _ in study.get_trials(states=[states.WAITING]):
            study.ask()  # only a running trial can be ended
        for trial in study.get_trials(states=[states.RUNNING]):
            study.tell(trial.number, state=states.FAIL)
        yield study


def _claim(out: Path, *, has_own_database: bool) -> None:
    """Refuse a folder in which the study would change a file that is not its own."""
    if has_own_database and (out / STUDY).exists() and not _holds_only_our_study(out / STUDY):
        raise InputError(
            f"{out / STUDY} is damaged, or no study of openclaw_jax, so it is left as it is. Move "
            f"it, or choose another folder, such as {folders.unused_folder(out)}."
        )
    check_replaceable(out / TASK)
    # Release 0.2.0 kept no list of its files. With a storage, only their content tells.
    is_ours = (out / STUDY).exists() and has_own_database
    with contextlib.suppress(OSError), open(out / SETTINGS, "rb") as file:
        is_ours |= not has_own_database and (out / PICTURE).exists() and file.readline() == _BEGINS
    claim(out, (SETTINGS, PICTURE), adopt=is_ours)


def _holds_only_our_study(path: Path) -> bool:
    address = f"{path.resolve().as_uri()}?mode=rw"  # so that a write that a kill cut off is undone
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            names = database.execute("SELECT study_name FROM studies").fetchall()
    except sqlite3.Error:
        return False
    return all(name == _NAME for (name,) in names)


@contextlib.contextmanager
def next_batch(optuna: Any, study: Any, size: int) -> Iterator[tuple[Any, int]]:
    """Yield a copy of the study in memory, and how many trials to run in it.

    The trials are stored only after the whole batch. So a batch that a kill cuts off leaves no
    trace, and the next call draws and trains the same batch again.
    If the kill came while its trials were being stored, the copy goes back to the batch's start.
    """
    trials = study.get_trials(deepcopy=False)
    first, size = unfinished_batch(study) or (len(trials), size)
    scratch = optuna.create_study(direction=study.direction)
    scratch.add_trials(trials[:first])
    yield scratch, size
    for trial in scratch.get_trials()[len(trials) :]:
        trial.user_attrs["batch"] = [first, size]
        study.add_trial(trial)


def unfinished_batch(study: Any) -> tuple[int, int] | None:
    """The first trial's number and the size of a batch that is stored only in part."""
    trials = study.get_trials(deepcopy=False)
    first, size = trials[-1].user_attrs.get("batch", (0, 0)) if trials else (0, 0)
    return (first, size) if len(trials) < first + size else None


def importance(optuna: Any, study: Any) -> dict[str, float]:
    """PED-ANOVA over the complete trials; nothing if they are too few or all alike."""
    scores = [trial.value for trial in study.trials if trial.state.name == "COMPLETE"]
    if len(scores) < 4 or len(set(scores)) == 1:
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name: float(share) for name, share in shares.items()}


def confirmed(
    study: Any, best: Any, work: Callable[[int], Any], *, seeds: int
) -> dict[str, np.ndarray]:
    """What `work(seeds)` finds for the winner and for the starting settings. It is stored."""
    key = f"confirmed {best.number} on {seeds}"
    if seeds and key not in study.user_attrs:
        study.set_user_attr(key, json.dumps(work(seeds)))
    rows = json.loads(study.user_attrs[key]) if seeds else []
    return dict(zip(("winner", "start"), map(np.array, rows), strict=False))


@contextlib.contextmanager
def _naming_failures(where: object, errors: Any, optuna: Any) -> Iterator[None]:
    try:
        yield
    except (errors.SQLAlchemyError, optuna.exceptions.StorageInternalError, ImportError) as error:
        cause = error.__cause__ or error
        reason = str(getattr(cause, "orig", cause)).partition("\n")[0]
        raise InputError(
            f"Cannot open or write the study in {where}: {reason}. Once that is mended, the same "
            "call goes on from the stored trials."
        ) from error
