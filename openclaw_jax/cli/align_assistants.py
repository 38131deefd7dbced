"""The commands of `openclaw-jax align` that set up an assistant, or that it calls."""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from openclaw_jax.alignment.store.location import engine_command, profile_folder
from openclaw_jax.cli.align_common import ProfileCommand, hook_message
from openclaw_jax.cli.arguments import File, Option, Positional
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.formatting import to_json

Assistant = Literal["openclaw", "claude-code"]


@dataclasses.dataclass
class Instructions(ProfileCommand):
    """Write what was learned into a block of a file, for assistants without hooks."""

    file: Annotated[Path, Positional("FILE")] = Path("AGENTS.md")
    """Nothing outside the block is changed. Its folder decides the project."""

    def answer(self) -> dict[str, Any]:
        from openclaw_jax.alignment.assistants.instructions import write_instructions
        from openclaw_jax.alignment.store.profile import Profile

        rules = Profile(self.home, self.profile).rules()
        return write_instructions(self.engine(), rules, self.file)


@dataclasses.dataclass
class Serve(ProfileCommand):
    """Run an MCP server on standard input and output."""

    def answer(self) -> None:
        require("mcp", "mcp")
        from openclaw_jax.alignment.assistants.server import make_server

        make_server(self.engine).run("stdio")


@dataclasses.dataclass
class Install(ProfileCommand):
    """Install the plugin in OpenClaw, or the hooks in Claude Code, and check them."""

    for_: Assistant = "openclaw"
    """The assistant."""
    check: bool = False
    """Only check, and change nothing in the assistant."""
    remove: bool = False
    """Take the hooks out of Claude Code's settings."""
    settings: File = None
    """Claude Code's settings file. By default, yours for all projects."""
    mcp: bool = False
    """In place of OpenClaw's plugin, set up the MCP server and its skill."""
    openclaw: Annotated[str, Option("COMMAND")] = "openclaw"
    """OpenClaw's command, if it is not on the PATH."""

    def answer(self) -> dict[str, Any]:
        from openclaw_jax.alignment.assistants import installation

        if self.for_ == "claude-code":
            return self._for_claude_code()
        if self.remove or self.settings:
            raise InputError(
                "--remove and --settings need --for claude-code. To remove OpenClaw's plugin, run "
                f"`openclaw plugins uninstall {installation.NAME}`."
            )
        if self.check and self.mcp:
            raise InputError("--check is for the plugin. Try `openclaw mcp probe alignment`.")
        if self.check:
            return installation.check_plugin(self.openclaw)
        return installation.install(self.home, self.profile, self.openclaw, mcp=self.mcp)

    def _for_claude_code(self) -> dict[str, Any]:
        from openclaw_jax.alignment.assistants.claude_settings import SettingsFile
        from openclaw_jax.alignment.assistants.installation import prepared

        if self.mcp or self.openclaw != "openclaw" or (self.check and self.remove):
            raise InputError("With --for claude-code, give at most one of --check and --remove.")
        file = SettingsFile(self.settings)
        if self.check or self.remove:
            return file.check() if self.check else file.remove()
        ready = prepared(self.home, self.profile)
        return ready | file.install(profile_folder(self.home, self.profile))


@dataclasses.dataclass
class Hook(ProfileCommand):
    """Answer one message of an assistant's hooks, on standard input. It is for no other caller."""

    for_: Assistant = "openclaw"
    """The assistant."""

    def answer(self) -> dict[str, Any] | None:
        from openclaw_jax.alignment.assistants import claude_code, resident

        def ask(message: dict[str, Any]) -> dict[str, Any]:
            return resident.answer(message, self.home, self.profile, self.seed)

        if self.for_ == "openclaw":
            return ask(hook_message())
        payload: dict[str, Any] = {}
        try:
            payload = hook_message()
            command = engine_command(profile_folder(self.home, self.profile), "remember")
            printed = claude_code.answer(payload, ask, f"{shlex.join(command)} 'THEIR WORDS'")
        except InputError as error:  # whose exit status would block the person's message
            printed = claude_code.failure(payload, str(error))
        print(to_json(printed))  # without the warnings, which Claude Code has no field for
        return None
