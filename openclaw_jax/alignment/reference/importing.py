"""Reading the model folder and the config file of openclaw-alignment into a profile."""

import itertools
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.alignment.learners.adviser import fits_reference
from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.records import Input
from openclaw_jax.alignment.redaction import redacted_json
from openclaw_jax.alignment.reference.layout import (
    CONFIG,
    HEAD_NAMES,
    HISTORY,
    METADATA,
    POLICY,
    VALUE,
    History,
    Metadata,
    Preferences,
    read_object,
)
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.terms import SIZES, STATE_SIZE
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike


def usual_places() -> tuple[list[Path], list[Path]]:
    """Where openclaw-alignment looks for its model folder, and for its config file."""

    def folder(variable: str, default: str) -> Path:
        return Path(os.environ.get(variable) or Path.home() / default, "openclaw-alignment")

    cache, config = folder("XDG_CACHE_HOME", ".cache"), folder("XDG_CONFIG_HOME", ".config")
    if sys.platform.startswith("win"):
        cache = folder("LOCALAPPDATA", "AppData/Local") / "cache"
        config = folder("APPDATA", "AppData/Roaming")
    extension = Path.home() / ".openclaw/extensions/intent-alignment"
    return [cache / "models/rl", extension / "models/rl"], [
        config / CONFIG,
        extension / "config" / CONFIG,
    ]


def read_model(folder: Path) -> Model:
    """The weights of the linear actor-critic in a model folder."""

    def array(name: str, content: Any, keys: list[str], *shape: int) -> np.ndarray:
        try:
            for key in keys:
                content = content[key]
            values = np.array(content, float)
            if values.shape == shape and (np.abs(values) < 1e30).all():
                return values.astype(np.float32)
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        raise InputError(
            f"In {folder / name}, {'.'.join(keys)} must hold finite numbers of shape {shape}."
        )

    policy, value = read_object(folder / POLICY), read_object(folder / VALUE)
    heads = list(zip(HEAD_NAMES, SIZES, strict=True))
    weights = [array(POLICY, policy, ["weights", head], STATE_SIZE, n) for head, n in heads]
    return {
        "actor/0/weights": np.hstack(weights),
        "actor/0/bias": np.hstack([array(POLICY, policy, ["bias", head], n) for head, n in heads]),
        "critic/0/weights": array(VALUE, value, ["weights"], STATE_SIZE)[:, None],
        "critic/0/bias": array(VALUE, value, ["bias"])[None],
    }


def import_into(
    profile: Profile, model: PathLike | None, config: PathLike | None
) -> dict[str, Any]:
    """Store a model and preferences in one transaction. The profile keeps its log."""
    places = usual_places()
    if model is not None:
        places[1].insert(0, Path(model).expanduser() / CONFIG)  # where an export puts it
    folder, file = (
        next(filter(Path.exists, usual), None) if given is None else Path(given).expanduser()
        for given, usual in zip((model, config), places, strict=True)
    )
    if folder is None and file is None:
        tried = ", ".join(map(str, itertools.chain(*places)))
        raise InputError(f"There is nothing to import at {tried}. Name the model folder.")
    with profile.log() as log:
        learned = file and read_object(file).get("learned_preferences")
        if file is not None and (learned or config is not None or folder is None):
            preferences = _checked(Preferences, learned, f"{file}: learned_preferences")
            log.set_note("preferences", preferences)
        if folder is not None:
            if not fits_reference(profile.rules()):
                raise InputError(
                    f"{profile.settings_path} asks for other assistants or another network than "
                    "the imported model has. Import into a new profile."
                )
            log.set_model("imported", "", read_model(folder))
            metadata, history = (
                _checked(kind, read_object(path) if path.exists() else {}, f"{path}: file")
                for kind, path in ((Metadata, folder / METADATA), (History, folder / HISTORY))
            )
            performance = history["recent_performance"]
            after = max((task.outcome or 0 for task in log.finished(1)), default=0)
            note = {"after": after, "performance": performance, "metadata": metadata}
            log.set_note("imported", note)
            log.set_note("imported_history", history)
            log.set_scorer(log.scorer()._replace(performance=performance))
            if profile.rebuild(log).name != "actor_critic":
                warnings.warn(
                    f"{profile.settings_path} names another learner, so the imported model is "
                    "stored but not used.",
                    stacklevel=3,
                )
            elif after:
                warnings.warn(
                    "The imported model now advises in place of what this profile had learned. "
                    f'For that again, put learner = "bayesian" in {profile.settings_path}.',
                    stacklevel=3,
                )
    return {"model": folder and str(folder), "config": file and str(file)}


def _checked(kind: type[Input], content: Any, what: str) -> dict[str, Any]:
    return redacted_json(kind.validated(content, what).model_dump())
