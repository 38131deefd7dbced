"""Comparing an agent with the baselines on every held-out pair."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

import openclaw_jax as oc
from openclaw_jax.core import draws
from openclaw_jax.core.errors import checked_seed, unknown
from openclaw_jax.core.fingerprint import holds_users_code
from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.recommender.baselines import AbsGreedy, MaxEntropy, best_rule
from openclaw_jax.recommender.dialogue import rules
from openclaw_jax.recommender.dialogue.simulator import Simulator, Visit
from openclaw_jax.recommender.protocols import (
    TRUTHFUL,
    as_protocol,
    env_of,
    on_catalogue,
    with_users,
)
from openclaw_jax.recommender.published.env import Recommend
from openclaw_jax.reporting import style
from openclaw_jax.reporting.statistics import Estimate, mean_interval
from openclaw_jax.training.run import Run
from openclaw_jax.training.standing import chosen

_BATCH = 32  # conversations that are played at once
_HEAD_SHARE = 0.2  # the share of most popular items; all others form the long tail
HEADINGS = {
    "sr_at_5": "SR@5",
    "sr_at_10": "SR@10",
    "sr_at_15": "SR@15",
    "average_turns": "AT",
    "items_shown": "items shown",
    "effort": "effort",
    "hdcg": "hDCG",
    "coverage": "coverage",
    "long_tail_sr": "long-tail SR",
}


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """How each policy did on the same conversations.

    Attributes:
        pairs: The number of conversations.
        figures: `figures[metric][policy]`.
        success_by_turn: For each policy, the share that has succeeded by each turn from 1 to 15.
        turns: For each policy, the last turn of every conversation. A failure counts as 15.
        effort: For each policy, every conversation's questions plus `list_cost` times its lists.
            A failure counts as one list more.
        list_cost: That of the run. In the published protocol it is 1, so effort equals turns.
        users: A sentence on the simulated users' mistakes.
        settings: The environment's `questions`, and its users' rates of mistakes.
        diverged: Whether the agent's training reached NaN or infinity.
    """

    pairs: int
    figures: dict[str, dict[str, float]]
    success_by_turn: dict[str, np.ndarray]
    turns: dict[str, np.ndarray]
    effort: dict[str, np.ndarray]
    list_cost: float
    users: str
    settings: dict[str, Any]
    diverged: bool = False

    def turns_saved(self, against: str = "rule") -> Estimate:
        """How many turns fewer the agent takes, with a 95% interval over paired conversations."""
        return _saved(self.turns, against)

    def effort_saved(self, against: str = "rule") -> Estimate:
        """The same for the effort, in questions."""
        return _saved(self.effort, against)

    def summary(self) -> dict[str, Any]:
        """All figures as plain values, for JSON."""
        return {
            "pairs": self.pairs,
            **self.settings,
            **self.figures,
            "turns_saved": self.turns_saved()._asdict(),
            "diverged": self.diverged,
            "list_cost": self.list_cost,
            "effort_saved": self.effort_saved()._asdict(),
            "success_by_turn": self.success_by_turn,
        }

    def __repr__(self) -> str:
        rows = [
            [self._label(name), *(f"{self.figures[k][name]:.3f}" for k in HEADINGS)]
            for name in self.success_by_turn
        ]
        return format_table([["", *HEADINGS.values()], *rows])

    def _label(self, policy: str) -> str:
        return policy.replace("_", " ") + " (diverged)" * (self.diverged and policy == "agent")

    def plot(
        self, path: PathLike | None = None, *, ax: style.Place = None, width: style.Width = None
    ) -> Any:
        """Draw success by turn, and write it to `path` if there is one."""
        figure, [axes] = style.new_figure(ax=ax, width=width)
        turns = np.arange(1, rules.TURNS + 2)
        for index, (name, shares) in enumerate(self.success_by_turn.items()):
            axes.plot(turns, shares, ".-", color=style.color(index), label=self._label(name))
        axes.set(xlabel="turn", ylabel="share that has succeeded", xticks=turns, ylim=(0, 1))
        axes.set_title(f"{self.pairs:,} conversations\n{self.users.rstrip('.')}")
        axes.legend(frameon=False, loc="lower right")
        return style.save_figure(figure, path)


def describe_results(results: Results, split: str) -> str:
    """The result of `evaluate`, as text for a person."""
    interval = "{:.2f} ({:.2f} to {:.2f})".format
    return (
        f"{results.pairs:,} {split} pairs, K = {results.settings['questions']}. {results.users}\n"
        f"{results}\n"
        "The first three have the same shortlists. The last two prune, and have weaker ones.\n"
        f"The effort counts a question as 1, and a list as {results.list_cost:g}.\n"
        f"Against the rule, the agent saves an effort of {interval(*results.effort_saved())}, and "
        f"{interval(*results.turns_saved())} turns. These are 95% intervals."
    )


def _saved(costs: dict[str, np.ndarray], against: str) -> Estimate:
    if against not in costs:
        raise unknown("policy", against, costs)
    return mean_interval(costs[against] - costs["agent"])


def evaluate(
    run: Run,
    *,
    data: PathLike | None = None,
    split: Literal["test", "valid"] = "test",
    seed: int = 0,
    wrong_rate: float | None = None,
    unsure_rate: float | None = None,
    wrong_nos: int | None = None,
    need_rate: float | None = None,
) -> Results:
    """Play every pair of a split with the agent, and with four baselines.

    The untrained agent and the best simple rule get the agent's shortlists. The two published
    baselines, max entropy and abs greedy, prune items and have weaker shortlists of their own.

    Args:
        run: A run on Recommend-v0 or Recommend-v1. If it kept a best checkpoint, that one plays.
        data: A catalogue's folder, in place of the one that the run holds. For Recommend-v1, it
            may have changed since training.
        split: "test" or "valid". The valid pairs are those that training drew from.
        seed: Decides the openings and the mistakes, which are the same for every policy.
        wrong_rate: The share of wrong answers.
        unsure_rate: The share of answers that are "not sure".
        wrong_nos: The user wrongly says no to the first this many attributes that they want.
        need_rate: The share of their targets' attributes that users need. They say no to the rest.
            If none of the last four arguments is given, users err as in training. Otherwise, they
            make only the mistakes that are given.
    """
    env = with_users(env_of(run), wrong_rate, unsure_rate, wrong_nos, need_rate)
    seed = checked_seed(seed)
    if split not in ("test", "valid"):
        raise unknown("split", split, ("test", "valid"))
    env = env if data is None else on_catalogue(env, env.catalogue(data))
    run, standing = chosen(run)
    if holds_users_code((run.agent, run.policy, env)):
        jax.clear_caches()  # the code may have been edited since the last call
    entropy, plain = (as_protocol(env, Recommend, ranking=x) for x in ("entropy", "plain"))
    players = {
        "agent": (run.policy, env),
        "rule": (best_rule(env), env),
        "untrained": (_untrained(run.agent, env, np.uint32(run.seed)), env),
        "max_entropy": (MaxEntropy(entropy.spec), entropy),
        "abs_greedy": (AbsGreedy(plain.spec), plain),
    }
    results = compare(players, getattr(env.world, f"{split}_pairs"), seed)
    return dataclasses.replace(results, diverged=standing.state == "diverged")


@jax.jit
def _untrained(agent: oc.Agent, env: Simulator, seed: jax.Array) -> Policy:
    return agent.policy(oc.init(agent, env, jax.random.key(seed), steps=1).agent)


def compare(players: dict[str, tuple[Policy, Simulator]], pairs: np.ndarray, seed: int) -> Results:
    """Play `pairs` with each policy in its environment."""
    first = next(iter(players.values()))[1]
    world, device = first.world, jax.device_put(0).device
    with ThreadPoolExecutor(len(players)) as threads:  # one program hardly uses a second core
        pending = {}
        for name, player in players.items():
            # JAX's context managers, such as `default_device`, apply to this thread alone, so the
            # program is compiled here and only run in another.
            arguments = jax.device_put((*player, pairs, np.uint32(seed)), device)
            play = _play.lower(*arguments).compile()
            pending[name] = threads.submit(lambda f, x: jax.device_get(f(*x)), play, arguments)
    plays = np.bincount(world.user_items[:, 1], minlength=len(world.item_vectors))
    in_tail = (plays[pairs[:, 1:]] <= np.quantile(plays, 1 - _HEAD_SHARE)).all(1)
    figures: dict[str, dict[str, float]] = {name: {} for name in HEADINGS}
    curves, last_turns, effort = {}, {}, {}
    list_cost = getattr(first, "list_cost", 1.0)
    for name, future in pending.items():
        results, shown = future.result()
        found, turns = results["success"] > 0, results["turns"]
        last_turns[name] = turns
        effort[name] = turns + (list_cost - 1) * (results["lists"] + ~found)
        curves[name] = np.array([(found & (turns <= t)).mean() for t in range(1, rules.TURNS + 2)])
        tail = found[in_tail].mean() if in_tail.any() else np.nan
        means = (x.mean() for x in (turns, results["items"], effort[name], results["hdcg"], shown))
        row = *curves[name][4::5], *means, tail
        for metric, value in zip(figures, row, strict=True):
            figures[metric][name] = float(value)
    users = _describe_users(first)
    settings = {name: getattr(first, name) for name in ("questions", *TRUTHFUL)}
    return Results(len(pairs), figures, curves, last_turns, effort, list_cost, users, settings)


def _describe_users(env: Simulator) -> str:
    faults = {
        f"{100 * env.wrong_rate:g}% of answers wrong": env.wrong_rate,
        f"{100 * env.unsure_rate:g}% not sure": env.unsure_rate,
        f'{env.wrong_nos} wrong "no"': env.wrong_nos,
        f"no to the {100 - 100 * env.need_rate:g}% that they do not need": env.need_rate < 1,
    }
    return f"Simulated users: {', '.join(text for text, x in faults.items() if x) or 'truthful'}."


@jax.jit
def _play(policy: Policy, env: Simulator, pairs: jax.Array, seed: jax.Array) -> Any:
    """Each pair's metrics, and which items were ever shown.

    Conversations differ in length, so each one that ends is replaced at once by the next pair.
    """
    count, (opening_key, coin_key) = len(pairs), draws.split(jax.random.key(seed), 2)
    mistake_keys = draws.split(draws.split_at(coin_key, jnp.int32(0)), count)
    shares = draws.uniform(opening_key, (count,))
    openings = jax.lax.map(lambda x: env.opening(*x), (pairs, shares))

    def arrive(index: jax.Array) -> Any:
        index = jnp.minimum(index, count - 1)
        return jax.vmap(env.arrive)(pairs[index], openings[index])

    def metrics(state: Visit) -> dict[str, jax.Array]:
        listed = state.dialogue.rejected.reshape(rules.TURNS, -1) >= 0
        return env.metrics(state) | {"items": listed.sum(), "lists": listed.any(1).sum()}

    def turn(carry: Any) -> Any:
        time, index, state, results, shown = carry
        state, obs = jax.vmap(env.look)(state)
        if isinstance(policy, MaxEntropy):
            action, _ = policy.sample_batch(jax.random.fold_in(coin_key, time), obs, None)
        else:
            action = policy.act_batch(obs, None)
        move = jax.vmap(env.move)(state.outlook, action)
        items = jnp.where(
            (index < count)[:, None], jax.vmap(rules.shown_items)(state.dialogue, move), -1
        )
        shown = shown.at[items].set(True, mode="drop", wrap_negative_indices=False)
        state, _, ended = jax.vmap(env.respond)(state, move, mistake_keys[index % count])
        results = {
            name: results[name].at[jnp.where(ended, index, count)].set(value, mode="drop")
            for name, value in jax.vmap(metrics)(state).items()
        }
        index = jnp.where(ended, index.max() + jnp.cumsum(ended), index)
        state = jax.tree.map(lambda *x: jax.vmap(jnp.where)(ended, *x), arrive(index), state)
        return time + 1, index, state, results, shown

    index = jnp.arange(_BATCH, dtype=jnp.int32)
    state = arrive(index)
    results = jax.tree.map(lambda x: jnp.zeros(count, x.dtype), jax.vmap(metrics)(state))
    start = (0, index, state, results, jnp.zeros(len(env.world.item_vectors), bool))
    return jax.lax.while_loop(lambda carry: carry[1].min() < count, turn, start)[3:]
