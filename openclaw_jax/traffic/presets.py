"""Tuned settings and budgets for Traffic-v0 and Corridor-v0.

Those of TD3 and PPO were tuned on seeds from 100 up, and on other days than
bench/ reports on. The others borrow from them, above all the discount.
"""

from typing import Any

from openclaw_jax.agents.presets import tuned
from openclaw_jax.core.preset_tables import Preset


def _borrowed(steps: int, shared: dict[str, Any], **settings: Any) -> Preset:
    """A preset that release 0.2.0 lacked, so work begun under that release used the defaults."""
    return tuned(steps, shared, **settings)._replace(formerly="none")


_ON_POLICY = dict(
    num_envs=64,
    rollout_steps=60,
    gae_lambda=0.8,
    learning_rate=2e-3,
    normalize_obs=True,
    normalize_reward=True,
)
_PPO = _ON_POLICY | dict(minibatches=8)
_A2C = _ON_POLICY | dict(rollout_steps=10, advantage_normalization="rollout")
_SAC = dict(
    num_envs=16,
    updates_per_iteration=2,
    hidden=(64, 64),
    batch_size=128,
    learning_rate=1e-3,
    warmup_steps=4000,
    replay_capacity=200_000,
)
_FLASH_SAC = dict(num_envs=32, updates_per_iteration=1, warmup_steps=4000)

# A low discount matters most: a day's later rewards nearly cancel, and only add noise.
PRESETS = {
    "td3": {
        "Traffic-v0": tuned(
            400_000,
            num_envs=16,
            updates_per_iteration=2,
            hidden=(64, 64),
            batch_size=128,
            gamma=0.75,
            learning_rate=1e-3,
            exploration_noise=0.2,
            saturation_penalty=1e-3,
            warmup_steps=4000,
            replay_capacity=200_000,
        ),
        # Exploration noise is low, because lowering one sign lowers its neighbours too. The actor
        # learns more slowly than the critic, or it often settles on the wrong signs.
        "Corridor-v0": tuned(
            1_500_000,
            num_envs=32,
            updates_per_iteration=2,
            hidden=(64, 64),
            batch_size=256,
            gamma=0.93,
            learning_rate=3e-4,
            critic_learning_rate=2e-3,
            schedule="linear",
            exploration_noise=0.1,
            target_noise=0.1,
            saturation_penalty=1e-4,
            warmup_steps=4000,
            replay_capacity=500_000,
        ),
    },
    "ppo": {
        "Traffic-v0": tuned(2_000_000, _PPO, gamma=0.7),
        # Many requests come to the same limit, so a bonus for entropy would reward needless ones.
        "Corridor-v0": _borrowed(
            8_000_000, _PPO, gamma=0.96, gae_lambda=0.85, num_envs=128, epochs=3, entropy_bonus=0.0
        )._replace(env_settings={"sign_cost": 0.03}),
    },
    "trpo": {
        "Traffic-v0": _borrowed(500_000, _ON_POLICY, gamma=0.7, num_envs=32, epochs=5),
        "Corridor-v0": _borrowed(2_000_000, _ON_POLICY, gamma=0.9, epochs=5),
    },
    "a2c": {
        "Traffic-v0": _borrowed(2_000_000, _A2C, gamma=0.7),
        "Corridor-v0": _borrowed(4_000_000, _A2C, gamma=0.9),
    },
    "sac": {
        "Traffic-v0": _borrowed(200_000, _SAC, gamma=0.75),
        "Corridor-v0": _borrowed(600_000, _SAC, gamma=0.9, num_envs=32),
    },
    "flashsac": {
        "Traffic-v0": tuned(200_000, _FLASH_SAC, gamma=0.75),
        "Corridor-v0": tuned(1_000_000, _FLASH_SAC, n_step=3, gamma=0.95),
    },
}
