"""The first stage: each figure, as a function from results to the content of a scene.

Every figure is imported here, so that threads which ask for different ones at once all wait on one import.
"""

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
from jaxgd.signatures import public

_OF_RUNS = (loss, gap, parameters, step_sizes, sharpness, fit, fitting, contour, surface, profile, race)
_OF_SWEEPS = (phase, basins, heatmap, final_loss)
_OF_COMPARISONS = (comparison, performance_profile, data_profile, convergence, sensitivity, rank_by_budget)


def available() -> dict[str, Kind]:
    """Every figure by its name.

    Returns:
        A dictionary of the figures. Each has `takes` ("runs", "sweep" or "comparison"), `options` and `is_animation`.

    >>> from jaxgd import figures
    >>> figures.available()["phase"].takes
    'sweep'
    """
    return {kind.name: kind for kind in (*_OF_RUNS, *_OF_SWEEPS, *_OF_COMPARISONS)}


@public
def find(name: str) -> Kind:
    """One figure, or an error that suggests the nearest name.

    Args:
        name: one of `available`.

    Returns:
        The figure.

    >>> from jaxgd import figures
    >>> figures.find("race").is_animation
    True
    """
    if name not in available():
        raise unknown("figure", name, available())
    return available()[name]


def scene(name: str, results: Any, /, **options: Any) -> Scene:
    """The first stage of the figure that has this name.

    Args:
        name: one of `available`.
        results, options: as that figure takes them, without `ax` and `file`. Its own `help` lists them.

    Returns:
        A `Scene`, for `draw`, `render` or `save_scene`.

    >>> from jaxgd import figures
    >>> scene = figures.scene("profile", "x^2")
    >>> scene.words["xlabel"]
    'x'
    """
    return find(name).scene(results, **options)
