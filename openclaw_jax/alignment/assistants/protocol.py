"""The messages that an assistant's hooks send, and what is kept of a conversation between them."""

import dataclasses
from typing import Any

from pydantic import Field

from openclaw_jax.alignment.assistants.observations import ToolCall
from openclaw_jax.alignment.records import Amount, Input

# A task is named by the first request that led to a change. Until there is one, it is named by the
# latest that led to reading, or that was commented on; and until then, by the latest of all.
TALK, READING, CHANGE = range(3)


class Message(Input):
    """What a hook sends."""

    event: str
    conversation: str
    folder: str | None = None
    own_folders: list[str] = Field(default_factory=list)  # the assistant's, such as for its notes
    request: str = ""
    shows_notices: bool = False  # it tells the person what was understood, without the model
    can_hand_over: bool = False
    approvals: bool | list[str] = True  # at a turn's start: enabled; at its end: the answers
    calls: list[ToolCall] = Field(default_factory=list)
    seconds: Amount | None = None  # by default, those since the turn began
    fields: dict[str, Any] = Field(default_factory=dict)  # a tool's arguments

    @property
    def folders(self) -> list[str]:
        """The working folder and the assistant's own; none if the first is unknown."""
        return [self.folder, *self.own_folders[:10]] if self.folder else []


@dataclasses.dataclass
class State:
    """Where a conversation stands."""

    task: str | None = None  # the open decision
    last_task: str | None = None
    turns: int = 0  # how many turns of the open task have ended
    worked: bool = False
    approved: bool = False
    result: dict[str, Any] = dataclasses.field(default_factory=dict)
    turn: dict[str, Any] | None = None  # the context of a turn that is under way
    advised: bool = True  # whether the open task's advice was in the prompt when it began
    shown: dict[str, Any] | None = None  # the draw that is in the prompt of the turn under way
    request: str = ""  # the latest message that asked for something
    named_for: int = TALK  # what the request in the open task's note led to
    running: list[str] = dataclasses.field(default_factory=list)  # its slow commands' ids
    heeds: str | None = None  # the task whose correction came with the open one's first message
    instead: dict[str, Any] = dataclasses.field(default_factory=dict)  # options that it replaced
    noticed: bool = False  # the last message was taken as a correction, and changed no file
    lines: int = 0  # that the open task has changed
    dangerous: bool = False  # whether one of its calls was
    # These describe the turn under way.
    folders: list[str] = dataclasses.field(default_factory=list)
    began: float = 0.0
    asking: bool = False  # whether its first change needs an approval
    has_changed: bool = False
    # The calls that await an approval, by their id, and whether each is an ordinary one.
    pending: dict[str, bool] = dataclasses.field(default_factory=dict)

    def for_the_next_task(self, last_task: str | None) -> "State":
        """The state once the open task is over. A turn that is under way goes on."""
        if self.turn is None:
            return State(last_task=last_task)
        kept = "turn", "shown", "request", "folders", "began", "asking", "has_changed", "pending"
        return State(last_task=last_task, **{name: getattr(self, name) for name in kept})
