"""Reinforcement learning in JAX: rollout and update compile into one XLA program.

Names are imported on first use, so importing the package is instant and starts nothing.
"""

from typing import TYPE_CHECKING

from openclaw_jax.core.lazy import exports

__version__ = "0.1.0"

if TYPE_CHECKING:
    from openclaw_jax.agents.a2c import A2C as A2C
    from openclaw_jax.agents.base import Agent as Agent
    from openclaw_jax.agents.dqn import DQN as DQN
    from openclaw_jax.agents.ppo import PPO as PPO
    from openclaw_jax.agents.td3 import TD3 as TD3
    from openclaw_jax.agents.trpo import TRPO as TRPO
    from openclaw_jax.core.config import configure as configure
    from openclaw_jax.core.errors import DivergedError as DivergedError
    from openclaw_jax.core.errors import InputError as InputError
    from openclaw_jax.core.errors import Interrupted as Interrupted
    from openclaw_jax.core.errors import PeerLostError as PeerLostError
    from openclaw_jax.core.policy import Policy as Policy
    from openclaw_jax.core.registry import make_env as make_env
    from openclaw_jax.core.registry import preset as preset
    from openclaw_jax.core.spaces import Box as Box
    from openclaw_jax.core.spaces import Discrete as Discrete
    from openclaw_jax.core.spaces import MultiDiscrete as MultiDiscrete
    from openclaw_jax.envs.adapters.brax import Brax as Brax
    from openclaw_jax.envs.adapters.gymnasium import Gymnasium as Gymnasium
    from openclaw_jax.envs.adapters.gymnax import Gymnax as Gymnax
    from openclaw_jax.envs.adapters.to_gymnasium import to_gymnasium as to_gymnasium
    from openclaw_jax.envs.base import Env as Env
    from openclaw_jax.envs.check import check_env as check_env
    from openclaw_jax.experiments.compare import compare as compare
    from openclaw_jax.experiments.project import Project as Project
    from openclaw_jax.experiments.sweep import sweep as sweep
    from openclaw_jax.experiments.tune import tune as tune
    from openclaw_jax.reporting.curves import plot as plot
    from openclaw_jax.reporting.loggers import CsvLogger as CsvLogger
    from openclaw_jax.reporting.loggers import JsonLinesLogger as JsonLinesLogger
    from openclaw_jax.reporting.loggers import TensorBoardLogger as TensorBoardLogger
    from openclaw_jax.reporting.replay import replay as replay
    from openclaw_jax.reporting.report import report as report
    from openclaw_jax.serving.predictor import load_policy as load_policy
    from openclaw_jax.training.evaluation import evaluate as evaluate
    from openclaw_jax.training.hosts import connect as connect
    from openclaw_jax.training.loop import advance as advance
    from openclaw_jax.training.loop import init as init
    from openclaw_jax.training.monitor import Callback as Callback
    from openclaw_jax.training.monitor import Monitor as Monitor
    from openclaw_jax.training.run import Run as Run
    from openclaw_jax.training.run import load as load
    from openclaw_jax.training.run import train as train
    from openclaw_jax.training.trainer import Trainer as Trainer
else:
    __all__, __getattr__, __dir__ = exports(
        __name__,
        {
            "agents.base": ["Agent"],
            "agents.a2c": ["A2C"],
            "agents.dqn": ["DQN"],
            "agents.ppo": ["PPO"],
            "agents.td3": ["TD3"],
            "agents.trpo": ["TRPO"],
            "core.config": ["configure"],
            "core.errors": ["DivergedError", "InputError", "Interrupted", "PeerLostError"],
            "core.policy": ["Policy"],
            "core.registry": ["make_env", "preset"],
            "core.spaces": ["Box", "Discrete", "MultiDiscrete"],
            "envs.base": ["Env"],
            "envs.check": ["check_env"],
            "experiments.compare": ["compare"],
            "experiments.sweep": ["sweep"],
            "reporting.curves": ["plot"],
            "envs.adapters.brax": ["Brax"],
            "envs.adapters.gymnasium": ["Gymnasium"],
            "envs.adapters.gymnax": ["Gymnax"],
            "envs.adapters.to_gymnasium": ["to_gymnasium"],
            "experiments.project": ["Project"],
            "experiments.tune": ["tune"],
            "reporting.loggers": ["CsvLogger", "JsonLinesLogger", "TensorBoardLogger"],
            "reporting.replay": ["replay"],
            "reporting.report": ["report"],
            "serving.predictor": ["load_policy"],
            "training.hosts": ["connect"],
            "training.monitor": ["Callback", "Monitor"],
            "training.trainer": ["Trainer"],
            "training.evaluation": ["evaluate"],
            "training.loop": ["advance", "init"],
            "training.run": ["Run", "load", "train"],
        },
    )
