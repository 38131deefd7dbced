"""`replace` changes what was asked for and nothing else, however the constructor is written."""

import dataclasses
import random
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.envs.base import call_hook, with_changes
from openclaw_jax.experiments.variants import remade

KEY = jax.random.key(0)


class Paying(oc.Env):
    observation_space, action_space, max_steps = oc.Box(-1.0, 1.0, (1,)), oc.Discrete(2), 5

    def reset(self, key):
        return (), jnp.zeros(1)

    def step(self, key, state, action):
        return state, jnp.zeros(1), self.pay, False


class Drawn(Paying):
    def __init__(self, draw, mass=1.0):
        self.mass, self.goal = mass, draw()
        self.pay = self.goal / mass


def hooked(kind):
    class Hooked(kind):
        def between_iterations(self, key, iteration, policy):
            return self.replace(mass=2.0 + iteration)

    return Hooked()


@jax.jit
def after_hook(env):
    return with_changes(env, call_hook(env, KEY, jnp.int32(0), None))


@pytest.mark.parametrize("draw", [np.random.rand, random.random])
def test_what_was_drawn_from_a_global_generator_stays(draw):
    env = Drawn(draw)
    traced = jax.jit(lambda mass: env.replace(mass=mass).pay)(2.0)
    assert (env.replace(mass=2.0).pay, traced) == pytest.approx((env.goal / 2,) * 2)
    assert env.replace(max_steps=3).goal == env.goal


def test_replace_leaves_the_global_generators_alone():
    env, before = Drawn(np.random.rand), np.random.get_state()
    wanted = np.random.rand()
    np.random.set_state(before)
    env.replace(mass=2.0)
    assert np.random.rand() == wanted


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (np.random.default_rng(0), lambda generator: generator.random()),
        ({"goal": 3.0}, lambda settings: settings.pop("goal", 0.0)),
        (types.SimpleNamespace(goals=[1.0, 3.0]), lambda settings: settings.goals.pop()),
    ],
)
def test_an_argument_that_has_changed_since_counts_as_it_was(given, read):
    class Reading(Paying):
        def __init__(self, source, mass=1.0):
            self.pay = read(source) / mass

    env = Reading(given)
    assert env.replace(mass=2.0).replace(mass=4.0).pay == pytest.approx(env.pay / 4)
    assert jax.tree.structure(env.replace(mass=2.0)) == jax.tree.structure(env)


def test_a_shared_argument_stays_shared():
    class Logging(Paying):
        def __init__(self, log, mass=1.0):
            self.log, self.mass = log, mass

    log = []
    assert Logging(log).replace(mass=2.0).log is log


def test_data_that_was_read_or_edited_in_place_stays(tmp_path):
    class Loaded(Paying):
        def __init__(self, path, mass=1.0):
            self.mass, self.prices, self.walls = mass, np.loadtxt(path), []

    np.savetxt(path := tmp_path / "prices.txt", [1, 2])
    env = Loaded(path)
    np.savetxt(path, [3, 4])
    env.walls.append(7)
    changed = env.replace(mass=2.0)
    assert (changed.prices.tolist(), changed.walls) == ([1, 2], [7])


def test_a_mixin_of_a_class_with_annotations_derives_again():
    class Mixin:
        def __init__(self, mass=1.0):
            self.mass, self.pay = mass, 1 / mass

    class Mixed(Mixin, Paying):
        max_steps: int = 7

    assert jax.jit(lambda mass: Mixed().replace(mass=mass).pay)(2.0) == 0.5
    assert Mixin(4.0).pay == 0.25


def test_a_hook_reaches_a_chosen_method_and_passes_over_a_label():
    class Choosing(Paying):
        def __init__(self, mass=1.0):
            self.mass, self.rule, self.label = mass, self.inverse, f"{mass:.1f} kg"

        def inverse(self):
            return 1 / self.mass

    assert after_hook(hooked(Choosing)).rule() == 0.5


def test_a_constructor_that_asks_for_the_type_of_a_number_is_refused():
    class Asking(Paying):
        def __init__(self, mass=1.0):
            self.masses = jnp.full(2, mass) if np.isscalar(mass) else mass

    with pytest.raises(oc.InputError, match="computes masses from mass in Python"):
        after_hook(hooked(Asking))


def test_a_grid_reaches_the_environment_that_a_wrapper_makes():
    class Moon(wrappers.Wrapper):
        def __init__(self, share=1.0):
            super().__init__(oc.make_env("Pendulum-v1", gravity=10 * share))

    assert remade(Moon(), {"share": 0.5}).gravity == 5


def test_slots_are_refused():
    with pytest.raises(oc.InputError, match="slots=True"):

        @dataclasses.dataclass(slots=True)
        class Slotted(Paying):
            pay: float = 1.0
