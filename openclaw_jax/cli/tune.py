"""`openclaw-jax tune`."""

import dataclasses
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from openclaw_jax.cli.arguments import Option
from openclaw_jax.cli.common import output_folder, print_data_notes, report, start_jax
from openclaw_jax.cli.parser import parse
from openclaw_jax.cli.training_arguments import Several, TrainingArguments
from openclaw_jax.core.errors import InputError, Interrupted

if TYPE_CHECKING:
    from openclaw_jax.experiments.recipe import Recipe
    from openclaw_jax.experiments.tuning_result import Tuning

# The run options of a settings file that apply to each trial, and those that apply to the search.
_OF_A_TRIAL = {"steps", "preset", "task", "wrappers"}
_OF_THE_SEARCH: dict[str, Any] = {"episodes": 20, "seed": 0, "target": None}


@dataclasses.dataclass
class Arguments(TrainingArguments):
    """Search for good settings, confirm them on fresh seeds, and write them for `train --config`.

    Settings that stay fixed are flags, as for `train`; `tune AGENT ENV --help` lists them.
    The same command with the same --out resumes.
    """

    space: Several = ()
    """The ranges and choices to search, as in --space learning_rate=1e-4:1e-2:log clip=0.1:0.3
    epochs=2,4. A table [space] in the --config file does the same."""
    target: float | None = None
    """Search for what reaches this score in the least time. --space may then have the budget too,
    as in steps=100k:1m:log."""
    trials: int | None = None
    """How many trials to run in all. By default 64, the whole grid, or a population of 16."""
    sampler: Literal["bayesian", "random", "grid", "pbt"] = "bayesian"
    """How trials are chosen. pbt trains a population, whose settings change as it learns."""
    generations: int | None = None
    """With pbt, how often the runs are scored and selected; 10 by default."""
    trials_at_once: int = 16
    """How many trials are drawn and trained together, as one batch."""
    seeds_per_trial: int = 1
    """How many runs a trial's score is averaged over."""
    no_prune: bool = False
    """Train every trial to the end, and not just the better half of each batch."""
    confirm_seeds: int = 8
    """On how many fresh seeds the winner and the starting settings are trained again."""
    episodes: int | None = None
    """How many greedy episodes score a run; 20 by default."""
    seed: int | None = None
    """The seed of the search and of its runs; 0 by default."""
    storage: Annotated[str | None, Option("URL")] = None
    """A database for Optuna, in place of the SQLite file in --out."""


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "tune")
    agent, env = arguments.names("tune")
    given = arguments.given(agent, env, {name: getattr(arguments, name) for name in _OF_THE_SEARCH})
    if not given.space:
        raise InputError("Name what to search, as in --space learning_rate=1e-4:1e-2:log.")
    own = {name: given.run.pop(name, usual) for name, usual in _OF_THE_SEARCH.items()}
    for name in {*given.run, *(["grid"] if given.grid else [])} - _OF_A_TRIAL:
        raise InputError(f"tune does not take {name}. Remove it from {arguments.config}.")
    # With a target, runs train one at a time, and each can use a second core.
    start_jax(arguments.trials_at_once if own["target"] is None else 2)
    from openclaw_jax.experiments import population_result, recipe, tuning_result

    plan = recipe.Recipe(agent, env, given)
    print_data_notes(plan.env, as_json=arguments.json)
    with output_folder(arguments.out, f"tune-{agent}-{env}") as folder:
        try:
            plan, result = _search(plan, given.space, arguments, {"out": folder, **own})
        except Interrupted as stop:
            raise Interrupted(f"{stop} Give it --out {shlex.quote(str(folder))}.") from None
    files = {"picture": folder / tuning_result.PICTURE}
    if arguments.sampler == "pbt":
        files["winner"] = folder / population_result.WINNER
        words = ["openclaw-jax", "evaluate", str(files["winner"])]
    else:
        files["settings_file"] = folder / tuning_result.SETTINGS
        words = ["openclaw-jax", "train", agent, env, "--config", str(files["settings_file"])]
    again = shlex.join([*words, *arguments.imports()])
    notes = "\n".join([plan.preset_note, *plan.notes])
    text = f"{notes}\n{result}\nSee {files['picture']}. Next: `{again}`"
    summary = {"folder": folder, "preset": plan.preset, **files, **result.summary()}
    report(summary, text, as_json=arguments.json)


def _search(
    plan: "Recipe", space: dict[str, Any], arguments: Arguments, options: dict[str, Any]
) -> tuple["Recipe", "Tuning"]:
    """Search. A study that release 0.2.0 began with this command goes on with its settings."""
    from openclaw_jax.experiments.study import OtherStudyError
    from openclaw_jax.experiments.trials import Subject
    from openclaw_jax.experiments.tune import search_for

    names = "trials", "sampler", "trials_at_once", "seeds_per_trial", "confirm_seeds", "storage"
    options = options | {"prune": not arguments.no_prune, "progress": True}
    options |= {name: getattr(arguments, name) for name in (*names, "generations", "device")}

    refusals = []
    for reading in plan.readings():
        subject = Subject(reading.agent, reading.env, reading.steps, reading.vary, reading.task_at)
        reading.notes += plan.other_data_notes(reading.env)
        try:
            return reading, search_for(subject, space, **options)
        except OtherStudyError as error:
            refusals.append(error)
            if not error.is_released:
                break
    raise refusals[0]
