"""Sweeps as maps over two axes and as curves over one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from jaxgd.analysis import predict
from jaxgd.analysis.response import NoPrediction
from jaxgd.errors import InputError, unknown
from jaxgd.execution.origin import common_problem, has_origin
from jaxgd.figures import style
from jaxgd.figures.kinds import minima
from jaxgd.figures.kinds.kind import Interval, Label, Scale, figure
from jaxgd.figures.scenes import Content, UnsuitableError
from jaxgd.validation import Flag, expected

if TYPE_CHECKING:
    import xarray as xr

_Selection = Annotated[Mapping[Any, Any], expected("a mapping of axes to values, as in {'seed': 0}")]
_MOST_TICKS = 9
_MOST_LINES = 12
_MOST_FLOORS = 6
_BASIN_COLOURS = ("#0072b2", "#e69f00", "#332288", "#56b4e9", "#d55e00", "#6f6496", "#8c6d31", "#a6d8b9", "#bbbbbb")
_SAME_END = 0.02  # of the spread of the starts, or of the ends if that is wider


def _selected(table: "xr.Dataset", select: _Selection | None) -> "xr.Dataset":
    """The table at the values in `select`, or at the nearest numbers."""
    if not hasattr(table, "data_vars") or "status" not in table:
        raise InputError(f"this figure takes the table that `sweep` returns, not {type(table).__name__}")
    for name, value in (select or {}).items():
        if name not in table["status"].dims:
            raise InputError(f"select: {unknown('axis', name, map(str, table['status'].dims))}")
        labels = table[name].values
        if labels.dtype.kind in "fiu" and isinstance(value, int | float | np.number):
            table = table.isel({name: int(np.argmin(np.abs(labels - value)))})
        elif str(value) in (texts := [str(label) for label in labels]):
            table = table.isel({name: texts.index(str(value))})
        else:
            raise InputError(f"select: {unknown(name, value, texts)}")
    return table


def _selection_note(array: "xr.DataArray") -> str:
    """A note of the settings that a selection has fixed."""
    fixed = [f"{name} = {style.text_of(value.item())}" for name, value in array.coords.items() if value.size == 1]
    return f"At {', '.join(fixed)}. " if fixed else ""


def _column(table: "xr.Dataset", name: str) -> "xr.DataArray":
    """One number for each run: a result, or a coordinate such as `params.w[1]`."""
    name = "steps_taken" if name == "steps" and "steps_taken" in table else name  # `steps` is then an axis
    dims, (leaf, _, index) = table["status"].dims, str(name).rpartition("[")
    if name not in table and leaf in table:
        try:
            places = zip(table[leaf].dims[len(dims) :], map(int, index.rstrip("]").split(",")), strict=True)
            return table[leaf].isel(dict(places))
        except (ValueError, IndexError):
            raise InputError(f"{name} is not one number of {leaf}, of shape {table[leaf].shape[len(dims) :]}") from None
    valid = [str(key) for key, each in table.data_vars.items() if each.ndim == len(dims) and each.dtype.kind in "fiu"]
    if name not in valid:
        raise unknown("value", name, valid)
    return table[name]


def _ordered[Labelled: (xr.Dataset, xr.DataArray)](table: Labelled, names: list[str]) -> Labelled:
    numeric = [name for name in names if table[name].dtype.kind in "fiu" and np.any(np.diff(table[name].values) < 0)]
    return table.sortby(numeric) if numeric else table


def _axis_scale(labels: np.ndarray) -> Content:
    """Where equal cells lie along an axis: on a linear or log scale if the values are even on one, else labelled."""
    if labels.dtype.kind in "fiu" and len(labels) > _MOST_TICKS:
        for is_log in (False, True) if labels[0] > 0 else (False,):
            even = np.log(labels) if is_log else labels.astype(float)
            if (step := even[1] - even[0]) and np.allclose(np.diff(even), step, rtol=1e-3, atol=0):
                ends = even[[0, -1]] + np.array([-step, step]) / 2
                return {"centres": labels, "ends": (np.exp(ends) if is_log else ends).tolist(), "is_log": is_log}
    marks = np.arange(0, len(labels), -(-len(labels) // _MOST_TICKS) if labels.dtype.kind in "fiu" else 1)
    texts = [style.text_of(value) for value in labels[marks].tolist()]
    listed = {"centres": np.arange(len(labels)), "ends": [-0.5, len(labels) - 0.5], "is_log": False}
    return listed | {"marks": marks, "texts": texts}


class _Map:
    """A sweep, or one array, with a horizontal axis and at most one other."""

    def __init__(self, table: Any, x: str | None, y: str | None) -> None:
        array = table if hasattr(table, "dtype") else table["status"]
        dims = [str(name) for name in array.dims]
        if "point" in dims:
            raise UnsuitableError("a map needs a full grid, not listed or sampled points; use the figure `final_loss`")
        for name in (x, y):
            if name is not None and name not in dims:
                raise unknown("axis", name, dims)
        free = [name for name in dims if name not in (x, y) and array.sizes[name] > 1]
        names = [name for name in [x or (free.pop(0) if free else None), y or (free.pop(0) if free else None)] if name]
        if free:
            raise InputError(f"a map has two axes; fix {free[0]} with select, as in select = {{{free[0]!r} = VALUE}}")
        if not names or x == y is not None:
            raise InputError("a map needs one or two different axes, with several values each")
        self.table: Any = _ordered(table, names)
        self.names, self.scales = names, [_axis_scale(self.table[name].values) for name in names]
        words = {"xlabel": names[0], "ylabel": "".join(names[1:]), "note": _selection_note(array)}
        self.frame: Content = {"scales": self.scales, **words}

    def cells(self, array: "xr.DataArray") -> np.ndarray:
        """Values as an image holds them: (up, across)."""
        return array.transpose(..., *self.names[::-1]).values.reshape(-1, array.sizes[self.names[0]])


def _statuses(status: np.ndarray) -> tuple[np.ndarray, list[Content]]:
    """Each cell's place in a list of regions."""
    codes, regions = np.zeros(status.shape, np.uint8), []
    for code, (name, colour) in enumerate(style.STATUS_COLOURS.items()):
        codes[status == name] = code
        regions.append({"label": name, "colour": colour})
    return codes, regions


def _speeds(grid: _Map, status: np.ndarray) -> Content:
    problem, steps = common_problem(grid.table), grid.cells(_column(grid.table, "steps"))
    losses, label, speeds = grid.cells(grid.table["loss"]), "final loss", {}
    if problem is not None and problem.optimum is not None:
        losses, label = style.above(losses, problem.optimum.loss, label)
        label = "final gap" if problem.optimum.loss else label
    for name in ("converged", "settled", "slow"):
        if (inside := status == name).any():
            # Runs that a tolerance stopped all end at about the same loss.
            is_stopped = np.ptp(steps[inside]) and not {"steps", "epochs"} & {*grid.names}
            values, words = (steps, "steps taken") if is_stopped else (losses, label)
            values = np.where(inside, values, np.nan)
            speeds[name] = style.shade(values, f"{name}:\n{words}", style.wants_log(values, None, 10), (0.002, 1))
    return speeds


def _theory(grid: _Map) -> Content:
    """Where the predicted radius is 1, and where it is least or, with minibatches, what the noise floor is."""
    predicted, names = predict(grid.table), grid.names
    radius = grid.cells(predicted)
    if not np.isfinite(radius).any():
        raise NoPrediction("no cell has one")
    axes = [scale["centres"] for scale in grid.scales] + [np.array([-1.0, 1.0])]

    def outline(field: np.ndarray) -> np.ndarray:
        field = field.repeat(3 - len(names), axis=0)
        return style.outline(axes[0], axes[1], field) if min(field.shape) > 1 else np.empty((0, 2))

    # Inside the border the radius may be within 1e-9 of 1, so only its side of 1 is used.
    lines = {"border": outline(np.where(np.isnan(radius), np.nan, (radius > 1) - 0.5))}
    found: Content = {}
    if "noise_floor" in predicted.coords:
        floor = grid.cells(predicted["noise_floor"])
        lines["mean_square"] = outline(np.where(np.isnan(floor), np.nan, np.isinf(floor) - 0.5))
        logs = np.log10(floor, out=np.full_like(floor, np.nan), where=(floor > 0) & np.isfinite(floor))
        floors = [[style.number(10.0**power), outline(logs - power)] for power in _decades(logs)]
        found["floors"] = [[label, places] for label, places in floors if len(places)]
    elif np.nanmin(radius) < min(1, np.nanmax(radius)):
        row, column = np.unravel_index(np.nanargmin(radius), radius.shape)
        best = np.array([[axes[0][column], axes[1][row] if len(names) == 2 else 0]])
        values = [grid.table[name].values.tolist()[at] for name, at in zip(names, (column, row), strict=False)]
        found["stars"] = [[f"predicted best ({', '.join(map(style.text_of, values))})", best]]
    return found | {name: places for name, places in lines.items() if len(places)}


def _decades(logs: np.ndarray) -> range:
    """A few whole numbers among these logarithms, without the extremes, whose contours would crowd the border."""
    if np.isnan(logs).all():
        return range(0)
    low, high = int(np.ceil(np.nanquantile(logs, 0.02))), int(np.floor(np.nanquantile(logs, 0.95)))
    return range(high, low - 1, -1 - max(high - low, 0) // _MOST_FLOORS)


@figure("sweep")
def phase(
    table: Any,
    *,
    x: Label | None = None,
    y: Label | None = None,
    select: _Selection | None = None,
    theory: Flag | None = None,
) -> Content:
    """Each cell's status and speed, under the predicted border of stability and the predicted best setting.

    With minibatches the border is a typical run's, beside that of the mean square and contours of the noise floor.
    The prediction is shown wherever there is one, unless `theory` is false; if it is true, having none is an error.
    """
    grid = _Map(_selected(table, select), x, y)
    status = grid.cells(grid.table["status"])
    codes, regions = _statuses(status)
    content = grid.frame | {"codes": codes, "regions": regions, "speeds": _speeds(grid, status)}
    if theory or (theory is None and has_origin(grid.table)):
        try:
            content |= _theory(grid)
        except NoPrediction:
            if theory:
                raise
    return content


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


@figure("sweep")
def basins(table: Any, *, x: Label | None = None, y: Label | None = None, select: _Selection | None = None) -> Content:
    """Which minimum each run converged to, usually over a sweep of starts. Other runs show their status."""
    grid = _Map(_selected(table, select), x, y)
    table, names, status, stars = grid.table, grid.names, grid.cells(grid.table["status"]), []
    (codes, regions), arrived = _statuses(status), status == "converged"
    leaves = [table[name] for name in table.data_vars if str(name).startswith("params")]
    if not leaves:
        raise UnsuitableError("this figure needs each run's last parameters, which the sweep did not keep")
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
    is_measured = len(names) == 2 and all("marks" not in scale for scale in grid.scales)
    if is_measured and problem is not None and all(name.startswith("init.") for name in names):
        spans = [problem.layout.locate(name.removeprefix("init."))[0] for name in names]
        known = minima.known(problem)[:, [span.start for span in spans]]
        if len(known) and all(span.stop - span.start == 1 for span in spans):  # an axis may fill several coordinates
            stars.append(["optimum", known])
    return grid.frame | {"codes": codes, "regions": regions, "stars": stars}


@figure("sweep")
def heatmap(
    table: Any,
    *,
    value: Label = "loss",
    x: Label | None = None,
    y: Label | None = None,
    select: _Selection | None = None,
    scale: Scale | None = None,
    limits: Interval | None = None,
    label: Label | None = None,
) -> Content:
    """One result of a sweep, or any `DataArray`, over two axes. Diverged runs are blank unless `limits` are given."""
    array, blank = table, "not finite"
    if not hasattr(table, "dtype") or not hasattr(table, "coords"):
        table = _selected(table, select)
        array = _column(table, value)
        if limits is None and value not in ("steps", "evaluations"):
            array, blank = array.where(table["status"] != "diverged"), "diverged"
    elif select is not None or array.dtype.kind not in "fiub":
        raise InputError("a heatmap of an array takes numbers, and no select; use the array's own sel")
    else:
        value = str(array.name or "value")
    grid = _Map(array, x, y)
    values = grid.cells(grid.table).astype(float)
    values = np.where(np.isfinite(values), values, np.nan)
    shaded = style.shade(values, label or value, style.wants_log(values, scale), limits=limits)
    return grid.frame | {"shaded": shaded, "blank": blank}


def _line(across: np.ndarray, values: np.ndarray, label: str) -> Content:
    """From values of shape (settings, seeds), with NaN for a run that diverged."""
    ranked = np.where(np.isnan(values), np.inf, values)
    low, middle, high = ranked.min(axis=1), np.median(ranked, axis=1), ranked.max(axis=1)
    band = {"low": low, "high": high} if values.shape[1] > 1 else {"low": None, "high": None}
    return {"x": across, "middle": middle, "lost": np.isnan(values).any(axis=1), "label": label} | band


@figure("sweep")
def final_loss(
    table: "xr.Dataset",
    *,
    value: Label = "loss",
    x: Label | None = None,
    select: _Selection | None = None,
    scale: Scale | None = None,
    xscale: Scale | None = None,
    limits: Interval | None = None,
) -> Content:
    """The final loss, or another `value`, against one setting: a line for each value of the other axes.

    The value "gap" is the loss above the optimum's, and a vector such as "params.w" gives a line for each entry.
    Seeds give a median and a band from the least to the greatest.
    """
    table, entry = _selected(table, select), f"{value}.axis0"
    is_vector = entry in table.dims and table[value].dims[-1] == entry
    array = table[value] if is_vector else _column(table, "loss" if value == "gap" else value)
    array = array.where(table["status"] != "diverged")
    ylabel = value if value in ("steps", "evaluations") else f"final {value}"
    if value == "gap":
        optimum = (problem := common_problem(table)) and problem.optimum
        array = array.copy(data=style.above(array.values, optimum.loss if optimum else float(array.min()), "")[0])
        ylabel = f"final loss − {'optimal loss' if optimum else 'lowest loss seen'}"
    settings = [str(name) for name, labels in array.coords.items() if labels.ndim]
    if not settings:
        raise UnsuitableError("this figure needs a sweep with at least one axis")
    if x is None:
        x = max(settings, key=lambda name: (name != "seed", array[name].dtype.kind in "fiu", array[name].size))
    elif x not in settings:
        raise unknown("axis", x, settings)
    note, along, is_number = _selection_note(array), array[x].dims[0], array[x].dtype.kind in "fiu"
    array = _ordered(array, [x])
    texts = [] if is_number else list(dict.fromkeys(map(str, array[x].values)))
    across = array[x].values if is_number else np.array([texts.index(str(label)) for label in array[x].values])
    others = [str(name) for name in array.dims if name not in (along, "seed")]
    shape = [array.sizes[name] for name in others]
    if (count := np.prod(shape)) > _MOST_LINES:
        raise UnsuitableError(f"{', '.join(others)} would make {count:,} lines; use select, or the figure `phase`")
    values, lines = array.transpose(*others, along, ...).values, []
    for at in np.ndindex(*shape):
        chosen = {name: array[name].values.tolist()[place] for name, place in zip(others, at, strict=True)}
        parts = [f"{value.removeprefix('params.')}[{chosen.pop(entry)}]"] if is_vector else []
        parts += [str(one) if name == "optimizer" else f"{name} = {style.text_of(one)}" for name, one in chosen.items()]
        lines.append(_line(across, values[at].reshape(len(across), -1), ", ".join(parts)))
    if others == ["optimizer"] and len(lines) > 1:
        looks = style.named_styles([line["label"] for line in lines])
        lines = [line | {"look": look} for line, look in zip(lines, looks, strict=True)]
    if lines[0]["low"] is not None:
        note += f"Median and range of {array.sizes['seed']} seeds."
    is_log, x_is_log = style.wants_log(values, scale), is_number and style.wants_log(across, xscale)
    # Room at the top for the rows of diverged runs.
    ends = style.extent(values, is_log, 0.05 + 0.03 * len(lines) if np.isnan(values).any() else 0.05)
    ends = (style.extent(values, is_log)[0], ends[1]) if limits is None else limits
    x_ends = style.extent(across, x_is_log, 0.03) if is_number else (-0.5, len(texts) - 0.5)
    content = {"lines": lines, "x": [*x_ends, x_is_log], "y": [*ends, is_log and ends[0] > 0], "texts": texts}
    words = {"xlabel": x, "ylabel": ylabel, "note": note}
    return content | words | {"joined": is_number and along == x}
