"""A profile: its settings, its store, and the model that is learned from both."""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np

from openclaw_jax.alignment.learners.adviser import Adviser, fits_reference, make_learner
from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.learners.trust import WINDOW, Trust
from openclaw_jax.alignment.settings import ProfileSettings, Rules
from openclaw_jax.alignment.store.database import Database
from openclaw_jax.alignment.store.location import profile_folder
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.terms import Task
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike

# Beside the current model, a "settled" one is stored, which lags by RECENT to 2 * RECENT - 1 tasks.
# Feedback on one of those tasks is learned by replaying only them, starting from the settled model.
RECENT = 8
# When an older task is forgotten, both are learned anew from only the newest tasks and corrections.
# A third model then catches up on the whole log, some tasks at a time, and takes their place.
_STOPGAP_TASKS, _STOPGAP_CORRECTIONS, _SLICE = 64, 24, 48


class Profile:
    """One person's settings file and store."""

    def __init__(self, home: PathLike | None, name: str) -> None:
        self.folder = profile_folder(home, name)
        self.home, self.name = self.folder.parent, name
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
        trust = Trust.of(log.approvals(WINDOW) if name == "bayesian" else ())
        return Adviser(rules, name, make_learner(name, rules), explores, {}, trust)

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
        log.drop_model("catching_up")
        return self._learn_anew(log, adviser, after, log.finished(adviser.learner.memory, after))

    def _learn_anew(self, log: Log, adviser: Adviser, after: int, tasks: list[Task]) -> Adviser:
        settled = self._settle(log, adviser, after, tasks[:-RECENT])
        return self._keep(log, settled.taught(tasks[-RECENT:]))

    def _rebuild_quickly(self, log: Log) -> None:
        """Like `rebuild`, but leave most of a long log to `catch_up`."""
        adviser, after = self._beginning(log, None)
        if adviser.learner.memory is None or not log.outcome_before(_STOPGAP_TASKS):
            self.rebuild(log)
            return
        tasks = [*log.corrected(_STOPGAP_CORRECTIONS), *log.finished(_STOPGAP_TASKS)]
        by_outcome = {task.outcome or 0: task for task in tasks}
        self._learn_anew(log, adviser, after, [by_outcome[x] for x in sorted(by_outcome)])
        self._begin_catching_up(log, adviser)

    def _begin_catching_up(self, log: Log, untaught: Adviser) -> None:
        log.set_model("catching_up", untaught.recipe, untaught.model)
        log.set_note("caught_up_to", log.outcome_before(untaught.learner.memory or 0))

    def catch_up(self, log: Log) -> bool:
        """Teach the model that is catching up a few more tasks. False if there is no such model."""
        if log.model_label("catching_up") is None:
            return False
        if (adviser := self._stored(log, "catching_up")) is None:
            self.rebuild(log)
            return True
        until = log.note("settled_after")
        tasks = log.oldest_after(log.note("caught_up_to"), until, _SLICE)
        adviser = adviser.taught(tasks)
        if len(tasks) == _SLICE:
            log.set_model("catching_up", adviser.recipe, adviser.model)
            log.set_note("caught_up_to", tasks[-1].outcome)
        else:
            log.drop_model("catching_up")
            self._keep(log, self._settle(log, adviser, until, []).taught(log.finished(after=until)))
        return True

    def learn(self, log: Log, adviser: Adviser, task: Task) -> None:
        """Teach the current adviser a task that was just added to the log."""
        self._keep(log, adviser.taught([task]))
        if log.count_finished(after := log.note("settled_after")) >= 2 * RECENT:
            if settled := self._stored(log, "settled"):
                self._settle(log, settled, after, log.finished(after=after)[:-RECENT])
            else:
                self.rebuild(log)
        self.catch_up(log)

    def relearn(self, log: Log, old: Task, new: Task | None) -> None:
        """Update the models after a completed task got feedback, or was deleted (`new` is None)."""
        settled, after = self._stored(log, "settled"), log.note("settled_after")
        if settled is not None and old.outcome is not None and old.outcome <= after:
            if new is None or not old.correction.items() <= new.correction.items():
                settled = None  # an amendment would leave traces of what was taken away
            else:
                settled = self._settle(log, settled.amended(old, new), after, [])
                if log.model_label("catching_up") and old.outcome <= log.note("caught_up_to"):
                    self._begin_catching_up(log, self._beginning(log, None)[0])
        if settled is None:
            self._rebuild_quickly(log)
        else:
            self._keep(log, settled.taught(log.finished(after=after)))

    def _beginning(self, log: Log, name: str | None) -> tuple[Adviser, int]:
        """An adviser that has learned no task, and the outcome after which its tasks start."""
        adviser, imported = self.untaught(log, name), log.note("imported")
        model, after = adviser.learner.init(np.uint32(0)), 0
        if imported and adviser.name == "actor_critic" and fits_reference(adviser.rules):
            model, after = model | log.model("imported"), imported["after"]
        return adviser._replace(model=model), after

    def _stored(self, log: Log, name: str) -> Adviser | None:
        """The adviser with a stored model, or None if that is missing, stale or damaged."""
        adviser, label = self.untaught(log), log.model_label(name)
        if label is None or label[0] != adviser.recipe or not log.is_intact(name):
            return None
        return adviser._replace(model=log.model(name))

    def _settle(self, log: Log, adviser: Adviser, after: int, tasks: list[Task]) -> Adviser:
        settled = adviser.taught(tasks)
        log.set_model("settled", settled.recipe, settled.model)
        log.set_note("settled_after", tasks[-1].outcome if tasks else after)
        return settled

    def _keep(self, log: Log, adviser: Adviser) -> Adviser:
        self._cached = log.set_model("current", adviser.recipe, adviser.model), adviser.model
        return adviser
