"""A sweep whose blocks reach the disk as they finish, so that the same call carries on after any interruption."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd import storage
from jaxgd.errors import InputError
from jaxgd.execution import table
from jaxgd.execution.block import Outcome
from jaxgd.execution.execute import Map, Progress, execute
from jaxgd.execution.identity import identity
from jaxgd.execution.kernel import Shape
from jaxgd.execution.plan import Block, Plan
from jaxgd.storage.files import require_disk
from jaxgd.storage.journal import Journal

if TYPE_CHECKING:
    import xarray as xr

_IDENTITY = "jaxgd_sweep"
_HELD_IN_MEMORY = 2**24  # bytes; a larger result is returned lazily


class Store:
    """One plan's result at one path. Making it checks that the path can take the result, and writes nothing."""

    def __init__(self, plan: Plan, path: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"store must be the path of a file, such as 'sweep.nc', not {path!r:.60}")
        self.plan, self.path, self.identity = plan, Path(path).expanduser().resolve(), identity(plan)
        columns = {name: np.dtype((c.dtype, tuple(c.dims.values()))) for name, c in table.columns(plan).items()}
        self.size = plan.space.size * sum(dtype.itemsize for dtype in columns.values())
        with self._explained():
            # Each sweep has its own folder, so that none can take up another's blocks.
            folder = self.path.with_name(f"{self.path.name}.{self.identity[:16]}.partial")
            self.journal = Journal(folder, columns, plan.space.size)
            if self._occupant() != self.identity:
                # The journal and the finished file lie side by side for a moment.
                needed = 2 * self.size - sum(512 * getattr(f.stat(), "st_blocks", 0) for f in folder.glob("*"))
                what = f"a sweep of {plan.space.size:,} runs"
                require_disk(needed, self.path, what, "make room, store it elsewhere or use fewer values")

    def fill(self, map: Map, progress: Progress | None) -> "xr.Dataset":
        # A finished sweep needs no lock, and so opens in a folder that is read-only.
        if self.journal.folder.exists() or (results := self._finished()) is None:
            with self._locked():
                if (results := self._finished()) is None:
                    self._run(map, progress)
                    with self._explained():
                        results = self._finish()
                shutil.rmtree(self.journal.folder, ignore_errors=True)
        if progress is not None:
            progress(1.0)
        return results

    def _occupant(self) -> str | None:
        """The identity of the sweep that is at the path. Anything else there is refused."""
        try:
            if not self.path.exists():
                return None
            if (occupant := storage.attributes(self.path).get(_IDENTITY)) is None:
                raise InputError(f"{self.path} was not written by a sweep")
            return occupant
        except InputError as error:
            raise InputError(f"{error}. It was left as it is; move it, or store the sweep elsewhere") from error

    def _finished(self) -> "xr.Dataset | None":
        if self._occupant() != self.identity:
            return None
        results = storage.open(self.path)
        expected = {name: dims for name, (_, dims, _) in table.variables(self.plan).items()}
        # The table is given without its identity, or a changed copy could pass for the sweep.
        if results.attrs.pop(_IDENTITY, None) != self.identity or expected != {n: v.sizes for n, v in results.items()}:
            results.close()
            return None
        if self.size <= _HELD_IN_MEMORY:
            results.load().close()
        return table.attach(results, self.plan)

    def _run(self, map: Map, progress: Progress | None) -> None:
        with self._explained():
            stored = self.journal.begin([(*block[:3], *block.shape) for block in self.plan.blocks])
            finished = self.journal.finished()
        plan = replace(self.plan, blocks=[Block(group, first, stop, Shape(*s)) for group, first, stop, *s in stored])
        # The journal's rows go group by group, so that every block is one span of them.
        bases = list(accumulate((len(group.runs) for group in plan.groups), initial=0))

        def keep(outcome: Outcome) -> None:
            with self._explained():
                self.journal.keep(bases[outcome.block.group] + outcome.block.first, table.rows(plan, outcome))

        left = [b for b in plan.blocks if (bases[b.group] + b.first, bases[b.group] + b.stop) not in finished]
        execute(plan, map, keep, progress, left)

    def _finish(self) -> "xr.Dataset":
        plan, read, finished = self.plan, self._reader(), self.journal.folder / "result.nc"
        variables = table.variables(plan)
        streams = {
            name: storage.Stream(dims, self.journal.columns[column].base, partial(read, column), words)
            for name, (column, dims, words) in variables.items()
        }
        storage.write(table.frame(plan).assign_attrs({_IDENTITY: self.identity}), finished, streams)
        if self._occupant() is not None:
            names = (self.path.with_stem(f"{self.path.stem}.earlier-{number}") for number in count(1))
            self.path.rename(next(name for name in names if not os.path.lexists(name)))
        finished.rename(self.path)
        if self.size > _HELD_IN_MEMORY and (results := self._finished()) is not None:
            return results
        values = {column: read(column, slice(0, math.prod(dims.values()))) for column, dims, _ in variables.values()}
        return table.as_dataset(plan, {column: flat.copy() for column, flat in values.items()})

    def _reader(self) -> Callable[[str, slice], np.ndarray]:
        """Gives a span of a column's flattened values, with the runs in the table's order."""
        groups = self.plan.groups
        rows = range(self.plan.space.size) if len(groups) == 1 else np.argsort(np.concatenate([g.runs for g in groups]))

        def read(name: str, span: slice) -> np.ndarray:
            each = max(1, math.prod(self.journal.columns[name].shape))
            values = self.journal.read(name, rows[span.start // each : -(-span.stop // each)])
            return values[span.start % each :][: span.stop - span.start]

        return read

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=0)
        with self._explained():
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"another sweep is writing {self.path}; wait for it, or store this one elsewhere"
                ) from None
        try:
            yield
        finally:
            with suppress(OSError):  # filelock starts again if the file that it has just locked is gone
                os.unlink(lock.lock_file)
            lock.release()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(
                f"cannot write {self.path}: {cause}. Mend that and run the same sweep again; finished blocks are kept"
            ) from error
