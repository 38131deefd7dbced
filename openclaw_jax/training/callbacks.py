"""Callbacks: users' code that is called while runs train."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openclaw_jax.core.construction import is_ours
from openclaw_jax.core.errors import InputError


class Callback:
    """Its methods are called between compiled chunks, about four times a second.

    In a sweep, they are called for each `Run`; `run.run_id` tells them apart. Raising
    `KeyboardInterrupt` in a method saves the runs and stops, as Ctrl-C does.
    """

    def _check_usable(self, *, has_folder: bool) -> None:
        """Refuse, before anything compiles, a run that this callback could not serve."""

    def _file_names(self) -> tuple[str, ...]:
        """The files that it replaces in a run's folder."""
        return ()

    def on_start(self, run: Any, folder: Path | None) -> None:
        """Training starts or resumes. `run.metrics` holds what came before."""

    def on_metrics(self, run: Any, rows: list[dict[str, float]]) -> None:
        """New rows of `run.metrics`, without what was not measured; or `steps` and `evaluation`.

        `run` is the run as it was at the last of these rows.
        """

    def on_end(self, run: Any) -> None:
        """Training has ended, for whatever reason."""


def sees_the_state(callback: Callback) -> bool:
    """Whether it may read a run's state with its rows, for which that must be copied each time."""
    return not is_ours(getattr(callback.on_metrics, "__func__", callback.on_metrics))


def check_callbacks(callbacks: Sequence[Callback], *, has_folder: bool) -> None:
    """Refuse an argument of the wrong kind, and callbacks that cannot serve the run."""
    if not isinstance(callbacks, Sequence) or not all(isinstance(c, Callback) for c in callbacks):
        raise InputError(
            f"callbacks must be a list of Callback objects, got {callbacks!r}. "
            "Try callbacks=[JsonLinesLogger()]."
        )
    for callback in callbacks:
        callback._check_usable(has_folder=has_folder)
