"""Small real tasks on the data sets that come with scikit-learn, each with a quarter of its rows held out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from jaxgd.core.builtin import BuiltIn
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.names import Tree
from jaxgd.problems.classification import logistic, softmax
from jaxgd.problems.least_squares import least_squares
from jaxgd.problems.network import network


@dataclass(frozen=True, eq=False)
class HeldOutError(BuiltIn):
    """On rows that training never sees: the share that a classifier gets wrong, or else the loss."""

    problem: Problem
    rows: tuple[np.ndarray, np.ndarray]

    def __call__(self, params: Tree, data: Tree) -> jax.Array:
        if "accuracy" in self.problem.metrics:
            return 1 - self.problem.metrics["accuracy"](params, self.rows)
        return self.problem.loss(params, self.rows)


def problems() -> dict[str, Problem]:
    """All of them by name, from the simplest."""
    try:
        from sklearn import datasets
    except ImportError as error:
        raise InputError("the learning suite needs its data; install it with: pip install 'jaxgd[suites]'") from error

    x, progression = datasets.load_diabetes(return_X_y=True)
    digits = datasets.load_digits(return_X_y=True)
    classifier = partial(network, hidden=[32], activation="relu", classify=True)
    return {
        "diabetes_least_squares": _task(least_squares, x, progression / progression.std()),
        "cancer_logistic": _task(partial(logistic, l2=1e-3), *datasets.load_breast_cancer(return_X_y=True)),
        "digits_softmax": _task(partial(softmax, l2=1e-3), *digits),
        "digits_network": _task(classifier, *digits),
    }


def _task(make: Callable[[np.ndarray, np.ndarray], Problem], x: np.ndarray, y: np.ndarray) -> Problem:
    """Every fourth row is held out, and the others set the scale of each feature."""
    is_held = np.arange(len(y)) % 4 == 3
    spread = x[~is_held].std(axis=0)
    x = (x - x[~is_held].mean(axis=0)) / np.where(spread > 0, spread, 1)
    problem = make(x[~is_held], y[~is_held])
    held_out = HeldOutError(problem, (x[is_held], y[is_held].astype(problem.data[1].dtype)))
    return problem.replace(metrics={**problem.metrics, "held_out": held_out})
