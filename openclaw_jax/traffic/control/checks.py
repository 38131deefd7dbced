"""Checks of the arguments that evaluations, reports and pictures share."""

from collections.abc import Mapping

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.envs.base import Env
from openclaw_jax.traffic.model.env import Traffic
from openclaw_jax.training.fitting import check_policy


def check_traffic(env: object) -> None:
    """Refuse any environment other than Traffic-v0."""
    if not isinstance(env, Traffic):
        raise InputError(
            f"This needs the environment Traffic-v0, got {type(env).__name__}. For a corridor, "
            "use traffic.compare."
        )


def check_policies(policies: Mapping[str, Policy], env: Env) -> None:
    """Refuse anything but a dict of policies that fit the environment's spaces."""
    if not isinstance(policies, Mapping) or not policies:
        raise InputError("policies must be a dict of policies by name. Try {'agent': run.policy}.")
    for policy in policies.values():
        check_policy(policy, env)


def check_enough_days(days: int | None, recorded: int) -> None:
    """Refuse a request for more days than were recorded."""
    if days is not None and days > recorded:
        raise InputError(f"days={days}, but the demand holds {recorded}. Try days={recorded}.")
