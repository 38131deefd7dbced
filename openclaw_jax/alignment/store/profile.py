"""A profile: its settings, its store, and the model that is learned from both."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import platformdirs

from openclaw_jax.alignment.learners.adviser import Adviser, fits_reference, make_learner
from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.settings import ProfileSettings, Rules
from openclaw_jax.alignment.store.database import Database
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.terms import Task
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike

# Beside the current model, a "settled" one is stored, which lags by RECENT to 2 * RECENT - 1 tasks.
# Feedback on one of those tasks is learned by replaying only them, starting from the settled model.
RECENT = 8


class Profile:
    """One person's settings file and store."""

    def __init__(self, home: PathLike | None, name: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise InputError(
                f"profile must be up to 64 letters, digits, dots and dashes, got {name!r}. "
                "Try profile='my-project'."
            )
        default = platformdirs.user_data_path("openclaw-jax") / "alignment"
        self.home = (default if home is None else Path(home)).expanduser().absolute()
        self.name, self.folder = name, self.home / name
        self.settings_path = self.folder / "settings.toml"
        self.database = Database(self.folder / "alignment.sqlite3")
        self._rules: tuple[object, Rules] = None, Rules(ProfileSettings())
        self._cached: tuple[object, Model] = None, {}

    def rules(self) -> Rules:
        """The rules of the settings file, which is read again whenever it has changed."""
        try:
            content = self.settings_path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            content = b""
        except OSError as error:
            raise InputError(f"Cannot read {self.settings_path}: {error.strerror}.") from None
        if content != self._rules[0]:
            self._rules = content, Rules.read(self.settings_path)
        return self._rules[1]

    @contextlib.contextmanager
    def log(self, *, write: bool = True, flush: bool = True) -> Iterator[Log]:
        """Open a transaction on the store."""
        with self.database.transaction(write=write, flush=flush) as connection:
            yield Log(connection, self.database.path)

    def untaught(self, log: Log, name: str | None = None) -> Adviser:
        """The learner of this name, by default the one in use, with an empty model."""
        rules = self.rules()
        imported = fits_reference(rules) and log.model_label("imported") is not None
        name = name or rules.settings.learner or ("actor_critic" if imported else "bayesian")
        explores = rules.settings.explore
        if explores is None:
            explores = not (imported and name == "actor_critic")
        return Adviser(rules, name, make_learner(name, rules), explores, {})

    def replayed(self, log: Log, name: str | None = None) -> Adviser:
        """An adviser that has learned the log from the start. Nothing is stored."""
        adviser, after = self._beginning(log, name)
        return adviser.taught(log.finished(adviser.learner.memory, after))

    def adviser(self, log: Log) -> Adviser:
        """The current adviser. Its model is rebuilt if it is damaged or fits other settings."""
        adviser, label = self.untaught(log), log.model_label("current")
        if label is None or label[0] != adviser.recipe:
            return self.rebuild(log)
        if label != self._cached[0]:
            if not log.is_intact("current"):
                message = f"The model in {self.database.path} was damaged, and is learned anew."
                warnings.warn(message, stacklevel=3)
                return self.rebuild(log)
            self._cached = label, log.model("current")
        return adviser._replace(model=self._cached[1])

    def rebuild(self, log: Log) -> Adviser:
        """Learn the current and the settled model from the log, and store them."""
        adviser, after = self._beginning(log, None)
        tasks = log.finished(adviser.learner.memory, after)
        settled = self._settle(log, adviser, after, tasks[:-RECENT])
        return self._keep(log, settled.taught(tasks[-RECENT:]))

    def learn(self, log: Log, adviser: Adviser, task: Task) -> None:
        """Teach the current adviser a task that was just added to the log."""
        self._keep(log, adviser.taught([task]))
        if log.count_finished(after := log.note("settled_after")) >= 2 * RECENT:
            if settled := self._settled(log):
                self._settle(log, settled, after, log.finished(after=after)[:-RECENT])
            else:
                self.rebuild(log)

    def relearn(self, log: Log, old: Task, new: Task | None) -> None:
        """Update the models after a completed task got feedback, or was deleted (`new` is None)."""
        settled, after = self._settled(log), log.note("settled_after")
        if settled is not None and old.outcome is not None and old.outcome <= after:
            # A deleted task needs a rebuild, since an amendment would leave traces of it.
            settled = new and self._settle(log, settled.amended(old, new), after, [])
        if settled is None:
            self.rebuild(log)
        else:
            self._keep(log, settled.taught(log.finished(after=after)))

    def _beginning(self, log: Log, name: str | None) -> tuple[Adviser, int]:
        """An adviser that has learned no task, and the outcome after which its tasks start."""
        adviser, imported = self.untaught(log, name), log.note("imported")
        model, after = adviser.learner.init(np.uint32(0)), 0
        if imported and adviser.name == "actor_critic" and fits_reference(adviser.rules):
            model, after = model | log.model("imported"), imported["after"]
        return adviser._replace(model=model), after

    def _settled(self, log: Log) -> Adviser | None:
        """The adviser with the settled model, or None if that is missing, stale or damaged."""
        adviser, label = self.untaught(log), log.model_label("settled")
        if label is None or label[0] != adviser.recipe or not log.is_intact("settled"):
            return None
        return adviser._replace(model=log.model("settled"))

    def _settle(self, log: Log, adviser: Adviser, after: int, tasks: list[Task]) -> Adviser:
        settled = adviser.taught(tasks)
        log.set_model("settled", settled.recipe, settled.model)
        log.set_note("settled_after", tasks[-1].outcome if tasks else after)
        return settled

    def _keep(self, log: Log, adviser: Adviser) -> Adviser:
        self._cached = log.set_model("current", adviser.recipe, adviser.model), adviser.model
        return adviser
