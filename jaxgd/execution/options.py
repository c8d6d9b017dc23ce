"""What `descend` and `sweep` are asked for, checked once."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxgd import usercode
from jaxgd._compiler import BACKENDS, Context, JaxFlags
from jaxgd.errors import InputError, unknown
from jaxgd.names import Tree
from jaxgd.status import DEFAULT_TOLERANCE
from jaxgd.validation import check_int, is_number

MOST_STEPS = 2_000_000_000  # optax counts steps in int32
RECORDABLE = ("gradients", "state", "step_sizes")
RESULT_NAMES = ("loss", "status", "reason", "steps", "evaluations", "step", "point", "params", "path")
NO_STEPS = np.zeros(0, int)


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
    backend: str = "auto"
    save_steps: np.ndarray = field(default_factory=lambda: NO_STEPS)  # those of the path or curve
    flags: JaxFlags = field(default_factory=JaxFlags.current)

    def __post_init__(self) -> None:
        self.steps = check_int("steps", self.steps, 0, MOST_STEPS)
        self.seed = check_int("seed", self.seed, 0, 2**32 - 1)
        if self.batch_size is not None:
            self.batch_size = check_int("batch_size", self.batch_size, 1)
        if self.tolerance is not None and not (is_number(self.tolerance) and 0 < self.tolerance < 1):
            raise InputError(f"tolerance is a relative error, between 0 and 1, but is {self.tolerance!r}")
        self.dtype = float_type(self.dtype)
        if self.backend not in BACKENDS:
            raise unknown("backend", self.backend, BACKENDS)
        self.record = tuple(sorted(_names(self.record), key=str))
        for name in self.record:
            if name not in RECORDABLE:
                raise unknown("record", name, RECORDABLE)
        named = self.metrics if isinstance(self.metrics, Mapping) else {name: name for name in _names(self.metrics)}
        for name in named:
            if not isinstance(name, str) or not name.isidentifier() or name in (*RESULT_NAMES, *RECORDABLE):
                raise InputError(f"{name!r} cannot name a metric; give a mapping such as {{'held_out': function}}")
        self.metrics = {name: usercode.load(m) if usercode.is_reference(m) else m for name, m in named.items()}

    def replace(self, **changes: Any) -> "Options":
        """These options with some changed, checked again."""
        valid = [option.name for option in dataclasses.fields(self)]
        for name in changes:
            if name not in valid:
                raise unknown("option", name, valid)
        return dataclasses.replace(self, **changes)

    @property
    def bound(self) -> float:
        """The relative error within which a run has converged."""
        return self.tolerance or DEFAULT_TOLERANCE

    @property
    def context(self) -> Context:
        return Context.current(self.dtype, self.backend, self.flags)


def float_type(dtype: Any) -> np.dtype:
    name = getattr(dtype, "__name__", str(dtype))
    if name not in ("float64", "float32"):
        raise unknown("dtype", name, ["float64", "float32"])
    return np.dtype(name)


def _names(names: Any) -> Iterable[Any]:
    if names is None:
        return ()
    return names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
