"""Refusing a new run with a setting that can have no effect on it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from openclaw_jax.core.construction import has_tracers, is_same, is_stored
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.remaking import users_code_names
from openclaw_jax.core.settings import fields
from openclaw_jax.core.spec import Spec


class Unused(NamedTuple):
    """Why a setting has no effect.

    Attributes:
        reason: As in "without prioritized=True".
        cause: The setting that would make it matter, if there is one.
        is_usual: Whether presets and stored runs commonly set it anyway. It is then refused only
            if someone has changed it, by `replace` or in a grid.
    """

    reason: str
    cause: str | None = None
    is_usual: bool = False


# The settings of playing, and of the replay that it fills.
_OF_PLAYING = (
    *("stagger", "replay_capacity", "replay_spare", "updates_per_iteration", "warmup_steps"),
    *("exploration_noise", "noise_correlation", "least_exploration", "noise_hold"),
    *("epsilon_start", "epsilon_end", "epsilon_fraction"),
)


def check_new_runs(agents: Sequence[Any], spec: Spec, *, offline: bool = False) -> None:
    """Refuse a setting that was chosen for these runs, if it has an effect on none of them."""
    if is_stored():
        return
    for agent in agents:
        agent.check_unambiguous(spec)
    first = agents[0]
    defaults = {field.name: field.default for field in fields(type(first))}
    idle = [name for name in _OF_PLAYING if offline and name in defaults]
    for_all = dict.fromkeys(idle, Unused("in offline learning", is_usual=True))
    unused = [for_all | agent.unused_settings(spec) for agent in agents]
    for name, why in unused[0].items():
        values = [getattr(agent, name, None) for agent in agents]
        if has_tracers(values) or not all(name in own for own in unused):
            continue
        is_varied = not all(is_same(x, values[0]) for x in values)
        # Whoever switches a feature off need not reset its settings too.
        is_chosen = why.cause not in first._replaced and not is_same(values[0], defaults[name])
        is_chosen &= name in first._replaced or not why.is_usual
        if (is_varied or is_chosen) and not users_code_names(type(first), name):
            raise InputError(
                f"{name} has no effect on {type(first).__name__} {why.reason}. Change that, or "
                f"leave {name} at {defaults[name]!r}."
            )
