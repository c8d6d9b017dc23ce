"""Tries advice out, inside a fixed budget of work, and searches for a step size where theory names none.

A trial is the run itself with other numbers, so it needs no new compilation and each can depend on the last.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxgd.analysis.advice import Advice, changes
from jaxgd.analysis.curves import path_points
from jaxgd.analysis.wording import rounded
from jaxgd.errors import InputError
from jaxgd.execution.run import Run

_BUDGET = 6e9  # in the units of `spectrum`'s budgets
_TRIALS_IN_BUDGET, _MOST_IN_SEARCH = 16, 12
_FEWEST_STEPS = 10
_PASSES = 64  # over all the rows, for a trial's path and status
_SAMPLE_ROWS = 512


class Trial(NamedTuple):
    first: float  # the loss at the start
    score: float  # its mean over the last tenth of the steps, which one lucky step cannot lower
    loss: float
    is_hot: bool
    has_converged: bool = False
    has_gone_far: bool = True  # whether its parameters have changed by more than their own size

    @classmethod
    def of(cls, run: Run) -> "Trial":
        first, late = float(run.losses[0]), run.losses[run.path_steps >= 0.9 * run.steps]
        if run.status == "diverged" or not np.isfinite(late).all():
            return cls(first, math.inf, math.inf, is_hot=True)
        start, end = path_points(run, [0, -1])
        has_gone_far = bool(np.linalg.norm(end - start) > np.linalg.norm(start))
        # A network may also be at chance because it has not yet left the plateau on which it starts.
        is_hot = run.status == "oscillating" or (run.reason == "collapsed" and has_gone_far) or late.min() > first
        score = float(np.mean(late, dtype=float))
        return cls(first, score, run.loss, bool(is_hot), run.status == "converged", has_gone_far)


class Trials:
    """On a large problem the trials are short, and with minibatches they draw on a sample of the rows."""

    def __init__(self, run: Run) -> None:
        self.run, self.problem, self.left = run, run.problem, _BUDGET
        batch_size, share = run.options.batch_size, _BUDGET / _TRIALS_IN_BUDGET
        one_pass = (run.objective.with_rows() if batch_size else run.objective).values.cost.of_tile(1)
        evaluations = run.evaluations / run.steps if run.steps else 1
        rows_seen = batch_size / run.problem.rows if batch_size else 1
        self.step_cost = 4 * one_pass * rows_seen * evaluations + 2 * run.problem.layout.size
        self.fixed_cost = _PASSES * one_pass
        rows = max(_SAMPLE_ROWS, 2 * (batch_size or 0))
        if batch_size and self.fixed_cost > share / 2 and rows < run.problem.rows:
            self.problem = run.objective.on_sample(rows).problem
            self.fixed_cost *= rows / run.problem.rows
        self.steps = min(run.options.steps, int(max(share - self.fixed_cost, share / 2) / self.step_cost))
        self.is_whole = self.steps == run.options.steps and self.problem is run.problem
        self.is_affordable = self.is_whole or (self.steps >= _FEWEST_STEPS and self.fixed_cost < 2 * share)

    def attempt(self, advice: Advice) -> Trial | None:
        """None if the budget does not stretch to it."""
        steps = advice.steps if self.is_whole else self.steps
        cost = self.fixed_cost + steps * self.step_cost
        if cost > self.left or not self.is_affordable:
            return None
        self.left -= cost
        settings, options = changes(self.run, replace(advice, steps=steps))
        problem = self.problem.standardised() if advice.action == "standardise" else self.problem
        try:
            return Trial.of(self.run.rerun(settings, problem=problem, metrics=(), **options))
        except InputError:  # the user's code has been edited, or takes no such change
            self.left = 0
            return None

    def search(self, advice: Advice, name: str, value: float, start: Trial) -> dict[float, Trial]:
        """Trials of `advice` by the value of one setting, which moves away from `value` by decades while that helps."""
        trials = {0.0: start}  # by decades from `value`

        def value_at(decades: float) -> float:
            return math.copysign(rounded(abs(value) * 10**decades), value) if decades else value

        def attempt(decades: float) -> Trial | None:
            is_wanted = decades not in trials and len(trials) <= _MOST_IN_SEARCH and not trials[best()].has_converged
            if is_wanted and (trial := self.attempt(replace(advice, settings={name: value_at(decades)}))):
                trials[decades] = trial
            return trials.get(decades)

        def best() -> float:
            return min(trials, key=lambda decades: (not trials[decades].has_converged, trials[decades].score))

        def walk(direction: int) -> None:
            decades, last = 0.0, start
            while True:
                is_cold = 0 <= last.first - last.score <= 0.01 * abs(last.first) and not last.has_gone_far
                is_far_off = is_cold if direction > 0 else last.score > last.first
                decades += direction * (2 if is_far_off else 1)
                if (trial := attempt(decades)) is None:
                    return
                last, lowest = trial, trials[best()].score
                is_level = trial.score <= lowest + 0.05 * abs(lowest)  # as on a plateau, which may end further on
                if direction > 0:
                    goes_on = is_level and not trial.is_hot
                else:
                    goes_on = trial.is_hot or (is_level and trial.has_gone_far)
                if best() != decades and not goes_on:
                    return

        direction = -1 if start.is_hot else 1
        walk(direction)
        if trials[best()].score >= start.score - 0.05 * abs(start.score) and math.isfinite(start.score):
            walk(-direction)
        for width in (1, 0.5):
            centre = best()
            for decades in (centre - width, centre + width):
                if min(trials) < decades < max(trials):
                    attempt(decades)
        return {value_at(decades): trial for decades, trial in trials.items()}
