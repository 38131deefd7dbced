"""Holding back Ctrl-C and SIGTERM until training can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Interrupts:
    """Notes the first signal in `received`. A second one raises `KeyboardInterrupt` at once."""

    def __init__(self) -> None:
        self.received = False
        self._deferring = True

    def _note(self, number: int, frame: FrameType | None) -> None:
        again, self.received = self.received, True
        if again or not self._deferring:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Take over the signals that raise `KeyboardInterrupt`. A program's own handlers stay."""
        in_main = threading.current_thread() is threading.main_thread()
        signals = [
            number
            for number in (signal.SIGINT, signal.SIGTERM)
            if in_main and signal.getsignal(number) is signal.default_int_handler
        ]
        for number in signals:
            signal.signal(number, self._note)
        try:
            yield
        finally:
            for number in signals:
                signal.signal(number, signal.default_int_handler)

    @contextlib.contextmanager
    def abandoned_on_signal(self) -> Iterator[None]:
        """Within `deferred`, a block of work that the first signal may end at any point."""
        try:
            self._deferring = False
            yield
        except KeyboardInterrupt:
            self.received = True
        finally:
            self._deferring = True
