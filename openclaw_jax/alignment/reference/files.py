"""The model folder and the config file of openclaw-alignment 1.0.0."""

import itertools
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from openclaw_jax.alignment import terms
from openclaw_jax.alignment.learners.actor_critic import ActorCritic
from openclaw_jax.alignment.learners.adviser import Adviser, fits_reference
from openclaw_jax.alignment.learners.bayesian import Bayesian
from openclaw_jax.alignment.learners.features import context_features
from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.records import Amount, Fraction, Input, read_json
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.terms import OPTIONS, SIZES, STATE_SIZE, by_head
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike, decode_text, read_bytes, write_atomically

_HEADS = ("agent", "automation", "style", "confirm")
_POLICY, _VALUE, _METADATA, _HISTORY, _CONFIG = (
    f"{name}.json"
    for name in ("policy_network", "value_network", "metadata", "env_history", "config")
)
_SHARPNESS = 20  # logits for each unit of satisfaction


class _Kept(Input):
    """Fields that are not named here are kept as they are."""

    model_config = pydantic.ConfigDict(extra="allow")


class _Metadata(_Kept):
    episode_count: pydantic.NonNegativeInt = 0
    total_steps: pydantic.NonNegativeInt = 0
    gamma: Fraction = 0.99
    actor_lr: Amount = 0.01
    critic_lr: Amount = 0.01


class _History(_Kept):
    episode_count: pydantic.NonNegativeInt = 0
    agent_usage_history: dict[str, int] = pydantic.Field(default_factory=dict)
    recent_performance: Fraction = 0.5
    reward_history: list[Amount] = pydantic.Field(default_factory=list)


class _Share(_Kept):
    percentage: Amount = 0


class _Stack(_Kept):
    primary: str = "unknown"
    secondary: str | None = None
    tertiary: str | None = None
    stats: dict[str, _Share] = pydantic.Field(default_factory=dict)


class _Workflow(_Kept):
    test_ratio: Fraction = 0


class _Preferences(_Kept):
    tech_stack: _Stack = pydantic.Field(default_factory=_Stack)
    workflow: _Workflow = pydantic.Field(default_factory=_Workflow)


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
        config / _CONFIG,
        extension / "config" / _CONFIG,
    ]


def read_model(folder: Path) -> Model:
    """The weights of the linear actor-critic."""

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

    policy, value = _read(folder / _POLICY), _read(folder / _VALUE)
    heads = list(zip(_HEADS, SIZES, strict=True))
    weights = [array(_POLICY, policy, ["weights", head], STATE_SIZE, n) for head, n in heads]
    return {
        "actor/0/weights": np.hstack(weights),
        "actor/0/bias": np.hstack([array(_POLICY, policy, ["bias", head], n) for head, n in heads]),
        "critic/0/weights": array(_VALUE, value, ["weights"], STATE_SIZE)[:, None],
        "critic/0/bias": array(_VALUE, value, ["bias"])[None],
    }


def import_into(
    profile: Profile, model: PathLike | None, config: PathLike | None
) -> dict[str, Any]:
    """Read all files first, then store what they hold. The profile's log stays."""
    places = usual_places()
    if model is not None:
        places[1].insert(0, Path(model).expanduser() / _CONFIG)  # where an export puts it
    folder, file = (
        next(filter(Path.exists, usual), None) if given is None else Path(given).expanduser()
        for given, usual in zip((model, config), places, strict=True)
    )
    if folder is None and file is None:
        tried = ", ".join(map(str, itertools.chain(*places)))
        raise InputError(f"There is nothing to import at {tried}. Name the model folder.")
    with profile.log() as log:
        learned = file and _read(file).get("learned_preferences")
        if file is not None and (learned or config is not None or folder is None):
            preferences = _checked(_Preferences, learned, f"{file}: learned_preferences")
            log.set_note("preferences", preferences)
        if folder is not None:
            if not fits_reference(profile.rules()):
                raise InputError(
                    f"{profile.settings_path} asks for other assistants or another network than "
                    "the imported model has. Import into a new profile."
                )
            log.set_model("imported", "", read_model(folder))
            metadata, history = (
                _checked(kind, _read(path) if path.exists() else {}, f"{path}: file")
                for kind, path in ((_Metadata, folder / _METADATA), (_History, folder / _HISTORY))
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


def export_from(profile: Profile, folder: PathLike, overwrite: bool) -> dict[str, Any]:
    """Write the files. `agreement` is how often they choose as the engine's model does."""
    with profile.log(flush=False) as log:
        adviser, imported = profile.adviser(log), log.note("imported") or {}
        history = log.note("imported_history") or _History().model_dump()
        tasks, preferences = log.finished(after=imported.get("after", 0)), log.note("preferences")
        performance = log.scorer().performance
    if adviser.rules.options != OPTIONS:
        raise InputError(
            f"openclaw-alignment knows only the assistants {', '.join(OPTIONS['agent'])}, and "
            f"{profile.settings_path} lists others, or choices of its own."
        )
    model, agreement = _linear(adviser, [task.state for task in tasks[-500:]], performance)
    metadata = imported.get("metadata") or _Metadata().model_dump()
    used, usage = [task.action.get("agent") for task in tasks], history["agent_usage_history"]

    def heads(values: np.ndarray) -> dict[str, Any]:
        return {head: x.tolist() for head, x in zip(_HEADS, by_head(values, SIZES), strict=True)}

    files = {
        _POLICY: {
            "weights": heads(model["actor/0/weights"]),
            "bias": heads(model["actor/0/bias"]),
            "state_dim": STATE_SIZE,
            "action_dim": sum(SIZES),
            "head_dims": dict(zip(_HEADS, SIZES, strict=True)),
        },
        _VALUE: {
            "weights": model["critic/0/weights"][:, 0].tolist(),
            "bias": float(model["critic/0/bias"][0]),
            "state_dim": STATE_SIZE,
        },
        _METADATA: metadata
        | {k: metadata[k] + len(tasks) for k in ("episode_count", "total_steps")},
        _HISTORY: {
            "episode_count": history["episode_count"] + len(tasks),
            "agent_usage_history": {k: usage.get(k, 0) + used.count(k) for k in OPTIONS["agent"]},
            "recent_performance": performance,
            "reward_history": history["reward_history"] + [task.reward for task in tasks],
        },
    }
    if preferences:
        files[_CONFIG] = {"version": "1.0.0", "learned_preferences": preferences}
        if isinstance(details := preferences.get("metadata"), dict):
            files[_CONFIG]["last_updated"] = details.get("last_updated")
    paths = {Path(folder).expanduser() / name: content for name, content in files.items()}
    if not overwrite and (taken := [path for path in paths if path.exists()]):
        raise InputError(f"{taken[0]} exists. Choose another folder, or ask to overwrite.")
    if (config := Path(folder).expanduser() / _CONFIG) in paths and config.exists():
        paths[config] = _read(config) | paths[config]  # its other settings stay
    for path, content in paths.items():
        write_atomically(path, json.dumps(content, indent=2).encode())
    return {"files": list(map(str, paths)), "agreement": agreement}


def _linear(adviser: Adviser, logged: list[list[float]], performance: float) -> tuple[Model, float]:
    """The model itself if it is the linear actor-critic, else the nearest one by least squares."""
    learner, model = adviser.learner, adviser.model
    if isinstance(learner, ActorCritic) and not learner.hidden:
        return model, 1.0
    stacks = np.eye(len(terms.TECHNOLOGIES), dtype=bool)
    grid = itertools.product(range(4), stacks, range(3), (10.0, 18.0), [performance])
    states = np.array([*itertools.starmap(terms.state_vector, grid), *logged], np.float32)
    if isinstance(learner, Bayesian):
        contexts = [context_features(learner.state(model, state, ())) for state in states]
        weights = _SHARPNESS * learner.filter_weights(model)
        logits = np.array([weights @ learner.effects(model, context)[0] for context in contexts])
    else:
        logits = np.log(learner.confidence(model, states) + 1e-30)
    inputs = np.hstack([states[:, : terms.PERFORMANCE], np.ones((len(states), 1))])
    fitted = np.linalg.lstsq(inputs, logits, rcond=1e-6)[0]
    pairs = zip(by_head(inputs @ fitted, SIZES), by_head(logits, SIZES), strict=True)
    linear = {
        "actor/0/weights": np.vstack([fitted[:-1], np.zeros(sum(SIZES))]),
        "actor/0/bias": fitted[-1],
        "critic/0/weights": np.zeros((STATE_SIZE, 1)),
        "critic/0/bias": np.array([performance]),
    }
    return linear, float(np.mean([a.argmax(1) == b.argmax(1) for a, b in pairs]))


def _read(path: Path) -> dict[str, Any]:
    content = read_json(decode_text(read_bytes(path, limit_mb=20), path), str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object, as openclaw-alignment writes it.")
    return content


def _checked(kind: type[Input], content: Any, what: str) -> dict[str, Any]:
    return kind.validated(content, what).model_dump()
