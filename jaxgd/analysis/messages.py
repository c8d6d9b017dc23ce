"""The sentences of an explanation, made from the run's own numbers."""

from collections.abc import Iterator

import numpy as np

from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.wording import coordinate, count, number

_NO_SINGLE_ANSWER = {
    "separable": "The classes are separable, so there is no finite optimum: larger weights always lower the loss.",
    "partly_separable": "The classes are partly separable, so there is no finite optimum: some weights grow forever.",
    "collinear": "The columns are collinear, so many parameters fit equally well, and the start decides among them.",
    "underdetermined": "There are more columns than rows, so many parameters fit equally well, and the start decides.",
    "endless": "The loss keeps falling toward infinity, as it does for separable classes: there is no finite optimum.",
    "flat": "The loss is flat along some direction, so it has many equally good minima.",
}
_TOO_NARROW = (
    "There is only one minimum, but its valley is too narrow for float64 to measure: "
    "rescale the parameters, or decorrelate the columns as jaxgd.fit does."
)
_IN_DOUBT = "That is within the tolerance, but the status rule could not confirm the minimum."
_KINK = (
    "Its slope jumps between steps: the loss has a kink there, as from abs, max or relu, or a smallest far narrower "
    "than a step. A steady step size cannot settle on one."
)
_NO_GRADIENT = (
    "The gradient there is not finite, though the loss is. The usual causes are sqrt or a norm at 0, "
    "and jnp.where over a branch that is not finite."
)
_BUILT = (
    "A built optimizer hides its name and step size; for advice on the step size, pass them apart, "
    'as in descend(problem, optax.adam, {"learning_rate": 0.1}, …).'
)
_MOST_PATH_NUMBERS = 2**20


class Messages:
    """Iterating gives the outcome, and then each sentence that applies."""

    def __init__(self, symptoms: Symptoms) -> None:
        self.symptoms, self.run, self.end = symptoms, symptoms.run, symptoms.end
        self.model, self.prediction = symptoms.model, symptoms.prediction

    def __iter__(self) -> Iterator[str]:
        yield self.outcome()
        if degeneracy := self.symptoms.degeneracy:
            yield _NO_SINGLE_ANSWER[degeneracy]
        if self.run.status == "converged" or self.run.reason == "saddle" or not np.isfinite(self.run.losses[0]):
            return
        if self.symptoms.has_no_gradient or self.symptoms.has_kink:
            yield _NO_GRADIENT if self.symptoms.has_no_gradient else _KINK
            return
        if self.run.status != "diverged" and self.symptoms.has_risen:
            yield f"The loss rose from {number(self.run.losses[0])} to {number(self.run.loss)}."
        is_near = self.model.minimum is not None and self.model.distance(self.end) <= self.run.options.bound
        if is_near and self.run.reason == "crawling":
            yield _IN_DOUBT
        if self.model.only_looks_flat:
            yield _TOO_NARROW
        if self.model.curves_down:
            smallest = number(self.model.curvature.smallest)
            yield f"No minimum was found nearby: in one direction the curvature is {smallest}."
        yield from self.minibatches() if self.symptoms.batch_size else self.step_size()
        if self.run.status != "diverged" and not self.symptoms.batch_size:
            yield from self.zig_zag()
            yield from self.progress()
        if self.run.settings == {"optimizer": "optimizer"}:
            yield _BUILT

    def outcome(self) -> str:
        run, model, steps = self.run, self.model, count(self.run.steps)
        if not np.isfinite(run.losses[0]):
            return f"The loss is {run.losses[0]} at the start; choose an init where it is finite."
        match run.reason:
            case "stalled" if not run.steps:
                return f"It took no steps{self.gap()}."
            case "at_minimum" | "flat_minimum":
                local = "" if model.is_solved or model.is_quadratic else " (it may be a local one)"
                bound = number(run.options.bound)
                return f"It converged: after {steps} it is within {bound}, relative, of a minimum{local}."
            case "saddle":
                smallest = (
                    f", with curvature {number(model.curvature.smallest)}" if model.curvature.smallest < 0 else ""
                )
                return f"It is at a saddle or a peak, not a minimum: the loss falls away along one direction{smallest}."
            case "stalled" if not model.gradient(model.here).any():
                return "It stalled where the gradient is exactly 0 but nothing shows a minimum: a plateau or a kink."
            case "stalled":
                return f"It stalled{self.gap()}: its steps are 0, or are lost in {run.options.dtype} rounding."
            case "crawling" if self.symptoms.is_stuck:
                return f"It stalled{self.gap()}: that one's steps are lost in {run.options.dtype} rounding."
            case "bouncing":
                return f"It keeps doubling back{self.gap()}, and has not settled after {steps}."
            case "growing":
                change = f"from {number(run.losses[0])} to {number(run.loss)}"
                return f"It diverged: it moves away ever faster, and the loss went {change} in {steps}."
            case "loss_not_finite":
                return f"It diverged: the loss is {run.loss} after {steps}."
        if run.status != "diverged":
            return f"It has not converged after {steps}{self.gap()}."
        if self.symptoms.has_no_gradient:
            place = f"the point that it reached in {count(run.steps - 1)}" if run.steps > 1 else "its start"
            return f"It diverged: it could not step from {place}."
        if len(run.losses) > 2 and np.isnan(run.losses[-2]) and run.losses[-3] <= run.losses[0]:
            return f"It diverged at step {run.steps:,}: it stepped to where the loss is not defined."
        return f"It diverged: the parameters stopped being finite at step {run.steps:,}."

    def gap(self) -> str:
        if (minimum := self.model.minimum) is None:
            return ""
        index = self.model.farthest(self.end)
        digits = 4 if self.model.distance(self.end) > 1e-3 else 10
        now, best = (number(point[index], digits) for point in (self.end, minimum))
        return f", with {self.name(index)} at {now} where the minimum has {best}"

    def name(self, index: int) -> str:
        name = coordinate(self.run.problem.layout, index)
        return name if name[:1].isalpha() else f"params{name}" if name else "the parameter"

    def minibatches(self) -> Iterator[str]:
        batch = f"minibatch of {self.symptoms.batch_size:,}"
        if self.run.status == "diverged":
            yield f"Each {batch} has its own curvature, and the steepest limits the step size."
        elif self.symptoms.is_falling:
            yield f"The loss falls steadily, so the noise of a {batch} is not yet what holds it back."
        elif self.run.reason != "stalled":
            yield f"Each {batch} pulls its own way, which leaves noise that grows with the step size."

    def step_size(self) -> Iterator[str]:
        found, curvature, status = self.prediction, self.model.curvature, self.run.status
        if self.symptoms.curvature_vanishes:
            yield "The curvature vanishes at the minimum, so progress slows without end and there is no steady rate."
        elif found.step_is_zero:
            yield "The step size is now 0, so more steps would change nothing."
        elif found.kind == "none":
            yield f"There is no prediction, because {found.reason}."
        elif found.excess is None:
            yield "No step size of this sign is stable with these settings."
        elif found.excess > 0.99 or status != "slow" or not found.at_minimum:
            rate = found.limit and found.limit * found.excess
            size = f"The step size {number(rate, 4)}" if rate else "The step size"
            limit = f"the limit of {number(found.limit, 4)}" if found.limit else "its limit"
            cause = f"which the steepest curvature, {number(curvature.largest)}, sets"
            cause = cause if found.kind == "linear" else "given the optimizer's present state"
            where = "" if self.model.is_quadratic else " at the minimum" if found.at_minimum else " where it stands"
            digits = 2 + sum(abs(found.excess - 1) < gap for gap in (0.5, 1e-2, 1e-3, 1e-4))
            yield f"{size} is {number(found.excess, digits)} times {limit}{where}, {cause}."
            if found.excess < 1 and status != "slow":
                yield from self.why_not_at_rest()
        if found.decays:
            yield "The optimizer also shrinks the parameters, so it settles away from the loss's own minimum."

    def why_not_at_rest(self) -> Iterator[str]:
        """Why a step size within its limit has not brought it to rest."""
        found, is_bouncing = self.prediction, self.run.status == "oscillating" and self.prediction.at_minimum
        if is_bouncing and found.rings:
            lasting = ", and the swings never die down" if (found.radius or 0) > 1 - 1e-12 else ""
            yield f"Momentum carries it past the minimum and back{lasting}."
        elif is_bouncing and (found.excess or 0) > 0.5:
            yield "So near the limit, each step overshoots the valley's floor."
        elif found.kind == "linear" and not self.model.is_quadratic:
            yield "That limit is local: the run met other curvatures on its way."

    def zig_zag(self) -> Iterator[str]:
        rows = min(
            np.sum(self.run.path_steps == np.arange(len(self.run.path_steps))), _MOST_PATH_NUMBERS // len(self.end)
        )
        path = self.symptoms.points(slice(max(rows, 1)))
        moves = np.diff(path, axis=0)
        turns = int(np.logical_and.accumulate(np.sum(moves[1:] * moves[:-1], axis=1) < 0).sum())
        if turns >= 3:
            index = int(np.argmax(np.abs(moves[0])))
            span = f"for its first {count(turns + 1)}" if turns + 1 < len(moves) else "from the start"
            jump = f"{self.name(index)} goes from {number(path[0, index])} to {number(path[1, index])} in one step"
            yield f"It zig-zags across the valley {span}: {jump}."

    def progress(self) -> Iterator[str]:
        found, model, is_slow = self.prediction, self.model, self.run.status == "slow"
        if found.clipped_to and is_slow:
            yield f"Where it stands, the optimizer clips its step to {number(found.clipped_to, 2)} of the full size."
            return
        if (
            not found.at_minimum
            or not found.excess
            or found.excess >= 1
            or self.symptoms.is_stuck
            or self.symptoms.curvature_vanishes
        ):
            return
        # Where the loss curves down, the rate near the minimum says nothing.
        is_outside = not model.is_convex and model.curvature_here.smallest < -0.05 * model.curvature_here.largest
        condition = found.condition if found.condition and found.condition > 30 and not is_outside else 1
        if is_slow and is_outside:
            smallest = number(model.curvature_here.smallest)
            yield f"It is not yet in the minimum's bowl: where it stands, the curvature is {smallest} in one direction."
        if is_slow and self.run.steps:
            yield from self.why_slow(found.excess, condition)
        if found.steps_needed and (is_slow or model.is_quadratic) and not is_outside:
            progress = "It needs" if model.is_quadratic else "At its rate near the minimum, it would need"
            progress = progress if found.kind == "linear" else "If its step sizes stayed as they are now, it would need"
            yield f"{progress} about {count(float(f'{found.steps_needed:.2g}')).replace(' ', ' more ')}."

    def why_slow(self, excess: float, condition: float) -> Iterator[str]:
        """The steps needed grow with the condition number over the excess, so the larger factor comes first."""
        now, as_seen = ("now ", " as the optimizer sees it") if self.prediction.kind == "frozen" else ("", "")
        causes = []
        if excess < 0.1:
            causes.append(f"the step size is {now}only {number(excess, 2)} of its limit")
        if condition > 1:
            causes.append(
                f"the condition number is {number(condition, 2)}{as_seen}: "
                "a step that is safe across the valley makes little headway along it"
            )
        if excess * condition >= 1:
            causes.reverse()
        for opening, cause in zip(("It crawls because", "Also,"), causes, strict=False):
            yield f"{opening} {cause}."
