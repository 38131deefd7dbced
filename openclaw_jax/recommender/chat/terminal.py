"""A conversation in the terminal."""

import re
from typing import TextIO

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.recommender.chat.conversation import Conversation, Prompt, Reason, Understood

_QUIT, _UNDO = ("q", "quit"), ("u", "undo", "back")
_NONE, _ALL = ("", "0", "n", "no", "none", "neither"), ("all", "both")
_NOT_SURE = ("?", "not sure", "unsure", "don't know", "maybe", "skip")
_SHOW = ("s", "show", "show me", "just show me")


def converse(talk: Conversation, keyboard: TextIO, screen: TextIO) -> str:
    """Prompt until the conversation is over, and give the closing words."""

    def say(text: str, end: str = "\n") -> None:
        # A catalogue's names must not reach the terminal as control codes.
        print(re.sub(r"[^\n -~\xa0-\U0010ffff]", "?", text), end=end, file=screen, flush=True)

    prompt: Prompt | None = None  # none before the opening
    while True:
        opening = f"What are you after? Use your own words, or {', '.join(talk.suggestions())}."
        say(opening if prompt is None else _described(talk, prompt), "\n> ")
        line = keyboard.readline()
        if not line or (reply := line.strip()).lower() in _QUIT:
            return "Goodbye."
        try:
            if prompt is None:
                prompt = talk.start(reply)
                for words in talk.understood:
                    say(_told(words))
            elif reply.lower() in _UNDO:
                prompt = talk.undo() if talk.can_undo else None
            else:
                if reply.lower().rstrip(".!") in _SHOW:
                    prompt = talk.show_items()
                else:
                    liked, unsure = _picked(reply, prompt.ids)
                    prompt = talk.answer(liked, unsure=unsure)
                if prompt is None:
                    no_luck = "No luck: the turns or the candidates have run out."
                    return f"Enjoy {talk.chosen!r}." if talk.chosen else no_luck
        except InputError as error:
            say(str(error))


def _told(understood: Understood) -> str:
    words, kind, names = understood
    if kind == "unknown":
        return f"I could not use {words!r}."
    how = {"wanted": "", "refused": "not ", "liked": "something like "}[kind]
    return f"I took {words!r} as {how}{' or '.join(names)}."


def _described(talk: Conversation, prompt: Prompt) -> str:
    said = [
        f"{word} {'about' if word == 'not sure' else 'to'} {', '.join(names)}"
        for word in ("yes", "no", "not sure")
        if (names := [name for name, answer in talk.answers if answer == word])
    ]
    if prompt.kind == "ask":
        title, entries = "Which of these do you want?", prompt.names
        how = "Give numbers, with ? after any that you are not sure of, or s to just see items"
    else:
        title, entries = "Is it one of these?", [_explained(reason) for reason in talk.reasons()]
        how = "Give its number"
    listed = "".join(f"\n {number:2}. {entry}" for number, entry in enumerate(entries, 1))
    said += [f"that you like {', '.join(talk.liked)}"] * bool(talk.liked)
    so_far = f"You said {'; '.join(said)}.\n" * bool(said)
    return f"\n{so_far}{title}{listed}\n{how}. Enter for none, u to undo, q to quit."


def _explained(reason: Reason) -> str:
    parts = [f"has {', '.join(reason.has)}"] * bool(reason.has)
    if reason.lacks:
        parts.append(f"lacks {', '.join(reason.lacks)}")
    if reason.despite:
        parts.append(f"despite your no to {', '.join(reason.despite)}")
    return f"{reason.name}  ({'; '.join(parts)})" if parts else reason.name


def _picked(reply: str, ids: list[str]) -> tuple[list[str], list[str]]:
    """What a reply wants, and what it is not sure of, as ids or names.

    >>> _picked("1 2?", ["a", "b"]), _picked("Not sure", ["a"]), _picked("rice?, soup", ["a", "b"])
    ((['a'], ['b']), ([], ['a']), (['soup'], ['rice']))
    """
    if reply.lower() in _NONE:
        return [], []
    if reply.lower() in _NOT_SURE:
        return [], ids
    if reply.lower() in _ALL or (reply.lower() in ("y", "yes") and len(ids) == 1):
        return ids, []
    if re.fullmatch(r"\d[\d\s,?]*", reply):
        marked = [
            (ids[whole_number("choice", int(number[:9]), high=len(ids)) - 1], mark)
            for number, mark in re.findall(r"(\d+)\s*(\??)", reply)
        ]
    else:
        names = [name.strip() for name in reply.split(",") if name.strip()]
        marked = [(name.removesuffix("?"), name.endswith("?")) for name in names]
    return [x for x, mark in marked if not mark], [x for x, mark in marked if mark]
