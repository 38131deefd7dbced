"""All that a conversation needs in order to go on, and its form as JSON.

Items, attributes and users stand in it as marks, which are short digests of their ids. So the JSON
is small whatever the ids are, and stays true when the catalogue changes.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import pydantic

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.documents import parse_json
from openclaw_jax.io.files import check_version
from openclaw_jax.recommender.data.world import SHORTLIST
from openclaw_jax.recommender.dialogue.rules import TURNS
from openclaw_jax.recommender.presets import Protocol

FORMAT_VERSION = 1
# These limits keep the JSON under 4 kB.
MOST_WISHES = 12  # in the opening
MOST_LIKED = 20
MOST_CARRIED = 64  # excluded items that are saved with a conversation
MOST_BYTES = 16_384  # of JSON that is read, which may have been indented since
SKIPPED = "!"  # the answer "just show me"
_WHAT, _ADVICE = "The saved conversation", "Start a new one."


def _marks(most: int) -> Any:
    """Marks with a space between them."""
    return pydantic.StringConstraints(pattern=r"^(\S{11}( \S{11})*)?$", max_length=12 * most)


class Turn(NamedTuple):
    """A prompt, and a letter for each of its entries once it is answered: y, n or ?."""

    kind: Literal["ask", "recommend"]
    marks: Annotated[str, _marks(SHORTLIST)]
    answers: Annotated[str, pydantic.StringConstraints(pattern=r"^([yn?]{0,10}|!)$")] = ""


class Story(pydantic.BaseModel):
    """Who talks to which run, what they opened with, and the turns so far."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    run: str  # its id
    protocol: Protocol
    user: Annotated[str, _marks(1)] = ""
    liked: Annotated[str, _marks(MOST_LIKED)] = ""
    show_rated: bool = False
    excluded: Annotated[str, _marks(MOST_CARRIED)] | None = ""  # None if they were too many
    # The opening. Of each entry of `wanted`, any one attribute will do.
    wanted: Annotated[
        tuple[Annotated[str, _marks(MOST_WISHES)], ...], pydantic.Field(max_length=MOST_WISHES)
    ] = ()
    refused: Annotated[str, _marks(MOST_WISHES)] = ""
    similar: Annotated[str, _marks(MOST_WISHES)] = ""  # items
    turns: Annotated[tuple[Turn, ...], pydantic.Field(max_length=TURNS + 1)] = ()

    def to_json(self) -> str:
        """With the format's version, and a digest that shows damage."""
        content = {"format_version": FORMAT_VERSION, **self.model_dump(exclude_defaults=True)}
        return json.dumps(content | {"digest": _digest(content)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, saved: str | bytes | Mapping[str, Any]) -> "Story":
        """Read the result of `to_json`, or that JSON's parsed value."""
        if isinstance(saved, str | bytes) and len(saved) > MOST_BYTES:
            raise InputError(f"{_WHAT} is longer than any can be: {len(saved):,} bytes. {_ADVICE}")
        value = parse_json(saved, _WHAT, _ADVICE) if isinstance(saved, str | bytes) else saved
        if not isinstance(value, Mapping) or type(value.get("format_version")) is not int:
            raise InputError(f"{_WHAT} is no result of Conversation.to_json(). {_ADVICE}")
        check_version(value["format_version"], FORMAT_VERSION, _WHAT)
        content = {key: x for key, x in value.items() if key != "digest"}
        try:
            is_intact = value.get("digest") == _digest(content)
            del content["format_version"]
            story = cls.model_validate(content)
        except (ValueError, TypeError):
            is_intact = False
        if not is_intact or not story._adds_up():
            raise InputError(f"{_WHAT} is damaged, or was edited. {_ADVICE}")
        return story

    def _adds_up(self) -> bool:
        answered = self.turns[:-1] if self.turns and not self.turns[-1].answers else self.turns
        taken = [turn for turn in answered if turn.answers != SKIPPED]
        is_whole = all(len(x.answers) == len(x.marks.split()) > 0 for x in taken)
        return is_whole and len(taken) + len(self.turns) - len(answered) <= TURNS


def mark(text: str) -> str:
    """Eleven characters that stand for an id."""
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest()
    return base64.urlsafe_b64encode(digest)[:11].decode()


def _digest(content: Mapping[str, Any]) -> str:
    return mark(json.dumps(content, sort_keys=True))
