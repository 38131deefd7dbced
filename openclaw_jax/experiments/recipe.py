"""A training job, built from the names and plain values that commands and job files give."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import openclaw_jax
from openclaw_jax.agents.base import Agent
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.construction import as_stored
from openclaw_jax.core.errors import InputError, checked_episodes, whole_number
from openclaw_jax.core.pytree import structure_of
from openclaw_jax.core.settings import values
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.experiments import resuming
from openclaw_jax.experiments.settings_file import MONITOR_KEYS, Overrides, located
from openclaw_jax.experiments.sweep import planned_runs, seed_list
from openclaw_jax.experiments.task import Task
from openclaw_jax.experiments.task_file import read_task, untagged
from openclaw_jax.experiments.variants import Point, grid_points, shared_out, variant
from openclaw_jax.io import folders
from openclaw_jax.reporting.loggers import loggers_named
from openclaw_jax.storage import manifest, run_folder
from openclaw_jax.training import planned, warm_start
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun
from openclaw_jax.training.run import Run
from openclaw_jax.training.start import start_runs
from openclaw_jax.wrappers.by_name import wrapper_tables


def seeds_of(options: dict[str, Any]) -> list[int]:
    """The seeds that the run options `seed` and `seeds` stand for."""
    [first], seeds = seed_list([options.get("seed", 0)]), options.get("seeds", 1)
    if isinstance(seeds, list) and "seed" in options:
        raise InputError("Give either --seed or a list of --seeds, not both.")
    return [first + seed for seed in seed_list(seeds)]


def run_count(given: Overrides) -> int:
    """How many runs the given seeds and grid make."""
    return len(seeds_of(given.run)) * len(grid_points(given.grid))


def task_of(given: Overrides, start: Task) -> Task:
    """The task that a file and flags make of the one that they start from."""
    settings, wrappers = untagged(given.env), given.run.get("wrappers")
    if "task" in given.run:
        start = read_task(Path(given.run["task"]), start.name, settings)
    varied = [name.removeprefix("env.") for name in given.grid | given.space if "env." in name]
    start = start.making_way_for([*settings, *varied])
    return start.changed(settings, None if wrappers is None else list(map(untagged, wrappers)))


class Recipe:
    """The agent, task and budget that a preset and the given settings make.

    Args:
        start_from: The folder of a run to start from. Its task and its networks take the place of
            the preset's.
        released: Use the presets and defaults of release 0.2.0, to finish work that it began.

    Attributes:
        notes: What the user should be told about how the settings were chosen.
    """

    def __init__(
        self,
        agent: str,
        env: str,
        given: Overrides,
        start_from: Path | None = None,
        *,
        released: bool = False,
    ) -> None:
        self._request, options, self.grid = (agent, env, given, start_from), given.run, given.grid
        self._source = None if start_from is None else _source(start_from, env, given)
        name = options.get("preset")
        preset = preset_tables.starting_point(agent, env, name, released=released)
        if self._source is not None and name is None and preset.name is not None:
            architecture = getattr(self._source.agent, "architecture", None)
            name = preset_tables.with_architecture(agent, preset.name, architecture)
            preset = preset_tables.starting_point(agent, env, name, released=released)
        self.preset = preset.name
        self.preset_note = preset_tables.preset_note(agent, env, preset.name)
        if name is not None and preset.name is None and given.agent:  # as in a tuned settings file
            self.preset_note = f"{agent} on {env} takes the given settings, and no preset."
        self.notes: list[str] = []
        self.seeds = seeds_of(options)
        self.shards = whole_number("shards", options.get("shards", 1), example=2)
        self.loggers = loggers_named(options.get("log", ()))
        watching = {key: options[key] for key in MONITOR_KEYS if key in options}
        self.monitor = Monitor(**watching) if set(watching) - {"episodes"} else None
        self.episodes = checked_episodes(options.get("episodes", 100))
        self.is_sweep = "seeds" in options or bool(self.grid)

        start = Task.of_preset(env, preset)
        if released:
            start = start.changed(getattr(getattr(self._maker, "func", None), "if_not_stored", {}))
        elif self._source is not None and start_from is not None:
            start = self._task_of_source(self._source.best or self._source, start_from, start)
        self.task = task_of(given, start)
        self.env = self.task.make()
        preset = preset.fitted_to(self.env)
        self.steps = options.get("steps", preset.steps)

        own = untagged(given.agent)
        chosen = own | given.grid | given.space
        self.agent = _agent_of(registry.agent_class(agent), preset, own, chosen, self.env)
        if not released and self._source is not None:
            self._take_networks(self._source.best or self._source, own)
        iterations_for(self.agent, self.steps)
        if not released and "warmup_steps" not in chosen:
            self._fit_warm_up()
        if tuned := [k for k, x in start.settings.items() if self.task.settings.get(k) is x]:
            shown = ", ".join(f"{name}={start.settings[name]!r}" for name in tuned)
            self.preset_note += f" It sets the environment's {shown}."

    def _take_networks(self, source: Run, given: Point) -> None:
        theirs = warm_start.settings_to_match(self.agent, source)
        if taken := {name: x for name, x in theirs.items() if name not in given}:
            self.agent = self.agent.replace(**taken)
            shown = ", ".join(f"{name}={x!r}" for name, x in taken.items())
            self.notes.insert(0, f"From the run to start from, it takes {shown}.")

    def _task_of_source(self, source: Run, folder: Path, start: Task) -> Task:
        task = dataclasses.replace(Task.of(source.env), name=start.name)
        stored = run_folder.read_manifest(folder)["env"]
        is_its_class = stored["class"] == type(task.made).__name__
        if stored["name"] == start.name or (stored["name"] is None and is_its_class):
            self.notes.append("It starts from that run's task, with its settings and wrappers.")
            return task
        return start.changed({}, warm_start.acting_wrappers(source.env) or None)

    def _fit_warm_up(self) -> None:
        """Shorten a warm-up that the user has not chosen, if it would take the whole budget."""
        size, idle = self.agent.steps_per_iteration, self.agent.idle_iterations
        horizon = iterations_for(self.agent, self.steps)
        if horizon <= idle and "warmup_steps" in values(self.agent):
            self.agent = self.agent.replace(warmup_steps=horizon // 2 * size)
            self.notes.append(
                f"The budget of {horizon * size:,} steps would end within the warm-up of "
                f"{idle * size:,}, so the warm-up takes only {horizon // 2 * size:,}."
            )

    def vary(self, agent: Agent, env: Env, point: Point) -> tuple[Agent, Env]:
        """`variant`. A function that makes the environment is called again for its arguments."""
        point = located(point, self._request[2].run.get("files", {}))
        if inner := self._for_function(point):
            env = self.task.changed(inner).make()
        taken = {f"env.{name}" for name in inner}
        return variant(agent, env, {k: x for k, x in point.items() if k not in taken})

    def task_at(self, env: Env, point: Point) -> Task:
        """The task of the environment that `vary` has made for a point."""
        if not self._is_made_by_function:
            return Task.of(env)
        tables = wrapper_tables(env)
        added = tables[len(tables) - len(self.task.wrappers) :]
        return self.task.changed(self._for_function(point), added)

    def _for_function(self, point: Point) -> Point:
        theirs = {name[4:]: x for name, x in point.items() if name.startswith("env.")}
        return shared_out(self.env, theirs)[1] if self._is_made_by_function else {}

    @property
    def _is_made_by_function(self) -> bool:
        make = self._maker
        return self.task.made is None and not isinstance(getattr(make, "func", make), type)

    @property
    def _maker(self) -> Any:
        return registry.env_class(self._request[1])

    @functools.cached_property
    def runs(self) -> list[PlannedRun]:
        """The runs that it trains."""
        if not self.is_sweep:
            return [PlannedRun(self.agent, self.env, self.seeds[0])]
        return planned_runs(self.agent, self.env, self.seeds, self.grid, vary=self.vary)

    def check(self) -> None:
        """Refuse now what training would refuse later."""
        spec = Spec(self.env.observation_space, self.env.action_space)
        check_new_runs([run.agent for run in self.runs], spec)
        pairs = {(id(run.agent), id(run.env)): run[:2] for run in self.runs}.values()
        for pair in {structure_of(pair): pair for pair in pairs}.values():
            state_types(*pair, shards=self.shards)

    def departures(self, folder: Path) -> dict[str, str]:
        """In words and by name, how this recipe departs from the runs that a folder holds."""
        records = resuming.runs_in(folder)
        found = planned.departures(records, self.runs, folder)
        stored = folders.unfinished_plan(folder) or {}
        if "runs" not in stored:
            stored = next(iter(records.values()))
        agent, budget = self.runs[0].agent, stored.get("budget", stored["steps"])
        if iterations_for(agent, budget) != iterations_for(agent, self.steps):
            found["steps"] = f"steps was {budget:,}, now {int(self.steps):,}"
        if not manifest.agrees(stored.get("monitor"), self.monitor and values(self.monitor)):
            found["monitor"] = "it was evaluated in another way"
        return found

    def as_released(self) -> "Recipe":
        """The recipe that the same command gave in release 0.2.0."""
        with as_stored():
            return Recipe(*self._request, released=True)

    def readings(self) -> Iterator["Recipe"]:
        """This recipe, and then each that the same command may have given in release 0.2.0.

        An environment's `former_defaults` are those that it applied to some of its files.
        """
        yield self
        yield self.as_released()
        agent, env, given, start_from = self._request
        if former := getattr(type(self.env.unwrapped), "former_defaults", None):
            request = agent, env, given._replace(env=former | given.env), start_from
            try:
                with as_stored():
                    recipe = Recipe(*request, released=True)
            except InputError:  # they do not apply to this task
                return
            yield recipe

    def began_under_another_release(self, folder: Path) -> bool:
        """Whether the same command began the folder's work, under a release with other presets."""
        plan = folders.unfinished_plan(folder) or {}
        first = run_folder.run_folders(folder)[0]
        if "runs" not in plan or not run_folder.has_run(first):
            return False
        versions = run_folder.read_manifest(first)["platform"]["versions"]
        if versions["openclaw_jax"] == openclaw_jax.__version__:
            return False
        if (plan["start_from"] is None) != (self._source is None):
            return False
        # The same file may be read in another way now, and the runs hold what was read then.
        data = {f"env.{k}" for k, x in plan["env"]["settings"].items() if manifest.holds_data(x)}
        return not self.as_released().departures(folder).keys() - data

    def train(
        self, folder: Path, callbacks: Sequence[Callback] = (), **options: Any
    ) -> Sequence[Run]:
        """Train from the start, or go on after a kill. `options` are those of `TrainOptions`."""
        if self.began_under_another_release(folder):
            return self.finish(folder, callbacks, **options)
        setup, source = self._options(folder, callbacks, options), self._source
        return start_runs(self.runs, self.steps, setup, start_from=source, monitor=self.monitor)

    def finish(
        self, folder: Path, callbacks: Sequence[Callback] = (), **options: Any
    ) -> Sequence[Run]:
        """Finish the runs in a folder as they began, whatever the preset or the data are now."""
        self.preset_note, self.notes = "", []
        if changed := self.departures(folder):
            self.notes.append(f"It finished as it began, though {'; '.join(changed.values())}.")
        is_known = manifest.known_name(next(iter(resuming.runs_in(folder).values()))["env"])
        own = None if is_known else self.env
        runs = resuming.resume_folder(None, own, self._options(folder, callbacks, options))
        self.notes += self.other_data_notes(runs[0].env)
        return runs

    def other_data_notes(self, used: Env) -> list[str]:
        """What the environment that was used says about its data, if this recipe's does not."""
        return [x for x in used.unwrapped.data_notes if x not in self.env.unwrapped.data_notes]

    def _options(self, folder: Path, callbacks: Sequence[Callback], more: Point) -> TrainOptions:
        callbacks = [*self.loggers, *callbacks]
        return TrainOptions(folder, callbacks=callbacks, shards=self.shards, **more)


def _agent_of(kind: Any, preset: preset_tables.Start, own: Point, chosen: Point, env: Env) -> Agent:
    """A preset's agent with a user's `own` settings. The user cannot know what a preset fits to
    the environment, so that gives way where it would keep a `chosen` setting from having effect."""
    settings = preset.settings
    if preset.fit:
        unused = kind(**settings | own).unused_settings(
            Spec(env.observation_space, env.action_space)
        )
        causes = {why.cause for name, why in unused.items() if name in chosen}
        settings = {name: x for name, x in settings.items() if name not in causes}
    return kind(**settings | own).replace(**own)  # which notes what was chosen


def _source(folder: Path, env: str, given: Overrides) -> Run:
    record, own = run_folder.read_manifest(folder), None
    is_users = ":" in env and not registry.is_safe_to_load(env)
    if record["env"]["name"] is None and (is_users or registry.is_users_name(env)):
        own = resuming.own_env(env, record, untagged(given.env))
    run = resuming.load_like(folder, own)
    return dataclasses.replace(run, best=None) if folder.name == run_folder.CHECKPOINT else run
