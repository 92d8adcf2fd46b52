"""Make image classifiers fragile along their data's low-variance directions, and measure it.

Names are imported on first use, so that the command can start without waiting for JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
