"""The published protocol, checked against a plain Python version and by hand."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from plain_simulator import PlainConversation

import openclaw_jax as oc
from openclaw_jax.recommender import evaluation
from openclaw_jax.recommender.baselines import AbsGreedy, MaxEntropy
from openclaw_jax.recommender.data import transe
from openclaw_jax.recommender.published import pruning
from openclaw_jax.recommender.published.shortlists import LOCAL_SCALE

pytestmark = pytest.mark.xdist_group("recommender")


@jax.jit
def arrive(env, pair, share):
    return env.look(env.arrive(pair, env.opening(pair, share)))


@jax.jit
def step(env, state, action):
    return env.step(jax.random.key(0), state, action)


def listed(padded):
    return [x for x in np.asarray(padded).tolist() if x >= 0]


@pytest.mark.parametrize(
    ("ranking", "questions"), [("plain", 2), pytest.param("entropy", 4, marks=pytest.mark.slow)]
)
def test_random_conversations_equal_the_plain_version(ranking, questions):
    env = oc.make_env("Recommend-v0", ranking=ranking, questions=questions)
    catalogue, generator, seen = env.catalogue(), np.random.default_rng(0), collections.Counter()
    for pair in generator.permutation(env.world.test_pairs)[:40]:
        state, obs = arrive(env, pair, generator.random())
        opening = int(obs["accepted"][0])
        plain = PlainConversation(
            catalogue, env.world, pair[0], pair[1:].tolist(), opening, questions
        )
        assert all(opening in plain.has[v] for v in plain.targets)
        eagerness, ended = generator.choice([0.05, 0.5]), False
        while not ended:
            lists, obs = plain.shortlists(ranking), jax.device_get(obs)
            assert tuple(map(listed, obs["shortlists"])) == lists
            assert (
                set(listed(np.asarray(state.dialogue.items)[state.dialogue.live]))
                == plain.candidates
            )
            for name in ("accepted", "refused", "rejected"):
                assert listed(obs[name]) == getattr(plain, name)
            members = [[v for v in plain.candidates if p in plain.has[v]] for p in plain.accepted]
            sums = [LOCAL_SCALE * env.world.item_vectors[own].sum(0) for own in members]
            np.testing.assert_allclose(
                obs["local"][obs["accepted"] >= 0], sums, atol=1e-3, rtol=2e-3
            )

            recommend, keys = generator.random() < eagerness, generator.uniform(-1, 1, (2, 10))
            ordered = [
                [x[i] for i in np.argsort(-k[: len(x)])] for x, k in zip(lists, keys, strict=True)
            ]
            reward, ended = plain.step(recommend, *ordered)
            state, obs, *outcome = step(env, state, np.float32([2 * recommend - 1, *keys.ravel()]))
            assert (float(outcome[0]), bool(outcome[1])) == (pytest.approx(reward, abs=1e-6), ended)
            seen["refused yet kept"] += any(
                plain.has[v] & set(plain.refused) for v in plain.candidates
            )
        assert state.rank == plain.rank
        seen.update({"found": plain.rank > 0, "lost both": not plain.targets & plain.candidates})
    assert min(seen["found"], seen["lost both"]) > 0


@pytest.mark.parametrize(
    ("types", "asked"),
    [
        ([0, 1, 1, 1, 2, 2, 2, 2, 2, 2], [1, 2]),  # 1/2 + 1/3 + 1/4 beats 1
        ([0, 1, 1, 2, 3, 1, 4, 5, 6, 7], [0, -1]),  # 1/2 + 1/3 + 1/6 only ties it, and later
    ],
)
def test_the_type_with_most_votes_is_asked(types, asked):
    world = oc.make_env("Recommend-v0").arrays._replace(types=jnp.array(types))
    move = jax.jit(pruning.choose_move, static_argnums=4)(
        world, jnp.arange(10), jnp.arange(10), jnp.zeros(21), 2
    )
    assert move.asked.tolist() == asked


def test_the_targets_never_reach_the_observation():
    env = oc.make_env("Recommend-v0")
    state, _ = arrive(env, env.world.test_pairs[0], 0.5)
    look = jax.jit(lambda env, state: env.look(state)[1])
    other = state.replace(targets=state.targets + 1)
    jax.tree.map(np.testing.assert_array_equal, look(env, state), look(env, other))


@pytest.mark.parametrize(("turn", "rank", "gain"), [(1, 1, 1.0), (2, 3, 0.56546), (14, 0, 0.0)])
def test_hdcg_by_hand(turn, rank, gain):
    env = oc.make_env("Recommend-v0")
    state, _ = arrive(env, env.world.test_pairs[0], 0.5)
    state = state.replace(
        rank=jnp.int32(rank), dialogue=state.dialogue.replace(turn=jnp.int32(turn))
    )
    metrics = env.metrics(state)
    assert float(metrics["hdcg"]) == pytest.approx(gain, abs=1e-5)
    assert metrics["turns"] == (turn if rank else 15)


def test_evaluation_in_batches_equals_playing_each_pair_alone():
    env = oc.make_env("Recommend-v0", ranking="plain")
    catalogue, pairs = env.catalogue(), env.world.test_pairs
    # With one attribute in common, the opening is no matter of chance.
    pairs = pairs[
        catalogue.features[pairs[:, 1]].multiply(catalogue.features[pairs[:, 2]]).sum(1) == 1
    ][:50]
    turns, shown = [], set()
    for user, *targets in pairs.tolist():
        [opening] = set.intersection(
            *(set(catalogue.features[[v]].indices.tolist()) for v in targets)
        )
        plain, ended = PlainConversation(catalogue, env.world, user, targets, opening, 2), False
        while not ended:
            shown |= set((lists := plain.shortlists("plain"))[1])
            _, ended = plain.step(True, *lists)
        turns.append(plain.turn if plain.rank else 15)
    figures = evaluation.compare({"greedy": (AbsGreedy(env.spec), env)}, pairs, 0).figures
    assert len(turns) == 50
    assert figures["average_turns"]["greedy"] == pytest.approx(np.mean(turns))
    assert figures["sr_at_5"]["greedy"] == pytest.approx(np.mean(np.array(turns) <= 5))
    assert figures["coverage"]["greedy"] == pytest.approx(len(shown) / len(catalogue.items))


def test_max_entropy_recommends_with_probability_ten_over_the_candidates():
    counts = jnp.tile(jnp.array([[5, 40, 0], [5, 7, 0]]), (2000, 1))
    action, _ = MaxEntropy(oc.make_env("Recommend-v0").spec).sample_batch(
        jax.random.key(0), {"counts": counts}, None
    )
    np.testing.assert_allclose((action[:, 0] > 0).reshape(-1, 2).mean(0), [0.25, 1], atol=0.03)


def test_transe_by_hand_and_on_the_catalogue():
    heads, tails = jnp.zeros((2, 2, 2)), jnp.array([[[4.0, 4], [1, 0]], [[1, 2], [1, 3]]])
    assert float(transe.margin_loss(heads, tails, jnp.array([1.0, 0]))) == pytest.approx(4 + 0)
    env = oc.make_env("Recommend-v0")
    scores, has = (
        env.world.item_vectors @ env.world.attribute_vectors.T,
        env.catalogue().features.toarray() > 0,
    )
    np.testing.assert_allclose(np.linalg.norm(env.world.item_vectors, axis=1), 1, atol=1e-5)
    assert scores[has].mean() > scores[~has].mean() + scores[~has].std()
