"""An agent's and an environment's settings, from flags."""

import typing
from collections.abc import Mapping, Sequence
from typing import Any

from openclaw_jax.cli.arguments import flag
from openclaw_jax.cli.help import section
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.experiments.settings_file import (
    Overrides,
    declares_settings,
    from_text,
    hint_of,
    setting_name,
    typable,
)


def from_flags(
    flags: Mapping[str, Sequence[str]], agent: Any, env: Any, other_flags: Sequence[str]
) -> Overrides:
    """Read `--name value ...` for the agent and `--env.name value ...` for the environment.

    Values are only converted here. The classes check them, so that a mistake gets the same
    message from a flag, a file and Python. `other_flags` are also suggested for a mistyped one.
    """
    given = Overrides.nothing()
    known: dict[str, tuple[dict[str, Any], str, Any]] = {}
    negations: dict[str, str] = {}
    for values, kind, prefix in ((given.agent, agent, ""), (given.env, env, "env.")):
        for name, (_, hint) in typable(kind).items():
            known[flag(name, prefix)] = values, name, hint
            if hint is bool:
                negations[flag(name, f"{prefix}no-")] = flag(name, prefix)
    for typed, words in flags.items():
        spelling = typed.lower().replace("_", "-")
        if spelling in negations:
            spelling, words = negations[spelling], ("false", *words)
        if spelling in known:
            values, name, hint = known[spelling]
        elif spelling.startswith("--env.") and not declares_settings(env):
            # The name goes to the environment's constructor, so it keeps its letter case.
            values, name, hint = given.env, typed.partition(".")[2].replace("-", "_"), Any
        else:
            raise unknown("option", typed, [*other_flags, *known, *negations])
        values[name] = _from_words(spelling, words, hint)
    return given


def _from_words(name: str, words: Sequence[str], hint: Any) -> Any:
    if hint in (bool, Any) and not words:
        return True
    is_sequence = any(typing.get_origin(x) is tuple for x in (hint, *typing.get_args(hint)))
    if len(words) != 1 and not is_sequence:
        raise InputError(f"{name} takes one value, got {' '.join(words) or 'none'}.")
    return from_text(" ".join(words), hint)


def several(option: str, words: Sequence[str], agent: Any, env: Any) -> dict[str, Any]:
    """Read `NAME=A,B,C` as a list of values, and for --space, `NAME=LOW:HIGH[:log]` as a range."""
    found: dict[str, Any] = {}
    for word in words:
        typed, _, text = word.partition("=")
        name = setting_name(typed, env)
        if not text or name in found:
            raise InputError(
                f"{option} names each setting once, with its values, "
                f"as in gamma=0.9,0.99; got {word!r}."
            )
        hint = hint_of(name, agent, env, option)
        if option == "--space" and ":" in text:
            found[name] = tuple(
                from_text(part, int if hint is int else float) for part in text.split(":")
            )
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

    rows = [
        (f"{flag(name, prefix)} {_as_typed(values.get(name, field.default))}", setting_help(field))
        for name, (field, _) in typable(kind).items()
    ]
    if not declares_settings(kind):
        rows = [(f"--{prefix}{k} {_as_typed(x)}", "From the preset.") for k, x in values.items()]
        rows += [(f"--{prefix}NAME VALUE", "Passed to its constructor as the argument NAME.")]
    return section(title, rows)
