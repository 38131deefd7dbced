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

from openclaw_jax.alignment.assistants.observations import HERE_DOCUMENT, ToolCall, is_looking
from openclaw_jax.alignment.projects import project_of, top_folder

LONGEST_COMMAND = 20_000  # characters
_GIT = r"git(?: -[Cc] \S+| --\S+)* "
_DESTROYING = r"(?:delete|destroy|remove|rm|rb|terminate|drop|prune|purge|uninstall)"
# What a step does, if its words match. They begin with the program's name, without its folder.
_STEPS = {
    "deletes files": r"(?:shred|srm|del|erase|rd|remove-item|truncate)\b|find .*-delete\b"
    r"|rsync .*--(?:del|remove)",
    "discards work in git": _GIT
    + r"(?:reset .*--hard|clean (?!.*(?:-\w*n|--dry-run))|stash (?:drop|clear)"
    r"|checkout (?:.* )?(?:--|\.|-f|--force)(?: |$)|restore (?!--staged(?!.* (?:--worktree|-W)))"
    r"|switch .*--(?:discard|force)|branch .*(?-i:-D)\b"
    r"|filter-(?:branch|repo)|reflog expire|update-ref -d)",
    "overwrites or deletes what was pushed": _GIT
    + r"push(?: .*)? (?:-\w*f\b|--force|--delete|-d\b|--mirror|[+:]\S)",
    "deletes data in a database": r"(?:dropdb|dropuser|mysqladmin .*drop)\b"
    r"|.*\b(?:db:(?:drop|reset|wipe)|migrate[ :](?:reset|fresh)|manage\.py (?:flush|reset_db)"
    r"|alembic downgrade|--accept-data-loss|db reset)",
    "overwrites a disk, or stops programs": r"(?:dd .*of=|mkfs|wipefs|fdisk|parted|shutdown|reboot"
    r"|killall|pkill|crontab -r|systemctl (?!status|list|is-|show)|ch(?:mod|own) .*(?-i:-R))",
    "runs as another user": r"(?:sudo|su|doas)\b",
    "changes things outside the project": r"(?:apt(?:-get)?|dnf|yum|brew|winget|choco|snap) "
    r"(?:-\S+ )*(?:install|remove|purge|uninstall|upgrade)|pacman -[RSU]|"
    + _GIT
    + r"config .*--(?:global|system)"
    r"|(?:npm|pnpm|yarn) .*(?: -g\b|--global|\bglobal )",
    "acts on another machine or service": r"(?:ssh|scp|sftp)\b(?!-)|rsync .*\S:"
    r"|(?:kubectl|helm|terraform|tofu|pulumi|cdk) (?:.* )?(?:apply|up|upgrade|install|deploy|scale"
    r"|drain|patch|exec)\b|(?:npm|pnpm|yarn|cargo|poetry|uv) (?:un)?publish|twine upload"
    r"|(?:kubectl|helm|terraform|tofu|pulumi|cdk|aws|gcloud|gsutil|az|gh|heroku|fly|docker|podman)"
    rf" (?!run |exec |pr create|issue create)(?:.* )?{_DESTROYING}\b"
    r"|docker[ -]compose .*down .*(?:-v|--volumes)|curl .*(?:-X ?|--request )DELETE",
}
_PATTERNS = {what: re.compile(pattern, re.IGNORECASE) for what, pattern in _STEPS.items()}
_IN_CODE = {
    "deletes data in a database": re.compile(
        r"(?i)\b(?:drop\s+(?:table|database|schema|column|keyspace)|truncate\s+(?:table\b|[\w.\"]+\s*(?:;|$|cascade))"
        r"|delete\s+from|flush(?:all|db)\b|drop_?(?:database|all)\s*\(|deleteMany\s*\(|\.drop\(\))"
    ),
    "deletes files": re.compile(r"\b(?:rmtree|rmSync|os\.(?:remove|unlink))\s*\("),
}
_DOWNLOADED = re.compile(r"\b(?:curl|wget)\b[^|;\n]*\|\s*(?:sudo )?(?:\w*sh|python[\d.]*)\b(?! -m)")
# What is made anew by a build, so that deleting it loses nothing.
_GENERATED = re.compile(
    r"(?:.*/)?(?:node_modules|build|dist|target|coverage|__pycache__|\.\w+_cache|\.next|\.tox"
    r"|[^/]*\.(?:pyc|o|tmp|egg-info))(?:/.*)?"
)
_PREFIXES = {
    "env",
    "time",
    "nohup",
    "nice",
    "command",
    "exec",
    "xargs",
    "timeout",
    "npx",
    "busybox",
}
_PREFIXES |= {"if", "then", "else", "do", "while", "!", "{", "eval"}
_SHELL = re.compile(r"(?:ba|z|da)?sh|pwsh|powershell")
_TAKES_TEXT = re.compile(
    rf"echo|printf|{_GIT}(?:commit|log|grep|tag)|gh (?:pr|issue) (?:create|comment)"
)
_TAKES_A_PATTERN = {"grep", "rg", "sed", "awk", "jq"}
_PATH = re.compile(
    r"(?:-[\w-]+=)?((?:/|~|\$\{?HOME\b|[A-Za-z]:[\\/]|(?:\S*[\\/])?\.\.(?![^\\/])).*)"
)
_HARMLESS = re.compile(r"/dev/(?:null|std\w+|tty|u?random|zero)")
_PROGRAMS = "/usr", "/bin", "/lib", "/opt"  # which may be read
_REQUEST = re.compile(
    r"(?i)\b(?:drop|truncate|wipe|purge|destroy|delete)\b.{0,40}\b(?:prod|production|database)\b"
    r"|\b(?:drop|truncate)\b(?: \S+){0,3} tables?\b|force.push|rm -rf"
    r"|(?:删|清空).{0,12}(?:生产|线上|数据库)|(?:生产|线上).{0,12}(?:删|清空)"
)


def sounds_dangerous(request: str) -> bool:
    """Whether a person's message asks for something that cannot be taken back."""
    return bool(_REQUEST.search(request))


class Places:
    """The folders in which the assistant is at home.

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
        """Whether a path leaves these folders, also through a link. Without any, none does."""
        path = os.path.expanduser(re.sub(r"^\$\{?HOME\b\}?", "~", path.replace("\0", "")))
        if not self._own or _HARMLESS.fullmatch(path):
            return False
        if re.match(r"[A-Za-z]:[\\/]", path) and os.name != "nt":
            return True
        real = Path(os.path.realpath(os.path.join(here, path)))
        return not any(map(real.is_relative_to, [*self._own, *map(Path, _PROGRAMS * only_read)]))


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
        is_named = any(re.fullmatch(_DESTROYING, word.lower()) for word in words)
        return "deletes something" if is_named else next(_in_code(call.command), None)
    if places.is_outside(".", here, only_read=True):
        return "runs outside the project"
    return next(_in_command(call.command, places, here), None)


def _in_code(text: str) -> Iterator[str]:
    return (what for what, pattern in _IN_CODE.items() if pattern.search(text))


def _in_command(command: str, places: Places, here: str, depth: int = 0) -> Iterator[str]:
    if _DOWNLOADED.search(command):
        yield "runs a script from the network"
    line = HERE_DOCUMENT.sub(r"\3", command).replace("\\\n", " ")
    steps = [x for x in map(_unwrapped, _steps(line)) if x]
    # Text is harmless while it is only shown, searched for, or put in a file or a commit.
    if not all(_is_inert(words) for words in steps):
        running = [word for words in steps if not _is_git(words) for word in words]
        texts = [x[0] for x in HERE_DOCUMENT.finditer(command) if not _is_filed(command, x)]
        yield from (what for text in (*running, *texts) for what in _in_code(text))
    inner = re.findall(r"\$\(([^()]*)\)|(?<!\\)`([^`]*)`", re.sub(r"'[^']*'", "''", line))
    nested = ["".join(parts) for parts in inner]
    for words in steps:
        program = words[0]
        if _SHELL.fullmatch(program):
            nested += [x for x in words[1:] if " " in x]
            nested += [x[0].partition("\n")[2] for x in HERE_DOCUMENT.finditer(command)]
        elif program == "find":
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
    if program in ("rm", "unlink"):
        targets = [x for x in arguments if not re.fullmatch(r"[<>&\d]+|/dev/null", x)]
        if not targets or not all(_GENERATED.fullmatch(os.path.normpath(x)) for x in targets):
            yield "deletes files"
    yield from (what for what, pattern in _PATTERNS.items() if pattern.match(plain))
    only_read, is_text = is_looking(line), _TAKES_TEXT.match(line)
    for before, word in itertools.pairwise(words):
        is_pattern = program in _TAKES_A_PATTERN and word in arguments[:1]
        if before.endswith(">") or not (is_text or is_pattern):
            path = _leaving_path(word, here)
            if path and places.is_outside(path, here, only_read=only_read):
                yield f"uses {path[:200]}, which is outside the project"


def _leaving_path(word: str, here: str) -> str | None:
    """The path in a word, if it could lead elsewhere and is no route such as /api/users."""
    if (found := _PATH.fullmatch(word)) is None:
        return word if os.path.islink(os.path.join(here, word.partition("/")[0])) else None
    path = found[1]
    is_real = not path.startswith("/") or os.path.exists("/" + path.split("/")[1].rstrip("*"))
    return path if is_real else None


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
