"""Callbacks that write metrics as training goes on."""

import csv
import inspect
import io
import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.extras import require
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import is_key
from openclaw_jax.core.registry import label_of
from openclaw_jax.execution import compiler
from openclaw_jax.io import guard
from openclaw_jax.io.files import PathLike, csv_text, optional_path, spreadsheet_text
from openclaw_jax.storage import run_folder
from openclaw_jax.storage.history import Row
from openclaw_jax.storage.manifest import settings_of
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.snapshot import Snapshot

_HISTOGRAM_SECONDS = 30.0
_SCALAR_POINTS = 100  # over a run's budget; TensorBoard's writer is slow for each point
_CHOSEN_FOR_WANDB = {"dir", "id", "resume", "reinit", "allow_val_change"}


class _Logger(Callback):
    """Writes into each run's folder, or into a subfolder of `folder` for each run.

    A resumed run's log is first rewound to its checkpoint, so no step is logged twice.
    """

    def __init__(self, folder: PathLike | None = None) -> None:
        self._folder = optional_path(folder)
        self._folders: dict[str, Path] = {}

    def _check_usable(self, *, has_folder: bool) -> None:
        if self._folder is None and not has_folder:
            name = type(self).__name__
            raise InputError(
                f"{name} has nowhere to write. Train with out=, or try {name}('logs')."
            )

    def _choose_folder(self, run: Snapshot, folder: Path | None) -> Path:
        if self._folder is not None:
            folder = self._folder / f"seed-{run.seed}-{run.run_id[:8]}"
        assert folder is not None
        self._folders[run.run_id] = folder
        return folder


class _FileLogger(_Logger):
    """Writes one text file for each run."""

    _name: ClassVar[str]

    def _file_names(self) -> tuple[str, ...]:
        return (self._name,) if self._folder is None else ()

    def on_start(self, run: Snapshot, folder: Path | None) -> None:
        folder = self._choose_folder(run, folder)
        guard.reserve(folder, [self._name], adopt=self._folder is not None)  # named after the run
        guard.write_file(self._path(run), b"")
        self.on_metrics(run, _rows_so_far(run))

    def _path(self, run: Snapshot) -> Path:
        return self._folders[run.run_id] / self._name


def _rows_so_far(run: Snapshot) -> list[Row]:
    rows = run.history.rows(run.agent.steps_per_iteration, 0, run.iterations // run.history.stride)
    rows += [{"steps": steps, "evaluation": score} for steps, score in run.evaluations]
    return sorted(rows, key=lambda row: row["steps"])


class JsonLinesLogger(_FileLogger):
    """Writes `log.jsonl`: one object per row, with `steps` and what was measured."""

    _name = run_folder.JSON_LOG

    def on_metrics(self, run: Snapshot, rows: list[Row]) -> None:
        finite = ({k: x if math.isfinite(x) else None for k, x in row.items()} for row in rows)
        text = "".join(f"{json.dumps(row)}\n" for row in finite)
        guard.append_to_file(self._path(run), text.encode())


class CsvLogger(_FileLogger):
    """Writes `log.csv`: the columns of `metrics.csv` and `evaluation`, row by row."""

    _name = run_folder.CSV_LOG

    def __init__(self, folder: PathLike | None = None) -> None:
        super().__init__(folder)
        self._columns: dict[str, list[str]] = {}

    def on_start(self, run: Snapshot, folder: Path | None) -> None:
        self._columns[run.run_id] = []
        super().on_start(run, folder)

    def on_metrics(self, run: Snapshot, rows: list[Row]) -> None:
        path, columns = self._path(run), self._columns[run.run_id]
        new = [name for name in {k: 0 for row in rows for k in row} if name not in columns]
        columns += new
        lines = [[row.get(name, "") for name in columns] for row in rows]
        if not new:
            guard.append_to_file(path, csv_text(lines).encode())
            return
        # A new metric adds a column, so the whole table is written again.
        earlier = list(csv.reader(io.StringIO(path.read_text("utf-8"))))[1:]
        widened = [map(spreadsheet_text, columns), *(x + [""] * len(new) for x in earlier)]
        guard.write_file(path, csv_text([*widened, *lines]).encode())


class TensorBoardLogger(_Logger):
    """Writes `tensorboard/`: scalars, the settings, and histograms of the policy's weights.

    Scalars are averaged down to about 100 points over the budget. Histograms are written at the
    start, at the end, and every 30 s.
    """

    def __init__(self, folder: PathLike | None = None) -> None:
        super().__init__(folder)
        self._library = require("tensorboardX", "tensorboard")
        self._writers: dict[str, Any] = {}
        self._pending: dict[str, list[Row]] = {}
        self._histograms: dict[str, tuple[int, float]] = {}  # the step and time of the last ones

    def on_start(self, run: Snapshot, folder: Path | None) -> None:
        logs = self._choose_folder(run, folder) / "tensorboard"
        # Files are read in the order of their names, which hold the time only to the second.
        writer = self._library.SummaryWriter(
            str(logs),
            purge_step=run.steps + 1 if run.steps else None,
            max_queue=10_000,
            flush_secs=5,
            filename_suffix=f".{time.time_ns()}",
        )
        self._writers[run.run_id], self._pending[run.run_id] = writer, []
        self._histograms[run.run_id] = (run.steps, time.monotonic())
        if not run.steps:
            settings = settings_of(run) | {"seed": run.seed}
            table = "".join(f"\n| {name} | `{value}` |" for name, value in settings.items())
            writer.add_text("settings", f"| setting | value |\n|---|---|{table}", 0)
            self._write_histograms(run)

    def on_metrics(self, run: Snapshot, rows: list[Row]) -> None:
        pending = self._pending[run.run_id]
        for row in rows:
            if "evaluation" in row:
                self._writers[run.run_id].add_scalar("evaluation", row["evaluation"], row["steps"])
                continue
            pending.append(row)
            if (
                len(pending) * run.history.stride * run.agent.steps_per_iteration
                >= run.budget / _SCALAR_POINTS
            ):
                self._write_scalars(run)
        if time.monotonic() > self._histograms[run.run_id][1] + _HISTOGRAM_SECONDS:
            self._write_histograms(run)

    def on_end(self, run: Snapshot) -> None:
        if run.run_id in self._writers:
            self._write_scalars(run)
            self._write_histograms(run)
            self._writers.pop(run.run_id).close()

    def _write_scalars(self, run: Snapshot) -> None:
        rows = self._pending[run.run_id]
        for name in {name for row in rows for name in row} - {"steps"}:
            values = [row[name] for row in rows if name in row]
            total = sum(values) / (1 if name == "episodes" else len(values))
            self._writers[run.run_id].add_scalar(name, total, rows[-1]["steps"])
        rows.clear()

    def _write_histograms(self, run: Snapshot) -> None:
        if run.steps and run.steps == self._histograms[run.run_id][0]:
            return
        self._histograms[run.run_id] = (run.steps, time.monotonic())
        for path, x in named_leaves(compiler.as_arrays(run.policy)).items():
            if not is_key(x) and x.size > 1 and np.isfinite(x).all():
                x = np.asarray(x, float)
                counts, edges = np.histogram(x, 30)
                sums = x.min(), x.max(), x.size, x.sum(), (x**2).sum()
                self._writers[run.run_id].add_histogram_raw(
                    f"weights/{path}", *sums, edges[1:].tolist(), counts.tolist(), run.steps
                )


class WandbLogger(Callback):
    """Sends each run's settings and metrics to Weights & Biases, as a run with the same id.

    W&B cannot delete rows, so after a kill the steps since the last checkpoint appear twice.

    Args:
        folder: Where W&B keeps `wandb/`. By default, the run's folder, or else W&B's own choice.
        options: For `wandb.init`, such as `project`, `group` or `mode="offline"`. W&B's
            environment variables apply too.
    """

    def __init__(self, folder: PathLike | None = None, **options: Any) -> None:
        self._library = require("wandb", "wandb")
        taken = inspect.signature(self._library.init).parameters.keys() - _CHOSEN_FOR_WANDB
        for name in options.keys() - taken:
            raise unknown("option of WandbLogger:", name, sorted(taken))
        self._folder, self._options = folder, options
        self._logs: dict[str, Any] = {}

    def on_start(self, run: Snapshot, folder: Path | None) -> None:
        title = f"{label_of(run.agent)} on {label_of(run.env)}"
        names: dict[str, Any] = {"group": title, "name": f"{title}, seed {run.seed}"}
        options = names | self._options
        options["config"] = settings_of(run) | {"seed": run.seed} | options.get("config", {})
        try:
            log = self._library.init(
                dir=self._folder or folder,
                id=run.run_id,
                resume="allow",
                reinit="create_new",  # since a sweep's runs are open together
                allow_val_change=True,
                **options,
            )
        except self._library.Error as error:
            raise InputError(
                f"Weights & Biases did not start: {error} Run `wandb login`, or set "
                "WANDB_MODE=offline."
            ) from error
        log.define_metric("*", step_metric="steps")
        self._logs[run.run_id] = log

    def on_metrics(self, run: Snapshot, rows: list[Row]) -> None:
        for row in rows:
            self._logs[run.run_id].log(row)

    def on_end(self, run: Snapshot) -> None:
        if run.run_id in self._logs:
            self._logs.pop(run.run_id).finish(exit_code=int(run.diverged is not None))


_LOGGERS: dict[str, Callable[[], Callback]] = {
    "jsonl": JsonLinesLogger,
    "csv": CsvLogger,
    "tensorboard": TensorBoardLogger,
    "wandb": WandbLogger,
}


def loggers_named(names: str | Sequence[str]) -> list[Callback]:
    """The loggers that a command or a settings file asks for."""
    listed = names if isinstance(names, list | tuple) else [names]
    words = dict.fromkeys(word for name in listed for word in str(name).lower().split(","))
    for word in set(words) - set(_LOGGERS):
        raise unknown("logger", word, _LOGGERS)
    return [_LOGGERS[word]() for word in words]
