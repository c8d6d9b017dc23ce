"""The sentences of an explanation, made from the run's own numbers."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxgd.analysis.curves import Overfit, Spike
from jaxgd.analysis.faults import NO_GRADIENT
from jaxgd.analysis.inspection import Layer
from jaxgd.analysis.stability import Stability
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.wording import coordinate, count, digits_apart, number, parameter, vector
from jaxgd.objective import FlatProblem
from jaxgd.status.rule import FEWEST_NOISY_STEPS

_NO_SINGLE_ANSWER = {
    "separable": "The classes are separable, so there is no finite optimum: larger weights always lower the loss.",
    "partly_separable": "The classes are partly separable, so there is no finite optimum: some weights grow forever.",
    "collinear": "The columns are collinear, so many parameters fit equally well, and the start decides among them.",
    "underdetermined": "There are more columns than rows, so many parameters fit equally well, and the start decides.",
    "endless": "The loss keeps falling toward infinity, as it does for separable classes: there is no finite optimum.",
    "unbounded": "The loss falls without bound along the run's way, so there is no minimum there. Check its signs.",
    "flat": "The loss is flat along some direction, so it has many equally good minima.",
}
_TRENDS = {
    "noise_floor": "It has settled at its noise floor{gap}: the loss went {change} in {steps}.",
    "levelled_off": "It has settled{gap}: the loss went {change} in {steps}, and has levelled off.",
    "kink": "It has settled at a kink: the loss went {change} in {steps}.",
    "edge_of_stability": "It has settled at the edge of stability: the loss went {change} in {steps}, in swings.",
    "improving": "It is still improving{gap}: the loss went {change} in {steps}, and goes on falling.",
    "too_cold": "It is too cold{gap}: its steps are too small to finish, and the loss went {change} in {steps}.",
    "too_hot": "It is too hot{gap}: its steps are too large to settle, and the loss went {change} in {steps}.",
    "collapsed": "It collapsed to a constant, and learns no more: the loss went {change} in {steps}.",
}
_KINK = (
    "Its slope jumps between steps: the loss has a kink there, as from abs, max or relu, or a valley far narrower "
    "than a step. Only a step size that decays to 0 comes to rest on one."
)
_ROUNDED = "Its loss equals the minimum's to the last digit, so rounding hides the rest of the way."
_PLATEAU = "It is on a plateau: the loss is level there to the last digit. Start nearer to where it changes."
_MOST_NAMES = 4


class Messages:
    """Iterating gives the outcome, and then each sentence that applies."""

    def __init__(self, symptoms: Symptoms) -> None:
        self.symptoms, self.run, self.end = symptoms, symptoms.run, symptoms.end
        self.model = symptoms.model

    def __iter__(self) -> Iterator[str]:
        symptoms = self.symptoms
        yield self.outcome()
        if rows := symptoms.broadcast_rows:
            yield (
                f"The loss broadcasts its {rows:,} rows to {rows:,} × {rows:,}, which is probably a slip: "
                "give predictions and targets the same shape, not (n, 1) and (n,)."
            )
            return
        if (degeneracy := symptoms.degeneracy) and not symptoms.spike:
            yield _NO_SINGLE_ANSWER[degeneracy]
        if not symptoms.is_at_rest and degeneracy != "unbounded":
            cause = self.sole_cause()
            yield from [cause] if cause else self.dynamics()
        if symptoms.overfit:
            yield _overfitting(symptoms.overfit)
        if self.run.problem.is_constrained and self.run.status != "diverged":
            yield self.active_constraints()

    def sole_cause(self) -> str | None:
        """One that leaves nothing more to say."""
        symptoms = self.symptoms
        if symptoms.fault:
            return symptoms.fault.text
        if symptoms.is_rounded:
            return _ROUNDED
        if symptoms.has_kink:
            return _KINK
        is_still = self.run.reason in ("stalled", "no_gradient") and symptoms.idle_layer is None
        return _PLATEAU if is_still and self.model.is_on_plateau else None

    def dynamics(self) -> Iterator[str]:
        symptoms, run, model = self.symptoms, self.run, self.model
        if symptoms.is_too_short:
            yield f"It takes at least {FEWEST_NOISY_STEPS} random steps to tell a trend in the loss from its noise."
        if np.isnan(run.losses).any() and np.isfinite(run.loss):
            step = run.path_steps[np.argmax(np.isnan(run.losses))]
            yield f"Step {step:,} threw it to where the loss is not defined, and it went on from there."
        if run.status != "diverged" and run.reason not in ("too_hot", "collapsed") and symptoms.has_risen:
            yield f"The loss rose from {number(run.losses[0])} to {number(run.loss)}."
        if symptoms.idle_layer:
            yield self.idle_units(symptoms.idle_layer)
        if sizes := symptoms.unscaled_targets:
            yield (
                f"The targets are unscaled: their typical size is {number(sizes[1], 2)}, where the outputs start at "
                f"{number(sizes[0], 2)}. Give them a mean of 0 and a spread of 1."
            )
        if run.reason == "too_cold" and symptoms.batch_size and (step := symptoms.last_move):
            yield f"Its parameters have not changed since step {step:,}, as when a schedule has decayed to 0."
        if symptoms.spike:
            yield from self.spike(symptoms.spike)
        elif symptoms.without_gradient and not symptoms.idle_layer:
            yield "Start where every parameter has an effect on the loss."
        elif model.is_network or not symptoms.idle_layer:
            yield from Stability(symptoms)

    def outcome(self) -> str:
        run, model, steps = self.run, self.model, count(self.run.steps)
        if not np.isfinite(run.losses[0]):
            return f"The loss is {run.losses[0]} at the start."
        digits = digits_apart(run.losses[0], run.loss)
        change = f"from {number(run.losses[0], digits)} to {number(run.loss, digits)}"
        match run.reason:
            case "stalled" if not run.steps:
                return f"It took no steps{self.gap()}."
            case "at_minimum" | "flat_minimum":
                bound = number(run.options.bound)
                return f"It converged: after {steps} it is within {bound}, relative, of {self.goal()}."
            case "saddle":
                smallest = model.curvature.smallest
                shown = f", with curvature {number(smallest)}" if smallest < 0 else ""
                return f"It is at a saddle or a peak, not a minimum: the loss falls away along one direction{shown}."
            case "no_gradient":
                names = self.symptoms.without_gradient
                if names == list(run.problem.layout.shapes) and len(names) > _MOST_NAMES:
                    return "It has not converged: no gradient reaches any parameter."
                listed = ", ".join(map(parameter, names[:_MOST_NAMES])) or "some of its parameters"
                more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
                return f"It has not converged: no gradient reaches {listed}{more}."
            case _ if self.symptoms.is_lost_in_rounding:
                return f"It gets no further{self.gap()}: its steps are lost in {run.options.dtype} rounding."
            case "stalled":
                return f"It has stopped moving{self.gap()}."
            case _ if run.reason in _TRENDS:
                return _TRENDS[run.reason].format(steps=steps, change=change, gap=self.gap())
            case "bouncing":
                return f"It keeps doubling back{self.gap()}, and has not settled after {steps}."
            case "growing":
                return f"It diverged: it moves away ever faster, and the loss went {change} in {steps}."
            case "loss_not_finite":
                return f"It diverged: the loss is {run.loss} after {steps}."
        if run.status != "diverged":
            return f"It has not converged after {steps}{self.gap()}."
        if self.symptoms.fault is NO_GRADIENT:
            place = f"the point that it reached in {count(run.steps - 1)}" if run.steps > 1 else "its start"
            return f"It diverged: it could not step from {place}."
        if len(run.losses) > 2 and np.isnan(run.losses[-2]) and run.losses[-3] <= run.losses[0]:
            return f"It diverged at step {run.steps:,}: it stepped to where the loss is not defined."
        return f"It diverged: the parameters stopped being finite at step {run.steps:,}."

    def goal(self) -> str:
        model, problem = self.model, self.run.problem
        is_global = model.is_solved or (model.is_convex and problem.project is None)
        minimum = "a minimum" if is_global else "a minimum (it may be a local one)"
        step = "projected" if problem.l1 is None else "proximal"
        return f"a fixed point of the {step} step, which is {minimum}" if problem.is_constrained else minimum

    def gap(self) -> str:
        if self.run.problem.is_constrained and self.run.problem.optimum and self.run.loss > self.symptoms.floor:
            return f", with a loss {number(self.run.loss - self.symptoms.floor)} above the optimum's"
        if (minimum := self.model.minimum) is None or self.symptoms.degeneracy:
            return ""
        index = self.model.farthest(self.end)
        digits = digits_apart(self.end[index], minimum[index], fewest=5)
        # A short array is shown whole.
        name, span = next((name, span) for name, span in self.run.problem.layout.spans.items() if index < span.stop)
        if not 1 < span.stop - span.start <= 3:
            name, span = coordinate(self.run.problem.layout, index), slice(index, index + 1)
        now, best = (vector(point[span], digits) for point in (self.end, minimum))
        return f", with {parameter(name)} at {now} where the minimum has {best}"

    def idle_units(self, layer: Layer) -> str:
        (at_start, share), unscaled = layer.idle, self.symptoms.input_size
        is_relu, idle = not layer.saturates, round(share * layer.units)
        if layer.number is None:
            units = "The output unit is" if layer.units == 1 else "The output units are"
        elif is_relu:
            units = f"In hidden layer {layer.number}, {idle:,} of {layer.units:,} {layer.activation} units are"
        else:
            units = f"In hidden layer {layer.number}, {share:.0%} of the {layer.activation} outputs are"
        state = "dead: 0 on every row, so that no" if is_relu else "saturated, so that almost no"
        is_new = at_start < 0.9 * share
        if unscaled and unscaled > 1:
            origin = "The steps drove it there" if is_new else "That began at the start"
            cause = f"{origin}, and x is unscaled: a column's typical size is {number(unscaled, 2)}."
            if not self.symptoms.unscaled:  # no advice can reach it
                cause += " Give each input a mean of 0 and a spread of 1."
        elif is_new:
            cause = "The steps drove it there."
        elif is_relu and layer.number is None:
            cause = "That began at the start; leave the ReLU off the output, or start its bias higher."
        else:
            cause = f"That began at the start; begin with {'higher biases' if is_relu else 'smaller weights'}."
        return f"{units} {state} gradient passes. {cause}"

    def spike(self, spike: Spike) -> Iterator[str]:
        yield f"The loss spiked at step {spike.step:,}, from {number(spike.before)} to {number(spike.peak)}."
        if self.symptoms.has_second_moment and spike.before < 1e-6 * self.run.losses[0]:
            yield (
                "Before that it had all but converged. With so little gradient, the optimizer's second moment decayed "
                "until the step became unstable."
            )

    def active_constraints(self) -> str:
        constraints, end, found = self.run.problem.constraints, self.end, []
        if constraints.project is not None:
            gradient = self.model.gradient(self.model.here)
            forward = self.model.here - 1e-3 * (np.abs(end).max() or 1) / (np.abs(gradient).max() or 1) * gradient
            is_held = self.model.objective.apply(_is_outside, forward[:, None])[0]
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


def _is_outside(problem: FlatProblem, point: jax.Array) -> jax.Array:
    return abs(problem.prox(point, None) - point).max() > 1e-9 * abs(point).max()


def _overfitting(found: Overfit) -> str:
    parts = [f"It overfits: {found.name} is {number(found.value)}"]
    if found.training is not None:
        parts.append(f"against {number(found.training)} on as many training rows")
    if found.best_step is not None:
        parts.append(f"and was best, {number(found.best)}, at step {found.best_step:,}")
    return f"{', '.join(parts)}."
