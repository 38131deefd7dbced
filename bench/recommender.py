"""The recommender on a catalogue's test pairs, beside its baselines and without its parts."""

import collections
import csv
import gzip
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import tyro
from speed import header, row
from workers.protocol import peak_bytes

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.envs.base import spec_of
from openclaw_jax.recommender.baselines import in_given_order
from openclaw_jax.recommender.evaluation import HEADINGS, Results, compare
from openclaw_jax.recommender.presets import PLAIN

AGENT, STEPS = oc.preset("recommender", "Recommend-v0")


class Table:
    """Each policy's figures, as the mean over seeds and their range."""

    def __init__(self) -> None:
        self.rows = collections.defaultdict(list)

    def add(self, results: Results) -> None:
        for name in results.success_by_turn:
            self.rows[name].append([results.figures[metric][name] for metric in HEADINGS])

    def show(self) -> None:
        header("", *HEADINGS.values())
        for name, seeds in self.rows.items():
            row(name, *(f"{x.mean():.3f} ± {np.ptp(x) / 2:.3f}" for x in np.transpose(seeds)))


def quality(data: Path, seeds: tuple[int, ...] = (0, 1, 2), out: Path | None = None) -> None:
    """The preset, the preset without head memories, and the plain agent. ± is half the range."""
    table = Table()
    for seed in seeds:
        env = oc.make_env("Recommend-v0", data=data, pretraining_seed=seed)
        run = oc.train(AGENT, env, STEPS, seed=seed)
        table.add(results := recommender.evaluate(run, seed=seed))
        if out is not None:
            results.plot(out / f"success-{seed}.png")
        others = {
            "agent without heads": (AGENT.replace(head_after=None), env),
            "plain agent": (AGENT.replace(**PLAIN), env.replace(ranking="plain")),
        }
        players = {k: (oc.train(*x, STEPS, seed=seed).policy, x[1]) for k, x in others.items()}
        table.add(compare(players, env.world.test_pairs, seed))
        table.show()


class Threshold(oc.Policy):
    """Recommends once the ten items hold a quarter of the odds. Tuned on validation pairs."""

    def act_batch(self, obs: dict[str, jax.Array], action_mask: None) -> jax.Array:
        return in_given_order(obs["summary"][:, 2] >= 0.25)


def rule(data: Path, seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """A fixed rule on the informed shortlists, in the agent's place."""
    table = Table()
    for seed in seeds:
        env = oc.make_env("Recommend-v0", data=data, pretraining_seed=seed)
        table.add(
            compare({"fixed rule": (Threshold(spec_of(env)), env)}, env.world.test_pairs, seed)
        )
    table.show()


def refresh(data: Path, seeds: tuple[int, ...] = (0, 1, 2), steps: int = 16_384) -> None:
    """The graph convolved for every update, and once in eight, on a short budget."""
    env, table = oc.make_env("Recommend-v0", data=data), Table()
    for seed in seeds:
        for period in (1, 8):
            began = time.process_time()
            run = oc.train(AGENT.replace(graph_refresh=period), env, steps, seed=seed)
            print(f"Seed {seed}, refresh {period}: {time.process_time() - began:.0f} CPU seconds")
            table.add(compare({f"refresh {period}": (run.policy, env)}, env.world.test_pairs, seed))
        table.show()


def large(data: Path, copies: int = 10, steps: int = 2_048) -> None:
    """Time and memory on a catalogue made of relabelled copies of another."""
    ids = {"user", "friend", "item", "item_a", "item_b", "attribute"}
    with tempfile.TemporaryDirectory() as folder:
        recommender.prepare(data, Path(folder))
        for path in Path(folder).glob("*.csv.gz"):
            with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
                rows = list(csv.DictReader(file))
            with gzip.open(path, "wt", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                for copy in range(copies):
                    writer.writerows(r | {k: f"{copy}-{r[k]}" for k in ids & set(r)} for r in rows)
        began = time.perf_counter()
        env = oc.make_env("Recommend-v0", data=folder)
        print(f"Reading and pretraining: {time.perf_counter() - began:.0f} s", flush=True)
        run = oc.train(AGENT, env, steps)
    print(f"{run.steps:,} steps: {run.seconds:.0f} s. Peak: {peak_bytes() / 1e9:.1f} GB")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({f.__name__: f for f in (quality, rule, refresh, large)})
