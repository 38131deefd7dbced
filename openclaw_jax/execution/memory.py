"""Refusing a program that needs more memory than its devices have."""

import contextlib
from collections.abc import Iterator

import jax

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.execution import compiler
from openclaw_jax.execution.layout import Layout

# The share of the memory that a batch of runs may take, since the host also keeps their states.
_BATCH_SHARE = 0.5


class TooLarge(InputError):
    """A program needs more memory than there is; `share` of it would fit."""

    share: float


def _too_large(message: str, share: float) -> TooLarge:
    error = TooLarge(
        f"{message} Use fewer environments or steps per rollout, a smaller replay or a smaller "
        "network."
    )
    error.share = share
    return error


def _described(agent: Agent) -> str:
    return f"A run with num_envs={agent.num_envs} and rollout_steps={agent.rollout_steps}"


def check_memory(needed: int, agent: Agent, layout: Layout) -> None:
    """Refuse sizes that exceed the memory, before they fill it."""
    if (available := compiler.memory_bytes(layout.devices)) is None:
        return
    room = available * (_BATCH_SHARE if layout.runs > 1 else 1)
    if needed > room:
        sizes = f"needs at least {needed / 1e9:,.1f} GB, and there are {available / 1e9:,.1f} GB"
        raise _too_large(f"{_described(agent)} {sizes}.", room / needed)


@contextlib.contextmanager
def noticing_full_memory(agent: Agent) -> Iterator[None]:
    """On a TPU, a program that is too large fails to compile. Half of it may fit."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise _too_large(f"{_described(agent)} does not fit on the device.", 0.5) from error
