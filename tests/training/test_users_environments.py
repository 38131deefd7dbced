"""Ordinary ways of writing and changing an environment, which must give no stale result."""

import dataclasses
import types

import jax.numpy as jnp
import numpy as np
import pytest
from probes import Counter, Probe, small_ppo

import openclaw_jax as oc
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.identity import checksum, value_key
from openclaw_jax.envs.cartpole import CartPole
from openclaw_jax.execution.compiled import CompiledExecutor
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.traffic import Traffic
from openclaw_jax.training import checkpoint, driver


class Plain:
    def __init__(self, grid):
        self.grid, self.itself = grid, self


@dataclasses.dataclass(frozen=True)
class Frozen:
    grid: np.ndarray


@pytest.mark.parametrize(
    "holder",
    [Plain, Frozen, lambda grid: types.SimpleNamespace(grid=grid), lambda grid: {"a": [grid]}],
)
def test_static_values_are_compared_by_all_their_contents(holder):
    grid, other = np.zeros((40, 40)), np.zeros((40, 40))
    value, other[20, 20] = holder(grid), 1
    before = value_key(value)
    assert hash(before) == hash(value_key(value))
    assert before != value_key(holder(other))
    grid[20, 20] = 1
    assert before != value_key(value)


def test_checksums_follow_data_and_not_addresses():
    assert checksum({"f": lambda: 0, "g": Frozen(np.ones(3))}) == checksum(
        {"g": Frozen(np.ones(3)), "f": lambda: 0}
    )
    assert checksum({"g": Frozen(np.ones(3))}) != checksum({"g": Frozen(np.zeros(3))})


def test_changes_after_training_reach_the_next_run_and_not_the_last():
    class Paid(Counter):
        def step(self, key, state, action):
            return state + 1, state + 1, self.wage + self.terms.bonus, False

    env = Paid()
    env.wage, env.terms = 1.0, types.SimpleNamespace(bonus=0)
    first = oc.train(small_ppo(), env, 32)
    env.wage = 2.0
    assert first.evaluate(1) == [3]
    env.terms.bonus = 10
    assert oc.evaluate(first.policy, env, 1)["return"] == [36]
    Paid.max_steps = 2
    assert oc.train(small_ppo(), env, 32).metrics["return"] == [24]


def test_a_subclass_may_change_a_default_without_an_annotation():
    class Short(CartPole):
        max_steps = 100

    class Hasty(oc.PPO):
        learning_rate = 1

    assert (Short().max_steps, Short(max_steps=7).max_steps, Hasty().learning_rate) == (100, 7, 1.0)
    with pytest.raises(oc.InputError, match="at least 0"):
        Hasty(learning_rate=-1)


class Mapped(Counter):
    def __init__(self):
        super().__init__()
        self.maps = None

    def between_iterations(self, key, iteration, policy):
        return self.replace(maps=jnp.arange(3) == iteration % 3)

    def action_mask(self, state):
        return self.maps[:]


def test_a_hook_may_fill_in_what_reset_needs():
    run = oc.train(small_ppo(), Mapped(), 64)
    assert run.current_env.maps.tolist() == [False, False, True]
    with pytest.raises(oc.InputError, match=r"Try run\.current_env"):
        oc.evaluate(run.policy, Mapped())


def hooked(base, **changes):
    def hook(self, key, iteration, policy):
        return self.replace(**{name: change(iteration) for name, change in changes.items()})

    return type("Hooked", (base,), {"between_iterations": hook})()


def test_a_hook_changes_only_what_it_names():
    state = state_types(small_ppo(), hooked(Traffic, demand_scale=lambda i: 1 + 0.1 * i))
    assert list(state.env_changes) == ["demand_scale"]


class Sized(Counter):
    def __init__(self):
        super().__init__()
        self.terms = {"size": 1, "noise": 0.1}

    def reset(self, key):
        return jnp.zeros(self.terms["size"]), jnp.zeros(1)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (hooked(Counter, max_steps=lambda i: i + 3), "replaces max_steps"),
        (hooked(Probe, stakes=lambda i: 1.0 if i else 0.0), "jnp.where"),
        (Sized(), "int attribute of its own"),
    ],
)
def test_what_cannot_compile_is_explained(env, message):
    with pytest.raises(oc.InputError, match=message):
        oc.train(small_ppo(), env, 32)


def test_a_fork_cannot_overwrite_its_sibling(tmp_path):
    oc.train(small_ppo(), Counter(), 64, stop_at=32, out=tmp_path / "base")
    oc.load(tmp_path / "base", env=Counter()).resume(out=tmp_path / "end")
    with pytest.warns(UserWarning, match="gamma was"):
        fork = oc.load(tmp_path / "base", env=Counter(), agent=small_ppo(gamma=0.5)).resume()
    with pytest.raises(oc.InputError, match="another run"):
        fork.save(tmp_path / "end")
    legend = oc.plot([fork, tmp_path / "end"]).axes[0].get_legend()
    assert [text.get_text() for text in legend.texts] == ["ppo, gamma=0.5", "ppo, gamma=0.99"]


def test_a_failing_disk_does_not_lose_the_run(tmp_path, monkeypatch):
    def write(run, folder):
        if run.steps:
            raise InputError("The disk is full.")

    monkeypatch.setattr(checkpoint, "write", write)
    monkeypatch.setattr(driver.Throttle, "due", True)
    with pytest.warns(UserWarning, match="try again"), pytest.raises(oc.InputError) as caught:
        oc.train(small_ppo(), Counter(), 320, out=tmp_path)
    assert caught.value.runs[0].steps == 320


def test_a_warm_up_is_warned_of_and_does_not_size_the_next_chunk(monkeypatch):
    agent, counts, advance = (
        oc.DQN(hidden=(), num_envs=1, warmup_steps=50),
        [],
        CompiledExecutor.advance,
    )
    with pytest.warns(UserWarning, match="learns nothing"):
        oc.train(agent, Counter(), 50)
    monkeypatch.setattr(CompiledExecutor, "advance", lambda *a: counts.append(a[-1]) or advance(*a))
    oc.train(agent, Counter(), 100)
    assert {50, 51} <= set(np.cumsum(counts))
