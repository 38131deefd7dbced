"""Train several agents with the same seeds, and compare them."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core import fingerprint, preset_tables, registry
from openclaw_jax.core.errors import DivergedError, InputError, checked_episodes
from openclaw_jax.core.formatting import to_json
from openclaw_jax.envs.base import Env, spec_of
from openclaw_jax.envs.check import RandomPolicy, check_declarations
from openclaw_jax.execution.compiler import Device
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.experiments.sweep import seed_list, sweep
from openclaw_jax.experiments.task import Task
from openclaw_jax.io import folders
from openclaw_jax.io.files import PathLike, safe_name
from openclaw_jax.io.guard import claim, write_file
from openclaw_jax.reporting.comparison import Comparison
from openclaw_jax.reporting.paper_tables import csv_table
from openclaw_jax.storage import manifest, run_folder
from openclaw_jax.training.evaluation import mean_score
from openclaw_jax.training.run import Run

FORMAT_VERSION, PICTURE, NUMBERS = 1, "comparison.png", "comparison.json"
TIDY_TABLE, LATEX_TABLE = "scores.csv", "table.tex"


class _Pair(NamedTuple):
    agent: Agent
    env: Env
    steps: int
    by_name: bool
    preset: str | None  # without one, an agent that was given by name has its default settings


_Pairs = dict[tuple[str, str], _Pair]


def compare(
    agents: Sequence[str | Agent] | Mapping[str, str | Agent],
    envs: str | Env | Sequence[str | Env] | Mapping[str, str | Env],
    *,
    seeds: int | Iterable[int] = 8,
    steps: int | None = None,
    episodes: int = 100,
    out: PathLike | None = None,
    device: str | Device | None = None,
    progress: bool = False,
) -> Comparison:
    """Sweep every agent in every environment, and evaluate each run.

    Seed s of every agent is evaluated on the same episodes, and other seeds on others. If an
    environment changes during training, every run is evaluated on the version that the first
    agent's first run ended with. A preset trains in its own version of an environment that is
    given by name, and all agents are then evaluated on the environment as it was named.

    Args:
        agents: Agents, or their names. A name gets the preset of each environment or of its
            family. A dict gives each agent a label.
        envs: One environment or several, by name or as objects. A dict gives each a label.
        seeds: A count or a list.
        steps: One budget for all agents. By default, each preset's own.
        episodes: Greedy episodes per run.
        out: A folder, for the figure, the tables, and a sweep's folder `ENV/AGENT` for each pair.
            After a kill, the same call resumes from there.

    The other arguments are those of `train`.
    """
    chosen, episodes = seed_list(seeds), checked_episodes(episodes)
    labelled_agents = _labelled("agents", agents, registry.agent_name)
    given = _labelled("envs", envs, registry.env_name)
    tasks = {k: registry.make_env(v) if isinstance(v, str) else v for k, v in given.items()}

    def paired(*, released: bool) -> _Pairs:
        return {
            (task, label): _pair(agent, env, given[task], steps, released=released)
            for task, env in tasks.items()
            for label, agent in labelled_agents.items()
        }

    with fingerprint.code_unchanged(), contextlib.ExitStack() as stack:
        pairs = paired(released=False)  # every pair is checked before the first one trains
        pair_folders = {k: None if out is None else Path(out, *map(safe_name, k)) for k in pairs}
        if out is not None:
            stack.enter_context(folders.hold(Path(out)))
            if folders.unfinished_plan(Path(out)):  # perhaps begun with a release's presets
                earlier = paired(released=True)
                if folders.is_planned(Path(out), _plan(earlier, chosen, episodes)):
                    pairs = earlier
            _begin(Path(out), pairs, chosen, episodes)
        runs: dict[str, dict[str, Sequence[Run]]] = {task: {} for task in tasks}
        for (task, label), (agent, env, budget, *_) in pairs.items():
            options: dict[str, Any] = {"seeds": chosen, "device": device, "progress": progress}
            try:
                runs[task][label] = sweep(
                    agent, env, budget, out=pair_folders[task, label], **options
                )
            except DivergedError as error:
                runs[task][label] = error.runs
        plain = None, preset_tables.GENERAL
        untuned = tuple(key for key, pair in pairs.items() if pair.by_name and pair.preset in plain)
        presets = {key: pair.preset for key, pair in pairs.items() if pair.preset}
        as_named = {k: tasks[k] for (k, _), pair in pairs.items() if pair.env is not tasks[k]}
        scores = _scores(runs, as_named, episodes, device)
        comparison = Comparison(runs, *scores, episodes, untuned, presets)
        if out is not None:
            comparison.plot(Path(out, PICTURE))
            write_file(Path(out, TIDY_TABLE), csv_table(comparison.rows()).encode())
            write_file(Path(out, LATEX_TABLE), comparison.latex().encode())
            numbers = to_json({"format_version": FORMAT_VERSION, **comparison.summary()})
            write_file(Path(out, NUMBERS), numbers.encode())
    return comparison


def _begin(out: Path, pairs: _Pairs, seeds: list[int], episodes: int) -> None:
    files = PICTURE, TIDY_TABLE, LATEX_TABLE, NUMBERS

    def check_free() -> None:
        if (out / NUMBERS).exists():
            raise InputError(
                f"{out} already holds a comparison. Choose another folder, "
                f"such as {folders.unused_folder(out)}."
            )
        for key in pairs:
            run_folder.check_free(out.joinpath(*map(safe_name, key)))
        claim(out, files, adopt=False)

    folders.begin(out, _plan(pairs, seeds, episodes), check_free)
    claim(out, files, adopt=True)


def _plan(pairs: _Pairs, seeds: list[int], episodes: int) -> dict[str, Any]:
    described = [
        [*key, manifest.outline(agent, "agent"), manifest.outline(env, "env"), steps]
        for key, (agent, env, steps, *_) in pairs.items()
    ]
    parts = sorted({safe_name(task) for task, _ in pairs})
    plan = {"pairs": described, "seeds": seeds, "episodes": episodes, "parts": parts}
    return {"kind": "comparison", **plan}


def _scores(
    runs: dict[str, dict[str, Sequence[Run]]],
    as_named: dict[str, Env],
    episodes: int,
    device: str | Device | None,
) -> tuple[dict[str, dict[str, np.ndarray]], dict[str, float]]:
    """For each task: the score of every agent's runs, and that of random actions."""

    def score(policy: Any, env: Env, seed: int, greedy: bool = True) -> float:
        return mean_score(policy, env, episodes, seed=seed, greedy=greedy, device=device)

    scores, random = {}, {}
    for task, row in runs.items():
        env = as_named.get(task) or next(iter(row.values()))[0].scoring_env
        # Runs that trained under these very wrappers play as they are. The others bring their own
        # wrappers and statistics. The comparison itself says which runs diverged.
        as_it_is = task not in as_named and env is not env.unwrapped
        scores[task] = {
            label: np.array([score(_player(run, as_it_is), env, run.seed) for run in group])
            for label, group in row.items()
        }
        random[task] = score(RandomPolicy(spec_of(env)), env, 0, greedy=False)
    return scores, random


def _player(run: Run, as_it_is: bool) -> Any:
    return run.policy if as_it_is else dataclasses.replace(run, diverged=None)


def _labelled(argument: str, things: Any, canonical: Any) -> dict[str, Any]:
    if isinstance(things, Mapping):
        pairs = [(str(label), thing) for label, thing in things.items()]
    else:
        listed = things if isinstance(things, list | tuple) else [things]
        pairs = [(canonical(x) if isinstance(x, str) else registry.label_of(x), x) for x in listed]
    if not pairs:
        raise InputError(f"{argument} is empty. Try compare(['ppo', 'trpo'], 'Pendulum-v1').")
    names = [safe_name(label).lower() for label, _ in pairs]
    if twice := [
        label for (label, _), name in zip(pairs, names, strict=True) if names.count(name) > 1
    ]:
        raise InputError(
            f"{argument} holds {twice[0]!r} twice. Name it once, or in Python, "
            "pass a dict with a label for each."
        )
    return dict(pairs)


def _pair(agent: Any, env: Env, given: str | Env, steps: int | None, *, released: bool) -> _Pair:
    check_declarations(env)
    name, preset_name, preset = registry.label_of(env), None, None
    if by_name := isinstance(agent, str):
        start = preset_tables.starting_point(agent, name, None, released=released).fitted_to(env)
        if preset_name := start.name:
            preset = start
        if isinstance(given, str) and (start.env_settings or start.wrappers):
            env = Task.of_preset(given, start).make()
        agent = registry.agent_class(agent)(**preset.settings if preset else {})
    check_agent(agent)
    try:
        state_types(agent, env)
    except InputError as error:
        raise InputError(f"On {name}: {error}") from None
    if steps is None:
        if preset is None:
            raise InputError(
                f"{registry.label_of(agent)} on {name} comes with no preset's budget. "
                "Try steps=100000."
            )
        steps = preset.steps
    iterations_for(agent, steps)
    return _Pair(agent, env, int(steps), by_name, preset_name)
