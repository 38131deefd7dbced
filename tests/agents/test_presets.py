"""A quick preset of each agent reaches its return. bench/returns.py measures all of them."""

import numpy as np
import pytest

import openclaw_jax as oc

# Random actions score 22 on CartPole, −1,250 on Pendulum, −33 on the car and 0 on the chain.
ENOUGH = {
    "CartPole-v1": 475,
    "Pendulum-v1": -200,
    "MountainCarContinuous-v0": 90,
    "gymnax:MemoryChain-bsuite": 0.95,
}


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("ppo", "Pendulum-v1"),
        ("ppo", "gymnax:MemoryChain-bsuite"),
        ("trpo", "CartPole-v1"),
        ("a2c", "MountainCarContinuous-v0"),
        ("pqn", "CartPole-v1"),
        ("dqn", "CartPole-v1"),
        ("td3", "Pendulum-v1"),
        ("sac", "Pendulum-v1"),
    ],
)
def test_the_median_of_three_seeds_reaches_the_return(name, task):
    if task.startswith("gymnax:"):
        pytest.importorskip("gymnax")
    agent, steps = oc.preset(name, task)
    runs = oc.sweep(agent, oc.make_env(task), steps, seeds=3)
    assert np.median([run.evaluate(200).mean() for run in runs]) >= ENOUGH[task]
