"""The peers' settings for the panel of bench/soonest.py: their authors' own, and ours."""

from typing import Any, NamedTuple

import openclaw_jax as oc


class PeerRecipe(NamedTuple):
    """A library's agent, its budget, the steps between evaluations, and its own arguments."""

    library: str
    agent: str
    steps: int
    every: int
    settings: dict[str, Any]


# rejax publishes one set for Breakout, which stands for all of MinAtar, and one for the hopper.
_REJAX = dict(
    num_envs=32,
    num_steps=32,
    learning_rate=2.5674e-4,
    max_grad_norm=1.0,
    gamma=0.995,
    agent_kwargs={"activation": "tanh"},
)
_MINATAR = PeerRecipe(
    "rejax", "ppo", 10**8, 262_144, _REJAX | dict(num_epochs=4, num_minibatches=4)
)
_PHYSICS = _REJAX | dict(num_epochs=9, num_minibatches=2, normalize_observations=True)
_HOPPER = PeerRecipe("rejax", "ppo", 5_242_880, 65_536, _PHYSICS)
# From Brax's training notebook.
_BRAX = dict(
    num_envs=2048,
    unroll_length=5,
    batch_size=1024,
    num_minibatches=32,
    num_updates_per_batch=4,
    learning_rate=3e-4,
    discounting=0.97,
    entropy_cost=0.01,
    reward_scaling=10,
)
# From RL Baselines3 Zoo.
_ZOO = dict(n_envs=16, n_steps=1024, batch_size=64, n_epochs=4, gamma=0.999, gae_lambda=0.98)
_ZOO |= dict(ent_coef=0.01, learning_rate=3e-4, linear=False, normalize=False)


def published(env: str) -> list[PeerRecipe]:
    """The peers that can train a task, each with the settings that its authors publish."""
    if "MinAtar" in env:
        return [_MINATAR]
    if env == "brax:inverted_double_pendulum":
        return [_HOPPER, PeerRecipe("brax", "ppo", 19_660_800, 327_680, _BRAX)]
    return [_HOPPER] if env == "brax:hopper" else [PeerRecipe("sb3", "ppo", 10**6, 32_768, _ZOO)]


def like_ours(agent: str, env: str, every: int | None) -> PeerRecipe:
    """Our quick preset, as far as rejax or Stable-Baselines3 has its settings."""
    ours, steps = oc.preset(agent, f"{env}/quick")
    size = ours.steps_per_iteration
    steps = -(-steps // size) * size
    same = dict(
        linear=True, **{k: getattr(ours, k) for k in ("learning_rate", "gamma", "max_grad_norm")}
    )
    if env.startswith("gymnasium:"):
        sizes = dict(n_envs=ours.num_envs, n_steps=ours.rollout_steps, n_epochs=ours.epochs)
        rest = dict(batch_size=size // ours.minibatches, gae_lambda=ours.gae_lambda, normalize=True)
        return PeerRecipe("sb3", agent, steps, every or steps, same | sizes | rest)
    same |= dict(num_envs=ours.num_envs, num_steps=ours.rollout_steps, num_epochs=ours.epochs)
    same |= dict(num_minibatches=ours.minibatches, normalize_observations=ours.normalize_obs)
    if agent == "pqn":
        rest = dict(td_lambda=ours.q_lambda, exploration_fraction=ours.epsilon_fraction)
        rest |= dict(eps_start=ours.epsilon_start, eps_end=ours.epsilon_end)
    else:
        rest = dict(gae_lambda=ours.gae_lambda, clip_eps=ours.clip, ent_coef=ours.entropy_bonus)
        rest |= dict(normalize_rewards=ours.normalize_reward)
        rest |= dict(agent_kwargs={"activation": ours.activation})
    return PeerRecipe("rejax", agent, steps, every or steps, same | rest)
