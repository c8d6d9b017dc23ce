"""What a built-in loss knows beyond its formula."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.names import Tree


class Optimum(NamedTuple):
    params: Tree
    loss: float


class HessianFactors(NamedTuple):
    """What solving a problem shows of its Hessian, penalty included. A factor F stands for the matrix FᵀF."""

    diagonal: Tree  # at the optimum, up to a constant, which tells the units of each parameter
    upper_bound: np.ndarray = np.empty((0, 0))  # a factor over (b, w) of one output; the Hessian nowhere exceeds it
    at_optimum: np.ndarray | None = None  # a factor over the flat parameters


class Solution(NamedTuple):
    """The exact minimum of a convex problem."""

    optimum: Optimum | None
    # Why there is no single answer: "collinear", "underdetermined", "separable" or "partly_separable".
    degeneracy: str | None = None
    hessian: HessianFactors = HessianFactors(None)


class BuiltIn:
    """The base of jaxgd's own losses and metrics, which are frozen dataclasses with a `__call__`.

    These facts belong to the loss, so a problem that is given another loss keeps none of them. The defaults
    describe a user's loss, of which nothing is known.
    """

    kind = "custom"
    has_rows = True  # whether its data is rows, which minibatches can draw from
    is_linear_model = False  # a convex loss of b + x·w
    is_quadratic = False
    better = "lower"  # or "higher", for a metric such as accuracy
    minima: tuple[Tree, ...] = ()  # with the default values of its numbers
    # From a problem to its exact solution.
    solve: Callable[..., Solution] | None = None
    # From a convex problem that has constraints to its optimum, or None.
    solve_constrained: Callable[..., Optimum | None] | None = None
    # From a problem to whether its classes are shown to be separable, with less work than solving it.
    is_separable: Callable[..., bool] | None = None
    # From a problem to one with less data, and the same loss and derivatives over all the rows.
    compress: Callable[..., Any] | None = None

    def under_constraints(self) -> "BuiltIn":
        """The facts that still hold, which say nothing of where the minima are."""
        facts = BuiltIn()
        for name in ("kind", "has_rows", "is_linear_model", "is_quadratic", "solve_constrained", "compress"):
            setattr(facts, name, getattr(self, name))
        return facts
