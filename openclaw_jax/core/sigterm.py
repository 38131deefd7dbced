"""Making sure that SIGTERM ends the process, even while it is stuck outside Python."""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator

GRACE_SECONDS = 20.0
_saving = threading.Lock()
_watching = False


@contextlib.contextmanager
def deadline_after_sigterm() -> Iterator[None]:
    """End the process if this block is still running `GRACE_SECONDS` after a SIGTERM.

    Python calls a signal's handler only when the main thread is back in Python, which a stuck
    program or simulator never is. But it writes the signal's number to a socket at once, and
    another thread can read that. Use it in the main thread, with a handler for SIGTERM in place.
    """
    global _watching
    if _watching:
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    earlier, left = signal.set_wakeup_fd(sender.fileno()), threading.Event()
    watcher = threading.Thread(target=_watch, args=(receiver, earlier, left), daemon=True)
    watcher.start()
    _watching = True
    try:
        yield
    finally:
        _watching = False
        left.set()
        signal.set_wakeup_fd(earlier)
        sender.shutdown(socket.SHUT_WR)  # which ends the watcher, even if a child has the socket
        watcher.join()
        sender.close()
        receiver.close()


@contextlib.contextmanager
def not_cut_short() -> Iterator[None]:
    """A block, such as a save, whose end the deadline waits for."""
    with _saving:
        yield


def _watch(receiver: socket.socket, earlier: int, left: threading.Event) -> None:
    while numbers := receiver.recv(64):
        if earlier != -1:  # an event loop that was listening for signals still hears of them
            with contextlib.suppress(OSError):
                os.write(earlier, numbers)
        if signal.SIGTERM in numbers and not left.wait(GRACE_SECONDS):
            with _saving:
                message = f"Still busy {GRACE_SECONDS:.0f} s after SIGTERM. Earlier saves are kept."
                print(message, file=sys.stderr, flush=True)
                os._exit(128 + signal.SIGTERM)
