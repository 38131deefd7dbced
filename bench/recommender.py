"""The recommender on a catalogue's test pairs: baselines, ablations and timings."""

import collections
import csv
import gzip
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tyro
from speed import header, row
from workers.protocol import peak_bytes

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.io.files import csv_text
from openclaw_jax.recommender.baselines import BeliefRule, best_rule
from openclaw_jax.recommender.data.catalogue import TEST, of_split
from openclaw_jax.recommender.data.prior import Odds, fit_prior
from openclaw_jax.recommender.data.reading import read_catalogue
from openclaw_jax.recommender.evaluation import HEADINGS, Results, compare
from openclaw_jax.recommender.presets import PLAIN, PLAIN_ENV
from openclaw_jax.recommender.protocols import as_protocol, on_catalogue, with_users
from openclaw_jax.recommender.published.env import Recommend
from openclaw_jax.reporting.statistics import mean_interval

AGENT, STEPS = oc.preset("recommender", "Recommend-v0")
# The rates of wrong and of unsure answers, the number of wrong "no"s, and the share that is needed.
USERS = {
    "10% wrong, 5% not sure": (0.1, 0.05, 0),
    "Needs 35%": (0, 0, 0, 0.35),
    "Needs 50%": (0, 0, 0, 0.5),
    "Truthful": (0, 0, 0),
    'One wrong "no"': (0, 0, 1),
    "25% wrong": (0.25, 0, 0),
    "30% not sure": (0, 0.3, 0),
    "New, 10% wrong": (0.1, 0, 0),
}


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


def fallible(
    data: Path,
    seeds: tuple[int, ...] = (0, 1, 2),
    users: int = len(USERS),
    list_cost: float = 3,
    questions: int = 2,
    out: Path | None = None,
) -> None:
    """The agent and the rule, for the first so many kinds of user.

    Each cell has SR@15, the turns, the items shown and the effort. With a list cost of 1, the
    rule that prunes is there too.
    """
    found = collections.defaultdict(list)
    settings = {"list_cost": list_cost, "questions": questions}
    for done, seed in enumerate(seeds, 1):
        env = oc.make_env("Recommend-v1", data=data, pretraining_seed=seed, **settings)
        run = _trained(env, seed)
        if out is not None:
            run.save(out / f"seed-{seed}")
        print(f"After {done} of {len(seeds)} seeds:")
        header(
            "User", "Agent", "Rule", *["Pruning"] * (list_cost == 1), "Effort saved", "Worst seed"
        )
        for user, rates in list(USERS.items())[:users]:
            met = with_users(env, *rates)
            players = {"agent": (run.policy, met), "rule": (best_rule(met), met)}
            if list_cost == 1:
                players["pruning"] = best_rule(pruning := as_protocol(met, Recommend)), pruning
            pairs = env.world.test_pairs.copy()
            if user.startswith("New"):
                pairs[:, 0] = len(env.world.boosts) - 1
            found[user].append(compare(players, pairs, seed))
            saved = np.array([x.effort["rule"] - x.effort["agent"] for x in found[user]])
            interval = "{:.2f} ({:.2f} to {:.2f})".format(*mean_interval(saved.mean(0)))
            cells = (_cell(found[user], name) for name in players)
            row(user, *cells, interval, f"{saved.mean(1).min():.2f}")


def _trained(env: oc.Env, seed: int) -> oc.Run:
    agent, steps = oc.preset("belief_recommender", "Recommend-v1")
    return oc.train(agent, env, steps, seed=seed)


def _cell(seeds: list[Results], player: str) -> str:
    metrics = "sr_at_15", "average_turns", "items_shown", "effort"
    means = (np.mean([x.figures[metric][player] for x in seeds]) for metric in metrics)
    return "{:.3f} / {:.2f} / {:.1f} / {:.2f}".format(*means)


def additions(run: Path) -> None:
    """A run that never saw a tenth of the items, beside this one, once they have been added.

    They come with their ratings, or with none. The last rows have only targets that are new.
    """
    saw = oc.load(run)
    env, catalogue = saw.env, saw.env.catalogue()
    is_new = np.random.default_rng(0).random(len(catalogue.items)) < 0.1
    new = set(itertools.compress(catalogue.items, is_new))
    with tempfile.TemporaryDirectory() as folder:
        recommender.prepare(env.data, Path(folder))
        items = _rewrite(Path(folder, "items.csv.gz"), lambda x: x["item"] not in new)
        blind = _trained(on_catalogue(env, env.catalogue(folder)), saw.seed)
        Path(folder, "items.csv.gz").write_bytes(items)
        began = time.perf_counter()
        recommender.Conversation(blind, data=folder).start()
        print(f"The first prompt on the changed catalogue: {time.perf_counter() - began:.1f} s")
        rated = on_catalogue(blind.env, blind.env.catalogue(folder))
        _rewrite(
            Path(folder, "interactions.csv.gz"),
            lambda x: x["item"] not in new or x["split"] != "train",
        )
        unrated = on_catalogue(blind.env, blind.env.catalogue(folder))
    players = {"saw": (saw.policy, env), "rated": (blind.policy, rated)}
    players |= {"unrated": (blind.policy, unrated), "saw unrated": (saw.policy, unrated)}
    pairs = env.world.test_pairs
    turns, targets = compare(players, pairs, saw.seed).turns, is_new[pairs[:, 1:]]
    header("Pairs", "Count", *players)
    for name, own in {
        "All": ...,
        "A new target": targets.any(1),
        "Only new": targets.all(1),
    }.items():
        row(name, len(pairs[own]), *(f"{(x[own] < 15).mean():.3f}" for x in turns.values()))


def _rewrite(path: Path, is_kept: Callable[[dict[str, str]], bool]) -> bytes:
    """Keep only some rows of a prepared table. Gives the file as it was."""
    before = path.read_bytes()
    rows = list(csv.DictReader(gzip.decompress(before).decode().splitlines()))
    kept = [rows[0], *(x.values() for x in rows if is_kept(x))]
    path.write_bytes(gzip.compress(csv_text(kept).encode()))
    return before


def tune_rule(data: Path, list_cost: float = 3) -> None:
    """The rule's thresholds and the belief's assumptions, on validation pairs."""
    env = oc.make_env("Recommend-v1", data=data, pretraining_seed=100, list_cost=list_cost)
    thresholds = itertools.product((0.0, 0.05, 0.1, 0.2), (0.25, 0.5, 0.8), (0.0, 0.005, 0.015))
    trials = [(BeliefRule(env.spec, *x), env) for x in thresholds]
    for doubt, second_wish in itertools.product((0.05, 0.08, 0.11), (0.15, 0.3, 0.6)):
        trials.append((best_rule(env), env.replace(doubt=doubt, second_wish=second_wish)))
    header("base", "per_nat", "per_turn", "doubt", "second_wish", "SR@15 / AT / items / effort")
    for rule, met in trials:
        found = compare({"rule": (rule, met)}, env.world.valid_pairs, 100)
        row(rule.base, rule.per_nat, rule.per_turn, *met.assumptions[:2], _cell([found], "rule"))


def quality(data: Path, seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """The published protocol: the preset, also without head memories. ± is half the range."""
    table = Table()
    for seed in seeds:
        env = oc.make_env("Recommend-v0", data=data, pretraining_seed=seed)
        table.add(recommender.evaluate(oc.train(AGENT, env, STEPS, seed=seed), seed=seed))
        headless = oc.train(AGENT.replace(head_after=None), env, STEPS, seed=seed).policy
        table.add(compare({"agent without heads": (headless, env)}, env.world.test_pairs, seed))
        table.show()


def plain(data: Path, seeds: tuple[int, ...] = (0, 1, 2), ablate: bool = False) -> None:
    """The plain agent, and the best rule on its shortlists; or, with --ablate, its ablations."""
    table, agent = Table(), AGENT.replace(**PLAIN)
    for seed in seeds:
        env = oc.make_env("Recommend-v0", data=data, pretraining_seed=seed, **PLAIN_ENV)
        trials = {"plain agent": (agent, env)}
        if ablate:
            trials = {
                "with one-step targets": (agent.replace(n_step=1), env),
                "without features": (agent.replace(features=False), env),
                "without ending when lost": (agent, env.replace(end_when_lost=False)),
                "without exploring the order": (agent.replace(explore_order=False), env),
            }
        players = {k: (oc.train(*x, STEPS, seed=seed).policy, env) for k, x in trials.items()}
        table.add(compare(players | {"rule": (best_rule(env), env)}, env.world.test_pairs, seed))
        table.show()


def newcomers(data: Path, liked: tuple[int, ...] = (1, 3, 10)) -> None:
    """How often the first ten items with the opening attribute hold a target of a test pair.

    Each user is treated as a newcomer, who names some of their training items or none. Their
    training items are liked but cannot be targets, so they are left out of every list.
    """
    catalogue, generator = read_catalogue(data), np.random.default_rng(0)
    features, holders = catalogue.features.tolil().rows, catalogue.features.T.tolil().rows
    prior, fitted = fit_prior(catalogue), Odds(catalogue)
    fixed = {"Popularity": catalogue.history.sum(0), "A newcomer": fitted.newcomer}
    hits = collections.defaultdict(list)
    for user, pairs in itertools.groupby(of_split(catalogue.pairs, TEST), lambda pair: pair[0]):
        own = generator.permutation(catalogue.history[[user]].indices)
        if not len(own):
            continue
        odds = fixed | {f"A newcomer who names {n}": fitted.of_liked(own[:n]) for n in liked}
        odds["The known user"] = prior.general.copy()
        odds["The known user"][prior.boosted[user]] += prior.boosts[user]
        for _, first, second in pairs:
            candidates = np.array(
                holders[generator.choice(np.intersect1d(features[first], features[second]))]
            )
            candidates = np.setdiff1d(candidates, own)
            for name, scores in odds.items():
                shown = candidates[np.argsort(-scores[candidates], stable=True)[:10]]
                hits[name].append(first in shown or second in shown)
    header("Order", "Hit in the first list")
    for name, found in hits.items():
        row(name, f"{np.mean(found):.4f}")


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
    tyro.extras.subcommand_cli_from_dict(
        {
            f.__name__.replace("_", "-"): f
            for f in (fallible, tune_rule, quality, plain, additions, newcomers, refresh, large)
        }
    )
