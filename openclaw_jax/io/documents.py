"""JSON and TOML, within limits of size and nesting."""

import json
import re
import tomllib
from collections.abc import Callable
from typing import Any

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike, check_version, decode_text, read_bytes
from openclaw_jax.io.text import visible

MAX_DEPTH = 32
# The time that tomllib takes over a dotted key grows with the square of its length.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
# TOML's strings and comments, then what a web page, a word processor or a chat puts between them.
_TOML_PARTS = re.compile(
    r'(?P<kept>"{3}(?:\\.?+|[^\\])*?(?:"{3,5}|\Z)|"(?:\\[^\n]|[^"\\\n])*+"?'
    r"|'{3}.*?(?:'{3,5}|\Z)|'[^'\n]*+'?|#[^\n]*+)"
    r'|[“„](?P<double>[^“”„"\n]*+)[”“]'
    r"|‘(?P<single>[^‘’'\n]*+)’|(?P<fence>^```\w*$)|[^\x00-\x7f]",
    re.DOTALL | re.MULTILINE,
)


def parse_json(content: str | bytes, where: PathLike, advice: str) -> Any:
    """A JSON value. `advice` says what to do if it is not one."""
    return _parsed(lambda: json.loads(content), "JSON", where, advice)


def read_versioned(path: PathLike, newest: int, advice: str, *, limit_mb: int) -> dict[str, Any]:
    """A JSON object that this library wrote, without its `format_version`."""
    content = parse_json(read_bytes(path, limit_mb=limit_mb), path, advice)
    if not isinstance(content, dict) or type(content.get("format_version")) is not int:
        raise damaged(path, advice)
    check_version(content.pop("format_version"), newest, path)
    return content


def damaged(path: PathLike, advice: str) -> InputError:
    """The error for a stored file that does not hold what it should."""
    return InputError(f"{path} is truncated or damaged. {advice}")


def read_toml(path: PathLike) -> dict[str, Any]:
    """A TOML file of up to 1 MB, also if it was pasted with no-break spaces or curly quotes."""
    text = _TOML_PARTS.sub(_as_typed, decode_text(read_bytes(path, limit_mb=1), path))
    if _DEEP_KEY.search(text):
        raise _too_deep(path)
    try:
        return _parsed(lambda: tomllib.loads(text), "TOML", path, "")
    except InputError as error:
        if not (
            place := re.search(r"\(at (?:line (\d+), column \d+|end of document)\)", str(error))
        ):
            raise
        line = text.split("\n")[int(place[1]) - 1] if place[1] else text.rstrip().split("\n")[-1]
        raise InputError(
            f"{error}The line is `{line.strip()[:80]}`. {_toml_advice(line)}"
        ) from None


def _as_typed(part: re.Match[str]) -> str:
    match part.lastgroup:
        case "kept":
            return part[0]
        case "double":
            return f'"{part["double"]}"'
        case "single":
            return f"'{part['single']}'"
        case "fence":
            return ""
    return visible(part[0]).replace("\u3000", " ").replace("−", "-")


def _toml_advice(line: str) -> str:
    if re.search(r'"[^"]*\\', line):
        return r"Put a Windows path in single quotes, as in 'C:\data\counts.csv'."
    if re.search(r"=\s*-?\d+,\d", line):
        return "Write numbers with a decimal point and no commas, as in `name = 1250.5`."
    return 'Write lines like `name = 0.9`, `name = "text"` or `name = true`.'


def check_limits(value: Any, where: PathLike) -> None:
    """Refuse lists and tables that are nested too deeply, and numbers that no float can hold."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if any(isinstance(x, int) and x.bit_length() > 1000 for x in level):
            raise _too_long(where)
        nested = {id(x): x for x in level if isinstance(x, dict | list | tuple)}.values()
        level = [item for x in nested for item in (x.values() if isinstance(x, dict) else x)]
    if level:
        raise _too_deep(where)


def _parsed(parse: Callable[[], Any], language: str, where: PathLike, advice: str) -> Any:
    try:
        value = parse()
    except RecursionError:
        raise _too_deep(where) from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{where} is damaged or not valid {language}: {error}. {advice}") from None
    except ValueError:  # Python's own limit on the digits of an int
        raise _too_long(where) from None
    check_limits(value, where)
    return value


def _too_deep(where: PathLike) -> InputError:
    return InputError(f"{where} is nested more deeply than the limit of {MAX_DEPTH} levels.")


def _too_long(where: PathLike) -> InputError:
    return InputError(f"{where} holds a number that is longer than the limit of 300 digits.")
