"""`openclaw-jax align`. Each command prints one JSON object."""

import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from openclaw_jax import alignment
from openclaw_jax.cli.align_assistants import Hook, Install, Instructions, Serve
from openclaw_jax.cli.align_common import (
    Command,
    ProfileCommand,
    absolute_project,
    read_object,
    standard_input,
)
from openclaw_jax.cli.arguments import Device, File, Option, Positional
from openclaw_jax.cli.common import on_device
from openclaw_jax.cli.parser import dispatch
from openclaw_jax.core.formatting import to_json

Json = Annotated[str | None, Positional("JSON | FILE")]


@dataclasses.dataclass(kw_only=True)
class Listing(ProfileCommand):
    """The option of the commands that show what a profile holds."""

    project: Annotated[str | None, Option("NAME | FOLDER")] = None
    """Show only this project. `.` is the current folder."""


@dataclasses.dataclass
class Recommend(ProfileCommand):
    """Get advice for a task."""

    context: Json = None
    """Such as '{"task_type": "T2", "tech_stack": ["python"]}'. By default, standard input."""

    def answer(self) -> dict[str, Any]:
        from openclaw_jax.alignment.assistants import commands

        given = read_object(self.context, "context")
        return commands.recommend(self.engine_in(), given)


@dataclasses.dataclass
class Complete(ProfileCommand):
    """Report how a task went."""

    result: Json = None
    """With a decision_id, or {"context": ..., "result": ...}. By default, standard input."""

    def answer(self) -> dict[str, Any]:
        from openclaw_jax.alignment.assistants import commands

        given = read_object(self.result, "result")
        return commands.complete(self.engine_in(), given)


@dataclasses.dataclass
class Feedback(ProfileCommand):
    """Rate or correct the last task, or an earlier one."""

    feedback: Annotated[str | None, Positional("WORDS | JSON | FILE")] = None
    """Such as "too wordy", or '{"decision_id": "...", "rating": 2}'. By default, standard input."""
    once: bool = False
    """The correction holds for that task only."""

    def answer(self) -> dict[str, Any]:
        from openclaw_jax.alignment.assistants import commands

        text = self.feedback or "-"
        is_file = os.path.isfile(text) or re.fullmatch(r"[!-~]+\.[A-Za-z]+|-", text)
        are_words = not (is_file or text.lstrip().startswith(("{", "[", "\ufeff")))
        given = {"words": text} if are_words else read_object(self.feedback, "feedback")
        return commands.feedback(self.engine_in(), given | ({"once": True} if self.once else {}))


@dataclasses.dataclass
class Undo(ProfileCommand):
    """Take back the latest feedback, such as words that were misunderstood."""

    def answer(self) -> dict[str, Any]:
        return self.engine_in().undo_feedback()


@dataclasses.dataclass(kw_only=True)
class Scoped(ProfileCommand):
    """The options that limit where a standing preference applies."""

    project: Annotated[str | None, Option("NAME | FOLDER")] = None
    """Only in this project. `.` is the current folder."""
    technology: Annotated[str | None, Option("NAME")] = None
    """Only for tasks with this technology."""
    task_type: Annotated[str | None, Option("T1 | T2 | T3 | T4")] = None
    """Only for tasks of this type."""

    def scopes(self) -> dict[str, str | None]:
        """The scopes as keyword arguments, with a project's folder made absolute."""
        project = self.project and absolute_project(self.project)
        return {"project": project, "technology": self.technology, "task_type": self.task_type}


@dataclasses.dataclass
class Remember(Scoped):
    """Keep a standing preference, which comes with the advice from now on."""

    text: Annotated[str, Positional("TEXT")]
    """In your own words, such as "always run the tests first". With -, from standard input."""

    def answer(self) -> dict[str, Any]:
        text = standard_input("preference") if self.text == "-" else self.text
        return self.engine().remember(text, **self.scopes())


@dataclasses.dataclass
class Preferences(Listing):
    """List the standing preferences."""

    def answer(self) -> dict[str, Any]:
        return {"standing_preferences": self.engine_in(self.project).standing_preferences()}


@dataclasses.dataclass
class Change(Scoped):
    """Change a standing preference. An empty scope, as in --project "", removes it."""

    preference_id: Annotated[str, Positional("ID")]
    """From `align preferences`."""
    text: str | None = None
    """The new words."""

    def answer(self) -> dict[str, Any]:
        return self.engine().change_preference(self.preference_id, text=self.text, **self.scopes())


@dataclasses.dataclass
class Tasks(Listing):
    """List the latest tasks, or find some by their notes."""

    words: Annotated[tuple[str, ...], Positional("WORD ...")] = ()
    """List only tasks whose note or feedback contains all of these words."""
    limit: int = 10
    """The most tasks to list."""

    def answer(self) -> dict[str, Any]:
        engine = self.engine_in(self.project)
        return {"tasks": engine.find_tasks(" ".join(self.words), limit=self.limit)}


@dataclasses.dataclass
class Forget(ProfileCommand):
    """Delete a task and unlearn it, or delete a standing preference."""

    decision_id: Annotated[str | None, Positional("ID")] = None
    """From `align tasks` or `preferences`. By default, the decision_id on standard input."""

    def answer(self) -> dict[str, Any]:
        name: Any = self.decision_id
        if name is None or name.startswith("{"):
            name = read_object(name, "forget").get("decision_id")
        return self.engine().forget(name)


@dataclasses.dataclass
class Status(ProfileCommand):
    """Show how many tasks were learned from, and the files in use."""

    def answer(self) -> dict[str, Any]:
        return self.engine().get_training_progress()


@dataclasses.dataclass
class Report(Listing):
    """Say what was learned, and draw it."""

    out: File = None
    """The picture to write. By default, report.png in the profile's folder."""
    learner: Literal["bayesian", "actor_critic"] | None = None
    """Replay the log into this learner, and report on that."""
    against: Annotated[str | None, Option("JSON")] = None
    """A fixed choice to compare the current policy with, such as '{"agent": "claude"}'."""

    def answer(self) -> dict[str, Any]:
        from openclaw_jax.alignment.assistants import commands

        against = None if self.against is None else read_object(self.against, "against")
        report = commands.report(
            self.engine_in(self.project), learner=self.learner, against=against, picture=self.out
        )
        print(*report["findings"], f"See {report['picture']}", sep="\n", file=sys.stderr)
        return report


@dataclasses.dataclass
class Analyze(ProfileCommand):
    """Read preferences from git history; they give the default tech stack."""

    repository: Annotated[Path, Positional("REPOSITORY")] = Path()
    """A folder in a git repository."""
    commits: int = 100
    """How many of the latest commits to read."""

    def answer(self) -> dict[str, Any]:
        return self.engine().analyze(self.repository, commits=self.commits)


@dataclasses.dataclass
class Import(ProfileCommand):
    """Take over the model and the preferences of openclaw-alignment."""

    model: Annotated[Path | None, Positional("FOLDER")] = None
    """The model folder. By default, the one that openclaw-alignment uses."""
    config: File = None
    """The config.json. By default, the one in FOLDER, else openclaw-alignment's own."""

    def answer(self) -> dict[str, Any]:
        return self.engine().import_reference(self.model, self.config)


@dataclasses.dataclass
class Export(ProfileCommand):
    """Write a model folder and a config.json for openclaw-alignment."""

    folder: Annotated[Path, Positional("FOLDER")]
    """Where to write them."""
    overwrite: bool = False
    """Replace files that are there. Those of another program are kept, as NAME.1.bak."""

    def answer(self) -> dict[str, Any]:
        return self.engine().export_reference(self.folder, overwrite=self.overwrite)


@dataclasses.dataclass
class Reset(ProfileCommand):
    """Start a profile anew, keeping a backup. This works on a damaged store too."""

    def answer(self) -> dict[str, Any]:
        from openclaw_jax.alignment.assistants import commands

        return commands.reset(self.home, self.profile)


@dataclasses.dataclass
class Simulate(Command):
    """Score a learner on simulated users. No profile is read or changed."""

    learner: Literal["bayesian", "actor_critic"] = "bayesian"
    """The learner to score. It starts untrained for each user."""
    users: int = 48
    """How many simulated users."""
    tasks: int = 200
    """How many tasks each user brings."""
    family: Literal["graded", "habits"] = "habits"
    """The kind of simulated user."""
    change_at: int | None = None
    """The task at which each user's taste changes."""
    seed: int = 0
    """Decides the users and their tasks."""
    device: Device = "auto"

    def answer(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("users", "tasks", "family", "change_at")}
        with on_device(self.device):
            return alignment.simulate(self.learner, seed=self.seed, **options)


def run(argv: Sequence[str]) -> None:
    # The help lists them in this order: for daily use, for programs, and then the rest.
    kinds: list[type[Command]] = [Install, Instructions, Feedback, Undo, Remember, Preferences]
    kinds += [Change, Tasks, Forget, Report, Status, Recommend, Complete, Serve, Hook]
    kinds += [Analyze, Import, Export, Reset, Simulate]
    dispatch("align", argv, {kind.__name__.lower(): (kind, _print) for kind in kinds})


def _print(command: Command) -> None:
    """Print the answer with its warnings, since an assistant may not read standard error."""
    shown, heard = warnings.showwarning, []

    def hear(message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, UserWarning):  # other categories are meant for programmers
            heard.append(str(message))
        shown(message, *details, **more)

    warnings.showwarning = hear  # `main` restores it afterwards
    if (answer := command.answer()) is not None:
        print(to_json(answer | {"warnings": heard} if heard else answer))
