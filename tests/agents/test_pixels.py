import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import assert_close

import openclaw_jax as oc
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import count_bytes
from openclaw_jax.execution.state_types import state_types

KEY = jax.random.key(0)


class Screen(oc.Env):
    action_space = oc.Discrete(2)
    max_steps = 50

    def __init__(self, shape):
        self.observation_space = oc.Box(0, 255, shape, np.uint8)

    def reset(self, key):
        return jnp.int32(0), jax.random.bits(key, self.observation_space.shape, jnp.uint8)

    def step(self, key, state, action):
        return state + 1, self.reset(key)[1], 0.0, state == 9


def policy_for(shape, **settings):
    spec = oc.Spec(oc.Box(0, 255, shape, np.uint8), oc.Discrete(2))
    return jax.jit(lambda: oc.PPO(hidden=(4,), **settings).init(KEY, spec).policy)()


def kernels(agent, shape):
    leaves = named_leaves(state_types(agent, Screen(shape)).agent.policy.critic)
    return [x.shape for path, x in leaves.items() if path.endswith("kernel")]


def test_bytes_are_scaled():
    image = np.random.default_rng(0).integers(256, size=(5, 5, 1), dtype=np.uint8)
    scaled, raw = (
        policy_for((5, 5, 1), scale_pixels=flag).encoder(image) for flag in (True, False)
    )
    assert_close((scaled, raw), (image / 255, image), 1e-6)


def test_planes_first_and_last_give_the_same_values():
    image = np.random.default_rng(0).integers(256, size=(3, 8, 8), dtype=np.uint8)
    first, last = policy_for((3, 8, 8), channels=(2,)), policy_for((8, 8, 3), channels=(2,))
    assert first.value(image) == pytest.approx(
        float(last.value(np.moveaxis(image, 0, -1))), abs=1e-5
    )


@pytest.mark.parametrize("shape", [(4, 84, 84), (84, 84, 4), (4, 84, 84, 1)])
def test_the_nature_network(shape):
    assert sorted(kernels(oc.PPO(network="nature"), shape)) == sorted(
        [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512), (512, 1)]
    )


def test_an_ambiguous_shape_is_asked_about():
    with pytest.warns(UserWarning, match="channel_order"):
        kernels(oc.PPO(channels=(2,)), (5, 6, 7))
    assert (3, 3, 5, 2) in kernels(oc.PPO(channels=(2,), channel_order="first"), (5, 6, 7))


def test_replay_holds_each_image_once_as_bytes():
    state = state_types(oc.DQN(network="nature", replay_capacity=8000), Screen((84, 84, 4)))
    assert 84 * 84 * 4 < count_bytes(state.agent.replay) / 8000 < 28_350


def test_only_what_was_written_is_saved_and_replay_can_be_left_out(tmp_path):
    agent, env = oc.DQN(hidden=(), replay_capacity=50_000, warmup_steps=100), Screen((20, 20, 1))
    run = oc.train(agent, env, 2000, stop_at=1000, out=tmp_path / "with")
    run.save(tmp_path / "without", replay=False)
    sizes = [(tmp_path / x / "checkpoint.safetensors").stat().st_size for x in ("with", "without")]
    assert 400_000 < sizes[0] - sizes[1] < 450_000
    assert sizes[1] < 60_000  # the weights and the metrics; the whole replay would be 20 MB
    without = oc.load(tmp_path / "without", env=env)
    assert_close(without.policy, run.policy, 0)
    assert without.resume().state.agent.replay.steps.cursor.size == 1000


def test_a_sweep_that_outgrows_the_memory_is_refused_before_compiling(compilations):
    with pytest.raises(oc.InputError, match=r"at its peak.* at most [\d,]+ runs"):
        oc.sweep(oc.DQN(replay_capacity=10**7), oc.make_env("CartPole-v1"), 100, seeds=60_000)
    assert not [event for event in compilations if "backend_compile" in event]
