"""A fit's explanation. The curvature that decides a run's fate is the one in its optimizer's units."""

import math

import numpy as np

from jaxgd import status
from jaxgd.analysis import Advice, Explanation, Prediction, explain
from jaxgd.analysis.wording import count, number, rounded
from jaxgd.execution.run import Run
from jaxgd.fitting.tuning import Tuning


def distance(run: Run) -> float:
    """From the exact optimum, as a tolerance measures it."""
    optimum, _, hessian = run.problem.solution
    if optimum is None or run.status == "diverged":
        return math.inf
    end, best, bend = (
        run.problem.layout.flatten(tree)[:, None] for tree in (run.params, optimum.params, hessian.diagonal)
    )
    with np.errstate(all="ignore"):
        return float(np.max(abs(end - best) / status.error_scale(best, 0 * best, bend)))


def explained(run: Run, tuning: Tuning) -> Explanation:
    frame, (optimum, degeneracy, _) = tuning.frame, run.problem.solution
    if frame.units is None:
        return explain(run)
    known = {"largest": frame.steepest, "smallest": frame.shallowest, "condition": frame.steepest / frame.shallowest}
    numbers = {
        key: value if math.isfinite(value) else None for key, value in {**known, "distance": distance(run)}.items()
    }
    if run.status == "converged" and not degeneracy:  # `explain` would pass over the rows again, to say no more
        bound = number(run.options.bound)
        sentences = [f"It converged: after {count(run.steps)} it is within {bound}, relative, of the exact optimum."]
    else:
        sentences = list(explain(run).sentences[: 2 if degeneracy else 1])
    if run.status != "converged" and not tuning.is_computed:
        sentences += [f"In these units, plain descent is stable with step sizes below {number(2 / frame.steepest)}."]
        sentences += ["Leave out optimizer, learning_rate and steps to have them computed."] * bool(optimum)
    elif run.status != "converged" and optimum:
        sentences += ["Rounding, or the limit on its work, kept descent short of the exact optimum; rely on that."]
    prediction = Prediction("none", "the optimizer works in other units")
    advice = (_penalty(run),) if degeneracy else ()
    return Explanation(run.status, run.reason, tuple(sentences), advice, degeneracy, numbers, prediction)


def _penalty(run: Run) -> Advice:
    """One that is slight even beside the curvature of the feature that varies least."""
    centred = int("b" in run.problem.init)
    curvatures = np.sum(run.problem.solution.hessian.upper_bound[centred:, centred:] ** 2, axis=0)
    l2 = rounded(1e-3 * min(curvatures[curvatures > 1e-24 * curvatures.max()], default=1))
    text = f"Add a penalty, such as l2 = {number(l2)}, to make one answer best."
    return Advice("penalty", text, "single_minimum", run.options.steps, settings={"problem.l2": l2})
