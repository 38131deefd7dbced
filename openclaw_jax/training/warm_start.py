"""Starting a run from another, or from any policy.

Weights are copied if they would be the very same policy here. They mean something only in their own
network, behind their own wrappers. What decides that is found by comparing the policies, so it
holds for a user's settings too. Any other policy is imitated, unless it comes from the same
algorithm, whose user expects a copy.
"""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from openclaw_jax.agents import imitation
from openclaw_jax.agents.base import Agent
from openclaw_jax.core.construction import as_stored, is_ours, is_same
from openclaw_jax.core.conversion import Undeclared
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.leaf_paths import filled_from
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import structure_of
from openclaw_jax.core.settings import fields, values
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.python_env import STATISTICS, with_statistics_of
from openclaw_jax.execution import compiler
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.storage.stored_conversions import are_alike
from openclaw_jax.training.faults import count_non_finite
from openclaw_jax.training.fitting import check_policy, fitted
from openclaw_jax.training.lessons import imitated
from openclaw_jax.training.planned import PlannedRun, as_trained
from openclaw_jax.training.run import Run
from openclaw_jax.training.same_policy import digest, is_same_function
from openclaw_jax.training.standing import chosen
from openclaw_jax.wrappers.base import layers
from openclaw_jax.wrappers.by_name import wrapper_tables
from openclaw_jax.wrappers.unwrapping import conversions_of

_IT = "The run to start from"


class Source(NamedTuple):
    """What a run starts from: a policy, and the run that it comes from if that is known."""

    policy: Policy
    run: Run | None = None

    @classmethod
    def of(cls, start_from: Any) -> "Source":
        """Of a run, the checkpoint that was scored: its best one, if it had a monitor."""
        if isinstance(start_from, Run):
            run, standing = chosen(start_from)
            if start_from.diverged and count_non_finite(run):
                raise InputError(
                    f"{_IT} diverged, and its weights are not finite. Start from another."
                )
            standing.warn_if_diverged()
            return cls(run.policy, run)
        policy = (
            start_from if isinstance(start_from, Policy) else getattr(start_from, "policy", None)
        )
        if not isinstance(policy, Policy):
            raise InputError(
                f"start_from must be a run or a policy, got {start_from!r}. Try load(folder), or "
                "load_policy(path)."
            )
        return cls(policy)

    def is_of_the_same_algorithm(self, agent: Agent) -> bool:
        """Whether both agents come from the same built-in one, or from the same one of a user's."""

        def algorithm(agent: Agent) -> type:
            named = (x for x in type(agent).__mro__ if is_ours(x) and x is not Agent)
            return next((x for x in named if issubclass(x, Agent)), type(agent))

        return self.run is not None and algorithm(agent) is algorithm(self.run.agent)

    def with_its_networks(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        """Runs of another algorithm get the source's networks, where their user chose none."""
        agents = {id(run.agent): run.agent for run in runs}
        for key, agent in agents.items():
            if self.run is not None and not self.is_of_the_same_algorithm(agent):
                theirs = settings_to_match(agent, self.run)
                usual = {field.name: field.default for field in fields(type(agent))}
                is_usual = all(is_same(getattr(agent, name), usual[name]) for name in theirs)
                if theirs and is_usual and agent._typed.isdisjoint(theirs):
                    agents[key] = agent.replace(**theirs)
        return [run._replace(agent=agents[id(run.agent)]) for run in runs]


def check(planned: PlannedRun, source: Source) -> None:
    """Refuse a source that this run could neither copy nor imitate."""
    agent, env, run = planned.agent, planned.env, source.run
    state = state_types(agent, as_trained(planned).env)
    own = jax.eval_shape(lambda x: agent.policy(x), state.agent)
    if run is not None:
        _check_wrappers(with_statistics_of(source.policy, env), run.current_env)
    if run is not None and source.is_of_the_same_algorithm(agent):
        theirs = settings_to_match(agent, run)
        advice = (
            f"Try {', '.join(f'{name}={x!r}' for name, x in theirs.items())}." if theirs else ""
        )
        try:
            _adopted(planned, state, source.policy, run)
        except InputError as error:
            raise InputError(f"{error} {advice}".rstrip()) from None
        if theirs or not is_same_function(_blank(agent, run), _blank(run.agent, run)):
            advice = advice or f"Try the class {type(run.agent).__name__}, with its networks."
            raise InputError(
                f"{_IT} has other networks, so its weights would act otherwise. {advice}"
            )
        _check_spaces(own, source.policy)
        return
    if run is None and agent.needs_env:
        raise InputError(
            f"{type(agent).__name__} has learned more than its policy holds. Start it from the "
            "run, as load(folder) gives it."
        )
    teacher, env = fitted(source.policy, env)
    check_policy(teacher, env)
    if _copied(own, teacher) is None and not imitation.can_learn(own):
        raise InputError(
            f"{type(agent).__name__} has a {type(own).__name__}, which can neither copy nor "
            f"imitate this {type(teacher).__name__}. Start it from a run of its own kind."
        )


class Adoption:
    """Turns the first states of one group of runs into those that start from the source.

    Args:
        first_state: Gives a run's state before it has a source.
    """

    def __init__(self, source: Source, first_state: Callable[[PlannedRun], TrainState]) -> None:
        self._source, self._first_state = source, first_state
        self._found: dict[Hashable, Source] = {}

    def __call__(self, planned: PlannedRun, state: TrainState) -> TrainState:
        key = id(planned.env), getattr(planned.agent, "gamma", None)  # all that imitation reads
        if key not in self._found:
            self._found[key] = self._fitting(planned)
        return _adopted(planned, state, *self._found[key], self._source.policy)

    def _fitting(self, planned: PlannedRun) -> Source:
        """The source as a policy of this run's kind. It is the same for every seed."""
        if self._source.is_of_the_same_algorithm(planned.agent):
            return self._source
        own = planned.agent.policy(self._first_state(planned._replace(seed=0)).agent)
        teacher, env = fitted(self._source.policy, planned.env)
        if (copy := _copied(own, teacher)) is teacher:
            return Source(teacher, self._source.run)
        return Source(copy or imitated(planned.agent, own, teacher, env, planned.data))


def _copied(own: Policy, teacher: Policy) -> Policy | None:
    """A policy like `own` that acts exactly as the teacher: that itself, or one with its actor."""
    if own.spec != teacher.spec:
        return None
    teacher_arrays = compiler.as_arrays(teacher)
    if is_same_function(compiler.as_arrays(own), teacher_arrays):
        return teacher
    with contextlib.suppress(InputError, AttributeError, TypeError):
        parts = {name: getattr(teacher, name) for name in ("actor", "encoder")}
        filled = {name: filled_from(getattr(own, name), x, _IT) for name, x in parts.items()}
        copy = own.replace(**filled)
        if digest(compiler.as_arrays(copy), acting=True) == digest(teacher_arrays, acting=True):
            return copy
    return None


def _adopted(
    planned: PlannedRun, state: TrainState, policy: Policy, run: Run | None, origin: Any = None
) -> TrainState:
    """A first state with this policy, with what else its `run` has learned, and with the statistics
    of a Python environment's wrappers under which the policy `origin` acts."""
    own = planned.agent.adopt(state.agent, policy)
    if run is not None:
        own = planned.agent.carry_over(own, run.agent, run.state.agent)
    state = state.replace(agent=own)
    statistics = vars(with_statistics_of(origin, planned.env)).get(STATISTICS)
    return state.replace(env_changes={STATISTICS: statistics}) if statistics else state


def settings_to_match(agent: Agent, source: Run) -> dict[str, Any]:
    """The source's values of those settings that would make the agent's policy another function."""
    mine, theirs = values(agent), values(source.agent)
    differing = [name for name in mine if name in theirs and not is_same(mine[name], theirs[name])]
    if not differing or (wanted := _blank(source.agent, source)) is None:
        return {}

    def changed(settings: dict[str, Any]) -> Agent | None:
        # A setting may lose its effect when another changes alone, so that is not refused.
        with contextlib.suppress(InputError), as_stored():
            return agent.replace(**settings)
        return None

    def fits(settings: dict[str, Any]) -> bool | None:
        new = changed(settings)
        return None if new is None else is_same_function(_blank(new, source), wanted)

    if changed({name: theirs[name] for name in differing}) is None:  # another algorithm's choices
        differing = [name for name in differing if changed({name: theirs[name]}) is not None]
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
