"""Experiments: `load` reads a config, `prepare` checks all of it, and the work that it gives returns `Results`.

The three parts are `config`, `work` and `output`. Names are imported on first use, so a report is redrawn without JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
