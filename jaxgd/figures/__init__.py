"""Figures, in two stages: results become a plain `Scene`, and a scene is drawn on axes.

Each figure in `kinds` is a function here, such as `jaxgd.figures.contour(run, ax=ax)`. Importing this package
imports neither JAX nor matplotlib.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxgd.figures.kinds.curves import gap, loss, parameters, sharpness, step_sizes
from jaxgd.figures.kinds.fits import fit, fitting
from jaxgd.figures.kinds.landscapes import contour, profile, race, surface
from jaxgd.figures.kinds.maps import basins, heatmap, phase
from jaxgd.figures.kinds.rankings import comparison
from jaxgd.figures.kinds.responses import final_loss
from jaxgd.figures.registry import available, draw, find, render, scene
from jaxgd.figures.scenes import Scene, UnsuitableError, load_scene, save_scene

if TYPE_CHECKING:
    from jaxgd.figures.explorer import Explorer
    from jaxgd.problems import Problem

__all__ = [
    "Scene", "UnsuitableError", "available", "basins", "comparison", "contour", "draw", "explore", "final_loss", "find",
    "fit", "fitting", "gap", "heatmap", "load_scene", "loss", "parameters", "phase", "profile", "race", "render",
    "save_scene", "scene", "sharpness", "step_sizes", "surface",
]  # fmt: skip


def explore(
    problem: "Problem", optimizers: Mapping[str, Mapping[str, Any]] | None = None, **options: Any
) -> "Explorer":
    """Open the explorer. In a script this waits until the window is closed; with `figure`, it draws there.

    Args:
        problem: The loss to explore.
        optimizers: Names and their settings, as in `compare`; by default gd, momentum, Adagrad and Adam.
        options: `plane` and `window` as for `contour`, a matplotlib `figure`, and those of `descend`.

    Returns:
        The explorer, which holds the latest runs.
    """
    from jaxgd.figures.explorer import Explorer

    return Explorer.shown(problem, optimizers, **options)
