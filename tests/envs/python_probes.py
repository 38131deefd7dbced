"""Gymnasium environments whose true values are known, and every way of handing one over."""

import functools

import gymnasium as gym
import jax.numpy as jnp
import numpy as np

import openclaw_jax as oc
from openclaw_jax.envs.base import spec_of

MODES = ("NextStep", "SameStep", "Disabled")


class Ten(gym.Env):
    """Pays 10 for each of `steps` steps, and shows how many have been taken."""

    observation_space, action_space = gym.spaces.Box(0, 1e6, (1,)), gym.spaces.Discrete(2)

    def __init__(self, steps=5):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 10.0, self.time == self.steps, False, {"time": self.time}


class Cue(gym.Env):
    """Shows 90 or 110, and pays for the action that says which."""

    observation_space, action_space = gym.spaces.Box(0, 200, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([90 + 20 * self.side]), {}

    def step(self, action):
        return np.float32([90 + 20 * self.side]), float(action == self.side), True, False, {}


class Always(oc.Policy):
    action: int

    def act_batch(self, obs, action_mask):
        return jnp.full(len(obs), self.action)


def played(env, episodes=3, action=0, **options):
    return oc.evaluate(Always(spec_of(env), action), env, episodes, **options)


def sync(make, mode="NextStep", count=2):
    return gym.vector.SyncVectorEnv([make] * count, autoreset_mode=mode)


def in_workers(make, count=2):
    return gym.vector.AsyncVectorEnv([make] * count, shared_memory=False, context="spawn")


# From a function that makes one environment to what `oc.Gymnasium` is given.
WAYS = {
    "function": lambda make: make,
    "instance": lambda make: make(),
    **{mode: functools.partial(sync, mode=mode) for mode in MODES},
    "function of a vector": lambda make: lambda: sync(make),
}


class Masked(Ten):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.int8([0, 1])}


# The environments of the runs in samples/gymnasium-v2.
RELEASED = {
    "normalized": lambda: oc.Gymnasium(
        lambda: gym.wrappers.NormalizeObservation(gym.wrappers.TimeLimit(Ten(), 3))
    ),
    "listed": lambda: oc.Gymnasium(gym.wrappers.vector.DictInfoToList(sync(lambda: Masked(3)))),
}
