"""Presets for at least one task in each of the further suites, such as Jumanji and Pgx.

They were tuned on seeds from 100 up; bench/adapters.py reports on seeds from 0.
"""

from openclaw_jax.agents.presets import NORMALIZED, tuned

_TWO_PASSES = dict(num_envs=64, rollout_steps=32, epochs=2, minibatches=8, entropy_bonus=0.01)
_RELU = dict(hidden=(128, 128), activation="relu")
_SPREAD = tuned(
    1_500_000,
    _TWO_PASSES,
    NORMALIZED,
    rollout_steps=26,
    learning_rate=3e-3,
    gamma=0.95,
    gae_lambda=0.9,
)

PRESETS = {
    "ppo": {
        "jumanji:Knapsack-v1": tuned(
            1_000_000,
            _TWO_PASSES,
            _RELU,
            NORMALIZED,
            hidden=(128,),
            learning_rate=2e-3,
            gamma=1.0,
            gae_lambda=0.9,
        ),
        "jumanji:Game2048-v1": tuned(
            500_000, _TWO_PASSES, _RELU, NORMALIZED, learning_rate=2e-3, gae_lambda=0.9
        ),
        # The large entropy bonus matters: with less, the agent loses more to random moves.
        "pgx:connect_four": tuned(
            800_000,
            _RELU,
            num_envs=128,
            rollout_steps=16,
            epochs=4,
            minibatches=8,
            channels=(32,),
            kernel_size=4,
            padding="valid",
            shared_torso=True,
            learning_rate=3e-3,
            gamma=0.8,
            gae_lambda=0.5,
            entropy_bonus=0.2,
        ),
        "craftax:Craftax-Classic-Symbolic-v1": tuned(
            1_000_000,
            _TWO_PASSES,
            _RELU,
            rollout_steps=16,
            minibatches=4,
            learning_rate=1e-3,
            entropy_bonus=0.005,
            gamma=0.95,
            gae_lambda=0.7,
        ),
        "xminigrid:MiniGrid-DoorKey-5x5": tuned(
            200_000, _TWO_PASSES, num_envs=32, minibatches=4, activation="relu", learning_rate=1e-3
        ),
        "playground:CartpoleBalance": tuned(
            300_000, NORMALIZED, num_envs=64, rollout_steps=32, minibatches=8, learning_rate=2e-3
        ),
        "envpool:Hopper-v4": tuned(
            500_000,
            NORMALIZED,
            num_envs=32,
            rollout_steps=64,
            epochs=6,
            minibatches=8,
            learning_rate=1e-3,
        ),
        # One small convolution, because the Nature network would take hours to learn on a CPU.
        "gymnasium:BreakoutNoFrameskip-v4": tuned(
            120_000,
            num_envs=16,
            rollout_steps=32,
            epochs=3,
            channels=(16,),
            kernel_size=6,
            stride=6,
            padding="valid",
            hidden=(128,),
            activation="relu",
            shared_torso=True,
            normalize_obs=True,
            schedule_floor=0.2,
            entropy_bonus=0.003,
            gamma=0.96,
            gae_lambda=0.9,
        ),
    },
    "ippo": {"jaxmarl:MPE_simple_spread_v3": _SPREAD},
    "mappo": {"jaxmarl:MPE_simple_spread_v3": _SPREAD},
}
