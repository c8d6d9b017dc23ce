"""A gradient-descent laboratory on JAX."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxgd.analysis import curvature as curvature
    from jaxgd.analysis import explain as explain
    from jaxgd.analysis import predict as predict
    from jaxgd.api.best import best as best
    from jaxgd.api.best import replay as replay
    from jaxgd.api.compare import compare as compare
    from jaxgd.api.descend import Run as Run
    from jaxgd.api.descend import descend as descend
    from jaxgd.api.surface import surface as surface
    from jaxgd.api.sweep import sweep as sweep
    from jaxgd.errors import InputError as InputError
    from jaxgd.execution.scan import scan as scan
    from jaxgd.experiment.blackboard import first_steps as first_steps
    from jaxgd.fitting import fit as fit
    from jaxgd.optimizers.handwritten import adagrad as adagrad
    from jaxgd.optimizers.handwritten import gd as gd
    from jaxgd.problems import Problem as Problem
    from jaxgd.problems.classification import *  # noqa: F403
    from jaxgd.problems.functions import *  # noqa: F403
    from jaxgd.problems.least_squares import *  # noqa: F403
    from jaxgd.problems.network import *  # noqa: F403

__version__ = "0.1.0"
# Each is imported on first use, so that the command line starts quickly.
_HOMES = {
    "errors": ["InputError"],
    "problems": ["Problem"],
    "api.descend": ["descend", "Run"],
    "api.sweep": ["sweep"],
    "api.best": ["best", "replay"],
    "api.surface": ["surface"],
    "execution.scan": ["scan"],
    "api.compare": ["compare"],
    "fitting": ["fit"],
    "experiment.blackboard": ["first_steps"],
    "analysis": ["curvature", "predict", "explain"],
}


def _built_in() -> dict[str, Any]:
    return import_module("jaxgd.problems").KINDS | import_module("jaxgd.optimizers.handwritten").RULES


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"jaxgd.{home}"), name))
    if name == "__all__":
        return __dir__()
    if name.isidentifier() and not name.startswith("_"):
        if find_spec(f"jaxgd.{name}"):
            return import_module(f"jaxgd.{name}")
        if name in _built_in():
            return globals().setdefault(name, _built_in()[name])
    raise AttributeError(f"module 'jaxgd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*(name for names in _HOMES.values() for name in names), *_built_in(), "figures"]
