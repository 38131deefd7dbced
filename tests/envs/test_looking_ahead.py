"""A Python environment can copy itself while the library plays in it."""

import contextlib
import copy
import pickle

import numpy as np
import pytest

import openclaw_jax as oc

gym = pytest.importorskip("gymnasium")


def restored(env):
    vars(env).update(copy.deepcopy(vars(env)))
    return copy.copy(env)


def pickled(env):
    return pickle.loads(pickle.dumps(env))


class Planning(gym.Env):
    """Pays 10 for each of 3 steps, and first tries each in a copy."""

    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2)

    def __init__(self, copier):
        self.copier = copier

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        if self.copier:
            trial = self.copier(self)
            trial.copier = None
            trial.step(action)
        self.time += 1
        return self.time, 10.0, self.time == 3, False, {}


@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy, pickled, restored])
@pytest.mark.parametrize("is_vector", [False, True])
def test_steps_in_a_copy_do_not_count(copier, is_vector):
    def make():
        return gym.wrappers.ClipReward(Planning(copier), 0, 1)

    env = oc.Gymnasium((lambda: gym.vector.SyncVectorEnv([make])) if is_vector else make)
    with contextlib.closing(env.open(1, 0)) as simulators:
        outcomes = [simulators.step(np.zeros(1, int)) for _ in range(3)]
    assert [(x.terminated[0], x.own_return[0]) for x in outcomes] == [(0, 10), (0, 20), (1, 30)]
