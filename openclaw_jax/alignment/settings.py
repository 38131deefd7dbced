"""A profile's `settings.toml`, which its user writes."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from openclaw_jax.alignment.records import (
    Choice,
    Context,
    Fraction,
    Input,
    Name,
    Number,
    Result,
    choice,
    tidied,
)
from openclaw_jax.alignment.terms import OPTIONS, by_head
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.documents import read_toml

LEARNERS = ("bayesian", "actor_critic")
MAX_ASSISTANTS, MAX_CHOICES, MAX_OPTIONS = 8, 6, 5
# A choice of the person's own is a field of advice and of results, so it cannot take these names.
_RESERVED = {*Result.model_fields, *Context.model_fields, "confidence", "reasons", "warnings"}
_RESERVED |= {"standing_preferences", "ignored", "error", "context", "result"}
_CLOSED = pydantic.ConfigDict(extra="forbid")


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class ActorCriticSettings(Input):
    """The table `[actor_critic]`."""

    model_config = _CLOSED
    network: Annotated[str, choice("linear", "mlp")] = "linear"
    replay: Annotated[str, choice("off", "uniform", "prioritized")] = "off"
    learning_rate: Fraction = 0.01
    critic_learning_rate: Annotated[Number, Field(ge=0, le=0.05)] = 0.01


class ProfileSettings(Input):
    """The whole file. docs/alignment.md describes each setting."""

    model_config = _CLOSED
    assistants: Annotated[tuple[Name, ...], BeforeValidator(_several)] = OPTIONS["agent"]
    choices: dict[str, Annotated[tuple[Name, ...], BeforeValidator(_several)]] = Field(
        default_factory=dict
    )
    confirm_dangerous: bool = True
    embeddings: str | None = None
    resident: bool = True
    pin: dict[str, Any] = Field(default_factory=dict)
    forbid: dict[str, Annotated[list[Any], BeforeValidator(_several)]] = Field(default_factory=dict)
    learner: Annotated[str, choice(*LEARNERS)] | None = None
    explore: bool | None = None
    exploration: Fraction | None = None
    actor_critic: ActorCriticSettings = Field(default_factory=ActorCriticSettings)


class Rules:
    """Settings that have been checked against each other: which options exist, and are allowed."""

    def __init__(self, settings: ProfileSettings, source: str = "settings") -> None:
        self.settings, self._source = settings, source
        names = settings.assistants
        if not 1 <= len(set(names)) == len(names) <= MAX_ASSISTANTS:
            raise InputError(
                f"{source}: assistants must list 1 to {MAX_ASSISTANTS} different names, got "
                f'{list(names)}. Try assistants = ["claude", "codex"].'
            )
        self.own_choices = _own_choices(settings, source)
        self.options: dict[str, tuple[Any, ...]] = OPTIONS | {"agent": names} | self.own_choices
        self.sizes = tuple(map(len, self.options.values()))
        self._flat = [(head, option) for head in self.options for option in self.options[head]]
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
        for head in set(self.options) - {head for head, _ in self._allowed}:
            raise InputError(f"{source}: pin and forbid leave no option for {head}. Allow one.")

    @classmethod
    def read(cls, path: Path) -> "Rules":
        """The rules of a settings file, or the default ones if it does not exist."""
        table = read_toml(path) if path.exists() else {}
        for key in table:
            if key.lower().replace("-", "_") not in ProfileSettings.model_fields:
                raise unknown(f"setting in {path}:", key, ProfileSettings.model_fields)
        try:
            return cls(ProfileSettings.parse(table, "settings"), str(path))
        except InputError as error:
            raise InputError(str(error).replace("settings.", f"{path}: ", 1)) from None

    def _option(self, table: str, head: str, option: Any) -> tuple[str, Any]:
        name = head.lower().replace("-", "_")
        if name not in self.options:
            raise unknown(f"key under [{table}] in {self._source}:", head, self.options)
        given = Choice.parse({name: option}, f"settings.{table}", self.own_choices)
        return name, self.checked(given)[name]

    def checked(self, choice: Choice) -> dict[str, Any]:
        """The options that a record names, by head. An unknown option raises `InputError`."""
        if choice.agent is not None and choice.agent not in self.options["agent"]:
            error = unknown("agent", choice.agent, self.options["agent"])
            raise InputError(f"{error} Others can be listed as assistants in {self._source}.")
        named = choice.named()
        for head, given in (choice.model_extra or {}).items():
            if head in self.own_choices:
                named[head] = str(given).strip().lower()
                if named[head] not in self.own_choices[head]:
                    raise unknown(f"option of {head}", given, self.own_choices[head])
        return named

    def must_confirm(self, task_type: str) -> bool:
        """Whether confirmation is asked for, whatever was learned, pinned or forbidden."""
        return task_type == "T4" and self.settings.confirm_dangerous

    def allowed(self, task_type: str) -> np.ndarray:
        """`[options]`: true for those that the settings allow for this type of task."""
        allowed = np.array([pair in self._allowed for pair in self._flat])
        if self.must_confirm(task_type):
            allowed[self._flat.index(("confirmation_needed", False))] = False
            allowed[self._flat.index(("confirmation_needed", True))] = True
        return allowed

    def by_option(self, values: np.ndarray) -> dict[str, dict[Any, Any]]:
        """An array `[options]` as a dictionary by head, and then by option."""
        heads = zip(self.options.items(), by_head(np.asarray(values), self.sizes), strict=True)
        return {head: dict(zip(names, x.tolist(), strict=True)) for (head, names), x in heads}

    def marks(self, action: Mapping[str, Any]) -> np.ndarray:
        """`[options]`: 1 for each option of the action, except for an unlisted assistant."""
        return np.array([action.get(head) == option for head, option in self._flat], np.float32)


def _own_choices(settings: ProfileSettings, source: str) -> dict[str, tuple[str, ...]]:
    """The checked table `[choices]`, with its names in lower case."""
    choices, example = tidied(settings.choices), 'Try test_order = ["first", "after"].'
    if len(choices) > MAX_CHOICES:
        raise InputError(f"{source}: [choices] may hold {MAX_CHOICES}, got {len(choices)}.")
    for name, options in choices.items():
        if name in _RESERVED or not re.fullmatch(r"\w{1,40}", name):
            raise InputError(
                f"{source}: a choice cannot be named {name!r}. A name has up to 40 letters, digits "
                f"and underscores, and is no field of advice, a context or a result. {example}"
            )
        if not 2 <= len(set(options)) == len(options) <= MAX_OPTIONS:
            raise InputError(
                f"{source}: the choice {name} must list 2 to {MAX_OPTIONS} different options, got "
                f"{list(options)}. {example}"
            )
    return choices
