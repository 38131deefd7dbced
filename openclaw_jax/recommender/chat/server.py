"""Running the service."""

import ipaddress
import socket
from collections.abc import Callable

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.io.files import PathLike
from openclaw_jax.recommender.chat.model import Source
from openclaw_jax.recommender.chat.vocabulary import EMBEDDINGS
from openclaw_jax.training.run import Run


def serve(
    run: Run,
    *,
    data: PathLike | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    trust_users: bool = False,
    tolerant: bool | None = None,
    embeddings: PathLike | None = EMBEDDINGS,
    when_ready: Callable[[str], None] | None = None,
) -> None:
    """Serve conversations over HTTP until interrupted. This needs the extra `serve`.

    Args:
        data: The catalogue's folder, whose changes are taken up as they happen.
        host: The address to listen on. Only this machine can reach the default.
        port: With 0, any free one.
        trust_users: Let callers name a user, and so see what suits that user.
        tolerant: As for `Conversation`.
        embeddings: As for `Conversation`.
        when_ready: Is given the service's address, which is otherwise printed.
    """
    require("fastapi", "serve")
    uvicorn = require("uvicorn", "serve")
    from openclaw_jax.recommender.chat.service import Served, make_app

    source = Source.of(run, data, tolerant, embeddings)
    with _listening(host, whole_number("port", port, low=0, high=65535, example=8000)) as listener:
        address, port = listener.getsockname()[:2]
        name = f"[{address}]" if ":" in address else address
        # Under a name of its own that leads here, a foreign web page could reach a local service.
        hosts = [name, host, "localhost"] if ipaddress.ip_address(address).is_loopback else ["*"]
        app = make_app(Served(run, source), hosts=hosts, trust_users=trust_users)
        (when_ready or print)(f"http://{name}:{port}")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if not host:  # which would mean every address
            raise OSError("the host is empty")
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {host!r}, port {port}: {error}. Try --host 127.0.0.1 --port 0."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
