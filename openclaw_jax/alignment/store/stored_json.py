"""What each piece of JSON in a profile's store must look like."""

from collections.abc import Callable
from typing import Any

from openclaw_jax.alignment.reward import SIGNALS, Scorer
from openclaw_jax.alignment.store.conversation_state import ConversationState
from openclaw_jax.alignment.terms import HEADS, STATE_SIZE, Facts

OWN = "own."  # in a stored action, the prefix of the name of each of the person's own choices


def _numbers(values: Any, count: int | None = None) -> bool:
    return all(isinstance(x, int | float) for x in values) and count in (None, len(values))


def _options(action: Any) -> bool:
    heads_exist = all(head in HEADS or head.startswith(OWN) for head in action)
    return heads_exist and all(isinstance(x, str | bool) for x in action.values())


def _texts(values: Any) -> bool:
    return all(isinstance(x, str) for x in values)


# A value that a task does not have yet, such as the signals of an open one, is an empty object.
_CHECKS: dict[str, Callable[[Any], bool]] = {
    "state": lambda x: _numbers(x, STATE_SIZE),
    "technologies": _texts,
    "words": _texts,
    "advice": _options,
    "action": _options,
    "correction": _options,
    "once": _options,
    "before": lambda x: _numbers([x["at"], x["last"]]) and _texts(x["words"]),
    "chances": lambda x: x == {} or all(_numbers(x[head].values()) for head in HEADS),
    "facts": lambda x: x.keys() <= set(Facts._fields) and _numbers(x.values()),
    "signals": lambda x: tuple(x) in ((), SIGNALS) and _numbers(x.values()),
    "scorer": lambda x: (
        x.keys() == set(Scorer._fields)
        and _numbers([*x["weights"], x["tasks"], x["performance"]], len(SIGNALS) + 2)
    ),
    "preferences": lambda x: (
        isinstance(x["tech_stack"]["primary"], str) and _numbers([x["workflow"]["test_ratio"]])
    ),
    "analyzed": lambda x: all(map(_CHECKS["preferences"], x.values())),
    "conversation": lambda x: x.keys() <= vars(ConversationState()).keys(),
    "settled_after": lambda x: isinstance(x, int),
    "caught_up_to": lambda x: x is None or isinstance(x, int),
    "imported": lambda x: _numbers([x["after"], x["performance"]]) and "metadata" in x,
}


def is_well_formed(name: str, value: Any) -> bool:
    """Whether a value has the form that the column or note of this name requires."""
    try:
        return name not in _CHECKS or _CHECKS[name](value)
    except (KeyError, TypeError, AttributeError):
        return False
