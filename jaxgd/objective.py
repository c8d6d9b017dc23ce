"""A problem's loss and its derivatives at many points at once."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgd.buffers import aligned
from jaxgd.errors import InputError, call_user_code
from jaxgd.execution import chunking, compiling, lanes, sizing, tiles, xla
from jaxgd.execution.program import Program
from jaxgd.execution.threads import map_on_threads
from jaxgd.names import Tree, as_numbers, join, named_leaves
from jaxgd.problems import Problem

Numbers = Mapping[str, np.ndarray]
# Numbers in one call. Each call clears room for as many results, so the larger serves only jobs that fill it.
_FEW_NUMBERS, _MANY_NUMBERS = 2**16, 2**19
_CHUNK_NANOSECONDS = 1e8
_NEGLIGIBLE_NANOSECONDS = 3e4
_WORTH_THREADS = 2e6
_POINTS_TO_A_LAUNCH = 1000


class BatchedObjective:
    """A problem that has been checked and identified. Points are flat, with shape (parameters, points).

    `swept` names the problem's numbers that differ from point to point. A user's loss is traced afresh for each
    BatchedObjective, so make a new one whenever their code may have changed.
    """

    def __init__(
        self, problem: Problem, dtype: Any = np.float64, swept: tuple[str, ...] = (), what: str = "the loss"
    ) -> None:
        self.problem, self.dtype, self.swept, self._what = problem, np.dtype(dtype), swept, what
        self.layout = problem.layout
        # Numbers are arguments, so that a new value needs no new compilation.
        floats = {name: value for name, value in problem.numbers.items() if isinstance(value, float)}
        self.numbers = {name: self.dtype.type(value) for name, value in floats.items() if name not in swept}
        self._on_device: dict[Any, Tree] = {}
        with compiling.precision(self.dtype):
            if _is_built_in(problem.loss) and floats == problem.numbers:
                key = (problem.loss, self.layout, self.dtype, compiling.signature(problem.data), *self.numbers, swept)
                self.digest = compiling.remembered(key, self._identify)
                return
            try:
                self.digest = self._identify()
            except InputError:  # perhaps the loss branches on one of its numbers
                self.numbers = {}
                self.digest = self._identify()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "data"} | {"_on_device": {}}

    @cached_property
    def data(self) -> Tree:
        def array(name: str, leaf: Any) -> np.ndarray:
            leaf = np.asarray(leaf)
            if leaf.dtype.kind not in "biu" and self.problem.kind == "custom":
                as_numbers(leaf, join("data", name))
            # A new object, which shares no cached conversion with the user's own traces.
            return leaf.view() if leaf.dtype.kind in "biu" else leaf.astype(self.dtype, copy=False).view()

        leaves = [array(name, leaf) for name, leaf in named_leaves(self.problem.data).items()]
        return jax.tree.unflatten(jax.tree.structure(self.problem.data), leaves)

    def data_on(self, device: Any) -> Tree:
        if sum(leaf.size for leaf in jax.tree.leaves(self.data)) < 1000 and device.platform == "cpu":
            return self.data  # handing over a few numbers with each call is quicker than placing them
        if device not in self._on_device:
            self._on_device[device] = jax.device_put(jax.tree.map(aligned, self.data), device)
        return self._on_device[device]

    def bound(self, data: Tree, numbers: Mapping[str, Any]) -> Problem:
        """The problem with traced data and numbers."""
        return replace(self.problem, data=data, numbers={**self.problem.numbers, **numbers})

    def _program(self, quantity: Callable[..., Tree], vectors: int) -> Program:
        def function(points: list[jax.Array], each: Numbers, shared: Numbers, data: Tree) -> Tree:
            problem = self.bound(data, {**each, **shared})
            return quantity(lambda flat: self._checked(problem(self.layout.unflatten(flat))), *points)

        scalar, flat = self.dtype.type(0), jax.ShapeDtypeStruct((self.layout.size,), self.dtype)
        example = compiling.shapes(([flat] * vectors, dict.fromkeys(self.swept, scalar), self.numbers, self.data))
        return call_user_code(f"{self._what} failed", lambda: Program(function, *example))

    def _checked(self, value: Any) -> jax.Array:
        if not jax.tree_util.all_leaves([value]) or value is None or jnp.shape(value) != ():
            got = (
                f"an array of shape {value.shape}; sum or average it"
                if hasattr(value, "shape")
                else type(value).__name__
            )
            raise InputError(f"{self._what} must return one number (a scalar), but returned {got}")
        return jnp.asarray(value, self.dtype)

    def _identify(self) -> str:
        program = self._program(_value, 1)
        if program.hides_derivatives and self._what == "the loss":
            program = self._program(_value_and_gradient, 1)
        return program.digest()

    def digest_on(self, rows: int) -> str:
        """Two losses that agree on the whole data may differ on part of it, as `sum / 40` and `mean` do."""
        part = self.bound(jax.tree.map(lambda leaf: leaf[:rows], self.data), {})
        return BatchedObjective(part, self.dtype, self.swept).digest

    def loss(self, points: np.ndarray, numbers: Numbers | None = None, **where: Any) -> np.ndarray:
        return self._evaluate(_value, [points], numbers or {}, **where)[0]

    def derivatives(
        self, points: np.ndarray, directions: np.ndarray, numbers: Numbers | None = None, **where: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient at each point, and the Hessian there times that point's direction."""
        gradient, product = self._evaluate(_gradient_and_product, [points, directions], numbers or {}, **where)
        return gradient, product

    def hessians(self, points: np.ndarray, numbers: Numbers | None = None, **where: Any) -> np.ndarray:
        """Dense Hessians, of shape (parameters, parameters, points)."""
        size, count = points.shape
        directions = np.repeat(np.eye(size, dtype=self.dtype), count, axis=1)
        numbers = {name: np.tile(values, size) for name, values in (numbers or {}).items()}
        return self.derivatives(np.tile(points, size), directions, numbers, **where)[1].reshape(size, size, count)

    def traced(self, quantity: Callable[..., Tree] | None = None, vectors: int = 1) -> tuple[Program, sizing.Cost]:
        """The program for one point (by default its loss), and what it costs."""

        def trace() -> tuple[Program, sizing.Cost]:
            program = self._program(quantity or _value, vectors)
            return program, sizing.cost(program, [n < vectors + len(self.swept) for n in range(len(program.inputs))])

        with compiling.precision(self.dtype):
            return compiling.remembered((self.key, quantity or _value), trace)

    def pin(self) -> None:
        """Trace a user's loss now. Traced later, after a global had changed, it would be kept under the wrong key."""
        if not _is_built_in(self.problem.loss):
            with suppress(InputError):
                self.traced()
                self.traced(_gradient_and_product, 2)

    @cached_property
    def key(self) -> Any:
        # The order of the arguments is not in the digest.
        return self.digest, self.swept, tuple(self.numbers), jax.tree.structure(self.data)

    def _evaluate(
        self,
        quantity: Callable[..., Tree],
        vectors: list[np.ndarray],
        numbers: Numbers,
        device: Any = None,
        threads: int | None = None,
    ) -> list[np.ndarray]:
        (program, cost), count = self.traced(quantity, len(vectors)), vectors[0].shape[-1]
        # The points have to travel, so a card pays only where each is a good deal of work.
        suits = sizing.devices_for(cost.of_tile(min(count, _POINTS_TO_A_LAUNCH)))
        device = device if device in suits else suits[0]
        width = sizing.tile_width(cost, device)
        if cost.of_tile(width) > _NEGLIGIBLE_NANOSECONDS:
            # Each width is another compilation, so there are few unless idle lanes would cost more than that.
            ratio = 2 if cost.of_tile(width) > _CHUNK_NANOSECONDS / 10 else 8
            width = min(width, ratio ** math.ceil(math.log(max(count, 1), ratio)))
        room = _MANY_NUMBERS if 2 * count * self.layout.size > _MANY_NUMBERS else _FEW_NUMBERS
        most = max(1, min(room // (width * self.layout.size), int(_CHUNK_NANOSECONDS / cost.of_tile(width))))
        at_once = width * most
        results = [np.empty((*shape.shape, count), self.dtype) for shape in program.result]

        def fill(first: int) -> None:
            used = min(at_once, count - first)
            span = slice(first, first + used)
            given = vectors, dict(numbers)
            inputs = jax.tree.map(lambda x: tiles.padded(x[..., span], width, most, self.dtype), given)
            with compiling.precision(self.dtype):
                arguments = (*inputs, self.numbers, self.data_on(device), np.int32(-(-used // width)))
                key, build = (self.key, quantity, width, at_once, device), partial(_on_tiles, width, device)
                compiled = compiling.remembered(
                    key,
                    lambda: compiling.executable_of(
                        [program], build, device, *arguments, options=xla.options(cost, width)
                    ),
                )
                for result, part in zip(results, compiled(*arguments), strict=True):
                    result[..., span] = np.asarray(part)[..., :used]

        is_light = count * cost.of_tile(width) / width < _WORTH_THREADS
        map_on_threads(fill, range(0, count, at_once), 1 if is_light else threads)
        return results


def _is_built_in(loss: Callable[..., Any]) -> bool:
    # `__module__` would not do: a user's wrapper copies it, and a Problem used as a loss has it.
    return isinstance(loss, FunctionType) and loss.__globals__.get("__name__", "").startswith("jaxgd.problems.")


def _value(loss: Callable[..., Any], point: jax.Array) -> list[jax.Array]:
    return [loss(point)]


def _value_and_gradient(loss: Callable[..., Any], point: jax.Array) -> Tree:
    return jax.value_and_grad(loss)(point)


def _gradient_and_product(loss: Callable[..., Any], point: jax.Array, direction: jax.Array) -> list[jax.Array]:
    return list(jax.jvp(jax.grad(loss), (point,), (direction,)))


def _on_tiles(width: int, device: Any, program: Program) -> Callable[..., Tree]:
    def evaluate(vectors: Tree, each: Numbers, shared: Numbers, data: Tree, used: jax.Array) -> Tree:
        own = [number < len(vectors) + len(each) for number in range(len(program.inputs))]
        on_cpu = device.platform == "cpu"
        run = chunking.runner(program, own, width, on_cpu) or partial(lanes.run, program, on_cpu=on_cpu)

        def fill(tile: jax.Array, results: list[jax.Array]) -> list[jax.Array]:
            inputs = jax.tree.map(lambda x: tiles.take(x, tile, width), (vectors, each))
            values = lanes.for_each_run(run(*inputs, shared, data), program.result, width)
            return [tiles.put(*pair, tile) for pair in zip(results, values, strict=True)]

        blank = [jnp.zeros((*x.shape, vectors[0].shape[-1]), x.dtype) for x in program.result]
        return lax.fori_loop(0, used, fill, blank)

    return evaluate
