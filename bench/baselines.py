"""Record the baselines that ship with the package, and draw and tabulate them for the docs."""

import statistics
from pathlib import Path

import jax
import tyro
from published import ARM, FAMILIES, GYMNAX, MORE_SEEDS, MUJOCO, ZOO
from speed import header, row

import openclaw_jax as oc
from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.formatting import format_estimate, format_number
from openclaw_jax.experiments import recording
from openclaw_jax.io.files import safe_name
from openclaw_jax.reporting.baselines import SHIPPED, Baseline, write_baseline

PICTURES = Path(__file__).resolve().parent.parent / "docs" / "pictures"


def record(family: tyro.conf.Positional[str], only: tuple[str, ...] = ()) -> None:
    """Train a family's presets on seeds from 0, and replace its files in the package.

    Args:
        family: minatar, dqn, mujoco, goals, brax, lander or classic.
        only: Words that a row's agent, task and preset must all contain, such as pqn Breakout.
    """
    rows, preset, seeds, episodes, env_settings = FAMILIES[family]
    for agent_name, task, *own in rows:
        if all(word in " ".join([agent_name, task, *own]) for word in only):
            name = preset_tables.starting_name(agent_name, task, *own or [preset])
            (agent, steps), env = oc.preset(agent_name, name), oc.make_env(task, **env_settings)
            own_seeds = range(MORE_SEEDS.get((agent_name, task), seeds))
            found = recording.record(
                agent, env, steps, preset=name, seeds=own_seeds, episodes=episodes
            )
            path = SHIPPED / f"{safe_name(f'{found.label}-{task}')}.json"
            path.unlink(missing_ok=True)  # a checkout has no record that the library wrote it
            write_baseline(found, path)
            print(found, found.scores, f"{found.wall_seconds:.0f} s", flush=True)
            jax.clear_caches()


def title(found: Baseline) -> str:
    """The agent's name as the docs write it."""
    return found.label.replace(found.agent, registry.agent_class(found.agent).__name__)


def show(family: tyro.conf.Positional[str]) -> None:
    """Print a family's table, and draw its curves, from the files in the package."""
    recorded = [oc.baseline(*pair) for pair in FAMILIES[family].rows]
    columns = "Task", "Agent", "Steps", "IQM (95% interval)", "Worst seed", "Seconds a seed"
    header(*columns, "Published")
    for found in sorted(recorded, key=lambda found: found.env):
        published = (ZOO | MUJOCO).get((found.agent, found.env))
        row(
            found.env.rpartition(":")[2],
            title(found),
            f"{found.steps:,}",
            format_estimate(found.iqm),
            format_number(min(found.scores)),
            f"{statistics.mean(found.seconds):.1f}",
            f"{published.score:,g} at {published.steps:,}"
            if published
            else GYMNAX.get(found.env, ""),
        )
    by_agent = {title(x): [y for y in recorded if y.label == x.label] for x in recorded}
    (picture := PICTURES / f"baselines-{family}.png").unlink(missing_ok=True)
    oc.plot(by_agent, picture, band="bootstrap")


def success() -> None:
    """Train the goal task's baselines again, and print how often each seed ends at its goal."""
    (rows, _, seeds, episodes, _), env = FAMILIES["goals"], oc.make_env(ARM)
    for agent_name, _, preset in rows:
        agent, steps = oc.preset(agent_name, preset)
        runs = [oc.train(agent, env, steps, seed=seed) for seed in range(seeds)]
        shares = [oc.evaluate(x, env, episodes, seed=x.seed)["success"].mean() for x in runs]
        print(preset, *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({f.__name__: f for f in (record, show, success)})
