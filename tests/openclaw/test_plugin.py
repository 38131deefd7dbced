"""The plugin in the real OpenClaw. `make test-openclaw` installs that, and runs these."""

import contextlib
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import TOKEN, Model, OpenClaw, wait_for

from openclaw_jax.alignment import AlignmentEngine

MARK = "[Workflow alignment]"
STYLES = {"brief": "Keep your answers brief", "detailed": "Explain in detail"}
STYLES["interactive"] = "Talk the options through"


def write(name):
    return "write", {"path": name, "content": "x"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with Model() as model:
        openclaw = OpenClaw(tmp_path_factory.mktemp("with space"), model)
        assert "agent_end" in openclaw.align("install")["hooks"]
        openclaw.configure(timeoutMs=14_000)  # for a busy machine
        yield openclaw
        model.shutdown()
        shutil.rmtree(openclaw.home, ignore_errors=True)  # which ends the engine's process


@pytest.fixture
def openclaw(installed):
    settings = installed.config.read_text()
    shutil.rmtree(installed.home, ignore_errors=True)
    yield installed
    installed.config.write_text(settings)


def test_advice_approvals_and_corrections_through_the_gateway_and_a_restart(openclaw):
    subprocess.run(["git", "init", "-q"], cwd=openclaw.workspace, check=True)
    (openclaw.workspace / "Cargo.toml").touch()
    git = "git -c user.name=Test -c user.email=test@example.invalid"
    commit = "exec", {"command": f"git add a.rs && {git} commit -m cart"}
    engine = AlignmentEngine(openclaw.home)
    with openclaw.gateway():
        prompt, asked = openclaw.chat(
            "Add a cart", write("a.rs"), write("b.rs"), decision="allow-once"
        )
        assert MARK in prompt
        assert len(asked) == 1
        assert (openclaw.workspace / "b.rs").exists()
        assert openclaw.chat("Commit it", commit)[1] == []  # the task is still the approved one
        wait_for(lambda: engine.get_training_progress()["episodes"] == 1, 60)
        [task] = engine.find_tasks()
        assert (task["note"], task["tech_stack"], task["rating"]) == ("Add a cart", ["rust"], None)

        wanted = "detailed" if task["options"]["communication_style"] == "brief" else "brief"
        feedback = {"words": "not like that", "correction": {"communication_style": wanted}}
        habit = {"text": "always run the tests first", "this_project": True}
        openclaw.chat(
            "Not like that", ("alignment_feedback", feedback), ("alignment_remember", habit)
        )
        assert engine.find_tasks("like that")[0]["decision_id"] == task["decision_id"]
    with openclaw.gateway():
        prompt, asked = openclaw.chat("Add a login", write("c.rs"), decision="deny")
    assert STYLES[wanted] in prompt
    assert '"always run the tests first"' in prompt
    assert len(asked) == 1
    assert not (openclaw.workspace / "c.rs").exists()


def test_a_run_that_nobody_watches_gets_the_advice_and_cannot_approve(openclaw):
    prompt = openclaw.turn("Add a search", write("d.rs"))
    assert (MARK in prompt, "alignment_feedback" in prompt) == (True, True)
    assert "approval" in openclaw.tool_results()[0]
    assert not (openclaw.workspace / "d.rs").exists()


@pytest.mark.parametrize("fault", ["slow", "missing", "damaged"])
def test_the_turn_goes_on_without_the_engine(openclaw, fault):
    if fault == "slow":
        openclaw.configure(
            command=[sys.executable, "-c", "import time; time.sleep(900)"], timeoutMs=500
        )
    elif fault == "missing":
        openclaw.configure(command=[str(openclaw.folder / "gone")])
    else:
        (openclaw.home / "default").mkdir(parents=True)
        (openclaw.home / "default" / "alignment.sqlite3").write_text("not a database" * 100)
        assert "is damaged" in openclaw.align("install", "--check", status=2)["error"]
    assert MARK not in openclaw.turn("Add a list", write(f"{fault}.rs"))
    assert (openclaw.workspace / f"{fault}.rs").exists()


def test_the_server_and_its_skill_can_be_set_up_instead(openclaw):
    answer = openclaw.align("install", "--mcp")
    assert "alignment__recommend" in answer["tools"]
    assert str(openclaw.home) in answer["server"]["args"]
    skill = json.loads(openclaw.run("openclaw", "skills", "info", "workflow-alignment", "--json"))
    assert skill["eligible"]
    Path(skill["filePath"]).write_text("mine")
    assert "not replaced" in openclaw.align("install", "--mcp", status=2)["error"]
    assert Path(skill["filePath"]).read_text() == "mine"


class TestInOneGateway:
    """Several agents, projects and people."""

    @pytest.fixture(scope="class")
    @classmethod
    def running(cls, installed):
        before = installed.config.read_text()
        settings = json.loads(before)
        for name in ("usual", "web", "api"):
            (installed.folder / name / ".git").mkdir(parents=True)
        settings["agents"]["defaults"]["cwd"] = "~/usual"
        settings["agents"]["ownership"] = "explicit"
        settings["agents"]["entries"] = {
            "main": {},
            "coder": {"cwd": str(installed.folder / "web")},
            "bare": {"tools": {"deny": ["alignment_*"]}},
        }
        peers = {name: {"token": f"{name}-{TOKEN}"} for name in ("owner", "guest")}
        settings["channels"] = {"a2a": {"enabled": True, "peers": peers}}
        settings["bindings"] = [{"agentId": "main", "match": {"channel": "a2a"}}]
        settings["plugins"]["allow"].append("a2a")
        settings["tools"]["exec"] = {"notifyOnExit": False}  # its turns would take the script
        installed.config.write_text(json.dumps(settings))
        installed.steps = installed.align("install", "--check")["owner"]
        settings["commands"] = {"ownerAllowFrom": ["a2a:owner"]}
        installed.config.write_text(json.dumps(settings))
        with installed.gateway():
            yield installed
        installed.config.write_text(before)

    @pytest.fixture
    def engine(self, running):
        with AlignmentEngine(running.home) as engine:
            engine.reset()
            (running.home / "default/settings.toml").write_text("pin.confirmation_needed = false")
            yield engine

    def test_the_project_is_the_working_folder_and_keeps_what_is_its_own(self, running, engine):
        habit = "alignment_remember", {"text": "pnpm here", "this_project": True}
        running.chat("Set DB_PASSWORD=hunter2", write("a.ts"), habit, session="agent:coder:main")
        assert (running.folder / "web/a.ts").exists()
        for session, options in (
            ("agent:main:usual", {}),
            ("agent:coder:api", {"cwd": str(running.folder / "api")}),
        ):
            running.chat("Look", ("alignment_show", {}), session=session, **options)
            assert "standing_preferences" in running.tool_results()[-1]
            assert not re.search("pnpm here|DB_PASSWORD", json.dumps(running.model.requests))
        assert "pnpm here" in running.chat("Go on", session="agent:coder:other")[0]
        tasks = engine.find_tasks()[::-1]
        assert [Path(task["project"]).name for task in tasks] == ["web", "usual", "api", "web"]
        assert tasks[0]["note"] == "Set DB_PASSWORD=[secret]"

    @pytest.mark.parametrize(("polled", "code"), [(True, 1), (False, 0)])
    def test_a_slow_command_is_observed(self, running, engine, polled, code):
        def poll(answer):
            session = re.search(r"still running \(session ([\w-]+)", answer)[1]
            return {"action": "poll", "sessionId": session, "timeout": 20_000}

        def result():
            path = running.home / "default/alignment.sqlite3"
            with contextlib.closing(sqlite3.connect(path)) as store:
                [(state,)] = store.execute("SELECT state FROM conversations WHERE open")
            return json.loads(state)["result"]

        tests = running.folder / "usual/pytest"
        tests.write_text(f"#!/bin/sh\nsleep 4\nexit {code}\n")
        tests.chmod(0o755)
        script = [("exec", {"command": "./pytest", "yieldMs": 100}), ("process", poll)]
        running.chat("Test it", *script[: 1 + polled], session=f"agent:main:slow{code}")
        assert "still running" in running.tool_results()[0]
        wait_for(lambda: "tests_passed" in result(), 40)
        assert result()["tests_passed"] is (code == 0)

    def test_a_patchs_approval_names_its_files(self, running, engine):
        (running.home / "default/settings.toml").unlink()
        patch = "*** Begin Patch\n*** Add File: cart.py\n+x\n*** End Patch"
        _, [asked] = running.chat(
            "Patch", ("apply_patch", {"input": patch}), session="agent:main:p"
        )
        assert asked.endswith("cart.py")

    def test_plain_words_are_understood_and_danger_is_asked_about(self, running, engine):
        session, notes = {"session": "agent:main:danger"}, running.folder / "usual/notes.txt"
        assert running.chat("Add notes", write("notes.txt"), **session)[1] == []
        prompt, [asked] = running.chat("太啰嗦了", ("exec", {"command": "rm notes.txt"}), **session)
        assert (STYLES["brief"] in prompt, "deletes files" in asked) == (True, True)
        assert notes.exists()

    def test_only_the_owner_gets_advice_and_is_recorded(self, running, engine):
        engine.remember("tests first")
        assert "commands.ownerAllowFrom '[\"a2a:YOUR_ID\"]'" in running.steps[0]
        shared = {"session": "agent:main:shared"}
        for prompt in (
            running.chat("Add a cart", write("a.py"), **shared)[0],
            running.write_as("owner", "Add a login", write("b.py")),
        ):
            assert ("tests first" in prompt, "alignment_feedback" in prompt) == (True, True)
        for send in (
            lambda: running.chat("Add an advert", write("c.py"), guest=True, **shared),
            lambda: running.write_as("guest", "Add a banner", write("d.py")),
        ):
            send()
            assert not re.search("tests first|alignment_", json.dumps(running.model.requests))
        assert [task["note"] for task in engine.find_tasks()] == ["Add a login", "Add a cart"]

    def test_the_advice_names_no_absent_tool(self, running, engine):
        prompt, _ = running.chat("Add a cart", session="agent:bare:main")
        assert (MARK in prompt, "alignment_" in prompt) == (True, False)
        assert MARK not in running.chat("Add an advert", session="agent:bare:main", guest=True)[0]
        assert [task["note"] for task in engine.find_tasks()] == ["Add a cart"]

    def test_a_task_and_its_redo_are_named_and_judged(self, running, engine):
        def say(*turn):
            return running.chat(*turn, session="agent:main:redo")[0]

        say("What does partial do?")
        say("Add a retry", write("a.py"))
        shown = say("That is wrong", ("alignment_feedback", {"accepted": False}), write("a.py"))
        say("Five stars", ("alignment_feedback", {"rating": 5}))
        redo, first = (task for task in engine.find_tasks() if task["completed"])
        assert (first["note"], redo["note"], redo["rating"]) == ("Add a retry", "That is wrong", 5)
        assert STYLES[redo["options"]["communication_style"]] in shown
