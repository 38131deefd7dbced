"""Trained runs beside the baselines, on the same days of Traffic-v0."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.traffic.control.controllers import (
    agent_label,
    agent_policy,
    baselines,
    no_control,
)
from openclaw_jax.traffic.control.days import day_names, median_index
from openclaw_jax.traffic.control.evaluation import total_time_spent
from openclaw_jax.traffic.control.pictures import plot_density
from openclaw_jax.traffic.model.env import Traffic
from openclaw_jax.training.run import Run


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TrafficReport:
    """What `compare_runs` found. `print` gives its table. Times are in vehicle-hours."""

    env: Traffic
    runs: Sequence[Run]
    by_run: np.ndarray  # [runs]: the mean time spent
    by_day: dict[str, np.ndarray]  # each controller's time spent; "agent" is the mean of the runs

    def summary(self) -> dict[str, Any]:
        """The means as plain values, for JSON."""
        seeds = [str(run.seed) for run in self.runs]
        return {
            "total_time_spent": {name: days.mean() for name, days in self.by_day.items()},
            "agent_by_seed": dict(zip(seeds, self.by_run, strict=True)),
            "diverged_seeds": [run.seed for run in self.runs if run.diverged],
            "days": len(self.by_day["agent"]),
            "demand": self.env.demand if isinstance(self.env.demand, str) else "recorded",
            "capacity_drop": self.env.capacity_drop,
        }

    def __repr__(self) -> str:
        summary, reference = self.summary(), self.by_day["no_control"].mean()
        rows = [["controller", "mean", "s.d. over days", "against no control"]]
        for name, days in self.by_day.items():
            change = days.mean() / reference - 1 if reference else 0
            rows.append([name, f"{days.mean():,.1f}", f"{days.std():,.1f}", f"{change:+.1%}"])
        days_used = f"{summary['days']:,} {summary['demand']} day(s)"
        lines = [f"Total time spent in vehicle-hours, on {days_used}", format_table(rows)]
        if len(self.runs) > 1:
            means = (f"{seed}: {mean:,.1f}" for seed, mean in summary["agent_by_seed"].items())
            lines.append(f"The agent by seed: {', '.join(means)}")
        lines += [f"The run of seed {seed} diverged." for seed in summary["diverged_seeds"]]
        drop = self.env.capacity_drop
        return "\n".join([*lines, f"Any gain rests on the assumed capacity drop of {drop:.0%}."])

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw no control and the median run, on the nominal day or the median recorded day."""
        env, run = self.env, self.runs[median_index(self.by_run)]
        if isinstance(env.demand, str):
            shown, title = env.replace(demand="nominal"), "The nominal day"
        else:
            day = median_index(self.by_day["no_control"])
            shown = env.replace(demand=np.asarray(env.demand)[day : day + 1], clock=env.clock)
            title = f"The recorded day of median congestion: {day_names(env)[day]}"
        policies = {
            "no control": no_control(env),
            agent_label(run, with_seed=True): agent_policy(run),
        }
        return plot_density(policies, shown, path, title=title)


def compare_runs(
    runs: Sequence[Run], env: Traffic, days: int | None = None, *, seed: int = 0
) -> TrafficReport:
    """Evaluate the seeds of one agent and the baselines, as `total_time_spent` does."""

    def spent(policy: Policy) -> np.ndarray:
        return total_time_spent(policy, env, days, seed=seed).astype(float)

    agents = np.stack([spent(agent_policy(run)) for run in runs])
    others = {name: spent(policy) for name, policy in baselines(env).items()}
    return TrafficReport(env, runs, agents.mean(1), {"agent": agents.mean(0), **others})
