"""A task is one value: an environment's name, its settings, its wrappers and its data."""

import dataclasses
import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any

from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.construction import arguments, is_ours, is_same, parameters
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.paths import looks_like_a_path
from openclaw_jax.core.preset_tables import Start
from openclaw_jax.envs.base import Env
from openclaw_jax.experiments.settings_file import declares_settings
from openclaw_jax.wrappers.by_name import wrapped, wrapper_tables


@dataclasses.dataclass(frozen=True)
class Task:
    """All that decides what is learned, in the form that presets, files and flags can change.

    Attributes:
        name: As `make_env` takes it.
        settings: The arguments of `make_env`, or the changes to `made`.
        wrappers: From the innermost, each as its `name` and its arguments.
        made: An environment without wrappers that has read its data already.
    """

    name: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: Sequence[Mapping[str, Any]] = ()
    made: Env | None = None

    @classmethod
    def of(cls, env: Env) -> "Task":
        """The task that an environment is."""
        return cls(registry.label_of(env), {}, wrapper_tables(env), env.unwrapped)

    @classmethod
    def of_preset(cls, name: str, start: Start) -> "Task":
        """The task that a preset trains on."""
        return cls(name, start.env_settings, start.wrappers)

    def changed(
        self, settings: Mapping[str, Any], wrappers: Sequence[Mapping[str, Any]] | None = None
    ) -> "Task":
        """This task with other settings, and with other wrappers if those are given."""
        wrappers = self.wrappers if wrappers is None else wrappers
        return dataclasses.replace(self, settings={**self.settings, **settings}, wrappers=wrappers)

    def making_way_for(self, names: Sequence[str]) -> "Task":
        """This task without any setting that would keep one of these from taking effect."""
        kind = registry.env_class(self.name) if self.made is None else type(self.made)
        rivals = getattr(kind, "overruled_by", {})
        return self.changed({rivals[name]: None for name in names if name in rivals})

    def make(self) -> Env:
        """The environment, inside its wrappers."""
        env, changes = self.made, dict(self.settings)
        make = registry.env_class(self.name) if env is None else type(env)
        if not (declares_settings(make) and is_ours(make)):  # those hold what they have read
            changes = anchored(changes)
        if env is None:
            later = _made_class_takes(make, changes)
            env = registry.make_env(
                self.name, **{k: x for k, x in changes.items() if k not in later}
            )
            changes = {k: x for k, x in changes.items() if k in later}
        own = arguments(env)
        if changes := {k: x for k, x in changes.items() if k not in own or not is_same(x, own[k])}:
            env = env.replace(**changes)
        return wrapped(env, anchored(list(self.wrappers)))


def _made_class_takes(make: Any, settings: Mapping[str, Any]) -> set[str]:
    """The settings that are no arguments of `make`, but that `replace` may take, as in a grid."""
    kind = getattr(make, "func", make)
    if isinstance(kind, type):
        return {k for k in settings if k not in parameters(kind) and _is_constant(kind, k)}
    own = inspect.signature(make).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in own.values())
    return set() if takes_any else settings.keys() - own.keys()


def _is_constant(kind: type, name: str) -> bool:
    return (
        not is_ours(kind)
        and issubclass(kind, Env)
        and type(getattr(kind, name, None)) in (int, float)
    )


def anchored(value: Any) -> Any:
    """A value with absolute paths, so that it means the same from every working directory."""
    if type(value) is dict:
        return {name: anchored(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(anchored, value))
    is_path = looks_like_a_path(value) and os.path.exists(value)
    return type(value)(os.path.abspath(value)) if is_path else value


def preset_env(agent: str, name: str, *, preset: str | None = None, **settings: Any) -> Env:
    """The environment that a preset was tuned in, with its settings and its wrappers.

    Args:
        agent: Such as "ppo".
        name: An environment's name, or "ENV/VARIANT" as `preset` takes it.
        preset: The name of a preset that is not named after the environment.
        settings: Changes to the environment's settings.

    >>> preset_env("ppo", "Pendulum-v1/zoo", gravity=9.81).gravity
    9.81
    """
    if not isinstance(name, str):
        raise InputError(f"name must be an environment's name, got {name!r}. Try 'Pendulum-v1'.")
    stem, _, ending = name.rpartition("/")
    has_variant = stem and _is_variant(name) and not registry.spelling(name, registry.ENVS)
    if has_variant and (found := preset_tables.own_or_family(agent, stem, ending)):
        name, preset = stem, found
    name = registry.env_name(name)
    task = Task.of_preset(name, preset_tables.starting_point(agent, name, preset))
    return task.making_way_for(list(settings)).changed(settings).make()


def _is_variant(name: str) -> bool:
    """Whether a preset's name ends in a variant. In "gymnasium:ALE/Pong-v5", it does not."""
    return ":" not in name or name.rpartition("/")[2].islower()
