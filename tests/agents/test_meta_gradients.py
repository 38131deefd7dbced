"""The gradient through `advance` with respect to each float setting matches finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import openclaw_jax as oc
from openclaw_jax import learning
from openclaw_jax.core.leaf_paths import named_leaves


class Drift(oc.Env):
    """Smooth, so that differences are too. A constant 0 leaves some weights without a gradient."""

    observation_space, max_steps, costly_reset = oc.Box(-9.0, 9.0, (2,)), 6, True

    def __init__(self, action_space, pull=0.7):
        self.action_space, self.pull = action_space, pull

    def reset(self, key):
        x = jax.random.normal(key)
        return x, jnp.stack([x, 0])

    def step(self, key, x, action):
        x = self.pull * x + 0.1 * action.sum()
        return x, jnp.stack([x, 0]), -((x - 0.5) ** 2), False


BOX, CHOICE = oc.Box(-8.0, 8.0, (1,)), oc.Discrete(2)
SIZES = {"num_envs": 2, "rollout_steps": 4, "hidden": (3,), "activation": "tanh", "gamma": 0.8}
SIZES |= {"schedule": "exponential", "schedule_decay": 0.5, "schedule_floor": 0.1}
SIZES |= {"weight_decay": 0.05, "learning_rate": 0.1, "optimizer": "sgd", "max_grad_norm": 0.3}
ROLLOUTS = SIZES | {"gae_lambda": 0.7, "entropy_bonus": 0.1, "noise_correlation": 0.3}
REPLAY = SIZES | {"batch_size": 4, "replay_capacity": 32, "warmup_steps": 8, "tau": 0.5}
PASSES = {"epochs": 1, "minibatches": 1}
RMSPROP = {"optimizer": "rmsprop", "weight_decay": None, "learning_rate": 0.02}
slow = pytest.mark.slow
CASES = [
    (oc.PPO(**ROLLOUTS | PASSES), BOX),
    pytest.param(oc.A2C(**ROLLOUTS | {"optimizer": "adam", "weight_decay": None}), BOX, marks=slow),
    pytest.param(oc.TRPO(**ROLLOUTS | PASSES, cg_iterations=2), BOX, marks=slow),
    pytest.param(oc.PQN(**SIZES | PASSES | {"layer_norm": False}), CHOICE, marks=slow),
    pytest.param(oc.SAC(**REPLAY, n_step=2), BOX, marks=slow),
    pytest.param(oc.TD3(**REPLAY, policy_delay=1, saturation_penalty=0.1), BOX, marks=slow),
    pytest.param(
        oc.DQN(**REPLAY | RMSPROP, target_period=1),
        CHOICE,
        marks=slow,
    ),
]


@pytest.mark.parametrize(("agent", "space"), CASES, ids=lambda x: type(x).__name__)
def test_every_float_setting(agent, space):
    pair = agent, Drift(space)
    numbers, unravel = ravel_pytree(pair)
    first = jax.jit(lambda: oc.init(*pair, jax.random.key(0), steps=32))()

    @jax.jit
    @jax.value_and_grad
    def outcome(numbers):
        state, metrics = oc.advance(*unravel(numbers), first, 3)
        weights = ravel_pytree(agent.policy(state.agent))[0]
        return (
            metrics["reward"][-1] + metrics["return"][1] + weights @ jnp.cos(np.r_[: len(weights)])
        )

    gradient = dict(zip(named_leaves(pair), outcome(numbers)[1].tolist(), strict=True))
    differences = {}
    for name, size, direction in zip(gradient, numbers, np.eye(len(numbers)), strict=True):
        step = 4e-3 * max(float(size), 0.05)
        higher, lower = (outcome(numbers + sign * step * direction)[0] for sign in (1, -1))
        differences[name] = float(higher - lower) / (2 * step)
    assert gradient == pytest.approx(differences, rel=0.03, abs=2e-3)
    assert abs(gradient["0/gamma"]) > 0.005


@pytest.mark.parametrize(
    "loss",
    [learning.regression_loss, learning.policy_gradient_loss, learning.clipped_surrogate_loss],
)
def test_a_loss_holds_its_target_only_in_its_own_gradient(loss):
    def total(x, target):
        return loss(jnp.array([x]), jnp.array([target]))[0]

    assert jax.grad(total, 1)(1.1, 3.0) == 0
    assert jax.grad(jax.grad(total), 1)(1.1, 3.0) == -1
