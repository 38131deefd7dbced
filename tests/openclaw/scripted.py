"""The real OpenClaw with a state of its own, and a scripted model on loopback."""

import contextlib
import http.server
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

APPROVER, TOKEN = Path(__file__).with_name("approver.mjs"), "only-for-this-test"


class Model(http.server.ThreadingHTTPServer):
    """Speaks OpenAI's chat completions. It makes the tool calls in `script`, and then answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests = [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        delta, reason = {"content": "Done."}, "stop"
        if request.get("tools"):  # and not a request for a title or the like
            self.server.requests.append(request)
            if self.server.script:
                name, arguments = self.server.script.pop(0)
                if callable(arguments):  # of the last tool's answer
                    answers = [x for x in request["messages"] if x["role"] == "tool"]
                    arguments = arguments(text_of(answers[-1]))
                function = {"name": name, "arguments": json.dumps(arguments)}
                call = {"index": 0, "id": f"call{time.time_ns()}", "type": "function"}
                delta, reason = {"tool_calls": [call | {"function": function}]}, "tool_calls"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for choice in ({"delta": delta}, {"delta": {}, "finish_reason": reason}):
            chunk = {"id": "reply", "object": "chat.completion.chunk", "choices": [choice]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *arguments):
        pass


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(x.get("text", "") for x in content)


class OpenClaw:
    def __init__(self, folder, model):
        self.folder, self.model, self.workspace = folder, model, folder / "work" / "shop"
        self.home, self.config = folder / "alignment", folder / "state" / "openclaw.json"
        self.workspace.mkdir(parents=True)
        self.config.parent.mkdir()
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "HOME": str(folder),
            "OPENCLAW_STATE_DIR": str(self.config.parent),
            "OPENCLAW_CONFIG_PATH": str(self.config),
            "OPENCLAW_DISABLE_BONJOUR": "1",
            "OPENCLAW_NO_AUTO_UPDATE": "1",
            "DO_NOT_TRACK": "1",
            "HF_HUB_OFFLINE": "1",  # set phrases suffice here
        }
        provider = {
            "baseUrl": f"http://127.0.0.1:{model.server_port}/v1",
            "apiKey": "none",
            "api": "openai-completions",
            "models": [{"id": "model", "name": "Scripted", "contextWindow": 200_000}],
        }
        defaults = {
            "model": {"primary": "scripted/model"},
            "workspace": str(self.workspace),
            "skipBootstrap": True,
            "heartbeat": {"every": "0m"},
        }
        settings = {
            "models": {
                "mode": "replace",
                "providers": {"scripted": provider},
                "catalogRefresh": {"enabled": False},
            },
            "agents": {"defaults": defaults},
            "gateway": {
                "mode": "local",
                "bind": "loopback",
                "port": self.port,
                "auth": {"mode": "token", "token": TOKEN},
            },
            "tools": {"profile": "coding"},
            "discovery": {"mdns": {"mode": "off"}},
            "update": {"checkOnStart": False},
            "logging": {"file": str(folder / "openclaw.log")},
            "plugins": {"allow": ["workflow-alignment"], "slots": {"memory": "none"}},
        }
        self.config.write_text(json.dumps(settings))

    def start(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(words, env=self.env, cwd=self.folder, text=True, **options)

    def run(self, *words, status=0):
        process = self.start(*words)
        output, errors = process.communicate(timeout=600)
        assert process.returncode == status, output + errors
        return output

    def align(self, *words, status=0):
        command = sys.executable, "-m", "openclaw_jax", "align", *words, "--home", str(self.home)
        return json.loads(self.run(*command, status=status))

    def configure(self, **changes):
        settings = json.loads(self.config.read_text())
        settings["plugins"]["entries"]["workflow-alignment"]["config"].update(changes)
        self.config.write_text(json.dumps(settings))

    def turn(self, message, *script):
        """One turn in a new process, which nobody watches. Gives what the model read."""
        self.model.script[:], self.model.requests[:] = script, []
        session = f"run-{time.time_ns()}"
        self.run("openclaw", "agent", "--local", "--session-id", session, "--message", message)
        return self._prompt(message)

    def chat(self, message, *script, decision="deny", session="agent:main:main", **options):
        """One turn through the gateway. Gives what the model read, and the approvals asked for."""
        self.model.script[:], self.model.requests[:] = script, []
        package = str(Path(shutil.which("openclaw")).resolve())
        place = package, f"ws://127.0.0.1:{self.port}", TOKEN, session
        options = json.dumps(options | {"decision": decision})
        output = self.run("node", str(APPROVER), *place, message, options)
        return self._prompt(message), [x for x in output.splitlines() if x.startswith("asked: ")]

    def write_as(self, sender, message, *script):
        """One turn through the channel a2a, which needs no outside service."""
        self.model.script[:], self.model.requests[:] = script, []
        sent = {"messageId": str(time.time_ns()), "role": "ROLE_USER", "parts": [{"text": message}]}
        body = {"jsonrpc": "2.0", "id": "1", "method": "SendMessage", "params": {"message": sent}}
        headers = {"Authorization": f"Bearer {sender}-{TOKEN}", "Content-Type": "application/json"}
        address = f"http://127.0.0.1:{self.port}/a2a/v1"
        request = urllib.request.Request(address, json.dumps(body).encode(), headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=120) as answer:
            assert b"TASK_STATE_COMPLETED" in answer.read()
        return self._prompt(message)

    def _prompt(self, message):
        texts = [text_of(x) for x in self.model.requests[0]["messages"] if x["role"] == "user"]
        return next(text for text in reversed(texts) if message in text)

    def tool_results(self):
        return [text_of(x) for x in self.model.requests[-1]["messages"] if x["role"] == "tool"]

    @contextlib.contextmanager
    def gateway(self):
        log = self.folder / "gateway.log"
        with log.open("w") as file:
            words = "openclaw", "gateway", "run", "--bind", "loopback", "--port", str(self.port)
            process = self.start(*words, stdout=file, stderr=file, start_new_session=True)
        try:
            wait_for(lambda: "[gateway] ready" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait(120)


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return found
