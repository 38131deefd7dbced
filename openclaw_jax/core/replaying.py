"""Repeating a constructor's call, with the arguments and the random numbers that it had."""

import argparse
import contextlib
import copy
import dataclasses
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from openclaw_jax.core.identity import value_key

RandomState = tuple[Any, Any]  # of NumPy's global generator, and of Python's
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def snapshot(value: Any, depth: int = 6) -> Any:
    """A copy of an argument's containers, configurations and generators, sharing all else."""
    if type(value) in _GENERATORS:
        return copy.deepcopy(value)
    if depth and type(value) is dict:
        return {name: snapshot(x, depth - 1) for name, x in value.items()}
    if depth and type(value) in (list, tuple, set):
        return type(value)(snapshot(x, depth - 1) for x in value)
    if depth and _is_configuration(value):
        value = copy.copy(value)
        vars(value).update(snapshot(vars(value), depth - 1))
    return value


def _is_configuration(value: Any) -> bool:
    if callable(value) or hasattr(value, "_origin") or not hasattr(value, "__dict__"):
        return False
    if dataclasses.is_dataclass(value):
        return not value.__dataclass_params__.frozen  # type: ignore[union-attr]
    return isinstance(value, types.SimpleNamespace | argparse.Namespace)


def as_compared(value: Any) -> Any:
    """An argument in a form that equals that of its snapshot: a generator's is its state."""
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return value.bit_generator.state if isinstance(value, np.random.Generator) else value


def random_state() -> RandomState:
    """The state of the global generators."""
    return np.random.get_state(legacy=False), random.getstate()


def has_drawn_since(before: RandomState) -> bool:
    """Whether the global generators have moved on."""
    now = random_state()
    return now[1] != before[1] or value_key(now[0]) != value_key(before[0])


@contextlib.contextmanager
def drawing_from(state: RandomState | None) -> Iterator[None]:
    """A block in which the global generators start from `state`, if there is one."""
    if state is None:
        yield
        return
    before = random_state()
    _set(state)
    try:
        yield
    finally:
        _set(before)


def _set(state: RandomState) -> None:
    np.random.set_state(state[0])
    random.setstate(state[1])
