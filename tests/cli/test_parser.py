"""Every spelling of a command line that the docs allow is read alike."""

import dataclasses
import json
import shlex
from pathlib import Path

import pytest

import openclaw_jax as oc
from openclaw_jax.cli import compare, jobs, plot, train
from openclaw_jax.cli.arguments import arguments_of
from openclaw_jax.cli.help import field_docs
from openclaw_jax.cli.main import COMMANDS, main
from openclaw_jax.cli.parser import HelpRequested, choose, parse


def parsed(kind, line):
    return parse(kind, shlex.split(line), "command")


def asked(line, env="CartPole-v1"):
    arguments = parsed(train.Arguments, f"ppo {env} {line}")
    return arguments.asked(arguments.agent, arguments.env)


@pytest.mark.parametrize("steps", ["100000", "100_000", "100,000", "1e5", "100k", "0.1M"])
def test_whole_numbers(steps):
    assert asked(f"--steps {steps}").run == {"steps": 100_000}


@pytest.mark.parametrize("steps", ["1.5", "1e-3", "k", "inf", "nan", "1,5", "''"])
def test_nothing_is_rounded_to_a_whole_number(steps):
    with pytest.raises(oc.InputError, match=r"--steps: .* is no whole number"):
        asked(f"--steps {steps}")


@pytest.mark.parametrize(
    ("line", "part", "expected"),
    [
        ("--learning-rate 1e-3", "agent", {"learning_rate": 1e-3}),
        ("--Learning_Rate=1e-3", "agent", {"learning_rate": 1e-3}),
        ("--gamma 0.5 --gamma 0.9", "agent", {"gamma": 0.9}),
        ("--hidden 64 32", "agent", {"hidden": (64, 32)}),
        ("'--hidden=64 32'", "agent", {"hidden": (64, 32)}),
        ("--hidden", "agent", {"hidden": ()}),
        ("--normalize-obs", "agent", {"normalize_obs": True}),
        ("--normalize-obs false", "agent", {"normalize_obs": False}),
        ("--no_normalize_obs", "agent", {"normalize_obs": False}),
        ("--max-grad-norm none", "agent", {"max_grad_norm": None}),
        ("--env.max_steps 9 --ENV.Gravity -1e-3", "env", {"max_steps": 9, "gravity": -1e-3}),
        ("--evaluate_every=1k --target -2e2", "run", {"evaluate_every": 1000, "target": -200}),
        ("--patience None --seeds 3 5", "run", {"seeds": [3, 5]}),
        ("--grid gamma=1 clip=2 --grid epochs=3", "grid", dict(gamma=[1], clip=[2], epochs=[3])),
    ],
)
def test_spellings(line, part, expected):
    assert getattr(asked(line), part) == expected


def test_an_environments_switch_is_turned_off():
    assert asked("--env.no-all-days", "Traffic-v0").env == {"all_days": False}


def test_an_environment_without_declared_settings_gets_any_name_in_its_letter_case():
    assert asked("--env.Map-Size 3 --env.windy", "probes:Counter").env == {
        "Map_Size": 3,
        "windy": True,
    }


def test_flags_may_stand_between_other_arguments():
    arguments = parsed(train.Arguments, "--steps 5 ppo --json CartPole-v1 --resume")
    assert (arguments.agent, arguments.env, arguments.resume) == ("ppo", "CartPole-v1", ())
    cancel = parsed(jobs.Cancel, "a.toml --out b one -two")
    assert (cancel.file, cancel.out, cancel.names) == (Path("a.toml"), Path("b"), ("one", "-two"))
    assert parsed(compare.Arguments, "ppo --env a b --env c").env == ("a", "b", "c")


def test_a_union_takes_its_first_type_that_fits():
    assert [parsed(plot.Arguments, f"a --width {x}").width for x in ("3", "page")] == [3.0, "page"]


def test_shared_flags_may_come_before_the_command(capsys):
    words = choose("", ["--json", "--import", "mine", "jobs", "run", "-h"], COMMANDS)
    assert words == ["jobs", "run", "-h", "--import=mine", "--json"]
    assert main(["--json", "jobs", "status"]) == 2
    assert "FILE is missing" in json.loads(capsys.readouterr().out)["error"]


def test_help_is_made_from_the_dataclass():
    shared = {x.name for x in arguments_of(train.Arguments) if x.option.help}
    assert field_docs(train.Arguments).keys() | shared == {
        field.name for field in dataclasses.fields(train.Arguments) if field.init
    }
    with pytest.raises(HelpRequested) as request:
        parsed(plot.Arguments, "--mistyped --help")
    text = " ".join(str(request.value).split())
    assert text.startswith("usage: openclaw-jax command RUN ... [options] Draw the learning curves")
    assert "--x steps | seconds What the horizontal axis shows. (default: steps)" in text
    assert "--json Print the result as one JSON object." in text


def test_a_list_may_start_after_an_equals_sign():
    given = asked("--hidden=32 16 --seeds=1 2 --grid=gamma=0.9,0.99 clip=0.1,0.2")
    assert (given.agent, list(given.run["seeds"])) == ({"hidden": (32, 16)}, [1, 2])
    assert given.grid == {"gamma": [0.9, 0.99], "clip": [0.1, 0.2]}


def test_the_last_spelling_of_a_setting_wins():
    given = asked(
        "--normalize-obs --no-normalize-obs --normalize-obs "
        "--learning_rate 0.1 --learning-rate 0.2 --learning_rate 0.3"
    )
    assert given.agent == {"normalize_obs": True, "learning_rate": 0.3}


def test_two_dashes_can_be_a_value():
    assert parsed(train.Arguments, "ppo CartPole-v1 --out=--").out == Path("--")
