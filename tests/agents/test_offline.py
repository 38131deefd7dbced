"""Learning from logged data, on tasks whose answers are known."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from probes import (
    BEST,
    BOX,
    DISCRETE,
    MULTI,
    Counter,
    Probe,
    assert_close,
    assert_identical,
    probe_obs,
    slow,
)

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy

SMALL = {"hidden": (32,), "batch_size": 64, "learning_rate": 0.01, "schedule": "linear"}
VALUES = SMALL | {"gamma": 0.9, "tau": 0.2}
BC, TD3BC, IQL = oc.BC(**SMALL), oc.TD3BC(**VALUES), oc.IQL(**VALUES)


def random_play(env, episodes=400):
    played = oc.rollout(RandomPolicy(spec_of(env)), env, jax.random.key(0), episodes, greedy=False)
    return oc.Dataset.from_rollout(played, env)


@functools.cache
def swings():
    return random_play(oc.make_env("Pendulum-v1", max_steps=10), 8)


def names(x):
    return type(x).__name__


@pytest.mark.parametrize("agent", [IQL, slow(TD3BC)], ids=names)
def test_a_time_limit_is_bootstrapped_through_and_a_termination_is_not(agent):
    for ends_at, value in ((99.0, 10), (1.0, 1)):
        data = random_play(Probe(BOX, constant=1.0, ends_at=ends_at), 400 if ends_at > 9 else 2000)
        policy = oc.train_offline(agent, data, 1500).policy
        assert policy.value(probe_obs()) == pytest.approx(value, rel=0.05)


@pytest.mark.parametrize(
    ("agent", "space"),
    [
        (IQL, BOX),
        slow(IQL, DISCRETE),
        slow(IQL, MULTI),
        slow(TD3BC.replace(q_weight=10.0), BOX),
        slow(oc.DQN(**VALUES), DISCRETE),
    ],
    ids=names,
)
def test_the_best_action_is_found_in_random_play(agent, space):
    data = random_play(Probe(space, stakes=1.0, ends_at=1.0), 2000)
    policy = oc.train_offline(agent, data, 1500).policy
    for context, best in enumerate(BEST[space]):
        np.testing.assert_allclose(policy.act(probe_obs(context)), best, atol=0.25)


@pytest.mark.slow
def test_the_value_of_iql_is_the_expectile_of_the_datas_actions():
    # Half of the actions earn 1 and the others 0, so τ (1 − V) = (1 − τ) V.
    action, no = np.arange(200) % 2, np.zeros(200)
    spec = oc.Spec(oc.Discrete(1), oc.Discrete(2))
    data = oc.Dataset.from_arrays(
        spec, obs=no, action=action, reward=action, next_obs=no, terminated=no + 1, truncated=no
    )
    for run in oc.sweep_offline(IQL, data, 1500, seeds=1, grid={"expectile": [0.5, 0.9]}):
        value = run.state.agent.learner.run_value(jnp.zeros(1, int)).main
        assert value.item() == pytest.approx(run.agent.expectile, abs=0.03)
        _, log_prob = run.policy.sample(jax.random.key(0), np.zeros(500, int))
        assert np.exp(log_prob).max() == pytest.approx(1 / (1 + np.exp(-3)), abs=0.02)


def test_the_loss_of_td3bc_by_hand():
    prediction = oc.Prediction(
        None, None, jnp.zeros((2, 1)), None, {}, value=jnp.array([-1.0, 3.0])
    )
    batch = oc.ReplayBatch(None, None, jnp.array([[1.0], [0.0]]), *[None] * 4)

    def loss(value):
        return TD3BC.actor_loss(prediction.replace(value=value), batch)[0]

    assert loss(prediction.value) == pytest.approx(0.5 - 2.5 * 1 / 2)
    np.testing.assert_allclose(jax.grad(loss)(prediction.value), -2.5 / 2 / 2)


def test_cloning_finds_the_mean_the_spread_and_the_shares_of_mixed_actions():
    draw, no = np.random.default_rng(0), np.zeros(4000)
    context = draw.integers(0, 2, 4000)
    action = {"force": draw.normal(context, 0.3)[:, None], "gear": 1 + (draw.random(4000) < 0.8)}
    spec = oc.Spec(
        oc.Discrete(2), {"force": oc.Box(-9.0, 9.0, (1,)), "gear": oc.Discrete(2, start=1)}
    )
    data = oc.Dataset.from_arrays(
        spec,
        obs=context,
        action=action,
        reward=no,
        next_obs=context,
        terminated=no + 1,
        truncated=no,
    )
    policy = oc.train_offline(BC, data, 1000).policy
    drawn, _ = policy.sample(jax.random.key(0), np.ones(4000, int))
    found = drawn["force"].mean(), drawn["force"].std(), (drawn["gear"] == 2).mean()
    np.testing.assert_allclose(found, [1, 0.3, 0.8], atol=0.04)
    with pytest.raises(NotImplementedError, match="no critic"):
        policy.value(0)


@pytest.mark.parametrize("agent", [BC, slow(TD3BC), slow(IQL)], ids=names)
def test_it_resumes_sweeps_logs_and_exports_without_an_environment(agent, tmp_path, compilations):
    straight, folder = oc.train_offline(agent, swings(), 12, seed=1), tmp_path / "run"
    compilations.clear()
    oc.train_offline(
        agent, swings(), 12, seed=1, stop_at=5, out=folder, callbacks=[oc.JsonLinesLogger()]
    )
    assert [event for event in compilations if "trace" not in event] == []
    run = oc.load(folder).resume(out=folder, callbacks=[oc.JsonLinesLogger()])
    assert_identical((run.state, run.metrics), (straight.state, straight.metrics))
    logged = [json.loads(line)["steps"] for line in (folder / "log.jsonl").read_text().splitlines()]
    assert logged == list(range(1, 13))
    obs = swings().transitions.obs
    np.testing.assert_allclose(run.policy.encoder.moments[0].mean, obs.mean(0), atol=1e-5)

    runs = oc.sweep_offline(agent, swings(), 12, seeds=2, out=tmp_path / "sweep")
    assert_close(runs[1].state, straight.state, 2e-3)
    assert (tmp_path / "sweep/seed-0/data.safetensors").samefile(
        tmp_path / "sweep/seed-1/data.safetensors"
    )

    assert main(["export", str(folder), "--out", str(tmp_path / "a.onnx")]) == 0
    [action] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"obs": obs})
    np.testing.assert_allclose(action, run.policy.act(obs), atol=1e-5)
    assert oc.plot(run).axes[0].get_xlabel() == "gradient updates"
    run.save(tmp_path / "light", replay=False)
    with pytest.raises(oc.InputError, match="saved without its data"):
        oc.load(tmp_path / "light").resume(20)


def test_a_monitor_scores_it_and_the_command_resumes_it(tmp_path):
    env, monitor = (
        oc.make_env("Pendulum-v1", max_steps=10),
        oc.Monitor(evaluate_every=4, episodes=2),
    )
    oc.train_offline(BC, swings(), 12, env=env, monitor=monitor, stop_at=4, out=tmp_path)
    assert main(["train", "--resume", str(tmp_path), "--episodes", "2"]) == 0
    run = oc.load(tmp_path)
    assert [steps for steps, _ in run.evaluations] == [4, 8, 12]
    assert run.best.resume().steps == 12
    assert not (tmp_path / "best/data.safetensors").exists()
    assert oc.load(tmp_path / "best").resume().steps == 12


@pytest.mark.filterwarnings("error:The env differs")
def test_commands_resume_a_run_without_an_environment_and_score_it_in_one(tmp_path, capsys):
    oc.train_offline(BC, swings(), 12, stop_at=4, out=tmp_path)
    assert main(["train", "--resume", str(tmp_path)]) == 0
    assert_identical(oc.load(tmp_path).state, oc.train_offline(BC, swings(), 12).state)
    assert main(["evaluate", str(tmp_path)]) != 0
    assert "--env" in capsys.readouterr().err
    assert main(["evaluate", str(tmp_path), "--env", "Pendulum-v1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["runs"][0]["means"]["length"] == 200


def test_what_cannot_work_is_refused(tmp_path):
    env, data = oc.make_env("Pendulum-v1"), swings()

    class Shaping(oc.TD3BC):
        def update(self, state, key, rollout, clock):
            return super().update(state, key, rollout.replace(reward=-rollout.reward), clock)

    (tmp_path / "data.safetensors").write_text("mine")
    for message, call in {
        "Try IQL": lambda: oc.train_offline(oc.PPO(), data, 5),
        "data set alone": lambda: oc.train(BC, env, 5),
        "no replay": lambda: oc.train(oc.PPO(), env, 5, data=data),
        "must be a Dataset": lambda: oc.train(oc.SAC(), env, 5, data=data.transitions),
        "The data has": lambda: oc.train_offline(BC, data, 5, env=oc.make_env("CartPole-v1")),
        "needs an environment": lambda: oc.train_offline(BC, data, 5, monitor=oc.Monitor()),
        "updates must": lambda: oc.train_offline(BC, data, 0),
        "prioritized needs": lambda: oc.train_offline(oc.IQL(prioritized=True), data, 5),
        "warmup_steps has no effect": lambda: oc.sweep_offline(
            IQL, data, 5, grid={"warmup_steps": [1, 2]}
        ),
        "Shaping.update would": lambda: oc.train_offline(Shaping(), data, 5),
        "Try replay_capacity": lambda: oc.train(oc.SAC(replay_capacity=79), env, 5, data=data),
        "holds other data": lambda: oc.train_offline(BC, data, 5, out=tmp_path),
    }.items():
        with pytest.raises(oc.InputError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:The budget")
def test_data_fills_a_replay_with_whole_steps_and_a_subclass_edits_them():
    class Paid(oc.DQN):
        def update(self, state, key, rollout, clock):
            return super().update(state, key, rollout.replace(reward=rollout.reward + 1), clock)

    data = random_play(Counter(), 7)  # 21 rows, which 4 environments cannot share evenly
    agent = Paid(hidden=(4,), replay_capacity=64, n_step=2, gamma=0.5)
    replay = oc.train(agent, Counter(), 4, data=data).state.agent.replay
    assert replay.steps.cursor.size == 24 + 4
    drawn, _ = replay.get(jnp.arange(24), gamma=0.5)
    rows = np.arange(24).reshape(4, 6).T.ravel() % 21
    for name in ("obs", "action", "next_obs", "truncated"):
        np.testing.assert_array_equal(getattr(drawn, name), getattr(data.transitions, name)[rows])
    drawn, discount = replay.get(jnp.arange(24), gamma=0.5, n_step=2)
    steps = (drawn.next_obs - drawn.obs)[:, 0]
    assert set(steps.tolist()) == {1, 2}
    np.testing.assert_array_equal((drawn.reward, discount), (0.5 + steps / 2, 0.5**steps))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (IQL, oc.SAC()),
        slow(TD3BC, oc.TD3()),
        slow(BC, oc.PPO(hidden=(32,), activation="relu", normalize_obs=True, learning_rate=0.0)),
        slow(IQL, IQL),
    ],
    ids=names,
)
def test_an_online_agent_goes_on_from_the_very_policy(first, second):
    env, obs = oc.make_env("Pendulum-v1"), swings().transitions.obs
    offline = oc.train_offline(first, swings(), 12, seed=1)
    data = None if isinstance(second, oc.PPO) else swings()
    run = oc.train(second, env, 2000, stop_at=1, start_from=offline, data=data)
    policy = dataclasses.replace(run.policy, encoder=offline.policy.encoder)  # which play has moved
    np.testing.assert_array_equal(policy.act(obs), offline.policy.act(obs))
    assert run.policy.encoder.moments[0].count == 80 + run.steps
    if data is not None:
        assert_identical(run.state.agent.learner.target_critics, offline.policy.critics)
    if second is IQL:
        assert_identical(run.state.agent.learner.value, offline.state.agent.learner.value)
