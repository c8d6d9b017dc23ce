"""What the compiled loop is given for each run, and what it carries from step to step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxgd.core.step import State
from jaxgd.names import Tree

# The traced settings by name: the optimizer's numbers, the problem's as `problem.<name>`, and `seed`.
# The leaves of the first model state are among them, as `model_state[0]` and so on.
Values = Mapping[str, Any]


class Target(NamedTuple):
    """A run meets its tolerance while every flat parameter is within `radius` of `point`. NaN is never met."""

    point: Any
    radius: Any


class Arrival(NamedTuple):
    """The run as it was at the step since which it has been within its target."""

    step: Any
    params: Any  # flat
    extra_evaluations: Any
    model_state: Tree
    state: State | None  # kept for a single run


class Carry(NamedTuple):
    state: State
    arrival: Arrival | None  # kept under a tolerance


class RunInputs(NamedTuple):
    """What each run has of its own, beside its carry."""

    values: Values
    target: Target | None
