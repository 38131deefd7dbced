"""Tuned settings and budgets for the classic control tasks and a few of other libraries.

They were tuned on seeds from 100 up; bench/returns.py reports on seeds 0 to 7.
"""

from typing import Any

from openclaw_jax.core.preset_tables import Preset


def tuned(steps: int, *shared: dict[str, Any], **settings: Any) -> Preset:
    """A preset whose rates fall linearly, to a floor that keeps a resumed run learning."""
    merged = {name: value for group in (*shared, settings) for name, value in group.items()}
    return Preset(steps, {"schedule": "linear", "schedule_floor": 0.02, **merged})


def retuned(released: Preset, shared: dict[str, Any], **changes: Any) -> Preset:
    """A preset that keeps its settings of release 0.2.0 too, so that stored work can finish."""
    return Preset(released.steps, released.settings | shared | changes, formerly=released)


NORMALIZED = dict(normalize_obs=True, normalize_reward=True)
_ROCKING = dict(gamma=0.999, noise_correlation=0.8)  # for rocking the mountain car uphill
_TEXTBOOK = dict(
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
_PPO = dict(num_envs=32, minibatches=8)
ACROBOT_PPO = _PPO | NORMALIZED | dict(learning_rate=5e-3, gae_lambda=0.8)
# One small layer and whole batches, because compiling takes longer than training here.
CARTPOLE_PPO = dict(
    num_envs=32,
    rollout_steps=32,
    epochs=8,
    minibatches=1,
    hidden=(64,),
    learning_rate=2e-2,
    critic_learning_rate=5e-2,
)
_TRPO = dict(num_envs=16, epochs=5, learning_rate=3e-3, max_kl=0.02, normalize_reward=True)
_A2C = dict(num_envs=32, critic_learning_rate=5e-3, normalize_reward=True)
_A2C_STANDARDIZED = _A2C | dict(gae_lambda=0.9, advantage_normalization="rollout")
_DQN = dict(num_envs=32, batch_size=128, dueling=True, normalize_obs=True, replay_capacity=300_000)
_TD3 = dict(
    hidden=(64, 64), batch_size=128, exploration_noise=0.2, tau=0.01, saturation_penalty=1e-3
)
_SAC = dict(hidden=(64, 64), batch_size=128, tau=0.02, temperature=0.2)
_SWINGING = dict(num_envs=8, updates_per_iteration=2, gamma=0.98, n_step=3, learning_rate=3e-3)
# With fewer environments and longer returns, a seed now and then learns a slow way up.
STEADY_SAC = dict(num_envs=16, gamma=0.99, n_step=1, tau=0.05, warmup_steps=3200)
STEADY_TD3 = STEADY_SAC | dict(
    updates_per_iteration=16, layer_norm=True, exploration_noise=0.3, target_noise=0.1
)
# On Acrobot with layer normalisation, most seeds settle on a slower swing.
STEADY_PQN = dict(
    layer_norm=False, dueling=True, learning_rate=1e-2, gamma=0.997, q_lambda=0.8, epsilon_end=0.01
)
_CLIMBING = dict(
    num_envs=32,
    gamma=0.999,
    n_step=10,
    learning_rate=1e-3,
    normalize_obs=True,
    noise_correlation=0.95,
    warmup_steps=30_000,
    replay_capacity=300_000,
)
ACROBOT_PQN = dict(
    rollout_steps=16,
    epochs=2,
    minibatches=8,
    activation="silu",
    learning_rate=4e-3,
    q_lambda=0.6,
    epsilon_fraction=0.1,
    epsilon_end=0.08,
    normalize_obs=True,
)
_GRU = dict(recurrent="gru", memory_size=32, hidden=(32,), num_envs=32, minibatches=2)
_CHAIN = _GRU | dict(rollout_steps=24, learning_rate=3e-3)


def _long_chain(recurrent: str, steps: int) -> Preset:
    """For a chain of 30 steps. A low λ keeps its last reward's noise from the steps before."""
    own = dict(recurrent=recurrent, rollout_steps=32, gae_lambda=0.5, entropy_bonus=0.01)
    return tuned(steps, _CHAIN, own)._replace(env_settings={"memory_length": 30})


PRESETS = {
    "ppo": {
        "gymnasium:LunarLander-v3": tuned(
            1_000_000,
            num_envs=16,
            rollout_steps=256,
            epochs=4,
            minibatches=16,
            gamma=0.999,
            gae_lambda=0.98,
            entropy_bonus=0.01,
            learning_rate=1e-3,
            normalize_obs=True,
            normalize_reward=True,
        ),
        "gymnax:MemoryChain-bsuite": tuned(60_000, _CHAIN, entropy_bonus=0.01),
        "gymnax:MemoryChain-bsuite/mingru": _long_chain("mingru", 400_000),
        "gymnax:MemoryChain-bsuite/transformer": _long_chain("transformer", 100_000),
        "brax:inverted_pendulum": tuned(
            150_000, NORMALIZED, num_envs=64, rollout_steps=32, minibatches=8, learning_rate=2e-3
        ),
        "CartPole-v1": tuned(81_920, CARTPOLE_PPO),
        "CartPoleNoVel-v1": tuned(
            400_000, _GRU, NORMALIZED, rollout_steps=32, learning_rate=5e-3, gamma=0.98
        ),
        "Acrobot-v1": tuned(2_000_000, ACROBOT_PPO),
        "Pendulum-v1": tuned(
            200_000,
            _PPO,
            num_envs=16,
            epochs=10,
            learning_rate=1e-3,
            critic_learning_rate=3e-3,
            gamma=0.98,
            gae_lambda=0.9,
            normalize_reward=True,
        ),
        "MountainCar-v0": tuned(
            1_000_000, _PPO, NORMALIZED, learning_rate=2e-3, gae_lambda=0.98, entropy_bonus=0.01
        ),
        "MountainCarContinuous-v0": tuned(
            200_000, _PPO, NORMALIZED, _ROCKING, num_envs=16, epochs=8, learning_rate=1e-3
        ),
        "textbook": Preset(
            1_000_000, _TEXTBOOK | dict(learning_rate=3e-4, clip=0.2, max_grad_norm=0.5)
        ),
    },
    "trpo": {
        "CartPole-v1": tuned(100_000, _TRPO),
        "Acrobot-v1": tuned(500_000, _TRPO, NORMALIZED, gae_lambda=0.9, max_kl=0.05),
        "Pendulum-v1": tuned(300_000, _TRPO, gamma=0.97, gae_lambda=0.9),
        "MountainCarContinuous-v0": tuned(200_000, _TRPO, NORMALIZED, _ROCKING),
        "textbook": Preset(1_000_000, _TEXTBOOK | dict(max_kl=0.01)),
    },
    "a2c": {
        "CartPole-v1": tuned(500_000, _A2C, learning_rate=5e-4),
        "Acrobot-v1": tuned(
            3_000_000,
            _A2C_STANDARDIZED,
            NORMALIZED,
            num_envs=64,
            learning_rate=3e-3,
            entropy_bonus=0.02,
        ),
        "Pendulum-v1": tuned(
            3_000_000, _A2C_STANDARDIZED, gamma=0.97, learning_rate=1.5e-3, entropy_bonus=0.03
        ),
        "MountainCarContinuous-v0": tuned(
            500_000, _A2C, NORMALIZED, _ROCKING, rollout_steps=32, learning_rate=2e-3
        ),
    },
    "dqn": {
        "CartPole-v1": tuned(300_000, _DQN, learning_rate=2e-3, n_step=10, target_period=50),
        "Acrobot-v1": tuned(
            2_400_000,
            _DQN,
            learning_rate=1e-2,
            n_step=3,
            target_period=100,
            activation="silu",
            replay_capacity=50_000,
            gamma=0.997,
            epsilon_end=0.01,
            epsilon_fraction=0.1,
        ),
    },
    "pqn": {
        "CartPole-v1": tuned(500_000, epochs=2, learning_rate=3e-3, q_lambda=0.9, epsilon_end=0.01),
        "Acrobot-v1": retuned(tuned(4_000_000, ACROBOT_PQN, num_envs=64), STEADY_PQN),
        "gymnax:MemoryChain-bsuite": tuned(60_000, _CHAIN, q_lambda=0.9),
    },
    "sac": {
        "CartPole-v1": tuned(
            400_000,
            _SAC,
            num_envs=32,
            n_step=10,
            gamma=0.997,
            tau=0.05,
            learning_rate=1e-3,
            critic_learning_rate=5e-3,
            target_entropy_share=0.2,
            normalize_obs=True,
            replay_capacity=300_000,
        ),
        "Pendulum-v1": retuned(tuned(50_000, _SAC, _SWINGING), STEADY_SAC, updates_per_iteration=6),
        "MountainCarContinuous-v0": tuned(
            400_000, _SAC, _CLIMBING, gamma=0.9999, temperature=0.05, updates_per_iteration=2
        ),
    },
    "td3": {
        "Pendulum-v1": retuned(
            tuned(60_000, _TD3, _SWINGING, tau=0.02, warmup_steps=4000), STEADY_TD3
        )._replace(steps=32_000),
        "MountainCarContinuous-v0": tuned(400_000, _TD3, _CLIMBING, updates_per_iteration=2),
    },
}
