"""Which checkpoint of a run is scored and served, and how its training ended."""

import contextlib
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike
from openclaw_jax.storage import run_folder
from openclaw_jax.training.monitor import is_at_its_best
from openclaw_jax.training.snapshot import R, Snapshot


class Standing(NamedTuple):
    """Where a policy comes from.

    Attributes:
        state: How training ended: "finished", "stopped early", "unfinished" or "diverged".
        checkpoint: "best" if a monitor chose it, else "last".
        steps: The environment steps that this checkpoint had taken.
        budget: The steps that the run was to take.
    """

    state: str
    checkpoint: str
    steps: int
    budget: int

    @classmethod
    def of(cls, run: Snapshot) -> "Standing":
        """That of a run's own state."""
        facts = ("diverged", "stopped", "steps", "budget")
        own = cls.of_record({name: getattr(run, name) for name in facts})
        return own.as_kept_best() if run.best is None and is_at_its_best(run) else own

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> "Standing":
        """That of the state which a run's manifest describes."""
        state = "finished" if record["steps"] >= record["budget"] else "unfinished"
        state = "stopped early" if record.get("stopped") else state
        state = "diverged" if record["diverged"] else state
        return cls(state, "last", record["steps"], record["budget"])

    def as_kept_best(self) -> "Standing":
        """That of a best checkpoint apart from its run, whose step was not the end of training."""
        state = self.state if self.state == "diverged" else "finished"
        return self._replace(state=state, checkpoint="best")

    @property
    def note(self) -> str:
        """What someone who uses the policy should be told, if anything."""
        kind = "best checkpoint" if self.checkpoint == "best" else "last good state"
        if self.state == "diverged":
            return (
                "The run diverged: training reached NaN or infinity. "
                f"This is its {kind}, of step {self.steps:,}."
            )
        used = f"This is its {self.checkpoint} checkpoint, of step {self.steps:,}"
        if self.state == "unfinished":
            return f"The run is unfinished. {used} of {self.budget:,}."
        return f"{used}.".replace("its", "the run's") if self.checkpoint == "best" else ""

    def warn_if_diverged(self) -> None:
        """Tell a Python caller, whose result has no place for a note."""
        if self.state == "diverged":
            warnings.warn(self.note, RuntimeWarning, stacklevel=3)


def check_checkpoint(checkpoint: str) -> None:
    """Refuse a checkpoint that does not exist."""
    if checkpoint not in ("best", "last"):
        raise unknown("checkpoint", checkpoint, ("best", "last"))


def chosen(run: R, checkpoint: str = "best") -> tuple[R, Standing]:
    """The run at its best evaluation, if it had a monitor and unless the last is asked for."""
    check_checkpoint(checkpoint)
    standing = Standing.of(run)
    if checkpoint == "last" or run.best is None:
        return run, standing
    return run.best, standing._replace(checkpoint="best", steps=run.best.steps)


def whole_run(path: PathLike, checkpoint: str) -> tuple[Path, str]:
    """The folder of the run that a path is part of, and the checkpoint that the path names.

    Only that folder knows how training ended. `RUN/best` names the best checkpoint, and a
    checkpoint's file names itself.
    """
    check_checkpoint(checkpoint)
    folder = Path(path)
    if folder.name == run_folder.CHECKPOINT:
        folder, checkpoint = folder.parent, "last"
    place = folder.resolve()
    with contextlib.suppress(InputError):
        if place.name == run_folder.BEST and keeps_best(place.parent):
            return place.parent, "best"
    return folder, checkpoint


def check_is_no_best(folder: Path) -> None:
    """Refuse to put a later state into the `best/` of a run, which would serve it as its best."""
    if (whole := whole_run(folder, "last")[0]) != folder:
        raise InputError(
            f"{folder} is the best checkpoint of {whole}, and a later state would replace it. "
            "Resume that run, or copy the checkpoint to another folder and resume the copy."
        )


def keeps_best(folder: Path) -> bool:
    """Whether a run's folder holds that run's best checkpoint."""
    record = run_folder.read_manifest(folder)
    with contextlib.suppress(InputError):
        best = run_folder.read_manifest(folder / run_folder.BEST)
        return bool(record.get("scores")) and best["run_id"] == record["run_id"]
    return False
