import importlib.util
import subprocess
import sys

import jax
import numpy as np
import pytest
from probes import slow

import openclaw_jax as oc
from openclaw_jax.agents import gpu_presets, suite_presets
from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.settings import fields, type_hints
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.io.files import safe_name
from openclaw_jax.traffic.counts.options import CountOptions

CLASSES = [*map(registry.agent_class, registry.AGENTS), *map(registry.env_class, registry.ENVS)]


@pytest.mark.parametrize("kind", [*CLASSES, CountOptions])
def test_every_numeric_setting_refuses_bad_values_and_offers_a_good_one(kind):
    numeric = [
        f.name for f in fields(kind) if type_hints(kind)[f.name] in (int, float, float | None)
    ]
    if kind is not CountOptions and issubclass(kind, CountOptions):  # which need a file beside them
        numeric = [name for name in numeric if not hasattr(CountOptions, name)]
    assert numeric
    for name in numeric:
        negative = () if name == "target_entropy" else (-1,)  # a density's entropy may be
        for bad in (*negative, float("nan"), float("inf"), "1", True, [1]):
            with pytest.raises(oc.InputError, match=f"^{name} must be .* Try {name}=") as caught:
                kind(**{name: bad})
        kind(**{name: float(str(caught.value).rpartition("=")[2][:-1])})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: oc.PPO(learning_rte=1), "Did you mean 'learning_rate'"),
        (lambda: oc.PPO().replace(gama=1), "Did you mean 'gamma'"),
        (lambda: oc.PPO(gamma=1.5), "at most 1"),
        (lambda: oc.PPO(epochs=2.5), "whole number"),
        (lambda: oc.PPO(hidden=64), r"Try hidden=\(64, 64\)"),
        (lambda: oc.PPO(schedule="cosin"), "Did you mean 'cosine'"),
        (lambda: oc.make_env("Pendulum-v0"), "Did you mean 'Pendulum-v1'"),
        (lambda: oc.make_env("CartPole"), "Did you mean 'CartPole-v1'"),
        (lambda: oc.preset("pop", "CartPole-v1"), "Did you mean 'ppo'"),
        (lambda: oc.preset("ppo", "textbok"), "Did you mean 'textbook'"),
        (lambda: oc.preset("pqn", "Pendulum-v1"), "no preset for Pendulum-v1"),
        (lambda: oc.Box(1.0, 0.0, (2,)), "low <= high"),
        (lambda: oc.Discrete(0), "Try n=2"),
        (lambda: oc.MultiDiscrete(3), "list of sizes"),
        (lambda: jax.devices() and oc.configure(cpu_devices=7), "too late"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(oc.InputError, match=message):
        make()


def test_floats_are_leaves_and_sizes_are_static():
    structure = jax.tree.structure(oc.PPO())
    assert (
        jax.tree.structure(oc.PPO(gamma=1, learning_rate=np.float32(0.5), hidden=[64, 64]))
        == structure
    )
    assert jax.tree.structure(oc.PPO(epochs=3)) != structure
    assert jax.vmap(lambda rate: 2 * oc.PPO(learning_rate=rate).learning_rate)(
        np.ones(2)
    ).tolist() == [2, 2]


@pytest.mark.parametrize("agent", [slow(x) if x == "ppo" else x for x in registry.AGENTS])
def test_every_preset_fits_its_environment(agent):
    general = {"textbook": "Pendulum-v1", "territory-accelerator": "Territory-OpenDuel-v0"}
    general |= {"minatar": "gymnax:Asterix-MinAtar", "brax": "brax:reacher"}
    general |= dict.fromkeys(("mujoco", "cpu", "paper", "gpu"), "Pendulum-v1")
    general["general"] = "CartPole-v1" if agent == "dqn" else "Pendulum-v1"
    for name in preset_tables.presets_of(agent):
        task = general.get(stem := name.partition("/")[0], stem)
        if any(name in x.PRESETS.get(agent, ()) for x in (suite_presets, gpu_presets)):
            continue  # which tests/suites covers
        if ":" in task and not importlib.util.find_spec(task.partition(":")[0]):
            continue  # gymnax and Brax are absent beside the newest JAX
        made, steps = oc.preset(agent, name)
        state = state_types(made, oc.make_env(task))
        assert state.episodes.length.shape == (made.num_envs,)
        assert steps > made.steps_per_iteration


def test_a_variant_is_the_tasks_own_or_its_familys_and_never_the_plain_preset():
    assert oc.preset("ppo", "brax:ant/gpu")[0].num_envs == 4096
    name = preset_tables.starting_name("pqn", "gymnax:Asterix-MinAtar", "gpu")
    assert name == "minatar/gpu"
    assert preset_tables.preset_note("pqn", "", name).endswith("published for a GPU.")
    assert preset_tables.preset_note("sac", "", "brax/gpu").endswith("has not been measured.")
    with pytest.raises(oc.InputError, match=r"for brax:ant\. To borrow.* CartPole-v1/zoo"):
        oc.preset("ppo", "brax:ant/zoo")
    with pytest.raises(oc.InputError, match=r"no quick preset for .*\. Try the agent pqn\.$"):
        preset_tables.starting_name("ppo", "gymnax:Freeway-MinAtar", "quick")


def test_importing_starts_nothing_and_changes_nothing():
    program = """
import sys, openclaw_jax as oc
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
for name in oc.__all__:
    getattr(oc, name)
oc.make_env("Traffic-v0")
assert {k: v for k, v in jax.config.values.items() if k in before} == before
assert not {"gymnasium", "matplotlib.pyplot"} & set(sys.modules)
oc.configure(cpu_devices=3)
print(jax.device_count("cpu"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "3"


@pytest.mark.parametrize(
    ("text", "name"), [("../x", "_x"), ("a/b c", "a_b_c"), ("..", "_"), ("rate=0.1", "rate=0.1")]
)
def test_labels_become_harmless_file_names(text, name):
    assert safe_name(text) == name
