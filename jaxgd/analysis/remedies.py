"""What to change about a run, with values computed from the loss's curvature."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np

from jaxgd.analysis.advice import Advice, moments, penalty_advice, tuned_momentum
from jaxgd.analysis.spectrum import Curvature, hessian_at, spectrum
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.wording import coordinate, count, number, rounded
from jaxgd.execution.options import MOST_STEPS
from jaxgd.names import join
from jaxgd.objective import BatchedObjective
from jaxgd.problems.likelihood import outputs
from jaxgd.solvers.eigenvalues import decompose

_ILL_CONDITIONED = 30
_SAMPLED_BATCHES = 16
_SIMULATED_ADAGRAD_STEPS = 200


class Remedies:
    """Each remedy gives its advice only where it applies."""

    def __init__(self, symptoms: Symptoms) -> None:
        self.symptoms, self.run = symptoms, symptoms.run
        self.model, self.prediction = symptoms.model, symptoms.prediction
        self.batch_size = symptoms.run.options.batch_size
        self.rate = float(symptoms.run.recipe.values.get("learning_rate", 0))

    def __iter__(self) -> Iterator[Advice]:
        remedies = [self.penalty]
        if self.run.reason == "saddle":
            remedies += [self.nudge]
        elif self.symptoms.has_kink:
            remedies += [self.decay]
        elif self.run.status != "converged" and not self.symptoms.has_no_gradient and 0 < self.steepest < math.inf:
            remedies += [self.float64, self.step_size, self.longer_step, self.safe_step, self.decay]
            is_measured = self.model.minimum is not None and not self.model.only_looks_flat
            if is_measured and self.model.is_convex and self.shallowest > 0:
                remedies += [self.standardise, self.plain_descent, self.momentum, self.adagrad, self.more_steps]
            else:
                remedies += [self.carry_on]
        for advice in (advice for remedy in remedies for advice in remedy() if advice.steps <= MOST_STEPS):
            drops_batches = advice.batch_size != self.batch_size
            yield replace(advice, text=f"{advice.text[:-1]}, without minibatches.") if drops_batches else advice

    @cached_property
    def steepest(self) -> float:
        """The most curvature that a run may meet. A classifier has its most at 0."""
        model, others = self.model, []
        if not model.is_convex:
            others = [model.curvature_at(model.start), model.curvature_here]
        elif not model.is_quadratic:
            others = [model.curvature_at(0 * model.start)]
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

    def _changed(self, action: str, text: str, **settings: float) -> Advice:
        return Advice(action, text, "lower_loss", self.run.options.steps, None, settings, self.batch_size)

    def penalty(self) -> Iterator[Advice]:
        if self.model.degeneracy and self.run.problem.structure.is_linear_model and self.steepest > 0:
            yield penalty_advice(self.run)

    def nudge(self) -> Iterator[Advice]:
        vectors, start = self.model.curvature.eigenvectors, self.model.start
        if vectors is not None and self.model.curvature.smallest < 0:
            index = int(np.argmax(np.abs(vectors[:, -1])))
            name = join("init", coordinate(self.run.problem.layout, index))
            value = float(f"{start[index] + 0.01 * (abs(start[index]) or np.abs(start).max() or 1):.4g}")
            yield self._changed("nudge", f"Start off the ridge, with {name} = {number(value, 4)}.", **{name: value})

    def float64(self) -> Iterator[Advice]:
        if self.symptoms.is_stuck and self.run.options.dtype != np.float64:
            yield self._changed("float64", "Use float64, which keeps such small steps.")

    def step_size(self) -> Iterator[Advice]:
        """For an optimizer whose limit is known."""
        if self.prediction.kind != "linear" or not self.prediction.limit or self.prediction.decays:
            return
        share = 0.5 if self.model.is_quadratic else 0.25 * self.model.curvature.largest / self.steepest
        rate = rounded(share * self.prediction.limit)
        is_too_large = self.run.status != "slow" or (self.prediction.excess or 0) >= 1
        if is_too_large and self.rate > rate:
            # A run that bounced was still getting somewhere, and shorter steps need longer to get as far.
            steps = self.run.options.steps * (1 if self.run.status == "diverged" else math.ceil(self.rate / rate))
            longer = "" if self.run.status == "diverged" else f", and take {count(steps)}"
            advice = self._changed("lower_step", f"Lower the step size to {number(rate)}{longer}.", learning_rate=rate)
            yield replace(advice, steps=steps)
        elif self.run.status == "slow" and self.run.steps and self.model.is_convex and 2 * self.rate < rate:
            yield self._changed("raise_step", f"Raise the step size to {number(rate)}.", learning_rate=rate)

    def longer_step(self) -> Iterator[Advice]:
        """For a step that is far too short, where theory cannot name the right one."""
        if not self.symptoms.is_falling or not self.rate or (self.prediction.kind == "linear" and self.model.is_convex):
            return
        if self.batch_size and self.run.settings["optimizer"] == "gd":
            excess = self.rate * self._steepest_batch() / 2
        else:
            excess = (self.prediction.excess or math.inf) * self.steepest / self.model.curvature.largest
        if 0 < excess < 0.01:
            rate = rounded(10 * self.rate)
            yield self._changed("raise_step", f"Raise the step size to {number(rate)}.", learning_rate=rate)

    def safe_step(self) -> Iterator[Advice]:
        """For a run that blew up under any other optimizer."""
        has_blown_up = self.run.status == "diverged" or self.symptoms.has_risen
        if not has_blown_up or (self.prediction.kind == "linear" and self.prediction.limit):
            return
        if self.model.minimum is not None or not self.run.loss < self.run.losses[0]:
            steepest = self._steepest_batch() if self.batch_size else self.steepest
            if 0 < steepest < math.inf:
                rate = rounded(0.25 / steepest)
                text = f"Try gd with a step size of {number(rate)}, which suits a curvature of {number(steepest)}."
                yield replace(self._changed("safe_step", text, learning_rate=rate), optimizer="gd")

    def _steepest_batch(self) -> float:
        problem, random, largest = self.run.problem, np.random.default_rng(0), []
        for _ in range(_SAMPLED_BATCHES if self.model.hessian is not None else 1):
            rows = random.choice(problem.rows, self.batch_size, replace=False)
            batch = replace(problem, data=jax.tree.map(lambda leaf, rows=rows: np.asarray(leaf)[rows], problem.data))
            budget = self.model.budget / _SAMPLED_BATCHES
            largest.append(spectrum(BatchedObjective(batch), self.model.start, budget).largest)
        return float(np.max(largest))

    def decay(self) -> Iterator[Advice]:
        """Over twice the steps, since the schedule halves the average step."""
        has_no_safe_size = self.prediction.kind != "linear" or self.symptoms.has_kink
        if self.run.status == "oscillating" and has_no_safe_size and self.rate > 0:
            steps = 2 * self.run.steps
            schedule = {"schedule": "cosine_decay_schedule", "init_value": self.rate, "decay_steps": steps}
            text = f"Let the step size decay to 0 over {count(steps)}, as with cosine_decay_schedule."
            settings = {f"learning_rate.{key}": value for key, value in schedule.items()}
            yield replace(self._changed("decay", text), steps=steps, settings=settings)

    def standardise(self) -> Iterator[Advice]:
        problem, hessian = self.run.problem, self.model.hessian
        is_plain = problem.structure.is_linear_model and outputs(problem) == 1 and "b" in problem.init
        if not is_plain or problem.numbers.get("l2") or hessian is None or self.model.degeneracy:
            return
        mean, spread = map(np.ravel, moments(problem.data[0]))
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
        """For a well-conditioned loss, under an optimizer that has no steady rate."""
        is_steady = self.prediction.kind == "linear" and not self.prediction.decays
        if self.steepest < _ILL_CONDITIONED * self.shallowest and not is_steady:
            rate = rounded(0.95 / self.steepest)
            steps = self._steps(rate * self.shallowest)
            text = f"Use gd with a step size of {number(rate)}: at most {count(steps)}."
            yield Advice("gd", text, "converged", steps, "gd", {"learning_rate": rate})

    def momentum(self) -> Iterator[Advice]:
        if self.steepest < _ILL_CONDITIONED * self.shallowest:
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
        if model.curvature.condition < 10 * _ILL_CONDITIONED or not error.any():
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

    def carry_on(self) -> Iterator[Advice]:
        """Where theory gives no count. A schedule may have run out, which with minibatches cannot be seen."""
        can_go_on = self.rate if self.batch_size else not self.prediction.step_is_zero
        if self.symptoms.is_falling and can_go_on:
            steps = 4 * self.run.steps
            yield replace(self._changed("carry_on", f"The loss is still falling: take {count(steps)}."), steps=steps)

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
