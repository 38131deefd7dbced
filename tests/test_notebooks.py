"""Every notebook runs, on budgets that are cut short, and shows pictures."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
SHORT = f"""
import gc, sys
gc.set_threshold(100_000, 20, 20)
sys.path.append({str(Path(__file__).parent)!r})
import examples
from openclaw_jax.execution import xla_options
examples.cut_budgets(setattr, iterations=3)
xla_options.LASTING = xla_options.BRIEF
"""


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_and_shows_pictures(path, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SHORT))
    resources = {"metadata": {"path": tmp_path}}
    NotebookClient(
        notebook, timeout=600, resources=resources, extra_arguments=["--ip=127.0.0.1"]
    ).execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    pages = [data.get("text/html", "") for data in shown]
    assert sum("image/png" in data for data in shown) + sum("<img" in page for page in pages) >= 2
    bars = [page for page in pages if "<progress" in page]
    assert bool(bars) == any("progress=True" in cell.source for cell in notebook.cells)
    assert all('value="1.000"' in bar for bar in bars)  # each was replaced, not followed by more
