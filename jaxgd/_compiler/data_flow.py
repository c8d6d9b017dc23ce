"""Facts about a program's data flow, which tell the rewrites where they are safe and where they pay."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from jaxgd._compiler.program import DISCONTINUOUS, REARRANGING, SHORT_SUM, Graph, Var

_WORTH_A_STORE = 4  # operations


def feeding_discontinuities(graph: Graph) -> set[Var]:
    """The variables that, within one turn of a loop, go into a comparison or are rounded to a whole number."""
    found: set[Var] = set()
    for op in reversed(graph.ops):
        for inner in op.graphs:
            found |= feeding_discontinuities(inner)
        to_integer = any(getattr(var.dtype, "kind", "") in ("b", "i", "u") for var in op.outputs)
        if op.body is None and (op.name in DISCONTINUOUS or to_integer or not found.isdisjoint(op.outputs)):
            found.update(op.inputs)
    return found


def worth_storing(graph: Graph, varying: set[Var]) -> set[Var]:
    """Values that take some work and feed several results. XLA makes a loop for each result, and would repeat it."""
    results = set(graph.outputs)
    feeds: dict[Var, set[frozenset[Var]]] = defaultdict(set)  # for each user of a variable, the results that it feeds
    for op in reversed(graph.ops):
        fed = frozenset().union(*(part for var in op.outputs for part in ([{var}] if var in results else feeds[var])))
        for var in op.inputs:
            feeds[var].add(fed)
    stored: set[Var] = set()
    work: dict[Var, int] = defaultdict(int)
    for op in graph.ops:
        if op.body is not None:
            stored |= worth_storing(op.body, varying)
        elif op.fuses and (var := op.outputs[0]) in varying and var not in results:
            own = op.summed_terms or int(op.name not in REARRANGING)
            work[var] = own + sum(work[operand] for operand in set(op.inputs))
            if work[var] >= _WORTH_A_STORE and len(feeds[var]) > 1:
                stored.add(var)
                work[var] = 0
    return stored


def loop_invariant(graph: Graph, shared: Collection[Var]) -> Graph:
    """The operations, from inside loops too, that need only `shared` variables. Its outputs are all that they give."""
    known, ops = dict.fromkeys(shared), []
    for op in graph.walk():
        if op.body is None and all(var in known or var.constant is not None for var in op.inputs):
            known |= dict.fromkeys(op.outputs)
            ops.append(op)
    return Graph((), ops, tuple(known))


def transposed_operands(graph: Graph, fixed: Collection[Var], runs_at_once: int) -> tuple[Var, ...]:
    """The fixed matrices whose rows a loop sums into more than one column of results."""
    found: dict[Var, None] = {}
    fixed = set(fixed)
    for op in (inner for loop in graph.ops if loop.body for inner in loop.body.walk()):
        if op.name == "dot_general" and op.summed_terms > SHORT_SUM and op.outputs[0] not in fixed:
            for var, summed in zip(op.inputs, op.params["dimension_numbers"][0], strict=True):
                is_fixed_matrix = var in fixed and len(var.shape) == 2 and var.dtype in (np.float32, np.float64)
                if is_fixed_matrix and tuple(summed) == (0,) and runs_at_once * op.outputs[0].size > var.shape[1]:
                    found[var] = None
    return tuple(found)
