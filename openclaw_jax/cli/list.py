"""`openclaw-jax list`."""

import dataclasses
from collections.abc import Sequence

from openclaw_jax.cli.common import parse, report
from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.registry import AGENTS, ENVS, presets_of


@dataclasses.dataclass
class Arguments:
    """Show the built-in agents, environments and presets."""

    json: bool = False
    """Print one JSON object."""


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "list")
    presets = {
        agent: {name: p._asdict() for name, p in presets_of(agent).items()} for agent in AGENTS
    }
    result = {
        "agents": {name: entry.summary for name, entry in AGENTS.items()},
        "envs": {name: entry.summary for name, entry in ENVS.items()},
        "presets": presets,
    }
    names = dict.fromkeys([*ENVS, *(name for table in presets.values() for name in table)])
    budgets = [
        [name, *(f"{t[name]['steps']:,}" if name in t else "-" for t in presets.values())]
        for name in names
    ]
    tables: list[Sequence[Sequence[str]]] = [
        [("Agent", ""), *((name, entry.summary) for name, entry in AGENTS.items())],
        [("Environment", ""), *((name, entry.summary) for name, entry in ENVS.items())],
        [["Preset (its steps)", *presets], *budgets],
    ]
    report(result, "\n\n".join(map(format_table, tables)), as_json=arguments.json)
