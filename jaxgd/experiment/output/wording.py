"""What a report says for a reader who has not seen the config: the set-up, each run's title, and the terms."""

import re
from collections.abc import Iterable

from jaxgd import notation
from jaxgd.core.problem import Problem
from jaxgd.execution.run import Run
from jaxgd.figures.style import number

_ENDINGS = {
    "converged": "converges",
    "settled": "settles",
    "slow": "is slow",
    "oscillating": "oscillates",
    "diverged": "diverges",
}
# Each term, the pattern that finds it in a report's text, and its meaning.
_TERMS = [
    ("Step size", r"step size|learning_rate", "The factor η on each step, also called the learning rate."),
    (
        "Curvature",
        r"curvature|condition number",
        "How fast the gradient changes along a direction. The Hessian's eigenvalues are the curvatures along its axes.",
    ),
    (
        "Condition number",
        r"condition number",
        "The steepest curvature over the gentlest. It is 1 in a round bowl and large in a long, narrow valley, where "
        "plain descent needs a few times that many steps.",
    ),
    (
        "Limit",
        r"(its|the) limit",
        "The largest step size that is stable. For plain descent it is 2 over the steepest curvature; past it, each "
        "step overshoots by more than the last.",
    ),
    (
        "Standardise",
        r"standardis",
        "Shift and scale each feature to mean 0 and spread 1. The best fit is the same, and its valley is rounder.",
    ),
    (
        "Momentum",
        r"momentum",
        "Each step keeps a share β of the last, so it gathers speed along a valley while its swings across it cancel.",
    ),
    ("Minibatch", r"minibatch", "A few of the rows, from which one step estimates the gradient."),
    ("Noise floor", r"noise floor", "How far the noise of minibatches keeps the loss above its minimum, on average."),
    ("Sharpness", r"sharpness", "The steepest curvature, which is the Hessian's largest eigenvalue."),
    ("Convex", r"convex", "Curving upward everywhere, so that there is no local minimum to be trapped in."),
    ("Logit", r"logit", "The score z = b + w·x, which the sigmoid σ turns into a probability."),
]


def title(run: Run) -> str:
    """A sentence such as "Plain descent with step size 10⁻⁷ is slow"."""
    rate = run.settings.get("learning_rate")
    size = f" with step size {number(rate, 4)}" if isinstance(rate, int | float) else ""
    batches = f" on batches of {run.options.batch_size:,}" if run.options.batch_size else ""
    return f"{notation.optimizer_name(run.settings)}{batches}{size} {_ENDINGS[run.status]}"


def setup(problem: Problem, runs: Iterable[Run]) -> list[tuple[str, str]]:
    """The model, the loss and the update rules, as far as they have formulas."""
    stated = {"Model": notation.model_text(problem), "Loss": notation.loss_text(problem)}
    if stated["Model"]:
        stated["Loss"] += f", over the n = {problem.rows:,} rows"
    rules = {notation.optimizer_name(run.settings): notation.rule_text(run.settings) for run in runs}
    if any(rules.values()):
        stated |= rules | {"Symbols": "θ is a parameter, g the loss's gradient for it, and η the step size."}
    return [(name, text) for name, text in stated.items() if text]


def terms(text: str) -> list[tuple[str, str]]:
    """The meanings of the terms that this text uses."""
    return [(term, meaning) for term, pattern, meaning in _TERMS if re.search(pattern, text, re.IGNORECASE)]
