"""The rows of the baselines, each with the figure that others have published for it."""

from collections.abc import Sequence
from typing import NamedTuple


class Published(NamedTuple):
    score: float
    steps: int


CARTPOLE, ACROBOT, PENDULUM = "CartPole-v1", "Acrobot-v1", "Pendulum-v1"
CAR, LANDER = "MountainCarContinuous-v0", "gymnasium:LunarLanderContinuous-v3"
CHEETAH, WALKER, ARM = "envpool:HalfCheetah-v4", "envpool:Walker2d-v4", "ArmReach-v0"

# RL Baselines3 Zoo's benchmark.md: one greedy run each.
ZOO = {
    ("ppo", CARTPOLE): Published(500, 100_000),
    ("ppo", ACROBOT): Published(-73.5, 1_000_000),
    ("ppo", PENDULUM): Published(-172.2, 100_000),
    ("ppo", CAR): Published(88.3, 20_000),
    ("trpo", CARTPOLE): Published(500, 100_000),
    ("trpo", ACROBOT): Published(-83.1, 100_000),
    ("trpo", PENDULUM): Published(-174.6, 100_000),
    ("trpo", CAR): Published(92.5, 50_000),
    ("a2c", CARTPOLE): Published(500, 500_000),
    ("a2c", ACROBOT): Published(-83.4, 500_000),
    ("a2c", PENDULUM): Published(-163.0, 1_000_000),
    ("a2c", CAR): Published(91.2, 100_000),
    ("dqn", CARTPOLE): Published(500, 50_000),
    ("dqn", ACROBOT): Published(-76.6, 100_000),
    ("td3", PENDULUM): Published(-151.9, 20_000),
    ("td3", CAR): Published(93.5, 300_000),
    ("td3", LANDER): Published(207.5, 300_000),
    ("sac", PENDULUM): Published(-157.0, 20_000),
    ("sac", CAR): Published(94.7, 50_000),
    ("sac", LANDER): Published(260.4, 500_000),
}
# The PPO checkpoints that gymnax's README lists.
GYMNAX = {
    "gymnax:Asterix-MinAtar": 15,
    "gymnax:Breakout-MinAtar": 28,
    "gymnax:Freeway-MinAtar": 58,
    "gymnax:SpaceInvaders-MinAtar": 131,
}
# Means over the result files that the authors of FlashSAC, XQC and SimbaV2 publish.
MUJOCO = {
    ("flashsac", CHEETAH): Published(9815, 100_000),
    ("sac", CHEETAH): Published(6156, 100_000),
    ("flashsac", WALKER): Published(3299, 100_000),
    ("sac", WALKER): Published(690, 100_000),
}
BRAX_TASKS = ("inverted_pendulum", "inverted_double_pendulum", "reacher", "hopper")


class Family(NamedTuple):
    """Rows that are recorded in the same way."""

    rows: Sequence[tuple[str, ...]]  # agent, task, and perhaps a preset of its own
    preset: str | None  # None for the task's own
    seeds: int
    episodes: int
    env_settings: dict[str, str]


_CLASSIC = [row for row in ZOO if row[1] != LANDER] + [("pqn", CARTPOLE), ("pqn", ACROBOT)]
FAMILIES = {
    "minatar": Family([(a, task) for task in GYMNAX for a in ("ppo", "pqn")], None, 3, 128, {}),
    "dqn": Family(
        [("dqn", task, x) for task in GYMNAX for x in ("minatar", "minatar/plain")],
        None,
        3,
        128,
        {},
    ),
    "mujoco": Family(list(MUJOCO), None, 3, 20, {}),
    "goals": Family([("sac", ARM, ARM), ("sac", ARM, f"{ARM}/plain")], None, 5, 1000, {}),
    "brax": Family(
        [(agent, f"brax:{task}") for task in BRAX_TASKS for agent in ("ppo", "sac")],
        "brax",
        3,
        32,
        {"backend": "positional"},
    ),
    "lander": Family([("sac", LANDER), ("td3", LANDER)], None, 3, 100, {}),
    "classic": Family(_CLASSIC, "zoo", 8, 1000, {}),
}
# Rows whose seeds differ widely have more of them.
MORE_SEEDS = {
    ("ppo", "gymnax:Breakout-MinAtar"): 5,
    ("pqn", "gymnax:Breakout-MinAtar"): 5,
    ("pqn", "gymnax:Asterix-MinAtar"): 5,
}
