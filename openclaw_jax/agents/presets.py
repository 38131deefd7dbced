"""Tuned settings and budgets for the classic control tasks, and the textbook settings."""

from openclaw_jax.core.registry import Preset

_TEXTBOOK = {
    "num_envs": 8,
    "rollout_steps": 256,
    "hidden": (128, 128),
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "critic_learning_rate": 1e-3,
    "critic_max_grad_norm": None,
    "entropy_bonus": 0.0,
}

PRESETS = {
    "ppo": {
        "CartPole-v1": Preset(
            40_960,
            dict(
                num_envs=16,
                rollout_steps=32,
                epochs=4,
                minibatches=1,
                hidden=(64,),
                learning_rate=3e-3,
                schedule="linear",
                schedule_floor=0.05,
                gamma=0.98,
                gae_lambda=0.8,
            ),
        ),
        "textbook": Preset(
            1_000_000,
            _TEXTBOOK
            | dict(
                learning_rate=3e-4,
                clip=0.2,
                epochs=10,
                minibatches=32,
                advantage_normalization="rollout",
                max_grad_norm=0.5,
            ),
        ),
    },
}
