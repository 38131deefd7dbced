"""Names of the built-in agents, environments and presets. Each is imported on demand."""

import functools
import importlib
import inspect
import sys
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, unknown


class Entry(NamedTuple):
    """Where a class lives, as `module:attribute` inside the package, and what it is."""

    target: str
    summary: str


class Preset(NamedTuple):
    """An agent's settings, and a budget in environment steps."""

    steps: int
    settings: dict[str, Any]


AGENTS = {
    "ppo": Entry("agents.ppo:PPO", "Proximal policy optimisation; any actions, masks"),
    "trpo": Entry("agents.trpo:TRPO", "Trust region policy optimisation; any actions, masks"),
    "a2c": Entry("agents.a2c:A2C", "Advantage actor-critic; any actions, masks"),
    "td3": Entry(
        "agents.td3:TD3", "Twin delayed DDPG; bounded continuous or MultiDiscrete actions"
    ),
    "dqn": Entry("agents.dqn:DQN", "Deep Q-learning; Discrete actions, masks"),
    "recommender": Entry("recommender.agent:Recommender", "Asks or recommends; Recommend-v0 only"),
}

ENVS = {
    "CartPole-v1": Entry("envs.cartpole:CartPole", "Balance a pole; 2 actions"),
    "Acrobot-v1": Entry("envs.acrobot:Acrobot", "Swing a two-link chain up; 3 actions"),
    "Pendulum-v1": Entry("envs.pendulum:Pendulum", "Swing a rod upright; continuous"),
    "MountainCar-v0": Entry("envs.mountain_car:MountainCar", "Rock out of a valley; 3 actions"),
    "MountainCarContinuous-v0": Entry(
        "envs.mountain_car:MountainCarContinuous", "Rock out of a valley; continuous"
    ),
    "Alignment-v0": Entry("alignment.env:Alignment", "Suit a simulated user; 4 choices a task"),
    "Traffic-v0": Entry("traffic.env:Traffic", "Freeway speed limits; 3 zones of 9 levels"),
    "Recommend-v0": Entry("recommender.env:Recommend", "Find a simulated user's item by asking"),
    "Territory-OpenDuel-v0": Entry("territory.env:OpenDuel", "Conquest under fog; 2 on 10×10"),
    "Territory-MazeDuel-v0": Entry("territory.env:MazeDuel", "The same for 2 in a 9×9 maze"),
    "Territory-Open-v0": Entry("territory.env:Open", "The same for 3 to 8 on 20×20"),
    "Territory-Maze-v0": Entry("territory.env:Maze", "The same for 3 to 8 in a 19×19 maze"),
}

# Each maps an on-policy agent and a `Spec` to an actor and a critic with heads of their own.
_ARCHITECTURES = {
    "board": "territory.networks:convolutional",
    "board_paths": "territory.networks:with_paths",
}

# Each takes a name in its library, as in "gymnasium:LunarLander-v3".
_ADAPTERS = {
    name: f"envs.adapters.{name}:{name.capitalize()}" for name in ("brax", "gymnasium", "gymnax")
}

_SCENES = {
    "CartPole-v1": "reporting.scenes:cartpole",
    "Acrobot-v1": "reporting.scenes:acrobot",
    "Pendulum-v1": "reporting.scenes:pendulum",
    "MountainCar-v0": "reporting.scenes:mountain_car",
    "MountainCarContinuous-v0": "reporting.scenes:mountain_car",
    "Traffic-v0": "traffic.scene:freeway",
}

# Each table maps an agent's name to its presets by name.
_PRESET_TABLES = tuple(
    f"{package}.presets:PRESETS"
    for package in ("agents", "alignment", "traffic", "recommender", "territory")
)


def _resolve(target: str) -> Any:
    module, attribute = target.split(":")
    return getattr(importlib.import_module(f"openclaw_jax.{module}"), attribute)


def _find(kind: str, name: str, table: dict[str, Any]) -> str:
    for known in table:
        if isinstance(name, str) and known.lower() == name.lower():
            return known
    raise unknown(kind, name, table)


def agent_name(name: str) -> str:
    """An agent's name in its registered letter case."""
    return _find("agent", name, AGENTS)


def env_name(name: str) -> str:
    """An environment's name in its registered letter case. One with a colon stays as it is."""
    if isinstance(name, str) and ":" in name:
        return name
    return _find("environment", name, ENVS)


def agent_class(name: str) -> Any:
    """The class of a built-in agent."""
    return _resolve(AGENTS[agent_name(name)].target)


def env_class(name: str) -> Any:
    """What makes an environment: a built-in class, an adapter, or a user's `module:Class`."""
    library, colon, rest = env_name(name).partition(":")
    if not colon:
        return _resolve(ENVS[library].target)
    if library.lower() in _ADAPTERS:
        return functools.partial(_resolve(_ADAPTERS[library.lower()]), rest)
    if not all(part.isidentifier() for part in (*library.split("."), rest)):
        raise InputError(f"{name!r} is no module:Class. For Walk in walk.py, write walk:Walk.")
    try:
        module = importlib.import_module(library)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {library}: {error}. Name a module in the current folder or an "
            f"installed one, or one of {', '.join(_ADAPTERS)}."
        ) from error
    if not callable(getattr(module, rest, None)):
        raise unknown(
            f"class in {library}:",
            rest,
            [k for k, v in vars(module).items() if isinstance(v, type)],
        )
    kind, gymnasium = getattr(module, rest), sys.modules.get("gymnasium")
    if gymnasium is not None and isinstance(kind, type) and issubclass(kind, gymnasium.Env):
        return functools.partial(_resolve(_ADAPTERS["gymnasium"]), kind)
    return kind


def stored_env_class(name: str) -> Any:
    """`env_class` for a name from a file, which must not decide what gets imported."""
    library, colon, rest = name.partition(":")
    if colon and (library not in _ADAPTERS or ":" in rest):
        raise InputError(f"A stored run cannot import {name!r}. Pass it as env=, or with --env.")
    return env_class(name)


def summary_of(run: Any) -> str:
    """A run as HTML."""
    return _resolve("reporting.report:summary_html")(run)


def scene_of(env: object) -> Any:
    """The function that draws a built-in environment."""
    if (name := label_of(env)) not in _SCENES:
        other = (
            "openclaw-jax territory replay" if name.startswith("Territory") else ", ".join(_SCENES)
        )
        raise InputError(f"There is no picture of {name}. Try {other}.")
    return _resolve(_SCENES[name])


def architecture(name: str) -> Any:
    """The function that builds the networks of an architecture."""
    return _resolve(_ARCHITECTURES[name])


def name_of(thing: object) -> str | None:
    """The registered name of an agent or environment; None for a user's own class."""
    if any(
        type(thing).__module__ == f"openclaw_jax.{t.partition(':')[0]}" for t in _ADAPTERS.values()
    ):
        adapter: Any = thing
        return f"{adapter.library}:{adapter.source}" if isinstance(adapter.source, str) else None
    target = f"{type(thing).__module__}:{type(thing).__qualname__}"
    entries = (AGENTS | ENVS).items()
    return next((name for name, e in entries if f"openclaw_jax.{e.target}" == target), None)


def label_of(thing: object) -> str:
    """What messages and pictures call an agent or environment."""
    return name_of(thing) or type(thing).__name__


def make_env(name: str, **settings: Any) -> Any:
    """An environment by name, with any of its settings changed.

    Beside the built-in names, it takes `gymnasium:ID`, `gymnax:NAME`, `brax:NAME` and
    `module:Class`.

    >>> make_env("Pendulum-v1", gravity=9.81).max_steps
    200
    """
    kind = env_class(name)
    if ":" in name:
        try:
            inspect.signature(kind).bind(**settings)
        except TypeError as error:
            raise InputError(
                f"Cannot make {name}: {error}. It takes {inspect.signature(kind)}."
            ) from None
    return kind(**settings)


def presets_of(agent: str) -> dict[str, Preset]:
    """All presets of an agent, by name."""
    tables = [_resolve(target).get(agent_name(agent), {}) for target in _PRESET_TABLES]
    return {name: entry for table in tables for name, entry in table.items()}


def find_preset(agent: str, name: str) -> Preset:
    """One preset of an agent."""
    table = presets_of(agent)
    if isinstance(name, str) and name in ENVS and name not in table:
        raise InputError(f"{agent} has no preset for {name}. Choose from: {', '.join(table)}.")
    return table[_find(f"{agent} preset", name, table)]


def starting_point(agent: str, env: str, name: Any) -> Preset:
    """The preset that a command starts from: the named one, else the environment's, else none."""
    defaults = Preset(100_000, {})
    if name is None:
        return presets_of(agent).get(env, defaults)
    return defaults if str(name).lower() == "none" else find_preset(agent, name)


def preset(agent: str, name: str) -> tuple[Any, int]:
    """An agent with tuned settings, and its budget in environment steps.

    Args:
        agent: Such as "ppo".
        name: An environment's name, or "textbook" for the classic continuous-control settings.

    >>> agent, steps = preset("ppo", "textbook")
    >>> agent.replace(epochs=5).hidden
    (128, 128)
    """
    steps, settings = find_preset(agent, name)
    return agent_class(agent)(**settings), steps
