"""What theory says of each run with minibatches."""

from collections.abc import Iterator
from typing import Any


def findings(results: Any) -> Iterator[tuple[str, str]]:
    """Each predicted floor beside the loss that the run kept in its second half."""
    for name, run in results.runs.items():
        if run.options.batch_size and run.status != "diverged":
            found = results.explanations[name].prediction
            measured = run.losses[run.path_steps > run.steps / 2].mean() - run.problem.optimum.loss
            yield (
                name,
                (
                    f"The noise floor is predicted at {found.noise_floor:.2g} and measured at {measured:.2g}. "
                    f"The mean square is stable up to a step size of {found.limit:.3g}, "
                    f"and a typical run up to {found.divergence_limit:.3g}."
                ),
            )
