"""What the operations inside a loss show: a slip in broadcasting, dead or saturated units, and where a NaN arises.

They are read from the traced program, so a user's own network is treated like the built-in one.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Graph, Op, Var, reached
from jaxgd.objective import BatchedObjective
from jaxgd.status import layers

_SQUASHING = {"tanh": "tanh", "logistic": "sigmoid"}
_GATES = {"tanh": "GELU", "erf": "GELU", "erfc": "GELU", "logistic": "SiLU"}  # of activations x·gate(x)
_SATURATED = 0.02  # of an activation's greatest slope
_NEARLY_ZERO = 1e-3


class Layer(NamedTuple):
    activation: str
    number: int | None  # counted from 1; None for the output
    units: int
    # At each point: the share of outputs that are saturated or, of ReLU and its like, of units that are 0 on every row.
    idle: np.ndarray

    @property
    def saturates(self) -> bool:
        return self.activation in _SQUASHING.values()


class NotFinite(NamedTuple):
    """The first operation that makes an infinity or a NaN."""

    operation: str
    operand: float  # the last one, where that happens
    is_probability: bool  # whether the operand comes from a sigmoid or a softmax


class TracedLoss:
    def __init__(self, objective: BatchedObjective) -> None:
        self.objective, self.graph = objective, objective.values.program.graph
        self.varying = reached(self.graph, self.graph.inputs[:1])  # whatever depends on the parameters
        self.makers = {var: op for op in self.graph.walk() for var in op.outputs}
        self.rows = {leaf.shape[0] for leaf in jax.tree.leaves(objective.data) if leaf.shape}
        self.readouts = layers.readouts(self.graph)

    @cached_property
    def broadcast_rows(self) -> int | None:
        """n, if n predictions meet n targets to give n × n values."""
        constants = [var for op in self.graph.ops for var in op.inputs if var.constant is not None and var.size > 1]
        from_data = reached(self.graph, [*constants, *(var for var in self.graph.inputs[1:] if var.shape)])
        for op in self.graph.ops:
            rows = max(op.outputs[0].shape, default=0) if op.name in ("add", "sub", "mul") else 0
            if rows < 3 or op.outputs[0].shape.count(rows) != 2 or (self.rows and rows not in self.rows):
                continue
            is_outer = all(var.size == rows and var in from_data for var in op.inputs)
            if is_outer and len(self.varying.intersection(op.inputs)) == 1:
                return rows
        return None

    def layers(self, points: np.ndarray) -> list[Layer]:
        """Each activation of a linear layer, at the points in the columns. Of a scan's turns, the worst counts."""
        names = {op.outputs[0]: name for op in self.graph.walk() if (name := self._activation(op))}

        def idle_shares(graph: Graph, inputs: Sequence[jax.Array]) -> list[jax.Array]:
            values = layers.read(graph, inputs, names)
            return [
                _idle_share(values[var].reshape(-1, *var.shape), name, self._row_axis(var))
                if var in values
                else jnp.zeros(())
                for var, name in names.items()
            ]

        shares = self.objective.measure(idle_shares, "activations", points) if names else []
        hidden, found = {each.hidden.var for each in self.readouts}, []
        for number, ((var, name), idle) in enumerate(zip(names.items(), shares, strict=True), 1):
            is_output = hidden.isdisjoint(reached(self.graph, [var]))
            found.append(Layer(name, None if is_output else number, var.size // var.shape[self._row_axis(var)], idle))
        return found

    def _row_axis(self, var: Var) -> int:
        """Counted from the last."""
        axes = [each.hidden.row_axes[0] for each in self.readouts if each.hidden.var is var and each.hidden.row_axes]
        axes += [axis for axis, size in enumerate(var.shape) if size in self.rows]
        return next(iter(axes), 0) - len(var.shape)

    @cached_property
    def _readers(self) -> Counter[Var]:
        return Counter(var for op in self.graph.walk() for var in op.inputs)

    def _is_linear(self, var: Var) -> bool:
        maker = self.makers.get(var)
        return maker is not None and maker.name in ("add", *layers.PRODUCTS) and var in self.varying and bool(var.shape)

    def _is_zero(self, var: Var) -> bool:
        if (maker := self.makers.get(var)) and maker.name in ("broadcast_in_dim", "convert_element_type"):
            return self._is_zero(maker.inputs[0])
        return var.constant is not None and not np.any(var.constant)

    def _activation(self, op: Op) -> str | None:
        """The name of the activation whose last operation this is."""
        operands = op.inputs[1:] if op.name == "select_n" else op.inputs
        if op.name in (*_SQUASHING, "max", "select_n"):
            # Softplus and GELU hold the same operations, but read their input more often or through a polynomial.
            first, *others = sorted(operands, key=lambda var: var not in self.varying)
            is_plain = self._readers[first] == (2 if op.name == "select_n" else 1) and all(map(self._is_zero, others))
            return _SQUASHING.get(op.name, "ReLU") if is_plain and self._is_linear(first) else None
        if op.name == "mul":
            for x, gate in (operands, operands[::-1]):
                x, gate = self._without_constants(x), self._without_constants(gate)
                maker = self.makers.get(gate)
                if maker and maker.name in _GATES and self._is_linear(x) and gate in reached(self.graph, [x]):
                    return _GATES[maker.name]
        return None

    def _without_constants(self, var: Var) -> Var:
        """What it was before any constant number was added to it or multiplied it."""
        while (maker := self.makers.get(var)) and maker.name in ("add", "mul"):
            arrays = [each for each in maker.inputs if each in self.varying or each.shape]
            if len(arrays) != 1:
                break
            var = arrays[0]
        return var

    def input_size(self, point: np.ndarray) -> float:
        """The largest root mean square of a column that is multiplied by weights and does not depend on them."""
        rows = {}
        for op in self.graph.ops:
            if op.name == "dot_general" and len(self.varying.intersection(op.inputs)) == 1:
                side = int(op.inputs[0] in self.varying)
                columns, var = op.params["dimension_numbers"][0][side], op.inputs[side]
                rows[var] = [axis for axis in range(len(var.shape)) if axis not in columns]
        return max(self._sizes(rows, "input size", point), default=0.0)

    def output_and_target_sizes(self, point: np.ndarray) -> list[float]:
        """The root mean squares of a network's predictions and of what is subtracted from them, if anything is."""
        predictions = reached(self.graph, [each.var for each in layers.outputs(self.graph, self.readouts)])
        for difference in (op for op in self.graph.ops if op.name == "sub"):
            output, target = sorted(difference.inputs, key=lambda var: var not in predictions)
            if output in predictions and target not in self.varying and target.size == output.size > 1:
                return self._sizes({output: None, target: None}, "target size", point)
        return []

    def _sizes(self, rows: Mapping[Var, list[int] | None], name: str, point: np.ndarray) -> list[float]:
        """Each variable's largest root mean square over these axes, or over all."""

        def sizes(graph: Graph, inputs: Sequence[jax.Array]) -> list[jax.Array]:
            values = layers.read(graph, inputs, rows)
            return [
                jnp.mean(jnp.square(values.get(var, var.constant)), axes).max() ** 0.5 for var, axes in rows.items()
            ]

        return [float(size[0]) for size in self.objective.measure(sizes, name, point[:, None])] if rows else []

    def first_not_finite(self, point: np.ndarray) -> NotFinite | None:
        """Among the operations that are undefined somewhere, or overflow early."""
        risky = ("log", "log1p", "sqrt", "pow", "div", "exp")
        ops = [op for op in self.graph.ops if op.name in risky and op.outputs[0].dtype.kind == "f"]

        def failures(graph: Graph, inputs: Sequence[jax.Array]) -> list[tuple[jax.Array, jax.Array]]:
            values, found = layers.read(graph, inputs, [var for op in ops for var in (*op.inputs, *op.outputs)]), []
            for op in ops:
                result, var = values[op.outputs[0]], op.inputs[-1 if op.name == "div" else 0]
                operand = jnp.broadcast_to(values.get(var, var.constant), result.shape)
                is_bad = ~jnp.isfinite(result) & jnp.isfinite(operand)
                found.append((is_bad.any(), jnp.min(jnp.where(is_bad, operand, jnp.inf))))
            return found

        measured = self.objective.measure(failures, "failures", point[:, None]) if ops else []
        failed = [(op, float(operand[0])) for op, (is_bad, operand) in zip(ops, measured, strict=True) if is_bad[0]]
        if not failed:
            return None
        # An exp that overflows inside 1/(1 + exp(−z)) does no harm until the log.
        op, operand = min(failed, key=lambda failure: failure[0].name == "exp")
        sigmoids = [var for var, maker in self.makers.items() if maker.name in ("logistic", "exp")]
        return NotFinite(op.name, operand, op.inputs[0] in reached(self.graph, sigmoids))


def _idle_share(y: jax.Array, activation: str, row_axis: int) -> jax.Array:
    """The largest along the first axis."""
    if activation in _SQUASHING.values():
        is_idle = (1 - y**2 if activation == "tanh" else 4 * y * (1 - y)) < _SATURATED
    else:
        is_idle = jnp.all((y <= 0) & (y > -_NEARLY_ZERO), row_axis)
    return jnp.mean(is_idle.reshape(len(y), -1), 1, dtype=float).max()
