"""A policy that is served, exported or evaluated acts in the bare environment as in training."""

import json
import operator
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from probes import Probe, slow
from stacks import (
    KEY,
    Recorder,
    SmoothActions,
    TeamRecorder,
    assert_acts_as_trained,
    bare_episode,
    mirrored,
    random_stack,
    small,
    trained_actions,
    untrained_run,
)

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.cli.main import main
from openclaw_jax.core.conversion import Conversion, Standardize
from openclaw_jax.core.converted_policy import converted
from openclaw_jax.wrappers.base import layers
from openclaw_jax.wrappers.several_agents import WorldState
from openclaw_jax.wrappers.unwrapping import conversions_of

SAMPLES = Path(__file__).parents[1] / "samples"


def exported_step(predictor, path):
    """`step` by an exported file, called as the manual says: with a batch, and zeros at first."""
    predictor.save(path)
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [given.name for given in session.get_inputs()]

        def call(*inputs):
            return session.run(None, dict(zip(names, jax.tree.leaves(inputs), strict=True)))
    else:
        call = jax.export.deserialize(bytearray(path.read_bytes())).call
    size = np.size(predictor.initial_memory())

    def step(memory, obs, reward):
        rows = jax.tree.map(lambda x: x if np.ndim(reward) else np.asarray(x)[None], (obs, reward))
        memory = np.zeros((len(rows[1]), size), np.float32) if memory is None else memory
        inputs = [memory] * bool(size) + list(rows[: 1 + predictor.policy.needs_reward])
        action, *rest = jax.tree.leaves(call(*inputs))
        return action if np.ndim(reward) else action[0], rest[0] if size else None

    return step


def agent_by_agent(server):
    def step(memory, obs, reward):
        memories = memory if isinstance(memory, list) else [memory] * len(reward)
        answers = [
            server.step(own, jax.tree.map(operator.itemgetter(i), obs), reward=reward[i])
            for i, own in enumerate(memories)
        ]
        return tuple(map(list, zip(*answers, strict=True)))

    return step


def assert_served(predictor, run):
    actions = trained_actions(run.policy, run.env)
    assert_acts_as_trained(predictor.step, predictor.initial_memory(), run.env.unwrapped, actions)


@pytest.mark.parametrize("seed", [0, 1, 2, *map(slow, range(3, 14))])
def test_every_way_out_of_a_random_stack(seed, tmp_path):
    agent, env = random_stack(seed)
    run, bare = untrained_run(agent, env, seed), env.unwrapped
    actions, predictor = trained_actions(run.policy, env), oc.load_policy(run)
    run.save(tmp_path / "run")
    predictor.save(tmp_path / "policy.safetensors")
    stored = [oc.load_policy(tmp_path / name, env=env) for name in ("run", "policy.safetensors")]
    for way in (predictor, *stored):
        assert_acts_as_trained(way.step, predictor.initial_memory(), bare, actions)
    cache = predictor.cached()
    with predictor.batcher(max_batch=1, max_wait=0) as batcher:
        for way in (cache, cache, batcher):
            singly = bare.agent_shape != predictor.policy.agent_shape
            assert_acts_as_trained(
                agent_by_agent(way) if singly else way.step,
                predictor.initial_memory(),
                bare,
                actions,
            )
    assert cache.hits >= cache.misses > 0
    for name in ("policy.onnx", "policy.jaxexport"):
        assert_acts_as_trained(exported_step(predictor, tmp_path / name), None, bare, actions)
    wanted, partly = bare_episode(bare, actions)[2], layers(env)[len(layers(env)) // 2 - 1]
    for policy, place in ((run, bare), (stored[1], env), (stored[0], partly)):
        np.testing.assert_allclose(oc.evaluate(policy, place, 2)["return"], wanted, atol=1e-3)


@pytest.mark.parametrize("seed", [*range(100, 104), *map(slow, range(104, 130))])
def test_more_random_stacks_in_onnx(seed, tmp_path):
    run = untrained_run(*random_stack(seed), seed)
    step = exported_step(oc.load_policy(run), tmp_path / "policy.onnx")
    assert_acts_as_trained(step, None, run.env.unwrapped, trained_actions(run.policy, run.env))


def test_held_actions_sum_the_changed_rewards_and_pause_what_is_outside(tmp_path):
    env = wrappers.ActionRepeat(wrappers.ClipReward(wrappers.FrameStack(Recorder(), 2)), 2)
    env = wrappers.FrameStack(wrappers.PreviousActionAndReward(wrappers.ScaleReward(env, 0.5)), 2)
    run = untrained_run(small(recurrent="gru"), env)
    run.save(tmp_path)
    assert_served(predictor := oc.load_policy(tmp_path), run)  # without the environment's class
    for reward in (None, np.nan, [1.0, 2.0]):
        with pytest.raises(oc.InputError, match=r"PreviousActionAndReward.*reward=0\.0"):
            predictor.step(predictor.initial_memory(), [0.0, 0.0], reward=reward)
    for way in (predictor, predictor.policy, predictor.cached()):
        with pytest.raises(oc.InputError, match="initial_memory"):
            way.act([0.0, 0.0])


def test_rounding_leaves_the_wrappers_exact(tmp_path):
    mixing = np.array([[1.0, 0.003], [0.003, 1.0]], np.float32) * [[300], [1]]
    env = wrappers.TransformObservation(Recorder(), lambda obs: jnp.sin(obs @ mixing))
    run = untrained_run(small(), wrappers.RescaleAction(env))
    rounded = oc.load_policy(run).quantize(8).predictor
    wrapped = oc.load_policy(run, with_wrappers=False).quantize(8).predictor
    actions = trained_actions(wrapped.policy, run.env)
    assert_acts_as_trained(exported_step(rounded, tmp_path / "p.onnx"), None, Recorder(), actions)


@pytest.fixture(scope="module")
def same_spaces():
    """Nothing in its spaces shows whether its wrappers are applied."""
    bare = Recorder(oc.Box(-1.0, 1.0, (2,)))
    env = wrappers.TransformObservation(bare, mirrored, bare.observation_space)
    return untrained_run(small(), wrappers.TransformAction(env, jnp.negative))


def test_wrappers_that_keep_the_spaces_apply_once_or_are_refused(same_spaces):
    run, bare = same_spaces, same_spaces.env.unwrapped
    wanted = float(bare_episode(bare, trained_actions(run.policy, run.env))[2])
    again = wrappers.TransformObservation(bare, lambda obs: -jnp.tanh(obs))
    for env in (bare, wrappers.TransformAction(again, lambda action: -action)):
        assert oc.evaluate(run, env, 1)["return"] == pytest.approx(wanted, abs=1e-3)
    for env in (
        wrappers.TransformObservation(bare, jnp.tanh),
        wrappers.TransformAction(bare, jnp.negative),
    ):
        with pytest.raises(oc.InputError, match=f"has a {type(env).__name__} that differs"):
            oc.evaluate(oc.load_policy(run), env)


def test_a_function_is_not_stored_and_must_be_given_again(same_spaces, tmp_path):
    run, file = same_spaces, tmp_path / "policy.safetensors"
    run.save(folder := tmp_path / "run")
    oc.load_policy(run).save(file)
    other = wrappers.TransformAction(run.env.env, jnp.abs)
    for source in (folder, file):
        with pytest.raises(oc.InputError, match=r"env=TransformObservation\("):
            oc.load_policy(source)
    with pytest.raises(oc.InputError, match="TransformAction that gives other results"):
        oc.load_policy(file, env=other)
    with pytest.raises(oc.InputError, match="TransformAction, and this environment lacks it"):
        oc.load(folder, env=run.env.env)
    obs = np.float32([0.3, -0.2])
    inner = oc.load_policy(file, with_wrappers=False)
    np.testing.assert_allclose(
        oc.load_policy(file, env=run.env).act(obs), -inner.act(-np.tanh(obs)), 1e-4
    )


def test_commands_take_a_wrapped_environment(same_spaces, tmp_path, capsys, monkeypatch):
    run, module = same_spaces, types.ModuleType("my_stack")
    module.make = lambda: run.env
    monkeypatch.setitem(sys.modules, "my_stack", module)
    run.save(tmp_path)
    assert main(["export", str(tmp_path)]) == 2
    assert "--env module:function" in capsys.readouterr().err
    assert main(["export", str(tmp_path), "--env", "my_stack:make"]) == 0
    assert (
        main(["evaluate", str(tmp_path), "--env", "my_stack:make", "--episodes=1", "--json"]) == 0
    )
    printed = json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"]
    wanted = bare_episode(run.env.unwrapped, trained_actions(run.policy, run.env))[2]
    assert printed == pytest.approx(float(wanted), abs=1e-3)


class Doubled(wrappers.Wrapper):
    def step(self, key, state, action):
        return self.env.step(key, state, 2 * action)


class Shifted(wrappers.Wrapper):
    def step(self, key, state, action):
        state, obs, *outcome = self.env.step(key, state, action)
        return state, obs / 2, *outcome


class Twice(wrappers.Wrapper):
    def step(self, key, state, action):
        return self.env.step(key, self.env.step(key, state, action)[0], action)


class Reversed(wrappers.RescaleAction):
    def step(self, key, state, action):
        return super().step(key, state, -action)


class Bonus(wrappers.Wrapper):
    def step(self, key, state, action):
        state, obs, reward, terminated = self.env.step(key, state, action)
        return state, obs, reward + state["time"], terminated


class NeverFirst(wrappers.Wrapper):
    def action_mask(self, state):
        return jnp.arange(4) > 0


@pytest.mark.parametrize(
    "env",
    [
        *(kind(Recorder()) for kind in (Doubled, Shifted, Twice, Reversed)),
        wrappers.PreviousActionAndReward(Bonus(Recorder())),
        NeverFirst(Recorder(oc.Discrete(4))),
    ],
    ids=lambda env: type(layers(env)[0]).__name__,
)
def test_a_wrapper_that_does_not_say_what_it_changes_is_refused_by_name(env, tmp_path):
    run, name = untrained_run(small(), env), type(layers(env)[0]).__name__
    run.save(tmp_path)
    for attempt in (
        lambda: oc.load_policy(run),
        lambda: oc.load_policy(tmp_path),
        lambda: oc.load_policy(tmp_path, env=env),
        lambda: oc.evaluate(run, env.unwrapped),
    ):
        with pytest.raises(oc.InputError, match=f"{name} a method policy_conversions"):
            attempt()


def test_a_wrapper_that_only_changes_unseen_rewards_needs_no_declaration(tmp_path):
    env = wrappers.RescaleAction(wrappers.Randomize(Bonus(Recorder()), drift=(0.3, 0.3)))
    untrained_run(small(), env).save(tmp_path)
    assert oc.load_policy(tmp_path).policy.spec.action_space == Recorder().action_space


def test_a_declared_mask_is_served():
    class Mask(Conversion):
        def action_mask(self, memory, obs, action_mask):
            return jnp.arange(4) == 2

    class OnlyThird(wrappers.Wrapper):
        def action_mask(self, state):
            return jnp.arange(4) == 2

        def policy_conversions(self):
            return [Mask()]

    run = untrained_run(small(), OnlyThird(Recorder(oc.Discrete(4))))
    obs = np.random.default_rng(0).uniform(-1, 1, (8, 2))
    assert oc.load_policy(run).act(obs).tolist() == [2] * 8 != run.policy.act(obs).tolist()


def test_an_environment_can_list_its_own_conversions(tmp_path):
    class Standardized(Recorder):
        def policy_conversions(self):
            return [Standardize(np.array([90.0, 0.0]), np.array([4.0, 0.25]))]

    run = untrained_run(small(), Standardized())
    run.save(tmp_path)
    predictor = oc.load_policy(tmp_path)
    np.testing.assert_allclose(predictor.act([91, -0.25]), run.policy.act([0.5, -0.5]), 1e-5)
    assert predictor.value([91, -0.25]) == pytest.approx(float(run.policy.value([0.5, -0.5])), 1e-5)


def test_what_only_the_critic_sees_need_not_be_given():
    env = wrappers.FrameStack(Probe(masked=True), 2)
    run = untrained_run(small(actor_obs=("time",)), env)
    predictor, mask = oc.load_policy(run), [True, False, True]
    action, _ = predictor.step(predictor.initial_memory(), {"time": [2.0]}, mask)
    assert action == run.policy.act({"time": [[2.0], [2.0]]}, mask)


def test_agents_are_told_apart_in_any_batch():
    run = untrained_run(small(oc.MAPPO), wrappers.AgentId(TeamRecorder()))
    predictor = oc.load_policy(run)
    obs = np.random.default_rng(0).uniform(-1, 1, (5, 3, 2))
    wanted = run.policy.act({"observation": obs, "agent": np.tile(np.arange(3), (5, 1))})
    np.testing.assert_allclose(predictor.act(obs), wanted, atol=1e-5)
    with pytest.raises(oc.InputError, match=r"AgentId.*must end in 3"):
        predictor.act(obs[0, 0])


@pytest.mark.slow
def test_the_world_state_is_rebuilt_or_left_to_the_critic():
    class Hidden(TeamRecorder):
        def world_state(self, state):
            return state["actions"].ravel()

    for bare, actor_obs in ((TeamRecorder(), ()), (Hidden(), ("observation",))):
        run = untrained_run(small(oc.IPPO, actor_obs=actor_obs), WorldState(bare))
        assert_served(oc.load_policy(run), run)
    with pytest.raises(oc.InputError, match="WorldState reads from the environment's state"):
        oc.load_policy(untrained_run(small(oc.IPPO), WorldState(Hidden())))


def test_large_integers_survive_the_memory():
    class Last(oc.Policy):
        def act_batch(self, obs, action_mask):
            return obs[:, 0]

    whole = oc.Box(-(2**31), 2**31 - 1, (2,), np.int32)
    bare = type("Wide", (Recorder,), {"observation_space": whole})(whole)
    env, first = wrappers.FrameStack(bare, 2), [2**31 - 1, -(2**24) - 1]
    policy = converted(Last(oc.Spec(env.observation_space, whole)), conversions_of(env))
    _, memory = policy.step(policy.initial_memory(), np.int32(first))
    assert policy.step(memory, np.int32([0, 0]))[0].tolist() == first


@pytest.mark.slow
def test_common_functions_of_observations_reach_onnx(tmp_path):
    def features(obs):
        a, b = obs
        first, second = jnp.split(obs, 2)
        angles = jnp.stack([jnp.arctan2(a, b), jnp.round(3 * a), (5 * b) % 2, jnp.tan(a)])
        return jnp.concatenate([angles, jnp.tile(obs[::-1], 2), first * second])

    run = untrained_run(small(), SmoothActions(wrappers.TransformObservation(Recorder(), features)))
    step = exported_step(oc.load_policy(run), tmp_path / "policy.onnx")
    assert_acts_as_trained(step, None, Recorder(), trained_actions(run.policy, run.env))


def test_drawn_actions_are_converted_too():
    run = untrained_run(small(), wrappers.RescaleAction(Recorder()))
    (action, density), (own, own_density) = (
        policy.sample(KEY, [0.1, 0.2]) for policy in (oc.load_policy(run), run.policy)
    )
    np.testing.assert_allclose(action, np.array([1, 1.5]) + np.array([3, 0.5]) * own, 1e-5)
    assert density == pytest.approx(float(own_density), 1e-5)


def test_a_callers_agent_gets_the_settings_of_the_run(tmp_path):
    run = untrained_run(small(activation="relu"), Recorder())
    run.save(tmp_path)
    served = oc.load_policy(tmp_path, agent=small(activation="tanh"))
    np.testing.assert_allclose(served.act([0.5, -0.5]), run.policy.act([0.5, -0.5]), 1e-5)


def test_a_released_folder_is_served_with_its_wrappers():
    expected = json.loads((SAMPLES / "run-v2/expected.json").read_text())["wrapped"]
    predictor = oc.load_policy(SAMPLES / "run-v2/wrapped")
    memory = predictor.initial_memory()
    for frame in expected["obs"]:
        action, memory = predictor.step(memory, frame)
    np.testing.assert_allclose(action, expected["action"], rtol=1e-4)


def test_the_version_2_sample_acts_as_it_did():
    expected = json.loads((SAMPLES / "policy-v2/expected.json").read_text())
    env = wrappers.TransformObservation(oc.make_env("Pendulum-v1"), jnp.tanh)
    predictor = oc.load_policy(SAMPLES / "policy-v2/policy.safetensors", env=env)
    memory = predictor.initial_memory()
    for obs, reward, wanted in zip(*expected.values(), strict=True):
        action, memory = predictor.step(memory, obs, reward=reward)
        np.testing.assert_allclose(action, wanted, atol=1e-4)
    assert predictor.standing.state == "finished"
