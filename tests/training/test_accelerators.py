"""What an accelerator needs, as far as a CPU can check it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Probe, assert_close, assert_identical, small_ppo

import openclaw_jax as oc
from openclaw_jax.core.errors import PeerLostError
from openclaw_jax.envs import vectorized
from openclaw_jax.execution import compiler, hosts, programs, unrolling
from openclaw_jax.execution.layout import Layout
from openclaw_jax.territory.game import grid

KEY = jax.random.key(0)
ENV = Probe(stakes=1.0, clock=1.0)


def as_on_an_accelerator(monkeypatch):
    def on_cuda(*arguments, default, cpu, cuda=None):
        return (cuda or default)(*arguments)

    jax.clear_caches()
    monkeypatch.setattr(jax.lax, "platform_dependent", on_cuda)


@pytest.mark.parametrize(
    ("name", "env"),
    [
        *((name, "Pendulum-v1") for name in ("ppo", "trpo", "a2c", "td3", "sac")),
        ("dqn", "CartPole-v1"),
        pytest.param("sac", "ArmReach-v0", marks=pytest.mark.slow),
        pytest.param("flashsac", "Pendulum-v1", marks=pytest.mark.slow),
        ("pqn", "CartPole-v1"),
        ("td3", "Traffic-v0"),
        ("ppo", "Alignment-v1"),
        ("ppo", "Territory-MazeDuel-v0"),
        pytest.param("recommender", "Recommend-v0", marks=pytest.mark.slow),
        ("belief_recommender", "Recommend-v1"),
    ],
)
def test_training_lowers_for_accelerators_with_few_loops_of_unknown_length(name, env):
    agent, steps = oc.preset(name, "gpu" if name == "flashsac" else env)
    agent = agent.replace(prioritized=True) if name == "dqn" else agent

    def train(agent, env, key):
        state, metrics = oc.advance(agent, env, oc.init(agent, env, key, steps=steps), 2)
        return jax.tree.leaves(state), metrics

    pair = compiler.as_arrays((agent, oc.make_env(env)))
    program = jax.jit(compiler.on_leaves(lambda pair, key: train(*pair, key), pair))
    arguments = jax.tree.leaves(pair), KEY
    text = jax.export.export(program, platforms=("cuda", "tpu"))(*arguments).mlir_module()
    assert "callback" not in text
    assert "lapack" not in text
    found = programs.equations(program.trace(*arguments).jaxpr, "cuda")
    entered = sum(times for equation, times in found if equation.primitive.name == "while")
    # Faulty maps are drawn again: at the start and after each of the two iterations.
    # Costly resets go in blocks, at each step.
    resets = 2 * agent.rollout_steps * agent.training_env(oc.make_env(env)).costly_reset
    assert entered == (3 if "Territory" in env else 0) + resets


@pytest.mark.parametrize("count", [1, 16, 50])
def test_resets_in_blocks_make_only_what_is_needed_and_the_same(count, monkeypatch):
    made = []

    class Noted(oc.Env):
        observation_space, action_space, max_steps = oc.Box(0.0, 1.0, (1,)), oc.Discrete(2), 9

        def reset(self, key):
            jax.debug.callback(made.append, value := jax.random.uniform(key, (1,)))
            return {"value": value, "key": key}, value

    env, keys = Noted(), jax.random.split(KEY, (2, count))
    old, fresh = (vectorized.start(env, own) for own in keys)
    done = np.random.default_rng(0).uniform(size=(4, count)) < np.c_[[0, 0.1, 0.5, 1]]
    expected = jax.vmap(lambda done: vectorized.restart(old, done, fresh))(done)
    as_on_an_accelerator(monkeypatch)
    restart = jax.jit(lambda done: vectorized.restart_sparingly(env, old, done, keys[1]))
    assert_identical(jax.vmap(restart)(done), expected)  # as under a sweep
    for row, block in zip(done, [-(-count // 16)] * 4, strict=True):
        jax.effects_barrier()
        made.clear()
        jax.block_until_ready(restart(row))
        jax.effects_barrier()
        assert row.sum() <= len(made) < row.sum() + block


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (oc.DQN(hidden=(4,), num_envs=4, warmup_steps=8, batch_size=4, prioritized=True), ENV),
        (oc.TRPO(hidden=(4,), num_envs=4, rollout_steps=8, minibatches=2, max_kl=2.0), ENV),
    ],
    ids=["warm-up", "line-search"],
)
def test_fixed_loops_learn_the_same(agent, env, monkeypatch):
    def trained():
        return jax.jit(lambda: oc.advance(agent, env, oc.init(agent, env, KEY, steps=999), 4))()

    on_cpu = trained()
    as_on_an_accelerator(monkeypatch)
    assert_close(trained(), on_cpu)


@pytest.mark.slow
def test_the_recommender_sees_the_same_with_all_rows_at_once_and_resets_in_blocks(monkeypatch):
    env = oc.make_env("Recommend-v0")

    class Watcher(oc.Agent):
        num_envs: int = 4
        rollout_steps: int = 16

        def init(self, key, spec):
            return Still(spec)

        def act(self, state, memory, noise, view, clock):
            return jnp.zeros((4, *env.action_space.shape)), memory, ()

        def update(self, state, key, rollout, clock):
            return state, {name: rollout.obs[name].mean() for name in ("summary", "local")}

        def policy(self, state):
            return state

    class Still(oc.Policy):
        pass

    def seen():
        agent = Watcher()
        return jax.jit(lambda: oc.advance(agent, env, oc.init(agent, env, KEY, steps=64), 1))()

    on_cpu = seen()
    assert on_cpu[1]["episodes"] >= 4
    as_on_an_accelerator(monkeypatch)
    assert_close(seen(), on_cpu, 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("size", [5, 9, 10])
def test_a_fixed_search_reaches_the_end_of_a_winding_way(size, monkeypatch):
    passable = np.ones((size, size), bool)
    passable[1::4, :-1] = passable[3::4, 1:] = False
    start = grid.pack(np.arange(size**2).reshape(size, size) == 0)
    on_cpu = grid.search(start, grid.pack(passable), (3, grid.ANY_DISTANCE))
    as_on_an_accelerator(monkeypatch)
    assert_identical(grid.search(start, grid.pack(passable), (3, grid.ANY_DISTANCE)), on_cpu)
    np.testing.assert_array_equal(grid.unpack(on_cpu[1][1]), passable)


def test_a_large_batch_starts_at_once_and_fetches_only_its_filled_rows(monkeypatch):
    fetched, views = [], Layout.views

    def counting(layout, tree):
        fetched.append(jax.tree.leaves(tree))
        return views(layout, tree)

    grid = {"learning_rate": [1e-3, 1e-2]}
    few = oc.sweep(small_ppo(), ENV, 5 * 32, seeds=[0, 19], grid=grid)
    monkeypatch.setattr(Layout, "views", counting)
    many = oc.sweep(small_ppo(), ENV, 5 * 32, seeds=20, grid=grid, runs_at_once=40)
    for one, other in zip(few, (many[i] for i in (0, 19, 20, 39)), strict=True):
        assert_close((one.state, one.metrics), (other.state, other.metrics))
    start, first_log, *later = fetched
    assert {x.shape[:1] for x in start} == {(40,), ()}
    assert [x.shape[:2] for x in first_log] == [(40, 1)]
    logs = [parts for parts in later if len(parts) < len(start)]
    assert 4 <= sum(x.shape[1] for parts in logs for x in parts) < 8


@pytest.mark.slow
def test_a_program_that_is_too_large_to_compile_is_tried_with_fewer_runs(monkeypatch, own_programs):
    compile_traced, tried = compiler.compile_traced, []

    def on_a_small_tpu(*arguments, placement, **options):
        tried.append(placement.runs)
        if placement.runs > room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in hbm.")
        return compile_traced(*arguments, placement=placement, **options)

    monkeypatch.setattr(compiler, "compile_traced", on_a_small_tpu)
    env, room = oc.make_env("CartPole-v1"), 2
    assert [run.steps for run in oc.sweep(small_ppo(hidden=(3,)), env, 32, seeds=8)] == [32] * 8
    assert tried == [8, 4, 2]
    room = 0
    with pytest.raises(oc.InputError, match="does not fit on the device"):
        oc.train(small_ppo(hidden=(5,)), env, 32)


@pytest.mark.parametrize(
    ("message", "raised"),
    [
        ("NCCL operation ncclAllReduce failed: remote process exited", PeerLostError),
        ("Gloo all-reduce failed: Connection closed by peer", PeerLostError),
        (
            "NCCL operation ncclCommInitRank failed: unhandled cuda error",
            jax.errors.JaxRuntimeError,
        ),
    ],
)
def test_only_a_lost_host_is_called_one_and_the_cause_is_kept(message, raised):
    layout = type("AcrossHosts", (), {"across_hosts": True})
    with pytest.raises(raised, match=message), hosts.noticing_lost_peers(layout):
        raise jax.errors.JaxRuntimeError(message)


def test_short_innermost_loops_are_unrolled_by_a_divisor_of_their_length():
    def loop(length, body=jnp.sin, **options):
        return lambda x: jax.lax.scan(lambda x, _: (body(x), x), x, None, length, **options)[0]

    def long_body(x):
        for _ in range(150):
            x = jnp.sin(x)
        return x

    def program(x):
        loops = loop(64), loop(18), loop(17), loop(8, long_body), loop(8, unroll=4)
        return [own(x) for own in (*loops, jax.jit(loop(6, loop(5))))]

    jaxpr = unrolling.unrolled(jax.make_jaxpr(program)(1.0))
    scans = [x.params for x, _ in programs.equations(jaxpr) if x.primitive.name == "scan"]
    expected = [(64, 16), (18, 9), (17, 1), (8, 2), (8, 4), (6, 1), (5, 5)]
    assert [(x["length"], x["unroll"]) for x in scans] == expected
    np.testing.assert_allclose(jax.extend.core.jaxpr_as_fun(jaxpr)(1.0), program(1.0), 1e-6)


@pytest.mark.slow
def test_an_unrolled_sweep_learns_the_same(own_programs, monkeypatch):
    agent = small_ppo(recurrent="gru", memory_size=4)
    plain = oc.sweep(agent, ENV, 128, seeds=2, device="cpu:0")
    compiler._programs.clear()
    monkeypatch.setattr(unrolling, "PLATFORMS", ("cpu",))
    changed, unroll = [], unrolling.unrolled
    monkeypatch.setattr(unrolling, "unrolled", lambda x: changed.append(x) or unroll(x))
    unrolled = oc.sweep(agent, ENV, 128, seeds=2, device="cpu:0")
    assert len(changed) == 1
    assert_close([run.state for run in unrolled], [run.state for run in plain])
