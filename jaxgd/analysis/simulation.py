"""A run with minibatches, linearised about one point and driven by its own sampler. No matrix is ever formed."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Batched
from jaxgd.analysis.batches import Batches
from jaxgd.analysis.response import Response
from jaxgd.core import loop
from jaxgd.core.minibatch import batch_rows
from jaxgd.names import Tree

_FEWEST_STEPS, _MOST_STEPS = 200, 60_000
_PARTICLES = (64, 8)  # the fewer only where the more would get too few steps
_LEAST_GROWTH = 0.1  # of the logarithm over a whole simulation. Along a flat direction it is about 0


class _System(NamedTuple):
    """One setting of a `Response`."""

    transition: jax.Array | np.ndarray
    forcing: jax.Array | np.ndarray
    gains: jax.Array | np.ndarray

    def step(self, slots: jax.Array, gradient: jax.Array) -> jax.Array:
        return slots + self.transition @ slots + jnp.outer(self.forcing, self.gains * gradient)


class _Ensemble(NamedTuple):
    step: jax.Array
    slots: jax.Array  # (particles, slots, parameters), each of length 1
    logs: jax.Array  # of each particle's squared growth since they were last resampled


class Simulation:
    """`budget` is the work that one call may do."""

    def __init__(self, batches: Batches, sampling: str, budget: float) -> None:
        self.batches, self.sampling, self.budget = batches, sampling, budget
        self.size, self.dtype = len(batches.point.params), batches.objective.dtype
        self._programs: dict[Hashable, Batched] = {}

    def growth(self, response: Response, share: float = 1, resampled_every: int | None = None) -> np.ndarray:
        """For each setting, the factor on the error in each step, or NaN if too few steps are affordable.

        Args:
            response: the settings.
            share: of the budget.
            resampled_every: None follows one run, which gives the top Lyapunov exponent. A number follows many, and
                after so many steps replaces them by a draw weighted by their squared growth. That is sequential
                Monte Carlo, and gives the growth of the root mean square.
        """
        stride = resampled_every or 1
        for particles in _PARTICLES if resampled_every else (1,):
            if (steps := self._affordable_steps(response, particles)) >= max(5 * _FEWEST_STEPS, 4 * stride):
                break
        if steps < max(_FEWEST_STEPS, 4 * stride):
            return np.full(response.forcing.shape[-1], np.nan)
        # A quarter of the steps go before those that count, so that the start is forgotten.
        quarter = max(int(max(share * steps, _FEWEST_STEPS / 2)) // (4 * stride), 1)
        start = np.random.default_rng(0).normal(size=(particles, self.size)).astype(self.dtype)
        logs = self._map(("growth", particles), self._log_growth, response, (start, stride, quarter))
        return np.exp((logs - _LEAST_GROWTH) / (3 * quarter * stride))

    def errors(self, response: Response, count: int, *, is_linear: bool) -> np.ndarray | None:
        """So many of the errors along one run from the centre, as columns, or None if too few steps are affordable.

        Unless `is_linear`, only the optimizer is linearised, and the gradient is the loss's own.
        """
        steps = self._affordable_steps(response, 1)
        if steps < _FEWEST_STEPS:
            return None
        # Uneven strides fall on every part of an epoch.
        strides = np.random.default_rng(0).integers(1, 2 * steps // count + 2, count)
        errors = self._map(("errors", is_linear), partial(self._errors, is_linear), response, strides)
        return errors[..., 0].T.astype(float)

    def _affordable_steps(self, response: Response, particles: int) -> int:
        batches, (slots, settings) = self.batches, response.forcing.shape
        product = 4 * batches.objective.values.cost.of_tile(1) * batches.size / batches.rows
        each = settings * (product + 4 * slots * self.size + 20) + 30 * batches.size
        return int(min(self.budget / (particles * each + 2000), _MOST_STEPS / np.sqrt(particles)))

    def _map(
        self, name: Hashable, function: Callable[..., jax.Array], response: Response, arguments: Tree
    ) -> np.ndarray:
        gains = np.broadcast_to(response.gains, (self.size, response.forcing.shape[-1]))
        transition = np.broadcast_to(response.transition, (len(response.forcing), *response.forcing.shape))
        own = jax.tree.map(lambda part: part.astype(self.dtype), _System(transition, response.forcing, gains))
        arguments = jax.tree.map(np.asarray, arguments)
        if name not in self._programs:
            example = jax.tree.map(lambda part: part[..., 0], own), (self.batches.point, arguments)
            self._programs[name] = Batched(function, example, self.batches.objective.context, is_loop=True)
        return self._programs[name].map(own, lambda device: (self.batches.point_on(device), arguments))

    def _rows(self, seed: chex.Numeric, step: jax.Array) -> jax.Array:
        return batch_rows(seed, step, self.batches.rows, self.batches.size, self.sampling)

    def _log_growth(self, system: _System, shared: Tree) -> jax.Array:
        point, (start, stride, quarter) = shared
        particles, seeds = len(start), jnp.arange(len(start))
        # A slot counts by how far it moves the parameters, so that its units do not matter.
        weights = jnp.asarray(system.transition[0]).at[0].set(1)[:, None]

        def step(ensemble: _Ensemble) -> _Ensemble:
            def one(seed: jax.Array, slots: jax.Array) -> jax.Array:
                return system.step(slots, self.batches.derivatives(point, self._rows(seed, ensemble.step), slots[0])[1])

            slots = jax.vmap(one)(seeds, ensemble.slots)
            squares = jnp.sum((weights * slots) ** 2, axis=(1, 2)) + jnp.finfo(self.dtype).tiny
            slots /= jnp.sqrt(squares)[:, None, None]
            return _Ensemble(ensemble.step + 1, slots, ensemble.logs + jnp.log(squares))

        def resampled(carry: tuple[_Ensemble, jax.Array]) -> tuple[_Ensemble, jax.Array]:
            ensemble, total = loop.repeat(step, carry[0], stride), carry[1]
            log_sum = jax.nn.logsumexp(ensemble.logs)
            # Systematic resampling, with offsets that the golden ratio spreads evenly.
            offset = ensemble.step * 0.6180339887 % 1
            ends = particles * jnp.cumsum(jnp.exp(ensemble.logs - log_sum))
            chosen = jnp.sum(seeds[:, None] + offset >= ends[:-1], axis=1)
            total += (log_sum - float(np.log(particles))) / 2
            return _Ensemble(ensemble.step, ensemble.slots[chosen], jnp.zeros_like(ensemble.logs)), total

        def advanced(carry: tuple[_Ensemble, jax.Array]) -> tuple[_Ensemble, jax.Array]:
            ensemble = step(carry[0])
            return ensemble._replace(logs=jnp.zeros_like(ensemble.logs)), carry[1] + ensemble.logs[0] / 2

        slots = jnp.zeros((particles, len(weights), self.size), self.dtype).at[:, 0].set(start)
        first = _Ensemble(jnp.zeros((), int), slots, jnp.zeros(particles, self.dtype)), jnp.zeros((), self.dtype)
        each = resampled if particles > 1 else advanced
        _, totals = loop.run(each, lambda carry: carry[1], first, quarter * jnp.array([1, 3]), 2)
        return totals[1] - totals[0]

    def _errors(self, is_linear: bool, system: _System, shared: Tree) -> jax.Array:
        point, strides = shared

        def step(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            count, slots = carry
            at = point if is_linear else point._replace(params=point.params + slots[0])
            gradient, product = self.batches.derivatives(at, self._rows(0, count), slots[0])
            return count + 1, system.step(slots, gradient + product if is_linear else gradient)

        first = jnp.zeros((), int), jnp.zeros((len(system.forcing), self.size), self.dtype)
        return loop.run(step, lambda carry: carry[1][0], first, strides, len(strides))[1]
