"""Wrappers that change how the agent acts."""

from collections.abc import Callable
from typing import Any

from openclaw_jax.core.conversion import Conversion
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.spaces import Box
from openclaw_jax.envs.base import Env, spec_of
from openclaw_jax.wrappers.base import Wrapper, check_function, for_each_agent
from openclaw_jax.wrappers.conversions import MapAction, Rescale, stretched


class TransformAction(Wrapper):
    """The environment receives `function(action)`.

    Args:
        env: It must have no action mask, since a mask would not fit the transformed actions.
        function: Pure, and written in JAX.
        action_space: The space in which the agent acts. By default, the environment's.
    """

    def __init__(
        self, env: Env, function: Callable[[Action], Action], action_space: PyTree = None
    ) -> None:
        super().__init__(env)
        check_function(self, function, "lambda action: 2 * action")
        if spec_of(env).masked:
            raise InputError(
                "TransformAction cannot transform this environment's action mask. Subclass "
                "Wrapper, and override both step and action_mask."
            )
        self.function = function
        self.action_space = env.action_space if action_space is None else action_space

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        return self.env.step(key, state, for_each_agent(self, self.function)(action))

    def policy_conversions(self) -> list[Conversion]:
        return [MapAction(self.function)]


class RescaleAction(Wrapper):
    """The agent acts between −1 and 1, which is stretched over the environment's bounds."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        space = env.action_space
        if not isinstance(space, Box) or not space.bounded:
            raise InputError(f"RescaleAction needs a Box with finite bounds, got {space}.")
        self.action_space = Box(-1.0, 1.0, space.shape)

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        return self.env.step(key, state, stretched(self.env.action_space, action))

    def policy_conversions(self) -> list[Conversion]:
        return [Rescale()]
