"""Figures, in two stages: `kinds` turns results into a plain `Scene`, and `drawing` puts a scene on axes.

Each figure is a function here, such as `jaxgd.figures.contour(run, ax=ax)`. Names are imported on first use, so that
the first stage needs no matplotlib and the second no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
