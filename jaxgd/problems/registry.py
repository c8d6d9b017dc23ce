"""The built-in problems by name, and the checks that their data shares."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.arrays import as_numbers, frozen
from jaxgd.core.losses import REDUCTIONS
from jaxgd.core.problem import Maker, Problem
from jaxgd.errors import InputError
from jaxgd.names import Tree
from jaxgd.signatures import passes_to
from jaxgd.validation import Flag, one_of, validate

KINDS: dict[str, Callable[..., Problem]] = {}
_Reduction = Annotated[str, one_of(*REDUCTIONS)]


def built_in(make: Callable[..., Problem]) -> Callable[..., Problem]:
    """Offers a problem to configs as a `kind`, and gives its function `Problem`'s `bounds`, `project` and `l1`."""

    @passes_to(_constraints)
    @wraps(make)
    def maker(*args: Any, **keywords: Any) -> Problem:
        constraints = _constraints(**{name: keywords.pop(name, None) for name in ("bounds", "project", "l1")})
        problem = make(*args, **keywords)
        given = inspect.signature(make).bind(*args, **keywords).arguments
        arguments = copy.deepcopy({name: value for name, value in given.items() if name not in ("x", "y")})
        return replace(problem, **constraints, maker=Maker(maker, arguments, problem.init))

    KINDS[make.__name__] = maker
    return maker


def _constraints(*, bounds: Tree = None, project: Any = None, l1: float | None = None) -> dict[str, Any]:
    return {"bounds": copy.deepcopy(bounds), "project": project, "l1": l1 if np.any(l1) else None}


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
    validate("reduction", reduction, _Reduction)
    return frozen(x), frozen(y)


def zero_params(x: np.ndarray, intercept: bool, outputs: tuple[int, ...] = ()) -> Tree:
    """A linear model's parameters."""
    weights = np.zeros(x.shape[1:] + outputs)
    return {"w": weights, "b": np.zeros(outputs)} if validate("intercept", intercept, Flag) else {"w": weights}


def with_l2(problem: Problem, l2: float) -> Problem:
    return problem.with_numbers(l2=l2) if np.any(l2) else problem
