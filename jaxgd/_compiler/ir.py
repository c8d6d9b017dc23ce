"""The form in which rewrites see a function: a jaxpr whose calls are inlined, and whose loops are laid open."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jax.extend import core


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


class Block(NamedTuple):
    """Operations in order. Those in a loop may also read any variable from outside it."""

    inputs: tuple[Var, ...]
    ops: list["Op"]
    outputs: tuple[Var, ...]

    def walk(self) -> Iterator["Op"]:
        """Every operation, those in loops too."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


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
    body: Block | None = None
    condition: Block | None = None

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def blocks(self) -> list[Block]:
        return [block for block in (self.body, self.condition) if block is not None]

    def reads(self) -> Iterator[Var]:
        """Its inputs and, for a loop, every variable used inside."""
        yield from self.inputs
        for block in self.blocks:
            yield from block.outputs
            for op in block.ops:
                yield from op.reads()

    def bind(self, *operands: Any) -> Any:
        return self.primitive.bind(*operands, **self.primitive.get_bind_params(self.params))

    @property
    def summed_terms(self) -> int:
        """How many terms each result of a sum or matrix product adds up; 0 for any other operation."""
        if self.name not in ("reduce_sum", "dot_general"):
            return 0
        axes = self.params["axes"] if self.name == "reduce_sum" else self.params["dimension_numbers"][0][0]
        return math.prod(self.inputs[0].shape[axis] for axis in axes)


def reached(block: Block, sources: Iterable[Var]) -> set[Var]:
    """The sources, the results of effects, and every variable that depends on them."""
    found = set(sources)

    def visit(ops: Sequence[Op]) -> None:
        for op in ops:
            if op.body is not None:
                visit_loop(op, op.body)
            elif op.has_effects or not found.isdisjoint(op.inputs):
                found.update(op.outputs)

    def visit_loop(op: Op, body: Block) -> None:
        carried = op.params["carried"]
        found.update(inner for inner, outer in zip(body.inputs, op.inputs, strict=True) if outer in found)
        size = -1
        while size != len(found):
            size = len(found)
            for part in op.blocks:
                visit(part.ops)
            ends_apart = op.condition is not None and op.condition.outputs[0] in found
            pairs = zip(body.inputs[:carried], body.outputs, strict=False)
            found.update(before for before, after in pairs if after in found or ends_apart)
        results = zip(op.outputs, (*body.inputs[:carried], *body.outputs[carried:]), strict=True)
        found.update(outer for outer, inner in results if inner in found)

    visit(block.ops)
    return found


def pruned(block: Block) -> Block:
    """Without the operations that no output or effect needs."""
    needed, kept = set(block.outputs), []
    for op in reversed(block.ops):
        if op.has_effects or not needed.isdisjoint(op.outputs):
            needed.update(op.reads())
            kept.append(op)
    return block._replace(ops=kept[::-1])
