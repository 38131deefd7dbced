"""What Gymnasium's wrappers have learned stays with a run, and goes inside its served policy."""

import json
import random
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from probes import slow
from python_probes import RELEASED, Cue, Ten, in_workers, sync

import openclaw_jax as oc
from openclaw_jax.envs.adapters.gymnasium_statistics import Reading, pooled

AGENT = oc.A2C(num_envs=2, rollout_steps=10, hidden=())
SAMPLES = Path(__file__).parent.parent / "samples" / "gymnasium-v2"


def normalized(make=Cue):
    env = wrappers.NormalizeObservation(make())
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.NormalizeReward(env)


def normalized_vector():
    return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(sync(Cue)))


def counts(run):
    return {name: round(float(x["count"])) for name, x in run.current_env.statistics.items()}


def test_pooled_moments_are_those_of_all_the_data():
    generator = np.random.default_rng(0)
    common, *parts = (generator.normal(1e3 + n, n, (n, 2)) for n in (9, 1, 4, 20))

    def moments(*data):
        data = np.concatenate(data)
        return {"mean": data.mean(0), "var": data.var(0), "count": np.array(len(data))}

    readings = [Reading("obs_rms", (0, i), moments(common, x)) for i, x in enumerate(parts)]
    for name, x in pooled(moments(common), [*readings, readings[0]]).items():
        np.testing.assert_allclose(x, moments(common, *parts)[name])


@pytest.mark.parametrize(
    "make",
    [
        lambda: normalized,
        normalized,
        normalized_vector,
        lambda: sync(normalized, "SameStep"),
        slow(lambda: in_workers(normalized)),
    ],
    ids=["function", "instance", "around a vector", "in a vector", "in workers"],
)
def test_statistics_are_saved_frozen_resumed_carried_and_served(make, tmp_path):
    source = make()
    env = oc.Gymnasium(source)
    run = oc.train(
        AGENT, env, 200, out=tmp_path, monitor=oc.Monitor(evaluate_every=200, episodes=2)
    )
    trained = run.current_env.statistics["obs_rms"]
    assert trained["mean"] == pytest.approx(100, abs=3)
    assert trained["var"] == pytest.approx(100, abs=10)
    assert counts(run)["return_rms"] == 200

    sides = oc.evaluate(oc.load_policy(tmp_path), oc.Gymnasium(Cue), 12)["return"]
    loaded, served = oc.load(tmp_path, env=env), oc.load_policy(tmp_path)
    np.testing.assert_array_equal(run.evaluate(12), sides)
    np.testing.assert_array_equal(loaded.evaluate(12), sides)
    for policy in (run, run.policy, served):
        fresh = oc.Gymnasium(normalized if callable(source) else source)
        np.testing.assert_array_equal(oc.evaluate(policy, fresh, 12)["return"], sides)
    for x in (90, 110):
        seen = (np.float32([x]) - trained["mean"]) / np.sqrt(trained["var"])
        np.testing.assert_allclose(served.policy.value([x]), run.policy.value(seen), 1e-4)

    assert counts(oc.train(AGENT, env, 200)) == counts(run)
    for later in (loaded.resume(220), oc.train(AGENT, env, 20, start_from=loaded)):
        assert counts(later)["return_rms"] == 220
    if not callable(source):
        source.close()


def test_evaluation_shows_the_policy_what_training_showed_it():
    class Seen(gym.Wrapper):
        def step(self, action):
            obs, *rest, _ = self.env.step(action)
            return obs, *rest, {"seen": obs}

    env = oc.Gymnasium(lambda: Seen(normalized()), last_info="seen")
    run = oc.train(AGENT, env, 100)
    trained = run.current_env.statistics["obs_rms"]
    expected = (np.array([90, 110]) - trained["mean"]) / np.sqrt(trained["var"])
    for policy in (run, run.policy, oc.load_policy(run)):
        seen = oc.evaluate(policy, env, 40)["seen"]
        np.testing.assert_allclose(np.unique(seen), expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The env differs")
def test_an_environment_without_the_normaliser_is_refused(tmp_path):
    run = oc.train(AGENT, oc.Gymnasium(normalized), 20, out=tmp_path)
    with pytest.raises(oc.InputError, match="NormalizeObservation"):
        oc.load(tmp_path, env=oc.Gymnasium(Cue))
    with pytest.raises(oc.InputError, match="NormalizeObservation"):
        oc.train(AGENT, oc.Gymnasium(Cue), 20, start_from=run)


class Arm(gym.Env):
    observation_space = gym.spaces.Dict(
        angle=gym.spaces.Box(-9, 9, (2,)), gear=gym.spaces.Discrete(3, start=1)
    )
    action_space = gym.spaces.Box(np.float32([-2, 0]), np.float32([2, 0.5]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.time = self.np_random.uniform(-3, 3, 2), 0
        return {"angle": np.float32(self.angle), "gear": 1}, {}

    def step(self, action):
        self.angle, self.time = self.angle + action / 2, self.time + 1
        obs = {"angle": np.float32(self.angle), "gear": 1 + self.time % 3}
        return obs, float(self.angle.sum() + action[0]), self.time == 5, False, {}


def transformed(function):
    return lambda env: wrappers.TransformObservation(env, function, env.observation_space)


SERVED = [
    wrappers.NormalizeObservation,
    lambda env: wrappers.FrameStackObservation(env, 2),
    transformed(lambda x: np.clip(x, -0.7, 0.7)),
    transformed(lambda x: x / 3 - 1),
    wrappers.FlattenObservation,
    lambda env: wrappers.ClipAction(wrappers.RescaleAction(env, np.float32(0), np.float32(1))),
    wrappers.NormalizeReward,
]


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 4))])
def test_a_served_policy_acts_in_the_bare_environment_as_under_its_wrappers(seed, tmp_path):
    stack = random.Random(seed).sample(SERVED, len(SERVED) - seed)

    def make():
        env = wrappers.FlattenObservation(Arm())
        for wrap in stack:
            env = wrap(env)
        return env

    run = oc.train(AGENT.replace(learning_rate=0.1), oc.Gymnasium(make), 60, out=tmp_path)
    oc.load_policy(tmp_path).save(tmp_path / "policy.safetensors")
    served = oc.load_policy(tmp_path / "policy.safetensors")
    bare = oc.evaluate(served, oc.Gymnasium(Arm), 4)["return"]
    np.testing.assert_allclose(bare, run.evaluate(4), rtol=1e-4, atol=1e-4)


class Shifted(gym.Wrapper):
    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return obs + 1, info


@pytest.mark.parametrize(
    ("wrap", "name"), [(transformed(np.tanh), "TransformObservation"), (Shifted, "Shifted")]
)
def test_a_wrapper_that_cannot_be_served_is_named(wrap, name, tmp_path):
    env = oc.Gymnasium(lambda: wrap(wrappers.NormalizeObservation(Ten())))
    run = oc.train(AGENT, env, 20, out=tmp_path)
    with pytest.raises(oc.InputError, match=name):
        oc.load_policy(tmp_path)
    assert oc.evaluate(run, env, 1)["return"].tolist() == [50]


@pytest.mark.filterwarnings("error:.*differs")
@pytest.mark.parametrize("name", RELEASED)
def test_a_released_run_opens_acts_as_before_and_goes_on(name, tmp_path):
    folder = shutil.copytree(SAMPLES / name, tmp_path / name)
    expected = json.loads((SAMPLES / "expected.json").read_text())[name]
    run = oc.load(folder, env=RELEASED[name]())
    assert float(run.policy.value([1.0])) == pytest.approx(expected, rel=1e-5)
    assert run.evaluate(2).tolist() == [30, 30]
    assert run.resume().steps == 60
    finished = oc.train(AGENT, RELEASED[name](), 60, out=folder)
    assert (finished.run_id, finished.steps) == (run.run_id, 60)
    assert list(oc.load(folder, env=RELEASED[name]()).current_env.statistics) == (
        ["obs_rms"] if name == "normalized" else []
    )
