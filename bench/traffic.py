"""Total time spent on Traffic-v0: the presets over 5 seeds, beside the baselines."""

import time
from pathlib import Path

import numpy as np
import tyro

import openclaw_jax as oc
from openclaw_jax import traffic


def main(
    agents: tyro.conf.Positional[tuple[str, ...]] = ("td3", "ppo"), counts: Path | None = None
) -> None:
    """Train seeds 0 to 4 one by one on random demand, and evaluate on 1,000 other random days.

    Args:
        agents: Whose presets to train.
        counts: A file of real counts, to evaluate on as well, at 95% of their size.
    """
    envs = [traffic.Traffic()]
    if counts:  # 0.95 fits the counts of docs/traffic.md to this road's three lanes
        envs.append(traffic.Traffic(demand=counts, scale=0.95, interpolation="linear"))

    def means(policy: oc.Policy) -> list[float]:
        return [traffic.total_time_spent(policy, env).mean() for env in envs]

    print("| Controller | Random days | Recorded days | Seconds a seed |\n" + "|---" * 4 + "|")
    for name, policy in traffic.baselines(envs[0]).items():
        print(f"| {name} |", " | ".join(f"{mean:,.0f}" for mean in means(policy)), "| |")
    for name in agents:
        (agent, steps), seconds, rows = oc.preset(name, "Traffic-v0"), [], []
        for seed in range(5):
            began = time.perf_counter()
            run = oc.train(agent, envs[0], steps, seed=seed)
            seconds.append(time.perf_counter() - began)
            rows.append(means(run.policy))
        cells = [
            f"{np.median(x):,.0f} ({min(x):,.0f}–{max(x):,.0f})" for x in zip(*rows, strict=True)
        ]
        print(f"| {name.upper()} |", " | ".join(cells), f"| {max(seconds):.0f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
