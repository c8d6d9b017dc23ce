"""What the parameters at a few fixed steps say of a run."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from jaxgd.masks import namespace, only_where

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


class Path:
    """Samples of shape (samples, parameters, runs), taken `at` the `sample_steps`. Both may be traced."""

    def __init__(self, samples: np.ndarray, at: np.ndarray) -> None:
        self.samples, self.at, self.steps, self.xp = samples, at, at[END], namespace(samples)

    def select(self, runs: np.ndarray) -> "Path":
        """The runs at these positions, with what is already known of them."""
        selected = Path(self.samples.take(runs, -1), self.at)
        known = vars(self).keys() - vars(selected).keys()
        vars(selected).update({name: vars(self)[name].take(runs, -1) for name in known})
        return selected

    @cached_property
    def reach(self) -> np.ndarray:
        """Each coordinate's greatest move from the start."""
        start = self.samples[START]
        return self.xp.maximum(self.samples.max(axis=0) - start, start - self.samples.min(axis=0))

    @cached_property
    def _per_reach(self) -> np.ndarray:
        # A coordinate that moves by the others' rounding alone must not be magnified.
        limits = np.finfo(self.samples.dtype)
        return 1 / self.xp.maximum(self.reach, 1e3 * limits.eps * self.reach.max(axis=0) + limits.tiny)

    @cached_property
    def is_still(self) -> np.ndarray:
        end = self.samples[END]
        moved = self.xp.maximum(abs(end - self.samples[PREVIOUS]), abs(end - self.samples[LAST_STEPS]))
        return (moved <= 8 * np.finfo(end.dtype).eps * abs(end)).all(axis=0)

    @cached_property
    def late_headway(self) -> np.ndarray:
        """The share of the ground covered in the second half that was kept."""
        return self._length(HALF, END) / self._ground(LATE)

    @cached_property
    def last_headway(self) -> np.ndarray:
        """The same for the last 16 steps or the last 4, whichever is less."""
        last_four = self._ground(range(-5, 0))
        last_sixteen = self._ground(range(-7, -4)) + last_four
        return self.xp.fmin(self._length(-7, END) / last_sixteen, self._length(-5, END) / last_four)

    @cached_property
    def bounces(self) -> np.ndarray:
        """Whether it gives up more than half of the ground that it covers."""
        # Measuring the ground costs far more than seeing that no coordinate ever turns, as is usual.
        before, after = self.samples[HALF:-1], self.samples[HALF + 1 :]
        turns = ((after < before).any(axis=0) & (after > before).any(axis=0)).any(axis=0) & ~self.is_still
        return only_where(turns, lambda path: self.xp.fmin(path.late_headway, path.last_headway) < 0.5, turns, self)

    @cached_property
    def drifts(self) -> np.ndarray:
        """Whether it is still going somewhere, and further than its last steps scatter."""
        scatter = self.xp.stack([self._length(sample, END) for sample in range(-5, -1)]).max(axis=0)
        return (self.late_headway > 0.7) & (self._length(HALF, END) > 2 * scatter)

    def has_slowed(self) -> np.ndarray:
        """Whether its last eighth covered far less ground than its fifth, as when a schedule has run out."""
        return _norm(self._move(SEVEN_EIGHTHS, END)) <= 0.25 * _norm(self._move(HALF, FIVE_EIGHTHS))

    def is_at_rest(self, errors: np.ndarray, tolerance: float) -> np.ndarray:
        """Whether a run with these errors at its samples has come within the tolerance, and is not passing through.

        Toward the end, the error may fall at most three times as fast as a steady geometric approach would.
        """
        share_left = 1 - self.at[SEVEN_EIGHTHS:, None] / self.xp.maximum(self.steps, 1)
        allowed = tolerance * (self.xp.maximum(errors.max(axis=0), 1) / tolerance) ** (3 * share_left)
        is_steady = (errors[SEVEN_EIGHTHS:] <= allowed).all(axis=0)
        is_steady &= (errors[PREVIOUS] <= tolerance) | (errors[END] <= 1e-6 * tolerance)  # one step may land exactly
        return is_steady | (errors[PREVIOUS:] <= 0.01 * tolerance).all(axis=0)

    def may_be_at_rest(self, tolerance: float) -> np.ndarray:
        """A looser `is_at_rest` that needs no minimum, which spares most runs the search for one."""
        whole, late, last = (self._largest_move(sample, END) for sample in (START, SEVEN_EIGHTHS, PREVIOUS))
        whole += 1e3 * np.finfo(whole.dtype).eps / tolerance * abs(self.samples[END]).max(axis=0)
        is_steady = (last <= 4 * tolerance * whole) & (late <= 4 * tolerance ** (5 / 8) * whole)
        return is_steady | (last <= 0.04 * tolerance * whole) | (self.steps < 32)

    def is_still_within(self, share: float) -> np.ndarray:
        """Whether the last eighth of the steps moved it by at most this share of its whole way."""
        return self._largest_move(SEVEN_EIGHTHS, END) <= share * self._largest_move(START, END)

    def grows_geometrically(self) -> np.ndarray:
        """Whether the distance from the start keeps multiplying, faster than a transient's power of the step."""
        moves = [abs(self._move(START, sample)) for sample in (QUARTER, HALF, THREE_QUARTERS, END)]
        quarter, half, three_quarters, end = (move.max(axis=0) for move in moves)
        early, late = self.xp.log(half / quarter), self.xp.log(end / three_quarters)
        # Any power of the step has late/early = 0.42; a geometric run has 1.
        grows = (three_quarters > half) & (late > 0) & (late >= 0.6 * early) & (end > 2.5 * half)
        grows = only_where(grows, Path._is_no_beat, grows, self)
        # In a short run the start still hides the growth, but the last steps may lengthen by one factor.
        grows |= only_where(~grows & (self.steps <= _SHORT_RUN), Path._lengthens, self.xp.zeros_like(grows), self)
        # In its own units, one coordinate may grow unseen beside a larger one that has arrived.
        return grows | ((moves[3] > 10 * moves[2]) & (moves[2] > 10 * (moves[0] + moves[1]))).any(axis=0)

    def _is_no_beat(self) -> np.ndarray:
        """Slow beats, seen only now and then, can look like growth. From step to step they bend the other way."""
        lengths = abs(self.samples - self.samples[START]).max(axis=1)
        before, last, end = lengths[-5::2]
        bends_up = (last > before) & (end - last >= last - before - 16 * np.finfo(end.dtype).eps * end)
        rises = (lengths[-6:-4] >= lengths[-7:-5]).all(axis=0) & (end >= lengths.max(axis=0))
        return (bends_up & rises) | (end > 100 * lengths[:THREE_QUARTERS].max(axis=0))

    def _lengthens(self) -> np.ndarray:
        first, second, third = (self._largest_move(*leg) for leg in pairwise(range(-4, 0)))
        return abs(third / second - second / first) < 1e-3 * (third / second - 1)

    def outruns_its_start(self) -> np.ndarray:
        """Whether it moves far more at the end than its first steps' pace accounts for, as noisy growth does."""
        pace = self._largest_move(START, EARLY) / max(self.at[EARLY], 1)
        return self._largest_move(SEVEN_EIGHTHS, END) > 10 * max(self.steps, 100) * pace

    def _move(self, first: int, second: int) -> np.ndarray:
        return self.samples[second] - self.samples[first]

    def _largest_move(self, first: int, second: int) -> np.ndarray:
        return abs(self._move(first, second)).max(axis=0)

    def _length(self, first: int, second: int) -> np.ndarray:
        """Of a move, with each coordinate as a share of its reach, which removes its units."""
        return _norm(self._move(first, second) * self._per_reach)

    def _ground(self, samples: Sequence[int]) -> np.ndarray:
        """The length of the way through these samples."""
        return sum(self._length(*leg) for leg in pairwise(samples))  # type: ignore[return-value]


def _norm(vectors: np.ndarray) -> np.ndarray:
    xp = namespace(vectors)
    return xp.sqrt(xp.einsum("ir,ir->r", vectors, vectors))
