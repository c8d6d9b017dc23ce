"""Keeps a full disk and Ctrl-C away from HDF5, which can crash the process after a write has failed."""

import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


class Shield(io.FileIO):
    """A file whose writes seem to succeed. The writer calls `check` where it is safe to stop."""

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


def shielded(path: Path, fill: Callable[[Shield], None]) -> None:
    """Fill a new file on another thread, since signals interrupt only the main one."""
    with Shield(path, "w+") as shield, ThreadPoolExecutor(1) as pool:
        # The pool waits only for a thread that it has finished starting, and the file must outlive the writer.
        pool.submit(int).result()
        try:
            pool.submit(fill, shield).result()
        except KeyboardInterrupt as interrupt:
            shield.failure = interrupt
        finally:
            shield.check()
