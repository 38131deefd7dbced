"""Recognising technologies and tests, from names that a caller wrote or from a project's files."""

import re
from collections.abc import Iterable
from pathlib import Path

from openclaw_jax.alignment.terms import TECHNOLOGIES

MAX_NAME = 40
_ALIASES = {
    "golang": "go",
    "reactjs": "react",
    "vuejs": "vue",
    "expressjs": "express",
    "py": "python",
    "js": "javascript",
    "nodejs": "javascript",
    "node": "javascript",
    "ts": "typescript",
}
_OTHER_SPELLINGS = {"cpp": "c++", "csharp": "c#", "rustlang": "rust", "postgres": "postgresql"}
_SEPARATOR = re.compile(r"[,;/&]|\s(?:and|\+)\s")
# A version is a number after a space or after three or more characters, so S3 and EC2 have none.
_VERSION = re.compile(r"(?:[ @]v?|(?<=\D{3}))\d[\d.x]*$")
_MARKER_FILES = {
    "pyproject.toml": "python",
    "requirements.txt": "python",
    "setup.py": "python",
    "package.json": "javascript",
    "tsconfig.json": "typescript",
    "go.mod": "go",
    "Cargo.toml": "rust",
    "pom.xml": "java",
    "build.gradle": "java",
    "build.gradle.kts": "kotlin",
    "Gemfile": "ruby",
    "composer.json": "php",
    "Package.swift": "swift",
    "CMakeLists.txt": "c++",
    "*.csproj": "c#",
    "mix.exs": "elixir",
}
_TEST = re.compile(
    r"(^|[\W_])(?i:tests?|conftest)([\W_]|$)|[a-z]Tests?\.|(^|/)Test[A-Z]|[._]spec\."
)


def built_in_technologies(names: Iterable[str]) -> tuple[str, ...]:
    """Those of the state's eight technologies that appear in the names as whole words.

    >>> built_in_technologies(["React 18", "vue.js", "golang", "django", "Python3"])
    ('react', 'vue', 'python', 'go')
    """
    words = re.findall(r"[^\W\d_]+", re.sub(r"\.js\b", "js", " ".join(names).lower()))
    found = {_ALIASES.get(word, word) for word in words}
    return tuple(name for name in TECHNOLOGIES if name in found)


def technologies(names: Iterable[str]) -> tuple[str, ...]:
    """All technologies in the names, in lower case and without versions; built-in ones first.

    >>> technologies(["Rust 1.75, Java17", "C++20", "Spring Boot", "S3", "golang"])
    ('go', 'c++', 'java', 'rust', 's3', 'spring boot')
    """
    parts = [part for name in names for part in _SEPARATOR.split(" ".join(name.lower().split()))]
    others = set()
    for part in parts:
        name = _VERSION.sub("", part.strip()[:MAX_NAME]).strip()
        if name and name.isprintable() and not built_in_technologies([part]):
            others.add(_OTHER_SPELLINGS.get(name, name))
    return (*built_in_technologies(parts), *sorted(others))


def technologies_in(folder: Path) -> list[str]:
    """The languages whose build files lie in a project's top folder."""
    found = {name for pattern, name in _MARKER_FILES.items() if any(folder.glob(pattern))}
    return sorted(found)


def is_detected(technology: str) -> bool:
    """Whether `technologies_in` can detect this technology from build files."""
    return technology in _MARKER_FILES.values()


def is_test(path: str) -> bool:
    """Whether a file's name or folder says that it is a test.

    >>> [is_test(name) for name in ("tests/a.py", "a_test.go", "a.spec.ts", "latest.py")]
    [True, True, True, False]
    """
    return bool(_TEST.search(path))
