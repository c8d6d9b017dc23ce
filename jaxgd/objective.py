"""A problem's loss and its derivatives at many points at once."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Batched, Block, Context, Snapshot, Tiles
from jaxgd.arrays import as_numbers, frozen, is_frozen
from jaxgd.core import grid
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, call_user_code
from jaxgd.machine import map_on_threads
from jaxgd.names import Tree, join, named_leaves

FlatLoss = Callable[[jax.Array], jax.Array]
_GRID_POINTS, _GRID_NANOSECONDS = 2**17, 1e8  # in one call
_WORTH_PLACING = 1000  # numbers; handing fewer over with each call is quicker


def snapshot(problem: Problem, name: str = "the loss") -> Problem:
    """The problem as it is now. No later edit of the user's arrays, or of what their loss reads, can change it."""
    if not isinstance(problem, Problem):
        raise InputError(f"the problem must be a jaxgd.Problem, as in Problem(loss, init), not {problem!r:.60}")
    is_fixed = problem.is_built_in or isinstance(problem.loss, Snapshot)
    if is_fixed and all(map(is_frozen, jax.tree.leaves(problem.data))):
        return problem
    leaves = [_frozen_data(name, leaf) for name, leaf in named_leaves(problem.data).items()]
    data = jax.tree.unflatten(jax.tree.structure(problem.data), leaves)
    init = problem.init if problem.has_random_start else jax.tree.map(copy.copy, problem.init)
    loss = problem.loss if is_fixed else Snapshot(problem.loss, name)
    return problem.replace(loss=loss, init=init, data=data, numbers=dict(problem.numbers))


def _frozen_data(name: str, leaf: Any) -> np.ndarray:
    array = call_user_code(f"{join('data', name)} must be an array of numbers", lambda: np.asarray(leaf))
    if array.dtype.kind == "f" and np.isfinite(array).all():
        return frozen(array)
    return frozen(array if array.dtype.kind in "biu" else as_numbers(leaf, join("data", name)))


class BatchedObjective:
    """Points are flat, with shape (parameters, points).

    Args:
        problem: of which it takes a snapshot.
        context: the precision and the backend; by default float64.
        swept: the problem's numbers that differ from point to point. `at` gives them their values.
        keeps_rows: whether the data must stay as rows, where it could be compressed.
    """

    def __init__(
        self, problem: Problem, context: Context | None = None, swept: tuple[str, ...] = (), *, keeps_rows: bool = False
    ) -> None:
        self.problem, self.context, self.swept = snapshot(problem), context or Context.current(), swept
        self.layout, self.dtype = self.problem.layout, self.context.dtype
        is_whole = keeps_rows or self.context.backend == "reference"
        self._evaluated = self.problem if is_whole else self.problem.compressed
        self.data = jax.tree.map(self._in_precision, self._evaluated.data)
        self._each: Mapping[str, np.ndarray] = {}
        self._device: jax.Device | None = None
        self._threads: int | None = None
        self._made: dict[Hashable, Any] = {}  # shared with the copies that `at` makes

        # Numbers are arguments, so that a new value needs no new compilation.
        floats = {name: self.dtype.type(x) for name, x in self.problem.numbers.items() if isinstance(x, float)}
        self.numbers = floats | dict.fromkeys(swept, self.dtype.type(0))
        try:
            self.identity = self.identity_on(None)
        except InputError:  # perhaps the loss branches on one of its numbers
            if floats.keys() <= set(swept):
                raise
            self.numbers = dict.fromkeys(swept, self.dtype.type(0))
            self.identity = self.identity_on(None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}, "identity": None}

    def __copy__(self) -> "BatchedObjective":
        copied = object.__new__(BatchedObjective)
        vars(copied).update(vars(self))
        return copied

    def _in_precision(self, leaf: np.ndarray) -> np.ndarray:
        return frozen(leaf, self.dtype) if leaf.dtype.kind == "f" and leaf.dtype != self.dtype else leaf

    def identity_on(self, rows: int | None) -> Hashable | None:
        """What decides the loss and its derivatives on so many rows, or on all. None if a trace cannot show it."""
        loss = self._evaluated.loss
        fixed = {name: value for name, value in self.problem.numbers.items() if name not in self.numbers}
        if not isinstance(loss, Snapshot):
            return loss, self.layout, repr(fixed)
        params = self.layout.shapes_as(self.dtype)
        data = self.data if rows is None else jax.tree.map(lambda column: column[:rows], self.data)
        program = loss.program((params,) if data is None else (params, data), self.numbers, fixed, self.context)
        return (program.digest, self.layout) if program.is_transparent and not program.has_derivative_rules else None

    def loss_of(self, params: Tree, data: Tree, numbers: Mapping[str, jax.Array]) -> jax.Array:
        """The pure loss, for tracing. `data` and `numbers` stand for the attributes of those names."""
        arguments = (params,) if data is None else (params, data)
        return jnp.asarray(self._evaluated.loss(*arguments, **{**self.problem.numbers, **numbers}), self.dtype)

    def data_on(self, device: jax.Device) -> Tree:
        if device.platform == "cpu" and sum(leaf.size for leaf in jax.tree.leaves(self.data)) < _WORTH_PLACING:
            return self.data
        with jax.enable_x64(self.dtype == np.float64):
            return self._once(device, lambda: jax.device_put(self.data, device))

    def at(
        self, numbers: Mapping[str, np.ndarray], device: jax.Device | None = None, threads: int | None = None
    ) -> "BatchedObjective":
        """With a value of each swept number for each point, and a place to compute."""
        bound = copy.copy(self)
        bound._each, bound._device, bound._threads = {name: numbers[name] for name in self.swept}, device, threads
        return bound

    def select(self, points: np.ndarray | slice) -> "BatchedObjective":
        """For some of the points that `at` gave numbers for. An index may repeat."""
        return self.at({name: each[points] for name, each in self._each.items()}, self._device, self._threads)

    def with_rows(self) -> "BatchedObjective":
        """On the data's own rows, as minibatches need."""
        if self._evaluated is self.problem:
            return self
        return self._once("rows", lambda: BatchedObjective(self.problem, self.context, self.swept, keeps_rows=True))

    def in_float64(self) -> "BatchedObjective":
        """In float32 a long valley cannot be told from a flat one. A loss that insists on float32 is left in it."""

        def widened() -> BatchedObjective | None:
            try:
                return BatchedObjective(self.problem, self.context._replace(dtype=np.dtype(np.float64)), self.swept)
            except InputError:
                return None

        wide = None if self.dtype == np.float64 else self._once("float64", widened)
        return self if wide is None else wide.at(self._each, self._device, self._threads)

    def loss(self, points: np.ndarray) -> np.ndarray:
        """The loss at each point."""
        return self._evaluate(self.values, points)

    def gradient(self, points: np.ndarray) -> np.ndarray:
        """The gradient at each point."""
        return self.derivatives(points, points)[0]  # which saves a compilation

    def derivatives(self, points: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient at each point, and the Hessian there times that point's direction: NaN if there is none."""
        return self._evaluate(self._once("derivatives", self._best_derivatives), points, directions)

    def hessians(self, points: np.ndarray) -> np.ndarray:
        """Dense Hessians, of shape (parameters, parameters, points)."""
        size, count = points.shape
        directions = np.repeat(np.eye(size, dtype=self.dtype), count, axis=1)
        repeated = self.select(np.tile(np.arange(count), size))
        return repeated.derivatives(np.tile(points, size), directions)[1].reshape(size, size, count)

    def measure(self, function: Callable[[Block, list[jax.Array]], Tree], name: str, points: np.ndarray) -> Tree:
        """At each point, a function of the traced loss and its inputs. No other function may have the same `name`."""
        program = self.values.program
        batched = Batched(
            lambda *arguments: function(program.block, jax.tree.leaves(arguments)),
            self._example(1),
            self.context,
            identity=(name, program.digest) if program.is_transparent else None,
        )
        return self._evaluate(batched, points)

    def on_grid(self, origin: np.ndarray, directions: np.ndarray, axes: Sequence[np.ndarray]) -> np.ndarray:
        """The loss at origin + Σ axes[k][i_k]·directions[k], with one dimension for each axis."""
        cost, columns, rows = self.values.cost, len(axes[-1]), math.prod(map(len, axes[:-1]))
        device = cost.devices(columns)[0]
        # Points are made where they are used and never stored: each column is a run, which does a band of rows.
        tiles = Tiles.even(columns, columns if cost.is_elementwise else cost.tile_width(device))
        room = (_GRID_POINTS if device.platform == "cpu" else 256 * _GRID_POINTS) // max(columns, len(origin))
        band = max(1, min(rows, room, int(_GRID_NANOSECONDS / (tiles.number * cost.of_tile(tiles.width)))))
        at_once = band if cost.is_elementwise else 1

        def column(offset: jax.Array, shared: Tree) -> jax.Array:
            bases, direction, numbers, data = shared
            return grid.column_of_losses(self._flat_loss(data, numbers), bases, direction, offset, at_once)

        offsets, direction = axes[-1].astype(self.dtype), directions[-1].astype(self.dtype)
        example = offsets[0], (np.zeros((band, len(origin)), self.dtype), direction, self.numbers, self.data)
        identity = self.identity and ("grid", at_once, self.identity)
        batched = Batched(column, example, self.context, identity=identity, cost=cost)
        values = np.empty((rows, columns), self.dtype)

        def fill(first: int) -> None:
            positions = np.unravel_index(np.minimum(first + np.arange(band), rows - 1), [*map(len, axes[:-1]), 1])
            bases = np.tile(origin, (band, 1)).astype(float)
            for axis, position, along in zip(axes[:-1], positions, directions, strict=False):
                bases += axis[position, None] * along
            shared = bases.astype(self.dtype), direction, self.numbers, self.data_on(device)
            losses = np.asarray(batched(offsets, shared, columns, tiles, device))
            values[first : first + band] = losses[: rows - first, :columns]

        map_on_threads(fill, range(0, rows, band), 1 if self.context.is_eager else None)
        return values.reshape(*map(len, axes))

    @property
    def values(self) -> Batched:
        """The loss alone. Its `program` identifies it, and its `cost` is that of one evaluation."""
        return self._once("values", lambda: self._batched(_value, 1))

    def check_gradient_exists(self) -> None:
        call_user_code("the loss cannot be differentiated", lambda: self._batched(_gradient_alone, 2))

    def _best_derivatives(self) -> Batched:
        """A custom rule may allow only reverse mode, or only one derivative. JAX has no one error for that."""
        for quantity in (_forward_over_reverse, _reverse_over_reverse):
            try:
                batched = self._batched(quantity, 2)
            except Exception:
                if self.identity is not None:  # the loss has no such rule
                    raise
            else:
                if "custom_lin" not in batched.program.primitives:  # which would fail when it is compiled
                    return batched
        self.check_gradient_exists()
        return self._batched(_gradient_alone, 2)

    def _flat_loss(self, data: Tree, numbers: Mapping[str, jax.Array]) -> FlatLoss:
        return lambda flat: self.loss_of(self.layout.unflatten(flat), data, numbers)

    def _batched(self, quantity: Callable[..., Tree], vectors: int) -> Batched:
        def function(own: Tree, shared: Tree) -> Tree:
            (points, each), (numbers, data) = own, shared
            return quantity(self._flat_loss(data, numbers | each), *points)

        identity = self.identity and (quantity, self.identity)
        return Batched(function, self._example(vectors), self.context, identity=identity)

    def _example(self, vectors: int) -> tuple[Tree, Tree]:
        flat = jax.ShapeDtypeStruct((self.layout.size,), self.dtype)
        own = [flat] * vectors, {name: self.numbers[name] for name in self.swept}
        return own, (self.numbers, self.data)

    def _evaluate(self, batched: Batched, *vectors: np.ndarray) -> Tree:
        own = jax.tree.map(lambda x: np.asarray(x, self.dtype), (list(vectors), dict(self._each)))
        return batched.map(own, lambda device: (self.numbers, self.data_on(device)), self._device, self._threads)

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        return self._made[key] if key in self._made else self._made.setdefault(key, make())


def _value(loss: FlatLoss, point: jax.Array) -> jax.Array:
    return loss(point)


def _forward_over_reverse(loss: FlatLoss, point: jax.Array, direction: jax.Array) -> Tree:
    return jax.jvp(jax.grad(loss), (point,), (direction,))


def _reverse_over_reverse(loss: FlatLoss, point: jax.Array, direction: jax.Array) -> Tree:
    gradient, pull_back = jax.vjp(jax.grad(loss), point)
    return gradient, pull_back(direction)[0]


def _gradient_alone(loss: FlatLoss, point: jax.Array, direction: jax.Array) -> Tree:
    return jax.grad(loss)(point), jnp.full_like(point, jnp.nan)
