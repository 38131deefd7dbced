"""A profile: its files, its settings, and the model that both lead to."""

import contextlib
import json
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from openclaw_jax.alignment.actor_critic import ActorCritic
from openclaw_jax.alignment.bayesian import Bayesian
from openclaw_jax.alignment.database import Database
from openclaw_jax.alignment.learner import Learner, Model
from openclaw_jax.alignment.log import Log, Task
from openclaw_jax.alignment.settings import Rules, Settings
from openclaw_jax.alignment.terms import OPTIONS, Lesson, by_head
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike

# Raise it when a learner's arrays or arithmetic change: stored models are then rebuilt.
_REVISION = 1


def make_learner(name: str, rules: Rules) -> Learner:
    """One of `LEARNERS`, as the settings describe it."""
    settings, own = rules.settings, rules.settings.actor_critic
    shared: dict = {} if settings.exploration is None else {"exploration": settings.exploration}
    if name == "bayesian":
        return Bayesian(rules.sizes, **shared)
    hidden = (128, 128) if own.network == "mlp" else ()
    return ActorCritic(
        rules.sizes, hidden, own.replay, own.learning_rate, own.critic_learning_rate, **shared
    )


def fits_reference(rules: Rules) -> bool:
    """Whether the actor-critic has the layout of openclaw-alignment's files."""
    return rules.options == OPTIONS and rules.settings.actor_critic.network == "linear"


class Adviser(NamedTuple):
    """A learner with its model, under the settings."""

    rules: Rules
    name: str
    learner: Learner
    explores: bool
    model: Model

    @property
    def recipe(self) -> str:
        """All that a model depends on beside the log."""
        settings = self.rules.settings
        own = settings.actor_critic.model_dump() if self.name == "actor_critic" else {}
        return json.dumps([_REVISION, self.name, settings.assistants, own])

    def chances(self, state: np.ndarray, task_type: str) -> np.ndarray:
        """`[options]`: the distribution that each head is drawn from."""
        chances = self.learner.probabilities(self.model, state, self.rules.allowed(task_type))
        heads = by_head(np.asarray(chances, float), self.rules.sizes)
        if not self.explores:
            heads = [np.eye(len(head))[head.argmax()] for head in heads]
        return np.concatenate([head / head.sum() for head in heads])

    def taught(self, tasks: list[Task]) -> "Adviser":
        """After learning from completed tasks."""
        model, marks = self.model, self.rules.marks
        for task in tasks:
            lesson = Lesson(
                state=np.array(task.state, np.float32),
                chosen=marks(task.action),
                facts=task.known,
                reward=task.reward,
                probability=task.probability if task.followed else math.nan,
                preferred=marks(task.correction),
            )
            model = self.learner.learn(model, lesson)
        return self._replace(model={name: np.asarray(x) for name, x in model.items()})


class Profile:
    """One project's settings file and store."""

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
        self._rules: tuple[object, Rules] = None, Rules(Settings())
        self._cached: tuple[object, Model] = None, {}

    def rules(self) -> Rules:
        """The settings; an edit takes effect at once."""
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
        """One transaction."""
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
        """A learner that has learned from the log. Nothing is stored."""
        adviser, after = self.untaught(log, name), 0
        model = adviser.learner.init(np.uint32(0))
        imported = log.note("imported")
        if imported and adviser.name == "actor_critic" and fits_reference(adviser.rules):
            model, after = model | log.model("imported"), imported["after"]
        return adviser._replace(model=model).taught(log.finished(adviser.learner.memory, after))

    def adviser(self, log: Log) -> Adviser:
        """The one in use. If the settings ask for another model, that is learned and stored."""
        adviser, label = self.untaught(log), log.model_label("current")
        if label is None or label[0] != adviser.recipe:
            return self.keep(log, self.replayed(log))
        if label != self._cached[0]:
            if not log.is_intact("current"):
                message = f"The model in {self.database.path} was damaged, and is learned anew."
                warnings.warn(message, stacklevel=3)
                return self.keep(log, self.replayed(log))
            self._cached = label, log.model("current")
        return adviser._replace(model=self._cached[1])

    def keep(self, log: Log, adviser: Adviser) -> Adviser:
        """Store the model as the one in use."""
        self._cached = log.set_model("current", adviser.recipe, adviser.model), adviser.model
        return adviser
