"""What the parameters at a few fixed steps say of a run."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_EIGHTHS = (2, 4, 5, 6, 7)
_STEPS_BACK = (16, 8, 4, 3, 2, 1, 0)
_EARLY_STEP = 8
_SHORT_RUN = 64  # steps
# Positions among the samples.
START, EARLY, QUARTER, HALF, FIVE_EIGHTHS, THREE_QUARTERS, SEVEN_EIGHTHS, LAST_STEPS = range(8)
PREVIOUS, END = -2, -1
LATE = [HALF, FIVE_EIGHTHS, THREE_QUARTERS, SEVEN_EIGHTHS, END]
FITTED = [FIVE_EIGHTHS, THREE_QUARTERS, SEVEN_EIGHTHS, LAST_STEPS, PREVIOUS, END]  # by the loss's trend


def sample_steps(steps: int) -> np.ndarray:
    """The steps at which a run is sampled: an early step, some eighths of the way, and the last few steps."""
    last = [max(steps - back, steps // 2) for back in _STEPS_BACK]
    return np.array([0, min(_EARLY_STEP, -(-steps // 8)), *(steps * eighth // 8 for eighth in _EIGHTHS), *last])


@dataclass(frozen=True)
class Path:
    samples: np.ndarray  # (samples, parameters, runs), at `sample_steps`
    steps: int

    def select(self, runs: np.ndarray) -> "Path":
        """The runs at which this mask is true."""
        return self if runs.all() else Path(np.compress(runs, self.samples, axis=-1), self.steps)

    @cached_property
    def moves(self) -> np.ndarray:
        """The samples less the start, with each coordinate as a share of its greatest move, which removes its units."""
        moves = self.samples - self.samples[START]
        reach = np.maximum(moves.max(axis=0), -moves.min(axis=0))
        # A coordinate that moves by the others' rounding alone must not be magnified.
        rounding = 1e3 * np.finfo(moves.dtype).eps * reach.max(axis=0)
        return np.divide(moves, np.maximum(reach, rounding + np.finfo(moves.dtype).tiny), out=moves)

    @cached_property
    def is_still(self) -> np.ndarray:
        end = self.samples[END]
        moved = np.maximum(np.abs(end - self.samples[PREVIOUS]), np.abs(end - self.samples[LAST_STEPS]))
        return np.all(moved <= 8 * np.finfo(end.dtype).eps * np.abs(end), axis=0)

    @cached_property
    def late_headway(self) -> np.ndarray:
        """The share of the ground covered in the second half that was kept."""
        return _headway(self.moves[LATE], 0)

    @cached_property
    def last_headway(self) -> np.ndarray:
        """The same for the last few steps."""
        return _headway(self.moves[LAST_STEPS:], 0, 2)

    @cached_property
    def bounces(self) -> np.ndarray:
        """Whether it gives up more than half of the ground that it covers."""
        # Measuring the ground costs far more than seeing that no coordinate ever turns, as is usual.
        falls, rises = (compare(self.samples[HALF + 1 :], self.samples[HALF:-1]) for compare in (np.less, np.greater))
        turns = (falls.any(axis=0) & rises.any(axis=0)).any(axis=0) & ~self.is_still
        if turns.any():
            turning = self.select(turns)
            turns[turns] = np.fmin(turning.late_headway, turning.last_headway) < 0.5
        return turns

    @cached_property
    def drifts(self) -> np.ndarray:
        """Whether it is still going somewhere, and further than its last steps scatter."""
        away = _length(self.moves[[HALF, *range(-5, -1)]] - self.moves[END])
        return (self.late_headway > 0.7) & (away[0] > 2 * away[1:].max(axis=0))

    def has_slowed(self) -> np.ndarray:
        """Whether its last eighth covered far less ground than its fifth, as when a schedule has run out."""
        legs = _length(np.diff(self.samples[LATE], axis=0))
        return legs[-1] <= 0.25 * legs[0]

    def is_at_rest(self, errors: np.ndarray, tolerance: float) -> np.ndarray:
        """Whether a run with these errors at its samples has come within the tolerance, and is not passing through.

        Toward the end, the error may fall at most three times as fast as a steady geometric approach would.
        """
        share_left = 1 - sample_steps(self.steps)[:, None] / max(self.steps, 1)
        is_steady = errors <= tolerance * (np.maximum(errors.max(axis=0), 1) / tolerance) ** (3 * share_left)
        is_steady = is_steady[SEVEN_EIGHTHS] & is_steady[LAST_STEPS:].all(axis=0)
        is_steady &= (errors[PREVIOUS] <= tolerance) | (errors[END] <= 1e-6 * tolerance)  # one step may land exactly
        return is_steady | np.all(errors[PREVIOUS:] <= 0.01 * tolerance, axis=0)

    def may_be_at_rest(self, tolerance: float) -> np.ndarray:
        """A looser `is_at_rest` that needs no minimum, which spares most runs the search for one."""
        end = self.samples[END]
        whole, late, last = (_largest(self.samples[at] - end) for at in (START, SEVEN_EIGHTHS, PREVIOUS))
        whole += 1e3 * np.finfo(end.dtype).eps / tolerance * _largest(end)
        is_steady = (last <= 4 * tolerance * whole) & (late <= 4 * tolerance ** (5 / 8) * whole)
        return is_steady | (last <= 0.04 * tolerance * whole) | (self.steps < 32)

    def is_still_within(self, share: float) -> np.ndarray:
        """Whether the last eighth of the steps moved it by at most this share of its whole way."""
        end = self.samples[END]
        return _largest(self.samples[SEVEN_EIGHTHS] - end) <= share * _largest(self.samples[START] - end)

    def grows_geometrically(self) -> np.ndarray:
        """Whether the distance from the start keeps multiplying, faster than a transient's power of the step."""
        moves = np.abs(self.samples[[QUARTER, HALF, THREE_QUARTERS, END]] - self.samples[START])
        quarter, half, three_quarters, end = moves.max(axis=1)
        early, late = np.log(half / quarter), np.log(end / three_quarters)
        # Any power of the step has late/early = 0.42; a geometric run has 1.
        grows = (three_quarters > half) & (late > 0) & (late >= 0.6 * early) & (end > 2.5 * half)
        if grows.any():
            grows[grows] = self.select(grows)._is_no_beat()
        if self.steps <= _SHORT_RUN:  # the start still hides the growth, but the last steps may lengthen by one factor
            legs = _largest(np.diff(self.samples[-4:], axis=0))
            before, last = legs[1:] / legs[:-1]
            grows |= np.abs(last - before) < 1e-3 * (last - 1)
        # In its own units, one coordinate may grow unseen beside a larger one that has arrived.
        return grows | np.any((moves[3] > 10 * moves[2]) & (moves[2] > 10 * (moves[0] + moves[1])), axis=0)

    def _is_no_beat(self) -> np.ndarray:
        """Slow beats, seen only now and then, can look like growth. From step to step they bend the other way."""
        lengths = _largest(self.samples - self.samples[START])
        before, last, end = lengths[-5::2]
        bends_up = (last > before) & (end - last >= last - before - 16 * np.finfo(end.dtype).eps * end)
        rises = np.all(np.diff(lengths[[-7, -6, -5]], axis=0) >= 0, axis=0) & (end >= lengths.max(axis=0))
        return (bends_up & rises) | (end > 100 * lengths[:THREE_QUARTERS].max(axis=0))

    def outruns_its_start(self) -> np.ndarray:
        """Whether it moves far more at the end than its first steps' pace accounts for, as noisy growth does."""
        pace = _largest(self.samples[EARLY] - self.samples[START]) / max(sample_steps(self.steps)[EARLY], 1)
        return _largest(self.samples[END] - self.samples[SEVEN_EIGHTHS]) > 10 * max(self.steps, 100) * pace


def _largest(vectors: np.ndarray) -> np.ndarray:
    return np.abs(vectors).max(axis=-2)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...ir,...ir->...r", vectors, vectors))


def _headway(points: np.ndarray, *since: int) -> np.ndarray:
    """The distance from one of the points to the last, over the length of the way; the least for any of `since`."""
    legs = _length(np.diff(points, axis=0))
    return np.fmin.reduce([_length(points[-1] - points[first]) / legs[first:].sum(axis=0) for first in since])
