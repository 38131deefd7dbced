"""What is stored of a conversation between two messages of an assistant's hooks."""

import dataclasses
from typing import Any

# What a request led to. A task is named by the first request that led to a change. Without one, it
# is named by the latest that led to reading or got feedback, and otherwise by the latest of all.
TALK, READING, CHANGE = range(3)


@dataclasses.dataclass
class ConversationState:
    """Where a conversation stands. A field that a stored state lacks takes its default."""

    last_task: str | None = None
    request: str = ""  # the latest message that asked for something
    # The task that the last message corrected. Until something is changed, "undo that" means this.
    noticed: str | None = None

    # These describe the open task.
    task: str | None = None
    turns: int = 0  # how many of its turns have ended
    worked: bool = False
    approved: bool = False
    advised: bool = True  # whether its advice was in the prompt when it began
    result: dict[str, Any] = dataclasses.field(default_factory=dict)
    named_for: int = TALK  # what the request in its note led to
    running: list[str] = dataclasses.field(default_factory=list)  # the ids of its slow commands
    heeds: str | None = None  # the task whose correction came with its first message
    instead: dict[str, Any] = dataclasses.field(
        default_factory=dict
    )  # options that overrule advice
    lines: int = 0  # how many it has changed
    dangerous: bool = False  # whether one of its calls was dangerous

    # These describe the turn under way.
    turn: dict[str, Any] | None = None  # its context; None between turns
    shown: dict[str, Any] | None = None  # the draw that is in its prompt
    folders: list[str] = dataclasses.field(default_factory=list)
    began: float = 0.0
    asking: bool = False  # whether its first change needs an approval
    has_changed: bool = False
    # The calls that await an approval, by their id, and whether each is an ordinary one.
    pending: dict[str, bool] = dataclasses.field(default_factory=dict)

    def for_the_next_task(self, last_task: str | None) -> "ConversationState":
        """The state once the open task is over. A turn that is under way goes on."""
        of_the_turn = (
            "turn",
            "shown",
            "request",
            "folders",
            "began",
            "asking",
            "has_changed",
            "pending",
        )
        kept = {} if self.turn is None else {name: getattr(self, name) for name in of_the_turn}
        return ConversationState(last_task=last_task, noticed=self.noticed, **kept)
