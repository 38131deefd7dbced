"""Which parameters of a gymnax task derive from others, and which it reads at all."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import jax


class Rule(NamedTuple):
    """How one parameter follows from others."""

    combine: Callable[..., Any]
    sources: tuple[str, ...]

    def value(self, parameters: Mapping[str, Any]) -> Any:
        """What follows from these parameters."""
        return self.combine(*(parameters[name] for name in self.sources))

    def holds(self, given: Any, parameters: Mapping[str, Any]) -> bool:
        """Whether a given value is the one that follows. A traced one is taken to be."""
        values = given, self.value(parameters)
        return any(map(is_traced, values)) or math.isclose(*values, rel_tol=1e-5)


# gymnax keeps these as parameters of their own, and leaves it to the user to update them.
_CART_POLE = {
    "total_mass": Rule(operator.add, ("masscart", "masspole")),
    "polemass_length": Rule(operator.mul, ("masspole", "length")),
}


def derived(parameters: Mapping[str, Any]) -> dict[str, Rule]:
    """The rule for each of a task's parameters that follows from others."""
    return {k: x for k, x in _CART_POLE.items() if parameters.keys() >= {k, *x.sources}}


def sources_of(rules: Mapping[str, Rule]) -> set[str]:
    """The parameters from which others follow."""
    return {name for rule in rules.values() for name in rule.sources}


def is_traced(value: Any) -> bool:
    """Whether a value is known only when a compiled program runs."""
    return isinstance(value, jax.core.Tracer)


class _Untouchable:
    """A value with which nothing can be done, not even a test or a comparison."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("The value is used.")

    __bool__ = __eq__ = __ne__ = __hash__ = __str__ = _refuse


def is_read(use: Callable[[Any, Any], Any], env: Any, name: str) -> bool:
    """Whether `use(env, params)` needs a parameter: it fails once that is made untouchable."""
    try:
        use(env, env.default_params.replace(**{name: _Untouchable()}))
    except Exception:
        return True
    return False
