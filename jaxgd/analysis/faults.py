"""Mistakes in a user's loss, start or update rule. One that is found leaves nothing more to say of a run."""

from contextlib import suppress
from typing import NamedTuple

import jax
import numpy as np

from jaxgd.analysis.curves import path_points
from jaxgd.analysis.inspection import TracedLoss
from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.wording import number
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.objective import BatchedObjective


class Fault(NamedTuple):
    text: str
    step_size_may_help: bool = False


LOG_OF_ZERO = Fault(
    "A probability (σ or softmax) has rounded to 1 or 0, so the loss takes log 0, and 0·log 0 is NaN. "
    "Use jax.nn.log_sigmoid or log_softmax on the logits."
)
NO_GRADIENT = Fault(
    "The gradient there is not finite, though the loss is. The usual causes are sqrt or a norm at 0, "
    "and jnp.where over a branch that is not finite."
)
UPHILL = Fault(
    "The update goes uphill: it points along the gradient, not against it. optax adds updates, so check the sign.",
    step_size_may_help=True,
)
IGNORES_GRADIENT = Fault(
    "The update disagrees with the gradient: it has died away where the gradient has not. Check its formula."
)
IDENTICAL_UNITS = Fault(
    "The hidden units began with equal weights, so they get equal gradients and are still identical: the layer acts "
    "as one unit. Start from random weights."
)


def first_fault(run: Run, model: LocalModel) -> Fault | None:
    """Of a run that is not at rest."""
    for check in (_undefined_loss, _undefined_gradient, _wrong_gradient, _uphill, _ignores_gradient, _identical_units):
        if fault := check(run, model):
            return fault
    return None


def _undefined_loss(run: Run, model: LocalModel) -> Fault | None:
    """Why the loss was first undefined, in the run's own precision. A run that had blown up needs no such cause."""
    losses, row, found = run.losses, int(np.argmin(np.isfinite(run.losses))), None
    point, is_sudden = path_points(run, row), row == 0 or losses[row - 1] <= losses[0]
    if not np.isfinite(run.loss) and is_sudden and np.isfinite(point).all() and not run.problem.is_built_in:
        found = TracedLoss(BatchedObjective(run.problem, run.options.context)).first_not_finite(point)
    if found is None:
        return None if np.isfinite(losses[0]) else Fault("Choose an init where it is finite.")
    if found.is_probability and found.operation in ("log", "log1p"):
        return LOG_OF_ZERO
    texts = {
        "div": "It divides by 0 there.",
        "exp": f"exp({number(found.operand)}) overflows there; use jnp.logaddexp or logsumexp, or smaller inputs.",
    }
    text = texts.get(found.operation, f"It takes {found.operation} of {number(found.operand)} there.")
    return Fault(text, step_size_may_help=row > 0)


def _undefined_gradient(run: Run, model: LocalModel) -> Fault | None:
    """It overflowed from an ordinary point, at which the gradient is not finite."""
    if run.reason != "overflow" or len(run.losses) < 2 or not -np.inf < run.losses[-2] <= run.losses[0]:
        return None
    return None if np.isfinite(model.gradient(path_points(run, -2))).all() else NO_GRADIENT


def _wrong_gradient(run: Run, model: LocalModel) -> Fault | None:
    """A custom rule or `stop_gradient` parts the gradient from finite differences."""
    is_plain = model.objective.identity and "stop_gradient" not in model.objective.values.program.primitives
    if is_plain or run.problem.is_built_in or run.problem.is_constrained:
        return None
    # A little off the start, which may be at a kink.
    offset, direction = np.random.default_rng(0).normal(size=(2, len(model.start))) * np.abs(model.start).clip(0.1)
    point, lengths = model.start + 0.01 * offset, 10.0 ** np.arange(-7, -2)
    ahead, behind = (model.objective.loss(point[:, None] + np.outer(way * direction, lengths)) for way in (1, -1))
    slope, measured = model.gradient(point) @ direction, (ahead - behind) / (2 * lengths)
    is_measured = abs(measured[2] - measured[3]) < 1e-3 * abs(measured[3])
    if not is_measured or not np.all(np.abs(measured - slope) > 0.02 * abs(measured[3])):
        return None
    return Fault(
        f"The gradient disagrees with the loss: near the start it gives a slope of {number(slope)} where "
        f"finite differences give {number(measured[3])}. Check any custom derivative or stop_gradient.",
        step_size_may_help=model.is_network,  # where it may be meant, as in a straight-through estimator
    )


def _uphill(run: Run, model: LocalModel) -> Fault | None:
    """The first move of a user's rule or a negative setting, on all the rows, has a positive slope."""
    is_in_doubt = run.recipe.identity is None or min(run.recipe.values.values(), default=0) < 0
    # A projection may go uphill. An update that does is refused, unless it applies the projection itself.
    is_projected = run.problem.is_constrained and not run.recipe.takes_prox
    if not is_in_doubt or is_projected or not run.steps or run.loss <= run.losses[0]:
        return None
    if run.options.batch_size:
        with suppress(InputError):
            run = run.rerun(steps=2, batch_size=None, metrics=())
    moves = np.diff(path_points(run, slice(3)), axis=0)
    first = moves[np.argmax(moves.any(axis=1))]  # a warm-up begins with a step of 0
    return UPHILL if first @ model.gradient(model.start) > 0 else None


def _ignores_gradient(run: Run, model: LocalModel) -> Fault | None:
    """A user's stateless update has died away though the gradient has not, and not by rounding."""
    is_own = run.recipe.identity is None and not jax.tree.leaves(run.state.optimizer_state.inner)
    is_plain = not run.options.batch_size and not run.problem.is_constrained
    if not is_own or not is_plain or run.status not in ("slow", "settled") or run.steps < 2:
        return None
    start, second, previous, end = path_points(run, [0, 1, -2, -1])
    first_size = np.linalg.norm(second - start) / run.path_steps[1] / np.linalg.norm(model.gradient(start))
    expected = first_size * np.linalg.norm(model.gradient(end))
    taken = np.linalg.norm(end - previous) / (run.path_steps[-1] - run.path_steps[-2])
    rounding = np.finfo(run.options.dtype).eps * np.linalg.norm(end)
    return IGNORES_GRADIENT if taken + rounding < 0.01 * expected < np.inf else None


def _identical_units(run: Run, model: LocalModel) -> Fault | None:
    """Each of a network's arrays began as one number, and some matrix still has equal rows or columns."""
    leaves = jax.tree.leaves(run.path)
    if not model.is_network or run.status == "diverged" or any(np.ptp(leaf[0]) for leaf in leaves):
        return None
    matrices = [each for leaf in leaves if leaf.ndim == 3 for each in (leaf[-1], leaf[-1].T)]
    return IDENTICAL_UNITS if any(len(each) > 1 and np.allclose(each, each[0], atol=0) for each in matrices) else None
