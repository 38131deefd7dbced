"""A search for good settings, on Optuna, with each batch of trials in one compiled program."""

import functools
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import (
    DivergedError,
    InputError,
    Interrupted,
    checked_episodes,
    checked_seed,
    unknown,
    whole_number,
)
from openclaw_jax.core.extras import require
from openclaw_jax.core.fingerprint import code_unchanged
from openclaw_jax.envs.base import Env, sign_of
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.execution.compiler import Device
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.experiments import search_space
from openclaw_jax.experiments.population import train_population
from openclaw_jax.experiments.search_space import Range, Space
from openclaw_jax.experiments.settings_file import BUDGET
from openclaw_jax.experiments.soonest import Race
from openclaw_jax.experiments.study import (
    STUDY,
    confirmed,
    importance,
    next_batch,
    open_study,
    unfinished_batch,
)
from openclaw_jax.experiments.trials import FRESH_SEEDS, Subject, Trials, first_seed, trials_title
from openclaw_jax.experiments.tuning_result import SETTINGS, Trial, Tuning
from openclaw_jax.experiments.variants import Point, grid_points
from openclaw_jax.io.files import PathLike
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun

_SAMPLERS = ("bayesian", "random", "grid", "pbt")
# The options that population-based training has no use for, with their defaults.
_NOT_FOR_PBT = {
    "trials_at_once": 16,
    "seeds_per_trial": 1,
    "prune": True,
    "storage": None,
    "target": None,
}


def tune(
    agent: Agent,
    env: Env,
    steps: int,
    *,
    space: Mapping[str, Any],
    target: float | None = None,
    trials: int | None = None,
    sampler: Literal["bayesian", "random", "grid", "pbt"] = "bayesian",
    trials_at_once: int = 16,
    seeds_per_trial: int = 1,
    prune: bool = True,
    generations: int | None = None,
    confirm_seeds: int = 8,
    episodes: int = 20,
    seed: int = 0,
    out: PathLike | None = None,
    storage: str | None = None,
    device: str | Device | None = None,
    progress: bool = False,
) -> Tuning:
    """Search for the settings with the best final score, and confirm them on fresh seeds.

    Args:
        space: For each setting, or `env.NAME`: `(low, high)`, `(low, high, "log")`, or a list of
            choices. Floats share one program; each combination of other settings compiles one.
        target: Search for what reaches this score in the least time. `space` may then have
            `steps` too. Each trial trains alone, and is pruned if it is far slower than the best.
        trials: How many trials to run in all; by default 64, the whole grid, or a population of 16.
        sampler: "bayesian" is Optuna's TPE. "grid" tries every combination of lists. "pbt" is
            population-based training, whose result also has the winner's `run` and `schedule`.
        trials_at_once: How many trials are drawn and trained together, as one batch.
        seeds_per_trial: How many runs a trial's score is averaged over.
        prune: Stop the worse half of each batch after a third of the steps, and never within
            a warm-up.
        generations: With "pbt", how often the runs are scored and selected; by default 10.
        confirm_seeds: On how many fresh seeds the winner and the starting settings are trained
            again; 0 skips that.
        episodes: How many greedy episodes score a run.
        seed: The seed of the search and of its runs.
        out: A folder for the study, `best.toml` and a picture. The same call resumes it, and
            more `trials` extend it. Without a folder or a storage, nothing is kept.
        storage: A database URL for Optuna, in place of the SQLite file in `out`.

    The other arguments are those of `train`; `steps` is the budget of each run.
    """
    return search_for(
        Subject(agent, env, steps),
        space,
        target=target,
        trials=trials,
        sampler=sampler,
        trials_at_once=trials_at_once,
        seeds_per_trial=seeds_per_trial,
        prune=prune,
        generations=generations,
        confirm_seeds=confirm_seeds,
        episodes=episodes,
        seed=seed,
        out=out,
        storage=storage,
        device=device,
        progress=progress,
    )


def search_for(
    subject: Subject,
    space: Mapping[str, Any],
    *,
    target: float | None,
    trials: int | None,
    sampler: str,
    trials_at_once: int,
    seeds_per_trial: int,
    prune: bool,
    generations: int | None,
    confirm_seeds: int,
    episodes: int,
    seed: int,
    out: PathLike | None,
    storage: str | None,
    device: str | Device | None,
    progress: bool,
) -> Tuning:
    """`tune`, for a subject that may bring its own way to vary the task, as a command's does."""
    agent, env, steps = subject.agent, subject.env, subject.steps
    check_agent(agent)
    check_declarations(env)
    if sampler not in _SAMPLERS:
        raise unknown("sampler", sampler, _SAMPLERS)
    is_new = out is None or not os.path.exists(os.path.join(out, SETTINGS if storage else STUDY))
    if target is not None:
        target, subject = Monitor(target=target).target, _ignoring_the_budget(subject)
    elif isinstance(space, Mapping) and BUDGET in space:
        raise InputError(
            "More steps score higher, so searching them needs a target. Give the score to reach, "
            "as target=500 or --target 500."
        )
    checked = search_space.checked_space(space, agent, env, subject.vary, is_new=is_new)
    grid = _grid(checked) if sampler == "grid" else []
    wanted = whole_number("trials", len(grid) or 64 if trials is None else trials, high=10**5)
    wanted = min(wanted, len(grid) or wanted)
    batch = whole_number("trials_at_once", trials_at_once, high=4096)
    seeds, seed = whole_number("seeds_per_trial", seeds_per_trial, high=1024), checked_seed(seed)
    confirm_seeds = whole_number("confirm_seeds", confirm_seeds, low=0, high=1024, example=8)
    episodes = checked_episodes(episodes)
    iterations_for(agent, steps)
    state_types(agent, env)

    if sampler == "pbt":
        given = {
            "trials_at_once": batch,
            "seeds_per_trial": seeds,
            "prune": prune,
            "storage": storage,
            "target": target,
        }
        for name in (name for name, usual in _NOT_FOR_PBT.items() if given[name] != usual):
            raise InputError(f"{name} has no effect with sampler='pbt'. Leave it out.")
        setup = TrainOptions(device=device, progress=progress, more_to_do=True)
        sizes = {"size": 16 if trials is None else wanted, "confirm_seeds": confirm_seeds}
        sizes["generations"] = 10 if generations is None else generations
        with code_unchanged():
            return train_population(
                Trials(subject, episodes, setup), checked, **sizes, seed=seed, out=out
            )
    if generations is not None:
        raise InputError("generations has no effect without sampler='pbt'. Leave it out.")
    if target is not None and batch != _NOT_FOR_PBT["trials_at_once"]:
        raise InputError("With a target, each trial is timed alone. Leave trials_at_once out.")
    optuna = require("optuna", "tune")
    runs_at_once = (ceil_div(batch, 2) if prune else batch) * seeds
    setup = TrainOptions(
        device=device, runs_at_once=runs_at_once, progress=progress, more_to_do=True
    )
    runner = Trials(subject, episodes, setup)
    definition = {"space": repr(checked), "steps": int(steps), "seeds": seeds, "episodes": episodes}
    definition |= {"sampler": sampler, "prune": bool(prune), "seed": seed}
    if target is not None:
        definition["target"] = target

    def best_score(study: Any) -> Tuning:
        search = _Search(runner, checked, wanted)
        while len(done := search.finished(study)) < wanted or unfinished_batch(study):
            with next_batch(optuna, study, min(batch, wanted - len(done))) as (copy, size):
                copy.sampler = _sampler(optuna, sampler, seed, len(copy.trials), batch)
                tried = [trial.settings for trial in search.finished(copy)]
                for point in [point for point in grid if point not in tried][:size]:
                    copy.enqueue_trial(search_space.encoded(point, checked))
                search.run_batch(copy, [copy.ask() for _ in range(size)], seeds, seed, prune)
        best = search.winner(done)
        work = functools.partial(search.on_fresh_seeds, best)
        scores = confirmed(study, best, work, seeds=confirm_seeds)
        tuned, shares = subject.vary(agent, env, best.settings), importance(optuna, study)
        task = subject.task_at(tuned[1], best.settings)
        return Tuning(*tuned, int(steps), checked, done, best, shares, scores, task)

    def least_time(study: Any, target: float) -> Tuning:
        race = Race(optuna, runner, checked, target, seeds, seed)
        for number in range(len(study.trials), wanted):
            drawing = _sampler(optuna, sampler, seed, number, 1)
            race.run_next(study, drawing, grid[number] if grid else None, total=wanted, prune=prune)
        return race.result(study, functools.partial(confirmed, study, seeds=confirm_seeds))

    with code_unchanged(), open_study(optuna, out, storage, (agent, env), definition) as study:
        try:
            result = best_score(study) if target is None else least_time(study, target)
        except Interrupted:
            kept = "The finished trials are stored; the same call goes on from them."
            raise Interrupted(f"Stopped. {kept}" if out or storage else "Stopped.") from None
        if out is not None:
            result.save(out)
    return result


def _ignoring_the_budget(subject: Subject) -> Subject:
    """The subject for points that may also have a budget, which is no setting."""

    def settings(point: Point) -> Point:
        return {name: x for name, x in point.items() if name != BUDGET}

    return subject._replace(
        vary=lambda agent, env, point: subject.vary(agent, env, settings(point))
    )


class _Search:
    """Trains and scores the points of one space, in a search of `total` trials."""

    def __init__(self, trials: Trials, space: Space, total: int) -> None:
        self._agent, self._env, self._steps, self._vary, _ = trials.subject
        self._space, self._trials, self._total = space, trials, total
        self._sign = sign_of(self._env.score_direction)

    def finished(self, study: Any) -> list[Trial]:
        """The complete and the pruned trials, without those that a kill cut off."""
        return [
            Trial(
                trial.number,
                search_space.decoded(trial.params, self._space),
                trial.user_attrs["outcome"],
                trial.value if trial.state.name == "COMPLETE" else trial.user_attrs.get("score"),
            )
            for trial in study.get_trials(deepcopy=False)
            if trial.state.name in ("COMPLETE", "PRUNED")
        ]

    def run_batch(self, study: Any, asked: list[Any], seeds: int, seed: int, prune: bool) -> None:
        """Run one batch of trials, and report each one's result to the study."""
        states = require("optuna", "tune").trial.TrialState

        def end(trial: Any, outcome: str, score: float | None = None) -> None:
            trial.set_user_attr("outcome", outcome)
            if outcome == "complete":
                study.tell(trial, score)
                return
            if score is not None:
                trial.set_user_attr("score", score)
            study.tell(trial, state=states.PRUNED)

        active, planned = [], []
        # These are reported last, so that no draw of this batch depends on them.
        ends: list[tuple[Any, ...]] = []
        for trial in asked:
            try:
                pair = self._vary(self._agent, self._env, search_space.suggest(trial, self._space))
            except InputError as error:  # a point inside a range, such as 3 minibatches
                warnings.warn(f"Trial {trial.number} is not usable: {error}", stacklevel=3)
                ends.append((trial, "invalid"))
                continue
            active.append(trial)
            first = first_seed(seed, trial.number * seeds)
            planned += [PlannedRun(*pair, first + k) for k in range(seeds)]
        halve = prune and len(active) > 1
        title = trials_title(asked[0].number, len(asked), self._total)
        stop_at = self._pruning_step(planned) if halve else None
        runs = self._trials.titled(title).trained(planned, stop_at)
        if halve:
            early = self._trials.scores(runs).reshape(-1, seeds).mean(1)
            order = np.argsort(-self._sign * early, stable=True)[: ceil_div(len(active), 2)]
            kept = sorted(i for i in order if math.isfinite(early[i]))
            for i, trial in enumerate(active):
                if not math.isfinite(early[i]):
                    ends.append((trial, "diverged"))
                    continue
                trial.report(float(early[i]), 0)
                if i not in kept:
                    ends.append((trial, "pruned", float(early[i])))
            active = [active[i] for i in kept]
            better = [runs[i * seeds + k] for i in kept for k in range(seeds)]
            runs = self._trials.titled(f"{title}, better half").trained(better)
        scores = self._trials.scores(runs).reshape(-1, seeds).mean(1)
        for trial, score in zip(active, scores, strict=True):
            if math.isfinite(score):
                end(trial, "complete", float(score))
            else:
                end(trial, "diverged")
        for details in ends:
            end(*details)

    def _pruning_step(self, planned: Sequence[PlannedRun]) -> int:
        """A third of the budget; or of what follows the warm-up, if no trial would have learned."""
        idle = max(run.agent.idle_iterations * run.agent.steps_per_iteration for run in planned)
        third = ceil_div(self._steps, 3)
        return third if third > idle else min(self._steps, idle + ceil_div(self._steps - idle, 3))

    def winner(self, trials: Sequence[Trial]) -> Trial:
        """The best of the complete trials."""
        if not (complete := [trial for trial in trials if trial.outcome == "complete"]):
            raise DivergedError("No trial was usable and finite. Try lower learning rates.")
        return max(complete, key=lambda trial: self._sign * trial.score)

    def on_fresh_seeds(self, best: Trial, seeds: int) -> list[list[float]]:
        """The scores of the winner and of the starting settings, on seeds that no trial had."""
        pairs = self._vary(self._agent, self._env, best.settings), (self._agent, self._env)
        planned = [PlannedRun(*pair, FRESH_SEEDS + k) for k in range(seeds) for pair in pairs]
        runs = self._trials.titled("fresh seeds").trained(planned)
        return self._trials.scores(runs).reshape(seeds, 2).T.tolist()


def _grid(space: Space) -> list[Point]:
    for name, entry in space.items():
        if isinstance(entry, Range):
            raise InputError(f"A grid needs a list for {name}. Try [{entry.low}, {entry.high}].")
    return grid_points(space)


def _sampler(optuna: Any, name: str, seed: int, asked: int, batch: int) -> Any:
    """A new sampler for each batch, so that a resumed search does not repeat its first draws."""
    seed = (seed * 1_000_003 + asked) % 2**32
    if name != "bayesian":
        return optuna.samplers.RandomSampler(seed)
    # With constant_liar, running trials count as poor ones, which spreads a batch out.
    return optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(batch, 8), constant_liar=True)
