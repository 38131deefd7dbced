"""Variable speed limits on a freeway with an on-ramp. docs/traffic.md describes the model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
