"""Tool calls of Claude CLI and Codex, which need accounts. The events follow OpenClaw's source."""

import json
import subprocess

import pytest

from openclaw_jax.alignment.assistants.observations import ToolCall, is_work, with_calls
from openclaw_jax.alignment.hook import PLUGIN

PROGRAM = """
const { observed, isChanging, targetOf } = await import(process.argv[1]);
const event = JSON.parse(process.argv[2]);
console.log(JSON.stringify([observed(event), isChanging(event), targetOf(event)]));
"""
PASSED, FAILED = {"tests_passed": True}, {"tests_passed": False}
CREATED, PATCH = {"test_files_created": True}, "*** Begin Patch\n*** Add File: tests/a.py\n+x"
LONG_COMMIT = f"git commit -m '{'🚗' * 900}'"


def claude(tool, params, **more):
    return {"toolName": tool, "params": params, "durationMs": 5, **more}


def codex(tool, params, result):
    return {"toolName": tool, "params": params, "result": result}


@pytest.mark.parametrize(
    ("event", "seen", "target"),
    [
        (claude("exec", {"command": "pytest"}, result="3 passed"), PASSED, "pytest"),
        (claude("exec", {"command": "pytest"}, error="Exit code 1\n1 failed"), FAILED, "pytest"),
        (claude("exec", {"command": "pytest", "run_in_background": True}), {}, "pytest"),
        (
            claude("exec", {"command": LONG_COMMIT}, result=[{"text": "[main 1a2b3c4] x"}]),
            {"committed": True},
            LONG_COMMIT,
        ),
        (claude("write", {"file_path": "C:\\shop\\tests\\a.py"}), CREATED, "C:\\shop\\tests\\a.py"),
        (claude("multi_edit", {"file_path": "a.py"}), {}, "a.py"),
        (claude("notebook_edit", {"notebook_path": "a.ipynb"}), {}, "a.ipynb"),
        # Codex's hook gives only the output, from which success cannot be told.
        (codex("exec", {"command": "pytest"}, "1 failed"), {}, "pytest"),
        (codex("exec", {"cmd": ["pytest"]}, "Exit code: 1\nOutput:\nx"), FAILED, "pytest"),
        (codex("apply_patch", {"command": PATCH}, "Done"), CREATED, "tests/a.py"),
        (
            codex("bash", {"command": "sh -lc 'go test'"}, {"status": "completed", "exitCode": 0}),
            PASSED,
            "sh -lc 'go test'",
        ),
        (
            codex("apply_patch", {"changes": [{"path": "a_test.go", "kind": {"type": "add"}}]}, {}),
            CREATED,
            "a_test.go",
        ),
    ],
)
def test_another_runtimes_work_is_observed(event, seen, target):
    module = (PLUGIN / "calls.js").as_uri()
    command = ["node", "--input-type=module", "-e", PROGRAM, module, json.dumps(event)]
    given, *approval = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    call = ToolCall.parse(given, "call")
    assert (is_work(call), with_calls({}, [call]), approval) == (True, seen, [True, target])
