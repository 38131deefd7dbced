"""The environment protocol."""

import contextlib
from collections.abc import Hashable
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp

from openclaw_jax.core.construction import method_owner, unbound
from openclaw_jax.core.errors import InputError, MissingMethodError, unknown
from openclaw_jax.core.experience import Rollout
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.leaf_paths import same_types
from openclaw_jax.core.node import Node, as_if_traced, holds_numbers, with_attributes
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Action, PyTree, is_numeric, strongly_typed
from openclaw_jax.core.remaking import is_derived
from openclaw_jax.core.spec import Spec

NO_LIMIT = 100_000  # steps, after which another library's environment without a limit is truncated


class Env(Node):
    """One environment as pure functions: unbatched, with no time limit and no auto-reset.

    The library batches it, truncates episodes at `max_steps` and resets them. Instance
    attributes that hold floats or arrays are arguments of the compiled program; all others are
    static. `check_env` finds the usual mistakes.

    Attributes:
        observation_space: A space, or a pytree (usually a dict) of spaces.
        action_space: A `Box`, `Discrete` or `MultiDiscrete`; or a dict or tuple of those.
        max_steps: The time limit of an episode.
        score: What ranks policies: "return", "length" or a key of `metrics`.
        score_direction: Whether a higher ("max") or a lower ("min") score is better.
        costly_reset: Set it if `reset` costs as much as `step`. It then runs only for episodes
            that have ended, and not for the whole batch at every step.
        costly_step: Set it if one step of all environments takes a millisecond or so, as physics
            does. A run on two CPU devices then steps half of them on each.
        scored_as_made: Set it if the changes that `between_iterations` makes are only for
            training, such as the opponent in self-play. A run is then scored without them.
    """

    observation_space: PyTree
    action_space: PyTree
    max_steps: int
    score: ClassVar[str] = "return"
    score_direction: ClassVar[Literal["max", "min"]] = "max"
    costly_reset: ClassVar[bool] = False
    costly_step: ClassVar[bool] = False
    scored_as_made: ClassVar[bool] = False

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """Start an episode: `(state, obs)`."""
        raise MissingMethodError(self, "reset", "Env")

    def step(self, key: jax.Array, state: Any, action: Action) -> tuple[PyTree, PyTree, Any, Any]:
        """Take one action: `(state, obs, reward, terminated)`. A time limit does not terminate."""
        raise MissingMethodError(self, "step", "Env")

    def truncated(self, state: Any) -> Any:
        """Optional: whether the episode is cut short in `state`, for a reason of your own.

        It is asked after each step. As at the time limit, the agent still counts on the rewards
        that would have followed. With several agents, return one bool for all, or one for each.
        """
        return False

    def action_mask(self, state: Any) -> Any:
        """Optional: which actions are legal (True) in `state`."""
        return None

    def metrics(self, state: Any) -> dict[str, Any]:
        """Optional: named numbers about an episode, read from its last state."""
        return {}

    def own_return(self, state: Any) -> Any:
        """Optional: the return to report so far, if `step` gives other rewards to learn from."""
        return None

    @property
    def data_notes(self) -> tuple[str, ...]:
        """Optional: sentences on the data that it has read, which commands print."""
        return ()

    @property
    def unwrapped(self) -> "Env":
        """The environment inside all wrappers."""
        return self

    @property
    def agent_shape(self) -> tuple[int, ...]:
        """The leading axes of observations, actions and rewards: none, or one for the agents."""
        return ()

    def between_iterations(self, key: jax.Array, iteration: jax.Array, policy: Policy) -> Self:
        """Optional: the environment for the next iteration, as `self.replace(...)`.

        It is called with 0 before the first reset, then after each update with the number of
        iterations completed. Episodes under way carry on. What it replaces must be floats or
        arrays, keeps its shapes after the first call, and is saved with the run.
        """
        return self

    def after_episodes(self, count: jax.Array) -> Self:
        """Optional: runs just before `between_iterations`, with the number of episodes ended."""
        return self

    def after_rollout(self, rollout: Rollout) -> Self:
        """Optional: runs after each update, before the other hooks, and replaces as they do.

        It gets the iteration's transitions `[T, B]`, with the environment's `state` and
        `next_state`, and the agent's `advantage` of each step. With several agents, their axis
        comes next, in all but the states.
        """
        return self

    @property
    def sees_rollouts(self) -> bool:
        """Whether it has an `after_rollout`."""
        return method_owner(type(self), "after_rollout") is not Env

    def render(self, state: Any) -> Any:
        """Optional: a picture of a state, for `replay`: bytes `[height, width, 3]`, or a PIL image.

        It is not compiled, and gets NumPy arrays, so it may use any library.
        """
        raise InputError(
            f"{type(self).__name__} has no picture. Give it a method render(state), which gives an "
            "RGB image. An application may have a replay command of its own."
        )


def sign_of(direction: str) -> int:
    """What a score in this direction is multiplied by, so that higher is better."""
    return -1 if direction == "min" else 1


def has_hook(env: Env) -> bool:
    """Whether an environment changes between iterations."""
    no_policy: Any = None
    try:
        return env.sees_rollouts or bool(
            jax.eval_shape(lambda: call_hook(env, jax.random.key(0), jnp.int32(0), no_policy))
        )
    except Exception:
        return True  # the hook tried to use the policy


def declarations(env: Env) -> Hashable:
    """What a compiled program takes from an environment, beside its attributes and its methods."""
    costs = bool(env.costly_reset), bool(env.costly_step)
    return Spec(env.observation_space, env.action_space), env.max_steps, costs


def spec_of(env: Env) -> Spec:
    """The spaces of an environment, and whether it masks actions."""
    return Spec(env.observation_space, env.action_space, _is_masked(env))


def _is_masked(env: Env) -> bool:
    with contextlib.suppress(Exception):
        if env.action_mask(None) is None:
            return False  # known without a state, so a costly reset need not be traced
    try:
        return jax.eval_shape(lambda: env.action_mask(env.reset(jax.random.key(0))[0])) is not None
    except Exception:
        if not has_hook(env):
            raise
        return True  # it cannot be reset until its hook has run, which needs a policy


def call_hook(
    env: Env,
    key: jax.Array,
    iteration: jax.Array,
    policy: Policy,
    earlier: dict[str, PyTree] | None = None,
    ended: jax.Array | int = 0,
    rollout: Rollout | None = None,
) -> dict[str, PyTree]:
    """Call the hooks, that of a rollout if there is one; return all attributes replaced so far."""
    calls: dict[str, Any] = {} if rollout is None else {"after_rollout": (rollout,)}
    calls["after_episodes"] = (jnp.asarray(ended, jnp.int32),)
    calls["between_iterations"] = key, iteration, policy
    before, after, hook = unbound(env), env, f"{type(env).__name__}.between_iterations"
    for method, arguments in calls.items():
        with as_if_traced():
            after, given = getattr(after, method)(*arguments), after
        hook = hook if after is given else f"{type(env).__name__}.{method}"
        if type(after) is not type(env):
            raise InputError(
                f"{hook} returned {after!r}. It must return self, or self.replace(...)."
            )
    changes = {}
    for name, value in unbound(after).items():
        old = before.get(name)
        if value is old or (
            not holds_numbers(value)
            and name not in (earlier or ())
            and value_key(value) == value_key(old)
        ):
            continue
        if is_derived(after, name) and not holds_numbers(value):
            raise InputError(
                f"{hook} replaces a number that {name} holds too, and {name} is fixed when "
                "training compiles. Make it in reset or step, and not in the constructor."
            )
        if name == "max_steps" or not all(map(is_numeric, jax.tree.leaves(value))):
            raise InputError(
                f"{hook} replaces {name}, which is fixed when training compiles. It can replace "
                "floats and arrays; to shorten episodes, terminate them in step."
            )
        changes[name] = value
    if earlier is None:
        return strongly_typed(changes)
    return same_types(earlier, earlier | changes, f"What {hook} replaces")


def with_changes(env: Env, changes: dict[str, PyTree]) -> Env:
    """The environment as its hook has left it."""
    return with_attributes(env, changes) if changes else env


class Adapter:
    """Marks an environment of another library. Its `source` may be its name there."""

    library: ClassVar[str]
    source: Any
    # What a stored environment had for an argument that is not among its stored settings.
    if_not_stored: ClassVar[dict[str, Any]] = {}

    @classmethod
    def stored_arguments(cls, source: str, settings: dict[str, Any]) -> dict[str, Any]:
        """The arguments that make the environment that was stored with these settings."""
        return cls.if_not_stored | settings

    @classmethod
    def tasks(cls) -> list[str]:
        """The names that the library has registered."""
        raise NotImplementedError

    @classmethod
    def find_task(cls, name: str) -> str:
        """A task's name in its registered letter case."""
        known = cls.tasks()
        if found := [task for task in known if task.lower() == name.lower()]:
            return name if name in found else found[0]
        error = unknown(f"{cls.library} environment", name, known)
        raise InputError(f"{error} `openclaw-jax list {cls.library}` shows all.")
