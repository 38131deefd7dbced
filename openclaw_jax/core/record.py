"""Frozen records of arrays, and what their fields can declare."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax

from openclaw_jax.core.node import call_text
from openclaw_jax.core.pytree import PyTree


def static_field(**options: Any) -> Any:
    """A field of a `Record` that is part of its structure, and not traced."""
    return dataclasses.field(metadata={"static": True}, **options)


def marked_field(**marks: Any) -> Any:
    """A field of a `Record` that declares something about all its leaves.

    Args:
        marks: `split_by` names the setting that gives the length of their first axis, which is
            split between the devices of a run. `exact` keeps quantisation away from them.
            `fills_up` says that they start as zeros and are written from the front.
            `zero_if_not_stored` gives zeros to a run that was stored without them.
    """
    return dataclasses.field(metadata=marks)


@dataclass_transform(
    frozen_default=True, field_specifiers=(dataclasses.field, static_field, marked_field)
)
class Record:
    """A frozen dataclass whose fields are all pytree children."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        jax.tree_util.register_dataclass(
            dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        )

    def __repr__(self) -> str:
        return call_text(type(self).__name__, vars(self))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


class Lockstep(Record):
    """A record that is the same for every seed of a sweep, such as a counter.

    A sweep keeps it unbatched, so a `cond` on it runs one branch and a write at it stays a
    slice update. It must not depend on keys or on data.
    """


def leaf_marks(tree: PyTree, mark: str, inherited: Any = None) -> list[Any]:
    """For each leaf, what the nearest field around it declares under `mark`, or None."""
    found = []
    for node in jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Record)):
        if not isinstance(node, Record):
            found.append(inherited)
            continue
        for field in dataclasses.fields(node):  # type: ignore[arg-type]
            if not field.metadata.get("static"):
                declared = field.metadata.get(mark, inherited)
                found += leaf_marks(getattr(node, field.name), mark, declared)
    return found
