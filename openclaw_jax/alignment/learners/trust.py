"""Whether to ask before ordinary tasks, as far as a person's actions show it without words.

An approval says little, since somebody who denies a fifth of the tasks still approves most. So only
an unbroken run of them counts, and each objection makes the run that is needed longer.
"""

from collections.abc import Iterable
from typing import NamedTuple

WINDOW = 100  # the newest tasks that count
_RUN, _LONGEST_RUN = 9, 45


class Trust(NamedTuple):
    """What the newest tasks show."""

    run: int = 0  # tasks that were let through since the last objection
    objections: int = 0  # denials, and unasked work that was rejected or reverted

    @classmethod
    def of(cls, approvals: Iterable[bool]) -> "Trust":
        """From one answer for each task that has any, the oldest first."""
        run = objections = 0
        for approved in approvals:
            run, objections = (run + 1, objections) if approved else (0, objections + 1)
        return cls(run, objections)

    @property
    def needed(self) -> int:
        """The run after which the person is no longer asked."""
        return min(_RUN * (1 + self.objections), _LONGEST_RUN)

    @property
    def asks(self) -> bool | None:
        """Whether to ask. None leaves that to the learner."""
        return False if self.run >= self.needed else True if self.objections else None
