"""The sentences of an explanation, made from the run's own numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxgd.analysis.response import ZERO_STEP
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
    "Its slope jumps between steps: the loss has a kink there, as from abs, max or relu, or a bend far narrower "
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
_WATCHED_NUMBERS = 2**20


class Story:
    def __init__(self, seen: Symptoms) -> None:
        run, valley = self.run, self.valley = seen.run, seen.valley
        self.seen, self.prediction, self.layout = seen, seen.prediction, run.problem.layout
        self.end, self.degeneracy = self.layout.flatten(run.params), valley.degeneracy
        is_flat = run.reason == "flat_minimum" or (valley.minimum is not None and valley.curvature.smallest == 0)
        is_flat = is_flat and not valley.only_looks_flat
        if (self.degeneracy and run.problem.kind == "quadratic") or (is_flat and not self.degeneracy):
            self.degeneracy = "flat"

    def __iter__(self) -> Iterator[str]:
        yield self.outcome()
        if self.degeneracy:
            yield _NO_SINGLE_ANSWER[self.degeneracy]
        if self.run.status == "converged" or self.run.reason == "saddle" or not np.isfinite(self.run.losses[0]):
            return
        if self.seen.has_no_gradient or self.seen.has_kink:
            yield _NO_GRADIENT if self.seen.has_no_gradient else _KINK
            return
        if self.run.status != "diverged" and self.run.loss > 10 * abs(self.run.losses[0]):
            yield f"The loss rose from {number(self.run.losses[0])} to {number(self.run.loss)}."
        is_near = self.valley.minimum is not None and self.valley.distance(self.end) <= self.run.options.bound
        if is_near and self.run.reason == "crawling":
            yield _IN_DOUBT
        if self.valley.only_looks_flat:
            yield _TOO_NARROW
        if self.valley.curves_down:
            bend = number(self.valley.curvature.smallest)
            yield f"No minimum was found nearby: in one direction the curvature is {bend}."
        yield from self.minibatches() if self.seen.batch_size else self.step_size()
        if self.run.status != "diverged" and not self.seen.batch_size:
            yield from self.zig_zag()
            yield from self.pace()
        if self.run.settings == {"optimizer": "optimizer"}:
            yield _BUILT

    def outcome(self) -> str:
        run, valley, steps = self.run, self.valley, count(self.run.steps)
        if not np.isfinite(run.losses[0]):
            return f"The loss is {run.losses[0]} at the start; choose an init where it is finite."
        match run.reason:
            case "stalled" if not run.steps:
                return f"It took no steps{self.gap()}."
            case "at_minimum" | "flat_minimum":
                local = "" if valley.is_solved or valley.is_quadratic else " (it may be a local one)"
                bound = number(run.options.bound)
                return f"It converged: after {steps} it is within {bound}, relative, of a minimum{local}."
            case "saddle":
                bend = f", with curvature {number(valley.curvature.smallest)}" * bool(valley.curvature.smallest < 0)
                return f"It is at a saddle or a peak, not a minimum: the loss falls away along one direction{bend}."
            case "stalled" if not valley.gradient(valley.here).any():
                return "It stalled where the gradient is exactly 0 but nothing shows a minimum: a plateau or a kink."
            case "stalled":
                return f"It stalled{self.gap()}: its steps are 0, or are lost in {run.options.dtype} rounding."
            case "crawling" if self.seen.is_stuck:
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
        if self.seen.has_no_gradient:
            place = f"the point that it reached in {count(run.steps - 1)}" if run.steps > 1 else "its start"
            return f"It diverged: it could not step from {place}."
        if len(run.losses) > 2 and np.isnan(run.losses[-2]) and run.losses[-3] <= run.losses[0]:
            return f"It diverged at step {run.steps:,}: it stepped to where the loss is not defined."
        return f"It diverged: the parameters stopped being finite at step {run.steps:,}."

    def gap(self) -> str:
        if (minimum := self.valley.minimum) is None:
            return ""
        index = self.valley.farthest(self.end)
        digits = 4 if self.valley.distance(self.end) > 1e-3 else 10
        now, best = (number(point[index], digits) for point in (self.end, minimum))
        return f", with {self.name(index)} at {now} where the minimum has {best}"

    def name(self, index: Any) -> str:
        name = coordinate(self.layout, index)
        return name if name[:1].isalpha() else f"params{name}" if name else "the parameter"

    def minibatches(self) -> Iterator[str]:
        batch = f"minibatch of {self.seen.batch_size:,}"
        if self.run.status == "diverged":
            yield f"Each {batch} has its own curvature, and the steepest limits the step size."
        elif self.seen.is_falling:
            yield f"The loss falls steadily, so the noise of a {batch} is not yet what holds it back."
        elif self.run.reason != "stalled":
            yield f"Each {batch} pulls its own way, which leaves noise that grows with the step size."

    def step_size(self) -> Iterator[str]:
        found, curvature, status = self.prediction, self.valley.curvature, self.run.status
        if self.seen.vanishes:
            yield "The curvature vanishes at the minimum, so progress slows without end and there is no steady rate."
        elif found.reason == ZERO_STEP:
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
            where = "" if self.valley.is_quadratic else " at the minimum" if found.at_minimum else " where it stands"
            digits = 2 + sum(abs(found.excess - 1) < gap for gap in (0.5, 1e-2, 1e-3, 1e-4))
            yield f"{size} is {number(found.excess, digits)} times {limit}{where}, {cause}."
            if found.excess < 1 and status != "slow":
                yield from self.unrest()
        if found.decays:
            yield "The optimizer also shrinks the parameters, so it settles away from the loss's own minimum."

    def unrest(self) -> Iterator[str]:
        """Why a step size within its limit has not brought it to rest."""
        found, is_bouncing = self.prediction, self.run.status == "oscillating" and self.prediction.at_minimum
        if is_bouncing and found.rings:
            lasting = ", and the swings never die down" * ((found.radius or 0) > 1 - 1e-12)
            yield f"Momentum carries it past the minimum and back{lasting}."
        elif is_bouncing and (found.excess or 0) > 0.5:
            yield "So near the limit, each step overshoots the valley's floor."
        elif found.kind == "linear" and not self.valley.is_quadratic:
            yield "That limit is local: the run met other curvatures on its way."

    def zig_zag(self) -> Iterator[str]:
        rows = min(
            np.sum(self.run.path_steps == np.arange(len(self.run.path_steps))), _WATCHED_NUMBERS // len(self.end)
        )
        path = self.seen.points(slice(max(rows, 1)))
        moves = np.diff(path, axis=0)
        turns = int(np.logical_and.accumulate(np.sum(moves[1:] * moves[:-1], axis=1) < 0).sum())
        if turns >= 3:
            index = np.argmax(np.abs(moves[0]))
            span = f"for its first {count(turns + 1)}" if turns + 1 < len(moves) else "from the start"
            jump = f"{self.name(index)} goes from {number(path[0, index])} to {number(path[1, index])} in one step"
            yield f"It zig-zags across the valley {span}: {jump}."

    def pace(self) -> Iterator[str]:
        found, valley, is_slow = self.prediction, self.valley, self.run.status == "slow"
        if found.clipped_to and is_slow:
            yield f"Where it stands, the optimizer clips its step to {number(found.clipped_to, 2)} of the full size."
            return
        if not found.at_minimum or not found.excess or found.excess >= 1 or self.seen.is_stuck or self.seen.vanishes:
            return
        # Outside the minimum's bowl, the rate inside it says nothing.
        is_outside = not valley.is_convex and valley.curvature_here.smallest < -0.05 * valley.curvature_here.largest
        condition = found.condition if found.condition and found.condition > 30 and not is_outside else 1
        if is_slow and is_outside:
            bend = number(valley.curvature_here.smallest)
            yield f"It is not yet in the minimum's bowl: where it stands, the curvature is {bend} in one direction."
        if is_slow and self.run.steps:
            yield from self.crawl(found.excess, condition)
        if found.steps_needed and (is_slow or valley.is_quadratic) and not is_outside:
            pace = "It needs" if valley.is_quadratic else "At its rate near the minimum, it would need"
            pace = pace if found.kind == "linear" else "If its step sizes stayed as they are now, it would need"
            yield f"{pace} about {count(float(f'{found.steps_needed:.2g}')).replace(' ', ' more ')}."

    def crawl(self, excess: float, condition: float) -> Iterator[str]:
        """The steps needed grow with the condition number over the excess, so the larger factor comes first."""
        is_frozen = self.prediction.kind == "frozen"
        short = f"the step size is {'now ' * is_frozen}only {number(excess, 2)} of its limit"
        narrow = (
            f"the condition number is {number(condition, 2)}{' as the optimizer sees it' * is_frozen}: "
            "a step that is safe across the valley makes little headway along it"
        )
        causes = [short] * (excess < 0.1) + [narrow] * (condition > 1)
        for opening, cause in zip(
            ("It crawls because", "Also,"), causes[:: 1 if excess * condition < 1 else -1], strict=False
        ):
            yield f"{opening} {cause}."
