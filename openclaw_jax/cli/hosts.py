"""The flags of a run across hosts.

JAX aborts a process whose peer has gone, and no handler can run then. So each host trains in a
child process, and the parent turns such an end into one message.
"""

import dataclasses
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Annotated

import openclaw_jax as oc
from openclaw_jax.cli.arguments import Option
from openclaw_jax.cli.common import start_jax
from openclaw_jax.core.errors import InputError, PeerLostError

_CHILD = "OPENCLAW_JAX_PARENT"
_JAX_LOG = re.compile(r"[EFW]\d{4} \d\d:")


@dataclasses.dataclass
class Hosts:
    """The arguments that join several hosts in one run."""

    coordinator: Annotated[str | None, Option("ADDRESS:PORT")] = None
    """Train one run across hosts. Host 0 listens at this address. Give every host the same
    command, apart from --host-index."""
    hosts: int | None = None
    """How many hosts there are."""
    host_index: int | None = None
    """Which of the hosts this is, counted from 0."""
    host_timeout: int = 60
    """Seconds to wait for a host that is absent or silent."""

    def ran_in_child(self, argv: Sequence[str]) -> bool:
        """In a host's parent process, run the command in a child and return True; else False."""
        given = [x is not None for x in (self.coordinator, self.hosts, self.host_index)]
        if any(given) and not all(given):
            raise InputError(
                "Give all three, as in --coordinator 10.0.0.5:7000 --hosts 2 --host-index 0."
            )
        if not any(given) or os.environ.get(_CHILD) == str(os.getppid()):
            return False
        child = subprocess.Popen(
            [sys.executable, "-m", "openclaw_jax", *argv],
            env={**os.environ, _CHILD: str(os.getpid())},
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches it once, from here
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: child.send_signal(signal.SIGINT))
        held: list[str] = []  # JAX's own log of a failure, which is pages long
        for line in child.stderr or ():
            if (held or _JAX_LOG.match(line)) and not line.startswith("error: "):
                held.append(line)
            else:
                sys.stderr.write(line)
        lost = child.wait() == -signal.SIGABRT and "distributed service" in "".join(held)
        if held and (lost or child.returncode == 3):
            handle, path = tempfile.mkstemp(".log", "openclaw-jax-host-")
            with open(handle, "w", encoding="utf-8") as log:
                log.writelines(held)
            print(f"JAX's own log is in {path}.", file=sys.stderr)
        if lost:
            raise PeerLostError()
        if child.returncode not in (0, 2, 3, 130):
            sys.stderr.writelines(held)
        if child.returncode:
            sys.exit(child.returncode if child.returncode > 0 else 128 - child.returncode)
        return True

    def join(self, shards: int | None, device: str) -> int:
        """In the child, connect to the other hosts, and return the number of shards."""
        import threading

        import jax

        from openclaw_jax.execution.compiler import find_devices

        def end_with_parent() -> None:
            os.read(0, 1)
            os._exit(1)

        threading.Thread(target=end_with_parent, daemon=True).start()
        # Gloo prints to standard output, which must hold only the result under --json.
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)
        assert self.coordinator is not None
        assert self.hosts is not None
        assert self.host_index is not None
        start_jax(1, max(1, (shards or 1) // max(self.hosts, 1)))
        oc.connect(self.coordinator, self.hosts, self.host_index, timeout=self.host_timeout)
        return shards or jax.device_count(find_devices(device)[0].platform)
