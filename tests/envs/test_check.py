import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import MULTI, Probe, small_ppo

import openclaw_jax as oc


class Sound(oc.Env):
    observation_space = oc.Box(-1.0, 1.0, (2,))
    action_space = oc.Discrete(3)
    max_steps = 4

    def reset(self, key):
        return jnp.zeros(2), jnp.zeros(2)

    def step(self, key, state, action):
        return state, state, 0.0, False


def broken(**attributes):
    return type("Broken", (Sound,), attributes)()


def stepping(result):
    return broken(step=lambda self, key, state, action: result(state, action))


TICKS = itertools.count()
IN_TYPES = {
    "declares no max_steps": broken(max_steps=None),
    "must be made of openclaw_jax's Box": broken(action_space=3),
    "has no step method": broken(step=oc.Env.step),
    r"must return \(state, obs\)": broken(reset=lambda self, key: jnp.zeros(2)),
    "got 5 values": stepping(lambda s, a: (s, s, 0.0, False, {})),
    r"shape \(3,\)": stepping(lambda s, a: (s, jnp.zeros(3), 0.0, False)),
    "unbatched": stepping(lambda s, a: (s, s[None], 0.0, False)),
    r"from float32\[2\] to int32\[2\]": stepping(lambda s, a: (s.astype(int), s, 0.0, False)),
    r"reward .* got shape \(2,\)": stepping(lambda s, a: (s, s, s, False)),
    "The order is": stepping(lambda s, a: (s, s, False, 1.0)),
    "test_check.py, line .* jnp.where": stepping(lambda s, a: (s, s, 1.0 if a else 0.0, False)),
    "jax.numpy for NumPy": stepping(lambda s, a: (s, np.sin(s), 0.0, False)),
    "has 3 entries": broken(action_mask=lambda self, state: jnp.ones(2, bool)),
    "must be boolean": broken(action_mask=lambda self, state: jnp.ones(3)),
    "reserved name": broken(metrics=lambda self, state: {"return": 1.0}),
    "Did you mean 'length'": broken(score="lenght"),
    "must return self": broken(between_iterations=lambda self, key, iteration, policy: None),
    r"Try Sound\(\)": Sound,
    r"Try make_env\('CartPole-v1'\)": "CartPole-v1",
}
IN_PLAY = {
    "outside Box": stepping(lambda s, a: (s + 1, s + 1, 0.0, False)),
    "reward was nan": stepping(lambda s, a: (s, s, s[0] / s[0], False)),
    "allowed no action": broken(action_mask=lambda self, state: jnp.zeros(3, bool)),
    "two different episodes": stepping(lambda s, a: (s, s, float(next(TICKS)), False)),
}


@pytest.mark.parametrize("message", IN_TYPES | IN_PLAY)
def test_the_checker_names_the_fault(message):
    with pytest.raises(oc.InputError, match=message):
        oc.check_env((IN_TYPES | IN_PLAY)[message])


@pytest.mark.parametrize("message", IN_TYPES)
def test_training_names_it_before_compiling(message, monkeypatch):
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("it compiled"))
    with pytest.raises(oc.InputError, match=message):
        oc.train(small_ppo(), IN_TYPES[message], 10)


@pytest.mark.parametrize("env", [Sound(), Probe(MULTI, masked=True, forbids=1.0)])
def test_sound_environments_pass(env):
    assert oc.check_env(env) is None
