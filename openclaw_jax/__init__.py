"""Reinforcement learning in JAX: rollout and update compile into one XLA program.

Names are imported on first use, so importing the package is instant and starts nothing.
"""

import lazy_loader

from openclaw_jax import built_in

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
built_in.register()
