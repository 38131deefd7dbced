"""Population-based training (Jaderberg et al. 2017), as one sweep that pauses now and then.

At each pause, the worst quarter of the runs become copies of some of the best quarter, with
slightly other settings. Float settings are arguments of the program, so it is compiled only once.
"""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import fingerprint
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import DivergedError, InputError, Interrupted, whole_number
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env, sign_of, spec_of
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution.loop import iterate, iterations_for
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.experiments import population_folder
from openclaw_jax.experiments.population_result import Member, Population, lineage
from openclaw_jax.experiments.search_space import Range, Space
from openclaw_jax.experiments.trials import FRESH_SEEDS, Subject, Trials, first_seed
from openclaw_jax.experiments.tuning_result import Trial
from openclaw_jax.experiments.variants import Point
from openclaw_jax.io.files import PathLike
from openclaw_jax.training.grouping import group_by_program
from openclaw_jax.training.planned import PlannedRun
from openclaw_jax.training.run import Run

_REDRAW = 0.2  # the chance that a copy's setting is drawn anew
_MOVE = 0.15  # else, it moves by up to this share of its range


def train_population(
    trials: Trials,
    space: Space,
    *,
    size: int,
    generations: int,
    confirm_seeds: int,
    seed: int,
    out: PathLike | None,
) -> Population:
    """Train `size` runs together, and confirm the winner's schedule on fresh seeds."""
    subject = trials.subject
    size = whole_number("trials", size, low=2, high=4096, example=16)
    stops = _stops(subject, generations)
    _check_changeable(subject, space)
    definition = {"space": repr(space), "steps": int(subject.steps), "size": size, "seed": seed}
    definition |= {"generations": len(stops), "episodes": trials.episodes}
    sign = sign_of(subject.env.score_direction)
    with population_folder.opened(out, subject, definition) as folder:
        try:
            history, runs = folder.restored()
            for stop in stops[len(history) :]:
                draw = np.random.default_rng([seed, len(history)])
                if history:
                    members = _selected(history[-1], space, sign, draw)
                    runs = [
                        _as(subject, runs[x.parent], x.settings, run)
                        for x, run in zip(members, runs, strict=True)
                    ]
                else:
                    members = [
                        Member({k: _drawn(x, draw) for k, x in space.items()}, i)
                        for i in range(size)
                    ]
                    runs = [
                        _planned(subject, x.settings, first_seed(seed, i))
                        for i, x in enumerate(members)
                    ]
                title = f"generation {len(history) + 1}/{len(stops)}"
                runs = trials.titled(title).trained(runs, stop)
                scores = trials.scores(runs).tolist()
                if not any(map(math.isfinite, scores)):
                    raise DivergedError(
                        "Every run of the population diverged. Try lower learning rates."
                    )
                history.append(
                    [x._replace(score=score) for x, score in zip(members, scores, strict=True)]
                )
                folder.store(history, runs)
            best = int(np.nanargmax([sign * member.score for member in history[-1]]))
            schedule = [member.settings for member in lineage(history, best)]
            confirmed = folder.confirmed(
                confirm_seeds, lambda: _confirm(trials, schedule, stops, confirm_seeds)
            )
        except Interrupted:
            kept = " The same call goes on from the last whole generation." if out else ""
            raise Interrupted(f"Stopped.{kept}") from None
        ended = [
            Trial(i, x.settings, "complete" if math.isfinite(x.score) else "diverged", x.score)
            for i, x in enumerate(history[-1])
        ]
        run = runs[best]
        result = Population(
            agent=run.agent,
            env=run.env,
            steps=int(subject.steps),
            space=space,
            trials=ended,
            best=ended[best],
            importance={},
            confirmed=confirmed,
            task=subject.task_at(run.env, schedule[-1]),
            run=run,
            schedule=list(zip([0, *stops], schedule, strict=False)),
            history=history,
        )
        if out is not None:
            result.save(out)
    return result


def _stops(subject: Subject, generations: int) -> list[int]:
    """The steps at which the generations end. They share what follows any warm-up."""
    agent = subject.agent
    total = iterations_for(agent, subject.steps)
    idle = min(agent.idle_iterations, total - 1)
    count = whole_number("generations", generations, high=10_000, example=10)
    if count > total - idle:
        raise InputError(
            f"The budget has {total - idle} iterations that learn, which are too few for {count} "
            f"generations. Raise steps, or try generations={total - idle}."
        )
    ends = (idle + ceil_div((total - idle) * (i + 1), count) for i in range(count))
    return [end * agent.steps_per_iteration for end in ends]


def _check_changeable(subject: Subject, space: Space) -> None:
    """Refuse a setting that a run cannot change while it trains."""
    for name, entry in space.items():
        values = entry[:2] if isinstance(entry, Range) else entry
        runs = [_planned(subject, {name: x}, 0) for x in values]
        if len(group_by_program(runs)) > 1:
            raise InputError(
                f"Other values of {name} need another program, so a run cannot change it as it "
                "trains. With sampler='pbt', search float settings alone, such as learning_rate."
            )
        if len(set(values)) > 1 and len(set(map(_iteration_digest, runs))) == 1:
            raise InputError(
                f"{name} matters only when a run starts, if at all, so changing it as it trains "
                "would do nothing. Search it with another sampler."
            )


def _iteration_digest(run: PlannedRun) -> Hashable:
    """A digest of what one iteration computes, with the run's settings as constants."""
    env = _Blank(spec_of(run.env)) if isinstance(run.env, PythonEnv) else run.env
    traced = jax.make_jaxpr(lambda state: iterate(run.agent, env, state))
    return fingerprint.trace_key(traced(state_types(run.agent, env)))


class _Blank(Env):
    """Stands in for an environment that runs in Python, where only a trace is wanted."""

    max_steps = 1

    def __init__(self, spec: Spec) -> None:
        self.observation_space, self.action_space = spec.observation_space, spec.action_space

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        return (), jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), self.observation_space)

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Any, Any, Any]:
        return *self.reset(key), 0.0, False


def _planned(subject: Subject, point: Point, seed: int) -> PlannedRun:
    return PlannedRun(*subject.vary(subject.agent, subject.env, point), seed)


def _as(subject: Subject, parent: Run, point: Point, own: Run) -> Run:
    """A copy of `parent` with these settings, and with the random numbers of the run `own`."""
    agent, env = subject.vary(subject.agent, subject.env, point)
    state = parent.state.replace(key=own.state.key)
    return dataclasses.replace(
        parent, agent=agent, env=env, state=state, seed=own.seed, run_id=own.run_id
    )


def _selected(
    members: Sequence[Member], space: Space, sign: int, draw: np.random.Generator
) -> list[Member]:
    """The next generation. The worst quarter, and any that diverged, copy one of the best."""
    scores = sign * np.array([member.score for member in members])
    order, quarter = np.argsort(-scores, stable=True).tolist(), max(len(members) // 4, 1)
    finite = int(np.isfinite(scores).sum())
    following = [Member(member.settings, i) for i, member in enumerate(members)]
    for i in order[min(finite, len(order) - quarter) :]:
        parent = order[draw.integers(min(quarter, finite))]
        point = {k: _changed(space[k], x, draw) for k, x in members[parent].settings.items()}
        following[i] = Member(point, parent)
    return following


def _drawn(entry: Range | list[Any], draw: np.random.Generator) -> Any:
    return (
        _at(entry, draw.uniform()) if isinstance(entry, Range) else entry[draw.integers(len(entry))]
    )


def _changed(entry: Range | list[Any], value: Any, draw: np.random.Generator) -> Any:
    if draw.uniform() < _REDRAW:
        return _drawn(entry, draw)
    if not isinstance(entry, Range):
        return entry[np.clip(entry.index(value) + draw.choice([-1, 1]), 0, len(entry) - 1)]
    low, high, now = (math.log(x) if entry.log else x for x in (entry.low, entry.high, value))
    return _at(entry, (now - low) / (high - low) + draw.uniform(-_MOVE, _MOVE))


def _at(entry: Range, share: float) -> float:
    """The value that lies this share of the way through a range, or else the nearer end."""
    low, high, is_log = entry
    value = low * (high / low) ** share if is_log else low + (high - low) * share
    return float(min(max(value, low), high))


def _confirm(
    trials: Trials, schedule: list[Point], stops: list[int], seeds: int
) -> list[list[float]]:
    """On fresh seeds, the scores of runs with the schedule, and with the starting settings."""
    subject = trials.subject
    runs: Sequence[Any] = [
        _planned(subject, x, FRESH_SEEDS + k) for x in (schedule[0], {}) for k in range(seeds)
    ]
    lost = np.zeros(len(runs), bool)
    for number, (point, stop) in enumerate(zip(schedule, stops, strict=True)):
        if number:
            runs = [*(_as(subject, run, point, run) for run in runs[:seeds]), *runs[seeds:]]
        runs = trials.titled(f"fresh seeds {number + 1}/{len(stops)}").trained(runs, stop)
        lost |= [bool(run.diverged) for run in runs]
    return np.where(lost, np.nan, trials.scores(runs)).reshape(2, seeds).tolist()
