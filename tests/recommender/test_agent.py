"""The agent of the published protocol."""

import functools
import io
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.cli.main import main
from openclaw_jax.recommender.presets import recipe_for
from openclaw_jax.recommender.published import encoder, policy
from openclaw_jax.recommender.published.memories import Memories

SAMPLES = Path(__file__).parent.parent / "samples"
pytestmark = pytest.mark.xdist_group("recommender")
SMALL = recommender.Recommender(
    width=16,
    batch_size=32,
    updates_per_iteration=8,
    graph_refresh=4,
    replay_capacity=4096,
    n_step=6,
)


@functools.cache
def trained():
    """Three seeds, for tests marked `optimized`. A module's fixture would not get those options."""
    return oc.sweep(SMALL, oc.make_env("Recommend-v0"), 8192, seeds=3, runs_at_once=1)


@pytest.fixture
def run():
    return trained()[1]


def test_the_convolution_equals_dense_normalised_matrices():
    generator = np.random.default_rng(0)
    ui, ua, ia = (generator.random(shape) < 0.5 for shape in ((3, 4), (3, 5), (4, 5)))
    u, i, a = (generator.normal(size=(n, 2)) for n in (3, 4, 5))
    layers = [
        {"kernel": generator.normal(size=(2, 3)), "bias": generator.normal(size=3)}
        for _ in range(3)
    ]

    def passed(adjacency, x, layer):
        scale = np.sqrt(np.maximum(np.outer(adjacency.sum(1), adjacency.sum(0)), 1))
        return adjacency / scale @ x @ layer["kernel"] + layer["bias"]

    to_attributes = passed(ua.T, u, layers[1]) + passed(ia.T, i, layers[2])
    mean = (
        np.concatenate([to_attributes, passed(ui.T, u, layers[0]) + passed(ia, a, layers[2])]) / 2
    )
    params = {"users": u, "items": i, "attributes": a, "relations": layers}
    graph = encoder.Graph(*(np.argwhere(x) for x in (ui, ua, ia)))
    nodes = jax.jit(encoder.convolve)(params, graph)
    np.testing.assert_allclose(nodes.convolved, np.maximum(mean, 0.2 * mean), atol=1e-5)


def test_dueling_by_hand_with_padding_left_out_of_the_mean():
    one = {"kernel": jnp.ones((1, 1)), "bias": jnp.zeros(1)}
    params = {
        "value": [one, one],
        "interest": one,
        "entry": jnp.ones((1, 1)),
        "advantage": jnp.ones(1),
    }
    h, entries = jnp.array([[[1.0], [-3.0]]]), jnp.array([[[0.0], [4.0], [99.0]]])
    # Interest 1: V = 1, A = (1, 5), so (−1, 3). Interest 2: V = 0, A = (0, 1), so (−0.5, 0.5).
    q = jax.jit(policy.dueling)(params, h, entries, jnp.array([[True, True, False]]))
    assert q[0, :2].tolist() == [-0.5, 3.0]


admit, learned, sample = map(jax.jit, (Memories.admit, Memories.learned, Memories.sample))


def test_memories_move_transitions_and_cap_the_heads_share():
    empty, everywhere, uniform = Memories.create(32), np.arange(24), np.full(4, 0.5)
    assert not sample(admit(empty, everywhere, everywhere < 3, 0.6), uniform, 1.0)[1].any()
    memory = admit(empty, everywhere, everywhere < 20, 0.6)
    for promoted, from_head in ((3, 0), (4, 1), (18, 2), (20, 4)):
        moved = learned(memory, everywhere, np.full(24, 0.1), everywhere < promoted, 0.6)
        slots, _, in_head = jax.device_get(sample(moved, uniform, 1.0))
        assert tuple(map(int, moved.sizes)) == (20 - promoted, promoted)
        assert ((slots < promoted) == in_head).all()
        assert in_head.sum() == from_head
    assert tuple(map(int, admit(moved, np.arange(5), np.zeros(5, bool), 0.6).sizes)) == (0, 15)


def test_priorities_and_importance_weights_by_hand():
    memory = admit(Memories.create(4), np.arange(2), np.ones(2, bool), 0.6)
    errors = np.array([0.99, 31.99])  # which give the priorities 1 and 8
    memory = learned(memory, np.arange(2), errors, np.zeros(2, bool), 0.6)
    slots, weights, _ = sample(memory, np.array([0.1, 0.1]), 0.5)
    assert slots.tolist() == [0, 1]
    np.testing.assert_allclose(weights, [1, 8**-0.5], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.optimized
def test_targets_sum_real_rewards_and_stop_at_the_end(run):
    state = jax.tree.map(jnp.asarray, run.state.agent)
    turns, envs = state.replay.items, SMALL.num_envs
    y = jax.jit(SMALL.targets)(state.learner, state.replay, jnp.arange(200))
    ended = 0
    for slot in range(200):
        window = slot + envs * np.arange(SMALL.n_step)
        if (ends := np.flatnonzero(np.asarray(turns.ended)[window])).size:
            rewards, ended = np.asarray(turns.reward)[window][: ends[0] + 1], ended + 1
            assert float(y[slot]) == pytest.approx(
                rewards @ SMALL.gamma ** np.arange(len(rewards)), abs=1e-5
            )
    assert 100 < ended < 200


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("seed", range(3))
def test_it_learns_and_the_command_reports_it(seed, tmp_path, capsys):
    """On four other seeds, SR@15 was 0.92 to 0.96 against 0.86, and AT 3.7 to 4.7 against 5.7."""
    run = trained()[seed]
    run.save(tmp_path / "run")
    assert main(["recommend", "evaluate", str(tmp_path / "run"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    success, turns = result["sr_at_15"], result["average_turns"]
    assert success.keys() == {"agent", "rule", "untrained", "max_entropy", "abs_greedy"}
    assert success["agent"] > max(success["max_entropy"], success["abs_greedy"])
    assert turns["agent"] < turns["max_entropy"]
    stored = run.state.agent.replay.items.obs
    openings = jax.tree.map(lambda x: x[stored["counts"][:, 2] == 0], stored)
    earned = run.metrics["return"][-8:].mean()
    assert float(run.policy.value(openings).mean()) == pytest.approx(earned, abs=0.25)
    assert run.metrics["head_share"][-1] > 0
    assert (tmp_path / "run/success_by_turn.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.optimized
def test_training_earns_a_good_return():
    # On four other seeds, it was between 0.56 and 0.66.
    assert np.median([run.metrics["return"][-8:].mean() for run in trained()]) > 0.5


@pytest.mark.slow
@pytest.mark.optimized
def test_evaluating_another_run_compiles_nothing(compilations):
    first, second, _ = trained()
    figures = recommender.evaluate(first).figures
    compilations.clear()
    assert recommender.evaluate(second, seed=1, wrong_rate=0.3).figures != figures
    assert compilations == []


@pytest.mark.slow
@pytest.mark.optimized
def test_resuming_equals_one_run_and_the_graph_learns(run, tmp_path):
    oc.train(SMALL, run.env, 8192, seed=1, stop_at=7168, out=tmp_path)
    resumed = oc.load(tmp_path).resume()
    jax.tree.map(np.testing.assert_array_equal, resumed.state, run.state)
    assert np.abs(run.state.agent.graph_params["users"] - run.env.world.user_vectors).max() > 1e-3


def test_another_catalogue_or_environment_is_refused(tmp_path):
    recommender.prepare(None, tmp_path)
    with pytest.raises(oc.InputError, match="not the catalogue that this run was trained on"):
        recommender.Conversation(oc.load(SAMPLES / "run-v1/recommender"), data=tmp_path)
    with pytest.raises(oc.InputError, match="Recommend-v0 alone"):
        oc.train(SMALL, oc.make_env("CartPole-v1"), 100)


@pytest.mark.parametrize(
    ("protocol", "plain", "env", "ranking"),
    [
        (None, False, "Recommend-v1", None),
        ("published", False, "Recommend-v0", None),
        (None, True, "Recommend-v0", "plain"),
    ],
)
def test_the_commands_options_choose_the_agent_and_its_environment(protocol, plain, env, ranking):
    recipe = recipe_for(protocol, plain=plain)
    assert (recipe.env, recipe.env_settings.get("ranking")) == (env, ranking)
    assert isinstance(recipe.agent, recommender.Recommender) == (env == "Recommend-v0")
    assert getattr(recipe.agent, "explore_order", False) == plain


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--plain", "--protocol", "belief"], "Leave out --protocol"), (["--steps", "0"], "got 0")],
)
def test_the_command_refuses_bad_options_before_pretraining(options, message, tmp_path, capsys):
    assert main(["recommend", "train", "--out", str(tmp_path), *options]) != 0
    printed = capsys.readouterr().err
    assert message in printed
    assert "pretraining" not in printed


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("user", [None, "3"])
def test_a_truthful_person_gets_their_item(run, user):
    catalogue, talk = run.env.catalogue(), recommender.Conversation(run, user)
    for item in (5, 600):
        wanted = {catalogue.attribute_names[a] for a in catalogue.features[[item]].indices}
        prompt = talk.start(min(wanted).upper())
        while prompt is not None:
            prompt = talk.answer(
                set(prompt.ids) & (wanted if prompt.kind == "ask" else {str(item)})
            )
        assert (talk.chosen, talk.chosen_id) == (catalogue.item_names[item], catalogue.items[item])


@pytest.mark.slow
@pytest.mark.optimized
def test_chat_survives_mistakes_and_ends(run, tmp_path, monkeypatch, capsys):
    run.save(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("qqq\nspicey\n77\n" + "1\n" * 14))
    assert main(["recommend", "chat", str(tmp_path), "--json", "--embeddings", "none"]) == 0
    printed = capsys.readouterr()
    assert "Nothing in the catalogue matches 'qqq'" in printed.err
    assert "I took 'spicey' as spicy" in printed.err
    assert "got 77" in printed.err
    assert json.loads(printed.out)["chosen"] in run.env.catalogue().item_names


def test_the_version_1_sample_opens_and_resumes(tmp_path):
    sample = oc.load(SAMPLES / "run-v1/recommender")
    assert (sample.steps, len(sample.env.world.item_vectors)) == (16, 20)
    sample.resume().save(tmp_path)
    assert oc.load(tmp_path).steps == 32
