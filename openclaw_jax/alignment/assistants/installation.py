"""Setting up OpenClaw: the plugin, or the MCP server in its place."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from openclaw_jax.alignment.engine import AlignmentEngine
from openclaw_jax.alignment.hook import PLUGIN
from openclaw_jax.alignment.store.location import engine_command
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.words.understanding import Listener
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import write_file

NAME = "workflow-alignment"
_HOOKS = {"before_prompt_build", "before_tool_call", "after_tool_call", "agent_end", "session_end"}
_TIMEOUT_SECONDS = 300  # for one of OpenClaw's commands
# SHA-256 of the skills of 0.1.0 and 0.2.0, which kept no list of the files that they wrote.
_RELEASED_SKILLS = (
    "665d5712634e731dd99496746e651ea4602128fc33c1786c70489f8827d7719f",
    "5394edbf5ccacfe00e15e422b312bf62f0fc5d4929499a56dcc3b1064daf6786",
)


def install(home: PathLike | None, profile: str, openclaw: str, *, mcp: bool) -> dict[str, Any]:
    """Set up the plugin for a profile or, with `mcp`, the server. `openclaw` is the command."""
    if mcp:
        require("mcp", "mcp")
    ready = prepared(home, profile)
    return ready | (install_server if mcp else install_plugin)(Profile(home, profile), openclaw)


def prepared(home: PathLike | None, profile: str) -> dict[str, Any]:
    """Fetch the model for words, and report a damaged store or bad settings, before any change."""
    AlignmentEngine(home, profile=profile).close()
    if Listener(Profile(home, profile).rules().settings.embeddings).load(download=True):
        return {"words": "Corrections are understood by their meaning."}
    return {"words": "Only set phrases are understood. The extra `embeddings` adds their meaning."}


def install_plugin(profile: Profile, openclaw: str) -> dict[str, Any]:
    """Install and enable the plugin for this profile, and check it. Repeating this is safe.

    The plugin is linked instead of copied, so that it always matches the installed package.
    """
    _run(openclaw, "plugins", "install", "--link", str(PLUGIN), "--force", "--accept-capabilities")
    entry = f"plugins.entries.{NAME}"
    changes = {
        f"{entry}.enabled": True,
        f"{entry}.hooks.allowConversationAccess": True,
        f"{entry}.config.command": engine_command(profile.folder, "hook"),
    }
    _configure(openclaw, changes)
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
    command = _setting(openclaw, f"plugins.entries.{NAME}.config.command")
    if command is None:
        raise InputError(f"In OpenClaw, the plugin has no command for the engine. {again}")
    began = time.monotonic()
    _run(*command, message=json.dumps({"event": "conversation_end", "conversation": "check"}))
    seconds = round(time.monotonic() - began, 2)
    found = {"plugin": NAME, "hooks": sorted(hooks), "command": command, "engine_seconds": seconds}
    channels = _setting(openclaw, "channels") or {}
    owners = channels and _setting(openclaw, "commands.ownerAllowFrom")
    steps = missing_owners(channels, owners or [])
    return found | {"owner": steps} if steps else found


def missing_owners(channels: dict[str, Any], owners: list[Any]) -> list[str]:
    """What to set for each chat channel on which OpenClaw does not know who its owner is."""
    steps = []
    for name, channel in channels.items():
        is_used = isinstance(channel, dict) and channel.get("enabled") is not False
        if not is_used or name in ("defaults", "modelByChannel"):
            continue
        places = [channel, *channel.get("accounts", {}).values()]
        allowed = {str(x).removeprefix(f"{name}:") for p in places for x in p.get("allowFrom", ())}
        if any(str(x).startswith(f"{name}:") or str(x) in allowed - {"*"} for x in owners):
            continue
        sender = allowed.pop() if len(allowed) == 1 and "*" not in allowed else "YOUR_ID"
        value = shlex.quote(json.dumps([*owners, f"{name}:{sender}"]))
        steps.append(
            f"OpenClaw knows no owner on {name}, so messages there get no advice. If you write "
            f"there as {sender}, run: openclaw config set commands.ownerAllowFrom {value}"
        )
    return steps


def install_server(profile: Profile, openclaw: str) -> dict[str, Any]:
    """Register the MCP server and the skill that tells the model to call it, and probe it."""
    program, *arguments = engine_command(profile.folder, "serve")
    old = _setting(openclaw, "mcp.servers.alignment") or {}
    if old and not re.search("openclaw.jax", json.dumps([old.get("command"), old.get("args")])):
        raise InputError(
            "OpenClaw has another MCP server named alignment, which is not replaced. Rename it, "
            "or remove it with `openclaw mcp unset alignment`."
        )
    skills = json.loads(_run(openclaw, "skills", "list", "--json"))["managedSkillsDir"]
    write_skill(Path(skills, NAME, "SKILL.md"))
    # Without a folder of its own, the server would take the gateway's for every task's project.
    server = {"command": program, "args": arguments, "cwd": str(profile.home)}
    server["connectionTimeoutMs"] = old.get("connectionTimeoutMs", 30_000)
    _configure(openclaw, {f"mcp.servers.alignment.{name}": x for name, x in server.items()})
    probe = json.loads(_run(openclaw, "mcp", "probe", "alignment", "--json"))
    if not probe.get("tools"):
        raise InputError(f"OpenClaw cannot start the server: {probe.get('diagnostics')}")
    return {"server": server, "tools": probe["tools"]}


def write_skill(path: Path) -> None:
    """Write or upgrade the skill. One that was edited is refused."""
    content = PLUGIN.with_name("SKILL.md").read_bytes()
    found = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(found.replace(b"\r\n", b"\n")).hexdigest() in _RELEASED_SKILLS:
        path.unlink()
    write_file(path, content)


def _configure(openclaw: str, changes: dict[str, Any]) -> None:
    """Change these of OpenClaw's settings, and no others."""
    batch = [{"path": path, "value": value} for path, value in changes.items()]
    _run(openclaw, "config", "set", "--batch-json", json.dumps(batch))


def _setting(openclaw: str, path: str) -> Any:
    """One of OpenClaw's settings, or None if it is not set."""
    try:
        return json.loads(_run(openclaw, "config", "get", path, "--json"))
    except InputError as error:
        if re.search("config path", str(error), re.IGNORECASE):
            return None
        raise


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
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"`{words}` gave no answer within {_TIMEOUT_SECONDS} s. Try again."
        ) from None
    if done.returncode:
        raise InputError(f"`{words}` failed: {(done.stderr + done.stdout).strip()[-1000:]}")
    return done.stdout
