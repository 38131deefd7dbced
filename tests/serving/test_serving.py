import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import output_size
from openclaw_jax.serving.policy_file import Stored
from openclaw_jax.serving.predictor import Predictor

SAMPLES = Path(__file__).parent.parent / "samples"
VECTOR, IMAGE = oc.Box(-5.0, 5.0, (3,)), oc.Box(0.0, 1.0, (5, 5, 2))
BOUNDED = oc.Box([-0.1, 2.0], [0.1, 6.0])
CASES = {
    "masked": (
        oc.PPO(hidden=(8,), normalize_obs=True),
        Spec(VECTOR, oc.Discrete(4, start=-2), True),
    ),
    "heads": (
        oc.TRPO(hidden=(8,), activation="silu"),
        Spec(
            {"a": VECTOR, "b": oc.Discrete(3, start=1), "c": oc.MultiDiscrete([2, 3])},
            oc.MultiDiscrete([2, 4, 3]),
            True,
        ),
    ),
    "clipped": (oc.A2C(hidden=(8,), activation="elu", normalize_obs=True), Spec(VECTOR, BOUNDED)),
    "scaled": (oc.TD3(hidden=(8,), replay_capacity=8), Spec(VECTOR, BOUNDED)),
    "levels": (oc.TD3(hidden=(8,), replay_capacity=8), Spec(VECTOR, oc.MultiDiscrete([5, 9]))),
    "image": (
        oc.DQN(channels=(3,), stride=2, hidden=(8,), dueling=True, replay_capacity=8),
        Spec(IMAGE, oc.Discrete(3), True),
    ),
}


def predictor_for(agent, spec):
    """With random weights and moments, so that every part of the policy matters."""
    generator = np.random.default_rng(0)

    def random(path, x):
        values = generator.normal(0, 0.5, x.shape).astype(x.dtype)
        return np.abs(values) + 0.1 if str(path[-1]) in (".variance", ".count") else values

    types = jax.eval_shape(lambda: agent.policy(agent.init(jax.random.key(0), spec)))
    return Predictor(Stored(jax.tree.map_with_path(random, types), agent))


def inputs_for(spec, count):
    keys = jax.random.split(jax.random.key(count), count)
    obs = jax.tree.map(
        lambda space: np.asarray(jax.vmap(space.sample)(keys)), spec.observation_space
    )
    mask = np.random.default_rng(1).random((count, output_size(spec.action_space))) < 0.6
    return (obs, mask) if spec.masked else (obs,)


@pytest.mark.parametrize("name", CASES)
def test_every_format_gives_the_same_actions(name, tmp_path):
    predictor, spec = predictor_for(*CASES[name]), CASES[name][1]
    inputs = inputs_for(spec, 50)
    if name in ("image", "scaled"):
        predictor = predictor.quantize(8).predictor
    wanted = np.asarray(predictor.policy.act(*inputs))
    assert len(np.unique(wanted)) > 2
    for ending in ("onnx", "jaxexport", "safetensors"):
        predictor.save(tmp_path / f"policy.{ending}")
    runtime = onnxruntime.InferenceSession(
        tmp_path / "policy.onnx", providers=["CPUExecutionProvider"]
    )
    names = [x.name for x in runtime.get_inputs()]
    assert names[0] == ("obs.a" if name == "heads" else "obs")
    exported = jax.export.deserialize(bytearray((tmp_path / "policy.jaxexport").read_bytes()))
    for count in (50, 1):
        some = jax.tree.map(lambda x, count=count: x[:count], inputs)
        [found] = runtime.run(["action"], dict(zip(names, jax.tree.leaves(some), strict=True)))
        for actions in (
            found,
            exported.call(*some),
            oc.load_policy(tmp_path / "policy.safetensors").act(*some),
        ):
            np.testing.assert_allclose(actions, wanted[:count], atol=1e-5)


@pytest.fixture(scope="module")
def predictor():
    return predictor_for(*CASES["masked"]).warm_up()


def test_after_warming_up_no_size_of_batch_compiles(predictor, compilations):
    obs, mask = inputs_for(predictor.policy.spec, 1030)
    wanted, free = (
        np.asarray(predictor.policy.act(obs, mask)),
        np.asarray(predictor.policy.act(obs)),
    )
    compilations.clear()
    for count in (0, 1, 2, 9, 65, 513, 1030):
        np.testing.assert_array_equal(predictor.act(obs[:count], mask[:count]), wanted[:count])
    assert predictor.act(obs[0].tolist(), mask[0]) == wanted[0]
    np.testing.assert_array_equal(predictor.act(obs[:6].reshape(2, 3, 3)), free[:6].reshape(2, 3))
    assert not compilations


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(4),), r"expected \(3,\)"),
        ((np.full(3, np.nan),), "NaN"),
        (([0, 0, 0], [True]), "4 entries"),
        (("abc",), "structure"),
    ],
)
def test_bad_observations_are_refused(predictor, arguments, message):
    with predictor.batcher() as batcher:
        for act in (predictor.act, predictor.cached().act, batcher.act):
            with pytest.raises(oc.InputError, match=message):
                act(*arguments)


def test_the_batcher_gives_each_thread_its_own_answer(predictor):
    obs, mask = inputs_for(predictor.policy.spec, 64)
    together = threading.Barrier(16)
    with (
        predictor.batcher(max_batch=16, max_wait=60.0) as batcher,
        ThreadPoolExecutor(16) as threads,
    ):
        found = list(threads.map(lambda *x: (together.wait(), batcher.act(*x))[1], obs, mask))
    np.testing.assert_array_equal(found, predictor.act(obs, mask))
    assert (batcher.requests, batcher.batches) == (64, 4)
    with pytest.raises(oc.InputError, match="closed"):
        batcher.act(obs[0])


def test_a_lone_request_is_answered_after_the_wait_or_on_closing(predictor):
    with predictor.batcher(max_wait=0.01) as batcher:
        assert batcher.submit(np.zeros(3)).result(30) == predictor.act(np.zeros(3))
    with predictor.batcher(max_wait=600.0) as batcher:
        pending = batcher.submit(np.zeros(3))
    assert pending.done()


def test_the_cache_forgets_the_least_recently_used_and_minds_the_mask(predictor):
    cache, (a, b, c) = predictor.cached(2), np.eye(3)
    for obs in (a, b, a, c, a, b):
        assert cache.act(obs) == predictor.act(obs)
    assert (cache.hits, cache.misses, len(cache)) == (2, 4, 2)
    assert [cache.act(b, mask) for mask in np.eye(4, dtype=bool)] == [-2, -1, 0, 1]


@pytest.mark.parametrize(("bits", "saving"), [(8, 3.5), (16, 1.9)])
def test_rounding_saves_space_and_stays_within_half_a_step(bits, saving):
    original = predictor_for(oc.PPO(hidden=(256, 256)), Spec(VECTOR, oc.Discrete(2)))
    rounded = original.quantize(bits)
    assert rounded.bytes_before / rounded.bytes_after > saving
    before, after = (
        p.policy.actor["network"]["torso"]["dense_1"]["kernel"]
        for p in (original, rounded.predictor)
    )
    step = np.abs(before).max(0) / (2 ** (bits - 1) - 1)
    assert 0.49 < (np.abs(after - before) / step).max() < 0.51


def test_the_command_measures_the_change_in_return(tmp_path, capsys):
    agent, file = oc.PPO(num_envs=1, rollout_steps=8), tmp_path / "p.safetensors"
    run = oc.train(agent, oc.make_env("Pendulum-v1"), 8, out=tmp_path)
    assert (
        main(
            [
                "export",
                str(tmp_path),
                "--bits=8",
                "--episodes=4",
                "--json",
                "--out",
                str(file),
            ]
        )
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["score_before"] == pytest.approx(run.evaluate(4).mean())
    assert result["score_after"] == pytest.approx(
        oc.evaluate(oc.load_policy(file), run.env, 4)["return"].mean()
    )
    assert result["score_before"] != result["score_after"]
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(oc.InputError, match="damaged"):
        oc.load_policy(file)


def test_the_version_1_sample_acts_as_it_did():
    expected = json.loads((SAMPLES / "run-v1/expected.json").read_text())["td3"]
    action = oc.load_policy(SAMPLES / "policy-v1.safetensors").act(expected["obs"])
    np.testing.assert_allclose(action, expected["action"], rtol=1e-3)
