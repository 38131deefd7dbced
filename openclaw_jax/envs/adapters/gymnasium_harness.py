"""What the library adds to one of Gymnasium's environments, in whichever process that runs."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.envs.adapters.gymnasium_layers import Patches, layers
from openclaw_jax.envs.adapters.gymnasium_randomness import SPACES, Randomness

# Entries that a harness adds to `info`.
OWN_RETURN = "openclaw_jax_return"  # so far, in the reward under all wrappers
PLAYS_ON = "openclaw_jax_plays_on"  # a wrapper has ended the episode at a lost life
MASK = "action_mask"


class Rules(NamedTuple):
    """How environments are played."""

    limit: int
    is_chosen: bool = False  # whether the limit is the user's, to which a shorter one gives way
    masked: bool = True
    scoring: bool = False  # whether each episode's randomness depends on its seed alone


def mask_in(*holders: Any) -> Any:
    """The action mask in the first of some infos and observations that has one; or None."""
    return next((x[MASK] for x in holders if isinstance(x, Mapping) and MASK in x), None)


def method_of(env: Any, name: str) -> Any:
    """The method of the outermost layer that has it; or None."""
    found = (getattr(layer, name, None) for layer in reversed(layers(env)))
    return next(filter(callable, found), None)


def time_limits(env: Any) -> list[Any]:
    """The layers that are Gymnasium's `TimeLimit`."""
    from gymnasium.wrappers import TimeLimit

    return [layer for layer in layers(env) if isinstance(layer, TimeLimit)]


class Harness:
    """Steps and resets an environment, with a time limit, full seeding and its own return."""

    def __init__(self, env: Any, rules: Rules) -> None:
        import gymnasium

        if Patches.on(env) is not None:
            raise InputError(
                f"This {type(env.unwrapped).__name__} is already being played in. A function that "
                "makes environments must give a new one at each call, as in lambda: MyEnv()."
            )
        self._rules, self._layers, self._step, self._reset = rules, layers(env), env.step, env.reset
        self._masks, self._own_return = method_of(env, "action_masks"), method_of(env, "own_return")
        self._randomness = Randomness(self._layers)
        self._length, self._is_inside = 0, False
        self._first: Any = None  # the observation that the episode started with
        self.stands_still = False  # for the next call of `step` or `reset`
        self._early_reset: Any = None
        self.patches, base = Patches(env, self), self._layers[0]
        for name in SPACES:  # a class's space would share its generator with other instances
            if isinstance(getattr(type(base), name, None), gymnasium.Space):
                self.patches.set(base, name, copy.deepcopy(getattr(base, name)))
        for layer in time_limits(env):
            if rules.is_chosen and layer._max_episode_steps < rules.limit:
                self.patches.set(layer, "_max_episode_steps", 2**62)
        wrappers = gymnasium.wrappers
        plain = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
        is_plain = all(type(layer) in plain for layer in self._layers[1:])
        self._tap = None if is_plain else _Tap(base, self.patches)
        self._has_own_actions = getattr(base, "action_space", None) == env.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        """Start an episode, or go on after a lost life."""
        if self._is_inside:
            return self._reset(seed=seed, options=options)
        if self.stands_still:
            self.stands_still = False
            return self._first, {}
        early, self._early_reset = self._early_reset, None
        if early is not None and seed is None:
            return early
        if seed is not None:
            self._randomness.seed(seed)
            if isinstance(self._layers[0].np_random, np.random.Generator):
                self._layers[0].np_random = np.random.default_rng(seed)
        for layer in self._layers:  # an EpisodicLifeEnv would otherwise go on with its game
            if "was_real_done" in vars(layer):
                layer.was_real_done = True
        self._length = 0
        if self._tap is not None:
            self._tap.total, self._tap.was_stepped = 0.0, False
        self._first, info = self._reset_with_mask(seed, options)
        return self._first, info

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, Any]:
        """As the environment's `step`, with further entries in `info`."""
        if self._is_inside:  # some environments take a step to reset
            return self._step(action)
        if self.stands_still:
            return self.reset()[0], 0.0, False, False, {}
        if self._rules.scoring:
            self._randomness.take_turn()
        self._is_inside = True
        try:
            obs, reward, terminated, truncated, info = self._step(action)
        finally:
            self._is_inside = False
        terminated, truncated = _flag(terminated, "terminated"), _flag(truncated, "truncated")
        self._length += 1
        truncated = truncated or self._length >= self._rules.limit
        if terminated or truncated:  # a reset may reuse their arrays
            obs = copy.deepcopy(obs)
        info, tap = self._with_mask(obs, info or {}), self._tap
        if tap is not None and tap.was_stepped:
            info = {**info, OWN_RETURN: tap.total}
        if self._own_return is not None and (terminated or truncated):
            own = self._own_return()
            info = info if own is None else {**info, OWN_RETURN: float(own)}
        if terminated and not truncated and tap is not None and tap.has_lives_left:
            info = {**info, PLAYS_ON: self._plays_on(tap)}
        return obs, reward, terminated, truncated, info

    def _plays_on(self, tap: "_Tap") -> bool:
        """Whether the game goes on. Only the wrappers' next reset can tell, so it is made now."""
        total, resets = tap.total, tap.resets
        self._early_reset = self._reset_with_mask(None, None)
        if tap.resets != resets:
            self._length, tap.total = 0, tap.total - total
        return tap.resets == resets

    def _reset_with_mask(self, seed: int | None, options: Any) -> tuple[Any, Any]:
        given = {k: x for k, x in {"seed": seed, "options": options}.items() if x is not None}
        self._is_inside = True
        try:
            obs, info = self._reset(**given)
        finally:
            self._is_inside = False
        return obs, self._with_mask(obs, info or {})

    def _with_mask(self, obs: Any, info: Any) -> Any:
        if not self._rules.masked:
            return info
        mask = mask_in(info, obs)
        if mask is None and self._masks is not None:
            mask = self._masks()
        if mask is None and self._tap is not None and self._has_own_actions:
            mask = mask_in(self._tap.info, self._tap.obs)  # which a wrapper has flattened away
        return info if mask is None else {**info, MASK: copy.deepcopy(mask)}

    def close(self) -> None:
        """Leave the environment as its user made it."""
        self.patches.undo()
        self._randomness.restore()


def _flag(value: Any, name: str) -> bool:
    try:
        return bool(value)
    except ValueError:
        raise InputError(f"The environment's {name} must be one number, got {value!r}.") from None


class _Tap:
    """Listens to the environment under all wrappers."""

    def __init__(self, base: Any, patches: Patches) -> None:
        self._base, self._step, self._reset = base, base.step, base.reset
        self.total, self.resets, self.was_stepped = 0.0, 0, False
        self.obs = self.info = None
        self._is_inside = self._has_ended = False
        patches.set(base, "step", self.step)
        patches.set(base, "reset", self.reset)

    @property
    def has_lives_left(self) -> bool:
        """Whether it is a game with lives that has not ended."""
        in_info = isinstance(self.info, Mapping) and "lives" in self.info
        has_lives = in_info or hasattr(self._base, "ale") or hasattr(self._base, "lives")
        return has_lives and not self._has_ended

    def reset(self, *args: Any, **kwargs: Any) -> Any:  # Gymnasium's checker looks for "kwargs"
        was_inside, self._is_inside = self._is_inside, True
        try:
            result = self._reset(*args, **kwargs)
        finally:
            self._is_inside = was_inside
        self.resets, self._has_ended = self.resets + 1, False
        if isinstance(result, tuple) and len(result) == 2:
            self.obs, self.info = result
        return result

    def step(self, *arguments: Any, **options: Any) -> Any:
        was_inside, self._is_inside = self._is_inside, True
        try:
            result = self._step(*arguments, **options)
        finally:
            self._is_inside = was_inside
        # Where there is no single reward, as with several objectives, a wrapper makes the task's.
        reward = np.asarray(result[1])
        if not was_inside and reward.size == 1 and reward.dtype.kind in "biuf":
            self.total, self.was_stepped = self.total + reward.item(), True
            self.obs, self.info = result[0], result[-1]
            self._has_ended = any(map(bool, result[2:-1]))
        return result


def put_on(env: Any, rules: Rules) -> None:
    """Harness an environment that a vector environment steps."""
    harness = Harness(env, rules)
    harness.patches.set(env, "step", harness.step)
    harness.patches.set(env, "reset", harness.reset)


def stand_still(env: Any) -> None:
    """Make a harnessed environment ignore its vector's next step."""
    patches = Patches.on(env)
    assert patches is not None
    patches.owner.stands_still = True


def take_off(env: Any) -> None:
    """Close an environment's harness, if it has one."""
    if (patches := Patches.on(env)) is not None:
        patches.owner.close()
