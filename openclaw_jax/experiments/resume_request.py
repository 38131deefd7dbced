"""A request to resume a folder, checked against the runs that it holds."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.construction import as_stored, is_same
from openclaw_jax.core.errors import InputError
from openclaw_jax.envs.base import Env
from openclaw_jax.experiments.recipe import seeds_of, task_of
from openclaw_jax.experiments.resuming import (
    load_like,
    own_env,
    resume_folder,
    runs_in,
    start_missing,
)
from openclaw_jax.experiments.settings_file import MONITOR_KEYS, Overrides
from openclaw_jax.experiments.task import Task
from openclaw_jax.experiments.task_file import untagged
from openclaw_jax.experiments.variants import grid_points, point_name
from openclaw_jax.reporting.loggers import loggers_named
from openclaw_jax.storage import manifest
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.run import Run


class ResumeRequest:
    """The run or the sweep in a folder, to be continued. Making one does not start JAX.

    Args:
        folder: Where the runs are saved.
        agent, env: The names that the user gave, if any. A class of the user's own that is not
            registered must be named again, as `module:Class`.

    Attributes:
        agent, env: The names of the stored agent and environment.
        count: How many runs the folder holds or plans.
    """

    def __init__(self, folder: Path, agent: str = "", env: str = "") -> None:
        self._folder, self._asked_agent, self._asked_env = folder, agent, env
        self._records = runs_in(folder)
        self.count = len(self._records)
        first = next(iter(self._records.values()))
        # A stored name must not decide what is imported. Only registered names and the user's do.
        known_agent = manifest.known_name(first["agent"])
        if known_agent is None and ":" not in agent:
            kind = manifest.maker(first["agent"], "agent")
            agent = f"{kind.__module__}:{kind.__name__}"
        self._known_env = manifest.known_name(first["env"])
        needs_no_env = bool(first.get("offline")) and manifest.has_only_spaces(first["env"])
        if self._known_env is None and not env and not needs_no_env:
            manifest.maker(first["env"], "env")  # raises the error that says what to pass
        self.agent, self.env = known_agent or agent, self._known_env or env
        self._own_env: Env | None = None

    def prepare(self, given: Overrides, *, device: str, shards: int) -> None:
        """Save any runs that had not started, and refuse a request for other runs than these.

        The request may repeat the first one, with another budget, loggers and devices.
        """
        self._steps = given.run.get("steps")
        loggers = loggers_named(given.run.get("log", ()))
        self._options = TrainOptions(self._folder, callbacks=loggers, device=device, shards=shards)
        if self._known_env is None and self.env:
            self._own_env = own_env(
                self.env, next(iter(self._records.values())), untagged(given.env)
            )
        start_missing(self._folder, self._own_env, self._options)
        self._first = load_like(next(iter(self._records)), self._own_env)
        with as_stored():
            comparisons = list(self._comparisons(given))
        for name, stored, asked in comparisons:
            if not is_same(stored, asked):
                is_data = manifest.holds_data([stored, asked])
                found = f"another {name}" if is_data else f"{name} {stored}, not {asked}"
                raise InputError(
                    f"The run in {self._folder} has {found}, and resuming changes only the budget. "
                    "Leave that out, or train a new run without --resume."
                )

    @property
    def is_over(self) -> bool:
        """After `prepare`: whether this is a single run that has ended, and has no new budget."""
        ended = bool(self._first.stopped) or self._first.steps >= self._first.budget
        return self.count == 1 and self._steps is None and ended

    def train(self, *, progress: bool = False) -> list[Run]:
        """After `prepare`: continue the runs, saving to their folder."""
        options = dataclasses.replace(self._options, progress=progress)
        return resume_folder(self._steps, self._own_env, options)

    def _comparisons(self, given: Overrides) -> Iterator[tuple[str, Any, Any]]:
        """For all that the request names: its name, its stored value and the value asked for."""
        run = self._first
        agent, env = registry.label_of(run.agent), registry.name_of(run.env)
        if self._asked_agent and registry.agent_class(self._asked_agent) is not type(run.agent):
            yield "agent", agent, registry.agent_name(self._asked_agent)
        if env is not None:
            yield "environment", env, registry.env_name(self._asked_env or env)

        settings = untagged(given.agent)
        if "preset" in given.run:
            preset = preset_tables.starting_point(agent, env or "", given.run["preset"])
            preset = preset.fitted_to(run.env)
            # A short budget may have shortened the preset's warm-up.
            settings = {k: x for k, x in preset.settings.items() if k != "warmup_steps"} | settings
        asked = run.agent.replace(**settings)
        for name in settings:
            if name not in given.grid:
                yield name, getattr(run.agent, name, None), getattr(asked, name, None)
        if given.env or {"task", "wrappers"} & given.run.keys():
            yield from self._task_comparisons(given)
        if given.grid:
            held = {place.parent.name for place in self._records}
            yield "the grid", sorted(held), sorted(map(point_name, grid_points(given.grid)))
        for name in MONITOR_KEYS:
            # Without a monitor, `episodes` applies only to the evaluation after training.
            if name in given.run and (run.monitor or name != "episodes"):
                yield name, getattr(run.monitor, name, None), given.run[name]
        if {"seed", "seeds"} & set(given.run):
            seeds = sorted({record["seed"] for record in self._records.values()})
            yield "seeds", seeds, sorted(seeds_of(given.run))

    def _task_comparisons(self, given: Overrides) -> Iterator[tuple[str, Any, Any]]:
        env, record = self._first.env, next(iter(self._records.values()))
        task, make = dataclasses.replace(Task.of(env), name=self.env), registry.env_class(self.env)
        if not isinstance(getattr(make, "func", make), type):  # whose arguments are not stored
            made = (
                own_env(self.env, record, untagged(given.env)).unwrapped if given.env else task.made
            )
            task, given = dataclasses.replace(task, made=made), given._replace(env={})
        asked = task_of(given._replace(grid={}), task).make()
        old, new = (manifest.describe(x, "env", {}) for x in (env, asked))
        varied = {name.rpartition(".")[2].lower() for name in given.grid}
        for name in manifest.departures(old, asked, "env"):
            if name == "the list of wrappers":
                yield "the environment", repr(env), repr(asked)
            elif name.rpartition(".")[2].lower() not in varied:
                yield name, old["settings"].get(name), new["settings"].get(name)
