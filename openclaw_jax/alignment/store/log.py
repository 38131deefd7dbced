"""What a profile's store holds, read and written inside one transaction."""

import functools
import json
import sqlite3
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.projects import is_same
from openclaw_jax.alignment.redaction import redacted
from openclaw_jax.alignment.reward import Scorer
from openclaw_jax.alignment.store.database import Damaged, now
from openclaw_jax.alignment.store.stored_json import OWN, is_well_formed
from openclaw_jax.alignment.terms import HEADS, Action, Task
from openclaw_jax.core.errors import InputError

_ACTIONS, _LISTS = ("advice", "correction", "once", "action"), ("state", "technologies", "words")
_JSON = (*_ACTIONS, *_LISTS, "chances", "facts", "signals")
_MOST_COMPLAINTS = 200  # more cannot matter, since the reward's weights reach their limits sooner
_SELECT = """
    SELECT d.number, id, d.time, context_key, state, technologies, note, project, advice, chances,
        probability, rating, accepted, approved, correction, once, words, complained_at,
        o.number AS outcome, action, workflow, facts, signals, reward
    FROM {}"""
_ALL = _SELECT.format("decisions d LEFT JOIN outcomes o ON decision = d.number")
_FINISHED = _SELECT.format("outcomes o CROSS JOIN decisions d ON decision = d.number")
_APPROVALS = """
    SELECT CASE
        WHEN json_extract(state, '$[3]') THEN NULL
        WHEN approved = 0 THEN 0
        WHEN accepted = 0 THEN NULL
        WHEN approved THEN 1
        WHEN rating OR facts GLOB '*"rating"*' OR facts GLOB '*"accepted"*'
            OR facts GLOB '*"revisions"*' THEN NULL
        WHEN json_extract(facts, '$.committed') THEN 1
        WHEN json_extract(action, '$.confirmation_needed') = 0 AND ifnull(once, '{}') = '{}' THEN 1
    END
    FROM outcomes o CROSS JOIN decisions d ON decision = d.number ORDER BY o.number DESC LIMIT ?"""


class Log:
    """Queries on an open transaction."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.connection, self._run, self._path = connection, connection.execute, path

    def note(self, name: str) -> Any:
        """The JSON value of this name in the table `notes`, or None."""
        row = self._run("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return row and self.decode(name, row[0])

    def set_note(self, name: str, value: Any) -> None:
        """Store a JSON value in the table `notes`."""
        self._run("REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def git_preferences(self, project: str | None) -> Any:
        """What git history showed in a project or, with None, in the one analysed last."""
        if project is None:
            return self.note("preferences")
        analyzed = (self.note("analyzed") or {}).items()
        return next((found for name, found in analyzed if is_same(name, project)), None)

    def scorer(self) -> Scorer:
        """The reward's weights, the number of tasks, and recent performance."""
        note = self.note("scorer")
        return Scorer(**note | {"weights": np.array(note["weights"])}) if note else Scorer.create()

    def set_scorer(self, scorer: Scorer) -> None:
        """Store the scorer."""
        self.set_note("scorer", {k: np.asarray(x).tolist() for k, x in scorer._asdict().items()})

    def model_label(self, name: str) -> tuple[str, int] | None:
        """The recipe and the checksum of a stored model, which together identify it."""
        row = self._run("SELECT recipe, crc32 FROM models WHERE name = ?", (name,)).fetchone()
        return row and tuple(row)

    def is_intact(self, name: str) -> bool:
        """Whether a stored model passes its checksum."""
        query = "SELECT crc32, arrays FROM models WHERE name = ?"
        crc, arrays = self._run(query, (name,)).fetchone()
        return isinstance(arrays, bytes) and zlib.crc32(arrays) == crc

    def model(self, name: str) -> Model:
        """A stored model."""
        if not self.is_intact(name):
            raise Damaged(self._path, f"its {name} model fails the checksum")
        [arrays] = self._run("SELECT arrays FROM models WHERE name = ?", (name,)).fetchone()
        return dict(safetensors.numpy.load(arrays))

    def set_model(self, name: str, recipe: str, model: Model) -> tuple[str, int]:
        """Store a model, and return its label."""
        arrays = safetensors.numpy.save({k: np.asarray(x, order="C") for k, x in model.items()})
        crc = zlib.crc32(arrays)
        self._run(
            "INSERT INTO models VALUES (:name, :recipe, :crc, :arrays) "
            "ON CONFLICT (name) DO UPDATE SET recipe = :recipe, crc32 = :crc, arrays = :arrays",
            {"name": name, "recipe": recipe, "crc": crc, "arrays": arrays},
        )
        return recipe, crc

    def drop_model(self, name: str) -> None:
        """Delete a stored model, if there is one."""
        self._run("DELETE FROM models WHERE name = ?", (name,))

    def add_decision(self, keys: tuple[str, str], **columns: Any) -> str:
        """Store an open decision with its `(context_key, exact_key)`, and return its id."""
        name = uuid.uuid4().hex[:16]
        self._insert(
            "decisions", id=name, open=1, context_key=keys[0], exact_key=keys[1], **columns
        )
        return name

    def set_advice(self, task: Task, advice: Action, chances: Any, probability: float) -> None:
        """Store what was drawn for a decision, and from which distribution."""
        self._run(
            "UPDATE decisions SET advice = ?, chances = ?, probability = ? WHERE number = ?",
            (_encoded("advice", advice), json.dumps(chances), float(probability), task.number),
        )

    def add_outcome(self, task: Task, result_key: str) -> None:
        """Store a task's outcome, and close its decision."""
        columns = {name: getattr(task, name) for name in Task._fields[-5:]}
        self._insert("outcomes", decision=task.number, result_key=result_key, **columns)
        self._run("UPDATE decisions SET open = 0 WHERE number = ?", (task.number,))
        self._count(task, 1)

    def revise(self, old: Task, new: Task) -> None:
        """Store new feedback or a new note, and the reward that follows from it."""
        columns = ["rating", "accepted", "approved", "correction", "once", "words", "note"]
        columns += ["complained_at", "state"]
        self._run(
            f"UPDATE decisions SET {' = ?, '.join(columns)} = ? WHERE number = ?",
            (*(_encoded(name, getattr(new, name)) for name in columns), new.number),
        )
        if new.outcome is not None:
            self._run(
                "UPDATE outcomes SET facts = ?, signals = ?, reward = ? WHERE number = ?",
                (json.dumps(new.facts), json.dumps(new.signals), new.reward, new.outcome),
            )
            self._count(old, -1)
            self._count(new, 1)

    def set_before(self, task: Task, before: dict[str, Any] | None) -> None:
        """Keep how a task was before its latest feedback, so that this can be undone."""
        text = before and json.dumps(before)
        self._run("UPDATE decisions SET before = ? WHERE number = ?", (text, task.number))

    def before(self, task: Task) -> dict[str, Any] | None:
        """How a task was before its latest feedback, or None if it has none that can be undone."""
        query = "SELECT before FROM decisions WHERE number = ?"
        [text] = self._run(query, (task.number,)).fetchone()
        return text and self.decode("before", text)

    def last_feedback(self, project: str | None) -> Task | None:
        """The task with the latest feedback that can be undone."""
        row = self._run(
            "SELECT id FROM decisions WHERE before IS NOT NULL AND "
            f"{self._not_elsewhere(project)} ORDER BY json_extract(before, '$.at') DESC LIMIT 1"
        ).fetchone()
        return row and self.task(row[0])

    def delete(self, task: Task) -> None:
        """Remove a decision and its outcome."""
        self._run("DELETE FROM decisions WHERE number = ?", (task.number,))
        if task.outcome is not None:
            self._run("DELETE FROM outcomes WHERE number = ?", (task.outcome,))
            self._count(task, -1)

    def find(self, decision_id: str) -> Task | None:
        """The task with this id, if there is one."""
        return next(iter(self._tasks(f"{_ALL} WHERE id = ?", decision_id)), None)

    def task(self, decision_id: str, project: str | None = None) -> Task:
        """The task with this id. With a project, one that belongs to another is refused."""
        if (task := self.find(decision_id)) is None:
            raise InputError(
                f"decision_id {decision_id!r} is unknown in {self._path}. Use the id that came "
                "with the advice, in the same profile."
            )
        if task.project and project is not None and not is_same(task.project, project):
            raise InputError(f"The task {task.id} belongs to another project.")
        return task

    def open_task(
        self, column: Literal["exact_key", "context_key"], key: str, project: str | None
    ) -> Task | None:
        """The latest open decision with exactly this context, or with one that means the same."""
        condition = f"{column} = ? AND open = 1 AND {self._not_elsewhere(project)}"
        query = f"{_ALL} WHERE {condition} ORDER BY d.number DESC LIMIT 1"
        return next(iter(self._tasks(query, key)), None)

    def repeated(self, result_key: str, project: str | None) -> Task | None:
        """The latest task that was completed with this very context and result."""
        condition = f"result_key = ? AND {self._not_elsewhere(project)}"
        query = f"{_FINISHED} WHERE {condition} ORDER BY o.number DESC LIMIT 1"
        return next(iter(self._tasks(query, result_key)), None)

    def finished(self, newest: int | None = None, after: int = 0) -> list[Task]:
        """Completed tasks, oldest first: up to the `newest` of those after outcome `after`."""
        query = f"{_FINISHED} WHERE o.number > ? ORDER BY o.number DESC LIMIT ?"
        return self._tasks(query, after, -1 if newest is None else newest)[::-1]

    def finished_in(self, project: str | None, newest: int) -> list[Task]:
        """The newest completed tasks of a project or, with None, of all; the oldest first."""
        query = f"{_FINISHED} WHERE {self._within(project)} ORDER BY o.number DESC LIMIT ?"
        return self._tasks(query, newest)[::-1]

    def oldest_after(self, after: int, until: int, count: int) -> list[Task]:
        """The first `count` completed tasks after outcome `after`, up to outcome `until`."""
        query = f"{_FINISHED} WHERE o.number > ? AND o.number <= ? ORDER BY o.number LIMIT ?"
        return self._tasks(query, after, until, count)

    def outcome_before(self, newest: int) -> int:
        """The number of the last outcome before the `newest` ones; 0 if there is none."""
        query = "SELECT number FROM outcomes ORDER BY number DESC LIMIT 1 OFFSET ?"
        return (self._run(query, (newest,)).fetchone() or [0])[0]

    def corrected(self, newest: int) -> list[Task]:
        """The newest completed tasks that have a correction, the oldest first."""
        query = f"{_ALL} WHERE correction != '{{}}' AND NOT open ORDER BY d.number DESC LIMIT ?"
        return self._tasks(query, newest)[::-1]

    def latest(self, project: str | None) -> Task | None:
        """The newest task, open or not."""
        query = f"{_ALL} WHERE {self._within(project)} ORDER BY d.number DESC LIMIT 1"
        return next(iter(self._tasks(query)), None)

    def open_after(self, number: int) -> list[Task]:
        """The newest 20 open decisions after the one with this number."""
        query = f"{_ALL} WHERE d.number > ? AND open ORDER BY d.number DESC LIMIT 20"
        return self._tasks(query, number)

    def approvals(self, newest: int) -> list[bool]:
        """Whether each of the newest ordinary tasks was let through, the oldest first.

        A commit, or work that was done unasked, counts if the person gave no verdict on it. The
        list is empty if they have said in words whether to ask, and have denied nothing since.
        """
        said = self._run(
            "SELECT approved IS NOT 0 OR NOT json_extract(correction, '$.confirmation_needed') "
            "FROM decisions WHERE correction != '{}' AND correction LIKE '%\"confirmation_needed%' "
            "ORDER BY number DESC LIMIT 1"
        ).fetchone()
        rows = self._run(_APPROVALS, (0 if said and said[0] else newest,)).fetchall()
        return [bool(answer) for (answer,) in reversed(rows) if answer is not None]

    def complaints(self) -> list[int]:
        """The `complained_at` values of completed tasks, in ascending order."""
        query = (
            "SELECT complained_at FROM decisions WHERE complained_at >= 0 AND NOT open "
            "ORDER BY 1 LIMIT ?"
        )
        return [row[0] for row in self._run(query, (_MOST_COMPLAINTS,))]

    def count_finished(self, after: int) -> int:
        """How many tasks were completed after the outcome with this number."""
        return self._run("SELECT count(*) FROM outcomes WHERE number > ?", (after,)).fetchone()[0]

    def search(self, words: list[str], newest: int, project: str | None) -> list[Task]:
        """The newest tasks whose note or feedback holds all the words, in any letter case."""

        def matches(note: str | None, said: str | None) -> bool:
            texts = [note or "", *self.decode("words", said or "[]")]
            return holds_words(texts) and holds_words(map(redacted, texts))

        def holds_words(texts: Iterable[str]) -> bool:
            text = " ".join(texts).casefold()
            return all(word.casefold() in text for word in words)

        self.connection.create_function("matches", 2, matches)
        condition = f"{self._within(project)} AND matches(note, words)"
        return self._tasks(f"{_ALL} WHERE {condition} ORDER BY d.number DESC LIMIT ?", newest)

    def _within(self, project: str | None) -> str:
        """The condition that keeps a query of decisions to a project, unless that is None."""
        is_within = functools.cache(lambda stored: project is None or is_same(stored, project))
        self.connection.create_function("is_within", 1, is_within)
        return "is_within(project)"

    def _not_elsewhere(self, project: str | None) -> str:
        """Like `_within`, but tasks without a known project count too."""
        return f"(ifnull(project, '') = '' OR {self._within(project)})"

    def last_decision(self) -> int:
        """The number of the latest decision; 0 before the first."""
        return self._run("SELECT max(number) FROM decisions").fetchone()[0] or 0

    def open_count(self) -> int:
        """How many decisions wait for a result."""
        return self._run("SELECT count(*) FROM decisions WHERE open = 1").fetchone()[0]

    def mean_reward(self, task_type: str, kind: str, name: str | None) -> float | None:
        """The mean past reward of a task type with this "agent" or "workflow"."""
        query = "SELECT reward / tasks FROM totals WHERE (task_type, kind, name) = (?, ?, ?)"
        row = self._run(query, (task_type, kind, name)).fetchone()
        return row and row[0]

    def usage(self) -> dict[str, int]:
        """How many tasks each assistant did."""
        query = "SELECT name, sum(tasks) FROM totals WHERE kind = 'agent' GROUP BY name"
        return {name: count for name, count in self._run(query)}

    def _count(self, task: Task, sign: int) -> None:
        for kind, name in (("agent", task.action.get("agent")), ("workflow", task.workflow)):
            if name is not None:
                self._run(
                    "INSERT INTO totals VALUES (?, ?, ?, ?, ?) ON CONFLICT (task_type, kind, name) "
                    "DO UPDATE SET reward = reward + excluded.reward, "
                    "tasks = tasks + excluded.tasks",
                    (task.task_type, kind, name, sign * task.reward, sign),
                )
        if sign < 0:
            self._run("DELETE FROM totals WHERE tasks = 0")

    def _insert(self, table: str, **columns: Any) -> None:
        values = {name: _encoded(name, x) for name, x in columns.items()} | {"time": now()}
        marks = ", ".join("?" * len(values))
        self._run(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", [*values.values()])

    def _tasks(self, query: str, *values: Any) -> list[Task]:
        return [self._task(dict(row)) for row in self._run(query, values)]

    def _task(self, row: dict[str, Any]) -> Task:
        for name in _JSON:
            row[name] = self.decode(name, row[name] or ("[]" if name in _LISTS else "{}"))
        for name in _ACTIONS:
            row[name] = {head.removeprefix(OWN): option for head, option in row[name].items()}
        row |= {x: bool(row[x]) for x in ("accepted", "approved") if row[x] is not None}
        return Task(**row)

    def decode(self, name: str, text: str) -> Any:
        """The JSON of a column or a note, if it is well formed."""
        try:
            value = json.loads(text)
            if is_well_formed(name, value):
                return value
        except (ValueError, RecursionError, TypeError):
            pass
        raise Damaged(self._path, f"an entry of {name} is not as it was written")


def _encoded(column: str, value: Any) -> Any:
    if column in _ACTIONS:
        value = {head if head in HEADS else OWN + head: x for head, x in value.items()}
    return json.dumps(value) if column in _JSON else value
