"""Many runs at once."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from jaxgd.core.problem import Problem
from jaxgd.execution.execute import Progress
from jaxgd.execution.sweeping import prepare_sweep
from jaxgd.names import Tree
from jaxgd.signatures import public

if TYPE_CHECKING:
    import xarray as xr


@public
def sweep(
    problem: Problem | Callable[..., Problem],
    optimizer: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    steps: int | Sequence[int] | None = None,
    epochs: float | Sequence[float] | None = None,
    init: Tree = None,
    tolerance: float | None = None,
    batch_size: int | None = None,
    sampling: str = "reshuffle",
    seed: int = 0,
    dtype: DTypeLike = "float64",
    metrics: Any = (),
    curve: bool | int = False,
    keep_params: bool | None = None,
    points: Sequence[Mapping[str, Any]] | None = None,
    sample: int | None = None,
    threads: int | None = None,
    block_size: int | None = None,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
    backend: str = "auto",
    progress: Progress | None = None,
) -> "xr.Dataset":
    """Runs every combination of the settings that are lists or ranges; the others are the same for all runs.

    Args:
        problem: what to minimise, or a function that builds it from settings named `problem.…`.
        optimizer: a function from settings to an optimizer, or its name. A list of them is an axis.
        settings: the optimizer's own, and `init`, `init.b`, `problem.l2`, `problem.hidden`, `seed`, `batch_size`,
            `sampling`, `steps` or `epochs`.
        steps: how many steps each run takes.
        epochs: in place of `steps`, how many passes over the rows each run makes, whatever its batch size.
        init: the start, in place of the problem's. A scalar fills every parameter under it.
        tolerance: stop a run once it is within this relative error of a minimum.
        batch_size: the rows that each step sees; by default all.
        sampling: how batches are drawn: "reshuffle" each epoch, "independent" with replacement, or "in_order".
        seed: for minibatches, random starts and `sample`.
        dtype: "float64" or "float32".
        metrics: names of the problem's metrics, or a mapping from names to functions or problems.
        curve: keep the loss and metrics at this many steps, or at 100 if True.
        keep_params: whether the table holds each run's last parameters; by default, if all have the same shapes.
        points: a list of settings, one for each run, in place of the full grid.
        sample: draw this many runs at random in place of the full grid.
        threads: by default one for each core or accelerator.
        block_size: the runs in one piece of work; by default sized from their cost.
        store: a netCDF file for the result. An interrupted sweep carries on, and a finished one is just opened.
        client: a Dask client, or a scheduler's address, whose workers run the blocks.
        backend: as for `descend`.
        progress: called with the share of the work that is done, from any thread.

    Returns:
        An `xarray.Dataset` with a dimension for each axis, and each run's `loss`, `status`, `steps` and `params.*`.

    >>> from jaxgd import gd, quadratic, sweep
    >>> sweep(quadratic([1, 25]), gd, {"learning_rate": [0.001, 0.05, 0.1]}, steps=500)["status"].values.tolist()
    ['slow', 'converged', 'diverged']
    """
    options = {name: value for name, value in locals().items() if name != "progress"}
    return prepare_sweep(**options)(progress)
