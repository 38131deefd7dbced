"""Whether memory grows with the budget: W1's peak after ever longer runs in one process."""

from workers.protocol import peak_bytes
from workloads import WORKLOADS

import openclaw_jax as oc

if __name__ == "__main__":
    workload = WORKLOADS["W1"]
    for steps in (30_000, 300_000, 3_000_000):
        oc.train(oc.PPO(**workload.settings), oc.make_env(workload.env), steps)
        print(f"{steps:,} steps: {peak_bytes() / 1e6:.0f} MB")
