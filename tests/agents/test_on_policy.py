import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import BOX, DISCRETE, SEEDS, Counter, Probe, assert_identical, slow, small_ppo

import openclaw_jax as oc
from openclaw_jax.core.experience import Clock, View
from openclaw_jax.core.spec import Spec
from openclaw_jax.execution import loop

KEY = jax.random.key(0)
START = Clock(jnp.int32(0), jnp.int32(10))


def linear_state(agent, space=DISCRETE, masked=False):
    """One input and no hidden layer, so that the biases are the logits at observation 0."""
    state = agent.replace(hidden=()).init(KEY, Spec(oc.Box(0.0, 3.0, (1,)), space, masked))
    actor = jax.tree.map(jnp.zeros_like, state.policy.actor)
    return state.replace(policy=state.policy.replace(actor=actor))


def samples(action, advantage, old_probability=1 / 3, mask=None):
    n = len(action)
    log_prob = jnp.log(jnp.broadcast_to(jnp.array(old_probability), n))
    obs, zero, no = jnp.zeros((n, 1)), jnp.zeros(n), jnp.zeros(n, bool)
    action, advantage = jnp.array(action), jnp.array(advantage, float)
    return oc.RolloutBatch(
        obs, mask, action, log_prob, zero, obs, no, no, zero, advantage, zero, {}
    )


def bias_gradient(agent, batch):
    policy = linear_state(agent).policy

    def actor_loss(actor):
        pi, outputs = policy.replace(actor=actor).run_actor(batch.obs, batch.action_mask)
        return agent.actor_loss(oc.Prediction.of(policy, KEY, outputs, distribution=pi), batch)

    (loss, metrics), grads = jax.jit(jax.value_and_grad(actor_loss, has_aux=True))(policy.actor)
    return loss, metrics, grads["network"]["head"]["bias"]


def test_the_clipped_surrogate_by_hand():
    # The ratios are 2, 2, 0.5 and 0.5. The first and the last would profit, and are clipped.
    batch = samples([0, 1, 2, 0], [1, -1, 1, -1], [1 / 6, 1 / 6, 2 / 3, 2 / 3])
    loss, metrics, gradient = bias_gradient(oc.PPO(entropy_bonus=0.1), batch)
    assert loss == pytest.approx(-(1.2 - 2 + 0.5 - 0.8) / 4 - 0.1 * np.log(3), abs=1e-6)
    expected = -(-2 * (np.eye(3)[1] - 1 / 3) + 0.5 * (np.eye(3)[2] - 1 / 3)) / 4
    np.testing.assert_allclose(gradient, expected, atol=1e-6)
    assert metrics["clip_fraction"].mean() == 1
    assert metrics["kl"].mean() == pytest.approx(0.25, abs=1e-6)


@pytest.mark.parametrize(("epsilon", "share"), [(None, 1), (0.3, 0.7)])
def test_the_a2c_gradient_by_hand(epsilon, share):
    _, _, gradient = bias_gradient(oc.A2C(epsilon=epsilon), samples([1], [3]))
    np.testing.assert_allclose(gradient, share * np.array([1, -2, 1]), atol=1e-5)


def test_a2c_explores_uniformly_among_legal_actions():
    agent = oc.A2C(epsilon=0.3, num_envs=20_000)
    state = linear_state(agent, masked=True)
    state.policy.actor["network"]["head"]["bias"] = jnp.array([50.0, 0, 0])
    view = View(
        jnp.zeros((20_000, 1)),
        jnp.tile(jnp.array([True, False, True]), (20_000, 1)),
        jnp.ones(20_000, bool),
    )
    spec = state.policy.spec
    action = jax.jit(agent.act)(state, agent.init_memory(spec), agent.draw(KEY, spec), view, START)[
        0
    ]
    np.testing.assert_allclose(np.bincount(action) / 20_000, [0.85, 0, 0.15], atol=0.01)


@pytest.mark.parametrize("kind", [oc.PPO, oc.A2C, oc.TRPO])
@pytest.mark.parametrize(
    ("gae_lambda", "expected"), [(0, [0.9, 1.8, 2.7, 0.9]), (1, [2.187, 2.43, 2.7, 0.9])]
)
def test_a_time_limit_bootstraps_from_its_last_observation_and_cuts_the_trace(
    kind, gae_lambda, expected
):
    """V(obs) is obs, which counts 0, 1, 2 up to the limit at 3, and then starts again."""
    settings = {} if kind is oc.A2C else {"minibatches": 1}
    agent = kind(
        num_envs=1, rollout_steps=4, hidden=(), gamma=0.9, gae_lambda=gae_lambda, **settings
    )
    env = Counter()

    @jax.jit
    def targets():
        state = oc.init(agent, env, KEY, steps=4)
        keys = loop._Keys.create(loop.iteration_key(state), 4, 1)
        rollout = loop._collect(agent, env, state, keys, False)[1]
        identity = {"head": {"kernel": jnp.ones((1, 1)), "bias": jnp.zeros(1)}}
        policy = state.agent.policy.replace(critic=identity)
        return agent.prepare(state.agent.replace(policy=policy), rollout)[1].target

    np.testing.assert_allclose(targets(), expected, rtol=1e-6)


def test_the_advantages_that_a2c_shows_an_environment_are_not_standardised():
    """V is 0 and every step pays 1, so with γ = 0.5 they are the returns up to the time limit."""
    agent = oc.A2C(
        num_envs=1, rollout_steps=3, hidden=(), gamma=0.5, advantage_normalization="rollout"
    )

    @jax.jit
    def advantages():
        state = oc.init(agent, Counter(), KEY, steps=3)
        keys = loop._Keys.create(loop.iteration_key(state), 3, 1)
        rollout = loop._collect(agent, Counter(), state, keys, False)[1]
        zeroed = state.agent.replace(policy=jax.tree.map(jnp.zeros_like, state.agent.policy))
        return agent.estimate_advantages(zeroed, rollout.replace(reward=jnp.ones((3, 1))))

    assert advantages()[:, 0].tolist() == [1.75, 1.5, 1]


def test_the_first_ratio_is_one_under_changing_masks_and_normalisation():
    agent = small_ppo(epochs=1, minibatches=1, normalize_obs=True, learning_rate=0.05)
    runs = oc.sweep(agent, Probe(masked=True, stakes=1.0, forbids=1.0, clock=1.0), 640, seeds=SEEDS)
    assert max(np.abs(run.metrics["kl"]).max() for run in runs) < 1e-6
    assert min(run.metrics["entropy"][0] - run.metrics["entropy"][-1] for run in runs) > 0.03


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: oc.PPO(num_envs=1, rollout_steps=65, minibatches=2),
            "does not divide the 65 .* Try minibatches=1",
        ),
        (lambda: oc.TRPO(num_envs=1, rollout_steps=65, minibatches=64), "Try minibatches=13"),
        (lambda: oc.PPO(num_envs=2, rollout_steps=4, minibatches=8), "one sample"),
        (
            lambda: oc.A2C(num_envs=1, rollout_steps=1, advantage_normalization="rollout"),
            "one sample",
        ),
        (lambda: oc.train(oc.A2C(epsilon=0.1), Counter(BOX), 10), "epsilon=None"),
        (lambda: oc.train(oc.PPO(channels=(4,)), Counter(), 10), r"Try channels=\(\)"),
    ],
)
def test_settings_that_cannot_work_are_refused(make, message):
    with pytest.raises(oc.InputError, match=message):
        make()


def test_actor_and_critic_have_their_own_rates():
    env = Probe(stakes=1.0, clock=1.0)
    frozen, actor_only, critic_only = (
        oc.train(small_ppo(learning_rate=a, critic_learning_rate=c), env, 64).policy
        for a, c in [(0, 0), (0.1, 0), (0, 0.1)]
    )
    assert_identical(actor_only.critic, frozen.critic)
    assert_identical(critic_only.actor, frozen.actor)
    for moved, still in [(actor_only.actor, frozen.actor), (critic_only.critic, frozen.critic)]:
        with pytest.raises(AssertionError):
            assert_identical(moved, still)


def test_gaussian_noise_is_correlated_within_an_episode_and_clipped_only_for_the_env():
    agent = oc.PPO(num_envs=20_000, noise_correlation=0.8)
    state = linear_state(agent, oc.Box(-0.5, 0.5, (1,)))
    last, fresh = (agent.draw(key, state.policy.spec) for key in jax.random.split(KEY))
    first = jnp.arange(20_000) < 10_000
    memory = agent.init_memory(state.policy.spec).replace(noise=last)
    sent, _, acted = jax.jit(agent.act)(
        state, memory, fresh, View(jnp.zeros((20_000, 1)), None, first), START
    )
    drawn, log_prob = acted.action, acted.log_prob
    for rows, correlation in [(first, 0), (~first, 0.8)]:
        assert np.corrcoef(last[rows, 0], drawn[rows, 0])[0, 1] == pytest.approx(
            correlation, abs=0.03
        )
        assert drawn[rows].std() == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(sent, np.clip(drawn, -0.5, 0.5))
    np.testing.assert_allclose(log_prob, -0.5 * drawn[:, 0] ** 2 - 0.918939, atol=1e-5)


@pytest.fixture(scope="module")
def trpo_step():
    return jax.jit(lambda agent, policy, batch: agent.step_actor(policy, KEY, batch, agent.max_kl))


@pytest.mark.parametrize("fault", ["no advantage", "one legal action", "failing search"])
def test_a_rejected_trpo_step_changes_nothing(trpo_step, fault):
    agent = oc.TRPO(line_search_steps=1, cg_damping=0.0, max_kl=2.0)
    policy = linear_state(agent, masked=True).policy
    mask = jnp.tile(jnp.array([True, *[fault != "one legal action"] * 2]), (2, 1))
    if fault == "failing search":  # from a rare action, the true KL outgrows its quadratic model
        policy.actor["network"]["head"]["bias"] = jnp.array([-6.0, 0, 0])
    actor, metrics = trpo_step(
        agent, policy, samples([0, 0], [0, 0] if fault == "no advantage" else [1, 2], mask=mask)
    )
    assert_identical(actor, policy.actor)
    assert metrics["step_fraction"] == 0
    assert all(np.isfinite(value) for value in metrics.values())


@pytest.mark.parametrize("seed", range(6))
def test_an_accepted_trpo_step_improves_within_the_kl_limit(trpo_step, seed):
    random = np.random.default_rng(seed)
    agent = oc.TRPO(max_kl=10 ** random.uniform(-3, -0.5), cg_damping=1e-3)
    policy, action, advantage = (
        linear_state(agent).policy,
        random.integers(3, size=16),
        random.normal(size=16),
    )
    actor, _ = trpo_step(agent, policy, samples(action, advantage))
    new = np.exp(np.asarray(actor["network"]["head"]["bias"], float))
    new /= new.sum()
    assert 0.5 * agent.max_kl < np.mean(np.log(1 / 3 / new)) <= agent.max_kl * 1.001
    assert np.mean((3 * new[action] - 1) * advantage) > 0


class Lamp(oc.Env):
    """One pixel of a small image is lit; the right action says in which half."""

    observation_space = oc.Box(0, 1, (4, 4, 1), np.uint8)
    action_space = oc.Discrete(2)
    max_steps = 1

    def reset(self, key):
        pixel = jax.random.randint(key, (), 0, 16)
        return pixel, (jnp.arange(16) == pixel).reshape(4, 4, 1)

    def step(self, key, pixel, action):
        return pixel, jnp.zeros((4, 4, 1), jnp.uint8), action == pixel // 8, True


class OwnNetwork(nn.Module):
    @nn.compact
    def __call__(self, image):
        return nn.LayerNorm()(nn.Dense(8)(image.reshape(len(image), -1)))


@pytest.mark.parametrize(
    "network", [{"channels": (4,)}, slow({"network": OwnNetwork()})], ids=["conv", "own"]
)
def test_other_networks_learn_from_images(network, tmp_path):
    agent = small_ppo(num_envs=8, learning_rate=0.02, **network)
    runs = oc.sweep(agent, Lamp(), 3000, seeds=SEEDS)
    runs[0].save(tmp_path)
    if "network" in network:
        with pytest.raises(oc.InputError, match="your own OwnNetwork"):
            oc.load(tmp_path, env=Lamp())
    for run in (oc.load(tmp_path, env=Lamp(), agent=agent), *runs[1:]):
        actions = run.policy.act(np.eye(16).reshape(16, 4, 4, 1))
        np.testing.assert_array_equal(actions, np.arange(16) // 8)


def test_the_textbook_settings():
    ppo, trpo = oc.preset("ppo", "textbook")[0], oc.preset("trpo", "textbook")[0]
    assert (ppo.hidden, ppo.gamma, ppo.gae_lambda, trpo.gae_lambda) == (
        (128, 128),
        0.99,
        0.95,
        0.95,
    )
    assert (ppo.learning_rate, ppo.critic_learning_rate, ppo.clip, ppo.epochs) == (
        3e-4,
        1e-3,
        0.2,
        10,
    )
    assert (ppo.steps_per_iteration // ppo.minibatches, ppo.advantage_normalization) == (
        64,
        "rollout",
    )
    assert (ppo.entropy_bonus, ppo.max_grad_norm, ppo.critic_max_grad_norm) == (0, 0.5, None)


@pytest.mark.slow
@pytest.mark.optimized
def test_the_cartpole_preset_solves_it():
    agent, steps = oc.preset("ppo", "CartPole-v1")
    runs = oc.sweep(agent, oc.make_env("CartPole-v1"), steps, seeds=SEEDS)
    assert np.median([run.evaluate(100).mean() for run in runs]) >= 475


def test_a_large_rollout_learns_the_same_when_valued_step_by_step(monkeypatch):
    agent, env = oc.PPO(num_envs=3, rollout_steps=8, hidden=(8,)), oc.make_env("Pendulum-v1")
    state = jax.jit(lambda: oc.init(agent, env, KEY, steps=24))()

    def learned():
        advanced = jax.jit(lambda: oc.advance(agent, env, state, 1))()
        return jax.tree.leaves((advanced[0].agent.policy, advanced[1]["critic_loss"]))

    at_once = learned()
    monkeypatch.setattr("openclaw_jax.agents.rollouts._BLOCK_SAMPLES", 0)
    for stepwise, expected in zip(learned(), at_once, strict=True):
        np.testing.assert_allclose(stepwise, expected, rtol=1e-5, atol=1e-6)
