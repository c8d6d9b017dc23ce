"""Writes an HDF5 file so that a full disk or Ctrl-C is an ordinary exception.

HDF5 crashes the process once one of its writes has failed, with its own file driver as well as through a Python file.
So it must never see a failure.
"""

import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


class DeferredErrorFile(io.FileIO):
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


def write_deferring_errors(path: Path, fill: Callable[[DeferredErrorFile], None]) -> None:
    """Fill a new file on another thread, since Ctrl-C interrupts only the main one."""
    with DeferredErrorFile(path, "w+") as file, ThreadPoolExecutor(1) as pool:
        # The pool waits only for a thread that it has finished starting, and the file must outlive the writer.
        pool.submit(int).result()
        try:
            pool.submit(fill, file).result()
        except KeyboardInterrupt as interrupt:
            file.failure = interrupt
        finally:
            file.check()
