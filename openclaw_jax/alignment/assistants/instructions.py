"""What was learned, as a block in a file of instructions, for assistants without hooks."""

import re
from pathlib import Path
from typing import Any

from openclaw_jax.alignment.assistants import prompt
from openclaw_jax.alignment.assistants.shared_files import read_shared, write_shared
from openclaw_jax.alignment.engine import AlignmentEngine
from openclaw_jax.alignment.reports.practice import BEST_GUESS
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.core.errors import InputError

BEGIN, END = "<!-- openclaw-jax align: begin -->", "<!-- openclaw-jax align: end -->"
_MARK = re.compile(f"(?m)^\ufeff?[ \t]*({re.escape(BEGIN)}|{re.escape(END)})[ \t]*\r?$")


def write_instructions(engine: AlignmentEngine, rules: Rules, path: Path) -> dict[str, Any]:
    """Put the block in a file, in place of the one that it has or else at its end."""
    old = read_shared(path)
    marks, newline = list(_MARK.finditer(old)), "\r\n" if "\r\n" in old else "\n"
    if [mark[1] for mark in marks] not in ([], [BEGIN, END]):
        raise InputError(
            f"{path} was left as it is. It needs one line {BEGIN} and then one {END}, or neither."
        )
    lines = _lines(engine.in_project(path.absolute().parent), rules)
    block = newline.join([BEGIN, *lines, END])
    if marks:
        text = old[: marks[0].start(1)] + block + old[marks[1].end(1) :]
    else:
        gap = "" if not old else newline if old.endswith("\n") else 2 * newline
        text = old + gap + block + newline
    if text != old:
        write_shared(path, text)
    return {"file": path, "changed": text != old, "instructions": "\n".join(lines)}


def _lines(engine: AlignmentEngine, rules: Rules) -> list[str]:
    report = engine.report()
    usual = {
        head: found["option"]
        for head, found in report["practice"].items()
        if found["why"] != BEST_GUESS
    }
    asking = "words" if usual.get("confirmation_needed", True) else "never"
    lines = [
        "## How the person likes coding tasks done",
        "",
        "`openclaw-jax align instructions` writes this block, and replaces any edit in it.",
        "",
        *prompt.points(rules, usual, engine.standing_preferences(), asking, can_hand_over=True),
    ]
    if findings := [text for text in report["findings"] if re.search("[Yy]ou .*prefer ", text)]:
        lines += [
            "",
            "What their earlier tasks show, as told to them:",
            *(f"- {x}" for x in findings),
        ]
    # Nothing that the person wrote may open a comment, which would hide the rest of the file.
    return [line.replace("<!--", "&lt;!--") for line in lines]
