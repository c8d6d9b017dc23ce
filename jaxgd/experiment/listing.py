"""Everything that a config can name."""

import inspect
from typing import Any

from jaxgd.experiment.config.loading import bundled, load
from jaxgd.experiment.output.strict_json import json_ready
from jaxgd.optimizers import catalogue
from jaxgd.problems import KINDS

REQUIRED = "required"


def inventory() -> dict[str, dict[str, Any]]:
    """Experiments with their descriptions, and problems and optimizers with their keys and defaults, as JSON."""
    kinds = sorted(KINDS.items())
    return {
        "experiments": {name: load(name).description for name in bundled()},
        # A test function takes nothing itself, but its loss may have numbers.
        "problems": {name: _defaults(make) or _defaults(make().loss, skip=1) for name, make in kinds},
        "optimizers": {name: _defaults(make) for name, make in catalogue.optimizers().items()},
    }


def _defaults(function: Any, skip: int = 0) -> dict[str, Any]:
    def shown(default: Any) -> Any:
        if default is inspect.Parameter.empty:
            return REQUIRED
        if hasattr(default, "update") or callable(default):
            return getattr(default, "__name__", type(default).__name__)
        return str(default) if isinstance(default, float) and json_ready(default) is None else json_ready(default)

    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name: shown(p.default) for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
