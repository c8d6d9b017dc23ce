"""Finds a network's layers in its traced loss, and reads or replaces their values.

Nothing here looks at the data, so it does not matter how that is arranged, or whether the loss closes over it.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import jax

from jaxgd._compiler import Graph, Interpreter, Op, Var, reached

PRODUCTS = ("dot_general", "conv_general_dilated")
_ACTIVATIONS = ("tanh", "logistic", "max", "erf", "erfc", "expm1", "sin", "select_n")
# Fitted curves and likelihoods are full of these too, so they are activations only on the result of a linear layer.
_OTHER_NONLINEAR = ("exp", "integer_pow", "square", "pow", "abs", "cos", "atan", "cond")


class Units(NamedTuple):
    """An array with a value for each row and unit."""

    var: Var
    row_axes: tuple[int, ...]

    @property
    def rows(self) -> int:
        return math.prod(self.var.shape[axis] for axis in self.row_axes)


class Readout(NamedTuple):
    """A product of weights and a hidden layer."""

    hidden: Units
    output: Units


def readouts(graph: Graph) -> list[Readout]:
    """Those of a loss whose first input is the parameters. A loss that has any is a network's."""
    varying, ops = reached(graph, graph.inputs[:1]), list(graph.walk())
    products = [op for op in ops if op.name in PRODUCTS and varying.issuperset(op.inputs)]
    scaled = {op.outputs[0]: op for op in ops if op.name == "mul" and varying.issuperset(op.inputs)}
    sums = [(scaled[op.inputs[0]], op) for op in ops if op.name == "reduce_sum" and op.inputs[0] in scaled]
    if not products and not sums:
        return []
    hidden = reached(graph, (var for var in _activations(ops, varying) if var in varying and len(var.shape) > 1))
    found = [_readout(op, int(op.inputs[1] in hidden)) for op in products if len(hidden.intersection(op.inputs)) == 1]
    return found + [each for product, total in sums for each in _written_out(product, total, hidden)]


def _activations(ops: Sequence[Op], varying: set[Var]) -> Iterator[Var]:
    # The results of linear layers, and then what is made from them entry by entry.
    units = {op.outputs[0] for op in ops if op.name in PRODUCTS and op.outputs[0] in varying}
    for op in ops:
        read = [var for var in op.inputs if var in units and op.outputs and var.shape == op.outputs[0].shape]
        is_residual = op.name == "sub" and not varying.issuperset(op.inputs) and len({x.shape for x in op.inputs}) == 1
        if read and not is_residual:
            units.add(op.outputs[0])
        is_gate = op.name == "mul" and len(read) == 2
        if op.name in _ACTIVATIONS or is_gate or (read and op.name in _OTHER_NONLINEAR):
            yield op.outputs[0]


def _written_out(product: Op, total: Op, hidden: Collection[Var]) -> Iterator[Readout]:
    """As `(units * weights).sum(-1)`, where the rows are the axes along which the weights are the same."""
    weights, units = sorted(product.inputs, key=lambda var: var in hidden)
    if units not in hidden or weights in hidden or len(weights.shape) != len(units.shape):
        return
    kept = [axis for axis in range(len(units.shape)) if axis not in total.params["axes"]]
    if rows := tuple(axis for axis in kept if weights.shape[axis] < units.shape[axis]):
        yield Readout(Units(units, rows), Units(total.outputs[0], tuple(map(kept.index, rows))))


def _readout(product: Op, side: int) -> Readout:
    """`side` is the position of the hidden layer among the operands."""
    hidden, output, numbers = product.inputs[side], product.outputs[0], product.params["dimension_numbers"]
    if product.name == "conv_general_dilated":  # each position counts as a row
        (batch, _, *space), (out_batch, _, *out_space) = numbers.lhs_spec, numbers.out_spec
        return Readout(Units(hidden, (batch, *space)), Units(output, (out_batch, *out_space)))
    summed, batch = (axes[side] for axes in numbers)
    rows = tuple(axis for axis in range(len(hidden.shape)) if axis not in (*summed, *batch))
    first = len(batch) if side == 0 else len(output.shape) - len(rows)
    return Readout(Units(hidden, rows), Units(output, tuple(range(first, first + len(rows)))))


def outputs(graph: Graph, found: Sequence[Readout]) -> list[Units]:
    """The network's predictions: the results of those readouts that feed no other."""
    hidden = {each.hidden.var for each in found}
    return [each.output for each in found if hidden.isdisjoint(reached(graph, [each.output.var]))]


def read(graph: Graph, inputs: Sequence[jax.Array], wanted: Collection[Var]) -> dict[Var, jax.Array]:
    """The values of variables. One in a scan gains a first axis for the turns, and one in a while loop is left out."""
    graph, outer = _lifted(graph, wanted, is_input=False)
    values = dict(zip(graph.inputs, inputs, strict=True))
    Interpreter().execute(graph, values)
    return {var: values[outer[var]] for var in wanted if var in outer}


def loss_with(graph: Graph, inputs: Sequence[jax.Array], given: dict[Var, jax.Array]) -> jax.Array:
    """The loss with other values, shaped as `read` gives them, for the results of some products."""
    graph, outer = _lifted(graph, given, is_input=True)
    return Interpreter().run(graph, inputs, {outer[var]: value for var, value in given.items()})[0]


def _lifted(graph: Graph, wanted: Collection[Var], is_input: bool) -> tuple[Graph, dict[Var, Var]]:
    """The graph with its scans stacking, or else scanning, the wanted variables; and what stands for each outside."""
    ops, outer = [], {var: var for var in graph.inputs if var in wanted and not is_input}
    for op in graph.ops:
        own = {var: var for var in op.outputs if var in wanted}
        outer |= own
        if op.body is not None and op.condition is None:
            body, inner = _lifted(op.body, wanted, is_input)
            stacked = {var: Var(None) for var in inner}
            outer |= stacked
            if is_input:
                body = body._replace(inputs=(*body.inputs, *inner.values()))
                op = op._replace(body=body, inputs=(*op.inputs, *stacked.values()))
            else:
                body = body._replace(outputs=(*body.outputs, *inner.values()))
                op = op._replace(body=body, outputs=(*op.outputs, *stacked.values()))
        if not (own and is_input):
            ops.append(op)
    return graph._replace(ops=ops), outer
