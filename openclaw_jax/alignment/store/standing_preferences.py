"""Standing preferences: habits in the person's own words, which come with the advice."""

import uuid
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from openclaw_jax.alignment.projects import covers, spelled_out
from openclaw_jax.alignment.records import MAX_PROJECT, MAX_WORDS, Input, choice, storable
from openclaw_jax.alignment.redaction import redacted
from openclaw_jax.alignment.store.database import now
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.store.rivalry import is_repeated, is_replaced
from openclaw_jax.alignment.technologies import technologies
from openclaw_jax.alignment.terms import TASK_TYPES
from openclaw_jax.core.errors import InputError

MAX_PREFERENCES = 100
SCOPES = ("project", "technology", "task_type")
Preference = dict[str, Any]  # `id`, `time`, `text`, and each of `SCOPES` or None


def _some_text(text: str) -> str:
    if not text.strip():
        raise ValueError("should hold some words")
    return text.strip()


def _habit(text: str) -> str:
    return storable(_some_text(text), MAX_WORDS)[:MAX_WORDS]


def _project(text: str) -> str:
    return spelled_out(_some_text(text))


def _one_technology(text: str) -> str:
    if len(names := technologies([redacted(text)])) != 1:
        raise ValueError("should name one technology, such as rust")
    return names[0]


class PreferenceInput(Input):
    """A preference's text, and where it applies. All the scopes that it names must hold."""

    text: Annotated[str, Field(max_length=MAX_WORDS), AfterValidator(_habit)]
    project: Annotated[str, Field(max_length=MAX_PROJECT), AfterValidator(_project)] | None = None
    technology: Annotated[str, Field(max_length=100), AfterValidator(_one_technology)] | None = None
    task_type: Annotated[str, choice(*TASK_TYPES)] | None = None


def listed(log: Log, folder: str | None = None) -> list[Preference]:
    """The preferences that hold in a folder or project or, with None, all; the oldest first."""
    query = f"SELECT id, time, text, {', '.join(SCOPES)} FROM standing_preferences ORDER BY number"
    return [
        dict(row) | {"text": redacted(row["text"])}
        for row in log.connection.execute(query)
        if folder is None or covers(row["project"], folder)
    ]


def add(log: Log, given: dict[str, Any]) -> Preference:
    """Store a preference in the place of those that it contradicts, and list them as `replaced`.

    If one that says the same is stored already, that is returned.
    """
    fields = PreferenceInput.parse(given, "preference").model_dump()
    alike = [x for x in listed(log) if all(x[scope] == fields[scope] for scope in SCOPES)]
    repeated = next((x for x in alike if is_repeated(x["text"], fields["text"])), None)
    replaced = [x for x in alike if x is not repeated and is_replaced(x["text"], fields["text"])]
    for preference in replaced:
        delete(log, preference["id"])
    return (repeated or _inserted(log, fields)) | ({"replaced": replaced} if replaced else {})


def _inserted(log: Log, fields: dict[str, Any]) -> Preference:
    if len(listed(log)) >= MAX_PREFERENCES:
        raise InputError(
            f"A profile holds {MAX_PREFERENCES} standing preferences at most. Forget one first."
        )
    preference = {"id": f"p-{uuid.uuid4().hex[:8]}", "time": now(), **fields}
    log.connection.execute(
        "INSERT INTO standing_preferences VALUES "
        "(NULL, :id, :time, :text, :project, :technology, :task_type)",
        preference,
    )
    return preference


def change(log: Log, name: str, changes: dict[str, Any], folder: str | None) -> Preference:
    """Replace the fields that are not None. An empty string removes a scope."""
    if not (changes := {field: x for field, x in changes.items() if x is not None}):
        raise InputError(f"Name what to change: text, {', '.join(SCOPES)}.")
    old = _find(log, name, folder)
    fields = {field: changes.get(field, old[field]) for field in ("text", *SCOPES)}
    fields |= {scope: None for scope in SCOPES if fields[scope] == ""}
    preference = old | PreferenceInput.parse(fields, "preference").model_dump() | {"time": now()}
    log.connection.execute(
        "UPDATE standing_preferences SET time = :time, text = :text, project = :project, "
        "technology = :technology, task_type = :task_type WHERE id = :id",
        preference,
    )
    return preference


def is_id(name: str) -> bool:
    """Whether an id is a preference's, and not a decision's."""
    return name.startswith("p-")


def delete(log: Log, name: str, folder: str | None = None) -> None:
    """Remove a preference."""
    preference = _find(log, name, folder)
    log.connection.execute("DELETE FROM standing_preferences WHERE id = :id", preference)


def applying(log: Log, folder: str, stack: Sequence[str], task_type: str) -> list[Preference]:
    """The preferences whose scopes all match a task."""
    return [
        preference
        for preference in in_force(log, folder)
        if preference["technology"] in (None, *stack)
        and preference["task_type"] in (None, task_type)
    ]


def in_force(log: Log, folder: str) -> list[Preference]:
    """A project's preferences, less those that a newer or more local one repeats or contradicts."""
    found = listed(log, folder)
    ranked = sorted(found, key=lambda x: (len(x["project"] or ""), x["time"]))
    overruled = [
        old
        for place, old in enumerate(ranked)
        for new in ranked[place + 1 :]
        if all(new[scope] in (None, old[scope]) for scope in ("technology", "task_type"))
        and is_replaced(old["text"], new["text"])
    ]
    return [preference for preference in found if preference not in overruled]


def _find(log: Log, name: str, folder: str | None) -> Preference:
    for preference in listed(log, folder):
        if preference["id"] == str(name).strip().lower():
            return preference
    raise InputError(
        f"No standing preference has the id {name!r}. `openclaw-jax align preferences` lists them."
    )
