"""Fitting a run or a served policy to an environment, so that each wrapper applies exactly once."""

from collections.abc import Sequence
from typing import Any

from openclaw_jax.core.conversion import Conversion, in_effect
from openclaw_jax.core.converted_policy import ConvertedPolicy, converted
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.python_env import with_statistics_of
from openclaw_jax.storage.stored_conversions import are_alike
from openclaw_jax.training.snapshot import Snapshot
from openclaw_jax.training.standing import chosen
from openclaw_jax.wrappers.base import Wrapper
from openclaw_jax.wrappers.unwrapping import conversions_of


def fitted(source: Any, env: Env) -> tuple[Policy, Env]:
    """The policy to play in `env`, with those of its training's wrappers that `env` lacks."""
    policy: Policy
    trained: Sequence[Conversion] = ()
    if isinstance(source, Snapshot):
        run, standing = chosen(source)
        standing.warn_if_diverged()
        policy = run.policy
        if not (isinstance(env, Wrapper) and env is source.env):
            trained = conversions_of(run.current_env)
    else:  # a policy that wraps another may have this attribute too
        given: Any = source if isinstance(source, Policy) else getattr(source, "policy", source)
        is_converted = isinstance(given, ConvertedPolicy)
        policy, trained = (given.inner, given.conversions) if is_converted else (given, ())
    env = with_statistics_of(policy, env)
    if not trained:
        return policy, env
    if (adopt := getattr(type(env), "with_policy_conversions", None)) is not None:
        env = adopt(env, trained)
    return converted(policy, _lacking(trained, env)), env


def _lacking(trained: Sequence[Conversion], env: Env) -> tuple[Conversion, ...]:
    left, others = list(trained), []
    for given in conversions_of(env, all_rewards=True):
        if left and are_alike(left[0], given):
            del left[0]
        else:
            others.append(given)
    # With wrappers on both sides, one of the environment's could be doing the work of another.
    if left and (unclear := in_effect([*others, *left])[: -len(left)]):
        raise InputError(
            f"The policy was trained under {_names(trained)}, from the innermost. This "
            f"environment has a {unclear[0].origin} that differs from those, or stands in another "
            f"place. Pass the bare environment, or put {_names(left)} around this one as in "
            "training. To play it as it is, pass run.policy."
        )
    return tuple(left)


def _names(conversions: Sequence[Conversion]) -> str:
    return ", ".join(one.origin for one in conversions)
