"""The base of all wrappers."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import jax

from openclaw_jax.core.construction import arguments, is_ours, method_owner, parameters
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Rollout
from openclaw_jax.core.node import (
    attributes,
    call_text,
    changes_only_numbers,
    overridable,
    with_attributes,
    with_numbers,
)
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.multi_agent import world_state_of
from openclaw_jax.envs.python_env import PythonEnv


def _forwarded(name: str) -> Any:
    """An attribute of the wrapped environment, unless the wrapper assigns its own."""
    return overridable(lambda wrapper: getattr(wrapper.env, name))


class Wrapper(Env):
    """An environment that forwards to `env` all that it does not override.

    Keep each argument of `__init__` in an attribute of the same name, so that it can be stored and
    swept. To change the reward, use `TransformReward`, which keeps reported returns as they were.

    >>> from openclaw_jax import make_env
    >>> Wrapper(make_env("Pendulum-v1", gravity=9.0)).gravity
    9.0
    """

    score = _forwarded("score")
    score_direction = _forwarded("score_direction")
    costly_reset = _forwarded("costly_reset")
    costly_step = _forwarded("costly_step")
    scored_as_made = _forwarded("scored_as_made")
    data_notes = _forwarded("data_notes")
    agent_shape = _forwarded("agent_shape")
    unwrapped = _forwarded("unwrapped")

    def __init__(self, env: Env) -> None:
        check_declarations(env)
        if isinstance(env, PythonEnv):
            raise InputError(
                f"{type(self).__name__} wraps environments that are written in JAX, and {env!r} "
                "runs in Python. Use Gymnasium's own wrappers, as in "
                "Gymnasium(lambda: gymnasium.wrappers.FrameStackObservation(make_mine(), 4))."
            )
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(f"{type(self).__name__} must call super().__init__(env).")
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __repr__(self) -> str:
        arguments = [repr(self.env), call_text("", wrapper_arguments(self))[1:-1]]
        return f"{type(self).__name__}({', '.join(filter(None, arguments))})"

    def replace(self, **changes: Any) -> Self:
        """A copy that equals one constructed with these changes, layer by layer.

        Each goes to the outermost layer that has it. The layers around that one are made again,
        since their spaces and time limits may derive from it.
        """
        if changes.get("env") is self.env:
            del changes["env"]  # the constructor may make its own, from the other changes
        own = {name: x for name, x in changes.items() if self._owns(name)}
        inner = {name: x for name, x in changes.items() if name not in own}
        if changes_only_numbers(self, changes):
            env = own.pop("env", self.env)
            return self._with_numbers(own, env.replace(**inner) if inner else env)
        if inner or "env" in own:
            name = self._inner_argument
            env = own.pop("env") if "env" in own else arguments(self).get(name, self.env)
            own[name] = env.replace(**inner) if inner else env
        return super().replace(**own)

    def _owns(self, name: str) -> bool:
        if name in parameters(type(self)) or (self._origin and name in self._origin.given):
            return True
        return name in vars(self) and name != "max_steps"  # which derives from the inner limit

    @property
    def _inner_argument(self) -> str:
        """The name under which the constructor takes the environment."""
        return next((name for name, x in arguments(self).items() if isinstance(x, Env)), "env")

    def _with_numbers(self, own: dict[str, Any], env: Env) -> Self:
        """A copy with other floats or arrays in this layer, around `env`."""
        changed, name = with_attributes(self, {"env": env}), self._inner_argument
        if is_ours(type(self).__init__):  # the library's wrappers derive nothing from numbers
            return with_attributes(changed, own)
        if env is self.env or not self._origin or name not in self._origin.kept:
            return with_numbers(changed, own)
        return with_attributes(with_numbers(self, own | {name: env}), {"env": env})

    def inner_state(self, state: Any) -> PyTree:
        """The wrapped environment's part of a state."""
        return state

    def reset(self, key: Key) -> tuple[PyTree, Obs]:
        return self.env.reset(key)

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        return self.env.step(key, state, action)

    def truncated(self, state: Any) -> Any:
        return self.env.truncated(self.inner_state(state))

    def action_mask(self, state: Any) -> Any:
        return self.env.action_mask(self.inner_state(state))

    def metrics(self, state: Any) -> dict[str, Any]:
        return self.env.metrics(self.inner_state(state))

    def own_return(self, state: Any) -> Any:
        return self.env.own_return(self.inner_state(state))

    def world_state(self, state: Any) -> PyTree:
        """The world state of a wrapped `MultiAgentEnv`."""
        return world_state_of(self.env, self.inner_state(state))

    def between_iterations(self, key: Key, iteration: jax.Array, policy: Policy) -> Self:
        return self._around(self.env.between_iterations(key, iteration, policy))

    def after_episodes(self, count: jax.Array) -> Self:
        return self._around(self.env.after_episodes(count))

    def after_rollout(self, rollout: Rollout) -> Self:
        return self._around(self.env.after_rollout(with_inner_states(self, rollout)))

    @property
    def sees_rollouts(self) -> bool:
        return method_owner(type(self), "after_rollout") is not Wrapper or self.env.sees_rollouts

    def render(self, state: Any) -> Any:
        return self.env.render(self.inner_state(state))

    def _around(self, env: Env) -> Self:
        return self if env is self.env else self._with_numbers({}, env)


class State(Record):
    """The state of a `StatefulWrapper`."""

    inner: PyTree  # the wrapped environment's
    own: PyTree


class StatefulWrapper(Wrapper):
    """A wrapper that remembers something. Its `reset` and `step` return a `State`."""

    def inner_state(self, state: State) -> PyTree:
        return state.inner


def wrapper_arguments(wrapper: Wrapper) -> dict[str, Any]:
    """The arguments of a wrapper's constructor, apart from the environment."""
    declared = inspect.signature(type(wrapper)).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in declared.values())
    own = {k: x for k, x in attributes(wrapper).items() if k != "env" and not k.startswith("_")}
    return {name: x for name, x in own.items() if takes_any or name in declared}


def layers(env: Env) -> list[Wrapper]:
    """The wrappers around an environment, from the innermost."""
    return [*layers(env.env), env] if isinstance(env, Wrapper) else []


def innermost_state(env: Env, state: PyTree) -> PyTree:
    """The state of `env.unwrapped`."""
    for layer in reversed(layers(env)):
        state = layer.inner_state(state)
    return state


def with_inner_states(wrapper: Wrapper, rollout: Rollout) -> Rollout:
    """A wrapper's rollout, with the states of the environment that it wraps."""
    state, next_state = map(wrapper.inner_state, (rollout.state, rollout.next_state))
    return rollout.replace(state=state, next_state=next_state)


def for_each_agent(env: Env, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, mapped over the axis of agents if the environment has several."""
    return jax.vmap(function) if env.agent_shape else function


def check_function(wrapper: Wrapper, function: Any, example: str) -> None:
    """Refuse an argument that cannot be called."""
    if not callable(function):
        raise InputError(
            f"{type(wrapper).__name__} needs a function, got {function!r}. Try {example}."
        )
