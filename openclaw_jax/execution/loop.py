"""The one training loop, as pure functions: collect `[T, B]` transitions, then update."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.agents.edits import learning_from
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core import draws, second_core
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.differentiation import needs_fixed_loops, with_reversible_loops
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.experience import Clock, Metrics, Rollout, Transition
from openclaw_jax.core.leaf_paths import same_types
from openclaw_jax.core.pytree import Memory, PyTree, strongly_typed
from openclaw_jax.core.record import Record, marked_field
from openclaw_jax.core.shards import over_shards
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import Env, call_hook, spec_of, with_changes
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.multi_agent import count_agents
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.envs.recorded import Recorded
from openclaw_jax.execution import lapack
from openclaw_jax.execution.report import Report, make_report, offline_report
from openclaw_jax.wrappers.base import layers, with_inner_states
from openclaw_jax.wrappers.several_agents import WorldState

MAX_ITERATIONS = 2**31 - 1


class TrainState(Record):
    """Everything that affects the rest of a run."""

    key: jax.Array  # [2] uint32: the run's key; each iteration adds its number to it
    clock: Clock
    agent: PyTree
    memory: Memory = marked_field(split_by="num_envs")
    episodes: Any = marked_field(split_by="num_envs")  # `Episodes`, or None in offline learning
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
    agent.check_online(None)
    check_new_runs([agent], Spec(env.observation_space, env.action_space))
    return start(agent, env, key, jnp.asarray(iterations_for(agent, steps), jnp.int32))


def start(agent: Agent, env: Env, key: jax.Array, horizon: jax.Array) -> TrainState:
    """`init`, with the horizon in iterations and possibly traced."""
    state = _first_state(agent, env, key, horizon)
    if not env.sees_rollouts:
        return state
    # Only a rollout shows which attributes the hook replaces. They start as they are.
    names = jax.eval_shape(lambda: _iterate(agent, env, state, None)[0].env_changes)
    unchanged = strongly_typed({name: getattr(env, name) for name in names})
    return state.replace(env_changes=unchanged | state.env_changes)


def _first_state(agent: Agent, env: Env, key: jax.Array, horizon: jax.Array) -> TrainState:
    copies = agent.num_envs
    agent, seen = paired(agent, env)
    spec = spec_of(seen)
    agent.check(spec)
    run_key, agent_key, hook_key, reset_key = draws.split(key, 4)
    clock = Clock(jnp.zeros((), jnp.int32), horizon)
    agent_state = agent.init_in(env, agent_key, spec)
    run_key = draws.bits(run_key, (2,))
    if isinstance(env, Recorded):
        return strongly_typed(
            TrainState(run_key, clock, agent.for_offline(agent_state), (), None, {})
        )
    changes = call_hook(env, hook_key, clock.iteration, agent.policy(agent_state))
    seen = paired(agent, with_changes(env, changes))[1]
    episodes = vectorized.start(seen, draws.split(reset_key, copies))
    state = TrainState(run_key, clock, agent_state, agent.init_memory(spec), episodes, changes)
    return strongly_typed(state)


def paired(agent: Agent, env: Env) -> tuple[Agent, Env]:
    """Both as the loop runs them."""
    agent.check_agent_count(count_agents(env) if env.agent_shape else None)
    if agent.needs_env_state and isinstance(env, PythonEnv) and not isinstance(env, Recorded):
        raise InputError(
            f"{type(agent).__name__} needs the environment's state, and this one runs in Python. "
            "Use an environment that is written in JAX."
        )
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
    if not isinstance(env, Recorded):
        return _iterate(agent, env, state, state.env_changes)
    assert env.logged is not None
    learned, diagnostics = agent.update_offline(
        state.agent, iteration_key(state), env.logged, state.clock
    )
    return _after_update(agent, state, learned), offline_report(diagnostics)


def _iterate(
    agent: Agent, env: Env, before: TrainState, earlier: dict[str, PyTree] | None
) -> tuple[TrainState, Report]:
    """Collect, learn, and call the hooks. They must keep the types of the `earlier` changes."""
    keys = _Keys.create(iteration_key(before), agent.rollout_steps, agent.num_envs)
    env, staggers = with_changes(env, before.env_changes), agent.staggers
    agent, seen = paired(agent, env)
    state, rollout, results, ended, states = _collect(agent, seen, before, keys, staggers)
    spec = Spec(seen.observation_space, env.action_space)
    state, report = learn(agent, spec, state, keys.update, rollout, results, ended)
    shown = (
        _for_hook(agent, before.agent, env, seen, rollout, states) if env.sees_rollouts else None
    )
    policy, iteration = agent.policy(state.agent), state.clock.iteration
    changes = call_hook(env, keys.hook, iteration, policy, earlier, ended.sum(), shown)
    return state.replace(env_changes=changes), report


def _for_hook(
    agent: Agent, own: PyTree, env: Env, seen: Env, rollout: Transition, states: dict[str, PyTree]
) -> Rollout:
    """What `env.after_rollout` gets of a rollout in `seen`, which has the agent's wrappers too."""
    with learning_from(own, rollout):
        shown = Rollout(**vars(rollout), advantage=agent.estimate_advantages(own, rollout))
    if env.agent_shape:
        shape = len(rollout.reward), -1, *env.agent_shape
        shown = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[2:]), shown)
    if agent.needs_world_state:
        shown = shown.replace(obs=shown.obs["observation"], next_obs=shown.next_obs["observation"])
    shown = shown.replace(**states)
    for layer in reversed(layers(seen)[len(layers(env)) :]):
        shown = with_inner_states(layer, shown)
    return shown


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
    report = make_report(spec, rollout, results, ended, diagnostics)
    return _after_update(agent, state, learned), report


def _after_update(agent: Agent, state: TrainState, learned: PyTree) -> TrainState:
    return state.replace(
        clock=state.clock.replace(iteration=state.clock.iteration + 1),
        agent=same_types(state.agent, learned, f"In {type(agent).__name__}.update, the state"),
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


def steps_in_halves(agent: Agent, env: Env) -> bool:
    """Whether two cores should each step half of the environments.

    They wait for each other at every step, and swap the states after each rollout. So both the
    batch and the rollout must be large.
    """
    copies = agent.num_envs
    is_large = copies >= 32 and agent.steps_per_iteration >= 512
    return bool(env.costly_step) and is_large and copies % (2 * count_agents(env)) == 0


def _collect(
    agent: Agent, env: Env, state: TrainState, keys: _Keys, staggers: bool
) -> tuple[TrainState, Transition, Metrics, jax.Array, dict[str, PyTree]]:
    """The state after a rollout; and for each step, the transitions, the episodes' results, where
    those are reported, and the environment's states if its hook wants them."""
    spec = Spec(env.observation_space, env.action_space, state.episodes.action_mask is not None)
    share, steps = second_core.Share.of(steps_in_halves(agent, env)), None
    if staggers:  # the count stops beyond the time limit, so that it cannot overflow
        iteration = jnp.minimum(state.clock.iteration, env.max_steps // agent.rollout_steps + 1)
        steps = iteration * agent.rollout_steps + jnp.arange(1, agent.rollout_steps + 1)

    def step(carry: tuple[vectorized.Episodes, PyTree], given: Any) -> tuple[Any, Any]:
        (before, memory), (act_key, env_keys, steps) = carry, given
        noise, view = agent.draw(act_key, spec), share.whole(before.view)
        if agent.needs_env_state:
            view = view.replace(state=share.whole(before.state), env=env)
        action, memory, extras = agent.act(state.agent, memory, noise, view, state.clock)
        step_keys, reset_keys = share.own(env_keys)
        episodes, transition = vectorized.step(env, step_keys, before, share.own(action))
        is_whole = None
        if staggers:
            lengths = vectorized.first_lengths(len(state.episodes.length), env.max_steps)
            transition, is_whole = vectorized.staggered(
                env, episodes, transition, steps, share.own(lengths)
            )
        results, ended = vectorized.results(env, episodes), vectorized.ended(env, transition)
        states = {"state": before.state, "next_state": episodes.state} if env.sees_rollouts else {}
        if env.costly_reset and not needs_fixed_loops():
            episodes = vectorized.restart_sparingly(env, episodes, ended, reset_keys)
        else:
            episodes = vectorized.restart(episodes, ended, vectorized.start(env, reset_keys))
        return over_shards((episodes, memory)), (extras, (transition, results, is_whole, states))

    first = share.own(state.episodes), state.memory
    (episodes, memory), (extras, kept) = jax.lax.scan(
        step, first, (keys.act, (keys.step, keys.reset), steps)
    )
    rollout, results, is_whole, states = share.whole(kept, axis=1)
    episodes, rollout = share.whole(episodes), rollout.replace(extras=extras)
    ended = vectorized.ended(env, rollout)
    ended = ended if is_whole is None else ended & is_whole
    return state.replace(episodes=episodes, memory=memory), rollout, results, ended, states
