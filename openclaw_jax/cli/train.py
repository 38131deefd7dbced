"""`openclaw-jax train`."""

import contextlib
import dataclasses
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import openclaw_jax as oc
from openclaw_jax.cli import hosts
from openclaw_jax.cli.arguments import Option, Seeds
from openclaw_jax.cli.common import output_folder, print_data_notes, report, seeds_option, start_jax
from openclaw_jax.cli.parser import parse
from openclaw_jax.cli.training_arguments import Several, TrainingArguments
from openclaw_jax.core import registry
from openclaw_jax.core.errors import (
    DivergedError,
    InputError,
    Interrupted,
    checked_episodes,
    whole_number,
)
from openclaw_jax.core.formatting import printable
from openclaw_jax.experiments.settings_file import MONITOR_KEYS, Overrides


@dataclasses.dataclass
class Arguments(hosts.Hosts, TrainingArguments):
    """Train an agent, and leave a folder with its checkpoint, metrics and learning curve.

    Every setting of the agent is a flag too, such as --learning-rate 1e-3 or --hidden 64 64, and
    so is the environment's, such as --env.max-steps 100. `train AGENT ENV --help` lists them.
    Flags override the --config file, which overrides the preset.
    """

    seed: int | None = None
    """The seed, 0 by default. With --seeds N, it is the first of the N seeds."""
    seeds: Seeds = ()
    """Train several seeds in one program: how many, or a list of them."""
    grid: Several = ()
    """Train every combination, as in --grid learning_rate=1e-4,1e-3 hidden=32x32,64x64."""
    resume: Annotated[tuple[Path, ...] | None, Option("[FOLDER]")] = None
    """Continue the run in this folder, or in --out. --steps raises its budget."""
    start_from: Annotated[Path | None, Option("RUN")] = None
    """Start from this run's policy. Its task and its networks apply, unless you give others."""
    evaluate_every: int | None = None
    """Evaluate after each N steps, and keep the best checkpoint in best/."""
    episodes: int | None = None
    """The episodes in each evaluation. By default, 20 during training and 100 after it."""
    patience: int | None = None
    """Stop after this many evaluations without a gain."""
    min_gain: float | None = None
    """For --patience: how much the score must improve to count as a gain."""
    target: float | None = None
    """Stop once an evaluation reaches this score."""
    log: Annotated[tuple[str, ...], Option("FORMAT ...")] = ()
    """Also write logs in the run's folder: jsonl, csv, tensorboard or wandb."""
    shards: int | None = None
    """Split each run over this many devices."""

    def asked(self, agent: str, env: str) -> Overrides:
        """What the file and the flags ask for."""
        options = {name: getattr(self, name) for name in ("seed", "shards", *MONITOR_KEYS)}
        options |= {
            "seeds": seeds_option(self.seeds) if self.seeds else None,
            "log": self.log or None,
        }
        given = self.given(agent, env, options)
        if given.space:
            raise InputError(f"{self.config} holds a [space]. Search it with `openclaw-jax tune`.")
        return given


def run(
    argv: Sequence[str],
    command: str = "train",
    kind: type[Arguments] = Arguments,
    seeds: int | None = None,
) -> None:
    """`sweep` passes its own name, its own arguments and its default for --seeds."""
    arguments = parse(kind, argv, command)
    if arguments.episodes is not None:
        checked_episodes(arguments.episodes)
    if arguments.ran_in_child([command, *argv]):
        return
    if arguments.resume is None:
        if arguments.start_from is not None and not arguments.env:
            _name_like(arguments.start_from, arguments)
        _train(arguments, *arguments.names(command), seeds)
    else:
        _resume(arguments, _folder_to_resume(arguments))


def _name_like(folder: Path, arguments: Arguments) -> None:
    """Fill in the names that were left out with those of a stored run."""
    from openclaw_jax.storage import manifest, run_folder

    record = run_folder.read_manifest(folder)
    arguments.agent = arguments.agent or manifest.known_name(record["agent"]) or ""
    arguments.env = (arguments.agent and manifest.known_name(record["env"])) or ""


def _train(arguments: Arguments, agent: str, env: str, seeds: int | None) -> None:
    given = arguments.asked(agent, env)
    if seeds is not None:
        given.run.setdefault("seeds", seeds)
    from openclaw_jax.experiments.recipe import Recipe, run_count

    given.run["shards"] = _start(arguments, given, run_count(given))
    recipe = Recipe(agent, env, given, arguments.start_from)
    print_data_notes(recipe.env, as_json=arguments.json)
    with _locked(arguments, arguments.out, f"{agent}-{env}") as folder:
        with _explaining_a_stop(arguments, folder, given):
            runs = recipe.train(
                folder, device=arguments.device, progress=True, episodes_after=recipe.episodes
            )
        notes = filter(None, [recipe.preset_note, *recipe.notes])
        print(printable("\n".join(notes)), file=sys.stderr)
        _report(arguments, folder, runs, recipe.episodes, preset=recipe.preset)


def _resume(arguments: Arguments, folder: Path) -> None:
    from openclaw_jax.experiments.resume_request import ResumeRequest

    with _locked(arguments, folder, ""):
        stored = ResumeRequest(folder, arguments.agent, arguments.env)
        given = arguments.asked(stored.agent, stored.env)
        shards = _start(arguments, given, stored.count)
        stored.prepare(given, device=arguments.device, shards=shards)
        if stored.is_over:
            advice = "--steps with a larger budget trains further."
            print(f"The run is already over; {advice}", file=sys.stderr)
        with _explaining_a_stop(arguments, folder, given):
            runs = stored.train(progress=True)
        _report(arguments, folder, runs, checked_episodes(given.run.get("episodes", 100)))


def _locked(
    arguments: Arguments, folder: Path | None, name: str
) -> contextlib.AbstractContextManager[Path]:
    """The folder for the results. Of several hosts, only the first writes, and so locks it."""
    if arguments.host_index and folder is not None:
        return contextlib.nullcontext(folder)
    return output_folder(folder, name)


def _start(arguments: Arguments, given: Overrides, runs: int) -> int:
    """Start JAX, and return the number of shards."""
    shards = whole_number("shards", given.run.get("shards", 1), high=1024, example=2)
    if arguments.coordinator is None:
        start_jax(2 if runs == shards == 1 else runs, shards)  # one run can use a second core
        return shards
    if runs > 1 or not (arguments.out or arguments.resume):
        raise InputError(
            "Hosts train one run together, in a folder they share. Name it with --out."
        )
    return arguments.join(given.run.get("shards"), arguments.device)


@contextlib.contextmanager
def _explaining_a_stop(arguments: Arguments, folder: Path, given: Overrides) -> Iterator[None]:
    """If training is interrupted, draw its curve so far, and say how to continue."""
    from openclaw_jax.storage.run_folder import PICTURE, check_files

    if not arguments.host_index:
        check_files(folder, [PICTURE])
    try:
        yield
    except Interrupted as stop:
        if not arguments.host_index:
            oc.plot(folder, folder / PICTURE)
        again = shlex.join(_resuming_command(arguments, folder, given))
        raise Interrupted(f"{stop} The run is saved; continue with `{again}`.") from None


def _report(
    arguments: Arguments, folder: Path, runs: Sequence["oc.Run"], episodes: int, **facts: Any
) -> None:
    """Plot and evaluate the trained runs, and print the result. `facts` join its JSON form."""
    from openclaw_jax.envs.python_env import External
    from openclaw_jax.reporting.run_scores import score_runs
    from openclaw_jax.storage.run_folder import PICTURE

    if arguments.host_index:
        report({"steps": runs[0].steps}, "Done; host 0 has the results.", as_json=arguments.json)
        return
    oc.plot(runs, folder / PICTURE)
    result: dict[str, Any] = {"steps": runs[0].steps}
    text = f"{runs[0].steps:,} updates. Score it with `openclaw-jax evaluate --env ENV`."
    if not isinstance(runs[0].env, External):
        result, text = score_runs(runs, episodes, device=arguments.device, folder=folder)
    if (diverged := [run.seed for run in runs if run.diverged]) and "grid" not in result:
        raise DivergedError(
            f"Seeds {diverged} reached NaN and stopped. The others finished, in {folder}."
        )
    if len(runs) == 1 and runs[0].stopped:
        text += f"\nIt stopped at step {runs[0].steps:,}: {runs[0].stopped}."
    result = {"folder": folder, **result, "seconds": runs[0].seconds, "picture": folder / PICTURE}
    result |= facts
    result["stopped_early"] = sum(run.stopped is not None for run in runs)
    report(result, f"{text}\nSaved in {folder}; see {folder / PICTURE}", as_json=arguments.json)


def _resuming_command(arguments: Arguments, folder: Path, given: Overrides) -> list[str]:
    """A checkpoint holds the task, apart from the arguments that a user's code needs again."""
    words, names = ["openclaw-jax", "train"], [arguments.agent, arguments.env]
    is_users = bool(arguments.env) and not registry.is_safe_to_load(
        registry.env_name(arguments.env)
    )
    words += filter(None, names) if ":" in "".join(names) else ()
    words += ["--resume", str(folder), *arguments.imports()]
    if is_users:
        words += ["--config", str(arguments.config)] if arguments.config and given.env else []
        own = {k: x for k, x in arguments.settings.items() if k.lower().startswith("--env.")}
        words += [word for flag, values in own.items() for word in (flag, *values)]
    if log := given.run.get("log"):
        words += ["--log", *([log] if isinstance(log, str) else log)]
    if given.run.get("shards", 1) != 1:
        words += ["--shards", str(given.run["shards"])]
    if "episodes" in given.run:
        words += ["--episodes", str(given.run["episodes"])]
    return words if arguments.device == "auto" else [*words, "--device", arguments.device]


def _folder_to_resume(arguments: Arguments) -> Path:
    named = {path.resolve(): path for path in (*(arguments.resume or ()), arguments.out) if path}
    if len(named) != 1:
        raise InputError(
            "Name the one folder to continue, as in `openclaw-jax train --resume runs/first`."
        )
    [folder] = named.values()
    return folder.parent if folder.is_file() else folder
