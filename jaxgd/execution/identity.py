"""A fingerprint of what a plan computes. It ignores how the work is cut into blocks and where they run."""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxgd import __version__
from jaxgd.execution import compiling, table
from jaxgd.execution.plan import Plan
from jaxgd.execution.program import Program
from jaxgd.names import named_leaves, under
from jaxgd.objective import BatchedObjective


def identity(plan: Plan) -> str:
    """Equal for two plans only if they give the same table, in this process or another."""
    digest = hashlib.sha256()
    for part in _parts(plan):
        for name, leaf in named_leaves(part).items():
            array = np.asarray(leaf)
            digest.update(repr((name, array.dtype.str, array.shape)).encode())
            digest.update(repr(array.tolist()).encode() if array.dtype == object else np.ascontiguousarray(array).data)
        digest.update(b";")
    return digest.hexdigest()


def _parts(plan: Plan) -> Iterator[Any]:
    problem, space, options = plan.problem, plan.space, plan.options
    yield __version__, repr(table.columns(plan)), list(table.coordinates(plan).items())
    yield options.steps, options.tolerance, problem.kind, problem.minima
    yield from _starts(plan)

    # A shrunk problem's last bits may depend on the machine, so the problem that it came from stands for it.
    whole = {
        judged: BatchedObjective(group.problem, options.dtype, judged.swept) if group.problem.shrink else judged
        for judged, group in {group.judged: group for group in plan.groups}.items()
    }
    data = whole[plan.groups[0].judged].data
    yield data, space.size
    for group in plan.groups:
        yield whole[group.judged].digest, group.method.digest, dict(group.shared), group.swept, group.batch_size
        yield group.part_digests, None if isinstance(group.runs, range) else group.runs
    for metric in plan.groups[0].metrics.values():
        yield metric.digest, metric.numbers, "the problem's" if metric.problem.data is problem.data else metric.data


def _starts(plan: Plan) -> Iterator[Any]:
    problem, space = plan.problem, plan.space
    with compiling.precision(plan.options.dtype):
        if problem.has_random_start and "seed" in space.axes:
            yield Program(lambda seed: jax.tree.leaves(problem.start(seed)), np.uint32(0)).digest()
        else:
            yield problem.layout.flatten(problem.start(plan.seed))
    yield plan.options.init
    yield [(name, value) for name, value in space.fixed.items() if under("init", name) is not None]
    # The table only numbers these.
    yield [list(axis) for name, axis in space.axes.items() if under("init", name) is not None and axis.dtype == object]
