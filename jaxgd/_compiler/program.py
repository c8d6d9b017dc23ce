"""A traced function, which can be called, identified and analysed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxgd._compiler.interpreter import Interpreter
from jaxgd._compiler.ir import Block, Var, reached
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
    _varying: dict[tuple[bool, ...], set[Var]] = field(default_factory=dict)

    def __call__(self, *args: Tree) -> Tree:
        """The traced function's result, with no rewrite."""
        return self.unflatten(Interpreter().run(self.block, jax.tree.leaves(args), {}))

    def unflatten(self, outputs: Iterable[Any]) -> Tree:
        return jax.tree.unflatten(jax.tree.structure(self.result), outputs)

    @property
    def has_derivative_rules(self) -> bool:
        """Whether its derivatives may run more of the user's Python, which the digest does not cover."""
        return any(name.startswith(("custom_jvp", "custom_vjp")) for name in self.primitives)

    def varying(self, flags: Tree) -> set[Var]:
        """The variables that differ from run to run. `flags` says so of each argument."""
        leaves = tuple(jax.tree.leaves(flags))
        if leaves not in self._varying:
            sources = [var for var, varies in zip(self.block.inputs, leaves, strict=True) if varies]
            self._varying[leaves] = reached(self.block, sources)
        return self._varying[leaves]

    def varying_outputs(self, flags: Tree) -> Tree:
        varying = self.varying(flags)
        return self.unflatten(var in varying for var in self.block.outputs)
