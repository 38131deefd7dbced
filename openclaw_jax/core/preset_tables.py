"""Finding an agent's tuned settings by name: built in, inherited, or registered by a user."""

import dataclasses
import fnmatch
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.registry import (
    AGENTS,
    ENVS,
    Registry,
    agent_class,
    agent_name,
    find_name,
    path_of,
    spelling,
)


class Preset(NamedTuple):
    """An agent's settings, and a budget in environment steps."""

    steps: int
    settings: dict[str, Any]


class Start(NamedTuple):
    """A preset with its name, which is None for the agent's defaults."""

    name: str | None
    steps: int
    settings: dict[str, Any]


# Each maps agents' names to their presets by name.
PRESET_TABLES = Registry("table of presets")
# For a preset that serves a whole family of tasks, the pattern of their names.
FAMILIES: dict[str, str] = {}
_users_presets: dict[str, dict[str, Preset]] = {}


def register_preset(agent: str, name: str, steps: int, **settings: Any) -> None:
    """Add settings and a budget for a registered agent. Commands start from the one named like
    their environment.

    Args:
        agent: Such as "ppo".
        name: Usually an environment's name.
        steps: The budget in environment steps.
        settings: The agent's settings, where they differ from its defaults.
    """
    agent_class(agent)(**settings)
    budget = whole_number("steps", steps, high=2**62, example=100_000)
    _users_presets.setdefault(agent_name(agent), {})[name] = Preset(budget, settings)


def presets_of(agent: str) -> dict[str, Preset]:
    """All presets of an agent, by name."""
    agent = agent_name(agent)
    found = {} if ":" not in agent and AGENTS[agent].built_in else _inherited_presets(agent)
    for table in (*map(PRESET_TABLES.load, PRESET_TABLES), _users_presets):
        found |= table.get(agent, {})
    return found


def _inherited_presets(agent: str) -> dict[str, Preset]:
    kind = agent_class(agent)
    names = {path_of(entry.target): name for name, entry in AGENTS.entries.items()}
    base = next((base for base in kind.__mro__[1:] if path_of(base) in names), None)
    if base is None:
        return {}
    own = {field.name: field.default for field in dataclasses.fields(kind)}
    changed = {field.name for field in dataclasses.fields(base) if own[field.name] != field.default}
    return {
        name: Preset(steps, {k: x for k, x in settings.items() if k not in changed})
        for name, (steps, settings) in presets_of(names[path_of(base)]).items()
    }


def own_or_family(agent: str, env: str) -> str | None:
    """The name of the agent's preset for an environment: its own, else its family's, else None."""
    table = presets_of(agent)
    families = [
        name for name, pattern in FAMILIES.items() if fnmatch.fnmatch(env.lower(), pattern.lower())
    ]
    return next(filter(None, (spelling(name, table) for name in (env, *families))), None)


def preset_name(agent: str, name: str) -> str:
    """The registered name of the preset that a name stands for."""
    if not own_or_family(agent, str(name)) and spelling(name, ENVS):
        ENVS.load(name)  # importing it may register its presets
        if not own_or_family(agent, name):
            others = ", ".join(presets_of(agent)) or "nothing"
            raise InputError(f"{agent} has no preset for {name}. Choose from: {others}.")
    return own_or_family(agent, str(name)) or find_name(f"{agent} preset", name, presets_of(agent))


def find_preset(agent: str, name: str) -> Preset:
    """One preset of an agent."""
    name = preset_name(agent, name)
    return presets_of(agent)[name]


def starting_name(agent: str, env: str, name: str | None) -> str | None:
    """The name of the preset that a command starts from; None stands for the agent's defaults.

    Without a `name`, it is the environment's or its family's. A name such as "zoo" is short for
    "ENV/zoo".
    """
    if name is None:
        return own_or_family(agent, env)
    if str(name).lower() == "none":
        return None
    return spelling(f"{env}/{name}", presets_of(agent)) or preset_name(agent, name)


def with_architecture(agent: str, name: str, architecture: str | None) -> str:
    """A preset's name, or that of its variant "NAME/..." if only that has this architecture."""
    table = presets_of(agent)
    names = [name, *(other for other in table if other.startswith(f"{name}/"))]
    fitting = (x for x in names if table[x].settings.get("architecture", "dense") == architecture)
    return next(fitting, name)


def starting_point(agent: str, env: str, name: str | None) -> Start:
    """The settings and the budget that a command starts from."""
    found = starting_name(agent, env, name)
    return Start(found, *(Preset(100_000, {}) if found is None else presets_of(agent)[found]))


def preset_note(agent: str, env: str, name: str | None) -> str:
    """A sentence that says which preset a run got. `name` is a result of `starting_name`."""
    if name is None:
        return f"{agent} on {env} starts from its default settings, which are not tuned for it."
    if name in FAMILIES:
        return f"{agent} on {env} starts from the preset of the family {name}."
    return f"{agent} on {env} starts from the preset {name}."


def preset(agent: str, name: str) -> tuple[Any, int]:
    """An agent with tuned settings, and its budget in environment steps.

    Args:
        agent: Such as "ppo".
        name: An environment's name, which stands for its family's preset if it has none of its
            own. Or a family ("minatar", "brax"), "ENV/zoo" for RL Baselines3 Zoo's budget, or
            "textbook" for the classic continuous-control settings.

    >>> agent, steps = preset("ppo", "textbook")
    >>> agent.replace(epochs=5).hidden
    (128, 128)
    """
    steps, settings = find_preset(agent, name)
    return agent_class(agent)(**settings), steps


def users_registrations(agent: str, env: str) -> tuple[Any, ...]:
    """What another process must pass to `adopt_registrations`, to know these two names."""
    kinds = agent_class(agent).__mro__
    agents = {k: x for k, x in AGENTS.entries.items() if x.target in kinds}
    envs = {k: x for k, x in ENVS.entries.items() if k == env and not x.built_in}
    return agents, envs, {k: x for k, x in _users_presets.items() if k == agent or k in agents}


def adopt_registrations(agents: Any, envs: Any, presets: Any) -> None:
    """Register in this process what `users_registrations` gave in another."""
    AGENTS.entries.update(agents)
    ENVS.entries.update(envs)
    _users_presets.update(presets)
