"""Atari games with the standard preprocessing, in ALE's own vector environment."""

import inspect
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Obs
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.atari_games import GamesInTurn
from openclaw_jax.envs.adapters.gymnasium_spaces import in_their_form, ours
from openclaw_jax.envs.adapters.info import LogsInfo
from openclaw_jax.envs.python_env import Outcome, Simulators, episode_seeds

_FRAMES_IN_A_GAME = 108_000  # half an hour
_NEVER = 2**31 - 2
# A table, because EnvPool does not tell what its actions mean.
_WITHOUT_FIRE = frozenset(
    [
        "asterix",
        "crazy_climber",
        "freeway",
        "frogger",
        "journey_escape",
        "koolaid",
        "kung_fu_master",
        "lost_luggage",
        "ms_pacman",
        "pacman",
        "skiing",
        "surround",
        "tutankham",
    ]
)
_WITHOUT_NOOP = frozenset({"backgammon", "video_checkers"})
# Options of `gymnasium.make` that only a single game has, and those that change nothing in it.
_OF_SINGLE_GAMES = ("mode", "difficulty", "render_mode", "obs_type")
_OF_MAKE = ("max_episode_steps", "disable_env_checker")


def fire_action(game: str, options: dict[str, Any]) -> Any:
    """The action that starts a new life in a game with these options; or None."""
    if game in _WITHOUT_FIRE or not options.get("use_fire_reset", True):
        return None
    if options.get("continuous"):
        return np.array([0, 0, 1], np.float32)
    return 0 if game in _WITHOUT_NOOP and not options.get("full_action_space") else 1


class AtariRules(Simulators):
    """The training rules of Mnih et al. 2015. Reported returns are still whole games' scores.

    Args:
        games: Simulators whose outcomes have "lives" in `info`.
        clip_rewards: Learn from the sign of each reward.
        episodic_life: A lost life is a termination.
        fire: The action after a lost life, for which some games would wait for ever; or None.
    """

    def __init__(
        self, games: Simulators, clip_rewards: bool, episodic_life: bool, fire: Any
    ) -> None:
        self._games, self._clip_rewards, self._episodic_life = games, clip_rewards, episodic_life
        self._fire = fire
        self._lives: Any = 0
        self._lost_life: Any = False

    def look(self) -> tuple[Obs, np.ndarray | None]:
        return self._games.look()

    def render(self) -> np.ndarray | None:
        return self._games.render()

    def restart(self, seeds: np.ndarray) -> None:
        self._lives, self._lost_life = 0, False
        self._games.restart(seeds)

    def step(self, action: Action, playing: np.ndarray | None = None) -> Outcome:
        if self._fire is not None and np.any(self._lost_life):
            action = action.copy()
            action[self._lost_life] = self._fire
        outcome = self._games.step(action, playing)
        if self._clip_rewards:
            outcome = outcome._replace(reward=np.sign(outcome.reward), own_reward=outcome.reward)
        if not self._episodic_life or outcome.info is None:
            return outcome
        lives, over = outcome.info["lives"], outcome.terminated | outcome.truncated
        # Some games show no lives for a few frames before they end.
        lost = (lives < self._lives) & (lives > 0)
        self._lost_life, self._lives = lost & ~over, np.where(over, 0, lives)
        return outcome._replace(
            terminated=outcome.terminated | self._lost_life, plays_on=self._lost_life
        )

    def close(self) -> None:
        self._games.close()


def is_atari(name: Any) -> bool:
    """Whether this is the id of an Atari game. Importing ale-py registers those."""
    if not isinstance(name, str):
        return False
    if name.startswith(("ALE/", "ale_py:")) or "NoFrameskip-v" in name:
        require("ale_py", "atari")
    spec = require("gymnasium", "gymnasium").registry.get(name.removeprefix("ale_py:"))
    return spec is not None and str(spec.entry_point).startswith("ale_py.")


def _known_options() -> list[str]:
    chosen_here = ("game", "num_envs", "batch_size", "autoreset_mode", "life_loss_info")
    taken = inspect.signature(require("ale_py", "atari").AtariVectorEnv).parameters
    return [name for name in (*taken, *_OF_SINGLE_GAMES, *_OF_MAKE) if name not in chosen_here]


class AtariSource:
    """A game and its options. Two sources are equal if their spaces and time limits are."""

    __slots__ = "limit", "options", "rules", "spec"
    is_vector = is_instance = False

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        for option in options.keys() - set(_known_options()):
            error = unknown("option of preprocessed Atari:", option, _known_options())
            raise InputError(f"{error} For the raw game, pass atari_preprocessing=False.")
        registered = require("gymnasium", "gymnasium").spec(name.removeprefix("ale_py:"))
        # Frames are skipped by the preprocessing, whatever the id says.
        kept = ("game", "repeat_action_probability", "full_action_space", "mode", "difficulty")
        given = {key: registered.kwargs.get(key) for key in kept} | options
        self.options = given = {name: x for name, x in given.items() if x is not None}
        given.setdefault("repeat_action_probability", 0.25)  # the default of ALE's single games
        if given.get("obs_type") in ("rgb", "grayscale"):
            given["grayscale"] = given.pop("obs_type") == "grayscale"
        given.pop("disable_env_checker", None)
        self.rules = [given.pop(key, True) for key in ("reward_clipping", "episodic_life")]
        skip = whole_number("frameskip", given.get("frameskip", 4), example=4)
        frames = given.pop("max_num_frames_per_episode", _FRAMES_IN_A_GAME)
        self.limit = given.pop("max_episode_steps", frames // skip)
        env = self._make(1)
        self.spec = Spec(
            ours(env.single_observation_space), ours(env.single_action_space, action=True)
        )
        env.close()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AtariSource):
            return False
        return (self.spec, self.limit) == (other.spec, other.limit)

    def __hash__(self) -> int:
        return hash(self.spec)

    def _make(self, count: int) -> Any:
        failures = (
            TypeError,
            ValueError,
            RuntimeError,
            require("gymnasium", "gymnasium").error.Error,
        )
        try:
            if self.options.keys() & set(_OF_SINGLE_GAMES):
                return GamesInTurn(count, **self.options)
            # At a limit of its own, ALE would leave the last frame out of the last observation.
            return require("ale_py", "atari").AtariVectorEnv(
                num_envs=count,
                reward_clipping=False,
                max_num_frames_per_episode=_NEVER,
                **self.options,
            )
        except failures as error:
            raise InputError(f"ALE cannot make a game with {self.options}: {error}") from error

    def open(self, count: int, seed: int, limit: int, logged: LogsInfo) -> Simulators:
        """Start `count` games of at most `limit` steps."""
        games = _Games(self._make(count), limit, logged)
        games.restart(episode_seeds(seed, count))
        clip_rewards, episodic_life = self.rules
        fire = fire_action(self.options["game"], self.options)
        return AtariRules(games, clip_rewards, episodic_life, fire)


class _Games(Simulators):
    """ALE's threads step all games at once, and each is reset as soon as it ends.

    ALE's own reset in the same step would lose that step's `info`.
    """

    def __init__(self, env: Any, limit: int, logged: LogsInfo) -> None:
        self._env, self._limit, self._logged = env, limit, logged

    def restart(self, seeds: np.ndarray) -> None:
        self._obs, info = self._env.reset(seed=(seeds >> 1).astype(np.int32))
        self._lengths, self._last = np.zeros(len(seeds), int), self._obs
        self._logged.check_info(info)

    def look(self) -> tuple[Obs, None]:
        return self._obs, None

    def render(self) -> np.ndarray | None:
        """The newest frame that the agent sees, since ALE's threads give no other."""
        return self._last[0, -1]

    def step(self, action: Action, playing: np.ndarray | None = None) -> Outcome:
        actions = in_their_form(self._env.single_action_space, action)
        last, reward, terminated, truncated, info = self._env.step(actions)
        self._lengths, self._last = self._lengths + 1, last
        truncated = (truncated | (self._lengths >= self._limit)) & ~terminated
        ended = terminated | truncated
        self._lengths[ended] = 0
        self._obs = self._env.reset(options={"reset_mask": ended})[0] if ended.any() else last
        return Outcome(reward.astype(np.float32), last, terminated, truncated, None, info=info)

    def close(self) -> None:
        self._env.close()
