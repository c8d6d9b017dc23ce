"""A metric, which is a name, a function or a held-out problem, as a problem whose loss it is."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jaxgd.core.keywords import PROVIDED
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, unknown
from jaxgd.objective import snapshot


def metric_as_problem(problem: Problem, name: str, metric: Any, first: Problem) -> Problem:
    """A snapshot. `first` is the problem as it was given, before any setting such as `problem.hidden` remade it."""
    if isinstance(metric, Problem):
        found = _held_out(problem, name, metric, first)
    elif callable(metric):
        found = Problem(metric, problem.init, problem.data if _required_arguments(metric) == 2 else None)
    elif isinstance(metric, str) and metric in problem.metrics:
        found = Problem(problem.metrics[metric], problem.init, problem.data)
    else:
        raise unknown("metric", metric, problem.metrics)
    if "model_state" in found.asks and problem.model_state is None:
        raise InputError(f"the metric {name} takes model_state, but the problem has none")
    if found.init is problem.init:
        vars(found)["layout"] = problem.layout  # so that a random start is not drawn again
    if (state := problem.model_state if "model_state" in found.asks else None) is not found.model_state:
        found = found.replace(model_state=state)
    return snapshot(found, f"the metric {name}")


def _held_out(problem: Problem, name: str, metric: Problem, first: Problem) -> Problem:
    if problem is not first:
        # A held-out copy of the model follows it to each width and activation.
        changed = [(first.loss, problem.loss), *((x, problem.metrics.get(key)) for key, x in first.metrics.items())]
        loss = next((new for old, new in changed if inspect.unwrap(old) == inspect.unwrap(metric.loss)), None)
        if loss is None and metric.is_built_in and problem.loss != first.loss:
            raise InputError(f"the metric {name} cannot follow the problem's settings; make it as the problem was made")
        metric = replace(metric, loss=loss or metric.loss, init=problem.init)
    if metric.layout != problem.layout:
        raise InputError(f"the metric {name} has parameters {metric.layout.shapes}; expected {problem.layout.shapes}")
    scaling = None if metric.scaling is problem.scaling else problem.scaling
    if scaling and metric.features is not None and metric.features.shape[1:] == scaling.mean.shape:
        return metric.standardised(scaling)
    return metric


def _required_arguments(function: Callable[..., Any]) -> int:
    with suppress(ValueError):  # some compiled functions have no signature
        taken = [each for each in inspect.signature(function).parameters.values() if each.name not in PROVIDED]
        return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in taken)
    return 1
