"""What a run's curves show: a spike in the loss, and a held-out metric that parts from the training rows."""

import re
from typing import NamedTuple

import jax
import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.objective import BatchedObjective

_HELD_OUT_NAME = re.compile(r"(^|_)(test|val|valid|validation|dev|held_?out|hold_?out)(_|$)")
_WIDE_GAP = 0.15  # of what training gained


class Spike(NamedTuple):
    step: int
    before: float
    peak: float


class Overfit(NamedTuple):
    name: str
    value: float
    training: float | None  # the same measure on training rows, if that is far better
    best: float
    best_step: int | None  # if it has got clearly worse since


def path_points(run: Run, rows: int | list[int] | slice) -> np.ndarray:
    """Some rows of the path, flat and in float64."""
    return run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[rows], run.path)).astype(float)


def spike_of(run: Run) -> Spike | None:
    """The sharpest rise of the loss above a level that it had stayed under for a hundredth of the path."""
    losses, width = run.losses.astype(float), max(8, len(run.losses) // 100)
    if len(losses) < 3 * width or not np.isfinite(losses).all():
        return None
    highest = np.maximum.reduceat(losses, np.arange(0, len(losses), width))  # in each stretch of the path
    level = np.repeat(np.minimum.accumulate(np.append(losses[0], highest[:-1])), width)[: len(losses)]
    rise, fall = losses - level, losses[0] - level
    # The smaller the rise is beside the whole fall, the more times over the loss must have grown.
    is_manyfold = (losses > 10 * level) & (rise > 1e-2 * fall) | (losses > 1e4 * level) & (rise > 1e-9 * fall)
    is_spike = ((level >= 0) & is_manyfold | (rise > 0.3 * fall)) & (fall > 0.3 * abs(losses[0]))
    if not is_spike.any():
        return None
    row = int(np.argmax(np.where(is_spike, rise, 0)))
    return Spike(int(run.path_steps[row]), float(level[row]), float(losses[row]))


def overfit_of(run: Run) -> Overfit | None:
    """Of the first metric that has rows of its own, or a name such as `val_loss`, and that shows it."""
    if run.status == "diverged" or not run.loss < run.losses[0]:
        return None
    for name, metric in run.options.metrics.items():
        curve, training = run.history[name].astype(float), _on_training_rows(run, metric)
        if (training is None and not _HELD_OUT_NAME.search(name)) or not np.isfinite(curve).all():
            continue
        # Whichever way it moves while the loss first falls is the better.
        early = np.argmax(run.losses <= (run.losses[0] + run.loss) / 2)
        sign = np.sign(curve[early] - curve[0] if training is None else training[1] - training[0])
        scores, row = sign * curve, int(np.argmax(sign * curve))
        late = np.median(scores[run.path_steps >= 0.9 * run.steps])
        margin = max(0.1 * abs(curve[row]), 0.02 * (scores[row] - scores[0]))
        has_turned = max(late, scores[-1]) < scores[row] - margin and run.loss < run.losses[row]
        has_gap = training is not None and sign * training[1] - scores[-1] > _WIDE_GAP * np.ptp(training) > 0
        if has_turned or has_gap:
            better = float(training[1]) if training is not None and sign * training[1] > scores[-1] else None
            return Overfit(name, curve[-1], better, curve[row], int(run.path_steps[row]) if has_turned else None)
    return None


def _on_training_rows(run: Run, metric: Problem) -> np.ndarray | None:
    """A held-out metric at the start and the end, on as many training rows, so that a sum compares too."""
    own, held_out = jax.tree.leaves(run.problem.data), jax.tree.leaves(metric.data)
    if not own or [leaf.shape[1:] for leaf in own] != [leaf.shape[1:] for leaf in held_out]:
        return None
    if all(map(np.array_equal, own, held_out)):
        return None
    try:
        rows = np.resize(np.random.default_rng(0).permutation(run.problem.rows), metric.rows)
        sample = metric.replace(data=jax.tree.unflatten(jax.tree.structure(metric.data), [leaf[rows] for leaf in own]))
        return BatchedObjective(sample, run.options.context).loss(path_points(run, [0, -1]).T).astype(float)
    except InputError:  # its data is not rows
        return None
