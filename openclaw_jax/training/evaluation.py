"""The scores of whole episodes under a fixed policy."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import MAX_SEED, checked_episodes, checked_seed
from openclaw_jax.core.experience import Metrics
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import select, zeros_like
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import Env, has_hook
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler, debugging, playing
from openclaw_jax.execution.playing import compiled_play
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.training.fitting import check_policy, fitted
from openclaw_jax.training.host_evaluation import play_on_host

_MAX_BATCH = {"cpu": 256}  # elsewhere 4,096
_FIRST_STEPS, _CALL_SECONDS = 32, 0.25


def evaluate(
    policy: Policy,
    env: Env,
    episodes: int = 100,
    *,
    seed: int = 0,
    greedy: bool = True,
    device: str | compiler.Device | None = None,
) -> dict[str, np.ndarray]:
    """Play whole episodes: `return`, `length` and the environment's metrics, each `[episodes]`.

    The environment's randomness in episode i depends on `seed` and i alone, so two policies
    evaluated with one seed meet the same starts. It is independent of any training seed.

    Args:
        policy: A run, or what `load_policy` gives: it gets those wrappers of its training that
            `env` lacks. Of a run with a monitor, the best checkpoint plays. Any other `Policy`,
            such as `run.policy`, plays as it is.
        env: Any environment like the one of training, bare or wrapped. Its hook is not called.
        episodes: How many, up to 10 million.
        seed: Decides the episodes.
        greedy: Whether to take the likeliest action, or to sample.
        device: As in `train`.
    """
    episodes = checked_episodes(episodes)
    seed, greedy = checked_seed(seed), bool(greedy)
    check_declarations(env)
    policy, env = fitted(policy, env)
    check_policy(policy, env)
    target = compiler.find_devices(device)[0]
    if isinstance(env, PythonEnv):
        steps = play_on_host(jax.device_put(policy, target), env, episodes, seed, greedy)
        return _joined(list({step.first: step.results for step in steps}.values()), episodes)
    size, play = _program(policy, env, episodes, seed, greedy, target)

    def play_batch(first: int) -> Metrics:
        """Play a batch in short calls, so that Ctrl-C is noticed between them."""
        now, steps = None, _FIRST_STEPS
        while True:
            began = time.perf_counter()
            now, results = play(first, now, steps)
            if np.asarray(now.done).all():
                return jax.device_get(results)
            steps = int(np.clip(steps * _CALL_SECONDS / (time.perf_counter() - began), 1, 2**24))

    return _joined([play_batch(first) for first in range(0, episodes, size)], episodes)


def compile_ahead(agent: Agent, env: Env, episodes: int, device: compiler.Device) -> None:
    """Begin to compile the evaluation of a run that does not exist yet, beside other work.

    That is left out where the environment has no program, or is not known until a hook has run.
    """
    if not isinstance(env, PythonEnv) and not has_hook(env) and not debugging.is_on():
        types = jax.eval_shape(lambda own: agent.policy(own), state_types(agent, env).agent)
        _program(zeros_like(types), env, episodes, 0, True, device)


def _program(
    policy: Policy, env: Env, episodes: int, seed: int, greedy: bool, device: compiler.Device
) -> tuple[int, Callable[..., tuple[playing.Playing, Metrics]]]:
    """How many episodes are played at once, and the function that plays them."""
    size = min(1 << (episodes - 1).bit_length(), _MAX_BATCH.get(device.platform, 4096))
    words = np.array([0, seed], np.uint32)
    return size, compiled_play(_play, policy, env, words, size, episodes, greedy, device)


def _joined(batches: list[Any], episodes: int) -> dict[str, np.ndarray]:
    names = dict.fromkeys(["return", "length", *batches[0]])
    return {name: np.concatenate([x[name] for x in batches])[:episodes] for name in names}


def mean_score(policy: Policy, env: Env, episodes: int, **options: Any) -> float:
    """The mean of the environment's score. `options` go to `evaluate`."""
    return float(evaluate(policy, env, episodes, **options)[env.score].mean(dtype=float))


def held_out_score(run: Any, episodes: int, device: str | compiler.Device | None) -> float:
    """A run's mean score on episodes that are kept for choosing between policies."""
    return mean_score(run.policy, run.scoring_env, episodes, seed=MAX_SEED, device=device)


def _play(
    size: int,
    greedy: bool,
    shared: playing.Shared,
    first: jax.Array,
    now: playing.Playing,
    steps: jax.Array,
) -> tuple[playing.Playing, Metrics]:
    """Play on for at most `steps` steps, keeping only the results. At time 0, start first."""
    until = now.time + steps
    now = jax.lax.while_loop(
        lambda now: (now.time < until) & ~now.done.all(),
        lambda now: playing.step(shared, first, now, greedy)[0],
        select(now.time == 0, playing.start(size, shared, first), now),
    )
    return now, vectorized.results(shared[1], now.episodes)
