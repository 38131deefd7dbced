"""Our hooks in Claude Code's settings file. Nothing else in that file is changed."""

import json
import re
import shlex
import subprocess
import time
from pathlib import Path
from typing import Any

from openclaw_jax.alignment.assistants.claude_code import EVENTS, configuration_folder
from openclaw_jax.alignment.assistants.shared_files import read_shared, write_shared
from openclaw_jax.alignment.store.location import engine_command
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.documents import parse_json

_OURS = re.compile(r" -m openclaw_jax align hook .*--for claude-code$")
_TIMEOUT_SECONDS = 15
_AGAIN = "Run `openclaw-jax align install --for claude-code`."


class SettingsFile:
    """A settings file of Claude Code: by default the user's own, which holds for all projects."""

    def __init__(self, path: Path | None) -> None:
        self.path = path or configuration_folder() / "settings.json"
        self._text = read_shared(self.path)
        content = self._text.removeprefix("\ufeff").strip() or "{}"
        self._settings = parse_json(content, self.path, "It was left as it is.")
        hooks = self._settings.get("hooks", {}) if isinstance(self._settings, dict) else None
        if not isinstance(hooks, dict) or not all(map(_are_groups, hooks.values())):
            raise InputError(f"The hooks in {self.path} are not as Claude Code documents them.")
        json.loads(content, object_pairs_hook=self._without_repeats)

    def install(self, folder: Path) -> dict[str, Any]:
        """Add the hooks for the profile in a folder, in place of any earlier ones of ours."""
        command = shlex.join([*engine_command(folder, "hook"), "--for", "claude-code"])
        hook = {"type": "command", "command": command, "timeout": _TIMEOUT_SECONDS}
        if self._commands() != dict.fromkeys(EVENTS, command):
            hooks = self._others()
            for event, tools in EVENTS.items():
                group = ({"matcher": tools} if tools else {}) | {"hooks": [hook]}
                hooks[event] = [*hooks.get(event, ()), group]
            self._write(self._settings | {"hooks": hooks})
        return self.check() | {"next": "Start a new session of Claude Code."}

    def remove(self) -> dict[str, Any]:
        """Take our hooks out. The profile stays."""
        if removed := list(self._commands()):
            settings = self._settings | {"hooks": self._others()}
            self._write({key: x for key, x in settings.items() if key != "hooks" or x})
        return {"settings": self.path, "removed": removed}

    def check(self) -> dict[str, Any]:
        """Make sure that all hooks are there, and call the engine as they do."""
        commands = self._commands()
        if missing := [event for event in EVENTS if event not in commands]:
            raise InputError(f"{self.path} lacks our hooks for {', '.join(missing)}. {_AGAIN}")
        if self._settings.get("disableAllHooks"):
            raise InputError(f"{self.path} has our hooks, but also disableAllHooks. Take that out.")
        payload = {"hook_event_name": "SessionStart", "session_id": "check"}
        command, began = shlex.split(commands["SessionStart"]), time.monotonic()
        try:
            done = subprocess.run(
                command, input=json.dumps(payload), capture_output=True, text=True
            )
        except OSError as error:
            raise InputError(f"Cannot run {command[0]}: {error.strerror}. {_AGAIN}") from None
        if done.stdout.strip() != "{}":
            raise InputError(f"The hook failed: {(done.stdout + done.stderr).strip()[-1000:]}")
        seconds = round(time.monotonic() - began, 2)
        return {"settings": self.path, "hooks": list(commands), "engine_seconds": seconds}

    def _commands(self) -> dict[str, str]:
        """Our command for each event that has one."""
        return {
            event: hook["command"]
            for event, groups in self._settings.get("hooks", {}).items()
            for group in groups
            for hook in filter(_is_ours, group.get("hooks", ()))
        }

    def _others(self) -> dict[str, list[Any]]:
        """The hooks without ours, and without the groups and events that held only ours."""
        others = {}
        for event, groups in self._settings.get("hooks", {}).items():
            kept = []
            for group in groups:
                hooks = [hook for hook in group.get("hooks", ()) if not _is_ours(hook)]
                if hooks == group.get("hooks", []):
                    kept.append(group)
                elif hooks:
                    kept.append(group | {"hooks": hooks})
            if kept or not groups:
                others[event] = kept
        return others

    def _write(self, settings: dict[str, Any]) -> None:
        """Write the file, keeping its indent, its line ends and whatever surrounds the JSON."""
        old = self._text if self._text.strip() else "{}\n"
        indent = re.search(r'\n([ \t]+)"', old)
        text = json.dumps(settings, indent=indent[1] if indent else 2, ensure_ascii="\\u" in old)
        text = text.replace("\n", "\r\n") if "\r\n" in old else text
        write_shared(self.path, old[: old.index("{")] + text + old[old.rindex("}") + 1 :])
        self._settings = settings

    def _without_repeats(self, pairs: list[tuple[str, Any]]) -> None:
        keys = [key for key, _ in pairs]
        if len(set(keys)) < len(keys):
            raise InputError(f"{self.path} has {max(keys, key=keys.count)!r} twice. Keep one.")


def _are_groups(groups: Any) -> bool:
    return isinstance(groups, list) and all(
        isinstance(group, dict) and isinstance(group.get("hooks", []), list) for group in groups
    )


def _is_ours(hook: Any) -> bool:
    return isinstance(hook, dict) and bool(_OURS.search(str(hook.get("command"))))
