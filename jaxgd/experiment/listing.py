"""Everything that a config can name."""

import inspect
from collections.abc import Callable
from typing import Any

from jaxgd.experiment.config.loading import bundled, load
from jaxgd.experiment.output.strict_json import json_ready
from jaxgd.optimizers import catalogue
from jaxgd.problems import KINDS, Problem

REQUIRED = "required"


def inventory() -> dict[str, dict[str, Any]]:
    """Experiments with their descriptions, and problems and optimizers with their keys and defaults, as JSON."""
    return {
        "experiments": {name: load(name).description for name in bundled()},
        "problems": {name: _problem_keys(KINDS[name]) for name in sorted(KINDS)},
        "optimizers": {name: _defaults(make) for name, make in catalogue.optimizers().items()},
    }


def _problem_keys(make: Callable[..., Problem]) -> dict[str, Any]:
    """With the numbers of a test function's loss, such as Rosenbrock's `a`."""
    keys = _defaults(make)
    return keys if REQUIRED in keys.values() else _defaults(make().loss, skip=1) | keys


def _defaults(function: Any, skip: int = 0) -> dict[str, Any]:
    def shown(default: Any) -> Any:
        if default is inspect.Parameter.empty:
            return REQUIRED
        if hasattr(default, "update") or callable(default):
            return getattr(default, "__name__", type(default).__name__)
        return str(default) if isinstance(default, float) and json_ready(default) is None else json_ready(default)

    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name: shown(p.default) for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
