"""Tuned settings and budgets for the simulated users."""

from openclaw_jax.agents.presets import tuned

# The discount is 0 because one task hardly affects the next.
_PPO = tuned(
    200_000, num_envs=32, rollout_steps=50, gamma=0.0, learning_rate=2e-3, entropy_bonus=0.01
)

PRESETS = {"ppo": {"Alignment-v1": _PPO}}
