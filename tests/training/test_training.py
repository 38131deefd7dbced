import dataclasses
import signal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import BOX, Counter, Probe, assert_close, assert_identical, probe_obs, small_ppo

import openclaw_jax as oc
from openclaw_jax.execution import compiler, xla_options
from openclaw_jax.storage import history
from openclaw_jax.training import driver

ENV = Probe(stakes=1.0, clock=1.0)


class Tally(oc.Agent):
    """A user's own agent, which always takes action 0 and counts the transitions it is given."""

    bonus: float = 0.0

    def init(self, key, spec):
        return jnp.int32(0)

    def act(self, state, memory, noise, view, clock):
        return jnp.zeros(self.num_envs, jnp.int32), memory, ()

    def update(self, state, key, rollout, clock):
        return state + rollout.reward.size, {"coin": jax.random.uniform(key) + self.bonus}

    def policy(self, state):
        return None


@pytest.mark.parametrize("chunk", [1, 5, 1024])
def test_the_reported_steps_are_those_that_ran(chunk, monkeypatch):
    monkeypatch.setattr(driver, "MAX_CHUNK", chunk)
    run = oc.train(Tally(num_envs=7, rollout_steps=128), Counter(), 10_000)
    assert run.steps == run.budget == run.state.agent == run.metrics["steps"][-1] == 12 * 7 * 128
    assert run.metrics["episodes"].sum() == 7 * 512
    assert set(run.metrics["length"]) == {3}
    assert len(set(run.metrics["coin"])) == 12


def test_chunk_size_never_changes_a_result(monkeypatch):
    monkeypatch.setattr(history, "ROWS", 4)
    whole = oc.train(small_ppo(), ENV, 32 * 23)
    monkeypatch.setattr(driver, "MAX_CHUNK", 1)
    pieces = oc.train(small_ppo(), ENV, 32 * 23)
    assert_identical((whole.state, whole.metrics), (pieces.state, pieces.metrics))
    assert whole.metrics["steps"].tolist() == [192, 384, 576, 736]


def test_the_pure_pair_can_be_jitted_and_vmapped_and_equals_train():
    def run(key, rate):
        agent = small_ppo(learning_rate=rate)
        return oc.advance(agent, ENV, oc.init(agent, ENV, key, steps=96), 3)

    keys, rates = jax.vmap(jax.random.key)(jnp.arange(2)), jnp.array([0.001, 0.02])
    lowered = jax.jit(jax.vmap(run)).lower(keys, rates)
    assert "callback" not in lowered.as_text()
    states, metrics = lowered.compile()(keys, rates)
    alone = oc.train(small_ppo(learning_rate=0.02), ENV, 96, seed=1)
    assert_close(jax.tree.map(lambda x: x[1], states), alone.state)
    assert_close(
        {k: v[1] for k, v in metrics.items()},
        {k: v for k, v in alone.metrics.items() if k != "steps"},
    )


def test_resuming_leaves_the_first_run_alone_and_keeps_the_horizon():
    run = oc.train(small_ppo(learning_rate=0.01), ENV, 128)
    before = jax.tree.map(np.copy, run.state)
    longer = run.resume(256)
    assert_identical(run.state, before)
    assert (run.steps, longer.steps, longer.resume().steps) == (128, 256, 256)
    np.testing.assert_allclose(
        longer.metrics["learning_rate"], [0.01, 0.0075, 0.005, 0.0025, *[0.001] * 4], rtol=1e-6
    )
    with pytest.raises(oc.InputError, match=r"already taken 256.*steps=356"):
        longer.resume(100)


def test_a_schedule_that_ends_at_zero_starts_again_beyond_its_budget():
    run = oc.train(small_ppo(learning_rate=0.01, schedule_floor=0), ENV, 64)
    longer = run.resume(256)
    shares = [1, 1 / 2, 1 / 2, 1 / 4, 1 / 2, 3 / 8, 1 / 4, 1 / 8]
    np.testing.assert_allclose(longer.metrics["learning_rate"], 0.01 * np.array(shares), rtol=1e-6)
    assert_identical(run.resume(160).resume(256).state, longer.state)
    assert not np.allclose(*(x.policy.value(probe_obs()) for x in (run, longer)))


@dataclasses.dataclass
class Curriculum(Probe):
    """Pays the number of iterations completed, and remembers what the policy expected."""

    def between_iterations(self, key, iteration, policy):
        return self.replace(
            constant=iteration.astype(float),
            stakes=0 * policy.value(probe_obs()),
            clock=jax.random.uniform(key),
        )


def test_the_hook_changes_the_environment_and_is_saved(tmp_path):
    straight = oc.train(small_ppo(), Curriculum(), 160)
    assert straight.metrics["reward"].tolist() == [0, 1, 2, 3, 4]
    oc.train(small_ppo(), Curriculum(), 160, stop_at=64, out=tmp_path)
    resumed = oc.load(tmp_path, env=Curriculum()).resume()
    assert_identical(resumed.state, straight.state)
    assert resumed.evaluate(2).tolist() == [25, 25]


class Blind(nn.Module):
    def __call__(self, obs):
        return jnp.ones((len(obs), 1))


@dataclasses.dataclass
class Doomed(Probe):
    """Its rewards are NaN from the fourth iteration on, if the run's luck is below `risk`."""

    risk: float = 1.0
    luck: float = 0.0

    def between_iterations(self, key, iteration, policy):
        luck = jnp.where(iteration == 0, jax.random.uniform(key), self.luck)
        return self.replace(
            luck=luck, fails_at=jnp.where((iteration >= 3) & (luck < self.risk), 0.0, 99.0)
        )


def test_huge_observations_are_not_taken_for_infinite_ones():
    class Glaring(oc.Env):
        observation_space, action_space = oc.Box(-np.inf, np.inf, (8,)), oc.Discrete(2)
        max_steps = 5

        def reset(self, key):
            return jnp.zeros(()), jnp.full(8, 3e38)

        def step(self, key, state, action):
            return state, jnp.full(8, 3e38), 1.0, False

    blind = small_ppo(network=Blind())
    assert oc.train(blind, Glaring(), 64).metrics["return"][-1] == 5


def test_nan_stops_training_and_keeps_the_last_good_state(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "MAX_CHUNK", 1)
    monkeypatch.setattr(driver, "_PATIENCE", 0)
    with pytest.raises(
        oc.DivergedError, match=r"the reward, at iteration 4 \(step 128\) of seed 7"
    ) as caught:
        oc.train(small_ppo(), Doomed(), 320, seed=7, out=tmp_path)
    kept = oc.load(tmp_path, env=Doomed())
    assert kept.steps == caught.value.runs[0].steps == 96
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(kept.policy))
    with pytest.raises(oc.DivergedError, match="lower learning_rate"):
        oc.train(small_ppo(learning_rate=1e30), ENV, 320)


def test_one_diverging_seed_does_not_harm_the_others():
    healthy = oc.sweep(small_ppo(), Doomed(risk=0.0), 320, seeds=4)
    luck = [float(run.current_env.luck) for run in healthy]
    with pytest.warns(RuntimeWarning, match=f"of seed {np.argmin(luck)}"):
        runs = oc.sweep(small_ppo(), Doomed(risk=float(np.mean(sorted(luck)[:2]))), 320, seeds=4)
    for run, twin in zip(runs, healthy, strict=True):
        assert bool(run.diverged) == (run.seed == np.argmin(luck)) == (run.steps < 320)
        if not run.diverged:
            assert_identical(run.policy, twin.policy)


def test_ctrl_c_saves_a_run_that_resumes_exactly(tmp_path, monkeypatch):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(
            "openclaw_jax.training.progress.Progress.show",
            lambda *_: signal.raise_signal(signal.SIGINT),
        )
        with pytest.raises(oc.Interrupted, match="step 32") as caught:
            oc.train(small_ppo(), ENV, 320, out=tmp_path)
    assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler
    assert_identical(caught.value.runs[0].state, oc.load(tmp_path, env=ENV).state)
    assert_identical(caught.value.runs[0].resume().state, oc.train(small_ppo(), ENV, 320).state)


def test_evaluation_plays_whole_episodes_that_depend_on_the_seed_alone():
    run = oc.train(small_ppo(learning_rate=0), ENV, 32)
    few, many = run.evaluate(5), run.evaluate(300)
    assert (few.shape, many.shape) == ((5,), (300,))
    np.testing.assert_array_equal(few, many[:5])
    assert not np.array_equal(many[:44], many[256:])
    assert not np.array_equal(many, run.evaluate(300, seed=1))
    assert run.evaluate(300, greedy=False).mean() == pytest.approx(-5, abs=0.35)
    played = oc.evaluate(run.policy, Probe(constant=2.0, ends_at=3.0), 5)
    assert (played["return"].tolist(), played["length"].tolist()) == ([6] * 5, [3] * 5)


def test_evaluation_plays_a_policy_that_wraps_another_and_not_the_inner_one():
    class Overrules(oc.Policy):
        policy: oc.Policy

        def act_batch(self, obs, action_mask):
            return (self.policy.act_batch(obs, action_mask) + 1) % 3

    run = oc.train(small_ppo(learning_rate=0), ENV, 32)
    once = Overrules(run.policy.spec, run.policy)
    thrice = Overrules(once.spec, Overrules(once.spec, once))
    returns = [oc.evaluate(x, ENV, 8)["return"].tolist() for x in (run, once, thrice)]
    assert returns[0] == returns[2] != returns[1]


def test_a_policy_takes_one_observation_or_any_batch():
    policy = oc.train(small_ppo(), ENV, 32).policy
    many = {"context": np.zeros((4, 2), int), "time": np.ones((4, 2, 1))}
    assert policy.act(many).shape == policy.value(many).shape == (4, 2)
    assert policy.value(probe_obs(time=1)) == pytest.approx(
        float(policy.value(many)[0, 0]), abs=1e-6
    )
    assert policy.act(probe_obs(), action_mask=[False, True, False]) == 1
    action, log_prob = policy.sample(jax.random.key(0), many, np.array([True, False, True]))
    assert set(action.ravel().tolist()) == {0, 2}
    np.testing.assert_allclose(log_prob, np.log(0.5), atol=0.05)
    for obs, message in [
        ([0.0], "structure"),
        (probe_obs(time=np.nan), "NaN"),
        ({"context": 0, "time": [1, 2]}, "shape"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            policy.act(obs)
    with pytest.raises(oc.InputError, match="environment like the one"):
        oc.evaluate(policy, Probe(BOX))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: oc.train(small_ppo(), ENV, 0), "steps must be"),
        (lambda: oc.train(small_ppo(), ENV, float("nan")), "steps must be"),
        (lambda: oc.train(small_ppo(), ENV, 10, seed=-1), "seed must be"),
        (lambda: oc.train(small_ppo(), ENV, 10, seed=2**32), "seed must be"),
        (lambda: oc.train(small_ppo(), ENV, 10, device="cpu:9"), "not available"),
        (lambda: oc.train(small_ppo(), ENV, 10, device="abacus"), "Try device="),
        (lambda: oc.train(oc.PPO, ENV, 10), r"PPO\(\)"),
        (lambda: oc.train(small_ppo(num_envs=10**8, rollout_steps=10**4), ENV, 10), "GB"),
        (lambda: oc.sweep(small_ppo(), ENV, 10, seeds=[1, 2, 1]), "lists 1 2 times"),
        (lambda: oc.sweep(small_ppo(), ENV, 10, seeds=[]), "from 1 to"),
        (lambda: oc.sweep(small_ppo(), ENV, 10, seeds=10**9), "Try seeds=8"),
    ],
)
def test_bad_arguments_are_refused_before_compiling(call, message, monkeypatch):
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("it compiled"))
    with pytest.raises(oc.InputError, match=message):
        call()


def test_an_unknown_compiler_option_is_dropped():
    lowered = jax.jit(lambda x: x + 1).lower(np.float32(1))
    compiled = compiler.compile_lowered(
        lowered, jax.devices("cpu")[0], {"xla_no_such_option": 1, **xla_options.BRIEF}
    )
    assert compiled(np.float32(1)) == 2


def test_compiler_options_follow_the_products_inside_loops():
    def chosen(batch, width):
        x = jax.ShapeDtypeStruct((batch, width), jnp.float32)
        jaxpr = jax.make_jaxpr(lambda x: jax.lax.map(lambda _: x.T @ x, jnp.arange(2)))(x)
        return set(xla_options.for_training(jaxpr)) - set(xla_options.LASTING)

    assert chosen(128, 64) == {"xla_cpu_multi_thread_eigen", "xla_cpu_scheduler_type"}
    assert chosen(4096, 64) == chosen(256, 256) == set()
