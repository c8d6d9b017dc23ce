"""Experiments: `load` reads a config, `prepare` checks all of it, and the work that it gives returns `Results`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxgd.experiment.config import Config, load
    from jaxgd.experiment.results import Results
    from jaxgd.experiment.work import prepare

__all__ = ["Config", "Results", "load", "prepare"]
# Each is imported on first use, so that a report is redrawn without JAX.
_HOMES = {"Config": "config", "load": "config", "Results": "results", "prepare": "work"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
