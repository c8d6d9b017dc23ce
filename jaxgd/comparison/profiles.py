"""The mathematics of benchmarking, on plain arrays. A cost is infinite where an optimizer failed."""

import numpy as np

_SEARCHES = 200


def performance_ratios(costs: np.ndarray) -> np.ndarray:
    """Dolan and Moré's: each cost over the least on its problem. Rows are optimizers, and columns problems.

    >>> performance_ratios(np.array([[1, 2, np.inf], [2, 1, 3]])).tolist()
    [[1.0, 2.0, inf], [2.0, 1.0, 1.0]]
    """
    least = costs.min(axis=0)
    with np.errstate(all="ignore"):
        return np.where(np.isinf(costs), np.inf, np.where(costs == least, 1.0, costs / least))


def shares_within(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The share of the values that are at most each limit, which is what a profile plots.

    >>> shares_within(np.array([1, 2, 2, np.inf]), np.array([1, 2])).tolist()
    [0.25, 0.75]
    """
    return np.searchsorted(np.sort(values), limits, "right") / len(values)


def ranks(costs: np.ndarray) -> np.ndarray:
    """Ranks along the first axis, from 1. Equal costs share the mean of their ranks.

    >>> ranks(np.array([5, 3, 3, np.inf])).tolist()
    [3.0, 1.5, 1.5, 4.0]
    """
    return np.array([np.sum(costs < own, axis=0) + (np.sum(costs == own, axis=0) + 1) / 2 for own in costs])


def ranks_by_trials(costs: list[np.ndarray]) -> np.ndarray:
    """Each optimizer's mean rank after 1, 2, … trials, from its cost on every trial, over random orders of them."""
    random, most = np.random.default_rng(0), max(map(len, costs))
    searches = []
    for own in costs:
        best_so_far = np.minimum.accumulate(random.permuted(np.tile(own, (_SEARCHES, 1)), axis=1), axis=1)
        searches.append(np.pad(best_so_far, [(0, 0), (0, most - len(own))], "edge"))
    return ranks(np.array(searches)).mean(axis=1)
