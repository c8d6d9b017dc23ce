"""The predicted radius in every cell of a sweep."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.response import NoPrediction, Response, StepJacobian, radius
from jaxgd.analysis.spectrum import LARGE_BUDGET, Curvature
from jaxgd.execution.origin import Cells, cells_of
from jaxgd.names import Layout
from jaxgd.objective import BatchedObjective

if TYPE_CHECKING:
    import xarray as xr

_CHUNK_NUMBERS = 2**17
_MOST_MODES = 16
_MOST_WORK = 2e9


def radius_map(results: "xr.Dataset") -> "xr.DataArray":
    """NaN in the cells of an optimizer that has no prediction, unless none has one."""
    import xarray as xr

    refusals, groups = [], list(cells_of(results))
    radii = np.full(results["loss"].size, np.nan)
    for cells in groups:
        try:
            radii[cells.positions] = _radii(cells)
        except NoPrediction as refusal:
            refusals.append(refusal)
    if refusals and len(refusals) == len(groups):
        raise refusals[0]
    like = results["loss"]
    return xr.DataArray(radii.reshape(like.shape), like.coords, like.dims, name="radius")


def modes(curvature: Curvature) -> np.ndarray:
    """The eigenvalues that set the rate. Along a flat direction there is nothing to converge to."""
    if np.isnan(curvature.largest):
        raise NoPrediction("the curvature is not finite, or takes too long to find")
    if curvature.largest <= 0:
        raise NoPrediction("the loss does not curve upward here")
    return curvature.eigenvalues[curvature.eigenvalues > 0]


def worst_radius(response: Response, eigenvalues: np.ndarray) -> np.ndarray:
    # With two slots, the eigenvalues whose radius is below any bound form an interval, so the ends decide.
    count = min(len(eigenvalues), 2 if len(response.forcing) <= 2 else _MOST_MODES)
    some = eigenvalues[np.linspace(0, len(eigenvalues) - 1, count).astype(int)]
    return np.max([radius(response.change(eigenvalue)) for eigenvalue in some], axis=0)


def _radii(group: Cells) -> np.ndarray:
    if group.options.batch_size:
        raise NoPrediction("each minibatch has its own minimum and curvature")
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
    radii, size = np.empty(len(runs)), max(1, _CHUNK_NUMBERS // step.layout.size)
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
            radii[some] = worst_radius(response, _preconditioned(model, response.gains, copies))
    return radii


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
