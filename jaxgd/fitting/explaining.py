"""A fit's explanation. The curvature that decides a run's fate is the one in its optimizer's units."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np

from jaxgd.analysis import Explanation, Prediction, explain
from jaxgd.analysis.advice import Advice, changes, penalty_advice
from jaxgd.analysis.explanation import known_numbers
from jaxgd.analysis.messages import Messages
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.wording import count, number
from jaxgd.execution.run import Run
from jaxgd.fitting.tuning import Tuning
from jaxgd.status.minimum import exact_minimum


def distance(run: Run, tolerance: float) -> float:
    """From the exact optimum, as this tolerance measures it."""
    if run.problem.optimum is None or run.status == "diverged":
        return math.inf
    start, end = run.problem.layout.flatten(run.path)[[0, -1], :, None]
    with np.errstate(all="ignore"):
        return float(exact_minimum(run.objective, start, tolerance).distance(end)[0])


def explained(run: Run, tuning: Tuning) -> Explanation:
    preconditioner, (optimum, degeneracy, _) = tuning.preconditioner, run.problem.solution
    if preconditioner.units is None:
        found = explain(run)
        return replace(found, advice=tuple(_for_fit(advice, run) for advice in found.advice))
    numbers = known_numbers(
        preconditioner.steepest,
        preconditioner.shallowest,
        preconditioner.steepest / preconditioner.shallowest,
        distance(run, run.options.bound),
    )
    if run.status == "converged" and not degeneracy:  # `explain` would pass over the rows again, to say no more
        bound = number(run.options.bound)
        sentences = [f"It converged: after {count(run.steps)} it is within {bound}, relative, of the exact optimum."]
    else:
        with np.errstate(all="ignore"):
            sentences = list(islice(Messages(Symptoms.of(run)), 2 if degeneracy else 1))
    if run.status != "converged" and not tuning.is_computed:
        sentences += [
            f"In these units, plain descent is stable with step sizes below {number(2 / preconditioner.steepest)}."
        ]
        if optimum:
            sentences += ["Leave out optimizer, learning_rate and steps to have them computed."]
    elif run.status != "converged" and optimum:
        sentences += ["Rounding, or the limit on its work, kept descent short of the exact optimum; rely on that."]
    prediction = Prediction("none", "the optimizer works in other units")
    advice = (_for_fit(penalty_advice(run), run),) if degeneracy else ()
    return Explanation(run.status, run.reason, tuple(sentences), advice, degeneracy, numbers, prediction)


def _for_fit(advice: Advice, run: Run) -> Advice:
    """With the keywords of `fit` to paste, in place of a call that would repeat the run."""
    settings, options = changes(run, advice)
    keywords = {name.removeprefix("problem."): value for name, value in settings.items()}
    if advice.action == "standardise":  # `fit` has units of its own, and computes a step size in them
        keywords = {"standardise": True, "optimizer": None, "learning_rate": None, "steps": None}
    elif not keywords.keys() <= {"l2", "optimizer", "learning_rate"}:  # such as momentum, which it has no keyword for
        keywords = {}
    elif "steps" in options:
        keywords["steps"] = options["steps"]
    return replace(advice, paste=", ".join(f"{name}={value!r}" for name, value in keywords.items()).replace("'", '"'))
