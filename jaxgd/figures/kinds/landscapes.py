"""The loss over the parameters, with paths on it: from above, in three dimensions, side on, and as a race."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from jaxgd.figures import style
from jaxgd.figures.kinds.kind import Frames, Label, Names, Pair, PlaneChoice, Scale, Window, figure
from jaxgd.figures.kinds.planes import Slice, drawable
from jaxgd.figures.kinds.trajectories import Trajectory, frame_steps
from jaxgd.figures.scenes import Content
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem
from jaxgd.signatures import passes_to
from jaxgd.validation import Flag, Seed, Whole, expected

Subject = list[Trajectory] | Problem
_CURVE_POINTS = 400
_Angles = Annotated[Pair, expected("two angles in degrees, [elevation, azimuth]")]
_OneName = Annotated[Names, Field(max_length=1), expected("one name")]


def places_of(each: Trajectory, view: Slice, limits: np.ndarray) -> np.ndarray:
    """A path in the picture. Along a line, the loss is the second axis."""
    return drawable(np.column_stack([view.plane.project(each.points), each.losses])[:, :2], limits)


def _with_paths(view: Slice, content: Content) -> Content:
    paths = [
        {"label": each.caption, "look": each.style, "steps": each.steps, "has_end": not each.has_diverged}
        | {"places": places_of(each, view, content["limits"])}
        for each in view.trajectories
    ]
    across, up, *_ = *view.plane.names, "loss"
    return content | {"paths": paths, "note": view.note, "xlabel": across or "parameter", "ylabel": up}


def _minimum_label(view: Slice) -> str:
    name = "optimum" if view.problem.optimum or view.problem.minima else "minimum"
    return name if view.plane.is_whole_space else f"{name}, projected"


def loss_curve(view: Slice, holds_steps: bool) -> Content:
    """The loss along a line, and the minima there. With more parameters, those and the steps lie off the curve."""
    curve = np.column_stack([*view.axes(_CURVE_POINTS), view.losses(_CURVE_POINTS)])
    depths = BatchedObjective(view.problem).loss(view.minima.T) if len(view.minima) else np.empty(0)
    steps = [each.losses[:1] if each.has_diverged else each.losses for each in view.trajectories]
    heights = np.concatenate([curve[:, 1], depths, *steps]) if holds_steps else curve[:, 1]
    return {
        "curve": curve,
        "limits": np.array([view.limits[0], style.extent(heights, False)]),
        "minima": np.column_stack([view.plane.project(view.minima), depths]),
        "minimum": _minimum_label(view),
        "outside": view.outside(_CURVE_POINTS),
    }


def loss_contours(
    view: Slice,
    *,
    levels: Annotated[Whole, Field(ge=2, le=250)] | None = None,
    scale: Scale | None = None,
    resolution: Annotated[Whole, Field(ge=2, le=2000)] | None = None,
    per_row: Flag = False,
    label: Label | None = None,
) -> Content:
    """The loss in a window, and the minima there."""
    rows = view.problem.rows if per_row else 1
    losses = view.losses(resolution) / rows
    label = label or (f"loss / {rows}" if per_row else "loss")
    low, middle, high = np.nanquantile(losses, [0, 0.5, 1])
    # Even levels would spend most of their colours on the walls of a valley.
    is_log = style.wants_log(losses, scale) if scale else levels is None and middle - low < 0.3 * (high - low)
    if is_log:
        known = view.problem.optimum
        floor = low if known is None else min(low, known.loss / rows)
        is_negligible = 0 <= floor < np.nanquantile(losses, 0.01) - floor
        losses, label = style.above(losses, 0 if is_negligible else floor, label)
    return {
        "losses": style.shade(losses, label, bool(is_log), (0.01 if is_log else 0, 1)),
        "levels": levels or 20,
        "has_one_scale": view.has_one_scale,
        "limits": view.limits,
        "minima": view.plane.project(view.minima),
        "minimum": _minimum_label(view),
        "outside": view.outside(len(losses)),
    }


@figure(takes_problem=True)
@passes_to(loss_contours)
def contour(
    subject: Subject,
    *,
    plane: PlaneChoice | None = None,
    at: Any = None,
    window: Window | None = None,
    seed: Seed = 0,
    **look: Any,
) -> Content:
    """Filled contours of the loss under the paths of runs, or of a problem or a typed function alone."""
    if plane is None and isinstance(window, dict) and len(window) == 2:
        plane = sorted(window, key=_problem(subject).layout.index)
    view = Slice(subject, plane, window, at, seed)
    return _with_paths(view, loss_contours(view, **look))


def _problem(subject: Subject) -> Problem:
    return subject if isinstance(subject, Problem) else subject[0].run.problem


@figure(takes_problem=True)
@passes_to(contour.compose)
def surface(subject: Subject, *, view: _Angles = (45, -35), **options: Any) -> Content:
    """The loss of `contour` in three dimensions, seen from `view`, an elevation and an azimuth in degrees."""
    from scipy.ndimage import map_coordinates  # slow to import, and no other figure needs it

    content = contour.compose(subject, **{"resolution": 97} | options)
    losses, limits = content["losses"], content["limits"]
    del content["has_one_scale"]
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
    if (outside := content.pop("outside")) is not None:
        across, up = (np.linspace(low, high, len(outside)) for low, high in limits)
        content["border"] = on_surface(style.outline(across, up, outside))
    return content | {"minima": on_surface(content["minima"]), "view": view}


@figure(takes_problem=True)
def profile(
    subject: Subject, *, along: _OneName | None = None, at: Any = None, window: Window | None = None
) -> Content:
    """The loss along one coordinate, with each step of the runs at its own loss."""
    view = Slice(subject, along or [next(_problem(subject).layout.coordinates())], window, at)
    return _with_paths(view, loss_curve(view, holds_steps=window is None))


@figure()
@passes_to(contour.compose)
def race(trajectories: list[Trajectory], *, frames: Frames = 70, **options: Any) -> Content:
    """An animation of `contour`, or with one parameter of `profile`: ten steps one by one, then ever faster."""
    still = profile if trajectories[0].points.shape[1] == 1 else contour
    still.check(options)
    return {"frames": frame_steps(trajectories, frames)} | still.compose(trajectories, **options)
