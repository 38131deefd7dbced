"""Standing preferences, own choices, any technology, notes, and words."""

import json
import random

import numpy as np
import pytest
from alignment_helpers import ACTION, BAD, GOOD, configure, do, model, store
from person import HEADS

from openclaw_jax import InputError
from openclaw_jax.alignment.learners.bayesian import MAX_OTHER_TECHNOLOGIES, Bayesian
from openclaw_jax.alignment.learners.features import context_features
from openclaw_jax.alignment.terms import Facts, Lesson, state_vector
from openclaw_jax.cli.main import main


def test_a_standing_preference_applies_at_once_and_only_in_its_scope(engine):
    def texts(**context):
        return [x["text"] for x in engine.on_task_start(context)["standing_preferences"]]

    engine.remember("tests first")
    engine.remember("pnpm", project="/code/Shop")
    engine.remember("no unwrap", technology="Rust 1.80", task_type="t3")
    assert engine.remember("tests first") == engine.standing_preferences()[0]
    assert texts() == texts(project="/code/shopping") == texts(tech_stack="rust") == ["tests first"]
    assert texts(project="shop") == texts(project="/code/shop/web/") == ["tests first", "pnpm"]
    assert texts(project="/elsewhere/shop") == ["tests first"]
    assert texts(tech_stack=["Python/rust"], task_type="T3") == ["tests first", "no unwrap"]


def test_standing_preferences_stay_text_and_have_limits(engine, tmp_path, capsys):
    def align(*words):
        assert main(["align", *words, "--home", str(tmp_path)]) == 0
        return json.loads(capsys.readouterr().out)

    text = '\'; DROP TABLE notes; -- {"a": 1} $(größe) <b>'
    name = align("remember", text, "--technology", "go")["id"]
    changed = align("change", name, "--technology", "", "--task-type", "T1")
    assert (changed["text"], changed["technology"], changed["task_type"]) == (text, None, "T1")
    assert align("preferences") == {"standing_preferences": [changed]}
    align("forget", name)
    assert text.encode() not in b"".join(x.read_bytes() for x in store(engine).parent.iterdir())
    for bad, message in (("x" * 501, "at most 500"), (" ", "some words"), (3, "string")):
        with pytest.raises(InputError, match=message):
            engine.remember(bad)
    for number in range(100):
        engine.remember(f"habit {number}")
    with pytest.raises(InputError, match="100 standing preferences at most"):
        engine.remember("one more")
    with pytest.raises(InputError, match="No standing preference has the id"):
        engine.change_preference(name, text="gone")


def test_an_own_choice_is_learned_pinned_and_corrected(engine):
    do(engine, GOOD)  # from before the choice existed
    choices = "[choices]\nTest-Order = ['First', 'after']\ncommits = ['one', 'many', 'none']\n"
    configure(engine, "exploration = 0.3\n" + choices)
    for _ in range(40):
        advice = engine.on_task_start()
        engine.on_task_complete({}, GOOD if advice["test_order"] == "after" else BAD)
    configure(engine, choices)
    advice = engine.on_task_start()
    assert (advice["test_order"], advice["confidence"]["test_order"] > 0.9) == ("after", True)
    findings = [x for x in engine.report()["findings"] if "prefer" in x]
    assert findings == ["You mostly prefer after for test order."]
    done = engine.on_task_complete({}, {"Commits": "None"})
    assert (done["action"]["commits"], "ignored" in done) == ("none", False)
    engine.record_feedback(done["decision_id"], correction={"commits": "many"})
    assert engine.on_task_start()["commits"] == "many"
    with pytest.raises(InputError, match="Unknown option of commits 'few'"):
        engine.on_task_complete({}, {"commits": "few"})
    assert len(engine.plot().axes[0].get_xticklabels()) == 16
    configure(engine, choices + "[pin]\ntest_order = 'first'")
    advice = engine.on_task_start({"task_type": "T4"})
    assert (advice["test_order"], advice["confirmation_needed"]) == ("first", True)
    configure(engine, "")
    assert list(engine.on_task_start()["confidence"]) == HEADS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("duration = ['a', 'b']", "cannot be named 'duration'"),
        ("'a b' = ['a', 'b']", "cannot be named 'a b'"),
        ("order = 'first'", "2 to 5 different options"),
        ("order = ['a', 'A']", "2 to 5 different options"),
        ("\n".join(f"c{i} = ['a', 'b']" for i in range(7)), "may hold 6"),
    ],
)
def test_a_bad_choice_is_named(engine, text, message):
    configure(engine, f"[choices]\n{text}")
    with pytest.raises(InputError, match=message):
        engine.on_task_start()


def test_rust_java_and_python_are_told_apart(engine):
    favourites, generator = (
        {"Rust": "codex", "Java 21": "gemini", "Python": "claude"},
        random.Random(0),
    )
    for _ in range(90):
        stack, agent = generator.choice(list(favourites)), generator.choice([*favourites.values()])
        result = GOOD if agent == favourites[stack] else BAD
        do(engine, result | ACTION | {"agent": agent}, {"tech_stack": stack})
    assert {x: engine.on_task_start({"tech_stack": x})["agent"] for x in favourites} == favourites
    assert "For rust tasks, you prefer codex." in engine.report()["findings"]


def test_room_for_a_technology_changes_nothing_that_was_learned():
    learner, plain = Bayesian(), state_vector(1, np.zeros(8, bool), 0, 12.0, 0.5)

    def effects(model, stack):
        return learner.effects(model, context_features(learner.state(model, plain, stack)))

    def taught(model, stack):
        model = learner.prepared(model, stack)
        state, chosen = learner.state(model, plain, stack), np.eye(11)[[1, 3, 6, 9]].sum(0)
        return learner.learn(model, Lesson(state, chosen, Facts(rating=5.0), 1, 1, np.zeros(11)))

    rust, go = taught(learner.init(), ["rust"]), taught(learner.init(), ["go"])
    wider = learner.prepared(learner.prepared(rust, ["java"]), ["zig", "rust"])
    for ours, built_in in (("rust", "go"), ("java", "vue")):
        for a, b in zip(effects(wider, [ours]), effects(go, [built_in]), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-7)
    for number in range(40):
        wider = learner.prepared(wider, ["rust", f"language {number}"])
    assert len(wider["technologies"]) == MAX_OTHER_TECHNOLOGIES
    np.testing.assert_allclose(effects(wider, ["rust"])[0], effects(go, ["go"])[0], atol=1e-7)


def test_other_words_are_kept_and_move_no_option_and_a_note_finds_the_task(engine):
    decision = do(engine, GOOD | ACTION, {"note": "Größe of the 100% cart"})["decision_id"]
    do(engine, GOOD | {"note": "login"})
    before = model(engine)
    answer = engine.record_feedback(decision, correction="too purple")
    assert (model(engine), answer["understood"]) == (before, {})
    assert "not understood" in answer["message"]
    wish = {"communication_style": "detailed"}
    assert engine.record_feedback(decision, correction=wish, words="say more")["understood"] == wish
    [found] = engine.find_tasks("GRÖSSE purple")
    assert (found["decision_id"], found["words"]) == (decision, ["too purple", "say more"])
    assert [len(engine.find_tasks(words)) for words in ("", "%", "_", "login")] == [2, 1, 0, 1]
    with pytest.warns(UserWarning, match="first 200 characters"):
        do(engine, GOOD, {"note": "long " * 100})


def test_a_correction_moves_only_the_head_that_it_names(engine):
    decision = do(engine, ACTION)["decision_id"]
    engine.record_feedback(decision, correction={"communication_style": "detailed"})
    confidence = engine.on_task_start()["confidence"]
    assert confidence["agent"] == pytest.approx(1 / 3)
    assert confidence["communication_style"] > 0.75


def test_what_is_not_used_is_named(engine):
    advice = engine.on_task_start({"title": "x"})
    decision = {"decision_id": advice["decision_id"]}
    done = engine.on_task_complete(None, decision | {"user_feedback": {"mood": 1}})
    assert (advice["ignored"], done["ignored"]) == (
        ["context.title"],
        ["result.user_feedback.mood"],
    )
    with pytest.warns(UserWarning, match="another result, which stands"):
        engine.on_task_complete(None, decision | BAD)
    assert "agent" not in do(engine, GOOD | {"not_followed": "Agent"})["action"]
