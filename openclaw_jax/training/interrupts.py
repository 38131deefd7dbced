"""Holding back Ctrl-C and SIGTERM until training can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from openclaw_jax.core.sigterm import deadline_after_sigterm


class Interrupts:
    """Notes the first signal in `received`. A second one raises `KeyboardInterrupt` at once."""

    def __init__(self) -> None:
        self.received = False
        self._deferring = True
        self._numbers: set[int] = set()

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._numbers.add(number)
        again, self.received = self.received, True
        if again or not self._deferring:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def deferred(self, *, saves: bool) -> Iterator[None]:
        """Take over the signals that raise `KeyboardInterrupt`. A program's own handlers stay.

        If the block `saves`, a SIGTERM that would end the process at once does so after the block.
        """
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        earlier: dict[int, Any] = {
            number: handler
            for number, handler in handlers.items()
            if handler is signal.default_int_handler
            or (saves and number == signal.SIGTERM and handler is signal.SIG_DFL)
        }
        for number in earlier:
            signal.signal(number, self._note)
        deadline = deadline_after_sigterm if signal.SIGTERM in earlier else contextlib.nullcontext
        try:
            with deadline():
                yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
            if signal.SIGTERM in self._numbers and earlier[signal.SIGTERM] is signal.SIG_DFL:
                signal.raise_signal(signal.SIGTERM)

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
