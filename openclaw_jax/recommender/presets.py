"""Settings and budgets for the recommender. They were tuned on validation pairs, from seed 100."""

from typing import Any, Literal, NamedTuple

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.preset_tables import Preset, preset

Protocol = Literal["belief", "published"]

PRESETS = {
    "recommender": {"Recommend-v0": Preset(100_000, {})},
    "belief_recommender": {"Recommend-v1": Preset(307_200, {})},
}
# The plain agent: the published design on its own shortlists, with what it needs to learn there.
# docs/recommender-method.md has the measurements.
PLAIN = dict(order_weight=0.0, explore_order=True, priority_beta=0.4)
PLAIN_ENV = dict(ranking="plain", end_when_lost=True)


class Recipe(NamedTuple):
    """An agent with its budget, and the name and settings of the environment that it trains in."""

    agent: Any
    steps: int
    env: str
    env_settings: dict[str, Any]


def recipe_for(protocol: Protocol | None, *, plain: bool, list_cost: float | None = None) -> Recipe:
    """What `recommend train` trains for its options `--protocol`, `--plain` and `--list-cost`."""
    if plain and protocol == "belief":
        raise InputError("--plain is an agent of the published protocol. Leave out --protocol.")
    if not plain and protocol != "published":
        settings = {} if list_cost is None else {"list_cost": list_cost}
        return Recipe(*preset("belief_recommender", "Recommend-v1"), "Recommend-v1", settings)
    if list_cost is not None:
        raise InputError("The published protocol counts only turns. Leave out --list-cost.")
    agent, steps = preset("recommender", "Recommend-v0")
    if plain:
        return Recipe(agent.replace(**PLAIN), steps, "Recommend-v0", PLAIN_ENV)
    return Recipe(agent, steps, "Recommend-v0", {})
