"""Unfinished work on the disk: one NumPy archive for each finished block."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxgd._compiler import Tiles
from jaxgd.execution.partition import Block


class Checkpoints:
    """One process at a time may use a folder.

    Nothing is synced: an archive counts only if it matches its checksums, however the last process ended.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def begin(self, blocks: list[Block]) -> list[Block]:
        """The blocks that the folder's work began with, or else these, which it then keeps."""
        listing = self.folder / "blocks.json"
        try:
            stored = json.loads(listing.read_bytes())
        except (FileNotFoundError, ValueError):
            self.folder.mkdir(exist_ok=True)
            listing.write_text(json.dumps(blocks))
            return blocks
        return [Block(group, first, stop, Tiles(*tiles), strides) for group, first, stop, tiles, strides in stored]

    def has(self, block: Block) -> bool:
        try:
            with zipfile.ZipFile(self._file(block)) as archive:
                return archive.testzip() is None
        except (FileNotFoundError, zipfile.BadZipFile):
            return False

    def write(self, block: Block, columns: Mapping[str, np.ndarray]) -> None:
        unfinished = self.folder / "writing.npz"  # an archive that is closed early would pass its checksums
        np.savez(unfinished, *map(np.ascontiguousarray, columns.values()))
        unfinished.replace(self._file(block))

    def read(self, block: Block, column: int) -> np.ndarray:
        with np.load(self._file(block)) as archive:
            return archive[f"arr_{column}"]

    def _file(self, block: Block) -> Path:
        return self.folder / f"{block.group}-{block.first}-{block.stop}.npz"
