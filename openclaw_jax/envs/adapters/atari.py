"""Atari games with the standard preprocessing, in ALE's own vector environment."""

import inspect
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Obs
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.gymnasium_spaces import in_their_form, ours
from openclaw_jax.envs.adapters.info import LogsInfo
from openclaw_jax.envs.python_env import Outcome, Simulators

_FIRE = 1  # in the games that have it
_FRAMES_IN_A_GAME = 108_000  # half an hour


class AtariRules:
    """The training rules of Mnih et al. 2015. Reported returns are still whole games' scores.

    Args:
        games: Simulators whose outcomes have "lives" in `info`.
        clip_rewards: Learn from the sign of each reward.
        episodic_life: A lost life is a termination. The next action is FIRE, for which some games
            would wait for ever.
    """

    def __init__(self, games: Simulators, clip_rewards: bool, episodic_life: bool) -> None:
        self._games, self._clip_rewards, self._episodic_life = games, clip_rewards, episodic_life
        self._lives: Any = 0
        self._lost_life: Any = False
        self.look, self.close = games.look, games.close

    def step(self, action: Action) -> Outcome:
        """Take one action in each game."""
        if action.dtype.kind != "f":
            action = np.where(self._lost_life, _FIRE, action)
        outcome = self._games.step(action)
        if self._clip_rewards:
            outcome = outcome._replace(reward=np.sign(outcome.reward), own_reward=outcome.reward)
        if not self._episodic_life or outcome.info is None:
            return outcome
        lives, over = outcome.info["lives"], outcome.terminated | outcome.truncated
        self._lost_life, self._lives = (lives < self._lives) & ~over, np.where(over, 0, lives)
        return outcome._replace(
            terminated=outcome.terminated | self._lost_life, plays_on=self._lost_life
        )


def is_atari(name: Any) -> bool:
    """Whether this is the id of an Atari game. Importing ale-py registers those."""
    if not isinstance(name, str):
        return False
    if name.startswith("ALE/") or "NoFrameskip-v" in name:
        require("ale_py", "atari")
    spec = require("gymnasium", "gymnasium").registry.get(name)
    return spec is not None and str(spec.entry_point).startswith("ale_py.")


def vector_options() -> list[str]:
    """The arguments of ALE's vector environment that are the user's to choose."""
    ours = ("game", "num_envs", "batch_size", "autoreset_mode", "life_loss_info")
    taken = inspect.signature(require("ale_py", "atari").AtariVectorEnv).parameters
    return [name for name in taken if name not in ours]


class AtariSource:
    """A game and its options. Two sources are equal if their spaces and time limits are."""

    __slots__ = "limit", "options", "rules", "spec"
    is_vector = is_instance = False

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        for option in options.keys() - set(vector_options()):
            raise unknown("option of preprocessed Atari:", option, vector_options())
        registered = require("gymnasium", "gymnasium").spec(name).kwargs
        # Frames are skipped by the preprocessing, whatever the id says.
        kept = ("game", "repeat_action_probability", "full_action_space")
        self.options = {key: registered[key] for key in kept} | options
        self.rules = [self.options.pop(key, True) for key in ("reward_clipping", "episodic_life")]
        frames = self.options.pop("max_num_frames_per_episode", _FRAMES_IN_A_GAME)
        env = self._make(1, frames)
        self.limit = frames // self.options.get("frameskip", 4)
        self.spec = Spec(
            ours(env.single_observation_space), ours(env.single_action_space, action=True)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AtariSource) and (self.spec, self.limit) == (
            other.spec,
            other.limit,
        )

    def __hash__(self) -> int:
        return hash(self.spec)

    def _make(self, count: int, frames: int) -> Any:
        try:
            return require("ale_py", "atari").AtariVectorEnv(
                num_envs=count,
                reward_clipping=False,
                max_num_frames_per_episode=frames,
                **self.options,
            )
        except (TypeError, ValueError, require("gymnasium", "gymnasium").error.Error) as error:
            raise InputError(f"ALE cannot make a game with {self.options}: {error}") from error

    def open(self, count: int, seed: int, limit: int, logged: LogsInfo) -> Simulators:
        """Start `count` games of at most `limit` steps."""
        env = self._make(count, limit * self.options.get("frameskip", 4))
        return AtariRules(_Games(env, seed, logged), *self.rules)


class _Games:
    """ALE's threads step all games at once, and each is reset as soon as it ends.

    ALE's own reset in the same step would lose that step's `info`.
    """

    def __init__(self, env: Any, seed: int, logged: LogsInfo) -> None:
        self._env = env
        seeds = np.random.SeedSequence(seed).generate_state(env.num_envs) >> 1
        self._obs, info = env.reset(seed=seeds.astype(np.int32))
        logged.check_info(info)

    def look(self) -> tuple[Obs, None]:
        return self._obs, None

    def step(self, action: Action) -> Outcome:
        actions = in_their_form(self._env.single_action_space, action)
        last, reward, terminated, truncated, info = self._env.step(actions)
        ended = terminated | truncated
        self._obs = self._env.reset(options={"reset_mask": ended})[0] if ended.any() else last
        return Outcome(reward.astype(np.float32), last, terminated, truncated, None, info=info)

    def close(self) -> None:
        self._env.close()
