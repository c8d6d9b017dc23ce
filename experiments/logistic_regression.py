"""Answers to four common questions about the weights and their start, from the numbers of whatever data it ran on."""

from collections import Counter
from typing import Any

import jax
import numpy as np
from sigmoid_sign_slip import loss as slipped_loss

import jaxgd

OVERFLOW = np.log(np.finfo(float).max)


def findings(results: Any) -> dict[str, str]:
    runs = results.runs
    if lost := [name for name, run in runs.items() if not np.isfinite(run.loss)]:
        return {"Does the start matter?": f"That cannot be told, as {', '.join(lost)} overflowed."}
    return {
        "If every weight starts at 0, is the gradient 0 too?": zero_start(runs["zeros"]),
        "If every weight starts at −1, does the sigmoid overflow?": negative_start(runs["minus_ones"], runs["ones"]),
        "Starts at 1 and at 2 give the same line. Does the factor of 2 cancel?": doubled_start(runs),
        "Why is the line given by ratios of the weights?": ratios(runs["ones"]),
    }


def zero_start(run: Any) -> str:
    gradient = -update(run.problem, jax.tree.map(np.zeros_like, run.params))
    verdict = "No." if gradient.any() else "On these data it does, but only because 0 is their optimum."
    return (
        f"{verdict} Every row's logit z = b + w·x is then 0, so the model gives each row the probability ½. That "
        f"misses each label y by ½, and the gradient, for b and then w, is Xᵀ(½ − y) = {shown(gradient)}. "
        f"From {shown(start(run))} the loss goes from {run.losses[0]:.4g} to {run.loss:.4g}."
    )


def negative_start(run: Any, ones: Any) -> str:
    problem = run.problem
    largest = np.abs(logits(problem, start(run))).max()
    verdict = "No." if largest < OVERFLOW else "A naive sigmoid overflows on features this large; this one does not."
    slip = jaxgd.Problem(slipped_loss, {"b": 1.0, "w": np.ones_like(run.params["w"])}, problem.data)
    slipped = jaxgd.descend(slip, jaxgd.gd(ones.settings["learning_rate"]), steps=ones.steps).params
    return (
        f"{verdict} At {shown(start(run))} the largest |z| is {largest:.4g}, and e^z overflows past {OVERFLOW:.0f}. "
        f"The run ends at {shown(run.params)}, and {agreement([run, ones])} by it and the run from "
        f"{shown(start(ones))}. If your own code overflows, check its sigmoid. Written as 1/(1 + e^(+z)), without the "
        f"minus sign, it sends a start at 1 to {shown(slipped, 8)}, where |z| reaches "
        f"{np.abs(logits(problem, slipped)).max():,.0f}. The overflow then follows from the slip, and not from the "
        "start. jaxgd.check_gradient finds it, and the experiment sigmoid_sign_slip shows it."
    )


def doubled_start(runs: Any) -> str:
    ones, twos = runs["ones"], runs["twos"]
    text = (
        f"Nothing cancels, as the sigmoid is not linear. The run from {shown(start(twos))} ends at "
        f"{shown(twos.params)}; twice the end of the run from {shown(start(ones))} is {shown(2 * flat(ones.params))}. "
        f"Over the {len(runs)} starts, {agreement(list(runs.values()))}. "
    )
    lines = [found for run in runs.values() if (found := line(run.params))]
    if len(lines) == len(runs):
        slopes = [slope for _, slope in lines]
        text += f"Their slopes run from {min(slopes):.4g} to {max(slopes):.4g}. "
    optimum, degeneracy, _ = ones.problem.solution
    if optimum is None or degeneracy:
        return f"{text}These data have no single optimum ({degeneracy}), so the starts need not agree."
    slope = f", whose slope is {best[1]:.4g}" if (best := line(optimum.params)) else ""
    counts = Counter(run.status for run in runs.values())
    ends = ", ".join(f"{count} {status}" for status, count in counts.items())
    return (
        f"{text}The loss is convex, so with a stable step size every start heads for the one optimum, "
        f"{shown(optimum.params)}{slope}. The runs end as: {ends}."
    )


def ratios(run: Any) -> str:
    doubled = jax.tree.map(lambda weight: 2 * weight, run.params)
    text = (
        "The line is where the model is undecided, at b + w·x = 0. Scaling all the weights leaves it in place and "
        f"changes only the confidence: doubling {shown(run.params)} takes the loss from {run.loss:.4g} to "
        f"{run.problem(doubled):.4g}."
    )
    if not (found := line(run.params)):
        return text
    return (
        f"{text} Solved for x₂, the line has intercept −b/w₂ = {found[0]:.5g} and slope −w₁/w₂ = {found[1]:.4g}. "
        "The minus signs matter, and the ratios are those of the weights themselves, not of one step's changes to them."
    )


def start(run: Any) -> Any:
    return jax.tree.map(lambda path: path[0], run.path)


def flat(params: Any) -> np.ndarray:
    return np.hstack(jax.tree.leaves(params))


def shown(params: Any, digits: int = 4) -> str:
    numbers = [f"{number + 0:.{digits}g}" for number in flat(params)]
    return f"({', '.join(numbers[:6])}{', …' * (len(numbers) > 6)})"


def logits(problem: Any, params: Any) -> np.ndarray:
    return params.get("b", 0) + np.dot(problem.data[0], params["w"])


def update(problem: Any, params: Any) -> np.ndarray:
    """The lesson's Xᵀ(y − σ(z))."""
    x, y = problem.data
    errors = y - (1 + np.tanh(logits(problem, params) / 2)) / 2
    return flat([errors.sum() if "b" in params else None, errors @ x])


def agreement(runs: list[Any]) -> str:
    votes = np.array([logits(run.problem, run.params) > 0 for run in runs])
    return f"{(votes == votes[0]).all(axis=0).sum():,} of the {votes.shape[1]:,} rows are classed alike"


def line(params: Any) -> tuple[float, float] | None:
    """The intercept and slope of the boundary, if there are two features and it is not vertical."""
    w = params["w"]
    return (-params.get("b", 0) / w[1], -w[0] / w[1]) if np.shape(w) == (2,) and w[1] else None
