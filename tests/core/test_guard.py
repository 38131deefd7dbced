"""Nothing replaces a file that it did not write, or that was edited since."""

import random
import shutil
import zlib
from pathlib import Path

import pytest
from probes import small_ppo

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.core.compilation_cache import remove_damaged_entries
from openclaw_jax.io import guard
from openclaw_jax.storage import run_folder

SAMPLES = Path(__file__).parent.parent / "samples"
ENV = oc.make_env("CartPole-v1", max_steps=20)
SMALL = "CartPole-v1 --steps 64 --episodes 2"
PPO = f"ppo {SMALL} --preset none --num-envs 4 --rollout-steps 8 --hidden 8"


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("seed", range(5))
def test_in_any_history_only_our_own_content_is_replaced(seed, tmp_path):
    draw, owners = random.Random(seed), {}
    for turn in range(300):
        path, content = tmp_path / draw.choice("abc"), f"{turn:03}".encode()
        action = draw.choice(["write"] * 8 + ["append"] * 8 + ["edit", "delete", "remove"])
        before, owner = path.exists() and path.read_bytes(), owners.get(path)
        if action == "write" and owner == "user":
            with pytest.raises(oc.InputError, match="so it is not replaced"):
                guard.write_file(path, content)
            assert path.read_bytes() == before
        elif action == "write":
            guard.write_file(path, content)
            owners[path] = "library"
            assert path.read_bytes() == content
        elif action == "append" and owner:
            guard.append_to_file(path, content)
            assert path.read_bytes() == before + content
        elif action == "edit":
            path.write_bytes(content)
            owners[path] = "user"
        elif action == "delete" and owners.pop(path, None):
            path.unlink()
        elif action == "remove" and owner:
            guard.remove_file(path)
            assert path.exists() == (owner == "user")
            owners[path] = owner if path.exists() else None
    assert len((tmp_path / guard.LIST).read_bytes().splitlines()) <= 3 * 32 + 1


def test_the_stored_list_is_read_even_with_a_line_cut_short(tmp_path):
    folder = shutil.copytree(SAMPLES / "written-v1", tmp_path / "folder")
    with open(folder / guard.LIST, "ab") as file:
        file.write(b'\n{"format_version": 1, "na')
    for content in (b"first", b"second"):
        guard.write_file(folder / "scores.csv", content)
    assert (folder / "scores.csv").read_bytes() == b"second"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard") / "run"
    assert main(f"train {PPO} --log csv jsonl --out {folder}".split()) == 0
    return folder


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"train {PPO} --out OUT", "metrics.csv"),
        (f"train {PPO} --out OUT", "learning_curve.png"),
        (f"train {PPO} --out OUT", "checkpoint.safetensors"),
        (f"train {PPO} --log csv --out OUT", "log.csv"),
        (f"train {PPO} --log jsonl --seeds 2 --out OUT", "seed-1/log.jsonl"),
        (f"tune {PPO} --space gamma=0.5:0.9 --out OUT", "best.toml"),
        (f"tune {PPO} --space gamma=0.5:0.9 --out OUT", "tuning.png"),
        ("compare ppo --env CartPole-v1 --out OUT", "scores.csv"),
        ("compare ppo --env CartPole-v1 --out OUT", "table.tex"),
        ("compare ppo --env CartPole-v1 --out OUT", "comparison.png"),
        ("baseline ppo CartPole-v1 --rerun --out OUT", "baseline.png"),
        ("plot RUN --out OUT/photo.png", "photo.png"),
        ("report RUN --out OUT/index.html", "index.html"),
        ("replay RUN --out OUT/cat.gif", "cat.gif"),
        ("export RUN --out OUT/model.onnx", "model.onnx"),
    ],
)
def test_a_command_refuses_before_any_work(command, name, trained, tmp_path, compilations, capsys):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("a year of work")
    before = files_in(tmp_path)
    assert main(command.replace("OUT", str(tmp_path)).replace("RUN", str(trained)).split()) == 2
    assert str(tmp_path) in capsys.readouterr().err
    assert files_in(tmp_path) == before
    assert not [event for event in compilations if "backend_compile" in event]


@pytest.mark.parametrize(
    "name", ["metrics.csv", "run.json", "learning_curve.png", "log.csv", "log.jsonl"]
)
def test_resuming_keeps_a_file_that_was_edited(name, trained, tmp_path, capsys):
    folder = shutil.copytree(trained, tmp_path / "run")
    with open(folder / name, "ab") as file:
        file.write(b"my note")
    before = files_in(folder)
    assert main(f"train --resume {folder} --steps 128 --log csv jsonl".split()) == 2
    assert f"{name} has changed since" in capsys.readouterr().err
    assert files_in(folder) == before


def test_a_run_without_a_list_resumes_with_its_own_logs_but_keeps_another(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    (folder / guard.LIST).unlink()
    (folder / "log.csv").write_text("day,mood\n")
    resume = f"train --resume {folder} --steps 128 --episodes 2 --log"
    assert main([*resume.split(), "csv"]) == 2
    assert main([*resume.split(), "jsonl"]) == 0
    assert (oc.load(folder).steps, (folder / "log.csv").read_text()) == (128, "day,mood\n")


def test_an_edit_during_training_costs_neither_the_file_nor_the_runs(tmp_path):
    class Edit(oc.Callback):
        def on_start(self, run, folder):
            (tmp_path / "seed-0/metrics.csv").write_text("mine")

    with pytest.raises(oc.InputError, match=r"metrics\.csv has changed since"):
        oc.sweep(small_ppo(), ENV, 64, seeds=2, out=tmp_path, callbacks=[Edit()])
    assert (tmp_path / "seed-0/metrics.csv").read_text() == "mine"
    assert [oc.load(tmp_path / f"seed-{seed}").steps for seed in (0, 1)] == [64, 64]


def test_another_run_in_a_folder_called_best_survives(tmp_path):
    first, other = (oc.train(small_ppo(), ENV, 32, seed=seed) for seed in (0, 1))
    first.save(tmp_path)
    other.save(tmp_path / "best")
    first.resume(64, out=tmp_path)
    watched = oc.train(small_ppo(), ENV, 64, monitor=oc.Monitor(evaluate_every=32, episodes=2))
    with pytest.raises(oc.InputError, match="holds another run"):
        watched.save(tmp_path, overwrite=True)
    assert oc.load(tmp_path / "best").run_id == other.run_id


def test_the_compilation_cache_heals(tmp_path):
    whole = zlib.compress(random.Random(0).randbytes(5000))
    entries = {"whole": whole, "cut": whole[:1000], "empty": b"", "zeros": bytes(100)}
    for name, content in entries.items():
        (tmp_path / f"jit_{name}-{'a' * 64}-cache").write_bytes(content)
    (tmp_path / "my-cache").write_text("not JAX's")
    remove_damaged_entries(tmp_path)
    assert sorted(path.name[:9] for path in tmp_path.glob("*-cache")) == ["jit_whole", "my-cache"]


def test_a_link_is_kept_even_if_its_file_is_missing(tmp_path):
    (link := tmp_path / "current.onnx").symlink_to("elsewhere.onnx")
    with pytest.raises(oc.InputError, match="so it is not replaced"):
        guard.write_file(link, b"policy")
    assert link.is_symlink()


def test_a_save_reads_the_list_once_and_then_once_for_each_copy(trained, tmp_path, monkeypatch):
    folder, reads, listed = shutil.copytree(trained, tmp_path / "run"), [], guard._listed
    record, tensors = run_folder.open_folder(folder)
    monkeypatch.setattr(guard, "_listed", lambda folder: reads.append(folder) or listed(folder))
    run_folder.write(folder, record | {"seconds": 1.5}, tensors, "steps\n")
    assert (len(reads), (folder / "metrics.csv").read_text()) == (3, "steps\n")
