"""The table of returns: every preset, on seeds that were not used for tuning."""

import os
import time

import tyro

import openclaw_jax as oc

ENVS = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCarContinuous-v0")
CARTPOLE, ACROBOT, PENDULUM, CAR = ENVS
# RL Baselines3 Zoo's benchmark.md: one greedy run each.
ZOO = {
    "ppo": {CARTPOLE: 500, ACROBOT: -73.5, PENDULUM: -172.2, CAR: 88.3},
    "trpo": {CARTPOLE: 500, ACROBOT: -83.1, PENDULUM: -174.6, CAR: 92.5},
    "a2c": {CARTPOLE: 500, ACROBOT: -83.4, PENDULUM: -163.0, CAR: 91.2},
    "dqn": {CARTPOLE: 500, ACROBOT: -76.6},
    "td3": {PENDULUM: -151.9, CAR: 93.5},
}


def main(
    agents: tyro.conf.Positional[tuple[str, ...]] = tuple(ZOO), envs: tuple[str, ...] = ENVS
) -> None:
    """Train 8 seeds of each preset, and play 1,000 greedy episodes with each.

    The seconds are those of one more run alone, compilation included.

    Args:
        agents: Which rows.
        envs: Which environments.
    """
    oc.configure(cpu_devices=min(8, os.cpu_count() or 1))
    print("| Agent | Environment | IQM | Worst seed | Zoo | Steps | Seconds |\n" + "|---" * 7 + "|")
    for name in agents:
        for env, published in ZOO[name].items():
            if env not in envs:
                continue
            result = oc.compare([name], env, seeds=8, episodes=1000).summary()["results"][env][name]
            began, (agent, steps) = time.perf_counter(), oc.preset(name, env)
            oc.train(agent, oc.make_env(env), steps)
            cells = [name.upper(), env, f"{result['iqm']:.1f}", f"{result['worst']:.1f}", published]
            cells += [f"{result['steps']:,}", f"{time.perf_counter() - began:.0f}"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
