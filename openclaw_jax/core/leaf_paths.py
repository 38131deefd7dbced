"""Leaves by their paths, for storing them and for saying where two pytrees differ."""

from typing import Any, TypeVar

import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree, strongly_typed, structure_of, type_name

T = TypeVar("T")


def path_name(path: tuple[Any, ...]) -> str:
    """A leaf's path as `agent/policy/actor/...`."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def named_leaves(tree: PyTree) -> dict[str, Any]:
    """Every leaf by its path."""
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def filled_from(tree: T, source: PyTree, culprit: str) -> T:
    """`tree` with the leaves of `source`, whose static parts may differ but nothing else."""
    wanted, given = named_leaves(tree), named_leaves(source)
    for path in wanted | given:
        has, needs = (type_name(x[path]) if path in x else "nothing" for x in (given, wanted))
        if has != needs:
            raise InputError(
                f"{culprit} has {has} at {path!r}, where {needs} is needed. Use the same network "
                "and normalisation in both."
            )
    return structure_of(tree).unflatten(given[path] for path in wanted)


def same_types(before: PyTree, after: T, culprit: str) -> T:
    """`after`, strongly typed, if it can take the place of `before` in a compiled loop."""
    after = strongly_typed(after)
    advice = "Its structure, shapes and dtypes must stay as they start."
    if structure_of(before) != structure_of(after):
        raise InputError(
            f"{culprit} changed from {jax.tree.map(type_name, before)} "
            f"to {jax.tree.map(type_name, after)}. {advice}"
        )
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        if type_name(old) != type_name(new):
            where = f" at {path_name(path)!r}" if path else ""
            raise InputError(
                f"{culprit} changed{where} from {type_name(old)} to {type_name(new)}. {advice}"
            )
    return after
