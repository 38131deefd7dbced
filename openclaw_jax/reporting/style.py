"""The one plotting style. It goes round pyplot, so it needs no display and changes no setting."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike, write_atomically

# Okabe and Ito's palette, which readers with any colour vision can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_DPI = 130


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        return render(self, "png")


def color(index: int) -> str:
    """The colour of the `index`-th series."""
    return _COLORS[index % len(_COLORS)]


def new_figure(
    panels: int = 1, *, columns: int = 3, row_heights: Sequence[float] = ()
) -> tuple[Figure, list[Axes]]:
    """A figure with `panels` styled axes, in rows of up to `columns`. Heights are in inches."""
    columns = 2 if panels == 4 and not row_heights else min(columns, panels)
    heights = row_heights or [3.9] * ceil_div(panels, columns)
    figure = _NotebookFigure(figsize=(max(7.0, 5.2 * columns), sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    axes = [figure.add_subplot(grid[divmod(index, columns)]) for index in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.92")
        panel.set_axisbelow(True)
    return figure, axes


def literal(text: str) -> str:
    """Users' text, safe from being read as a formula or as a hidden legend entry."""
    return text.replace("$", r"\$").replace("_", " _" if text.startswith("_") else "_", 1)


def steps_axis(axes: Axes) -> None:
    """Label the x axis in environment steps."""
    axes.set_xlabel("environment steps")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def check_picture_path(path: PathLike) -> None:
    """Refuse a path whose ending is no picture format."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path} must end in one of {', '.join(_FORMATS)}. Try picture.png.")


def save_figure(figure: Figure, path: PathLike | None) -> Figure:
    """Write the figure to `path`, if there is one, and return it."""
    if path is not None:
        check_picture_path(path)
        write_atomically(Path(path), render(figure, Path(path).suffix[1:].lower()))
    return figure


def render(figure: Any, kind: str) -> bytes:
    """The content of a picture file."""
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=_DPI)
    return content.getvalue()
