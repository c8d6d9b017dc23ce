"""The first stage: each figure, as a function from results to the content of a scene."""

from typing import Any

from jaxgd.errors import unknown
from jaxgd.figures.kinds.comparisons import (
    comparison,
    convergence,
    data_profile,
    performance_profile,
    rank_by_budget,
    sensitivity,
)
from jaxgd.figures.kinds.curves import gap, loss, parameters, sharpness, step_sizes
from jaxgd.figures.kinds.fits import fit, fitting
from jaxgd.figures.kinds.kind import Kind
from jaxgd.figures.kinds.landscapes import contour, profile, race, surface
from jaxgd.figures.kinds.sweeps import basins, final_loss, heatmap, phase
from jaxgd.figures.scenes import Scene

_OF_RUNS = (loss, gap, parameters, step_sizes, sharpness, fit, fitting, contour, surface, profile, race)
_OF_SWEEPS = (phase, basins, heatmap, final_loss)
_OF_COMPARISONS = (comparison, performance_profile, data_profile, convergence, sensitivity, rank_by_budget)


def available() -> dict[str, Kind]:
    """Every figure by its name."""
    return {kind.name: kind for kind in (*_OF_RUNS, *_OF_SWEEPS, *_OF_COMPARISONS)}


def find(name: str) -> Kind:
    if name not in available():
        raise unknown("figure", name, available())
    return available()[name]


def scene(name: str, results: Any, /, **options: Any) -> Scene:
    """The first stage of the figure that has this name."""
    return find(name).scene(results, **options)
