"""Tuned settings and budgets for the territory game. They were tuned on seeds from 100 up."""

from openclaw_jax.agents.presets import tuned

_CPU = dict(
    architecture="board_paths",
    channels=(16,),
    hidden=(64, 32),
    activation="relu",
    rollout_steps=32,
    epochs=1,
    minibatches=8,
    learning_rate=3e-3,
    gae_lambda=0.9,
    entropy_bonus=0.003,
)

PRESETS = {
    "ppo": {
        "Territory-OpenDuel-v0": tuned(1_000_000, _CPU, num_envs=64),
        "Territory-MazeDuel-v0": tuned(1_000_000, _CPU, num_envs=64),
        "Territory-Open-v0": tuned(400_000, _CPU, num_envs=32),
        "Territory-Maze-v0": tuned(400_000, _CPU, num_envs=32),
        # Far too slow for a CPU, and not tuned.
        "territory-accelerator": tuned(
            100_000_000,
            architecture="board",
            channels=(48, 48, 48, 48),
            hidden=(),
            num_envs=512,
            rollout_steps=32,
            entropy_bonus=0.01,
        ),
    },
}
