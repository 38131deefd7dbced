"""Standing preferences: habits in the person's own words, which come with the advice."""

import uuid
from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from openclaw_jax.alignment.records import MAX_PROJECT, MAX_WORDS, Input, choice
from openclaw_jax.alignment.store.database import now
from openclaw_jax.alignment.store.log import Log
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


def _one_technology(text: str) -> str:
    if len(names := technologies([text])) != 1:
        raise ValueError("should name one technology, such as rust")
    return names[0]


class PreferenceInput(Input):
    """A preference's text, and where it applies. All the scopes that it names must hold."""

    text: Annotated[str, Field(max_length=MAX_WORDS), AfterValidator(_some_text)]
    project: Annotated[str, Field(max_length=MAX_PROJECT), AfterValidator(_some_text)] | None = None
    technology: Annotated[str, Field(max_length=100), AfterValidator(_one_technology)] | None = None
    task_type: Annotated[str, choice(*TASK_TYPES)] | None = None


def listed(log: Log) -> list[Preference]:
    """All preferences, the oldest first."""
    query = f"SELECT id, time, text, {', '.join(SCOPES)} FROM standing_preferences ORDER BY number"
    return [dict(row) for row in log.connection.execute(query)]


def add(log: Log, given: dict[str, Any]) -> Preference:
    """Store a preference. If an equal one is stored already, return that."""
    fields, stored = PreferenceInput.parse(given, "preference").model_dump(), listed(log)
    for preference in stored:
        if fields.items() <= preference.items():
            return preference
    if len(stored) >= MAX_PREFERENCES:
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


def change(log: Log, name: str, changes: dict[str, Any]) -> Preference:
    """Replace the fields that are not None. An empty string removes a scope."""
    if not (changes := {field: x for field, x in changes.items() if x is not None}):
        raise InputError(f"Name what to change: text, {', '.join(SCOPES)}.")
    old = _find(log, name)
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


def delete(log: Log, name: str) -> None:
    """Remove a preference."""
    log.connection.execute("DELETE FROM standing_preferences WHERE id = :id", _find(log, name))


def applying(
    log: Log, project: str | None, stack: Sequence[str], task_type: str
) -> list[Preference]:
    """The preferences whose scopes all match a task."""
    return [
        preference
        for preference in listed(log)
        if preference["technology"] in (None, *stack)
        and preference["task_type"] in (None, task_type)
        and is_in_project(preference, project)
    ]


def is_in_project(preference: Preference, project: object) -> bool:
    """Whether a preference applies in a project.

    Its scope may be the project's name, its folder, or a folder above it, in any letter case.
    """
    if (scope := preference["project"]) is None or project is None:
        return scope is None
    place, wanted = PurePath(str(project).casefold()), PurePath(scope.casefold())
    if len(place.parts) == 1 or len(wanted.parts) == 1:
        return place.name == wanted.name
    return place.is_relative_to(wanted)


def _find(log: Log, name: str) -> Preference:
    for preference in listed(log):
        if preference["id"] == str(name).strip().lower():
            return preference
    raise InputError(
        f"No standing preference has the id {name!r}. `openclaw-jax align preferences` lists them."
    )
