"""Settings and budgets for the recommender. They were tuned on validation pairs, from seed 100."""

from openclaw_jax.core.registry import Preset

PRESETS = {"recommender": {"Recommend-v0": Preset(40_000, {})}}
# With `ranking="plain"`, the agent as it was published: no features, and Q alone decides the order.
PLAIN = {"features": False, "order_weight": 0.0, "n_step": 1}
