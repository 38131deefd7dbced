"""Running the examples on a page of the docs. Budgets are cut short to keep this quick."""

import re
import shlex
from pathlib import Path

from openclaw_jax.cli.main import main
from openclaw_jax.execution import loop
from openclaw_jax.traffic.control import feedback

BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_examples(page, folder, monkeypatch):
    """Gives the names that the page's Python has defined."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(
        "openclaw_jax.training.plan.iterations_for", lambda *a: min(loop.iterations_for(*a), 2)
    )
    monkeypatch.setattr(feedback, "_SEARCH", feedback.Search(1, 2, 1, 1))
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "toml":
            Path("settings.toml").write_text(code)
        else:
            for line in re.findall(r"^openclaw-jax (.*)", code, re.MULTILINE):
                assert main(shlex.split(line, comments=True)) == 0, line
    return names
