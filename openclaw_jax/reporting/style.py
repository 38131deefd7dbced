"""The one plotting style. It does not use pyplot, so it needs no display and changes no setting."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import printable
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable, write_file
from openclaw_jax.io.text import without_controls

# Okabe and Ito's palette, which readers with any colour vision can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_DPI = 130


_WIDTHS = {"column": 3.25, "page": 6.75}  # inches, in a paper of two columns
_PRINTED_TEXT = 0.75  # of the sizes on a screen
# Text stays text, in fonts that publishers accept.
_REAL_TEXT: Any = {"svg.fonttype": "none", "pdf.fonttype": 42}

Place = Axes | Sequence[Axes] | np.ndarray | None
Width = float | str | None


class _Figure(Figure):
    is_for_print = False

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(_REAL_TEXT):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return render(self, "png")


def color(index: int) -> str:
    """The colour of the `index`-th series."""
    return _COLORS[index % len(_COLORS)]


def new_figure(
    panels: int = 1,
    *,
    columns: int = 3,
    row_heights: Sequence[float] = (),
    ax: Place = None,
    width: Width = None,
) -> tuple[Figure, list[Axes]]:
    """A figure with `panels` styled axes, in rows of up to `columns`. Heights are in inches.

    With `ax`, those axes are used as they are. With `width`, the figure is laid out for print.
    """
    if ax is not None:
        return _given_axes(ax, panels, width)
    inches = None if width is None else _inches(width)
    if not row_heights:
        columns = 2 if panels == 4 else columns
        columns = columns if inches is None else min(columns, max(1, int(inches // 3)))
    columns = min(columns, panels)
    heights = np.array(row_heights or [3.9] * ceil_div(panels, columns))
    size = (max(7.0, 5.2 * columns), heights.sum())
    figure = _Figure(size if inches is None else (inches, 0.65 * size[1]), layout="constrained")
    figure.is_for_print = inches is not None
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    axes = [figure.add_subplot(grid[divmod(index, columns)]) for index in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.92")
        panel.set_axisbelow(True)
    return figure, axes


def _given_axes(ax: Any, panels: int, width: Width) -> tuple[Any, list[Axes]]:
    axes = list(np.ravel(np.array(ax, object)))
    if width is not None:
        raise InputError("Your own axes have their size already. Leave out width, or ax.")
    if len(axes) != panels or not all(isinstance(one, Axes) for one in axes):
        raise InputError(
            f"This picture has {panels} panel{'s' if panels > 1 else ''}, and ax must hold as many "
            f"Matplotlib axes. Try figure, ax = plt.subplots(1, {panels})."
        )
    return axes[0].figure.figure, axes


def _inches(width: float | str) -> float:
    inches = _WIDTHS.get(width.lower(), width) if isinstance(width, str) else width
    if not isinstance(inches, int | float) or not 2 <= inches <= 50:
        raise InputError(
            f"width must be 'column', 'page' or from 2 to 50 inches, got {width!r}. Try width=3.25."
        )
    return inches


def _shrink_text(figure: Figure) -> None:
    """Shrink the text from its sizes for a screen to sizes for a paper."""
    ticks = {x for a in figure.axes for x in (*a.get_xticklabels(), *a.get_yticklabels())}
    for text in set(figure.findobj(Text)) - ticks:
        text.set_fontsize(min(9, _PRINTED_TEXT * float(text.get_fontsize())))
    for axes in figure.axes:
        axes.tick_params(labelsize=7, length=2)


def literal(text: str) -> str:
    """A user's text, escaped so that Matplotlib reads no formula or hidden legend entry in it."""
    text = printable("\n".join(map(without_controls, text.split("\n"))))
    return text.replace("$", r"\$").replace("_", " _" if text.startswith("_") else "_", 1)


def steps_axis(axes: Axes) -> None:
    """Label the x axis in environment steps."""
    axes.set_xlabel("environment steps")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def check_picture_path(path: PathLike | None) -> None:
    """Refuse a path whose ending is no picture format, or that holds someone else's file."""
    if path is None:
        return
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path} must end in one of {', '.join(_FORMATS)}. Try picture.png.")
    check_replaceable(path)


def save_figure(figure: Figure, path: PathLike | None) -> Figure:
    """Write the figure to `path`, if there is one, and return it."""
    if isinstance(figure, _Figure) and figure.is_for_print:
        figure.is_for_print = False  # so that drawing on it again shrinks nothing twice
        _shrink_text(figure)
    if path is not None:
        check_picture_path(path)
        write_file(path, render(figure, Path(path).suffix[1:].lower()))
    return figure


def render(figure: Any, kind: str) -> bytes:
    """The content of a picture file."""
    content = io.BytesIO()
    with matplotlib.rc_context(_REAL_TEXT):
        figure.savefig(content, format=kind, dpi=_DPI)
    return content.getvalue()
