"""Settings and budgets for the recommender. They were tuned on validation pairs, from seed 100."""

from openclaw_jax.core.registry import Preset

PRESETS = {"recommender": {"Recommend-v0": Preset(100_000, {})}}
# With `ranking="plain"`, the published design: no features, one-step targets, and order by Q alone.
PLAIN = dict(features=False, order_weight=0.0, n_step=1, width=100, priority_beta=0.4)
PLAIN |= dict(weight_decay=1e-6, learning_rate=1e-3, temperature=0.03)
