"""A process that stays in the background for a while, so that a hook need not load the engine.

It listens on a socket in the profile's folder, which only the profile's owner can open. A caller
needs nothing but this module, which therefore imports little.
"""

import contextlib
import json
import os
import socket
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from openclaw_jax.alignment.store.location import profile_folder
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike

SOCKET = "resident.sock"
_IDLE_SECONDS, _LOOK_SECONDS, _ANSWER_SECONDS = 30 * 60, 2, 70


def answer(message: Any, home: PathLike | None, profile: str, seed: int | None) -> dict[str, Any]:
    """Have the resident process answer a message. If none runs, answer it here and start one."""
    folder = profile_folder(home, profile)
    if (reply := _asked(folder, {"message": message, "seed": seed, "code": _code()})) is None:
        from openclaw_jax.alignment import hook

        own = hook.Hook(folder.parent, profile)
        answered = own.answer(message, seed)
        if own.may_stay() and hasattr(os, "fork") and folder.is_dir():
            _start(folder)
        return answered
    for text in reply["warnings"]:
        warnings.warn(text, stacklevel=2)
    if "error" in reply:
        raise InputError(reply["error"])
    return reply["answer"]


def _code() -> list[Any]:
    """What tells this installation from another, and from itself before an upgrade."""
    package = Path(__file__).parents[1]
    changed = max(path.stat().st_mtime_ns for path in package.rglob("*.py"))
    return [sys.executable, str(package), changed]


def _asked(folder: Path, request: dict[str, Any]) -> dict[str, Any] | None:
    """The reply, or None if no resident has taken the request on."""
    if not (folder / SOCKET).exists():
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        try:
            with contextlib.chdir(folder):  # since a socket's whole path has to be short
                connection.connect(SOCKET)
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.loads(connection.makefile("rb").readline() or "null")
        except TimeoutError:
            raise InputError(f"The engine gave no answer. Delete {folder / SOCKET}.") from None
        except OSError:
            return None


def _start(folder: Path) -> None:
    import subprocess

    # The engine's matrices are small, and threads would only wait for each other on a busy machine.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    with contextlib.suppress(OSError), warnings.catch_warnings(action="ignore"):
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def stay(folder: Path) -> None:
    """Answer until it is idle for long, its socket is deleted, or another installation calls."""
    import threading

    import filelock

    from openclaw_jax.alignment import hook

    os.chdir(folder)
    own, code = hook.Hook(folder.parent, folder.name), _code()
    with (
        contextlib.suppress(filelock.Timeout),
        filelock.FileLock(f"{SOCKET}.lock", timeout=2 * _LOOK_SECONDS),
        socket.socket(socket.AF_UNIX) as listener,
    ):
        Path(SOCKET).unlink(missing_ok=True)
        os.umask(0o077)
        listener.bind(SOCKET)
        listener.listen(64)
        listener.settimeout(_LOOK_SECONDS)
        threading.Thread(target=own.prepare, daemon=True).start()
        mine, last = os.stat(SOCKET), time.monotonic()
        while _is_there(folder / SOCKET, mine) and time.monotonic() < last + _IDLE_SECONDS:
            try:
                connection, _ = listener.accept()
            except TimeoutError:
                own.use_idle_time()
                continue
            with connection, contextlib.suppress(OSError, json.JSONDecodeError):
                connection.settimeout(_LOOK_SECONDS)
                request = json.loads(connection.makefile("rb").readline())
                if request["code"] != code:
                    break
                connection.sendall(json.dumps(_reply(own, request)).encode() + b"\n")
            last = time.monotonic()
            if not own.may_stay():
                break
        if _is_there(folder / SOCKET, mine):
            os.unlink(SOCKET)


def _is_there(path: Path, mine: os.stat_result) -> bool:
    return path.exists() and os.path.samestat(path.stat(), mine)


def _reply(own: Any, request: dict[str, Any]) -> dict[str, Any]:
    with warnings.catch_warnings(record=True, action="always") as heard:
        try:
            reply = {"answer": own.answer(request["message"], request["seed"])}
        except InputError as error:
            reply = {"error": str(error)}
    return reply | {"warnings": [str(x.message) for x in heard if x.category is UserWarning]}


if __name__ == "__main__":
    stay(Path(sys.argv[1]))
