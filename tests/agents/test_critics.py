"""Critics with their own networks, numbers, outputs and statistics."""

import ast
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import BLOCK
from flax import nnx
from probes import (
    BEST,
    BOX,
    DISCRETE,
    SEEDS,
    Probe,
    assert_close,
    assert_identical,
    probe_obs,
    slow,
)
from scipy import integrate, stats

import openclaw_jax as oc
from openclaw_jax import learning
from openclaw_jax.agents.edits import as_drawn
from openclaw_jax.cli.main import main
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.execution import loop
from openclaw_jax.learning.heads import Headed, init_params, run_network
from openclaw_jax.learning.stateful import statistics_of

KEY = jax.random.key(0)
PENDULUM = oc.make_env("Pendulum-v1")
SPEC = oc.Spec(oc.Box(-9.0, 9.0, (3,)), BOX)
REPLAY = dict(num_envs=4, batch_size=32, replay_capacity=1000, warmup_steps=200, hidden=(16,))
REPLAY |= dict(gamma=0.9, learning_rate=0.01, schedule="linear")
ROLLOUTS = dict(num_envs=4, rollout_steps=16, hidden=(16,), gamma=0.9, learning_rate=0.01)
ROLLOUTS |= dict(schedule="linear")


def trace(agent, env):
    return jax.eval_shape(lambda: loop.iterate(agent, env, oc.init(agent, env, KEY, steps=8)))


def kernels(weights):
    return sorted(x.shape for name, x in named_leaves(weights).items() if name.endswith("kernel"))


def policy_shapes(agent, spec=SPEC):
    return agent.policy(jax.eval_shape(lambda: agent.init(KEY, spec)))


class Product(nn.Module):
    @nn.compact
    def __call__(self, obs, action):
        return nn.Dense(7)(obs) * nn.Dense(7)(action)


class ProductInNNX(nnx.Module):
    def __init__(self, rngs):
        self.first, self.second = nnx.Linear(3, 7, rngs=rngs), nnx.Linear(2, 7, rngs=rngs)

    def __call__(self, obs, action):
        return self.first(obs) * self.second(action)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"critic_hidden": (6, 7)}, [(5, 6), (6, 7), (7, 1)]),
        ({"critic_network": Product()}, [(2, 7), (3, 7), (7, 1)]),
        ({"critic_network": ProductInNNX}, [(2, 7), (3, 7), (7, 1)]),
        ({"critic_network": nn.Sequential([nn.Dense(7), nn.relu])}, [(5, 7), (7, 1)]),
        ({"network": nn.Dense(4), "critic_hidden": (7,)}, [(3, 4), (6, 7), (7, 1)]),
    ],
)
def test_critics_of_actions_have_their_own_layers(settings, expected):
    policy = policy_shapes(oc.TD3(hidden=(4,), num_critics=3, **settings))
    assert [kernels(critic) for critic in policy.critics] == [expected] * 3
    assert kernels(policy.actor) == [(3, 4), (4, 2)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"critic_hidden": (6,)}, [(3, 6), (6, 1)]),
        ({"critic_network": nn.Dense(7)}, [(3, 7), (7, 1)]),
        ({"critic_hidden": (6,), "shared_torso": True}, [(4, 6), (6, 1)]),
    ],
)
def test_critics_of_states_have_their_own_layers(settings, expected):
    policy = policy_shapes(oc.PPO(hidden=(4,), **settings))
    assert (kernels(policy.critic), kernels(policy.actor)) == (expected, [(3, 4), (4, 2)])


@pytest.mark.parametrize("levels", [[4.0], [5.0, 2.0, 3.0]])
def test_a_target_takes_the_lowest_of_any_number_of_critics(levels):
    agent = oc.TD3(hidden=(), num_critics=len(levels))
    heads = [{"head": {"kernel": jnp.zeros((5, 1)), "bias": jnp.full(1, x)}} for x in levels]
    obs, one = jnp.zeros((1, 3)), jnp.ones(1)
    batch = oc.ReplayBatch(obs, None, jnp.zeros((1, 2)), one, one / 2, obs, None)

    def target():
        learner = agent.init_learner(KEY, SPEC).replace(target_critics=tuple(heads))
        return agent.targets(learner, KEY, batch)

    assert jax.jit(target)() == 1 + min(levels) / 2


class Spread(learning.ValueHead):
    """A Gaussian over returns, whose targets come with a weight."""

    shape = {"mean": (), "log_std": (1,)}

    def value(self, estimate):
        return estimate["mean"]

    def loss(self, estimate, target):
        std = jnp.exp(estimate["log_std"][:, 0])
        return -target["weight"] * jax.scipy.stats.norm.logpdf(target["of"], estimate["mean"], std)


def with_spread(kind):
    class Spreading(kind):
        def value_head(self):
            return Spread()

        def init_extras(self, key, spec):
            return jnp.arange(3.0)

        def targets(self, *arguments):
            target = super().targets(*arguments)
            return {"of": target, "weight": jnp.ones_like(target)}

        def advantages(self, *arguments):
            advantage, target = super().advantages(*arguments)
            return advantage, {"of": target, "weight": jnp.ones_like(target)}

        def critic_loss(self, prediction, batch):
            loss, metrics = super().critic_loss(prediction, batch)
            std = jnp.exp(prediction.estimate["log_std"][:, 0])
            return loss, metrics | {"std": std, "extra": batch.extras.sum()}

    return Spreading


class Lottery(oc.Env):
    """One step. Action 0 pays 0 or 40 with chances of 3 to 1, and action 1 always pays 5."""

    observation_space, max_steps = oc.Box(0.0, 1.0, (1,)), 1

    def __init__(self, action_space=None):
        self.action_space = action_space or oc.Discrete(2)

    def reset(self, key):
        return 0, jnp.ones(1)

    def step(self, key, state, action):
        prize = 40.0 * jax.random.bernoulli(key, 0.25)
        is_safe = isinstance(self.action_space, oc.Discrete) and action == 1
        return state, jnp.ones(1), jnp.where(is_safe, 5.0, prize), True


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (oc.DQN, REPLAY | {"dueling": True, "prioritized": True}),
        (oc.SAC, REPLAY),
        (oc.TD3, REPLAY),
        (oc.PQN, ROLLOUTS),
        (oc.PPO, ROLLOUTS | {"shared_torso": True}),
        (oc.A2C, ROLLOUTS | {"recurrent": "gru"}),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_every_agent_takes_estimates_and_targets_that_are_pytrees(kind, settings):
    env = Lottery(BOX if kind is oc.TD3 else None)
    assert {"std", "extra"} <= trace(with_spread(kind)(**settings), env)[1].diagnostics.keys()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "settings"), [(oc.TD3, REPLAY), (oc.PPO, ROLLOUTS)])
def test_a_critic_learns_the_mean_and_the_spread_of_a_lottery(kind, settings):
    agent = with_spread(kind)(**settings | ({"replay_capacity": 20_000} if kind is oc.TD3 else {}))
    for run in oc.sweep(agent, Lottery(BOX), 20_000, seeds=SEEDS):
        assert run.policy.value([1.0]) == pytest.approx(10, abs=1.5)
        assert run.metrics["std"][-5:].mean() == pytest.approx(300**0.5, rel=0.1)
        assert run.metrics["extra"][-1] == 3


@pytest.mark.slow
def test_quantiles_and_atoms_learn_the_distribution_of_a_lottery():
    class Binning(oc.DQN):
        def value_head(self):
            return learning.Atoms(9, 0.0, 40.0)

    def estimates(agent):
        runs = oc.sweep(agent, Lottery(), 20_000, seeds=SEEDS)
        assert [run.policy.act([1.0]) for run in runs] == [0] * len(runs)
        return np.array([run.policy.run(jnp.ones((1, 1))).estimate[0] for run in runs])

    settings = REPLAY | {"replay_capacity": 20_000, "epsilon_end": 1.0}
    quantiles = estimates(oc.DQN(**settings, quantiles=4, huber_delta=0.01))
    np.testing.assert_allclose(quantiles, [[[0, 0, 0, 40], [5] * 4]] * len(SEEDS), atol=0.5)
    chances = [[0.75, *[0] * 7, 0.25], np.eye(9)[1]]
    atoms = jax.nn.softmax(estimates(Binning(**settings)))
    np.testing.assert_allclose(atoms, [chances] * len(SEEDS), atol=0.03)


def test_the_projection_by_hand():
    """Atoms at −2, 0 and 2. The second row's returns lie beyond both ends, and on an atom."""
    returns = jnp.array([[-1.5, 0.5, 2.0], [-7.0, 0.0, 9.0]])
    chances = jnp.array([[0.2, 0.4, 0.4], [0.1, 0.6, 0.3]])
    projected = learning.Atoms(3, -2.0, 2.0).project(returns, chances)
    np.testing.assert_allclose(projected, [[0.15, 0.35, 0.5], [0.1, 0.6, 0.3]], atol=1e-6)


def test_the_projection_keeps_the_mass_and_the_mean():
    random, atoms = np.random.default_rng(0), learning.Atoms(101, -5.0, 5.0)
    returns, chances = random.uniform(-5, 5, (50, 7)), random.dirichlet(np.ones(7), 50)
    projected = np.asarray(jax.jit(atoms.project)(returns, chances))
    assert projected.min() >= 0
    np.testing.assert_allclose(projected.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(projected @ atoms.support, (returns * chances).sum(1), atol=1e-5)


def test_the_quantile_loss_and_its_gradient_by_hand():
    """The levels are ¼ and ¾. The errors are 0.5 and 3 for the first, −1.5 and 1 for the second."""
    target = jnp.array([[0.5, 3.0]])
    loss, gradient = jax.value_and_grad(lambda x: learning.quantile_loss(x, target)[0])(
        jnp.array([[0.0, 2.0]])
    )
    assert loss == (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 1 + 0.75 * 0.5) / 2
    np.testing.assert_allclose(gradient, [[-(0.125 + 0.25) / 2, (0.25 - 0.75) / 2]])


class Normalized(nn.Module):
    """It asks for the batch's statistics always, which acting must override."""

    @nn.compact
    def __call__(self, obs):
        x = nn.BatchNorm(False, momentum=0.9)(jnp.concatenate(jax.tree.leaves(obs), -1))
        return nn.tanh(nn.Dense(16)(x))


class NormalizedInNNX(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(3, momentum=0.9, rngs=rngs)

    def __call__(self, obs):
        return self.norm(obs)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("network", [Normalized(), NormalizedInNNX], ids=["linen", "nnx"])
def test_statistics_move_in_gradient_steps_alone(network, precision):
    network = Headed(oc.PPO(network=network).torso(), 1, 1.0, precision=precision)
    obs = jnp.array([[1.0] * 3, [5.0] * 3])

    @jax.jit
    def outputs():
        params = init_params(network, KEY, obs)
        alone = run_network(network, params, obs[:1])
        return alone, run_network(network, params, obs), run_network(network, params, obs, key=KEY)

    alone, acting, stepping = outputs()
    np.testing.assert_allclose(alone.main, acting.main[:1], rtol=1e-5)
    np.testing.assert_allclose(stepping.main[0], -stepping.main[1], rtol=1e-5)
    assert acting.statistics is None
    mean, variance = jax.tree.leaves(stepping.statistics)
    np.testing.assert_allclose([mean, variance], [[0.3] * 3, [0.9 + 0.4] * 3], rtol=1e-5)


class Counting(nn.Module):
    """Its statistics are whole numbers: its gradient steps, and the size of their batches."""

    @nn.compact
    def __call__(self, obs, train):
        steps = self.variable("counts", "steps", lambda: jnp.int32(0))
        rows = self.variable("counts", "rows", lambda: jnp.int32(0))
        if train:
            steps.value, rows.value = steps.value + 1, jnp.int32(len(obs))
        return nn.Dense(4)(obs)


@pytest.mark.parametrize(
    ("kind", "settings", "actor", "critic"),
    [
        (oc.TD3, {"batch_size": 5, "warmup_steps": 0}, [5, 2], [10, 4]),
        slow(oc.PPO, {"epochs": 3, "minibatches": 2, "weight_decay": 9.0}, [4, 24], [4, 24]),
        slow(oc.TRPO, {"epochs": 3, "minibatches": 2}, [8, 4], [4, 24]),
    ],
)
def test_each_gradient_step_moves_the_statistics_once(kind, settings, actor, critic):
    agent = kind(num_envs=2, rollout_steps=4, network=Counting(), **settings)
    policy = oc.train(agent, PENDULUM, 32).policy
    held = [policy.actor, policy.critics[1] if kind is oc.TD3 else policy.critic]
    assert [jax.tree.leaves(statistics_of(x)) for x in held] == [actor, critic]


def far_from_zero(obs):
    return 20 + jnp.ones(1) * obs["context"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "steps"),
    [
        (oc.DQN, REPLAY, 3000),
        (oc.SAC, REPLAY | {"temperature": 0.1}, 3000),
        (oc.PQN, ROLLOUTS, 6400),
        (oc.PPO, ROLLOUTS | {"epochs": 1, "minibatches": 1}, 19_200),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_statistics_learn_sweep_resume_and_export(kind, settings, steps, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    agent = kind(**settings, network=Normalized())
    env = oc.wrappers.TransformObservation(
        Probe(stakes=1.0, ends_at=1.0), far_from_zero, oc.Box(0.0, 99.0, (1,))
    )
    runs, obs = oc.sweep(agent, env, steps, seeds=SEEDS), np.array([[20], [21]], np.float32)
    for run in runs:
        assert run.policy.act(obs).tolist() == BEST[DISCRETE]
        means = [x for name, x in named_leaves(run.policy).items() if name.endswith("_0/mean")]
        np.testing.assert_allclose(means, 20.5, atol=0.15)
        assert kind is not oc.PPO or np.abs(run.metrics["kl"]).max() < 1e-6

    oc.train(agent, env, steps, stop_at=steps // 2, out=tmp_path / "run")
    resumed = oc.load(tmp_path / "run", agent=agent, env=env).resume()
    assert_identical(resumed.state, oc.train(agent, env, steps).state)
    oc.load_policy(resumed, with_wrappers=False).save(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert session.run(None, {session.get_inputs()[0].name: obs})[0].tolist() == BEST[DISCRETE]


def test_the_bounded_gaussian_has_the_density_and_the_entropy_of_its_actions():
    pi = learning.BoundedGaussian(jnp.array([0.4]), jnp.log(jnp.array([0.8])), oc.Box(-1, 5, (1,)))

    def density(action):
        unit = (action - 2) / 3
        return stats.norm.pdf(np.arctanh(unit), 0.4, 0.8) / (1 - unit**2) / 3

    drawn = jnp.array([[-1.0], [0.3], [2.0]])
    expected = np.log(density(np.asarray(pi.to_env(drawn), float)[:, 0]))
    np.testing.assert_allclose(pi.log_prob(drawn), expected, atol=1e-4)
    entropy, _ = integrate.quad(lambda x: -density(x) * np.log(density(x)), -1 + 1e-6, 5 - 1e-6)
    assert pi.entropy() == pytest.approx(entropy, abs=1e-3)


def test_an_edited_action_is_taken_back_through_tanh_and_the_others_stay_as_drawn():
    drawn = jnp.full((3, 1, 1), 20.0)  # each was sent as the upper bound, 4
    action, reward = jnp.array([4.0, 3.0, 0.0]).reshape(3, 1, 1), jnp.zeros((3, 1))
    rollout = oc.Transition(None, None, action, reward, *[None] * 4, ())
    found = as_drawn(oc.Box(0.0, 4.0, (1,)), rollout, drawn, squash=True)
    np.testing.assert_allclose(found.ravel(), [20, *np.arctanh([0.5, -0.999])], rtol=1e-4)


def test_the_initial_spread_is_that_of_the_first_actions():
    agent, obs = oc.PPO(hidden=(), initial_std=0.1, squash=True), np.zeros((4000, 3), np.float32)
    action, _ = jax.jit(lambda: agent.init(KEY, SPEC).policy.sample_batch(KEY, obs, None))()
    np.testing.assert_allclose([action.mean(0), action.std(0)], [[0, 1.5], [0.1, 0.15]], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [oc.PPO, oc.TRPO])
def test_a_squashed_policy_learns_the_best_action(kind):
    agent = kind(**ROLLOUTS, minibatches=2, epochs=2, squash=True, initial_std=0.5)
    for run in oc.sweep(agent, Probe(BOX, stakes=1.0, ends_at=1.0), 19_200, seeds=SEEDS):
        assert_close([run.policy.act(probe_obs(x)) for x in (0, 1)], list(np.array(BEST[BOX])), 0.2)


@pytest.mark.parametrize("kind", [oc.TD3, oc.SAC, oc.DQN, oc.PQN])
def test_each_environment_explores_by_its_own_share(kind):
    discrete = kind in (oc.DQN, oc.PQN)
    settings = {"epsilon_end": 0.8} if discrete else {}
    agent = kind(num_envs=3, hidden=(), least_exploration=0.25, **settings)
    spec = oc.Spec(SPEC.observation_space, oc.Discrete(1000) if discrete else oc.Box(-1, 1, (1,)))
    view, late = oc.View(jnp.zeros((3, 3)), None, jnp.ones(3, bool)), jnp.int32(10**6)

    def act(key):
        state, memory, noise = agent.init(KEY, spec), agent.init_memory(spec), agent.draw(key, spec)
        return agent.act(state, memory, noise, view, oc.Clock(late, late))[0]

    actions = np.asarray(jax.jit(jax.vmap(act))(jax.random.split(KEY, 4000))).reshape(-1, 3)
    if discrete:
        np.testing.assert_allclose((actions != 0).mean(0), [0.8, 0.4, 0.2], atol=0.03)
    else:
        spread = np.arctanh(actions).std(0) if kind is oc.SAC else actions.std(0) / 0.1
        np.testing.assert_allclose(spread, [1, 0.5, 0.25], rtol=0.05)


def overriding(kind, **methods):
    return type("Own", (kind,), methods)()


def headed_by(head, **settings):
    return overriding(oc.DQN, value_head=lambda self: head).replace(**settings)


def test_a_new_run_keeps_the_head_of_its_start_and_may_change_the_spread():
    spec = oc.Spec(SPEC.observation_space, DISCRETE)
    agent, wider = (headed_by(learning.Atoms(5, 0.0, high)) for high in (1.0, 9.0))
    policy = policy_shapes(agent, spec).replace(
        value_head=jax.tree.map(np.float32, agent.value_head())
    )
    with pytest.raises(oc.InputError, match=r"other numbers.*Try \[0.0, 1.0\]"):
        wider.adopted(policy, policy)

    source, state = oc.PPO(initial_std=0.5), jax.eval_shape(lambda: oc.PPO().init(KEY, SPEC))
    for same in (source, oc.PPO()):
        assert same.carry_over(state, source, state) is state
    narrowed = oc.PPO(initial_std=0.1).carry_over(state, source, state)
    np.testing.assert_allclose(np.exp(narrowed.policy.actor["log_std"]), [0.1, 0.1], rtol=1e-6)


def test_a_network_may_sow():
    class Sowing(nn.Module):
        @nn.compact
        def __call__(self, obs):
            self.sow("losses", "size", obs.sum())
            return obs

    assert statistics_of(trace(oc.DQN(network=Sowing()), Lottery())[0].agent.learner.target) is None


class Unreduced(learning.ValueHead):
    shape = (3,)


class Unshaped(learning.ValueHead):
    shape = 3


class Paired(oc.DQN):
    def targets(self, *arguments):
        return (super().targets(*arguments),) * 2


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (headed_by(Unreduced()), r"Unreduced.value gives the shape \(8, 3\)"),
        (headed_by(Unshaped()), r"Try shape = \(51,\)"),
        (headed_by(learning.Quantiles), "must return an instance"),
        (headed_by(learning.Atoms(5, 1.0, 1.0)), "low below high"),
        (headed_by(learning.Atoms(5, 0.0, 1.0), huber_delta=1.0), "huber_delta has no effect"),
        (headed_by(learning.Atoms(5, 0.0, 1.0), quantiles=8), "quantiles has no effect"),
        (overriding(oc.DQN, exploration_shares=lambda self: jnp.ones(3)), "3 numbers for 4"),
        (overriding(oc.SAC, target_value=lambda self, key, q: q.min()), "target_value gives"),
        (overriding(oc.SAC, actor_value=lambda self, q: q), "actor_value gives"),
        (Paired(), "The targets are a tuple"),
        (oc.PPO(critic_network=Product()), "takes 'action' after the observation"),
        (oc.PPO(critic_hidden=(4,), architecture="board"), "does not take critic_hidden"),
    ],
)
def test_what_cannot_work_is_refused(agent, message):
    with pytest.raises(oc.InputError, match=message):
        trace(agent, Lottery())


def test_an_unbounded_action_cannot_be_squashed():
    with pytest.raises(oc.InputError, match="squash needs finite bounds"):
        trace(oc.PPO(squash=True), Lottery(oc.Box(0, np.inf, (1,))))


@pytest.mark.slow
def test_the_new_settings_have_flags(tmp_path):
    words = "train sac ArmReach-v0 --preset none --steps 8 --warmup-steps 0 --hidden 4 --hindsight"
    words += " --critic-hidden 5 6 --num-critics 1 --episodes 2 --out"
    assert main([*words.split(), str(tmp_path)]) == 0
    agent = oc.load(tmp_path).agent
    assert (agent.hindsight, agent.critic_hidden, agent.num_critics) == (True, (5, 6), 1)


def example(name):
    """The agent, the environment and the budget of the manual's example for this class."""
    page = Path(__file__).parents[2] / "docs" / "critics.md"
    imports, *blocks = (code for _, code in BLOCK.findall(page.read_text()))
    *definitions, call = ast.parse(imports + next(x for x in blocks if f"class {name}(" in x)).body
    names = {"__name__": "__main__"}
    exec(compile(ast.Module(definitions, []), page.name, "exec"), names)
    return [eval(ast.unparse(argument), names) for argument in call.value.args]


def trained(agent, env, steps):
    runs = [oc.train(agent, env, steps, seed=seed) for seed in range(3)]
    return runs, np.median([run.evaluate(200).mean() for run in runs])


@pytest.mark.slow
@pytest.mark.optimized
def test_hl_gauss_balances_the_pole_and_knows_its_worth():
    runs, score = trained(*example("HLGauss"))
    assert score > 450
    # Balancing for ever is worth 1 / (1 − γ) = 20.
    assert np.median([run.policy.value(np.zeros(4)) for run in runs]) == pytest.approx(20, abs=1)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.long
def test_redq_forgets_at_a_reset_and_swings_up_after_it():
    agent, env, steps = example("REDQ")
    hanging, scores = [-1.0, 0.0, 0.0], []
    for seed in range(3):
        before = oc.train(agent, env, steps, seed=seed, stop_at=agent.reset_period)
        after = before.resume(stop_at=agent.reset_period + 1)
        assert before.policy.value(hanging) < -50 < -5 < after.policy.value(hanging)
        scores.append(after.resume().evaluate(200).mean())
    assert np.median(scores) > -200


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.long
def test_crossq_swings_up_without_target_networks():
    agent, env, steps = example("CrossQ")
    assert trained(agent.replace(tau=1e-9), env, steps)[1] > -200


@pytest.mark.slow
@pytest.mark.optimized
def test_rnd_finds_the_flag_that_plain_ppo_misses():
    agent, env, steps = example("RND")
    plain = oc.PPO(num_envs=32, normalize_obs=True, learning_rate=2e-3, initial_std=0.3)
    assert trained(plain, env, steps)[1] < 10 < 80 < trained(agent, env, steps)[1]
