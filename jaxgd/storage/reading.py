"""Opens a stored result lazily."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import h5netcdf
import numpy as np
import xarray as xr
from xarray.core import indexing  # the module that xarray's guide to writing a backend prescribes

from jaxgd.errors import InputError
from jaxgd.signatures import public
from jaxgd.storage.files import PathLike
from jaxgd.storage.netcdf import IDENTITY, UNREADABLE, VERSION_ATTRIBUTE, attributes

_FEW_WORDS = 16


@public
def open(path: PathLike) -> xr.Dataset:
    """Opens a stored run or sweep.

    Args:
        path: a .nc file that jaxgd wrote.

    Returns:
        An `xarray.Dataset`, whose values are read when they are used. Close it when you are done.

    >>> import jaxgd
    >>> rates = {"learning_rate": [0.001, 0.05, 0.1]}
    >>> table = jaxgd.sweep(jaxgd.quadratic([1, 25]), jaxgd.gd, rates, steps=500, store="rates.nc")
    >>> with jaxgd.storage.open("rates.nc") as stored:
    ...     print(*stored["status"].values)
    slow converged diverged
    """
    identity, path = attributes(path).get(IDENTITY), Path(path).absolute()
    # xarray opens the path again after the dataset is closed or pickled, or when it has many files open.
    manager = xr.backends.CachingFileManager(_open_same, path, identity or path.stat().st_mtime_ns)
    with _reading(path):
        store = xr.backends.H5NetCDFStore(manager, mode="r", lock=xr.backends.locks.HDF5_LOCK)
        stored = xr.open_dataset(store, decode_cf=False, create_default_indexes=False, cache=False)
    del stored.attrs[VERSION_ATTRIBUTE]
    labels = {*stored.attrs.pop("coordinates", "").split(), *stored.dims}
    variables: dict[str, Any] = {}
    coordinates: dict[str, Any] = {}
    for name, each in stored.variables.items():
        values = (_Words if each.attrs.pop("_Encoding", None) else _Values)(each.to_base_variable(), path)
        lazy: Any = indexing.MemoryCachedArray(
            indexing.CopyOnWriteArray(cast(Any, indexing.LazilyIndexedArray(values)))
        )
        variable = xr.Variable([unquote(str(dim)) for dim in each.dims[: len(values.shape)]], lazy, each.attrs)
        if variable.attrs.pop("dtype", None) == "bool":
            variable = variable.astype(bool)
        (coordinates if name in labels else variables)[unquote(str(name))] = variable
    dataset = xr.Dataset(variables, coordinates, stored.attrs)
    dataset.set_close(stored.close)
    dataset.encoding["source"] = str(path)
    return dataset


def _open_same(path: Path, identity: str | int, **_: Any) -> h5netcdf.File:
    """The file at `path`, unless it is another result by now. Only a sweep names itself; any other has its time."""
    file = h5netcdf.File(path, "r", decode_vlen_strings=True)
    if file.attrs.get(IDENTITY, path.stat().st_mtime_ns) != identity:
        file.close()
        raise InputError(f"{path} now holds another result; open this one where it lies now, or run its sweep again")
    return file


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"there is no file {path} any more") from error
    except UNREADABLE as error:
        raise InputError(f"{path} is damaged, and must be made again: {error}") from error


class _Values(xr.backends.BackendArray):
    """A stored variable that names its file when it cannot be read."""

    def __init__(self, stored: xr.Variable, path: Path) -> None:
        self.stored, self.path, self.shape, self.dtype = stored, path, stored.shape, stored.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        part = self.stored[key]
        with _reading(self.path):
            return part.values


class _Words(_Values):
    """Stored rows of letters as words. Equal words share one string, where xarray would make one each."""

    def __init__(self, stored: xr.Variable, path: Path) -> None:
        super().__init__(stored, path)
        self.shape, self.dtype = stored.shape[:-1], np.dtype(object)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        letters = np.ascontiguousarray(super()._read(key))
        spelled = letters.view(f"S{letters.shape[-1]}").ravel()
        words, unread = np.empty(spelled.size, object), np.ones(spelled.size, bool)
        for _ in range(_FEW_WORDS):
            if unread.any():
                same = spelled == (word := spelled[unread.argmax()])
                words[same], unread[same] = word.decode(), False
        words[unread] = [word.decode() for word in spelled[unread]]
        return words.reshape(letters.shape[:-1])
