"""The table of returns: every preset, on seeds that were not used for tuning."""

import os
import time

import tyro

import openclaw_jax as oc

CARTPOLE, ACROBOT, PENDULUM = "CartPole-v1", "Acrobot-v1", "Pendulum-v1"
CAR, BLIND, CHAIN = "MountainCarContinuous-v0", "CartPoleNoVel-v1", "gymnax:MemoryChain-bsuite"
# RL Baselines3 Zoo's benchmark.md: one greedy run each. It has neither PQN nor discrete SAC.
ZOO = {
    "ppo": {CARTPOLE: 500, ACROBOT: -73.5, PENDULUM: -172.2, CAR: 88.3, BLIND: 500, CHAIN: None},
    "trpo": {CARTPOLE: 500, ACROBOT: -83.1, PENDULUM: -174.6, CAR: 92.5},
    "a2c": {CARTPOLE: 500, ACROBOT: -83.4, PENDULUM: -163.0, CAR: 91.2},
    "pqn": {CARTPOLE: None, ACROBOT: None, CHAIN: None},
    "dqn": {CARTPOLE: 500, ACROBOT: -76.6},
    "td3": {PENDULUM: -151.9, CAR: 93.5},
    "sac": {CARTPOLE: None, PENDULUM: -157.0, CAR: 94.7},
}


def row(label: str, agent: oc.Agent, name: str, steps: int, published: float | None) -> None:
    comparison = oc.compare({label: agent}, name, seeds=8, steps=steps, episodes=1000).summary()
    result, began = comparison["results"][name][label], time.perf_counter()
    oc.train(agent, oc.make_env(name), steps)
    scores = result["iqm"], result["worst"], comparison["random"][name]
    cells = [label, name, *(f"{score:.{2 if name == CHAIN else 1}f}" for score in scores)]
    cells += [published or "", f"{result['steps']:,}", f"{time.perf_counter() - began:.0f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(
    agents: tyro.conf.Positional[tuple[str, ...]] = tuple(ZOO), envs: tuple[str, ...] = ()
) -> None:
    """Train 8 seeds of each preset, and play 1,000 greedy episodes with each.

    The seconds are those of one more run alone, compilation included. A preset with memory is
    also trained without it.

    Args:
        agents: Which rows.
        envs: Which environments; by default, all.
    """
    oc.configure(cpu_devices=min(8, os.cpu_count() or 1))
    print("| Agent | Environment | IQM | Worst seed | Random | Zoo | Steps | Seconds |")
    print("|---" * 8 + "|")
    for name in agents:
        for env, published in ZOO[name].items():
            if envs and env not in envs:
                continue
            agent, steps = oc.preset(name, env)
            if cell := getattr(agent, "recurrent", None):
                row(f"{name.upper()}, {cell.upper()}", agent, env, steps, published)
                row(f"{name.upper()}, no memory", agent.replace(recurrent=None), env, steps, None)
            else:
                row(name.upper(), agent, env, steps, published)


if __name__ == "__main__":
    tyro.cli(main)
