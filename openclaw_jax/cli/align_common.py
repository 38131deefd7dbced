"""What the commands of `openclaw-jax align` share: options, and reading their input."""

import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from openclaw_jax import alignment
from openclaw_jax.cli.arguments import Option
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.documents import parse_json
from openclaw_jax.io.files import check_size, decode_text, read_bytes


@dataclasses.dataclass(kw_only=True)
class Command:
    """The options of all commands."""

    json: bool = False
    """Accepted as by every command. The output is JSON without it too."""

    def answer(self) -> dict[str, Any] | None:
        """Carry out the command."""
        raise NotImplementedError


@dataclasses.dataclass(kw_only=True)
class ProfileCommand(Command):
    """The options of all commands that use a profile."""

    home: Annotated[Path | None, Option("FOLDER")] = None
    """The folder of all profiles. By default, one in the user's data folder."""
    profile: Annotated[str, Option("NAME")] = "default"
    """Each profile has its own settings, log and model."""
    seed: int | None = None
    """Makes the draws of recommend and serve repeatable."""

    def engine(self) -> "alignment.AlignmentEngine":
        """The profile's engine."""
        return alignment.AlignmentEngine(self.home, self.seed, profile=self.profile)

    def engine_in(self, project: str | None = None) -> "alignment.AlignmentEngine":
        """The engine, kept to a project. When an assistant calls, that is its folder."""
        is_assistant = os.environ.get("OPENCLAW_SHELL") == "exec" or os.environ.get("CLAUDECODE")
        if project is None and is_assistant:
            project = "."
        engine = self.engine()
        return engine if project is None else engine.in_project(absolute_project(project))


def absolute_project(project: str) -> str:
    """A project's folder as an absolute path. Its name stays as it is."""
    is_folder = (project.startswith((".", "~")) or os.sep in project) and "://" not in project
    return os.path.abspath(os.path.expanduser(project)) if is_folder else project


def standard_input(what: str) -> str:
    """The text on standard input."""
    return decode_text(*_standard_bytes(what, 1))


def _standard_bytes(what: str, limit_mb: int) -> tuple[bytes, str]:
    content = sys.stdin.buffer.read(limit_mb * 2**20 + 1)
    check_size(content, where := f"The {what} on standard input", limit_mb=limit_mb)
    return content, where


def hook_message() -> dict[str, Any]:
    """A hook's message, which may hold a whole file. A program wrote it, so it is in Unicode."""
    return _object(_standard_bytes("message", 100)[0], "message")


def read_object(source: str | None, what: str) -> dict[str, Any]:
    """A JSON object from the argument itself, the file that it names, or standard input."""
    if source is None or source == "-":
        silent = sys.stdin is None or (source is None and sys.stdin.isatty())
        text = "" if silent else standard_input(what)
    elif os.path.exists(source) or re.fullmatch(r"[^{\[\"]+\.[A-Za-z]+", source):
        text, what = decode_text(read_bytes(source, limit_mb=1), source), source
    else:
        text = source
    return _object(text.strip().removeprefix("\ufeff"), what)


def _object(text: str | bytes, what: str) -> dict[str, Any]:
    given = parse_json(text or "{}", what, "Look at that place in it.")
    if not isinstance(given, dict):
        raise InputError(f"{what} must be a JSON object, in braces.")
    return given
