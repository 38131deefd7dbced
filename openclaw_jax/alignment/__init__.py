"""Learns how one person likes coding tasks done. docs/alignment.md describes it."""

from typing import TYPE_CHECKING

from openclaw_jax.core.lazy import exports

if TYPE_CHECKING:
    from openclaw_jax.alignment.engine import AlignmentEngine as AlignmentEngine
    from openclaw_jax.alignment.simulation import simulate as simulate
else:
    __all__, __getattr__, __dir__ = exports(
        __name__, {"engine": ["AlignmentEngine"], "simulation": ["simulate"]}
    )
