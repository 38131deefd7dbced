"""The text that --help prints."""

import ast
import contextlib
import dataclasses
import inspect
import itertools
import shutil
import textwrap
from collections.abc import Iterable, Mapping

from openclaw_jax.cli.arguments import Argument, arguments_of

_WIDEST_PAGE, _WIDEST_HEAD = 100, 26  # in characters
_SHARED = [
    ("--import MODULE", "Import a module that registers your own agents or environments."),
    ("-h, --help", "Show this help."),
]


def usage(kind: type, program: str) -> str:
    """How a command is typed: its positional arguments, and any flags that it requires."""
    arguments = sorted(arguments_of(kind), key=lambda argument: not argument.is_positional)
    words = [
        argument.synopsis if argument.default is dataclasses.MISSING else f"[{argument.synopsis}]"
        for argument in arguments
        if argument.is_positional or argument.is_required
    ]
    return " ".join([program, *words, "[options]"]).replace(" | ", "|")


def command_help(kind: type, program: str) -> list[str]:
    """The sections of the help of a command whose arguments are the dataclass `kind`."""
    arguments, docs = arguments_of(kind), field_docs(kind)
    positionals = [argument for argument in arguments if argument.is_positional]
    options = [argument for argument in arguments if not argument.is_positional]
    sections = [f"usage: {usage(kind, program)}"]
    sections += map(wrapped, inspect.cleandoc(kind.__doc__ or "").split("\n\n"))
    if positionals:
        sections.append(section("arguments", [_row(x, docs) for x in positionals]))
    return [*sections, section("options", [*(_row(x, docs) for x in options), *_SHARED])]


def menu_help(program: str, summaries: Mapping[str, str], about: str) -> list[str]:
    """The sections of the help of a program that has several commands."""
    ending = (
        "Each command has its own --help. With any of them, --import MODULE loads your own "
        "agents, environments and presets."
    )
    sections = [wrapped(about), section("commands", summaries.items()), wrapped(ending)]
    return [f"usage: {program} COMMAND [options]", *filter(None, sections)]


def section(title: str, rows: Iterable[tuple[str, str]]) -> str:
    """A title over two columns. A head that is too wide for the first gets a line of its own."""
    rows = list(rows)
    width = max((len(head) for head, _ in rows if len(head) <= _WIDEST_HEAD), default=0)
    indent, lines = " " * (width + 4), [f"{title}:"]
    for head, text in rows:
        body = wrapped(text, indent)
        if len(head) > width:
            lines.append(f"  {head}\n{body}".rstrip())
        else:
            lines.append(f"  {head:{width}}  {body.lstrip()}".rstrip())
    return "\n".join(lines)


def wrapped(text: str, indent: str = "") -> str:
    """A paragraph that fits the terminal. No line breaks inside a flag or an address."""
    return textwrap.fill(
        " ".join(text.split()),
        min(max(shutil.get_terminal_size().columns, 60), _WIDEST_PAGE),
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def field_docs(kind: type) -> dict[str, str]:
    """The string below each field of a dataclass. Python keeps these only in the source."""
    docs = {}
    for base in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        with contextlib.suppress(OSError, TypeError):  # a class that was made at run time
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            assert isinstance(definition, ast.ClassDef)
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(doc))):
                        docs[name] = " ".join(doc.split())
    return docs


def _row(argument: Argument, docs: dict[str, str]) -> tuple[str, str]:
    text, default = argument.option.help or docs.get(argument.name, ""), argument.default
    if not argument.is_switch and default not in (dataclasses.MISSING, None, "", ()):
        words = default if isinstance(default, tuple) else (default,)
        text += f" (default: {' '.join(map(str, words))})"
    return argument.synopsis, text
