"""Linear regression."""

from dataclasses import dataclass

import chex
import jax
from numpy.typing import ArrayLike

from jaxgd.core import losses
from jaxgd.core.builtin import BuiltIn
from jaxgd.core.problem import Problem
from jaxgd.names import Tree
from jaxgd.problems import qr
from jaxgd.problems.constrained import constrained_optimum
from jaxgd.problems.registry import built_in, checked_rows, with_l2, zero_params


@dataclass(frozen=True)
class LeastSquares(BuiltIn):
    reduction: str

    kind = "least_squares"
    is_linear_model = is_quadratic = True
    solve = staticmethod(qr.solve_least_squares)
    solve_constrained = staticmethod(constrained_optimum)
    compress = staticmethod(qr.compress_least_squares)

    def __call__(self, params: Tree, data: Tree, l2: chex.Numeric | None = None) -> jax.Array:
        x, y = data
        errors = losses.squared_error(losses.linear(params, x), y)
        return losses.total(errors, self.reduction) + losses.l2_penalty(params["w"], l2)


@built_in
def least_squares(
    x: ArrayLike, y: ArrayLike, reduction: str = "mean", *, intercept: bool = True, l2: float = 0
) -> Problem:
    """The squared error (b + x·w − y)², reduced over the rows, plus l2·‖w‖².

    Args:
        x: the features, of shape (n,) or (n, d).
        y: the targets, of shape (n,).
        reduction: "mean", "sum" or "half_mean".
        intercept: whether there is a `b`.
        l2: the penalty, which spares `b`.
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over `b` and `w`, which start at 0. `w` has shape (d,), or is a scalar for x of shape (n,).

    >>> from jaxgd import least_squares
    >>> line = least_squares([0, 1, 2], [1, 3, 5]).optimum
    >>> print(round(line.params["b"], 9), round(line.params["w"], 9))
    1.0 2.0
    """
    x, y = checked_rows(x, y, reduction)
    return with_l2(Problem(LeastSquares(reduction), zero_params(x, intercept), (x, y), predict=losses.linear), l2)
