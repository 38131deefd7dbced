"""A profile's `settings.toml`, which its user writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from openclaw_jax.alignment.records import Choice, Fraction, Input, Name, Number, choice
from openclaw_jax.alignment.terms import HEADS, OPTIONS, by_head
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.documents import read_toml

LEARNERS = ("bayesian", "actor_critic")
MAX_ASSISTANTS = 8
_CLOSED = pydantic.ConfigDict(extra="forbid")


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class ActorCriticSettings(Input):
    """`[actor_critic]`."""

    model_config = _CLOSED
    network: Annotated[str, choice("linear", "mlp")] = "linear"
    replay: Annotated[str, choice("off", "uniform", "prioritized")] = "off"
    learning_rate: Fraction = 0.01
    critic_learning_rate: Annotated[Number, Field(ge=0, le=0.05)] = 0.01


class Settings(Input):
    """docs/alignment.md describes each."""

    model_config = _CLOSED
    assistants: Annotated[tuple[Name, ...], BeforeValidator(_several)] = OPTIONS["agent"]
    confirm_dangerous: bool = True
    pin: dict[str, Any] = Field(default_factory=dict)
    forbid: dict[str, Annotated[list[Any], BeforeValidator(_several)]] = Field(default_factory=dict)
    learner: Annotated[str, choice(*LEARNERS)] | None = None
    explore: bool | None = None
    exploration: Fraction | None = None
    actor_critic: ActorCriticSettings = Field(default_factory=ActorCriticSettings)


class Rules:
    """Settings that have been checked against each other: which options exist, and are allowed."""

    def __init__(self, settings: Settings, source: str = "settings") -> None:
        self.settings, self._source = settings, source
        names = settings.assistants
        if not 1 <= len(set(names)) == len(names) <= MAX_ASSISTANTS:
            raise InputError(
                f"{source}: assistants must list 1 to {MAX_ASSISTANTS} different names, got "
                f'{list(names)}. Try assistants = ["claude", "codex"].'
            )
        self.options: dict[str, tuple[Any, ...]] = OPTIONS | {"agent": names}
        self.sizes = tuple(map(len, self.options.values()))
        self._flat = [(head, option) for head in HEADS for option in self.options[head]]
        self.pinned = dict(self._option("pin", *item) for item in settings.pin.items())
        forbidden = {
            self._option("forbid", head, option)
            for head, options in settings.forbid.items()
            for option in options
        }
        self._allowed = [
            (head, option)
            for head, option in self._flat
            if (head, option) not in forbidden and self.pinned.get(head, option) == option
        ]
        for head in set(HEADS) - {head for head, _ in self._allowed}:
            raise InputError(f"{source}: pin and forbid leave no option for {head}. Allow one.")

    @classmethod
    def read(cls, path: Path) -> "Rules":
        """From a file, if there is one."""
        table = read_toml(path) if path.exists() else {}
        for key in table:
            if key.lower().replace("-", "_") not in Settings.model_fields:
                raise unknown(f"setting in {path}:", key, Settings.model_fields)
        try:
            return cls(Settings.parse(table, "settings"), str(path))
        except InputError as error:
            raise InputError(str(error).replace("settings.", f"{path}: ", 1)) from None

    def _option(self, table: str, head: str, option: Any) -> tuple[str, Any]:
        name = head.lower().replace("-", "_")
        if name not in HEADS:
            raise unknown(f"key under [{table}] in {self._source}:", head, HEADS)
        return next(iter(self.checked(Choice.parse({name: option}, f"settings.{table}")).items()))

    def checked(self, choice: Choice) -> dict[str, Any]:
        """The options that a record names, if its assistant is a known one."""
        if choice.agent is not None and choice.agent not in self.options["agent"]:
            error = unknown("agent", choice.agent, self.options["agent"])
            raise InputError(f"{error} Others can be listed as assistants in {self._source}.")
        return choice.named()

    def must_confirm(self, task_type: str) -> bool:
        """Whether confirmation is asked for, whatever was learned, pinned or forbidden."""
        return task_type == "T4" and self.settings.confirm_dangerous

    def allowed(self, task_type: str) -> np.ndarray:
        """`[options]`."""
        allowed = np.array([pair in self._allowed for pair in self._flat])
        if self.must_confirm(task_type):
            allowed[-2:] = False, True
        return allowed

    def by_option(self, values: np.ndarray) -> dict[str, dict[Any, Any]]:
        """`[options]` by head and option."""
        heads = zip(self.options.items(), by_head(np.asarray(values), self.sizes), strict=True)
        return {head: dict(zip(names, x.tolist(), strict=True)) for (head, names), x in heads}

    def marks(self, action: Mapping[str, Any]) -> np.ndarray:
        """`[options]`: 1 for those of the action. An assistant that is not listed marks nothing."""
        return np.array([action.get(head) == option for head, option in self._flat], np.float32)
