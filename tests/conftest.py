"""Settings for all tests. They come first, because JAX reads them when it starts."""

import os

# Most programs here run for milliseconds, so optimising them would be most of the suite's time.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"

import hypothesis
import jax
import pytest

from openclaw_jax.execution import sizing, xla_options

hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _quick_compiles(request, monkeypatch):
    if not request.node.get_closest_marker("optimized"):
        monkeypatch.setattr(xla_options, "LASTING", xla_options.BRIEF)


@pytest.fixture(autouse=True)
def _cores(request, monkeypatch):
    """The tests' workers fill the cores, so a run takes a second one only where a test asks."""
    cores = 2 if request.node.get_closest_marker("second_core") else 1
    monkeypatch.setattr(sizing, "core_count", lambda: cores)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Commands keep a compilation cache, which must not be the user's."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("xla"))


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
