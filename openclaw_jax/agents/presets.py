"""Tuned settings and budgets for the classic control tasks, and the textbook settings."""

from typing import Any

from openclaw_jax.core.registry import Preset

# The floor lets a run that is resumed beyond its budget go on learning.
FALLING: dict[str, Any] = dict(schedule="linear", schedule_floor=0.02)
_NORMALIZED = FALLING | dict(normalize_obs=True, normalize_reward=True)
_TEXTBOOK: dict[str, Any] = dict(
    num_envs=8,
    rollout_steps=256,
    epochs=10,
    minibatches=32,
    hidden=(128, 128),
    gamma=0.99,
    gae_lambda=0.95,
    critic_learning_rate=1e-3,
    advantage_normalization="rollout",
)

PRESETS = {
    "ppo": {
        # One small layer and whole batches: compiling takes longer than training here.
        "CartPole-v1": Preset(
            81_920,
            FALLING
            | dict(
                num_envs=32,
                rollout_steps=32,
                epochs=8,
                minibatches=1,
                hidden=(64,),
                learning_rate=2e-2,
                critic_learning_rate=5e-2,
            ),
        ),
        "Acrobot-v1": Preset(
            2_000_000,
            _NORMALIZED | dict(num_envs=32, minibatches=8, learning_rate=5e-3, gae_lambda=0.8),
        ),
        "Pendulum-v1": Preset(
            200_000,
            FALLING
            | dict(
                num_envs=16,
                epochs=10,
                minibatches=8,
                learning_rate=1e-3,
                critic_learning_rate=3e-3,
                gamma=0.98,
                gae_lambda=0.9,
                normalize_reward=True,
            ),
        ),
        "MountainCar-v0": Preset(
            1_000_000,
            _NORMALIZED
            | dict(
                num_envs=32, minibatches=8, learning_rate=2e-3, gae_lambda=0.98, entropy_bonus=0.01
            ),
        ),
        "MountainCarContinuous-v0": Preset(
            200_000,
            _NORMALIZED
            | dict(
                num_envs=16,
                epochs=8,
                minibatches=8,
                learning_rate=1e-3,
                gamma=0.999,
                noise_correlation=0.8,
            ),
        ),
        "textbook": Preset(
            1_000_000, _TEXTBOOK | dict(learning_rate=3e-4, clip=0.2, max_grad_norm=0.5)
        ),
    },
    "trpo": {
        "textbook": Preset(1_000_000, _TEXTBOOK | dict(max_kl=0.01)),
    },
}
