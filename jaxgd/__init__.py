"""A gradient-descent laboratory on JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxgd.analysis import curvature as curvature
    from jaxgd.analysis import explain as explain
    from jaxgd.analysis import predict as predict
    from jaxgd.comparison import compare as compare
    from jaxgd.engine.cells import best as best
    from jaxgd.engine.cells import replay as replay
    from jaxgd.engine.descend import Run as Run
    from jaxgd.engine.descend import descend as descend
    from jaxgd.engine.scan import scan as scan
    from jaxgd.engine.surface import surface as surface
    from jaxgd.engine.sweep import sweep as sweep
    from jaxgd.errors import InputError as InputError
    from jaxgd.experiment.blackboard import first_steps as first_steps
    from jaxgd.fitting import fit as fit
    from jaxgd.optimizers.handwritten import adagrad as adagrad
    from jaxgd.optimizers.handwritten import gd as gd
    from jaxgd.problems import *  # noqa: F403

__version__ = "0.1.0"
# Each is imported on first use, so that the command line starts quickly.
_HOMES = {
    "errors": ["InputError"],
    "problems": ["Problem", "least_squares", "logistic", "softmax", "network", "quadratic"],
    "problems.functions": ["rosenbrock", "beale", "himmelblau", "rastrigin", "saddle"],
    "optimizers.handwritten": ["gd", "adagrad"],
    "engine.descend": ["descend", "Run"],
    "engine.sweep": ["sweep"],
    "engine.cells": ["best", "replay"],
    "engine.surface": ["surface"],
    "engine.scan": ["scan"],
    "comparison": ["compare"],
    "fitting": ["fit"],
    "experiment.blackboard": ["first_steps"],
    "analysis": ["curvature", "predict", "explain"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    if name == "figures":
        return import_module("jaxgd.figures")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"jaxgd.{home}"), name))
    raise AttributeError(f"module 'jaxgd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
