"""The files that alignment reads and writes."""

import hashlib
import io
import json
import sys

import pytest
from alignment_helpers import GOOD, do, store

from openclaw_jax import InputError
from openclaw_jax.alignment import hook
from openclaw_jax.alignment.assistants import commands, installation
from openclaw_jax.cli.main import main
from openclaw_jax.io.guard import LIST


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_as_windows_saves_it(engine, tmp_path, capsys, monkeypatch, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    settings = '[choices]\nsprache = ["größe", "中文"]\n[pin]\nsprache = "中文"\n'
    store(engine).with_name("settings.toml").write_bytes(saved(settings))
    config = {"learned_preferences": {"tech_stack": {"primary": "größe"}}}
    (tmp_path / "config.json").write_bytes(saved(json.dumps(config, indent=1, ensure_ascii=False)))
    engine.import_reference(config=tmp_path / "config.json")
    assert engine.report()["preferences"]["tech_stack"]["primary"] == "größe"
    message = {"event": "turn_start", "conversation": "c", "request": "Größe 🚗 修复"}
    content = saved(json.dumps(message, indent=1, ensure_ascii=False) + "\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert main(["align", "hook", "--home", str(tmp_path)]) == 0
    assert "choose: 中文" in json.loads(capsys.readouterr().out)["advice"]
    assert engine.find_tasks()[0]["note"] == "Größe 🚗 修复"


def test_an_export_replaces_no_file_of_the_users_and_can_be_finished(engine, tmp_path):
    out = tmp_path / "out"
    engine.export_reference(out)
    (out / "env_history.json").unlink()  # as if it had been killed
    do(engine, GOOD)
    engine.export_reference(out)
    assert json.loads((out / "metadata.json").read_text())["episode_count"] == 1
    (out / "env_history.json").unlink()
    (out / "metadata.json").write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match=r"metadata\.json has changed"):
        engine.export_reference(out)
    assert contents(out) == before
    assert engine.export_reference(out, overwrite=True)["kept"] == [f"{out}/metadata.json.1.bak"]
    assert (out / "metadata.json.1.bak").read_text() == "mine"


def test_the_report_replaces_a_releases_picture_and_not_the_users(engine):
    def report():
        return commands.report(engine, learner=None, against=None, picture=None)["picture"]

    picture = report()
    drawn = picture.read_bytes()
    picture.with_name(LIST).unlink()
    do(engine, GOOD)
    assert report().read_bytes() != drawn
    picture.with_name(LIST).unlink()
    picture.write_bytes(b"mine")
    with pytest.raises(InputError, match="not replaced"):
        report()
    assert picture.read_bytes() == b"mine"


def test_a_releases_skill_is_upgraded_and_an_edited_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "_RELEASED_SKILLS", [hashlib.sha256(b"old\n").hexdigest()])
    skill, current = tmp_path / "SKILL.md", hook.PLUGIN.with_name("SKILL.md").read_bytes()
    skill.write_bytes(b"old\r\n")
    for _ in range(2):
        installation.write_skill(skill)
        assert skill.read_bytes() == current
    for edited in (current + b"mine", b"old\nmine"):
        skill.write_bytes(edited)
        with pytest.raises(InputError, match="not replaced"):
            installation.write_skill(skill)
        assert skill.read_bytes() == edited


def test_the_check_names_the_owner_to_set():
    channels = {
        "telegram": {"allowFrom": [123]},
        "discord": {"accounts": {"work": {"allowFrom": ["7", "8"]}}},
        "slack": {"allowFrom": ["U1"]},
        "signal": {"enabled": False},
        "defaults": {},
    }
    telegram, discord = installation.missing_owners(channels, ["slack:U1"])
    assert telegram.endswith("""commands.ownerAllowFrom '["slack:U1", "telegram:123"]'""")
    assert "discord:YOUR_ID" in discord
