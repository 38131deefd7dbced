"""Population-based training finds a schedule, compiles once, and resumes."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from probes import Aim, Constant, assert_identical

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.experiments import population_folder


class Chaser(oc.Agent):
    """In each iteration, it loses its distance from a target that moves from 0 to 1."""

    num_envs: int = 1
    rollout_steps: int = 1
    place: float = 0.5

    def init(self, key, spec):
        return Constant(spec, jnp.float32(0))

    def policy(self, state):
        return state

    def act(self, state, memory, noise, view, clock):
        return state.act_batch(view.obs, None), memory, ()

    def update(self, state, key, rollout, clock):
        loss = jnp.where(self.place > 1.1, jnp.nan, jnp.abs(self.place - clock.progress))
        return state.replace(total=state.total - loss), {"loss": loss}


def search(**options):
    options = {"space": {"place": (0.0, 1.3)}, "generations": 20, "episodes": 1} | options
    return oc.tune(Chaser(), Aim(), 40, sampler="pbt", **{"confirm_seeds": 2} | options)


def test_it_follows_a_moving_target_in_one_program(compilations):
    search(generations=1, confirm_seeds=0)
    compilations.clear()
    found = search(confirm_seeds=0, seed=1)
    assert [event for event in compilations if "trace" not in event] == []
    steps, points = zip(*found.schedule, strict=True)
    assert steps == tuple(range(0, 40, 2))
    losses = np.abs(np.repeat([x["place"] for x in points], 2) - np.arange(40) / 40)
    assert found.best.score == pytest.approx(-losses.sum()) == found.run.policy.total
    np.testing.assert_allclose(found.run.metrics["loss"], losses, atol=1e-6)
    assert losses.sum() < 7  # the best constant loses 10


def test_a_kill_changes_nothing_and_another_call_is_refused(tmp_path, monkeypatch):
    options = {"trials": 4, "generations": 4}
    whole, write = search(**options), population_folder.Folder._write
    np.testing.assert_allclose(whole.confirmed["winner"], whole.best.score)
    np.testing.assert_allclose(whole.confirmed["start"], -10, rtol=1e-5)

    def killed(folder, **changes):
        if len(changes.get("history", ())) == 3:  # its runs are saved by now
            raise SystemExit
        write(folder, **changes)

    with monkeypatch.context() as patch:
        patch.setattr(population_folder.Folder, "_write", killed)
        with pytest.raises(SystemExit):
            search(**options, out=tmp_path)
    for _ in range(2):
        resumed = search(**options, out=tmp_path)
        assert (repr(resumed), resumed.schedule) == (repr(whole), whole.schedule)
        assert_identical(resumed.run.state, whole.run.state)
    assert oc.load(tmp_path / "winner", agent=whole.agent, env=Aim()).steps == 40
    with pytest.raises(oc.InputError, match="another seed"):
        search(**options, seed=1, out=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"num_envs": [1, 2]}}, "search float settings alone"),
        ({"generations": 41}, "try generations=40"),
        ({"trials": 1}, "trials must"),
        ({"seeds_per_trial": 2}, "seeds_per_trial has no effect"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(oc.InputError, match=message):
        search(**options)


@pytest.mark.parametrize("name", ["Pendulum-v1", "gymnasium:Pendulum-v1"])
@pytest.mark.parametrize(
    ("agent", "setting"), [(oc.SAC(), "temperature"), (oc.PPO(), "initial_std")]
)
def test_a_setting_that_only_starts_a_run_is_refused(agent, setting, name):
    space = {"learning_rate": (1e-4, 1e-3), setting: (0.1, 0.9)}
    with pytest.raises(oc.InputError, match=f"^{setting} matters only when a run starts"):
        oc.tune(agent, oc.make_env(name), 100_000, space=space, sampler="pbt")


@pytest.mark.slow
def test_the_command_finishes_the_sample(tmp_path, capsys):
    folder = shutil.copytree(Path(__file__).parents[1] / "samples/population-v1", tmp_path / "a")
    words = "tune a2c CartPole-v1 --preset none --sampler pbt --steps 32 --generations 2 --trials 2"
    words += " --space learning_rate=1e-4:1e-2:log --num-envs 2 --rollout-steps 4 --hidden 4"
    assert main([*words.split(), "--confirm-seeds", "0", "--out", str(folder), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    stored = json.loads((folder / "population.json").read_text())["history"]
    assert result["best"]["score"] == max(score for _, _, score in stored[-1])
    assert (
        oc.load(result["winner"]).agent.learning_rate
        == result["schedule"][-1]["settings"]["learning_rate"]
    )
