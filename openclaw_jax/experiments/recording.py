"""Train and score a baseline, seed by seed."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import registry
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError
from openclaw_jax.envs.base import Env
from openclaw_jax.io.folders import unused_folder
from openclaw_jax.io.guard import check_replaceable
from openclaw_jax.reporting.baselines import Baseline, write_baseline
from openclaw_jax.reporting.curves import plot
from openclaw_jax.storage import manifest
from openclaw_jax.training.evaluation import mean_score
from openclaw_jax.training.start import train

CURVE_POINTS = 50
NUMBERS, PICTURE = "baseline.json", "baseline.png"


def record(
    agent: Agent,
    env: Env,
    steps: int,
    *,
    preset: str,
    seeds: Sequence[int],
    episodes: int,
    device: str | None = None,
    progress: bool = False,
) -> Baseline:
    """Train the seeds one at a time, so that each has its own timing, and keep short curves."""
    env_settings = _recorded(env)
    began, scores, seconds, returns, counts = time.perf_counter(), [], [], [], []
    for seed in seeds:
        run = train(agent, env, steps, seed=seed, device=device, progress=progress)
        scores.append(round(mean_score(run.policy, env, episodes, seed=seed, device=device), 3))
        seconds.append(round(run.seconds, 2))
        rows = run.history.sums[:, :, run.history.names.index("return")]
        rows_per_point = ceil_div(len(rows), CURVE_POINTS)
        totals, ended = np.add.reduceat(rows, np.arange(0, len(rows), rows_per_point)).T
        returns.append((totals / np.maximum(ended, 1)).round(2).tolist())
        counts.append(ended.astype(int).tolist())
    return Baseline(
        agent=registry.label_of(agent),
        env=registry.label_of(env),
        preset=preset,
        settings=manifest.describe(agent, "agent", {})["settings"],
        env_settings=env_settings,
        steps=run.steps,
        seeds=list(seeds),
        episodes=episodes,
        scores=scores,
        seconds=seconds,
        wall_seconds=round(time.perf_counter() - began, 1),
        platform=run.platform,
        curve_stride=rows_per_point * run.history.stride * agent.steps_per_iteration,
        curve_returns=returns,
        curve_episodes=counts,
    )


def _recorded(env: Env) -> dict[str, Any]:
    """The environment's settings as a manifest has them, with any wrappers under that name."""
    described = manifest.describe(env, "env", {})
    for name, value in described["settings"].items():
        if isinstance(value, dict) and "crc32" in value and "items" not in value:
            raise InputError(
                f"A baseline holds plain settings, so it could not be rerun with {name}. Save the "
                "runs instead, with sweep(..., out=)."
            )
    return described["settings"] | {k: described[k] for k in ("wrappers",) if k in described}


def rebuilt(recorded: Baseline) -> tuple[Agent, Env]:
    """A baseline's agent and environment, from its recorded settings instead of its preset."""
    settings = dict(recorded.env_settings)
    env = {"wrappers": settings.pop("wrappers", ()), "settings": settings}
    agent = {"name": recorded.agent, "class": recorded.agent, "settings": recorded.settings}
    env |= {"name": recorded.env, "class": recorded.env}
    return manifest.rebuild(agent, "agent", {}, None), manifest.rebuild(env, "env", {}, None)


def rerun(
    recorded: Baseline,
    folder: Path,
    *,
    seeds: Sequence[int],
    device: str | None = None,
    progress: bool = False,
) -> Baseline:
    """Train a baseline again. Write its numbers, and a picture of both, into `folder`."""
    if (folder / NUMBERS).exists():
        raise InputError(
            f"{folder} already holds a rerun. Choose another, such as {unused_folder(folder)}."
        )
    check_replaceable(folder / PICTURE)
    again = record(
        *rebuilt(recorded),
        recorded.steps,
        preset=recorded.preset,
        seeds=seeds,
        episodes=recorded.episodes,
        device=device,
        progress=progress,
    )
    write_baseline(again, folder / NUMBERS)
    plot({"shipped": recorded, "rerun": again}, folder / PICTURE, band="bootstrap")
    return again
