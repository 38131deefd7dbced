"""Preferences from a repository's recent commits, in the layout of openclaw-alignment's config."""

import collections
import os
import subprocess
from pathlib import Path, PurePosixPath
from typing import Any

from openclaw_jax.alignment.store.database import now
from openclaw_jax.alignment.technologies import built_in_technologies, is_test
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.io.files import PathLike

MAX_COMMITS = 100_000
_SECONDS = 120
_RANKS = ("primary", "secondary", "tertiary")
_FRAMEWORKS = ("react", "vue", "fastapi", "express")
_BY_EXTENSION = {
    ".py": ["python"],
    ".pyi": ["python"],
    ".js": ["javascript"],
    ".mjs": ["javascript"],
    ".cjs": ["javascript"],
    ".jsx": ["javascript", "react"],
    ".ts": ["typescript"],
    ".tsx": ["typescript", "react"],
    ".vue": ["vue"],
    ".go": ["go"],
    ".rs": ["rust"],
    ".java": ["java"],
    ".kt": ["kotlin"],
    ".swift": ["swift"],
    ".rb": ["ruby"],
    ".php": ["php"],
    ".c": ["c"],
    ".cc": ["c++"],
    ".cpp": ["c++"],
    ".cs": ["c#"],
    ".scala": ["scala"],
    ".ex": ["elixir"],
}


def preferences(repository: PathLike, commits: int) -> dict[str, Any]:
    """The technologies and the habits that the last `commits` commits show."""
    history = _touched(
        Path(repository).expanduser(),
        whole_number("commits", commits, high=MAX_COMMITS, example=100),
    )
    files = [PurePosixPath(name.lower()) for commit in history for name in commit]
    matches = [
        dict.fromkeys(
            _BY_EXTENSION.get(file.suffix, [])
            + [name for name in built_in_technologies(file.parts) if name in _FRAMEWORKS]
        )
        for file in files
    ]
    counts = collections.Counter(name for names in matches for name in names)
    ranked, total, matched = counts.most_common(), counts.total(), sum(map(bool, matches))
    ratio = sum(any(map(is_test, commit)) for commit in history) / len(history)
    focus = "quality_focused" if ratio > 0.5 else "speed_focused" if ratio < 0.2 else "balanced"
    names = [name for name, _ in ranked] or ["unknown"]
    return {
        "tech_stack": {
            **dict(zip(_RANKS, [*names, None, None], strict=False)),
            "stats": {k: {"count": n, "percentage": round(100 * n / total, 1)} for k, n in ranked},
            "total_samples": total,
        },
        "file_types": dict(
            collections.Counter(f.suffix or "(none)" for f in files).most_common(50)
        ),
        "workflow": {"test_driven": ratio > 0.3, "test_ratio": ratio, "automation_level": focus},
        "metadata": {
            "last_updated": now(),
            "confidence": 0.3 if matched < 10 else 0.7 if matched < 50 else 0.95,
            "data_source": "git_history",
            "commits_analyzed": len(history),
        },
    }


def _touched(folder: Path, commits: int) -> list[list[str]]:
    """The files that each commit touched, leaving out merges."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name one that holds a git repository.")
    # A lone slash marks the start of each commit, since no path begins with one.
    command = ["git", "-c", "log.showSignature=false", "-c", "log.showRoot=true", "log", "-z"]
    command += ["--no-merges", "--no-renames", "--no-color", "--name-only", "--format=tformat:/"]
    # Inside a git hook, these two variables would point git at the hook's repository.
    variables = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(
            [*command, f"--max-count={commits}"],
            cwd=folder,
            env=variables | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
        )
    except OSError as error:
        raise InputError(f"Cannot run git in {folder}: {error.strerror}. Install git.") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"git took over {_SECONDS} s in {folder}. Try commits=100.") from None
    history: list[list[str]] = []
    for name in done.stdout.decode(errors="replace").split("\0"):
        if name.strip("\n") == "/":
            history.append([])
        elif name and history:
            history[-1].append(name.removeprefix("\n"))
    if done.returncode or not history:
        said = done.stderr.decode(errors="replace").strip().split("\n")[0].removeprefix("fatal: ")
        raise InputError(
            f"{folder.absolute()} is not a git repository with commits (git says: {said})."
        )
    return history
