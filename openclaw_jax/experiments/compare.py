"""Train several agents with the same seeds, and compare them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core import registry
from openclaw_jax.core.errors import DivergedError, InputError, checked_episodes
from openclaw_jax.core.formatting import to_json
from openclaw_jax.envs.base import Env, spec_of
from openclaw_jax.envs.check import RandomPolicy, check_declarations
from openclaw_jax.execution.compiled import state_types
from openclaw_jax.execution.compiler import Device
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.experiments.sweep import seed_list, sweep
from openclaw_jax.io.files import PathLike, safe_name, write_atomically
from openclaw_jax.reporting.comparison import Comparison
from openclaw_jax.training import checkpoint
from openclaw_jax.training.evaluation import mean_score
from openclaw_jax.training.run import Run

FORMAT_VERSION, PICTURE, NUMBERS = 1, "comparison.png", "comparison.json"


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
    environment changes during training, all play it as the first agent's first run left it.

    Args:
        agents: Names, which stand for each environment's preset, or agents. A dict labels them.
        envs: One environment or several, by name or as objects. A dict labels them.
        seeds: A count or a list.
        steps: One budget for all. By default, each preset's own.
        episodes: Greedy episodes per run.
        out: A folder, for the figure, the numbers, and a sweep's folder `ENV/AGENT` for each pair.

    The other arguments are those of `train`.
    """
    chosen, episodes = (
        seed_list(seeds),
        checked_episodes(episodes),
    )
    labelled_agents = _labelled("agents", agents, registry.agent_name)
    tasks = {
        k: registry.make_env(v) if isinstance(v, str) else v
        for k, v in _labelled("envs", envs, registry.env_name).items()
    }
    if out is not None and Path(out, NUMBERS).exists():
        raise InputError(
            f"{out} already holds a comparison. Choose another folder, "
            f"such as {checkpoint.unused_folder(Path(out))}."
        )
    # Every pair is checked before the first one trains.
    plans = {
        (task, label): (
            *_plan(agent, env, steps),
            None if out is None else Path(out, safe_name(task), safe_name(label)),
        )
        for task, env in tasks.items()
        for label, agent in labelled_agents.items()
    }
    for _, _, folder in plans.values():
        if folder is not None:
            checkpoint.check_free(folder)

    runs: dict[str, dict[str, Sequence[Run]]] = {task: {} for task in tasks}
    for (task, label), (agent, budget, folder) in plans.items():
        try:
            runs[task][label] = sweep(
                agent,
                tasks[task],
                budget,
                seeds=chosen,
                out=folder,
                device=device,
                progress=progress,
            )
        except DivergedError as error:
            runs[task][label] = error.runs

    def score(policy: Any, env: Env, seed: int, greedy: bool = True) -> float:
        return mean_score(policy, env, episodes, seed=seed, greedy=greedy, device=device)

    scores, random = {}, {}
    for task, row in runs.items():
        env = next(iter(row.values()))[0].current_env
        scores[task] = {
            k: np.array([score(r.policy, env, r.seed) for r in group]) for k, group in row.items()
        }
        random[task] = score(RandomPolicy(spec_of(env)), env, 0, greedy=False)
    comparison = Comparison(runs, scores, random, episodes)
    if out is not None:
        comparison.plot(Path(out, PICTURE))
        numbers = to_json({"format_version": FORMAT_VERSION, **comparison.summary()})
        write_atomically(Path(out, NUMBERS), numbers.encode())
    return comparison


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


def _plan(agent: Any, env: Env, steps: int | None) -> tuple[Agent, int]:
    check_declarations(env)
    name, preset = registry.label_of(env), None
    if isinstance(agent, str):
        preset = registry.presets_of(agent).get(name)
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
    return agent, steps
