"""Brax's own PPO and SAC."""

import contextlib
import functools
import queue
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from protocol import Job, serve

with contextlib.redirect_stdout(sys.stderr):  # MuJoCo prints as it is imported
    from brax import envs
    from brax.training.agents.ppo import networks as ppo_networks
    from brax.training.agents.ppo import train as ppo
    from brax.training.agents.sac import networks as sac_networks
    from brax.training.agents.sac import train as sac

TRAINERS = {
    "ppo": (ppo.train, ppo_networks.make_ppo_networks),
    "sac": (sac.train, sac_networks.make_sac_networks),
}


def replicated(tree: Any, devices: list[Any]) -> Any:
    """Brax 0.14 calls `jax.device_put_replicated`, which JAX 0.10 no longer has."""
    mesh = jax.sharding.Mesh(np.array(devices), ("device",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("device"))
    return jax.tree.map(lambda x: jax.device_put(np.stack([x] * len(devices)), sharding), tree)


def scores(job: Job) -> dict[str, list[float]]:
    """For each seed: the greedy return that Brax reports, and its steps."""
    train, networks = TRAINERS[job["agent"]]
    found: dict[str, list[float]] = {"scores": [], "steps": []}

    def note(steps: int, metrics: dict[str, Any]) -> None:
        found["scores"].append(float(metrics["eval/episode_reward"]))
        found["steps"].append(steps)

    for seed in job["seeds"]:
        train(
            envs.get_environment(job["env"], backend=job["backend"]),
            num_timesteps=job["steps"],
            episode_length=1000,
            normalize_observations=True,
            network_factory=functools.partial(networks, **job["networks"]),
            num_evals=1,  # at the end
            num_eval_envs=job["episodes"],
            deterministic_eval=True,
            progress_fn=note,
            seed=seed,
            **job["settings"],
        )
    return found


def reach(job: Job) -> dict[str, float]:
    """Train until one of Brax's own evaluations reaches the target."""
    found: dict[str, float] = {}

    def note(steps: int, metrics: dict[str, Any]) -> None:
        found.update(score=float(metrics["eval/episode_reward"]), steps=steps, ended=time.time())
        if found["score"] >= job["target"]:
            raise StopIteration

    with contextlib.suppress(StopIteration):
        TRAINERS[job["agent"]][0](
            envs.get_environment(job["env"].removeprefix("brax:")),
            num_timesteps=job["steps"],
            episode_length=1000,
            normalize_observations=True,
            num_evals=job["steps"] // job["every"] + 1,
            num_eval_envs=job["episodes"],
            deterministic_eval=True,
            progress_fn=note,
            seed=job["seed"],
            **job["settings"],
        )
    return found


def prepare(job: Job) -> Callable[[int], int]:
    """Brax trains in one long call. That runs in a thread, and waits between its periods."""
    s, periods, calls = job["settings"], 64, queue.Queue[int]()
    ends = queue.Queue[int | None]()
    networks = functools.partial(
        ppo_networks.make_ppo_networks,
        policy_hidden_layer_sizes=s["hidden"],
        value_hidden_layer_sizes=s["critic_hidden"],
    )

    def pause(steps: int, metrics: dict[str, Any]) -> None:
        ends.put(job["steps"])
        calls.get()

    def train() -> None:
        calls.get()
        try:
            ppo.train(
                envs.get_environment(job["env"].removeprefix("brax:")),
                num_timesteps=periods * job["steps"],
                num_evals=periods + 1,
                run_evals=False,
                episode_length=1000,
                num_envs=s["num_envs"],
                unroll_length=s["rollout_steps"],
                num_minibatches=s["minibatches"],
                batch_size=s["num_envs"] // s["minibatches"],
                num_updates_per_batch=s["epochs"],
                learning_rate=s["learning_rate"],
                normalize_observations=s["normalize_obs"],
                max_grad_norm=0.5,
                network_factory=networks,
                progress_fn=pause,
            )
        finally:
            ends.put(None)

    def work(seed: int) -> int:
        calls.put(seed)
        return ends.get() or sys.exit("Brax's trainer has ended.")

    threading.Thread(target=train, daemon=True).start()
    return work


if __name__ == "__main__":
    jax.device_put_replicated = replicated
    # Each call of `train` traces anew. With this cache, only the first seed compiles, as with ours.
    with tempfile.TemporaryDirectory() as cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        serve(prepare, scores=scores, reach=reach)
