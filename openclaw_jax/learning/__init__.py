"""The building blocks of the agents, as pure functions and frozen records.

Everything here works under `jit`, `vmap` and `grad`. In shapes, `T` counts the steps of a rollout,
`B` its environments, and `N` the samples of a batch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
