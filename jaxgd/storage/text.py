"""Reads stored rows of letters as words, lazily. Equal words share one string, where xarray would make one each."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing  # the module that xarray's guide to writing a backend prescribes

_FEW_WORDS = 16


def decoded(letters: xr.Variable) -> xr.Variable:
    attrs = {name: value for name, value in letters.attrs.items() if name != "_Encoding"}
    return xr.Variable(letters.dims[:-1], indexing.LazilyIndexedArray(_Words(letters)), attrs)


class _Words(xr.backends.BackendArray):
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
