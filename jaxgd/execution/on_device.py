"""Keeps a large block's observations on its GPU, and scores and judges the runs there. Only results are copied back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd import machine, status
from jaxgd._compiler import Tiles
from jaxgd.execution.carry import Values
from jaxgd.execution.groups import Group
from jaxgd.execution.observations import Observations
from jaxgd.execution.results import JUDGED_AT_ONCE, Scoring
from jaxgd.objective import BatchedObjective

FEWEST_RUNS = 2**17  # the host judges fewer in a small part of the time that compiling the rule takes


def suits(group: Group, tiles: Tiles, device: jax.Device) -> bool:
    """Whether the device can judge most of the runs. Noisy runs and networks need tests that are made in NumPy."""
    if machine.is_cpu(device) or tiles.number > 1 or len(group.runs) < FEWEST_RUNS:
        return False
    kernel, options, objectives = group.kernel, group.options, (group.objective, *group.metrics.values())
    if options.tolerance or options.batch_size or kernel.counts_evaluations or not kernel.is_known:
        return False
    if any(each.problem.asks or each.identity is None for each in objectives):
        return False
    if status.is_network(group.objective):
        return False
    # A metric, or the Hessians, may need far more memory for each run than a step does.
    screen = status.Screen(group.objective, status.sample_steps(options.steps), device)
    programs = [screen.batched, *(each.values for each in objectives)]
    return all(tiles.width <= program.cost.tile_width(device) for program in programs)


class DeviceObservations(Observations):
    """Holds the parameters alone, as an array on the device for each step. No run may change its position."""

    def __init__(self, observed_steps: np.ndarray, count: int, tiles: Tiles) -> None:
        super().__init__(observed_steps, count)
        self._tiles = tiles
        self._rows: list[jax.Array] = []

    def write(self, name: str, rows: slice, runs: np.ndarray, values: Any) -> None:
        with jax.enable_x64():
            self._rows += _unstack(values)[: rows.stop - rows.start]

    def is_finite_at_end(self, runs: np.ndarray) -> np.ndarray:
        return np.isfinite(np.asarray(self._rows[-1])).all(axis=0)[runs]  # these are results, and are copied once

    def at(self, name: str, steps: np.ndarray) -> np.ndarray:
        return np.stack(self.on_device(steps), axis=1)[..., : self.count]

    def on_device(self, steps: np.ndarray) -> list[jax.Array]:
        """The parameters at each of these steps; NaN after an overflow."""
        # Once every run has overflowed, there are no more rows.
        rows = [self._rows[row] for row in np.searchsorted(self.observed_steps, steps).clip(max=len(self._rows) - 1)]
        if not self.has_ended_early.any():
            return rows
        with jax.enable_x64():
            ends = np.where(self.has_ended_early, self.steps, self.observed_steps[-1] + 1)
            ends = jax.device_put(self._tiles.padded(ends), rows[0].device)
            return [_until(row, step, ends) for row, step in zip(rows, steps, strict=True)]


class DeviceScoring(Scoring):
    observations: DeviceObservations

    def __init__(
        self, group: Group, count: int, values: Values, device: jax.Device, threads: int, tiles: Tiles
    ) -> None:
        super().__init__(group, count, values, device, threads)
        self.tiles, self.observations = tiles, DeviceObservations(group.observed_steps, count, tiles)

    def compile_ahead(self, start: np.ndarray) -> None:
        for objective in self.scored.values():
            objective.values.compile(self.tiles, self.device)
        status.Screen(self.objective, self.sample_steps, self.device).batched.compile(self.tiles, self.device)

    def curves(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        observations, path = self.observations, self.observations.on_device(steps)
        is_over = observations.has_ended_early & (steps[:, None] >= observations.steps)
        curves = {}
        for name, objective in self.scored.items():
            curve = [objective.loss_in_place(points, observations.count, self.tiles) for points in path]
            curves[name] = np.where(is_over, np.nan, np.stack(curve)[:, : observations.count])
        return curves

    def reasons(self, objective: BatchedObjective, loss: np.ndarray, arrived: np.ndarray) -> np.ndarray:
        samples = self.observations.on_device(self.sample_steps)
        reasons = status.Screen(objective, self.sample_steps, self.device)(samples, loss, self.tiles)
        left = np.flatnonzero(reasons == status.LEFT_TO_HOST)

        def copied(span: slice) -> np.ndarray:
            runs = left[span]
            with jax.enable_x64():  # of one length, which needs one compilation
                return np.asarray(_take(samples, np.resize(runs, min(JUDGED_AT_ONCE, len(loss)))))[..., : len(runs)]

        reasons[left] = self.judge(objective.select(left), copied, loss[left], arrived[left])
        return reasons


_unstack = jax.jit(jnp.unstack)


@jax.jit
def _until(params: jax.Array, step: jax.Array, ends: jax.Array) -> jax.Array:
    return jnp.where(step < ends, params, jnp.nan)


@jax.jit
def _take(samples: list[jax.Array], runs: jax.Array) -> jax.Array:
    return jnp.stack([sample[:, runs] for sample in samples])
