"""The derivatives of single minibatches at one point, and each row's part in them."""

from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxgd._compiler import Batched
from jaxgd.errors import InputError
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective

_TEST_BATCHES = 8
_MOST_BATCHES = 1024


class Point(NamedTuple):
    """Where the loss is differentiated, and all else that it reads. A compiled function takes these as arguments."""

    params: np.ndarray  # flat
    numbers: Tree
    data: Tree


class RowTerms(NamedTuple):
    """A minibatch's gradient and Hessian are the means of these over its rows."""

    gradients: np.ndarray  # (rows, parameters)
    hessians: np.ndarray  # (rows, parameters, parameters)


class Batches:
    """Minibatches of `size` rows, at the flat parameters `centre`."""

    def __init__(self, objective: BatchedObjective, centre: np.ndarray, size: int) -> None:
        self.objective, self.size, self.rows = objective.with_rows(), size, objective.problem.rows
        self.point = Point(centre.astype(objective.dtype), self.objective.numbers, self.objective.data)

    def point_on(self, device: jax.Device) -> Point:
        return self.point._replace(data=self.objective.data_on(device))

    def derivatives(self, point: Point, rows: jax.Array, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gradient on these rows, and their Hessian times `direction`, for tracing."""
        batch = jax.tree.map(lambda column: column[rows], point.data)

        def loss(params: jax.Array) -> jax.Array:
            return self.objective.loss_of(self.objective.layout.unflatten(params), batch, point.numbers)

        # Reverse mode twice, since a custom derivative may allow no other.
        gradient, pull_back = jax.vjp(jax.grad(loss), point.params)
        return gradient, pull_back(direction)[0]

    def share_of_curvature(self, direction: np.ndarray, curvature: float) -> float:
        """A batch's mean curvature over the whole loss's: 1 for a mean over the rows, and less for a sum."""
        count = int(np.clip(self.rows // self.size, 1, _MOST_BATCHES))
        batches = np.resize(np.random.default_rng(0).permutation(self.rows), (self.size, count))
        _, products = self._evaluate(batches, np.tile(direction[:, None], count))
        return float(direction @ products.mean(axis=1) / curvature)

    @cached_property
    def row_terms(self) -> RowTerms | None:
        """None unless the loss is a multiple of a sum over the rows, plus a term that does not depend on them."""
        try:
            single = self._dense(np.arange(self.rows)[None])
        except InputError:  # the loss needs several rows
            return None
        # A few whole batches give the multiple, which is not 1 for a sum, and the other term, such as a penalty.
        batches = np.random.default_rng(0).integers(self.rows, size=(self.size, _TEST_BATCHES))
        whole, means = self._dense(batches), np.stack([single[rows].mean(axis=0) for rows in batches.T])
        if not (np.isfinite(single).all() and np.isfinite(whole).all()):
            return None
        spread, unexplained = means - means[0], (whole - whole[0]) - (means - means[0])
        multiple = 1 + np.linalg.lstsq(spread.reshape(-1, 1), unexplained.ravel(), rcond=None)[0][0]
        common = whole[0] - multiple * means[0]
        if np.abs(whole - multiple * means - common).max() > 1e-9 * np.abs(whole).max():
            return None
        terms = multiple * single + common
        return RowTerms(terms[:, 0], terms[:, 1:])

    def _dense(self, batches: np.ndarray) -> np.ndarray:
        """For each column of rows, the gradient stacked on the Hessian."""
        size, count = len(self.point.params), batches.shape[1]
        gradients, products = self._evaluate(np.repeat(batches, size, axis=1), np.tile(np.eye(size), count))
        return np.concatenate([gradients.T[::size, None], products.T.reshape(count, size, size)], axis=1, dtype=float)

    def _evaluate(self, batches: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = batches, directions.astype(self.objective.dtype)
        example = jax.tree.map(lambda x: x[:, 0], own), self.point
        batched = Batched(lambda own, point: self.derivatives(point, *own), example, self.objective.context)
        return batched.map(own, self.point_on)
