import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import BOX, DISCRETE, MULTI, SEEDS, Counter, Probe, assert_close, assert_identical, slow
from scipy import stats

import openclaw_jax as oc
from openclaw_jax.core.experience import Clock, View
from openclaw_jax.core.spec import Spec
from openclaw_jax.execution import loop
from openclaw_jax.execution.compiled import CompiledExecutor
from openclaw_jax.execution.layout import Layout
from openclaw_jax.learning.unit_actions import from_unit

KEY = jax.random.key(0)
OBS = oc.Box(0.0, 3.0, (1,))
LATE = Clock(jnp.int32(10**6), jnp.int32(10**6))


def head(bias, kernel=None):
    kernel = np.zeros((1, len(bias))) if kernel is None else kernel
    return {"head": {"kernel": jnp.array(kernel, float), "bias": jnp.array(bias, float)}}


def batch_of(action, next_mask=None, discount=0.5):
    n = len(action)
    return oc.ReplayBatch(
        jnp.zeros((n, 1)),
        None,
        jnp.array(action),
        jnp.ones(n),
        jnp.full(n, discount),
        jnp.zeros((n, 1)),
        next_mask,
        1.0,
    )


def view_of(count, mask=None, first=True):
    return View(jnp.zeros((count, 1)), mask, jnp.full(count, first))


@pytest.mark.parametrize(
    ("kind", "space"), [slow(oc.DQN, DISCRETE), (oc.TD3, MULTI), slow(oc.SAC, BOX)]
)
def test_replay_holds_true_transitions_after_wrapping(kind, space):
    agent = kind(
        num_envs=3, hidden=(4,), replay_capacity=20, replay_spare=9, batch_size=4, warmup_steps=7
    )
    run = oc.train(agent, Counter(space), 90)
    items, _ = run.state.agent.replay.get(jnp.arange(20), gamma=1.0)
    np.testing.assert_array_equal(items.next_obs, items.obs + 1)
    np.testing.assert_array_equal(items.truncated, items.obs[:, 0] == 2)
    assert items.truncated.any()
    assert not items.terminated.any()
    # 7 steps are 3 iterations of warm-up, in which no loss is measured.
    np.testing.assert_array_equal(np.isfinite(run.metrics["critic_loss"]), np.arange(30) >= 3)
    if kind is oc.TD3:
        assert len(np.unique(items.action)) > 30, "actions are stored before rounding"
        np.testing.assert_array_equal(
            np.flatnonzero(np.isfinite(run.metrics["actor_loss"])), range(4, 30, 2)
        )


@pytest.mark.parametrize(("double", "expected"), [(False, [4.5, 3.5, 4.5]), (True, [2, 3.5, 2])])
def test_dqn_targets_by_hand(double, expected):
    agent = oc.DQN(hidden=(), double=double)
    learner = agent.init_learner(KEY, Spec(OBS, DISCRETE, True))
    learner = learner.replace(
        policy=learner.policy.replace(params=head([9, 1, 3])), target=head([2, 7, 5])
    )
    masks = jnp.array([[1, 1, 1], [0, 0, 1], [0, 0, 0]], bool)
    np.testing.assert_allclose(agent.targets(learner, KEY, batch_of([0, 0, 0], masks)), expected)


def test_dueling_values_by_hand():
    policy = oc.DQN(hidden=(), dueling=True).init_learner(KEY, Spec(OBS, DISCRETE)).policy
    np.testing.assert_allclose(
        policy.replace(params=head([10, 1, 2, 6])).run(jnp.zeros((1, 1))).main, [[8, 9, 13]]
    )


@pytest.mark.parametrize(("delta", "loss"), [(None, 8), (1.0, 3.5)])
def test_the_dqn_loss_and_soft_target_by_hand(delta, loss):
    agent = oc.DQN(hidden=(), huber_delta=delta, tau=0.25, learning_rate=0.1)
    learner = agent.init_learner(KEY, Spec(OBS, DISCRETE))
    learner = learner.replace(
        policy=learner.policy.replace(params=head([5, 0, 0])), target=head([0, 0, 0])
    )
    after, error, diagnostics = jax.jit(agent.learn)(learner, KEY, batch_of([0]), 1.0, True)
    assert (error[0], diagnostics["critic_loss"][0]) == (4, loss)
    assert_close((after.policy.params, after.target), (head([4.9, 0, 0]), head([4.9 / 4, 0, 0])))


def test_dqn_explores_and_exploits_among_1400_masked_actions():
    agent = oc.DQN(hidden=(), num_envs=600, epsilon_end=0.5, replay_capacity=600)
    spec = Spec(OBS, oc.Discrete(1400), True)
    state = agent.init(KEY, spec)
    q = np.zeros(1400)
    q[[3, 1300]] = -2e9, -1e9
    state = state.replace(
        learner=state.learner.replace(policy=state.learner.policy.replace(params=head(q)))
    )
    mask = np.zeros((600, 1400), bool)
    mask[:500, 3] = mask[100:500, 1300] = True
    action = np.asarray(
        jax.jit(agent.act)(state, (), agent.draw(KEY, spec), view_of(600, mask), LATE)[0]
    )
    assert set(action[:100]) == {3}
    assert set(action[100:500]) == {3, 1300}
    assert np.mean(action[100:500] == 3) == pytest.approx(0.25, abs=0.07)
    assert ((action[500:] >= 0) & (action[500:] < 1400)).all()


@pytest.mark.parametrize(
    ("iteration", "fraction", "epsilon"),
    [(0, 0.5, 1), (25, 0.5, 0.5), (70, 0.5, 0.1), (500, 0.5, 0.1), (5, 0, 0.1)],
)
def test_the_epsilon_schedule(iteration, fraction, epsilon):
    agent = oc.DQN(epsilon_start=0.9, epsilon_end=0.1, epsilon_fraction=fraction, warmup_steps=8)
    assert agent.epsilon(Clock(jnp.int32(iteration), jnp.int32(100))) == pytest.approx(epsilon)


@pytest.mark.parametrize(("envs", "updates"), [(1, 1), (7, 1), (64, 4)])
def test_the_target_period_counts_gradient_updates(envs, updates):
    agent = oc.DQN(
        num_envs=envs,
        updates_per_iteration=updates,
        target_period=501,
        hidden=(),
        batch_size=2,
        warmup_steps=0,
        replay_capacity=64,
    )
    env = Counter()

    def step(state, _):
        after = loop.iterate(agent, env, state)[0]
        return after, jnp.any(
            after.agent.learner.target["head"]["kernel"]
            != state.agent.learner.target["head"]["kernel"]
        )

    moved = jax.jit(
        lambda: jax.lax.scan(step, oc.init(agent, env, KEY, steps=10), length=1600 // updates)[1]
    )()
    np.testing.assert_array_equal(
        np.flatnonzero(moved), (np.array([501, 1002, 1503]) - 1) // updates
    )


def test_td3_noise_is_independent_and_scales_with_each_range():
    space = oc.Box([0.0, -100.0], [0.1, 300.0])
    agent, spec = (
        oc.TD3(num_envs=5000, hidden=(), replay_capacity=5000, noise_correlation=0.9),
        Spec(OBS, space),
    )
    state, act = agent.init(KEY, spec), jax.jit(oc.TD3.act)
    last, fresh = (agent.draw(key, spec) for key in jax.random.split(KEY))
    action, memory, _ = act(agent, state, last, fresh, view_of(5000, first=False), LATE)
    np.testing.assert_allclose(action.std(0), [0.005, 20], rtol=0.05)
    np.testing.assert_allclose(action.mean(0), [0.05, 100], rtol=0.02)
    assert abs(np.corrcoef(action.T)[0, 1]) < 0.05
    assert np.corrcoef(memory[:, 0], last[:, 0])[0, 1] == pytest.approx(0.9, abs=0.02)

    wild = act(agent.replace(exploration_noise=5.0), state, last, fresh, view_of(5000), LATE)[0]
    np.testing.assert_array_equal([wild.min(0), wild.max(0)], [space.low, space.high])
    warming = act(agent, state, last, fresh, view_of(5000), LATE.replace(iteration=jnp.int32(0)))[0]
    np.testing.assert_allclose(
        np.histogram(warming[:, 1], 4, (-100, 300))[0] / 5000, 0.25, atol=0.03
    )


def test_td3_rounds_to_the_nearest_level():
    unit = jnp.array([[-1, -1], [-0.876, -0.01], [-0.874, 0.01], [0, 0.5], [0.874, 1], [1, 1]])
    assert from_unit(oc.MultiDiscrete([9, 2]), unit).T.tolist() == [
        [0, 0, 1, 4, 7, 8],
        [0, 0, 1, 1, 1, 1],
    ]


def test_td3_targets_take_the_lower_critic_at_a_smoothed_action():
    agent = oc.TD3(hidden=(), target_noise=1.0, target_noise_clip=0.5)
    learner = agent.init_learner(KEY, Spec(OBS, oc.Box(-2.0, 2.0, (1,))))
    # π = 0.8, Q₁ = a and Q₂ = 0.9; so a′ spans [0.3, 1], and the lower Q [0.3, 0.9].
    learner = learner.replace(
        target_actor=head([np.arctanh(0.8)]),
        target_critics=(head([0], [[0], [1]]), head([0.9], [[0], [0]])),
    )
    targets = jax.jit(agent.targets)(learner, KEY, batch_of(np.zeros((1000, 1))))
    np.testing.assert_allclose([targets.min(), targets.max()], [1.15, 1.45], rtol=1e-6)


class Features(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.Dense(4)(obs)


@pytest.mark.parametrize("network", [None, Features()], ids=["mlp", "own"])
def test_td3_delays_the_actor_and_averages_both_targets(network):
    agent = oc.TD3(hidden=(4,), activation="tanh", tau=0.25, learning_rate=0.1, network=network)
    before, batch = jax.jit(agent.init_learner)(KEY, Spec(OBS, BOX)), batch_of(np.ones((2, 2)))
    learn = jax.jit(agent.learn)
    waited, moved = (learn(before, KEY, batch, 1.0, flag)[0] for flag in (False, True))
    old = (before.target_actor, before.target_critics)
    assert_identical(
        (waited.policy.actor, waited.target_actor, waited.target_critics),
        (before.policy.actor, *old),
    )
    assert np.abs(moved.policy.actor["head"]["bias"]).min() > 0.05
    averaged = jax.tree.map(
        lambda t, p: 0.75 * t + 0.25 * p, old, (moved.policy.actor, moved.policy.critics)
    )
    assert_close((moved.target_actor, moved.target_critics), averaged, 1e-6)


@pytest.mark.parametrize("seeds", [1, slow(3)])
@pytest.mark.parametrize(
    "agent", [oc.DQN(prioritized=True, n_step=2), slow(oc.TD3())], ids=["dqn", "td3"]
)
def test_replay_is_updated_in_place(agent, seeds):
    agent = agent.replace(hidden=(4,), replay_capacity=10**6)
    env = oc.make_env("CartPole-v1" if isinstance(agent, oc.DQN) else "Pendulum-v1")
    memory = CompiledExecutor.get(agent, env, Layout.create(seeds, jax.devices("cpu")[:1])).memory()
    assert memory.alias_size_in_bytes > seeds * 20 * 10**6
    # A copy of even the smallest field, a flag, would take a megabyte.
    assert memory.temp_size_in_bytes < 500_000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: oc.train(oc.DQN(), Counter(BOX), 10), "DQN needs Discrete"),
        (lambda: oc.train(oc.DQN(), Counter(MULTI), 10), "Try PPO"),
        (lambda: oc.train(oc.TD3(), Counter(DISCRETE), 10), "Try DQN"),
        (lambda: oc.train(oc.TD3(), Counter(oc.Box(0, np.inf, (1,))), 10), "finite bounds"),
        (lambda: oc.train(oc.TD3(), Probe(MULTI, masked=True), 10), "action mask"),
        (lambda: oc.DQN(num_envs=8, n_step=3, replay_capacity=20), "Try replay_capacity="),
    ],
)
def test_settings_that_cannot_work_are_refused(make, message):
    with pytest.raises(oc.InputError, match=message):
        make()


def soft_learner(agent, space, actor, critics, masked=False):
    learner = agent.init_learner(KEY, Spec(OBS, space, masked))
    policy = learner.policy.replace(actor=actor, critics=critics)
    return learner.replace(policy=policy, target_critics=critics)


def test_discrete_sac_targets_by_hand():
    """The actor is uniform over the legal actions, and the lower critic gives 1, 2 and 3."""
    agent = oc.SAC(hidden=(), temperature=0.5)
    critics = head([1, 5, 3]), head([4, 2, 9])
    learner = soft_learner(agent, DISCRETE, head([0, 0, 0]), critics, masked=True)
    masks = jnp.array([[1, 1, 1], [1, 0, 1], [0, 1, 0]], bool)
    soft_values = 2 + 0.5 * np.log([3, 2, 1])
    targets = agent.targets(learner, KEY, batch_of([0, 0, 0], masks))
    np.testing.assert_allclose(targets, 1 + 0.5 * soft_values, rtol=1e-6)


def test_the_squashed_density_is_that_of_the_actions_in_their_own_bounds():
    space = oc.Box(-1.0, 5.0, (1,))
    critics = (head([0], [[0], [0]]),) * 2
    policy = soft_learner(oc.SAC(hidden=()), space, head([0.4, -0.3]), critics).policy
    action, log_prob = policy.sample(KEY, np.zeros((50_000, 1)))
    unit = (np.asarray(action, float)[:, 0] - 2) / 3
    density = stats.norm.pdf(np.arctanh(unit), 0.4, np.exp(-0.3)) / (1 - unit**2) / 3
    np.testing.assert_allclose(log_prob, np.log(density), atol=2e-3)
    assert np.arctanh(unit).std() == pytest.approx(np.exp(-0.3), rel=0.02)


def test_the_squashed_density_stays_exact_where_tanh_saturates():
    pi = oc.learning.SquashedGaussian(jnp.array([[30.0]]), jnp.zeros((1, 1)))
    # log(1 − tanh² u) tends to log 4 − 2u.
    expected = -0.5 * np.log(2 * np.pi) - (np.log(4) - 60)
    assert pi.draw(jnp.zeros((1, 1)))[1][0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("space", "target"), [(BOX, -1.0), slow(DISCRETE, 0.6)])
def test_the_temperature_brings_the_entropy_to_its_target(space, target):
    agent = oc.SAC(
        hidden=(16,), batch_size=32, warmup_steps=50, learning_rate=0.01, target_entropy=target
    )
    runs = oc.sweep(agent, Probe(space, stakes=1.0, ends_at=1.0), 2000, seeds=SEEDS)
    entropies = [run.metrics["entropy"][-300:].mean() for run in runs]
    np.testing.assert_allclose(entropies, target, atol=0.1)


def test_pqn_targets_by_hand():
    """Steps 0 and 1 end at a time limit, step 2 terminates, and step 3 ends the rollout."""
    reward, next_value = jnp.array([[1.0], [2], [3], [4]]), jnp.array([[10.0], [20], [30], [40]])
    step = jnp.arange(4)[:, None]
    rollout = oc.Transition(None, None, None, reward, None, None, step == 2, step == 1, ())
    value = jnp.array([[7.0], [10], [-5], [6]])
    targets = oc.PQN(gamma=0.5, q_lambda=0.25).targets(rollout, value, next_value)
    np.testing.assert_allclose(targets[:, 0], [1 + 0.5 * (0.75 * 10 + 0.25 * 12), 12, 3, 24])
