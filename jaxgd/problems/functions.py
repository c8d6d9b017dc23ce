"""Test functions: a quadratic with given eigenvalues, and the usual ones of x and y."""

from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxgd.arrays import as_numbers, frozen
from jaxgd.core.builtin import BuiltIn, HessianFactors, Optimum, Solution
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.names import Tree
from jaxgd.problems.constrained import constrained_optimum
from jaxgd.problems.registry import built_in
from jaxgd.validation import check_int

MOST_ROTATED = 10_000  # eigenvalues, as the rotation is a dense matrix


def _solve_quadratic(problem: Problem) -> Solution:
    eigenvalues, centre, axes = problem.data
    diagonal = eigenvalues if axes is None else eigenvalues @ axes**2
    degeneracy = None if eigenvalues.all() else "collinear"
    return Solution(Optimum({"w": centre}, 0.0), degeneracy, HessianFactors({"w": diagonal}))


@dataclass(frozen=True)
class Quadratic(BuiltIn):
    kind = "quadratic"
    has_rows = False
    is_quadratic = True

    def __call__(self, params: Tree, data: Tree) -> jax.Array:
        eigenvalues, centre, axes = data
        offset = params["w"] - centre
        return jnp.sum(eigenvalues * (offset if axes is None else axes @ offset) ** 2) / 2


class ConvexQuadratic(Quadratic):
    solve = staticmethod(_solve_quadratic)
    solve_constrained = staticmethod(constrained_optimum)


@built_in
def quadratic(eigenvalues: ArrayLike, *, optimum: ArrayLike = 0.0, rotation_seed: int | None = None) -> Problem:
    """½ (w − optimum)ᵀ H (w − optimum).

    Args:
        eigenvalues: those of H, of shape (d,).
        optimum: one number, or one for each eigenvalue.
        rotation_seed: draws random eigenvectors, in place of the axes.
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over `w`, of shape (d,), which starts 1 away from the optimum in each coordinate.

    >>> from jaxgd import quadratic
    >>> quadratic([1, 25], optimum=[2, 3]).optimum.params["w"].tolist()
    [2.0, 3.0]
    """
    spectrum, centre = as_numbers(eigenvalues, "eigenvalues"), as_numbers(optimum, "optimum")
    if spectrum.ndim != 1 or not spectrum.size or centre.shape not in ((), spectrum.shape):
        raise InputError(
            f"give a list of eigenvalues and an optimum to match, not shapes {spectrum.shape} and {centre.shape}"
        )
    centre, axes, size = centre + np.zeros_like(spectrum), None, len(spectrum)
    if rotation_seed is not None:
        if size > MOST_ROTATED:
            raise InputError(f"a rotated quadratic may have {MOST_ROTATED:,} eigenvalues; leave rotation_seed out")
        random = np.random.default_rng(check_int("rotation_seed", rotation_seed))
        axes = np.linalg.qr(random.normal(size=(size, size))).Q
    return Problem(
        ConvexQuadratic() if np.all(spectrum >= 0) else Quadratic(),
        {"w": centre + 1},
        jax.tree.map(frozen, (spectrum, centre, axes)),
        window={f"w[{index}]": (middle - 1.5, middle + 1.5) for index, middle in enumerate(centre[:2])},
    )


def _point(x: float, y: float) -> Tree:
    return {"x": np.float64(x), "y": np.float64(y)}


@dataclass(frozen=True)
class Rosenbrock(BuiltIn):
    kind = "rosenbrock"
    minima = (_point(1, 1),)

    def __call__(self, p: Tree, a: chex.Numeric = 1.0, b: chex.Numeric = 100.0) -> jax.Array:
        return (a - p["x"]) ** 2 + b * (p["y"] - p["x"] ** 2) ** 2


@built_in
def rosenbrock() -> Problem:
    """(a − x)² + b(y − x²)² with a = 1 and b = 100: a curved, narrow valley with its minimum at (1, 1).

    Args:
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over the scalars `x` and `y`, which starts at (−1.2, 1).

    >>> from jaxgd import rosenbrock
    >>> print(rosenbrock()({"x": 0.0, "y": 1.0}))
    101.0
    """
    return Problem(Rosenbrock(), _point(-1.2, 1), window={"x": (-2, 2), "y": (-1, 3)})


@dataclass(frozen=True)
class Beale(BuiltIn):
    kind = "beale"
    minima = (_point(3, 0.5),)

    def __call__(self, p: Tree) -> jax.Array:
        x, y = p["x"], p["y"]
        return (1.5 - x + x * y) ** 2 + (2.25 - x + x * y**2) ** 2 + (2.625 - x + x * y**3) ** 2


@built_in
def beale() -> Problem:
    """(1.5 − x + xy)² + (2.25 − x + xy²)² + (2.625 − x + xy³)²: flat valleys between steep walls.

    Args:
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over the scalars `x` and `y`, which starts at (1, 1.5).

    >>> from jaxgd import beale
    >>> print(beale()({"x": 3.0, "y": 0.5}))
    0.0
    """
    return Problem(Beale(), _point(1, 1.5), window={"x": (-4.5, 4.5), "y": (-4.5, 4.5)})


@dataclass(frozen=True)
class Himmelblau(BuiltIn):
    kind = "himmelblau"
    minima = (
        _point(3, 2),
        _point(-2.805118086952745, 3.131312518250573),
        _point(-3.779310253377747, -3.283185991286170),
        _point(3.584428340330492, -1.848126526964404),
    )

    def __call__(self, p: Tree) -> jax.Array:
        return (p["x"] ** 2 + p["y"] - 11) ** 2 + (p["x"] + p["y"] ** 2 - 7) ** 2


@built_in
def himmelblau() -> Problem:
    """(x² + y − 11)² + (x + y² − 7)²: four minima of the same depth.

    Args:
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over the scalars `x` and `y`, which starts at (0, 0).

    >>> from jaxgd import himmelblau
    >>> print(himmelblau()({"x": 3.0, "y": 2.0}))
    0.0
    """
    return Problem(Himmelblau(), _point(0, 0), window={"x": (-5, 5), "y": (-5, 5)})


@dataclass(frozen=True)
class Rastrigin(BuiltIn):
    kind = "rastrigin"
    minima = (_point(0, 0),)

    def __call__(self, p: Tree, a: chex.Numeric = 10.0) -> chex.Numeric:
        return sum(value**2 + a * (1 - jnp.cos(2 * jnp.pi * value)) for value in (p["x"], p["y"]))


@built_in
def rastrigin() -> Problem:
    """Σ (v² + a(1 − cos 2πv)) over v = x, y, with a = 10: a local minimum near every pair of whole numbers.

    Args:
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over the scalars `x` and `y`, which starts at (3.3, 2.6).

    >>> from jaxgd import rastrigin
    >>> print(rastrigin()({"x": 1.0, "y": 0.0}))
    1.0
    """
    return Problem(Rastrigin(), _point(3.3, 2.6), window={"x": (-5.12, 5.12), "y": (-5.12, 5.12)})


@dataclass(frozen=True)
class Saddle(BuiltIn):
    kind = "saddle"

    def __call__(self, p: Tree) -> jax.Array:
        return p["x"] ** 2 - p["y"] ** 2


@built_in
def saddle() -> Problem:
    """x² − y², which has no minimum.

    Args:
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over the scalars `x` and `y`, which starts at (1.5, 0.001).

    >>> from jaxgd import saddle
    >>> print(saddle()({"x": 1.0, "y": 2.0}))
    -3.0
    """
    return Problem(Saddle(), _point(1.5, 0.001), window={"x": (-2, 2), "y": (-2, 2)})
