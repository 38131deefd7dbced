"""The environment protocol."""

from typing import Any, ClassVar, Literal, Self

import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Node, PyTree, attributes, same_types, strongly_typed
from openclaw_jax.core.spaces import Space, Spec


class Env(Node):
    """One environment as pure functions: unbatched, with no time limit and no auto-reset.

    The library batches it, truncates episodes at `max_steps` and resets them. Instance
    attributes that hold floats or arrays are arguments of the compiled program; all others are
    static. `check_env` finds the usual mistakes.

    Attributes:
        observation_space: A space, or a pytree (usually a dict) of spaces.
        action_space: A `Box`, `Discrete` or `MultiDiscrete`.
        max_steps: The time limit of an episode.
        score: What ranks policies: "return", "length" or a key of `metrics`.
        score_direction: Whether a higher ("max") or a lower ("min") score is better.
    """

    observation_space: PyTree
    action_space: Space
    max_steps: int
    score: ClassVar[str] = "return"
    score_direction: ClassVar[Literal["max", "min"]] = "max"

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """Start an episode: `(state, obs)`."""
        raise NotImplementedError

    def step(
        self, key: jax.Array, state: Any, action: jax.Array
    ) -> tuple[PyTree, PyTree, Any, Any]:
        """Take one action: `(state, obs, reward, terminated)`. A time limit is no termination."""
        raise NotImplementedError

    def action_mask(self, state: Any) -> Any:
        """Optional: which actions are legal (True) in `state`."""
        return None

    def metrics(self, state: Any) -> dict[str, Any]:
        """Optional: named numbers about an episode, read from its last state."""
        return {}

    def between_iterations(self, key: jax.Array, iteration: jax.Array, policy: Policy) -> Self:
        """Optional: the environment for the next iteration, as `self.replace(...)`.

        It is called with 0 before the first reset, then after each update with the number of
        iterations completed. Episodes under way carry on. What it replaces must be floats or
        arrays, keeps its shapes after the first call, and is saved with the run.
        """
        return self


def spec_of(env: Env) -> Spec:
    """The spaces of an environment, and whether it masks actions."""

    def first_mask(key: jax.Array) -> Any:
        return env.action_mask(env.reset(key)[0])

    masked = (
        type(env).action_mask is not Env.action_mask
        and jax.eval_shape(lambda: first_mask(jax.random.key(0))) is not None
    )
    return Spec(env.observation_space, env.action_space, masked)


def call_hook(
    env: Env,
    key: jax.Array,
    iteration: jax.Array,
    policy: Policy,
    earlier: dict[str, PyTree] | None = None,
) -> dict[str, PyTree]:
    """Call `between_iterations`, and return all attributes that it has replaced so far."""
    hook, before = f"{type(env).__name__}.between_iterations", attributes(env)
    after = env.between_iterations(key, iteration, policy)
    if type(after) is not type(env):
        raise InputError(f"{hook} returned {after!r}. It must return self, or self.replace(...).")
    changes = {k: v for k, v in attributes(after).items() if k not in before or v is not before[k]}
    if earlier is None:
        return strongly_typed(changes)
    return same_types(earlier, earlier | changes, f"What {hook} replaces")


def with_changes(env: Env, changes: dict[str, PyTree]) -> Env:
    """The environment as its hook has left it."""
    return Node.replace(env, **changes) if changes else env
