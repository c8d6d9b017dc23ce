"""How much work a program is, and so how many runs share a tile and how many threads share the tiles."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax
from jax.extend import core

from jaxgd.execution import lanes
from jaxgd.execution.program import Op, Program
from jaxgd.machine import cores, numbers_in_cache

# Rough nanoseconds for each number. They only pace the work and never change an answer.
_ARITHMETIC, _MULTIPLY_ADD, _DIVISION, _FUNCTION, _MEMORY = 0.04, 0.08, 0.5, 1.2, 0.4
_DISPATCH = 150  # of an operation that does not fuse
_TURNS = 3  # of a loop whose length is not known
_DIVISIONS = {"div", "sqrt", "rsqrt"}
_FUNCTIONS = {"exp", "log", "log1p", "expm1", "tanh", "logistic", "sin", "cos", "pow", "erf"}
ELEMENTWISE = lanes.BROADCASTING | _DIVISIONS | _FUNCTIONS
ELEMENTWISE |= {"neg", "abs", "sign", "not", "square", "integer_pow", "is_finite", "convert_element_type", "copy"}
_RESHAPING = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "pad", "concatenate", "split", "stack"}
_RESHAPING |= {"unstack", "stop_gradient", "iota"}
_WORTH_A_STORE = 4  # operations
_NARROWEST_TILE, _WIDEST_TILE = 16, 256
# Enough to fill a card, and few enough that the host judges one block while the next ones run.
_WIDEST_ON_ACCELERATOR = 2**18
_WORTH_A_LAUNCH = 5e4  # for each core that could do the work instead
_TILE_MEMORY = 2**27


class Cost(NamedTuple):
    per_run: float  # nanoseconds
    per_tile: float  # nanoseconds, however many runs the tile holds
    widest: int  # the most numbers that one run holds in one value
    widest_shared: int
    is_elementwise: bool

    def of_tile(self, width: int) -> float:
        return self.per_tile + width * self.per_run


def cost(program: Program, varies: Sequence[bool]) -> Cost:
    varying = program.varying(varies)
    per_run, per_tile, widest, widest_shared, is_elementwise = 0.0, 5.0, 1, 1, True
    for op in program.ops:
        name, terms, inner = op.primitive.name, lanes.summed_terms(program, op), list(_inner_sizes(op.params))
        each = _FUNCTION if name in _FUNCTIONS else _DIVISION if name in _DIVISIONS else _ARITHMETIC
        work = sum(map(program.size, op.outputs)) * (terms * _MULTIPLY_ADD or each * (name not in _RESHAPING))
        work += sum(inner) * _ARITHMETIC * op.params.get("length", _TURNS)
        if varying.isdisjoint(op.outputs):
            per_tile += work
        else:
            per_run += work
            widest = max(widest, *map(program.size, op.outputs), *inner)
            if terms > lanes.SHORT_SUM:
                shared = max((program.size(slot) for slot in op.inputs if slot not in varying), default=1)
                widest_shared, per_tile = max(widest_shared, shared), per_tile + shared * _MEMORY
        if not _fuses(program, op):
            is_elementwise, per_tile = False, per_tile + _DISPATCH
    return Cost(per_run, per_tile, max([widest, *map(program.size, varying)]), widest_shared, is_elementwise)


def _inner_sizes(params: dict[str, Any]) -> Iterator[int]:
    """The size of each value made inside a loop or branch, such as a line search."""
    for jaxpr in core.jaxprs_in_params(params):
        for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
            yield from (math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)
            yield from _inner_sizes(equation.params)


def worth_storing(program: Program, varies: Sequence[bool]) -> set[int]:
    """Values that take some work and feed several results. XLA makes a loop for each result, and would repeat it."""
    varying, results = program.varying(varies), set(program.outputs)
    feeds: dict[int, list[frozenset[int]]] = defaultdict(list)
    for op in reversed(program.ops):
        fed = frozenset().union(
            *(part for slot in op.outputs for part in ([{slot}] * (slot in results) or feeds[slot]))
        )
        for slot in op.inputs:
            feeds[slot].append(fed)
    stored, work = set(), defaultdict[int, int](int)
    for op in program.ops:
        if op.outputs and (slot := op.outputs[0]) in varying and slot not in results and _fuses(program, op):
            own = lanes.summed_terms(program, op) or op.primitive.name not in _RESHAPING
            work[slot] = own + sum(work[operand] for operand in set(op.inputs))
            if work[slot] >= _WORTH_A_STORE and len(set(feeds[slot])) > 1:
                stored.add(slot)
                work[slot] = 0
    return stored


def _fuses(program: Program, op: Op) -> bool:
    name = op.primitive.name
    return 0 < lanes.summed_terms(program, op) <= lanes.SHORT_SUM or name in ELEMENTWISE or name in _RESHAPING


def devices_for(nanoseconds: float) -> list[Any]:
    """Where to do work that comes in pieces of this size. A CPU finishes a small one before a card starts it."""
    if nanoseconds < _WORTH_A_LAUNCH * cores():
        with suppress(RuntimeError):  # JAX was told to use no CPU
            return jax.local_devices(backend="cpu")
    return jax.local_devices()


def tile_width(work: Cost, device: Any) -> int:
    """The number of runs that step together: what fits in the cache, or more if that shares the data's traffic."""
    if device.platform != "cpu":
        memory = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        return power_of_two_below(min(_WIDEST_ON_ACCELERATOR, memory // (8 * 32 * work.widest)))
    in_cache = numbers_in_cache() // work.widest
    sharing_data = min(4 * work.widest_shared // work.widest, _TILE_MEMORY // (8 * work.widest))
    width = power_of_two_below(min(_WIDEST_TILE, max(in_cache, sharing_data)))
    # A run with values this wide fills the vector lanes by itself.
    return max(width, _NARROWEST_TILE) if width >= 8 else 1


def power_of_two_below(number: float) -> int:
    return 1 << max(int(number).bit_length() - 1, 0)
