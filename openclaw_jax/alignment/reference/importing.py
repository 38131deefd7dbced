"""Reading the model folder and the config file of openclaw-alignment into a profile."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

from openclaw_jax.alignment.learners.adviser import fits_reference
from openclaw_jax.alignment.records import Input
from openclaw_jax.alignment.redaction import redacted_json
from openclaw_jax.alignment.reference import layout
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike


def _usual_places() -> tuple[list[Path], list[Path]]:
    """Where openclaw-alignment looks for its model folder, and for its config file."""

    def folder(variable: str, default: str) -> Path:
        return Path(os.environ.get(variable) or Path.home() / default, "openclaw-alignment")

    cache, config = folder("XDG_CACHE_HOME", ".cache"), folder("XDG_CONFIG_HOME", ".config")
    if sys.platform.startswith("win"):
        cache = folder("LOCALAPPDATA", "AppData/Local") / "cache"
        config = folder("APPDATA", "AppData/Roaming")
    extension = Path.home() / ".openclaw/extensions/intent-alignment"
    models = [cache / "models/rl", extension / "models/rl"]
    return models, [config / layout.CONFIG, extension / "config" / layout.CONFIG]


def import_into(
    profile: Profile, model: PathLike | None, config: PathLike | None
) -> dict[str, Any]:
    """Store a model and preferences in one transaction. The profile keeps its log."""
    models, configs = _usual_places()
    if model is not None:
        configs.insert(0, Path(model).expanduser() / layout.CONFIG)  # where an export puts it
    folder, file = _given_or_found(model, models), _given_or_found(config, configs)
    if folder is None and file is None:
        tried = ", ".join(map(str, models + configs))
        raise InputError(f"There is nothing to import at {tried}. Name the model folder.")
    with profile.log() as log:
        learned = file and layout.read_object(file).get("learned_preferences")
        if file is not None and (learned or config is not None or folder is None):
            preferences = _checked(layout.Preferences, learned, f"{file}: learned_preferences")
            log.set_note("preferences", preferences)
        if folder is not None:
            _import_model(profile, log, folder)
    return {"model": folder and str(folder), "config": file and str(file)}


def _given_or_found(given: PathLike | None, usual: list[Path]) -> Path | None:
    return next(filter(Path.exists, usual), None) if given is None else Path(given).expanduser()


def _import_model(profile: Profile, log: Log, folder: Path) -> None:
    if not fits_reference(profile.rules()):
        raise InputError(
            f"{profile.settings_path} asks for other assistants or another network than "
            "the imported model has. Import into a new profile."
        )
    log.set_model("imported", "", layout.read_model(folder))
    metadata = _optional_file(layout.Metadata, folder / layout.METADATA)
    history = _optional_file(layout.History, folder / layout.HISTORY)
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
            stacklevel=4,
        )
    elif after:
        warnings.warn(
            "The imported model now advises in place of what this profile had learned. "
            f'For that again, put learner = "bayesian" in {profile.settings_path}.',
            stacklevel=4,
        )


def _optional_file(kind: type[Input], path: Path) -> dict[str, Any]:
    return _checked(kind, layout.read_object(path) if path.exists() else {}, f"{path}: file")


def _checked(kind: type[Input], content: Any, what: str) -> dict[str, Any]:
    return redacted_json(kind.validated(content, what).model_dump())
