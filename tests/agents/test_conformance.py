"""What must hold for every agent, in every action space that it supports."""

import dataclasses

import jax
import numpy as np
import pytest
from probes import (
    BEST,
    BOX,
    DISCRETE,
    MULTI,
    SEEDS,
    Probe,
    assert_close,
    assert_identical,
    probe_obs,
)

import openclaw_jax as oc
from openclaw_jax.core.registry import AGENTS
from openclaw_jax.core.settings import values

SHARED = {
    "hidden": (16,),
    "gamma": 0.9,
    "num_envs": 4,
    "schedule": "linear",
    "schedule_floor": 0.01,
}
ON_POLICY = SHARED | {"rollout_steps": 16, "critic_learning_rate": 0.03, "normalize_obs": True}
OFF_POLICY = SHARED | {
    "batch_size": 32,
    "replay_capacity": 1000,
    "warmup_steps": 40,
    "learning_rate": 0.01,
}
# On some seeds, a smaller memory saturates while its values fall to −10, and ignores its input.
LSTM = {"recurrent": "lstm", "memory_size": 16, "minibatches": 2}
GRU = {"recurrent": "gru", "memory_size": 64, "minibatches": 2}
# Each agent with the iterations in which it learns a probe, and its spaces.
CASES = {
    "ppo": (
        oc.PPO(**ON_POLICY, epochs=2, minibatches=2, learning_rate=0.01, normalize_reward=True),
        300,
        BEST,
    ),
    "trpo": (oc.TRPO(**ON_POLICY, epochs=2, minibatches=2, cg_iterations=5), 300, BEST),
    "a2c": (oc.A2C(**ON_POLICY | {"num_envs": 8}, learning_rate=0.01), 600, BEST),
    "td3": (
        oc.TD3(
            **OFF_POLICY | {"hidden": (64,)},  # a narrower critic misplaces the best action
            tau=0.2,
            exploration_noise=0.5,
            target_noise=0.1,
            saturation_penalty=0.01,
        ),
        2000,
        [BOX, MULTI],
    ),
    "dqn": (
        oc.DQN(**OFF_POLICY, target_period=5, dueling=True, prioritized=True, n_step=2),
        1500,
        [DISCRETE],
    ),
    # With hardly any weight on entropy, its values are those of the other agents. It then explores
    # little, so the warm-up must try every action.
    "sac": (
        oc.SAC(
            **OFF_POLICY | {"warmup_steps": 400}, tau=0.2, temperature=0.02, learn_temperature=False
        ),
        2000,
        BEST,
    ),
    "flashsac": (
        oc.FlashSAC(
            **OFF_POLICY | {"warmup_steps": 400}, critic_hidden=(16,), tau=0.2, temperature=0.005
        ),
        2000,
        [BOX, MULTI],
    ),
    "iql": (
        oc.IQL(**OFF_POLICY | {"warmup_steps": 400}, tau=0.2, inverse_temperature=10.0),
        2000,
        [BOX, DISCRETE],
    ),
    "dqn-quantiles": (
        oc.DQN(
            **OFF_POLICY, target_period=5, prioritized=True, n_step=2, quantiles=8, munchausen=True
        ),
        1500,
        [DISCRETE],
    ),
    "pqn": (oc.PQN(**SHARED, rollout_steps=16, minibatches=2, learning_rate=0.01), 300, [DISCRETE]),
    "ppo-lstm": (
        oc.PPO(**ON_POLICY, **LSTM, epochs=2, learning_rate=0.01),
        300,
        [DISCRETE, BOX],
    ),
    "pqn-gru": (
        oc.PQN(**SHARED, **GRU, rollout_steps=16, learning_rate=0.01),
        300,
        [DISCRETE],
    ),
}


@dataclasses.dataclass
class Case:
    agent: oc.Agent
    iterations: int
    space: object
    masked: bool

    def env(self, **floats):
        return Probe(self.space, self.masked, **floats)

    def steps(self, iterations):
        """The steps of the warm-up, if there is one, and of so many further iterations."""
        return (self.agent.idle_iterations + iterations) * self.agent.steps_per_iteration

    def learn(self, **floats):
        return oc.sweep(self.agent, self.env(**floats), self.steps(self.iterations), seeds=SEEDS)


def marks(name, space, quick):
    """`make test` takes the agents that `quick` names, each in its first space."""
    yield pytest.mark.xdist_group(f"{name}-{type(space).__name__}")
    _, _, (first, *_) = CASES[name]
    if space != first or name not in quick:
        yield pytest.mark.slow
    if name in ("pqn-gru", "flashsac"):  # these take longer to run unoptimised than to optimise
        yield pytest.mark.optimized


def cases(quick, masked_only=False):
    return [
        pytest.param(
            Case(agent, iterations, space, masked),
            id=f"{name}-{type(space).__name__}",
            marks=list(marks(name, space, quick)),
        )
        for name, (agent, iterations, spaces) in CASES.items()
        for space in spaces
        if (
            masked := space == DISCRETE
            or (space == MULTI and name not in ("td3", "sac", "flashsac"))
        )
        or not masked_only
    ]


QUICK = ["ppo", "trpo", "a2c", "td3", "dqn", "sac", "pqn"]
# Every seed must pass each probe. On other seeds, no error was more than half of its tolerance.
every_case_learns = pytest.mark.parametrize("case", cases(QUICK))
# These tests compile a single run too, so `make test` takes one agent with replay and one without.
every_case = pytest.mark.parametrize("case", cases(["ppo", "dqn"]))


def test_every_registered_agent_is_covered():
    built_in = {name for name, entry in AGENTS.items() if entry.built_in}
    need_special_environments = {"recommender", "belief_recommender", "ippo", "mappo"}
    need_data = {"bc", "td3bc"}  # tests/agents/test_offline.py has those
    assert built_in - CASES.keys() == need_special_environments | need_data


@every_case_learns
def test_a_time_limit_is_bootstrapped_through(case):
    # Treating the limit of 5 as terminal would give about 3.
    found = [run.policy.value(probe_obs()) for run in case.learn(constant=1.0)]
    np.testing.assert_allclose(found, 10, atol=0.5)


@every_case_learns
def test_a_termination_is_not_bootstrapped_through(case):
    policies = [run.policy for run in case.learn(constant=1.0, ends_at=2.0, clock=1.0)]
    np.testing.assert_allclose([x.value(probe_obs(time=0)) for x in policies], 1.9, atol=0.1)
    if not getattr(case.agent, "recurrent", None):  # with memory, `value` is for first steps
        np.testing.assert_allclose([x.value(probe_obs(time=1)) for x in policies], 1.0, atol=0.1)


@every_case_learns
def test_it_learns_the_best_action_of_each_context(case):
    policies = [run.policy for run in case.learn(stakes=1.0, ends_at=1.0)]
    for context, best in enumerate(BEST[case.space]):
        actions = [x.step(x.initial_memory(), probe_obs(context))[0] for x in policies]
        np.testing.assert_allclose(actions, [best] * len(actions), atol=0.25)
        assert all(case.space.contains(action) for action in actions)


@pytest.mark.parametrize("case", cases(QUICK, masked_only=True))
def test_no_illegal_action_is_taken_though_it_pays_best(case):
    for run in case.learn(stakes=1.0, forbids=1.0):
        assert np.nansum(run.metrics["illegal"]) == 0
        assert run.metrics["episodes"].sum() > 100
        played = oc.evaluate(run.policy, run.env, 32)
        assert played["illegal"].sum() == 0
        # The best action is forbidden in 3 steps of 5, and taken in the others.
        np.testing.assert_array_equal(played["return"], -3)


@every_case
def test_a_resumed_run_equals_an_uninterrupted_one(case, tmp_path):
    env = case.env(stakes=1.0, clock=1.0, forbids=1.0)
    straight = oc.train(case.agent, env, case.steps(30), seed=3)
    run = oc.train(case.agent, env, case.steps(30), seed=3, stop_at=case.steps(15))
    assert run.steps == case.steps(15)
    for _ in range(5):
        run.save(tmp_path)
        run = oc.load(tmp_path, env=env)
    assert values(run.agent) == values(case.agent)
    resumed = run.resume()
    assert_identical(resumed.state, straight.state)
    assert_identical(resumed.metrics, straight.metrics)


@every_case
def test_a_sweep_equals_separate_runs(case):
    env = case.env(stakes=1.0, constant=0.5, clock=1.0)
    steps = case.steps(3 if case.agent.idle_iterations else 2)
    seeds = [5, 2, 9, 4]  # as many as SEEDS, to share the probes' program
    runs = oc.sweep(case.agent, env, steps, seeds=seeds)
    assert [run.seed for run in runs] == seeds
    for run in runs:
        assert_close(run.state, oc.train(case.agent, env, steps, seed=run.seed).state, 2e-3)
    with pytest.raises(AssertionError):
        assert_close(runs[0].policy, runs[1].policy, 2e-3)


@every_case
def test_seeds_floats_and_budgets_share_one_program(case, compilations):
    first = oc.train(case.agent, case.env(stakes=1.0), case.steps(12))
    compilations.clear()
    rate = "critic_learning_rate" if isinstance(case.agent, oc.TRPO) else "learning_rate"
    changed = case.agent.replace(**{rate: 0.5}, gamma=1)
    other = oc.train(changed, case.env(stakes=2.0), case.steps(20), seed=1)
    # A user's environment is traced again, to see whether its code has changed.
    assert [event for event in compilations if "trace" not in event] == []
    assert np.nanmin(other.metrics["reward"]) < np.nanmin(first.metrics["reward"])


@every_case
@pytest.mark.parametrize("boundary", [2**31, 2**32])
def test_step_counts_pass_32_bits(case, boundary):
    size = case.agent.steps_per_iteration
    run = oc.train(case.agent, case.env(stakes=1.0), 3 * boundary // 2, stop_at=case.steps(12))
    before = boundary // size - 1
    state = run.state.replace(clock=run.state.clock.replace(iteration=np.int32(before)))
    run = dataclasses.replace(
        run, state=state, history=dataclasses.replace(run.history, iterations=before)
    )
    later = run.resume(stop_at=boundary + size)
    assert (run.steps, later.steps, later.metrics["steps"][-1]) == (
        boundary - size,
        boundary + size,
        boundary + size,
    )
    # It still learns: the warm-up has not come back, and two thirds of the schedule have passed.
    assert np.isfinite(later.metrics["critic_loss"][-1])
    assert case.agent.rate_factor(later.state.clock) == pytest.approx(1 / 3, rel=1e-4)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(later.policy))
