"""What `descend` and `sweep` are asked for, checked once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxgd import status, usercode
from jaxgd.errors import InputError, unknown
from jaxgd.execution.kernel import RECORDABLE
from jaxgd.names import Tree
from jaxgd.validation import check_int, is_number

MOST_STEPS = 2_000_000_000  # optax counts steps in int32
RESULT_NAMES = ("loss", "status", "reason", "steps", "evaluations", "step", "point", "params", "path")
_NO_STEPS = np.zeros(0, int)
_LOOKS_PER_DOUBLING = 16


@dataclass
class Options:
    steps: int
    init: Tree = None
    tolerance: float | None = None
    batch_size: int | None = None
    seed: int = 0
    dtype: Any = "float64"
    metrics: Any = ()
    record: Any = ()
    kept_steps: np.ndarray = field(default_factory=lambda: _NO_STEPS)  # those of the path or curve

    def __post_init__(self) -> None:
        self.steps = check_int("steps", self.steps, 0, MOST_STEPS)
        self.seed = check_int("seed", self.seed, 0, 2**32 - 1)
        if self.tolerance is not None and not (is_number(self.tolerance) and 0 < self.tolerance < 1):
            raise InputError(f"tolerance is a relative error, between 0 and 1, but is {self.tolerance!r}")
        self.dtype = float_type(self.dtype)
        self.record = tuple(sorted(_names(self.record), key=str))
        for name in set(self.record) - set(RECORDABLE):
            raise unknown("record", name, RECORDABLE)
        named = self.metrics if isinstance(self.metrics, Mapping) else {name: name for name in _names(self.metrics)}
        for name in named:
            if not isinstance(name, str) or not name.isidentifier() or name in (*RESULT_NAMES, *RECORDABLE):
                raise InputError(f"{name!r} cannot name a metric; give a mapping such as {{'held_out': function}}")
        self.metrics = {name: usercode.load(m) if usercode.is_reference(m) else m for name, m in named.items()}

    @property
    def bound(self) -> float:
        """The relative error within which a run has converged."""
        return self.tolerance or status.DEFAULT_TOLERANCE

    @cached_property
    def check_steps(self) -> np.ndarray:
        """Where a run is tested against the tolerance: fixed steps, so that no answer depends on the blocks."""
        doublings = _LOOKS_PER_DOUBLING * 2 ** np.arange(28)
        return np.append(doublings[doublings < self.steps], self.steps) if self.tolerance else _NO_STEPS

    @cached_property
    def tolerance_steps(self) -> np.ndarray:
        """Where a run that passed the test may be stopped: every step up to 32, then at most 1/16 apart."""
        if not self.tolerance:
            return _NO_STEPS
        spaced = np.outer(2 ** np.arange(28), np.arange(_LOOKS_PER_DOUBLING, 2 * _LOOKS_PER_DOUBLING))
        steps = np.append(np.arange(_LOOKS_PER_DOUBLING), spaced)
        return np.append(steps[steps < self.steps], self.steps)

    def looks_until(self, check: int) -> np.ndarray:
        """The `tolerance_steps` of the doubling that ends with this check."""
        return self.tolerance_steps[self.tolerance_steps <= check][-_LOOKS_PER_DOUBLING - 1 :]


def float_type(dtype: Any) -> np.dtype:
    name = getattr(dtype, "__name__", str(dtype))
    if name not in ("float64", "float32"):
        raise unknown("dtype", name, ["float64", "float32"])
    return np.dtype(name)


def _names(names: Any) -> Iterable[Any]:
    if names is None:
        return ()
    return names if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def thinned(steps: int, most: int) -> np.ndarray:
    """At most `most` step numbers from 0 to `steps`: each of the first, then ever further apart.

    >>> thinned(1000, 8).tolist()
    [0, 1, 3, 10, 32, 100, 316, 1000]
    """
    if steps < most:
        return np.arange(steps + 1)
    spaced = np.round(np.geomspace(1, steps, most - 1) if most > 2 else [steps]).astype(int)
    return np.append(0, np.maximum(spaced, np.arange(1, most)))
