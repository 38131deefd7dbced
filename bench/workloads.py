"""The workloads, in terms that every library's worker translates. All use float32."""

import dataclasses
import itertools
from typing import Any

BREAKOUT = "gymnax:Breakout-MinAtar"
# The numbers in an observation, and the policy's outputs.
SIZES = {"CartPole-v1": (4, 2), "Pendulum-v1": (3, 1), BREAKOUT: (400, 3)}


@dataclasses.dataclass(frozen=True)
class Workload:
    """An agent and its settings. `steps` is one timed run of a compiled library, per seed."""

    title: str
    agent: str
    env: str
    steps: int
    settings: dict[str, Any]
    peers: tuple[str, ...]
    seeds: int = 1
    host_steps: int = 0  # one timed run of a library that steps environments from Python

    def flops_per_step(self) -> float | None:
        """Matrix-product FLOPs that the algorithm needs per environment step."""
        if self.env not in SIZES or "recurrent" in self.settings:
            return None
        s, (inputs, outputs) = self.settings, SIZES[self.env]

        def passes(first: int, last: int) -> tuple[int, int]:
            """Forward, and forward with backward; the first layer needs no input gradient."""
            layers = []
            for channels in s.get("channels", ()):  # one 3×3 layer over MinAtar's 10×10×4
                layers.append(2 * 100 * 36 * channels)
                first = 100 * channels
            layers += [2 * a * b for a, b in itertools.pairwise((first, *s["hidden"], last))]
            return sum(layers), 3 * sum(layers) - layers[0]

        actor, actor_learning = passes(inputs, outputs)
        if self.agent == "ppo":
            critic, critic_learning = passes(inputs, 1)
            return actor + critic + s["epochs"] * (actor_learning + critic_learning)
        if self.agent == "pqn":  # acting finds the values that the targets need
            return actor + s["epochs"] * actor_learning
        if self.agent == "sac":
            actor, actor_learning = passes(inputs, 2 * outputs)
            critic, critic_learning = passes(inputs + outputs, 1)
            per_sample = actor + 2 * critic + 2 * critic_learning + actor_learning + 4 * critic
            return actor + s["batch_size"] * per_sample / s["num_envs"]
        if self.agent == "dqn":  # one target pass, one learning pass
            return actor + s["batch_size"] * (actor + actor_learning) / s["num_envs"]
        if self.agent == "td3":
            critic, critic_learning = passes(inputs + outputs, 1)
            delayed = (actor_learning + 2 * critic) / s["policy_delay"]
            per_sample = actor + 2 * critic + 2 * critic_learning + delayed
            return actor + s["batch_size"] * per_sample / s["num_envs"]
        return None  # TRPO's line search takes a varying number of passes


_PPO = {"hidden": (64, 64), "learning_rate": 2.5e-4, "epochs": 4}
_W1 = _PPO | {"num_envs": 4, "rollout_steps": 128, "minibatches": 4}
_W2 = _PPO | {"num_envs": 256, "rollout_steps": 64, "minibatches": 16}
# rejax copies its replay in every step, so a larger one would slow it far more than us.
_REPLAY = {"activation": "relu", "replay_capacity": 10_000, "rollout_steps": 1, "warmup_steps": 0}
_W4 = _REPLAY | {
    "hidden": (256, 256),
    "num_envs": 1,
    "batch_size": 256,
    "policy_delay": 2,
    "learning_rate": 1e-3,
}
_W5 = _REPLAY | {
    "hidden": (64, 64),
    "num_envs": 10,
    "batch_size": 128,
    "target_period": 50,
    "learning_rate": 2.5e-4,
}
# sb3-contrib's defaults.
_W6 = {
    "hidden": (64, 64),
    "num_envs": 1,
    "rollout_steps": 2048,
    "epochs": 10,
    "minibatches": 16,
    "cg_iterations": 15,
    "learning_rate": 1e-3,
}
_LANDER = _PPO | {"num_envs": 16, "rollout_steps": 1024, "minibatches": 256}
_S1 = {name: value for name, value in _W4.items() if name != "policy_delay"}
_Q1 = _PPO | {"num_envs": 32, "rollout_steps": 32, "minibatches": 4}
_CONVOLUTIONAL = {
    "num_envs": 128,
    "rollout_steps": 32,
    "epochs": 2,
    "minibatches": 32,
    "channels": (16,),
    "hidden": (128,),
    "activation": "relu",
    "learning_rate": 5e-4,
}
# The LSTM reads the observation and feeds the head, which both libraries can do.
_L1 = _PPO | {"num_envs": 16, "rollout_steps": 32, "minibatches": 4, "hidden": ()}
_L1 |= {"recurrent": "lstm", "memory_size": 64}
_R1 = _PPO | {"num_envs": 4, "rollout_steps": 1024, "epochs": 2, "minibatches": 16}
_R1 |= {"activation": "relu", "gamma": 0.9, "normalize_obs": True}
_M1 = _PPO | {"num_envs": 64, "rollout_steps": 128, "minibatches": 8, "activation": "relu"}
_M1 |= {"learning_rate": 5e-3, "schedule": "linear"}
# RL Baselines3 Zoo's settings for Atari.
_A1 = {"num_envs": 8, "rollout_steps": 128, "epochs": 4, "minibatches": 4, "clip": 0.1}
_A1 |= {"learning_rate": 2.5e-4, "network": "nature", "shared_torso": True}
_T1 = {"num_envs": 32, "rollout_steps": 64, "epochs": 1, "minibatches": 4, "hidden": (32,)}
_T1 |= {"architecture": "board_armies", "channels": (16,)}
_P1 = _PPO | {"num_envs": 64, "rollout_steps": 32, "minibatches": 8, "normalize_obs": True}
_ALL = ("rejax", "sbx", "sb3")

WORKLOADS = {
    "W1": Workload("PPO, CartPole", "ppo", "CartPole-v1", 204_800, _W1, _ALL, host_steps=5_120),
    "W2": Workload(
        "PPO, Pendulum, 256 envs", "ppo", "Pendulum-v1", 393_216, _W2, _ALL, host_steps=32_768
    ),
    "W3": Workload("W1, 16 seeds", "ppo", "CartPole-v1", 30_720, _W1, ("rejax",), seeds=16),
    "W4": Workload("TD3, Pendulum", "td3", "Pendulum-v1", 400, _W4, _ALL, host_steps=200),
    "W5": Workload("DQN, CartPole", "dqn", "CartPole-v1", 100_000, _W5, _ALL, host_steps=5_000),
    "W6": Workload(
        "TRPO, Pendulum", "trpo", "Pendulum-v1", 102_400, _W6, ("sb3",), host_steps=4_096
    ),
    "R1": Workload("PPO, Pendulum, long rollouts", "ppo", "Pendulum-v1", 303_104, _R1, ("rejax",)),
    "M1": Workload("PPO, Breakout, dense", "ppo", BREAKOUT, 98_304, _M1, ("rejax",)),
    "M2": Workload("PPO, Breakout, convolutional", "ppo", BREAKOUT, 16_384, _CONVOLUTIONAL, ()),
    "S1": Workload("SAC, Pendulum", "sac", "Pendulum-v1", 300, _S1, ("rejax",)),
    "Q1": Workload("PQN, CartPole", "pqn", "CartPole-v1", 307_200, _Q1, ("rejax",)),
    "Q2": Workload(
        "PQN, Breakout, convolutional", "pqn", BREAKOUT, 24_576, _CONVOLUTIONAL, ("rejax",)
    ),
    "L1": Workload(
        "PPO with an LSTM, CartPole", "ppo", "CartPole-v1", 51_200, _L1, ("sb3",), host_steps=2_048
    ),
    "T1": Workload("PPO, territory", "ppo", "Territory-MazeDuel-v0", 16_384, _T1, ()),
    "P1": Workload("PPO, Brax's hopper", "ppo", "brax:hopper", 40_960, _P1, ()),
    "G1": Workload(
        "PPO, Gymnasium's LunarLander",
        "ppo",
        "gymnasium:LunarLander-v3",
        32_768,
        _LANDER,
        ("sb3",),
        host_steps=16_384,
    ),
    "A1": Workload(
        "PPO, Atari's Breakout",
        "ppo",
        "gymnasium:BreakoutNoFrameskip-v4",
        3_072,
        _A1,
        ("sb3",),
        host_steps=3_072,
    ),
}

_CAPTURED = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE,CONVOLUTION"
# Candidates for `xla_options.ACCELERATOR`. A name that starts with "jax_" is a setting of JAX.
ACCELERATOR_OPTIONS: dict[str, dict[str, Any]] = {
    "loops-in-graphs": {"xla_gpu_enable_command_buffer": _CAPTURED},
    "no-autotuning": {"xla_gpu_autotune_level": 0},
    "no-triton": {"xla_gpu_enable_triton_gemm": False},
    "deterministic": {"xla_gpu_exclude_nondeterministic_ops": True},
    "full-precision": {"jax_default_matmul_precision": "highest"},
}
