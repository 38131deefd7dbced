"""How a command declares its arguments, and how typed words become their values.

A command's arguments are the fields of a dataclass. The field `start_from` is the flag
`--start-from`, its type says how its words are read, and the string below it is its help.
"""

import contextlib
import dataclasses
import types
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.whole_numbers import read_whole_number


@dataclasses.dataclass(frozen=True)
class Option:
    """Details of a flag, given as in `Annotated[Path, Option("FILE")]`.

    Attributes:
        metavar: What stands for the value in help. By default, it follows from the type.
        help: The help of a field that has no string below it.
        repeatable: Giving the flag again adds to its tuple, instead of replacing it.
    """

    metavar: str = ""
    help: str = ""
    repeatable: bool = False


class Positional(Option):
    """Marks an argument that is typed without a flag."""


File = Annotated[Path | None, Option("FILE")]
Folder = Annotated[Path | None, Option("FOLDER")]
Seeds = Annotated[tuple[int, ...], Option("N | SEED SEED ...")]
RunFolder = Annotated[Path, Positional("RUN")]

# Flags that mean the same in every command, with their help.
OwnEnv = Annotated[
    str | None,
    Option("MODULE:CLASS", "The run's environment, if it or one of its wrappers is your own."),
]
Checkpoint = Annotated[
    Literal["best", "last"],
    Option(help="Which one to take, if the run was evaluated during training."),
]
Device = Annotated[
    str, Option("DEVICE", "Where to compute: cpu, gpu, tpu, or one of several, as in gpu:1.")
]
Json = Annotated[bool, Option(help="Print the result as one JSON object.")]


@dataclasses.dataclass
class WithSettings:
    """The base of a command that also takes the settings of an agent and an environment as flags.

    Which settings exist depends on the other arguments, so the parser leaves them unchecked in
    `settings`: each flag as it was typed, with the words that follow it.
    """

    settings: dict[str, list[str]] = dataclasses.field(default_factory=dict, init=False)

    def settings_help(self) -> list[str]:
        """The sections that --help adds for those settings."""
        raise NotImplementedError


def flag(name: str, prefix: str = "") -> str:
    """The flag of a field or a setting."""
    return f"--{prefix}{name.removesuffix('_').replace('_', '-')}"


class Argument:
    """One field of a command's dataclass, as the parser and the help need it."""

    def __init__(self, field: dataclasses.Field[Any]) -> None:
        hint: Any = field.type
        self.name, self.default, self.option = field.name, field.default, Option()
        if typing.get_origin(hint) is Annotated:
            hint, self.option = typing.get_args(hint)
        self.is_positional = isinstance(self.option, Positional)
        self.is_switch = hint in (bool, bool | None)
        self._types = _alternatives(hint)
        self.takes_several = typing.get_origin(self._types[0]) is tuple
        if self.takes_several:
            self._types = _alternatives(typing.get_args(self._types[0])[0])
        self._choices = {
            str(choice): choice
            for kind in self._types
            if typing.get_origin(kind) is Literal
            for choice in typing.get_args(kind)
        }

    @property
    def is_required(self) -> bool:
        """Whether it must be given. One that takes several words may always have none."""
        return self.default is dataclasses.MISSING and not self.takes_several

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.metavar if self.is_positional else flag(self.name)

    @property
    def metavar(self) -> str:
        """What stands for its value in help."""
        one = " | ".join(self._choices) or _METAVARS.get(self._types[0], "")
        return self.option.metavar or (f"{one} ..." if self.takes_several else one)

    @property
    def synopsis(self) -> str:
        """How it is typed, as in `--out FOLDER`."""
        bare = self.is_positional or self.is_switch
        return self.label if bare else f"{self.label} {self.metavar}"

    def value_of(self, typed: Any) -> Any:
        """The field's value, from the word or the words that the parser found for it."""
        if self.is_switch:
            return True
        return tuple(map(self._read, typed)) if self.takes_several else self._read(typed)

    def _read(self, word: str) -> Any:
        if word == "None" and type(None) in self._types:
            return None
        if self._choices:
            if word not in self._choices:
                raise unknown(f"value of {self.label}:", word, self._choices)
            return self._choices[word]
        for kind in self._types:
            if kind is not type(None):
                with contextlib.suppress(ValueError):
                    return read_whole_number(word) if kind is int else kind(word)
        if int in self._types:
            advice = "Write one like 100000, 1e5 or 100k."
            raise InputError(f"{self.label}: {word!r} is no whole number. {advice}")
        raise InputError(f"{self.label}: {word!r} is no number. Write one like 0.5 or 1e-3.")


def arguments_of(kind: Any) -> Sequence[Argument]:
    """The arguments that a command's dataclass declares."""
    return [Argument(field) for field in dataclasses.fields(kind) if field.init]


_METAVARS = {int: "N", float: "NUMBER", str: "TEXT", Path: "PATH"}


def _alternatives(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)
