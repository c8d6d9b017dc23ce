"""Unfinished work on the disk: columns that fill block by block, and a checksum for each finished block."""

import json
import math
import struct
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_ENTRY = struct.Struct("<QQI")  # a block's first row, the row after its last, and the CRC-32 of its rows


class Journal:
    """`columns` gives each column's type of one row. One process at a time may use a folder.

    Nothing is synced: a block counts only if its rows match their checksum, however the last process ended.
    """

    def __init__(self, folder: Path, columns: Mapping[str, np.dtype], rows: int) -> None:
        self.folder, self.columns = folder, columns
        sizes = [rows * dtype.itemsize for dtype in columns.values()]
        self._offsets = {name: sum(sizes[:number]) for number, name in enumerate(columns)}
        self._plan, self._rows, self._log = folder / "plan.json", folder / "rows", folder / "finished"

    def begin(self, plan: Any) -> Any:
        """The plan that the folder already holds, or else this one, which it then keeps."""
        try:
            return json.loads(self._plan.read_bytes())
        except (FileNotFoundError, ValueError):
            self.folder.mkdir(exist_ok=True)
            self._log.write_bytes(b"")
            self._rows.write_bytes(b"")
            self._plan.write_text(json.dumps(plan))
            return plan

    def finished(self) -> set[tuple[int, int]]:
        """The spans of rows that are whole."""
        self._rows.touch()
        with self._log.open("a+b") as log:
            log.truncate(log.tell() - log.tell() % _ENTRY.size)  # an entry cut short would shift all later ones
        entries, size = _ENTRY.iter_unpack(self._log.read_bytes()), self._rows.stat().st_size
        return {
            (first, stop)
            for first, stop, checksum in entries
            if first < stop <= size and checksum == _checksum([self._bytes(name, first, stop) for name in self.columns])
        }

    def keep(self, first: int, block: Mapping[str, np.ndarray]) -> None:
        parts = [np.ascontiguousarray(block[name], dtype.base) for name, dtype in self.columns.items()]
        with self._rows.open("r+b") as file:
            for (name, dtype), part in zip(self.columns.items(), parts, strict=True):
                file.seek(self._offsets[name] + first * dtype.itemsize)
                file.write(part.data)
        with self._log.open("ab") as log:
            log.write(_ENTRY.pack(first, first + len(parts[0]), _checksum(parts)))

    def read(self, name: str, rows: range | np.ndarray) -> np.ndarray:
        """Some rows of one column, one after another in a flat array."""
        dtype = self.columns[name]
        if not dtype.itemsize:
            return np.empty(0, dtype.base)
        if isinstance(rows, range):
            return np.frombuffer(self._bytes(name, rows.start, rows.stop), dtype.base)
        # Mapped afresh for each call, so that the pages do not pile up in this process.
        shape = (int(rows.max()) + 1, math.prod(dtype.shape))
        return np.asarray(np.memmap(self._rows, dtype.base, "r", self._offsets[name], shape)[rows]).ravel()

    def _bytes(self, name: str, first: int, stop: int) -> bytes:
        size = self.columns[name].itemsize
        with self._rows.open("rb") as file:
            file.seek(self._offsets[name] + first * size)
            return file.read((stop - first) * size)


def _checksum(parts: Sequence[Any]) -> int:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum
