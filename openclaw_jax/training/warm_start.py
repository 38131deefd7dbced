"""Starting a run from another, so that it begins as the very policy that the other had.

Weights mean something only in their own network, behind their own wrappers. What decides that is
found by comparing the policies, so it holds for a user's settings too.
"""

import contextlib
import itertools
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import fingerprint
from openclaw_jax.core.construction import as_stored, is_same
from openclaw_jax.core.conversion import Undeclared
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.core.pytree import structure_of, type_name
from openclaw_jax.core.settings import values
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.python_env import STATISTICS, PythonEnv
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.storage.stored_conversions import are_alike
from openclaw_jax.training.faults import count_non_finite
from openclaw_jax.training.run import Run
from openclaw_jax.training.standing import chosen
from openclaw_jax.wrappers.base import layers
from openclaw_jax.wrappers.by_name import wrapper_tables
from openclaw_jax.wrappers.unwrapping import conversions_of

_IT = "The run to start from"


def source_of(start_from: Run) -> Run:
    """The checkpoint of a run that was scored: its best one, if it had a monitor."""
    if not isinstance(start_from, Run):
        raise InputError(f"start_from must be a run, got {start_from!r}. Try load(folder).")
    source, standing = chosen(start_from)
    if start_from.diverged and count_non_finite(source):
        raise InputError(f"{_IT} diverged, and its weights are not finite. Start from another.")
    standing.warn_if_diverged()
    return source


def adopted(agent: Agent, env: Env, state: TrainState, source: Run) -> TrainState:
    """A run's first state, with what the source has learned."""
    own = agent.adopt(state.agent, source.policy)
    state = state.replace(agent=agent.carry_over(own, source.agent, source.state.agent))
    statistics = vars(_with_statistics(env, source)).get(STATISTICS)
    return state.replace(env_changes={STATISTICS: statistics}) if statistics else state


def _with_statistics(env: Env, source: Run) -> Env:
    """A Python environment whose normalising wrappers go on from those of the source."""
    statistics = source.state.env_changes.get(STATISTICS)
    return env.with_statistics(statistics) if isinstance(env, PythonEnv) else env


def check(agent: Agent, env: Env, source: Run) -> None:
    """Refuse an agent or an environment in which the source's weights would be another policy."""
    state = state_types(agent, env)
    _check_wrappers(_with_statistics(env, source), source.current_env)
    theirs = settings_to_match(agent, source)
    advice = f"Try {', '.join(f'{name}={x!r}' for name, x in theirs.items())}." if theirs else ""
    try:
        adopted(agent, env, state, source)
    except InputError as error:
        raise InputError(f"{error} {advice}".rstrip()) from None
    if theirs or not _is_same_function(_blank(agent, source), _blank(source.agent, source)):
        advice = advice or f"Try the class {type(source.agent).__name__}, with its networks."
        raise InputError(f"{_IT} has other networks, so its weights would act otherwise. {advice}")
    _check_spaces(jax.eval_shape(lambda x: agent.policy(x), state.agent), source.policy)


def settings_to_match(agent: Agent, source: Run) -> dict[str, Any]:
    """The source's values of those settings that would make the agent's policy another function."""
    mine, theirs = values(agent), values(source.agent)
    differing = [name for name in mine if name in theirs and not is_same(mine[name], theirs[name])]
    if not differing or (wanted := _blank(source.agent, source)) is None:
        return {}

    def fits(settings: dict[str, Any]) -> bool | None:
        try:
            with as_stored():  # a setting may lose its effect when another changes alone
                changed = agent.replace(**settings)
        except InputError:
            return None
        return _is_same_function(_blank(changed, source), wanted)

    alike = {name: theirs[name] for name in differing}
    if fits({}) or not fits(alike):
        return {}
    found: dict[str, Any] = {}
    # Floats come last, since they seldom shape a network, and each trial takes a trace.
    for is_float in (False, True):
        for name in differing:
            if (
                isinstance(mine[name], float) == is_float
                and fits(alike | {name: mine[name]}) is False
            ):
                found[name] = theirs[name]
        if fits(found):
            return found
    return alike


def acting_wrappers(env: Env) -> list[dict[str, Any]]:
    """The tables of those wrappers that change what a policy sees or does."""
    acting = {conversion.origin for conversion in conversions_of(env)}
    pairs = zip(layers(env), wrapper_tables(env), strict=True)
    return [table for layer, table in pairs if type(layer).__name__ in acting]


def _blank(agent: Agent, source: Run) -> Policy | None:
    """The types of an agent's policy in the source's place, or None if it cannot act there."""

    def policy(key: jax.Array) -> Policy:
        return agent.policy(agent.init_in(source.env, key, source.policy.spec))

    with contextlib.suppress(InputError, AttributeError, LookupError, TypeError, ValueError):
        return jax.eval_shape(policy, jax.eval_shape(jax.random.key, 0))
    return None


def _is_same_function(first: Policy | None, second: Policy | None) -> bool:
    if first is None or second is None:
        return first is second
    if [*map(type_name, jax.tree.leaves(first))] != [*map(type_name, jax.tree.leaves(second))]:
        return False
    return structure_of(first) == structure_of(second) or _trace(first) == _trace(second)


def _trace(policy: Policy) -> Any:
    """A digest of all that a policy computes."""

    def answers(policy: Policy, key: jax.Array, memory: Any, seen: Any, obs: Any, mask: Any) -> Any:
        found = [policy.step_batch(memory, seen, mask, drawn) for drawn in (None, key)]
        with contextlib.suppress(NotImplementedError):
            return found, policy.value_batch(obs, mask)
        return found

    spec = policy.spec
    mask = np.ones((2, spec.mask_size), bool) if spec.masked else None
    inputs = memory_for(policy, 2), policy.acting_spec.zero_obs(2), spec.zero_obs(2), mask
    key = jax.eval_shape(jax.random.key, 0)
    return fingerprint.trace_key(jax.make_jaxpr(answers)(policy, key, *inputs))


def _check_wrappers(env: Env, source: Env) -> None:
    bare, other = env.unwrapped, source.unwrapped
    layouts = (jax.tree.map(lambda x: x.shape, x.observation_space) for x in (bare, other))
    if not is_same(*layouts) or bare.action_space != other.action_space:
        return  # the wrappers are then what fits this environment to the policy
    for mine, theirs in itertools.zip_longest(conversions_of(env), conversions_of(source)):
        if mine is not None and theirs is not None and are_alike(mine, theirs):
            continue
        had, has = (
            f"no {mine.origin}" if x is None else x.origin for x in (theirs, mine or theirs)
        )
        found = f"another {had}" if mine is not None and had == has else had
        advice = f"Wrap this environment as that run's: {source!r}."
        if isinstance(theirs or mine, Undeclared):
            advice += (
                " If it is part of the task, such as noise, let its policy_conversions give []."
            )
        raise InputError(f"{_IT} had {found}, so its policy would act otherwise here. {advice}")


def _check_spaces(mine: Policy, theirs: Policy) -> None:
    """Networks may fit several sizes. With equal sizes, all that gives them meaning must agree."""

    def sizes(space: Any) -> Any:
        return [(x.shape, getattr(x, "sizes", None)) for x in jax.tree.leaves(space)]

    def encoding(policy: Policy) -> Any:
        space = policy.spec.observation_space
        scaled = getattr(getattr(policy, "encoder", None), "scaled_spaces", ())
        starts = [np.unique(getattr(x, "start", ())).tolist() for x in jax.tree.leaves(space)]
        return structure_of(space), len(scaled), starts

    new, old = mine.spec, theirs.spec
    if sizes(new.action_space) == sizes(old.action_space) and new.action_space != old.action_space:
        raise InputError(
            f"{_IT} has the action space {old.action_space}, and this environment "
            f"{new.action_space}, so its weights would give other actions. Give both the same "
            "bounds, as RescaleAction does."
        )
    if encoding(mine) != encoding(theirs):
        raise InputError(
            f"{_IT} observes {old.observation_space}, and this environment gives "
            f"{new.observation_space}, which is encoded in another way. Try TransformObservation."
        )
