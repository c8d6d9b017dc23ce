"""A small regression for networks of any width, and Adam with a step size that shrinks with a layer's inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optax

import jaxgd

BASE_WIDTH = 16


def problem(hidden: Sequence[int] = (BASE_WIDTH, BASE_WIDTH)) -> jaxgd.Problem:
    random = np.random.default_rng(0)
    x = random.normal(size=(64, 4))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]
    return jaxgd.network(x, y, hidden=hidden, activation="relu")


def adam_by_width(learning_rate: float) -> optax.GradientTransformation:
    """Adam moves each weight by about the step size, so n inputs move a unit n times as far. This undoes that."""

    def by_width(updates: Any, params: Any) -> Any:
        first, *later = updates["layers"]
        return {"layers": [first, *(each | {"w": each["w"] * BASE_WIDTH / len(each["w"])} for each in later)]}

    return optax.chain(optax.adam(learning_rate), optax.stateless(by_width))


def findings(results: Any) -> dict[str, str]:
    found = {}
    for name, table in results.sweeps.items():
        widths = table["problem.hidden"].values
        rates = [jaxgd.best(table.sel({"problem.hidden": each}), over="seed")["learning_rate"] for each in widths]
        listed = ", ".join(f"{float(rate):.2g} for {width}" for rate, width in zip(rates, widths, strict=True))
        found[f"The best step size of {name}"] = f"{listed}."
    return found
