"""The diagonal preconditioner that an optimizer has at each step of a run, and the curvature that it can bear."""

from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from jaxgd.analysis.response import LATE_STEP, NoPrediction, Response, StepJacobian
from jaxgd.execution.run import Run
from jaxgd.names import Tree, named_leaves


class Preconditioners(NamedTuple):
    """The first two have a row for each step."""

    points: np.ndarray
    gains: np.ndarray  # the diagonal of P⁻¹; NaN where there is none, as before Adam has seen a gradient
    limit: float  # of the largest eigenvalue of P⁻¹H


def steepest_stable(run: Run) -> float | None:
    """The curvature above which the run's optimizer is unstable, if one holds for all its steps and parameters."""
    with suppress(NoPrediction), np.errstate(all="ignore"):
        response = StepJacobian.of(run).linear(run.recipe.values)
        if response is not None and np.all(response.gains == 1):
            return response.steepest_stable()
    return None


@np.errstate(all="ignore")
def preconditioners(run: Run, rows: np.ndarray) -> Preconditioners:
    """At these rows of the path, as the step that led there used them.

    P is measured against the same optimizer with every statistic at 1, long after the start. So for Adam it is
    (1 − β₁ᵗ)(√v̂ + ε), and a schedule counts as a part of it.
    """
    step, values, layout = StepJacobian.of(run), run.recipe.values, run.problem.layout
    if (linear := step.linear(values)) is not None:
        return Preconditioners(layout.flatten(run.path)[rows], np.tile(linear.gains.T, (len(rows), 1)), _limit(linear))
    final = run.state.optimizer_state

    def response_to(params: Tree, inner: Tree) -> Response:
        return step.frozen(values, (params, final._replace(inner=inner)), np.zeros(layout.size))

    def limit_after(steps: int) -> float:
        ones = jax.tree.map(lambda leaf: np.full_like(leaf, steps if _is_count(leaf) else 1), final.inner)
        return _limit(response_to(jax.tree.map(np.zeros_like, run.params), ones))

    # A schedule that has died away by then is taken early in the run instead.
    limit = limit_after(max(run.steps // 10, 10))
    with suppress(NoPrediction):
        if (late := limit_after(LATE_STEP)) < 2 * limit:
            limit = late

    points, gains = [], np.full((len(rows), layout.size), np.nan)
    for row, (params, inner) in enumerate(_iterates(run, rows)):
        points.append(layout.flatten(params))
        with suppress(NoPrediction):
            if run.path_steps[rows[row]] > 0:
                response = response_to(params, jax.tree.map(lambda leaf: leaf - _is_count(leaf), inner))
                gains[row] = response.gains[:, 0] * limit / _limit(response)
    return Preconditioners(np.array(points), gains, limit)


def _is_count(leaf: np.ndarray) -> bool:
    return leaf.dtype.kind == "i"


def _limit(response: Response) -> float:
    if (limit := response.steepest_stable()) is None:
        raise NoPrediction("no curvature is stable with these settings")
    return limit


def _iterates(run: Run, rows: np.ndarray) -> list[tuple[Tree, Tree]]:
    """The parameters and the transformation's state. A run that did not record `state` is repeated to get it."""
    steps, inner = run.path_steps[rows], run.state.optimizer_state.inner
    if steps.tolist() == [run.steps]:
        return [(run.params, inner)]
    if "state" not in run.history:
        run = run.rerun(record="state", metrics=(), save_steps=np.union1d(steps, [0, run.options.steps]))
        rows = np.searchsorted(run.path_steps, steps).clip(max=len(run.path_steps) - 1)
    states = jax.tree.unflatten(jax.tree.structure(inner), [run.history["state"][name] for name in named_leaves(inner)])
    return [jax.tree.map(itemgetter(row), (run.path, states)) for row in rows]
