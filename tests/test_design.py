"""The layers hold, and docs/api.md is the public interface."""

import ast
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import openclaw_jax as oc

ROOT = Path(__file__).parent.parent
APPLICATIONS = ("alignment", "traffic", "territory", "recommender")
LAYERS = [
    ("core",),
    ("agents", "envs"),
    ("training",),
    ("experiments", "reporting", "serving"),
    APPLICATIONS,
    ("cli",),
]
HEIGHT = {package: height for height, layer in enumerate(LAYERS) for package in layer}
SECTIONS = dict(
    re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", (ROOT / "docs/api.md").read_text(), re.M | re.S)
)


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                if parts[0] == "openclaw_jax" and parts[1:]:
                    yield parts[1]


@pytest.mark.parametrize("package", HEIGHT)
def test_imports_point_down(package):
    paths = list((ROOT / "openclaw_jax" / package).rglob("*.py"))
    used = {name for path in paths for name in imported_packages(path)} - {package}
    assert paths
    assert {name for name in used if HEIGHT[name] > HEIGHT[package]} == set()
    assert package not in APPLICATIONS or used.isdisjoint(APPLICATIONS)


def shown_signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


@pytest.fixture(scope="module")
def classes():
    found = {}
    for entry in pkgutil.walk_packages(oc.__path__, "openclaw_jax."):
        for name, kind in inspect.getmembers(importlib.import_module(entry.name), inspect.isclass):
            if kind.__module__ == entry.name:
                found.setdefault(name, []).append(kind)
    return found


@pytest.mark.parametrize("name", ["openclaw_jax", *(f"openclaw_jax.{a}" for a in APPLICATIONS)])
def test_the_page_lists_every_export_with_its_signature(name, classes):
    module, listed = importlib.import_module(name), set()
    for head, member, signature in re.findall(r"`(\w+)(?:\.(\w+))?(\(.*?\))?`", SECTIONS[name]):
        if head in module.__all__:
            listed.add(head)
        if member:
            owners = [kind for kind in classes[head] if has_member(kind, member)]
            assert len(owners) == 1, f"{head}.{member}"
            assert not signature or shown_signature(getattr(owners[0], member)) == signature
        elif signature and head not in ("sample", "contains"):
            assert shown_signature(getattr(module, head)) == signature
    assert listed == set(module.__all__)


def has_member(kind, member):
    if hasattr(kind, member) or member in getattr(kind, "__dataclass_fields__", ()):
        return True
    return re.search(rf"self\.{member}\b[^(\n]*=", inspect.getsource(kind)) is not None
