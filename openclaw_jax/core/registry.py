"""Names of the built-in agents, environments and presets. Each is imported on demand."""

import importlib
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

# Each table maps an agent's name to its presets by name.
_PRESET_TABLES = tuple(
    f"{package}.presets:PRESETS" for package in ("agents", "alignment", "traffic", "recommender", "territory")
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
    """An environment's name in its registered letter case."""
    return _find("environment", name, ENVS)


def agent_class(name: str) -> Any:
    """The class of a built-in agent."""
    return _resolve(AGENTS[agent_name(name)].target)


def env_class(name: str) -> Any:
    """The class of a built-in environment."""
    return _resolve(ENVS[env_name(name)].target)


def architecture(name: str) -> Any:
    """The function that builds the networks of an architecture."""
    return _resolve(_ARCHITECTURES[name])


def name_of(thing: object) -> str | None:
    """The registered name of an agent or environment; None for a user's own class."""
    target = f"{type(thing).__module__}:{type(thing).__qualname__}"
    entries = (AGENTS | ENVS).items()
    return next((name for name, e in entries if f"openclaw_jax.{e.target}" == target), None)


def label_of(thing: object) -> str:
    """What messages and pictures call an agent or environment."""
    return name_of(thing) or type(thing).__name__


def make_env(name: str, **settings: Any) -> Any:
    """A built-in environment, with any of its settings changed.

    >>> make_env("Pendulum-v1", gravity=9.81).max_steps
    200
    """
    return env_class(name)(**settings)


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
