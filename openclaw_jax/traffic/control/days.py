"""The days on which controllers are compared, and a corridor's run through them in the model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError, checked_seed, whole_number
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.record import Record
from openclaw_jax.traffic.model.cells import Minute
from openclaw_jax.traffic.model.corridor import Corridor

MAX_DAYS = 10_000


class Trace(Record):
    """All that a controller's days showed. Each array starts with the axes `[days, minutes]`."""

    minutes: Minute
    levels: Any  # of each sign


def fixed_days(env: Corridor, days: int | None, seed: int, *, repeat: bool = False) -> Corridor:
    """The corridor with just the days to report on, as recorded demand with a label for each.

    With `repeat`, recorded days are taken in turn until there are enough.
    """
    key = jax.random.key(np.uint32(checked_seed(seed)))
    if days is not None:
        days = whole_number("days", days, high=MAX_DAYS, example=20)
    if isinstance(env.demand, str):
        count = days or (200 if env.demand == "random" else 1)
        flows = np.maximum(_drawn_demand(env, draws.split(key, count)), 0)
        labels = tuple(f"{env.demand} day {day + 1}" for day in range(count))
        return env.replace(demand=flows, dates=labels, demand_scale=1)
    recorded = np.asarray(env.demand)
    if days is not None and days > len(recorded) and not repeat:
        raise InputError(
            f"days={days}, but the demand holds {len(recorded)}. Try days={len(recorded)}."
        )
    rounds, chosen = np.divmod(np.arange(days or len(recorded)), len(recorded))
    names = env.dates or [f"day {day + 1}" for day in range(len(recorded))]
    return env.replace(
        demand=env.demand_scale * recorded[chosen],
        demand_scale=1,
        exit_shares=None if env.exit_shares is None else env.exit_shares[chosen],
        dates=tuple(
            f"{names[day]}, seed {again + 1}" if rounds[-1] else names[day]
            for day, again in zip(chosen, rounds, strict=True)
        ),
    )


@jax.jit
def _drawn_demand(env: Corridor, keys: jax.Array) -> jax.Array:
    def one_day(key: jax.Array) -> jax.Array:
        def minute(day: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
            return env.a_minute_later(inputs[0], day), env.demand_at(day, inputs[1])

        keys = draws.split(key, env.max_steps + 1)
        inputs = keys[1:], jnp.arange(env.max_steps)
        return jax.lax.scan(minute, env.reset(keys[0])[0].day, inputs)[1]

    return jax.vmap(one_day)(keys)


def run_in_model(policy: Policy, env: Corridor, seed: int) -> Trace:
    """Each of the `fixed_days`, with the file's capacity, and the same noise for any policy."""
    keys = draws.split(jax.random.key(np.uint32(seed), impl="threefry2x32"), 2)
    days = np.arange(len(env.dates))
    # The labels are static, and would make each set of days a program of its own.
    unlabelled = env.replace(dates=(), notes=())
    return jax.device_get(_run(policy, unlabelled, days, draws.split(keys[1], len(days))))


@jax.jit
def _run(policy: Policy, env: Corridor, days: jax.Array, keys: jax.Array) -> Trace:
    def one_day(day: jax.Array, key: jax.Array) -> Trace:
        def step(carry: Any, key: jax.Array) -> tuple[Any, Trace]:
            state, obs, memory = carry
            action, memory = policy.step(memory, obs)
            state, obs, minute = env.advance(key, state, action)
            return (state, obs, memory), Trace(minute, state.posted.levels)

        start = *env.start_day(day, env.diagram), policy.initial_memory()
        return jax.lax.scan(step, start, draws.split(key, env.max_steps))[1]

    return jax.vmap(one_day)(days, keys)
