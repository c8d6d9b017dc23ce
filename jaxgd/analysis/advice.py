"""A change that should help a run, in a form that a program can follow."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgd.analysis.wording import number, rounded
from jaxgd.execution.run import Run
from jaxgd.problems import qr
from jaxgd.signatures import public


@dataclass(frozen=True)
class Advice:
    """A new run from the same start, as `follow` makes it."""

    action: str
    text: str
    # "converged", "lower_loss" (than the run that was explained), "better_metric" or "single_minimum".
    expects: str
    steps: int
    optimizer: str | None = None  # None keeps the run's own, with `settings` laid over its own
    settings: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int | None = None
    paste: str = ""  # the same change as Python or, from a config, as `--set` flags

    def __str__(self) -> str:
        return f"{self.text}\n    {self.paste}" if self.paste else self.text


@public
def follow(run: Run, advice: Advice) -> Run:
    """Runs again from the same start as the advice says.

    Args:
        run: the one that was explained.
        advice: one of its explanation's.

    Returns:
        The new run.

    >>> from jaxgd import descend, explain, gd, quadratic
    >>> from jaxgd.analysis import follow
    >>> run = descend(quadratic([1, 25]), gd(0.1), steps=100)
    >>> run.status, follow(run, explain(run).advice[0]).status
    ('diverged', 'converged')
    """
    settings, options = changes(run, advice)
    problem = run.problem.standardised() if advice.action == "standardise" else None
    return run.rerun(settings, problem=problem, **options)


def changes(run: Run, advice: Advice) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that the advice gives, and the options in which it differs from the run."""
    options: dict[str, Any] = {"steps": advice.steps, "batch_size": advice.batch_size}
    if advice.expects == "converged" or advice.action == "float64":  # theory takes no account of rounding
        options["dtype"] = "float64"
    options = {name: value for name, value in options.items() if getattr(run.options, name) != value}
    if advice.action == "standardise" and run.problem.structure.is_linear_model:
        options["init"] = 0
    return ({"optimizer": advice.optimizer} if advice.optimizer else {}) | dict(advice.settings), options


def as_python(run: Run, advice: Advice) -> str:
    """The call that `follow` makes."""
    settings, options = changes(run, advice)
    arguments = [repr(settings)] if settings else []
    if advice.action == "standardise":
        arguments.append("problem=run.problem.standardised()")
    arguments += [f"{name}={value!r}" for name, value in options.items()]
    return f"run.rerun({', '.join(arguments)})".replace("'", '"')


def changed(run: Run, action: str, text: str = "", settings: Mapping[str, Any] | None = None, **fields: Any) -> Advice:
    """Advice that keeps the run's optimizer, steps and batch size, and expects a lower loss, but for these `fields`."""
    same = Advice(action, text, "lower_loss", run.options.steps, None, settings or {}, run.options.batch_size)
    return replace(same, **fields)


def penalty_advice(run: Run) -> Advice:
    """For a linear model: an l2 that is slight beside the curvature at 0 of the column that varies least."""
    problem = run.problem
    x = np.reshape(problem.data[0], (problem.rows, -1))
    variance = min(x.var(axis=0)[np.ptp(x, axis=0) > 0], default=1) or 1
    each_row = 2 if problem.structure.is_quadratic else 1 / 4
    l2 = rounded(1e-4 * each_row * variance * problem.rows * qr.row_weight(problem))
    text = f"Add a penalty, such as l2 = {number(l2)}, to make one answer best."
    return changed(run, "penalty", text, {"problem.l2": l2}, expects="single_minimum")


def tuned_momentum(
    steepest: float, shallowest: float, is_quadratic: bool, rounding: Callable[[float], float] = float
) -> dict[str, float]:
    """Settings for optax.sgd: Polyak's on a quadratic. Elsewhere his method can cycle, so Nesterov's."""
    steepest *= 1.05  # which keeps that direction off the edge of stability
    rate = rounding(4 / (math.sqrt(steepest) + math.sqrt(shallowest)) ** 2 if is_quadratic else 1 / steepest)
    gain = math.sqrt(rate * shallowest)
    if is_quadratic:
        return {"learning_rate": rate, "momentum": round(1 - rounding(gain * (2 - gain)), 15)}
    return {"learning_rate": rate, "momentum": round(1 - rounding(2 * gain / (1 + gain)), 15), "nesterov": True}
