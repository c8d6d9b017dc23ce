"""The sentences that set a run's step size against the curvature: why it is unstable, or slow."""

from collections.abc import Iterator

import numpy as np

from jaxgd.analysis.curves import path_points
from jaxgd.analysis.spectrum import ILL_CONDITIONED
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.wording import coordinate, count, number, parameter

_TOO_NARROW = (
    "There is only one minimum, but its valley is too narrow for float64 to measure: "
    "rescale the parameters, or decorrelate the columns as jaxgd.fit does."
)
_IN_DOUBT = "That is within the tolerance, but the status rule could not confirm the minimum."
# The step sizes, times the steepest curvature, up to which these are sure to converge under any convex constraint.
_SAFE_STEPS = {"gd": 2, "fista": 1}
_MOST_PATH_NUMBERS = 2**20
_ROUNDING = 1e-20  # of the first loss: the floor that rounding leaves where every row can be fitted


class Stability:
    """Iterating gives each sentence that applies."""

    def __init__(self, symptoms: Symptoms) -> None:
        self.symptoms, self.run, self.end = symptoms, symptoms.run, symptoms.end
        self.model, self.prediction = symptoms.model, symptoms.prediction

    def __iter__(self) -> Iterator[str]:
        if safe := self.safe_step_under_constraints():
            yield safe
        elif self.symptoms.leaves_peak:
            here = self.model.curvature_here
            place, smallest = "maximum" if here.largest < 0 else "saddle", number(here.smallest)
            yield f"It is leaving a {place}, where the curvature is {smallest}, so its steps are small but growing."
        elif self.symptoms.batch_size:
            yield from self.minibatches()
        elif self.model.is_network:
            if self.run.reason == "edge_of_stability" or self.prediction.step_is_zero:
                yield from self.step_size()
            yield from self.steep_start()
        else:
            yield from self.near_minimum()
            yield from list(self.steep_start()) or self.step_size()
            if self.run.status != "diverged":
                yield from self.zig_zag()
                yield from self.progress()

    def safe_step_under_constraints(self) -> str | None:
        run, model, name = self.run, self.model, self.run.recipe.name
        is_plain = run.settings.keys() - {"restart"} == {"optimizer", "learning_rate"} and name in _SAFE_STEPS
        if not run.problem.is_constrained or not is_plain or run.options.batch_size or run.problem.asks:
            return None
        rate, steepest = float(run.recipe.values.get("learning_rate", 0)), model.curvature.largest
        if not (model.is_quadratic and model.is_convex and rate > 0 and steepest > 0):
            return None
        safe = _SAFE_STEPS[name] / steepest
        return (
            f"The step size {number(rate, 4)} is {number(rate / safe)} times the {number(safe, 4)} up to which "
            f"{name} is sure to be stable, given the steepest curvature, {number(steepest)}."
        )

    def near_minimum(self) -> Iterator[str]:
        model = self.model
        is_near = model.minimum is not None and model.distance(self.end) <= self.run.options.bound
        if is_near and self.run.reason == "crawling":
            yield _IN_DOUBT
        if model.only_looks_flat:
            yield _TOO_NARROW
        if model.curves_down and self.run.status == "slow":
            yield f"No minimum was found nearby: in one direction the curvature is {number(model.curvature.smallest)}."

    def steep_start(self) -> Iterator[str]:
        """Where the start's curvature, and not the minimum's, is what the step size was too large for."""
        found, model, run = self.prediction, self.model, self.run
        has_jumped = run.status in ("diverged", "oscillating") or run.reason == "collapsed"
        if found.kind != "linear" or not found.excess or model.is_quadratic or not has_jumped:
            return
        steepest = model.curvature_at(model.start).largest
        excess = found.excess * steepest / model.curvature.largest
        if excess > 1 and (found.excess < 1 or model.minimum is None):
            limit = f"the limit there is {number(found.limit * found.excess / excess, 2)} and " if found.limit else ""
            times = f"the step size is {number(excess, 2)} times too large"
            yield f"The curvature at the start is {number(steepest)}, so {limit}{times}."

    def minibatches(self) -> Iterator[str]:
        batch, run = f"minibatch of {self.symptoms.batch_size:,}", self.run
        if run.status == "diverged":
            yield f"Each {batch} has its own curvature, and the steepest limits the step size."
            yield from self.minibatch_limits()
        elif run.reason in ("noise_floor", "bouncing") and not self.symptoms.idle_layer:
            yield f"Each {batch} pulls its own way, which leaves noise that grows with the step size."
            yield from self.minibatch_limits()
            yield from self.noise_floor()
        elif run.status == "oscillating":
            yield from self.minibatch_limits()
        elif run.status == "slow" and self.model.is_convex and self.model.minimum is not None:
            if self.symptoms.is_falling:
                yield f"The loss falls steadily, so the noise of a {batch} is not yet what holds it back."
                yield from self.noise_floor()
            if ILL_CONDITIONED < (condition := self.model.curvature.condition) < np.inf:
                yield f"It crawls because {_narrow_valley(condition)}."

    def minibatch_limits(self) -> Iterator[str]:
        """Where the step size is past one of them."""
        found, where = self.prediction, "" if self.model.is_quadratic else " near the minimum"
        if not found.at_minimum or not found.excess or not found.divergence_excess or found.excess < 1:
            return
        if found.kind == "frozen" and self.run.status == "settled":
            return  # an adaptive optimizer shrinks its steps as the error grows, and so stays near its limits
        if found.divergence_excess >= 1 and (found.noise_floor or np.inf) < np.inf and self.model.is_quadratic:
            return  # it is past a band of unstable step sizes, and stable again
        typical = _times_the_limit(found.divergence_excess, found.divergence_limit)
        if found.divergence_excess >= 1:
            yield f"The step size is {typical}, at which a typical run becomes unstable{where}."
        else:
            yield (
                f"The step size is {_times_the_limit(found.excess, found.limit)} for the mean square{where}, "
                f"so rare batches throw the loss far up. For a typical run it is only {typical}."
            )
        if found.critical_batch_size and found.critical_batch_size >= 2 * (self.symptoms.batch_size or 1):
            rows = number(found.critical_batch_size, 2)
            yield f"Larger batches allow larger steps, with little more to gain beyond about {rows} rows."

    def noise_floor(self) -> Iterator[str]:
        floor = self.prediction.noise_floor
        if floor and _ROUNDING * abs(self.run.losses[0]) < floor < np.inf:
            yield f"Theory puts its noise floor {number(floor, 2)} above the minimum's loss."

    def step_size(self) -> Iterator[str]:
        found, curvature, status = self.prediction, self.model.curvature, self.run.status
        if self.symptoms.curvature_vanishes:
            yield "The curvature vanishes at the minimum, so progress slows without end and there is no steady rate."
        elif found.step_is_zero:
            yield "The step size is now 0, so more steps would change nothing."
        elif self.symptoms.overshoots and (found.excess or 0) < 1:
            never_ends = found.kind == "linear" and (found.radius or 0) > 1 - 1e-12
            lasting = ", and the swings never die down" if never_ends else ""
            yield f"It overshoots and rings: momentum carries it past the minimum and back{lasting}."
        elif found.kind == "none":
            yield f"There is no prediction, because {found.reason}."
        elif found.excess is None:
            yield "No step size of this sign is stable with these settings."
        elif found.excess > 0.99 or status != "slow" or not found.at_minimum:
            rate = found.limit and found.limit * found.excess
            size = f"The step size {number(rate, 4)}" if rate else "The step size"
            cause = f"which the steepest curvature, {number(curvature.largest)}, sets"
            cause = cause if found.kind == "linear" else "given the optimizer's present state"
            where = "" if self.model.is_quadratic else " at the minimum" if found.at_minimum else " where it stands"
            yield f"{size} is {_times_the_limit(found.excess, found.limit, 4)}{where}, {cause}."
            if found.excess < 1 and status not in ("slow", "settled"):
                yield from self.why_not_at_rest()
        if found.decays:
            yield "The optimizer also shrinks the parameters, so it settles away from the loss's own minimum."

    def why_not_at_rest(self) -> Iterator[str]:
        """Why a step size within its limit has not brought it to rest."""
        found, is_bouncing = self.prediction, self.run.status == "oscillating" and self.prediction.at_minimum
        if is_bouncing and (found.excess or 0) > 0.5:
            yield "So near the limit, each step overshoots the valley's floor."
        elif found.kind == "linear" and not self.model.is_quadratic:
            yield "That limit is local: the run met other curvatures on its way."

    def zig_zag(self) -> Iterator[str]:
        unbroken = np.sum(self.run.path_steps == np.arange(len(self.run.path_steps)))  # rows, one for each step
        path = path_points(self.run, slice(np.clip(_MOST_PATH_NUMBERS // len(self.end), 1, unbroken)))
        moves = np.diff(path, axis=0)
        turns = int(np.logical_and.accumulate(np.sum(moves[1:] * moves[:-1], axis=1) < 0).sum())
        if turns >= 3:
            index = int(np.argmax(np.abs(moves[0])))
            span = f"for its first {count(turns + 1)}" if turns + 1 < len(moves) else "from the start"
            name = parameter(coordinate(self.run.problem.layout, index))
            jump = f"{name} goes from {number(path[0, index])} to {number(path[1, index])} in one step"
            yield f"It zig-zags across the valley {span}: {jump}."

    def progress(self) -> Iterator[str]:
        found, model, symptoms, is_slow = self.prediction, self.model, self.symptoms, self.run.status == "slow"
        if found.clipped_to and is_slow:
            yield f"Where it stands, the optimizer clips its step to {number(found.clipped_to, 2)} of the full size."
            return
        if not found.at_minimum or not found.excess or found.excess >= 1:
            return
        if symptoms.is_stuck or symptoms.curvature_vanishes or symptoms.overshoots or symptoms.has_risen:
            return  # the predicted rate is not what decides
        # Where the loss curves down, the rate near the minimum says nothing.
        is_outside = not model.is_convex and model.curvature_here.smallest < -0.05 * model.curvature_here.largest
        condition = found.condition if found.condition and found.condition > ILL_CONDITIONED and not is_outside else 1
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
            causes.append(_narrow_valley(condition, as_seen))
        if excess * condition >= 1:
            causes.reverse()
        for opening, cause in zip(("It crawls because", "Also,"), causes, strict=False):
            yield f"{opening} {cause}."


def _times_the_limit(excess: float, limit: float | None, digits: int = 3) -> str:
    times = number(excess, 2 + sum(abs(excess - 1) < gap for gap in (0.5, 1e-2, 1e-3, 1e-4)))
    return f"{times} times the limit of {number(limit, digits)}" if limit else f"{times} times its limit"


def _narrow_valley(condition: float, as_seen: str = "") -> str:
    return (
        f"the condition number is {number(condition, 3 if condition < 1000 else 2)}{as_seen}: "
        "a step that is safe across the valley makes little headway along it"
    )
