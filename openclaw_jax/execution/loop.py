"""The one training loop, as pure functions: collect `[T, B]` transitions, then update."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.agents.edits import learning_from
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core import draws
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.differentiation import needs_fixed_loops, with_reversible_loops
from openclaw_jax.core.errors import whole_number
from openclaw_jax.core.experience import Clock, Metrics, Transition
from openclaw_jax.core.leaf_paths import same_types
from openclaw_jax.core.pytree import Memory, PyTree, strongly_typed
from openclaw_jax.core.record import Record, marked_field
from openclaw_jax.core.shards import over_shards
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import Env, call_hook, spec_of, with_changes
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.multi_agent import count_agents
from openclaw_jax.execution import lapack
from openclaw_jax.execution.report import Report, make_report
from openclaw_jax.wrappers.several_agents import WorldState

MAX_ITERATIONS = 2**31 - 1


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
    check_new_runs([agent], Spec(env.observation_space, env.action_space))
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
    env = agent.training_env(env)
    return agent, WorldState(env) if agent.needs_world_state else env


def advance(
    agent: Agent, env: Env, state: TrainState, iterations: int
) -> tuple[TrainState, Metrics]:
    """Run `iterations` iterations. It is pure: `jit` it with `iterations` static, or `vmap` it.

    `jax.grad` passes through it, to every float setting of the agent and the environment.

    Returns:
        The new state, and metrics of shape `[iterations]`: the agent's diagnostics; `reward`,
        the mean per step; `episodes`, how many ended; and their mean `return`, `length` and
        environment metrics, which are NaN where none ended. So is a diagnostic in an iteration
        that did not measure it, such as a loss during warm-up.
    """
    length = whole_number("iterations", iterations, low=0, example=10)

    def run(agent: Agent, env: Env, state: TrainState) -> tuple[TrainState, Report]:
        return lapack.call_in_blocks(
            lambda: jax.lax.scan(lambda state, _: iterate(agent, env, state), state, length=length)
        )

    if agent.idle_iterations or env.costly_reset:
        state, report = with_reversible_loops(run, agent, env, state)
    else:
        state, report = run(agent, env, state)
    means = {name: average.mean for name, average in (report.results | report.diagnostics).items()}
    return state, {"episodes": report.results["return"].count, **means}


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
    with learning_from(state.agent, rollout):
        learned, diagnostics = agent.update(state.agent, key, rollout, state.clock)
    state = state.replace(
        clock=state.clock.replace(iteration=state.clock.iteration + 1),
        agent=same_types(state.agent, learned, f"In {type(agent).__name__}.update, the state"),
    )
    return state, make_report(spec, rollout, results, ended, diagnostics)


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

    def step(carry: tuple[vectorized.Episodes, PyTree], drawn: Any) -> tuple[Any, Any]:
        (episodes, memory), (act_key, step_keys, reset_keys) = carry, drawn
        noise = agent.draw(act_key, spec)
        action, memory, extras = agent.act(state.agent, memory, noise, episodes.view, state.clock)
        episodes, transition = vectorized.step(env, step_keys, episodes, action)
        results, ended = vectorized.results(env, episodes), vectorized.ended(env, transition)
        if env.costly_reset and not needs_fixed_loops():
            episodes = vectorized.restart_sparingly(env, episodes, ended, reset_keys)
        else:
            episodes = vectorized.restart(episodes, ended, vectorized.start(env, reset_keys))
        return over_shards((episodes, memory)), (transition.replace(extras=extras), results)

    (episodes, memory), (rollout, results) = jax.lax.scan(
        step, (state.episodes, state.memory), (keys.act, keys.step, keys.reset)
    )
    return episodes, memory, rollout, results
