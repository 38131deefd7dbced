"""The workloads on Stable-Baselines3, and on SBX, which has the same interface."""

import importlib
import time
from collections.abc import Callable
from typing import Any

from protocol import Job, predictions, serve
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, sync_envs_normalization


def copies(name: str, count: int, seed: int | None = None) -> Any:
    """Without a render mode, as in the Zoo. With one, a lander also simulates its exhaust."""
    return make_vec_env(name, count, seed=seed, env_kwargs={"render_mode": None})


def create(job: Job, agent: str, env: str, num_envs: int, **settings: Any) -> Any:
    recurrent = "lstm_hidden_size" in settings.get("policy_kwargs", {})
    module = "sb3_contrib" if recurrent or agent == "trpo" else "stable_baselines3"
    library = importlib.import_module("sbx" if job["library"] == "sbx" else module)
    kind = library.RecurrentPPO if recurrent else getattr(library, agent.upper())
    seed = job.get("seed", 0)
    name = env.removeprefix("gymnasium:")
    if "NoFrameskip" in name:
        importlib.import_module("ale_py")  # which registers the games
        games = VecFrameStack(make_atari_env(name, num_envs, seed=seed), 4)
        return kind("CnnPolicy", games, seed=seed, **settings)
    policy = "MlpLstmPolicy" if recurrent else "MlpPolicy"
    return kind(policy, copies(name, num_envs, seed), seed=seed, **settings)


def translate(agent: str, s: dict[str, Any]) -> dict[str, Any]:
    settings = {
        "learning_rate": s["learning_rate"],
        "policy_kwargs": {"net_arch": list(s.get("hidden", ()))},
    }
    if "recurrent" in s:
        settings["policy_kwargs"]["lstm_hidden_size"] = s["memory_size"]
    if agent in ("ppo", "trpo"):
        settings |= {
            "n_steps": s["rollout_steps"],
            "batch_size": s["num_envs"] * s["rollout_steps"] // s["minibatches"],
        }
    else:
        settings |= {"buffer_size": s["replay_capacity"], "batch_size": s["batch_size"]}
        settings |= {"learning_starts": s["warmup_steps"], "train_freq": 1, "gradient_steps": 1}
    match agent:
        case "ppo":
            clip = s.get("clip", 0.2)
            return settings | {"n_epochs": s["epochs"], "ent_coef": 0.01, "clip_range": clip}
        case "trpo":
            return settings | {"n_critic_updates": s["epochs"], "cg_max_steps": s["cg_iterations"]}
        case "td3":
            return settings | {"policy_delay": s["policy_delay"]}
    return settings | {"target_update_interval": s["target_period"] * s["num_envs"]}


def prepare(job: Job) -> Callable[[int], int]:
    s = job["settings"]
    model = create(job, job["agent"], job["env"], s["num_envs"], **translate(job["agent"], s))
    if job["task"] == "predict":
        return predictions(lambda obs: model.predict(obs, deterministic=True))

    def run(seed: int) -> int:
        before = model.num_timesteps
        model.learn(job["host_steps"], reset_num_timesteps=False)
        return model.num_timesteps - before

    return run


def solve(job: Job) -> float:
    if job["library"] == "sbx":
        import jax

        jax.config.update("jax_compilation_cache_dir", job["cache"])
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    # RL Baselines3 Zoo's settings for CartPole.
    tuned = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    falling = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    model = create(job, "ppo", "CartPole-v1", 8, **tuned, **falling).learn(100_000)
    return float(evaluate_policy(model, copies("CartPole-v1", 100), 100)[0])


def reach(job: Job) -> dict[str, float]:
    """Train in periods, each followed by greedy episodes, until they reach the target."""
    s, name = job["settings"], job["env"].removeprefix("gymnasium:")
    is_normalized, is_linear, rate = s.pop("normalize"), s.pop("linear"), s.pop("learning_rate")
    steps = 0

    def learning_rate(_: float) -> float:
        return rate * max(0.02, 1 - is_linear * steps / job["steps"])

    model = create(job, job["agent"], name, s.pop("n_envs"), learning_rate=learning_rate, **s)
    judged, score = copies(name, job["episodes"]), -float("inf")
    if is_normalized:
        model.set_env(VecNormalize(model.get_env(), gamma=s["gamma"]))
        judged = VecNormalize(judged, training=False, norm_reward=False)
    while score < job["target"] and steps < job["steps"]:
        steps = model.learn(job["every"], reset_num_timesteps=False).num_timesteps
        if is_normalized:
            sync_envs_normalization(model.get_env(), judged)
        score = float(evaluate_policy(model, judged, job["episodes"])[0])
    return {"score": score, "steps": steps, "ended": time.time()}


serve(prepare, solve=solve, reach=reach)
