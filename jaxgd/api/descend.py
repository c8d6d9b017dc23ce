"""One run, with its path, and taking it further."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import DTypeLike

from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution.execute import Progress
from jaxgd.execution.options import Options
from jaxgd.execution.run import Run, prepare_run, resumed
from jaxgd.names import Tree
from jaxgd.signatures import public


@public
def descend(
    problem: Problem | Callable[..., Problem],
    optimizer: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    steps: int | None = None,
    epochs: float | None = None,
    init: Tree = None,
    tolerance: float | None = None,
    batch_size: int | None = None,
    sampling: str = "reshuffle",
    seed: int = 0,
    dtype: DTypeLike = "float64",
    metrics: Any = (),
    record: Any = (),
    every: int | None = None,
    backend: str = "auto",
    progress: Progress | None = None,
) -> Run:
    """Runs one optimizer on one problem: θ ← θ + update(∇loss(θ)), in a compiled loop.

    Args:
        problem: what to minimise, or a function that builds it from settings named `problem.…`.
        optimizer: a transformation, or a function or name that makes one from `settings`.
        settings: the optimizer's own, and `init.b` or `problem.l2`.
        steps: how many steps to take.
        epochs: in place of `steps`, how many passes over the rows, rounded up to a whole batch.
        init: the start, in place of the problem's. A scalar fills every parameter under it.
        tolerance: stop once the run is within this relative error of a minimum.
        batch_size: the rows that each step sees; by default all.
        sampling: how batches are drawn: "reshuffle" each epoch, "independent" with replacement, or "in_order".
        seed: for minibatches and a random start.
        dtype: "float64" or "float32".
        metrics: names of the problem's metrics, or a mapping from names to functions or problems.
        record: any of "gradients", "step_sizes" and "state", to keep along the path.
        every: keep only each nth step. By default all are kept, thinning the later part of a very long run.
        backend: "reference" runs the core under plain `jit(vmap(…))`, with no rewrite and no compression of the data.
        progress: called with the share of the work that is done.

    Returns:
        A `Run`, with its `status`, its last `params`, and its `path`: the parameters with a leading axis of steps.

    >>> from jaxgd import descend, gd, quadratic
    >>> descend(quadratic([1, 25]), gd(0.05), steps=500).status
    'converged'
    """
    options = Options(steps, init, tolerance, batch_size, seed, dtype, metrics, record, backend, epochs, sampling)  # type: ignore[arg-type]
    return prepare_run(problem, optimizer, settings, options, every)(progress)


@public
def resume(run: Run, *, steps: int | None = None, epochs: float | None = None, progress: Progress | None = None) -> Run:
    """Takes a run further, with its optimizer's state, its model's state, its batches and its keys.

    Args:
        run: from `descend`, `replay` or `resume`. One that overflowed or met its tolerance is returned as it is.
        steps: how many more steps to take.
        epochs: in place of `steps`, how many more passes over the rows.
        progress: as for `descend`.

    Returns:
        What one unbroken run would have given, with its path from the first step.

    >>> from jaxgd import descend, gd, quadratic, resume
    >>> resume(descend(quadratic([1, 25]), gd(0.05), steps=20), steps=480).steps
    500
    """
    if not isinstance(run, Run):
        raise InputError(f"resume takes a run from descend or replay, not a {type(run).__name__}")
    return resumed(run, Options(steps, epochs=epochs), progress)  # type: ignore[arg-type]
