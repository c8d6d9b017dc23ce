"""A traced function as a list of operations: a jaxpr with its calls inlined and its loops laid open."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from jaxgd.names import Tree

DIVISIONS = {"div", "sqrt", "rsqrt", "rem"}
TRANSCENDENTAL = {"exp", "exp2", "log", "log1p", "expm1", "tanh", "logistic", "sin", "cos", "tan", "pow", "erf", "atan"}
# A last bit of an operand can change their result by a whole unit.
DISCONTINUOUS = {"eq", "ne", "lt", "le", "gt", "ge", "floor", "ceil", "round", "sign", "rem"}
ELEMENTWISE = DIVISIONS | TRANSCENDENTAL | DISCONTINUOUS
ELEMENTWISE |= {"add", "add_any", "sub", "mul", "neg", "abs", "max", "min", "square", "integer_pow", "select_n"}
ELEMENTWISE |= {"and", "or", "not", "is_finite", "convert_element_type", "copy", "stop_gradient"}
# These only move values about.
REARRANGING = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "pad", "rev"}
REARRANGING |= {"concatenate", "split", "stack", "unstack"}
# A sum of this many terms or fewer is written out, so that it fuses with its neighbours.
SHORT_SUM = 4
LONGEST_WRITTEN_OUT = 64  # terms, in a product of two arrays that both differ between runs


@dataclass(eq=False, slots=True)
class Var:
    """One value of one run."""

    aval: Any
    constant: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.aval, "shape", ())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return getattr(self.aval, "dtype", None)


Values = dict[Var, Any]


class Graph(NamedTuple):
    """Operations in order. Those in a loop may also read any variable from outside it."""

    inputs: tuple[Var, ...]
    ops: list["Op"]
    outputs: tuple[Var, ...]

    def walk(self) -> Iterator["Op"]:
        """Every operation, those in loops too."""
        for op in self.ops:
            yield op
            for graph in op.graphs:
                yield from graph.walk()


class Op(NamedTuple):
    """A primitive, or a loop.

    A loop's inputs are its `params["carried"]` first values, then what it scans. Its body maps those to the next
    carried values, then what it stacks. A `while` loop has a condition on the body's inputs.
    """

    primitive: core.Primitive
    params: dict[str, Any]
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    has_effects: bool = False
    body: Graph | None = None
    condition: Graph | None = None

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def graphs(self) -> list[Graph]:
        return [graph for graph in (self.body, self.condition) if graph is not None]

    def reads(self) -> Iterator[Var]:
        """Its inputs and, for a loop, every variable used inside."""
        yield from self.inputs
        for graph in self.graphs:
            yield from graph.outputs
            for op in graph.ops:
                yield from op.reads()

    def bind(self, *operands: Any) -> Any:
        return self.primitive.bind(*operands, **self.primitive.get_bind_params(self.params))

    @property
    def fuses(self) -> bool:
        """Whether XLA can put it in one loop with its neighbours."""
        return 0 < self.summed_terms <= SHORT_SUM or self.name in ELEMENTWISE | REARRANGING | {"iota"}

    @property
    def summed_terms(self) -> int:
        """How many terms each result of a sum or matrix product adds up; 0 for any other operation."""
        if self.name not in ("reduce_sum", "dot_general"):
            return 0
        axes = self.params["axes"] if self.name == "reduce_sum" else self.params["dimension_numbers"][0][0]
        return math.prod(self.inputs[0].shape[axis] for axis in axes)


def reached(graph: Graph, sources: Iterable[Var]) -> set[Var]:
    """The sources, the results of effects, and every variable that depends on them."""
    found = set(sources)

    def visit(ops: Sequence[Op]) -> None:
        for op in ops:
            if op.body is not None:
                visit_loop(op, op.body)
            elif op.has_effects or not found.isdisjoint(op.inputs):
                found.update(op.outputs)

    def visit_loop(op: Op, body: Graph) -> None:
        carried = op.params["carried"]
        found.update(inner for inner, outer in zip(body.inputs, op.inputs, strict=True) if outer in found)
        size = -1
        while size != len(found):
            size = len(found)
            for part in op.graphs:
                visit(part.ops)
            ends_apart = op.condition is not None and op.condition.outputs[0] in found
            pairs = zip(body.inputs[:carried], body.outputs, strict=False)
            found.update(before for before, after in pairs if after in found or ends_apart)
        results = zip(op.outputs, (*body.inputs[:carried], *body.outputs[carried:]), strict=True)
        found.update(outer for outer, inner in results if inner in found)

    visit(graph.ops)
    return found


def pruned(graph: Graph) -> Graph:
    """Without the operations that no output or effect needs."""
    needed, kept = set(graph.outputs), []
    for op in reversed(graph.ops):
        if op.has_effects or not needed.isdisjoint(op.outputs):
            needed.update(op.reads())
            kept.append(op)
    return graph._replace(ops=kept[::-1])


class Interpreter:
    def run(self, graph: Graph, args: Sequence[Any], outer: Values) -> list[Any]:
        """The graph's outputs. `outer` has the values of the variables around it."""
        values = outer | dict(zip(graph.inputs, args, strict=True))
        self.execute(graph, values)
        return [values.get(var, var.constant) for var in graph.outputs]

    def execute(self, graph: Graph, values: Values) -> None:
        """Adds the results of the graph's operations to `values`."""
        for op in graph.ops:
            operands = [values.get(var, var.constant) for var in op.inputs]
            results = self.apply(op, operands) if op.body is None else self.loop(op, op.body, operands, values)
            values.update(zip(op.outputs, results, strict=True))

    def apply(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        """The results of one primitive."""
        if op.name in ("custom_jvp_call", "custom_vjp_call"):  # the user's rule expects JAX's arrays, not NumPy's
            operands = list(map(jnp.asarray, operands))
        results = op.bind(*operands)
        return results if op.primitive.multiple_results else [results]

    def carry(self, var: Var, value: Any) -> Any:
        """The value in the one form that it must keep from one turn of a loop to the next."""
        return value

    def array(self, var: Var, value: Any) -> jax.Array:
        """The value as one array."""
        return value

    def loop(self, op: Op, body: Graph, operands: list[Any], outer: Values) -> list[Any]:
        count = op.params["carried"]

        def turn(carried: list[Any], scanned: Sequence[jax.Array] = ()) -> tuple[list[Any], list[jax.Array]]:
            results = self.run(body, [*carried, *scanned], outer)
            stacked = map(self.array, body.outputs[count:], results[count:])
            return list(map(self.carry, body.inputs[:count], results)), list(stacked)

        first = list(map(self.carry, body.inputs[:count], operands))
        if (condition := op.condition) is None:
            scanned = list(map(self.array, op.inputs[count:], operands[count:]))
            last, stacked = lax.scan(turn, first, scanned, **op.params["options"])
            return [*last, *stacked]

        def goes_on(carried: list[Any]) -> jax.Array:
            return self.array(condition.outputs[0], self.run(condition, carried, outer)[0])

        return lax.while_loop(goes_on, lambda carried: turn(carried)[0], first)


@dataclass(frozen=True, eq=False)
class Program:
    """What `trace` gives. It holds its own copy of every constant."""

    graph: Graph
    result: Tree  # the outputs' shapes, in the structure that the function returned
    digest: str  # equal for two programs that compute the same, in any process
    # False if it holds something that cannot be looked into, such as a callback. Equal digests then prove nothing.
    is_transparent: bool
    primitives: set[str]  # at any depth
    _varying: dict[tuple[bool, ...], list[bool]] = field(default_factory=dict)

    def __call__(self, *args: Tree) -> Tree:
        """The traced function's result, with no rewrite."""
        return self.unflatten(Interpreter().run(self.graph, jax.tree.leaves(args), {}))

    def unflatten(self, outputs: Iterable[Any]) -> Tree:
        return jax.tree.unflatten(jax.tree.structure(self.result), outputs)

    @property
    def has_derivative_rules(self) -> bool:
        """Whether its derivatives may run more of the user's Python, which the digest does not cover."""
        return any(name.startswith(("custom_jvp", "custom_vjp")) for name in self.primitives)

    def varying_outputs(self, flags: Sequence[bool]) -> list[bool]:
        """Whether each output differs from run to run, given whether each input does."""
        if (key := tuple(flags)) not in self._varying:
            varying = reached(self.graph, compress(self.graph.inputs, flags))
            self._varying[key] = [var in varying for var in self.graph.outputs]
        return self._varying[key]
