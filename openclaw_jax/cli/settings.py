"""An agent's and an environment's settings, from flags."""

import dataclasses
import re
import typing
from collections.abc import Sequence
from typing import Annotated, Any

import tyro

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.experiments.settings_file import (
    Overrides,
    declares_settings,
    from_text,
    hint_of,
    typable,
)


def flag(name: str, prefix: str = "") -> str:
    """The flag of a setting."""
    return f"--{prefix}{name.replace('_', '-')}"


def from_flags(words: Sequence[str], agent: Any, env: Any, other_flags: Sequence[str]) -> Overrides:
    """Read `--name value ...` for the agent and `--env.name value ...` for the environment.

    Values are only converted here. The classes check them, so that a mistake gets the same
    message from a flag, a file and Python.
    """
    given, typed = Overrides.nothing(), [word.partition("=")[0] for word in words]
    known = {flag(name): (given.agent, name, hint) for name, (_, hint) in typable(agent).items()}
    for name, (_, hint) in typable(env).items():
        known[flag(name, "env.")] = given.env, name, hint
    for word in typed if not declares_settings(env) else ():  # which takes any name
        if word.lower().startswith("--env."):
            known[flag(word[2:].lower())] = given.env, word[6:].replace("-", "_"), Any
    negations = {
        re.sub(r"^--(env\.)?", r"--\1no-", name): name
        for name, (_, _, hint) in known.items()
        if hint is bool
    }
    for name, values in _words_by_flag(words, [*known, *negations], other_flags).items():
        if name in negations:
            name, values = negations[name], ("false", *values)
        target, setting, hint = known[name]
        target[setting] = _from_words(name, values, hint)
    return given


def _words_by_flag(
    words: Sequence[str], flags: list[str], other_flags: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """The words after each of these flags that is given, in any letter case."""
    fields: Any = [
        (f"flag_{i}", Annotated[tuple[str, ...] | None, tyro.conf.arg(name=name[2:])], None)
        for i, name in enumerate(flags)
    ]
    lowered = [re.sub(r"^--[^=]*", lambda name: name[0].lower(), word) for word in words]
    kind: Any = dataclasses.make_dataclass("Settings", fields)
    parsed, others = tyro.cli(
        kind, args=lowered, return_unknown_args=True, config=[tyro.conf.DisallowNone]
    )
    if others:
        raise unknown("option", others[0].partition("=")[0], [*other_flags, *flags])
    found = zip(flags, dataclasses.astuple(parsed), strict=True)
    return {name: values for name, values in found if values is not None}


def _from_words(name: str, words: Sequence[str], hint: Any) -> Any:
    if hint in (bool, Any) and not words:
        return True
    if len(words) != 1 and typing.get_origin(hint) is not tuple:
        raise InputError(f"{name} takes one value, got {' '.join(words) or 'none'}.")
    return from_text(" ".join(words), hint)


def several(option: str, words: Sequence[str], agent: Any, env: Any) -> dict[str, Any]:
    """Read `NAME=A,B,C` as a list of values, and for --space, `NAME=LOW:HIGH[:log]` as a range."""
    found: dict[str, Any] = {}
    for word in words:
        typed, _, text = word.partition("=")
        name = typed.lower().replace("-", "_")
        if not text or name in found:
            raise InputError(
                f"{option} names each setting once, with its values, "
                f"as in gamma=0.9,0.99; got {word!r}."
            )
        hint = hint_of(name, agent, env, option)
        if option == "--space" and ":" in text:
            found[name] = tuple(from_text(part, float) for part in text.split(":"))
        else:
            found[name] = [from_text(part, hint) for part in text.split(",")]
    return found


def _as_typed(value: Any, separator: str = " ") -> str:
    if isinstance(value, tuple):
        return separator.join(_as_typed(item, "-") for item in value)
    return str(value).lower()


def describe(title: str, kind: Any, values: dict[str, Any], prefix: str = "") -> str:
    """Help for the settings of a class, showing the `values` that would apply."""
    from openclaw_jax.core.settings import setting_help

    lines = [f"{title}:"]
    for name, (field, _) in typable(kind).items():
        value = values.get(name, field.default)
        shown = _as_typed(value)
        lines.append(f"  {flag(name, prefix)} {shown}\n      {setting_help(field)}")
    return "\n".join(lines)
