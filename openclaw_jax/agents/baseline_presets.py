"""The baselines' presets: one per family of tasks, and others at RL Baselines3 Zoo's budgets.

They were tuned on seeds from 100 up; bench/baselines.py records them on seeds from 0. Each budget
is a whole number of iterations, so that no run is rounded up beyond the published one.
"""

from openclaw_jax.agents.gpu_presets import NOT_MEASURED
from openclaw_jax.agents.presets import (
    ACROBOT_PPO,
    ACROBOT_PQN,
    CARTPOLE_PPO,
    NORMALIZED,
    STEADY_PQN,
    STEADY_SAC,
    STEADY_TD3,
    retuned,
    tuned,
)
from openclaw_jax.core.preset_tables import Preset

LANDER = "gymnasium:LunarLanderContinuous-v3"

_SMALL = dict(hidden=(64, 64), batch_size=128, tau=0.02)
_TD3 = dict(exploration_noise=0.2, saturation_penalty=1e-3)
_LANDING = dict(
    num_envs=16,
    updates_per_iteration=4,
    learning_rate=1e-3,
    critic_learning_rate=3e-3,
    gamma=0.995,
    n_step=10,
    warmup_steps=5000,
    normalize_obs=True,
)
_SWINGING = dict(num_envs=4, updates_per_iteration=2, gamma=0.98, n_step=3, learning_rate=3e-3)
_CLIMBING = dict(n_step=10, learning_rate=1e-3, normalize_obs=True, noise_correlation=0.95)
_ROCKING = dict(gamma=0.999, noise_correlation=0.9)
_TRPO = dict(num_envs=8, epochs=10, learning_rate=3e-3, normalize_reward=True)
_A2C = dict(critic_learning_rate=5e-3, normalize_reward=True)
_DQN = dict(batch_size=128, dueling=True, normalize_obs=True, target_period=50)
MINATAR_PPO = dict(
    num_envs=128,
    rollout_steps=32,
    epochs=2,
    minibatches=8,
    activation="relu",
    shared_torso=True,
    layer_norm=True,
    gae_lambda=0.8,
    advantage_normalization="off",
)
BOLD_PPO = dict(learning_rate=8e-3, clip=0.5, critic_weight=1.0, max_grad_norm=5.0)
MINATAR_PQN = dict(num_envs=128, epochs=1, minibatches=16, epsilon_end=0.01)
_LONG_PQN = MINATAR_PQN | dict(hidden=(128, 64), epsilon_fraction=0.1)
# For games in which one random move can end a long episode: ε and the rate both end very low.
_CAREFUL_PQN = tuned(
    7_999_488,
    _LONG_PQN,
    learning_rate=4e-3,
    schedule_floor=0.002,
    q_lambda=0.8,
    epsilon_start=0.5,
    epsilon_end=0.005,
)._replace(formerly="minatar")
_MINATAR_DQN = dict(
    num_envs=64,
    channels=(16,),
    padding="valid",
    hidden=(128,),
    batch_size=128,
    learning_rate=2e-3,
    n_step=2,
    prioritized=True,
    priority_alpha=0.2,
    target_period=150,
    huber_delta=10.0,
    warmup_steps=10_000,
    replay_capacity=200_000,
    epsilon_end=0.1,
    epsilon_fraction=0.1,
    least_exploration=0.02,
)
_QUANTILES_AND_MUNCHAUSEN = dict(
    quantiles=8, munchausen=True, munchausen_weight=0.5, munchausen_temperature=0.01
)
_REACHING = dict(
    num_envs=16,
    updates_per_iteration=4,
    gamma=0.95,
    learning_rate=2e-3,
    temperature=0.1,
    normalize_obs=True,
)
_FLASH_PAPER = dict(
    hidden=(128, 128),
    critic_hidden=(256, 256),
    batch_size=512,
    learning_rate=3e-4,
    schedule_floor=0.5,
    tau=0.01,
    temperature=0.01,
    warmup_steps=10_000,
    replay_capacity=1_000_000,
)
_FLASH_GPU = dict(
    num_envs=1024,
    batch_size=2048,
    updates_per_iteration=2,
    n_step=3,
    warmup_steps=100_000,
    replay_capacity=10_000_000,
)

PRESETS = {
    "flashsac": {
        "cpu": Preset(100_000, dict(warmup_steps=5000)),
        "mujoco": Preset(100_000, dict(warmup_steps=5000, n_step=3)),
        # Longer returns slow it down on this robot, which cannot fall.
        "envpool:HalfCheetah-v4": Preset(100_000, dict(warmup_steps=5000)),
        "paper": Preset(1_000_000, _FLASH_PAPER, caveat=NOT_MEASURED),
        "gpu": Preset(50_000_896, _FLASH_PAPER | _FLASH_GPU, caveat=NOT_MEASURED),
    },
    "ppo": {
        # Advantages are not standardised: once a policy stalls, standardised ones would outweigh
        # the entropy bonus and keep it stalled.
        "minatar": tuned(
            7_999_488, MINATAR_PPO, learning_rate=4e-3, gae_lambda=0.7, entropy_bonus=0.03
        ),
        # Large steps and much entropy take most seeds past the last bricks of the first wall.
        "gymnax:Breakout-MinAtar": tuned(
            7_999_488,
            MINATAR_PPO,
            BOLD_PPO,
            schedule_floor=0.002,
            gamma=0.997,
            entropy_bonus=0.17,
        )._replace(formerly="minatar"),
        "brax": tuned(
            499_712,
            NORMALIZED,
            num_envs=64,
            rollout_steps=32,
            epochs=3,
            minibatches=8,
            learning_rate=2e-3,
            critic_learning_rate=5e-3,
            gae_lambda=0.9,
        ),
        "CartPole-v1/zoo": tuned(99_328, CARTPOLE_PPO),
        "Acrobot-v1/zoo": tuned(999_424, ACROBOT_PPO),
        "Pendulum-v1/zoo": tuned(
            99_328,
            epochs=10,
            minibatches=8,
            learning_rate=1e-3,
            critic_learning_rate=5e-3,
            gamma=0.95,
            gae_lambda=0.9,
            normalize_reward=True,
        ),
        "MountainCarContinuous-v0/zoo": tuned(
            20_000,
            NORMALIZED,
            _ROCKING,
            num_envs=2,
            rollout_steps=250,
            epochs=8,
            learning_rate=1e-3,
            noise_correlation=0.95,
        ),
    },
    "trpo": {
        "CartPole-v1/zoo": tuned(98_304, _TRPO, num_envs=16, epochs=5, max_kl=0.02),
        "Acrobot-v1/zoo": tuned(99_328, _TRPO, NORMALIZED, gae_lambda=0.9, max_kl=0.05),
        "Pendulum-v1/zoo": tuned(99_328, _TRPO, gamma=0.95, gae_lambda=0.8),
        "MountainCarContinuous-v0/zoo": tuned(49_152, _TRPO, NORMALIZED, _ROCKING, max_kl=0.02),
    },
    "a2c": {
        "CartPole-v1/zoo": tuned(499_968, _A2C, num_envs=32, learning_rate=5e-4),
        "Acrobot-v1/zoo": tuned(
            499_968,
            _A2C,
            NORMALIZED,
            learning_rate=2e-3,
            gae_lambda=0.6,
            entropy_bonus=0.03,
            advantage_normalization="rollout",
        ),
        "Pendulum-v1/zoo": tuned(
            999_936,
            _A2C,
            num_envs=32,
            rollout_steps=4,
            gamma=0.95,
            gae_lambda=0.9,
            entropy_bonus=0.1,
            advantage_normalization="rollout",
        ),
        "MountainCarContinuous-v0/zoo": tuned(
            99_840, _A2C, NORMALIZED, _ROCKING, num_envs=8, rollout_steps=32, learning_rate=2e-3
        ),
    },
    "pqn": {
        "minatar": tuned(7_999_488, _LONG_PQN, learning_rate=2e-3),
        "gymnax:Asterix-MinAtar": _CAREFUL_PQN,
        "gymnax:Breakout-MinAtar": _CAREFUL_PQN,
        # The Zoo has no PQN, so these use PPO's budgets.
        "CartPole-v1/zoo": tuned(
            99_840,
            num_envs=16,
            rollout_steps=16,
            learning_rate=2e-3,
            q_lambda=0.9,
            epsilon_end=0.01,
        ),
        "Acrobot-v1/zoo": retuned(tuned(999_936, ACROBOT_PQN), STEADY_PQN),
    },
    "dqn": {
        "minatar": tuned(1_000_000, _MINATAR_DQN, _QUANTILES_AND_MUNCHAUSEN)._replace(
            formerly="none"
        ),
        "minatar/plain": tuned(1_000_000, _MINATAR_DQN),
        "CartPole-v1/zoo": tuned(50_000, _DQN, num_envs=8, learning_rate=2e-3, n_step=10),
        "Acrobot-v1/zoo": tuned(
            100_000,
            _DQN,
            updates_per_iteration=2,
            activation="silu",
            learning_rate=2e-2,
            gamma=0.997,
            n_step=3,
            replay_capacity=20_000,
            epsilon_end=0.01,
            epsilon_fraction=0.1,
        ),
    },
    "sac": {
        # CleanRL's settings.
        "mujoco": Preset(
            100_000, dict(critic_learning_rate=1e-3, warmup_steps=5000), formerly="none"
        ),
        "ArmReach-v0": tuned(100_000, _SMALL, _REACHING, hindsight=True),
        "ArmReach-v0/plain": tuned(100_000, _SMALL, _REACHING),
        "brax": tuned(
            100_000,
            _SMALL,
            num_envs=16,
            updates_per_iteration=4,
            learning_rate=2e-3,
            n_step=3,
            temperature=0.2,
            warmup_steps=4000,
            normalize_obs=True,
        ),
        LANDER: tuned(300_000, _SMALL, _LANDING, temperature=0.1),
        "Pendulum-v1/zoo": retuned(
            tuned(20_000, _SMALL, _SWINGING, temperature=0.2), STEADY_SAC, updates_per_iteration=12
        ),
        "MountainCarContinuous-v0/zoo": tuned(
            50_000,
            _SMALL,
            _CLIMBING,
            num_envs=4,
            updates_per_iteration=2,
            gamma=0.9999,
            temperature=0.02,
            warmup_steps=10_000,
        ),
    },
    "td3": {
        LANDER: tuned(200_000, _SMALL, _TD3, _LANDING),
        "Pendulum-v1/zoo": retuned(
            tuned(20_000, _SMALL, _TD3, _SWINGING, warmup_steps=2000), STEADY_TD3
        ),
        "MountainCarContinuous-v0/zoo": tuned(
            300_000,
            _SMALL,
            _TD3,
            _CLIMBING,
            num_envs=32,
            updates_per_iteration=2,
            gamma=0.999,
            tau=0.01,
            warmup_steps=30_000,
            replay_capacity=300_000,
        ),
    },
}
