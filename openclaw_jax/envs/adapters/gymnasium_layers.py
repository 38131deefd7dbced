"""Reaching the layers of Gymnasium's environments, also those in a vector's worker processes.

Those processes import this module, so it must not import JAX.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

_PATCHES, _VISITOR = "_openclaw_jax_patches", "_openclaw_jax_visitor"


def layers(env: Any) -> list[Any]:
    """A single or vector environment and its wrappers, from the innermost."""
    import gymnasium

    is_wrapper = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [*layers(env.env), env] if is_wrapper else [env]


class Patches:
    """Attributes that are set on an environment's objects while the library plays in it.

    Copies are made without them, so an environment can look ahead in a copy of itself.

    Attributes:
        owner: What plays in it.
    """

    def __init__(self, env: Any, owner: Any) -> None:
        self.owner = owner
        self._changes: list[tuple[Any, str, list[Any]]] = []
        self.set(layers(env)[0], _PATCHES, self)
        for layer in layers(env):
            self.set(layer, "__reduce_ex__", functools.partial(self._reduced, layer))

    def __deepcopy__(self, memo: Any) -> "Patches":
        return self

    def _reduced(self, layer: Any, protocol: int) -> Any:
        with self.lifted():
            parts = layer.__reduce_ex__(protocol)
            return tuple(dict(x) if x is vars(layer) else x for x in parts)

    @staticmethod
    def on(env: Any) -> "Patches | None":
        """Those of an environment that is in use."""
        return vars(layers(env)[0]).get(_PATCHES)

    def set(self, thing: Any, name: str, value: Any) -> None:
        """Set an instance attribute until `undo`."""
        own = vars(thing)
        self._changes.append((thing, name, [own[name]] if name in own else []))
        # Unlike a method, a function is not copied with the attributes that a snapshot saves.
        is_bound = inspect.ismethod(value) or isinstance(value, functools.partial)
        own[name] = (lambda *args, **kwargs: value(*args, **kwargs)) if is_bound else value

    def undo(self) -> None:
        """Put back what was there."""
        while self._changes:
            thing, name, before = self._changes.pop()
            vars(thing).pop(name, None)
            if before:
                vars(thing)[name] = before[0]

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Undo them for a while."""
        now = [(thing, name, vars(thing)[name]) for thing, name, _ in self._changes]
        self.undo()
        try:
            yield
        finally:
            for change in now:
                self.set(*change)


def unpatched(env: Any) -> contextlib.AbstractContextManager[None]:
    """Within it, an environment is as its user made it, even if it is in use."""
    patches = Patches.on(env)
    return contextlib.nullcontext() if patches is None else patches.lifted()


class SubEnvs:
    """Single environments, in this process or in the workers of an `AsyncVectorEnv`."""

    def __init__(self, envs: Any) -> None:
        self._envs = envs
        if not isinstance(envs, list):
            envs.set_attr(_VISITOR, _Visitor())

    @classmethod
    def of(cls, vector: Any) -> "SubEnvs":
        """Those in a vector environment. One that simulates them all at once has none."""
        import gymnasium

        base = layers(vector)[0]
        if isinstance(base, gymnasium.vector.SyncVectorEnv):
            return cls(list(base.envs))
        return cls(base if isinstance(base, gymnasium.vector.AsyncVectorEnv) else [])

    def __bool__(self) -> bool:
        return not isinstance(self._envs, list) or bool(self._envs)

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`function(env, *arguments)` for each, in its own process."""
        if isinstance(self._envs, list):
            return [function(env, *arguments) for env in self._envs]
        results = list(self._envs.call(_VISITOR, function, *arguments))
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results


class _Visitor:
    """Calls a function with the environment that it is an attribute of.

    A worker can be told to set and to call an attribute, but never passes the environment itself.
    So that is looked up among the worker's variables.
    """

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        import gymnasium

        frame: Any = inspect.currentframe()
        try:
            envs = [x for x in frame.f_back.f_locals.values() if isinstance(x, gymnasium.Env)]
            return function(max(envs, key=lambda env: len(layers(env))), *arguments)
        except Exception as error:  # which would end the worker
            return error
