"""MuJoCo Warp's state, as a state of one environment.

Warp keeps the contacts of all environments in one pool, so those arrays have no batch axis. Each
step finds the contacts anew. The pool is therefore left out of the state, and made for each step.
"""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.extras import require
from openclaw_jax.core.record import Record, static_field


class OwnPart(Record):
    """The arrays of Warp that belong to one environment, and what is needed to add the others."""

    arrays: dict[str, jax.Array]
    sizes: tuple[tuple[str, int], ...] = static_field()
    shared: tuple[tuple[str, jax.ShapeDtypeStruct], ...] = static_field()


def without_pool(data: Any) -> Any:
    """An `mjx.Data` in which every array belongs to one environment."""
    if not is_warp(data):
        return data
    fields = vars(data._impl)
    unbatched = sorted(fields.keys() & _types().DATA_NON_VMAP)
    arrays = {name: x for name, x in fields.items() if name not in unbatched}
    sizes = {name: fields[name] for name in unbatched if not jnp.ndim(fields[name])}
    shared = {
        name: jax.ShapeDtypeStruct(fields[name].shape, fields[name].dtype)
        for name in unbatched
        if name not in sizes
    }
    return data.replace(_impl=OwnPart(arrays, tuple(sizes.items()), tuple(shared.items())))


def with_pool(data: Any, mj_model: Any) -> Any:
    """The `mjx.Data` that `without_pool` was given, with no contacts in its pool."""
    own = data._impl
    if not isinstance(own, OwnPart):
        return data
    sizes = dict(own.sizes)
    shared = {name: jnp.zeros(x.shape, x.dtype) for name, x in own.shared}
    # These are constant tables of indices, which only some solvers have.
    if tables := [name for name, x in own.shared if name.startswith("cdof_tri") and x.size]:
        mjx = require("mujoco.mjx", "playground")
        fresh = mjx.make_data(mj_model, impl="warp", nvmax=sizes["nvmax"])._impl
        shared |= {name: getattr(fresh, name) for name in tables}
    return data.replace(_impl=_types().DataWarp(**own.arrays, **sizes, **shared))


def is_warp(data_or_model: Any) -> bool:
    """Whether an `mjx.Data` or an `mjx.Model` is Warp's."""
    return getattr(getattr(data_or_model, "impl", None), "value", None) == "warp"


def overflow_metrics(data: Any) -> dict[str, jax.Array]:
    """Whether Warp has dropped contacts or constraints, for lack of room."""
    own = getattr(data, "_impl", None)
    if not isinstance(own, OwnPart) or "overflow" not in own.arrays:
        return {}
    return {"physics_overflow": (own.arrays["overflow"] & ~_iteration_limits()) != 0}


def quiet_model(model: Any) -> Any:
    """A model that does not print whenever the solver uses all its iterations.

    Playground allows very few on purpose, so that would be every step of every environment.
    """
    if not is_warp(model) or not hasattr(options := model.opt._impl, "warn_overflow"):
        return model
    options = options.replace(warn_overflow=int(options.warn_overflow) & ~_iteration_limits())
    return model.replace(opt=model.opt.replace(_impl=options))


def quiet_logs() -> None:
    """Keep Warp from printing a line for each kernel, unless the user has asked it for more."""
    warp = require("warp", "playground")
    if not hasattr(warp.config, "log_level"):
        warp.config.quiet = True
    elif warp.config.log_level == warp.LOG_INFO:
        warp.config.log_level = warp.LOG_WARNING


def _types() -> Any:
    return require("mujoco.mjx.warp.types", "playground")


def _iteration_limits() -> int:
    kinds = _types().mjwp_types.OverflowType
    return int(getattr(kinds, "ITERATIONS", 0) | getattr(kinds, "LS_ITERATIONS", 0))
