"""ALE's preprocessing in NumPy, for the options that ALE's vector environment lacks."""

from typing import Any

import numpy as np

from openclaw_jax.core.extras import require

_THREADS = ("num_threads", "thread_affinity_offset")


class _Game:
    """One game. The arguments and their defaults are those of `ale_py.AtariVectorEnv`."""

    def __init__(
        self,
        *,
        img_height: int = 84,
        img_width: int = 84,
        grayscale: bool = True,
        stack_num: int | None = None,
        frameskip: int = 4,
        maxpool: bool = True,
        noop_max: int = 30,
        use_fire_reset: bool = True,
        obs_type: str | None = None,
        **options: Any,
    ) -> None:
        obs_type = obs_type or ("grayscale" if grayscale else "rgb")
        self.env = require("ale_py", "atari").AtariEnv(frameskip=1, obs_type=obs_type, **options)
        self._frameskip, self._noop_max = frameskip, noop_max
        self._is_ram, raw = obs_type == "ram", self.env.observation_space.shape
        self._pools = maxpool and not self._is_ram
        self._fires = use_fire_reset and "FIRE" in self.env.get_action_meanings()
        frame = raw if self._is_ram else (img_height, img_width, *raw[2:])
        self._stack = np.zeros((stack_num or (1 if self._is_ram else 4), *frame), np.uint8)
        # The memory is the whole state of the game, so it is stacked only on request.
        self.shape = frame if self._is_ram and stack_num is None else self._stack.shape
        if not self._is_ram:
            self._rows, self._columns = _shares(raw[0], img_height), _shares(raw[1], img_width)

    def reset(self, seed: int | None) -> None:
        self.env.reset(seed=seed)
        ale, actions = self.env.ale, require("ale_py", "atari").Action
        if self._fires:
            ale.act(actions.FIRE)
        for _ in range(self.env.np_random.integers(max(self._noop_max, 1)) - self._fires):
            ale.act(actions.NOOP)
            if ale.game_over():
                ale.reset_game()
        self._stack[:] = 0
        if self._is_ram:
            frame = ale.getRAM()
        else:
            frame = ale.getScreenRGB() if self._stack.ndim == 4 else ale.getScreenGrayscale()
        self._push(frame)
        self.info = {"lives": ale.lives(), "episode_frame_number": ale.getEpisodeFrameNumber()}
        self.info["frame_number"] = ale.getFrameNumber()

    def step(self, action: Any) -> tuple[float, bool]:
        total = 0.0
        frames: list[np.ndarray] = []
        for _ in range(self._frameskip):
            frame, reward, terminated, _, self.info = self.env.step(action)
            total, frames = total + reward, [*frames[-1:], frame]
            if terminated:
                break
        self._push(np.maximum(frames[0], frames[-1]) if self._pools else frames[-1])
        return total, terminated

    def _push(self, frame: np.ndarray) -> None:
        if not self._is_ram:
            planes = self._rows @ np.atleast_3d(frame).transpose(2, 0, 1) @ self._columns.T
            frame = np.rint(planes).transpose(1, 2, 0).reshape(self._stack.shape[1:])
        self._stack[:-1], self._stack[-1] = self._stack[1:], frame

    @property
    def obs(self) -> np.ndarray:
        return self._stack.reshape(self.shape)


def _shares(old: int, new: int) -> np.ndarray:
    """`[new, old]`: the share of each new pixel's area that each old one covers."""
    edges, starts = np.linspace(0, old, new + 1)[:, None], np.arange(old)
    overlap = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return (overlap.clip(0) * new / old).astype(np.float32)


class GamesInTurn:
    """Stands in for `ale_py.AtariVectorEnv`, and steps its games one after another."""

    def __init__(self, num_envs: int, **options: Any) -> None:
        options = {name: x for name, x in options.items() if name not in _THREADS}
        self.num_envs, self._games = num_envs, [_Game(**options) for _ in range(num_envs)]
        box = require("gymnasium", "gymnasium").spaces.Box
        self.single_observation_space = box(0, 255, self._games[0].shape, np.uint8)
        self.single_action_space = self._games[0].env.action_space

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, Any]:
        """Reset all games, each with its own seed; or those in `options["reset_mask"]`."""
        for i, game in enumerate(self._games):
            if options is None or options["reset_mask"][i]:
                game.reset(None if seed is None else int(seed[i]))
        return self._seen()

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        """As a vector environment's, without resets or a time limit."""
        results = map(_Game.step, self._games, actions)
        reward, terminated = map(np.array, zip(*results, strict=True))
        obs, info = self._seen()
        return obs, reward, terminated, np.zeros_like(terminated), info

    def _seen(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        games = self._games
        info = {name: np.array([game.info[name] for game in games]) for name in games[0].info}
        return np.stack([game.obs for game in games]), info

    def close(self) -> None:
        """Release the games."""
        for game in self._games:
            game.env.close()
