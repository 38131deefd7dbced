"""Setting up OpenClaw: the plugin, or the MCP server in its place."""

import json
import shutil
import subprocess
import sys
import time
from typing import Any

from openclaw_jax.alignment.assistants.hook import PLUGIN
from openclaw_jax.alignment.engine import AlignmentEngine
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.io.files import PathLike, write_atomically

NAME = "workflow-alignment"
_HOOKS = {"before_prompt_build", "before_tool_call", "after_tool_call", "agent_end", "session_end"}
_TIMEOUT_SECONDS = 300  # for one of OpenClaw's commands


def install(home: PathLike | None, profile: str, openclaw: str, *, mcp: bool) -> dict[str, Any]:
    """Set up the plugin for a profile or, with `mcp`, the server. `openclaw` is the command."""
    # Report a damaged store or bad settings before anything in OpenClaw changes.
    AlignmentEngine(home, profile=profile).close()
    if mcp:
        require("mcp", "mcp")
        return install_server(Profile(home, profile), openclaw)
    return install_plugin(Profile(home, profile), openclaw)


def engine_command(profile: Profile, command: str) -> list[str]:
    """The command line by which OpenClaw calls the engine.

    All paths are absolute, since OpenClaw has another PATH and drops XDG_DATA_HOME.
    """
    place = ["--home", str(profile.home), "--profile", profile.name]
    # -P keeps the folder that OpenClaw works in off Python's import path.
    return [sys.executable, "-P", "-m", "openclaw_jax", "align", command, *place]


def install_plugin(profile: Profile, openclaw: str) -> dict[str, Any]:
    """Install and enable the plugin for this profile, and check it. Repeating this is safe.

    The plugin is linked instead of copied, so that it always matches the installed package.
    """
    _run(openclaw, "plugins", "install", "--link", str(PLUGIN), "--force", "--accept-capabilities")
    entry = f"plugins.entries.{NAME}"
    changes = {
        f"{entry}.enabled": True,
        f"{entry}.hooks.allowConversationAccess": True,
        f"{entry}.config.command": engine_command(profile, "hook"),
    }
    batch = [{"path": path, "value": value} for path, value in changes.items()]
    _run(openclaw, "config", "set", "--batch-json", json.dumps(batch))
    return check_plugin(openclaw) | {"next": "Restart OpenClaw's gateway, if one is running."}


def check_plugin(openclaw: str) -> dict[str, Any]:
    """Have OpenClaw load the plugin, and call the engine as the plugin is set up to."""
    again = "Run `openclaw-jax align install`."
    found = json.loads(_run(openclaw, "plugins", "inspect", NAME, "--runtime", "--json"))
    hooks = {hook["name"] for hook in found["typedHooks"]}
    if found["plugin"]["status"] != "loaded" or not hooks >= _HOOKS:
        raise InputError(
            f"In OpenClaw, the plugin is {found['plugin']['status']}, and lacks the hooks "
            f"{sorted(_HOOKS - hooks)}. {again}"
        )
    setting = f"plugins.entries.{NAME}.config.command"
    command, began = (
        json.loads(_run(openclaw, "config", "get", setting, "--json")),
        time.monotonic(),
    )
    _run(*command, message=json.dumps({"event": "conversation_end", "conversation": "check"}))
    seconds = round(time.monotonic() - began, 2)
    return {"plugin": NAME, "hooks": sorted(hooks), "command": command, "engine_seconds": seconds}


def install_server(profile: Profile, openclaw: str) -> dict[str, Any]:
    """Register the MCP server and the skill that tells the model to call it, and probe it."""
    program, *arguments = engine_command(profile, "serve")
    server = {"command": program, "args": arguments, "connectionTimeoutMs": 30_000}
    _run(openclaw, "mcp", "set", "alignment", json.dumps(server))
    skill = profile.home / ".skill" / NAME / "SKILL.md"
    write_atomically(skill, PLUGIN.with_name("SKILL.md").read_bytes())
    _run(openclaw, "skills", "install", str(skill.parent), "--global", "--force")
    probe = json.loads(_run(openclaw, "mcp", "probe", "alignment", "--json"))
    if not probe.get("tools"):
        raise InputError(f"OpenClaw cannot start the server: {probe.get('diagnostics')}")
    return {"server": server, "tools": probe["tools"]}


def _run(program: str, *arguments: str, message: str = "") -> str:
    if (path := shutil.which(program)) is None:
        raise InputError(
            f"The command {program} was not found. OpenClaw needs Node 24.16 or newer, and "
            "`npm install -g openclaw@2026.9.6`. If it is elsewhere, name it with --openclaw."
        )
    words = " ".join([program, *arguments[:2]])
    try:
        done = subprocess.run(
            [path, *arguments],
            input=message,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"`{words}` gave no answer within {_TIMEOUT_SECONDS} s. Try again."
        ) from None
    if done.returncode:
        raise InputError(f"`{words}` failed: {(done.stderr + done.stdout).strip()[-1000:]}")
    return done.stdout
