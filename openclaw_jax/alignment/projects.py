"""Which project a folder belongs to, and whether two names mean the same project.

A project is the top folder of a git repository, another folder, or just a name. "" is no project.
"""

import os
from pathlib import Path, PurePath

from openclaw_jax.alignment.redaction import redacted


def spelled_out(project: object) -> str:
    """A project as a caller named it, with a folder such as `.` or `~/shop` made absolute."""
    text = "" if project is None else str(project).strip().encode(errors="replace").decode()
    if "://" in text:
        return redacted(text)
    is_folder = text.startswith((".", "~")) or os.path.isabs(text)
    return os.path.abspath(os.path.expanduser(text)) if is_folder else text


def project_of(folder: object) -> str:
    """The repository that a folder lies in, also through a link or a worktree; else the folder."""
    name = spelled_out(folder)
    if not os.path.isabs(name) or "\0" in name:
        return name
    return str(_main_worktree(Path(top_folder(name))))


def top_folder(folder: str) -> str:
    """The top of the repository or worktree that a folder lies in; else the folder."""
    place = Path(os.path.realpath(folder.replace("\0", "")))
    for top in (place, *place.parents):
        if top == Path(os.path.realpath(Path.home())):
            break  # a repository of dotfiles does not make all of one's folders one project
        if os.path.exists(top / ".git"):
            return str(top)
    return str(place)


def is_same(stored: str | None, project: str) -> bool:
    """Whether something that was stored for a project belongs to this one. None is unknown."""
    if not stored or not project:
        return stored == project
    a, b = PurePath(stored), PurePath(project)
    if len(a.parts) == 1 or len(b.parts) == 1:
        return a.name.casefold() == b.name.casefold()
    return a == b


def covers(scope: str | None, folder: str) -> bool:
    """Whether a preference's scope is this folder's project, by its name or as a folder above."""
    if scope is None or not folder:
        return scope is None
    for place in {folder, project_of(folder)}:
        here, wanted = (PurePath(_real(x).casefold()) for x in (place, scope))
        if len(here.parts) == 1 or len(wanted.parts) == 1:
            if wanted.name in (here.name, PurePath(place).name.casefold()):
                return True
        elif here.is_relative_to(wanted):
            return True
    return False


def _real(name: str) -> str:
    return os.path.realpath(name) if os.path.isabs(name) and "\0" not in name else name


def _main_worktree(top: Path) -> Path:
    """In a linked worktree, `.git` is a file that points into the main one's `.git/worktrees`."""
    try:
        target = top / os.fsdecode((top / ".git").read_bytes()).removeprefix("gitdir:").strip()
        parts = Path(os.path.realpath(target)).parts
    except (OSError, ValueError):
        return top
    return Path(*parts[:-3]) if parts[-3:-1] == (".git", "worktrees") else top
