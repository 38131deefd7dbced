"""The workloads on openclaw_jax, through its public `train` and `sweep`."""

import os
from collections.abc import Callable

from protocol import Job, serve

import openclaw_jax as oc

# What the peers do by default, so that both sides do the same work.
SAME_AS_PEERS = {
    "ppo": {"entropy_bonus": 0.01, "max_grad_norm": 0.5, "critic_max_grad_norm": 0.5},
    "trpo": {},
    "td3": {},
    "dqn": {"double": False, "max_grad_norm": 10.0},
}


def prepare(job: Job) -> Callable[[int], int]:
    if job["seeds"] > 1:
        oc.configure(
            cpu_devices=len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count()
        )
    agent = getattr(oc, job["agent"].upper())(**SAME_AS_PEERS[job["agent"]], **job["settings"])
    env, train, sweep = oc.make_env(job["env"]), oc.train, oc.sweep

    def run(seed: int) -> int:
        if job["seeds"] == 1:
            return train(agent, env, job["steps"], seed=seed).steps
        seeds = range(seed * job["seeds"], (seed + 1) * job["seeds"])
        return sum(run.steps for run in sweep(agent, env, job["steps"], seeds=seeds))

    return run


def solve(job: Job) -> float:
    oc.configure(compilation_cache=job["cache"])
    agent, steps = oc.preset("ppo", "CartPole-v1")
    run = oc.train(agent, oc.make_env("CartPole-v1"), steps, seed=job["seed"])
    return float(run.evaluate(episodes=100).mean())


serve(prepare, solve)
