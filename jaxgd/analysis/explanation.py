"""Why a run ended as it did, in a few sentences made from its own numbers."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxgd.analysis.advice import Advice
from jaxgd.analysis.prediction import Prediction, predict_in
from jaxgd.analysis.remedies import Remedies
from jaxgd.analysis.valley import Valley
from jaxgd.analysis.wording import coordinate, count, number
from jaxgd.engine.descend import Run
from jaxgd.errors import InputError

_NO_SINGLE_ANSWER = {
    "separable": "The classes are separable, so there is no finite optimum: larger weights always lower the loss.",
    "partly_separable": "The classes are partly separable, so there is no finite optimum: some weights grow forever.",
    "collinear": "The columns are collinear, so many parameters fit equally well, and the start decides among them.",
    "underdetermined": "There are more columns than rows, so many parameters fit equally well, and the start decides.",
    "endless": "The loss keeps falling toward infinity, as it does for separable classes: there is no finite optimum.",
    "flat": "The loss is flat along some direction, so this is one of many equally good points.",
}
_TOO_NARROW = (
    "There is only one minimum, but its valley is too narrow for float64 to measure: "
    "rescale the parameters, or decorrelate the columns as jaxgd.fit does."
)
_BUILT = (
    "A built optimizer hides its name and step size; for advice on the step size, pass them apart, "
    'as in descend(problem, optax.adam, {"learning_rate": 0.1}, …).'
)
_WATCHED_NUMBERS = 2**20


@dataclass(frozen=True)
class Explanation:
    """`str` gives the sentences and then the advice. A number that is not known is None."""

    status: str
    reason: str
    sentences: tuple[str, ...]
    advice: tuple[Advice, ...]
    degeneracy: str | None  # why the problem has no single answer
    numbers: dict[str, float | None]
    prediction: Prediction

    def __str__(self) -> str:
        return " ".join([*self.sentences, *(advice.text for advice in self.advice)])

    def as_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON."""
        return {"text": str(self)} | jax.tree.map(_plain, asdict(self))


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def explain(run: Run) -> Explanation:
    """
    >>> from jaxgd import descend, gd, quadratic
    >>> explain(descend(quadratic([1, 25]), gd(0.1), steps=100)).sentences[1]
    'The step size 0.1 is 1.25 times the limit of 0.08, which the steepest curvature, 25, sets.'
    """
    if not isinstance(run, Run):
        raise InputError(f"explain needs a run, from descend or replay, not {run!r:.60}")
    with np.errstate(all="ignore"):
        valley = Valley.of(run)
        is_settled = run.status == "converged" or run.reason == "saddle"
        prediction = Prediction("none", "the run has come to rest") if is_settled else predict_in(valley, run)
        remedies, found = Remedies(run, valley, prediction), valley.curvature
        story = _Story(run, valley, prediction, remedies.is_stuck)
        numbers = {"largest": found.largest, "smallest": found.smallest, "condition": found.condition}
        numbers["distance"] = math.nan if valley.minimum is None else valley.distance(story.end)
        return Explanation(
            run.status,
            run.reason,
            tuple(story),
            tuple(remedies),
            story.degeneracy,
            {name: _plain(value) for name, value in numbers.items()},
            prediction,
        )


class _Story:
    def __init__(self, run: Run, valley: Valley, prediction: Prediction, is_stuck: bool) -> None:
        self.run, self.valley, self.prediction, self.layout = run, valley, prediction, run.problem.layout
        self.end, self.batch_size = self.layout.flatten(run.params), run.plan.groups[0].batch_size
        self.degeneracy, self.is_stuck = valley.degeneracy, is_stuck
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
        if self.valley.only_looks_flat:
            yield _TOO_NARROW
        if self.valley.curves_down:
            bend = number(self.valley.curvature.smallest)
            yield f"No minimum was found nearby: in one direction the curvature is {bend}."
        yield from self.step_size()
        if self.run.status != "diverged":
            yield from self.zig_zag()
            yield from () if self.vanishes else self.pace()
        if self.run.settings == {"optimizer": "optimizer"}:
            yield _BUILT

    @cached_property
    def vanishes(self) -> bool:
        """Whether the minimum is flatter than any quadratic, as that of x⁴ is."""
        valley = self.valley
        if valley.minimum is None or valley.is_solved or self.run.status != "slow":
            return False
        error = valley.here - valley.minimum
        there, near = (error @ valley.slopes(valley.minimum + share * error, error)[1] for share in (0, 0.1))
        return bool(there < 1e-4 * near)

    def outcome(self) -> str:
        run, valley, steps = self.run, self.valley, count(self.run.steps)
        if not np.isfinite(run.losses[0]):
            return f"The loss is {run.losses[0]} at the start; choose an init where it is finite."
        match run.reason:
            case "stalled" if not run.steps:
                return f"It took no steps{self.gap()}."
            case "at_minimum" | "flat_minimum":
                local = "" if valley.is_solved or valley.is_quadratic else " (it may be a local one)"
                bound = number(run.plan.options.bound)
                return f"It converged: after {steps} it is within {bound}, relative, of a minimum{local}."
            case "saddle":
                bend = f", with curvature {number(valley.curvature.smallest)}" * bool(valley.curvature.smallest < 0)
                return f"It is at a saddle or a peak, not a minimum: the loss falls away along one direction{bend}."
            case "stalled" if not valley.slopes(valley.here, valley.here)[0].any():
                return "It stalled where the gradient is exactly 0 but nothing shows a minimum: a plateau or a kink."
            case "stalled":
                return f"It stalled{self.gap()}: its steps are 0, or are lost in {run.plan.options.dtype} rounding."
            case "crawling" if self.is_stuck:
                return f"It stalled{self.gap()}: that one's steps are lost in {run.plan.options.dtype} rounding."
            case "bouncing":
                return f"It keeps doubling back{self.gap()}, and has not settled after {steps}."
            case "growing":
                change = f"from {number(run.losses[0])} to {number(run.loss)}"
                return f"It diverged: it moves away ever faster, and the loss went {change} in {steps}."
            case "loss_not_finite":
                return f"It diverged: the loss is {run.loss} after {steps}."
        if run.status != "diverged":
            return f"It has not converged after {steps}{self.gap()}."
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
        return name if name[:1].isalpha() else f"params{name}"

    def step_size(self) -> Iterator[str]:
        found, curvature, status = self.prediction, self.valley.curvature, self.run.status
        if self.batch_size:
            noise = "has its own curvature, and the steepest limits the step size"
            noise = noise if status == "diverged" else "pulls its own way, so a steady step size leaves noise"
            yield f"Each minibatch of {self.batch_size:,} {noise}."
        elif self.vanishes:
            yield "The curvature vanishes at the minimum, so progress slows without end and there is no steady rate."
        elif found.kind == "none":
            yield f"There is no prediction, because {found.reason}."
        elif found.excess is None:
            yield "No step size of this sign is stable with these settings."
        elif found.excess > 0.99 or (status == "slow") != found.at_minimum:
            rate = found.limit and found.limit * found.excess
            size = f"The step size {number(rate, 4)}" if rate else "The step size"
            limit = f"the limit of {number(found.limit, 4)}" if found.limit else "its limit"
            cause = f"which the steepest curvature, {number(curvature.largest)}, sets"
            cause = cause if found.kind == "linear" else "given the optimizer's present state"
            where = "" if self.valley.is_quadratic else " at the minimum" if found.at_minimum else " where it stands"
            digits = 2 + sum(abs(found.excess - 1) < gap for gap in (0.5, 1e-2, 1e-3, 1e-4))
            yield f"{size} is {number(found.excess, digits)} times {limit}{where}, {cause}."
            if found.excess < 1 and found.kind == "linear" and status != "slow" and not self.valley.is_quadratic:
                yield "That limit is local: the run met other curvatures on its way."
        if found.decays:
            yield "The optimizer also shrinks the parameters, so it settles away from the loss's own minimum."

    def zig_zag(self) -> Iterator[str]:
        rows = min(
            np.sum(self.run.path_steps == np.arange(len(self.run.path_steps))), _WATCHED_NUMBERS // len(self.end)
        )
        path = self.layout.flatten(jax.tree.map(lambda leaf: leaf[: max(rows, 1)], self.run.path))
        moves = np.diff(path, axis=0)
        turns = int(np.logical_and.accumulate(np.sum(moves[1:] * moves[:-1], axis=1) < 0).sum())
        if turns >= 3 and not self.batch_size:
            index = np.argmax(np.abs(moves[0]))
            span = f"for its first {count(turns + 1)}" if turns + 1 < len(moves) else "from the start"
            jump = f"{self.name(index)} goes from {number(path[0, index])} to {number(path[1, index])} in one step"
            yield f"It zig-zags across the valley {span}: {jump}."

    def pace(self) -> Iterator[str]:
        found = self.prediction
        if not found.at_minimum or not found.excess or found.excess >= 1 or self.is_stuck:
            return
        if found.condition and found.condition > 30 and self.run.status == "slow":
            seen = " as the optimizer sees it" * (found.kind == "frozen")
            yield (
                f"It crawls because the condition number is {number(found.condition, 2)}{seen}: "
                "a step that is safe across the valley makes little headway along it."
            )
        elif found.excess < 0.1:
            yield f"The step size is only {number(found.excess, 2)} of its limit."
        if found.steps_needed and (self.run.status == "slow" or self.valley.is_quadratic):
            pace = "It needs" if found.kind == "linear" and self.valley.is_quadratic else "At its local rate it needs"
            yield f"{pace} about {count(float(f'{found.steps_needed:.2g}')).replace(' ', ' more ')}."
