"""A sparse regression, and the penalty at which each of its weights leaves 0."""

from typing import Any

import numpy as np

import jaxgd


def problem() -> jaxgd.Problem:
    """40 rows of 6 correlated features, of which the first three matter."""
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 6)) + 0.5 * random.normal(size=(40, 1))
    y = x[:, :3] @ [3, -2, 1] + random.normal(size=40)
    return jaxgd.least_squares(x, y, "half_mean", l1=0.3)


def findings(results: Any) -> dict[str, str]:
    table = results.sweeps["path"]
    largest = (table["problem.l1"] * (table["params.w"] != 0)).max("problem.l1").values
    entries = [f"w[{index}] at {largest[index]:.2g}" for index in np.argsort(-largest) if largest[index]]
    return {"As the penalty falls, when does each weight leave 0?": f"{', '.join(entries) or 'None does'}."}
