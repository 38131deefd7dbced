"""What an agent's settings and hooks accept takes effect, or is refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Lamp, assert_close, assert_identical

import openclaw_jax as oc
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core.construction import as_stored
from openclaw_jax.core.dataflow import used_inputs
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.envs.base import spec_of
from openclaw_jax.execution import loop

KEY = jax.random.key(0)
CARTPOLE, PENDULUM = oc.make_env("CartPole-v1"), oc.make_env("Pendulum-v1")
SIZES = {"num_envs": 2, "rollout_steps": 4, "hidden": (3,)}
REPLAY = SIZES | {"batch_size": 5, "replay_capacity": 64, "warmup_steps": 99}


class Still(oc.Env):
    observation_space, max_steps = oc.Box(-9.0, 9.0, (2,)), 3

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        return (), jax.random.normal(key, (2,))

    def step(self, key, state, action):
        return (), jax.random.normal(key, (2,)), 1.0, False


def editing(kind, edit):
    class Editing(kind):
        def update(self, state, key, rollout, clock):
            return super().update(state, key, edit(rollout), clock)

    return Editing


def with_action(action):
    return lambda x: x.replace(action=jnp.broadcast_to(jnp.asarray(action), x.action.shape))


@pytest.mark.parametrize(
    ("kind", "space", "action", "stored"),
    [
        (oc.TD3, oc.Box([0.0, -2.0], [4.0, 2.0]), [3.0, -2.0], [0.5, -1.0]),
        (oc.SAC, oc.MultiDiscrete([201, 101]), [50, 100], [-0.5, 1.0]),
        (oc.DQN, oc.Discrete(3, start=5), 7, 2),
    ],
)
def test_replay_holds_an_edited_action(kind, space, action, stored):
    agent, env = editing(kind, with_action(action))(**REPLAY), Still(space)

    @jax.jit
    def replayed():
        state = oc.advance(agent, env, oc.init(agent, env, KEY, steps=8), 1)[0]
        return state.agent.replay.steps.items.action[:8]

    np.testing.assert_allclose(replayed(), [stored] * 8, atol=1e-6)


def first_batch(kind, env, edit, **settings):
    """The first policy, and the batch that the losses get from an edited rollout."""

    class Watched(kind):
        def shuffle(self, key, batch, epochs, minibatches):
            seen.append(batch)
            return super().shuffle(key, batch, epochs, minibatches)

    agent, seen = editing(Watched, edit)(**SIZES | {"minibatches": 1} | settings), []

    @jax.jit
    def run():
        state = oc.init(agent, env, KEY, steps=8)
        loop.iterate(agent, env, state)
        return state.agent.policy, seen.pop()

    return run()


def test_an_edited_action_gets_its_own_log_probability_and_the_others_stay_unclipped():
    def edit(rollout):
        return rollout.replace(action=rollout.action.at[0].set(0.05))

    policy, batch = first_batch(oc.PPO, Still(oc.Box(-0.1, 0.1, (1,))), edit)
    np.testing.assert_allclose(batch.action[:2], 0.05)
    assert np.abs(batch.action[2:]).max() > 0.1
    mean = policy.run_actor(batch.obs, None)[0].mean
    wanted = jax.scipy.stats.norm.logpdf(batch.action, mean)[:, 0]
    np.testing.assert_allclose(batch.log_prob, wanted, atol=1e-5)


@pytest.mark.parametrize(("kind", "more"), [(oc.PQN, {}), (oc.PPO, {"shared_torso": True})])
def test_edited_observations_are_valued_again_and_further_steps_count(kind, more):
    def edit(rollout):
        rollout = jax.tree.map(lambda x: jnp.concatenate([x, x]), with_action(6)(rollout))
        return rollout.replace(obs=-rollout.obs, reward=3 * rollout.reward)

    policy, batch = first_batch(kind, Still(oc.Discrete(3, start=5)), edit, **more)
    assert (batch.action.tolist(), batch.reward.tolist()) == ([1] * 16, [3] * 16)
    np.testing.assert_allclose(batch.value, policy.value_batch(batch.obs, None), atol=1e-6)


def trace(agent, env):
    return jax.eval_shape(lambda: loop.iterate(agent, env, oc.init(agent, env, KEY, steps=8)))


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (oc.PPO, "actor_loss"),
        (oc.A2C, "critic_loss"),
        (oc.TRPO, "actor_loss"),
        (oc.PQN, "critic_loss"),
        (oc.TD3, "actor_loss"),
        (oc.DQN, "critic_loss"),
        (oc.A2C, "update"),
    ],
)
def test_a_metric_with_several_parts_is_refused(kind, method):
    def logging(self, *arguments):
        result, metrics = getattr(kind, method)(self, *arguments)
        return result, {**metrics, "by_action": jnp.arange(3.0)}

    agent = type("Logging", (kind,), {method: logging})(**SIZES)
    with pytest.raises(oc.InputError, match=r"'by_action' has the shape \(3,\)"):
        trace(agent, PENDULUM if kind is oc.TD3 else CARTPOLE)


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        *((kind(**SIZES), CARTPOLE) for kind in (oc.PPO, oc.TRPO, oc.PQN, oc.DQN, oc.SAC)),
        (oc.DQN(**SIZES, quantiles=2, munchausen=True, huber_delta=2.0), CARTPOLE),
        (oc.SAC(**SIZES, hindsight=True, least_exploration=0.5), oc.make_env("ArmReach-v0")),
        (oc.A2C(**SIZES, shared_torso=True, schedule="step"), PENDULUM),
        (oc.TD3(**SIZES, prioritized=True, schedule="linear"), PENDULUM),
    ],
    ids=lambda x: type(x).__name__,
)
def test_each_float_setting_reaches_the_result_or_is_known_not_to(agent, env):
    def run(agent):
        return loop.iterate(agent, env, loop.start(agent, env, KEY, jnp.int32(9)))[0]

    used = dict(zip(named_leaves(agent), used_inputs(jax.make_jaxpr(run)(agent)), strict=True))
    assert {name for name in used if not used[name]} <= agent.unused_settings(spec_of(env)).keys()


@pytest.mark.parametrize(
    ("agents", "name"),
    [
        ([oc.PPO(critic_weight=2.0)], "critic_weight"),
        ([oc.PPO(noise_correlation=0.5)], "noise_correlation"),
        ([oc.PPO(kernel_size=5)], "kernel_size"),
        ([oc.PPO(schedule="linear", schedule_decay=2.0)], "schedule_decay"),
        ([oc.DQN(priority_alpha=0.9)], "priority_alpha"),
        ([oc.DQN(munchausen_weight=0.5)], "munchausen_weight"),
        ([oc.DQN(munchausen=True, double=False)], "double"),
        ([oc.DQN(hindsight_share=0.5)], "hindsight_share"),
        ([oc.SAC(least_exploration=0.5)], "least_exploration"),
        ([oc.PPO(squash=True)], "squash"),
        ([oc.PPO(critic_network="nature", critic_hidden=(8,))], "critic_hidden"),
        ([oc.SAC(learn_temperature=False, target_entropy=1.0)], "target_entropy"),
        ([oc.preset("trpo", "textbook")[0].replace(learning_rate=0.1)], "learning_rate"),
        ([oc.PPO(network="nature", hidden=(n,)) for n in (8, 9)], "hidden"),
        ([oc.PQN(memory_size=n) for n in (64, 9)], "memory_size"),
    ],
)
def test_a_setting_without_effect_is_refused_for_new_runs_only(agents, name):
    with pytest.raises(oc.InputError, match=f"{name} has no effect"):
        check_new_runs(agents, spec_of(CARTPOLE))
    with as_stored():
        check_new_runs(agents, spec_of(CARTPOLE))


def test_switching_a_feature_off_leaves_its_settings_alone():
    class Weighing(oc.PPO):
        def critic_loss(self, prediction, batch):
            return self.critic_weight * prediction.value.mean(), {}

    with_memory = oc.preset("ppo", "CartPoleNoVel-v1")[0]
    without = with_memory.replace(recurrent=None, schedule="constant")
    assert without.memory_size == with_memory.memory_size != oc.PPO().memory_size
    grid = [oc.DQN(prioritized=on, priority_alpha=x) for on in (False, True) for x in (0.1, 0.2)]
    for agents in ([without], grid, [Weighing(critic_weight=2.0)]):
        check_new_runs(agents, spec_of(CARTPOLE))


def test_an_image_whose_planes_are_in_doubt_is_refused():
    space, agent = oc.Box(0.0, 1.0, (5, 6, 7)), oc.PPO(channels=(2,))
    with pytest.raises(oc.InputError, match="channel_order='last'"):
        oc.Trainer(agent, space, oc.Discrete(2), 100)
    check_new_runs([agent], spec_of(Lamp()))


@pytest.mark.parametrize(
    ("kind", "env"), [(oc.SAC, PENDULUM), (oc.TD3, PENDULUM), (oc.DQN, CARTPOLE)]
)
def test_an_adopted_policy_fills_the_replay_and_its_targets_equal_it(kind, env):
    quiet = {oc.SAC: {}, oc.TD3: {"exploration_noise": 0.0}, oc.DQN: {"epsilon_end": 0.0}}[kind]
    agent, spec = kind(**REPLAY | quiet | {"num_envs": 16}, normalize_obs=True), spec_of(env)
    init = jax.jit(lambda key: agent.init(key, spec))
    fresh, trained = (
        init(KEY),
        jax.tree.map(lambda x: x + 0.1, agent.policy(init(jax.random.key(1)))),
    )
    state = agent.adopt(fresh, trained)
    assert_identical(agent.policy(state), trained)
    for name, target in vars(state.learner).items():
        if name.startswith("target"):
            assert_identical(target, getattr(trained, name.partition("_")[2] or "params"))

    obs = jax.random.normal(KEY, (16, *spec.observation_space.shape))
    view, clock = oc.View(obs, None, np.ones(16, bool)), oc.Clock(np.int32(0), np.int32(9))
    noise = np.zeros((16, 1), np.float32) if kind is oc.SAC else agent.draw(KEY, spec)
    act = jax.jit(lambda x: agent.act(x, agent.init_memory(spec), noise, view, clock)[0])
    assert_close(act(state), trained.act_batch(obs, None))
    assert not np.allclose(act(state.replace(phase=fresh.phase)), act(state))
    phases = [fresh.phase, state.phase]
    for _ in range(3):
        phases = [phase.next(agent.target_interval) for phase in phases]
        assert phases[0].updates == phases[1].updates + agent.target_interval
