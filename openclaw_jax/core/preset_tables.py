"""Finding an agent's tuned settings by name: built in, inherited, or registered by a user."""

import dataclasses
import fnmatch
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.registry import (
    AGENTS,
    ENVS,
    Registry,
    agent_class,
    agent_name,
    env_class,
    find_name,
    label_of,
    make_env,
    path_of,
    spelling,
)

GENERAL = "general"  # the name of the preset for an environment that has no other


class Preset(NamedTuple):
    """An agent's settings, a budget in environment steps, and the task that they were tuned on.

    Attributes:
        env_settings: The environment's settings in training, where they are not its defaults.
        wrappers: The wrappers around it from the innermost, each as its `name` and its arguments.
        formerly: The preset that release 0.2.0 had under this name, or its name today, for
            finishing its work; "none" if it had none.
        caveat: A sentence that commands show with its name.
        fit: For a preset whose budget and settings depend on the environment, what gives them.
    """

    steps: int
    settings: dict[str, Any]
    env_settings: Mapping[str, Any] = {}
    wrappers: Sequence[Mapping[str, Any]] = ()
    formerly: "Preset | str | None" = None
    caveat: str = ""
    fit: "Callable[[Any], Preset] | None" = None


class Start(NamedTuple):
    """A preset as it applies to one environment. The name of the agent's defaults is None."""

    name: str | None
    steps: int
    settings: dict[str, Any]
    env_settings: dict[str, Any]
    wrappers: Sequence[Mapping[str, Any]]
    fit: Callable[[Any], Preset] | None = None

    def fitted_to(self, env: Any) -> "Start":
        """The same, with the budget and the agent's settings for an environment that is made."""
        found = self.fit(env) if self.fit else self
        return self._replace(steps=found.steps, settings=found.settings)


# Each maps agents' names to their presets by name.
PRESET_TABLES = Registry("table of presets")
# For a preset that serves a whole family of tasks, the pattern of their names. A bar
# separates alternatives.
FAMILIES: dict[str, str] = {}
_users_presets: dict[str, dict[str, Preset]] = {}


def register_preset(
    agent: str,
    name: str,
    steps: int,
    *,
    env_settings: Mapping[str, Any] | None = None,
    wrappers: Sequence[Mapping[str, Any]] = (),
    **settings: Any,
) -> None:
    """Add settings and a budget for a registered agent. Commands start from the one named like
    their environment.

    Args:
        agent: Such as "ppo".
        name: Usually an environment's name.
        steps: The budget in environment steps.
        env_settings: The environment's settings in training, such as `{"gravity": 9.81}`.
        wrappers: Those around it from the innermost, such as `[{"name": "RescaleAction"}]`.
        settings: The agent's settings, where they differ from its defaults.
    """
    agent_class(agent)(**settings)
    budget = whole_number("steps", steps, high=2**62, example=100_000)
    if not isinstance(env_settings, Mapping | None):
        raise InputError(
            f"env_settings must be a dict, got {env_settings!r}. Try {{'gravity': 9.81}}."
        )
    if not isinstance(wrappers, list | tuple) or not all(isinstance(x, Mapping) for x in wrappers):
        raise InputError(
            f"wrappers must be a list of dicts, got {wrappers!r}. "
            "Try [{'name': 'FrameStack', 'frames': 4}]."
        )
    added = Preset(budget, settings, dict(env_settings or {}), tuple(map(dict, wrappers)))
    _users_presets.setdefault(agent_name(agent), {})[name] = added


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
    new = {field.name: field.default for field in dataclasses.fields(kind)}
    changed = {field.name for field in dataclasses.fields(base) if new[field.name] != field.default}

    def inherited(own: Preset) -> Preset:
        settings, fit = {k: x for k, x in own.settings.items() if k not in changed}, own.fit
        return own._replace(settings=settings, fit=fit and (lambda env: inherited(fit(env))))

    return {name: inherited(own) for name, own in presets_of(names[path_of(base)]).items()}


def own_or_family(agent: str, env: str, variant: str = "") -> str | None:
    """The name of the agent's preset for an environment: its own, else its family's, else None.

    With a `variant` such as "quick", it is their preset "NAME/quick".
    """
    table, ending = presets_of(agent), f"/{variant}" if variant else ""
    families = [
        name
        for name, patterns in FAMILIES.items()
        if any(fnmatch.fnmatch(env.lower(), pattern) for pattern in patterns.lower().split("|"))
    ]
    return next(filter(None, (spelling(name + ending, table) for name in (env, *families))), None)


def _variants() -> set[str]:
    """The words that follow a slash in the names of the built-in presets."""
    tables = (table for name in PRESET_TABLES for table in PRESET_TABLES.load(name).values())
    names = [name.rpartition("/") for table in tables for name in table]
    return {variant for stem, _, variant in names if stem and variant.islower()}


def preset_name(agent: str, name: str) -> str:
    """The registered name of the preset that a name stands for."""
    stem, _, variant = str(name).rpartition("/")
    if stem and variant in _variants():  # which a family's pattern must not take for a task
        return _variant(agent, stem, variant)
    if spelling(name, ENVS) and _lacks_a_preset(agent, name):
        raise _none_for(agent, name)
    return own_or_family(agent, str(name)) or find_name(f"{agent} preset", name, presets_of(agent))


def _variant(agent: str, env: str, variant: str) -> str:
    """The name of "ENV/variant" or "FAMILY/variant". An error names the agents that have one."""
    if found := own_or_family(agent, env, variant):
        return found
    if others := [other for other in AGENTS if own_or_family(other, env, variant)]:
        advice = f"Try the agent {' or '.join(others)}."
    elif tasks := [name for name in presets_of(agent) if name.endswith(f"/{variant}")]:
        advice = f"To borrow another task's, choose from: {', '.join(tasks)}."
    else:
        advice = f"Choose from: {', '.join(presets_of(agent)) or 'nothing'}."
    raise InputError(f"{agent} has no {variant} preset for {env}. {advice}")


def _none_for(agent: str, env: str) -> InputError:
    others = ", ".join(presets_of(agent)) or "nothing"
    return InputError(f"{agent} has no preset for {env}. Choose from: {others}.")


def find_preset(agent: str, name: str) -> Preset:
    """One preset of an agent."""
    name = preset_name(agent, name)
    return presets_of(agent)[name]


def starting_name(agent: str, env: str, name: str | None) -> str | None:
    """The name of the preset that a command starts from; None stands for the agent's defaults.

    Without a `name`, it is the environment's, its family's or the general one. A name such as
    "zoo" is short for "ENV/zoo", or else for "FAMILY/zoo".
    """
    if name is None:
        return own_or_family(agent, env) or spelling(GENERAL, presets_of(agent))
    if str(name).lower() == "none":
        return None
    if env and (word := str(name).lower()) in _variants() and not spelling(word, presets_of(agent)):
        return _variant(agent, env, word)
    return own_or_family(agent, env, str(name)) or preset_name(agent, name)


def with_architecture(agent: str, name: str, architecture: str | None) -> str:
    """A preset's name, or that of its variant "NAME/..." if only that has this architecture."""
    table = presets_of(agent)
    names = [name, *(other for other in table if other.startswith(f"{name}/"))]
    fitting = (x for x in names if table[x].settings.get("architecture", "dense") == architecture)
    return next(fitting, name)


def starting_point(agent: str, env: str, name: str | None, *, released: bool = False) -> Start:
    """The settings, the budget and the task that a command starts from.

    With `released`, they are those that the same command started from in release 0.2.0.
    """
    table, found = presets_of(agent), starting_name(agent, env, name)
    if found is None or (released and table[found].formerly == "none"):
        return Start(None, 100_000, {}, {}, ())
    if released:
        former = table[found].formerly or found
        if isinstance(former, str):
            found, former = former, table[former]
        return Start(found, former.steps, former.settings, {}, ())
    steps, settings, env_settings, wrappers, *_ = table[found]
    tuned_on = found.partition("/")[0]
    if env and tuned_on != env and tuned_on in ENVS.entries:
        env_settings = {k: x for k, x in env_settings.items() if _accepts(env, k, x)}
    return Start(found, steps, settings, dict(env_settings), wrappers, table[found].fit)


def _accepts(env: str, name: str, value: Any) -> bool:
    """Whether an environment can take a setting from the preset of another."""
    try:
        env_class(env)(**{name: value})
    except (InputError, TypeError):
        return False
    return True


def preset_note(agent: str, env: str, name: str | None) -> str:
    """A sentence that says which preset a run got. `name` is a result of `starting_name`."""
    if name is None:
        return f"{agent} on {env} starts from its default settings, which are not tuned for it."
    if name == GENERAL:
        return f"{agent} on {env} starts from the general preset, which is not tuned for it."
    if name in FAMILIES:
        return f"{agent} on {env} starts from the preset of the family {name}."
    caveat = presets_of(agent)[name].caveat
    return f"{agent} on {env} starts from the preset {name}. {caveat}".rstrip()


def presets_with_a_task(agent: str, env: str) -> dict[str, Preset]:
    """Those of an agent's presets for an environment that change its settings, or wrap it."""
    own = {k: x for k, x in presets_of(agent).items() if k.partition("/")[0] == env}
    return {name: x for name, x in own.items() if x.env_settings or x.wrappers}


def preset(agent: str, name: Any) -> tuple[Any, int]:
    """An agent with tuned settings, and its budget in environment steps.

    `preset_env` gives the environment that they were tuned in.

    Args:
        agent: Such as "ppo".
        name: An environment or its name. If it has no preset of its own, it gets its family's,
            or else the general one. Or a family ("minatar", "brax", "mujoco"), "ENV/quick" for
            the soonest way to a good score, "ENV/zoo" for RL Baselines3 Zoo's budget, "ENV/gpu"
            for a GPU's sizes, or "textbook" for the classic continuous-control settings.

    >>> agent, steps = preset("ppo", "textbook")
    >>> agent.replace(epochs=5).hidden
    (128, 128)
    """
    if isinstance(name, str) and not _lacks_a_preset(agent, name):
        found: Preset | Start = find_preset(agent, name)
    else:
        env = make_env(name) if isinstance(name, str) else name
        if not hasattr(env, "action_space") or isinstance(env, type):
            example = f"{env.__name__}()" if isinstance(env, type) else "'CartPole-v1'"
            raise InputError(f"A preset is for an environment, got {name!r}. Try {example}.")
        found = starting_point(agent, label_of(env), None).fitted_to(env)
        if found.name is None:
            raise _none_for(agent, label_of(env))
    return agent_class(agent)(**found.settings), found.steps


def _lacks_a_preset(agent: str, name: str) -> bool:
    """Whether a name is that of an environment without a preset of its own or of a family."""
    stem, _, variant = name.rpartition("/")
    if (stem and variant in _variants()) or own_or_family(agent, name):
        return False
    if spelling(name, ENVS):
        ENVS.load(name)  # importing it may register its presets
        return not own_or_family(agent, name)
    return ":" in name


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
