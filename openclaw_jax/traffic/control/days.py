"""The days on which controllers are compared, and their simulation in a corridor's model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import checked_seed, whole_number
from openclaw_jax.core.policy import Policy
from openclaw_jax.traffic.control.checks import check_enough_days
from openclaw_jax.traffic.model.corridor import Corridor, Trace
from openclaw_jax.traffic.model.prediction import Inputs
from openclaw_jax.traffic.model.recorded import DemandEnv

MAX_DAYS = 10_000


def day_names(env: DemandEnv) -> tuple[str, ...]:
    """Each recorded day's date, or its number if the demand came as an array."""
    return env.dates or tuple(f"day {day + 1}" for day in range(len(np.asarray(env.demand))))


def median_index(values: np.ndarray) -> int:
    """The index of the median; of the higher one, if the number of values is even."""
    return int(np.argsort(values)[len(values) // 2])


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
    if not repeat:
        check_enough_days(days, len(recorded))
    rounds, chosen = np.divmod(np.arange(days or len(recorded)), len(recorded))
    names = day_names(env)
    return env.replace(
        demand=env.demand_scale * recorded[chosen],
        demand_scale=1,
        exit_shares=None if env.exit_shares is None else env.exit_shares[chosen],
        measured=None if env.measured is None or env.demand_scale != 1 else env.measured[chosen],
        clock=env.clock,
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


def inputs_of(env: Corridor, trace: Trace | None = None) -> Inputs:
    """What drives the road on its `fixed_days`: without control, or with that of a trace."""
    demand = np.asarray(env.demand)
    by_minute = jax.vmap(env.exit_shares_at, (None, 0))
    shares = np.asarray(jax.vmap(by_minute, (0, None))(*map(np.arange, demand.shape[:2])))
    if trace is None:
        return Inputs(demand, shares)
    rates = np.full_like(demand, np.inf)
    rates[..., env.meters.entries] = trace.rates
    return Inputs(demand, shares, np.asarray(env.rules.shares(trace.levels)), rates[..., 1:])


def run_in_model(policy: Policy, env: Corridor, seed: int) -> Trace:
    """Simulate each of the `fixed_days`, without `variation`. All policies get the same noise."""
    keys = draws.split(jax.random.key(np.uint32(seed), impl="threefry2x32"), 2)
    days = np.arange(len(env.dates))
    return jax.device_get(_run(policy, env.unlabelled(), days, draws.split(keys[1], len(days))))


@jax.jit
def _run(policy: Policy, env: Corridor, days: jax.Array, keys: jax.Array) -> Trace:
    def one_day(day: jax.Array, key: jax.Array) -> Trace:
        def step(carry: Any, key: jax.Array) -> tuple[Any, Trace]:
            before, obs, memory, reward = carry
            told = {"reward": reward} if policy.needs_reward else {}
            action, memory = policy.step(memory, obs, **told)
            after, obs, minute = env.advance(key, before, action)
            reward = env.reward(before.delay - after.delay, before.posted, after.posted)
            trace = Trace(minute, after.posted.levels, env.rates(after.posted))
            return (after, obs, memory, reward), trace

        keys = draws.split(key, env.max_steps + 1)
        start = *env.start_day(keys[-1], day, env.diagram), policy.initial_memory(), jnp.float32(0)
        return jax.lax.scan(step, start, keys[:-1])[1]

    return jax.vmap(one_day)(days, keys)
