"""Workflow alignment on simulated users: scores beside peers, intervals' coverage, and latency."""

import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import peers
import tyro
from speed import header, row
from workers import alignment_users, indifferent_users, silent_users

from openclaw_jax.alignment import AlignmentEngine, reward, terms
from openclaw_jax.alignment.learners.adviser import Adviser
from openclaw_jax.alignment.learners.bayesian import Bayesian
from openclaw_jax.alignment.reports import comparison
from openclaw_jax.alignment.settings import ProfileSettings, Rules
from openclaw_jax.alignment.simulation import scoring as simulation
from openclaw_jax.alignment.simulation import users
from openclaw_jax.alignment.simulation.env import Alignment
from openclaw_jax.alignment.store.location import engine_command
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.terms import Task
from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError

Table = dict[str, np.ndarray]


def tabulate(family: users.Family, count: int, seed: int, tasks: int = 200) -> Table:
    """The outcome that each of the 54 actions would have, in each task of each user."""
    env = Alignment(family=family, users=count, user_seed=seed, max_steps=tasks)

    def signals(user: users.User, key: jax.Array, satisfied: jax.Array) -> tuple[Any, jax.Array]:
        facts = users.draw_facts(key, user, family, satisfied)
        return jnp.stack(facts), reward.signals(facts, (0.5, 0.6))

    def one(index: jax.Array) -> dict[str, jax.Array]:
        keys = simulation.episode_keys(env, index, seed)
        state, levels = env.reset_to_user(index, keys[0]), jnp.linspace(0, 1, 21)
        each = jax.vmap(functools.partial(signals, state.user), (None, 0))

        def task(key: jax.Array) -> dict[str, jax.Array]:
            task_key, facts_key = draws.split(key, 2)
            obs = users.draw_state(task_key, state.user, 0.5)
            satisfaction = env.satisfaction(state.replace(task=obs)).ravel()
            facts, values = each(facts_key, satisfaction)
            earned = state.scorer.reward(values)
            return {"states": obs, "satisfaction": satisfaction, "facts": facts, "reward": earned}

        table = jax.vmap(task)(keys[1:])
        samples = jax.vmap(each, (0, None))(draws.split(keys[0], 2000), levels)[1]
        expected = reward.steady_reward(samples).mean(0)
        return table | {"expected": jnp.interp(table["satisfaction"], levels, expected)}

    table = jax.jit(lambda indices: jax.lax.map(one, indices))(np.arange(count))
    return jax.device_get(table) | {"names": np.array(terms.Facts._fields)}


def engine(home: str, settings: str, user: int) -> alignment_users.Learner:
    Path(home, str(user)).mkdir(parents=True)
    Path(home, str(user), "settings.toml").write_text(settings)
    made = AlignmentEngine(home, user, profile=str(user))
    return made.on_task_start, lambda *told: made.on_task_complete(*told[:2])


def scores(count: int = 96, with_peers: bool = True) -> None:
    """Each learner on the same "habits" users. Vowpal Wabbit is first tuned on "graded" ones."""
    reporting = tabulate("habits", count, 0)
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/tuning.npz", f"{folder}/reporting.npz"]
        np.savez(files[0], **tabulate("graded", 16, 100))
        np.savez(files[1], **reporting)
        results = {}
        if with_peers:
            results = json.loads(subprocess.check_output(peers.command("bandits", *files)))
        faster = "learner = 'actor_critic'\nactor_critic.learning_rate = 0.5"
        ours = {"Our actor-critic, rate 0.5": faster} if with_peers else {}
        for name, settings in (ours | {"Our default": ""}).items():
            new = functools.partial(engine, tempfile.mkdtemp(dir=folder), settings)
            results[name] = alignment_users.scores(reporting, new)
    header("Learner", "Tasks 1–50", "Tasks 151–200")
    for name, spans in results.items():
        row(name, *(f"{np.mean(x):.2f} ± {np.std(x) / np.sqrt(count - 1):.2f}" for x in spans))


def logged(table: Table, user: int, exploration: float | None) -> tuple[Adviser, list[Task]]:
    """The model and the log that the engine would have, without its store."""
    learner = Bayesian() if exploration is None else Bayesian(exploration=exploration)
    rules, generator, tasks = Rules(ProfileSettings()), np.random.default_rng(user), []
    adviser = Adviser(rules, "bayesian", learner, True, learner.init())
    for number, state in enumerate(table["states"][user]):
        fields = dict.fromkeys(Task._fields) | {"state": state, "technologies": []}
        chances = adviser.chances(Task(**fields))
        index = np.ravel_multi_index(
            terms.pick(chances, generator.random(4), rules.sizes), rules.sizes
        )
        facts = terms.Facts(*table["facts"][user, number, index])
        action = alignment_users.ACTIONS[index]
        fields |= {"advice": action, "action": action}
        fields |= {"chances": json.loads(json.dumps(rules.by_option(chances))), "correction": {}}
        fields["signals"] = dict(enumerate(reward.signals(facts, (0.5, 0.6))))
        tasks.append(Task(**fields | {"facts": facts._asdict()}))
        adviser = adviser.taught(tasks[-1:])
    return adviser, tasks


def coverage(count: int = 100, tasks: int = 200) -> None:
    """How often the 95% interval of `compare` holds the simulator's true difference."""
    table, marks = tabulate("habits", count, 0, tasks), terms.one_hot(users.ACTIONS, terms.SIZES)
    choices = [{"agent": name} for name in terms.OPTIONS["agent"]] + alignment_users.ACTIONS[1::26]
    header("Exploration", "Comparisons", "Refused", "Covered", "Median half-width")
    for exploration in (None, 0.2):
        covered, widths = [], []
        for user in range(count):
            adviser, log = logged(table, user, exploration)
            for fixed in choices:
                try:
                    low, high = comparison.compare(adviser, log, fixed)["interval"]
                except InputError:
                    continue
                sides = np.array([comparison.both_sides(adviser, task, fixed) for task in log])
                joint = np.where(marks > 0, sides[:, :, None], 1).prod(-1)
                truth = ((joint[:, 0] - joint[:, 1]) * table["expected"][user]).sum(1).mean()
                covered.append(low <= truth <= high)
                widths.append((high - low) / 2)
        asked = count * len(choices)
        shares = f"{1 - len(covered) / asked:.0%}", f"{np.mean(covered):.1%}"
        row(exploration or "default", asked, *shares, f"{np.median(widths):.3f}")


def findings(count: int = 200, tasks: int = 50) -> None:
    """How often the report names a favourite assistant, for users with and without one."""
    header("Points for codex", "Other likings", "Codex overall", "Any assistant", "Anything")
    for points, others in ((0, False), (0, True), (1, True), (2, True)):
        counts = np.zeros(3)
        for seed in range(count):
            with tempfile.TemporaryDirectory() as home, AlignmentEngine(home, seed) as made:
                options = {"other_likings": others, "tasks": tasks}
                text = " ".join(indifferent_users.findings_after(made, seed, points, **options))
            named = any(f"prefer {name}" in text for name in terms.OPTIONS["agent"])
            counts += "mostly prefer codex" in text, named, "prefer " in text
        row(points, "Yes" if others else "No", *(f"{x:.1%}" for x in counts / count))


def silent(count: int = 24, tasks: int = 60) -> None:
    """How often people are asked who only approve, deny, commit and revert."""
    header("Objects to", "Asked in tasks 1–10", "Asked later", "Unwanted tasks that went ahead")
    for share in (0, 0.05, 0.2, 0.5):
        objects = np.array([silent_users.objections(x, share, tasks) for x in range(count)])
        objects, asked = objects[: count if share else 4], []
        for seed, own in enumerate(objects):
            with tempfile.TemporaryDirectory() as home:
                Path(home, "default").mkdir()
                Path(home, "default/settings.toml").write_text("embeddings = 'none'")
                asked.append(silent_users.asked(home, seed, own.tolist()))
        early, late = (x.mean() for x in np.split(np.array(asked), [10], 1))
        missed = f"{(objects & ~np.array(asked)).sum()} of {objects.sum()}"
        row(f"{share:.0%}", f"{early:.0%}", f"{late:.0%}", missed)


def hooks(rounds: int = 40) -> None:
    """Time the whole command that Claude Code's hooks run. Run nothing else meanwhile."""
    lines = Path(__file__).with_name("messages").joinpath("held_out.tsv").read_text("utf-8")
    prompts, times = [x.split("\t")[1] for x in lines.splitlines()], dict[str, list[float]]()
    call = {"tool_name": "Bash", "tool_input": {"command": "git commit -am x"}, "tool_use_id": "1"}
    with tempfile.TemporaryDirectory() as home:
        command = [*engine_command(Path(home, "default"), "hook"), "--for", "claude-code"]

        def send(event: str, **fields: Any) -> None:
            payload = {"session_id": "1", "cwd": home, "hook_event_name": event} | fields
            began = time.perf_counter()
            subprocess.check_output(command, input=json.dumps(payload).encode())
            times.setdefault(event, []).append(1000 * (time.perf_counter() - began))

        send("SessionStart")
        time.sleep(15)  # while the resident process loads the model
        for prompt in prompts[:: len(prompts) // rounds]:
            send("UserPromptSubmit", prompt=prompt)
            for event in ("PreToolUse", "PostToolUse", "Stop"):
                send(event, **call)
    header("Event", "Median, ms", "Slowest")
    for event, own in times.items():
        row(event, f"{np.median(own):.0f}", f"{max(own):.0f}")


def latency(tasks: int = 100_000) -> None:
    """Time each call on a new store and on one with `tasks` tasks. Run nothing else meanwhile."""
    table = tabulate("habits", 1, 0, 1000)
    contexts = list(map(alignment_users.context_of, table["states"][0]))
    results = [alignment_users.result_of(table["names"], facts[0]) for facts in table["facts"][0]]
    with tempfile.TemporaryDirectory(dir=".") as home:
        engines = {name: AlignmentEngine(home, 0, profile=name) for name in ("new", "full")}
        engines["full"].on_task_start(contexts[0])
        engines["full"].on_task_complete(contexts[0], results[0])
        with Profile(home, "full").log() as log:  # copies of that task, in one transaction
            [task] = log.finished()
            drawn = {
                name: getattr(task, name) for name in ("state", "advice", "chances", "probability")
            }
            for number in map(str, range(tasks)):
                copy = log.task(log.add_decision((number, number), **drawn))
                log.add_outcome(task._replace(number=copy.number), number)
            Profile(home, "full").rebuild(log)
        times: dict[tuple[str, str], list[float]] = {}

        def timed(call: str, name: str, work: Any, *arguments: Any, **options: Any) -> Any:
            began, answer = time.perf_counter(), work(*arguments, **options)
            times.setdefault((call, name), []).append(1000 * (time.perf_counter() - began))
            return answer

        for number, (context, result) in enumerate(zip(contexts, results, strict=True)):
            for name, made in engines.items():
                advice = timed("Recommendation", name, made.on_task_start, context)
                timed("Completion", name, made.on_task_complete, context, result)
                if number % 100 == 99:
                    latest = advice["decision_id"]
                    timed("Later feedback", name, made.record_feedback, latest, rating=4)
                    first = made.find_tasks(limit=90)[-1]["decision_id"]
                    timed("Feedback, 90 tasks later", name, made.record_feedback, first, rating=2)
                    timed("Forgetting that task", name, made.forget, first)
                    command = [sys.executable, "-m", "openclaw_jax", "align", "recommend", "{}"]
                    command += ["--home", home, "--profile", name]
                    timed("`align recommend`", name, subprocess.check_output, command)
    header("Median (99th percentile), ms", "Up to 1,000 tasks", f"After {tasks:,}")
    for call in dict.fromkeys(call for call, _ in times):
        spans = (np.percentile(times[call, name], [50, 99]) for name in engines)
        row(call, *(f"{median:,.1f} ({high:,.1f})" for median, high in spans))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {f.__name__: f for f in (scores, coverage, findings, silent, hooks, latency)}
    )
