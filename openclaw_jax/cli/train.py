"""`openclaw-jax train`."""

import contextlib
import dataclasses
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

import openclaw_jax as oc
from openclaw_jax.cli import settings
from openclaw_jax.cli.common import COUNT, flags_of, output_folder, parse_known, report, start_jax
from openclaw_jax.cli.evaluate import summarize
from openclaw_jax.core import registry
from openclaw_jax.core.errors import DivergedError, InputError, Interrupted

DEFAULT_STEPS = 100_000  # where there is no preset
Training = Callable[[Path], Sequence["oc.Run"]]


@dataclasses.dataclass
class Arguments:
    """Train an agent, and leave a folder with its checkpoint, metrics and learning curve.

    Every setting of the agent is a flag too, such as --learning-rate 1e-3 or --hidden 64 64, and
    so is the environment's, such as --env.max-steps 100. `train AGENT ENV --help` lists them.
    Flags override the --config file, which overrides the preset.
    """

    agent: Annotated[
        tyro.conf.Positional[str], tyro.conf.arg(metavar="AGENT", help_behavior_hint="")
    ] = ""
    """Such as ppo; `openclaw-jax list` shows all."""
    env: Annotated[
        tyro.conf.Positional[str], tyro.conf.arg(metavar="ENV", help_behavior_hint="")
    ] = ""
    """Such as Pendulum-v1."""
    steps: Annotated[int | None, COUNT] = None
    """The budget in environment steps. By default, the preset's."""
    seed: Annotated[int | None, COUNT] = None
    """The seed, 0 by default; with --seeds N, the first one."""
    seeds: Annotated[tuple[int, ...], tyro.conf.arg(metavar="N | SEED SEED ...")] = ()
    """Train several seeds in one program: how many, or a list of them."""
    preset: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """The settings to start from: an environment's name, textbook or none. By default, ENV's."""
    config: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """A TOML file of settings."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="FOLDER")] = None
    """The run's folder. By default, a new one in runs/."""
    resume: Annotated[tuple[Path, ...] | None, tyro.conf.arg(metavar="[FOLDER]")] = None
    """Continue the run in this folder, or in --out. --steps raises its budget."""
    start_from: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None
    """A run whose weights replace the initial ones."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


def run(argv: Sequence[str]) -> None:
    words = [word for word in argv if word not in ("-h", "--help")]
    if len(words) < len(argv):
        _help(words)
        return
    arguments, rest = parse_known(Arguments, argv, "train")
    if arguments.resume is not None:
        _finish(arguments, *_resumed(arguments, rest))
        return
    name, train = _new(arguments, rest)
    with output_folder(arguments.out, name) as folder:
        _finish(arguments, folder, train)


def _finish(arguments: Arguments, folder: Path, train: Training) -> None:
    from openclaw_jax.training.checkpoint import PICTURE

    try:
        runs = train(folder)
    except Interrupted as stop:
        oc.plot(folder, folder / PICTURE)
        again = f"openclaw-jax train --resume {shlex.quote(str(folder))}"
        raise Interrupted(f"{stop} The run is saved; continue with `{again}`.") from None
    oc.plot(runs, folder / PICTURE)
    if diverged := [run.seed for run in runs if run.diverged]:
        raise DivergedError(
            f"Seeds {diverged} reached NaN and stopped. The others finished, in {folder}."
        )
    result, text = summarize(runs, 100, 0, True, arguments.device)
    result = {"folder": folder, **result, "seconds": runs[0].seconds, "picture": folder / PICTURE}
    report(result, f"{text}\nSaved in {folder}; see {folder / PICTURE}", as_json=arguments.json)


def _help(words: Sequence[str]) -> None:
    with contextlib.suppress(SystemExit):
        parse_known(Arguments, ["--help"], "train")
    arguments, _ = parse_known(Arguments, words, "train")
    if arguments.agent:
        env = registry.env_name(arguments.env) if arguments.env else ""
        values = _preset(arguments.agent, env, arguments.preset).settings
        print(
            settings.describe(
                f"\n{arguments.agent} settings", registry.agent_class(arguments.agent), values
            )
        )
        if env:
            print(settings.describe(f"\n{env} settings", registry.env_class(env), {}, "env."))


def _preset(agent: str, env: str, name: Any) -> registry.Preset:
    defaults = registry.Preset(DEFAULT_STEPS, {})
    if name is None:
        return registry.presets_of(agent).get(env, defaults)
    return defaults if str(name).lower() == "none" else registry.find_preset(agent, name)


def _given(arguments: Arguments, rest: Sequence[str], agent: str, env: str) -> settings.Given:
    """What the file and the flags ask for."""
    kinds = registry.agent_class(agent), registry.env_class(env)
    flags = settings.from_flags(rest, *kinds, flags_of(Arguments))
    file = (
        settings.from_file(arguments.config, agent, *kinds)
        if arguments.config
        else settings.Given({}, {}, {})
    )
    seeds = arguments.seeds[0] if len(arguments.seeds) == 1 else list(arguments.seeds) or None
    options = {
        "steps": arguments.steps,
        "seed": arguments.seed,
        "seeds": seeds,
        "preset": arguments.preset,
    }
    run = file.run | {key: value for key, value in options.items() if value is not None}
    return settings.Given(run, file.agent | flags.agent, file.env | flags.env)


def _seeds(options: dict[str, Any]) -> list[int]:
    from openclaw_jax.experiments.sweep import seed_list

    [first], seeds = seed_list([options.get("seed", 0)]), options.get("seeds", 1)
    if isinstance(seeds, list) and "seed" in options:
        raise InputError("Give either --seed or a list of --seeds, not both.")
    return [first + seed for seed in seed_list(seeds)]


def _new(arguments: Arguments, rest: Sequence[str]) -> tuple[str, Training]:
    if not arguments.env:
        raise InputError(
            "Name an agent and an environment before any setting, "
            "as in `openclaw-jax train ppo Pendulum-v1 --gamma 0.9`."
        )
    agent_name, env_name = registry.agent_name(arguments.agent), registry.env_name(arguments.env)
    given = _given(arguments, rest, agent_name, env_name)
    seeds = _seeds(given.run)
    start_jax(len(seeds))

    preset = _preset(agent_name, env_name, given.run.get("preset"))
    agent = registry.agent_class(agent_name)(**preset.settings | given.agent)
    env, steps = oc.make_env(env_name, **given.env), given.run.get("steps", preset.steps)

    def train(folder: Path) -> Sequence["oc.Run"]:
        options: dict[str, Any] = {"out": folder, "device": arguments.device, "progress": True}
        options["start_from"] = arguments.start_from and oc.load(arguments.start_from)
        if "seeds" in given.run:
            return oc.sweep(agent, env, steps, seeds=seeds, **options)
        return [oc.train(agent, env, steps, seed=seeds[0], **options)]

    return f"{agent_name}-{env_name}", train


def _resumed(arguments: Arguments, rest: Sequence[str]) -> tuple[Path, Training]:
    import numpy as np

    from openclaw_jax.experiments.sweep import resume_folder
    from openclaw_jax.training.checkpoint import read_history, run_folders

    named = {path.resolve(): path for path in (*(arguments.resume or ()), arguments.out) if path}
    if len(named) != 1:
        raise InputError(
            "Name the one folder to continue, as in `openclaw-jax train --resume runs/first`."
        )
    [folder] = named.values()
    folder = folder.parent if folder.is_file() else folder
    members = run_folders(folder)
    start_jax(len(members))
    stored = oc.load(members[0])
    agent, env = registry.label_of(stored.agent), registry.label_of(stored.env)
    given = _given(arguments, rest, agent, env)
    if "preset" in given.run:
        given = given._replace(
            agent=_preset(agent, env, given.run["preset"]).settings | given.agent
        )

    # Repeating the first command with --resume added is fine; asking for something else is not.
    pairs: dict[str, tuple[Any, Any]] = {
        "agent": (agent, registry.agent_name(arguments.agent or agent)),
        "environment": (env, registry.env_name(arguments.env or env)),
    }
    for old, changes in ((stored.agent, given.agent), (stored.env, given.env)):
        new = old.replace(**changes)
        pairs |= {name: (getattr(old, name), getattr(new, name)) for name in changes}
    if {"seed", "seeds"} & set(given.run):
        pairs["seeds"] = [read_history(m)[0]["seed"] for m in members], sorted(_seeds(given.run))
    for name, (was, asked) in pairs.items():
        if not np.array_equal(was, asked):
            found = (
                f"another {name}"
                if np.ndarray in (type(was), type(asked))
                else f"{name} {was}, not {asked}"
            )
            raise InputError(
                f"The run in {folder} has {found}, and resuming changes only the "
                "budget. Leave that out, or train a new run without --resume."
            )
    if len(members) == 1 and stored.steps >= stored.budget and "steps" not in given.run:
        print("The budget is already spent; a larger --steps trains further.", file=sys.stderr)
    return folder, lambda folder: resume_folder(
        folder, given.run.get("steps"), arguments.device, progress=True
    )
