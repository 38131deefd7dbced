"""The workloads on rejax, with its evaluation during training switched off."""

import math
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import rejax
from protocol import Job, compile_clock, serve
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy


def create(kind: Any, env: str, steps: int, **settings: Any) -> Any:
    agent = kind.create(
        env=env.removeprefix("gymnax:").replace("brax:", "brax/"),
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **settings,
    )
    return agent.replace(eval_callback=lambda *_: ())


def ppo(env: str, steps: int, s: dict[str, Any]) -> Any:
    return create(
        rejax.PPO,
        env,
        steps,
        num_envs=s["num_envs"],
        num_steps=s["rollout_steps"],
        num_epochs=s["epochs"],
        num_minibatches=s["minibatches"],
        learning_rate=s["learning_rate"],
        max_grad_norm=0.5,
        gamma=s.get("gamma", 0.99),
        normalize_observations=s.get("normalize_obs", False),
        agent_kwargs={
            "activation": s.get("activation", "tanh"),
            "hidden_layer_sizes": tuple(s["hidden"]),
        },
    )


class ConvolutionalQ(DiscreteQNetwork):
    """rejax has no convolutions, so this is the network that a user of it would write."""

    channels: int = 16

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        x = self.activation(nn.Conv(self.channels, (3, 3))(obs)).reshape(len(obs), -1)
        for size in self.hidden_layer_sizes:
            x = self.activation(nn.Dense(size)(x))
        return nn.Dense(self.action_dim)(x)


def pqn(env: str, steps: int, s: dict[str, Any]) -> Any:
    agent = create(
        rejax.PQN,
        env,
        steps,
        num_envs=s["num_envs"],
        num_steps=s["rollout_steps"],
        num_epochs=s["epochs"],
        num_minibatches=s["minibatches"],
        learning_rate=s["learning_rate"],
        max_grad_norm=10.0,
    )
    if "channels" not in s:
        assert tuple(s["hidden"]) == (64, 64), "rejax's PQN has no other size"
        return agent
    network = EpsilonGreedyPolicy(ConvolutionalQ)(
        tuple(s["hidden"]), agent.agent.activation, agent.agent.action_dim, *s["channels"]
    )
    return agent.replace(agent=network)


def replay_settings(s: dict[str, Any]) -> dict[str, Any]:
    shared = {name: s[name] for name in ("num_envs", "batch_size", "learning_rate")}
    return shared | {"buffer_size": s["replay_capacity"], "fill_buffer": s["warmup_steps"]}


def td3(env: str, steps: int, s: dict[str, Any]) -> Any:
    agent = create(
        rejax.TD3, env, steps, **replay_settings(s), policy_delay=s["policy_delay"], polyak=0.995
    )
    # `create` ignores layer sizes.
    layers = {"hidden_layer_sizes": tuple(s["hidden"]), "activation": jax.nn.relu}
    return agent.replace(actor=agent.actor.clone(**layers), critic=agent.critic.clone(**layers))


def sac(env: str, steps: int, s: dict[str, Any]) -> Any:
    layers = tuple(s["hidden"])
    return create(
        rejax.SAC, env, steps, **replay_settings(s), hidden_layer_sizes=layers, polyak=0.995
    )


def dqn(env: str, steps: int, s: dict[str, Any]) -> Any:
    assert tuple(s["hidden"]) == (64, 64), "rejax's DQN has no other size"
    targets = {
        "target_update_freq": s["target_period"] * s["num_envs"],
        "polyak": 0.0,
        "ddqn": False,
    }
    return create(
        rejax.DQN,
        env,
        steps,
        **replay_settings(s),
        **targets,
        max_grad_norm=10.0,
        agent_kwargs={"activation": "relu"},
    )


def prepare(job: Job) -> Callable[[int], int]:
    agent = {"ppo": ppo, "pqn": pqn, "td3": td3, "sac": sac, "dqn": dqn}[job["agent"]](
        job["env"], job["steps"], job["settings"]
    )
    seeds = job["seeds"]
    concurrent = {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}
    options = concurrent if job["library"].endswith("-concurrent") else None
    train = jax.jit(agent.train if seeds == 1 else jax.vmap(agent.train), compiler_options=options)

    def run(seed: int) -> int:
        key = jax.random.PRNGKey(seed)
        state, _ = jax.block_until_ready(train(key if seeds == 1 else jax.random.split(key, seeds)))
        return sum(state.global_step.tolist()) if seeds > 1 else int(state.global_step)

    return run


def solve(job: Job) -> float:
    jax.config.update("jax_compilation_cache_dir", job["cache"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    # The settings that rejax's repository ships for CartPole.
    tuned = {"num_envs": 5, "rollout_steps": 100, "epochs": 5, "minibatches": 5}
    agent = ppo("CartPole-v1", 100_000, tuned | {"learning_rate": 7.5e-4, "hidden": (64, 64)})
    return trained_score(agent, job["seed"], 100)


def trained_score(agent: Any, seed: int, episodes: int) -> float:
    def train_and_score(key: jax.Array) -> jax.Array:
        state, _ = agent.train(key)

        def greedy(obs: jax.Array, key: jax.Array) -> jax.Array:
            pi = agent.actor.apply(state.actor_ts.params, obs[None], method="_action_dist")
            return jnp.squeeze(pi.mode())

        return rejax.evaluate.evaluate(greedy, key, agent.env, agent.env_params, episodes, 500)[
            1
        ].mean()

    return float(jax.jit(train_and_score)(jax.random.PRNGKey(seed)))


def scores(job: Job) -> list[float]:
    """With a rate that falls linearly, as ours does."""
    s = job["settings"]
    iterations = math.ceil(job["steps"] / (s["num_envs"] * s["rollout_steps"]))
    rate = optax.linear_schedule(s["learning_rate"], 0, iterations * s["epochs"] * s["minibatches"])
    agent = ppo(job["env"], job["steps"], s | {"learning_rate": rate})

    @jax.jit
    def train_and_score(key: jax.Array) -> jax.Array:
        act, limit = agent.make_act(agent.train(key)[0]), agent.env_params.max_steps_in_episode
        world = agent.env, agent.env_params
        return rejax.evaluate.evaluate(act, key, *world, job["episodes"], limit)[1].mean()

    found = []
    for seed in range(job["seeds"]):
        found.append(float(train_and_score(jax.random.PRNGKey(seed))))
        print(f"rejax, seed {seed}: {found[-1]:.1f}", flush=True)
    return found


def tune(job: Job) -> dict[str, float]:
    """As an Optuna objective is usually written: each trial makes its agent and jits it."""
    import optuna

    def objective(trial: Any) -> float:
        rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
        agent = ppo(job["env"], job["steps"], job["settings"] | {"learning_rate": rate}).replace(
            clip_eps=trial.suggest_float("clip", 0.1, 0.4),
            gae_lambda=trial.suggest_float("gae_lambda", 0.8, 1.0),
        )
        return trained_score(agent, trial.number, 20)

    compiling = compile_clock()
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, job["trials"])
    return {"best": study.best_value, "compiling": compiling()}


def greedy_policy(agent: Any, state: Any) -> Callable[[jax.Array, jax.Array], jax.Array]:
    def act(obs: jax.Array, key: jax.Array) -> jax.Array:
        if agent.normalize_observations:
            obs = agent.normalize_obs(state.obs_rms_state, obs)
        if isinstance(agent, rejax.PQN):
            return agent.agent.apply(state.q_ts.params, obs[None])[0].argmax()
        mode = agent.actor.apply(state.actor_ts.params, obs[None], method="_action_dist").mode()[0]
        return mode if agent.discrete else jnp.clip(mode, -1, 1)

    return act


def reach(job: Job) -> dict[str, float]:
    """Train in periods, each followed by greedy episodes, until they reach the target."""
    s = job["settings"]
    size = s["num_envs"] * s["num_steps"]
    if s.pop("linear", False):
        updates = job["steps"] // size * s["num_epochs"] * s["num_minibatches"]
        rate = s["learning_rate"]
        s["learning_rate"] = optax.linear_schedule(rate, rate / 50, updates)
    agent = create(getattr(rejax, job["agent"].upper()), job["env"], job["steps"], **s)
    world, limit = (agent.env, agent.env_params), agent.env_params.max_steps_in_episode

    @jax.jit
    def period(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        turns = job["every"] // size
        state = jax.lax.fori_loop(0, turns, lambda _, x: agent.train_iteration(x), state)
        act = greedy_policy(agent, state)
        return state, rejax.evaluate.evaluate(act, key, *world, job["episodes"], limit)[1].mean()

    key, score = jax.random.PRNGKey(job["seed"]), -math.inf
    # Weakly typed numbers in the first state would have the period compiled twice.
    state = jax.tree.map(lambda x: x.astype(x.dtype), jax.jit(agent.init_state)(key))
    if s.get("normalize_rewards"):  # whose statistics start as whole numbers
        state = state.replace(rew_rms_state=jax.tree.map(jnp.float32, state.rew_rms_state))
    while score < job["target"] and state.global_step < job["steps"]:
        state, score = period(state, jax.random.fold_in(key, state.global_step))
    return {"score": float(score), "steps": int(state.global_step), "ended": time.time()}


serve(prepare, solve=solve, scores=scores, tune=tune, reach=reach)
