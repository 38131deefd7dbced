import io
import json
import sys

import pytest
from alignment_helpers import Chat

from openclaw_jax.alignment import AlignmentEngine
from openclaw_jax.alignment.assistants import resident
from openclaw_jax.alignment.words import understanding
from openclaw_jax.cli.main import main


@pytest.fixture(autouse=True)
def _on_their_own(request, tmp_path, monkeypatch):
    """No test reads a real assistant's files. Only slow ones load a model or start a process."""
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    for name in ("CLAUDECODE", "CLAUDE_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(understanding, "has_embeddings", lambda: False)
        monkeypatch.setattr(resident, "_start", lambda folder: None)
    yield
    for path in tmp_path.rglob(resident.SOCKET):
        path.unlink()


@pytest.fixture
def engine(tmp_path):
    with AlignmentEngine(tmp_path, 0) as engine:
        yield engine


@pytest.fixture
def chat(tmp_path):
    chat = Chat(tmp_path)
    with chat.engine:
        yield chat


@pytest.fixture
def align(tmp_path, capsys, monkeypatch):
    def run(*words, stdin=b"", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        assert main(["align", *map(str, words), "--home", str(tmp_path)]) == status
        return json.loads(capsys.readouterr().out)

    return run
