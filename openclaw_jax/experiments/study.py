"""Where a search keeps its trials: an Optuna study, in a folder or in a database."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.renamed import with_present_names
from openclaw_jax.experiments.tuning_result import PICTURE, SETTINGS
from openclaw_jax.io import folders
from openclaw_jax.io.files import PathLike, check_version, replacing
from openclaw_jax.io.guard import claim

FORMAT_VERSION, STUDY = 1, "study.sqlite3"


@contextlib.contextmanager
def open_study(
    optuna: Any, out: PathLike | None, storage: str | None, definition: dict[str, Any], goal: str
) -> Iterator[Any]:
    """The stored study, or a new one. Trials that were left under way are marked as failed."""
    where, definition = "the storage" if storage else out, json.loads(json.dumps(definition))
    name = "openclaw-jax"
    if storage is not None:  # which other searches may use too
        name += f"-{checksum(os.path.abspath(out) if out else json.dumps(definition)):08x}"
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        if out is not None:
            stack.enter_context(folders.hold(Path(out)))
            folders.check_no_other_work(Path(out), "study")
            claim(Path(out), (SETTINGS, PICTURE), adopt=Path(out, STUDY).exists())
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
        if "definition" not in study.user_attrs:
            study.set_user_attr("definition", definition)
        stored = with_present_names(study.user_attrs["definition"])
        check_version(stored["format_version"], FORMAT_VERSION, str(where))
        if changed := [k for k in definition if not _agrees(stored[k], definition[k])]:
            raise InputError(
                f"The study in {where} was made with another {changed[0]}. Repeat its call to "
                "resume it, or choose another folder."
            )
        if out is not None:
            folders.begin(Path(out), {"kind": "study", "definition": definition})
        states = optuna.trial.TrialState
        for _ in study.get_trials(states=[states.WAITING]):
            study.ask()  # only a running trial can be ended
        for trial in study.get_trials(states=[states.RUNNING]):
            study.tell(trial.number, state=states.FAIL)
        yield study


def _agrees(stored: Any, wanted: Any) -> bool:
    """Whether the stored values match. Settings added since the study was made are ignored."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return all(_agrees(value, wanted.get(name)) for name, value in stored.items())
    return stored == wanted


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
