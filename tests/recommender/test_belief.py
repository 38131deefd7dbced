"""The belief, its questions, and simulated users who make mistakes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.recommender import evaluation
from openclaw_jax.recommender.baselines import best_rule
from openclaw_jax.recommender.belief import belief, questions
from openclaw_jax.recommender.belief.belief import Assumptions
from openclaw_jax.recommender.belief.env import PRIVATE
from openclaw_jax.recommender.data.world import has_attributes
from openclaw_jax.recommender.dialogue.rules import NO, UNSURE, YES, Move

pytestmark = pytest.mark.xdist_group("recommender")
NOTHING = np.full(10, -1, np.int32)


@pytest.fixture(scope="module")
def env():
    return oc.make_env("Recommend-v1")


@pytest.fixture(scope="module")
def features(env):
    return env.catalogue().features.toarray() > 0


@jax.jit
def arrive(env, pair):
    return env.look(env.arrive(pair, env.opening(pair, 0.5)))


@jax.jit
def look(env, state):
    return env.look(state)


@jax.jit
def answer_and_respond(env, state, asked, key):
    return env.answers(state, asked, key), env.respond(state, Move(NOTHING, asked), key)[0]


@jax.jit
def step(env, state, action):
    return env.step(jax.random.key(0), state, action)


begin, advance = jax.jit(belief.begin, static_argnums=3), jax.jit(belief.advance)


@pytest.mark.slow
def test_membership_equals_the_catalogue_for_rows_of_any_length(env):
    generator, size = np.random.default_rng(0), 60
    for counts in ([0, 1, 7, 8, 9, 0, 16, 17, 40, 0], [8, 8], [33, 1]):
        lists = [np.sort(generator.choice(size, count, replace=False)) for count in counts]
        rows = [np.pad(x, (0, -len(x) % 8), constant_values=size).reshape(-1, 8) for x in lists]
        world = env.arrays._replace(
            rows=np.concatenate(rows),
            row_starts=np.cumsum([0, *map(len, rows)]),
            row_slots=np.arange(max(map(len, rows))),
        )
        found = jax.jit(has_attributes)(world, np.arange(-1, len(counts)), np.arange(-2, size))
        assert found.tolist() == [[False, *(a in x for x in lists)] for a in range(-2, size)]


@pytest.mark.parametrize(
    ("answer", "second_wish", "with_it"),
    # A quarter has the attribute. With ω = 0.5, the others' chance of a yes is 0.1 + 0.8 / 8.
    [(YES, 0, 0.75), (NO, 0, 1 / 28), (UNSURE, 0, 0.25), (YES, 0.5, 0.6), (NO, 0.5, 0.04)],
)
def test_an_answer_shifts_the_belief_by_bayes_rule(env, features, answer, second_wish, with_it):
    items = np.r_[np.flatnonzero(features[:, 3])[:1], np.flatnonzero(~features[:, 3])[:3]]
    zeros = jnp.zeros(4)
    before = begin(env.arrays, 0, jnp.int32(0), 2).replace(
        items=jnp.array(items), live=zeros == 0, prior=zeros, evidence=zeros, habit=zeros
    )
    move, assumed = Move(NOTHING, jnp.array([3, -1])), Assumptions(0.1, second_wish)
    after = advance(env.arrays, before, move, jnp.array([answer, NO]), assumed)
    np.testing.assert_allclose(after.chances, [with_it, *[(1 - with_it) / 3] * 3], rtol=1e-5)
    shown = Move(jnp.array([0, *NOTHING[1:]]), jnp.array([-1, -1]))
    after = advance(env.arrays, after, shown, jnp.array([NO, NO]), assumed)
    np.testing.assert_allclose(after.chances, [0, 1 / 3, 1 / 3, 1 / 3], rtol=1e-5)


def told(has, assumed):
    """The mutual information of some attributes' answers and the item, by listing all outcomes."""
    yes = np.asarray(assumed.chance_of_yes(has, has.mean(1, keepdims=True)), float)
    outcomes = itertools.product([True, False], repeat=len(has))
    given = np.array([np.where(np.array(x)[:, None], yes, 1 - yes).prod(0) for x in outcomes])
    return (given * np.log(given / given.mean(1, keepdims=True))).sum(0).mean()


def test_information_equals_a_sum_over_all_outcomes():
    has, assumed = np.float32(np.random.default_rng(0).random((4, 30)) < 0.4), Assumptions(0.1, 0.3)
    alone, overlap = jax.device_get(jax.jit(questions.information)(has, assumed))
    for a, b in itertools.combinations(range(4), 2):
        expected = told(has[[a, b]], assumed)
        assert alone[a] + alone[b] - overlap[a, b] == pytest.approx(expected, abs=1e-5)


def test_the_first_question_is_the_best_pair_of_one_type(env, features):
    env = env.replace(habit_share=0.0)
    for pair in env.world.test_pairs[::300]:
        known = arrive(env, pair)[0].dialogue
        live = np.arange(len(known.live)) < 64  # each of which is then drawn twice
        known = known.replace(live=jnp.array(live), prior=0 * known.prior)
        offered = jax.jit(questions.shortlist, static_argnums=2)(
            env.arrays, known, 2, env.assumptions
        )
        has, types = np.float32(features[np.asarray(known.items)[live]].T), env.world.types
        pairs = [
            x for x in itertools.combinations(range(len(types)), 2) if len(set(types[[*x]])) == 1
        ]
        most = max(told(has[[*x]], env.assumptions) for x in pairs)
        assert offered.information[0] == pytest.approx(most, abs=1e-4)
        listed = np.asarray(offered.attributes)
        assert told(has[listed[0]], env.assumptions) == pytest.approx(most, abs=1e-4)
        assert len({frozenset(x) for x in listed.tolist()}) == 10
        assert (types[listed[:, 0]] == types[listed[:, 1]]).all()


@pytest.mark.parametrize("name", ["Recommend-v0", "Recommend-v1"])
def test_simulated_users_err_at_their_rates_and_no_attribute_is_asked_twice(name, features):
    env = oc.make_env(name, wrong_rate=0.2, unsure_rate=0.3)
    pair, asked = env.world.test_pairs[0], jnp.arange(features.shape[1])
    state, keys = arrive(env, pair)[0], jax.random.split(jax.random.key(0), 200)
    said = np.asarray(jax.jit(jax.vmap(lambda key: env.answers(state, asked, key)))(keys))
    truth = np.where(features[pair[1:]].any(0), YES, NO)
    assert [(said == x).mean() for x in (-truth, UNSURE)] == pytest.approx([0.2, 0.3], abs=0.02)

    @jax.jit
    def ask(env, state, key):
        move = env.move(state.outlook, jnp.zeros(env.action_space.shape))
        return env.look(env.respond(state, move, key)[0])[0], move.asked

    heard = []
    for key in keys[:14]:
        state, asked = ask(env, state, key)
        heard += [a for a in asked.tolist() if a >= 0]
    assert len(heard) == len(set(heard)) > 5


@pytest.mark.parametrize("name", ["Recommend-v0", "Recommend-v1"])
def test_exactly_the_first_yes_becomes_a_wrong_no(name, features):
    env = oc.make_env(name, wrong_rate=0, unsure_rate=0, wrong_nos=1)
    pair, key = env.world.test_pairs[0], jax.random.key(0)
    state, held = arrive(env, pair)[0], features[pair[1:]].any(0)
    (a, b, c), (x, y) = np.flatnonzero(held)[:3], np.flatnonzero(~held)[:2]
    for asked, expected in (([x, y], [NO, NO]), ([a, b], [NO, YES]), ([c, -1], [YES, NO])):
        said, state = answer_and_respond(env, state, np.int32(asked), key)
        assert said.tolist() == expected


@pytest.mark.slow
def test_a_belief_survives_the_wrong_no_that_pruning_does_not():
    envs = [
        oc.make_env(name, wrong_rate=0, unsure_rate=0, wrong_nos=1)
        for name in ("Recommend-v0", "Recommend-v1")
    ]
    players = {name: (best_rule(e), e) for name, e in zip("pb", envs, strict=True)}
    success = evaluation.compare(players, envs[0].world.test_pairs[::3], 0).figures["sr_at_15"]
    assert success["p"] < 0.8
    assert success["b"] > 0.95


def test_the_targets_reach_only_the_private_observations(env):
    state, obs = arrive(env, env.world.test_pairs[0])
    moved = state.replace(targets=state.outlook.slots[-2:], fallibility=jnp.float32(2))
    other = look(env, moved)[1]
    assert {name for name in obs if not np.allclose(obs[name], other[name], atol=1e-5)} == {
        *PRIVATE
    }


def test_ending_when_lost_costs_what_playing_on_would():
    env, recommend = oc.make_env("Recommend-v0"), np.float32([1, *[0] * 20])
    state = arrive(env, env.world.test_pairs[0])[0]
    live = state.dialogue.live.at[state.targets].set(False)
    state = look(env, state.replace(dialogue=state.dialogue.replace(live=live)))[0]
    *_, at_once, ended = step(env.replace(end_when_lost=True), state, recommend)
    assert (bool(ended), float(at_once)) == (True, pytest.approx(-0.1 * 14 - 0.6))
    assert not step(env, state, recommend)[3]


def test_the_belief_over_item_and_habit_equals_a_sum_over_both(env, features):
    env = env.replace(habit_share=0.3, second_wish=0.0)
    known = env.arrive(np.int32([0, 0, 0]), np.int32(0)).dialogue
    listed = np.asarray(known.items) >= 0
    joint = np.asarray(known.chances)[listed] * [[0.7], [0.3]]
    for asked, answers in (([9, 20], [NO, NO]), ([12, 30], [NO, YES])):
        known = env.hear(known, Move(np.full(10, -1), np.int32(asked)), np.int32(answers))
        for attribute, answer in zip(asked, answers, strict=True):
            yes = [[1], [0.4]] * (
                0.08 + 0.84 * features[np.asarray(known.items)[listed], attribute]
            )
            joint *= yes if answer == YES else 1 - yes
    np.testing.assert_allclose(known.chances[listed], joint.sum(0) / joint.sum(), rtol=1e-4)


def test_users_say_yes_to_only_the_share_that_they_need(env, features):
    env = env.replace(wrong_rate=0.0, unsure_rate=0.0, need_rate=0.35)
    own, other = (np.flatnonzero(features[5] == x)[0] for x in (1, 0))
    state = env.arrive(np.int32([0, 5, 5]), np.int32(own))
    keys = jax.random.split(jax.random.key(0), 4000)
    said = jax.vmap(lambda key: env.answers(state, np.int32([own, other]), key))(keys)
    np.testing.assert_allclose((said == YES).mean(0), [0.35, 0], atol=0.025)


def test_a_list_costs_as_much_as_three_questions(env):
    question, shown = (
        Move(np.full(10, -1), np.int32([1, 2])),
        Move(np.arange(10), np.int32([-1] * 2)),
    )
    rewards = [env.reward(x, None, False, False) for x in (question, shown)]
    assert rewards[1] == pytest.approx(3 * rewards[0])
    as_in_papers = env.replace(list_cost=1.0)
    assert as_in_papers.reward(question, None, False, True) == pytest.approx(-1.1)
