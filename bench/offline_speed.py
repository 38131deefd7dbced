"""Offline learning's speed beside online agents of the same size, and the memory of loading data.

python bench/offline_speed.py
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import openclaw_jax as oc
from openclaw_jax.core.pytree import count_bytes
from openclaw_jax.envs.check import RandomPolicy

PAIRS, ROWS = 5, 10_000_000
LOADING = """
import re, sys, time, openclaw_jax as oc
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
spec, load = oc.Spec(oc.Box(-9.0, 9.0, (11,)), oc.Box(-1.0, 1.0, (3,))), oc.Dataset.load
before, began = peak(), time.perf_counter()
load(sys.argv[1], spec).returns
print(peak() - before, time.perf_counter() - began)
"""


def speed() -> None:
    env = oc.make_env("Pendulum-v1")
    random = RandomPolicy(oc.Spec(env.observation_space, env.action_space))
    data = oc.Dataset.from_rollout(
        oc.rollout(random, env, jax.random.key(0), 500, greedy=False), env
    )
    for hidden, updates in (((64, 64), 3000), ((256, 256), 600)):
        for offline, online in ((oc.BC, oc.SAC), (oc.TD3BC, oc.TD3), (oc.IQL, oc.SAC)):
            playing = online(hidden=hidden, normalize_obs=True, warmup_steps=0)
            ratios = [
                oc.train(playing, env, updates).seconds
                / oc.train_offline(offline(hidden=hidden), data, updates).seconds
                for _ in range(PAIRS)
            ]
            print(
                f"{offline.__name__} {hidden}: {statistics.median(ratios):.2f} times as fast as "
                f"{online.__name__}",
                flush=True,
            )


def memory() -> None:
    """Transitions of Hopper's sizes, each kind of file read in a new process."""
    spec = oc.Spec(oc.Box(-9.0, 9.0, (11,)), oc.Box(-1.0, 1.0, (3,)))
    obs = np.random.default_rng(0).random((ROWS + 1, 11), np.float32)
    ends = {"terminated": np.arange(ROWS) % 1000 == 999, "truncated": np.zeros(ROWS, bool)}
    columns = {"obs": obs[:-1], "action": obs[1:, :3], "reward": obs[1:, 3], "next_obs": obs[1:]}
    data = oc.Dataset.from_arrays(spec, **columns, **ends)
    with tempfile.TemporaryDirectory() as folder:
        data.save(Path(folder, "rows.safetensors"))
        np.savez(Path(folder, "rows.npz"), **columns, **ends)
        for path in sorted(Path(folder).glob("rows.*")):
            grown, seconds = map(
                float, subprocess.check_output([sys.executable, "-c", LOADING, path]).split()
            )
            size = count_bytes(data.transitions)
            print(
                f"{path.suffix}: {size / 1e9:.2f} GB take {grown / size:.2f} times that, "
                f"and {seconds:.1f} s"
            )


if __name__ == "__main__":
    speed()
    memory()
