"""Tells the author of an environment what is wrong with it."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, checked_seed, unknown, whole_number
from openclaw_jax.core.experience import RESERVED
from openclaw_jax.core.leaf_paths import named_leaves, same_types
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import (
    PyTree,
    is_key,
    is_numeric,
    leading_size,
    strongly_typed,
    structure_of,
)
from openclaw_jax.core.spaces import Box, Space, zeros_in
from openclaw_jax.core.spec import Spec, flat_mask
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import Env, call_hook, spec_of, with_changes
from openclaw_jax.envs.episode_checks import (
    COPIES,
    check_finite,
    check_masks,
    check_observations,
    steps_to_play,
)
from openclaw_jax.envs.multi_agent import world_state_of
from openclaw_jax.envs.python_check import check_python_env
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.learning.distributions import (
    continuous_size,
    distribution_over,
    output_size,
    standard_noise,
)


class RandomPolicy(Policy):
    """Draws uniformly among the legal actions. Its greedy action is one fixed draw."""

    def sample_batch(
        self, key: jax.Array, obs: PyTree, action_mask: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        space, count = self.spec.action_space, leading_size(obs)
        if isinstance(space, Box):
            return jax.vmap(space.sample)(jax.random.split(key, count)), jnp.zeros(count)
        logits, log_std = jnp.zeros((count, output_size(space))), jnp.zeros(continuous_size(space))
        pi = distribution_over(space, logits, log_std, action_mask)
        action = pi.from_noise(standard_noise(key, space, (count,)))
        return pi.to_env(action), pi.log_prob(action)

    def act_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        return self.sample_batch(jax.random.key(0), obs, action_mask)[0]

    def value_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        return jnp.zeros(leading_size(obs))


def check_env(env: Env, *, seed: int = 0) -> None:
    """Raise `InputError` at the first way in which `env` breaks the protocol.

    It checks declarations, shapes and dtypes, then plays random legal actions in 8 copies, for
    two time limits or 1,000 steps. Observations must stay in their space, numbers stay finite,
    a legal action exist, and the same key give the same episode.

    >>> from openclaw_jax import make_env
    >>> check_env(make_env("CartPole-v1"))
    """
    check_types(env)
    if isinstance(env, PythonEnv):
        return check_python_env(env, checked_seed(seed))
    key = jax.random.key(np.uint32(checked_seed(seed)))
    # Two separate functions are traced separately, which exposes any hidden Python state.
    first, second = (jax.jit(lambda env, key: _play(env, key))(env, key) for _ in range(2))
    name, (steps, results) = type(env).__name__, jax.device_get(first)
    check_observations(name, env.observation_space, steps.obs, steps.next_obs)
    check_finite(name, steps.reward, results, vectorized.ended(env, steps))
    if steps.action_mask is not None:
        acting = True if steps.active is None else steps.active
        check_masks(name, env.action_space, steps.action_mask, acting)
    if not jax.tree.all(jax.tree.map(np.array_equal, first[0], second[0])):
        raise InputError(
            f"{name} gave two different episodes for one key. Draw random numbers from the key "
            "with jax.random, and keep all that changes in the state, not in self."
        )


def check_types(env: Env, policy: Policy | None = None) -> Any:
    """The part of `check_env` that computes nothing. `between_iterations` is given `policy`.

    Returns the jaxpr of all the environment's methods, or None if it runs in Python.
    """
    check_declarations(env)
    if isinstance(env, PythonEnv):
        return None
    if policy is None:
        policy = RandomPolicy(Spec(env.observation_space, env.action_space))
    # A new function each time, or JAX would answer from its cache after the code has been edited.
    return jax.make_jaxpr(lambda *args: _trace(*args))(env, policy)


def check_declarations(env: Env) -> None:
    """Check the spaces, the time limit and the attributes."""
    if not isinstance(env, Env):
        fix = "Subclass openclaw_jax.Env, or use make_env('CartPole-v1')."
        if isinstance(env, str):
            fix = f"Try make_env({env!r})."
        elif isinstance(env, type) and issubclass(env, Env):
            fix = f"Try {env.__name__}()."
        raise InputError(f"env must be an instance of Env, got {env!r}. {fix}")
    name = type(env).__name__
    examples = {
        "observation_space": "Box(-1.0, 1.0, (2,))",
        "action_space": "Discrete(3)",
        "max_steps": 200,
    }
    for attribute, example in examples.items():
        if getattr(env, attribute, None) is None:
            raise InputError(f"{name} declares no {attribute}. Try {attribute} = {example}.")
    for attribute in ("observation_space", "action_space"):
        declared = getattr(env, attribute)
        spaces = jax.tree.leaves(declared)
        if not spaces or not all(isinstance(space, Space) for space in spaces):
            raise InputError(
                f"{name}.{attribute} must be made of openclaw_jax's Box, Discrete or "
                f"MultiDiscrete, got {declared!r}. Try {attribute} = {examples[attribute]}."
            )
    if not isinstance(env.max_steps, int | np.integer):
        raise InputError(f"{name}.max_steps must be an int, got {env.max_steps!r}. Try 200.")
    whole_number("max_steps", env.max_steps, example=200)
    if env.score_direction not in ("max", "min"):
        raise unknown("score_direction", env.score_direction, ("max", "min"))
    for path, leaf in named_leaves(env).items():
        if not is_numeric(leaf):
            raise InputError(
                f"{name}.{path} is {leaf!r}, in one attribute with floats or arrays. Those are "
                "traced, and this cannot be: give it an attribute of its own."
            )


@contextlib.contextmanager
def explained(env: Env, method: str) -> Iterator[None]:
    """Turn JAX's errors about traced values into advice that names the user's line."""
    try:
        yield
    except (TypeError, IndexError) as error:
        ours = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        if not ours and "Tracer" not in str(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if "site-packages" not in f.filename and f.filename != __file__]
        where = f" ({own[-1].filename}, line {own[-1].lineno}: {own[-1].line})" if own else ""
        raise InputError(
            f"{type(env).__name__}.{method} cannot be compiled{where}: it uses a traced value as "
            "a Python one. Write jnp.where for `if`, & and | for `and` and `or`, jax.numpy for "
            "NumPy, and keep each size in an int attribute of its own."
        ) from error


def _trace(env: Env, policy: Policy) -> list[jax.Array]:
    name, key = type(env).__name__, jax.random.key(0)
    with explained(env, "between_iterations"):
        changes = call_hook(env, key, jnp.int32(0), policy)
        env = with_changes(env, changes)
        later = call_hook(env, key, jnp.int32(1), policy, changes)
    with explained(env, "reset"):
        state, first_obs = _unpack(env.reset(key), f"{name}.reset", ("state", "obs"))
        _check_obs(env, first_obs, "reset")
    if odd := [leaf for leaf in jax.tree.leaves(state) if not is_numeric(leaf)]:
        raise InputError(
            f"{name}.reset returned a state holding {odd[0]!r}. A state is a pytree of arrays: "
            "use a dict, a tuple or a NamedTuple."
        )
    state = strongly_typed(state)
    action = zeros_in(env.action_space, *env.agent_shape)
    with explained(env, "step"):
        parts = ("state", "obs", "reward", "terminated")
        after, obs, reward, terminated = _unpack(
            env.step(key, state, action), f"{name}.step", parts
        )
        _check_obs(env, obs, "step")
    same_types(state, after, f"In {name}.step, the state")
    _check_shape(reward, f"The reward of {name}.step", env.agent_shape)
    _check_shape(terminated, f"`terminated` of {name}.step", env.agent_shape)
    if jnp.issubdtype(jnp.result_type(terminated), jnp.floating):
        raise InputError(
            f"`terminated` of {name}.step must be a bool, got a float. "
            "The order is state, obs, reward, terminated."
        )
    truncated = _checked_truncation(env, after)
    with explained(env, "action_mask"):
        mask = env.action_mask(state)
    if mask is not None:
        shape = flat_mask(env.action_space, mask).shape
        if shape != (wanted := env.agent_shape + shape[-1:]):
            raise InputError(f"{name}.action_mask must have shape {wanted}, got {shape}.")
    with explained(env, "metrics"):
        metrics = env.metrics(state)
    if not isinstance(metrics, dict) or not all(isinstance(k, str) for k in metrics):
        raise InputError(f"{name}.metrics must return a dict of numbers by name, got {metrics!r}.")
    for metric, value in metrics.items():
        _check_shape(value, f"The metric {metric!r} of {name}")
        if metric in RESERVED:
            raise InputError(
                f"{name}.metrics uses the reserved name {metric!r}. Try 'my_{metric}'."
            )
    if env.score not in (scores := ("return", "length", *metrics)):
        raise unknown(f"score of {name}:", env.score, scores)
    results: Any = changes, later, state, first_obs, after, obs, reward, terminated, mask, metrics
    results += truncated, env.own_return(state), world_state_of(env, state)
    # Return the names as an array, so that renaming a result changes the trace too.
    names = np.frombuffer(repr([*named_leaves(results)]).encode(), np.uint8)
    return [jnp.asarray(x) for x in (names, *jax.tree.leaves(results))]


def _checked_truncation(env: Env, state: PyTree) -> Any:
    hook = f"{type(env).__name__}.truncated"
    if not callable(env.truncated):
        raise InputError(
            f"{hook} must be a method that says whether an episode is cut short, got "
            f"{env.truncated!r}. Give that attribute another name."
        )
    with explained(env, "truncated"):
        truncated = env.truncated(state)
    if not is_numeric(truncated) or jnp.issubdtype(jnp.result_type(truncated), jnp.floating):
        raise InputError(f"{hook} must return a bool, got {truncated!r}. Try a comparison.")
    if jnp.shape(truncated):  # one value may stand for all agents
        _check_shape(truncated, hook, env.agent_shape)
    return truncated


def _unpack(result: Any, method: str, parts: tuple[str, ...]) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(parts):
        got = f"{len(result)} values" if isinstance(result, tuple | list) else "no tuple"
        raise InputError(f"{method} must return ({', '.join(parts)}), got {got}.")
    return result


def _check_shape(value: Any, what: str, shape: tuple[int, ...] = ()) -> None:
    if not is_numeric(value) or jnp.shape(value) != shape:
        got = f"shape {jnp.shape(value)}" if is_numeric(value) else repr(value)
        each = " for each agent" if shape else ""
        raise InputError(f"{what} must be one number{each}, of shape {shape}; got {got}.")


def _check_obs(env: Env, obs: PyTree, method: str) -> None:
    where = f"{type(env).__name__}.{method}"
    try:
        conformed, axes = Spec(env.observation_space, env.action_space).conform_obs(obs)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if axes != env.agent_shape:
        rule = "An environment is unbatched."
        if env.agent_shape:
            rule = f"It needs a leading axis for its {env.agent_shape[0]} agents."
        raise InputError(
            f"{where}: the observation has shape {jax.tree.map(jnp.shape, conformed)}, but its "
            f"space is {env.observation_space}. {rule}"
        )
    spaces, structure = jax.tree.leaves(env.observation_space), structure_of(env.observation_space)
    for space, part in zip(spaces, structure.flatten_up_to(obs), strict=True):
        x = jnp.asarray(part)
        if is_key(x) or (jnp.issubdtype(x.dtype, jnp.floating) and space.dtype.kind != "f"):
            raise InputError(
                f"{where}: the observation is {x.dtype}, but {space} holds {space.dtype}. "
                "Cast it, or declare a Box of floats."
            )


def _play(env: Env, key: jax.Array) -> Any:
    hook_key, reset_key, key = jax.random.split(key, 3)
    policy = RandomPolicy(Spec(env.observation_space, env.action_space))
    env = with_changes(env, call_hook(env, hook_key, jnp.int32(0), policy))
    policy = RandomPolicy(spec_of(env))

    def step(episodes: vectorized.Episodes, key: jax.Array) -> tuple[vectorized.Episodes, Any]:
        keys = jax.random.split(key, (3, COPIES))
        view = episodes.view
        action, _ = policy.sample_batch(keys[0, 0], view.obs, view.action_mask)
        episodes, transition = vectorized.step(env, keys[1], episodes, action)
        results = vectorized.results(env, episodes)
        ended, fresh = vectorized.ended(env, transition), vectorized.start(env, keys[2])
        return vectorized.restart(episodes, ended, fresh), (transition, results)

    episodes = vectorized.start(env, jax.random.split(reset_key, COPIES))
    return jax.lax.scan(step, episodes, jax.random.split(key, steps_to_play(env.max_steps)))[1]
