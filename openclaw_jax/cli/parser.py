"""Reading a command line, with the standard library's argparse."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from openclaw_jax.cli.arguments import Argument, WithSettings, arguments_of
from openclaw_jax.cli.help import command_help, menu_help, usage
from openclaw_jax.core import registry
from openclaw_jax.core.errors import InputError, unknown

T = TypeVar("T")

_FLAG = re.compile(r"--[^=\s]+(?==|$)")


class HelpRequested(Exception):
    """The command line asks for help. The message is the text to print."""

    def __init__(self, sections: Sequence[str]) -> None:
        super().__init__("\n\n".join(sections))


class _KeepOrder(argparse.Action):
    """Stores a flag's words after those of all earlier flags, so that the last spelling wins."""

    def __call__(self, parser: Any, namespace: Any, words: Any, flag: Any = None) -> None:
        vars(namespace).pop(self.dest, None)
        setattr(namespace, self.dest, words)


class _Parser(argparse.ArgumentParser):
    """Takes the flags that all commands share, and raises `InputError` instead of printing."""

    def __init__(self, command: str) -> None:
        super().__init__(
            prog=f"openclaw-jax {command}".strip(),
            add_help=False,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # the result holds only what was typed
        )
        self.add_argument("-h", "--help", action="store_true")
        self.add_argument("--import", action="append")
        # Any other word with a single dash is a value. argparse would take -1e-3 for a flag.
        self._negative_number_matcher = re.compile(r"-[^-]")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")

    def declare(self, argument: Argument, spellings: Sequence[str]) -> None:
        """Add an argument. Its words are converted after parsing, for clearer messages."""
        nargs = "*" if argument.takes_several else None
        if argument.is_positional:
            self.add_argument(argument.name, nargs=nargs or "?")
        elif argument.is_switch:
            self.add_argument(*spellings, dest=argument.name, action="store_true")
        else:
            action = "extend" if argument.option.repeatable else "store"
            self.add_argument(*spellings, dest=argument.name, action=action, nargs=nargs)


def parse(kind: type[T], argv: Sequence[str], command: str) -> T:
    """The dataclass `kind` from the words after `command`. Each `--import MODULE` is imported."""
    parser, arguments = _Parser(command), arguments_of(kind)
    typed = dict.fromkeys(match[0] for word in argv if (match := _FLAG.match(word)))
    known = {"--help", "--import"}
    for argument in arguments:  # a flag may be typed with underscores
        spellings = [name for name in typed if name.replace("_", "-") == argument.label]
        parser.declare(argument, spellings or [argument.label])
        known.update(spellings)
    # Any other flag is a setting or a mistake. It takes the words up to the next flag.
    others = [name for name in typed if name not in known]
    for name in others:
        parser.add_argument(name, dest=name, nargs="*", action=_KeepOrder)
    lists = {*others, *(x.label for x in arguments if x.takes_several)}
    found = vars(parser.parse_intermixed_args([x for word in argv for x in _opened(word, lists)]))

    for module in found.get("import", ()):
        registry.import_module(module)
    has_settings = issubclass(kind, WithSettings)
    if "help" in found and not has_settings:
        raise HelpRequested(command_help(kind, parser.prog))
    if others and not has_settings:
        raise unknown("option", others[0], flags_of(kind))
    result = _filled(kind, found, parser)
    if isinstance(result, WithSettings):
        result.settings = {name: words for name, words in found.items() if name in others}
        if "help" in found:
            raise HelpRequested([*command_help(kind, parser.prog), *result.settings_help()])
    return result


def _opened(word: str, lists: set[str]) -> list[str]:
    """`--hidden=32` as two words, since argparse would let no further value follow it."""
    flag, equals, value = word.partition("=")
    is_list = flag in lists or flag.replace("_", "-") in lists
    return [flag, value] if equals and is_list and not value.startswith("--") else [word]


def _filled(kind: type[T], found: dict[str, Any], parser: _Parser) -> T:
    values = {}
    for argument in arguments_of(kind):
        if found.get(argument.name) == [] and not argument.takes_several:
            values[argument.name] = argument.value_of("--")  # which Python 3.11 drops from --x=--
        elif argument.name in found:
            values[argument.name] = argument.value_of(found[argument.name])
        elif argument.is_required:
            parser.error(f"{argument.synopsis} is missing from `{usage(kind, parser.prog)}`")
        elif argument.is_positional and argument.takes_several:
            values[argument.name] = ()
    return kind(**values)


def flags_of(kind: type) -> list[str]:
    """The flags that a command's dataclass declares."""
    return [argument.label for argument in arguments_of(kind) if not argument.is_positional]


def choose(
    command: str, argv: Sequence[str], summaries: Mapping[str, str], about: str = ""
) -> list[str]:
    """The name of one of the commands in `summaries`, followed by the words for that command.

    `--json` and `--import` may also come before the name. `about` introduces the help.
    """
    parser = _Parser(command)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("words", nargs=argparse.REMAINDER)
    namespace, other_flags = parser.parse_known_args(argv)
    found = vars(namespace)
    words = [*other_flags, *found.get("words", ())]  # such a flag is refused as a command
    if "help" in found or words in ([], ["help"]):
        raise HelpRequested(menu_help(parser.prog, summaries, about))
    if words[0] not in summaries:
        raise unknown(f"{command} command".strip(), words[0], summaries)
    words += [f"--import={module}" for module in found.get("import", ())]
    return [*words, "--json"] if "json" in found else words


def dispatch(
    command: str, argv: Sequence[str], table: Mapping[str, tuple[type, Callable[[Any], None]]]
) -> None:
    """Run the subcommand that `argv` names. The table gives each its arguments and its function."""
    summaries = {name: (kind.__doc__ or "").split("\n")[0] for name, (kind, _) in table.items()}
    name, *rest = choose(command, argv, summaries)
    kind, function = table[name]
    function(parse(kind, rest, f"{command} {name}"))
