"""From what was observed of a block's runs to their losses, metrics and statuses."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgd import status
from jaxgd.execution.carry import Values
from jaxgd.execution.groups import Group
from jaxgd.execution.observations import Observations
from jaxgd.machine import map_on_threads
from jaxgd.names import Tree, within
from jaxgd.objective import BatchedObjective, Situation

JUDGED_AT_ONCE = 2**15


class Scoring:
    """Of so many runs, whose own traced settings are `values`."""

    def __init__(self, group: Group, count: int, values: Values, device: jax.Device, threads: int) -> None:
        self.group, self.observations, self.values = group, Observations(group.observed_steps, count), values
        self.device, self.threads, numbers = device, threads, within("problem", values)
        scored = {"loss": group.objective, **group.metrics}
        self.scored = {name: objective.at(numbers, device, threads) for name, objective in scored.items()}
        self.options, self.objective = group.options, self.scored["loss"]
        self.sample_steps = status.sample_steps(self.options.steps)

    def situation(self, steps: np.ndarray, model_state: Callable[[str], np.ndarray]) -> Situation:
        """Of points at these steps, which have shape (…, runs). The function gives a record at those points."""
        seeds: Any = self.values.get("seed", self.group.values["seed"])
        leaves, structure = jax.tree.flatten(self.objective.model_state)
        records = [model_state(f"model_state[{n}]").reshape(*leaf.shape, steps.size) for n, leaf in enumerate(leaves)]
        state: Tree = jax.tree.unflatten(structure, records)
        return Situation(np.broadcast_to(seeds, steps.shape).ravel(), steps.astype(np.int32).ravel(), state)

    def judged(self, row: int) -> BatchedObjective:
        """The loss that the runs are on their way to: that of the last step, with the model's state at this row."""
        if not self.objective.problem.asks:
            return self.objective
        observations, last = self.observations, np.full(self.observations.count, self.options.steps)
        there = self.situation(last, lambda name: observations.at(name, observations.observed_steps[[row]]))
        objective = self.objective.within(there)
        return objective if self.options.is_noisy_on(objective.problem) else status.Trained.of(objective)

    def compile_ahead(self, start: np.ndarray) -> None:
        """While the loop compiles, so does what will follow it. Any error here will be met again there."""
        points = self.observations.count * max(self.options.save_steps.size, 1)
        for objective in self.scored.values():
            objective.values.prepare(points)
        with np.errstate(all="ignore"):
            status.prepare(self.judging(self.objective), start[:, :JUDGED_AT_ONCE])

    def judging(self, objective: BatchedObjective) -> BatchedObjective:
        """The loss as the statuses see it."""
        rows_seen = self.options.steps * self.options.batch_size if self.options.batch_size else None
        return status.as_judged(objective, rows_seen)

    def results(self, arrived: np.ndarray, extra_evaluations: np.ndarray) -> dict[str, np.ndarray]:
        """`arrived` holds the reason of each run that its tolerance stopped."""
        observations, saved = self.observations, self.options.save_steps
        arrays = {"steps": observations.steps, "evaluations": observations.steps + extra_evaluations}
        if saved.size and not self.group.is_single:
            extra = observations.at("extra_evaluations", saved) if "extra_evaluations" in observations.records else 0
            is_over = saved[:, None] >= observations.steps
            arrays["evaluations_curve"] = np.where(is_over, arrays["evaluations"], saved[:, None] + extra)
        arrays["params"] = observations.at("params", observations.observed_steps[-1:])[:, 0].copy()
        for name, curve in self.curves(saved if saved.size else observations.observed_steps[-1:]).items():
            arrays[name] = curve[-1]
            if saved.size:
                arrays[f"{name}_curve"] = curve
        if self.group.is_single:
            arrays["samples"] = observations.at("params", self.sample_steps).swapaxes(0, 1)
            for name in observations.records:
                arrays[f"path:{name}"] = np.moveaxis(observations.at(name, saved), -2, 0)
        objective = self.judging(self.judged(-1))
        arrays["reason"] = status.with_no_minimum(objective, self.reasons(objective, arrays["loss"], arrived))
        return arrays

    def reasons(self, objective: BatchedObjective, loss: np.ndarray, arrived: np.ndarray) -> np.ndarray:
        samples = self.observations.at("params", self.sample_steps).swapaxes(0, 1)
        return self.judge(objective, lambda runs: np.ascontiguousarray(samples[..., runs]), loss, arrived)

    def judge(
        self, objective: BatchedObjective, samples: Callable[[slice], np.ndarray], loss: np.ndarray, arrived: np.ndarray
    ) -> np.ndarray:
        """In NumPy, a span of runs at a time."""
        reasons, is_noisy = arrived.copy(), self.options.is_noisy_on(self.group.problem)

        def judge(first: int) -> None:
            runs = slice(first, first + JUDGED_AT_ONCE)
            sampled = objective.select(runs), status.Path(samples(runs), self.sample_steps), loss[runs]
            reasons[runs] = status.judge(*sampled, reasons[runs], self.options.bound, is_noisy)

        map_on_threads(judge, range(0, len(loss), JUDGED_AT_ONCE), self.threads)
        return reasons

    def curves(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """The loss and each metric at these steps."""
        path = self.observations.at("params", steps)
        return {name: self.along(objective, path, steps) for name, objective in self.scored.items()}

    def along(self, objective: BatchedObjective, path: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A loss or metric at each point of a path of shape (parameters, steps, runs); NaN after an overflow."""
        points = path.reshape(len(path), -1)
        if objective.swept:
            objective = objective.select(np.tile(np.arange(path.shape[2]), path.shape[1]))
        if objective.problem.asks:
            taken = np.minimum(steps[:, None], self.observations.steps)
            objective = objective.within(self.situation(taken, lambda name: self.observations.at(name, steps)))
        if not self.observations.has_ended_early.any():
            return objective.loss(points).reshape(path.shape[1:])
        is_finite, values = np.isfinite(points).all(axis=0), np.full(points.shape[1], np.nan, points.dtype)
        values[is_finite] = objective.select(is_finite).loss(np.compress(is_finite, points, 1))
        return values.reshape(path.shape[1:])
