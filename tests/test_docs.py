"""The examples in the docs and in docstrings run."""

import datetime as dt
import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest
from examples import BLOCK, run_examples

import openclaw_jax as oc

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.name, marks=[] if p.name == "README.md" else pytest.mark.slow)
        for p in PAGES
        if BLOCK.search(p.read_text())
        and p.name not in ("suites.md", "search.md")  # which tests/suites runs
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    hours = (dt.datetime(2017, 6, 13) + dt.timedelta(hours=h) for h in range(24))
    (tmp_path / "counts.csv").write_text(
        "\n".join(["date_time,volume", *(f"{hour},5000" for hour in hours)])
    )
    run_examples(page, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_docstring_examples_run():
    modules = [
        importlib.import_module(m.name) for m in pkgutil.walk_packages(oc.__path__, "openclaw_jax.")
    ]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 15
