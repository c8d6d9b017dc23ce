"""How well a model fits, and how sure its coefficients are."""

import numpy as np

from jaxgd.names import Tree
from jaxgd.problems import Problem, qr
from jaxgd.tables.model import Model


def standard_errors(problem: Problem) -> Tree:
    """The usual ones, from the Hessian of the mean loss at the optimum. NaN for what the data leaves undecided.

    None where there is no optimum, and under a penalty, whose bias they would hide.
    """
    optimum, factor = problem.optimum, problem.solution.hessian.at_optimum
    if optimum is None or factor is None or problem.numbers.get("l2"):
        return None
    root, null = qr.whitening(factor)
    freedom = problem.rows - root.shape[1]
    variance = 1 / problem.rows
    if problem.structure.is_quadratic:
        variance = 2 * optimum.loss / freedom if freedom else np.nan
    sizes = np.linalg.norm(factor, axis=0)
    is_undecided = (np.linalg.norm(null, axis=1) * sizes > 1e-8) | (sizes == 0)
    return problem.layout.unflatten(np.where(is_undecided, np.nan, np.sqrt(variance) * np.linalg.norm(root, axis=1)))


def scores(model: Model, problem: Problem) -> dict[str, float]:
    """R² or accuracy, on the rows that were fitted. Without an intercept R² is measured about 0, as is usual."""
    x, y = problem.data
    with np.errstate(all="ignore"):  # a run may have diverged
        outputs = model.outputs(x.reshape(len(x), -1))
        if problem.structure.is_quadratic:
            centre = y.mean() if "b" in problem.init else 0
            return {"r_squared": float(1 - np.sum((y - outputs) ** 2) / np.sum((y - centre) ** 2))}
    return {"accuracy": float(np.mean(outputs.argmax(axis=1) == y)) if np.isfinite(outputs).all() else np.nan}
