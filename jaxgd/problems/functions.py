"""Test functions: a quadratic with given eigenvalues, and the usual landscapes over x and y."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.core.problem import Optimum, Problem, Solution, built_in
from jaxgd.errors import InputError
from jaxgd.names import Tree, as_numbers

Pair = tuple[float, float]


@built_in
def quadratic(eigenvalues: Any, *, optimum: Any = 0.0, rotation_seed: int | None = None) -> Problem:
    """½ (w − optimum)ᵀ H (w − optimum), from a start 1 away in each coordinate.

    H has the given eigenvalues, along the axes or, with `rotation_seed`, along random directions.
    """
    spectrum, centre = as_numbers(eigenvalues, "eigenvalues").copy(), as_numbers(optimum, "optimum")
    if spectrum.ndim != 1 or not spectrum.size or centre.shape not in ((), spectrum.shape):
        raise InputError(
            f"give a list of eigenvalues and an optimum to match, not shapes {spectrum.shape} and {centre.shape}"
        )
    centre = centre + np.zeros_like(spectrum)
    axes = None
    if rotation_seed is not None:
        axes = np.linalg.qr(np.random.default_rng(rotation_seed).normal(size=spectrum.shape * 2)).Q
    has_minimum = bool(np.all(spectrum >= 0))
    return Problem(
        _quadratic,
        {"w": centre + 1},
        (spectrum, centre, axes),
        window={f"w[{index}]": (middle - 1.5, middle + 1.5) for index, middle in enumerate(centre[:2])},
        kind="quadratic",
        solve=_solve_quadratic if has_minimum else None,
    )


def _quadratic(params: Tree, data: Tree) -> jax.Array:
    spectrum, centre, axes = data
    offset = params["w"] - centre
    return jnp.sum(spectrum * (offset if axes is None else axes @ offset) ** 2) / 2


def _solve_quadratic(problem: Problem) -> Solution:
    spectrum, centre, axes = problem.data
    diagonal = spectrum if axes is None else spectrum @ axes**2
    return Solution(Optimum({"w": centre}, 0.0), None if spectrum.all() else "collinear", {"w": diagonal})


def _landscape(loss: Callable[..., Any], start: Pair, x: Pair, y: Pair, *minima: Pair) -> Problem:
    def point(pair: Pair) -> Tree:
        return {"x": np.float64(pair[0]), "y": np.float64(pair[1])}

    window, kind = {"x": x, "y": y}, loss.__name__.removeprefix("_")
    return Problem(loss, point(start), window=window, minima=tuple(map(point, minima)), kind=kind)


def _rosenbrock(p: Tree, a: Any = 1.0, b: Any = 100.0) -> jax.Array:
    return (a - p["x"]) ** 2 + b * (p["y"] - p["x"] ** 2) ** 2


@built_in
def rosenbrock() -> Problem:
    """(a − x)² + b(y − x²)² with a = 1 and b = 100: a curved, narrow valley."""
    return _landscape(_rosenbrock, (-1.2, 1), (-2, 2), (-1, 3), (1, 1))


def _beale(p: Tree) -> jax.Array:
    x, y = p["x"], p["y"]
    return (1.5 - x + x * y) ** 2 + (2.25 - x + x * y**2) ** 2 + (2.625 - x + x * y**3) ** 2


@built_in
def beale() -> Problem:
    """Flat valleys between steep walls."""
    return _landscape(_beale, (1, 1.5), (-4.5, 4.5), (-4.5, 4.5), (3, 0.5))


def _himmelblau(p: Tree) -> jax.Array:
    return (p["x"] ** 2 + p["y"] - 11) ** 2 + (p["x"] + p["y"] ** 2 - 7) ** 2


@built_in
def himmelblau() -> Problem:
    """Four minima of the same depth."""
    minima = [
        (3.0, 2.0),
        (-2.805118086952745, 3.131312518250573),
        (-3.779310253377747, -3.283185991286170),
        (3.584428340330492, -1.848126526964404),
    ]
    return _landscape(_himmelblau, (0, 0), (-5, 5), (-5, 5), *minima)


def _rastrigin(p: Tree, a: Any = 10.0) -> Any:
    return sum(value**2 + a * (1 - jnp.cos(2 * jnp.pi * value)) for value in (p["x"], p["y"]))


@built_in
def rastrigin() -> Problem:
    """A bowl with a local minimum near every pair of whole numbers."""
    return _landscape(_rastrigin, (3.3, 2.6), (-5.12, 5.12), (-5.12, 5.12), (0, 0))


def _saddle(p: Tree) -> jax.Array:
    return p["x"] ** 2 - p["y"] ** 2


@built_in
def saddle() -> Problem:
    """x² − y², which has no minimum."""
    return _landscape(_saddle, (1.5, 0.001), (-2, 2), (-2, 2))
