"""The recommender on a catalogue's test pairs: baselines, ablations and timings."""

import collections
import csv
import gzip
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import tyro
from speed import header, row
from workers.protocol import peak_bytes

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.recommender.baselines import BeliefRule, best_rule
from openclaw_jax.recommender.data.catalogue import TEST, of_split
from openclaw_jax.recommender.data.prior import fit_newcomers, fit_prior
from openclaw_jax.recommender.data.reading import read_catalogue
from openclaw_jax.recommender.evaluation import HEADINGS, Results, compare
from openclaw_jax.recommender.presets import PLAIN, PLAIN_ENV
from openclaw_jax.recommender.protocols import as_protocol, with_users
from openclaw_jax.recommender.published.env import Recommend
from openclaw_jax.reporting.statistics import mean_interval

AGENT, STEPS = oc.preset("recommender", "Recommend-v0")
# The rates of wrong and of unsure answers, and the number of wrong "no"s.
USERS = {
    "10% wrong, 5% not sure": (0.1, 0.05, 0),
    "Truthful": (0, 0, 0),
    "10% wrong": (0.1, 0, 0),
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


def fallible(data: Path, seeds: tuple[int, ...] = (0, 1, 2), out: Path | None = None) -> None:
    """The agent and the rule on the belief, and the rule that prunes, for each kind of user."""
    (agent, steps), turns = oc.preset("belief_recommender", "Recommend-v1"), {}
    for done, seed in enumerate(seeds, 1):
        env = oc.make_env("Recommend-v1", data=data, pretraining_seed=seed)
        run = oc.train(agent, env, steps, seed=seed)
        if out is not None:
            run.save(out / f"seed-{seed}")
        print(f"After {done} of {len(seeds)} seeds:")
        header("User", "Agent", "Rule", "Rule that prunes", "Turns saved", "In the worst seed")
        for user, rates in USERS.items():
            met = with_users(env, *rates)
            pruning = as_protocol(met, Recommend)
            players = {"agent": (run.policy, met), "rule": (best_rule(met), met)}
            players["pruning"] = best_rule(pruning), pruning
            pairs = env.world.test_pairs.copy()
            if user.startswith("New"):
                pairs[:, 0] = len(env.world.boosts) - 1
            found = compare(players, pairs, seed).turns
            turns.setdefault(user, []).append(list(found.values()))
            each = np.swapaxes(turns[user], 0, 1)  # [players, seeds, pairs]
            saved = each[1] - each[0]
            interval = "{:.2f} ({:.2f} to {:.2f})".format(*mean_interval(saved.mean(0)))
            cells = (f"{(x < 15).mean():.4f} / {x.mean():.2f}" for x in each)
            row(user, *cells, interval, f"{saved.mean(1).min():.2f}")


def tune_rule(data: Path) -> None:
    """The rule's thresholds and the belief's assumptions, on validation pairs."""
    env = oc.make_env("Recommend-v1", data=data, pretraining_seed=100)
    thresholds = itertools.product((0.0, 0.1, 0.2), (0.0, 0.25, 0.35), (-0.005, 0.0, 0.005, 0.01))
    trials = [(BeliefRule(env.spec, *x), env) for x in thresholds]
    for doubt, second_wish in itertools.product((0.05, 0.08, 0.11), (0.15, 0.3, 0.6)):
        trials.append((best_rule(env), env.replace(doubt=doubt, second_wish=second_wish)))
    header("base", "per_nat", "per_turn", "doubt", "second_wish", "SR@15", "AT")
    for rule, met in trials:
        turns = compare({"rule": (rule, met)}, env.world.valid_pairs, 100).turns["rule"]
        settings = rule.base, rule.per_nat, rule.per_turn, *met.assumptions
        row(*settings, f"{(turns < 15).mean():.3f}", f"{turns.mean():.3f}")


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
    models = {f"A newcomer who names {n}": (fit_newcomers(catalogue, n), n) for n in (0, *liked)}
    prior = fit_prior(catalogue)
    fixed = {"Popularity": catalogue.history.sum(0), "The known users' general odds": prior.general}
    hits = collections.defaultdict(list)
    for user, pairs in itertools.groupby(of_split(catalogue.pairs, TEST), lambda pair: pair[0]):
        own = generator.permutation(catalogue.history[[user]].indices)
        if not len(own):
            continue
        odds = fixed | {name: model(own[:count]) for name, (model, count) in models.items()}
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


def chat(run: Path, conversations: int = 30) -> None:
    """Milliseconds for a turn with a person who answers at random. Run nothing else meanwhile."""
    talk, generator, times = recommender.Conversation(oc.load(run)), np.random.default_rng(0), []
    for opening in talk.suggestions(conversations):
        prompt = talk.start(opening)
        while prompt is not None:
            liked = [x for x in prompt.ids if prompt.kind == "ask" and generator.random() < 0.4]
            began = time.perf_counter()
            prompt, _ = talk.answer(liked), talk.reasons()
            times.append(1000 * (time.perf_counter() - began))
    median, slowest = np.percentile(times[1:], [50, 100])
    print(f"The first turn: {times[0]:.0f} ms. Then {median:.1f} ms, and at most {slowest:.1f}.")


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
            for f in (fallible, tune_rule, quality, plain, newcomers, chat, refresh, large)
        }
    )
