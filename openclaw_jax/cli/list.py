"""`openclaw-jax list`."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Annotated

from openclaw_jax.cli.arguments import Json, Positional
from openclaw_jax.cli.common import report
from openclaw_jax.cli.parser import parse
from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.preset_tables import FAMILIES, presets_of
from openclaw_jax.core.registry import ADAPTERS, AGENTS, ENVS

_SHOWN = "steps", "settings", "env_settings", "wrappers", "caveat"


@dataclasses.dataclass
class Arguments:
    """Show the built-in agents, environments and presets, or the tasks of a suite."""

    suite: Annotated[str, Positional("SUITE")] = ""
    """The suite whose tasks to show, such as jumanji or pgx."""
    json: Json = False


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "list")
    if arguments.suite:
        suite = ADAPTERS.find(arguments.suite.removesuffix(":"))
        tasks = [f"{suite}:{task}" for task in ADAPTERS.load(suite).tasks()]
        report({"suite": suite, "tasks": tasks}, "\n".join(tasks), as_json=arguments.json)
        return
    presets = {
        agent: {name: {k: getattr(p, k) for k in _SHOWN} for name, p in presets_of(agent).items()}
        for agent in AGENTS
    }
    result = {
        "agents": {name: entry.summary for name, entry in AGENTS.items()},
        "envs": {name: entry.summary for name, entry in ENVS.items()},
        "presets": presets,
        "families": FAMILIES,
        "suites": list(ADAPTERS),
    }
    names = dict.fromkeys([*ENVS, *(name for table in presets.values() for name in table)])
    labels = {
        family: f"{family} (for {re.sub(r'[|].*', ', ...', patterns)})"
        for family, patterns in FAMILIES.items()
    }
    budgets = [
        [
            labels.get(name, name),
            *(f"{t[name]['steps']:,}" if name in t else "-" for t in presets.values()),
        ]
        for name in names
    ]
    tables: list[Sequence[Sequence[str]]] = [
        [("Agent", ""), *((name, entry.summary) for name, entry in AGENTS.items())],
        [("Environment", ""), *((name, entry.summary) for name, entry in ENVS.items())],
        [["Preset (its steps)", *presets], *budgets],
    ]
    suites = f"`openclaw-jax list SUITE` shows the tasks of {', '.join(ADAPTERS)}."
    report(result, "\n\n".join([*map(format_table, tables), suites]), as_json=arguments.json)
