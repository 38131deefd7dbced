"""Total time spent on Traffic-v0 under a policy, on days that are the same for every policy."""

import numpy as np

from openclaw_jax.core.errors import checked_episodes
from openclaw_jax.core.policy import Policy
from openclaw_jax.traffic.control.checks import check_enough_days, check_traffic
from openclaw_jax.traffic.model.env import Traffic
from openclaw_jax.training.evaluation import evaluate


def total_time_spent(
    policy: Policy, env: Traffic, days: int | None = None, *, seed: int = 0
) -> np.ndarray:
    """Vehicle-hours on each day, under the greedy policy.

    Args:
        policy: Such as `run.policy`, or one of `baselines(env)`.
        env: The road and its demand.
        days: How many. By default 1,000 random days, the nominal day, or each recorded day once.
        seed: Decides the random days.

    >>> from openclaw_jax.traffic import Traffic, baselines
    >>> env = Traffic(demand="nominal")
    >>> round(float(total_time_spent(baselines(env)["feedback"], env)[0]))
    748
    """
    check_traffic(env)
    if days is not None:
        days = checked_episodes(days, "days")
    if isinstance(env.demand, str):
        count = days or (1000 if env.demand == "random" else 1)
        return evaluate(policy, env, count, seed=seed)[env.score]
    recorded = np.asarray(env.demand)
    check_enough_days(days, len(recorded))
    return np.concatenate(
        [evaluate(policy, env.replace(demand=day[None]), 1)[env.score] for day in recorded[:days]]
    )
