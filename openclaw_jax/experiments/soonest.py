"""A search for the settings and the budget that reach a target soonest.

Each trial trains alone, so that its time is what a user would wait.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from openclaw_jax.core.errors import DivergedError, InputError
from openclaw_jax.envs.base import sign_of
from openclaw_jax.experiments import search_space
from openclaw_jax.experiments.search_space import Range, Space
from openclaw_jax.experiments.settings_file import BUDGET
from openclaw_jax.experiments.soonest_result import Soonest, TimedTrial
from openclaw_jax.experiments.study import importance
from openclaw_jax.experiments.trials import FRESH_SEEDS, Trials, first_seed, trials_title
from openclaw_jax.experiments.variants import Point
from openclaw_jax.training.planned import PlannedRun
from openclaw_jax.training.run import Run

_FURTHER_SEEDS = 2  # on which a trial must reach the target again, before it takes the lead
_SLOWEST = 1.5  # a trial is pruned if it would take this many times as long as the leader


class Race:
    """Draws, trains and times the trials of one study.

    Args:
        seeds: On how many seeds each trial must reach the target.
        seed: That of the search.
    """

    def __init__(
        self, optuna: Any, trials: Trials, space: Space, target: float, seeds: int, seed: int
    ) -> None:
        self._optuna, self._trials, self._space = optuna, trials, space
        self._target, self._seeds, self._seed = target, seeds, seed
        self._sign = sign_of(trials.subject.env.score_direction)

    def finished(self, study: Any) -> list[TimedTrial]:
        """The stored trials."""
        return [
            TimedTrial(
                trial.number,
                search_space.decoded(trial.params, self._space),
                *(trial.user_attrs[name] for name in ("outcome", "score", "seconds")),
            )
            for trial in study.get_trials(deepcopy=False)
        ]

    def run_next(
        self, study: Any, sampler: Any, point: Point | None, *, total: int, prune: bool
    ) -> None:
        """Run one more of `total` trials, and store it. What `point` does not set is drawn."""
        done, ranked = self.finished(study), self._ranked(study, sampler)
        if point is None and not done:
            point = self._starting_point()
        if point:
            ranked.enqueue_trial(search_space.encoded(point, self._space))
        asked = ranked.ask()
        point = search_space.suggest(asked, self._space)
        outcome, score, seconds = self._tried(point, len(done), total, _lead(done), prune)
        states = self._optuna.trial.TrialState
        study.add_trial(
            self._optuna.trial.create_trial(
                params=asked.params,
                distributions=asked.distributions,
                value=score,
                state=states.PRUNED if score is None else states.COMPLETE,
                user_attrs={"outcome": outcome, "score": score, "seconds": seconds},
            )
        )

    def result(self, study: Any, confirm: Callable[..., dict[str, np.ndarray]]) -> Soonest:
        """What the study found. `confirm(trial, work)` gives the stored or new result of `work`."""
        subject, done = self._trials.subject, self.finished(study)
        if not (scored := [trial for trial in done if trial.score is not None]):
            raise DivergedError("No trial was usable and finite. Try lower learning rates.")
        reached = [trial for trial in scored if trial.outcome == "reached"]
        best = max(scored, key=lambda trial: self._sign * trial.score)
        best = min(reached, key=lambda trial: trial.seconds, default=best)

        def on_fresh_seeds(count: int) -> list[list[tuple[float, float]]]:
            seeds = range(FRESH_SEEDS, FRESH_SEEDS + count)
            points = {"winner": best.settings, "start": {}}
            return [list(self._results(x, seeds, f"fresh seeds, {k}")) for k, x in points.items()]

        measured = confirm(best, on_fresh_seeds)
        agent, env = subject.vary(subject.agent, subject.env, best.settings)
        return Soonest(
            agent=agent,
            env=env,
            steps=int(best.settings.get(BUDGET, subject.steps)),
            space=self._space,
            trials=done,
            best=best,
            importance=importance(self._optuna, self._ranked(study, None)),
            confirmed={name: x[:, 0] for name, x in measured.items()},
            task=subject.task_at(env, best.settings),
            target=self._target,
            seconds={name: x[:, 1] for name, x in measured.items()},
        )

    def _starting_point(self) -> Point:
        """Those of the agent's own settings that lie in the space, and the nearest budget."""
        steps = self._trials.subject.steps
        if isinstance(budgets := self._space.get(BUDGET, [steps]), Range):
            steps = int(np.clip(steps, budgets.low, budgets.high))
        else:
            steps = min(budgets, key=lambda choice: abs(choice - steps))
        own = vars(self._trials.subject.agent) | {BUDGET: steps}
        return {
            name: own[name]
            for name, entry in self._space.items()
            if own.get(name) is not None
            if (
                entry.low <= own[name] <= entry.high
                if isinstance(entry, Range)
                else own[name] in entry
            )
        }

    def _ranked(self, study: Any, sampler: Any) -> Any:
        """A copy of the study whose values guide the sampler: seconds, and more for a miss.

        A miss counts as no quicker than the leader, or else doing nothing would win. It counts for
        more, the less of the way from the worst score to the target it came.
        """
        done, ranked = self.finished(study), self._optuna.create_study(sampler=sampler)
        scores = [self._sign * trial.score for trial in done if trial.score is not None]
        worst, target = min(scores, default=0), self._sign * self._target
        longest = max((trial.seconds or 0 for trial in done), default=0)
        least = _lead(done) if math.isfinite(_lead(done)) else longest
        for trial, stored in zip(done, study.get_trials(), strict=True):
            if trial.outcome == "missed":
                share = (self._sign * trial.score - worst) / max(target - worst, 1e-30)
                stored.value = max(trial.seconds, least) / float(np.clip(share, 0.01, 0.99)) ** 2
            elif trial.outcome == "reached":
                stored.value = trial.seconds
            ranked.add_trial(stored)
        return ranked

    def _tried(
        self, point: Point, number: int, total: int, lead: float, prune: bool
    ) -> tuple[str, Any, Any]:
        """A point's outcome, and its mean score and seconds. The first miss ends it."""
        subject, most = self._trials.subject, self._seeds + _FURTHER_SEEDS
        try:
            subject.vary(subject.agent, subject.env, point)
        except InputError as error:  # a point inside a range, such as 3 minibatches
            warnings.warn(f"Trial {number} is not usable: {error}", stacklevel=5)
            return "invalid", None, None
        first, results = first_seed(self._seed, number * most), []
        limit = _SLOWEST * lead if prune else math.inf
        title = trials_title(number, 1, total)
        for score, seconds in self._results(point, range(first, first + most), title, limit):
            if not math.isfinite(score):
                return ("pruned", None, seconds) if seconds > limit else ("diverged", None, None)
            results.append((score, seconds))
            mean_score, mean_seconds = np.mean(results, 0).tolist()
            if self._sign * score < self._sign * self._target:
                return "missed", mean_score, mean_seconds
            if len(results) >= self._seeds and mean_seconds >= lead:
                break
        return "reached", mean_score, mean_seconds

    def _results(
        self, point: Point, seeds: Sequence[int], title: str, limit: float = math.inf
    ) -> Iterator[tuple[float, float]]:
        """The score and the seconds of each seed's run.

        If the first would take longer than `limit`, it is not finished, and has no score.
        """
        subject = self._trials.subject
        agent, env = subject.vary(subject.agent, subject.env, point)
        steps = int(point.get(BUDGET, subject.steps))
        budgeted = self._trials._replace(subject=subject._replace(steps=steps))
        for count, seed in enumerate(seeds, 1):
            trials = budgeted.titled(f"{title}, run {count}")
            run: Any = PlannedRun(agent, env, seed)
            if seed == seeds[0] and math.isfinite(limit):
                run, expected = _begun(trials, run)
                if expected > limit:
                    yield math.nan, expected
                    return
            if not isinstance(run, Run) or not run.diverged:
                [run] = trials.trained([run])
            yield float(trials.scores([run])[0]), run.seconds


def _lead(trials: Sequence[TimedTrial]) -> float:
    """The seconds of the quickest trial that reached the target."""
    return min((x.seconds for x in trials if x.outcome == "reached"), default=math.inf)


def _begun(trials: Trials, planned: PlannedRun) -> tuple[Run, float]:
    """A run after two twentieths of its learning, and its whole time at the pace of the second."""
    steps, agent = trials.subject.steps, planned.agent
    idle = min(agent.idle_iterations * agent.steps_per_iteration, steps)
    part = max((steps - idle) // 20, agent.steps_per_iteration)
    [first] = trials.trained([planned], min(idle + part, steps))
    if first.diverged or first.steps >= steps:
        return first, 0.0
    [second] = trials.trained([first], min(first.steps + part, steps))
    pace = (second.seconds - first.seconds) / max(second.steps - first.steps, 1)
    return second, 0.0 if second.diverged else second.seconds + pace * (steps - second.steps)
