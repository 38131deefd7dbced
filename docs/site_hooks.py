"""For MkDocs: the pages that come from outside docs/, and those generated from the code."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

from openclaw_jax.core import registry
from openclaw_jax.core.settings import setting_help

ROOT = Path(__file__).parent.parent
SKILL = "openclaw_jax/alignment/SKILL.md"
OUTSIDE = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
}


def on_files(files: Any, config: Any) -> Any:
    for source, page in OUTSIDE.items():
        text = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        for other, other_page in OUTSIDE.items():
            text = text.replace(f"]({other})", f"]({other_page})")
        text = re.sub(r"\[([^\]]*)\]\(notebooks\)", r"\1 in `notebooks/`", text)
        files.append(File.generated(config, page, content=text))
    skill = (ROOT / SKILL).read_text("utf-8")
    files.append(File.generated(config, "SKILL.txt", content=skill))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    for mark, generate in (("<!-- settings -->", settings), ("<!-- reference -->", reference)):
        if mark in markdown:
            markdown = markdown.replace(mark, generate())
    markdown = markdown.replace("](../CHANGELOG.md)", "](changelog.md)")
    return markdown.replace(f"](../{SKILL})", "](SKILL.txt)")


def settings() -> str:
    """A table for each agent."""
    lines = []
    for kind in map(registry.agent_class, registry.AGENTS):
        lines += [f"\n## {kind.__name__}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
        for field in dataclasses.fields(kind):
            lines.append(f"| `{field.name}` | `{field.default!r}` | {setting_help(field)} |")
    return "\n".join(lines)


def reference() -> str:
    """The docstring of every export, with those of its members that api.md lists."""
    interface, lines = (ROOT / "docs/api.md").read_text("utf-8"), []
    for package in re.findall(r"^## `(.*)`", interface, re.MULTILINE):
        module = importlib.import_module(package)
        lines.append(f"\n## {package}\n")
        for name in sorted(module.__all__, key=str.lower):
            if not inspect.ismodule(exported := getattr(module, name)):
                members = list(dict.fromkeys(re.findall(rf"`{name}\.(\w+)", interface)))
                lines += [f"::: {exported.__module__}.{exported.__name__}", "    options:"]
                lines.append(f"      members: {members}\n")
    return "\n".join(lines)
