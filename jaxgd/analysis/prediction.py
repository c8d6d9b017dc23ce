"""A run's rate, its limit of stability and the steps that it still needs, from its optimizer's own step."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, overload

import numpy as np

from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.maps import modes, radius_map, worst_radius
from jaxgd.analysis.response import NoPrediction, Response, StepJacobian, radius
from jaxgd.analysis.spectrum import LARGE_BUDGET, Curvature
from jaxgd.errors import InputError
from jaxgd.execution.run import Run

if TYPE_CHECKING:
    import xarray as xr

_TIMES = np.append(0, np.geomspace(1, 1e18, 4000))


@dataclass(frozen=True)
class Prediction:
    """What the step's Jacobian says. A number that is not known is None."""

    # "linear": the optimizer is the same at every step; "frozen": with its statistics or schedule as they stand.
    kind: str
    reason: str | None = None  # why the kind is "none"
    at_minimum: bool = False  # if not, none was found, and the numbers hold where the run stands
    radius: float | None = None  # the factor on the error in each step
    excess: float | None = None  # the step size over its limit
    limit: float | None = None  # of the learning rate
    best_learning_rate: float | None = None
    best_radius: float | None = None
    steps_needed: int | None = None  # more, to come within the tolerance
    condition: float | None = None  # through the preconditioner, without flat directions
    decays: bool = False  # whether it pulls the parameters away from the loss's minimum, as weight decay does
    rings: bool = False  # whether momentum carries it past the minimum and back
    clipped_to: float | None = None  # the share of its step that is left where it stands, if clipping takes most
    step_is_zero: bool = False  # whether the kind is "none" because the step size is now 0


@overload
def predict(result: Run) -> Prediction: ...
@overload
def predict(result: "xr.Dataset") -> "xr.DataArray": ...
def predict(result: "Run | xr.Dataset") -> "Prediction | xr.DataArray":
    """The rate of convergence and the limit of stability, from the derivative of the optimizer's step.

    Args:
        result: a run, or a sweep's table.

    Returns:
        A run's `Prediction`, or the radius in each cell of the table, where below 1 is stable.

    >>> from jaxgd import descend, gd, quadratic
    >>> found = predict(descend(quadratic([1, 25]), gd(0.05), steps=10))
    >>> print(round(found.radius, 6), round(found.limit, 6))
    0.95 0.08
    """
    with np.errstate(all="ignore"):
        if isinstance(result, Run):
            model = LocalModel.of(result)  # as for `explain`, so that the two agree
            is_cut_short = np.isnan(model.curvature.largest if model.is_network else model.curvature.smallest)
            return predict_in(model.with_budget(LARGE_BUDGET) if is_cut_short else model, result)
        if hasattr(result, "data_vars"):
            return radius_map(result)
    raise InputError(f"predict needs a run or a sweep's table, not {result!r:.60}")


def predict_in(model: LocalModel, run: Run) -> Prediction:
    try:
        return _predict(model, run)
    except NoPrediction as refusal:
        return Prediction("none", refusal.why, step_is_zero=refusal.step_is_zero)


def _step_of(run: Run) -> StepJacobian:
    try:
        run.check_unchanged()
    except InputError as error:
        raise NoPrediction("the optimizer has been edited since the run was made") from error
    return StepJacobian(run.recipe, run.problem.layout)


def _predict(model: LocalModel, run: Run) -> Prediction:
    if run.options.batch_size:
        raise NoPrediction("each minibatch has its own minimum and curvature")
    step, values, kind = _step_of(run), run.recipe.values, "linear"
    if (response := step.linear(values)) is None:
        if run.reason == "overflow":
            raise NoPrediction("the optimizer adapts or follows a schedule, and its state overflowed")
        iterate = run.state.params, run.state.optimizer_state
        response, kind = step.frozen(values, iterate, model.gradient(model.here)), "frozen"
    gains = response.gains[:, 0]
    preconditioned = model.curvature if np.all(gains == 1) else model.curvature_at(model.centre, gains)
    is_flat = preconditioned.smallest == 0 and model.hessian is not None and not model.only_looks_flat
    eigenvalues, knows_slowest = modes(preconditioned), bool(preconditioned.smallest > 0 or is_flat)

    # The step is affine in its size, so two sizes give every other.
    rate = float(values["learning_rate"]) if "learning_rate" in values else None
    half = step.linear({**values, "learning_rate": np.float64(rate / 2)}) if rate else None
    half = half or response._replace(forcing=response.forcing / 2)

    def radius_at(factors: np.ndarray) -> np.ndarray:
        transition, forcing = (
            2 * small - full + 2 * factors * (full - small) for small, full in zip(half[:2], response[:2], strict=True)
        )
        return worst_radius(Response(transition, forcing, gains), eigenvalues)

    margin = _last_stable(radius_at)
    best = _lowest(radius_at, margin) if margin and knows_slowest else None
    now = float(worst_radius(response, eigenvalues)[0])
    decays = bool(abs(np.linalg.det(response.transition[..., 0])) > 1e-14)
    clipped_to = response.kept if response.kept < 0.2 else None
    arrives = model.minimum is not None and knows_slowest and now < 1 and not decays and not clipped_to
    return Prediction(
        kind,
        at_minimum=model.minimum is not None,
        radius=now if knows_slowest or now > 1 else None,
        excess=margin and 1 / margin,
        limit=rate and margin and rate * margin,
        best_learning_rate=rate and best and rate * best,
        best_radius=best and float(radius_at(np.array([best]))[0]),
        steps_needed=_steps_needed(model, response, preconditioned, run.options.bound) if arrives else None,
        condition=float(eigenvalues[0] / eigenvalues[-1]) if knows_slowest else None,
        decays=decays,
        rings=bool(np.linalg.eigvals(np.moveaxis(response.change(eigenvalues), -1, 0)).imag.any()),
        clipped_to=clipped_to,
    )


def steepest_stable(run: Run) -> float | None:
    """The curvature above which the run's optimizer is unstable, if one holds for all its steps and parameters."""
    with suppress(NoPrediction), np.errstate(all="ignore"):
        response = _step_of(run).linear(run.recipe.values)
        if response is not None and np.all(response.gains == 1):
            return _last_stable(lambda curvatures: radius(response.change(curvatures)))
    return None


def _last_stable(radius_at: Callable[[np.ndarray], np.ndarray]) -> float | None:
    factors = np.geomspace(1e-40, 1e40, 161)
    for _ in range(6):
        unstable = radius_at(factors) > 1 + 1e-12
        if unstable[0] or not unstable.any():
            return None
        first = np.argmax(unstable)
        factors = np.linspace(factors[first - 1], factors[first], 65)
    # A step that climbs is unstable at every size, though rounding hides it at the smallest.
    return float(factors[0]) if radius_at(factors[:1] * 4)[0] > 1 + 1e-6 else None


def _lowest(radius_at: Callable[[np.ndarray], np.ndarray], margin: float) -> float:
    factors = np.linspace(0, margin, 65)
    for _ in range(7):
        best = int(np.clip(np.argmin(radius_at(factors)), 1, 63))
        factors = np.linspace(factors[best - 1], factors[best + 1], 65)
    return float(factors[32])


def _steps_needed(model: LocalModel, response: Response, preconditioned: Curvature, bound: float) -> int | None:
    """From where the run stands, with each mode's share of the error shrinking by its own radius."""
    moving = preconditioned.eigenvalues > 0
    radii = radius(response.change(preconditioned.eigenvalues[moving]))
    if model.hessian is None or preconditioned.eigenvectors is None:
        distances = model.distance(model.here) * radii.max() ** _TIMES
    else:
        root, vectors = np.sqrt(response.gains[:, 0]), preconditioned.eigenvectors[:, moving]
        shares = vectors.T @ np.where(root > 0, (model.here - model.centre) / root, 0)
        errors = (vectors * shares * (root / model.scale)[:, None]) @ radii[:, None] ** _TIMES
        distances = np.abs(errors).max(axis=0)
    outside = np.flatnonzero(~(distances <= bound))
    if not outside.size:
        return 0
    return math.ceil(_TIMES[outside[-1] + 1]) if outside[-1] + 1 < len(_TIMES) else None
