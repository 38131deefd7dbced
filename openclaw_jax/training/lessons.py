"""Teaching a new run's policy to act as another, whose weights it cannot copy.

The teacher plays first. Then the pupil plays, and the teacher says what it would have done, so that
the pupil also learns to recover from its own mistakes (DAgger, Ross et al. 2011).
"""

import itertools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents import imitation
from openclaw_jax.core.construction import method_owner
from openclaw_jax.core.errors import MAX_SEED
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.core.pytree import count_bytes, select
from openclaw_jax.data.dataset import Dataset
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.python_env import External, PythonEnv
from openclaw_jax.execution import compiler
from openclaw_jax.training.evaluation import evaluate
from openclaw_jax.training.rollout import pieces, rollout

_ROUNDS, _GRADIENT_STEPS, _EPISODES = 3, 1000, 16
_MOST_STEPS, _MOST_BYTES = 8192, 2**27  # of the examples in one round


def imitated(agent: Any, pupil: Any, teacher: Policy, env: Env, data: Dataset | None) -> Policy:
    """`pupil`, after learning the teacher's greedy actions in `env`, or else on the data."""
    size = min(_MOST_STEPS, max(_MOST_BYTES // count_bytes(pupil.spec.zero_obs(1)), 256))
    # A teacher that plans, or that sees all agents at once, cannot judge a row of observations.
    can_advise = method_owner(type(teacher), "step_view") is Policy and not teacher.agent_shape
    optimizer = agent.make_optimizer().replace(method="adam", weight_decay=None, max_grad_norm=None)
    fit = jax.jit(lambda *arguments: imitation.fit(_GRADIENT_STEPS, *arguments))
    advise, rounds = jax.jit(lambda *arguments: _advice(*arguments)), []
    for number in range(_ROUNDS):
        is_pupils_turn = number > 0 and can_advise
        if data is not None and isinstance(env, External):
            played, first = data, len(data) * number // _ROUNDS
        else:
            player = pupil if is_pupils_turn else teacher
            played, first = _played(player, env, number, size, greedy=not is_pupils_turn), 0
        rows = (first + np.arange(size)) % len(played)
        steps = jax.tree.map(lambda x, rows=rows: x[rows], played.transitions)
        is_last = np.asarray(played.logged.is_last)[rows]
        starts: Any = np.append(True, is_last[:-1])
        wanted = advise(compiler.as_arrays(teacher), steps, starts) if can_advise else steps.action
        obs = {"observation": steps.obs} if agent.needs_world_state else steps.obs
        value = _returns(steps, is_last, agent.gamma)
        rounds.append(
            imitation.Examples(obs, steps.action_mask, starts, wanted, steps.action, value)
        )
        if not number:
            pupil = _with_moments(pupil, obs)
        padded = [*rounds, *rounds[-1:] * (_ROUNDS - len(rounds))]  # so that it compiles once
        examples = jax.tree.map(lambda *x: np.concatenate(x), *padded)
        count, key = np.int32(size * len(rounds)), jax.random.key(number)
        pupil = jax.device_get(fit(compiler.as_arrays(pupil), optimizer, examples, count, key))
    if not isinstance(env, External):
        _warn_if_worse(pupil, teacher, env)
    return pupil


def _played(policy: Policy, env: Env, number: int, size: int, greedy: bool) -> Dataset:
    """At least `size` steps, on episodes that no evaluation uses."""
    parts: list[Dataset] = []
    while sum(map(len, parts)) < size:
        words = np.array([1 + number, len(parts)], np.uint32)
        if isinstance(env, PythonEnv):
            played: Transition = rollout(policy, env, words, _EPISODES, greedy=greedy)  # type: ignore[arg-type]
        else:
            some = itertools.islice(pieces(policy, env, words, _EPISODES, greedy, False), 10)
            played = jax.tree.map(lambda *x: np.concatenate(x), *some)
        parts.append(Dataset.from_rollout(played, env))
    return Dataset.concatenate(parts)


def _advice(teacher: Policy, steps: Transition, starts: jax.Array) -> Any:
    """The teacher's greedy action in each of consecutive steps `[N]`."""
    initial = jax.tree.map(jnp.asarray, memory_for(teacher, 1))

    def step(memory: Any, now: tuple[Transition, jax.Array]) -> tuple[Any, Any]:
        row, first = jax.tree.map(lambda x: x[None], now)
        action, memory = teacher.step_batch(
            select(first, initial, memory), row.obs, row.action_mask, None
        )
        return teacher.with_reward(memory, row.reward), jax.tree.map(lambda x: x[0], action)

    return jax.lax.scan(step, initial, (steps, starts))[1]


def _returns(steps: Transition, is_last: np.ndarray, gamma: float) -> Any:
    """Discounted returns `[N]`. Where an episode is cut off, its last rewards go on for ever."""
    reward, found, later = np.asarray(steps.reward), np.zeros(len(is_last), np.float32), 0.0
    for row in reversed(range(len(reward))):
        if is_last[row] or row == len(reward) - 1:
            recent = reward[max(row - 9, 0) : row + 1].mean()
            later = 0.0 if steps.terminated[row] else recent / max(1 - gamma, 1e-3)
        found[row] = later = reward[row] + gamma * later
    return found


def _with_moments(pupil: Any, obs: Any) -> Any:
    """The policy with the moments of these observations. A central critic's own are left alone."""
    pairs = itertools.zip_longest(pupil.encoder.moments, jax.tree.leaves(obs))
    moments = tuple(
        own if own is None or x is None else own.update(jnp.asarray(x)) for own, x in pairs
    )
    return pupil.replace(encoder=pupil.encoder.replace(moments=moments))


def _warn_if_worse(pupil: Policy, teacher: Policy, env: Env) -> None:
    own, theirs = (evaluate(x, env, _EPISODES, seed=MAX_SEED)["return"] for x in (pupil, teacher))
    gap = theirs - own
    if gap.mean() > max(0.25 * abs(theirs.mean()), 3 * gap.std() / np.sqrt(len(gap))):
        warnings.warn(
            f"The policy to start from has other networks, so this agent imitates it. That gives a "
            f"return of {own.mean():.4g}, where the original has {theirs.mean():.4g}. A larger "
            "network, normalize_obs=True or memory may come closer.",
            stacklevel=6,
        )
