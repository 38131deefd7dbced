"""FlashSAC, and DQN with quantiles and Munchausen targets, against hand-worked numbers."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import BOX, DISCRETE, Counter, Lamp, slow

import openclaw_jax as oc
from openclaw_jax.core.leaf_paths import named_leaves

KEY = jax.random.key(0)
OBS = oc.Box(0.0, 3.0, (1,))
LATE = oc.Clock(jnp.int32(10**6), jnp.int32(10**6))
SMALL = dict(hidden=(4,), critic_hidden=(4,), batch_size=4, warmup_steps=0, replay_capacity=4000)


def constant(weights, bias):
    """A network's weights, with a head that ignores its input."""
    params = getattr(weights, "params", weights)
    head = {"kernel": 0 * params["head"]["kernel"], "bias": jnp.ravel(jnp.array(bias, float))}
    return (
        weights.replace(params=params | {"head": head}) if params is not weights else {"head": head}
    )


def batch_of(action, discount, mask=None, next_mask=None):
    obs, discount = jnp.zeros((len(action), 1)), jnp.array(discount)
    return oc.ReplayBatch(obs, mask, jnp.array(action), 1 + 0 * discount, discount, obs, next_mask)


def dqn_targets(agent, online, target, batch):
    def targets():
        learner = agent.init_learner(KEY, oc.Spec(OBS, DISCRETE, True))
        policy = learner.policy.replace(params=constant(learner.target, online))
        learner = learner.replace(policy=policy, target=constant(learner.target, target))
        return agent.targets(learner, KEY, batch)

    return jax.jit(targets)()


@pytest.mark.parametrize(("double", "chosen"), [(False, [3, 4]), (True, [1, 5])])
def test_quantile_targets_are_those_of_the_action_with_the_best_mean(double, chosen):
    agent = oc.DQN(hidden=(), quantiles=2, double=double)
    online, target = [[9, 9], [0, 0], [0, 0]], [[0, 8], [4, 6], [1, 1]]
    targets = dqn_targets(agent, online, target, batch_of([0, 0], [0.5, 0.0]))
    np.testing.assert_allclose(targets, [chosen, [1, 1]])


@pytest.mark.parametrize("quantiles", [None, 2])
def test_munchausen_targets_by_hand(quantiles):
    """With τ = ½, the values make π = (¼, ¾, 0), or (1, 0, 0) if the second action is illegal."""
    agent = oc.DQN(hidden=(), quantiles=quantiles, munchausen=True, munchausen_temperature=0.5)
    q, spread = np.array([0, np.log(3) / 2, -50]), np.array([-1, 1] if quantiles else [0])
    masks = jnp.array([[1, 1, 1], [1, 1, 1], [1, 0, 1]], bool)
    batch = batch_of([0, 2, 0], [0.5, 0.5, 0.5], masks, masks)
    targets = dqn_targets(agent, q[:, None] * spread, q[:, None] + spread, batch)
    bonus = 0.9 * np.array([np.log(0.25) / 2, -1, 0])
    soft_value = np.array([np.log(4) / 2, np.log(4) / 2, 0])  # τ log Σ exp(Q / τ)
    expected = (1 + bonus + soft_value / 2)[:, None] + spread / 2
    np.testing.assert_allclose(targets.reshape(3, -1), expected, atol=1e-5)


def test_flashsac_targets_by_hand():
    """The atoms are −5, 0 and 5. The second critic has the lower mean, and α log π is about 0."""
    chances = np.log([[0.1, 0.1, 0.8], [0.5, 0.25, 0.25]])

    class Averaging(oc.FlashSAC):
        def target_value(self, key, q):
            return 0.9 * q[1] + 0.1 * q[0]

    def targets(log_temperature, kind=oc.FlashSAC):
        agent = kind(**SMALL, atoms=3)
        learner = agent.init_learner(KEY, oc.Spec(OBS, BOX))
        critics = tuple(map(constant, learner.target_critics, chances))
        learner = learner.replace(target_critics=critics, log_temperature=log_temperature)
        batch = batch_of(np.zeros((2, 2)), [0.5, 0.0])
        return agent.targets(learner, KEY, batch), agent.next_action(learner, KEY, batch)[1]

    targets = jax.jit(targets, static_argnums=1)
    # The atoms move to −1.5, 1 and 3.5, and after termination all to 1.
    expected = [[0.15, 0.35 + 0.2 + 0.075, 0.05 + 0.175], [0, 0.8, 0.2]]
    np.testing.assert_allclose(targets(jnp.full(1, -30.0))[0], expected, atol=1e-5)
    soft, log_prob = targets(jnp.log(jnp.full(1, 0.1)))
    means = [1 + 0.5 * (-1.25 - 0.1 * log_prob[0]), 1]
    np.testing.assert_allclose(soft @ np.array([-5, 0, 5]), means, atol=1e-5)
    mixed = targets(jnp.full(1, -30.0), Averaging)[0][0] @ np.array([-5, 0, 5])
    assert mixed == pytest.approx(1 + 0.5 * (0.9 * -1.25 + 0.1 * 3.5), abs=1e-5)


def test_unit_norms_know_the_names_of_nnx():
    weights = {"a.kernel": [[3.0], [4.0]], "a.bias": [7.0], "b.scale": [3.0], "b.bias": [4.0]}
    scaled = oc.learning.unit_norms({name: jnp.array(x) for name, x in weights.items()})
    np.testing.assert_allclose(np.concatenate([*scaled.values()], None), [0.6, 0.8, 7, 0.6, 0.8])


def test_flashsac_holds_its_noise_for_k_steps_in_proportion_to_one_over_k_squared():
    agent, spec = oc.FlashSAC(**SMALL, num_envs=200, noise_hold=4), oc.Spec(OBS, BOX)

    def noises():
        state = agent.init(KEY, spec)

        def step(memory, drawn):
            view = oc.View(jnp.zeros((200, 1)), None, jnp.full(200, drawn[1]))
            memory = agent.act(state, memory, agent.draw(drawn[0], spec), view, LATE)[1]
            return memory, memory.noise[:, 0]

        drawn = jax.random.split(KEY, 201), jnp.arange(201) % 200 == 0
        return jax.lax.scan(step, agent.init_memory(spec), drawn)[1]

    noise = np.asarray(jax.jit(noises)())
    held = np.concatenate([np.diff(np.flatnonzero(np.diff(column))) for column in noise[:200].T])
    chances = np.array([1, 1 / 4, 1 / 9, 1 / 16])
    np.testing.assert_allclose(
        np.bincount(held)[1:] / len(held), chances / chances.sum(), atol=0.01
    )
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert (noise[200] != noise[199]).all(), "a new episode draws anew"


class Paying(Counter):
    def step(self, key, state, action):
        return state + 1, state + 1, 8.0, False


def test_flashsac_keeps_its_weights_and_its_rewards_to_scale():
    run = oc.train(oc.FlashSAC(**SMALL, gamma=0.5, learning_rate=0.1), Paying(BOX), 4)
    # The returns are 8, 12, 14 and, through the time limit, 15.
    scales = [8 / 5, 12 / 5, 14 / 5, max(3, np.std([8, 12, 14, 15]))]
    np.testing.assert_allclose(run.metrics["reward_scale"], scales, rtol=1e-5)
    assert np.isfinite(run.metrics["actor_loss"]).tolist() == [False, True, False, True]
    weights = named_leaves((run.policy.actor, run.policy.critics))
    assert sum(name.endswith("kernel") for name in weights) == 12
    for name, x in weights.items():
        if name.endswith("kernel"):
            np.testing.assert_allclose(np.linalg.norm(x, axis=0), 1, rtol=1e-5)
        elif name.endswith("scale"):
            shift = weights.get(name.replace("scale", "bias"), 0)
            assert np.sum(x**2 + shift**2) == pytest.approx(len(x), rel=1e-5)


def test_flashsac_refuses_discrete_actions():
    with pytest.raises(oc.InputError, match=r"FlashSAC cannot act in Discrete.*Try DQN"):
        oc.train(oc.FlashSAC(), Counter(), 10)


class Dimmer(Lamp):
    action_space = BOX

    def step(self, key, state, action):
        return super().step(key, state, action[0])


@pytest.mark.slow
def test_flashsac_convolves_images():
    run = oc.train(oc.FlashSAC(**SMALL, channels=(2,)), Dimmer(), 6)
    assert np.isfinite(run.metrics["critic_loss"]).all()
    assert sum("conv_" in name for name in named_leaves(run.policy.critics[0])) == 2


@pytest.mark.parametrize("name", [slow("flashsac"), slow("quantiles"), slow("hindsight")])
def test_stored_runs_act_as_they_did_resume_and_export(name, tmp_path):
    folder = Path(__file__).parents[1] / "samples" / "critics-v2"
    run, expected = oc.load(folder / name), json.loads((folder / "expected.json").read_text())[name]
    obs = expected["obs"]
    for policy in (run.policy, oc.load_policy(folder / name)):
        np.testing.assert_allclose(policy.act(obs), expected["action"], rtol=1e-4)
        np.testing.assert_allclose(policy.value(obs), expected["value"], rtol=1e-4)
    assert run.resume().steps == 2 * expected["steps"]

    onnxruntime = pytest.importorskip("onnxruntime")
    oc.load_policy(run).save(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    parts = [obs[name] for name in sorted(obs)] if isinstance(obs, dict) else [obs]
    given = {
        x.name: np.float32([part]) for x, part in zip(session.get_inputs(), parts, strict=True)
    }
    np.testing.assert_allclose(session.run(None, given)[0][0], expected["action"], atol=1e-4)
