"""No run hangs, and SIGTERM always ends one, with what it has learned."""

import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import jaxlib.version
import pytest
from examples import trained_by_the_command
from probes import assert_identical

import openclaw_jax as oc
from openclaw_jax.execution import compiler, lapack

DECOMPOSITIONS = {
    "solve": lambda x: jnp.linalg.solve(x, x[:, 0]),
    "cholesky": lambda x: jax.scipy.linalg.solve(x, jnp.eye(12), assume_a="pos"),
    "gradient": jax.grad(lambda x: jnp.linalg.slogdet(x)[1]),
    "eigh": jnp.linalg.eigh,
    "qr": jnp.linalg.qr,
    "svd": jnp.linalg.svd,
    "tridiagonal": lambda x: jax.lax.linalg.tridiagonal_solve(x[0], x[1] + 99, x[2], x),
}


@pytest.mark.skipif(jaxlib.version.__version_info__ >= (0, 11, 2), reason="It uses no pool.")
@pytest.mark.parametrize("name", DECOMPOSITIONS)
def test_linear_algebra_in_blocks_gives_the_same_bits(name):
    def program(x):
        def step(total, _):
            results = jax.vmap(jax.vmap(DECOMPOSITIONS[name]))(x + total * jnp.eye(12))
            return total + 1, results

        return jax.lax.cond(x.sum() > 0, *[lambda: jax.lax.scan(step, 1.0, length=2)[1]] * 2)

    x = jax.random.normal(jax.random.key(0), (3, 43, 12, 12))
    x = x @ x.mT
    assert lapack.may_deadlock(jax.make_jaxpr(program)(x))
    traced = compiler.trace(program, jax.devices()[0], x)
    assert not lapack.may_deadlock(traced.jaxpr)
    assert_identical(traced.lower().compile()(x), jax.jit(program)(x))


LINKAGES = """
import jax, jax.numpy as jnp, openclaw_jax as oc

class Linkages(oc.Env):
    observation_space, action_space = oc.Box(-1.0, 1.0, (3, 16)), oc.Box(-1.0, 1.0, (1,))
    max_steps = 50

    def reset(self, key):
        x = jnp.tanh(jax.random.normal(key, (3, 16)))
        return x, x

    def step(self, key, x, action):
        inverses = [jnp.linalg.inv(jnp.eye(16) + jnp.outer(row, row)) for row in x]
        x = jnp.tanh(jnp.stack([m @ (row + action) for m, row in zip(inverses, x)]))
        return x, x, -(x**2).sum(), False

agent = oc.PPO(num_envs=256, rollout_steps=16, hidden=(8,), epochs=1)
runs = [
    oc.train(agent, Linkages(), 65536),
    oc.train(agent, Linkages(), 65536, shards=2),
    *oc.sweep(agent, Linkages(), 65536, seeds=2),
]
state = jax.jit(lambda x: oc.advance(agent, Linkages(), x, 16)[0])(runs[0].state)
print(*[run.steps for run in runs], int(state.clock.iteration), len(runs[0].evaluate(256)))
"""


@pytest.mark.across_versions
@pytest.mark.slow
def test_physics_that_solves_linear_systems_trains_with_a_device_for_each_thread(monkeypatch):
    monkeypatch.setenv("PJRT_NPROC", "2")
    done = subprocess.run([sys.executable, "-c", LINKAGES], capture_output=True, timeout=300)
    assert done.stdout.split() == [b"65536"] * 4 + [b"32", b"256"], done.stderr


ENDLESS = """
import ctypes, sys, openclaw_jax as oc
from openclaw_jax.core import sigterm
sigterm.GRACE_SECONDS = {grace}

class Tell(oc.Callback):
    def on_metrics(self, run, rows):
        print(int(rows[-1]["steps"]), flush=True)
        if {stuck}:
            lock = ctypes.create_string_buffer(64)
            for _ in range(2):  # the second call waits for the first, and no signal wakes it
                ctypes.CDLL(None).pthread_mutex_lock(lock)

    def on_end(self, run):
        print(run.steps, flush=True)

agent = oc.PPO(num_envs=4, rollout_steps=8, hidden=(8,))
oc.train(agent, oc.make_env("CartPole-v1"), 10**9, out=sys.argv[1], callbacks=[Tell()])
print("went on")
"""


def terminated(folder, **options):
    """The last step that a program told of before SIGTERM, its status, and its later output."""
    command = [sys.executable, "-c", ENDLESS.format(**options), folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            told = int(process.stdout.readline())
            time.sleep(0.5)
            process.terminate()
            rest = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    return told, process.returncode, rest


def test_sigterm_saves_a_run_in_python_and_then_ends_the_program(tmp_path):
    told, status, rest = terminated(tmp_path, grace=100, stuck=False)
    assert status == -signal.SIGTERM
    assert oc.load(tmp_path).steps == int(rest.split()[-1]) >= told > 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It relies on a mutex of zeros.")
def test_sigterm_ends_a_run_that_is_stuck_outside_python(tmp_path):
    told, status, _ = terminated(tmp_path, grace=1, stuck=True)
    assert status == 128 + signal.SIGTERM
    assert oc.load(tmp_path).steps < told


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "preset"),
    [
        ("Pendulum-v1", "Pendulum-v1"),
        ("gymnasium:LunarLander-v3", "gymnasium:LunarLander-v3"),
        ("gymnax:SpaceInvaders-MinAtar", "minatar"),
        ("brax:hopper", "brax"),
    ],
)
def test_a_preset_ends_through_the_installed_command(task, preset, tmp_path):
    assert trained_by_the_command("ppo", task, tmp_path)["preset"] == preset
