"""Advice that is certain to converge, with values computed from a convex loss's curvature."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from jaxgd.analysis.advice import Advice, tuned_momentum
from jaxgd.analysis.faults import UPHILL
from jaxgd.analysis.spectrum import ILL_CONDITIONED, Curvature, hessian_at
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.wording import count, number, rounded
from jaxgd.execution.options import MOST_STEPS
from jaxgd.problems.likelihood import outputs
from jaxgd.solvers.eigenvalues import decompose

_SIMULATED_ADAGRAD_STEPS = 200


class Theory:
    """Each remedy gives its advice only where it applies. None of them uses minibatches."""

    def __init__(self, symptoms: Symptoms) -> None:
        self.run, self.model, self.prediction = symptoms.run, symptoms.model, symptoms.prediction
        is_gd = self.run.settings.keys() == {"optimizer", "learning_rate"} and self.run.settings["optimizer"] == "gd"
        # Of plain descent on all the rows, whose best step size theory knows.
        is_steady = is_gd and not symptoms.batch_size and symptoms.fault is not UPHILL
        self.rate = self.run.recipe.values.get("learning_rate") if is_steady else None

    def __iter__(self) -> Iterator[Advice]:
        model = self.model
        is_measured = model.minimum is not None and not model.only_looks_flat
        if is_measured and model.is_convex and 0 < self.steepest < math.inf and self.shallowest > 0:
            for remedy in (self.plain_descent, self.more_steps, self.standardise, self.momentum, self.adagrad):
                yield from (advice for advice in remedy() if advice.steps <= MOST_STEPS)

    @property
    def covers_standardising(self) -> bool:
        """Whether `standardise` can tell what that would gain."""
        problem = self.run.problem
        is_plain = problem.structure.is_linear_model and outputs(problem) == 1 and "b" in problem.init
        return is_plain and not problem.numbers.get("l2") and not self.model.degeneracy

    @cached_property
    def steepest(self) -> float:
        """The most curvature that a run may meet. A classifier has its most at 0."""
        model = self.model
        others = [] if model.is_quadratic else [model.curvature_at(0 * model.start)]
        # Softmax's bound is up to half the number of classes times its curvature at 0.
        classes = 1 + outputs(self.run.problem) if self.run.problem.structure.is_linear_model else 2
        return float(np.max([found.largest for found in (model.curvature, *others)])) * classes / 2

    @cached_property
    def shallowest(self) -> float:
        values = self.model.curvature.eigenvalues
        return float(values[values > 0].min(initial=math.inf) if self.model.hessian is not None else values[-1])

    def _steps(self, gain: float, distance: float | None = None, point: np.ndarray | None = None) -> int:
        """Enough steps from `point`, or else the start, when each removes this share of the slowest error."""
        model, point = self.model, self.model.start if point is None else point
        error = point - model.centre
        distance = np.linalg.norm(error) / model.scale.min() if distance is None else distance
        steps = math.log(max(distance / self.run.options.bound, 3)) / gain
        if not model.is_quadratic:  # far out, the slope may be gentler than the minimum's curvature suggests
            secant = error @ model.gradient(point)
            steps *= 2 * np.fmax(1, error @ model.derivatives(model.centre, error)[1] / secant)
        return int(rounded(np.fmin(steps + 10, 1e30), up=True))

    def standardise(self) -> Iterator[Advice]:
        problem, hessian = self.run.problem, self.model.hessian
        if not self.covers_standardising or hessian is None or problem.scaling is not None:
            return
        mean, spread = map(np.ravel, problem.standardised().scaling or ())
        change = np.diag(np.append(1, 1 / spread))  # from the new (b, w) to the old
        change[0, 1:] = -mean / spread
        steep = hessian if self.model.is_quadratic else hessian_at(self.model.objective, 0 * self.model.start)
        after, at_most = (Curvature(*decompose(change.T @ matrix @ change)) for matrix in (hessian, steep))
        if 10 * after.condition < self.model.curvature.condition:
            rate = rounded(1 / at_most.largest)
            steps = self._steps(rate * after.smallest, distance=1e3 * math.sqrt(len(hessian)))
            text = (
                f"Standardise x, which cuts the condition number to {number(after.condition, 2)}: "
                f"gd at {number(rate)} then needs at most {count(steps)} from 0."
            )
            yield Advice("standardise", text, "converged", steps, "gd", {"learning_rate": rate})

    def plain_descent(self) -> Iterator[Advice]:
        """A better step size for gd or, on a well-conditioned loss, gd in place of another optimizer."""
        rate = rounded(0.95 / self.steepest)
        steps = self._steps(rate * self.shallowest)
        if self.rate is None:
            if self.steepest < ILL_CONDITIONED * self.shallowest:
                text = f"Use gd with a step size of {number(rate)}: at most {count(steps)}."
                yield Advice("gd", text, "converged", steps, "gd", {"learning_rate": rate})
            return
        is_too_large = self.rate > rate and (self.run.status != "slow" or (self.prediction.excess or 0) >= 1)
        if is_too_large or 2 * self.rate < rate:
            action, verb = ("lower_step", "Lower") if is_too_large else ("raise_step", "Raise")
            text = f"{verb} the step size to {number(rate)}: at most {count(steps)}."
            yield Advice(action, text, "converged", max(steps, self.run.options.steps), None, {"learning_rate": rate})

    def momentum(self) -> Iterator[Advice]:
        if self.steepest < ILL_CONDITIONED * self.shallowest:
            return
        settings = tuned_momentum(self.steepest, self.shallowest, self.model.is_quadratic, rounded)
        rate, momentum = settings["learning_rate"], settings["momentum"]
        # At a repeated eigenvalue the error first grows in proportion to the step number.
        growth = 20 * math.sqrt(self.steepest / self.shallowest)
        error = np.linalg.norm(self.model.start - self.model.centre) / self.model.scale.min()
        steps = self._steps(0.9 * math.sqrt(rate * self.shallowest), distance=growth * error)
        name = "Nesterov's momentum" if "nesterov" in settings else "momentum"
        text = f"Use {name} (optax.sgd) of {momentum} with a step size of {number(rate)}: at most {count(steps)}."
        yield Advice("momentum", text, "converged", steps, "optax.sgd", settings)

    def adagrad(self) -> Iterator[Advice]:
        """Where the trouble is the parameters' units. Its sums of squares settle early, so simulate that part."""
        model, hessian = self.model, self.model.hessian
        if hessian is None or not model.is_quadratic or self.run.settings["optimizer"] == "adagrad":
            return
        error, squares = model.start - model.centre, np.zeros(len(hessian))
        if model.curvature.condition < 10 * ILL_CONDITIONED or not error.any():
            return
        rate = rounded(np.abs(error).max())
        for _ in range(_SIMULATED_ADAGRAD_STEPS):
            squares += (gradient := hessian @ error) ** 2
            error = error - (gains := rate / np.sqrt(squares)) * gradient
        # The sums go on growing, at worst until the steepest direction is stable.
        preconditioned = Curvature(*decompose(np.sqrt(gains)[:, None] * hessian * np.sqrt(gains)))
        gain = preconditioned.smallest / max(preconditioned.largest, 2)
        if gain * model.curvature.condition > 30:
            steps = self._steps(gain)
            text = f"Use adagrad at {number(rate)}, which scales each parameter's step: at most {count(steps)}."
            yield Advice("adagrad", text, "converged", steps, "adagrad", {"learning_rate": rate})

    def more_steps(self) -> Iterator[Advice]:
        found, is_moving = self.prediction, self.run.reason != "stalled" and self.run.options.dtype == np.float64
        is_safe = self.model.is_quadratic or (found.excess or 1) * self.steepest < self.model.curvature.largest
        if found.kind == "linear" and found.steps_needed and found.radius and is_moving and is_safe:
            # The margin covers a repeated eigenvalue, a flat valley, and a run caught as it swings through the minimum.
            is_simple = self.run.settings["optimizer"] == "gd" and self.model.curvature.smallest > 0
            swing = 0 if is_simple else 5 / (1 - found.radius)
            is_exact = self.model.is_quadratic
            more = 1.1 * found.steps_needed if is_exact else self._steps(1 - found.radius, point=self.model.here)
            steps = int(rounded(self.run.steps + more + swing, up=True))
            text = f"Keep the settings and take {count(steps)} in all, which includes a safety margin."
            yield Advice("more_steps", text, "converged", steps)
