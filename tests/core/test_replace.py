"""However a setting is changed, the object equals one that was constructed with that value."""

import copy
import dataclasses
import functools
import math
import pickle
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import openclaw_jax as oc
from openclaw_jax import built_in, wrappers
from openclaw_jax.core import registry
from openclaw_jax.core.construction import as_stored
from openclaw_jax.core.settings import Settings, fields, type_hints
from openclaw_jax.envs.base import call_hook, with_changes
from openclaw_jax.storage.hook_changes import fit_hook_changes
from openclaw_jax.wrappers.base import layers

KEY = jax.random.key(0)


def assert_same(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-6)


class Pushed(oc.Env):
    """Each step moves it by `push`."""

    observation_space, action_space, max_steps = oc.Box(-99.0, 99.0, (1,)), oc.Discrete(2), 20

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, x, action):
        return x + self.push, x + self.push, 0.0, False


class Plain(Pushed):
    def __init__(self, mass=1.0, force=1.0):
        self.mass, self.force, self.push, self.seen = mass, force, force / mass, jnp.zeros(2)


class Forgetful(Pushed):
    def __init__(self, mass=1.0, force=1.0):
        self.push = force / mass


class Converting(Pushed):
    def __init__(self, mass=1.0, force=1.0):
        self.mass, self.force = 1000 * mass, force
        self.push = 1000 * force / self.mass


class Forwarding(Plain):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


class Checking(Pushed):
    def __init__(self, mass=1.0, force=1.0, drag=0.5):
        self.mass, self.force, self.push, self.drag = mass, force, force / mass, float(drag)


@dataclasses.dataclass
class Data(Pushed):
    mass: float = 1.0
    force: dataclasses.InitVar[float] = 1.0
    push: float | None = None

    def __post_init__(self, force):
        if self.push is None:
            self.push = force / self.mass


class Declared(Pushed, Settings):
    mass: float = oc.setting(1.0, "kg.", above=0)
    force: float = 1.0

    def __post_init__(self):
        super().__post_init__()
        object.__setattr__(self, "push", self.force / self.mass)


KINDS = [Plain, Forgetful, Converting, Forwarding, Checking, Data, Declared]


def first_step(env):
    return env.step(KEY, env.reset(KEY)[0], 0)[1][0]


@pytest.mark.parametrize("kind", KINDS)
def test_what_a_constructor_derives_follows_its_arguments(kind):
    env = kind(force=3.0)
    assert_same(env.replace(mass=4.0), kind(mass=4.0, force=3.0))
    assert_same(env.replace(mass=4.0).replace(force=2.0), kind(mass=4.0, force=2.0))
    for duplicate in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert_same(duplicate.replace(mass=4.0), kind(mass=4.0, force=3.0))
    assert env.push == 3


@pytest.mark.parametrize("kind", KINDS)
def test_it_follows_inside_a_program_that_is_traced_once(kind):
    def play(env, mass):
        return first_step(wrappers.Wrapper(env).replace(mass=mass))

    traced = jax.make_jaxpr(play)(kind(), 1.0)
    arguments = jax.tree.leaves((kind(force=3.0), 4.0))
    assert jax.extend.core.jaxpr_as_fun(traced)(*arguments)[0] == pytest.approx(0.75)
    assert first_step(wrappers.Randomize(kind(force=3.0), mass=(4, 4))) == pytest.approx(0.75)


def hooked(kind, **settings):
    def hook(self, key, iteration, policy):
        return self.replace(mass=2.0 + iteration)

    return type("Hooked", (kind,), {"between_iterations": hook})(**settings)


@pytest.mark.parametrize("kind", KINDS)
def test_it_follows_a_hook(kind):
    for env in (hooked(kind, force=3.0), wrappers.TimeLimit(hooked(kind, force=3.0), 5)):
        changes = call_hook(env, KEY, jnp.int32(0), None)
        assert with_changes(env, changes).push == pytest.approx(1.5)
        later = jax.jit(
            lambda env, changes: call_hook(with_changes(env, changes), KEY, 2, None, changes)
        )(env, changes)
        assert with_changes(env, later).push == pytest.approx(0.75)


def test_what_a_hook_has_changed_survives_other_changes():
    class Counting(Plain):
        def after_episodes(self, count):
            return self.replace(seen=self.seen + count)

        def between_iterations(self, key, iteration, policy):
            return self.replace(mass=self.mass + 1)

    env = Counting()
    changes = call_hook(env, KEY, 0, None, ended=3)
    changes = call_hook(with_changes(env, changes), KEY, 1, None, changes, ended=4)
    assert sorted(changes) == ["mass", "push", "seen"]
    later = with_changes(env, changes).replace(force=6.0)
    assert (later.mass, later.push, later.seen.tolist()) == (3, 2, [7, 7])


def test_a_cached_property_is_computed_again():
    class Caching(Pushed):
        def __init__(self, mass=1.0):
            self.mass = mass

        @functools.cached_property
        def push(self):
            return 1 / self.mass

    env = Caching()
    assert (env.push, env.replace(mass=4.0).push) == (1, 0.25)
    assert first_step(wrappers.Randomize(env, mass=(2, 2))) == 0.5


class Hardwired(Pushed):
    gravity = 2.0

    def __init__(self, size=1.0):
        self.mass = 1.0
        self.size, self.push = size, size * self.gravity / self.mass


def test_a_number_that_is_no_argument_is_followed_too():
    assert Hardwired().replace(mass=4.0).replace(gravity=3.0).replace(size=2.0).push == 1.5
    assert first_step(wrappers.Randomize(Hardwired(), mass=(4, 4), gravity=(3, 3))) == 0.75


def test_a_costly_constructor_does_not_run_for_each_change():
    calls = []

    class Costly(Pushed):
        def __init__(self, push=1.0):
            calls.append(push)
            self.push, self.table = float(push), np.random.default_rng().random(3)

    env = Costly()
    jax.eval_shape(lambda push: env.replace(push=push), 1.0)
    examined = len(calls)
    changed = jax.jit(lambda env, push: env.replace(push=push))(env, 2.0)
    assert (changed.push, len(calls)) == (2, examined)
    np.testing.assert_allclose(changed.table, env.table, rtol=1e-6)


class InPython(Pushed):
    def __init__(self, mass=1.0, limit=9.0, spare=0.0):
        self.mass, self.limit, self.spare = mass, limit, spare
        self.push = 1 / math.sqrt(mass)
        self.observation_space = oc.Box(-limit, limit, (1,))


class Branching(Pushed):
    push, gravity = 1.0, 1.0

    def reset(self, key):
        return super().reset(key) if self.gravity > 0 else None


@pytest.mark.parametrize(
    ("env", "ranges", "message"),
    [
        (InPython(), {"mass": (1, 4)}, "computes push from mass in Python"),
        (InPython(), {"push": (1, 4)}, "derives push from mass"),
        (Plain(), {"push": (1, 4)}, "derives push from mass"),
        (InPython(), {"spare": (1, 4)}, "depends on spare"),
        (Plain(), {"action_space": (1, 4)}, "Unknown float parameter"),
        (Branching(), {"gravity": (1, 4)}, "computes with gravity in Python"),
        (Declared(), {"mass": (-1, 4)}, "mass must be a finite number above 0"),
    ],
)
def test_randomize_refuses_what_cannot_take_effect(env, ranges, message):
    with pytest.raises(oc.InputError, match=message):
        wrappers.Randomize(env, **ranges)


def test_a_stored_run_keeps_a_range_that_would_be_refused():
    with as_stored():
        assert first_step(wrappers.Randomize(InPython(), mass=(4, 4))) == 1


def test_a_run_that_was_stored_without_derived_attributes_gets_those_it_used():
    env = wrappers.Wrapper(hooked(Forgetful, force=3.0))
    types = jax.eval_shape(lambda: call_hook(env, KEY, 0, None))
    tensors = {"state/env_changes/env/push": np.float32(7)}
    fit_hook_changes(tensors, types, env)
    assert sorted(tensors.values()) == [1, 3, 7]
    env, tensors = hooked(Plain, force=3.0), {"state/env_changes/mass": np.float32(5)}
    tensors["state/env_changes/seen"] = np.zeros(2)
    fit_hook_changes(tensors, jax.eval_shape(lambda: call_hook(env, KEY, 0, None)), env)
    assert tensors == {"state/env_changes/mass": 5, "state/env_changes/push": 3}


def test_a_hook_is_refused_what_cannot_follow_it():
    with pytest.raises(oc.InputError, match="computes push from mass in Python"):
        call_hook(hooked(InPython), KEY, jnp.int32(0), None)
    assert InPython().replace(mass=4.0).push == 0.5
    assert jax.jit(lambda limit: InPython().replace(limit=limit).limit)(3.0) == 3


class PerKilogram(wrappers.Wrapper):
    def __init__(self, inner, unit=1.0):
        super().__init__(inner)
        self.unit, self.scale = unit, unit * inner.mass

    def step(self, key, state, action):
        state, obs, *rest = self.env.step(key, state, action)
        return state, self.scale * obs, *rest


def test_a_wrapper_follows_what_it_wraps():
    env = PerKilogram(Plain(), 3.0)
    assert_same(env.replace(mass=4.0), PerKilogram(Plain(mass=4.0), 3.0))
    assert first_step(wrappers.Randomize(env, mass=(4, 4))) == 3
    env = PerKilogram(hooked(Plain), 3.0)
    assert with_changes(env, call_hook(env, KEY, jnp.int32(0), None)).scale == 6


def halved(x):
    return x / 2


def first_two(x):
    return jnp.ravel(x)[:2]


# For each wrapper, the values of each argument.
WRAPPERS = {
    "FrameStack": {"frames": (2, 3)},
    "ActionRepeat": {"repeats": (2, 3)},
    "TimeLimit": {"max_steps": (3, 4)},
    "ScaleReward": {"scale": (0.5, 2.0)},
    "ClipReward": {"limit": (0.5, 2.0)},
    "Randomize": {"gravity": ((1, 2), (3, 4))},
    "TransformReward": {"function": (halved, jnp.sign)},
    "TransformObservation": {"function": (halved, first_two)},
    "TransformAction": {"function": (halved, jnp.sign)},
    "RescaleAction": {},
    "FlattenObservation": {},
}


@given(st.lists(st.sampled_from(sorted(WRAPPERS)), min_size=1, max_size=3, unique=True), st.data())
def test_any_stack_of_wrappers_equals_one_made_with_the_change(names, data):
    names = sorted(names, key=lambda name: name == "TimeLimit")  # which can only shorten

    def make(changed=None, **inner):
        env = oc.make_env("Pendulum-v1", **inner)
        for name in names:
            chosen = {k: x[(name, k) == changed] for k, x in WRAPPERS[name].items()}
            env = getattr(wrappers, name)(env, **chosen)
        return env

    inner = {"mass": 2.0} if "TimeLimit" in names else {"mass": 2.0, "max_steps": 60}
    assert_same(make().replace(**inner), make(**inner))
    owners = {argument: name for name in names for argument in WRAPPERS[name]}
    if owners:
        argument = data.draw(st.sampled_from(sorted(owners)))
        changed = make().replace(**{argument: WRAPPERS[owners[argument]][argument][1]})
        assert_same(changed, make((owners[argument], argument)))


def test_wrappers_follow_the_spaces_of_what_they_wrap():
    class Team(oc.MultiAgentEnv):
        action_space, max_steps = oc.Discrete(2), 5

        def __init__(self, num_agents=2, size=1):
            self.num_agents, self.size = num_agents, size
            self.observation_space = oc.Box(0.0, 1.0, (size,))

        def reset(self, key):
            return (), jnp.zeros((self.num_agents, self.size))

    def make(**settings):
        env = wrappers.FrameStack(wrappers.FlattenObservation(Team(**settings)), 2)
        return wrappers.PreviousActionAndReward(wrappers.AgentId(env))

    assert_same(make().replace(num_agents=3, size=4), make(num_agents=3, size=4))
    tested = {*WRAPPERS, *(type(layer).__name__ for layer in layers(make()))}
    assert set(wrappers.__all__) - tested == {"State", "StatefulWrapper", "Wrapper"}


def other_values(field, hint, value):
    """Values that a setting might take in place of `value`."""
    hints = (hint, *typing.get_args(hint))
    words = [x for h in hints if typing.get_origin(h) is typing.Literal for x in typing.get_args(h)]
    if isinstance(value, bool):
        return [not value]
    if float in hints:
        return [0.9 * value] if value else [0.1]
    if int in hints and not isinstance(value, tuple):
        return [2 * value, value + 1, value - 1] if value else [1, 3]
    if isinstance(value, tuple):
        return [value[:1], (*value, 8), ("random",)]
    return [word for word in (*words, "nominal") if word != value]


BUILT_IN = [("agent", name) for name in built_in.AGENTS] + [("env", name) for name in built_in.ENVS]


@pytest.mark.parametrize(("role", "name"), BUILT_IN)
def test_every_built_in_setting(role, name):
    make = (registry.agent_class if role == "agent" else registry.env_class)(name)
    thing, tried = make(), 0
    for field in fields(type(thing)):
        if field.name in ("pretraining_seed", "trust_user_attributes") or not field.metadata:
            continue  # these belong to the catalogue's vectors, which take seconds to train
        old = getattr(thing, field.name)
        for value in other_values(field, type_hints(type(thing))[field.name], old):
            change = {field.name: value}
            try:
                wanted = make(**change)
            except oc.InputError:
                with pytest.raises(oc.InputError):
                    thing.replace(**change)
                continue
            assert_same(thing.replace(**change), wanted)
            if isinstance(value, float) and isinstance(old, float):
                changes = {field.name: getattr(wanted, field.name)}  # all that a program changes
                assert_same(with_changes(thing, changes), wanted)
            tried += 1
            break
    assert tried >= 2
