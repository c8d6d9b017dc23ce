"""Evaluates a problem's pure functions at many points, through the compiler."""

import copy
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd import machine
from jaxgd._compiler import Batched, Context, Graph, Tiles
from jaxgd.core import grid
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, call_user_code
from jaxgd.masks import namespace
from jaxgd.names import Tree
from jaxgd.objective.pure import FlatProblem, PureObjective, Situation

_GRID_POINTS, _GRID_NANOSECONDS = 2**17, 1e8  # in one call
_making = threading.RLock()
_WORTH_PLACING = 1000  # numbers; handing fewer over with each call is quicker


class BatchedObjective(PureObjective):
    """Points are flat, with shape (parameters, points)."""

    def __init__(
        self, problem: Problem, context: Context | None = None, swept: tuple[str, ...] = (), *, keeps_rows: bool = False
    ) -> None:
        super().__init__(problem, context, swept, keeps_rows=keeps_rows)
        self._each: Mapping[str, np.ndarray] = {}
        self._device: jax.Device | None = None
        self._threads: int | None = None
        self._made: dict[Hashable, Any] = {}  # shared with the copies that `at` makes

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}, "identity": None}

    def __copy__(self) -> Self:
        return self.as_a(type(self))

    def as_a[Variant: BatchedObjective](self, variant: type[Variant]) -> Variant:
        """A copy of another class, which shares the data and what has been compiled."""
        copied = object.__new__(variant)
        vars(copied).update(vars(self))
        return copied

    @property
    def swept(self) -> tuple[str, ...]:
        """What makes the loss differ from point to point: some of its numbers, or its situation."""
        is_shared = all(leaf.shape[-1] == 1 for leaf in jax.tree.leaves(self._situation))
        return self._swept if is_shared else (*self._swept, "situation")

    def data_on(self, device: jax.Device) -> Tree:
        if machine.is_cpu(device) and sum(leaf.size for leaf in jax.tree.leaves(self.data)) < _WORTH_PLACING:
            return self.data
        with jax.enable_x64(self.dtype == np.float64):
            return self._once(device, lambda: jax.device_put(self.data, device))

    def at(
        self, numbers: Mapping[str, np.ndarray], device: jax.Device | None = None, threads: int | None = None
    ) -> Self:
        """With a value of each swept number for each point, and a place to compute."""
        bound = copy.copy(self)
        bound._each, bound._device, bound._threads = {name: numbers[name] for name in self._swept}, device, threads
        return bound

    def within(self, situation: Situation) -> Self:
        """With a situation for each point along the last axis of its arrays, or one for all."""
        if self._situation is None:
            return self
        bound = copy.copy(self)
        bound._situation = situation if "model_state" in self.problem.asks else situation._replace(model_state=None)
        return bound

    def select(self, points: np.ndarray | slice) -> Self:
        """For some of the points that `at` gave numbers for. An index may repeat."""
        chosen = self.at({name: each[points] for name, each in self._each.items()}, self._device, self._threads)
        if self._situation is not None:
            chosen._situation = jax.tree.map(lambda x: x if x.shape[-1] == 1 else x[..., points], self._situation)
        return chosen

    def with_rows(self) -> "BatchedObjective":
        """On the data's own rows, as minibatches need."""
        if self._evaluated is self.problem:
            return self
        return self._once("rows", lambda: BatchedObjective(self.problem, self.context, self._swept, keeps_rows=True))

    def on_sample(self, rows: int) -> "BatchedObjective":
        """On so many of the rows, which are the same in every call."""

        def sampled() -> BatchedObjective:
            kept = np.sort(np.random.default_rng(0).choice(self.problem.rows, rows, replace=False))
            problem = self.problem.replace(data=jax.tree.map(lambda column: column[kept], self.problem.data))
            return BatchedObjective(problem, self.context, self._swept)

        return self._bound_alike(self._once(("sample", rows), sampled))

    def _bound_alike(self, other: "BatchedObjective") -> "BatchedObjective":
        other = other.at(self._each, self._device, self._threads)
        other._situation = self._situation
        return other

    def in_float64(self) -> "BatchedObjective":
        """In float32 a long valley cannot be told from a flat one. A loss that insists on float32 is left in it."""

        def widened() -> BatchedObjective | None:
            try:
                return BatchedObjective(self.problem, self.context._replace(dtype=np.dtype(np.float64)), self._swept)
            except InputError:
                return None

        wide = None if self.dtype == np.float64 else self._once("float64", widened)
        return self if wide is None else self._bound_alike(wide)

    def loss(self, points: np.ndarray) -> np.ndarray:
        """The loss at each point, penalty included. Derivatives are those of its smooth part."""
        return self._evaluate(self.values, points)

    def loss_in_place(self, points: jax.Array, count: int, tiles: Tiles) -> jax.Array:
        """The same for points that fill these tiles on a device, of which the first `count` matter."""
        shared = self.numbers, self.data_on(points.device)
        return self.values(([points], dict(self._each), None), shared, count, tiles, points.device)

    def loss_on(self, data: Tree, points: np.ndarray) -> np.ndarray:
        """The same on other data of the same shapes, which needs no new compilation."""
        other = copy.copy(self)
        other.data, other._made = data, {key: x for key, x in self._made.items() if isinstance(x, Batched)}
        return other.loss(points)

    def apply(self, quantity: Callable[..., Tree], *vectors: np.ndarray) -> Tree:
        """`quantity(flat_problem, *vectors)` at each point."""
        return self._evaluate(self._once(quantity, lambda: self._batched(quantity, len(vectors))), *vectors)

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
        return repeated.derivatives(namespace(points).tile(points, size), directions)[1].reshape(size, size, count)

    def measure(self, function: Callable[[Graph, list[jax.Array]], Tree], name: str, points: np.ndarray) -> Tree:
        """At each point, a function of the traced loss and its inputs. No other function may have the same `name`."""
        program = self.values.program
        batched = Batched(
            lambda *arguments: function(program.graph, jax.tree.leaves(arguments)),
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
        room = (_GRID_POINTS if machine.is_cpu(device) else 256 * _GRID_POINTS) // max(columns, len(origin))
        band = max(1, min(rows, room, int(_GRID_NANOSECONDS / (tiles.number * cost.of_tile(tiles.width)))))
        at_once = band if cost.is_elementwise else 1

        def column(offset: jax.Array, shared: Tree) -> jax.Array:
            bases, direction, numbers, data, situation = shared
            return grid.column_of_losses(self._flat(data, numbers, situation).loss, bases, direction, offset, at_once)

        offsets, direction = axes[-1].astype(self.dtype), directions[-1].astype(self.dtype)
        one = self._one_situation()
        example = offsets[0], (np.zeros((band, len(origin)), self.dtype), direction, self.numbers, self.data, one)
        identity = self.identity and ("grid", at_once, self.identity)
        batched = Batched(column, example, self.context, identity=identity, cost=cost)
        values = np.empty((rows, columns), self.dtype)

        def fill(first: int) -> None:
            positions = np.unravel_index(np.minimum(first + np.arange(band), rows - 1), [*map(len, axes[:-1]), 1])
            bases = np.tile(origin, (band, 1)).astype(float)
            for axis, position, along in zip(axes[:-1], positions, directions, strict=False):
                bases += axis[position, None] * along
            shared = bases.astype(self.dtype), direction, self.numbers, self.data_on(device), one
            losses = np.asarray(batched(offsets, shared, columns, tiles, device))
            values[first : first + band] = losses[: rows - first, :columns]

        machine.map_on_threads(fill, range(0, rows, band), 1 if self.context.is_eager else None)
        return values.reshape(*map(len, axes))

    @property
    def values(self) -> Batched:
        """The loss alone. Its `program` identifies it, and its `cost` is that of one evaluation."""
        return self._once("values", lambda: self._batched(_value, 1))

    @property
    def optimum(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a problem that can be solved: the optimum and the Hessian's diagonal, as columns. NaN if there is none."""
        optimum, _, hessian = self.problem.solution
        if optimum is None:
            return (np.full((self.layout.size, 1), np.nan),) * 2
        return self.layout.flatten(optimum.params)[:, None], self.layout.flatten(hessian.diagonal)[:, None]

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

    def _batched(self, quantity: Callable[..., Tree], vectors: int) -> Batched:
        def function(own: Tree, shared: Tree) -> Tree:
            (points, each, situation), (numbers, data) = own, shared
            return quantity(self._flat(data, numbers | each, situation), *points)

        identity = self.identity and (quantity, self.identity)
        return Batched(function, self._example(vectors), self.context, identity=identity)

    def _example(self, vectors: int) -> tuple[Tree, Tree]:
        flat = jax.ShapeDtypeStruct((self.layout.size,), self.dtype)
        own = [flat] * vectors, {name: self.numbers[name] for name in self._swept}, self._one_situation()
        return own, (self.numbers, self.data)

    def _evaluate(self, batched: Batched, *vectors: np.ndarray) -> Tree:
        own = jax.tree.map(lambda x: np.asarray(x, self.dtype), (list(vectors), dict(self._each)))

        def for_each_point(leaf: np.ndarray, traced: np.ndarray) -> np.ndarray:
            return np.broadcast_to(leaf.astype(traced.dtype, copy=False), (*traced.shape, vectors[0].shape[-1]))

        situation = jax.tree.map(for_each_point, self._situation, self._one_situation())
        return batched.map(
            (*own, situation), lambda device: (self.numbers, self.data_on(device)), self._device, self._threads
        )

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            with _making:  # or each thread would trace it
                if key not in self._made:
                    self._made[key] = make()
        return self._made[key]


def _value(problem: FlatProblem, point: jax.Array) -> jax.Array:
    return problem.loss(point)


def _forward_over_reverse(problem: FlatProblem, point: jax.Array, direction: jax.Array) -> Tree:
    return jax.jvp(jax.grad(problem.smooth), (point,), (direction,))


def _reverse_over_reverse(problem: FlatProblem, point: jax.Array, direction: jax.Array) -> Tree:
    gradient, pull_back = jax.vjp(jax.grad(problem.smooth), point)
    return gradient, pull_back(direction)[0]


def _gradient_alone(problem: FlatProblem, point: jax.Array, direction: jax.Array) -> Tree:
    return jax.grad(problem.smooth)(point), jnp.full_like(point, jnp.nan)
