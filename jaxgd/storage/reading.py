"""Opens a stored result lazily."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import xarray as xr
from xarray.core import indexing  # the module that xarray's guide to writing a backend prescribes

from jaxgd.storage.files import PathLike
from jaxgd.storage.netcdf import VERSION_ATTRIBUTE, attributes

_FEW_WORDS = 16


def open(path: PathLike) -> xr.Dataset:
    """The stored dataset. Values are read when they are used."""
    attributes(path)
    stored = xr.open_dataset(Path(path), engine="h5netcdf", decode_cf=False, create_default_indexes=False)
    del stored.attrs[VERSION_ATTRIBUTE]
    labels = {*stored.attrs.pop("coordinates", "").split(), *stored.dims}
    variables: dict[str, Any] = {}
    coordinates: dict[str, Any] = {}
    for name, variable in stored.variables.items():
        variable = variable.to_base_variable()
        if variable.attrs.pop("_Encoding", None):
            variable = xr.Variable(variable.dims[:-1], indexing.LazilyIndexedArray(_Words(variable)), variable.attrs)
        if variable.attrs.pop("dtype", None) == "bool":
            variable = variable.astype(bool)
        variable.dims, variable.encoding = tuple(unquote(str(dim)) for dim in variable.dims), {}
        (coordinates if name in labels else variables)[unquote(str(name))] = variable
    dataset = xr.Dataset(variables, coordinates, stored.attrs)
    dataset.set_close(stored.close)
    dataset.encoding["source"] = str(Path(path).absolute())
    return dataset


class _Words(xr.backends.BackendArray):
    """Stored rows of letters as words. Equal words share one string, where xarray would make one each."""

    def __init__(self, letters: xr.Variable) -> None:
        self.letters, self.shape, self.dtype = letters, letters.shape[:-1], np.dtype(object)

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        letters = np.ascontiguousarray(self.letters[key].values)
        spelled = letters.view(f"S{letters.shape[-1]}").ravel()
        words, unread = np.empty(spelled.size, object), np.ones(spelled.size, bool)
        for _ in range(_FEW_WORDS):
            if unread.any():
                same = spelled == (word := spelled[unread.argmax()])
                words[same], unread[same] = word.decode(), False
        words[unread] = [word.decode() for word in spelled[unread]]
        return words.reshape(letters.shape[:-1])
