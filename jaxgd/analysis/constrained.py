"""How a run under bounds, a projection or an L1 penalty is explained: by what holds it, and from trials."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from jaxgd.analysis.advice import Advice
from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.messages import Messages
from jaxgd.analysis.remedies import Remedies, Tried
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.wording import count, number, rounded
from jaxgd.objective import FlatProblem

# The step sizes, times the steepest curvature, up to which these are sure to converge under any convex constraint.
_SAFE_STEPS = {"gd": 2, "fista": 1}


class ConstrainedSymptoms(Symptoms):
    # Standardising would change what the constraints mean, and the gradient need not vanish where a run rests.
    unscaled = None
    wrong_slope = None
    ignores_gradient = False

    @property
    def goes_uphill(self) -> bool:
        """A projection may go uphill. An update that does is refused, unless it applies the projection itself."""
        return self.run.recipe.takes_prox and super().goes_uphill

    @property
    def floor(self) -> float:
        optimum = self.run.problem.optimum
        return super().floor if optimum is None else optimum.loss


class ConstrainedMessages(Messages):
    def outcome(self) -> str:
        if self.run.status != "converged":
            return super().outcome()
        step = "projected" if self.run.problem.l1 is None else "proximal"
        local = "" if _is_convex(self.model) and self.run.problem.project is None else " (it may be a local one)"
        return (
            f"It converged: after {count(self.run.steps)} it is within {number(self.run.options.bound)}, relative, "
            f"of a fixed point of the {step} step, which is a minimum{local}."
        )

    def gap(self) -> str:
        optimum = self.run.problem.optimum
        if optimum is None or not self.run.loss > optimum.loss:
            return ""
        return f", with a loss {number(self.run.loss - optimum.loss)} above the optimum's"

    def __iter__(self) -> Iterator[str]:
        yield from super().__iter__()
        if self.run.status != "diverged":
            yield self.active_set()

    def dynamics(self) -> Iterator[str]:
        yield from list(self.safe_step()) or super().dynamics()

    def safe_step(self) -> Iterator[str]:
        run, name = self.run, self.run.recipe.name
        is_plain = run.settings.keys() - {"restart"} == {"optimizer", "learning_rate"} and name in _SAFE_STEPS
        is_steady = (
            run.recipe.values.get("learning_rate", 0) > 0 and not run.options.batch_size and not run.problem.asks
        )
        is_bowl = self.model.is_quadratic and _is_convex(self.model)
        if is_plain and is_steady and is_bowl and (steepest := self.model.curvature.largest) > 0:
            rate, safe = float(run.recipe.values["learning_rate"]), _SAFE_STEPS[name] / steepest
            yield (
                f"The step size {number(rate, 4)} is {number(rate / safe)} times the {number(safe, 4)} up to which "
                f"{name} is sure to be stable, given the steepest curvature, {number(steepest)}."
            )

    def active_set(self) -> str:
        problem, end = self.run.problem, self.end
        constraints, found = problem.constraints, []
        if constraints.project is not None:
            gradient = self.model.gradient(self.model.here)
            reach = 1e-3 * (np.abs(end).max() or 1) / (np.abs(gradient).max() or 1)
            forward = self.model.here - reach * gradient
            is_held = self.model.objective.apply(_is_moved, forward[:, None])[0]
            return "It is at the edge of the feasible set." if is_held else "The projection does not hold it back."
        if constraints.l1 is not None:
            found.append((np.sum(end == 0), "exactly 0"))
        if constraints.lower is not None:
            sides = np.array([constraints.lower, constraints.upper], self.run.options.dtype)
            found.append((np.sum((end == sides).any(axis=0)), "on a bound"))
        if len(end) == 1:
            return f"Its parameter is {' and '.join(words if held else f'not {words}' for held, words in found)}."
        parts = (f"{held:,} are {words}" if held > 1 else f"{held or 'none'} is {words}" for held, words in found)
        return f"Of its {len(end):,} parameters, {' and '.join(parts)}."


class ConstrainedRemedies(Remedies):
    def nudge(self) -> Iterator[Advice]:
        """Only where it stays within the bounds and helps, which a trial shows."""
        for advice in super().nudge():
            trial = self.trials.attempt(advice)
            if trial is not None and trial.loss < self.own.loss:
                yield advice

    def step_size(self, advice: Advice) -> Iterator[Tried]:
        # A factor on an update that holds the proximal step would undo that step.
        if self.size_name == "learning_rate" or not self.run.recipe.takes_prox:
            yield from super().step_size(advice)

    def others(self) -> Iterator[Advice]:
        yield from super().others()
        run = self.run
        is_accelerated = run.recipe.takes_prox and run.settings.get("restart")
        if _is_convex(self.model) and not is_accelerated and not run.options.is_noisy_on(run.problem):
            steepest = self.theory.steepest
            if 0 < steepest < np.inf:
                settings = {"learning_rate": rounded(0.95 / steepest), "restart": True}
                text = f"Use fista with restarts, at a step size of {number(settings['learning_rate'])}."
                yield replace(self._changed("fista", text), optimizer="fista", settings=settings)


def _is_convex(model: LocalModel) -> bool:
    """Under a constraint, a quadratic that curves down has minima too."""
    return model.problem.structure.is_linear_model or (model.is_quadratic and model.curvature.smallest >= 0)


def _is_moved(problem: FlatProblem, point: jax.Array) -> jax.Array:
    return abs(problem.prox(point, None) - point).max() > 1e-9 * abs(point).max()
