"""A problem made again with other arguments, such as `hidden`, of the function that made it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxgd.core.problem import Maker, Problem
from jaxgd.errors import InputError, call_user_code
from jaxgd.names import Tree
from jaxgd.problems.registry import KINDS

_NOT_REMADE = ("x", "y", "l1", "l2")  # the last two are traced


def made_by(function: Callable[..., Any], settings: Mapping[str, Any]) -> Problem:
    """The problem that a user's function builds from those of the `settings` that it takes."""
    takes = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    arguments = {name: value for name, value in settings.items() if takes_any or name in takes}
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise InputError(
            "the problem must be a jaxgd.Problem, as in Problem(loss, init), or a function that builds one from "
            f"settings named problem.…; this function is {error}"
        ) from None
    problem = call_user_code("the function that builds the problem failed", lambda: function(**arguments))
    if not isinstance(problem, Problem):
        raise InputError(f"the function that builds the problem must return a jaxgd.Problem, not {problem!r:.60}")
    return replace(problem, maker=Maker(function, arguments, problem.init))


def arguments_of(problem: Problem) -> set[str]:
    """The names that `remade` takes."""
    if (maker := problem.maker) is None:
        return set()
    names = {*maker.arguments, *inspect.signature(maker.function).parameters}
    if maker.function not in KINDS.values():
        return names
    return names.difference(_NOT_REMADE) if problem.is_built_in else set()


def remade(problem: Problem, changes: Mapping[str, Any]) -> Problem:
    """It keeps the numbers, the start and the standardising that it has been given since it was made."""
    maker = problem.maker
    if maker is None or all(name in maker.arguments and x is maker.arguments[name] for name, x in changes.items()):
        return problem
    if maker.function not in KINDS.values():
        fresh = made_by(maker.function, {**maker.arguments, **changes}).with_numbers(**maker.numbers)
        if problem.scaling is not None and fresh.scaling is None:
            fresh = fresh.standardised()
        return replace(fresh, init=_start_for(fresh, problem, changes))
    rows = dict(zip("xy", problem.data, strict=True)) if "x" in inspect.signature(maker.function).parameters else {}
    fresh = maker.function(**{**maker.arguments, **rows, **changes})
    parts = {name: getattr(fresh, name) for name in ("loss", "data", "predict", "window", "maker")}
    parts |= {name: getattr(fresh, name) for name in ("bounds", "project") if name in changes}
    init = _start_for(fresh, problem, changes)
    return replace(problem, **parts, init=init, metrics={**problem.metrics, **fresh.metrics})


def _start_for(fresh: Problem, problem: Problem, changes: Mapping[str, Any]) -> Tree:
    """The fresh problem's, unless the old one had been given another than its function made."""
    assert problem.maker is not None
    now, structure = jax.tree.flatten(problem.init)
    made, made_structure = jax.tree.flatten(problem.maker.init)
    if structure == made_structure and all(map(np.array_equal, now, made)):  # type: ignore[operator]
        return fresh.init
    if problem.layout != fresh.layout:
        raise InputError(f"problem.{next(iter(changes))} changes the parameters, so the problem's own init cannot fit")
    return problem.init
