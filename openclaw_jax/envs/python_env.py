"""Environments that run in Python, outside the compiled program."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Action, PyTree
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.info import LogsInfo
from openclaw_jax.envs.base import Env

# For each normalising wrapper, its "mean", "var" and "count".
Statistics = dict[str, dict[str, np.ndarray]]
STATISTICS = "_statistics"  # their name among a run's `env_changes`
# What `Env` offers for the compiled program alone, and what to do in its place.
_COMPILED_HOOKS = {
    "reset": "Put it in a gymnasium.Wrapper",
    "step": "Put it in a gymnasium.Wrapper",
    "truncated": "Return truncated=True from the Gymnasium environment's step",
    "action_mask": "Put the mask into info['action_mask']",
    "metrics": "Put the numbers into info, and name them in last_info",
    "own_return": "Give the Gymnasium environment a method own_return()",
    "between_iterations": "Change the Gymnasium environment in its own reset",
    "after_episodes": "Count the episodes in the Gymnasium environment's own reset",
    "after_rollout": "Keep what you need in a gymnasium.Wrapper",
}


class Outcome(NamedTuple):
    """One step of `B` environments. `next_obs` is the observation before any reset."""

    reward: np.ndarray
    next_obs: PyTree
    terminated: np.ndarray
    truncated: np.ndarray
    next_action_mask: np.ndarray | None
    resetting: np.ndarray | None = None  # True where the step was a reset that ignored the action
    own_reward: np.ndarray | None = None  # the reward to report, if `reward` is for learning only
    plays_on: np.ndarray | None = None  # terminated for the learner only, as at a lost life
    info: Mapping[str, np.ndarray] | None = None  # the numbers that are logged
    own_return: np.ndarray | None = None  # the return to report so far; NaN for the rewards' sum
    abandoned: np.ndarray | None = None  # cut off by the library, and so not reported


class FirstEpisodes:
    """Abandons each simulator's first episode after its own number of steps, unless that is 0.

    As in `vectorized.staggered`, such an episode is not reported even if it ends earlier.
    """

    def __init__(self, lengths: np.ndarray) -> None:
        self._left = lengths

    def staggered(self, outcome: Outcome) -> Outcome:
        """A step's outcome, in which the simulators must then restart whatever has ended."""
        if not (left := self._left).any():
            return outcome
        truncated = outcome.truncated | ((left == 1) & ~outcome.terminated)
        ended = outcome.terminated | truncated
        self._left = np.where(ended, 0, np.maximum(left - 1, 0))
        return outcome._replace(truncated=truncated, abandoned=ended & (left > 0))


class Simulators:
    """`B` live environments, which start a new episode when one ends."""

    def look(self) -> tuple[PyTree, np.ndarray | None]:
        """The observations to act on, and their action masks."""
        raise NotImplementedError

    def step(self, action: Action, playing: np.ndarray | None = None) -> Outcome:
        """Take one action in each.

        Args:
            playing: Given in scoring, where each plays one episode. The others need not step.
        """
        raise NotImplementedError

    def restart(self, seeds: np.ndarray) -> None:
        """Start new episodes, each of which depends on its own one of `[B]` uint32 seeds alone."""
        raise NotImplementedError

    def cut_short(self, lengths: np.ndarray) -> None:
        """Abandon each one's first episode after its own number of steps, unless that is 0."""
        raise NotImplementedError

    def render(self) -> np.ndarray | None:
        """A picture of the first environment, or None if it has been reset since its last step."""
        raise InputError(f"{type(self).__name__} cannot draw its environments.")

    def pool_statistics(self) -> Statistics:
        """Merge the running statistics of the environments' wrappers, and give them to all."""
        return {}

    def close(self) -> None:
        """Release the environments."""


def episode_seeds(seed: int, count: int) -> np.ndarray:
    """`[count]` uint32. Each depends on `seed` and its own index alone."""
    return np.random.SeedSequence(seed).generate_state(count)


def refuse_hook(owner: object, hook: str) -> InputError:
    """The error for a method that only environments written in JAX can have."""
    return InputError(
        f"{type(owner).__name__}.{hook} would never be called, because this environment runs in "
        f"Python. {_COMPILED_HOOKS[hook]}."
    )


class PythonEnv(Env, LogsInfo):
    """Declares a Python environment's spaces, and opens simulators, whose state is not saved."""

    masked: bool
    _statistics: Statistics | None = None  # those of a run, in its `current_env`
    _ignores_mask = False

    def keep_options(
        self, last_info: Any, summed_info: Any, score: str | None, score_direction: str | None
    ) -> None:
        """Store what is logged and scored, and refuse a subclass's hooks."""
        kinds = type(self).__mro__
        for kind in kinds[: kinds.index(PythonEnv)]:
            for hook in sorted(_COMPILED_HOOKS.keys() & vars(kind)):
                raise refuse_hook(self, hook)
        self.keep_info_names(last_info, summed_info)
        given = {"score": score, "score_direction": score_direction}
        vars(self).update({name: x for name, x in given.items() if x is not None})
        if self.score not in (known := self.metric_names):
            raise InputError(
                f"{unknown('score', self.score, known)} To score a number in info, log it, as "
                f"with last_info={self.score!r}."
            )
        if self.score_direction not in ("max", "min"):
            raise unknown("score_direction", self.score_direction, ("max", "min"))

    @property
    def metric_names(self) -> list[str]:
        """All that is reported of an episode."""
        return ["return", "length", *self.info_metrics(dict.fromkeys(self.info_names, 0), {})]

    def batch_for(self, wanted: int) -> int:
        """How many environments to open for an evaluation that asks for `wanted`."""
        return wanted

    @property
    def can_stagger(self) -> bool:
        """Whether its simulators have a `cut_short`."""
        return False

    def check_stagger(self, stagger: bool | None) -> None:
        """Refuse an agent's `stagger=True` if it would have no effect."""
        if stagger and not self.can_stagger:
            raise InputError(
                "stagger=True has no effect where a simulator resets its own environments, or has "
                "no time limit. Leave it out."
            )

    def for_rendering(self) -> Self:
        """The environment whose simulators can `render`."""
        return self

    def check_can_open_twice(self) -> None:
        """Refuse a monitor if the environment cannot be evaluated while training uses it."""

    def open(self, count: int, seed: int, *, scoring: bool = False) -> Simulators:
        """Start `count` environments.

        Args:
            scoring: Freeze the wrappers' statistics, and start from `episode_seeds(seed, count)`.
        """
        raise InputError(
            "This run has no environment that the library can step. Score it with evaluate(run, "
            "env), or in a command with --env. For your own simulator, use run.policy in your "
            "loop, or Trainer.resume(run)."
        )

    def replace(self, **changes: Any) -> Self:
        if "max_episode_steps" in changes:  # which is another name for the limit
            changes = {"max_steps": None} | changes
        return super().replace(**changes)

    @property
    def statistics(self) -> Statistics:
        """The "mean", "var" and "count" of each normalising wrapper, by its attribute's name."""
        return {}

    def with_statistics(self, statistics: Statistics | None) -> Self:
        """The environment whose normalising wrappers start from those of these that fit them."""
        own = self.statistics
        fitting = {
            name: moments
            for name, moments in (statistics or {}).items()
            if name in own and np.shape(moments["mean"]) == np.shape(own[name]["mean"])
        }
        if not fitting:
            return self
        return with_attributes(self, {STATISTICS: (self._statistics or {}) | fitting})

    def as_stored(self, tensors: dict[str, np.ndarray]) -> tuple[Self, dict[str, Statistics]]:
        """The environment and the `env_changes` of a checkpoint. It takes those out of `tensors`.

        A run that was trained without the environment's action mask goes on without it.
        """
        prefix = f"state/env_changes/{STATISTICS}/"
        statistics: Statistics = {}
        for path in [path for path in tensors if path.startswith(prefix)]:
            name, field = path.removeprefix(prefix).split("/")
            statistics.setdefault(name, {})[field] = tensors.pop(path)
        own = self.statistics
        for name in (name for name in statistics if "ob" in name and name not in own):
            raise InputError(
                f"The run was trained under a wrapper that normalises observations with {name}, "
                f"such as NormalizeObservation, and {self!r} lacks it. Wrap it as in training."
            )
        lacks_mask = self.masked and "state/episodes/action_mask" not in tensors
        lacks_mask &= "state/episodes/length" in tensors  # an offline run has no episodes
        env = with_attributes(self, {"_ignores_mask": True}) if lacks_mask else self
        return env, {STATISTICS: statistics} if statistics else {}

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """A placeholder, which gives a training state its shapes."""
        return (), Spec(self.observation_space, self.action_space).zero_obs()

    def action_mask(self, state: Any) -> Any:
        return jnp.ones(sum(choice_sizes(self.action_space)), bool) if self.masked else None

    def step(self, key: jax.Array, state: Any, action: Action) -> Any:
        raise InputError(
            "This environment runs in Python, so it cannot be part of a compiled function. "
            "Use train, sweep or evaluate."
        )


def knowing_statistics(policy: Policy, env_changes: Mapping[str, Any]) -> Policy:
    """A run's policy, with a note of the statistics under which it acts. It is the same pytree."""
    if STATISTICS in env_changes:
        policy = copy.copy(policy)
        vars(policy)[STATISTICS] = env_changes[STATISTICS]
    return policy


def with_statistics_of(policy: Any, env: Env) -> Env:
    """Any environment, with the statistics under which a run's policy was trained."""
    if not isinstance(env, PythonEnv):
        return env
    return env.with_statistics(getattr(policy, STATISTICS, None))


class External(PythonEnv):
    """The spaces of a simulator whose owner runs the loop."""

    max_steps = 2**31 - 1

    def __init__(self, observation_space: PyTree, action_space: PyTree, masked: bool) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.masked = masked


class Tally:
    """The return, the length and the logged numbers of the episodes under way in `B` simulators."""

    def __init__(self, env: PythonEnv, count: int) -> None:
        self._env = env
        self._so_far = {"return": np.zeros(count), "length": np.zeros(count)}

    @property
    def lengths(self) -> np.ndarray:
        """The steps taken so far in each episode."""
        return self._so_far["length"]

    def add(self, outcome: Outcome) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Count one step. Returns each episode's results so far, and which episodes ended."""
        reward = outcome.reward if outcome.own_reward is None else outcome.own_reward
        results = {"return": self._so_far["return"] + reward, "length": self.lengths + 1}
        if (own := outcome.own_return) is not None:
            results["return"] = np.where(np.isnan(own), results["return"], own)
        if outcome.info is not None:
            results |= self._env.info_metrics(outcome.info, self._so_far)
        if (idle := outcome.resetting) is not None and idle.any():
            results = {k: np.where(idle, self._so_far.get(k, 0), x) for k, x in results.items()}
        ended = outcome.terminated | outcome.truncated
        if outcome.plays_on is not None:
            ended &= ~outcome.plays_on
        self._so_far = {name: np.where(ended, 0, x) for name, x in results.items()}
        if outcome.abandoned is not None:
            ended &= ~outcome.abandoned
        return {name: x.astype(np.float32) for name, x in results.items()}, ended
