"""The predicted radius, and with minibatches the noise floor, in every cell of a sweep."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.noise import WEAK_FEEDBACK, Noise
from jaxgd.analysis.response import NoPrediction, Response, StepJacobian, check_predictable
from jaxgd.analysis.spectrum import LARGE_BUDGET, SMALL_BUDGET, Curvature
from jaxgd.execution.options import Options
from jaxgd.execution.origin import CellGroup, cells_of
from jaxgd.names import Layout
from jaxgd.objective import BatchedObjective

if TYPE_CHECKING:
    import xarray as xr

_CHUNK_NUMBERS = 2**17
_MOST_WORK = 2e9
_SIMULATIONS = 5 * SMALL_BUDGET  # the work of simulating minibatches, in all the cells together


def radius_map(results: "xr.Dataset") -> "xr.DataArray":
    """NaN in the cells of an optimizer that has no prediction, unless none has one."""
    import xarray as xr

    refusals, groups = [], list(cells_of(results))
    radii, floors = np.full((2, results["loss"].size), np.nan)
    for cells in groups:
        try:
            for some, model, response, copies in _responses(cells):
                if cells.options.batch_size:
                    budget = _SIMULATIONS / results["loss"].size * len(some)
                    radii[some], floors[some] = _with_noise(model, cells.options, response, copies, budget)
                else:
                    radii[some] = response.worst_radius(_preconditioned(model, response.gains, copies))
                    floors[some] = np.where(radii[some] > 1, np.inf, 0)
        except NoPrediction as refusal:
            refusals.append(refusal)
    if refusals and len(refusals) == len(groups):
        raise refusals[0]
    like = results["loss"]
    found = xr.DataArray(radii.reshape(like.shape), like.coords, like.dims, name="radius")
    if any(cells.options.batch_size for cells in groups):
        return found.assign_coords(noise_floor=(like.dims, floors.reshape(like.shape)))
    return found


def modes(curvature: Curvature) -> np.ndarray:
    """The eigenvalues that set the rate. Along a flat direction there is nothing to converge to."""
    if np.isnan(curvature.largest):
        raise NoPrediction("the curvature is not finite, or takes too long to find")
    if curvature.largest <= 0:
        raise NoPrediction("the loss does not curve upward here")
    return curvature.eigenvalues[curvature.eigenvalues > 0]


def _responses(group: CellGroup) -> Iterator[tuple[np.ndarray, LocalModel, Response, list[int] | int]]:
    """Some cells' positions, their loss and their optimizer, and how many coordinates each of its gains stands for."""
    check_predictable(group.problem)
    runs, layout = group.positions, group.problem.layout
    each = {name: values for name, values in group.values.items() if np.ndim(values)}
    # For many parameters, one coordinate of each array stands for the rest.
    is_large = layout.size * len(runs) > 16 * _CHUNK_NUMBERS
    tiny = Layout(jax.tree.map(lambda leaf: np.zeros((1,) * leaf.ndim), layout.unflatten(np.zeros(layout.size))))
    step = StepJacobian(group.recipe, tiny if is_large else layout)
    copies = [span.stop - span.start for span in layout.spans.values()] if is_large else 1

    numbers = group.swept_numbers
    rows = np.column_stack([np.zeros(len(runs)), *(each[f"problem.{name}"] for name in numbers)])
    distinct, which = np.unique(rows, axis=0, return_inverse=True) if numbers else (rows[:1], rows[:, 0])
    size = max(1, _CHUNK_NUMBERS // step.layout.size)
    for index, row in enumerate(distinct):
        cells = np.flatnonzero(which == index)
        problem = group.problem.with_numbers(**dict(zip(numbers, row[1:].tolist(), strict=True)))
        start = group.start_of(runs[cells[0]])
        model = LocalModel(BatchedObjective(problem), start, start, LARGE_BUDGET / 10)
        for some in np.array_split(cells, -(-len(cells) // size)):
            response = step.linear({**group.values, **{name: values[some] for name, values in each.items()}})
            if response is None:
                raise NoPrediction("the optimizer adapts or follows a schedule; predict one run, from jaxgd.replay")
            if model.minimum is None or model.curves_down:
                raise NoPrediction("the problem has no minimum that could be found")
            yield runs[some], model, response, copies


def _with_noise(
    model: LocalModel, options: Options, response: Response, copies: list[int] | int, budget: float
) -> tuple[np.ndarray, np.ndarray]:
    """A typical run's radius, and the floor where second moments are affordable."""
    modes(model.curvature)  # which refuses a loss that does not curve upward
    # Cells that differ only in their seed or start are simulated once.
    numbers = np.vstack([part.reshape(-1, part.shape[-1]) for part in response[:3]])
    _, first, which = np.unique(numbers, axis=1, return_index=True, return_inverse=True)
    gains = np.repeat(response.gains[:, first], copies, axis=0)
    response = Response(response.transition[..., first], response.forcing[..., first], gains)
    noise = Noise(model, options, gains[:, 0], min(budget, SMALL_BUDGET))
    radii, floors = noise.simulation.growth(response), np.full(len(first), np.nan)
    if np.isnan(radii).all():
        raise NoPrediction("the minibatches take too long to simulate in every cell; use fewer cells")
    is_affordable = len(first) * (len(gains) ** 4 + 100 * len(gains) ** 2) < budget
    has_same_gains = np.allclose(gains, gains[:, :1], rtol=1e-12, atol=0)
    if is_affordable and has_same_gains and noise.has_floor(response) and noise.moments:
        floors = np.where(radii > 1, np.inf, noise.moments.floor(response))
        if noise.has_outliers:
            floors[(radii <= 1) & (noise.moments.feedback(response) > WEAK_FEEDBACK)] = np.nan
    return radii[which], floors[which]


def _preconditioned(model: LocalModel, gains: np.ndarray, copies: list[int] | int) -> np.ndarray:
    """The eigenvalues through each setting's gains, as (modes,) or (modes, settings)."""
    if np.all(gains == 1):
        return modes(model.curvature)
    if np.allclose(gains, gains[:, :1], rtol=1e-12, atol=0):
        return modes(model.curvature_at(model.centre, np.repeat(gains[:, 0], copies)))
    if model.hessian is None or len(model.hessian) ** 3 * gains.shape[1] > _MOST_WORK:
        raise NoPrediction("with a step size for each group, every cell needs its own eigenvalues; use fewer cells")
    roots = np.sqrt(np.repeat(gains, copies, axis=0)).T
    values = np.linalg.eigvalsh(roots[:, None] * model.hessian * roots[..., None])
    return values.T[::-1][: len(modes(model.curvature))]
