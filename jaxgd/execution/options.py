"""What `descend` and `sweep` are asked for, checked once."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from jaxgd import usercode
from jaxgd._compiler import BACKENDS, Context, JaxFlags
from jaxgd.core.minibatch import SAMPLINGS
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, unknown
from jaxgd.execution.space import Space
from jaxgd.names import Tree
from jaxgd.signatures import changes_to, with_keywords
from jaxgd.status import DEFAULT_TOLERANCE
from jaxgd.validation import Count, Number, Seed, Whole, expected, one_of, validate

MOST_STEPS = 2_000_000_000  # optax counts steps in int32
RECORDABLE = ("gradients", "state", "step_sizes")
RESULT_NAMES = ("loss", "status", "reason", "steps", "steps_taken", "evaluations", "step", "point", "params", "path")
NO_STEPS = np.zeros(0, int)
# The options that may be axes of a sweep.
AXES = ("seed", "batch_size", "sampling", "steps", "epochs")

# Configs are checked against these types too.
Steps = Annotated[Whole, Field(ge=0, le=MOST_STEPS)]
Tolerance = Annotated[Number, Field(gt=0, lt=1), expected("a relative error, between 0 and 1")]
Epochs = Annotated[Number, Field(ge=0), expected("a number of passes over the rows")]
Sampling = Annotated[str, one_of(*SAMPLINGS)]
FloatName = Annotated[str, one_of("float64", "float32")]
Backend = Annotated[str, one_of(*BACKENDS)]
_Recordable = Annotated[str, one_of(*RECORDABLE)]


@dataclass
class Options:
    """One of `steps` and `epochs` is given. `on` then counts the steps."""

    steps: int = None  # type: ignore[assignment]
    init: Tree = None
    tolerance: float | None = None
    batch_size: int | None = None
    seed: int = 0
    dtype: Any = "float64"
    metrics: Any = ()
    record: Any = ()
    backend: str = "auto"
    epochs: float | None = None
    sampling: str = "reshuffle"
    save_steps: np.ndarray = field(default_factory=lambda: NO_STEPS)  # those of the path or curve
    flags: JaxFlags = field(default_factory=JaxFlags.current)

    def __post_init__(self) -> None:
        if self.steps is not None and self.epochs is not None:
            raise InputError("give either steps or epochs, not both")
        if self.epochs is not None:
            self.epochs = validate("epochs", self.epochs, Epochs)
        elif self.steps is None:
            raise InputError("it has no steps; add a value, as in steps = 1000, or give epochs")
        else:
            self.steps = validate("steps", self.steps, Steps)
        self.sampling = validate("sampling", self.sampling, Sampling)
        self.seed = validate("seed", self.seed, Seed)
        if self.batch_size is not None:
            self.batch_size = validate("batch_size", self.batch_size, Count)
        if self.tolerance is not None:
            self.tolerance = validate("tolerance", self.tolerance, Tolerance)
        self.dtype = float_type(self.dtype)
        self.backend = validate("backend", self.backend, Backend)
        self.record = tuple(sorted(validate("record", name, _Recordable) for name in _names(self.record)))
        named = self.metrics if isinstance(self.metrics, Mapping) else {name: name for name in _names(self.metrics)}
        for name in named:
            if not isinstance(name, str) or not name.isidentifier() or name in (*RESULT_NAMES, *RECORDABLE):
                raise InputError(f"{name!r} cannot name a metric; give a mapping such as {{'held_out': function}}")
        self.metrics = {name: usercode.load(m) if usercode.is_reference(m) else m for name, m in named.items()}

    def replace(self, **changes: Any) -> "Options":
        """These options with some changed, checked again."""
        if not changes:
            return self
        valid = [option.name for option in dataclasses.fields(self)]
        for name in changes:
            if name not in valid:
                raise unknown("option", name, valid)
        unset: dict[str, Any] = {"steps": None, "epochs": None} if changes.keys() & {"steps", "epochs"} else {}
        return dataclasses.replace(self, **{**unset, **changes})

    def on(self, problem: Problem) -> "Options":
        """With the steps counted, and no batch size if every step sees all the rows."""
        options = self
        if self.batch_size and self.batch_size >= problem.rows and self.sampling != "independent":
            options = options.replace(batch_size=None)
        if self.epochs is not None:
            batches = problem.rows / options.batch_size if options.batch_size else 1
            options = options.replace(steps=math.ceil(round(self.epochs * batches, 6)))
        return options

    def is_noisy_on(self, problem: Problem) -> bool:
        """Whether the steps are random."""
        return self.batch_size is not None or "key" in problem.asks

    @property
    def bound(self) -> float:
        """The relative error within which a run has converged."""
        return self.tolerance or DEFAULT_TOLERANCE

    @property
    def context(self) -> Context:
        return Context.current(self.dtype, self.backend, self.flags)


# For a function that runs again with `**changes` to these options.
takes_changes = with_keywords(
    *changes_to(*(option.name for option in dataclasses.fields(Options) if option.name not in ("save_steps", "flags"))),
    hidden=["save_steps"],
)


def options_of(space: Space, given: Mapping[str, Any]) -> Options:
    """A call's options. Its length may be among the settings instead, and is then that of the first run."""
    length = {name: given.get(name) for name in ("steps", "epochs")}
    length |= {name: space.settings(0)[name] for name in length if name in space.axes}
    if all(value is None for value in length.values()):
        length = {name: space.fixed.pop(name, None) for name in length}
    others = {name: value for name, value in given.items() if name not in length}
    others |= {"sampling": space.fixed.pop("sampling")} if "sampling" in space.fixed else {}
    return Options(length["steps"], epochs=length["epochs"]).replace(**others)  # type: ignore[arg-type]


def float_type(dtype: Any) -> np.dtype:
    return np.dtype(validate("dtype", getattr(dtype, "__name__", str(dtype)), FloatName))


def _names(names: Any) -> Iterable[Any]:
    if names is None:
        return ()
    return names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
