"""Any of Gymnasium's usual spaces, on every path; and any way of handing an environment over."""

import contextlib
import dataclasses
import functools
import threading

import gymnasium as gym
import hypothesis
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import strategies as st
from probes import SEEDS, slow

import openclaw_jax as oc
from openclaw_jax.envs.adapters.gymnasium_spaces import ours

shapes = st.sampled_from([(), (1,), (3,), (2, 2), (2, 1, 2)])
whole_types = st.sampled_from([np.int8, np.uint8, np.int32, np.int64])
float_bounds = st.sampled_from([(-1, 1), (0.1, 0.3), (-1e4, 7), (-np.inf, np.inf), (0, np.inf)])
leaves = st.one_of(
    st.builds(
        lambda bounds, shape, dtype: spaces.Box(*bounds, shape, dtype),
        float_bounds,
        shapes,
        st.sampled_from([np.float16, np.float32, np.float64]),
    ),
    st.builds(lambda shape, dtype: spaces.Box(2, 9, shape, dtype), shapes, whole_types),
    st.builds(lambda shape: spaces.Box(0, 1, shape, bool), shapes),
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3)),
    st.builds(
        lambda shape, dtype: spaces.MultiDiscrete(
            np.full(shape or 1, 3), dtype, start=np.ones(shape or 1, int)
        ),
        shapes,
        whole_types,
    ),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, [2, 2]])),
)
any_space = st.one_of(
    leaves,
    st.builds(lambda z, a: spaces.Dict([("z", z), ("a", a)]), leaves, leaves),
    st.builds(lambda *parts: spaces.Tuple(parts), leaves, leaves),
)
# Real environments give lists, wider dtypes and arrays of one number for what they declare.
LOOSE = [
    (lambda x: x, float, bool),
    (lambda x: np.asarray(x).tolist(), int, int),
    (lambda x: np.asarray(x, float), lambda x: np.array([x]), lambda x: np.array([x])),
]


class Strict(gym.Env):
    """Insists on actions of its own space."""

    def __init__(self, observation_space, action_space, loose):
        self.observation_space, self.action_space, self.loose = (
            observation_space,
            action_space,
            loose,
        )
        self.observation_space.seed(0)

    def observe(self):
        return jax.tree.map(self.loose[0], self.observation_space.sample())

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), (action, self.action_space)
        self.time += 1
        return self.observe(), self.loose[1](1), self.loose[2](self.time == 3), False, {}


def agents_for(space):
    small = {"num_envs": 1, "hidden": (4,)}
    replay = small | {"warmup_steps": 3, "batch_size": 2, "replay_capacity": 16}
    if isinstance(space, spaces.Discrete):
        yield oc.DQN(**replay)
    if isinstance(space, spaces.Box) and space.is_bounded():
        yield from (oc.TD3(**replay), oc.SAC(**replay))
    yield oc.A2C(**small, rollout_steps=4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(precision lowered|Casting input)")
@hypothesis.settings(max_examples=16, phases=[hypothesis.Phase.generate])
@hypothesis.given(any_space, any_space, st.sampled_from(LOOSE), st.data())
def test_every_path_gives_actions_of_the_environments_own_space(
    tmp_path_factory, observation_space, action_space, loose, data
):
    make = functools.partial(Strict, observation_space, action_space, loose)
    agent, own = data.draw(st.sampled_from(list(agents_for(action_space)))), make()
    env, folder, obs = oc.Gymnasium(make), tmp_path_factory.mktemp("run"), own.reset()[0]
    run = oc.train(agent, env, 8, out=folder)
    assert run.evaluate(2, greedy=False).tolist() == [3, 3]
    predictor = oc.load_policy(folder)
    trainer = oc.Trainer(agent, env.observation_space, env.action_space, 8)
    actions = [jax.device_get(run.policy.act(obs)), predictor.act(obs), trainer.act(obs)]
    actions.append(predictor.sample(jax.random.key(0), obs)[0])
    trainer.record(loose[1](1), own.observe(), loose[2](False))

    predictor.save(folder / "policy.onnx")
    predictor.save(folder / "policy.jaxexport")
    batch = jax.tree.map(lambda x: x[None], run.policy.spec.on_host(obs, None)[0])
    exported = jax.export.deserialize(bytearray((folder / "policy.jaxexport").read_bytes()))
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    feed = zip((x.name for x in session.get_inputs()), jax.tree.leaves(batch), strict=True)
    from_onnx = jax.tree.unflatten(
        jax.tree.structure(env.action_space), session.run(None, dict(feed))
    )
    for batched in (exported.call(batch), from_onnx):
        actions.append(jax.tree.map(lambda x: np.asarray(x)[0, ...], batched))
    for action in actions:
        assert action_space.contains(action), action


def test_boolean_actions_are_rounded_into_their_bounds():
    space = ours(spaces.Box(0, 1, (3,), bool), action=True)
    assert jax.jit(space.nearest)(np.float32([-2, 0.4, 3])).tolist() == [False, False, True]


class Paying(gym.Env):
    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, actions=2):
        self.action_space = spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


def tiny(num_envs=1):
    return oc.A2C(num_envs=num_envs, rollout_steps=16, hidden=(4,))


@pytest.mark.parametrize("seed", [SEEDS[0], *map(slow, SEEDS[1:])])
def test_a_time_limit_is_bootstrapped_through_in_gymnasium_and_by_a_trainer(seed):
    """Taking the limit of 5 for the end would give about 3."""
    agent = tiny().replace(gamma=0.9, critic_learning_rate=0.1)
    run = oc.train(agent, oc.Gymnasium(Paying, max_steps=5), 5000, seed=seed)
    trainer = oc.Trainer(agent, ours(Paying.observation_space), oc.Discrete(2), 5000, seed=seed)
    for step in range(1, 5001):
        trainer.act([0.0])
        trainer.record(1.0, [0.0], False, step % 5 == 0)
    assert np.nanmean(trainer.run.metrics["length"]) == 5
    assert trainer.run.seconds > 0
    for policy in (run.policy, trainer.run.policy):
        assert policy.value([0.0]) == pytest.approx(10, abs=0.3)


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_id_that_is_registered_again_means_its_second_definition():
    for limit, actions in [(3, 2), (9, 5)]:
        gym.register("Again-v0", Paying, max_episode_steps=limit, kwargs={"actions": actions})
        run = oc.train(tiny(), oc.make_env("gymnasium:Again-v0"), 32)
        assert (run.metrics["length"][-1], run.policy.spec.action_space.n) == (limit, actions)


@pytest.mark.filterwarnings("ignore:builtin type")
def test_an_instance_keeps_what_was_changed_in_it():
    lander = gym.make("LunarLander-v3")
    lander.unwrapped.gravity = -2.0
    with contextlib.closing(oc.Gymnasium(lander).open(2, 0)) as simulators:
        assert [env.unwrapped.world.gravity[1] for env in simulators._envs] == [-2, -2]


def test_an_instance_that_cannot_be_copied_trains_alone():
    @dataclasses.dataclass
    class Locked(Paying):
        lock: object = dataclasses.field(default_factory=threading.Lock)
        action_space = spaces.Discrete(2)

    env = oc.Gymnasium(Locked(), max_steps=4)
    assert oc.train(tiny(), env, 32).evaluate(2).tolist() == [4, 4]
    with pytest.raises(oc.InputError, match="Pass a function that makes it"):
        oc.train(tiny(2), env, 32)


def cartpoles(kind=gym.vector.SyncVectorEnv, **options):
    return kind([lambda: gym.make("CartPole-v1")] * 2, **options)


def same_step_before_another_is_made():
    first = cartpoles(autoreset_mode="SameStep")
    cartpoles()
    return first


class Checking(oc.A2C):
    def update(self, state, key, rollout, clock):
        fallen = (abs(rollout.next_obs[..., 2]) > np.radians(12)) | (
            abs(rollout.next_obs[..., 0]) > 2.4
        )
        return state, {"false": ((fallen != rollout.terminated) | (rollout.reward != 1)).sum()}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "make",
    [
        same_step_before_another_is_made,
        lambda: cartpoles(gym.vector.AsyncVectorEnv, shared_memory=False, context="spawn"),
        lambda: gym.make_vec("CartPole-v1", 2),
    ],
    ids=["same step", "async", "native"],
)
def test_vector_environments_give_true_transitions(make):
    vector = make()
    metrics = oc.train(Checking(num_envs=2, hidden=()), oc.Gymnasium(vector), 320).metrics
    vector.close()
    assert metrics["episodes"].sum() > 5
    assert not metrics["false"].any()
    np.testing.assert_array_equal(metrics["return"], metrics["length"])


def test_vector_wrappers_see_the_episodes_that_we_see():
    vector = gym.wrappers.vector.RecordEpisodeStatistics(cartpoles(), buffer_length=1000)
    env = oc.Gymnasium(gym.wrappers.vector.NormalizeObservation(vector))
    metrics = oc.train(tiny(2), env, 2000).metrics
    ours = np.nansum(metrics["length"] * metrics["episodes"]) / metrics["episodes"].sum()
    assert ours == pytest.approx(np.mean(vector.length_queue), rel=0.03)


def test_a_monitor_that_cannot_have_a_copy_is_refused_before_compiling(compilations):
    vector = cartpoles()
    vector.envs[0].lock = threading.Lock()
    with pytest.raises(oc.InputError, match="monitor"):
        oc.train(tiny(2), oc.Gymnasium(vector), 32, monitor=oc.Monitor())
    assert not [event for event in compilations if "backend_compile" in event]


def test_no_evaluation_is_endless(monkeypatch, own_programs):
    monkeypatch.setattr("openclaw_jax.envs.adapters.gymnasium_source.NO_LIMIT", 50)
    run = oc.train(tiny(2), oc.Gymnasium(gym.vector.SyncVectorEnv([Paying] * 2)), 32)
    assert run.evaluate(2).tolist() == [50, 50]
