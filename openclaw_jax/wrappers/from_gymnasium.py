"""What Gymnasium's wrappers become inside a served policy."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from openclaw_jax.core.conversion import Conversion, Standardize, Undeclared
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, Memory
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.gymnasium import Gymnasium
from openclaw_jax.envs.adapters.gymnasium_effects import Effect
from openclaw_jax.envs.adapters.gymnasium_spaces import ours
from openclaw_jax.wrappers.conversions import Flatten, Hold, Stack


class Stretch(Conversion):
    """`RescaleAction` and `ClipAction`: scale × action + shift, within the environment's bounds."""

    scale: Any
    shift: Any

    keeps_keys: ClassVar[bool] = True

    def act(self, memory: Memory, action: Action) -> tuple[Memory, Action]:
        return memory, self.spec.action_space.nearest(self.scale * action + self.shift)


def gymnasium_conversions(env: Gymnasium) -> list[Conversion]:
    """Those of its wrappers, from the innermost."""
    found = []
    for effect in env.effects:
        try:
            spec = Spec(ours(effect.spaces[0]), ours(effect.spaces[1], action=True), env.masked)
            own = [one.replace(spec=one.spec or spec) for one in _conversions(effect, env)]
        except InputError:  # the wrapper turns spaces that no policy has into others
            own = [Undeclared()]
        found += [one.replace(origin=effect.origin) for one in own]
    return found


def _conversions(effect: Effect, env: Gymnasium) -> Iterator[Conversion]:
    numbers = effect.numbers
    match effect.kind:
        case "declared":
            yield from numbers
        case "normalize":
            moments = env.statistics[effect.estimators[0]]
            yield Standardize(*_float32(moments["mean"], moments["var"], *numbers))
        case "standardize":
            mean, variance, limit = numbers
            yield Standardize(*_float32(mean, variance, 0, limit))
        case "flatten":
            yield Flatten()
        case "stack":
            yield Stack(int(numbers[0]))
        case "hold":
            yield Hold(int(numbers[0]))
        case "stretch":
            yield Stretch(*_float32(*numbers))
        case _:
            yield Undeclared()


def _float32(*numbers: Any) -> list[Any]:
    return [np.asarray(x, np.float32) for x in numbers]
