"""Tuned settings and budgets for Alignment-v0."""

from openclaw_jax.agents.presets import tuned

# One task hardly affects the next, so nothing is gained by looking ahead.
PRESETS = {
    "ppo": {
        "Alignment-v0": tuned(
            200_000,
            num_envs=32,
            rollout_steps=50,
            gamma=0.0,
            learning_rate=2e-3,
            entropy_bonus=0.01,
        )
    },
}
