"""Each wrapper against hand-worked numbers, and all of them in runs, sweeps and files."""

import json

import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from probes import Probe, assert_close, assert_identical, small_ppo

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.cli.main import main
from openclaw_jax.envs import vectorized

KEY = jax.random.key(0)


class Line(oc.Env):
    """Each step moves on by `speed`, and pays the new position plus the action."""

    observation_space = oc.Box(0.0, 100.0, (1,))
    action_space = oc.Box(0.0, 10.0, (1,))

    def __init__(self, speed=1.0, goal=99.0, max_steps=5):
        self.speed, self.goal, self.max_steps = speed, goal, max_steps

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, state, action):
        state = state + self.speed
        return state, state, (state + action)[0], state[0] >= self.goal

    def metrics(self, state):
        return {"position": state[0]}


start, step = jax.jit(vectorized.start), jax.jit(vectorized.step)


def episode(env, action=0.0, key=KEY):
    """The transitions of one episode as the loop sees them, and its results."""
    episodes, steps = start(env, key[None]), []
    while not steps or not steps[-1].done[0]:
        episodes, transition = step(env, key[None], episodes, np.full((1, 1), action, np.float32))
        steps.append(jax.device_get(transition))
    results = {name: x.item() for name, x in vectorized.results(env, episodes).items()}
    return jax.tree.map(lambda *x: np.concatenate(x), *steps), results


def stacked_pendulum():
    env = wrappers.Randomize(oc.make_env("Pendulum-v1", max_steps=12), gravity=(8, 12))
    env = wrappers.ScaleReward(wrappers.ActionRepeat(wrappers.RescaleAction(env), 2), 0.1)
    return wrappers.FrameStack(wrappers.PreviousActionAndReward(env), 2)


def test_a_plain_wrapper_changes_nothing():
    env = Probe(masked=True, forbids=1.0, stakes=1.0)
    bare, wrapped = (oc.train(small_ppo(), x, 64) for x in (env, wrappers.Wrapper(env)))
    assert_close(bare.state, wrapped.state, 1e-6)
    assert wrapped.metrics["illegal"].tolist() == [0, 0]
    assert wrapped.env.replace(stakes=2.0).unwrapped.stakes == 2.0


def test_a_wrapper_passes_the_hooks_on():
    class Faster(Line):
        def between_iterations(self, key, iteration, policy):
            return self.replace(speed=1.0 + iteration)

    run = oc.train(small_ppo(rollout_steps=5), wrappers.FrameStack(Faster(), 2), 60)
    assert run.metrics["position"].tolist() == [5, 10, 15]
    assert run.current_env.speed == 4


def test_a_wrapper_passes_the_notes_on_data_on():
    class Noted(Line):
        data_notes = ("Two days are missing.",)

    assert wrappers.FrameStack(Noted(), 2).data_notes == ("Two days are missing.",)


def test_frames_start_repeated_and_end_with_the_newest():
    steps, _ = episode(wrappers.FrameStack(Line(), 3))
    assert steps.obs[:3, :, 0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2]]
    assert steps.next_obs[-1, :, 0].tolist() == [3, 4, 5]


def test_no_frame_outlives_its_episode():
    run = oc.train(small_ppo(rollout_steps=6), wrappers.FrameStack(Line(), 3), 24)
    assert run.state.episodes.obs[..., 0].tolist() == [[0, 0, 1]] * 4


@given(st.integers(1, 4), st.integers(1, 6), st.integers(1, 7))
def test_repeating_an_action_earns_and_ends_as_taking_it_does(repeats, limit, goal):
    env = Line(goal=float(goal), max_steps=limit)
    steps, results = episode(wrappers.ActionRepeat(env, repeats))
    end = min(limit, goal)
    rewards = range(1, end + 1)
    assert steps.reward.tolist() == [sum(rewards[i : i + repeats]) for i in range(0, end, repeats)]
    assert steps.next_obs[-1, 0] == results["position"] == end
    assert (steps.terminated[-1], steps.truncated[-1]) == (goal <= limit, goal > limit)


def test_a_time_limit_truncates():
    steps, _ = episode(wrappers.TimeLimit(Line(), 2))
    assert (steps.truncated.tolist(), steps.terminated.any()) == ([False, True], False)


@pytest.mark.parametrize(
    ("wrap", "learned"),
    [
        (lambda env: wrappers.ScaleReward(env, 0.5), [0.5, 1, 1.5, 2, 2.5]),
        (lambda env: wrappers.ClipReward(env, 2.0), [1, 2, 2, 2, 2]),
        (lambda env: wrappers.TransformReward(env, jnp.negative), [-1, -2, -3, -4, -5]),
        (lambda env: wrappers.ClipReward(wrappers.ScaleReward(env, 2.0), 5.0), [2, 4, 5, 5, 5]),
        (lambda env: wrappers.ActionRepeat(wrappers.ClipReward(env), 2), [2, 2, 1]),
        (lambda env: wrappers.ClipReward(wrappers.ActionRepeat(env, 2), 6.0), [3, 6, 5]),
    ],
)
def test_the_reported_return_is_the_environments_own(wrap, learned):
    steps, results = episode(wrap(Line()))
    assert (steps.reward.tolist(), results["return"]) == (learned, 15)


def test_runs_and_evaluations_report_the_environments_own_return():
    run = oc.train(small_ppo(), wrappers.ScaleReward(Probe(constant=1.0), 0.25), 32)
    assert (run.metrics["return"][0], run.metrics["reward"][0]) == (5, 0.25)
    assert run.evaluate(2).tolist() == [5, 5]


def test_actions_are_transformed():
    rescaled = wrappers.RescaleAction(Line())
    assert rescaled.action_space == oc.Box(-1.0, 1.0, (1,))
    assert [episode(rescaled, x)[0].reward[0] - 1 for x in (-1.0, 0.5, 3.0)] == [0, 7.5, 10]
    assert episode(wrappers.TransformAction(Line(), lambda x: 3 * x), 2.0)[0].reward[0] == 7


def test_observations_are_transformed():
    env = wrappers.TransformObservation(Line(), lambda obs: {"twice": jnp.tile(2 * obs, 2)})
    assert env.observation_space == {"twice": oc.Box(-np.inf, np.inf, (2,))}
    assert episode(env)[0].next_obs["twice"][1].tolist() == [4, 4]
    state, obs = wrappers.FlattenObservation(Probe()).reset(KEY)
    assert obs.tolist() == [*np.eye(2)[state["context"]], 0]


def test_the_previous_action_and_reward_are_seen():
    obs = episode(wrappers.PreviousActionAndReward(Line()), 3.0)[0].obs
    assert obs["previous_action"][:3, 0].tolist() == [0, 3, 3]
    assert obs["previous_reward"][:3].tolist() == [0, 4, 5]
    env = wrappers.PreviousActionAndReward(Probe())
    state, first = env.reset(KEY)
    assert first["previous_action"].tolist() == [0, 0, 0]
    assert env.step(KEY, state, jnp.int32(2))[1]["previous_action"].tolist() == [0, 0, 1]


def test_parameters_are_drawn_for_each_episode_and_hold_within_it():
    env = wrappers.Randomize(wrappers.FrameStack(Line(), 2), speed=(1, 3))
    run = oc.train(small_ppo(), env, 32)
    played = oc.evaluate(run.policy, env, 400)
    np.testing.assert_allclose(played["position"], 5 * played["speed"], rtol=1e-5)
    np.testing.assert_allclose(np.quantile(played["speed"], [0, 0.5, 1]), [1, 2, 3], atol=0.15)


def test_composed_wrappers_resume_exactly_from_their_folder(tmp_path):
    env = stacked_pendulum()
    oc.check_env(env)
    whole = oc.train(small_ppo(schedule="constant"), env, 128)
    oc.train(small_ppo(schedule="constant"), env, 64, out=tmp_path)
    loaded = oc.load(tmp_path)
    assert repr(loaded.env) == repr(env)
    assert_identical(loaded.resume(128).state.agent, whole.state.agent)


def test_without_its_wrappers_a_served_policy_is_fed_what_the_outermost_gives():
    env = wrappers.FrameStack(Line(), 3)
    predictor = oc.load_policy(oc.train(small_ppo(), env, 32), with_wrappers=False)
    assert predictor.act(np.zeros((3, 1))).shape == (1,)
    with pytest.raises(oc.InputError, match=r"\(3, 1\)"):
        predictor.act(np.zeros(1))


def test_a_sweep_varies_wrappers_and_what_they_wrap():
    env = wrappers.ScaleReward(Probe(constant=1.0), 1.0)
    grid = {"env.ScaleReward.scale": [0.5, 2.0], "env.constant": [1.0, 3.0]}
    runs = oc.sweep(small_ppo(), env, 32, seeds=1, grid=grid)
    found = {(run.metrics["reward"][0], run.metrics["return"][0]) for run in runs}
    assert found == {(0.5, 5), (1.5, 15), (2, 5), (6, 15)}


def test_a_function_must_be_passed_again(tmp_path):
    env = wrappers.TransformReward(oc.make_env("CartPole-v1"), jnp.tanh)
    run = oc.train(small_ppo(), env, 32, out=tmp_path)
    with pytest.raises(oc.InputError, match=r"env=TransformReward\(\.\.\.\)"):
        oc.load(tmp_path)
    np.testing.assert_array_equal(oc.load(tmp_path, env=env).evaluate(2), run.evaluate(2))


SETTINGS = """steps = 32
[agent]
num_envs = 4
rollout_steps = 8
hidden = [8]
[[wrappers]]
name = "frame_stack"
frames = 2
[[wrappers]]
name = "Randomize"
gravity = [8, "12"]
"""


def test_a_settings_file_names_wrappers_and_every_command_opens_the_run(tmp_path, capsys):
    (file := tmp_path / "settings.toml").write_text(SETTINGS)
    out = str(tmp_path / "run")
    train = ["train", "ppo", "Pendulum-v1", "--config", str(file), "--out", out, "--json"]
    assert main(train) == 0
    assert repr(oc.load(out).env).endswith("frames=2), gravity=(8.0, 12.0))")
    assert main(["train", "--resume", out, "--steps", "64"]) == 0
    assert main(["export", out]) == 0
    capsys.readouterr()
    assert main(["evaluate", out, "--episodes", "4", "--json"]) == 0
    assert 8 < json.loads(capsys.readouterr().out)["runs"][0]["means"]["gravity"] < 12


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('name = "FrameStak"', "FrameStack"),
        ('name = "FrameStack"\nsize = 2', "It takes frames"),
        ("frames = 2", "a table with a name"),
        ('name = "TransformReward"\nfunction = "sign"', "needs a function"),
    ],
)
def test_a_wrong_table_is_explained(table, message, tmp_path, capsys):
    (file := tmp_path / "settings.toml").write_text(f"[[wrappers]]\n{table}")
    assert main(["train", "ppo", "Pendulum-v1", "--config", str(file)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wrappers.FrameStack(Line(), 0), "frames=4"),
        (lambda: wrappers.FrameStack("CartPole-v1"), "make_env"),
        (lambda: wrappers.FrameStack(oc.make_env("gymnasium:CartPole-v1")), "Gymnasium's own"),
        (lambda: wrappers.TimeLimit(Line(), 6), "only shorten"),
        (lambda: wrappers.ActionRepeat(Probe(masked=True)), "action mask"),
        (lambda: wrappers.TransformAction(Probe(masked=True), abs), "action mask"),
        (lambda: wrappers.RescaleAction(Probe()), "finite bounds"),
        (lambda: wrappers.ScaleReward(Line(), -1.0), "scale"),
        (lambda: wrappers.Randomize(Line(), sped=(1, 2)), "speed"),
        (lambda: wrappers.Randomize(Line(), max_steps=(1, 2)), "float parameter"),
        (lambda: wrappers.Randomize(Line(), speed=(2, 1)), r"\(low, high\)"),
        (lambda: wrappers.AgentId(Line()), "MultiAgentEnv"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(oc.InputError, match=message):
        make()
