"""Against the outputs and the files of openclaw-alignment 1.0.0."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from openclaw_jax import InputError
from openclaw_jax.alignment import AlignmentEngine, reward, terms
from openclaw_jax.alignment.learners import gradients
from openclaw_jax.alignment.learners.actor_critic import ActorCritic
from openclaw_jax.alignment.records import Context, Result
from openclaw_jax.alignment.reference.layout import read_model
from openclaw_jax.alignment.terms import OPTIONS, SIZES, Facts

DATA = Path(__file__).parent / "reference"
FILES = ["policy_network.json", "value_network.json", "metadata.json", "env_history.json"]


def lines(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


@pytest.fixture(autouse=True)
def _no_real_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["numpy", "jit"])
def test_states_signals_and_rewards(wrap):
    @wrap
    def score(scorer, facts, past):
        signals = reward.signals(facts, past)
        return signals, scorer.reward(signals), scorer.after_task(scorer.reward(signals))

    scorer, complain = reward.Scorer.create(), wrap(reward.Scorer.after_complaint)
    for row in lines("tasks.jsonl"):
        context, result = Context.parse(row["context"], "c"), Result.parse(row["result"], "r")
        np.testing.assert_allclose(context.state(scorer.performance), row["state"], atol=1e-5)
        scorer = complain(scorer) if row.get("negative_feedback_before") else scorer
        past = reward.fallbacks(context.task_type, result.agent, result.workflow)
        signals, earned, scorer = score(scorer, Facts(**result.facts()), past)
        named = dict(zip(reward.SIGNALS, signals.tolist(), strict=True))
        assert named == pytest.approx(row["signals"], abs=1e-5)
        assert float(earned) == pytest.approx(row["reward"], abs=1e-5)


def test_where_we_differ_on_purpose():
    def signals(result):
        values = reward.signals(Facts(**Result.parse(result, "r").facts()), (0.5, 0.6))
        return dict(zip(reward.SIGNALS, values, strict=True))

    assert signals({"tests_passed": False})["test_coverage"] == 0
    assert signals({"tests_passed": 3, "test_files_created": ["a.py"]})["test_coverage"] == 0.8
    comments = {"positive_comments": ["a", "b"], "negative_comments": ["c"]}
    assert signals({"user_feedback": comments})["feedback_count"] == 0.2
    for stack, expected in (
        ("Go 1.22", ["go"]),
        (["django", "mongo"], ["python"]),
        (["Vue.js"], ["vue"]),
    ):
        state = Context.parse({"tech_stack": stack}, "c").state(0.5)
        assert list(np.array(terms.TECHNOLOGIES)[state[terms.TECH] > 0]) == expected
    scorer = reward.Scorer.create()
    for _ in range(50):
        scorer = scorer.after_complaint()
    assert 0.005 <= scorer.weights.min() < 0.005 / 0.65
    assert scorer.weights.sum() == pytest.approx(1)


def test_predictions():
    learner, model = ActorCritic(), read_model(DATA / "model_before")
    for row in lines("predictions.jsonl"):
        state, expected = np.float32(row["state"]), np.hstack(list(row["probabilities"].values()))
        np.testing.assert_allclose(learner.confidence(model, state), expected, atol=1e-5)
        np.testing.assert_allclose(learner.outputs(model, "critic", state), row["value"], atol=1e-5)


def test_the_update():
    given = json.loads((DATA / "update.json").read_text())
    chosen = terms.one_hot(np.array(given["actions"]), SIZES)
    parts = given["states"], chosen, given["rewards"], given["dones"], given["next_states"], [1] * 8
    steps = gradients.Transitions(*map(np.float32, parts))
    model, losses = gradients.learn_trajectory(
        ActorCritic(), read_model(DATA / "model_before"), steps
    )
    for name, expected in read_model(DATA / "model_after").items():
        np.testing.assert_allclose(model[name], expected, atol=1e-6)
    for name, loss in losses.items():
        assert float(loss) == pytest.approx(given["stats"][name], abs=1e-5)


@pytest.mark.parametrize("replay", ["uniform", "prioritized"])
def test_replay_fills_and_weights_the_actor_by_importance(replay):
    learner, count = ActorCritic(replay=replay, replay_capacity=64, critic_rate=0.0), 40
    zero = {name: x * 0 for name, x in ActorCritic().init().items()}
    learn = jax.jit(gradients.learn_trajectory, static_argnums=0)

    def moved(learner, probability):
        chosen, ones = terms.one_hot(np.zeros((count, 4)), SIZES), np.ones(count, np.float32)
        states = np.zeros((count, 17), np.float32)
        steps = gradients.Transitions(states, chosen, 0.01 * ones, ones, states, probability * ones)
        model = learn(learner, learner.init() | zero, steps)[0]
        return float(model["actor/0/bias"][0]), model

    # Each step adds rate × A × (1 − 1/3); each of four replayed batches, that times π / μ.
    step = 0.01 * 0.01 * 2 / 3
    for probability, ratio in ((1 / 54, 1), (4 / 54, 1 / 4), (1e-4, 1)):
        bias, model = moved(learner, probability)
        replayed = (bias / step - count) / (4 * ratio)
        # Priorities add weights of their own, which are at most 1.
        assert (0.9 if replay == "uniform" else 0.5) < replayed < 1.02
    assert model["replay/cursor/size"] == count


def test_an_imported_model_recommends_as_it_did_and_exports_unchanged(tmp_path):
    usual = tmp_path / "user/.openclaw/extensions/intent-alignment"
    shutil.copytree(DATA / "model_before", usual / "models/rl")
    (tmp_path / "user/.config/openclaw-alignment").mkdir(parents=True)
    shutil.copy(DATA / "config.json", tmp_path / "user/.config/openclaw-alignment")
    AlignmentEngine(tmp_path / "home").import_reference()
    engine = AlignmentEngine(tmp_path / "home")
    for row in lines("predictions.jsonl"):
        advice = engine.on_task_start(row["context"])
        expected = {head: OPTIONS[head][i] for head, i in zip(OPTIONS, row["greedy"], strict=True)}
        expected["confirmation_needed"] |= row["state"][3] == 1
        assert {head: advice[head] for head in OPTIONS} == expected
        assert advice["confidence"]["agent"] == pytest.approx(
            max(row["probabilities"]["agent"]), abs=1e-5
        )

    engine.export_reference(tmp_path / "out")
    for original in [*(DATA / "model_before" / name for name in FILES), DATA / "config.json"]:
        ours, theirs = (
            json.loads(p.read_text()) for p in (tmp_path / "out" / original.name, original)
        )
        assert jax.tree.structure(ours) == jax.tree.structure(theirs)
        assert jax.tree.leaves(ours) == pytest.approx(jax.tree.leaves(theirs), abs=1e-7)
    with pytest.raises(InputError, match=r"policy_network\.json exists"):
        engine.export_reference(tmp_path / "out")
    assert all(
        (usual / "models/rl" / n).read_bytes() == (DATA / "model_before" / n).read_bytes()
        for n in FILES
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("policy_network.json", "{"),
        ("policy_network.json", '{"weights": {"agent": [[1]]}}'),
        ("value_network.json", '{"weights": [NaN], "bias": 0}'),
        ("env_history.json", '{"recent_performance": 7}'),
        ("metadata.json", "[]"),
        ("config.json", '{"learned_preferences": 3}'),
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_imported(tmp_path, name, text):
    shutil.copytree(DATA / "model_before", tmp_path / "model")
    (tmp_path / "model" / name).write_text(text)
    engine = AlignmentEngine(tmp_path / "home")
    before = engine.get_training_progress()
    with pytest.raises(InputError, match=name):
        engine.import_reference(tmp_path / "model")
    assert engine.get_training_progress() == before
