"""A run that starts from a policy begins as that very one, imitates it, or is refused by name."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import BEST, BOX, DISCRETE, MULTI, Probe, assert_close, probe_obs, slow

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.cli.main import main
from openclaw_jax.training import warm_start
from openclaw_jax.training.planned import PlannedRun

ENV, SMALL = oc.make_env("Pendulum-v1"), {"num_envs": 2, "rollout_steps": 4, "hidden": (4,)}
AGENT = oc.A2C(**SMALL, activation="relu", learning_rate=0.03)
OBS = np.random.default_rng(0).uniform(-1, 1, (16, 3))


@functools.cache
def trained():
    return oc.train(AGENT, ENV, 32)


def check(agent, env, source):
    warm_start.check(PlannedRun(agent, env, 0), warm_start.Source.of(source))


def same(a, b):
    return all(map(np.array_equal, jax.tree.leaves(a), jax.tree.leaves(b)))


def unstarted(agent, env):
    """A run with blank weights, for which nothing compiles."""
    types = oc.execution.state_types.state_types(agent, env)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), types)
    return dataclasses.replace(trained(), agent=agent, env=env, state=state)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (oc.SAC, "Pendulum-v1"),
        pytest.param(oc.TD3, "Pendulum-v1", marks=pytest.mark.slow),
        pytest.param(oc.DQN, "CartPole-v1", marks=pytest.mark.slow),
    ],
)
def test_an_off_policy_agent_takes_the_weights_for_its_targets_too(kind, name):
    agent = kind(num_envs=2, hidden=(4,), batch_size=4, warmup_steps=4, replay_capacity=32)
    first = oc.train(agent, oc.make_env(name), 16)
    second = oc.train(
        agent, oc.make_env(name, gravity=5.0), 16, seed=1, start_from=first, stop_at=2
    )
    learner, policy = second.state.agent.learner, first.policy
    assert same(second.policy, policy)
    targets = {"target": "params", "target_actor": "actor", "target_critics": "critics"}
    for target in vars(learner).keys() & targets.keys():
        assert same(getattr(learner, target), getattr(policy, targets[target]))
    if kind is oc.SAC:
        assert learner.log_temperature == first.state.agent.learner.log_temperature != 0


@pytest.mark.parametrize(
    "change",
    [
        {"activation": "tanh"},
        {"hidden": (5,)},
        {"normalize_obs": True},
        {"precision": "bfloat16"},
        {"layer_norm": True, "activation": "elu"},
    ],
    ids="+".join,
)
def test_each_setting_that_changes_the_function_is_named_and_no_other(change):
    agent = AGENT.replace(**change, gamma=0.5, num_envs=4)
    wanted = {name: getattr(AGENT, name) for name in change}
    assert warm_start.settings_to_match(agent, trained()) == wanted
    with pytest.raises(oc.InputError, match=rf"Try .*{next(iter(change))}="):
        oc.train(agent, ENV, 16, start_from=trained())


def test_a_users_own_setting_is_found_and_one_without_effect_passes():
    class Leaky(nn.Module):
        slope: int

        @nn.compact
        def __call__(self, x):
            return nn.leaky_relu(nn.Dense(4)(x), 1 / self.slope)

    class Mine(oc.A2C):
        slope: int = 2
        remark: str = "first"

        def torso(self):
            return Leaky(self.slope)

    source = unstarted(Mine(num_envs=2), ENV)
    assert warm_start.settings_to_match(Mine(slope=3, remark="second"), source) == {"slope": 2}
    check(oc.PPO(hidden=(4,), activation="relu"), ENV, trained())
    with pytest.raises(oc.InputError, match="other networks"):
        check(oc.A2C(network=Leaky(3)), ENV, source)


def test_wrappers_must_agree_where_they_change_the_policy():
    def scaled(factor):
        return wrappers.TransformObservation(ENV, lambda obs: factor * obs)

    for before, after, message in (
        (wrappers.RescaleAction(ENV), ENV, "had RescaleAction"),
        (ENV, scaled(2), "had no TransformObservation"),
        (scaled(2), scaled(3), "had another TransformObservation"),
        (wrappers.ActionRepeat(ENV, 2), wrappers.ActionRepeat(ENV, 3), "another ActionRepeat"),
    ):
        with pytest.raises(oc.InputError, match=message):
            check(AGENT, after, unstarted(AGENT, before))
    harder = wrappers.TimeLimit(wrappers.ScaleReward(scaled(2), 0.1), 5)
    check(AGENT, harder, unstarted(AGENT, scaled(2)))


def test_other_bounds_are_refused_unless_both_are_rescaled():
    class Strong(type(ENV)):
        action_space = oc.Box(-4.0, 4.0, (1,))

    with pytest.raises(oc.InputError, match="has the action space"):
        check(AGENT, Strong(), trained())
    source = unstarted(AGENT, wrappers.RescaleAction(ENV))
    check(AGENT, wrappers.RescaleAction(Strong()), source)


def test_the_best_checkpoint_is_the_start_and_a_divergence_is_said():
    best, still = oc.train(AGENT, ENV, 32, seed=1), AGENT.replace(learning_rate=0.0)
    source = dataclasses.replace(trained(), best=best, diverged="Training reached NaN.")
    with pytest.warns(RuntimeWarning, match="diverged"):
        run = oc.train(still, ENV, 8, start_from=source)
    np.testing.assert_array_equal(run.policy.act(OBS), best.policy.act(OBS))
    ruined = jax.tree.map(lambda x: x * np.nan, source.state.agent)
    source = dataclasses.replace(source, best=None, state=source.state.replace(agent=ruined))
    with pytest.raises(oc.InputError, match="not finite"):
        oc.train(still, ENV, 8, start_from=source)


@pytest.mark.slow
def test_a_python_environments_statistics_go_on():
    gymnasium = pytest.importorskip("gymnasium")
    env = oc.Gymnasium(
        lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1"))
    )
    first = oc.train(AGENT, env, 64)
    second = oc.train(AGENT, env, 8, start_from=first)
    [before], [after] = (x.current_env.statistics.values() for x in (first, second))
    assert after["count"] > before["count"] > 64
    with pytest.raises(oc.InputError, match="so its policy would act otherwise"):
        oc.train(AGENT, oc.make_env("gymnasium:Pendulum-v1"), 8, start_from=first)


@pytest.mark.slow
def test_the_command_takes_the_task_and_the_networks_of_the_run(tmp_path, capsys):
    env = wrappers.RescaleAction(ENV.replace(gravity=5.0, max_steps=4))
    first = oc.train(AGENT, env, 16, out=tmp_path / "first")
    words = f"train --start-from {tmp_path}/first --steps 8 --num-envs 2 --rollout-steps 4".split()
    flags = ["--learning-rate", "0", "--env.mass", "2", "--out", str(tmp_path / "second")]
    assert main([*words, *flags]) == 0
    second = oc.load(tmp_path / "second")
    assert repr(second.env) == repr(env.replace(mass=2.0))
    np.testing.assert_array_equal(second.policy.act(OBS), first.policy.act(OBS))
    assert main([*words, "--activation", "tanh", "--out", str(tmp_path / "third")]) == 2
    assert "Try activation='relu'" in capsys.readouterr().err


def test_a_bare_policy_and_a_served_one_are_copied():
    for source in (trained().policy, oc.load_policy(trained())):
        run = oc.train(AGENT.replace(learning_rate=0.0), ENV, 8, seed=1, start_from=source)
        np.testing.assert_array_equal(run.policy.act(OBS), trained().policy.act(OBS))
    with pytest.raises(oc.InputError, match="a run or a policy"):
        oc.train(AGENT, ENV, 8, start_from="runs/a")


def test_networks_are_taken_over_unless_the_user_named_some():
    source = warm_start.Source.of(unstarted(oc.PPO(hidden=(4,)), ENV))
    usual = oc.A2C().hidden
    agents = oc.A2C(), oc.A2C().replace(gamma=0.9), oc.A2C(hidden=usual).replace(gamma=0.9)
    runs = source.with_its_networks([PlannedRun(agent, ENV, 0) for agent in agents])
    assert [run.agent.hidden for run in runs] == [(4,), (4,), usual]


class Rule(oc.Policy):
    """Takes each context's best action."""

    def act_batch(self, obs, action_mask):
        return jnp.array(BEST[self.spec.action_space])[obs["context"]]


@pytest.mark.parametrize(
    ("agent", "space"),
    [
        (oc.PPO(**SMALL, minibatches=1), DISCRETE),
        slow(oc.TRPO(**SMALL, minibatches=1, squash=True, normalize_obs=True), BOX),
        slow(oc.A2C(**SMALL, recurrent="gru", memory_size=8), MULTI),
        slow(oc.DQN(hidden=(16,), gamma=0.9), DISCRETE),
        slow(oc.SAC(hidden=(16,), gamma=0.9), BOX),
        slow(oc.TD3(hidden=(16,), gamma=0.9), MULTI),
        slow(oc.FlashSAC(hidden=(8,), critic_hidden=(8,)), BOX),
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_kind_of_agent_imitates_a_rule(agent, space):
    env = Probe(space, stakes=1.0, constant=1.0, ends_at=1.0)
    rule = Rule(oc.Spec(env.observation_space, space))
    policy = oc.train(agent, env, 2000, stop_at=1, start_from=rule).policy
    for context, best in enumerate(BEST[space]):
        action, _ = policy.step(policy.initial_memory(), probe_obs(context))
        np.testing.assert_allclose(action, best, atol=0.1)
        if type(agent) in (oc.DQN, oc.SAC, oc.TD3):
            assert policy.value(probe_obs(context)) == pytest.approx(1, abs=0.35)


@pytest.mark.slow
def test_a_sweep_imitates_as_its_single_runs_do():
    env, agent = Probe(DISCRETE, stakes=1.0), oc.PPO(**SMALL, minibatches=1)
    rule = Rule(oc.Spec(env.observation_space, DISCRETE))
    runs = oc.sweep(agent, env, 8, seeds=[3, 4], start_from=rule)
    assert_close(runs[1].state, oc.train(agent, env, 8, seed=4, start_from=rule).state, 1e-3)


@pytest.mark.slow
def test_an_imitation_that_falls_short_says_so():
    env = Probe(DISCRETE, stakes=1.0)
    blind = oc.PPO(**SMALL, minibatches=1, actor_obs=("time",))
    with pytest.warns(UserWarning, match="where the original has 0"):
        oc.train(blind, env, 8, start_from=Rule(oc.Spec(env.observation_space, DISCRETE)))
