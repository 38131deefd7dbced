"""Validated input: a task's context, its result, and feedback."""

import contextlib
import difflib
import hashlib
import json
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from openclaw_jax.alignment import terms
from openclaw_jax.alignment.redaction import redacted
from openclaw_jax.alignment.technologies import built_in_technologies, technologies
from openclaw_jax.alignment.terms import HEADS, OPTIONS, Facts
from openclaw_jax.core.errors import InputError

MAX_BYTES = 2**20
MAX_NOTE, MAX_WORDS, MAX_PROJECT, MAX_TECHNOLOGIES = 200, 500, 500, 8
_SEARCHED = 4000  # characters beyond a limit that are searched, since a secret may straddle it


def choice(*allowed: str) -> BeforeValidator:
    """Accept one of the words, in any letter case."""

    def find(value: Any) -> str:
        for word in allowed:
            if isinstance(value, str) and value.strip().lower() == word.lower():
                return word
        raise ValueError(f"should be one of {', '.join(allowed)}")

    return BeforeValidator(find)


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        raise ValueError("should be a number")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _counted(value: Any) -> Any:
    """Reduce a list to its length, and text to its number, or to 1 if it is no number or flag."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return float({"true": 1, "false": 0, "": 0}.get(value.strip().lower(), value))
    return len(_listed(value)) if isinstance(value, str | list | tuple) else value


def _word(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("should be printable text")
    return redacted(text.strip()).lower()


Number = Annotated[float, BeforeValidator(_no_flag), Field(allow_inf_nan=False)]
Amount = Annotated[Number, Field(ge=0, le=1e12)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Rating = Annotated[Number, Field(ge=1, le=5)]
# A number, a flag, or a list of which only the length counts.
Count = Annotated[float, BeforeValidator(_counted), Field(ge=0, le=1e12, allow_inf_nan=False)]
Name = Annotated[str, Field(max_length=100), AfterValidator(_word)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Automation = Annotated[str, choice(*OPTIONS["automation_level"])]
Style = Annotated[str, choice(*OPTIONS["communication_style"])]


def tidied(given: Mapping[Any, Any]) -> dict[str, Any]:
    """The fields that are not null, with their names in lower case."""
    return {_field_name(k): v for k, v in given.items() if v is not None}


def _field_name(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def unwrapped(given: Mapping[Any, Any], name: str) -> dict[str, Any]:
    """The fields under the key `name`, merged with those at the top level."""
    beside = {k: x for k, x in given.items() if str(k).strip().lower() != name}
    inner = tidied(given).get(name, {})
    if not isinstance(inner, Mapping):
        raise InputError(f"{name} must be an object of fields, got {_brief(inner)}.")
    return _merged(beside, inner, name)


def _merged(beside: Mapping[Any, Any], inner: Mapping[Any, Any], what: str) -> dict[str, Any]:
    fields = {k: x for k, x in inner.items() if x is not None}
    spelling = {_field_name(k): k for k in fields}
    for key, value in beside.items():
        if value is None:
            continue
        key = spelling.get(_field_name(key), key)
        if isinstance(value, Mapping) and isinstance(fields.get(key), Mapping):
            fields[key] = _merged(value, fields[key], f"{what}.{key}")
        elif fields.setdefault(key, value) is not value and fields[key] != value:
            raise InputError(
                f"{what}.{key} is given twice, as {_brief(fields[key])} and as {_brief(value)}. "
                "Give it once."
            )
    return fields


def storable(text: str, limit: int) -> str:
    """Text without its secrets. A long one is cut, though well after `limit`, to save time."""
    return redacted(text.strip()[: limit + _SEARCHED].encode(errors="replace").decode())


def shortened(text: Any, what: str, limit: int) -> str | None:
    """Free text for storing: without its secrets, and cut to its limit with a warning."""
    if text is None:
        return None
    text = storable(str(text), limit)
    if len(text) > limit:
        warnings.warn(f"Only the first {limit} characters of {what} are kept.", stacklevel=3)
    return text[:limit] or None


class Input(pydantic.BaseModel):
    """A record of input. Names may have any letter case, and `null` counts as absent."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        return tidied(given) if isinstance(given, Mapping) else given

    @classmethod
    def validated(cls, given: Any, what: str) -> Self:
        """The record, or an `InputError` that names the field."""
        if not isinstance(given, Mapping):
            raise InputError(f"{what} must be an object of fields, got {_brief(given)}.")
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            raise InputError(" ".join(_explain(e, what) for e in error.errors()[:3])) from None

    @classmethod
    def parse(cls, given: Any, what: str, also_known: Iterable[str] = ()) -> Self:
        """Like `validated`, but also check the size limit, and mend or name misspellings."""
        if len(_text(given, what).encode(errors="replace")) > MAX_BYTES:
            raise InputError(f"{what} is larger than the limit of 1 MB. Leave out long texts.")
        record = cls.validated(given, what)
        given, slips = cls._mended(given, what, also_known)
        for wrong, right in slips.items():
            message = f"{wrong} is no field, and was read as the nearest. Did you mean {right}?"
            warnings.warn(message, stacklevel=3)
            record = cls.validated(given, what)
        own = {name: f"{what}.{name}" for name in also_known}
        others = {name: x for name, x in tidied(given).items() if name not in own}
        record._warn_of_typos(others, what, cls._paths(what) | own)
        return record

    @classmethod
    def _mended(
        cls, given: Mapping[Any, Any], what: str, also_known: Iterable[str]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """The fields with each plain slip put right, and the slips as pairs of paths.

        A slip is a field in the wrong group, or a name that is one letter off. It is put right if
        that field is not given as well, and takes the value.
        """
        fields, paths, slips = tidied(given), cls._paths(what), {}
        for path in cls._unknown(fields, what, also_known)[:20]:
            *group, name = path.removeprefix(f"{what}.").split(".", 1)
            near = difflib.get_close_matches(name, paths, n=1, cutoff=0.905)
            if not near or abs(len(near[0]) - len(name)) > 1:
                continue
            trial = {k: tidied(x) if isinstance(x, Mapping) else x for k, x in fields.items()}
            *new_group, new_name = paths[near[0]].removeprefix(f"{what}.").split(".")
            source = trial.get(group[0]) if group else trial
            target = trial.setdefault(new_group[0], {}) if new_group else trial
            if isinstance(source, dict) and name in source and new_name not in target:
                target[new_name] = source.pop(name)
                with contextlib.suppress(InputError):
                    cls.validated(trial, what)
                    fields, slips[path] = trial, paths[near[0]]
        return fields, slips

    @classmethod
    def _paths(cls, what: str) -> dict[str, str]:
        """The full path of each field of this record and of its nested records."""
        paths = {}
        for name, field in cls.model_fields.items():
            paths[name] = f"{what}.{name}"
            if isinstance(field.annotation, type) and issubclass(field.annotation, Input):
                paths |= field.annotation._paths(paths[name])
        return paths

    @classmethod
    def unused(cls, given: Any, what: str, also_known: Iterable[str] = ()) -> list[str]:
        """The paths of the given fields that have no effect."""
        fields = cls._mended(given, what, also_known)[0] if isinstance(given, Mapping) else {}
        return cls._unknown(fields, what, also_known)

    @classmethod
    def _unknown(cls, given: Any, what: str, also_known: Iterable[str] = ()) -> list[str]:
        paths = []
        for name, value in tidied(given if isinstance(given, Mapping) else {}).items():
            kind = cls.model_fields[name].annotation if name in cls.model_fields else None
            if isinstance(kind, type) and issubclass(kind, Input):
                paths += kind._unknown(value, f"{what}.{name}")
            elif name not in cls.model_fields and name not in also_known:
                paths.append(f"{what}.{name[:100]}")
        return paths

    def _warn_of_typos(self, given: Mapping[Any, Any], what: str, paths: dict[str, str]) -> None:
        for name, value in list(tidied(given).items())[:200]:
            if name in type(self).model_fields:
                if isinstance(group := getattr(self, name), Input) and isinstance(value, Mapping):
                    group._warn_of_typos(value, f"{what}.{name}", paths)
            elif near := difflib.get_close_matches(name[:100], paths, n=1, cutoff=0.8) or [
                field for field in paths if field.endswith(f"_{name}") and name != "id"
            ]:
                message = f"{what}.{name[:100]} is ignored. Did you mean {paths[near[0]]}?"
                warnings.warn(message, stacklevel=4)


class Context(Input):
    """A task about to be done."""

    task_type: Annotated[str, choice(*terms.TASK_TYPES)] = "T2"
    tech_stack: Names = Field(default_factory=list)
    user_mood: Annotated[str, choice(*terms.MOODS)] = "focused"
    time_of_day: Annotated[Number, Field(ge=0, le=24)] = 12.0
    project: Any = None  # this and `note` take any value, which `shortened` turns into text
    note: Any = None

    def technologies(self, default_stack: Iterable[str] = ()) -> list[str]:
        """The context's technologies, or those of `default_stack` if it names none."""
        names = technologies([storable(x, 100) for x in self.tech_stack[:100]] or default_stack)
        if len(names) > MAX_TECHNOLOGIES:
            left_out = _brief(names[MAX_TECHNOLOGIES:])
            message = f"Only {MAX_TECHNOLOGIES} technologies are learned about, and not {left_out}."
            warnings.warn(message, stacklevel=4)
        return list(names[:MAX_TECHNOLOGIES])

    def state(self, performance: float, default_stack: Iterable[str] = ()) -> np.ndarray:
        """The state `[17]`, as in openclaw-alignment: without a built-in technology, python."""
        stack = np.isin(terms.TECHNOLOGIES, built_in_technologies(self.tech_stack or default_stack))
        task, mood = terms.TASK_TYPES.index(self.task_type), terms.MOODS.index(self.user_mood)
        return terms.state_vector(task, stack, mood, self.time_of_day, performance)

    def key(self) -> str:
        """A hash that is equal for contexts with the same meaning, however they are spelled."""
        stack = technologies(self.tech_stack)
        return digest([self.task_type, stack, self.user_mood, self.time_of_day])


class Choice(Input):
    """Options for some of the heads. Those of the person's own choices are in `model_extra`."""

    model_config = pydantic.ConfigDict(extra="allow")
    agent: Name | None = None
    automation_level: Automation | None = None
    communication_style: Style | None = None
    confirmation_needed: bool | None = None

    def named(self) -> dict[str, Any]:
        """The built-in heads that have an option."""
        return {head: getattr(self, head) for head in HEADS if getattr(self, head) is not None}


class Tests(Input):
    """A result's group `test_result`."""

    coverage: Annotated[Number, Field(ge=0, le=100)] | None = None
    failed: Count | None = None


class Feedback(Input):
    """A result's group `user_feedback`."""

    accepted: bool | None = None
    revisions: Count | None = None
    rewrite_percentage: Fraction | None = None
    rating: Rating | None = None
    positive_comments: Count | None = None
    negative_comments: Count | None = None


class Metrics(Input):
    """A result's group `metrics`."""

    complexity: Amount | None = None
    duplication: Fraction | None = None
    lint_score: Fraction | None = None


class Result(Choice):
    """How a task went, and which options were really used."""

    decision_id: Name | None = None
    note: Any = None
    not_followed: Names = Field(default_factory=list)
    workflow: Name = "standard"
    duration: Amount | None = None
    errors: Count | None = None
    test_files_created: Count | None = None
    tests_passed: Count | None = None
    code_adoption: Fraction | None = None
    committed: bool | None = None
    approved: bool | None = None
    test_result: Tests = Field(default_factory=Tests)
    user_feedback: Feedback = Field(default_factory=Feedback)
    metrics: Metrics = Field(default_factory=Metrics)

    def facts(self) -> dict[str, float]:
        """The reported fields of `Facts`."""
        fields = vars(self) | vars(self.test_result) | vars(self.user_feedback) | vars(self.metrics)
        return {name: float(fields[name]) for name in Facts._fields if fields[name] is not None}


class LaterFeedback(Input):
    """Feedback that comes after a task."""

    decision_id: Name
    rating: Rating | None = None
    accepted: bool | None = None
    approved: bool | None = None
    correction: Any = None  # options, or words
    once: bool = False
    words: Any = None


def digest(value: Any) -> str:
    """A short fingerprint of JSON data, whatever the order of its keys."""
    text = _text(_ordered(value), "The input")
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()


def _ordered(value: Any) -> Any:
    if isinstance(value, Mapping):
        pairs = ((str(k), _ordered(v)) for k, v in value.items() if v is not None)
        return sorted(pairs, key=lambda pair: pair[0])
    return value


def _text(value: Any, what: str) -> str:
    def plain(x: Any) -> Any:
        return dict(x) if isinstance(x, Mapping) else str(x)

    try:
        return json.dumps(value, default=plain, skipkeys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        raise InputError(f"{what} is nested too deeply, or holds itself.") from None


def _brief(value: Any) -> str:
    text = "NaN" if isinstance(value, float) and math.isnan(value) else storable(repr(value), 60)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _explain(error: Any, what: str) -> str:
    place = ".".join([what, *map(str, error["loc"])])
    if error["type"] == "missing":
        return f"{place} is missing."
    if error["type"] == "extra_forbidden":
        return f"{place} is not a known setting."
    problem = re.sub(r"^(Input|String|List|Value error,) | or instance of \w+", "", error["msg"])
    return f"{place} {problem}, got {_brief(error['input'])}."
