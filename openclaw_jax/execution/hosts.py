"""One run across several processes, on `jax.distributed`."""

import contextlib
import re
from collections.abc import Iterator

import jax

from openclaw_jax.core.errors import InputError, PeerLostError, whole_number
from openclaw_jax.execution.compiler import Device, find_devices
from openclaw_jax.execution.layout import Layout

# What Gloo, NCCL and JAX's coordinator say of a peer that has gone. They have other errors too.
_LOST = re.compile(
    r"connection (closed|reset|refused)|socket closed|broken pipe|remote process exited|"
    r"heartbeat|timed out",
    re.IGNORECASE,
)


def connect(coordinator: str, hosts: int, host_index: int, *, timeout: int = 60) -> None:
    """Join the processes that train one run together. Call it before anything is computed.

    Then every process makes the same call of `train`, with `shards=jax.device_count()`.

    Args:
        coordinator: `address:port` at which host 0 listens; it binds to that address alone.
        hosts: How many processes there are.
        host_index: Which one this is, from 0.
        timeout: Seconds to wait for the others to arrive, and for one that has fallen silent.
    """
    hosts, timeout = whole_number("hosts", hosts, example=2), whole_number("timeout", timeout)
    host_index = whole_number("host_index", host_index, low=0, high=hosts - 1)
    port = re.fullmatch(r"[^\s/]+:(\d{1,5})", str(coordinator))
    if not port or not 0 < int(port[1]) < 2**16:
        raise InputError(f"coordinator is {coordinator!r}. Write one like 10.0.0.5:7000.")
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host_index,
            cluster_detection_method="deactivate",
            initialization_timeout=timeout,
            heartbeat_timeout_seconds=timeout,
            shutdown_timeout_seconds=timeout,
            coordinator_bind_address=coordinator,
        )
    except RuntimeError as error:
        raise InputError(
            f"Cannot join the hosts at {coordinator}: {error} Call connect() once, straight "
            "after the imports, on every host."
        ) from error


def devices_for(device: str | Device | None, shards: int) -> list[Device]:
    """The devices that runs of `shards` devices each may use."""
    devices = find_devices(device)
    platform = devices[0].platform
    if shards > 1 and jax.process_count() > 1:
        if shards != jax.device_count(platform):
            raise InputError(
                f"A run across hosts uses all their devices, got shards={shards}. "
                f"Try shards={jax.device_count(platform)}."
            )
        return jax.devices(platform)
    if shards > len(devices):
        more = f", or first call configure(cpu_devices={shards})" if platform == "cpu" else ""
        raise InputError(
            f"shards={shards} needs as many devices, and there are {len(devices)}. "
            f"Try shards={len(devices)}{more}."
        )
    return devices


@contextlib.contextmanager
def noticing_lost_peers(layout: Layout) -> Iterator[None]:
    """Turn a failed exchange between hosts into `PeerLostError`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not layout.across_hosts or isinstance(error, InputError) or not _LOST.search(str(error)):
            raise
        raise PeerLostError(f"JAX said: {str(error).splitlines()[0]}") from error
