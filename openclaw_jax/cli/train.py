"""`openclaw-jax train`."""

import contextlib
import dataclasses
import math
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

import openclaw_jax as oc
from openclaw_jax.cli import hosts
from openclaw_jax.cli.common import (
    COUNT,
    output_folder,
    parse_known,
    print_data_notes,
    report,
    seeds_option,
    start_jax,
)
from openclaw_jax.cli.evaluate import summarize
from openclaw_jax.cli.training_arguments import Several, TrainingArguments, showed_help
from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.errors import (
    DivergedError,
    InputError,
    Interrupted,
    checked_episodes,
    whole_number,
)
from openclaw_jax.core.formatting import printable
from openclaw_jax.experiments.settings_file import MONITOR_KEYS, Overrides

Training = Callable[[Path], Sequence["oc.Run"]]


@dataclasses.dataclass
class Arguments(hosts.Hosts, TrainingArguments):
    """Train an agent, and leave a folder with its checkpoint, metrics and learning curve.

    Every setting of the agent is a flag too, such as --learning-rate 1e-3 or --hidden 64 64, and
    so is the environment's, such as --env.max-steps 100. `train AGENT ENV --help` lists them.
    Flags override the --config file, which overrides the preset.
    """

    seed: Annotated[int | None, COUNT] = None
    """The seed, 0 by default; with --seeds N, the first one."""
    seeds: Annotated[tuple[int, ...], tyro.conf.arg(metavar="N | SEED SEED ...")] = ()
    """Train several seeds in one program: how many, or a list of them."""
    grid: Several = ()
    """Train every combination, as in --grid learning_rate=1e-4,1e-3 hidden=32x32,64x64."""
    resume: Annotated[tuple[Path, ...] | None, tyro.conf.arg(metavar="[FOLDER]")] = None
    """Continue the run in this folder, or in --out. --steps raises its budget."""
    start_from: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None
    """A run whose weights replace the initial ones."""
    evaluate_every: Annotated[int | None, COUNT] = None
    """Evaluate after each N steps, and keep the best checkpoint in best/."""
    episodes: Annotated[int | None, COUNT] = None
    """In each evaluation. By default, 20 in those, and 100 in the one after training."""
    patience: int | None = None
    """Stop after this many evaluations without a gain."""
    min_gain: float | None = None
    """What counts as a gain."""
    target: float | None = None
    """Stop once an evaluation reaches this score."""
    log: Annotated[
        tuple[str, ...], tyro.conf.arg(metavar="jsonl | csv | tensorboard | wandb ...")
    ] = ()
    """Also log in these formats, in the run's folder."""
    shards: int | None = None
    """Split each run over this many devices."""

    def asked(self, rest: Sequence[str], agent: str, env: str) -> Overrides:
        """What the file and the flags ask for."""
        options = {name: getattr(self, name) for name in ("seed", "shards", *MONITOR_KEYS)}
        options |= {
            "seeds": seeds_option(self.seeds) if self.seeds else None,
            "log": self.log or None,
        }
        given = self.given(rest, agent, env, options)
        if given.space:
            raise InputError(f"{self.config} holds a [space]. Search it with `openclaw-jax tune`.")
        return given


def run(argv: Sequence[str], command: str = "train", seeds: int | None = None) -> None:
    """`seeds` is the default for --seeds."""
    if showed_help(Arguments, argv, command):
        return
    arguments, rest = parse_known(Arguments, argv, command)
    if arguments.episodes is not None:
        checked_episodes(arguments.episodes)
    if arguments.handed_over([command, *argv]):
        return
    if arguments.resume is not None:
        folder = _folder_to_resume(arguments)
        with _held(arguments, folder, "") as folder:
            _finish(arguments, folder, _resumed(arguments, rest, folder))
        return
    agent, env = arguments.names(command)
    given = arguments.asked(rest, agent, env)
    if seeds is not None:
        given.run.setdefault("seeds", seeds)
    train, preset = _new(arguments, agent, env, given)
    with _held(arguments, arguments.out, f"{agent}-{env}") as folder:
        _finish(arguments, folder, train, preset=preset)


def _held(
    arguments: Arguments, folder: Path | None, name: str
) -> contextlib.AbstractContextManager[Path]:
    """Of several hosts, only the first writes."""
    if arguments.host_index and folder is not None:
        return contextlib.nullcontext(folder)
    return output_folder(folder, name)


def _start(arguments: Arguments, given: Overrides, runs: int) -> int:
    """Start JAX, and give the number of shards."""
    shards = whole_number("shards", given.run.get("shards", 1), high=1024, example=2)
    if arguments.coordinator is None:
        start_jax(2 if runs == shards == 1 else runs, shards)  # one run can use a second core
        return shards
    if runs > 1 or not (arguments.out or arguments.resume):
        raise InputError(
            "Hosts train one run together, in a folder they share. Name it with --out."
        )
    return arguments.join(given.run.get("shards"), arguments.device)


def _new(
    arguments: Arguments, agent: str, env: str, given: Overrides
) -> tuple[Training, str | None]:
    """A new run's training, and the name of its preset."""
    from openclaw_jax.experiments import recipe
    from openclaw_jax.experiments.variants import grid_points

    counts = len(recipe.seeds_of(given.run)), len(grid_points(given.grid))
    given.run["shards"] = _start(arguments, given, math.prod(counts))
    plan = recipe.Recipe(agent, env, given)
    print_data_notes(plan.env, as_json=arguments.json)
    first = arguments.start_from and oc.load(arguments.start_from, env=_own(plan.env))
    if first and "preset" not in given.run and plan.preset is not None:
        architecture = getattr(first.agent, "architecture", None)
        given.run["preset"] = preset_tables.with_architecture(agent, plan.preset, architecture)
        if given.run["preset"] != plan.preset:
            plan = recipe.Recipe(agent, env, given)

    def train(folder: Path) -> Sequence["oc.Run"]:
        runs = plan.train(folder, start_from=first, device=arguments.device, progress=True)
        print(printable(plan.preset_note), file=sys.stderr)
        return runs

    return train, plan.preset


def _own(env: "oc.Env") -> "oc.Env | None":
    return None if registry.name_of(env) else env.unwrapped


def _finish(arguments: Arguments, folder: Path, train: Training, **facts: Any) -> None:
    """Train, evaluate and report. `facts` join the JSON result."""
    from openclaw_jax.storage.run_folder import BEST, PICTURE

    try:
        runs = train(folder)
    except Interrupted as stop:
        if not arguments.host_index:
            oc.plot(folder, folder / PICTURE)
        again = shlex.join(_resuming_command(arguments, folder))
        raise Interrupted(f"{stop} The run is saved; continue with `{again}`.") from None
    if arguments.host_index:
        report({"steps": runs[0].steps}, "Done; host 0 has the results.", as_json=arguments.json)
        return
    oc.plot(runs, folder / PICTURE)
    judged, episodes = [run.best or run for run in runs], arguments.episodes or 100
    result, text = summarize(judged, episodes, 0, True, arguments.device)
    if (diverged := [run.seed for run in runs if run.diverged]) and "grid" not in result:
        raise DivergedError(
            f"Seeds {diverged} reached NaN and stopped. The others finished, in {folder}."
        )
    if runs[0].best is not None:
        text += f"\nThese are the best checkpoints, which are in {BEST}/ of each run's folder."
    if len(runs) == 1 and runs[0].stopped:
        text += f"\nIt stopped at step {runs[0].steps:,}: {runs[0].stopped}."
    result = {"folder": folder, **result, "seconds": runs[0].seconds, "picture": folder / PICTURE}
    result |= facts
    result["checkpoint"] = "last" if runs[0].best is None else "best"
    result["stopped_early"] = sum(run.stopped is not None for run in runs)
    report(result, f"{text}\nSaved in {folder}; see {folder / PICTURE}", as_json=arguments.json)


def _resuming_command(arguments: Arguments, folder: Path) -> list[str]:
    words = ["openclaw-jax", "train"]
    if ":" in arguments.agent + arguments.env:
        words += [arguments.agent, arguments.env]
    words += ["--resume", str(folder)]
    for module in registry.named_modules():
        if f"{module}:" not in arguments.agent + arguments.env:
            words += ["--import", module]
    if arguments.log:
        words += ["--log", *arguments.log]
    if arguments.shards:
        words += ["--shards", str(arguments.shards)]
    return words


def _folder_to_resume(arguments: Arguments) -> Path:
    named = {path.resolve(): path for path in (*(arguments.resume or ()), arguments.out) if path}
    if len(named) != 1:
        raise InputError(
            "Name the one folder to continue, as in `openclaw-jax train --resume runs/first`."
        )
    [folder] = named.values()
    return folder.parent if folder.is_file() else folder


def _resumed(arguments: Arguments, rest: Sequence[str], folder: Path) -> Training:
    from openclaw_jax.experiments.resuming import (
        load_like,
        members_of,
        resume_folder,
        start_missing,
    )
    from openclaw_jax.reporting.loggers import loggers_named
    from openclaw_jax.storage import manifest
    from openclaw_jax.training.options import TrainOptions

    members = members_of(folder)
    place, first = next(iter(members.items()))
    # Only the names that are known here, or that the user has typed, lead to any code.
    agent, env = (manifest.known_name(first[role]) for role in ("agent", "env"))
    if agent is None and ":" in arguments.agent:
        agent = arguments.agent
    elif agent is None:
        kind = manifest.maker(first["agent"], "agent")
        agent = f"{kind.__module__}:{kind.__name__}"
    if env is None and not arguments.env:
        manifest.maker(first["env"], "env")  # which says what must be passed
    given = arguments.asked(rest, agent, env or arguments.env)
    options = TrainOptions(
        folder,
        callbacks=loggers_named(given.run.get("log", ())),
        device=arguments.device,
        shards=_start(arguments, given, len(members)),
    )
    own = oc.make_env(arguments.env, **given.env) if env is None else None
    start_missing(folder, own, options)
    stored = load_like(place, own)
    _check_same(arguments, given, stored, sorted({x["seed"] for x in members.values()}), folder)
    if (
        len(members) == 1
        and "steps" not in given.run
        and (stored.stopped or stored.steps >= stored.budget)
    ):
        print(
            "The run is already over; --steps with a larger budget trains further.", file=sys.stderr
        )
    options = dataclasses.replace(options, progress=True)
    return lambda _: resume_folder(given.run.get("steps"), own, options)


def _check_same(
    arguments: Arguments, given: Overrides, stored: "oc.Run", seeds: list[int], folder: Path
) -> None:
    """Repeating the first command with --resume added is fine; asking for something else is not."""
    import numpy as np

    from openclaw_jax.experiments.recipe import seeds_of
    from openclaw_jax.experiments.variants import remade
    from openclaw_jax.wrappers.base import layers
    from openclaw_jax.wrappers.by_name import wrapped

    agent, env = registry.label_of(stored.agent), registry.name_of(stored.env)
    settings = given.agent
    if "preset" in given.run:
        settings = (
            preset_tables.starting_point(agent, env or "", given.run["preset"]).settings | settings
        )
    pairs: dict[str, tuple[Any, Any]] = {}
    if arguments.agent and registry.agent_class(arguments.agent) is not type(stored.agent):
        pairs["agent"] = agent, registry.agent_name(arguments.agent)
    if env is not None:
        pairs["environment"] = env, registry.env_name(arguments.env or env)
    for old, changes in ((stored.agent, settings), (stored.env.unwrapped, given.env)):
        new = remade(old, changes) if isinstance(old, oc.Env) else old.replace(**changes)
        pairs |= {
            name: (getattr(old, name, None), getattr(new, name, None))
            for name in changes
            if name not in given.grid
        }
    if "wrappers" in given.run:
        asked = wrapped(stored.env.unwrapped, given.run["wrappers"])
        pairs["environment with wrappers"] = (
            ([*map(type, layers(stored.env))], [*map(type, layers(asked))])
            if given.grid
            else (repr(stored.env), repr(asked))
        )
    for name in (set(MONITOR_KEYS) & set(given.run)) - (set() if stored.monitor else {"episodes"}):
        pairs[name] = getattr(stored.monitor, name, None), given.run[name]
    if {"seed", "seeds"} & set(given.run):
        pairs["seeds"] = seeds, sorted(seeds_of(given.run))
    for name, (was, asked) in pairs.items():
        if not np.array_equal(was, asked):
            is_data = np.ndarray in (type(was), type(asked))
            found = f"another {name}" if is_data else f"{name} {was}, not {asked}"
            raise InputError(
                f"The run in {folder} has {found}, and resuming changes only the budget. Leave "
                "that out, or train a new run without --resume."
            )
