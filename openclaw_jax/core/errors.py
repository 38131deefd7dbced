"""Errors that a user can act on, and the checks that most often raise them."""

import difflib
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

MAX_SEED, MAX_EPISODES = 2**32 - 1, 10_000_000


class InputError(ValueError):
    """A setting, name, file or environment is not usable. The message says what would be."""

    runs: Sequence[Any] = ()  # trained runs that could not be saved


class DivergedError(FloatingPointError):
    """Training reached NaN or infinity. `runs` holds each seed's last good state."""

    def __init__(self, message: str, runs: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.runs = list(runs)


class MissingMethodError(InputError, NotImplementedError):
    """A user's class lacks a method that its base class requires."""

    def __init__(self, owner: object, method: str, base: str) -> None:
        name = type(owner).__name__
        super().__init__(f"{name} has no {method} method. See help(openclaw_jax.{base}.{method}).")


class JobsFailedError(RuntimeError):
    """Some of a command's jobs failed."""


class PeerLostError(ConnectionError):
    """Another host of a run has stopped. The last checkpoint is whole."""

    def __str__(self) -> str:
        advice = (
            "Another host has stopped, has not arrived or cannot be reached. The last checkpoint, "
            "if there is one, is whole: start all hosts again to resume from it."
        )
        return " ".join(map(str, (advice, *self.args)))


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped training between two iterations. `runs` holds each seed, ready to resume."""

    def __init__(self, message: str, runs: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.runs: Sequence[Any] = list(runs)


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is none of `choices`, suggesting the nearest one."""
    known = {choice.lower(): choice for choice in choices}
    typed = str(name).lower()
    near = difflib.get_close_matches(typed, known, n=1)
    near = near or [choice for choice in known if typed and choice.startswith(typed)]
    hint = f" Did you mean {known[near[0]]!r}?" if near else ""
    if not near or len(known) <= 12:
        hint += f" Choose from: {', '.join(known.values()) or 'nothing'}."
    return InputError(f"Unknown {kind} {name!r}.{hint}")


def whole_number(
    name: str, value: Any, *, low: int = 1, high: int = 2**31 - 1, example: object = None
) -> int:
    """`value` as an int in `[low, high]`. Whole floats such as `1e6` pass; nothing is rounded."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not low <= value <= high or value != int(value):
        raise InputError(
            f"{name} must be a whole number from {low} to {high:,}, got {value!r}. "
            f"Try {name}={low if example is None else example}."
        )
    return int(value)


def checked_seed(seed: Any) -> int:
    """A seed as an int that fits in 32 bits."""
    return whole_number("seed", seed, low=0, high=MAX_SEED)


def checked_episodes(episodes: Any, name: str = "episodes") -> int:
    """A number of episodes to play, as an int."""
    return whole_number(name, episodes, high=MAX_EPISODES, example=100)
