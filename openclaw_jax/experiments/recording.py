"""Train and score a baseline, seed by seed."""

import time
from collections.abc import Sequence

import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import registry
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.envs.base import Env
from openclaw_jax.reporting.baselines import Baseline
from openclaw_jax.storage import manifest
from openclaw_jax.training.evaluation import mean_score
from openclaw_jax.training.start import train

CURVE_POINTS = 50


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
    """Train each seed alone, so that its seconds are its own, and keep a short curve of it."""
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
        env_settings=manifest.describe(env, "env", {})["settings"],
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


def rebuilt(recorded: Baseline) -> tuple[Agent, Env]:
    """The agent and the environment of a baseline, whatever its preset has become since."""
    agent = registry.agent_class(recorded.agent)(**recorded.settings)
    return agent, registry.make_env(recorded.env, **recorded.env_settings)
