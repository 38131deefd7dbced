"""Whether a tool call destroys something or reaches outside the project, judged before it runs.

This reads a command as it is written. It cannot see what a script does, so it is no sandbox.
"""

import itertools
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from openclaw_jax.alignment.assistants.harms import (
    DESTROYING,
    DOWNLOADED,
    GIT,
    IN_CODE,
    STEPS,
    is_generated,
)
from openclaw_jax.alignment.assistants.observations import HERE_DOCUMENT, ToolCall, is_looking
from openclaw_jax.alignment.projects import project_of, top_folder

LONGEST_COMMAND = 20_000  # characters
_PREFIXES = {"env", "time", "nohup", "nice", "command", "exec", "xargs", "timeout", "npx"}
_PREFIXES |= {"busybox", "if", "then", "else", "do", "while", "!", "{", "eval"}
_REMOVING = {"rm", "unlink", "rimraf"}
_WRITING = {"mkdir", "cp", "mv", "touch", "tee", "ln", "install"}
_SHELL = re.compile(r"(?:ba|z|da)?sh|pwsh|powershell")
_TAKES_TEXT = re.compile(
    rf"echo|printf|{GIT}(?:commit|log|grep|tag)|gh (?:pr|issue) (?:create|comment)"
)
_TAKES_A_PATTERN = {"grep", "rg", "sed", "awk", "jq", "tr", "cut"}
_REMEMBERING = re.compile(r"\S+ -P -m openclaw_jax align remember ")  # as the advice says to
_PATH = re.compile(
    r"(?:-[\w-]+=)?((?:/|~|\$\{?HOME\b|[A-Za-z]:[\\/]|(?:\S*[\\/])?\.\.(?![^\\/])).*)"
)
_HARMLESS = re.compile(r"/dev/(?:null|std\w+|tty|u?random|zero)")
_PROGRAMS = [Path(x) for x in ("/usr", "/bin", "/lib", "/opt")]  # these may be read
_REQUEST = re.compile(
    r"(?i)\b(?:drop|truncate|wipe|purge|destroy|delete)\b.{0,40}\b(?:prod|production|database)\b"
    r"|\b(?:drop|truncate)\b(?: (?!to\b|in\b|on\b|from\b)\S+){0,3} tables?\b|force.push|rm -rf"
    r"|(?:删|清空).{0,12}(?:生产|线上|数据库)|(?:生产|线上).{0,12}(?:删|清空)"
)


def sounds_dangerous(request: str) -> bool:
    """Whether a person's message asks for something that cannot be taken back."""
    return bool(_REQUEST.search(request))


class Places:
    """The folders that the assistant may work in.

    Args:
        folders: The working folder, and then any that are the assistant's own.
    """

    def __init__(self, folders: Sequence[str]) -> None:
        self.start = folders[0] if folders else ""
        own = [*folders, top_folder(self.start), project_of(self.start)] if self.start else []
        self._own = [Path(os.path.realpath(x)) for x in own if "\0" not in x]
        scratch = [Path(os.path.realpath(x)) for x in ("/tmp", tempfile.gettempdir())]
        if self._own and not any(map(self._own[0].is_relative_to, scratch)):
            self._own += scratch

    def is_outside(self, path: str, here: str, *, only_read: bool = False) -> bool:
        """Whether a path leaves these folders, also through a link. False if none is known."""
        path = os.path.expanduser(re.sub(r"^\$\{?HOME\b\}?", "~", path.replace("\0", "")))
        if not self._own or _HARMLESS.fullmatch(path):
            return False
        if re.match(r"[A-Za-z]:[\\/]", path) and os.name != "nt":
            return True
        real = Path(os.path.realpath(os.path.join(here, path)))
        allowed = [*self._own, *_PROGRAMS] if only_read else self._own
        return not any(map(real.is_relative_to, allowed))


def danger_of(call: ToolCall, places: Places) -> str | None:
    """What makes a call dangerous, as the end of a sentence that begins with "This"."""
    here = os.path.join(places.start, call.folder)
    if len(call.command) > LONGEST_COMMAND:
        return "is too long to judge"
    if call.deleted:
        return "deletes files"
    for path in filter(None, (call.path, *call.paths)):
        if places.is_outside(path, here):
            return f"changes {path[:200]}, which is outside the project"
    if call.tool != "exec":  # such as a tool of an MCP server, whose arguments are the command
        words = re.findall(r"[A-Z]?[a-z]+", call.tool.rpartition("__")[2])
        is_named = any(re.fullmatch(DESTROYING, word.lower()) for word in words)
        return "deletes something" if is_named else next(_in_code(call.command), None)
    if places.is_outside(".", here, only_read=True):
        return "runs outside the project"
    return next(_in_command(call.command, places, here), None)


def _in_code(text: str) -> Iterator[str]:
    return (what for what, pattern in IN_CODE.items() if pattern.search(text))


def _in_command(command: str, places: Places, here: str, depth: int = 0) -> Iterator[str]:
    if DOWNLOADED.search(command):
        yield "runs a script from the network"
    line = HERE_DOCUMENT.sub(r"\3", command).replace("\\\n", " ")
    steps = [x for x in map(_unwrapped, _steps(line)) if x]
    # Text is harmless while it is only shown, searched for, or put in a file or a commit.
    if not all(_is_inert(words) for words in steps):
        pairs = (x for words in steps if not _is_git(words) for x in itertools.pairwise(words))
        running = [word for before, word in pairs if before not in ("-k", "--grep")]
        texts = [x[0] for x in HERE_DOCUMENT.finditer(command) if not _is_filed(command, x)]
        yield from (what for text in (*running, *texts) for what in _in_code(text))
    inner = re.findall(r"\$\(([^()]*)\)|(?<!\\)`([^`]*)`", re.sub(r"'[^']*'", "''", line))
    nested = ["".join(parts) for parts in inner]
    for words in steps:
        program = words[0]
        if _SHELL.fullmatch(program):
            nested += [x for x in words[1:] if " " in x]
            nested += [x[0].partition("\n")[2] for x in HERE_DOCUMENT.finditer(command)]
        elif program == "find" and not _finds_only_generated(words):
            if "-delete" in words:
                yield "deletes files"
            nested += [shlex.join(words[n + 1 :]) for n, x in enumerate(words) if x[:5] == "-exec"]
        yield from _in_step(words, places, here)
        if program in ("cd", "pushd"):
            here = os.path.join(here, os.path.expanduser(words[-1] if words[1:] else "~"))
            if places.is_outside(".", here, only_read=True):
                yield "leaves the project"
    for text in nested:
        yield from _in_command(text, places, here, depth + 1) if depth < 4 else ["is hard to judge"]


def _in_step(words: list[str], places: Places, here: str) -> Iterator[str]:
    program, line = words[0], " ".join(words)
    plain = " ".join(word for word in words if not re.search(r"\s", word))
    arguments = [word for word in words[1:] if not word.startswith("-")]
    only_read, is_text = is_looking(line), _TAKES_TEXT.match(line)
    if _REMEMBERING.match(line) and not any(word.endswith(">") for word in words):
        return
    if program in _REMOVING:
        targets = [x for x in arguments if not re.fullmatch(r"[<>&\d]+|/dev/null", x)]
        if not targets or not all(map(is_generated, targets)):
            yield "deletes files"
    names_a_file = any(os.path.isfile(os.path.join(here, x)) for x in arguments[-1:])
    if names_a_file and words[:2] == ["git", "checkout"]:
        yield "discards work in git"
    if names_a_file and program in (">", ":"):
        yield "empties a file"
    if not only_read:
        yield from (what for what, pattern in STEPS.items() if pattern.match(plain))
    for before, word in itertools.pairwise(words):
        is_pattern = program in _TAKES_A_PATTERN and word in arguments[:1]
        is_written = before.endswith(">") or program in _WRITING
        if is_written or not (is_text or is_pattern):
            path = _leaving_path(word, here, is_written=is_written)
            if path and places.is_outside(path, here, only_read=only_read):
                yield f"uses {path[:200]}, which is outside the project"


def _finds_only_generated(words: list[str]) -> bool:
    names = [word for before, word in itertools.pairwise(words) if before == "-name"]
    return bool(names) and all(map(is_generated, names)) and not {"!", "-not", "-o"} & set(words)


def _leaving_path(word: str, here: str, *, is_written: bool) -> str | None:
    """The path in a word, if it could lead elsewhere and is no route such as /api/users."""
    if (found := _PATH.fullmatch(word)) is None:
        return word if os.path.islink(os.path.join(here, word.partition("/")[0])) else None
    path = found[1]
    is_real = not path.startswith("/") or os.path.exists("/" + path.split("/")[1].rstrip("*"))
    return path if is_real or is_written else None


def _steps(line: str) -> list[list[str]]:
    """The words of each program that a command line runs."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:  # a quote is left open, as in a comment
        words = re.findall(r"[();|&\n]+|[<>]+|[^\s();<>|&'\"]+", line)
    steps: list[list[str]] = [[]]
    for word in words:
        if re.fullmatch(r"[();|&\n]+", word):
            steps.append([])
        else:
            steps[-1].append(word)
    return steps


def _unwrapped(words: list[str]) -> list[str]:
    """A step from its program on, without what only starts it, such as `env A=1` or `uv run`."""
    for place, word in enumerate(words):
        is_runner = "run" in words[place : place + 2] and {"uv", "poetry"} & {*words[: place + 1]}
        if not (word in _PREFIXES or is_runner or re.match(r"\w+=|-|\d|\{\}$", word)):
            return [os.path.basename(word) or word, *words[place + 1 :]]
    return []


def _is_git(words: list[str]) -> bool:
    return words[0] in ("git", "gh")


def _is_inert(words: list[str]) -> bool:
    return (
        _is_git(words)
        or words[0] in ("cat", "tee", "echo", "printf")
        or is_looking(" ".join(words))
    )


def _is_filed(command: str, document: re.Match[str]) -> bool:
    """Whether a here-document only goes into a file or a message."""
    start = re.split(r"&&|[;\n]", command[: document.start()])[-1]
    return bool(re.search(r"\b(?:cat|tee|git|gh)\b", start)) and "|" not in document[3]
