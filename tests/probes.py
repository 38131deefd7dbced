"""Tiny environments whose true values are known, and helpers that many tests share."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import is_key

# For each space, the best action in context 0 and in context 1.
BEST = {
    oc.Discrete(3): [2, 0],
    oc.MultiDiscrete([3, 2]): [[2, 0], [0, 1]],
    oc.Box([-1.0, 0.0], [1.0, 3.0]): [[0.5, 1.0], [-0.5, 2.0]],
}
DISCRETE, MULTI, BOX = BEST
# A test of learning trains these in one sweep, so that it cannot pass by one seed's luck.
SEEDS = (0, 1, 2, 3)


@dataclasses.dataclass
class Probe(oc.Env):
    """Its floats choose among several tasks, so that one compiled program serves them all."""

    action_space: object = DISCRETE
    masked: bool = False
    constant: float = 0.0  # reward for every step
    stakes: float = 0.0  # cost of missing the context's best action
    ends_at: float = 99.0  # the step that terminates; otherwise it is truncated at 5
    clock: float = 0.0  # whether the time is observed
    forbids: float = 0.0  # whether the best first choice is illegal at even times
    fails_at: float = 99.0  # the step whose reward is NaN

    observation_space = {"context": oc.Discrete(2), "time": oc.Box(0.0, 5.0, (1,))}
    max_steps = 5

    def observe(self, state):
        return {"context": state["context"], "time": self.clock * state["time"][None]}

    def reset(self, key):
        state = {"context": jax.random.randint(key, (), 0, 2), "time": jnp.int32(0), "illegal": 0}
        return state, self.observe(state)

    def step(self, key, state, action):
        miss = action - jnp.array(BEST[self.action_space])[state["context"]]
        reward = (
            self.constant
            - self.stakes * (miss**2 if self.action_space == BOX else jnp.abs(miss)).sum()
        )
        illegal = self.masked and ~self.action_mask(state)[action.ravel()[0]]
        state = state | {"time": state["time"] + 1, "illegal": state["illegal"] + illegal}
        reward = jnp.where(state["time"] >= self.fails_at, jnp.nan, reward)
        return state, self.observe(state), reward, state["time"] >= self.ends_at

    def action_mask(self, state):
        if not self.masked:
            return None
        best = jnp.array(BEST[self.action_space])[state["context"]].ravel()[0]
        active = (self.forbids > 0) & (state["time"] % 2 == 0)
        return ~(active & (jnp.arange(sum(self.action_space.sizes)) == best))

    def metrics(self, state):
        return {"illegal": state["illegal"]}


def slow(*values):
    """A case of a parametrised test that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def probe_obs(context=0, time=0.0):
    return {"context": context, "time": [time]}


class Counter(oc.Env):
    """The observation counts the steps; nothing is earned, and the time limit is 3."""

    observation_space = oc.Box(0.0, 3.0, (1,))
    max_steps = 3

    def __init__(self, action_space=DISCRETE):
        self.action_space = action_space

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, state, action):
        return state + 1, state + 1, 0.0, False


def small_ppo(**changes):
    """The PPO that tests of the driver share, and with it one compiled program."""
    settings = {"num_envs": 4, "rollout_steps": 8, "epochs": 2, "minibatches": 2, "hidden": (8,)}
    return oc.PPO(**settings | {"schedule": "linear", "schedule_floor": 0.1} | changes)


def arrays(tree):
    return {
        k: np.asarray(jax.random.key_data(x) if is_key(x) else x)
        for k, x in named_leaves(tree).items()
    }


def assert_identical(first, second):
    first, second = arrays(first), arrays(second)
    assert first.keys() == second.keys()
    for path in first:
        np.testing.assert_array_equal(first[path], second[path], err_msg=path, strict=True)


def assert_close(first, second, tolerance=1e-4):
    first, second = arrays(first), arrays(second)
    assert first.keys() == second.keys()
    for path in first:
        np.testing.assert_allclose(first[path], second[path], tolerance, tolerance, err_msg=path)


class Lamp(oc.Env):
    observation_space = oc.Box(0, 255, (2, 6, 6), np.uint8)
    action_space = oc.Discrete(2)
    max_steps = 3

    def reset(self, key):
        return np.int32(0), jax.random.randint(key, (2, 6, 6), 0, 256).astype(np.uint8)

    def step(self, key, state, action):
        return state + 1, self.reset(key)[1], 1.0 * action, (state == 1) & (action == 1)


class Aim(oc.Env):
    """The reward is the action, so a `Constant` policy scores the number that it holds."""

    observation_space, action_space, max_steps = oc.Discrete(1), oc.Box(-1e9, 1e9, ()), 1

    def reset(self, key):
        return 0, 0

    def step(self, key, state, action):
        return 0, 0, action, True


class Constant(oc.Policy):
    total: jnp.ndarray

    def act_batch(self, obs, action_mask):
        return jnp.full(len(obs), self.total)
