"""Seeding the random generators that an environment's own `reset(seed=...)` may leave out."""

import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_GENERATORS = np.random.Generator | np.random.RandomState | random.Random
SPACES = ("action_space", "observation_space")


class Randomness:
    """The generators of an environment's layers and spaces, and the global ones."""

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers
        kinds = [kind for layer in layers for kind in type(layer).__mro__]
        modules = [sys.modules.get(kind.__module__) for kind in kinds]
        self._shared = [np.random, random, *_generators_in([*kinds, *modules])]
        self._before = [(x, _state_of(x)) for x in (*self._shared, *self._own())]

    def _own(self) -> list[Any]:
        """Those that the layers hold, or objects of theirs such as an opponent."""
        parts = [x for layer in self._layers for x in vars(layer).values()]
        parts = [x for x in parts if not isinstance(x, type | types.ModuleType)]
        return _generators_in([*self._layers, *parts])

    def _spaces(self) -> Iterator[Any]:
        for layer in self._layers:
            yield from (getattr(layer, name) for name in SPACES if hasattr(layer, name))

    def seed(self, seed: int) -> None:
        """Give each a stream of its own, which depends on `seed` alone."""
        everything = [*self._shared, *{id(x): x for x in self._spaces()}.values(), *self._own()]
        seeds = np.random.SeedSequence([seed, 1]).generate_state(len(everything)).tolist()
        for generator, own in zip(everything, seeds, strict=True):
            _seed(generator, own)
        self._next = seeds[0]

    def take_turn(self) -> None:
        """Seed the shared ones anew, so that other environments' draws do not affect this one."""
        for generator in self._shared:
            self._next = (self._next + 1) % 2**32
            _seed(generator, self._next)

    def restore(self) -> None:
        """Leave the generators as they were, since the user's program may draw from them too."""
        for generator, state in self._before:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            else:
                (getattr(generator, "setstate", None) or generator.set_state)(state)


def _generators_in(holders: list[Any]) -> list[Any]:
    found = {
        id(x): x
        for holder in holders
        for name, x in list(getattr(holder, "__dict__", {}).items())
        if issubclass(type(x), _GENERATORS)
        and not isinstance(x, random.SystemRandom)
        and not (name == "_np_random" and isinstance(x, np.random.Generator))  # Gymnasium's own
    }
    return list(found.values())


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(False)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)
