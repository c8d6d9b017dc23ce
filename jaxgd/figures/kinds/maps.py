"""Sweeps over two axes, cell by cell: phase diagrams, basins, and any one value."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.figures import planes, shading, style, sweeps
from jaxgd.figures.registry import figure
from jaxgd.figures.scenes import Content, Limits

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

# Darker is quicker, in the hue of the status.
_SPEEDS = {"converged": ("#08306b", "#2a7ab9", "#b5d7ee"), "slow": ("#c98a0b", "#f0d264", "#fdf6d3")}
_BASIN_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#56b4e9", "#d55e00", "#6f6496", "#8c6d31", "#a6d8b9", "#bbbbbb")
_SAME_END = 0.02  # of the spread of the starts, or of the ends if that is wider


def _flat_colours(codes: np.ndarray, colours: list[str]) -> np.ndarray:
    from matplotlib.colors import to_rgba_array

    return (255 * to_rgba_array(colours)).round().astype(np.uint8)[codes]


def _statuses(status: np.ndarray) -> tuple[np.ndarray, list[Content]]:
    """Each cell's place in a list of regions."""
    codes, regions = np.zeros(status.shape, np.uint8), []
    for code, (name, colour) in enumerate(style.STATUS_COLOURS.items()):
        codes[status == name] = code
        regions.append({"label": name, "colour": colour})
    return codes, regions


def _paint_regions(ax: "Axes", codes: np.ndarray, regions: list[Content], scales: list[Content], **over: Any) -> None:
    image, speeds = _flat_colours(codes, [region["colour"] for region in regions]), over.get("speeds", {})
    for place, (status, shaded) in enumerate(speeds.items()):
        sweeps.paint_layer(image, cmap := style.colormap(_SPEEDS[status]), shaded)
        style.colour_bar(ax, cmap, shaded, (0, 1) if len(speeds) == 1 else [(0.54, 1), (0, 0.46)][place])
    sweeps.paint_cells(ax, image, scales)
    entries = [(style.swatch(regions[code]["colour"]), regions[code]["label"]) for code in np.unique(codes)]
    if (border := over.get("border")) is not None:
        from matplotlib.patheffects import withStroke

        halo = [withStroke(linewidth=3.2, foreground="white")]
        entries.append((ax.plot(*border.T, color="#d55e00", lw=1.6, path_effects=halo)[0], "predicted border"))
    for label, places in over.get("stars", []):
        entries.append((ax.plot(*places.T, **style.STAR)[0], label))
    style.legend(ax, entries)


def _speeds(table: "xr.Dataset", names: list[str], status: np.ndarray) -> Content:
    from jaxgd.execution.origin import common_problem

    problem, steps = common_problem(table), sweeps.cells(table["steps"], names)
    losses, label, speeds = sweeps.cells(table["loss"], names), "final loss", {}
    if problem is not None and problem.optimum is not None:
        losses, label = shading.above(losses, problem.optimum.loss, label)
        label = "final gap" if problem.optimum.loss else label
    for name in _SPEEDS:
        if (inside := status == name).any():
            # Runs that a tolerance stopped all end at about the same loss.
            values, words = (steps, "steps taken") if np.ptp(steps[inside]) else (losses, label)
            values = np.where(inside, values, np.nan)
            speeds[name] = shading.shade(values, f"{name}:\n{words}", shading.wants_log(values, None, 10), (0.002, 1))
    return speeds


def _theory(table: "xr.Dataset", names: list[str], scales: list[Content]) -> Content:
    """Where the predicted radius is 1, and where it is least."""
    from jaxgd.analysis import predict
    from jaxgd.analysis.response import NoPrediction

    radius = sweeps.cells(predict(table), names)
    if not np.isfinite(radius).any():
        raise NoPrediction("no cell has one")
    axes = [axis_scale["centres"] for axis_scale in scales] + [np.array([-1.0, 1.0])]
    row, column = np.unravel_index(np.nanargmin(radius), radius.shape)
    best = np.array([[axes[0][column], axes[1][row] if len(names) == 2 else 0]])
    is_telling = np.nanmin(radius) < min(1, np.nanmax(radius))
    label = ", ".join(
        sweeps.text_of(table[name].values.tolist()[at]) for name, at in zip(names, (column, row), strict=False)
    )
    found: Content = {"stars": [[f"predicted best ({label})", best]] if is_telling else []}
    # Inside the border the radius may be within 1e-9 of 1, so only its side of 1 is used.
    side = np.where(np.isnan(radius), np.nan, (radius > 1) - 0.5).repeat(3 - len(names), axis=0)
    if min(side.shape) > 1 and len(border := shading.outline(axes[0], axes[1], side)):
        found["border"] = border
    return found


@figure(_paint_regions, "sweep")
def phase(
    table: "xr.Dataset",
    *,
    x: str | None = None,
    y: str | None = None,
    select: Mapping[str, object] | None = None,
    theory: bool | None = None,
) -> Content:
    """Each cell's status and speed, under the predicted border of stability and the predicted best setting.

    The prediction is shown wherever there is one, unless `theory` is false; if it is true, having none is an error.
    """
    from jaxgd.analysis.response import NoPrediction
    from jaxgd.execution.origin import has_origin

    table = sweeps.selected(table, select)
    table = sweeps.ordered(table, names := sweeps.map_axes(table["status"], x, y))
    status, content = sweeps.cells(table["status"], names), sweeps.map_frame(table, names)
    codes, regions = _statuses(status)
    if theory or (theory is None and has_origin(table)):
        try:
            content |= _theory(table, names, content["scales"])
        except NoPrediction:
            if theory:
                raise
    speeds = _speeds(table, names, status)
    return content | {
        "codes": codes,
        "regions": regions,
        "speeds": speeds,
        "note": sweeps.selection_note(table["status"]),
    }


def _clusters(ends: np.ndarray, radius: np.ndarray, most: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The commonest end points, and each end's place among them; `most` for any other."""
    places = np.full(len(ends), most)
    centres: list[np.ndarray] = []
    while len(centres) < most and (left := np.flatnonzero(places == most)).size:
        sample = ends[left[:: 1 + len(left) // 2000]]
        _, firsts, counts = np.unique(np.round(sample / radius), axis=0, return_index=True, return_counts=True)
        near = left[np.all(np.abs(ends[left] - sample[firsts[counts.argmax()]]) <= radius, axis=1)]
        places[near] = len(centres)
        centres.append(np.median(ends[near], axis=0))
    return places, centres


@figure(_paint_regions, "sweep")
def basins(
    table: "xr.Dataset", *, x: str | None = None, y: str | None = None, select: Mapping[str, object] | None = None
) -> Content:
    """Which minimum each run converged to, usually over a sweep of starts. Other runs show their status."""
    from jaxgd.execution.origin import common_problem

    table = sweeps.selected(table, select)
    table = sweeps.ordered(table, names := sweeps.map_axes(table["status"], x, y))
    status, content = sweeps.cells(table["status"], names), sweeps.map_frame(table, names)
    (codes, regions), arrived = _statuses(status), status == "converged"
    leaves = [table[name] for name in table.data_vars if str(name).startswith("params")]
    ends = np.hstack([leaf.transpose(*names[::-1], ...).values.reshape(status.size, -1) for leaf in leaves])
    ends, problem = ends[arrived.ravel()], common_problem(table)
    if len(ends):
        starts = [np.ptp(table[name].values) for name in names if name.startswith("init")]
        size = np.abs(ends).max(axis=0)
        radius = np.maximum(_SAME_END * max([np.ptp(ends, axis=0).max(), *starts]), 3e-3 * size + 1e-12)
        places, centres = _clusters(ends, radius, len(_BASIN_COLOURS) - 1)
        codes[arrived] = len(regions) + places
        for centre, colour in zip(centres, _BASIN_COLOURS, strict=False):
            place = ", ".join(map(style.number, np.where(np.abs(centre) < radius / 100, 0, centre)[:3]))
            regions.append({"label": f"to ({place}{', …' if len(centre) > 3 else ''})", "colour": colour})
        regions.append({"label": "to another minimum", "colour": _BASIN_COLOURS[-1]})
    is_measured = len(names) == 2 and all("marks" not in axis_scale for axis_scale in content["scales"])
    if is_measured and problem is not None and all(name.startswith("init.") for name in names):
        spans = [problem.layout.locate(name.removeprefix("init."))[0] for name in names]
        known = planes.minima(problem)[:, [span.start for span in spans]]
        if len(known) and all(span.stop - span.start == 1 for span in spans):  # an axis may fill several coordinates
            content["stars"] = [["optimum", known]]
    return content | {"codes": codes, "regions": regions, "note": sweeps.selection_note(table["status"])}


def _paint_heatmap(ax: "Axes", shaded: Content, scales: list[Content], blank: str) -> None:
    from matplotlib import colormaps

    image = _flat_colours(np.zeros(shaded["values"].shape, int), [style.RULE])
    sweeps.paint_layer(image, colormaps["viridis"], shaded)
    sweeps.paint_cells(ax, image, scales)
    if not np.isnan(shaded["values"]).all():
        style.colour_bar(ax, colormaps["viridis"], shaded)
    if np.isnan(shaded["values"]).any():
        style.legend(ax, [(style.swatch(style.RULE), blank)])


@figure(_paint_heatmap, "sweep")
def heatmap(
    table: Any,
    *,
    value: str = "loss",
    x: str | None = None,
    y: str | None = None,
    select: Mapping[str, object] | None = None,
    scale: str | None = None,
    limits: Limits | None = None,
    label: str | None = None,
) -> Content:
    """One result of a sweep, or any `DataArray`, over two axes. Diverged runs are blank unless `limits` are given."""
    array, blank = table, "not finite"
    if not hasattr(table, "dtype") or not hasattr(table, "coords"):
        table = sweeps.selected(table, select)
        array = sweeps.column(table, value)
        if limits is None and value not in ("steps", "evaluations"):
            array, blank = array.where(table["status"] != "diverged"), "diverged"
    elif select is not None or array.dtype.kind not in "fiub":
        raise InputError("a heatmap of an array takes numbers, and no select; use the array's own sel")
    else:
        value = str(array.name or "value")
    array = sweeps.ordered(array, names := sweeps.map_axes(array, x, y))
    values = sweeps.cells(array, names).astype(float)
    values = np.where(np.isfinite(values), values, np.nan)
    shaded = shading.shade(values, str(label or value), shading.wants_log(values, scale), limits=limits)
    return sweeps.map_frame(array, names) | {"shaded": shaded, "blank": blank, "note": sweeps.selection_note(array)}
