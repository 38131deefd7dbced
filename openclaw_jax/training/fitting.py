"""Fitting a run or a served policy to an environment, so that each wrapper applies exactly once."""

from collections.abc import Mapping, Sequence
from typing import Any

from openclaw_jax.core.conversion import Conversion, in_effect
from openclaw_jax.core.converted_policy import ConvertedPolicy, converted
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.spaces import same_actions, sizes_of
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.multi_agent import count_agents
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


def check_policy(policy: Policy, env: Env) -> None:
    """Refuse a policy that was made for other spaces."""
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be a Policy, got {policy!r}. Try run.policy.")
    check_declarations(env)

    spec, seen = policy.acting_spec, env.observation_space
    if isinstance(seen, Mapping):
        seen = {key: space for key, space in seen.items() if key not in spec.ignored_keys}
    if sizes_of(spec.observation_space) != sizes_of(seen) or not same_actions(
        spec.action_space, env.action_space
    ):
        raise InputError(
            f"The policy maps {spec.observation_space} to {spec.action_space}, but "
            f"{type(env).__name__} has {env.observation_space} and {env.action_space}. "
            "Evaluate it in an environment like the one it was trained in."
        )
    if policy.agent_shape not in ((), env.agent_shape):
        raise InputError(
            f"The policy tells {policy.agent_shape[0]} agents apart, and {type(env).__name__} has "
            f"{count_agents(env)}. Evaluate it with as many as it was trained with."
        )
