"""The files of openclaw-alignment 1.0.0: their names, their fields, and the model in them."""

from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.records import Amount, Fraction, Input
from openclaw_jax.alignment.terms import SIZES, STATE_SIZE, by_head
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.documents import parse_json
from openclaw_jax.io.files import decode_text, read_bytes

HEAD_NAMES = ("agent", "automation", "style", "confirm")
POLICY, VALUE, METADATA, HISTORY, CONFIG = (
    f"{name}.json"
    for name in ("policy_network", "value_network", "metadata", "env_history", "config")
)


class _Extensible(Input):
    """A record that keeps the fields that it does not declare."""

    model_config = pydantic.ConfigDict(extra="allow")


class Metadata(_Extensible):
    """The content of `metadata.json`."""

    episode_count: pydantic.NonNegativeInt = 0
    total_steps: pydantic.NonNegativeInt = 0
    gamma: Fraction = 0.99
    actor_lr: Amount = 0.01
    critic_lr: Amount = 0.01


class History(_Extensible):
    """The content of `env_history.json`."""

    episode_count: pydantic.NonNegativeInt = 0
    agent_usage_history: dict[str, int] = pydantic.Field(default_factory=dict)
    recent_performance: Fraction = 0.5
    reward_history: list[Amount] = pydantic.Field(default_factory=list)


class _Share(_Extensible):
    percentage: Amount = 0


class _Stack(_Extensible):
    primary: str = "unknown"
    secondary: str | None = None
    tertiary: str | None = None
    stats: dict[str, _Share] = pydantic.Field(default_factory=dict)


class _Workflow(_Extensible):
    test_ratio: Fraction = 0


class Preferences(_Extensible):
    """The `learned_preferences` in `config.json`."""

    tech_stack: _Stack = pydantic.Field(default_factory=_Stack)
    workflow: _Workflow = pydantic.Field(default_factory=_Workflow)


def read_object(path: Path) -> dict[str, Any]:
    """The JSON object in one of these files."""
    text = decode_text(read_bytes(path, limit_mb=20), path)
    content = parse_json(text, path, "Look at that place in it.")
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object, as openclaw-alignment writes it.")
    return content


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


def model_files(model: Model) -> dict[str, dict[str, Any]]:
    """The contents of the files that `read_model` reads, by their names."""

    def heads(values: np.ndarray) -> dict[str, Any]:
        parts = zip(HEAD_NAMES, by_head(values, SIZES), strict=True)
        return {head: x.tolist() for head, x in parts}

    return {
        POLICY: {
            "weights": heads(model["actor/0/weights"]),
            "bias": heads(model["actor/0/bias"]),
            "state_dim": STATE_SIZE,
            "action_dim": sum(SIZES),
            "head_dims": dict(zip(HEAD_NAMES, SIZES, strict=True)),
        },
        VALUE: {
            "weights": model["critic/0/weights"][:, 0].tolist(),
            "bias": float(model["critic/0/bias"][0]),
            "state_dim": STATE_SIZE,
        },
    }
