"""Agents and environments by name. A name's code is imported only when it is used."""

import functools
import importlib
import inspect
import pkgutil
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.renamed import check_not_retired


class Entry(NamedTuple):
    """What a name stands for: a class or function, or where to find it, as `module:attribute`."""

    target: str | Callable[..., Any]
    summary: str = ""
    built_in: bool = False


class Registry(Mapping[str, Entry]):
    """Entries by name, in any letter case. Installed packages add theirs by entry points."""

    def __init__(self, kind: str, entry_points: str | None = None) -> None:
        self.kind, self._entry_points = kind, entry_points
        self.entries: dict[str, Entry] = {}

    def __iter__(self) -> Iterator[str]:
        self._add_installed()
        return iter(list(self.entries))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> Entry:
        if name not in self.entries:
            self._add_installed()
        return self.entries[name]

    def find(self, name: object) -> str:
        """A name in its registered letter case."""
        # Looking for installed packages takes time, so the known names are tried first.
        return spelling(name, self.entries) or find_name(self.kind, name, self)

    def load(self, name: object) -> Any:
        """The class or function that a name stands for."""
        entry = self[name := self.find(name)]
        if not isinstance(entry.target, str):
            return entry.target
        if entry.built_in:
            return pkgutil.resolve_name(entry.target)
        target = imported(entry.target)
        self.entries[name] = Entry(target, _first_line(target))
        return target

    def register(self, name: str, target: Callable[..., Any]) -> None:
        """Add a user's name. A second registration replaces the first, as notebooks need."""
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w./-]*", name):
            raise InputError(
                f"An {self.kind}'s name is made of letters, digits and dashes, got {name!r}. "
                "Try 'Walk-v0'."
            )
        if taken := spelling(name, self.entries):
            if self.entries[taken].built_in:
                raise InputError(f"{taken} is a built-in {self.kind}. Try the name 'my-{name}'.")
            del self.entries[taken]
        self.entries[name] = Entry(target, _first_line(target))

    def _add_installed(self) -> None:
        import importlib.metadata

        if self._entry_points is not None:
            for point in importlib.metadata.entry_points(group=self._entry_points):
                if not spelling(point.name, self.entries):
                    self.entries[point.name] = Entry(point.value, f"From {point.module}")


AGENTS = Registry("agent", "openclaw_jax.agents")
ENVS = Registry("environment", "openclaw_jax.envs")
# Each takes a name in its own library, as in "gymnasium:LunarLander-v3".
ADAPTERS = Registry("adapter")
# Each is a subclass of `Architecture`: an actor and a critic for the on-policy agents.
ARCHITECTURES = Registry("architecture")
# Each gives the HTML with which a notebook shows objects of the class of its name.
SUMMARIES = Registry("summary")

_named_modules: dict[str, types.ModuleType] = {}
# The class that each registered function was last seen to make.
_made_classes: dict[Callable[..., Any], type] = {}


def register_env(name: str, make: Callable[..., Any], **settings: Any) -> None:
    """Name an environment of your own, for `make_env`, `load`, presets, commands and jobs.

    Args:
        name: Such as "Walk-v0".
        make: A subclass of `Env` or of `gymnasium.Env`, or a function that returns an `Env`.
        settings: Arguments for `make`, which those of `make_env` override.
    """
    if not callable(make):
        raise InputError(
            f"register_env needs a class or a function, got {make!r}. "
            f"Try register_env({name!r}, {type(make).__name__})."
        )
    ENVS.register(name, functools.partial(make, **settings) if settings else make)


def register_agent(name: str, agent_class: type) -> None:
    """Name an agent class of your own, for `preset`, `load`, commands and jobs.

    A subclass of a registered agent inherits its presets, except for the settings to which the
    subclass gives other defaults.
    """
    if not (isinstance(agent_class, type) and hasattr(agent_class, "steps_per_iteration")):
        raise InputError(
            f"register_agent needs a subclass of Agent, got {agent_class!r}. "
            "Pass the class itself, without parentheses."
        )
    AGENTS.register(name, agent_class)


def agent_name(name: str) -> str:
    """An agent's name in its registered letter case. A `module:Class` stays as it is."""
    return name if isinstance(name, str) and ":" in name else AGENTS.find(name)


def env_name(name: str) -> str:
    """An environment's name in its registered letter case. One with a colon stays as it is."""
    check_not_retired(name)
    return name if isinstance(name, str) and ":" in name else ENVS.find(name)


def agent_class(name: str) -> Any:
    """The class of a registered agent, or of a user's `module:Class`."""
    found = imported(name) if ":" in agent_name(name) else AGENTS.load(name)
    if not hasattr(found, "steps_per_iteration"):
        raise InputError(f"{name} is no subclass of Agent. Try ppo.")
    return found


def env_class(name: str) -> Any:
    """What makes an environment: a registered class, an adapter, or a user's `module:Class`."""
    library, colon, rest = env_name(name).partition(":")
    if colon and library.lower() in ADAPTERS:
        return functools.partial(ADAPTERS.load(library), rest)
    make = imported(name) if colon else ENVS.load(name)
    kind, settings = _parts(make)
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is not None and isinstance(kind, type) and issubclass(kind, gymnasium.Env):
        return functools.partial(ADAPTERS.load("gymnasium"), kind, **settings)
    return make


def is_safe_to_load(name: str) -> bool:
    """Whether a name from a file is known here already, so that the file decides no import."""
    library, colon, rest = name.partition(":")
    if colon:
        return library in ADAPTERS and ":" not in rest
    return any(name in table for table in (AGENTS, ENVS))


def is_users_name(name: str | None) -> bool:
    """Whether a user or an installed package registered this name."""
    return any(name in t.entries and not t.entries[name].built_in for t in (AGENTS, ENVS))


def name_of(thing: Any) -> str | None:
    """The registered name of an agent, or of an environment inside any wrappers; or None."""
    thing = _unwrapped(thing)
    path = path_of(type(thing))
    for library, entry in ADAPTERS.items():
        if entry.target == path:
            if isinstance(thing.source, str):
                return f"{library}:{thing.source}"
            path = path_of(thing.source)
    fits: dict[str, tuple[bool, bool, int]] = {}
    for name, entry in (*AGENTS.entries.items(), *ENVS.entries.items()):
        make, settings = _parts(entry.target)
        if path in (path_of(make), path_of(_made_classes.get(make))):
            same = all(repr(getattr(thing, k, x)) == repr(x) for k, x in settings.items())
            fits[name] = same, bool(settings) or entry.built_in, len(settings)
    # One class may have several names. The one whose settings fit best is taken.
    return max(fits, key=fits.__getitem__, default=None)


def label_of(thing: object) -> str:
    """What messages and pictures call an agent or environment."""
    return name_of(thing) or type(_unwrapped(thing)).__name__


def _unwrapped(thing: Any) -> Any:
    return getattr(thing, "unwrapped", thing)


def make_env(name: str, **settings: Any) -> Any:
    """An environment by name, with any of its settings changed.

    Beside the registered names, it takes `module:Class`, and `SUITE:NAME` for gymnasium, gymnax,
    brax, jumanji, pgx, craftax, xminigrid, playground, jaxmarl and envpool.

    >>> make_env("Pendulum-v1", gravity=9.81).max_steps
    200
    """
    make = env_class(name)
    if not hasattr(make, "validate"):  # declared settings have clearer messages of their own
        try:
            inspect.signature(make).bind(**settings)
        except TypeError as error:
            raise InputError(
                f"Cannot make {name}: {error}. It takes {inspect.signature(make)}."
            ) from None
    env = make(**settings)
    if inspect.isfunction(function := _parts(make)[0]):
        _made_classes[function] = type(env)
    return env


def spelling(name: object, names: Mapping[str, object]) -> str | None:
    """The one of `names` that differs from `name` in letter case at most, or None."""
    return next((known for known in names if known.lower() == str(name).lower()), None)


def find_name(kind: str, name: object, names: Mapping[str, object]) -> str:
    """`spelling`, with an error that suggests the nearest name."""
    if (known := spelling(name, names)) is None:
        raise unknown(kind, name, names)
    return known


def _parts(make: Any) -> tuple[Any, dict[str, Any]]:
    """A class or function, and the settings that it was registered with."""
    return (make.func, make.keywords) if isinstance(make, functools.partial) else (make, {})


def path_of(target: Any) -> str:
    """A class or function as `module:name`."""
    if isinstance(target, str):
        return target
    return f"{getattr(target, '__module__', '')}:{getattr(target, '__qualname__', id(target))}"


def _first_line(target: Callable[..., Any]) -> str:
    return (_parts(target)[0].__doc__ or "").strip().partition("\n")[0]


def import_module(name: str) -> types.ModuleType:
    """Import a module that the user has named. Stored runs may then use its agent classes."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is no module's name. For the file walk.py, write walk.")
    try:
        _named_modules[name] = module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {name}: {error}. Name a module in the current folder or an "
            f"installed one, or one of {', '.join(ADAPTERS)}."
        ) from error
    return module


def named_modules() -> list[str]:
    """The modules that the user has named."""
    return list(_named_modules)


def named_class(name: str, base: type) -> Any:
    """The subclass of `base` of this name in a module that the user has named, or None."""
    found = (vars(module).get(name) for module in reversed(_named_modules.values()))
    return next((x for x in found if isinstance(x, type) and issubclass(x, base)), None)


def imported(path: str) -> Any:
    """The class or function at `module:Class`, which the user has typed."""
    module_name, _, attribute = path.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), attribute)):
        raise InputError(f"{path!r} is no module:Class. For Walk in walk.py, write walk:Walk.")
    module = import_module(module_name)
    if not callable(getattr(module, attribute, None)):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        raise unknown(f"class in {module_name}:", attribute, classes)
    return getattr(module, attribute)
