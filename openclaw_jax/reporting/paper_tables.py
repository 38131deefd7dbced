"""Tables for other programs: CSV for pandas and spreadsheets, and LaTeX."""

from collections.abc import Mapping, Sequence
from typing import Any

from openclaw_jax.core.formatting import printable
from openclaw_jax.io.files import csv_text, spreadsheet_text
from openclaw_jax.io.text import without_controls

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "*": "{*}"}  # these two would extend the `\\` before them
)


def csv_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows that have the same keys, under a line of those keys."""
    cells = ([_cell(x) if isinstance(x, str) else x for x in r.values()] for r in rows)
    return csv_text([rows[0], *cells])


def _cell(text: str) -> str:
    return printable(spreadsheet_text(text))


def latex_text(text: str) -> str:
    r"""Text that LaTeX prints as it is.

    >>> print(latex_text("simple_spread, 5%"))
    simple\_spread, 5\%
    """
    return printable(without_controls(text)).translate(_LATEX_ESCAPES)


def latex_table(rows: Sequence[Sequence[str]], comment: str, footnote: str = "") -> str:
    """A `tabular` for the package booktabs. The cells are LaTeX; the first row is the heading."""
    heading, *body = (" & ".join(row) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    lines = [f"% {comment}", begin, r"\toprule", heading, r"\midrule", *body, r"\bottomrule"]
    if footnote:
        lines.append(rf"\multicolumn{{{len(rows[0])}}}{{l}}{{\footnotesize {footnote}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])
