"""The loss over the parameters, with paths on it: from above, in three dimensions, side on, and as a race."""

from typing import Annotated, Any

import jax
import numpy as np
from pydantic import Field

from jaxgd.figures import style
from jaxgd.figures.kinds import feasible, paths
from jaxgd.figures.kinds.kind import (
    Frames,
    Label,
    LineOrPlaneWindow,
    LineWindow,
    Names,
    Pair,
    PlaneChoice,
    Scale,
    Window,
    figure,
)
from jaxgd.figures.kinds.paths import Trajectory, trajectories_of
from jaxgd.figures.scenes import Content, UnsuitableError
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem
from jaxgd.validation import Flag, Seed, Whole, expected

_OPERATIONS = 4e8  # a grid's worth of products of a parameter and a row
_Angles = Annotated[Pair, expected("two angles in degrees, [elevation, azimuth]")]
_OneName = Annotated[Names, Field(max_length=1), expected("one name")]


def _subject(results: Any) -> tuple[Problem, list[Trajectory]]:
    if isinstance(results, Problem):
        return results, []
    trajectories = trajectories_of(results)
    problem = paths.shared_problem(trajectories)
    if problem.model_state is not None:  # a slice passes through the end of the best run
        problem = problem.replace(model_state=paths.lowest(trajectories).run.model_state)
    return problem, trajectories


def _loss_grid(problem: Problem, plane: paths.Plane, limits: np.ndarray, resolution: int | None) -> np.ndarray:
    if resolution is None:
        rows = max((len(leaf) for leaf in jax.tree.leaves(problem.compressed.data) if np.ndim(leaf)), default=1)
        resolution = int(np.clip(np.sqrt(_OPERATIONS / (rows * (problem.layout.size + 20))), 24, 240))
    axes = [np.linspace(ends[0], ends[1], resolution) for ends in limits]
    losses = BatchedObjective(problem).on_grid(plane.origin, plane.directions, axes)
    if not np.isfinite(losses).any():
        raise UnsuitableError("the loss is not finite anywhere in the window; give a window where it is")
    return np.where(np.isfinite(losses), losses, np.nan)


def _path(each: Trajectory, places: np.ndarray, limits: np.ndarray) -> Content:
    places = paths.drawable(places, limits)
    path = {"label": each.caption, "places": places, "steps": each.steps, "has_end": not each.has_diverged}
    return path | {"look": each.style}


def loss_contours(
    problem: Problem,
    plane: paths.Plane,
    limits: np.ndarray,
    *,
    levels: Annotated[Whole, Field(ge=2, le=250)] | None = None,
    scale: Scale | None = None,
    resolution: Annotated[Whole, Field(ge=2, le=2000)] | None = None,
    per_row: Flag = False,
    label: Label | None = None,
) -> Content:
    """The loss in a window, and the minima there."""
    rows = problem.rows if per_row else 1
    losses = _loss_grid(problem, plane, limits, resolution).T / rows
    label = label or (f"loss / {rows}" if per_row else "loss")
    low, middle, high = np.nanquantile(losses, [0, 0.5, 1])
    # Even levels would spend most of their colours on the walls of a valley.
    is_log = style.wants_log(losses, scale) if scale else levels is None and middle - low < 0.3 * (high - low)
    if is_log:
        known = problem.optimum
        floor = low if known is None else min(low, known.loss / rows)
        is_negligible = 0 <= floor < np.nanquantile(losses, 0.01) - floor
        losses, label = style.above(losses, 0 if is_negligible else floor, label)
    outside = feasible.outside(problem, plane, limits, len(losses))
    return ({} if outside is None else {"outside": outside.T}) | {
        "losses": style.shade(losses, label, bool(is_log), (0.01 if is_log else 0, 1)),
        "levels": levels or 20,
        "limits": limits,
        "minima": plane.project(paths.minima(problem)),
        "minimum": "optimum" if plane.is_whole_space else "optimum, projected",
    }


@figure(passes_to=[loss_contours])
def contour(
    results: Any,
    *,
    plane: PlaneChoice | None = None,
    at: Any = None,
    window: Window | None = None,
    seed: Seed = 0,
    **look: Any,
) -> Content:
    """Filled contours of the loss under the paths of runs, or of a problem alone."""
    problem, trajectories = _subject(results)
    if plane is None and isinstance(window, dict) and len(window) == 2:
        plane = sorted(window, key=problem.layout.index)
    point = paths.centre(problem, trajectories, at)
    chosen = paths.choose(problem, trajectories, plane, point, seed)
    limits = paths.window_limits(problem, chosen, trajectories, window)
    return loss_contours(problem, chosen, limits, **look) | {
        "paths": [_path(each, chosen.project(each.points), limits) for each in trajectories],
        "note": paths.projection_note(chosen, trajectories, point),
        "xlabel": chosen.names[0],
        "ylabel": chosen.names[1],
    }


@figure(passes_to=[contour.compose, loss_contours])
def surface(results: Any, *, view: _Angles = (45, -35), **options: Any) -> Content:
    """The loss of `contour` in three dimensions, seen from `view`, an elevation and an azimuth in degrees."""
    from scipy.ndimage import map_coordinates  # slow to import, and no other figure needs it

    content = contour.compose(results, **{"resolution": 97} | options)
    losses, limits = content["losses"], content["limits"]
    if losses["is_log"]:
        # A valley thinner than the mesh would have a floor of spikes.
        losses["limits"][0] = min(float(np.nanquantile(losses["values"], 0.05)), losses["limits"][1] - 0.1)
    values = losses["values"] = np.maximum(losses["values"], losses["limits"][0])

    def on_surface(places: np.ndarray) -> np.ndarray:
        shares = (places - limits[:, 0]) / np.ptp(limits, axis=1)
        cells = (np.nan_to_num(shares, nan=-1) * (len(values) - 1)).T[::-1]
        return np.column_stack([places, map_coordinates(values, cells, order=1, cval=np.nan)])

    for path in content["paths"]:
        # Long steps are cut into pieces that follow the surface, and that stop at the window's edge.
        places = path["places"]
        lengths = np.nan_to_num(np.abs(np.diff(places, axis=0) / np.ptp(limits, axis=1)).max(axis=1))
        pieces = np.where(lengths < 20, 1 + 40 * lengths, 1).astype(int)
        times = np.append(0, np.cumsum(np.repeat(1 / pieces, pieces))).round(9)
        places = np.column_stack([np.interp(times, np.arange(len(places)), part) for part in places.T])
        path["places"] = on_surface(places)
    if (outside := content.pop("outside", None)) is not None:
        across, up = (np.linspace(low, high, len(outside)) for low, high in limits)
        content["border"] = on_surface(style.outline(across, up, outside))
    return content | {"minima": on_surface(content["minima"]), "view": view}


@figure()
def profile(
    results: Any, *, along: _OneName | None = None, at: Any = None, window: LineWindow | None = None
) -> Content:
    """The loss along one coordinate, with each step of the runs at its own loss."""
    problem, trajectories = _subject(results)
    point = paths.centre(problem, trajectories, at)
    line = paths.along(problem, point, along or [next(problem.layout.coordinates())])
    limits = paths.window_limits(problem, line, trajectories, window)
    curve = np.column_stack([np.linspace(limits[0][0], limits[0][1], 400), _loss_grid(problem, line, limits, 400)])
    known = line.project(paths.minima(problem))
    minima = np.column_stack([known, np.full(len(known), problem.optimum.loss if problem.optimum else 0)])
    # With more parameters, the steps and the optimum lie off the curve.
    off = [minima[:, 1], *(each.losses[:1] if each.has_diverged else each.losses for each in trajectories)]
    heights = np.concatenate([curve[:, 1], *off]) if window is None else curve[:, 1]
    box = np.array([limits[0], style.extent(heights, False)])
    drawn = [_path(each, np.column_stack([line.project(each.points), each.losses]), box) for each in trajectories]
    note = paths.projection_note(line, trajectories, point)
    words = {"note": note, "xlabel": line.names[0] or "parameter", "ylabel": "loss"}
    content = words | {"curve": curve, "paths": drawn, "limits": box, "minima": minima}
    outside = feasible.outside(problem, line, limits, len(curve))
    return content if outside is None else content | {"outside": outside}


@figure(passes_to=[contour.compose, loss_contours])
def race(results: Any, *, frames: Frames = 70, window: LineOrPlaneWindow | None = None, **options: Any) -> Content:
    """An animation of `contour`, or with one parameter of `profile`: ten steps one by one, then ever faster."""
    trajectories = trajectories_of(results)
    still = profile if trajectories[0].points.shape[1] == 1 else contour
    still.check(options)
    return {"frames": paths.frame_steps(trajectories, frames)} | still.compose(results, window=window, **options)
