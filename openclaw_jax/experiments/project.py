"""Many independent jobs from one TOML file, on local processes or on a Dask cluster."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.config import core_count
from openclaw_jax.core.errors import InputError, Interrupted, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.experiments import job as job_module
from openclaw_jax.experiments.job import Job, Status
from openclaw_jax.experiments.settings_file import Overrides, from_table, normalized
from openclaw_jax.experiments.workers import LocalWorkers, call_on_cpu
from openclaw_jax.io import guard
from openclaw_jax.io.documents import read_toml
from openclaw_jax.io.files import PathLike, numbered, safe_name

_MAX_JOBS, _ATTEMPTS, _CONNECT_SECONDS, _WORKER_SECONDS = 10_000, 4, 10, 120
_REPORT_TITLE = b"<title>Training report</title>"


class Project:
    """The jobs of a file: a table `[jobs.NAME]` for each, and `[defaults]` for all.

    A job has `agent` and `env`, and whatever a settings file has, but with the environment's
    settings under `env_settings`. Files that it names are looked for beside the TOML file first.

    Args:
        path: The TOML file.
        out: The folder that gets a folder for each job. By default, the file's name without its
            ending, beside it.
    """

    def __init__(self, path: PathLike, *, out: PathLike | None = None) -> None:
        self._file = file = Path(path)
        self.folder = Path(self._file.with_suffix("") if out is None else out)
        content = {name.lower(): table for name, table in read_toml(self._file).items()}
        for name in set(content) - {"jobs", "defaults"}:
            raise unknown(f"table in {file}:", name, ("jobs", "defaults"))
        self._defaults, self._tables = content.get("defaults", {}), content.get("jobs", {})
        if not (
            isinstance(self._tables, dict)
            and 0 < len(self._tables) <= _MAX_JOBS
            and all(isinstance(x, dict) for x in (self._defaults, *self._tables.values()))
        ):
            raise InputError(
                f"{file} needs from 1 to {_MAX_JOBS:,} tables such as [jobs.first], each with "
                'lines such as agent = "ppo" and env = "CartPole-v1".'
            )
        self._jobs = {name: Job(self.folder / safe_name(name)) for name in self._tables}
        taken = {job.folder.name.lower() for job in self._jobs.values()}
        if len(taken) < len(self._jobs):
            raise InputError(f"Two jobs in {file} would share a folder. Name them in plain words.")
        names = (path.name + ".html" for path in numbered(Path("report")))
        self._report = self.folder / next(name for name in names if name not in taken)

    def status(self) -> dict[str, Status]:
        """Each job's state, progress and note. The note also names data files that have changed."""
        found = {}
        for name, job in self._jobs.items():
            status = job.status()
            changes = [
                f"{file} has changed since this job read it." for file in job.changed_files()
            ]
            found[name] = status._replace(note="\n".join(filter(None, [*changes, status.note])))
        return found

    def cancel(self, *names: str) -> None:
        """Stop some jobs, or all, keeping their checkpoints. A later `run` resumes them."""
        for job in self._chosen(names).values():
            job.cancel()

    def _chosen(self, jobs: Sequence[str | int]) -> dict[str, Job]:
        """The jobs with these names or indices, or all of them if none is given."""
        known = list(self._jobs)
        for name in jobs:
            if isinstance(name, str) and name not in known:
                raise unknown("job", name, known)
        names = [
            x
            if isinstance(x, str)
            else known[whole_number("A job's index", x, low=0, high=len(known) - 1, example=0)]
            for x in jobs
        ]
        return {name: self._jobs[name] for name in names or known}

    def run(
        self,
        *jobs: str | int,
        workers: int | None = None,
        scheduler: str | None = None,
        on_end: Callable[[str, Status], None] | None = None,
    ) -> dict[str, Status]:
        """Run or resume every job that is not done, write the report, and return the status.

        Args:
            jobs: Run only these, given by name or by their index in the file, from 0. Other
                processes may run others at the same time; the last to end writes the report.
            workers: How many local processes. By default, one for each GPU, or else each core.
            scheduler: The address of a Dask scheduler, whose workers see the same folder.
            on_end: Called with each job's name and status as it ends.
        """
        if workers is not None and scheduler is not None:
            raise InputError("Give either workers or a scheduler, which has workers of its own.")
        local = LocalWorkers(workers) if scheduler is None else None
        chosen = self._chosen(jobs)
        definitions = {name: self._definition(name) for name in chosen}
        own = {
            k: preset_tables.users_registrations(x["agent"], x["env"])
            for k, x in definitions.items()
        }
        if local is None:
            definitions = _checked(self._file, definitions, own, chosen)
        else:
            pickled = {name: _pickled(name, own[name]) for name in own}
            definitions = call_on_cpu(_checked, self._file, definitions, own, chosen)
        self._check_report()
        with _cluster(scheduler) if scheduler is not None else contextlib.nullcontext() as client:
            for name, job in chosen.items():
                job.enqueue(definitions[name])
            names = [name for name, job in chosen.items() if job.status().state != "done"]

            def attend(name: str) -> None:
                job = self._jobs[name]
                if local is None:
                    _work_on(client, job, own[name])
                else:
                    given = Overrides(**definitions[name]["given"])
                    devices = shards = int(given.run.get("shards", 1))
                    is_one_run = "seeds" not in given.run and not given.grid
                    if is_one_run and 2 * min(local.count, len(names)) <= core_count():
                        devices = max(shards, 2)  # a single run can use a spare core
                    with local.slot(shards) as variables:
                        _work_locally(job, devices, pickled[name], variables)
                if on_end is not None:
                    on_end(name, job.status())

            with ThreadPoolExecutor(256 if local is None else local.count) as threads:
                try:
                    list(threads.map(attend, names))
                except KeyboardInterrupt:
                    self.cancel(*chosen)
                    raise Interrupted("The jobs are saved; the same call resumes them.") from None
        statuses = self.status()
        others = (status.state for name, status in statuses.items() if name not in chosen)
        if self._started() and {"waiting", "running"}.isdisjoint(others):
            self.report()
        return {name: statuses[name] for name in chosen}

    def report(self) -> Path:
        """Write one report of all jobs that have started."""
        from openclaw_jax.reporting.report import report

        if not (started := self._started()):
            raise InputError(f"No job has started in {self.folder}. Run them first.")
        self._check_report()
        return report(started, self._report)

    def _check_report(self) -> None:
        """Refuse someone else's page. Release 0.2.0 listed no files, so its title tells ours."""
        with contextlib.suppress(OSError), open(self._report, "rb") as page:
            if _REPORT_TITLE in page.read(200) and self._started():
                guard.reserve(self.folder, [self._report.name], adopt=True)
        guard.check_replaceable(self._report)

    def written_report(self) -> Path | None:
        """The report, if one has been written."""
        return self._report if self._report.exists() else None

    def _started(self) -> dict[str, Path]:
        from openclaw_jax.storage.run_folder import has_run, run_folders

        folders = {name: job.folder for name, job in self._jobs.items()}
        return {k: x for k, x in folders.items() if has_run(run_folders(x)[0])}

    def _definition(self, name: str) -> dict[str, Any]:
        where = f"{self._file}, job {name}"
        tables = [normalized(table, where) for table in (self._defaults, self._tables[name])]
        agent, env = ((tables[0] | tables[1]).get(role) for role in ("agent", "env"))
        if not isinstance(agent, str) or not isinstance(env, str):
            raise InputError(f'{where} needs lines such as agent = "ppo" and env = "CartPole-v1".')
        try:
            agent = registry.agent_name(agent)
            env = registry.env_name(env)
            given = Overrides.nothing()
            kinds = registry.agent_class(agent), registry.env_class(env)
            for table in tables:
                table |= {"agent": {}, "env": table.pop("env_settings", {})}
                given = given.overridden(from_table(table, "its table", agent, *kinds))
            if given.space:
                raise InputError("A job trains or sweeps. For a search, use `openclaw-jax tune`.")
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        files = given.files_in([self._file.parent, Path()], kinds[1])
        places = {text: os.path.abspath(place) for text, place in files.items()}
        return {"agent": agent, "env": env, "given": given._asdict(), "places": places}


def _checked(
    file: Path,
    definitions: dict[str, dict[str, Any]],
    registrations: dict[str, tuple[Any, ...]],
    jobs: dict[str, Job],
) -> dict[str, dict[str, Any]]:
    """The definitions, completed, once each job and its folder have been checked."""
    from openclaw_jax.experiments.job_definition import completed

    found = {}
    for name, job in jobs.items():
        preset_tables.adopt_registrations(*registrations[name])
        try:
            found[name] = completed(definitions[name], job.begun_as(), job.folder)
        except InputError as error:
            raise InputError(f"{file}, job {name}: {error}") from None
    return found


def _pickled(job: str, registrations: tuple[Any, ...]) -> bytes:
    """Pickle sends classes and functions by name, so the worker must be able to import them."""
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
        if b"__main__" not in (content := pickle.dumps(registrations)):
            return content
    raise InputError(
        f"Job {job} runs in another process, which cannot import your agent or environment. Define "
        "it at the top of a module, such as walk.py, and import it from there."
    )


def _work_locally(job: Job, devices: int, registrations: bytes, variables: dict[str, str]) -> None:
    """A worker that is killed is replaced, and the new one resumes from the checkpoint."""
    command: Sequence[str] = (
        sys.executable,
        "-m",
        job_module.__name__,
        str(job.folder),
        str(devices),
    )
    for _ in range(_ATTEMPTS):
        if job.status().state in ("done", "cancelled", "failed"):
            return
        ended = subprocess.run(
            command, env=variables, input=registrations, capture_output=True, check=False
        )
    if (status := job.status()).state in ("waiting", "interrupted"):
        note = f"Its worker died {_ATTEMPTS} times, last with status {ended.returncode}. "
        job.record(
            status._replace(
                state="failed", note=note + ended.stderr[-2000:].decode(errors="replace")
            )
        )


def _work_on(client: Any, job: Job, registrations: tuple[Any, ...]) -> None:
    """The scheduler hands the job of a killed worker to another."""
    try:
        client.submit(
            job_module.work_in, str(job.folder.resolve()), registrations, pure=False
        ).result()
    except Exception as error:
        if (status := job.status()).state in ("waiting", "interrupted"):
            job.record(status._replace(state="failed", note=f"{type(error).__name__}: {error}"))


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[Any]:
    distributed = require("distributed", "dask")
    advice = "Start one with `dask scheduler`, and give its address, such as tcp://10.0.0.5:8786."
    if ":" not in str(address):  # Dask would start a local cluster for an empty one
        raise InputError(f"{address!r} is no scheduler's address. {advice}")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}. {advice}") from error
    with client:
        try:
            client.wait_for_workers(1, _WORKER_SECONDS)
        except TimeoutError:
            raise InputError(f"The scheduler has no worker. Run `dask worker {address}`.") from None
        yield client
