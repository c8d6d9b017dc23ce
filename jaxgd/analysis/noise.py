"""What minibatches do to a run: its limits of stability, its noise floor, and how many rows are worth drawing."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from jaxgd import blas
from jaxgd.analysis.batches import Batches
from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.moments import Moments
from jaxgd.analysis.response import NoPrediction, Response, last_stable
from jaxgd.analysis.simulation import Simulation
from jaxgd.analysis.spectrum import Curvature, affordable_products
from jaxgd.execution.options import Options

# From factors on the step size to the optimizer's response at each.
AtSize = Callable[[np.ndarray], Response]
# Exact moments hold each row's Hessian, and multiply out their products.
_MOST_PARAMETERS, _MOST_NUMBERS, _MOST_PRODUCTS = 64, 1e7, 1e10
_SHORT_EPOCH = 32  # batches
# Second moments take each batch's Hessian as a fresh draw. Up to this feedback, that hardly changes a reshuffled floor.
WEAK_FEEDBACK = 0.3
_GRID_POINTS = 16
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_SAMPLED_NUMBERS = 32, 2**14, 2**22
_NEGLIGIBLE = 1e-6  # of the loss: a floor so low is well within its quadratic part


class Margins(NamedTuple):
    """The factors on the step size at which the error stops shrinking, or None where they are not known."""

    noiseless: float  # if every batch had the mean Hessian
    mean_square: float | None
    typical: float | None


class Noise:
    """Exact where the second moments are affordable and hold for the sampler, and simulated otherwise.

    Args:
        model: the loss, about its centre.
        options: with the batch size and the sampling.
        gains: each coordinate's step size over the largest.
        budget: the work of one simulation.
    """

    def __init__(self, model: LocalModel, options: Options, gains: np.ndarray, budget: float) -> None:
        assert options.batch_size
        self.model, self.sampling, self.gains = model, options.sampling, gains
        self.batches = Batches(model.objective, model.centre, options.batch_size)
        self.simulation = Simulation(self.batches, options.sampling, budget)
        self.epoch = math.ceil(self.batches.rows / options.batch_size)
        # Over a short epoch it matters that no row comes twice, which the moments know only of the gradients' noise.
        self.has_short_epoch = self.sampling == "reshuffle" and self.epoch <= _SHORT_EPOCH

    @cached_property
    def moments(self) -> Moments | None:
        model, rows, size = self.model, self.batches.rows, len(self.gains)
        is_small = size <= _MOST_PARAMETERS and rows * size**2 <= _MOST_NUMBERS and rows * size**4 <= _MOST_PRODUCTS
        if not is_small or self.sampling == "in_order" or model.hessian is None or model.curves_down:
            return None
        if (terms := self.batches.row_terms) is None:
            return None
        with blas.one_thread():
            return Moments(terms, model.hessian, self.gains, self.batches.size, replaces=self.sampling == "independent")

    @property
    def exact_moments(self) -> Moments | None:
        moments = self.moments
        return moments if moments and (not self.has_short_epoch or moments.has_one_hessian) else None

    @property
    def has_outliers(self) -> bool:
        """Whether a few rows would set the limit by coming again and again, which reshuffling does not allow."""
        return self.sampling == "reshuffle" and self.moments is not None and self.moments.rests_on_few_rows

    def margins(self, at_size: AtSize, curvature: Curvature) -> Margins:
        """`curvature` is the whole loss's, through the gains."""
        steepest = self._steepest(curvature)
        widest = last_stable(lambda factors: at_size(factors).radius(steepest))
        if widest is None:
            raise NoPrediction("no step size of this sign is stable with these settings")
        if (moments := self.exact_moments) and moments.has_one_hessian:
            return Margins(widest, widest, widest)
        # Along a direction that curves down the error grows at any step size, which is not what a limit means.
        shift = -np.nan_to_num(curvature.smallest, nan=-0.01 * curvature.largest) if self.model.minimum is None else 0

        def growth(factors: np.ndarray, share: float, resampled_every: int | None = None) -> np.ndarray:
            response = at_size(factors)
            response = response._replace(transition=response.change(max(shift, 0)))
            return self.simulation.growth(response, share, resampled_every)

        def crossing(near: float, resampled_every: int | None = None) -> float | None:
            return _first_unstable(partial(growth, resampled_every=resampled_every), 1e-6 * near, 30 * near)

        typical = crossing(widest)
        if self.sampling == "in_order":
            # Momentum resonates with the cycle of batches, in bands of step sizes that may be too narrow for the grid.
            if typical and typical > 1 and growth(np.ones(_GRID_POINTS), 1)[0] > 1:
                typical = 1.0
            return Margins(widest, typical, typical)
        mean_square = None
        if typical and (self.has_outliers or not moments):
            mean_square = crossing(typical, self.epoch if self.has_short_epoch or self.has_outliers else 1)
        if moments and not mean_square:
            mean_square = _mean_square_margin(moments, at_size, widest)
            if typical and self.sampling == "independent":  # Jensen's inequality, where the simulation's noise hides it
                typical = max(typical, mean_square)
        return Margins(widest, mean_square and min(mean_square, typical or math.inf), typical)

    def has_floor(self, response: Response) -> bool:
        """Whether the batches alone keep the run from the minimum."""
        return self.model.minimum is not None and not (response.decays or response.drifts)

    def _is_bounded(self, response: Response, margins: Margins) -> bool:
        """Whether the error's mean square stays finite at the run's own step size."""
        if (margins.mean_square or margins.typical or 0) > 1:
            return True
        if self.sampling == "independent":
            return False
        # Where no row comes twice in an epoch, a run may be stable again past a band of unstable step sizes.
        return bool(self.simulation.growth(response, 1, self.epoch if self.has_short_epoch else None)[0] < 1)

    def floor(self, response: Response, margins: Margins) -> float | None:
        """The expected loss above the minimum's in the long run, or None if that is not known."""
        if not self.has_floor(response):
            return None
        if not self._is_bounded(response, margins):
            return math.inf if self.model.is_quadratic else None  # another loss may hold the run further out
        moments = self.exact_moments
        if moments and self.sampling == "reshuffle" and moments.feedback(response)[0] > WEAK_FEEDBACK:
            moments = None
        local = float(moments.floor(response)[0]) if moments else _settled_mean(self._gaps(response, is_linear=True))
        if not local or self.model.is_quadratic or local < _NEGLIGIBLE * abs(self.model.loss(self.model.centre)):
            return local
        # Noise may carry the run beyond where the loss is quadratic. Two runs on the same batches show by how much.
        linear, true = self._gaps(response, is_linear=True), self._gaps(response, is_linear=False)
        if linear is None or true is None:
            return local
        ratio = true.mean() / linear.mean()
        return float(local * ratio) if 0 < ratio < np.inf else None

    def _gaps(self, response: Response, *, is_linear: bool) -> np.ndarray | None:
        """The loss above the centre's along a simulated run."""
        model, centre = self.model, self.model.centre[:, None]
        count = min(_MOST_SAMPLES, _MOST_SAMPLED_NUMBERS // len(centre))
        if model.hessian is None or not model.is_quadratic:  # each sample takes a pass over the rows
            count = min(count, affordable_products(model.objective, self.simulation.budget))
        count = max(count, _FEWEST_SAMPLES)
        if (errors := self.simulation.errors(response, count, is_linear=is_linear)) is None:
            return None
        if not is_linear:
            return model.objective.loss(centre + errors) - model.loss(model.centre)
        if model.hessian is None:
            images = model.objective.derivatives(np.broadcast_to(centre, errors.shape), errors)[1]
        else:
            images = model.hessian @ errors
        return np.sum(errors * images, axis=0) / 2

    def critical_batch_size(self, at_size: AtSize, margins: Margins) -> float | None:
        """The batch size whose mean-square limit is half of that with no noise."""
        full_batch, mean_square, _ = margins
        if moments := self.moments:
            critical = moments.batch_size_at(float(moments.feedback(at_size(np.array([full_batch / 2])))[0]))
            # Fresh draws overstate what reshuffling needs, and the run's own batches may already be enough.
            return max(min(critical, self.batches.size) if (mean_square or 0) > full_batch / 2 else critical, 1)
        if not mean_square or self.sampling == "in_order" or mean_square > 0.9 * full_batch:
            return None
        # The reciprocal of the limit is close to linear in the variance of a batch's mean.
        ratio, rows, size = full_batch / mean_square - 1, self.batches.rows, self.batches.size
        return max(ratio * size if self.sampling == "independent" else rows * ratio / (rows / size - 1 + ratio), 1)

    def _steepest(self, curvature: Curvature) -> float:
        """The largest eigenvalue of a batch's mean Hessian."""
        if self.moments:
            return float(self.moments.eigenvalues[0])
        assert curvature.eigenvectors is not None
        direction = np.sqrt(self.gains) * curvature.eigenvectors[:, 0]
        return curvature.largest * self.batches.share_of_curvature(direction, curvature.largest)


def _settled_mean(gaps: np.ndarray | None) -> float | None:
    """From the minimum the loss rises to its floor, and may not have got there."""
    if gaps is None:
        return None
    _, early, *late = (part.mean() for part in np.array_split(gaps, 8))
    return float(np.mean(late)) if np.mean(late[2:]) <= 2 * early else None


def _mean_square_margin(moments: Moments, at_size: AtSize, widest: float) -> float:
    from scipy.optimize import brentq

    def excess(log_factor: float) -> float:
        """Bounded, since the feedback is infinite from `widest` on."""
        return 1 - 2 / (1 + moments.feedback(at_size(np.exp([log_factor])))[0])

    low, high = math.log(1e-12 * widest), math.log(1.001 * widest)
    if not excess(low) < 0 < excess(high):
        raise NoPrediction("with these settings the error's mean square grows at every step size")
    return math.exp(brentq(excess, low, high, xtol=1e-13))


def _first_unstable(growth: Callable[[np.ndarray, float], np.ndarray], low: float, high: float) -> float | None:
    """By ever finer grids and longer simulations. Each grid reaches a cell beyond the last one's crossing."""
    for share in (1 / 16, 1 / 8, 1 / 4, 1):
        factors = np.geomspace(low, high, _GRID_POINTS)
        is_unstable, ratio = growth(factors, share) > 1, factors[1] / factors[0]
        if ratio > 1.3 and (is_unstable[0] or not is_unstable.any()):
            return None
        first = factors[np.argmax(is_unstable)] if is_unstable.any() else high * ratio
        low, high = first / ratio**2, first * ratio
    return math.sqrt(low * high)
