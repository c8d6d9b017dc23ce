"""Figures, in two stages: results become a plain `Scene`, and a scene is drawn on axes.

Each figure in `kinds` is a function here, such as `jaxgd.figures.contour(run, ax=ax)`. Importing this package
imports neither JAX nor matplotlib.
"""

from typing import Any

from jaxgd.figures.output import draw, render
from jaxgd.figures.registry import available, find, scene
from jaxgd.figures.scenes import Scene, load_scene, save_scene

__all__ = ["Scene", "available", "draw", "find", "load_scene", "render", "save_scene", "scene"]


def __getattr__(name: str) -> Any:
    if name == "explore":
        from jaxgd.figures.explorer import Explorer

        return Explorer.shown
    if not name.startswith("_") and name in available():
        return available()[name]
    raise AttributeError(f"module 'jaxgd.figures' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "explore", *available()]
