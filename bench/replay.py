"""Whether replay is updated in place: time per iteration and memory against capacity."""

import functools
import statistics

import jax
import numpy as np

import openclaw_jax as oc
from openclaw_jax.execution.compiled import CompiledExecutor
from openclaw_jax.execution.layout import Layout

PAIRS, ITERATIONS = 9, 500


def ratio(agent: oc.Agent, env: oc.Env, seeds: int) -> tuple[list[float], float]:
    """Time at capacity 10⁶ over time at 10⁴, pair by pair; and scratch memory over state."""
    steps = ITERATIONS * agent.steps_per_iteration
    sweep = functools.partial(oc.sweep, env=env, steps=steps, seeds=seeds)
    small, large = (agent.replace(replay_capacity=capacity) for capacity in (10**4, 10**6))
    times = [(sweep(large)[0].seconds, sweep(small)[0].seconds) for _ in range(PAIRS + 1)][1:]
    memory = CompiledExecutor.get(large, env, Layout.create(seeds, jax.devices())).memory()
    return [a / b for a, b in times], memory.temp_size_in_bytes / memory.argument_size_in_bytes


if __name__ == "__main__":
    cartpole, pendulum = oc.make_env("CartPole-v1"), oc.make_env("Pendulum-v1")
    cases = {
        "DQN, uniform": (oc.DQN(warmup_steps=0), cartpole),
        "DQN, prioritised, 3-step": (oc.DQN(warmup_steps=0, prioritized=True, n_step=3), cartpole),
        "TD3, uniform": (oc.TD3(warmup_steps=0, hidden=(64, 64), batch_size=64), pendulum),
    }
    print(
        "| Replay | Seeds | Time at 10⁶ / at 10⁴ (range) | Scratch memory / state |\n"
        + "|---" * 4
        + "|"
    )
    for name, (agent, env) in cases.items():
        for seeds in (1, 4):
            ratios, scratch = ratio(agent, env, seeds)
            spread = f"{statistics.median(ratios):.2f} ({np.min(ratios):.2f}–{np.max(ratios):.2f})"
            print(f"| {name} | {seeds} | {spread} | {scratch:.1%} |", flush=True)
