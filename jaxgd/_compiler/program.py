"""A traced function, which can be called, identified and analysed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import jax

from jaxgd._compiler.interpreter import Interpreter
from jaxgd._compiler.ir import Block, reached
from jaxgd.names import Tree


@dataclass(frozen=True, eq=False)
class Program:
    """What `trace` gives. It holds its own copy of every constant."""

    block: Block
    result: Tree  # the outputs' shapes, in the structure that the function returned
    digest: str  # equal for two programs that compute the same, in any process
    # False if it holds something that cannot be looked into, such as a callback. Equal digests then prove nothing.
    is_transparent: bool
    primitives: frozenset[str]  # at any depth
    _varying: dict[tuple[bool, ...], list[bool]] = field(default_factory=dict)

    def __call__(self, *args: Tree) -> Tree:
        """The traced function's result, with no rewrite."""
        return self.unflatten(Interpreter().run(self.block, jax.tree.leaves(args), {}))

    def unflatten(self, outputs: Iterable[Any]) -> Tree:
        return jax.tree.unflatten(jax.tree.structure(self.result), outputs)

    @property
    def has_derivative_rules(self) -> bool:
        """Whether its derivatives may run more of the user's Python, which the digest does not cover."""
        return any(name.startswith(("custom_jvp", "custom_vjp")) for name in self.primitives)

    def varying_outputs(self, flags: Sequence[bool]) -> list[bool]:
        """Whether each output differs from run to run, given whether each input does."""
        if (key := tuple(flags)) not in self._varying:
            varying = reached(self.block, compress(self.block.inputs, flags))
            self._varying[key] = [var in varying for var in self.block.outputs]
        return self._varying[key]
