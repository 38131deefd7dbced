"""A Python environment is scored, seeded and limited as one written in JAX is."""

import contextlib
import itertools
import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from probes import slow
from python_probes import MODES, WAYS, Ten, in_workers, played, sync

import openclaw_jax as oc
from openclaw_jax.envs.python_env import Tally

AGENT = oc.A2C(num_envs=2, rollout_steps=10, hidden=())
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def trained_on(env, steps=40):
    """The outcomes and the ended episodes of training's simulators, under action 0."""
    count = env.batch_for(2)
    tally, outcomes, episodes = Tally(env, count), [], []
    with contextlib.closing(env.open(count, 0)) as simulators:
        for _ in range(steps):
            outcomes.append(simulators.step(np.zeros(count, int)))
            results, ended = tally.add(outcomes[-1])
            episodes += [{k: x[i] for k, x in results.items()} for i in np.flatnonzero(ended)]
    return outcomes, {name: {x[name] for x in episodes} for name in episodes[0]}


class Shaped(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return obs, 1e7 - reward, terminated, truncated, {}


class VectorShaped(gym.vector.VectorRewardWrapper):
    def rewards(self, rewards):
        rewards -= 3
        return rewards


OF_REWARDS = [
    lambda env: wrappers.ClipReward(env, -1, 1),
    wrappers.NormalizeReward,
    lambda env: wrappers.TransformReward(env, lambda reward: -reward),
    Shaped,
    lambda env: wrappers.MaxAndSkipObservation(env, 2),
    wrappers.RecordEpisodeStatistics,
]
OF_VECTORS = [
    lambda env: wrappers.vector.ClipReward(env, -1, 1),
    wrappers.vector.NormalizeReward,
    VectorShaped,
    wrappers.vector.DictInfoToList,
]


@every_way
@pytest.mark.parametrize("seed", range(4))
def test_returns_are_the_tasks_own_under_any_stack_of_wrappers(way, seed):
    generator = random.Random(seed)
    inner, outer = generator.sample(OF_REWARDS, seed), generator.sample(OF_VECTORS, 1)

    def make():
        env = Ten()
        for wrap in inner:
            env = wrap(env)
        return env

    source = way(make)
    env = oc.Gymnasium(outer[0](source) if isinstance(source, gym.vector.VectorEnv) else source)
    assert trained_on(env)[1]["return"] == {50}
    assert played(env)["return"].tolist() == [50] * 3


def clipped():
    return wrappers.ClipReward(Ten(), -1, 1)


@pytest.mark.parametrize("way", [WAYS["instance"], sync, slow(in_workers)])
def test_the_agent_learns_from_the_wrapped_reward_and_a_monitor_sees_the_true_one(way):
    with contextlib.closing(way(clipped)) as source:
        run = oc.train(
            AGENT, oc.Gymnasium(source), 40, monitor=oc.Monitor(evaluate_every=20, episodes=3)
        )
        assert run.evaluate(3).tolist() == [50] * 3
        source.reset()
        assert "openclaw" not in str(source.step(source.action_space.sample())[-1])
    assert (run.metrics["reward"].tolist(), run.metrics["return"].tolist()) == ([1, 1], [50, 50])
    assert run.evaluations == ((20, 50), (40, 50))


def test_what_counts_as_the_tasks_own_reward():
    class StepsToReset(Ten):
        def reset(self, **options):
            super().reset(**options)
            return self.step(0)[0], {}

    class Objectives(Ten):
        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, np.array([reward, 1]), *rest

    class Declaring(Shaped):
        def own_return(self):
            return -self.unwrapped.time

    line = oc.wrappers.ScaleReward(oc.make_env("CartPole-v1", max_steps=3), 9.0)
    for make, expected in [
        (lambda: Shaped(StepsToReset()), 40),
        (lambda: sync(StepsToReset, "SameStep"), 40),
        (lambda: wrappers.TransformReward(Objectives(), np.sum), 55),
        (lambda: Declaring(Ten()), -5),
        (lambda: oc.to_gymnasium(line), 3),
    ]:
        assert played(oc.Gymnasium(make), 2)["return"].tolist() == [expected] * 2


class Lives(Ten):
    def step(self, action):
        return *super().step(action)[:4], {"lives": 3 - self.time // 2}


class EndsAtALife(gym.Wrapper):
    def __init__(self, env, restarts):
        super().__init__(env)
        self.restarts, self.is_over = restarts, True

    def reset(self, **options):
        if self.is_over or self.restarts:
            return self.env.reset(**options)
        return np.float32([self.unwrapped.time]), {}

    def step(self, action):
        obs, reward, self.is_over, truncated, info = self.env.step(action)
        return obs, np.sign(reward), self.unwrapped.time % 2 == 0, truncated, info


@every_way
@pytest.mark.parametrize(("restarts", "length"), [(False, 6), (True, 2)])
def test_a_game_that_goes_on_after_a_lost_life_is_reported_whole(way, restarts, length):
    env = oc.Gymnasium(way(lambda: EndsAtALife(Lives(6), restarts)))
    assert played(env, 2)["return"].tolist() == [10 * length] * 2


@every_way
def test_a_lost_life_ends_only_what_is_learned(way):
    outcomes, results = trained_on(oc.Gymnasium(way(lambda: EndsAtALife(Lives(6), False))))
    assert results == {"return": {60}, "length": {6}}
    assert {x.next_obs[0, 0] for x in outcomes if x.terminated[0]} == {2, 4, 6}


MODULES_OWN = np.random.default_rng()


class Careless(Ten):
    """Draws from every generator but its own. Its length depends on the action."""

    def __init__(self):
        self.generator, self.python = np.random.default_rng(), random.Random()

    def draw(self):
        own = self.generator.random() + self.python.random() + self.np_random.random()
        shared = np.random.random() + random.random() + MODULES_OWN.random()
        return own + shared + self.observation_space.sample()[0] / 1e6

    def reset(self, *, seed=None, options=None):
        self.time, self.start = 0, self.draw()
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        ended = self.time >= 1 + action + int(self.start * 100) % 3
        return np.float32([0]), self.draw(), ended, False, {"start": self.start}


def test_an_episode_depends_on_the_seed_and_its_number_alone():
    before = np.random.get_state()[1].tolist(), random.getstate(), MODULES_OWN.bit_generator.state
    first = played(oc.Gymnasium(Careless, last_info="start"), 20)
    assert len(set(first["start"])) == 20
    with contextlib.closing(in_workers(Careless)) as workers:
        for source in [*(way(Careless) for way in WAYS.values()), sync(Careless, count=3), workers]:
            env = oc.Gymnasium(source, last_info="start")
            np.testing.assert_array_equal(played(env, 7)["return"], first["return"][:7])
            np.testing.assert_array_equal(played(env, 18, action=1)["start"], first["start"][:18])
            assert set(played(env, 3, seed=1)["start"]).isdisjoint(first["start"])
    after = np.random.get_state()[1].tolist(), random.getstate(), MODULES_OWN.bit_generator.state
    assert before == after


@every_way
def test_a_seed_decides_a_run(way):
    env = oc.Gymnasium(way(Careless))
    first, again, other = (oc.train(AGENT, env, 20, seed=x).metrics["return"] for x in (1, 1, 2))
    assert first == again != other


def test_a_vector_that_simulates_all_at_once_repeats_its_starts():
    env = oc.Gymnasium(gym.make_vec("CartPole-v1", 4))
    lengths = played(env, 12)["length"]
    assert len(set(lengths)) > 1
    np.testing.assert_array_equal(played(env, 7)["length"], lengths[:7])


class AllAtOnce(gym.vector.VectorEnv):
    """Its first episode never ends, and its second ends after two steps. It resets only all."""

    num_envs, metadata = 2, {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
    single_observation_space, single_action_space = Ten.observation_space, Ten.action_space
    observation_space = gym.vector.utils.batch_space(Ten.observation_space, 2)

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros(2, np.float32)
        return self.time[:, None], {}

    def step(self, actions):
        self.time = (self.time + 1) % np.float32([1e6, 3])
        ended = self.time == [-1, 2]
        return self.time[:, None], np.sign(self.time), ended, np.zeros(2, bool), {}


@every_way
@pytest.mark.parametrize(("own", "limit"), [(None, 4), (6, 4), (3, 7)])
def test_a_limit_truncates_at_the_true_last_observation(way, own, limit):
    def make():
        return Ten(0) if own is None else wrappers.TimeLimit(Ten(0), own)

    source = way(make)
    for name in ("max_steps", "max_episode_steps"):
        env = oc.Gymnasium(source, **{name: limit})
        outcomes, results = trained_on(env)
        assert results == {"return": {10 * limit}, "length": {limit}}
        assert not any(x.terminated.any() for x in outcomes)
        assert {x.next_obs[0, 0] for x in outcomes if x.truncated[0]} == {limit}
        assert played(env)["length"].tolist() == [limit] * 3
    if own is not None:
        assert played(oc.Gymnasium(source))["length"].tolist() == [own] * 3


def test_limits_of_vectors_that_simulate_all_at_once():
    env = oc.Gymnasium(AllAtOnce(), max_steps=4)
    outcomes, results = trained_on(env)
    assert results["length"] == {2, 4}
    assert [x.truncated[0] for x in outcomes[:8]] == [False, False, False, True] * 2
    assert played(env, 4)["length"].tolist() == [4, 2, 4, 2]
    cartpoles = gym.make_vec("CartPole-v1", 2, max_episode_steps=3)
    assert played(oc.Gymnasium(cartpoles, max_steps=6))["length"].tolist() == [6] * 3
    assert played(oc.Gymnasium(cartpoles))["length"].tolist() == [3] * 3


def test_a_limit_follows_the_options_that_are_replaced():
    env = oc.make_env("gymnasium:Pendulum-v1", max_episode_steps=3)
    for changes in ({"max_episode_steps": 5}, {"max_steps": 5}):
        assert played(env.replace(**changes), 1)["length"].tolist() == [5]
    runs = oc.sweep(AGENT, oc.Gymnasium(Ten), 20, seeds=1, grid={"env.steps": [2, 4]})
    assert [run.metrics["length"][0] for run in runs] == [2, 4]


class Guarded(Ten):
    """Allows only the action that is the time's parity."""

    observation_space = gym.spaces.Dict(
        action_mask=gym.spaces.MultiBinary(2), time=Ten.observation_space
    )

    def mask(self):
        return np.int8([self.time % 2 == 0, self.time % 2])

    def reset(self, **options):
        return {"time": super().reset(**options)[0], "action_mask": self.mask()}, {}

    def step(self, action):
        obs, *rest = super().step(action)
        return {"time": obs, "action_mask": self.mask()}, *rest


class Calling(Ten):
    action_masks = Guarded.mask


@pytest.mark.parametrize(("mode", "as_list"), list(itertools.product(MODES, [False, True])))
@pytest.mark.parametrize("make", [Calling, lambda: wrappers.FlattenObservation(Guarded())])
def test_masks_and_numbers_come_through_a_vector(make, mode, as_list):
    vector = sync(make, mode)
    vector = wrappers.vector.DictInfoToList(vector) if as_list else vector
    env = oc.Gymnasium(vector, max_steps=3, last_info="time", summed_info="time")
    outcomes, results = trained_on(env)
    assert (results["time"], results["total_time"]) == ({3}, {6})
    for outcome in outcomes:
        odd = outcome.next_obs[0, -1] % 2 == 1
        assert outcome.next_action_mask[0].tolist() == [not odd, odd]


def test_a_logged_number_can_be_the_score():
    class Quick(Ten):
        score, score_direction = "time", "min"

    chosen = oc.Gymnasium(Ten, last_info="time", score="time", score_direction="min")
    for env in (oc.Gymnasium(Quick), chosen):
        run = oc.train(AGENT, env, 40, monitor=oc.Monitor(evaluate_every=20, episodes=1, target=6))
        assert (run.evaluations, bool(run.stopped)) == (((20, 5),), True)


class Doubling(gym.vector.VectorWrapper):
    def step(self, actions):
        obs, *rest = self.env.step(actions)
        return 2 * obs + 1, *rest


class Hooked(oc.Gymnasium):
    def between_iterations(self, key, iteration, policy):
        return self


class Counting(Ten):
    def after_episodes(self, count):
        return self


class Watching(Ten):
    def after_rollout(self, rollout):
        return self


SHARED = Ten()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Hooked(Ten), "Hooked.between_iterations would never be called"),
        (lambda: oc.Gymnasium(Counting), "Counting.after_episodes would never be called"),
        (lambda: oc.Gymnasium(Watching), "Watching.after_rollout would never be called"),
        (lambda: oc.Gymnasium(Ten, score="time"), "last_info='time'"),
        (lambda: oc.Gymnasium(Ten, score_direction="up"), "score_direction"),
        (lambda: oc.Gymnasium(Ten, last_info="tme"), "Did you mean 'time'"),
        (lambda: oc.Gymnasium(lambda: SHARED), "a new one at each call"),
        (lambda: oc.Gymnasium(lambda: 3), "must make a gymnasium.Env"),
        (lambda: oc.Gymnasium(Doubling(sync(Ten, "SameStep")), max_steps=2), "final_obs"),
    ],
)
def test_what_cannot_be_right_is_refused(make, message):
    with pytest.raises(oc.InputError, match=message):
        trained_on(make())


def test_check_env_plays_a_python_environment():
    class Outside(Ten):
        observation_space = gym.spaces.Box(0, 3, (1,))

    class Stuck(Ten):
        def action_masks(self):
            return [self.time < 2, False]

    class Remembering(Ten):
        calls = itertools.count()

        def step(self, action):
            return np.float32([0]), next(self.calls), False, False, {}

    for source in (Careless, sync(Calling), "Pendulum-v1", "FrozenLake-v1"):
        oc.check_env(oc.Gymnasium(source, max_steps=9))
    for source, message in [
        (Outside, "outside Box"),
        (Stuck, "allowed no action"),
        (Remembering, "two different episodes"),
        (lambda: wrappers.TransformReward(Ten(), lambda _: np.nan), "reward was nan"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            oc.check_env(oc.Gymnasium(source, max_steps=9))
