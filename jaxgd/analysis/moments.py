"""The second moments of a linearised run with minibatches, from each row's gradient and Hessian.

In the eigenvectors of a batch's mean Hessian, white noise of covariance Q in the gradient leaves the parameters with
the covariance K∘Q, where K[j, k] sums the products of two modes' impulse responses. With errors of covariance X, rows
whose gradients stray by g and whose Hessians stray by D make the noise E[ggᵀ] + E[DXD]. So X is the fixed point of

    X = v·K∘(E[ggᵀ] + E[DXD]),

with v the variance of a batch's mean over that of one row. It exists while X ↦ v·K∘E[DXD] has a radius below 1.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.analysis.batches import RowTerms
from jaxgd.analysis.response import Response
from jaxgd.solvers.eigenvalues import decompose

_MOST_ITERATIONS = 500
_FEW_ROWS = 32


class Moments:
    """Matrices over pairs of modes have the shape (settings, modes, modes).

    Args:
        terms: of each row.
        hessian: the whole loss's, which turns a covariance into a loss.
        gains: each coordinate's step size over the largest.
        batch_size: the rows in a batch.
        replaces: whether rows are drawn with replacement, and not by reshuffling.
    """

    def __init__(
        self, terms: RowTerms, hessian: np.ndarray, gains: np.ndarray, batch_size: int, *, replaces: bool
    ) -> None:
        self.rows, self.batch_size, self.replaces = len(terms.gradients), batch_size, replaces
        self.variance = 1 / batch_size if replaces else self._reshuffled(1.0, lambda steps: steps)
        root = np.sqrt(gains)
        values, vectors = decompose(root[:, None] * terms.hessians.mean(axis=0) * root)
        self.eigenvalues, basis = values[values > 0], root[:, None] * vectors[:, values > 0]
        gradients, hessians, size = terms.gradients @ basis, basis.T @ terms.hessians @ basis, len(self.eigenvalues)
        # A penalty weighs more in the sum over a batch than in that over all the rows, which moves the minimum.
        offset = -gradients.mean(axis=0) / self.eigenvalues
        gradients += hessians @ offset
        self._hessian = basis.T @ hessian @ basis
        self._offset, self._noise = offset, gradients.T @ gradients / self.rows
        self._coupling = np.mean(hessians * gradients[:, None], axis=0)  # E[D[j, k]·g[k]]

        self.has_one_hessian = bool(np.all(terms.hessians == terms.hessians[0]))
        deviations = (hessians - hessians.mean(axis=0)).reshape(self.rows, -1)
        products = (deviations.T @ deviations / self.rows).reshape(size, size, size, size)
        self._spread = products.transpose(0, 2, 1, 3).reshape(size**2, size**2)  # X ↦ E[DXD]
        # Whether few rows make most of that spread, by the participation ratio of their parts in it.
        parts = deviations**2 @ np.outer(self.eigenvalues, self.eigenvalues).ravel() ** -0.5
        self.rests_on_few_rows = bool(parts.sum() ** 2 < _FEW_ROWS * np.sum(parts**2))

    def feedback(self, response: Response) -> np.ndarray:
        """For each setting, the radius that must be below 1. It is infinite if the mean itself is unstable."""
        is_stable, _, covariances = self._impulses(response)
        return np.where(is_stable, self._radius(self.variance * covariances[..., 0, 0]), np.inf)

    def floor(self, response: Response) -> np.ndarray:
        """For each setting, the expected loss above the optimum's, which is infinite past the mean-square limit."""
        is_stable, changes, covariances = self._impulses(response)
        kernel = self.variance * covariances[..., 0, 0]
        feedback = self._radius(kernel)
        is_stable &= feedback < 1
        kernel[~is_stable], feedback[~is_stable] = 0, 0
        of_sum = partial(_covariance_of_sum, changes, covariances)
        term = (kernel if self.replaces else self._reshuffled(covariances[..., 0, 0], of_sum)) * self._noise
        # The Neumann series, two terms at a time. What is left of it shrinks by the radius, and is summed as such.
        total, estimate = np.zeros(len(kernel)), np.zeros(len(kernel))
        for _ in range(_MOST_ITERATIONS):
            following = self._fed_back(kernel, term)
            pair = np.sum((term + following) * self._hessian, axis=(1, 2)) / 2
            before, estimate = estimate, total + pair / (1 - feedback**2)
            if np.allclose(before, estimate, rtol=1e-11, atol=0):
                break
            total, term = total + pair, self._fed_back(kernel, following)
        offset = self._offset + (0 if self.replaces else self._reshuffled_offset(changes, response))
        return np.where(is_stable, estimate + np.sum(offset @ self._hessian * offset, axis=-1) / 2, np.inf)

    def batch_size_at(self, feedback: float) -> float:
        """The batch size at which a setting that has this `feedback` would be just stable."""
        of_one_row = feedback / self.variance
        return of_one_row if self.replaces else self.rows * of_one_row / (self.rows - 1 + of_one_row)

    def _fed_back(self, kernel: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        return kernel * (covariance.reshape(len(kernel), -1) @ self._spread).reshape(kernel.shape)

    def _radius(self, kernel: np.ndarray) -> np.ndarray:
        """By power iteration, two steps at a time, since the radius's negative may be an eigenvalue too."""
        covariance, growth = np.broadcast_to(np.eye(kernel.shape[1]), kernel.shape), np.zeros(len(kernel))
        for _ in range(_MOST_ITERATIONS):
            covariance = self._fed_back(kernel, self._fed_back(kernel, covariance))
            before, growth = growth, np.linalg.norm(covariance, axis=(1, 2))
            if np.allclose(before, growth, rtol=1e-12, atol=0):
                break
            covariance /= np.where(growth > 0, growth, 1)[:, None, None]
        return np.sqrt(growth)

    def _impulses(self, response: Response) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which settings have a stable mean; each mode's `change`; and two modes' covariance under unit noise.

        The last solves a Lyapunov equation for each pair, and has the shape (settings, modes, modes, slots, slots).
        """
        changes = np.array([response.change(eigenvalue) for eigenvalue in self.eigenvalues])
        is_stable = np.max([response.radius(eigenvalue) for eigenvalue in self.eigenvalues], axis=0) < 1 + 1e-15
        one = np.eye(slots := len(response.forcing))
        change = np.where(is_stable[:, None, None, None], np.moveaxis(changes, -1, 0), -one)
        # (I + A)⊗(I + B) − I, expanded so that a tiny step does not round away.
        left, right = change[:, :, None], change[:, None]
        operator = _kronecker(left, one) + _kronecker(one, right) + _kronecker(left, right)
        forcing = np.einsum("as,bs->sab", response.forcing, response.forcing).reshape(-1, 1, 1, slots**2, 1)
        is_singular = np.linalg.slogdet(operator)[0] == 0  # on the border itself
        operator[is_singular] = -np.eye(slots**2)
        covariances = np.linalg.solve(-operator, forcing).reshape(*operator.shape[:3], slots, slots)
        return is_stable & ~is_singular.any(axis=(1, 2)), change, covariances

    def _reshuffled(self, white: ArrayLike, of_sum: Callable[[int], ArrayLike]) -> np.ndarray:
        """v·K, averaged over the epochs. It is what white noise leaves, less the part due to each epoch's mean.

        Args:
            white: K.
            of_sum: from a number of consecutive steps to the covariance of their sum, under white noise.
        """
        rows, size, batches = self.rows, self.batch_size, self.rows / self.batch_size
        # An epoch may begin and end within a batch. Its sum then mixes those over the nearest whole numbers of steps.
        starts = np.arange(0, size, math.gcd(rows, size)) / size
        of_epoch = -2 * np.mean(starts * (1 - starts)) * np.asarray(white)
        for steps in range(rows // size - 1, rows // size + 3):
            early, late = (np.clip(1 - np.abs(starts + batches - first - steps), 0, 1) for first in (0, 1))
            if weight := np.mean((1 - starts) * early + starts * late):
                of_epoch = of_epoch + weight * of_sum(steps)
        return batches / (rows - 1) * (white - of_epoch / batches**2)

    def _reshuffled_offset(self, changes: np.ndarray, response: Response) -> np.ndarray:
        """The mean error, which is not 0 since a batch's Hessian is correlated with the epoch's earlier gradients."""
        batches = round(self.rows / self.batch_size)
        earlier = np.einsum("sja,as->sj", _ramp(changes, batches - 1), response.forcing)
        return earlier @ self._coupling.T / ((self.rows - 1) * batches * self.eigenvalues)


def _covariance_of_sum(changes: np.ndarray, covariances: np.ndarray, steps: int) -> np.ndarray:
    """Of two modes' errors, each summed over so many consecutive steps."""
    lagged = np.einsum("sja,sjka->sjk", _ramp(changes, steps), covariances[..., 0])
    return lagged + lagged.transpose(0, 2, 1) - steps * covariances[..., 0, 0]


def _ramp(changes: np.ndarray, steps: int) -> np.ndarray:
    """The first row of Σ (steps − t)·Mᵗ over t < steps, for each mode's step M."""
    slots = changes.shape[-1]
    # It is the corner of this block matrix's power, which needs no division by a small I − M.
    blocks = np.tile(np.eye(3 * slots) + np.eye(3 * slots, k=slots), (*changes.shape[:2], 1, 1))
    blocks[..., :slots, :slots] += changes
    return np.linalg.matrix_power(blocks, steps + 1)[..., 0, 2 * slots :]


def _kronecker(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    product = left[..., :, None, :, None] * right[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], left.shape[-1] ** 2, -1)
