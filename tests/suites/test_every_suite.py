"""What holds for all suites: the commands, the errors and the examples in the docs."""

import json
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import pytest
from examples import run_examples

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.cli.main import main
from openclaw_jax.envs.base import declarations

TASKS = [
    "jumanji:Game2048-v1",
    "pgx:connect_four",
    "craftax:Craftax-Classic-Symbolic-v1",
    "xminigrid:MiniGrid-DoorKey-5x5",
    "playground:CartpoleBalance",
    "jaxmarl:MPE_simple_spread_v3",
    "envpool:Hopper-v4",
    "gymnasium:BreakoutNoFrameskip-v4",
]


@pytest.mark.parametrize("task", TASKS)
def test_a_preset_trains_resumes_and_exports(task, tmp_path, capsys):
    def command(*words):
        assert main([*words, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert task in command("list", task.partition(":")[0])["tasks"]
    small = ["--num-envs", "2", "--rollout-steps", "4", "--minibatches", "1", "--episodes", "2"]
    agent, out = "mappo" if task.startswith("jaxmarl") else "ppo", str(tmp_path)
    first = ["train", agent, task, *small, "--env.max_steps", "3", "--steps", "8", "--out", out]
    assert command(*first)["env"] == task
    assert command("train", "--resume", out, "--steps", "16")["steps"] == 16
    assert command("evaluate", out, "--episodes", "2")["runs"][0]["means"]["length"] == 3
    assert main(["export", out]) == 0
    assert oc.load(out).agent.learning_rate == oc.preset(agent, task)[0].learning_rate


@pytest.mark.parametrize("task", TASKS)
def test_unknown_tasks_and_arguments_are_refused(task):
    with pytest.raises(oc.InputError, match=task.rpartition("/")[2].rpartition(":")[2][:5]):
        oc.make_env(task[:-4] + task[-3:])
    with pytest.raises(oc.InputError, match="colour"):
        oc.make_env(task, colour="red")


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("jumanji:Snake-v1", {"num_rows": 5, "time_limit": 9}),
        ("pgx:go_9x9", {"size": 5, "pool_size": 2}),
        ("xminigrid:MiniGrid-Empty-5x5", {"view_size": 3, "max_steps": 9}),
        ("playground:CartpoleBalance", {"action_repeat": 2}),
        ("jaxmarl:MPE_simple_spread_v3", {"num_agents": 2, "num_landmarks": 2}),
    ],
)
def test_replace_gives_what_constructing_gives(task, changes):
    plain, made = oc.make_env(task), oc.make_env(task, **changes)
    replaced = plain.replace(**changes)
    assert vars(replaced) == vars(made)
    assert declarations(replaced) == declarations(made) != declarations(plain)


def test_an_option_that_is_fixed_at_construction_cannot_be_randomised():
    with pytest.raises(oc.InputError, match="ctrl_dt"):
        wrappers.Randomize(oc.make_env("playground:CartpoleBalance"), ctrl_dt=(0.01, 0.02))


def test_names_with_dots_and_names_of_scenarios_work_in_commands(tmp_path, capsys):
    small = ["--num-envs", "2", "--rollout-steps", "2", "--steps", "4", "--env.max_steps", "2"]
    grid = ["--grid", "env.vision_config.nworld=3", "--env.vision_config.use_shadows", "true"]
    words = ["sweep", "a2c", "playground:CartpoleBalance", *small, *grid, "--seeds", "1"]
    assert main([*words, "--episodes", "2", "--out", str(tmp_path / "cart")]) == 0
    run = oc.load(next((tmp_path / "cart").rglob("run.json")).parent)
    config = run.env._inner._config.vision_config
    assert (config.nworld, config.use_shadows) == (3, True)

    words = ["train", "ippo", "jaxmarl:HeuristicEnemySMAX", *small, "--env.scenario", "3m"]
    words += ["--minibatches", "1"]
    capsys.readouterr()
    assert main([*words, "--episodes", "2", "--out", str(tmp_path / "battle"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["runs"][0]["means"]["win"] == 0
    assert oc.load(tmp_path / "battle").env.num_agents == 3


def test_what_a_suite_prints_stays_out_of_json():
    words = [Path(sys.executable).with_name("openclaw-jax"), "list", "jaxmarl", "--json"]
    assert json.loads(subprocess.check_output(words))["suite"] == "jaxmarl"


@pytest.mark.parametrize("task", ["envpool:CartPole-v1", "playground:CartpoleBalance"])
def test_a_time_limit_is_bootstrapped_through(task):
    """With a limit of one step, the value is ten times that step's reward, and not once."""

    class Blind(nn.Module):
        def __call__(self, obs):
            return 0 * obs

    agent = oc.A2C(
        num_envs=4, network=Blind(), gamma=0.9, learning_rate=0.0, critic_learning_rate=0.1
    )
    # Warp takes milliseconds for each call, and this makes thousands.
    env = oc.make_env(task, max_steps=1, **({"impl": "jax"} if "playground" in task else {}))
    for seed in (0, 1):
        run = oc.train(agent, env, 10_000, seed=seed)
        value = run.policy.value([0.0] * env.observation_space.size)
        assert value == pytest.approx(10 * run.metrics["reward"].mean(), rel=0.05)


def test_the_examples_run(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs" / "suites.md"
    assert run_examples(page, tmp_path, monkeypatch)["run"].steps > 0
