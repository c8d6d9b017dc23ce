"""The minimum of a convex built-in problem under bounds, a projection or an L1 penalty."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxgd.arrays import usual_promotion
from jaxgd.core import loop
from jaxgd.core.builtin import Optimum
from jaxgd.core.constraints import Constraints
from jaxgd.core.problem import Problem
from jaxgd.core.step import Descent, State, stateless
from jaxgd.names import Tree
from jaxgd.optimizers.handwritten import fista

_FIRST_STEPS, _MOST_STEPS, _MOST_WORK = 64, 2**20, 4e9  # the last is steps times the numbers in the data
_POWER_ITERATIONS = 30
_AT_REST = 1e-12
_PROBES = 16


def constrained_optimum(problem: Problem) -> Optimum | None:
    """By FISTA with restarts, until it is at rest.

    None if that takes too long, as it does if there is no minimum, or if the feasible set is not convex.
    """
    small, layout, constraints = problem.compressed, problem.layout, problem.constraints
    most_steps = min(_MOST_STEPS, _MOST_WORK / sum(map(np.size, jax.tree.leaves(small.data))))

    def smooth(params: Tree, data: Tree) -> jax.Array:
        return small.loss(params, data, **small.numbers)

    @jax.jit
    def step_size(data: Tree) -> jax.Array:
        """Safely under 1/curvature at 0, near which these losses curve the most."""
        gradient = jax.grad(lambda flat: smooth(layout.unflatten(flat), data))
        product = jax.linearize(gradient, jnp.zeros(layout.size))[1]
        start = jnp.sin(1.0 + jnp.arange(layout.size))
        top = loop.repeat(lambda v: product(v / jnp.linalg.norm(v)), start, _POWER_ITERATIONS)
        return 0.8 / jnp.linalg.norm(top)

    @jax.jit
    def advanced(params: Tree, data: Tree, rate: jax.Array, steps: jax.Array) -> Tree:
        optimizer = optax.with_extra_args_support(fista(rate, restart=True, prox=constraints.prox))
        descent = Descent(stateless(smooth), optimizer, data)

        def step(state: State) -> State:
            return descent.step(state)[0]

        return loop.repeat(step, descent.init(params), steps).optimizer_state.params

    with jax.enable_x64(), usual_promotion():
        data = jax.device_put(small.data)
        rate, steps, point = step_size(data), _FIRST_STEPS, np.zeros(layout.size)
        while steps <= max(most_steps, 4 * _FIRST_STEPS):
            before, point = point, layout.flatten(advanced(layout.unflatten(point), data, rate, steps))
            if np.all(np.abs(point - before) <= _AT_REST * steps / _FIRST_STEPS * np.abs(point)):
                if constraints.project is not None and not _looks_convex(constraints, point):
                    return None
                return Optimum(layout.unflatten(point), float(small(layout.unflatten(point))))
            steps *= 2
    return None


def _looks_convex(constraints: Constraints, centre: np.ndarray) -> bool:
    """Whether the midpoints of some feasible points are feasible, unlike those on a sphere or of sparse vectors."""
    layout = constraints.layout
    project = jax.jit(jax.vmap(lambda flat: layout.flatten(constraints.prox(layout.unflatten(flat)), jnp)))
    spreads = np.geomspace(1e-2, 1e2, _PROBES)[:, None] * (np.abs(centre).max() or 1)
    points = np.asarray(project(centre + spreads * np.random.default_rng(0).normal(size=(_PROBES, len(centre)))))
    midpoints = (points + np.roll(points, 1, axis=0)) / 2
    return bool(np.abs(project(midpoints) - midpoints).max() <= 1e-7 * np.abs(points).max())
