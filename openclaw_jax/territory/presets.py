"""Tuned settings and budgets for the territory game. They were tuned on seeds from 100 up."""

from openclaw_jax.agents.presets import tuned

_ARMIES = dict(
    architecture="board_armies",
    channels=(32,),
    hidden=(256, 64),
    activation="relu",
    num_envs=128,
    rollout_steps=64,
    epochs=2,
    minibatches=8,
    learning_rate=2.5e-3,
    gamma=0.997,
    gae_lambda=0.93,
    entropy_bonus=0.005,
)
_SYMMETRIC = dict(
    architecture="board_symmetric",
    channels=(16, 16, 16, 16),
    hidden=(128, 64),
    activation="relu",
    num_envs=64,
    rollout_steps=32,
    epochs=1,
    minibatches=16,
    learning_rate=2e-3,
    gamma=0.995,
    gae_lambda=0.9,
    entropy_bonus=0.005,
)
_PATHS = dict(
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

_DUEL = dict(opponents=("hunter",))
_THREE = dict(opponents=("hunter",), players=3)
_MAZE_DUEL = tuned(4_000_000, _ARMIES)._replace(env_settings=_DUEL)
_OPEN = tuned(1_500_000, _ARMIES, num_envs=64)._replace(env_settings=_THREE)
_MAZE = tuned(2_000_000, _ARMIES)._replace(env_settings=_THREE)
# The outcome of a long game of three says little about one move. A lead in cities shows sooner.
_MAZE_CITIES = tuned(
    4_000_000, _ARMIES, num_envs=64, rollout_steps=32, minibatches=4, gamma=0.99, gae_lambda=0.9
)._replace(env_settings=_THREE | dict(lead_reward=0.008))
_OPEN_DUEL = tuned(3_000_000, _PATHS, num_envs=64)

# Each mode's default is its strongest preset in the figures of docs/territory.md.
PRESETS = {
    "ppo": {
        "Territory-OpenDuel-v0": _OPEN_DUEL,
        "Territory-MazeDuel-v0": _MAZE_DUEL._replace(formerly="Territory-MazeDuel-v0/paths"),
        "Territory-Open-v0": _OPEN._replace(formerly="Territory-Open-v0/paths"),
        "Territory-Maze-v0": _MAZE_CITIES._replace(formerly="Territory-Maze-v0/paths"),
        "Territory-OpenDuel-v0/paths": _OPEN_DUEL,
        "Territory-MazeDuel-v0/paths": tuned(1_000_000, _PATHS, num_envs=64),
        "Territory-Open-v0/paths": tuned(400_000, _PATHS, num_envs=32),
        "Territory-Maze-v0/paths": tuned(400_000, _PATHS, num_envs=32),
        "Territory-OpenDuel-v0/armies": tuned(3_000_000, _ARMIES),
        "Territory-MazeDuel-v0/armies": _MAZE_DUEL,
        "Territory-Open-v0/armies": _OPEN,
        "Territory-Maze-v0/armies": _MAZE,
        "Territory-Maze-v0/cities": _MAZE_CITIES,
        # Against opponents at full speed from the start, it learns to survive but not to win.
        "Territory-OpenDuel-v0/symmetric": tuned(4_000_000, _SYMMETRIC)._replace(
            env_settings=dict(easy_iterations=1300)
        ),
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
