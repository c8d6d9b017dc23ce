"""A problem's loss and its derivatives at many points at once."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Batched, Block, Context, Snapshot, Tiles, trace
from jaxgd.arrays import as_numbers, data_as_keys, frozen, is_frozen, keys_as_data
from jaxgd.core import grid
from jaxgd.core.constraints import Constraints
from jaxgd.core.keywords import step_key
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, call_user_code
from jaxgd.machine import map_on_threads
from jaxgd.names import Tree, join, named_leaves

Variant = TypeVar("Variant", bound="BatchedObjective")
_GRID_POINTS, _GRID_NANOSECONDS = 2**17, 1e8  # in one call
_CONSTRAINT_NUMBERS = {"l1": "l1", "lower": "bounds.lower", "upper": "bounds.upper"}  # by field
_WORTH_PLACING = 1000  # numbers; handing fewer over with each call is quicker


class Situation(NamedTuple):
    """Where in which run a loss is reported, for one that asks for `key`, `step` or `model_state`."""

    seed: Any
    step: Any
    model_state: Tree  # with its keys as data


class FlatProblem(NamedTuple):
    """Pure functions of the flat parameters."""

    smooth: Callable[[jax.Array], jax.Array]
    constraints: Constraints

    def loss(self, flat: jax.Array) -> jax.Array:
        return self.smooth(flat) if self.constraints.l1 is None else self.smooth(flat) + self.penalty(flat)

    def penalty(self, flat: jax.Array) -> Any:
        return self.constraints.penalty(self.constraints.layout.unflatten(flat))

    def prox(self, flat: jax.Array, step_sizes: jax.Array | None) -> jax.Array:
        layout = self.constraints.layout
        sizes = None if step_sizes is None else layout.unflatten(step_sizes)
        return layout.flatten(self.constraints.prox(layout.unflatten(flat), sizes), jnp)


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
    state, bounds = jax.tree.map(copy.copy, (problem.model_state, problem.bounds))
    return problem.replace(
        loss=loss, init=init, data=data, numbers={**problem.numbers}, model_state=state, bounds=bounds
    )


def _frozen_state(state: Tree) -> Tree:
    packed = keys_as_data(state)
    for name, leaf in named_leaves(packed).items():
        if np.asarray(leaf).dtype.kind not in "fiub":
            raise InputError(f"{join('model_state', name)} must be an array of real numbers, not {leaf!r:.60}")
    return jax.tree.map(lambda leaf: frozen(np.asarray(leaf)), packed)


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
        self.problem, self.context, self._swept = snapshot(problem), context or Context.current(), swept
        self.layout, self.dtype = self.problem.layout, self.context.dtype
        is_whole = keeps_rows or self.context.backend == "reference"
        self._evaluated = self.problem if is_whole else self.problem.compressed
        self.data = jax.tree.map(self._in_precision, self._evaluated.data)
        self.model_state = jax.tree.map(self._in_precision, _frozen_state(self.problem.model_state))
        self._each: Mapping[str, np.ndarray] = {}
        self._situation: Situation | None = None  # the last axis of each array is the point, or has length 1
        if {"key", "step", "model_state"}.intersection(self.problem.asks):
            state = jax.tree.map(lambda leaf: leaf[..., None], self.model_state)
            self._situation = Situation(np.zeros(1, np.uint32), np.zeros(1, np.int32), state)
        self._device: jax.Device | None = None
        self._threads: int | None = None
        self._made: dict[Hashable, Any] = {}  # shared with the copies that `at` makes

        # Numbers are arguments, so that a new value needs no new compilation.
        floats = {name: self.dtype.type(x) for name, x in self.problem.numbers.items() if isinstance(x, float)}
        always = dict.fromkeys(swept, self.dtype.type(0)) | self._constraint_numbers()
        self.numbers = floats | always
        try:
            self.identity = self.identity_on(None)
        except InputError:  # perhaps the loss branches on one of its numbers
            if floats.keys() <= set(swept):
                raise
            self.numbers = always
            self.identity = self.identity_on(None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}, "identity": None}

    def __copy__(self) -> Self:
        return self.as_a(type(self))

    def as_a(self, variant: type[Variant]) -> Variant:
        """A copy of another class, which shares the data and what has been compiled."""
        copied = object.__new__(variant)
        vars(copied).update(vars(self))
        return copied

    @property
    def swept(self) -> tuple[str, ...]:
        """What makes the loss differ from point to point: some of its numbers, or its situation."""
        is_shared = all(leaf.shape[-1] == 1 for leaf in jax.tree.leaves(self._situation))
        return self._swept if is_shared else (*self._swept, "situation")

    def _constraint_numbers(self) -> dict[str, Any]:
        if not self.problem.is_constrained:
            return {}
        constraints = self.problem.constraints._asdict()
        named = {name: constraints[field] for field, name in _CONSTRAINT_NUMBERS.items()}
        return {name: self.dtype.type(value) for name, value in named.items() if value is not None}

    def _in_precision(self, leaf: np.ndarray) -> np.ndarray:
        return frozen(leaf, self.dtype) if leaf.dtype.kind == "f" and leaf.dtype != self.dtype else leaf

    def identity_on(self, rows: int | None, is_trained: bool = False) -> Hashable | None:
        """What decides the loss and its derivatives on so many rows, or on all. None if a trace cannot show it.

        With `is_trained` that covers the loss of a step too, which may differ from the one that is reported.
        """
        loss, constraints = self._evaluated.loss, self.problem.constraints
        fixed = {name: value for name, value in self.problem.numbers.items() if name not in self.numbers}
        if not isinstance(loss, Snapshot) and constraints.project is None:
            return loss, self.layout, repr(fixed)
        params = self.layout.shapes_as(self.dtype)
        data = self.data if rows is None else jax.tree.map(lambda column: column[:rows], self.data)

        def all_of_it(params: Tree, data: Tree, numbers: Mapping[str, jax.Array], situation: Situation) -> Tree:
            found = [
                self.loss_of(params, data, numbers, situation),
                self.constraints_with(numbers).prox(params, params),
            ]
            if self.problem.asks and is_trained:
                seed, step, model_state = situation or (0, 0, None)
                found.append(self.step_loss(params, data, step_key(seed, step), step, model_state, numbers))
            return found

        if self.problem.asks or self.problem.is_constrained:
            example = params, data, self.numbers, self._one_situation()
            program = trace(all_of_it, example, self.context, is_differentiable=True)
        else:
            program = loss.program((params,) if data is None else (params, data), self.numbers, fixed, self.context)
        return (program.digest, self.layout) if program.is_transparent and not program.has_derivative_rules else None

    def step_loss(
        self,
        params: Tree,
        data: Tree,
        key: jax.Array | None,
        step: Any,
        model_state: Tree,
        numbers: Mapping[str, jax.Array],
        training: bool = True,
    ) -> tuple[jax.Array, Tree]:
        """The pure loss in the core's form, for tracing. The arguments stand for the attributes of those names."""
        own = {name: x for name, x in numbers.items() if name in self.problem.numbers}
        arguments = params, data, key, step, data_as_keys(model_state)
        value, model_state = self._evaluated.evaluate(*arguments, training=training, numbers=own)
        return jnp.asarray(value, self.dtype), keys_as_data(model_state)

    def loss_of(
        self,
        params: Tree,
        data: Tree,
        numbers: Mapping[str, jax.Array],
        situation: Situation | None = None,
    ) -> jax.Array:
        """The smooth part of the loss as it is reported, for tracing; by default in the first point's situation."""
        seed, step, model_state = situation or self._one_situation() or (0, 0, None)
        key = step_key(seed, step) if "key" in self.problem.asks else None
        return self.step_loss(params, data, key, jnp.asarray(step, int), model_state, numbers, training=False)[0]

    def constraints_with(self, numbers: Mapping[str, jax.Array]) -> Constraints:
        constraints = self.problem.constraints
        given = {field: name for field, name in _CONSTRAINT_NUMBERS.items() if getattr(constraints, field) is not None}
        return constraints._replace(**{field: numbers[name] for field, name in given.items()})  # type: ignore[arg-type]

    def _one_situation(self) -> Situation | None:
        return jax.tree.map(lambda x: self._in_precision(x[..., 0]), self._situation)

    def data_on(self, device: jax.Device) -> Tree:
        if device.platform == "cpu" and sum(leaf.size for leaf in jax.tree.leaves(self.data)) < _WORTH_PLACING:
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

    def in_float64(self) -> "BatchedObjective":
        """In float32 a long valley cannot be told from a flat one. A loss that insists on float32 is left in it."""

        def widened() -> BatchedObjective | None:
            try:
                return BatchedObjective(self.problem, self.context._replace(dtype=np.dtype(np.float64)), self._swept)
            except InputError:
                return None

        wide = None if self.dtype == np.float64 else self._once("float64", widened)
        if wide is None:
            return self
        wide = wide.at(self._each, self._device, self._threads)
        wide._situation = self._situation
        return wide

    def loss(self, points: np.ndarray) -> np.ndarray:
        """The loss at each point, penalty included. Derivatives are those of its smooth part."""
        return self._evaluate(self.values, points)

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

    def _flat(self, data: Tree, numbers: Mapping[str, jax.Array], situation: Situation | None) -> FlatProblem:
        def smooth(flat: jax.Array) -> jax.Array:
            return self.loss_of(self.layout.unflatten(flat), data, numbers, situation)

        return FlatProblem(smooth, self.constraints_with(numbers))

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
        situation, count = self._situation, vectors[0].shape[-1]
        if situation is not None:
            situation = jax.tree.map(
                lambda x: np.broadcast_to(self._in_precision(x), (*x.shape[:-1], count)), situation
            )
        return batched.map(
            (*own, situation), lambda device: (self.numbers, self.data_on(device)), self._device, self._threads
        )

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        return self._made[key] if key in self._made else self._made.setdefault(key, make())


def _value(problem: FlatProblem, point: jax.Array) -> jax.Array:
    return problem.loss(point)


def _forward_over_reverse(problem: FlatProblem, point: jax.Array, direction: jax.Array) -> Tree:
    return jax.jvp(jax.grad(problem.smooth), (point,), (direction,))


def _reverse_over_reverse(problem: FlatProblem, point: jax.Array, direction: jax.Array) -> Tree:
    gradient, pull_back = jax.vjp(jax.grad(problem.smooth), point)
    return gradient, pull_back(direction)[0]


def _gradient_alone(problem: FlatProblem, point: jax.Array, direction: jax.Array) -> Tree:
    return jax.grad(problem.smooth)(point), jnp.full_like(point, jnp.nan)
