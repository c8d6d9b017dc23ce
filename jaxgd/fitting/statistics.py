"""How sure a model's coefficients are, and which features fit too well."""

import numpy as np

from jaxgd.names import Tree
from jaxgd.problems import Problem, qr
from jaxgd.tables import Design
from jaxgd.tables.table import listed

_LEAK = 0.999  # the R² of one column that is too good to be true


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


def _each_of(names: list[str]) -> str:
    return f"Each of {listed(names)}" if len(names) > 1 else listed(names)


def leak_notes(design: Design, r_squared: float) -> list[str]:
    """Names the features, among others, that give a numeric target almost exactly."""
    if not r_squared > _LEAK or len(design.recipe["inputs"]) < 2:
        return []
    with np.errstate(all="ignore"):  # a feature may be constant
        names = [
            name
            for name, x in zip(design.features, design.x.T, strict=True)
            if np.corrcoef(x, design.y)[0, 1] ** 2 > _LEAK
        ]
    fix = "If it is derived from the target, set features to leave it out."
    return [f"{_each_of(names)} alone gives {design.target!r} with an R² above {_LEAK}. {fix}"] if names else []


def separation_notes(design: Design) -> list[str]:
    """Names the features on which a threshold parts a class from the others, or does so but for ties."""
    classes = range(len(design.classes))
    lows, highs = (np.array([end(design.x[design.y == code], axis=0) for code in classes]) for end in (np.min, np.max))
    gaps = np.array(
        [
            np.maximum(
                lows[code] - np.delete(highs, code, 0).max(axis=0), np.delete(lows, code, 0).min(axis=0) - highs[code]
            )
            for code in classes
        ]
    )
    gaps[:, lows.min(axis=0) == highs.max(axis=0)] = -1  # a constant feature is all ties
    is_complete = gaps.max() > 0
    separates = gaps > 0 if is_complete else gaps == 0
    if not separates.any():
        return []
    code = max(np.flatnonzero(separates.any(axis=1)))
    names = _each_of([design.features[index] for index in np.flatnonzero(separates[code])])
    rows = "the rows" if is_complete else "some rows"
    return [
        f"{names} alone separates {rows} by whether {design.target!r} is {design.classes[code]!r}. "
        "If that gives the target away, set features to leave it out."
    ]
