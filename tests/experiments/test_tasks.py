"""A task is one value: presets, settings files, studies and stored runs carry all of it."""

import json
import os
import random
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.cli import train as train_command
from openclaw_jax.cli.main import main
from openclaw_jax.cli.parser import parse
from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.construction import is_same
from openclaw_jax.experiments import recording
from openclaw_jax.experiments.recipe import Recipe
from openclaw_jax.experiments.study import open_study
from openclaw_jax.experiments.task import Task
from openclaw_jax.experiments.task_file import TASK, files_for
from openclaw_jax.experiments.variants import variant
from openclaw_jax.storage import manifest
from openclaw_jax.wrappers.base import layers

SAMPLES = Path(__file__).parent.parent / "samples"
AGENT = oc.A2C(num_envs=2, rollout_steps=4, hidden=(4,))
SMALL = "--num-envs 2 --rollout-steps 4 --hidden 4 --episodes 2"
SOURCE = '''
import json
import jax.numpy as jnp
import numpy as np
import openclaw_jax as oc

class Shop(oc.Env):
    """It keeps no argument as it was given."""
    observation_space, action_space, max_steps = oc.Box(0.0, 9.0, (1,)), oc.Discrete(2), 2

    def __init__(self, prices, VAT=0.0, mode="plain", extras=None):
        table = np.loadtxt(prices, ndmin=1) if isinstance(prices, str) else np.asarray(prices)
        self.takings = float(table.sum() * (1 + VAT))
        self.label = json.dumps((mode, extras))

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, state, action):
        return state, state, self.takings, False

def doubled(VAT=0.0):
    return Shop([1.0], VAT=2 * VAT)

def halve(reward):
    return reward / 2

oc.register_env("Doubled-v0", doubled)
'''


def counts(volume):
    return "date_time,volume\n" + "".join(
        f"2024-03-13 {h:02d}:00,{volume + h}\n" for h in range(24)
    )


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A user's module, in a working directory of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry.ENVS, "entries", dict(registry.ENVS.entries))
    monkeypatch.setattr(registry, "_named_modules", {})
    monkeypatch.setattr(preset_tables, "_users_presets", {})
    Path("own_shop.py").write_text(SOURCE)
    Path("prices.txt").write_text("1\n2\n")
    Path("counts.csv").write_text(counts(4000))
    Path("elsewhere").mkdir()
    yield registry.import_module("own_shop")
    del sys.modules["own_shop"]


def recipe(line):
    """What `train` makes of a command line."""
    arguments = parse(train_command.Arguments, shlex.split(line), "train")
    names = arguments.names("train")
    return Recipe(*names, arguments.asked(*names), arguments.start_from)


def through_a_file(env, name, agent=AGENT, flags=""):
    spec = oc.Spec(env.observation_space, env.action_space)
    settings, data = files_for(agent, Task.of(env), spec, 64)
    Path("saved").mkdir(exist_ok=True)
    Path("saved/best.toml").write_bytes(settings)
    if data is not None:
        Path("saved", TASK).write_bytes(data)
    os.chdir("elsewhere")
    try:
        return recipe(f"a2c {name} --config ../saved/best.toml {flags}")
    finally:
        os.chdir("..")


def assert_same_task(first, second):
    pairs = zip([first.unwrapped, *layers(first)], [second.unwrapped, *layers(second)], strict=True)
    for a, b in pairs:
        assert (type(a), vars(a).keys()) == (type(b), vars(b).keys())
        names = vars(a).keys() - {"env", "_made"}
        assert [name for name in names if not is_same(vars(a)[name], vars(b)[name])] == []


def random_task(rng, shop):
    """A name, and an environment with seeded settings inside a seeded stack of wrappers."""
    name, settings = rng.choice(
        [
            ("Pendulum-v1", {"gravity": rng.uniform(5, 15), "max_steps": rng.randint(50, 90)}),
            (
                "Traffic-v0",
                {"demand": "counts.csv", "start": "06:00", "scale": rng.uniform(0.5, 1)},
            ),
            ("Traffic-v0", {"demand": np.full((2, 30, 2), rng.uniform(9, 99)), "zones": ((2, 5),)}),
            ("Corridor-v0", {"compliance": rng.choice([None, 0.5]), "sensors": "everything"}),
            ("own_shop:Shop", {"prices": "prices.txt", "VAT": rng.random(), "mode": "none"}),
            ("own_shop:Shop", {"prices": np.arange(3.0), "extras": {"Key": [1, None], "b": "on"}}),
            ("Doubled-v0", {"VAT": rng.random()}),
        ]
    )
    env = oc.make_env(name, **settings)
    stack = [
        lambda x: wrappers.FrameStack(x, rng.randint(2, 3)),
        lambda x: wrappers.ScaleReward(x, rng.uniform(0.1, 2)),
        lambda x: wrappers.ClipReward(x, rng.uniform(0.1, 2)),
        lambda x: wrappers.TimeLimit(x, 1),
        lambda x: wrappers.ActionRepeat(x, 2),
        wrappers.FlattenObservation,
    ]
    if name == "Pendulum-v1":
        env = wrappers.RescaleAction(wrappers.Randomize(env, mass=(0.5, rng.uniform(1, 2))))
    for wrap in rng.choices(stack, k=rng.randint(0, 3)):
        env = wrap(env)
    return name, env


def test_each_way_out_and_back_gives_the_same_task(shop):
    rng = random.Random(0)
    for _ in range(30):
        name, env = random_task(rng, shop)
        assert_same_task(Task.of(env).make(), env)
        assert_same_task(through_a_file(env, name).env, env)
        tensors = {}
        stored = json.loads(json.dumps(manifest.describe(env, "env", tensors)))
        own = None if stored["name"] else env.unwrapped
        assert_same_task(manifest.rebuild(stored, "env", tensors, own), env)
        assert manifest.differences(stored, env, "env") == []
        assert manifest.differences(stored, wrappers.ScaleReward(env, 1.0), "env")


def test_a_file_keeps_its_data_when_the_source_goes_and_flags_still_apply(shop):
    env = oc.make_env("Traffic-v0", demand="counts.csv", start="06:00", end="07:00", scale=0.5)
    Path("counts.csv").write_text(counts(1000))
    assert through_a_file(env, "Traffic-v0").env.demand.sum(-1).max() == pytest.approx(2003, abs=1)
    assert_same_task(
        through_a_file(env, "Traffic-v0", flags="--env.demand nominal").env,
        oc.make_env("Traffic-v0", demand="nominal"),
    )
    with pytest.raises(oc.InputError, match="task of Traffic-v0, not of Corridor-v0"):
        through_a_file(env, "Corridor-v0")
    Path("saved", TASK).unlink()
    with pytest.raises(oc.InputError, match="which is missing"):
        recipe("a2c Traffic-v0 --config saved/best.toml")


def test_the_version_1_task_file_opens():
    env = recipe(f"a2c Traffic-v0 --config {SAMPLES / 'task-v1/best.toml'}").env
    assert (env.frames, env.unwrapped.demand.tolist()) == (2, [[[4000, 800]] * 3])


def test_a_catalogue_is_carried_with_its_pretraining(shop):
    env = oc.load(SAMPLES / "run-v1/recommender").env
    assert_same_task(through_a_file(env, "Recommend-v0").env, env)


def test_code_is_imported_again_or_refused_by_name(shop):
    bare = oc.make_env("CartPole-v1")
    carried = through_a_file(wrappers.TransformReward(bare, shop.halve), "CartPole-v1")
    assert carried.env.function is shop.halve
    with pytest.raises(oc.InputError, match="function was <lambda>"):
        through_a_file(wrappers.TransformReward(bare, lambda x: x), "CartPole-v1")
    with pytest.raises(oc.InputError, match="network was MLP"):
        through_a_file(bare, "CartPole-v1", oc.A2C(network=oc.learning.MLP((4,))))


def test_options_of_an_adapter_keep_their_case_and_their_nones(shop):
    pytest.importorskip("gymnasium")
    name = "gymnasium:FrozenLake-v1"
    env = oc.make_env(name, desc=["SF", "HG"], map_name=None, is_slippery=False)
    assert_same_task(through_a_file(env, name).env, env)
    stored = manifest.describe(env, "env", {})
    assert manifest.differences(stored, oc.make_env(name, desc=["SF", "HG"]), "env")


def test_a_grid_gives_what_the_constructor_would(shop):
    made = recipe("a2c own_shop:Shop --env.prices prices.txt --grid env.VAT=0.5,1 --seeds 1")
    assert [run.env.takings for run in made.runs] == [4.5, 6]
    made = recipe("a2c Doubled-v0 --grid env.VAT=0.5,1 --seeds 1")
    assert [run.env.takings for run in made.runs] == [2, 3]

    def stack(gravity, inner, outer):
        env = wrappers.FrameStack(oc.make_env("Pendulum-v1", gravity=gravity), inner)
        return wrappers.FrameStack(wrappers.FlattenObservation(env), outer)

    point = {"env.gravity": 3.0, "env.framestack.frames": 4, "env.frames": 5}
    assert_same_task(variant(AGENT, stack(9.0, 2, 2), point)[1], stack(3.0, 4, 5))


def test_files_are_looked_for_beside_the_settings_and_words_stay_words(shop):
    Path("elsewhere/counts.csv").write_text(counts(2000))
    Path("elsewhere/nominal").mkdir()
    Path("elsewhere/a.toml").write_text('[grid]\nenv.demand = ["counts.csv", "nominal"]')
    first, second = recipe("a2c Traffic-v0 --config elsewhere/a.toml").runs
    assert (first.place, second.env.demand) == ("env.demand=counts.csv/seed-0", "nominal")
    assert first.env.demand.sum(-1).max() < 2100


def test_a_preset_brings_its_task(shop, capsys):
    stack = [{"name": "FrameStack", "frames": 2}]
    settings = {"env_settings": {"gravity": 5.0}, "wrappers": stack}
    oc.register_preset(
        "a2c", "Pendulum-v1", 8, num_envs=2, rollout_steps=4, hidden=(4,), **settings
    )
    expected = wrappers.FrameStack(oc.make_env("Pendulum-v1", gravity=5.0), 2)
    assert_same_task(oc.preset_env("a2c", "Pendulum-v1"), expected)
    assert_same_task(recipe("a2c Pendulum-v1").env, expected)
    assert_same_task(recipe("a2c Pendulum-v1 --env.mass 2").env, expected.replace(mass=2.0))
    assert_same_task(recipe("a2c Pendulum-v1 --preset none").env, oc.make_env("Pendulum-v1"))
    assert main(["train", "a2c", "Pendulum-v1", "--help"]) == 0
    assert "--env.gravity 5.0" in capsys.readouterr().out
    agent, _ = oc.preset("a2c", "Pendulum-v1")
    with pytest.warns(UserWarning, match="tuned with gravity=5.0, FrameStack"):
        oc.train(agent, oc.make_env("Pendulum-v1"), 8)


@pytest.mark.parametrize(
    ("words", "architecture", "settings"),
    [
        ("OpenDuel-v0", "board_paths", {}),
        ("OpenDuel-v0 --preset symmetric", "board_symmetric", {"easy_iterations": 1300}),
        ("MazeDuel-v0", "board_armies", {"opponents": ("hunter",)}),
        ("MazeDuel-v0 --preset paths", "board_paths", {}),
        ("MazeDuel-v0 --preset Territory-Open-v0", "board_armies", {"opponents": ("hunter",)}),
        ("Open-v0", "board_armies", {"opponents": ("hunter",), "players": 3}),
        (
            "Maze-v0 --env.opponents self",
            "board_armies",
            {"opponents": ("self",), "players": 3, "lead_reward": 0.008},
        ),
        (
            "Maze-v0 --env.curriculum 1 2",
            "board_armies",
            {"opponents": ("hunter",), "curriculum": (1, 2), "lead_reward": 0.008},
        ),
    ],
)
def test_each_mode_of_territory_trains_its_best(words, architecture, settings):
    made = recipe(f"ppo Territory-{words}")
    assert made.agent.architecture == architecture
    assert made.env == oc.make_env(f"Territory-{words.split()[0]}", **settings)


def test_a_warm_up_that_nobody_chose_leaves_half_of_a_short_budget():
    assert recipe("sac Pendulum-v1 --preset none --steps 600").agent.warmup_steps == 300
    assert recipe("sac Pendulum-v1 --preset none --steps 1001").agent.warmup_steps == 1000
    assert recipe("sac Pendulum-v1 --steps 600 --warmup-steps 900").agent.warmup_steps == 900


def test_a_study_notices_other_data_wrappers_options_and_code(shop, tmp_path):
    optuna = pytest.importorskip("optuna")

    def reopen(env):
        with open_study(optuna, tmp_path / "study", None, (AGENT, env), {}):
            pass

    def traffic(function=lambda x: x, **settings):
        env = oc.make_env("Traffic-v0", **{"demand": "counts.csv"} | settings)
        return wrappers.TransformReward(env, function)

    reopen(traffic())
    reopen(traffic(demand=shutil.copy("counts.csv", "elsewhere/moved.csv")))
    for env, message in (
        (traffic(scale=0.5), "demand holds other data"),
        (wrappers.ClipReward(traffic()), "list of wrappers"),
        (traffic(lambda x: -x), "other code in"),
    ):
        with pytest.raises(oc.InputError, match=message):
            reopen(env)


def test_someone_elses_database_is_left_alone(tmp_path):
    optuna = pytest.importorskip("optuna")
    optuna.create_study(storage=f"sqlite:///{tmp_path}/study.sqlite3", study_name="mine")
    before = (tmp_path / "study.sqlite3").read_bytes()
    with pytest.raises(oc.InputError, match="no study of openclaw_jax"):
        oc.tune(AGENT, oc.make_env("CartPole-v1"), 8, space={"gamma": (0.5, 0.9)}, out=tmp_path)
    assert {x.name: x.read_bytes() for x in tmp_path.iterdir()} == {"study.sqlite3": before}


def printed_command(text):
    return shlex.split(text.split("`openclaw-jax ")[1].partition("`")[0])


@pytest.mark.slow
def test_the_next_command_trains_the_winner_of_a_registered_function(shop, capsys):
    Path("a.toml").write_text('wrappers = [{ name = "ScaleReward", scale = 0.5 }]')
    line = f"tune a2c Doubled-v0 {SMALL} --steps 8 --config a.toml --sampler grid --no-prune"
    line += " --space env.VAT=0.5,1 env.scale=0.25 --confirm-seeds 0 --out t"
    assert main(line.split()) == 0
    words = printed_command(capsys.readouterr().out)
    assert words[-2:] == ["--import", "own_shop"]
    assert main([*words, "--out", "r"]) == 0
    env = oc.load("r").env
    assert (env.takings, env.scale) == (3, 0.25)


def test_the_printed_command_resumes_a_users_task_and_edited_code_is_refused(
    shop, capsys, monkeypatch
):
    class Stop(oc.Callback):
        def on_metrics(self, run, rows):
            raise KeyboardInterrupt

    line = (
        f"train a2c own_shop:Shop {SMALL} --env.prices prices.txt --env.VAT 1 --steps 1e6 --out r"
    )
    with monkeypatch.context() as patch:
        patch.setattr("openclaw_jax.experiments.recipe.loggers_named", lambda names: [Stop()])
        patch.setattr(oc, "plot", lambda *arguments: None)
        assert main(line.split()) == 130
    words = printed_command(capsys.readouterr().err)
    monkeypatch.setattr(shop.Shop, "step", lambda self, key, x, action: (x, x, self.takings, True))
    assert main(line.split()) == 2
    assert "has been edited" in capsys.readouterr().err
    steps = ["--steps", str(json.loads(Path("r/run.json").read_text())["steps"] + 8), "--json"]
    assert main([*words, *steps]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 6
    os.chdir("elsewhere")
    assert main(["train", "a2c", "own_shop:Shop", "--resume", "../r", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 6
    assert main(["train", "a2c", "own_shop:Shop", "--resume", "../r", "--env.VAT", "2"]) == 2


def test_a_baseline_reruns_inside_its_wrappers():
    env = wrappers.FrameStack(wrappers.RescaleAction(oc.make_env("Pendulum-v1", gravity=5.0)), 2)
    recorded = oc.baseline("ppo", "Pendulum-v1")
    vars(recorded := type(recorded)(**vars(recorded))).update(env_settings=recording._recorded(env))
    assert_same_task(recording.rebuilt(recorded)[1], env)


@pytest.mark.slow
def test_the_same_command_finishes_what_a_release_began_with_its_preset(tmp_path, monkeypatch):
    flags = "--steps 16 --num-envs 2 --rollout-steps 4 --minibatches 1 --env.max-steps 4"
    line = f"ppo Territory-MazeDuel-v0 {flags} --env.maps-per-iteration 2"
    began = recipe(f"{line} --preset paths")
    began.train(tmp_path, stop_at=8)
    plan = {"kind": "training", "stop_at": None, "runs_at_once": None, "format_version": 1}
    plan |= oc.training.planned.plan_of(began.runs, 16, None, None, None)
    (tmp_path / "unfinished.json").write_text(json.dumps(plan))
    with pytest.raises(oc.InputError, match="another run"):
        recipe(line).train(tmp_path)
    monkeypatch.setattr(oc, "__version__", "9.0.0")
    with pytest.raises(oc.InputError, match="another run"):
        recipe(f"{line} --gamma 0.5").train(tmp_path)
    [run] = recipe(line).train(tmp_path)
    assert (run.steps, run.agent, run.env) == (16, began.agent, began.env)


def test_given_settings_are_not_called_untuned_defaults():
    words = "a2c Pendulum-v1 --preset none"
    assert "default settings" in recipe(words).preset_note
    assert "the given settings" in recipe(f"{words} {SMALL}").preset_note
