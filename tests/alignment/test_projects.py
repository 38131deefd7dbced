"""What belongs to one project stays there, and one preference replaces another."""

import asyncio
import json
import shutil
import subprocess

import pytest
from alignment_helpers import GOOD, SAMPLE, do

from openclaw_jax import InputError
from openclaw_jax.alignment import AlignmentEngine, hook
from openclaw_jax.alignment.assistants.server import make_server
from openclaw_jax.alignment.projects import project_of
from openclaw_jax.cli.main import main


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def projects(tmp_path, engine):
    """Two repositories with the same name. All that is stored for the first mentions elixir."""
    a, b = tmp_path / "a/shop", tmp_path / "b/shop"
    for folder in (a, b):
        (folder / "src").mkdir(parents=True)
        git(folder, "init")
    (a / "main.ex").touch()
    git(a, "add", ".")
    git(a, "commit", "-m", "first")
    engine.analyze(a)
    for _ in range(5):
        name = do(engine, GOOD, {"project": str(a / "src"), "note": "elixir cart"})["decision_id"]
    engine.record_feedback(name, words="more elixir", correction={"agent": "gemini"})
    engine.remember("format elixir", project=str(a))
    return a, b


def send(home, event, folder, conversation="c", **message):
    message |= {"event": event, "conversation": conversation, "folder": folder and str(folder)}
    return hook.Hook(home, "default").answer(message, 0)


def test_every_output_keeps_to_its_project(projects, engine, tmp_path, capsys, monkeypatch):
    server = make_server(lambda: engine)

    def outputs(folder):
        monkeypatch.chdir(folder)
        found = [
            send(tmp_path, "alignment_show", folder),
            send(tmp_path, "turn_start", folder, request="go"),
            send(tmp_path, "alignment_remember", folder, fields={"text": "be kind"}),
            engine.on_task_start({"project": str(folder)}),
        ]
        for tool in ("find_tasks", "preferences", "report", "recommend"):
            found += [
                asyncio.run(server.call_tool(tool, x)) for x in ({}, {"project": str(folder)})
            ]
        for words, shell in ((["--project", "."], ""), ([], "exec")):
            monkeypatch.setenv("OPENCLAW_SHELL", shell)
            for command in ("tasks", "preferences"):
                assert main(["align", command, *words, "--home", str(tmp_path)]) == 0
                found.append(capsys.readouterr().out)
        return ["elixir" in str(x) or "for gemini (" in str(x) for x in found]

    assert set(outputs(projects[0] / "src")) == {True}
    assert set(outputs(projects[1])) == set(outputs(tmp_path)) == {False}
    assert "elixir" not in str(send(tmp_path, "alignment_show", None))
    assert len(engine.find_tasks("elixir")) == 5


def test_another_projects_ids_change_nothing(projects, engine, tmp_path):
    task, habit = engine.find_tasks()[0], engine.standing_preferences()[0]
    for event, fields in (
        ("alignment_forget", {"id": task["decision_id"]}),
        ("alignment_forget", {"id": habit["id"]}),
        ("alignment_remember", {"id": habit["id"], "this_project": False}),
        ("alignment_feedback", {"decision_id": task["decision_id"], "rating": 1}),
    ):
        with pytest.raises(InputError, match=r"another project|No standing preference"):
            send(tmp_path, event, projects[1], fields=fields)
    assert (engine.find_tasks()[0], engine.standing_preferences()) == (task, [habit])


def test_a_result_without_an_id_finds_the_decision_of_its_own_project(engine):
    first, _ = (engine.on_task_start({"project": x})["decision_id"] for x in ("shop", "blog"))
    assert engine.on_task_complete({"project": "shop", "note": "x"}, GOOD)["decision_id"] == first


def test_a_conversation_that_moves_to_another_project_starts_another_task(projects, tmp_path):
    for folder, request in zip(projects, ("Add a zebra", "Add a lion"), strict=True):
        send(tmp_path, "turn_start", folder, request=request)
        send(tmp_path, "turn_end", None, calls=[{"tool": "edit"}])
    assert [x["note"] for x in send(tmp_path, "alignment_show", projects[1])["tasks"]] == [
        "Add a lion"
    ]


def test_links_and_worktrees_lead_to_their_repository(projects, tmp_path, monkeypatch):
    a = projects[0]
    git(a, "worktree", "add", str(tmp_path / "branch"))
    (tmp_path / "link").symlink_to(a)
    for folder in (tmp_path / "branch", tmp_path / "link/src"):
        assert project_of(folder) == str(a.resolve())
        assert "format elixir" in send(tmp_path, "turn_start", folder)["advice"]
    monkeypatch.setenv("HOME", str(a))  # a repository of dotfiles
    assert project_of(a / "src") == str(a.resolve() / "src")


def test_tasks_of_an_unknown_project_are_shown_only_to_the_person(tmp_path):
    shutil.copytree(SAMPLE.with_name("alignment-v2"), tmp_path, dirs_exist_ok=True)
    for folder in (tmp_path / "shop", None):
        shown = send(tmp_path, "alignment_show", folder)
        assert (shown["tasks"], "test order" in str(shown)) == ([], False)
    send(tmp_path, "turn_start", tmp_path / "blog", "one", request="Add a feed")
    send(tmp_path, "turn_end", None, "one", calls=[{"tool": "edit"}])
    with AlignmentEngine(tmp_path) as engine:
        assert [x["note"] for x in engine.find_tasks("the ")] == ["the parser", "the lexer"]


def test_the_third_format_opens(tmp_path):
    shutil.copytree(SAMPLE.with_name("alignment-v3"), tmp_path, dirs_exist_ok=True)
    with AlignmentEngine(tmp_path) as engine:
        notes = {x: [t["note"] for t in engine.in_project(x).find_tasks()] for x in ("shop", "")}
    assert notes == {"shop": ["Add a cart", "set DB_PASSWORD=[secret]"], "": ["the lexer"]}
    ended = {"tool": "exec", "command": "git commit -m x", "exit_code": 0, "session": "slow"}
    assert send(tmp_path, "command_end", None, "one", calls=[ended]) == {}
    assert send(tmp_path, "alignment_show", "shop")["tasks"][0]["completed"]


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("always run the tests first", "Always run the tests first.", "old"),
        ("always run the tests first", "run the tests first", "old"),
        ("use pnpm", "use npm", "new"),
        ("pnpm in this repository", "Use npm instead of pnpm", "new"),
        ("use pnpm, not npm", "switch to yarn", "new"),
        ("use pnpm", "don't use pnpm", "new"),
        ("never squash commits", "always squash commits", "new"),
        ("indent with 2 spaces", "indent with 4 spaces", "new"),
        ("用pnpm", "以后请用 npm", "new"),
        ("用中文回答", "用英文回答", "new"),
        ("use pnpm", "never use npm", "both"),
        ("never use npm", "never use yarn", "both"),
        ("use pnpm for the web app", "use npm for the docs", "both"),
        ("use pnpm", "use pytest", "both"),
        ("use C", "use C++", "both"),
        ("ask before you merge", "ask before you rebase", "both"),
        ("I write the tests", "you write the tests", "both"),
        ("run unit tests", "run only unit tests", "both"),
        ("I prefer pnpm", "use only npm", "new"),
        ("test before you commit", "commit before you test", "both"),
        ("keep port 80 open", "keep port 443 open", "both"),
    ],
)
def test_a_preference_replaces_one_that_it_contradicts(engine, old, new, kept):
    engine.remember(old)
    answer = engine.remember(new)
    expected = {"old": [old], "new": [new], "both": [old, new]}[kept]
    assert [x["text"] for x in engine.standing_preferences()] == expected
    assert [x["text"] for x in answer.get("replaced", [])] == [old] * (kept == "new")


def test_a_projects_preference_overrules_a_general_one_only_there(engine):
    engine.remember("use pnpm", project="shop")
    engine.remember("use npm")
    for project, text in (("shop", "use pnpm"), ("blog", "use npm")):
        [habit] = engine.on_task_start({"project": project})["standing_preferences"]
        assert habit["text"] == text
    assert "replaced" not in json.dumps(engine.standing_preferences())


def test_a_folder_is_the_same_scope_with_a_final_slash(engine, tmp_path):
    engine.remember("use pnpm", project=f"{tmp_path}/")
    engine.remember("use npm", project=str(tmp_path))
    assert [x["text"] for x in engine.standing_preferences()] == ["use npm"]
