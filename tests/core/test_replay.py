import functools

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import openclaw_jax as oc
from openclaw_jax.core.experience import Transition
from openclaw_jax.learning.replay_buffer import Priorities, Replay
from openclaw_jax.learning.sum_tree import SumTree
from openclaw_jax.learning.transition_replay import TransitionReplay


def bits(count, seed=0):
    return np.random.default_rng(seed).integers(2**32, size=count, dtype=np.uint32)


def test_the_newest_items_of_any_pytree_remain():
    replay, add = (
        Replay.create({"id": jnp.int32(0), "pair": (jnp.zeros(2),)}, 8),
        jax.jit(Replay.add),
    )
    for count in range(3, 31, 3):
        ids = np.arange(count - 2, count + 1, dtype=np.int32)
        replay = add(replay, {"id": ids, "pair": (np.stack([ids, -ids], 1).astype(np.float32),)})
        drawn = replay.get(replay.uniform_slots(bits(4000)))
        values, times = np.unique(drawn["id"], return_counts=True)
        assert values.tolist() == list(range(max(1, count - 7), count + 1))
        np.testing.assert_allclose(times / 4000, 1 / len(values), atol=0.03)
        np.testing.assert_array_equal(drawn["pair"][0][:, 1], -drawn["id"])
    with pytest.raises(oc.InputError, match="do not fit"):
        replay.add({"id": np.zeros(9), "pair": (np.zeros((9, 2)),)})


stretch = jax.jit(lambda replay: replay.get(jnp.arange(11), n_step=3, gamma=0.5))
intact = jax.jit(lambda replay: replay.intact(jnp.arange(11)))
add = jax.jit(TransitionReplay.add)


@hypothesis.settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=60),
    st.sampled_from([0, 11]),
)
def test_n_step_transitions_match_a_plain_walk(codes, spare):
    """Code 0 terminates and code 1 truncates. Item i has observation i and reward i + 1."""
    codes, ids = np.ravel(codes), np.arange(2 * len(codes), dtype=np.float32)
    following = np.where(codes > 1, ids + 2, ids + 0.5).astype(np.float32)
    steps = Transition(ids, None, -ids, ids + 1, following, None, codes == 0, codes == 1, ())
    rollouts = [
        jax.tree.map(lambda x, i=i: x[None, i : i + 2], steps) for i in range(0, len(ids), 2)
    ]
    replay = functools.reduce(add, rollouts, TransitionReplay.create(rollouts[0], 11, spare))
    drawn, discount = jax.device_get(stretch(replay))
    kept, whole = range(max(0, len(ids) - 11), len(ids)), np.asarray(intact(replay))
    for slot in (i % 11 for i in kept):
        first = int(drawn.obs[slot])
        assert first in kept
        assert first % 11 == slot or not whole[slot]
        walk = [first]
        while len(walk) < 3 and codes[walk[-1]] > 1 and walk[-1] + 2 < len(ids):
            walk.append(walk[-1] + 2)
        assert drawn.action[slot] == -first
        assert drawn.next_obs[slot] == following[walk[-1]] or codes[walk[-1]] == 0
        assert drawn.reward[slot] == sum(0.5**k * (i + 1) for k, i in enumerate(walk))
        assert discount[slot] == pytest.approx(0 if codes[walk[-1]] == 0 else 0.5 ** len(walk))
    # Steps are lost early only to time limits, and only without spare room.
    assert whole[[i % 11 for i in kept]].all() or (not spare and (codes == 1).any())


def test_importance_weights_by_hand():
    priorities = Priorities.create(4).update(jnp.arange(4), jnp.array([1.0, 1, 2, 4]), alpha=1.0)
    slots, weights = priorities.sample(bits(8), beta=1.0)
    assert slots.tolist() == [0, 1, 2, 2, 3, 3, 3, 3]
    assert weights.tolist() == [1, 1, 0.5, 0.5, 0.25, 0.25, 0.25, 0.25]
    assert priorities.add(jnp.array([0])).tree.get(jnp.array([0])) == 4


def test_slots_are_drawn_in_proportion_to_priority_to_the_alpha():
    priority = np.random.default_rng(1).exponential(size=300).astype(np.float32)
    slots, _ = jax.jit(
        lambda: (
            Priorities.create(300)
            .update(jnp.arange(300), priority, alpha=0.5)
            .sample(bits(60_000), beta=1.0)
        )
    )()
    np.testing.assert_allclose(
        np.bincount(slots, minlength=300), 60_000 * priority**0.5 / (priority**0.5).sum(), atol=2
    )


def test_the_sum_tree_does_not_drift():
    random = np.random.default_rng(0)
    slots = random.integers(500, size=(3200, 32))  # with duplicates; half the tree stays empty
    values = (10 ** random.uniform(-6, 6, slots.shape)).astype(np.float32)
    values[-400:] = random.uniform(1e-6, 1e-5, (400, 32))  # what an adjusted sum would lose
    tree, _ = jax.lax.scan(
        lambda tree, x: (tree.set(*x), None), SumTree.create(1000), (slots, values)
    )
    assert tree.total == pytest.approx(np.asarray(tree.levels[0], float).sum(), rel=1e-6)
    assert tree.total < 0.01
    assert jax.jit(SumTree.find)(tree, jnp.linspace(0, 1.0001, 20_000)).max() == 499


find = jax.jit(lambda values, shares: SumTree.create(300).set(jnp.arange(300), values).find(shares))


@given(st.dictionaries(st.integers(0, 299), st.floats(1e-12, 1e12), min_size=1, max_size=20))
def test_an_empty_slot_is_never_found(filled):
    values = np.zeros(300, np.float32)
    values[list(filled)] = list(filled.values())
    edges = np.sort(np.cumsum(values)[np.resize(list(filled), 20)]) / values.sum()
    shares = np.concatenate(
        [edges, np.nextafter(edges, 0), np.nextafter(edges, 2), [0, 1]], dtype=np.float32
    )
    assert set(find(values, shares).tolist()) <= set(filled)
