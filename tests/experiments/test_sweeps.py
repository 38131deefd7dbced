import csv
import json

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.execution import compiled, compiler
from openclaw_jax.training.monitor import verdict

AGENT = oc.PPO(num_envs=4, rollout_steps=8, epochs=1, minibatches=2, hidden=(8,))
ENV = oc.make_env("CartPole-v1")
FLAGS = [
    "--preset=none",
    "--num-envs=4",
    "--rollout-steps=8",
    "--epochs=1",
    "--minibatches=2",
    "--hidden=8",
]


def close(a, b, atol=1e-5):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=atol, rtol=1e-4), a, b)


@pytest.fixture
def programs(monkeypatch, own_programs):
    """The layout of each training program that is compiled."""
    made, build = [], compiled.CompiledExecutor.__init__
    monkeypatch.setattr(
        compiled.CompiledExecutor, "__init__", lambda *a: made.append(a[3]) or build(*a)
    )
    return made


def test_8_rates_by_8_seeds_compile_once_and_match_separate_runs(programs):
    rates = np.geomspace(1e-4, 1e-2, 8)
    runs = oc.sweep(AGENT, ENV, 96, seeds=8, grid={"learning_rate": rates})
    assert len(programs) == 1
    assert [(r.agent.learning_rate, r.seed) for r in runs] == [
        (x, s) for x in rates for s in range(8)
    ]
    for run in runs:
        close(run.state, oc.train(run.agent, ENV, 96, seed=run.seed).state)


@pytest.mark.slow
def test_shapes_are_grouped_batches_are_padded_and_a_paused_sweep_resumes(programs, tmp_path):
    grid = {"hidden": [(8,), (4, 4)], "env.gravity": [1.0, 9.8, 20.0]}
    oc.sweep(AGENT, ENV, 96, seeds=1, grid=grid, runs_at_once=2, stop_at=32, out=tmp_path)
    assert [layout.runs for layout in programs] == [2, 2]
    assert main(["train", "--resume", str(tmp_path)]) == 0
    resumed = oc.load(tmp_path / "hidden=8,env.gravity=20.0/seed-0")
    close(resumed.state, oc.train(AGENT, ENV.replace(gravity=20.0), 96).state)


@pytest.mark.slow
def test_a_sweep_too_big_for_memory_runs_in_batches(programs, monkeypatch):
    monkeypatch.setattr(compiler, "memory_bytes", lambda devices: 1_000_000)
    runs = oc.sweep(AGENT, ENV, 32, seeds=41, runs_at_once=64)
    assert 1 < programs[-1].runs < 41
    close(runs[40].state, oc.train(AGENT, ENV, 32, seed=40).state)


def test_a_diverging_run_does_not_harm_the_others():
    with pytest.warns(RuntimeWarning, match="NaN"):
        bad, good = oc.sweep(AGENT, ENV, 96, seeds=1, grid={"learning_rate": [1e30, 1e-3]})
    assert bad.diverged
    close(good.state, oc.train(good.agent, ENV, 96).state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"learning_rte": [1e-3]}}, "Did you mean 'learning_rate'"),
        ({"grid": {"gamma": [0.9, 2.0]}}, "at most 1"),
        ({"grid": {"gamma": 0.9}}, r"Try \[0.9\]"),
        ({"grid": {"gamma": []}}, "at least one value"),
        ({"grid": {"num_envs": [4, 3]}, "shards": 2}, "Try num_envs=4"),
        ({"shards": 4}, "there are 2"),
        ({"callbacks": [print]}, "list of Callback"),
    ],
)
def test_mistakes_are_refused_before_anything_compiles(options, message, programs):
    with pytest.raises(oc.InputError, match=message):
        oc.sweep(AGENT, ENV, 96, **options)
    assert not programs


@pytest.mark.parametrize(
    ("monitor", "scores", "sign", "stops"),
    [
        (oc.Monitor(patience=2), [1, 3, 3, 2], 1, True),
        (oc.Monitor(patience=2), [1, 3, 2, 4], 1, False),
        (oc.Monitor(patience=2, min_gain=1.0), [1, 1.5, 1.9], 1, True),
        (oc.Monitor(patience=2, min_gain=1.0), [1, 1.6, 2.2], 1, False),  # small gains add up
        (oc.Monitor(patience=2), [3, 2, 1], -1, False),
        (oc.Monitor(target=-5.0), [-5], 1, True),
        (oc.Monitor(target=5.0), [6], -1, False),
    ],
)
def test_when_to_stop(monitor, scores, sign, stops):
    assert (verdict(monitor, scores, sign) is not None) == stops


def test_early_stopping_keeps_the_best_checkpoint_through_a_resume(tmp_path, monkeypatch):
    script = {64: 1.0, 128: 5.0, 192: 4.0, 256: 5.0, 320: 9.0}
    monkeypatch.setattr(
        "openclaw_jax.training.driver.held_out_score", lambda run, *_: script[run.steps]
    )
    oc.train(
        AGENT,
        ENV,
        640,
        monitor=oc.Monitor(evaluate_every=50, patience=2),
        stop_at=200,
        out=tmp_path,
    )
    run = oc.load(tmp_path).resume(out=tmp_path)
    assert (run.steps, run.best.steps, run.evaluations) == (256, 128, tuple(script.items())[:4])
    close(oc.load(tmp_path / "best").state, oc.train(AGENT, ENV, 640, stop_at=128).state, 0)
    assert oc.load(tmp_path).resume().steps == 256


def test_the_runs_of_a_sweep_stop_at_their_own_times(tmp_path, capsys):
    words = [
        "sweep",
        "ppo",
        "CartPole-v1",
        *FLAGS,
        "--steps=96",
        "--seeds=1",
        "--out",
        str(tmp_path),
    ]
    assert (
        main([*words, "--grid", "env.force=0,100", "--evaluate-every=32", "--target=20", "--json"])
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert [point["settings"] for point in result["grid"]] == [{"env.force": 0}, {"env.force": 100}]
    assert [oc.load(p).steps for p in sorted(tmp_path.glob("*/seed-0"))] == [32, 96]


def test_the_logs_hold_each_step_once_even_after_going_back_to_a_checkpoint(tmp_path):
    def loggers():
        return [kind(tmp_path) for kind in (oc.JsonLinesLogger, oc.CsvLogger, oc.TensorBoardLogger)]

    half = oc.train(
        AGENT, ENV, 320, stop_at=160, monitor=oc.Monitor(evaluate_every=160), callbacks=loggers()
    )
    half.resume(stop_at=256, callbacks=loggers())  # lost in a kill
    run = half.resume(callbacks=loggers())
    [tmp_path] = tmp_path.iterdir()
    wanted = list(zip(run.metrics["steps"], run.metrics["entropy"], strict=True))

    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [(row["steps"], row["entropy"]) for row in lines if "entropy" in row] == wanted
    assert (
        tuple((row["steps"], row["evaluation"]) for row in lines if "evaluation" in row)
        == run.evaluations
    )
    table = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [(int(row["steps"]), float(row["entropy"])) for row in table if row["entropy"]] == wanted

    board = EventAccumulator(str(tmp_path / "tensorboard"), {"histograms": 0}).Reload()
    np.testing.assert_allclose(
        [(e.step, e.value) for e in board.Scalars("entropy")], wanted, rtol=1e-6
    )
    last = board.Histograms("weights/actor/network/head/kernel")[-1]
    kernel = run.policy.actor["network"]["head"]["kernel"]
    assert (last.step, last.histogram_value.num, last.histogram_value.max) == (
        320,
        16,
        kernel.max(),
    )
    assert (
        b"| minibatches | `2` |"
        in board.Tensors("settings/text_summary")[0].tensor_proto.string_val[0]
    )


def test_a_callback_can_stop_a_run_which_is_then_saved(tmp_path):
    class Impatient(oc.Callback):
        ended = None

        def on_metrics(self, run, rows):
            raise KeyboardInterrupt

        def on_end(self, run):
            self.ended = run.steps

    with pytest.raises(oc.Interrupted):
        oc.train(AGENT, ENV, 320, callbacks=[callback := Impatient()], out=tmp_path)
    assert callback.ended == oc.load(tmp_path).steps == 32


def test_a_grid_runs_a_users_constructor_again():
    class Derived(oc.Env):
        observation_space, action_space, max_steps = oc.Box(0, 1, (1,)), oc.Discrete(2), 1

        def __init__(self, size=10.0, secret=1.0):
            self.size, self.wage = size, secret / size

        def reset(self, key):
            return 0, np.zeros(1)

        def step(self, key, state, action):
            return 0, np.zeros(1), self.wage, False

    runs = oc.sweep(AGENT, Derived(), 32, seeds=1, grid={"env.size": [2.0, 4.0]})
    assert [run.metrics["return"][0] for run in runs] == [0.5, 0.25]
    [run] = oc.sweep(AGENT, Derived(secret=3.0), 32, seeds=1, grid={"env.size": [2.0]})
    assert run.metrics["return"][0] == 1.5


def test_an_interrupt_at_the_end_of_a_batch_stops_the_rest():
    class Late(oc.Callback):
        def on_end(self, run):
            raise KeyboardInterrupt

    with pytest.raises(oc.Interrupted) as caught:
        oc.sweep(AGENT, ENV, 32, seeds=3, runs_at_once=1, callbacks=[Late()])
    assert [run.steps for run in caught.value.runs] == [32, 0, 0]


def test_a_logger_follows_its_run_to_another_folder(tmp_path):
    logger = oc.JsonLinesLogger()
    run = oc.train(AGENT, ENV, 128, stop_at=64, out=tmp_path / "a", callbacks=[logger])
    run.resume(out=tmp_path / "b", callbacks=[logger])
    lines = [next((tmp_path / x).glob("*.jsonl")).read_text().splitlines() for x in "ab"]
    assert list(map(len, lines)) == [2, 4]


def test_a_logger_with_nowhere_to_write_is_refused_before_anything_compiles(programs):
    with pytest.raises(oc.InputError, match="nowhere to write"):
        oc.train(AGENT, ENV, 64, callbacks=[oc.CsvLogger()])
    assert not programs


def test_overwriting_a_run_takes_its_best_checkpoint_too(tmp_path):
    oc.train(AGENT, ENV, 64, monitor=oc.Monitor(evaluate_every=32), out=tmp_path)
    assert oc.load(tmp_path / "best").seed == 0
    oc.train(AGENT, ENV, 64, seed=1).save(tmp_path, overwrite=True)
    with pytest.raises(oc.InputError):
        oc.load(tmp_path / "best")


def test_traffic_evaluation_does_not_pool_a_grid(tmp_path, capsys):
    oc.sweep(AGENT, ENV, 32, seeds=1, grid={"clip": [0.1, 0.2]}, out=tmp_path)
    assert main(["traffic", "evaluate", str(tmp_path)]) == 2
    assert "holds a grid of settings" in capsys.readouterr().err


def test_a_state_with_an_empty_array_sweeps_over_two_devices():
    class Hollow(oc.A2C):
        def init_extras(self, key, spec):
            return np.zeros((0, 2), np.float32)

    runs = oc.sweep(Hollow(num_envs=1, rollout_steps=2, hidden=()), ENV, 8, seeds=4)
    assert [(run.steps, run.state.agent.extras.shape) for run in runs] == [(8, (0, 2))] * 4
