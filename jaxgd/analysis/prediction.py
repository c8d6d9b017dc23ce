"""A run's rate, its limit of stability and the steps that it still needs, from its optimizer's own step."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, overload

import numpy as np

from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.maps import modes, radius_map
from jaxgd.analysis.noise import AtSize, Noise
from jaxgd.analysis.response import NoPrediction, Response, StepJacobian, check_predictable, last_stable
from jaxgd.analysis.spectrum import LARGE_BUDGET, Curvature
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.names import Tree
from jaxgd.signatures import public

if TYPE_CHECKING:
    import xarray as xr

_TIMES = np.append(0, np.geomspace(1, 1e18, 4000))
_LONGEST_SIMULATION = LARGE_BUDGET / 20


@dataclass(frozen=True)
class Prediction:
    """What the step's Jacobian says. A number that is not known is None."""

    # "linear": the optimizer is the same at every step; "frozen": with its statistics or schedule as they stand.
    kind: str
    reason: str | None = None  # why the kind is "none"
    at_minimum: bool = False  # if not, none was found, and the numbers hold where the run stands
    radius: float | None = None  # the factor on the error in each step
    excess: float | None = None  # the step size over its limit
    limit: float | None = None  # of the learning rate; with minibatches, for the mean square of the error
    best_learning_rate: float | None = None
    best_radius: float | None = None
    steps_needed: int | None = None  # more, to come within the tolerance
    condition: float | None = None  # through the preconditioner, without flat directions
    decays: bool = False  # whether it pulls the parameters away from the loss's minimum, as weight decay does
    rings: bool = False  # whether momentum carries it past the minimum and back
    clipped_to: float | None = None  # the share of its step that is left where it stands, if clipping takes most
    step_is_zero: bool = False  # whether the kind is "none" because the step size is now 0
    # As `excess` and `limit`, for the step size at which a typical run blows up. They differ only with minibatches.
    divergence_excess: float | None = None
    divergence_limit: float | None = None
    noise_floor: float | None = None  # the expected loss above the optimum's, averaged over an epoch
    critical_batch_size: float | None = None  # beyond which more rows cannot even double the limit


@overload
def predict(result: Run) -> Prediction: ...
@overload
def predict(result: "xr.Dataset") -> "xr.DataArray": ...
@public
def predict(result: "Run | xr.Dataset") -> "Prediction | xr.DataArray":
    """The rate of convergence and the limit of stability, from the derivative of the optimizer's step.

    With minibatches there are two limits, one for the mean square and one for a typical run, and a noise floor.

    Args:
        result: a run, or a sweep's table.

    Returns:
        A run's `Prediction`, or the radius in each cell of the table, where below 1 is stable. With
        minibatches that is a typical run's, and its coordinate `noise_floor` is infinite past the mean-square limit.

    >>> from jaxgd import descend, gd, predict, quadratic
    >>> found = predict(descend(quadratic([1, 25]), gd(0.05), steps=10))
    >>> print(round(found.radius, 6), round(found.limit, 6))
    0.95 0.08
    """
    with np.errstate(all="ignore"):
        if isinstance(result, Run):
            return _of_run(result)
        if hasattr(result, "data_vars"):
            return radius_map(result)
    raise InputError(f"predict needs a run or a sweep's table, not {result!r:.60}")


def _of_run(run: Run) -> Prediction:
    """First within the budget of `explain`, so that the two agree."""
    model = LocalModel.of(run)
    if not np.isnan(model.curvature.largest if model.is_network else model.curvature.smallest):
        found = _or_reason(model, run)
        if found.excess or not run.options.batch_size:
            return found
    return _or_reason(model.with_budget(LARGE_BUDGET), run)


def predict_in(model: LocalModel, run: Run) -> Prediction:
    """As much of a prediction as an explanation has a use for."""
    if run.options.batch_size and model.is_network:
        return Prediction("none", "an explanation does not simulate a network's minibatches; jaxgd.predict does")
    return _or_reason(model, run)


def _or_reason(model: LocalModel, run: Run) -> Prediction:
    try:
        return _predict(model, run)
    except NoPrediction as refusal:
        return Prediction("none", refusal.why, step_is_zero=refusal.step_is_zero)


def _predict(model: LocalModel, run: Run) -> Prediction:
    check_predictable(run.problem)
    step, values, kind = StepJacobian.of(run), run.recipe.values, "linear"
    if (response := step.linear(values)) is None:
        if run.reason == "overflow":
            raise NoPrediction("the optimizer adapts or follows a schedule, and its state overflowed")
        iterate = run.state.params, run.state.optimizer_state
        response, kind = step.frozen(values, iterate, model.gradient(model.here)), "frozen"
    gains = response.gains[:, 0]
    preconditioned = model.curvature if np.all(gains == 1) else model.curvature_at(model.centre, gains)
    is_flat = preconditioned.smallest == 0 and model.hessian is not None and not model.only_looks_flat
    eigenvalues, knows_slowest = modes(preconditioned), bool(preconditioned.smallest > 0 or is_flat)

    rate, at_size = _at_other_sizes(step, values, response)
    found = Prediction(
        kind,
        at_minimum=model.minimum is not None,
        condition=float(eigenvalues[0] / eigenvalues[-1]) if knows_slowest else None,
        decays=response.decays,
        clipped_to=response.kept if response.kept < 0.2 else None,
    )
    if run.options.batch_size:
        noise = Noise(model, run.options, gains, min(model.budget / 4, _LONGEST_SIMULATION))
        margins = noise.margins(at_size, preconditioned)
        if margins.mean_square is None and margins.typical is None:
            raise NoPrediction("a simulation of the minibatches found no limit within its budget")
        return replace(
            _with_limits(found, rate, margins.mean_square, margins.typical),
            noise_floor=noise.floor(response, margins),
            critical_batch_size=noise.critical_batch_size(at_size, margins),
        )

    def radius_at(factors: np.ndarray) -> np.ndarray:
        return at_size(factors).worst_radius(eigenvalues)

    margin = last_stable(radius_at)
    best = _lowest(radius_at, margin) if margin and knows_slowest else None
    now = float(response.worst_radius(eigenvalues)[0])
    arrives = found.at_minimum and knows_slowest and now < 1 and not found.decays and not found.clipped_to
    return replace(
        _with_limits(found, rate, margin, margin),
        radius=now if knows_slowest or now > 1 else None,
        noise_floor=0.0 if arrives else None,
        best_learning_rate=rate and best and rate * best,
        best_radius=best and float(radius_at(np.array([best]))[0]),
        steps_needed=_steps_needed(model, response, preconditioned, run.options.bound) if arrives else None,
        rings=bool(np.linalg.eigvals(np.moveaxis(response.change(eigenvalues), -1, 0)).imag.any()),
    )


def _at_other_sizes(step: StepJacobian, values: Tree, response: Response) -> tuple[float | None, AtSize]:
    """The learning rate, if that is the step size; and the response at any multiple of the step size."""
    # The step is affine in its size, so two sizes give every other.
    rate = float(values["learning_rate"]) if "learning_rate" in values else None
    half = step.linear({**values, "learning_rate": np.float64(rate / 2)}) if rate else None
    if rate and half and not _is_affine(step.linear({**values, "learning_rate": np.float64(rate / 4)}), half, response):
        rate = half = None
    half = half or response._replace(forcing=response.forcing / 2)

    def at_size(factors: np.ndarray) -> Response:
        transition, forcing = (
            2 * small - full + 2 * factors * (full - small) for small, full in zip(half[:2], response[:2], strict=True)
        )
        return Response(transition, forcing, response.gains)

    return rate, at_size


def _is_affine(quarter: Response | None, half: Response, full: Response) -> bool:
    if quarter is None or quarter.forcing.shape != full.forcing.shape:
        return False
    return all(
        np.allclose(2 * (middle - low), high - middle, rtol=1e-4, atol=1e-12 * np.abs(high).max())
        for low, middle, high in zip(quarter[:2], half[:2], full[:2], strict=True)
    )


def _with_limits(found: Prediction, rate: float | None, mean_square: float | None, typical: float | None) -> Prediction:
    """From the factors on the step size at which the mean square and a typical run become unstable."""
    return replace(
        found,
        excess=mean_square and 1 / mean_square,
        limit=rate and mean_square and rate * mean_square,
        divergence_excess=typical and 1 / typical,
        divergence_limit=rate and typical and rate * typical,
    )


def _lowest(radius_at: Callable[[np.ndarray], np.ndarray], margin: float) -> float:
    factors = np.linspace(0, margin, 65)
    for _ in range(7):
        best = int(np.clip(np.argmin(radius_at(factors)), 1, 63))
        factors = np.linspace(factors[best - 1], factors[best + 1], 65)
    return float(factors[32])


def _steps_needed(model: LocalModel, response: Response, preconditioned: Curvature, bound: float) -> int | None:
    """From where the run stands, with each mode's share of the error shrinking by its own radius."""
    moving = preconditioned.eigenvalues > 0
    radii = response.radius(preconditioned.eigenvalues[moving])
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
