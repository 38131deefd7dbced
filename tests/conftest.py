"""Settings for all tests. They come first, because JAX reads them when it starts."""

import importlib.metadata
import os
from pathlib import Path

# Most programs here run for milliseconds, so compiling them well would be most of the time.
QUICK_FLAGS = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": "true",
    "xla_cpu_parallel_codegen_split_count": 1,
}
if importlib.metadata.version("jaxlib").startswith("0.10."):  # later ones have one code generator
    QUICK_FLAGS["xla_cpu_use_fusion_emitters"] = "false"
os.environ["XLA_FLAGS"] = " ".join(f"--{name}={value}" for name, value in QUICK_FLAGS.items())
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
# The workers, the commands that they start and later test runs share one compilation cache.
# `pytest --cache-clear` empties it.
CACHE = Path(__file__).parents[1] / ".pytest_cache" / "d" / "xla"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(CACHE)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

import collections
import gc

import hypothesis
import jax
import pytest

from openclaw_jax.execution import compiler, sizing, xla_options

# Tracing makes many objects and little garbage.
gc.set_threshold(100_000, 20, 20)

hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")

# What users get: the library's options, and XLA's defaults in place of the quick flags.
USERS_OPTIONS = xla_options.LASTING | {"xla_llvm_disable_expensive_passes": False}
if "xla_cpu_use_fusion_emitters" in QUICK_FLAGS:
    USERS_OPTIONS["xla_cpu_use_fusion_emitters"] = True
OPTIMIZED_PROGRAMS = collections.OrderedDict()

# These defaults hold for module fixtures too, which are made before any fixture below.
xla_options.LASTING = xla_options.BRIEF
sizing.core_count = lambda: 1  # the tests' workers fill the cores


@pytest.fixture(autouse=True)
def _follow_markers(request, monkeypatch):
    if request.node.get_closest_marker("optimized"):
        monkeypatch.setattr(xla_options, "LASTING", USERS_OPTIONS)
        monkeypatch.setattr(compiler, "_programs", OPTIMIZED_PROGRAMS)
    if request.node.get_closest_marker("second_core"):
        monkeypatch.setattr(sizing, "core_count", lambda: 2)


@pytest.fixture
def own_programs(_follow_markers, monkeypatch):
    """For a test that patches what programs are traced from: it shares none with other tests."""
    monkeypatch.setattr(compiler, "_programs", collections.OrderedDict())


@pytest.fixture
def compilations():
    """A list that grows each time JAX traces or compiles anything."""
    events = []

    def listen(event, duration, **details):
        if "/jax/core/compile/" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a file's tests in one worker, where they share compiled programs."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
