"""Conversations that are stored, on catalogues that change."""

import gzip
import json
import random
from pathlib import Path

import jax
import numpy as np
import pytest
from test_sources import write

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.recommender import Conversation
from openclaw_jax.recommender.chat.story import Story, Turn, mark
from openclaw_jax.recommender.dialogue.rules import NO, UNSURE, YES

pytestmark = pytest.mark.xdist_group("saved conversations")
SAMPLES = Path(__file__).parent.parent / "samples"
ODD = "<img src=x onerror=alert(1)>"
_chance = random.Random(0)
WORDS = [ODD, *(f"word{letter}" for letter in "abcdefghijk")]
HELD = {f"item {n}": {"all", *_chance.sample(WORDS, 4)} for n in range(200)}
LIKED = {f"user {n}": _chance.sample(sorted(HELD), 20) for n in range(20)}


def shop(folder, held=HELD, liked=LIKED):
    return write(
        folder,
        items=[("item", "name"), *((x, f"<b>{x.title()}</b>") for x in held)],
        item_attributes=[("item", "attribute"), *((x, y) for x in held for y in sorted(held[x]))],
        interactions=[("user", "item"), *((x, y) for x in liked for y in liked[x])],
    )


@pytest.fixture(scope="module")
def run():
    """A policy reads no ids, so this stored one talks about any catalogue."""
    return oc.load(SAMPLES / "run-v2/belief_recommender")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("shop"))


def all_shown(talk, *opening):
    """What a person sees who only wants lists, and picks nothing."""
    shown, _ = [], talk.start(*opening)
    prompt = talk.show_items()
    while prompt is not None:
        assert prompt.kind == "recommend"
        shown, prompt = shown + prompt.ids, talk.answer()
    assert len(set(shown)) == len(shown)
    return set(shown)


def having(*words):
    return {item for item, own in HELD.items() if own >= set(words)}


@pytest.mark.parametrize("seed", range(6))
def test_a_conversation_goes_on_from_its_json_as_it_would_have(run, data, seed):
    chance, options = random.Random(seed), {"user": "user 1"} if seed % 2 else {"liked": "item 3"}
    talk = Conversation(run, data=data, exclude=["item 7"], **options)
    talk.start("all")
    while (prompt := talk.prompt) is not None:
        saved = talk.to_json()
        reordered = dict(reversed(json.loads(saved).items()))
        other = Conversation.from_json(run, chance.choice([saved, reordered]), data=data)
        assert (other.prompt, other.reasons()) == (prompt, talk.reasons())
        yes = [x for x in prompt.ids if chance.random() < (0.4 if prompt.kind == "ask" else 0.02)]
        undoes = talk.can_undo and chance.random() < 0.2
        for one in (talk, other):
            one.undo() if undoes else one.answer(yes)
        assert (other.to_json(), other.chosen) == (talk.to_json(), talk.chosen)


def test_going_through_the_turns_again_equals_the_environments_steps():
    """In the published protocol, which uses the run's own odds."""
    run, data = oc.load(SAMPLES / "run-v1/recommender"), SAMPLES / "catalogue-v1"
    env, catalogue = run.env, run.env.catalogue(data)

    @jax.jit
    def turn(state, answers):
        state, obs = env.look(state)
        move = env.move(state.outlook, run.policy.act(obs))
        return state.replace(dialogue=env.hear(state.dialogue, move, answers)), move

    state = env.arrive(np.int32([len(catalogue.users), 0, 0]), np.int32(0))
    talk, turns = Conversation(run, data=data), 0
    prompt = talk.start(catalogue.attributes[0])
    while prompt is not None:
        state, move = turn(state, np.full(env.questions, NO))
        shown = [catalogue.items[state.dialogue.items[x]] for x in move.shown if x >= 0]
        assert prompt.ids == shown + [catalogue.attributes[x] for x in move.asked if x >= 0]
        prompt, turns = talk.answer(), turns + 1
    assert turns > 1


def test_the_answers_weigh_as_in_bayes_rule(run, data):
    """Items that fit more answers come first, whatever their prior odds."""
    talk = Conversation(run, data=data)
    prompt, wanted = talk.start(), HELD["item 5"]
    while prompt.kind == "ask":
        prompt = talk.answer(wanted & set(prompt.ids))
    said = {name: {"yes": YES, "no": NO}.get(x, UNSURE) for name, x in talk.answers}
    fits = {x: sum(said.get(word, 0) for word in own) for x, own in HELD.items()}
    assert len(said) >= 2
    assert fits[prompt.ids[0]] == max(fits.values())


def test_the_longest_conversation_is_under_4_kb():
    def marks(count):
        return " ".join(mark(str(n)) for n in range(count))

    turns = [Turn("recommend", marks(10), "!"), *[Turn("recommend", marks(10), "n" * 10)] * 14]
    story = Story(
        run="0" * 32,
        protocol="published",
        user=marks(1),
        liked=marks(20),
        show_rated=True,
        excluded=marks(64),
        wanted=[marks(1)] * 10,
        refused=marks(1),
        similar=marks(1),
        turns=turns,
    )
    assert len(story.to_json().encode()) < 4000
    assert Story.from_json(story.to_json()) == story


def test_a_damaged_or_foreign_value_is_refused(run, data):
    talk = Conversation(run, "user 1", data=data)
    talk.start("all")
    talk.answer()
    saved, story = talk.to_json(), Story.from_json(talk.to_json())
    flipped = [saved[:n] + chr(ord(saved[n]) ^ 1) + saved[n + 1 :] for n in range(len(saved))]
    unanswered = story.model_copy(update={"turns": story.turns[::-1]}).to_json()
    endless = story.model_copy(update={"turns": story.turns[:1] * 15}).to_json()
    for bad in [
        *flipped,
        saved[:-9],
        "",
        "[]",
        "{}",
        None,
        3,
        b"\xff",
        " " * 10**6,
        unanswered,
        endless,
    ]:
        with pytest.raises(oc.InputError, match="The saved conversation"):
            Conversation.from_json(run, bad, data=data)
    with pytest.raises(oc.InputError, match="from another run"):
        Conversation.from_json(oc.load(SAMPLES / "run-v1/recommender"), saved, data="nowhere")
    with pytest.raises(oc.InputError, match="newer openclaw_jax"):
        Conversation.from_json(run, json.loads(saved) | {"format_version": 2}, data=data)


def test_the_stored_sample_goes_on(run):
    saved = (SAMPLES / "conversation-v1.json").read_text()
    talk = Conversation.from_json(run, saved, data=SAMPLES / "catalogue-v1")
    assert (talk.answers, talk.liked, talk.prompt.kind) == ([("t4", "no")], ["v2"], "recommend")
    assert talk.prompt.ids == ["v6", "v1", "v11", "#1"]
    assert "v9" not in talk.undo().ids


def test_conversations_share_one_model(run, data, compilations):
    first = Conversation(run, data=data)
    first.start("all")
    compilations.clear()
    second = Conversation(run, "user 2", data=str(data))
    second.start([ODD, "worda"])
    assert (second._model is first._model, compilations) == (True, [])


def test_what_is_rated_or_excluded_is_never_shown(run, data):
    own, gone = set(LIKED["user 3"]), sorted(having("worda"))[:9]
    assert all_shown(Conversation(run, data=data), "worda") == having("worda")
    assert all_shown(Conversation(run, "user 3", data=data), "worda") == having("worda") - own
    talk = Conversation(run, "user 3", data=data, show_rated=True, exclude=[*gone, "not listed"])
    restored = Conversation.from_json(run, talk.to_json(), data=data)
    assert all_shown(restored, "worda") == having("worda") - set(gone)
    with pytest.raises(oc.InputError, match="No item is left"):
        Conversation(run, data=data, exclude=having("worda")).start("worda")


def test_an_excluded_id_stays_excluded_once_it_is_added(run, tmp_path):
    saved = Conversation(run, data=shop(tmp_path), exclude=["fresh"]).to_json()
    shop(tmp_path, HELD | {"fresh": {"novel"}, "fresher": {"novel"}})
    assert all_shown(Conversation.from_json(run, saved, data=tmp_path), "novel") == {"fresher"}


def test_a_user_who_has_only_disliked_is_not_shown_that(run, tmp_path):
    gone = min(having("worda"))
    (shop(tmp_path) / "dislikes.csv").write_text(f"user,item\ncritic,{gone}\n")
    talk = Conversation(run, "critic", data=tmp_path)
    assert all_shown(talk, "worda") == having("worda") - {gone}


def test_many_exclusions_must_be_given_again(run, data):
    saved = Conversation(run, data=data, exclude=list(HELD)[5:]).to_json()
    with pytest.raises(oc.InputError, match="Give them again"):
        Conversation.from_json(run, saved, data=data)
    talk = Conversation.from_json(run, saved, data=data, exclude=list(HELD)[3:])
    assert all_shown(talk) == {"item 0", "item 1", "item 2"}


def test_the_opening_narrows_the_items(run, data):
    talk = Conversation(run, data=data, embeddings=None)
    assert all_shown(talk, ["worda", "wordb"]) == having("worda", "wordb")
    either = having("worda", "wordb") | having("worda", "wordc")
    assert all_shown(talk, "worda and wordb or wordc, no wordd, zzz") == either - having("wordd")
    assert [x.kind for x in talk.understood] == ["wanted", "wanted", "refused", "unknown"]
    assert talk.answers == [("worda", "yes"), ("wordb or wordc", "yes"), ("wordd", "no")]
    # No item has five, so those with four are shown.
    assert all(len(HELD[x] & set(WORDS[1:7])) == 4 for x in all_shown(talk, WORDS[1:7]))
    assert len(talk.reasons()[0].lacks) == 2


def test_a_run_of_not_sure_ends_the_questions_until_it_is_undone(run, data):
    talk = Conversation(run, data=data)
    kinds = [talk.start().kind, *(talk.answer(unsure=talk.prompt.ids).kind for _ in range(2))]
    assert [*kinds, talk.answer().kind] == ["ask", "ask", "recommend", "recommend"]
    first = talk.start()
    assert (talk.show_items().kind, talk.undo()) == ("recommend", first)
    assert talk.start("just show me").kind == "recommend"


def test_a_stored_conversation_goes_on_after_the_catalogue_has_changed(run, tmp_path):
    talk = Conversation(run, "user 0", data=shop(tmp_path))
    question = talk.start("wordk")
    asking, listed = talk.to_json(), talk.show_items()
    dropped = set(question.ids[:1])
    held = {x: own - dropped for x, own in HELD.items() if x != listed.ids[0]}
    liked = LIKED | {"user 0": [*LIKED["user 0"], listed.ids[1]], "newcomer": ["fresh"]}
    shop(tmp_path, {"fresh": {"wordk", "novel"}} | held, liked)

    later = Conversation.from_json(run, talk.to_json(), data=tmp_path)
    assert later.prompt.ids == listed.ids[2:]
    with pytest.raises(oc.InputError, match="no longer offered"):
        later.answer(listed.ids[0])
    assert later.answer(listed.ids[2]) is None
    assert later.chosen_id == listed.ids[2]
    assert Conversation.from_json(run, asking, data=tmp_path).answer(dropped) is not None
    assert "fresh" in all_shown(later, "wordk")
    assert Conversation(run, "user 4", data=tmp_path).start("novel").ids == ["fresh"]
    emptied = Conversation.from_json(run, talk.to_json(), data=tmp_path, exclude=listed.ids)
    assert set(emptied.prompt.ids) - set(listed.ids)


def test_an_edit_of_one_prepared_table_is_enough(run, data, tmp_path):
    recommender.prepare(data, tmp_path)

    def edit(name, change):
        path = tmp_path / f"{name}.csv.gz"
        lines = gzip.decompress(path.read_bytes()).decode().splitlines()
        path.write_bytes(gzip.compress("\n".join(change(lines)).encode()))

    edit("items", lambda lines: [x for x in lines if not x.startswith("item 1")])
    edit("interactions", lambda lines: [*(x for x in lines if "user 2," not in x), "new,item 2,"])
    edit("item_attributes", lambda lines: [x for x in lines if not x.endswith(",all")])
    with pytest.warns(UserWarning, match="count as removed"):
        catalogue = run.env.catalogue(tmp_path)
    assert set(catalogue.items) == {x for x in HELD if not x.startswith("item 1")}
    assert set(catalogue.users) == {"new", *LIKED} - {"user 2"}
    assert catalogue.history[[catalogue.users.index("new")]].nnz == 1
    first, second = (catalogue.features[catalogue.pairs[:, n]] for n in (1, 2))
    assert first.multiply(second).sum(1).min() > 0


def test_an_update_replaces_only_a_catalogue_of_ours_and_only_with_a_sound_one(data, tmp_path):
    source, out = shop(tmp_path / "source"), tmp_path / "out"
    recommender.prepare(source, out)
    shop(source, HELD | {"fresh": {"all"}})
    with pytest.raises(oc.InputError, match="give --update"):
        recommender.prepare(source, out)
    assert recommender.prepare(source, out, update=True)["items"] == 201
    before = {x.name: x.read_bytes() for x in out.iterdir()}
    (source / "interactions.csv").write_text("user,item\n")
    for where, message in ((source, "interactions"), (out, "the source too")):
        with pytest.raises(oc.InputError, match=message):
            recommender.prepare(where, out, update=True)
    assert {x.name: x.read_bytes() for x in out.iterdir()} == before
    (out / "items.csv.gz").write_text("edited")
    for target, message in ((out, "not replaced"), (source, "not empty")):
        with pytest.raises(oc.InputError, match=message):
            recommender.prepare(data, target, update=True)
