"""What the alignment tests share: sample tasks, and access to a profile's files."""

import contextlib
import json
import math
import sqlite3
from pathlib import Path

import numpy as np
from person import HEADS

from openclaw_jax.alignment import AlignmentEngine, hook, terms
from openclaw_jax.alignment.terms import SIZES, Lesson

SAMPLE = Path(__file__).parent.parent / "samples" / "alignment-v1"
GOOD, BAD = ({"user_feedback": {"rating": rating}} for rating in (5, 1))
ACTION = dict(zip(HEADS, ["codex", "high", "brief", False], strict=True))


def store(engine):
    return Path(engine.get_training_progress()["files"]["store"])


def query(engine, text):
    with contextlib.closing(sqlite3.connect(store(engine))) as connection:
        return connection.execute(text).fetchall()


# A model counts what was advised, so two profiles' models are equal only if all advice is pinned.
PINNED = "".join(f"\npin.{head} = {json.dumps(option)}" for head, option in ACTION.items())


def model(engine):
    return query(engine, "SELECT arrays FROM models WHERE name = 'current'")


def configure(engine, text):
    store(engine).with_name("settings.toml").write_text(text)


def do(engine, result, context=None):
    decision = engine.on_task_start(context)["decision_id"]
    return engine.on_task_complete(context, result | {"decision_id": decision})


def random_state(generator):
    stack = generator.random(8) < 0.2
    return terms.state_vector(generator.integers(4), stack, generator.integers(3), 12.0, 0.5)


def lessons(count, facts_of):
    generator = np.random.default_rng(0)
    for _ in range(count):
        action = generator.integers(SIZES)
        facts, chosen = facts_of(generator, action), terms.one_hot(action, SIZES)
        yield Lesson(random_state(generator), chosen, facts, 0.5, math.nan, np.zeros(11))


EDIT = {"tool": "edit", "path": "cart.rs"}
COMMIT = {"tool": "exec", "command": "git add -A && git commit -m 'a; b'", "exit_code": 0}


class Chat:
    def __init__(self, home):
        self.home, self.folder = home, home / "shop"
        (self.folder / ".git").mkdir(parents=True)
        (self.folder / "Cargo.toml").touch()
        self.engine = AlignmentEngine(home, 0)

    def send(self, event, conversation="one", **message):
        message |= {
            "event": event,
            "conversation": conversation,
            "folder": str(self.folder / "src"),
        }
        return hook.Hook(self.home, "default").answer(message, 0)

    def turn(self, request, *calls, approvals=(), feedback=None, conversation="one"):
        answer = self.send("turn_start", conversation, request=request)
        if feedback:
            answer["feedback"] = self.send("alignment_feedback", conversation, fields=feedback)
        self.send("turn_end", conversation, calls=list(calls), approvals=list(approvals), seconds=2)
        return answer


def run(command, **more):
    return {"tool": "exec", "command": command, "ran": True, **more}
