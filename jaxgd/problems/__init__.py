"""Pure losses, with their optimum where it is known. To add one, write its function and list it here."""

from collections.abc import Callable

from jaxgd.problems.classification import logistic, softmax
from jaxgd.problems.functions import beale, himmelblau, quadratic, rastrigin, rosenbrock, saddle
from jaxgd.problems.least_squares import least_squares
from jaxgd.problems.network import network
from jaxgd.problems.problem import Problem as Problem

_BUILT_IN: list[Callable[..., Problem]] = [
    least_squares, logistic, softmax, network, quadratic, rosenbrock, beale, himmelblau, rastrigin, saddle,
]  # fmt: skip
KINDS = {make.__name__: make for make in _BUILT_IN}
