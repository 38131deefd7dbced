"""What the presets learn in other libraries' environments, and what 8-bit weights cost."""

import time

import jax
import tyro
from speed import header, row

import openclaw_jax as oc
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy

ENVS = ("gymnasium:LunarLander-v3", "gymnax:Breakout-MinAtar", "brax:inverted_pendulum")


def returns(envs: tyro.conf.Positional[tuple[str, ...]] = ENVS, seeds: int = 2) -> None:
    """The mean of 100 episodes under random actions, and greedily after PPO's preset."""
    header("Environment", "Random", "Trained, by seed", "Steps", "Seconds a seed")
    for name in envs:
        (agent, steps), env = oc.preset("ppo", name), oc.make_env(name)
        random = oc.evaluate(RandomPolicy(spec_of(env)), env, greedy=False)["return"].mean()
        began = time.perf_counter()
        runs = [oc.train(agent, env, steps, seed=seed) for seed in range(seeds)]
        seconds = (time.perf_counter() - began) / seeds
        scores = ", ".join(f"{run.evaluate().mean():.1f}" for run in runs)
        row(name, f"{random:.1f}", scores, f"{runs[0].steps:,}", f"{seconds:.0f}")
        jax.clear_caches()


def quantization() -> None:
    """PPO's presets with layers of 256-256, over 1,000 episodes."""
    header("Environment", "Bits", "Result")
    for name in ("CartPole-v1", "Pendulum-v1"):
        (agent, steps), env = oc.preset("ppo", name), oc.make_env(name)
        predictor = oc.load_policy(oc.train(agent.replace(hidden=(256, 256)), env, steps))
        for bits in (8, 16):
            row(name, bits, predictor.quantize(bits, env=env, episodes=1000))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({f.__name__: f for f in (returns, quantization)})
