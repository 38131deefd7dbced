"""What the recommender's environments and agents accept takes effect."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_sources import EVEN, rated, write

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.core.settings import values
from openclaw_jax.recommender.belief.policy import action_for, move_in
from openclaw_jax.recommender.data import transe
from openclaw_jax.recommender.published.policy import choice_in

pytestmark = pytest.mark.filterwarnings("ignore:Kept")


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A small catalogue, with random vectors in place of pretraining."""

    def vectors(triples, spans, seed):
        return np.random.default_rng([seed, len(triples)]).random((spans.max(), 4), np.float32)

    monkeypatch.setattr(transe, "pretrain", vectors)
    tastes = [("user", "attribute"), ("user 0", "unheard of")]
    return str(write(tmp_path / "a", interactions=rated(), user_attributes=tastes))


def is_same(one, other):
    (a, shape), (b, other_shape) = jax.tree.flatten(one), jax.tree.flatten(other)
    return shape == other_shape and all(map(np.array_equal, a, b))


@pytest.mark.parametrize("name", ["Recommend-v0", "Recommend-v1"])
@pytest.mark.parametrize(
    "change",
    [{"pretraining_seed": 1}, {"trust_user_attributes": True}, {"questions": 3}, {"data": "b"}],
)
def test_a_changed_environment_equals_a_constructed_one(name, change, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "b", interactions=rated(bad=5))
    env, expected = oc.make_env(name, data=data), oc.make_env(name, **{"data": data} | change)
    as_stored = type(env)(**values(env) | {"fingerprint": str(env.fingerprint)})
    assert not is_same(env, expected)
    for start in (env, as_stored, pickle.loads(pickle.dumps(env))):
        assert is_same(start.replace(**change), expected)
        assert is_same(dataclasses.replace(start, **change), expected)


def test_other_settings_need_no_catalogue(data, monkeypatch):
    env = oc.make_env("Recommend-v1", data=data)
    monkeypatch.setattr(transe, "pretrain", None)
    assert is_same(env.replace(questions=3, wrong_rate=0.3).world, env.world)


@pytest.mark.parametrize(
    ("kind", "name", "setting"),
    [
        ("BeliefRecommender", "Recommend-v1", "patience"),
        ("Recommender", "Recommend-v0", "order_weight"),
    ],
)
def test_the_policy_follows_the_agents_setting(kind, name, setting, data):
    agent, env = getattr(recommender, kind)(), oc.make_env(name, data=data)
    shapes = jax.eval_shape(lambda: oc.init(agent, env, jax.random.key(0), steps=1).agent)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    assert getattr(agent.replace(**{setting: 2.0}).policy(state), setting) == 2


def test_agents_learn_from_the_action_in_the_rollout():
    moves = jnp.arange(11)
    assert move_in(action_for(moves, jnp.zeros((11, 50)))).tolist() == moves.tolist()
    # The first asks, the second recommends, and the third has nothing left to ask.
    action = np.zeros((3, 21), np.float32)
    action[:, 0], action[:, 1 + 4], action[:, 11 + 2], action[:, 11 + 9] = (-1, 1, -1), 1, 0.5, 1
    shortlists = np.zeros((3, 2, 10), np.int32)
    shortlists[:, 1, 9], shortlists[2, 0] = -1, -1
    option, entry = choice_in(action, {"shortlists": shortlists})
    assert (option.tolist(), entry.tolist()) == ([0, 1, 1], [4, 2, 2])


@pytest.mark.slow
def test_a_user_is_not_shown_what_they_rated_low(data):
    agent = recommender.BeliefRecommender(num_envs=2, rollout_steps=2, minibatches=1, epochs=1)
    run = oc.train(agent, oc.make_env("Recommend-v1", data=data), 4)

    def shown(user):
        talk, seen = recommender.Conversation(run, user, show_rated=True), set()
        prompt = talk.start("KIND\u00a00")
        while prompt is not None:
            seen.update(prompt.ids if prompt.kind == "recommend" else ())
            prompt = talk.answer(unsure=prompt.ids if prompt.kind == "ask" else ())
        return seen

    everything = {f"pie {n}" for n in range(0, 20, 3)}
    assert (shown(None), shown("user\u00a01")) == (everything, everything & {x for _, x in EVEN})
