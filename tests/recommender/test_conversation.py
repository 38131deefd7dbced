"""The agent of Recommend-v1, and conversations with it."""

import dataclasses
import io
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import special

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.cli.main import main
from openclaw_jax.recommender.baselines import best_rule
from openclaw_jax.recommender.belief.env import PRIVATE
from openclaw_jax.recommender.data.prior import Odds
from openclaw_jax.recommender.data.reading import read_catalogue
from openclaw_jax.recommender.evaluation import compare

pytestmark = pytest.mark.xdist_group("recommender")
SAMPLES = Path(__file__).parent.parent / "samples"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A short run from the command. Even untrained, the agent plays much like the rule."""
    folder = tmp_path_factory.mktemp("run")
    assert main(["recommend", "train", "--steps", "1024", "--out", str(folder)]) == 0
    return oc.load(folder)


def chat(run, tmp_path, monkeypatch, capsys, typed, *options):
    run.save(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert main(["recommend", "chat", str(tmp_path), "--json", *options]) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


@pytest.mark.slow
def test_the_best_checkpoint_plays_and_a_divergence_is_shown(run):
    broken = jax.tree.map(lambda x: x * np.nan, run.state.agent.policy)
    state = run.state.replace(agent=run.state.agent.replace(policy=broken))
    diverged = dataclasses.replace(run, state=state, best=run, diverged="NaN")
    results = recommender.evaluate(diverged)
    assert results.figures == recommender.evaluate(run).figures
    assert "agent (diverged)" in str(results)
    assert "agent (diverged)" in results.plot().axes[0].get_legend_handles_labels()[1]
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert recommender.Conversation(diverged).start("spicy").ids


def test_a_users_picture_is_not_replaced(run, tmp_path, monkeypatch, capsys):
    run.save(tmp_path)
    (tmp_path / "success_by_turn.png").write_text("mine")
    monkeypatch.setattr(recommender, "evaluate", None)
    assert main(["recommend", "evaluate", str(tmp_path)]) == 2
    assert "not replaced" in capsys.readouterr().err
    assert (tmp_path / "success_by_turn.png").read_text() == "mine"


def test_the_command_sets_the_agent_beside_the_rule(run, tmp_path, capsys):
    run.save(tmp_path)
    assert main(["recommend", "evaluate", str(tmp_path), "--wrong-rate", "0.2", "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    turns, saved = result["average_turns"], result["turns_saved"]
    assert list(turns) == ["agent", "rule", "untrained", "max_entropy", "abs_greedy"]
    assert (result["wrong_rate"], result["unsure_rate"]) == (0.2, 0)
    assert "Simulated users: 20% of answers wrong." in printed.err
    assert saved["low"] < saved["value"] == pytest.approx(turns["rule"] - turns["agent"], abs=1e-4)
    effort = result["effort"]
    assert result["effort_saved"]["value"] == pytest.approx(
        effort["rule"] - effort["agent"], abs=1e-4
    )
    assert max(turns["agent"], turns["rule"]) < turns["max_entropy"]


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.long
def test_the_items_odds_learn_what_the_belief_gets_wrong():
    """The belief takes nearly every second answer for wrong, and the users are truthful."""
    env = oc.make_env(
        "Recommend-v1", doubt=0.45, wrong_rate=0, unsure_rate=0, list_cost=1, habit_share=0
    )
    for run in oc.sweep(recommender.BeliefRecommender(), env, 20_480, seeds=3, runs_at_once=1):
        players = {"agent": (run.policy, env), "rule": (best_rule(env), env)}
        # On four other seeds, this was between 0.37 and 0.42.
        assert compare(players, env.world.test_pairs, 0).turns_saved().low > 0.2


def test_the_policy_acts_without_the_private_observations(run):
    obs = jax.jit(run.env.reset)(jax.random.key(0))[1]
    visible = {name: x for name, x in obs.items() if name not in PRIVATE}
    np.testing.assert_array_equal(run.policy.act(obs), run.policy.act(visible))


def test_each_agent_names_the_other_for_the_wrong_protocol(run):
    with pytest.raises(oc.InputError, match="For Recommend-v0, try Recommender"):
        oc.train(run.agent, oc.make_env("Recommend-v0"), 512)
    with pytest.raises(oc.InputError, match="try BeliefRecommender"):
        oc.train(recommender.Recommender(), run.env, 512)


def found_after_a_wrong_no(talk, catalogue, item):
    """Whether a person who denies one attribute of their item gets it; None if none is asked."""
    wanted = {catalogue.attributes[a] for a in catalogue.features[[item]].indices}
    prompt, denied = talk.start(min(wanted)), None
    while prompt is not None:
        liked = [x for x in prompt.ids if x in (wanted if prompt.kind == "ask" else {str(item)})]
        if prompt.kind == "ask" and liked and denied is None:
            denied = liked.pop(0)
        reasons, prompt = talk.reasons(), talk.answer(liked)
    if talk.chosen and denied:
        [reason] = [reason for reason in reasons if reason.id == talk.chosen_id]
        assert (reason.despite, reason.lacks) == ([denied], [])
        assert reason.has == [name for name, answer in talk.answers if answer == "yes"]
    return denied and talk.chosen is not None


def test_a_wrong_no_is_outweighed_by_default_and_fatal_in_the_published_protocol(run):
    catalogue = run.env.catalogue()
    for tolerant, low, high in ((None, 0.9, 1), (False, 0, 0.1)):
        talk = recommender.Conversation(run, tolerant=tolerant)
        found = [found_after_a_wrong_no(talk, catalogue, item) for item in range(0, 1200, 40)]
        found = [x for x in found if x is not None]
        assert len(found) > 10
        assert low <= np.mean(found) <= high


@pytest.mark.parametrize("tolerant", [True, False])
def test_undo_and_not_sure(run, tolerant):
    talk = recommender.Conversation(run, tolerant=tolerant)
    first = talk.start("spicy")
    with pytest.raises(oc.InputError, match="no answer to take back"):
        talk.undo()
    with pytest.raises(oc.InputError, match="both wanted and not sure"):
        talk.answer(first.ids[0], unsure=first.names[0])
    second = talk.answer(first.ids[0], unsure=first.ids[1:])
    assert talk.answers == [("spicy", "yes"), (first.names[0], "yes"), (first.names[1], "not sure")]
    assert not set(second.ids) & set(first.ids)
    assert (talk.undo(), talk.answers) == (first, [("spicy", "yes")])
    assert talk.answer() != second
    talk.undo()
    prompt = talk.answer(first.ids[0], unsure=first.ids[1:])
    assert prompt == second
    while prompt.kind == "ask":
        prompt = talk.answer()
    with pytest.raises(oc.InputError, match="Pick one of these items"):
        talk.answer(unsure=prompt.ids[0])
    assert (talk.answer(prompt.ids[2]), talk.chosen) == (None, prompt.names[2])
    assert (talk.undo(), talk.chosen) == (prompt, None)


@pytest.mark.slow
@pytest.mark.parametrize("questions", [1, 3])
def test_a_tiny_catalogue_runs_out_of_questions_and_then_of_items(questions):
    env = oc.make_env("Recommend-v1", data=SAMPLES / "catalogue-v1", questions=questions)
    agent = recommender.BeliefRecommender(width=2, num_envs=2, rollout_steps=4, minibatches=1)
    talk, shown = recommender.Conversation(oc.train(agent, env, 16)), []
    prompt = talk.start("t0")
    while prompt is not None:
        shown += prompt.ids if prompt.kind == "recommend" else []
        prompt = talk.answer()
    catalogue = env.catalogue()
    holders = catalogue.features.T.tocsr()[[catalogue.attributes.index("t0")]].indices
    assert sorted(shown) == sorted(catalogue.items[item] for item in holders)


def test_chat_undoes_and_explains(run, tmp_path, monkeypatch, capsys):
    typed = "smoky\nu\nspicy\nall\nundo\n1 2?\n" + "1\n" * 14
    result, screen = chat(run, tmp_path, monkeypatch, capsys, typed)
    assert [answer for _, answer in result["answers"][:3]] == ["yes", "yes", "not sure"]
    assert result["answers"][0] == ["spicy", "yes"]
    assert f"not sure about {result['answers'][2][0]}" in screen
    assert f"1. {result['chosen']}  (has spicy" in screen


def test_liked_items_shape_a_new_users_list(run):
    catalogue = run.env.catalogue()
    fitted, gains = Odds(catalogue), []
    plain, personal = fitted.newcomer, fitted.of_liked
    for user in range(200):
        liked = catalogue.history[[user]].indices[:5].tolist()
        held_out = catalogue.interactions[catalogue.interactions[:, 0] == user]
        held_out = held_out[held_out[:, 2] == 2, 1]
        odds = personal(liked)
        gains.append(
            np.mean(special.log_softmax(odds)[held_out] - special.log_softmax(plain)[held_out])
        )
        assert odds[liked].max() < np.median(odds)  # what they have named is not offered back
    assert np.mean(gains) > 0.05

    def first_list(**options):
        talk = recommender.Conversation(run, **options)
        prompt = talk.start("spicy")
        while prompt.kind == "ask":
            prompt = talk.answer(unsure=prompt.ids)
        return prompt

    usual = first_list()
    assert not set(first_list(liked=usual.ids[:2]).ids) & set(usual.ids[:2])
    with pytest.raises(oc.InputError, match="Unknown item 'Spicy nothing'"):
        recommender.Conversation(run, liked="Spicy nothing")
    with pytest.raises(oc.InputError, match="either a user or liked items"):
        recommender.Conversation(run, "3", liked=usual.ids[:1])


def test_a_newcomer_gets_popular_items_first(run):
    catalogue, world = read_catalogue(None), run.env.world
    plays, tags = catalogue.history.sum(0), catalogue.features.sum(1)
    alike = (tags == 7) & (plays > 0)
    assert (np.diff(world.newcomer[alike][np.argsort(plays[alike])]) >= 0).all()
    known = jax.jit(run.env.arrive)(np.int32([len(catalogue.users), 0, 0]), np.int32(0)).dialogue
    np.testing.assert_array_equal(
        np.asarray(known.prior)[:20], world.newcomer[np.asarray(known.items)[:20]]
    )


def test_the_released_run_talks_as_it_did_and_can_be_made_tolerant():
    sample, data = oc.load(SAMPLES / "run-v1/recommender"), SAMPLES / "catalogue-v1"
    talk = recommender.Conversation(sample, "ann", data=data, show_rated=True)
    prompts = [talk.start("t0"), talk.answer()]
    assert [prompt.ids for prompt in prompts] == [
        ["v12", "v10", "v9", "v2", "#1", "v4", "a b", "v0", "7", "v6"],
        ["Björk", "v8"],
    ]  # as 0.1.0 gave them
    assert recommender.Conversation(sample, data=data, tolerant=True).start("t0").ids


def test_the_stored_sample_of_the_belief_agent_talks_as_it_did():
    sample = oc.load(SAMPLES / "run-v2/belief_recommender")
    catalogue, env = sample.env.catalogue(SAMPLES / "catalogue-v1"), sample.env
    assert (env.list_cost, env.habit_share) == (1, 0)

    @jax.jit
    def first_list(pair, opening):
        state, obs = env.look(env.arrive(pair, opening))
        return state.dialogue.items[env.move(state.outlook, sample.policy.act(obs)).shown]

    pair = np.int32([catalogue.users.index("ann"), 0, 0])
    shown = [catalogue.items[x] for x in first_list(pair, catalogue.attributes.index("t0"))]
    assert shown == ["v12", "v10", "v9", "v2", "#1", "v4", "a b", "v0", "7", "v6"]


@pytest.mark.slow
def test_the_stored_sample_of_the_belief_agent_resumes():
    sample = oc.load(SAMPLES / "run-v2/belief_recommender")
    assert (sample.steps, sample.resume().steps) == (16, 32)
