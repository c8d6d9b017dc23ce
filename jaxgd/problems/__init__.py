"""The built-in problems. To add one, write a function under `@built_in` in a module that is imported here."""

from jaxgd.core.problem import Problem
from jaxgd.problems import classification, functions, least_squares, network
from jaxgd.problems.registry import KINDS

__all__ = ["KINDS", "Problem", "classification", "functions", "least_squares", "network"]
