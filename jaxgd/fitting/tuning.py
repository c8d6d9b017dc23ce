"""The optimizer, its units and its settings, computed from the curvature of a solved problem."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxgd.analysis.advice import tuned_momentum
from jaxgd.analysis.wording import number
from jaxgd.fitting.units import Optimizer, decorrelating, standardising
from jaxgd.names import Tree
from jaxgd.optimizers import catalogue
from jaxgd.problems import Problem, qr

_USUAL_STEPS = 10_000
_MAX_STEPS = 200_000
_STEPS_WITH_NO_OPTIMUM = 1000
_MAX_WORK = 4e9  # multiplications in all the steps of one descent
_E_FOLDS = 46  # of the error: those down to the tolerance, and more for a slow beginning
_ILL_CONDITIONED = 10
_SAMPLE_ROWS = 20_000
_WARM_STEPS = (5, 32)


class Preconditioner(NamedTuple):
    """Units, and the curvature as it is in them."""

    units: np.ndarray | None  # None for the user's own
    description: str
    steepest: float  # anywhere
    shallowest: float  # at the optimum, leaving out flat directions; NaN if there is no optimum

    def __str__(self) -> str:
        high, low = number(self.steepest), number(self.shallowest)
        span = f"is at most {high}" if math.isnan(self.shallowest) else f"runs from {low} to {high}"
        return f"{self.description} The curvature {f'is {high} in every direction' if low == high else span}"


@dataclass(frozen=True)
class Tuning:
    """One descent that may be tried."""

    preconditioner: Preconditioner
    optimizer: Optimizer
    settings: dict[str, float]
    steps: int
    init: Tree = None
    is_computed: bool = True  # false if the user chose any of it

    def __str__(self) -> str:
        words = {"learning_rate": "a step size of {:.4g}", "momentum": "momentum {:.6g}", "nesterov": "Nesterov's rule"}
        given = ", ".join(words[key].format(value) for key, value in self.settings.items())
        name = self.optimizer if isinstance(self.optimizer, str) else catalogue.name_of(self.optimizer)
        return f"{self.preconditioner}. The optimizer is {f'{name}, with {given}' if given else name}."


class DescentPlanner:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.optimum = problem, problem.optimum
        self.hessian, size = problem.solution.hessian, problem.layout.size
        self.outputs = np.eye(size // self.hessian.upper_bound.shape[1])
        self.flat = np.empty((self.hessian.upper_bound.shape[1], 0))
        if problem.solution.degeneracy:
            self.flat = np.linalg.qr(qr.whitening(self.hessian.upper_bound)[1])[0]
        self.is_quadratic = problem.structure.is_quadratic
        self.affordable = max(100, int(_MAX_WORK / (size * (size if self.is_quadratic else problem.rows))))

    def preconditioner(self, units: np.ndarray | None, description: str) -> Preconditioner:
        _, steepest, there = self.hessian
        if units is not None:
            # Of equally good answers, descent then reaches the one of least norm, as it does in the user's units.
            units = units - self.flat @ (self.flat.T @ units)
            steepest, units = steepest @ units, np.kron(units, self.outputs)
            there = None if there is None else there @ units
        rank = (len(self.flat) - self.flat.shape[1]) * len(self.outputs)
        shallowest = math.nan if there is None else np.linalg.svd(there, compute_uv=False)[rank - 1] ** 2
        return Preconditioner(units, description, float(np.linalg.norm(steepest, 2) ** 2), float(shallowest))

    def tunings(
        self, standardise: bool, optimizer: Optimizer | None, rate: float | None, steps: int | None
    ) -> Iterator[Tuning]:
        """What to try, in order, until one converges. Whatever the user chooses is tried once, as it is."""
        if standardise:
            units = standardising(self.hessian.upper_bound, "b" in self.problem.init)
            preconditioner = self.preconditioner(
                units, "Standardised the features (set standardise to false to see why)."
            )
        else:
            preconditioner = self.preconditioner(None, "Left the features in their own units.")
        is_chosen = optimizer is not None or rate is not None or not standardise
        first = self.chosen(preconditioner, optimizer or "gd", rate) if is_chosen else self.computed(preconditioner)
        if is_chosen or steps is not None or self.optimum is None:
            yield first if steps is None else replace(first, steps=steps, is_computed=False)
            return
        if not self.is_quadratic and self.problem.rows > 2 * _SAMPLE_ROWS:
            yield from self.warm_starts()
        if first.steps < min(self.affordable, 2 * _USUAL_STEPS):
            yield first
        description = "Standardised the features, and decorrelated them, as descent would otherwise take too long."
        yield self.computed(self.preconditioner(decorrelating(self.hessian.upper_bound), description))

    def chosen(self, preconditioner: Preconditioner, optimizer: Optimizer, rate: float | None) -> Tuning:
        factory = catalogue.find("optimizer", optimizer, catalogue.optimizers())
        name, takes = catalogue.name_of(factory), catalogue.parameters(factory).get("learning_rate")
        if rate is None and name in ("gd", "optax.sgd"):
            rate = 1 / preconditioner.steepest
        elif rate is None and takes and takes.default is takes.empty:
            # An adaptive optimizer's step size is a distance, and this is about the way to the optimum.
            loss = np.mean(self.problem.data[1] ** 2) if self.is_quadratic else math.log(1 + len(self.outputs))
            rate = math.sqrt(loss / preconditioner.steepest) * (1 if name.endswith("adagrad") else 0.01)
        settings = {} if rate is None else {"learning_rate": rate}
        return Tuning(preconditioner, optimizer, settings, min(_USUAL_STEPS, self.affordable), is_computed=False)

    def computed(self, preconditioner: Preconditioner) -> Tuning:
        """Plain descent where that is quick. Else momentum."""
        high, low = preconditioner.steepest, preconditioner.shallowest
        if math.isnan(low):
            return Tuning(
                preconditioner, "gd", {"learning_rate": 1 / high}, min(_STEPS_WITH_NO_OPTIMUM, self.affordable)
            )
        if high < _ILL_CONDITIONED * low:
            optimizer, settings, gain = "gd", {"learning_rate": 1 / (high + low)}, low / (high + low)
        else:
            optimizer, settings, gain = "optax.sgd", tuned_momentum(high, low, self.is_quadratic), math.sqrt(low / high)
        steps = min(_E_FOLDS / max(gain, 1e-9), self.affordable, _MAX_STEPS)
        return Tuning(preconditioner, optimizer, settings, math.ceil(steps))

    def warm_starts(self) -> Iterator[Tuning]:
        """Where each step is a long pass over the rows, begin near the optimum, in units that suit it there."""
        every, (x, y) = self.problem.rows // _SAMPLE_ROWS, self.problem.data
        if self.problem.solution.degeneracy or len(np.unique(y[::every])) <= len(self.outputs):
            return
        sample = replace(self.problem, data=(x[::every], y[::every]))
        if sample.optimum and self.hessian.at_optimum is not None:
            description = (
                f"As the table is long, started from the optimum of one row in {every:,}, "
                "and rescaled and decorrelated the features by the curvature at the minimum."
            )
            preconditioner = Preconditioner(decorrelating(self.hessian.at_optimum), description, 1.0, 1.0)
            for steps in _WARM_STEPS:
                yield Tuning(preconditioner, "gd", {"learning_rate": 1.0}, steps, sample.optimum.params)
