"""Tuned settings and budgets for Traffic-v0."""

from openclaw_jax.core.registry import Preset

PRESETS: dict[str, dict[str, Preset]] = {}
