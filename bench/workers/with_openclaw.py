"""The workloads on openclaw_jax, through its public `train` and `sweep`."""

import importlib
import time
from collections.abc import Callable
from typing import Any

from protocol import Job, compile_clock, predictions, serve

import openclaw_jax as oc
from openclaw_jax.core.config import core_count

# What the peers do by default, so that both sides do the same work.
SAME_AS_PEERS = {
    "ppo": {"entropy_bonus": 0.01, "max_grad_norm": 0.5, "critic_max_grad_norm": 0.5},
    "trpo": {},
    "td3": {},
    "sac": {},
    "pqn": {"q_lambda": 0.9},
    "dqn": {"double": False, "max_grad_norm": 10.0},
}


def set_up(job: Job) -> tuple[oc.Agent, oc.Env]:
    """The job's agent and environment, in the variant of the library that it names."""
    oc.configure(cpu_devices=core_count())
    # An earlier commit could not import these modules.
    kind, _, name = job["library"].partition("-")
    if kind == "without":
        importlib.import_module("plain_ways").leave_out(name)
    if kind == "with":
        importlib.import_module("accelerator_checks").use(name)
    agent = getattr(oc, job["agent"].upper())(**SAME_AS_PEERS[job["agent"]], **job["settings"])
    return agent, oc.make_env(job["env"])


def prepare(job: Job) -> Callable[[int], Any]:
    if job["task"] == "preset":
        return importlib.import_module("accelerator_checks").preset(job)
    (agent, env), train, sweep = set_up(job), oc.train, oc.sweep
    if job["task"] == "predict":
        return predictions(oc.load_policy(train(agent, env, 1)).warm_up(1).act)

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


def scores(job: Job) -> list[float]:
    agent, env = oc.PPO(**SAME_AS_PEERS["ppo"], **job["settings"]), oc.make_env(job["env"])
    found = []
    for seed in range(job["seeds"]):
        run = oc.train(agent, env, job["steps"], seed=seed)
        found.append(float(run.evaluate(job["episodes"], greedy=False).mean()))
        print(f"ours, seed {seed}: {found[-1]:.1f}", flush=True)
    return found


def tune(job: Job) -> dict[str, float]:
    oc.configure(cpu_devices=core_count())
    compiling = compile_clock()
    agent, env = oc.PPO(**SAME_AS_PEERS["ppo"], **job["settings"]), oc.make_env(job["env"])
    space = {"learning_rate": (1e-5, 1e-2, "log"), "clip": (0.1, 0.4), "gae_lambda": (0.8, 1.0)}
    found = oc.tune(
        agent, env, job["steps"], space=space, trials=job["trials"], prune=False, confirm_seeds=0
    )
    return {"best": found.best.score, "compiling": compiling()}


def reach(job: Job) -> dict[str, float]:
    """Train a preset, note the time, and then score it on new episodes."""
    oc.configure(cpu_devices=job["devices"])
    (agent, steps), env = oc.preset(job["agent"], job["preset"]), oc.make_env(job["env"])
    watching = {"evaluate_every": job["every"], "episodes": job["episodes"], "target": job["aim"]}
    monitor = oc.Monitor(**watching) if job["every"] else None
    run = oc.train(agent, env, steps, seed=job["seed"], monitor=monitor)
    ended, scored = time.time(), run.best or run
    return {"ended": ended, "steps": run.steps, "score": float(scored.evaluate(128).mean())}


def survey(job: Job) -> dict[str, object]:
    return importlib.import_module("accelerator_checks").survey()


def exactness(job: Job) -> str:
    return importlib.import_module("accelerator_checks").exactness(*set_up(job), job["steps"])


serve(
    prepare, solve=solve, scores=scores, tune=tune, reach=reach, survey=survey, exactness=exactness
)
