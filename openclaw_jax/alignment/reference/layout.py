"""The names and the fields of openclaw-alignment 1.0.0's files."""

from pathlib import Path
from typing import Any

import pydantic

from openclaw_jax.alignment.records import Amount, Fraction, Input, read_json
from openclaw_jax.core.errors import InputError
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
    content = read_json(decode_text(read_bytes(path, limit_mb=20), path), str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object, as openclaw-alignment writes it.")
    return content
