"""The one training loop, as pure functions: collect `[T, B]` transitions, then update."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core import draws
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.experience import RESERVED, Average, Clock, Diagnostics, Metrics, Transition
from openclaw_jax.core.leaf_paths import same_types
from openclaw_jax.core.pytree import Memory, PyTree, count_numbers, strongly_typed
from openclaw_jax.core.record import Record, marked_field
from openclaw_jax.core.shards import over_shards
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import Env, call_hook, spec_of, with_changes
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.multi_agent import count_agents
from openclaw_jax.wrappers.several_agents import WorldState

EMPTY_MASKS = "empty_masks"
MAX_ITERATIONS = 2**31 - 1
# Starting states for a whole rollout are made at once if they fit in this many numbers.
_FRESH_AT_ONCE = 2**21


class TrainState(Record):
    """Everything that affects the rest of a run."""

    key: jax.Array  # [2] uint32: the run's key; each iteration adds its number to it
    clock: Clock
    agent: PyTree
    memory: Memory = marked_field(split_by="num_envs")
    episodes: vectorized.Episodes = marked_field(split_by="num_envs")
    env_changes: dict[str, PyTree]  # the attributes that `Env.between_iterations` replaces


def iterations_for(agent: Agent, steps: Any, name: str = "steps") -> int:
    """The number of whole iterations that cover `steps` environment steps."""
    size = agent.steps_per_iteration
    return ceil_div(whole_number(name, steps, high=MAX_ITERATIONS * size, example=100_000), size)


def init(agent: Agent, env: Env, key: jax.Array, *, steps: int) -> TrainState:
    """The state before training. It is pure: `jit` it with `steps` static, or `vmap` it.

    Args:
        agent: The agent's settings.
        env: The environment.
        key: Decides the whole run. `train(seed=s)` uses `jax.random.key(s)`.
        steps: The budget in environment steps, over which schedules run.
    """
    check_agent(agent)
    check_declarations(env)
    return start(agent, env, key, jnp.asarray(iterations_for(agent, steps), jnp.int32))


def start(agent: Agent, env: Env, key: jax.Array, horizon: jax.Array) -> TrainState:
    """`init`, with the horizon in iterations and possibly traced."""
    copies = agent.num_envs
    agent, seen = paired(agent, env)
    spec = spec_of(seen)
    agent.check(spec)
    run_key, agent_key, hook_key, reset_key = draws.split(key, 4)
    clock = Clock(jnp.zeros((), jnp.int32), horizon)
    agent_state = agent.init_in(env, agent_key, spec)
    changes = call_hook(env, hook_key, clock.iteration, agent.policy(agent_state))
    seen = paired(agent, with_changes(env, changes))[1]
    episodes = vectorized.start(seen, draws.split(reset_key, copies))
    run_key = draws.bits(run_key, (2,))
    return strongly_typed(
        TrainState(run_key, clock, agent_state, agent.init_memory(spec), episodes, changes)
    )


def paired(agent: Agent, env: Env) -> tuple[Agent, Env]:
    """Both as the loop runs them."""
    agent.check_agent_count(count_agents(env) if env.agent_shape else None)
    if not env.agent_shape:
        return agent, agent.training_env(env)
    agent = agent.with_rows_for(count_agents(env))
    return agent, WorldState(env) if agent.needs_world_state else env


def advance(
    agent: Agent, env: Env, state: TrainState, iterations: int
) -> tuple[TrainState, Metrics]:
    """Run `iterations` iterations. It is pure: `jit` it with `iterations` static, or `vmap` it.

    Returns:
        The new state, and metrics of shape `[iterations]`: the agent's diagnostics; `reward`,
        the mean per step; `episodes`, how many ended; and their mean `return`, `length` and
        environment metrics, which are NaN where none ended. So is a diagnostic in an iteration
        that did not measure it, such as a loss during warm-up.
    """
    length = whole_number("iterations", iterations, low=0, example=10)
    state, report = jax.lax.scan(lambda state, _: iterate(agent, env, state), state, length=length)
    means = {name: average.mean for name, average in (report.results | report.diagnostics).items()}
    return state, {"episodes": report.results["return"].count, **means}


class Report(Record):
    """What happened in one iteration; every leaf is a float32 scalar."""

    results: dict[str, Average]  # of the episodes that ended
    diagnostics: dict[str, Average]  # the reward per step, and the agent's own
    bad_obs: jax.Array  # how many observations held NaN or infinity


def iterate(agent: Agent, env: Env, state: TrainState) -> tuple[TrainState, Report]:
    """One iteration. Its keys depend on its number alone, not on how iterations are grouped."""
    keys = _Keys.create(iteration_key(state), agent.rollout_steps, agent.num_envs)
    env = with_changes(env, state.env_changes)
    agent, seen = paired(agent, env)
    episodes, memory, rollout, results = _collect(agent, seen, state, keys)
    state = state.replace(episodes=episodes, memory=memory)
    spec, ended = Spec(seen.observation_space, env.action_space), vectorized.ended(env, rollout)
    state, report = learn(agent, spec, state, keys.update, rollout, results, ended)
    policy, count = agent.policy(state.agent), ended.sum()
    changes = call_hook(env, keys.hook, state.clock.iteration, policy, state.env_changes, count)
    return state.replace(env_changes=changes), report


def iteration_key(state: TrainState) -> jax.Array:
    """The key from which all of the next iteration's keys derive."""
    number = state.clock.iteration.astype(jnp.uint32)
    return draws.as_keys(state.key + number * jnp.arange(2, dtype=jnp.uint32))


def learn(
    agent: Agent,
    spec: Spec,
    state: TrainState,
    key: jax.Array,
    rollout: Transition,
    results: Metrics,
    ended: jax.Array,
) -> tuple[TrainState, Report]:
    """The second half of an iteration: update the agent from a rollout, wherever that was made.

    `results` count where an episode `ended`. Both are `[T, B]`.
    """
    learned, diagnostics = agent.update(state.agent, key, rollout, state.clock)
    state = state.replace(
        clock=state.clock.replace(iteration=state.clock.iteration + 1),
        agent=same_types(state.agent, learned, f"In {type(agent).__name__}.update, the state"),
    )
    if rollout.action_mask is not None:
        diagnostics = {**diagnostics, EMPTY_MASKS: _count_empty(rollout, spec)}
    return state, _report(rollout, results, ended, diagnostics)


def _count_empty(rollout: Transition, spec: Spec) -> jax.Array:
    """In how many steps some choice had no legal option."""
    assert rollout.action_mask is not None
    heads = jnp.split(rollout.action_mask, np.cumsum(choice_sizes(spec.action_space))[:-1], axis=-1)
    return (~jnp.stack([head.any(-1) for head in heads]).all(0)).sum(where=rollout.active)


def _report(
    rollout: Transition, results: Metrics, ended: jax.Array, diagnostics: Diagnostics
) -> Report:
    if clash := sorted({*results, *RESERVED} & set(diagnostics)):
        raise InputError(
            f"{clash[0]!r} names both one of the run's metrics and a diagnostic of the agent. "
            f"Call the diagnostic 'my_{clash[0]}'."
        )
    size = rollout.reward.size
    # NaN and infinity survive a product, which is much quicker than a look at each number. Its
    # weights are so small that finite numbers cannot overflow.
    floats = [x for x in jax.tree.leaves(rollout.next_obs) if jnp.issubdtype(x.dtype, jnp.floating)]
    rows = [x.reshape(size, -1).astype(jnp.float32) for x in floats]
    obs_sums = sum((x @ jnp.full(x.shape[1], 2.0**-32) for x in rows), jnp.zeros(size))
    columns = [jnp.where(ended, x, 0) for x in (ended, *results.values())]
    columns += [x.reshape(ended.size, -1).sum(1) for x in (rollout.reward, ~jnp.isfinite(obs_sums))]
    sums = jnp.stack([x.ravel() for x in columns], dtype=jnp.float32).sum(1)
    count, *totals, reward, bad_obs = sums
    return Report(
        results={name: Average(total, count) for name, total in zip(results, totals, strict=True)},
        diagnostics={k: Average.of(v) for k, v in {"reward": reward / size, **diagnostics}.items()},
        bad_obs=bad_obs,
    )


class _Keys(Record):
    """All keys of one iteration."""

    act: jax.Array  # [T]
    step: jax.Array  # [T, B]
    reset: jax.Array  # [T, B]
    update: jax.Array
    hook: jax.Array

    @classmethod
    def create(cls, key: jax.Array, steps: int, envs: int) -> "_Keys":
        keys = draws.split(key, 2 + steps * (1 + 2 * envs))
        rows = keys[2:].reshape(steps, -1)
        return cls(rows[:, 0], rows[:, 1 : 1 + envs], rows[:, 1 + envs :], keys[0], keys[1])


def _collect(
    agent: Agent, env: Env, state: TrainState, keys: _Keys
) -> tuple[vectorized.Episodes, PyTree, Transition, Metrics]:
    spec = Spec(env.observation_space, env.action_space, state.episodes.action_mask is not None)
    # Random numbers cost far less in one large draw than in a small one per step.
    noise = jax.vmap(lambda key: agent.draw(key, spec))(keys.act)
    fresh: Any = keys.reset
    few = count_numbers(state.episodes) * agent.rollout_steps <= _FRESH_AT_ONCE
    at_once = few and not env.costly_reset
    if at_once:
        fresh = jax.vmap(lambda keys: vectorized.start(env, keys))(fresh)

    def step(carry: tuple[vectorized.Episodes, PyTree], drawn: Any) -> tuple[Any, Any]:
        (episodes, memory), (noise, keys, fresh) = carry, drawn
        action, memory, extras = agent.act(state.agent, memory, noise, episodes.view, state.clock)
        episodes, transition = vectorized.step(env, keys, episodes, action)
        results, ended = vectorized.results(env, episodes), vectorized.ended(env, transition)
        if env.costly_reset:
            episodes = vectorized.restart_sparingly(env, episodes, ended, fresh)
        else:
            fresh = fresh if at_once else vectorized.start(env, fresh)
            episodes = vectorized.restart(episodes, ended, fresh)
        return over_shards((episodes, memory)), (transition.replace(extras=extras), results)

    (episodes, memory), (rollout, results) = jax.lax.scan(
        step, (state.episodes, state.memory), (noise, keys.step, fresh)
    )
    return episodes, memory, rollout, results
