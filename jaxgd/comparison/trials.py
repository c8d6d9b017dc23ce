"""The settings that tuning tries, and which of them is the best."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.execution import space


def trials_of(settings: Mapping[str, Any], budget: int, seed: int) -> space.Space:
    """Even steps along a single range, all of a few listed choices, or else a random sample."""
    if not isinstance(settings, Mapping):
        raise InputError("give its settings, as in {'optimizer': optax.adam, 'learning_rate': {'log': [1e-3, 1]}}")
    flat = space.flatten(settings)
    ranges = [name for name, value in flat.items() if isinstance(value, Mapping)]
    if flat.keys() & {"seed", "steps", "epochs"}:
        raise InputError("steps and seeds are the same for every optimizer; give them to the comparison")
    for name in ranges:
        if "num" in flat[name]:
            raise InputError(f"{name}: the budget sets the number of trials; leave num out")
    grid = space.grid(flat | {name: {**flat[name], "num": budget if len(ranges) == 1 else 1} for name in ranges})
    return grid if len(ranges) < 2 and grid.size <= budget else space.sampled(flat, budget, seed)


def settings_of(trials: space.Space, number: int) -> dict[str, Any]:
    """The tuned settings of one trial."""
    return {name: value for name, value in trials.settings(number).items() if name in trials.axes}


def best_trial(costs: np.ndarray) -> int:
    """The row of costs, one for each seed, that has the fewest failures and then the lowest median."""
    merits = list(zip(np.isinf(costs).sum(axis=1).tolist(), np.median(costs, axis=1).tolist(), strict=True))
    best = min(merits)
    tied = [number for number, merit in enumerate(merits) if merit == best]
    return tied[len(tied) // 2]  # the middle of a plateau, which is no edge


def edges_of(trials: space.Space, settings: Mapping[str, Any]) -> dict[str, str]:
    """Whether it is "low" or "high", for each setting that is at an end of what was tried."""
    edges = {}
    for name, axis in trials.axes.items():
        if axis.dtype == object or len(tried := np.unique(axis)) < 2:
            continue
        # A random sample's edge is half as deep as a row of a grid with as many points.
        depth = max(1, int(len(tried) / trials.size ** (1 / len(trials.axes))) // 2) if trials.is_list else 1
        if settings[name] >= tried[-depth]:
            edges[name] = "high"
        elif settings[name] <= tried[depth - 1] and tried[0] != 0:  # a momentum or a penalty goes no lower than 0
            edges[name] = "low"
    return edges
