"""A sweep's table as figures take it: cut down to a few axes, each with a way to be drawn."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.figures import shading, style
from jaxgd.figures.scenes import Content, UnsuitableError

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap

Labelled = TypeVar("Labelled", "xr.Dataset", "xr.DataArray")
_MOST_TICKS = 9


def selected(table: "xr.Dataset", select: Mapping[str, object] | None) -> "xr.Dataset":
    """The table at the values in `select`, or at the nearest numbers."""
    if not hasattr(table, "data_vars") or "status" not in table:
        raise InputError(f"this figure takes the table that `sweep` returns, not {type(table).__name__}")
    if not isinstance(select, Mapping | None):
        raise InputError(f"select must map axes to values, as in {{'seed': 0}}, not {select!r:.40}")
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


def selection_note(array: "xr.DataArray") -> str:
    """A note of the settings that a selection has fixed."""
    fixed = [f"{name} = {text_of(value.item())}" for name, value in array.coords.items() if value.size == 1]
    return f"At {', '.join(fixed)}. " if fixed else ""


def text_of(value: object) -> str:
    return style.number(value) if isinstance(value, float) else str(value)


def column(table: "xr.Dataset", name: str) -> "xr.DataArray":
    """One number for each run: a result, or a coordinate such as `params.w[1]`."""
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


def map_axes(array: "xr.DataArray", x: str | None, y: str | None) -> list[str]:
    """The names of the horizontal axis and, if there is one, the vertical."""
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
    return names


def ordered(table: Labelled, names: list[str]) -> Labelled:
    numeric = [name for name in names if table[name].dtype.kind in "fiu" and np.any(np.diff(table[name].values) < 0)]
    return table.sortby(numeric) if numeric else table


def cells(array: "xr.DataArray", names: list[str]) -> np.ndarray:
    """Values as an image holds them: (up, across)."""
    return array.transpose(..., *names[::-1]).values.reshape(-1, array.sizes[names[0]])


def axis_scale(labels: np.ndarray) -> Content:
    """Where equal cells lie along an axis: on a linear or log scale if the values are even on one, else labelled."""
    if labels.dtype.kind in "fiu" and len(labels) > _MOST_TICKS:
        for is_log in (False, True) if labels[0] > 0 else (False,):
            even = np.log(labels) if is_log else labels.astype(float)
            if (step := even[1] - even[0]) and np.allclose(np.diff(even), step, rtol=1e-3, atol=0):
                ends = even[[0, -1]] + np.array([-step, step]) / 2
                return {"centres": labels, "ends": (np.exp(ends) if is_log else ends).tolist(), "is_log": is_log}
    marks = np.arange(0, len(labels), -(-len(labels) // _MOST_TICKS) if labels.dtype.kind in "fiu" else 1)
    texts = [text_of(value) for value in labels[marks].tolist()]
    listed = {"centres": np.arange(len(labels)), "ends": [-0.5, len(labels) - 0.5], "is_log": False}
    return listed | {"marks": marks, "texts": texts}


def map_frame(table: Labelled, names: list[str]) -> Content:
    scales = [axis_scale(table[name].values) for name in names]
    return {"scales": scales, "xlabel": names[0], "ylabel": "".join(names[1:])}


def paint_cells(ax: "Axes", image: np.ndarray, scales: list[Content]) -> None:
    """An image, not a mesh: a million cells draw as fast as a hundred."""
    place: dict[str, Any] = {"extent": (0, 1, 0, 1), "transform": ax.transAxes, "origin": "lower", "aspect": "auto"}
    ax.imshow(image, interpolation="nearest", **place).set_in_layout(False)
    for which, each in zip("xy", scales, strict=False):
        style.scale(ax, which, each["ends"][0], each["ends"][1], each["is_log"])
        if "marks" in each:
            style.ticks(getattr(ax, f"{which}axis"), each["marks"], each["texts"])
    if len(scales) == 1:
        ax.set(yticks=[], ylim=(-1, 1))


def paint_layer(image: np.ndarray, cmap: "Colormap", shaded: Content) -> None:
    shown = np.isfinite(shaded["values"])
    image[shown] = shading.colours(cmap, shaded["values"][shown], shaded["limits"])
