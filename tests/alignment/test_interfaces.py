"""Git history, the command line, the skill and the MCP server."""

import asyncio
import importlib.resources
import json
import re
import shlex
import subprocess
import sys
import warnings

import mcp
import pytest

from openclaw_jax import InputError
from openclaw_jax.alignment import AlignmentEngine


def test_preferences_from_git(tmp_path):
    repository = tmp_path / "my repo"
    repository.mkdir()
    engine = AlignmentEngine(tmp_path / "home")

    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *words], cwd=repository, check=True, capture_output=True)

    for _ in range(2):
        with pytest.raises(InputError, match="my repo is not a git repository with commits"):
            engine.analyze(repository)
        git("init")
    for files in (["a b.go", "c|d.go", "größe.go"], ["latest.py", "App.tsx"], ["x_test.go"], []):
        for name in files:
            (repository / name).write_text("x")
        git("add", ".")
        git("commit", "--allow-empty", "-m", "a | b")
    found = engine.analyze(repository)
    assert found["tech_stack"]["primary"] == "go"
    assert found["tech_stack"]["stats"]["go"] == {"count": 4, "percentage": 57.1}
    assert found["file_types"] == {".go": 4, ".py": 1, ".tsx": 1}
    assert found["workflow"] == {
        "test_driven": False,
        "test_ratio": 0.25,
        "automation_level": "balanced",
    }
    assert found["metadata"]["confidence"] == 0.3
    assert engine.analyze(repository, commits=2)["workflow"]["test_ratio"] == 0.5
    for _ in range(5):
        engine.on_task_start({})
        engine.on_task_complete({}, {})
    assert [group for group in engine.report()["groups"] if "go" in group or "python" in group] == [
        "go tasks"
    ]


def test_the_skills_commands_work(align):
    skill = importlib.resources.files("openclaw_jax.alignment").joinpath("SKILL.md").read_text()
    assert re.match(r"---\nname: [a-z-]+\ndescription: .+\n", skill)
    decision = ""
    for line in re.findall(r"^openclaw-jax align (.*)", skill, re.MULTILINE):
        decision = align(*shlex.split(line.replace("ID", decision)))["decision_id"]
    assert align("status")["episodes"] == 1
    assert align("report")["picture"].endswith("report.png")
    assert align("forget", decision) == {"forgotten": decision}


def test_the_engines_commands_do_not_import_jax(tmp_path):
    program = """
import sys
from openclaw_jax.cli.main import main
for words in (["recommend", "{}"], ["complete", '{"errors": 1}'], ["hook"], ["status"], ["reset"]):
    assert main(["align", *words, "--home", sys.argv[1]]) == 0
assert "jax" not in sys.modules
"""
    message = json.dumps({"event": "turn_start", "conversation": "one"})
    subprocess.run([sys.executable, "-c", program, tmp_path], input=message, text=True, check=True)


def test_json_comes_from_standard_input_or_a_file(align, tmp_path):
    context = {"task_type": "T4"}
    advice = align("recommend", stdin=json.dumps(context).encode("utf-16"))
    file = tmp_path / "done.json"
    file.write_text(json.dumps({"context": context, "result": {"duration": 1800}}), "utf-8-sig")
    stats = align("complete", file)
    assert (stats["decision_id"], stats["signals"]["task_time"]) == (advice["decision_id"], 0.5)
    for stdin, message in (
        (b"{", "not valid JSON"),
        (b"[" * 100_000, "limit of 32 levels"),
        (b"[]", "JSON object"),
        (b" " * 2**21, "limit of 1 MB"),
        (b'{"duration": NaN}', "duration should be a finite number"),
        (b"", "needs a result"),
    ):
        assert message in align("complete", stdin=stdin, status=2)["error"]
    assert "needs a rating" in align("feedback", "{}", status=2)["error"]
    feedback = {"decision_id": advice["decision_id"], "rating": 3, "colour": "red"}
    assert align("feedback", json.dumps(feedback))["ignored"] == ["feedback.colour"]
    refused = align("feedback", json.dumps(feedback | {"correction": True}), status=2)
    assert "correction must be an object" in refused["error"]


def test_commands_say_what_they_lack(align, tmp_path):
    assert "no profile 'typo'" in align("reset", "--profile", "typo", status=2)["error"]
    assert "was not found" in align("install", "--openclaw", tmp_path / "absent", status=2)["error"]
    assert "needs 30 tasks" in align("report", "--against", '{"agent": "codex"}', status=2)["error"]


@pytest.mark.filterwarnings("always")
def test_warnings_for_the_user_are_part_of_the_answer(align, monkeypatch):
    complete = AlignmentEngine.on_task_complete

    def complete_with_a_leak(*arguments, **named):
        warnings.warn("unclosed file", ResourceWarning, stacklevel=1)
        return complete(*arguments, **named)

    monkeypatch.setattr(AlignmentEngine, "on_task_complete", complete_with_a_leak)
    done = json.dumps({"context": {"task_type": "T1"}, "result": {"duration": 60}})
    [warning] = align("complete", done)["warnings"]
    assert "No open decision" in warning


def test_the_server_answers_a_real_client_through_errors(tmp_path):
    store = tmp_path / "default" / "alignment.sqlite3"
    store.parent.mkdir()
    store.write_text("not a database" * 100)
    words = ["-m", "openclaw_jax", "align", "serve", "--home", str(tmp_path)]

    async def talk():
        server = mcp.StdioServerParameters(command=sys.executable, args=words)
        async with mcp.Client(server, read_timeout_seconds=60) as client:

            async def call(tool, **arguments):
                answer = await client.call_tool(tool, arguments)
                return answer.content[0].text if answer.is_error else answer.structured_content

            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert set(tools) > {"recommend", "complete", "feedback", "forget", "status", "report"}
            assert {tool.annotations.open_world_hint for tool in tools.values()} == {False}
            assert "alignment.sqlite3 is damaged" in await call("recommend")
            store.unlink()
            advice = await call("recommend", context={"task_type": "T4", "user_mod": "relaxed"})
            assert advice["confirmation_needed"] is True
            assert "context.user_mood?" in advice["warnings"][0]
            assert "dangerous" in (await call("recommend", task_type="T4"))["reasons"][-1]
            decision = {"decision_id": advice["decision_id"]}
            assert "duration" in await call("complete", result=decision | {"duration": -1})
            assert "1 MB" in await call("complete", result=decision | {"log": "x" * 2**20})
            assert "rating" in await call("feedback", **decision, rating=7)
            assert 0 < (await call("complete", result={}, **decision))["reward"] < 1
            assert (await call("feedback", **decision, rating=1))["reward"] < 0.7
            assert (await call("status"))["episodes"] == (await call("report"))["tasks"] == 1
            await call("forget", **decision)
            assert "unknown" in await call("forget", **decision)

            for name in tools:  # no argument is dropped without a word
                extra = {"result": {}} if name == "complete" else {}
                assert "colour" in str(await call(name, colour="red", **extra))
            rejected, rewards = {"user_feedback": {"accepted": False, "rating": 1}}, []
            for given in ({"result": rejected}, {"result": {}, **rejected}):
                advice = await call("recommend", task_type="T3", note="the cart's total")
                done = await call("complete", **given, decision_id=advice["decision_id"])
                rewards.append([done["signals"][x] for x in ("acceptance_rate", "user_rating")])
            assert rewards == [[0, 0], [0, 0]]
            assert len((await call("find_tasks", words="CART"))["tasks"]) == 2
            habit = await call("remember", text="pnpm", technology="TypeScript 5")
            await call("change_preference", preference_id=habit["id"], technology="")
            assert (await call("recommend"))["standing_preferences"][0]["text"] == "pnpm"
            await call("forget", decision_id=habit["id"])
            assert await call("preferences") == {"standing_preferences": []}

    asyncio.run(talk())
