"""A sweep whose blocks reach the disk as they finish, so that the same call carries on after any interruption."""

import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd import __version__, storage
from jaxgd._compiler import Program, Tiles, trace
from jaxgd.errors import InputError
from jaxgd.execution import table
from jaxgd.execution.block import Outcome
from jaxgd.execution.execute import Map, Progress, execute
from jaxgd.execution.plan import Block, Plan
from jaxgd.fingerprint import fingerprint
from jaxgd.names import named_leaves, within
from jaxgd.storage.files import locked, require_disk

if TYPE_CHECKING:
    import xarray as xr

_BLOCKS_KEPT_OPEN = 8
_HELD_IN_MEMORY = 2**24  # bytes; a larger result is returned lazily


class Store:
    """One plan's result at one path. Making it checks that the path can take the result, and writes nothing."""

    def __init__(self, plan: Plan, path: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"store must be the path of a file, such as 'sweep.nc', not {path!r:.60}")
        self.plan, self.path, self.identity = plan, Path(path).expanduser().resolve(), identity(plan)
        self.columns = table.columns(plan)
        self.size = plan.space.size * sum(math.prod(c.dims.values()) * c.dtype.itemsize for c in self.columns.values())
        with self._writing():
            # Each sweep has its own folder, so that none can take up another's blocks.
            folder = self.path.with_name(f"{self.path.name}.{self.identity[:16]}.partial")
            self.checkpoints = Checkpoints(folder)
            if self._occupant() != self.identity:
                # The blocks and the finished file lie side by side for a moment.
                needed = 2 * self.size - sum(file.stat().st_size for file in folder.glob("*"))
                what = f"a sweep of {plan.space.size:,} runs"
                require_disk(needed, self.path, what, "make room, store it elsewhere or use fewer values")

    def fill(self, map: Map, progress: Progress | None) -> "xr.Dataset":
        # A finished sweep needs no lock, and so opens in a folder that is read-only.
        if self.checkpoints.folder.exists() or (results := self._finished()) is None:
            with self._locked():
                if (results := self._finished()) is None:
                    blocks = self._run(map, progress)
                    with self._writing():
                        results = self._finish(blocks)
                shutil.rmtree(self.checkpoints.folder, ignore_errors=True)
        if progress is not None:
            progress(1.0)
        return results

    def _occupant(self) -> str | None:
        """The identity of the sweep that is at the path. Anything else there is refused."""
        try:
            if not self.path.exists():
                return None
            if (occupant := storage.attributes(self.path).get(storage.IDENTITY)) is None:
                raise InputError(f"{self.path} was not written by a sweep")
            return occupant
        except InputError as error:
            raise InputError(f"{error}. It was left as it is; move it, or store the sweep elsewhere") from error

    def _finished(self) -> "xr.Dataset | None":
        """The table at the path, if it is this sweep's and every value matches its checksum."""
        return self._opened() if self._occupant() == self.identity and storage.is_intact(self.path) else None

    def _opened(self) -> "xr.Dataset | None":
        results = storage.open(self.path)
        expected = {name: dims for name, (_, dims, _) in table.variables(self.plan).items()}
        # The table is given without its identity, or a changed copy could pass for the sweep.
        if results.attrs.pop(storage.IDENTITY, None) != self.identity or expected != {
            n: v.sizes for n, v in results.items()
        }:
            results.close()
            return None
        if self.size <= _HELD_IN_MEMORY:
            results.load().close()
        return results

    def _run(self, map: Map, progress: Progress | None) -> list[Block]:
        """Runs the blocks that are not on the disk, and gives all the blocks."""
        with self._writing():
            blocks = self.checkpoints.begin(self.plan.blocks)
            left = [block for block in blocks if not self.checkpoints.has(block)]

        def keep(outcome: Outcome) -> None:
            with self._writing():
                self.checkpoints.write(outcome.block, table.rows(self.plan, outcome))

        execute(self.plan, map, keep, progress, left)
        return blocks

    def _finish(self, blocks: list[Block]) -> "xr.Dataset":
        plan, read, finished = self.plan, self._reader(blocks), self.checkpoints.folder / "result.nc"
        variables = table.variables(plan)
        streams = {
            name: storage.Stream(dims, self.columns[column].dtype, partial(read, column), words)
            for name, (column, dims, words) in variables.items()
        }
        frame = table.frame(plan).assign_attrs({storage.IDENTITY: self.identity})
        storage.write(frame, finished, streams, table.notes(plan))
        if self._occupant() is not None:
            names = (self.path.with_stem(f"{self.path.stem}.earlier-{number}") for number in count(1))
            self.path.rename(next(name for name in names if not os.path.lexists(name)))
        finished.rename(self.path)
        if self.size > _HELD_IN_MEMORY and (results := self._opened()) is not None:
            return results
        values = {column: read(column, slice(0, math.prod(dims.values()))) for column, dims, _ in variables.values()}
        return table.as_dataset(plan, values)

    def _reader(self, blocks: list[Block]) -> Callable[[str, slice], np.ndarray]:
        """Gives a span of a column's flattened values, with the runs in the table's order."""
        plan, names = self.plan, list(self.columns)
        runs_of = [plan.groups[block.group].runs[block.first : block.stop] for block in blocks]
        lowest, highest = np.array([(runs[0], runs[-1]) for runs in runs_of]).T
        column_of = lru_cache(_BLOCKS_KEPT_OPEN)(self.checkpoints.read)

        def read(name: str, span: slice) -> np.ndarray:
            each = math.prod(self.columns[name].dims.values())
            first, stop = span.start // max(each, 1), -(-span.stop // max(each, 1))
            values = np.empty((stop - first, each), self.columns[name].dtype)
            for index in np.flatnonzero((lowest < stop) & (highest >= first)):
                runs = plan.runs(blocks[index])
                part = slice(*np.searchsorted(runs, [first, stop]))
                values[runs[part] - first] = column_of(blocks[index], names.index(name)).reshape(len(runs), each)[part]
            return values.ravel()[span.start - first * each : span.stop - first * each]

        return read

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with ExitStack() as held:
            with self._writing():
                try:
                    held.enter_context(locked(self.path, timeout=0))
                except TimeoutError:
                    raise InputError(
                        f"another sweep is writing {self.path}; wait for it, or store this one elsewhere"
                    ) from None
            yield

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            if isinstance(error, PermissionError) and os.name == "nt":
                cause = f"{cause}, as when a table that was read from it has not been closed"
            raise InputError(
                f"cannot write {self.path}: {cause}. Fix that and run the same sweep again; finished blocks are kept"
            ) from error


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


def identity(plan: Plan) -> str:
    """Equal for two plans only if they give the same table, in this process or another."""
    options = plan.options
    parts: list[Any] = [__version__, repr(table.columns(plan)), table.coordinates(plan)]
    parts += [options.tolerance, options.backend, options.flags, plan.space.size]
    programs: list[Program] = []
    for group in plan.groups:
        programs += [*group.kernel.programs, group.objective.with_rows().values.program]
        parts += [group.values, group.swept, None if isinstance(group.runs, range) else group.runs]
        parts += [group.options.steps, group.first_start]
    for group in {id(group.problem): group for group in plan.groups}.values():
        # The data and its loss stand for their compressed form, whose last bits may depend on the machine.
        parts += [group.problem.kind, named_leaves(group.problem.data)]
        for metric in group.metrics.values():
            programs.append(metric.with_rows().values.program)
            parts += [metric.numbers, named_leaves(metric.problem.data)]
        if group.problem.has_random_start and "seed" in plan.space.axes:
            programs.append(trace(group.problem.start, [np.uint32(0)], options.context))
    if not all(program.is_transparent for program in programs):
        return fingerprint(uuid.uuid4().hex)  # nothing can show that a callback is the same as before
    return fingerprint(parts, [program.digest for program in programs], list(_starts(plan)))


def _starts(plan: Plan) -> Iterator[Any]:
    yield named_leaves(plan.options.init)
    yield {name: named_leaves(start) for name, start in within("init", plan.space.fixed).items()}
    # The table only numbers whole starts.
    for axis in within("init", plan.space.axes).values():
        if axis.dtype == object:
            yield [named_leaves(start) for start in axis]
