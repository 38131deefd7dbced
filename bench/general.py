"""How far the general presets get from random play to the best known return at their budget."""

import functools

import numpy as np
import tyro
from published import LANDER
from speed import header, row

import openclaw_jax as oc
from openclaw_jax.core.preset_tables import GENERAL, presets_of
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy

AGENTS = ("ppo", "dqn", "sac", "td3")
EPISODES = 64
TUNED_ON = (
    "CartPole-v1",
    "gymnax:SpaceInvaders-MinAtar",
    "gymnax:FourRooms-misc",
    "Pendulum-v1",
    "MountainCarContinuous-v0",
    "brax:inverted_double_pendulum",
    "brax:walker2d",
)
# The other half of the panel, each with the agents and presets that were tuned for it.
HELD_OUT = {
    "Acrobot-v1": {"ppo": "Acrobot-v1", "dqn": "Acrobot-v1/zoo"},
    "gymnax:Breakout-MinAtar": {"ppo": "gymnax:Breakout-MinAtar/quick", "dqn": "minatar"},
    "gymnasium:LunarLander-v3": {"ppo": "gymnasium:LunarLander-v3"},
    LANDER: {"ppo": f"{LANDER}/quick", "sac": LANDER, "td3": LANDER},
    "brax:inverted_pendulum": {"ppo": "brax:inverted_pendulum", "sac": "brax"},
    "brax:hopper": {"ppo": "brax:hopper/quick", "sac": "brax"},
}


def score(agent: oc.Agent, env: oc.Env, steps: int, seeds: int) -> float:
    """The mean greedy return over the seeds from 0."""
    runs = (oc.train(agent, env, steps, seed=seed) for seed in range(seeds))
    return float(np.mean([run.evaluate(EPISODES).mean() for run in runs]))


def general_scores(env: oc.Env, seeds: int) -> dict[str, tuple[int, float]]:
    """The budget and the score of each general preset whose agent can take these actions."""
    is_continuous = isinstance(env.action_space, oc.Box)
    is_one_choice = isinstance(env.action_space, oc.Discrete)
    able = {"ppo": True, "dqn": is_one_choice, "sac": is_one_choice or is_continuous}
    found = {}
    for name in (name for name in AGENTS if able.get(name, not is_one_choice)):
        steps, settings, *_ = presets_of(name)[GENERAL].fit(env)
        found[name] = steps, score(getattr(oc, name.upper())(**settings), env, steps, seeds)
    return found


def report(task: str, seeds: int) -> None:
    """A row for each agent. The best return is that of any preset within the same budget."""
    env = oc.make_env(task)
    random = float(oc.evaluate(RandomPolicy(spec_of(env)), env, EPISODES)["return"].mean())
    general = general_scores(env, seeds)
    least = min(steps for steps, _ in general.values())

    @functools.cache
    def tuned(name: str, steps: int) -> float:
        return score(oc.preset(name, HELD_OUT[task][name])[0], env, steps, seeds)

    for name, (steps, own) in general.items():
        # Agents with replay take several times as long a step, so they keep to the smaller budget.
        rivals = [tuned(x, steps if x == "ppo" else least) for x in HELD_OUT.get(task, ())]
        best = max(rivals + [x for taken, x in general.values() if taken <= steps])
        scores = (f"{x:,.1f}" for x in (random, own, best))
        row(f"`{task}`", name.upper(), *scores, f"{(own - random) / (best - random):.0%}")


def main(tasks: tyro.conf.Positional[tuple[str, ...]] = tuple(HELD_OUT), seeds: int = 3) -> None:
    """Print the table of docs/general-presets.md.

    Args:
        tasks: Environments' names; by default, the half of the panel that was not tuned on.
        seeds: How many, counting from 0.
    """
    header("Task", "Agent", "Random", "General preset", "Best known", "Share of the way")
    for task in tasks:
        report(task, seeds)


if __name__ == "__main__":
    tyro.cli(main)
