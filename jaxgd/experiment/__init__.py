"""Experiments: `load` reads a config, `prepare` checks all of it, and the work that it gives returns `Results`."""

from jaxgd.experiment.config import Config, load
from jaxgd.experiment.results import Results
from jaxgd.experiment.work import prepare

__all__ = ["Config", "Results", "load", "prepare"]
