"""The engine that a coding assistant asks before each task, and tells afterwards."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from openclaw_jax.alignment import feedback, reward, tasks
from openclaw_jax.alignment.projects import project_of, spelled_out
from openclaw_jax.alignment.records import Choice, LaterFeedback
from openclaw_jax.alignment.reference import exporting, git_history, importing
from openclaw_jax.alignment.reports import comparison
from openclaw_jax.alignment.reports.findings import summary
from openclaw_jax.alignment.settings import LEARNERS
from openclaw_jax.alignment.store import standing_preferences
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.tasks import Fields
from openclaw_jax.alignment.words.understanding import Listener
from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.io.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REPORTED_TASKS = 2000  # reports and comparisons use only this many of the newest


class AlignmentEngine:
    """Learns how one person likes coding tasks done. docs/alignment-interface.md has all fields.

    Every call is one transaction, so threads and processes can share a profile. Bad input raises
    `InputError`, and changes nothing. Secrets are taken out of all text before it is stored.

    Args:
        home: The folder that holds all profiles. By default, one in the user's data folder.
        seed: Makes the draws repeatable.
        profile: The profile's name. Each profile has its own settings, log and model.
    """

    def __init__(
        self, home: PathLike | None = None, seed: int | None = None, *, profile: str = "default"
    ) -> None:
        if seed is not None:
            seed = whole_number("seed", seed, low=0, high=2**64 - 1)
        self._seed, self._profile = seed, Profile(home, profile)
        self._folder: str | None = None  # as `in_project` was given it; None for all projects
        self._project: str | None = None
        with self._profile.log(flush=False) as log:
            self._profile.adviser(log)

    def __repr__(self) -> str:
        return f"AlignmentEngine({str(self._profile.home)!r}, profile={self._profile.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store's connection, as leaving a `with` block does."""
        self._profile.database.close()

    def in_project(self, project: PathLike) -> Self:
        """The same engine, kept to one project. Use it for all that an assistant gets to see.

        It lists, reports on and changes only that project's tasks and the preferences that hold
        there, and a context that names no project is taken to be in it.

        Args:
            project: A folder in it, or its name. With "", only tasks that had no project count.
        """
        engine = copy.copy(self)
        engine._folder, engine._project = spelled_out(project), project_of(project)
        return engine

    def on_task_start(self, context: Fields | None = None) -> dict[str, Any]:
        """Draw advice for a task, and record it as an open decision.

        Returns:
            An option for `agent`, `automation_level`, `communication_style`,
            `confirmation_needed` and each choice of the person's own; `confidence`, which maps each
            of these to the probability that its option is the best; `decision_id`; `reasons`, a
            list of sentences; and the `standing_preferences` that apply.
        """
        context = {} if context is None else context
        with self._profile.log(flush=False) as log:
            return tasks.advise(self._profile, log, context, self._seed, self._folder)

    def on_task_complete(self, context: Fields | None, result: Fields) -> dict[str, Any]:
        """Score a task and learn from it. When this returns, the task is on disk.

        The result belongs to the decision `result["decision_id"]`, else to the latest open one
        with this context. Options that the result names get the credit instead of those advised.

        Returns:
            `reward`; `signals` by name; `decision_id`; the `action` that got the credit; and
            `repeated`, which is true if the task had been completed before and nothing changed.
        """
        context = {} if context is None else context
        with self._profile.log() as log:
            return tasks.complete(self._profile, log, context, result, self._folder)

    def record_feedback(
        self,
        decision_id: str | None = None,
        *,
        rating: float | None = None,
        correction: Fields | str | None = None,
        words: str | None = None,
        accepted: bool | None = None,
        once: bool | None = None,
    ) -> dict[str, Any]:
        """Add a rating, a verdict or a correction to a task, and learn from it.

        Args:
            decision_id: From the task's advice. By default, the latest task.
            rating: From 1 to 5. It replaces any earlier one.
            correction: The options that would have been right, such as `{"agent": "codex"}`.
                Text in their place is taken like `words`.
            words: What the person said. Unless a correction names options, a plain one such as
                "too wordy" is understood.
            accepted: Whether the work was good.
            once: The correction holds for this task only, and teaches nothing.

        Returns:
            `decision_id`; the task's new `reward`, which is None until it is completed; the
            options that were `understood`; and a `message` that says what has changed.
        """
        given = {"rating": rating, "correction": correction, "words": words, "accepted": accepted}
        listener = Listener(self._profile.rules().settings.embeddings, download=True)
        given = feedback.with_meaning(given | {"once": once}, listener)
        with self._profile.log() as log:
            if decision_id is None:
                decision_id = feedback.latest(self._profile, log, self._project, self._folder).id
            task = log.task(_checked_id(decision_id, "feedback"), self._project)
            return feedback.give(self._profile, log, given | {"decision_id": task.id})

    def undo_feedback(self) -> dict[str, Any]:
        """Take back the latest feedback, such as words that were misunderstood."""
        with self._profile.log() as log:
            answer = feedback.undo(self._profile, log, log.last_feedback(self._project))
        if answer is None:
            raise InputError(
                "There is no feedback to undo. `align forget ID` deletes a whole task."
            )
        return answer

    def forget(self, decision_id: str) -> dict[str, Any]:
        """Delete a task and unlearn it, or delete the standing preference with this id.

        Later tasks keep the rewards that they were given.
        """
        name = _checked_id(decision_id, "forget")
        with self._profile.log() as log:
            if standing_preferences.is_id(name):
                standing_preferences.delete(log, name, self._folder)
            else:
                tasks.delete(self._profile, log, log.task(name, self._project))
        self._profile.database.empty_write_ahead_log()
        return {"forgotten": name}

    def find_tasks(self, words: str = "", *, limit: int = 10) -> list[dict[str, Any]]:
        """The newest tasks whose note or feedback holds all the words, the latest first."""
        limit = whole_number("limit", limit, high=1000, example=10)
        with self._profile.log(write=False) as log:
            found = log.search(str(words).split(), limit, self._project)
        return [tasks.described(task) for task in found]

    def remember(
        self,
        text: str,
        *,
        project: str | None = None,
        technology: str | None = None,
        task_type: str | None = None,
    ) -> dict[str, Any]:
        """Keep a standing preference, which from now on comes with the advice where it applies.

        Args:
            text: In the person's own words, up to 500 characters.
            project: Only in this project: its name, its folder, or a folder above it.
            technology: Only for tasks with this technology.
            task_type: Only for tasks of this type, T1 to T4.

        Returns:
            The preference, with the `id` that `change_preference` and `forget` take. It takes
            the place of any that it plainly contradicts, which are listed as `replaced`.
        """
        scopes = {"project": project, "technology": technology, "task_type": task_type}
        with self._profile.log() as log:
            return standing_preferences.add(log, {"text": text, **scopes})

    def standing_preferences(self) -> list[dict[str, Any]]:
        """All standing preferences, the oldest first."""
        with self._profile.log(write=False) as log:
            return standing_preferences.listed(log, self._folder)

    def change_preference(
        self,
        preference_id: str,
        *,
        text: str | None = None,
        project: str | None = None,
        technology: str | None = None,
        task_type: str | None = None,
    ) -> dict[str, Any]:
        """Change a standing preference's text or scopes. An empty scope, "", removes it."""
        fields = {
            "text": text,
            "project": project,
            "technology": technology,
            "task_type": task_type,
        }
        with self._profile.log() as log:
            return standing_preferences.change(log, preference_id, fields, self._folder)

    def get_training_progress(self) -> dict[str, Any]:
        """The count of `episodes`, recent `performance`, the `files` in use, and more."""
        profile = self._profile
        with profile.log(write=False) as log:
            adviser, scorer = profile.untaught(log), log.scorer()
            metadata = (log.note("imported") or {}).get("metadata", {})
            return {
                "episodes": scorer.tasks + metadata.get("episode_count", 0),
                "open_decisions": log.open_count(),
                "performance": scorer.performance,
                "agent_usage": log.usage(),
                "weights": dict(zip(reward.SIGNALS, scorer.weights.tolist(), strict=True)),
                "learner": adviser.name,
                "explore": adviser.explores,
                "profile": profile.name,
                "files": {
                    "store": str(profile.database.path),
                    "settings": str(profile.settings_path),
                },
            }

    def report(self, *, learner: str | None = None) -> dict[str, Any]:
        """What was learned: `findings` in plain words, and the figures behind them.

        Args:
            learner: Replay the log into this learner, and report on that. Nothing is stored.
        """
        if learner is not None and learner not in LEARNERS:
            raise unknown("learner", learner, LEARNERS)
        with self._profile.log(flush=False) as log:
            adviser = (
                self._profile.replayed(log, learner) if learner else self._profile.adviser(log)
            )
            finished = log.finished_in(self._project, _REPORTED_TASKS)
            corrected = log.corrected(_REPORTED_TASKS)
            preferences = log.git_preferences(self._project)
        return summary(adviser, finished, corrected, preferences)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        learner: str | None = None,
        ax: Any = None,
        width: float | str | None = None,
    ) -> "Figure":
        """Draw the `report`. `path`, `ax` and `width` are as in `openclaw_jax.plot`."""
        from openclaw_jax.alignment.reports.pictures import plot_report

        return plot_report(self.report(learner=learner), path, ax, width)

    def compare(self, fixed: Fields) -> dict[str, Any]:
        """From the log, estimate the current policy's gain in reward over a fixed choice.

        Args:
            fixed: Such as `{"agent": "claude"}`. The current policy makes the other choices.

        Returns:
            `difference`, its 95% `interval`, how many `tasks` it rests on, and a `verdict`.

        Raises:
            InputError: If the log cannot support the comparison.
        """
        choice = Choice.parse(fixed, "fixed", self._profile.rules().own_choices)
        with self._profile.log(flush=False) as log:
            adviser = self._profile.adviser(log)
            finished = log.finished_in(self._project, _REPORTED_TASKS)
        return comparison.compare(adviser, finished, adviser.rules.checked(choice))

    def analyze(self, repository: PathLike = ".", *, commits: int = 100) -> dict[str, Any]:
        """Store the preferences that git history shows. They give its default `tech_stack`."""
        preferences = git_history.preferences(repository, commits)
        with self._profile.log() as log:
            log.set_note("preferences", preferences)
            project = project_of(Path(repository).expanduser().absolute())
            log.set_note("analyzed", (log.note("analyzed") or {}) | {project: preferences})
        return preferences

    def import_reference(
        self, model: PathLike | None = None, config: PathLike | None = None
    ) -> dict[str, Any]:
        """Import openclaw-alignment's model folder and config file, by default from its folders."""
        return importing.import_into(self._profile, model, config)

    def export_reference(self, folder: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
        """Write a model folder that openclaw-alignment reads, with a config.json beside it."""
        return exporting.export_from(self._profile, folder, overwrite)

    def reset(self) -> dict[str, Any]:
        """Empty this profile, except for its settings. The answer's `backup` is a copy of it."""
        return {"backup": str(self._profile.database.reset())}


def _checked_id(decision_id: Any, what: str) -> str:
    return LaterFeedback.parse({"decision_id": decision_id}, what).decision_id
