"""Reading what earlier releases stored about an environment that has since been renamed."""

from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError


class Successor(NamedTuple):
    """Today's name and class of an environment, and the settings that make it the earlier one."""

    name: str
    class_name: str
    settings: dict[str, Any]


SUCCESSORS: dict[str, Successor] = {}  # by the stored name


def with_present_names(stored: Any) -> Any:
    """Stored JSON in which every described environment has today's name and class."""
    if isinstance(stored, list):
        return list(map(with_present_names, stored))
    if not isinstance(stored, dict):
        return stored
    if stored.keys() >= {"name", "class", "settings"} and (now := SUCCESSORS.get(stored["name"])):
        settings = now.settings | stored["settings"]
        return stored | {"name": now.name, "class": now.class_name, "settings": settings}
    return {key: with_present_names(value) for key, value in stored.items()}


def check_not_retired(name: object) -> None:
    """Refuse a name that is gone, and say what replaces it."""
    for old, now in SUCCESSORS.items():
        if old != now.name and old.lower() == str(name).lower():
            settings = ", ".join(f"{key}={value!r}" for key, value in now.settings.items())
            raise InputError(f"{old} has been replaced. Try {now.name} with {settings}.")
