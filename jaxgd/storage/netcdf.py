"""Writes labelled results as netCDF-4 files, piece by piece."""

import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import h5netcdf
import h5py
import numpy as np

from jaxgd.errors import InputError
from jaxgd.machine import result_of
from jaxgd.storage.files import FORMAT_VERSION, PathLike, atomic

if TYPE_CHECKING:
    import xarray as xr

VERSION_ATTRIBUTE = "jaxgd_format"
IDENTITY = "jaxgd_sweep"
UNREADABLE = (OSError, ValueError, KeyError, RuntimeError)  # what h5py makes of HDF5's errors
_PIECE = 2**18  # values
_CHECKSUMMED_METADATA = ("v110", "v110")
_FORBIDDEN = r"^\W|[/%\x00-\x1f\x7f]|\s$"


class Stream(NamedTuple):
    """A variable that need not fit in memory."""

    dims: Mapping[str, int]
    dtype: np.dtype
    read: Callable[[slice], np.ndarray]  # a span of the flattened values
    words: Sequence[str] | None = None  # for text, whose values are positions in this list


class _DeferredErrorFile(io.FileIO):
    """A file whose writes seem to succeed. The writer calls `check` where it is safe to stop.

    HDF5 crashes the process once one of its writes has failed, even with its own file driver, so it must see none.
    """

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data)
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return size or 0

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure


def write(
    dataset: "xr.Dataset",
    path: PathLike,
    streams: Mapping[str, Stream] | None = None,
    attrs_of: Mapping[str, Any] | None = None,
) -> None:
    """Store a dataset of numbers, booleans and text, with `streams` as further variables that have `attrs_of`."""
    variables = {str(name): stream_of(each.dims, each.values) for name, each in dataset.variables.items()}
    notes = {str(name): each.attrs for name, each in dataset.variables.items()}
    coordinates = [str(name) for name in dataset.coords if name not in dataset.dims]
    write_streams(variables | dict(streams or {}), path, dataset.attrs, coordinates, notes | dict(attrs_of or {}))


def write_streams(
    variables: Mapping[str, Stream],
    path: PathLike,
    attrs: Mapping[Any, Any],
    coordinates: Sequence[str] = (),
    attrs_of: Mapping[str, Any] | None = None,
) -> None:
    """`write` without xarray, whose import takes longer than a small experiment."""
    sizes = {dim: size for stream in variables.values() for dim, size in stream.dims.items()}
    # netCDF lists these with spaces between them.
    labels = {name: _escaped(name, r"|\s") for name in coordinates}

    def fill(target: _DeferredErrorFile) -> None:
        with h5netcdf.File(target, "w", libver=_CHECKSUMMED_METADATA) as file:
            file.attrs.update({**attrs, VERSION_ATTRIBUTE: FORMAT_VERSION})
            if labels:
                file.attrs["coordinates"] = " ".join(labels.values())
            file.dimensions = {_escaped(dim): size for dim, size in sizes.items()}
            for name, stream in variables.items():
                stored = _store(file, labels.get(name, _escaped(name)), stream, target.check)
                stored.attrs.update((attrs_of or {}).get(name, {}))

    # HDF5 works on another thread, since Ctrl-C interrupts only the main one.
    with atomic(path) as temporary, _DeferredErrorFile(temporary, "w+") as target, ThreadPoolExecutor(1) as pool:
        # The pool waits only for a thread that it has finished starting, and the file must outlive the writer.
        pool.submit(int).result()
        try:
            result_of(pool.submit(fill, target))
        except KeyboardInterrupt as interrupt:
            target.failure = interrupt
        finally:
            target.check()


def attributes(path: PathLike) -> dict[str, Any]:
    """A result's own attributes. Anything but a result that this version can read is refused."""
    if not Path(path).is_file():
        raise InputError(f"{path} is a folder" if Path(path).is_dir() else f"there is no file {path}")
    try:
        with h5py.File(path) as file:
            found = {key: np.asarray(value).squeeze().tolist() for key, value in file.attrs.items()}
    except UNREADABLE as error:
        raise InputError(f"{path} cannot be read as a jaxgd result: {error}") from error
    # h5netcdf 1.7 writes text as bytes.
    found = {key: x.decode(errors="replace") if isinstance(x, bytes) else x for key, x in found.items()}
    if not isinstance(version := found.pop(VERSION_ATTRIBUTE, None), int):
        raise InputError(f"{path} is not a jaxgd result")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this jaxgd reads up to {FORMAT_VERSION}; upgrade jaxgd")
    return found


def is_intact(path: PathLike) -> bool:
    """Whether all of a result can be read, which has HDF5 confirm its checksums."""
    try:
        with h5py.File(path) as file:
            for name in file:
                for chunk in file[name].iter_chunks() if file[name].chunks else ():
                    file[name][chunk]
    except UNREADABLE:
        return False
    return True


def _escaped(name: str, also: str = "") -> str:
    """
    >>> _escaped("params.dense/w[0]")
    'params.dense%2Fw[0]'
    """
    return re.sub(_FORBIDDEN + also, lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)


def stream_of(axes: Sequence[Any], array: Any) -> Stream:
    dims, values = dict(zip(map(str, axes), np.shape(array), strict=True)), np.ravel(array)
    if values.dtype.kind not in "OUT":
        return Stream(dims, values.dtype, values.__getitem__)
    words: dict[str, int] = {}
    codes = np.array([words.setdefault(str(value), len(words)) for value in values], int)
    return Stream(dims, codes.dtype, codes.__getitem__, list(words))


def _store(file: h5netcdf.File, name: str, stream: Stream, check: Callable[[], None]) -> h5netcdf.Variable:
    dims, shape = tuple(map(_escaped, stream.dims)), tuple(stream.dims.values())
    dtype: Any = np.int8 if stream.dtype == bool else stream.dtype
    attrs = {"dtype": "bool"} if stream.dtype == bool else {}  # xarray's convention
    letters, size = None, math.prod(shape)
    if stream.words is not None:
        # Rows of letters compress to almost nothing, which netCDF's own strings cannot.
        spelled = np.array([word.encode() for word in stream.words], bytes)
        letters = spelled.view("S1").reshape(-1, spelled.itemsize)
        dims, dtype, attrs = (*dims, f"{name}.letters"), letters.dtype, {"_Encoding": "utf-8"}
        file.dimensions[dims[-1]] = spelled.itemsize

    def box(span: slice, sides: Sequence[int]) -> np.ndarray:
        values = stream.read(span).reshape(sides)
        return values.astype(dtype, copy=False) if letters is None else letters[values]

    whole = box(slice(0, size), shape) if 0 < size <= _PIECE else None  # quicker than writing it afterwards
    stored = file.create_variable(name, dims, dtype, whole, **_layout(shape, letters))
    stored.attrs.update(attrs)
    for where, span in _pieces(shape) if whole is None else ():
        stored[(*where, ...)] = box(span, [part.stop - part.start for part in where])
        check()
    return stored


def _layout(shape: Sequence[int], letters: np.ndarray | None) -> dict[str, Any]:
    """How a variable lies in the file so that a checksum covers it."""
    chunk = (*_piece(shape), *(() if letters is None else letters.shape[1:]))
    if not chunk:  # a single number cannot be a chunk, but can be part of the metadata
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        return {"dcpl": compact}
    # gzip at level 0 only adds its header and checksum. A chunk that is wiped to zeros would pass Fletcher-32.
    return {"chunks": chunk, "compression": "gzip", "compression_opts": int(letters is not None)} if all(chunk) else {}


def _piece(shape: Sequence[int]) -> list[int]:
    """The shape of a box of values that lie next to each other in the flattened array."""
    return [min(size, max(1, _PIECE // max(1, math.prod(shape[axis + 1 :])))) for axis, size in enumerate(shape)]


def _pieces(shape: Sequence[int]) -> Iterator[tuple[list[slice], slice]]:
    """Each box, and its span of the flattened array."""
    piece, first = _piece(shape), 0
    for corner in np.ndindex(*(math.ceil(size / max(step, 1)) for size, step in zip(shape, piece, strict=True))):
        where = [slice(n * step, min((n + 1) * step, size)) for n, step, size in zip(corner, piece, shape, strict=True)]
        span = slice(first, first := first + math.prod(part.stop - part.start for part in where))
        yield where, span
