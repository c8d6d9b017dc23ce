"""The built-in problems by name, and the checks that their data shares."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.arrays import as_numbers, frozen
from jaxgd.core.losses import REDUCTIONS
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, unknown
from jaxgd.names import Tree

Make = TypeVar("Make", bound=Callable[..., Problem])
KINDS: dict[str, Callable[..., Problem]] = {}


def built_in(make: Make) -> Make:
    """Offers a problem to configs as a `kind`."""
    KINDS[make.__name__] = make
    return make


def checked_rows(x: ArrayLike, y: ArrayLike, reduction: str) -> tuple[np.ndarray, np.ndarray]:
    """Read-only copies of x, as (n,) or (n, d), and y, as (n,)."""
    x, y = as_numbers(x, "x"), as_numbers(y, "y")
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if x.ndim not in (1, 2) or y.ndim != 1:
        raise InputError(f"x must have shape (n,) or (n, d) and y (n,), but they have {x.shape} and {y.shape}")
    if len(x) != len(y):
        raise InputError(f"x and y must have the same length, but x has {len(x)} rows and y has {len(y)}")
    if x.size == 0:
        raise InputError(f"the data is empty: x has shape {x.shape}")
    if reduction not in list(REDUCTIONS):
        raise unknown("reduction", reduction, REDUCTIONS)
    return frozen(x), frozen(y)


def zero_params(x: np.ndarray, intercept: bool, outputs: tuple[int, ...] = ()) -> Tree:
    """A linear model's parameters."""
    weights = np.zeros(x.shape[1:] + outputs)
    return {"w": weights, "b": np.zeros(outputs)} if intercept else {"w": weights}


def with_l2(problem: Problem, l2: float) -> Problem:
    return problem.with_numbers(l2=l2) if l2 else problem
