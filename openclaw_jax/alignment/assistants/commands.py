"""The `align` commands that do more than pass their arguments to one method of the engine."""

from pathlib import Path
from typing import Any

from openclaw_jax.alignment.engine import AlignmentEngine
from openclaw_jax.alignment.records import LaterFeedback, tidied, unwrapped
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.tasks import Fields
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import reserve


def recommend(engine: AlignmentEngine, given: Fields) -> dict[str, Any]:
    """Advice for a context whose fields stand at the top level, or under `context`."""
    return engine.on_task_start(unwrapped(given, "context"))


def complete(engine: AlignmentEngine, given: Fields) -> dict[str, Any]:
    """Complete a task from one object that holds its result and, optionally, its `context`."""
    if not (fields := tidied(given)):
        raise InputError("""complete needs a result. Try '{"decision_id": "..."}'.""")
    context = fields.pop("context", None)
    return engine.on_task_complete(context, unwrapped(fields, "result"))


def feedback(engine: AlignmentEngine, given: Fields) -> dict[str, Any]:
    """Record feedback from one object. The answer lists its unknown fields as `ignored`."""
    parsed = LaterFeedback.parse({"decision_id": "latest"} | tidied(given), "feedback")
    fields = parsed.model_dump(exclude={"decision_id", "approved"}, exclude_unset=True)
    ignored = LaterFeedback.unused(given, "feedback")
    if parsed.decision_id == "latest" and (ids := [x for x in ignored if x.endswith("id")]):
        raise InputError(f"{ids[0]} is no field. Name the task as decision_id.")
    name = None if parsed.decision_id == "latest" else parsed.decision_id
    answer = engine.record_feedback(name, **fields)
    if parsed.approved is not None:  # only a hook or a result can report that
        ignored.append("feedback.approved")
    if ignored:
        answer["ignored"] = ignored + answer.get("ignored", [])
    return answer


def report(
    engine: AlignmentEngine, *, learner: str | None, against: Fields | None, picture: Path | None
) -> dict[str, Any]:
    """Report what was learned, compare it with a fixed choice if one is given, and draw it.

    By default, the picture is `report.png` in the profile's folder.
    """
    from openclaw_jax.alignment.reports.pictures import plot_report  # Matplotlib loads slowly
    from openclaw_jax.reporting import style

    if picture is None:
        picture = Path(engine.get_training_progress()["files"]["store"]).with_name("report.png")
        # A release that kept no list of its files has drawn here too.
        is_drawn = picture.is_file() and b"Matplotlib" in picture.read_bytes()[:200]
        reserve(picture.parent, [picture.name], adopt=is_drawn)
    style.check_picture_path(picture)
    answer = engine.report(learner=learner)
    if against is not None:
        answer["comparison"] = engine.compare(against)
        answer["findings"].append(answer["comparison"]["verdict"])
    plot_report(answer, picture)
    return answer | {"picture": picture}


def reset(home: PathLike | None, profile: str) -> dict[str, Any]:
    """Reset a profile without opening an engine, which a damaged store would prevent."""
    database = Profile(home, profile).database
    if profile != "default" and not database.path.exists():
        raise InputError(f"There is no profile {profile!r} to reset: {database.path} is absent.")
    return {"backup": database.reset()}
