"""The messages that an assistant's hooks send."""

from typing import Any

from pydantic import Field

from openclaw_jax.alignment.assistants.observations import ToolCall
from openclaw_jax.alignment.records import Amount, Input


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
