"""Tuned settings and budgets for the simulated users."""

from openclaw_jax.agents.presets import tuned

# One task hardly affects the next, so nothing is gained by looking ahead.
_PPO = tuned(
    200_000, num_envs=32, rollout_steps=50, gamma=0.0, learning_rate=2e-3, entropy_bonus=0.01
)

PRESETS = {"ppo": {"Alignment-v1": _PPO}}
