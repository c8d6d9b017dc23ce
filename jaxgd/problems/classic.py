"""Problems 1 to 18 of Moré, Garbow and Hillstrom, "Testing unconstrained optimization software" (1981).

Each is a sum of squared residuals, which its function gives, over one vector `x`. It begins at the paper's start.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.core.builtin import BuiltIn
from jaxgd.core.problem import Problem
from jaxgd.names import Tree

Residuals = Callable[[jax.Array], jax.Array]
_STARTS: "dict[SumOfSquares, Sequence[float]]" = {}


@dataclass(frozen=True)
class SumOfSquares(BuiltIn):
    residuals: Residuals
    minimum: tuple[float, ...]

    def __call__(self, params: Tree) -> jax.Array:
        return jnp.sum(self.residuals(params["x"]) ** 2)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.residuals.__name__

    @property
    def minima(self) -> tuple[Tree, ...]:  # type: ignore[override]
        return ({"x": np.array(self.minimum, float)},)


def problems() -> dict[str, Problem]:
    """All of them by name, in the paper's order."""
    return {loss.kind: Problem(loss, {"x": np.array(start, float)}) for loss, start in _STARTS.items()}


def _problem(start: Sequence[float], minimum: Sequence[float]) -> Callable[[Residuals], Residuals]:
    """`minimum` is a global one. Where the paper rounds it, Newton's method has refined it."""

    def register(residuals: Residuals) -> Residuals:
        _STARTS[SumOfSquares(residuals, tuple(minimum))] = start
        return residuals

    return register


def _numbers(text: str) -> np.ndarray:
    return np.array(text.split(), float)


@_problem([-1.2, 1], [1, 1])
def rosenbrock(x: jax.Array) -> jax.Array:
    return jnp.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


@_problem([0.5, -2], [5, 4])
def freudenstein_roth(x: jax.Array) -> jax.Array:
    return jnp.array([-13 + x[0] + ((5 - x[1]) * x[1] - 2) * x[1], -29 + x[0] + ((x[1] + 1) * x[1] - 14) * x[1]])


@_problem([0, 1], [1.0981593297e-05, 9.106146739867])
def powell_badly_scaled(x: jax.Array) -> jax.Array:
    return jnp.array([1e4 * x[0] * x[1] - 1, jnp.exp(-x[0]) + jnp.exp(-x[1]) - 1.0001])


@_problem([1, 1], [1e6, 2e-6])
def brown_badly_scaled(x: jax.Array) -> jax.Array:
    return jnp.array([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2])


@_problem([1, 1], [3, 0.5])
def beale(x: jax.Array) -> jax.Array:
    return jnp.array([y - x[0] * (1 - x[1] ** i) for i, y in enumerate([1.5, 2.25, 2.625], 1)])


@_problem([0.3, 0.4], [0.2578252136704, 0.2578252136704])
def jennrich_sampson(x: jax.Array) -> jax.Array:
    i = np.arange(1.0, 11)
    return 2 + 2 * i - jnp.exp(i * x[0]) - jnp.exp(i * x[1])


@_problem([-1, 0, 0], [1, 0, 0])
def helical_valley(x: jax.Array) -> jax.Array:
    turns = jnp.arctan(x[1] / x[0]) / (2 * np.pi) + jnp.where(x[0] < 0, 0.5, 0)
    return jnp.array([10 * (x[2] - 10 * turns), 10 * (jnp.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]])


@_problem([1, 1, 1], [0.08241055974979, 1.13303609203, 2.343695178643])
def bard(x: jax.Array) -> jax.Array:
    y = _numbers("0.14 0.18 0.22 0.25 0.29 0.32 0.35 0.39 0.37 0.58 0.73 0.96 1.34 2.10 4.39")
    u = np.arange(1.0, 16)
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


@_problem([0.4, 1, 0], [0.3989561378388, 1.000019084488, 0])
def gaussian(x: jax.Array) -> jax.Array:
    rising = _numbers("0.0009 0.0044 0.0175 0.0540 0.1295 0.2420 0.3521")
    y, t = np.concatenate([rising, [0.3989], rising[::-1]]), (8 - np.arange(1, 16)) / 2
    return x[0] * jnp.exp(-x[1] * (t - x[2]) ** 2 / 2) - y


@_problem([0.02, 4000, 250], [0.005609636471028, 6181.346346286, 345.2236346241])
def meyer(x: jax.Array) -> jax.Array:
    y = _numbers("34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872")
    return x[0] * jnp.exp(x[1] / (45 + 5.0 * np.arange(1, 17) + x[2])) - y


@_problem([5, 2.5, 0.15], [50, 25, 1.5])
def gulf(x: jax.Array) -> jax.Array:
    t = np.arange(1, 100) / 100
    y = 25 + (-50 * np.log(t)) ** (2 / 3)
    return jnp.exp(-(jnp.abs(y - x[1]) ** x[2]) / x[0]) - t


@_problem([0, 10, 20], [1, 10, 1])
def box_3d(x: jax.Array) -> jax.Array:
    t = np.arange(1, 11) / 10
    return jnp.exp(-t * x[0]) - jnp.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


@_problem([3, -1, 0, 1], [0, 0, 0, 0])
def powell_singular(x: jax.Array) -> jax.Array:
    return jnp.array([x[0] + 10 * x[1], 5**0.5 * (x[2] - x[3]), (x[1] - 2 * x[2]) ** 2, 10**0.5 * (x[0] - x[3]) ** 2])


@_problem([-3, -1, -3, -1], [1, 1, 1, 1])
def wood(x: jax.Array) -> jax.Array:
    valleys = [10 * (x[1] - x[0] ** 2), 1 - x[0], 90**0.5 * (x[3] - x[2] ** 2), 1 - x[2]]
    return jnp.array([*valleys, 10**0.5 * (x[1] + x[3] - 2), (x[1] - x[3]) / 10**0.5])


@_problem([0.25, 0.39, 0.415, 0.39], [0.192806934579, 0.1912823287344, 0.1230565069263, 0.1360623306838])
def kowalik_osborne(x: jax.Array) -> jax.Array:
    y = _numbers("0.1957 0.1947 0.1735 0.1600 0.0844 0.0627 0.0456 0.0342 0.0323 0.0235 0.0246")
    u = _numbers("4 2 1 0.5 0.25 0.167 0.125 0.1 0.0833 0.0714 0.0625")
    return y - x[0] * (u**2 + u * x[1]) / (u**2 + u * x[2] + x[3])


@_problem([25, 5, -5, -1], [-11.59443990476, 13.20363005121, -0.4034394881769, 0.2367787744557])
def brown_dennis(x: jax.Array) -> jax.Array:
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


@_problem(
    [0.5, 1.5, -1, 0.01, 0.02], [0.375410052107, 1.935846912712, -1.464687136613, 0.01286753464006, 0.02212269966167]
)
def osborne_1(x: jax.Array) -> jax.Array:
    y = _numbers(
        "0.844 0.908 0.932 0.936 0.925 0.908 0.881 0.850 0.818 0.784 0.751 0.718 0.685 0.658 0.628 0.603 0.580 "
        "0.558 0.538 0.522 0.506 0.490 0.478 0.467 0.457 0.448 0.438 0.431 0.424 0.420 0.414 0.411 0.406"
    )
    t = 10.0 * np.arange(33)
    return y - x[0] - x[1] * jnp.exp(-t * x[3]) - x[2] * jnp.exp(-t * x[4])


@_problem([1, 2, 1, 1, 1, 1], [1, 10, 1, 5, 4, 3])
def biggs_exp6(x: jax.Array) -> jax.Array:
    t = np.arange(1, 14) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * jnp.exp(-t * x[0]) - x[3] * jnp.exp(-t * x[1]) + x[5] * jnp.exp(-t * x[4]) - y
