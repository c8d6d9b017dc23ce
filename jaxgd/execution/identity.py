"""What a plan computes, as one fingerprint. It ignores how the work is cut into blocks and where they run."""

import uuid
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxgd import __version__
from jaxgd._compiler import Program, trace
from jaxgd.execution import table
from jaxgd.execution.plan import Plan
from jaxgd.fingerprint import fingerprint
from jaxgd.names import named_leaves, within


def identity(plan: Plan) -> str:
    """Equal for two plans only if they give the same table, in this process or another."""
    problem, options = plan.problem, plan.options
    # The data and its loss stand for their compressed form, whose last bits may depend on the machine.
    parts: list[Any] = [__version__, repr(table.columns(plan)), table.coordinates(plan), named_leaves(problem.data)]
    parts += [options.steps, options.tolerance, options.backend, options.flags, problem.kind, plan.space.size]
    programs: list[Program] = []
    for group in plan.groups:
        programs += [*group.kernel.programs, group.objective.with_rows().values.program]
        parts += [group.values, group.swept, None if isinstance(group.runs, range) else group.runs]
    for metric in plan.groups[0].metrics.values():
        programs.append(metric.with_rows().values.program)
        parts += [metric.numbers, named_leaves(metric.problem.data)]
    if problem.has_random_start and "seed" in plan.space.axes:
        programs.append(trace(lambda seed: jax.tree.leaves(problem.start(seed)), [np.uint32(0)], options.context))
    if not all(program.is_transparent for program in programs):
        return fingerprint(uuid.uuid4().hex)  # nothing can show that a callback is the same as before
    return fingerprint(parts, [program.digest for program in programs], list(_starts(plan)))


def _starts(plan: Plan) -> Iterator[Any]:
    yield plan.starts(np.zeros(1, int))
    # The table only numbers whole starts.
    for axis in within("init", plan.space.axes).values():
        if axis.dtype == object:
            yield [named_leaves(start) for start in axis]
