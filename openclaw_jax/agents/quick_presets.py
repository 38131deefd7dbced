"""The presets that reach a good score soonest on a CPU. bench/soonest.py has the targets.

They were found with `tune(target=...)` or on seeds from 100, and are timed on seeds from 1.
"""

from openclaw_jax.agents.baseline_presets import BOLD_PPO, MINATAR_PPO, MINATAR_PQN
from openclaw_jax.agents.presets import NORMALIZED, tuned

PRESETS = {
    "ppo": {
        "gymnax:Breakout-MinAtar/quick": tuned(
            3_000_000, MINATAR_PPO, BOLD_PPO, entropy_bonus=0.06
        ),
        "gymnax:SpaceInvaders-MinAtar/quick": tuned(
            1_000_000,
            MINATAR_PPO,
            learning_rate=5e-3,
            entropy_bonus=0.045,
            clip=0.24,
            critic_weight=0.6,
            gamma=0.996,
        ),
        "brax:inverted_double_pendulum/quick": tuned(
            160_000,
            NORMALIZED,
            num_envs=64,
            rollout_steps=16,
            epochs=8,
            learning_rate=2e-3,
            critic_learning_rate=5e-3,
            gae_lambda=0.9,
            initial_std=0.25,
        ),
        # Wide noise that keeps its direction finds hopping before it settles on standing.
        "brax:hopper/quick": tuned(
            400_000,
            NORMALIZED,
            num_envs=32,
            rollout_steps=32,
            epochs=6,
            learning_rate=8e-4,
            critic_learning_rate=5e-3,
            gamma=0.993,
            gae_lambda=0.88,
            entropy_bonus=0.018,
            initial_std=1.35,
            noise_correlation=0.5,
        ),
        # With a shorter horizon, it learns to hover above the pad.
        "gymnasium:LunarLanderContinuous-v3/quick": tuned(
            300_000,
            NORMALIZED,
            num_envs=16,
            epochs=10,
            minibatches=8,
            learning_rate=1e-3,
            critic_learning_rate=5e-3,
            gamma=0.999,
            gae_lambda=0.98,
        ),
    },
    "pqn": {
        # Exploring for long helps it past the last few bricks, where a policy tends to loop.
        "gymnax:Breakout-MinAtar/quick": tuned(
            2_500_000,
            MINATAR_PQN,
            hidden=(128, 64),
            learning_rate=6e-3,
            q_lambda=0.8,
            epsilon_start=0.5,
            epsilon_fraction=0.4,
        ),
        # A random move is soon fatal here, so it hardly explores.
        "gymnax:Asterix-MinAtar/quick": tuned(
            1_500_000,
            MINATAR_PQN,
            learning_rate=8e-3,
            gamma=0.958,
            q_lambda=0.36,
            epsilon_end=5e-4,
            epsilon_fraction=0.006,
        ),
        "gymnax:Freeway-MinAtar/quick": tuned(
            1_500_000,
            MINATAR_PQN,
            minibatches=32,
            learning_rate=4e-3,
            q_lambda=0.68,
            epsilon_end=0.016,
            epsilon_fraction=0.09,
        ),
    },
}
