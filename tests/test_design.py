"""The layers hold, and docs/api.md is the public interface."""

import ast
import graphlib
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
    ("io",),
    ("learning",),
    ("agents", "envs"),
    ("wrappers",),
    ("data", "execution", "storage"),
    ("training",),
    ("experiments", "reporting", "serving"),
    APPLICATIONS,
    ("cli",),
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text()
    for path in (ROOT / "openclaw_jax").rglob("*.py")
}
HEIGHT = {package: height for height, layer in enumerate(LAYERS) for package in layer}
SECTIONS = dict(
    re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", (ROOT / "docs/api.md").read_text(), re.M | re.S)
)


def imported_modules(source):
    """Wherever the import stands, also inside a function."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (f"{prefix}{alias.name}" for alias in node.names):
                if name.startswith("openclaw_jax."):
                    yield name if name in SOURCES else name.rpartition(".")[0]


def sources_of(package):
    return {name: text for name, text in SOURCES.items() if name.split(".")[1] == package}


def test_every_package_is_in_a_layer():
    assert {name.split(".")[1] for name in SOURCES if name.count(".") > 1} == HEIGHT.keys()


@pytest.mark.parametrize("package", HEIGHT)
def test_imports_point_down(package):
    modules = {name for text in sources_of(package).values() for name in imported_modules(text)}
    used = {name.split(".")[1] for name in modules if "." in name} - {package}
    assert {name for name in used if HEIGHT[name] > HEIGHT[package]} == set()
    assert package not in APPLICATIONS or used.isdisjoint(APPLICATIONS)


# What applications share with the library beyond its public names. This list should only shrink.
INTERNAL = {
    # Plumbing: errors, files, tables, statistics and pictures.
    "core.errors": "MAX_SEED checked_episodes checked_seed unknown whole_number",
    "core.config": "core_count",
    "core.extras": "require",
    "execution": "compiler",
    "core.formatting": "format_table",
    "io": "folders guard",
    "io.documents": "damaged parse_json read_toml read_versioned",
    "io.embeddings": "SentenceEncoder has_embeddings is_at_hand",
    "io.files": "PathLike check_version csv_text decode_text read_bytes replacing safe_name "
    "spreadsheet_text write_atomically",
    "io.folders": "hold",
    "io.guard": "check_replaceable check_writable remove_file reserve write_file",
    "io.numbers": "read_numbers",
    "io.tables": "Headerless MissingColumns Table as_option heading_key read_table",
    "io.text": "name_key visible without_controls",
    "reporting": "style",
    "reporting.animation": "Animation",
    "envs.canvas": "Canvas WIDTH font",
    "reporting.statistics": "Estimate mean_interval share_interval",
    # Names, presets and stored runs.
    "agents.presets": "tuned",
    "core.fingerprint": "holds_users_code",
    "core.identity": "checksum",
    "core.leaf_paths": "filled_from named_leaves",
    "core.preset_tables": "Preset",
    "core.record": "marked_field",
    "core.registry": "ENVS label_of",
    "storage": "run_folder",
    "training.fitting": "check_policy",
    "training.rollout": "pieces",
    "training.standing": "chosen",
    # Parts of agents and environments.
    "agents.neural": "OptimizingAgent",
    "core": "draws",
    "core.loops": "bounded_while",
    "core.node": "changes_only_numbers with_attributes",
    "core.pytree": "take",
    "core.spaces": "unbounded",
    "envs.self_play": "SelfPlay",
    "serving.policy_file": "Stored",
    "serving.predictor": "Predictor",
    "serving.sources": "read",
    "learning.convolution": "convolution",
    "learning.layers": "dense orthogonal",
    "learning.minibatches": "check_divides",
    "learning.precision": "Precision call_with_precision",
    "learning.schedules": "ramp",
    "learning.shuffle": "permutations",
    "learning.sum_tree": "SumTree",
    "wrappers.base": "innermost_state",
}


def test_applications_use_public_names_and_the_listed_ones():
    public = {*oc.__all__, *oc.learning.__all__, *oc.wrappers.__all__}
    used = {
        (node.module.removeprefix("openclaw_jax."), alias.name)
        for package in APPLICATIONS
        for text in sources_of(package).values()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom)
        and re.match(rf"openclaw_jax\b(?!\.{package})", node.module)
        for alias in node.names
        if alias.name not in public
    }
    assert used == {(module, name) for module, names in INTERNAL.items() for name in names.split()}


def test_imports_form_no_circle():
    graph = {name: set(imported_modules(text)) for name, text in SOURCES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= SOURCES.keys()


@pytest.mark.parametrize("package", [p for p in HEIGHT if HEIGHT[p] < HEIGHT["traffic"]])
def test_no_lower_layer_names_an_application(package):
    # Matplotlib has an argument `alignment=`, and Atari and MinAtar a game called Freeway.
    words = re.compile(
        r'(?i)alignment(?!=)|traffic|territory|recommend|freeway(?!",|-MinAtar)|catalogue'
    )
    assert [name for name, text in sources_of(package).items() if words.search(text)] == []


def test_only_storage_and_messages_see_the_paths_of_leaves():
    """Elsewhere, what is split, rounded or left out is declared by a type or a field."""
    reading = re.compile(r"named_leaves\(|path_name\(|_with_path\(|keystr\(")
    assert {name for name, text in SOURCES.items() if reading.search(text)} == {
        f"openclaw_jax.{name}"
        for name in (
            "alignment.learners.gradients",  # it names the arrays that a profile stores
            "core.leaf_paths",
            "core.remaking",  # it matches the leaves of two versions of one value
            "data.checks",
            "data.files",
            "envs.adapters.playground",  # it names the stored fields that a randomiser drew
            "envs.check",
            "envs.episode_checks",
            "learning.equinox_torso",  # it names the parameters
            "reporting.loggers",
            "serving.export",
            "serving.policy_file",
            "storage.hook_changes",
            "training.checkpoint",
        )
    }


def test_results_are_written_through_the_guard():
    """The modules here write only formats that they recognise, in folders that they lock."""
    writing = re.compile(
        r"write_atomically\(|replacing\(|\.write_(text|bytes)\(|open\(.*, \"[wax]|shutil\.copy"
    )
    assert {name for name, text in SOURCES.items() if writing.search(text)} == {
        f"openclaw_jax.{name}"
        for name in (
            "alignment.assistants.shared_files",  # only our part of a person's file
            "alignment.store.database",
            "cli.hosts",  # to a pipe
            "experiments.job",
            "experiments.study",
            "experiments.workers",  # to a pipe
            "io.files",
            "io.folders",
            "io.guard",
            "storage.tensor_file",
            "territory.play.player",
        )
    }


def test_no_method_is_compared_by_identity():
    def is_member(node):
        return isinstance(node, ast.Attribute) and re.match(r"[A-Z]\w+\.|type\(", ast.unparse(node))

    compared = [
        f"{name}: {ast.unparse(node)}"
        for name, text in SOURCES.items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Compare)
        and isinstance(node.ops[0], ast.Is | ast.IsNot)
        and any(map(is_member, [node.left, *node.comparators]))
    ]
    assert compared == []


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


@pytest.mark.parametrize(
    "name",
    ["openclaw_jax", *(f"openclaw_jax.{a}" for a in ("learning", "wrappers", *APPLICATIONS))],
)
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
