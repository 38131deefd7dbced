import pytest

from openclaw_jax.alignment import AlignmentEngine


@pytest.fixture
def engine(tmp_path):
    with AlignmentEngine(tmp_path, 0) as engine:
        yield engine
