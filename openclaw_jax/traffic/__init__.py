"""Variable speed limits on a freeway with an on-ramp. docs/traffic.md describes the model."""

from typing import TYPE_CHECKING

from openclaw_jax.core.lazy import exports

if TYPE_CHECKING:
    from openclaw_jax.traffic.controllers import baselines as baselines
    from openclaw_jax.traffic.counts import read_counts as read_counts
    from openclaw_jax.traffic.env import Traffic as Traffic
    from openclaw_jax.traffic.evaluation import total_time_spent as total_time_spent
    from openclaw_jax.traffic.pictures import plot_density as plot_density
else:
    __all__, __getattr__, __dir__ = exports(
        __name__,
        {
            "controllers": ["baselines"],
            "counts": ["read_counts"],
            "env": ["Traffic"],
            "evaluation": ["total_time_spent"],
            "pictures": ["plot_density"],
        },
    )
