"""Writing a profile as a model folder and a config file of openclaw-alignment."""

import itertools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.alignment import terms
from openclaw_jax.alignment.learners.actor_critic import ActorCritic
from openclaw_jax.alignment.learners.adviser import Adviser
from openclaw_jax.alignment.learners.bayesian import Bayesian
from openclaw_jax.alignment.learners.features import context_features
from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.reference import layout
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.terms import OPTIONS, SIZES, STATE_SIZE, by_head
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable, check_writable, write_file

_SHARPNESS = 20  # logits for each unit of satisfaction


def export_from(profile: Profile, folder: PathLike, overwrite: bool) -> dict[str, Any]:
    """Write the files. `agreement` is how often they choose as the engine's model does."""
    folder = Path(folder).expanduser()
    check_writable(folder)
    with profile.log(flush=False) as log:
        adviser, imported = profile.adviser(log), log.note("imported") or {}
        history = log.note("imported_history") or layout.History().model_dump()
        tasks, preferences = log.finished(after=imported.get("after", 0)), log.note("preferences")
        performance = log.scorer().performance
    if adviser.rules.options != OPTIONS:
        raise InputError(
            f"openclaw-alignment knows only the assistants {', '.join(OPTIONS['agent'])}, and "
            f"{profile.settings_path} lists others, or choices of its own."
        )
    model, agreement = _linear(adviser, [task.state for task in tasks[-500:]], performance)
    metadata = imported.get("metadata") or layout.Metadata().model_dump()
    used, usage = [task.action.get("agent") for task in tasks], history["agent_usage_history"]
    files = layout.model_files(model) | {
        layout.METADATA: metadata
        | {k: metadata[k] + len(tasks) for k in ("episode_count", "total_steps")},
        layout.HISTORY: {
            "episode_count": history["episode_count"] + len(tasks),
            "agent_usage_history": {k: usage.get(k, 0) + used.count(k) for k in OPTIONS["agent"]},
            "recent_performance": performance,
            "reward_history": history["reward_history"] + [task.reward for task in tasks],
        },
    }
    if preferences:
        files[layout.CONFIG] = {"version": "1.0.0", "learned_preferences": preferences}
        if isinstance(details := preferences.get("metadata"), dict):
            files[layout.CONFIG]["last_updated"] = details.get("last_updated")
    if overwrite and layout.CONFIG in files and (folder / layout.CONFIG).is_file():
        files[layout.CONFIG] = (
            layout.read_object(folder / layout.CONFIG) | files[layout.CONFIG]
        )  # its other settings stay
    contents = {folder / name: json.dumps(x, indent=2).encode() for name, x in files.items()}
    answer = {"files": list(map(str, contents)), "agreement": agreement}
    kept = _make_room(contents, overwrite)
    for path, content in contents.items():
        write_file(path, content)
    return answer | {"kept": kept} if kept else answer


def _make_room(contents: dict[Path, bytes], overwrite: bool) -> list[str]:
    """Refuse to replace files or, with `overwrite`, give those that are not ours other names.

    An export that was cut short can be finished without `overwrite`.
    """
    if not overwrite and all(path.exists() for path in contents):
        taken = next(iter(contents))
        raise InputError(f"{taken} exists. Choose another folder, or ask to overwrite.")
    foreign = []
    for path, content in contents.items():
        try:
            if not (path.is_file() and path.read_bytes() == content):
                check_replaceable(path)
        except InputError:
            if not (overwrite and path.is_file()):
                raise
            foreign.append(path)
    kept = []
    for path in foreign:
        names = (path.with_name(f"{path.name}.{n}.bak") for n in itertools.count(1))
        kept.append(str(path.rename(next(x for x in names if not os.path.lexists(x)))))
    return kept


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
