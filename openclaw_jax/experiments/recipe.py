"""A training job, built from the names and plain values that commands and job files give."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.pytree import structure_of
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.experiments.settings_file import MONITOR_KEYS, Overrides
from openclaw_jax.experiments.sweep import seed_list, sweep
from openclaw_jax.experiments.variants import grid_points, variant
from openclaw_jax.reporting.loggers import loggers_named
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.run import Run, load
from openclaw_jax.training.start import train
from openclaw_jax.wrappers.by_name import wrapped


def seeds_of(options: dict[str, Any]) -> list[int]:
    """The seeds that the run options `seed` and `seeds` stand for."""
    [first], seeds = seed_list([options.get("seed", 0)]), options.get("seeds", 1)
    if isinstance(seeds, list) and "seed" in options:
        raise InputError("Give either --seed or a list of --seeds, not both.")
    return [first + seed for seed in seed_list(seeds)]


def run_count(given: Overrides) -> int:
    """How many runs the given seeds and grid make."""
    return len(seeds_of(given.run)) * len(grid_points(given.grid))


class Recipe:
    """The agent, environment and budget that a preset and the given settings make."""

    def __init__(self, agent: str, env: str, given: Overrides) -> None:
        self._names, self._given = (agent, env), given
        self._start_from: Run | None = None
        options, self.grid = given.run, given.grid
        preset = preset_tables.starting_point(agent, env, options.get("preset"))
        self.preset = preset.name
        self.preset_note = preset_tables.preset_note(agent, env, preset.name)
        self.agent = registry.agent_class(agent)(**preset.settings | given.agent)
        self.steps, self.seeds = options.get("steps", preset.steps), seeds_of(options)
        self.shards = whole_number("shards", options.get("shards", 1), example=2)
        self.loggers = loggers_named(options.get("log", ()))
        watching = {key: options[key] for key in MONITOR_KEYS if key in options}
        self.monitor = Monitor(**watching) if set(watching) - {"episodes"} else None
        self.is_sweep = "seeds" in options or bool(self.grid)
        iterations_for(self.agent, self.steps)
        self.env = wrapped(registry.make_env(env, **given.env), options.get("wrappers", ()))

    def starting_from(self, folder: Path) -> "Recipe":
        """This recipe, with the weights of the run in `folder` in place of the initial ones.

        Unless a preset was asked for, it takes the one that has that run's architecture.
        """
        source = load(folder, env=None if registry.name_of(self.env) else self.env.unwrapped)
        recipe, given = copy.copy(self), self._given
        if "preset" not in given.run and self.preset is not None:
            architecture = getattr(source.agent, "architecture", None)
            preset = preset_tables.with_architecture(self._names[0], self.preset, architecture)
            if preset != self.preset:
                recipe = Recipe(*self._names, given._replace(run=given.run | {"preset": preset}))
        recipe._start_from = source
        return recipe

    def check(self) -> None:
        """Refuse now what training would refuse later."""
        pairs = [variant(self.agent, self.env, point) for point in grid_points(self.grid)]
        for pair in {structure_of(pair): pair for pair in pairs}.values():
            state_types(*pair, shards=self.shards)

    def train(
        self, folder: Path, callbacks: Sequence[Callback] = (), **options: Any
    ) -> Sequence[Run]:
        """Train from the start. `options` go to `train` or `sweep`."""
        job = self.agent, self.env, self.steps
        options |= {"out": folder, "monitor": self.monitor, "shards": self.shards}
        options |= {"start_from": self._start_from, "callbacks": [*self.loggers, *callbacks]}
        if self.is_sweep:
            return sweep(*job, seeds=self.seeds, grid=self.grid, **options)
        return [train(*job, seed=self.seeds[0], **options)]
