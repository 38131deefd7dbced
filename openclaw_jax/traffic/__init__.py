"""Speed limits and ramp meters on a freeway. docs/traffic.md describes the model.

Each folder imports only from those before it: counts, model, sumo, control.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
