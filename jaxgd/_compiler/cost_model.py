"""How much work a program is, and so which strategy suits it, where it runs and how many runs share a tile.

These estimates choose among programs with the same meaning, and pace the work. They never decide a result.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import jax
from jax.extend import core

from jaxgd import machine
from jaxgd._compiler import scalars
from jaxgd._compiler.program import DIVISIONS, REARRANGING, SHORT_SUM, TRANSCENDENTAL, Graph, Op, Program, reached
from jaxgd._compiler.tracing import cached

# Rough nanoseconds for each number.
_ARITHMETIC, _MULTIPLY_ADD, _DIVISION, _FUNCTION, _MEMORY = 0.04, 0.08, 0.5, 1.2, 0.4
_DISPATCH = 150  # of an operation that does not fuse
_WORTH_A_LAUNCH = 5e4  # on a GPU, for each core that could do the work instead
_TURNS = 3  # of a loop whose length is not known
# Beyond these, scalars gain little and take twice as long to compile.
_MOST_SCALAR_OPERATIONS, _MOST_SCALAR_RESULTS = 250, 32
_NARROWEST_TILE, _WIDEST_TILE = 16, 256
# Enough to fill a GPU, and few enough that the host judges one block while the next ones run.
_WIDEST_ON_ACCELERATOR = 2**18
_TILE_MEMORY = 2**27


class Cost(NamedTuple):
    per_run: float  # nanoseconds
    per_tile: float  # nanoseconds, however many runs the tile holds
    widest: int  # the most numbers that one run holds in one value
    widest_shared: int
    is_elementwise: bool  # whether all of it fuses
    uses_scalars: bool
    has_own_products: bool = False  # of two arrays that both differ between runs, as between layers

    def of_tile(self, width: int) -> float:
        """Nanoseconds on one core."""
        return self.per_tile + width * self.per_run

    def devices(self, runs: int) -> list[jax.Device]:
        """Where to do so many runs at a time. A CPU finishes a small piece of work before a GPU starts it."""
        if self.of_tile(runs) < _WORTH_A_LAUNCH * machine.cores():
            with suppress(RuntimeError):  # JAX was told to use no CPU
                return jax.local_devices(backend="cpu")
        return jax.local_devices()

    def tile_width(self, device: jax.Device) -> int:
        """How many runs go together: what fits in the cache, or more if that shares the data's traffic."""
        if not machine.is_cpu(device):
            memory = (device.memory_stats() or {}).get("bytes_limit", 2**33)
            return power_of_two_below(min(_WIDEST_ON_ACCELERATOR, memory // (8 * 32 * self.widest)))
        in_cache = machine.numbers_in_cache() // self.widest
        if self.has_own_products:  # many arrays of that size are alive at once
            return min(_WIDEST_TILE, max(2 * _NARROWEST_TILE, power_of_two_below(in_cache / 4))) if in_cache >= 8 else 1
        sharing_data = min(4 * self.widest_shared // self.widest, _TILE_MEMORY // (8 * self.widest))
        width = power_of_two_below(
            min(2 * _WIDEST_TILE if self.uses_scalars else _WIDEST_TILE, max(in_cache, sharing_data))
        )
        # A run with values this wide, as in a network, fills the vector lanes by itself.
        return max(width, _NARROWEST_TILE) if width >= 8 else 1


def estimate(program: Program, varies: Sequence[bool], *, is_long_loop: bool = False) -> Cost:
    """The cost of one call. `varies` says which arguments differ between runs. Scalars pay only in a long loop."""
    flags = tuple(varies)
    return cached(("cost", program.digest, flags, is_long_loop), lambda: _estimate(program, flags, is_long_loop))


def _estimate(program: Program, flags: tuple[bool, ...], is_long_loop: bool) -> Cost:
    varying, ops = reached(program.graph, compress(program.graph.inputs, flags)), list(_weighted(program.graph, 1))
    own = [op for op, _ in ops if not varying.isdisjoint(op.outputs)]
    scalar_operations = sum(op.outputs[0].size * (op.summed_terms or op.name not in REARRANGING) for op in own)
    results = sum(var.size for var in program.graph.outputs if var in varying)
    is_tiny = scalar_operations <= _MOST_SCALAR_OPERATIONS and results <= _MOST_SCALAR_RESULTS
    uses_scalars = is_long_loop and is_tiny and all(map(scalars.can_split, own))

    per_run, per_tile, widest_shared, is_elementwise = 0.0, 5.0, 1, True
    widest = max((var.size for var in varying), default=1)
    for op, turns in ops:
        each = _FUNCTION if op.name in TRANSCENDENTAL else _DIVISION if op.name in DIVISIONS else _ARITHMETIC
        each = 0 if op.name in REARRANGING else op.summed_terms * _MULTIPLY_ADD or each
        inner = list(_inner_sizes(op.params))
        work = turns * (each * sum(var.size for var in op.outputs) + _ARITHMETIC * sum(inner))
        is_own = not varying.isdisjoint(op.outputs)
        if is_own:
            per_run, widest = per_run + work, max([widest, *inner])
        else:
            per_tile += work
        if is_own and uses_scalars:
            continue
        if is_own and op.summed_terms > SHORT_SUM:
            shared = max((var.size for var in op.inputs if var not in varying), default=1)
            widest_shared, per_tile = max(widest_shared, shared), per_tile + turns * shared * _MEMORY
        if not op.fuses:
            is_elementwise, per_tile = False, per_tile + (_DISPATCH if turns == 1 else 0)
    products = [op for op in own if op.name == "dot_general" and varying.issuperset(op.inputs)]
    has_own_products = any(op.summed_terms > SHORT_SUM and op.outputs[0].size > 1 for op in products)
    return Cost(per_run, per_tile, max(widest, 1), widest_shared, is_elementwise, uses_scalars, has_own_products)


def _weighted(graph: Graph, turns: int) -> Iterator[tuple[Op, int]]:
    """Each operation, with how often it runs."""
    for op in graph.ops:
        yield op, turns
        for inner in op.graphs:
            yield from _weighted(inner, turns * op.params.get("options", {}).get("length", _TURNS))


def _inner_sizes(params: dict[str, Any]) -> Iterator[int]:
    """The size of each value made inside an operation that holds a jaxpr, such as a branch."""
    for jaxpr in core.jaxprs_in_params(params):
        for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
            yield from (math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)
            yield from _inner_sizes(equation.params)


def power_of_two_below(number: float) -> int:
    return 1 << max(int(number).bit_length() - 1, 0)
