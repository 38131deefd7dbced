"""What `check_env` asks of played steps, whether the environment runs in JAX or in Python.

Each function takes the environment's `name` for its message, and arrays with any leading axes.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import Obs, PyTree
from openclaw_jax.core.spaces import choice_sizes

COPIES = 8  # environments that are played side by side


def steps_to_play(max_steps: int) -> int:
    """Two time limits, or 1,000 steps if that is less."""
    return min(2 * max_steps, 1000)


def check_observations(name: str, spaces: PyTree, obs: Obs, next_obs: Obs) -> None:
    """Refuse an observation that is outside its space, or not finite."""
    named = named_leaves(spaces).items()
    for when, seen in (("before", obs), ("after", next_obs)):
        for (path, space), x in zip(named, jax.tree.leaves(seen), strict=True):
            own_axes = tuple(range(-len(space.shape), 0))
            inside = np.all(space.within(x) & np.isfinite(x), own_axes)
            if not inside.all():
                raise InputError(
                    f"{name}: {when} a step, the observation {path and f'{path!r} '}was "
                    f"{x[~inside][0]}, outside {space}. Widen the space, or clip the observation."
                )


def check_finite(name: str, reward: Any, results: Mapping[str, Any], ended: Any) -> None:
    """Refuse a reward that is not finite, or such a result of an episode that has `ended`."""
    numbers = {f"metric {metric!r}": x[ended] for metric, x in results.items()}
    for what, values in {"reward": reward, **numbers}.items():
        if not np.isfinite(values).all():
            raise InputError(
                f"{name}: the {what} was {values[~np.isfinite(values)][0]}; it must be finite."
            )


def check_masks(name: str, action_space: PyTree, action_mask: Any, acting: Any = True) -> None:
    """Refuse a mask that allows no action, in a step in which the agent was `acting`."""
    heads = np.split(action_mask, np.cumsum(choice_sizes(action_space))[:-1], axis=-1)
    if not all(head.any(-1).all(where=acting) for head in heads):
        raise InputError(
            f"{name}: the action mask allowed no action before the episode had ended. "
            "True means legal; keep one action legal, or terminate."
        )
