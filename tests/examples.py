"""Running the examples on a page of the docs. Budgets are cut short to keep this quick."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.execution import loop
from openclaw_jax.experiments import population
from openclaw_jax.traffic.control import tuned
from openclaw_jax.traffic.model import posterior
from openclaw_jax.training import lessons, options, resume, start

BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def cut_budgets(patch, iterations):
    """End all training after a few iterations. `patch` is `setattr`, or pytest's."""
    for module in (options, resume, start, population):
        patch(module, "iterations_for", lambda *a: min(loop.iterations_for(*a), iterations))
    patch(lessons, "_GRADIENT_STEPS", 10)
    patch(tuned, "_SEARCH", tuned.Search(1, 2, 1, 1))
    patch(posterior, "_ROUNDS", 2)


def run_examples(page, folder, monkeypatch, iterations=2):
    """Gives the names that the page's Python has defined."""
    monkeypatch.chdir(folder)
    cut_budgets(monkeypatch.setattr, iterations)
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


def trained_by_the_command(agent, task, folder):
    """The result of two iterations of a preset, trained as a user would, but with a time limit."""
    steps = 2 * oc.preset(agent, task)[0].steps_per_iteration
    # None of the tests' own settings of JAX apply, apart from where compiled programs are kept.
    usual = {k: x for k, x in os.environ.items() if k not in ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES")}
    words = [Path(sys.executable).with_name("openclaw-jax"), "train", agent, task]
    words += ["--steps", str(steps), "--out", folder, "--json"]
    done = subprocess.run(words, env=usual, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["env"], result["steps"] >= steps) == (task, True)
    return result
