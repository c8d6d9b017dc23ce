"""A function of one run, compiled for many."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgd import machine
from jaxgd._compiler import on_host, rewriting, xla
from jaxgd._compiler.boundary import Boundary
from jaxgd._compiler.context import Context
from jaxgd._compiler.cost_model import Cost, estimate, power_of_two_below
from jaxgd._compiler.program import Graph
from jaxgd._compiler.tracing import cached, shapes, trace
from jaxgd.arrays import aligned_empty
from jaxgd.core import grid
from jaxgd.names import Tree

# Numbers in one call of `map`. Each call clears room for as many results, so the larger serves only jobs that fill it.
_FEW_NUMBERS, _MANY_NUMBERS = 2**16, 2**19
# Nanoseconds of estimated work.
_NEGLIGIBLE, _WORTH_A_CALL, _WORTH_THREADS, _LONGEST_CALL = 3e4, 5e5, 2e6, 1e8
_FEW_CALLS = 32
_RUNS_TO_A_LAUNCH = 1000
_VECTOR = 4


class Tiles(NamedTuple):
    """The runs that one executable has room for."""

    width: int  # runs that go together
    number: int  # such tiles, one after another

    @classmethod
    def even(cls, runs: int, widest: int) -> "Tiles":
        """Tiles of equal width, in whole vector registers, which waste few lanes on an odd count."""
        width = math.ceil(runs / math.ceil(runs / widest))
        width = 1 if width < _VECTOR else _VECTOR * math.ceil(width / _VECTOR)
        return cls(width, math.ceil(runs / width))

    @property
    def runs(self) -> int:
        return self.width * self.number

    def padded(self, x: np.ndarray) -> np.ndarray:
        """With room for all the tiles. The last run fills the rest of its own tile, and later tiles are not set."""
        if (runs := x.shape[-1]) == self.runs:
            return x
        result = aligned_empty((*x.shape[:-1], self.runs), x.dtype)
        result[..., :runs], result[..., runs : runs + -runs % self.width] = x, x[..., -1:]
        return result


class Batched:
    """`jax.jit(core.grid.over_runs(function))`, made faster unless the context or the program rules that out.

    Args:
        function: `function(own, shared)` for one run.
        example: those two arguments, for their shapes and types.
        context: the precision and the backend.
        identity: as for `trace`.
        cost: for a function that repeats some work, the cost of that work.
        is_loop: whether it repeats that work very many times.
        is_alone: whether the other cores are idle while it runs.
    """

    def __init__(
        self,
        function: grid.RunFunction,
        example: tuple[Tree, Tree],
        context: Context,
        *,
        identity: Hashable | None = None,
        cost: Cost | None = None,
        is_loop: bool = False,
        is_alone: bool = False,
    ) -> None:
        self._function, self._context, self._is_loop, self._is_alone = function, context, is_loop, is_alone
        self._structure: Any = jax.tree.structure(example)
        self._own, shared = (len(jax.tree.leaves(part)) for part in example)  # how many leaves
        self.program = trace(function, example, context, identity=identity)
        self.cost = cost or estimate(self.program, [True] * self._own + [False] * shared)
        self._is_reference = context.backend == "reference" or not self.program.is_transparent
        self._lock = threading.Lock()
        self._executables: dict[Hashable, Callable[..., list[jax.Array]]] = {}

    def __call__(self, own: Tree, shared: Tree, runs: int, tiles: Tiles, device: jax.Device) -> Tree:
        """The results of the first `runs`. Arrays that hold just those are padded, and the results stay padded."""
        own_leaves, shared_leaves = list(map(tiles.padded, jax.tree.leaves(own))), jax.tree.leaves(shared)
        if self._context.is_eager:
            return self._one_by_one(own_leaves, shared_leaves, runs, tiles)
        executable = self._executables.get((tiles, device)) or self.compile(tiles, device)
        with jax.enable_x64(self._context.dtype == np.float64), jax.disable_jit(False):
            return self.program.unflatten(executable(np.int32(-(-runs // tiles.width)), own_leaves, shared_leaves))

    def map(
        self,
        own: Tree,
        shared: Callable[[jax.Device], Tree],
        device: jax.Device | None = None,
        threads: int | None = None,
    ) -> Tree:
        """The results for any number of runs, as NumPy arrays. `shared` gives the shared values on a device."""
        cost, count = self.cost, jax.tree.leaves(own)[0].shape[-1]
        # The runs have to travel, so a GPU pays only where each is a good deal of work.
        suitable = cost.devices(min(count, _RUNS_TO_A_LAUNCH))
        device = device if device in suitable else suitable[0]
        if self._runs_on_host:
            leaves = on_host.run(self.program.graph, jax.tree.leaves(own), jax.tree.leaves(shared(device)))
            return self.program.unflatten(map(np.array, leaves))
        tiles = self._tiles_for(count, device)
        results = jax.tree.map(lambda x: np.empty((*x.shape, count), x.dtype), self.program.result)

        def fill(first: int) -> None:
            runs = min(tiles.runs, count - first)
            span = np.s_[..., first : first + runs]
            parts = self(jax.tree.map(lambda x: x[span], own), shared(device), runs, tiles, device)
            for result, part in zip(jax.tree.leaves(results), jax.tree.leaves(parts), strict=True):
                result[span] = np.asarray(part)[..., :runs]

        is_light = count * cost.of_tile(tiles.width) / tiles.width < _WORTH_THREADS
        machine.map_on_threads(fill, range(0, count, tiles.runs), 1 if is_light or self._context.is_eager else threads)
        return results

    def prepare(self, count: int) -> None:
        """Compiles what `map` needs for so many runs."""
        device = self.cost.devices(min(count, _RUNS_TO_A_LAUNCH))[0]
        self.compile(self._tiles_for(count, device), device)

    @property
    def _runs_on_host(self) -> bool:
        key = "on host", self.program.digest
        return not self._is_reference and cached(key, partial(on_host.can_run, self.program.graph))

    def _tiles_for(self, count: int, device: jax.Device) -> Tiles:
        cost, width = self.cost, self.cost.tile_width(device)
        if cost.of_tile(width) > _NEGLIGIBLE or self._is_reference:
            # Each width is another compilation, so there are few unless idle lanes would cost more than that.
            ratio = 2 if cost.of_tile(width) > _LONGEST_CALL / 10 else 8
            width = min(width, ratio ** math.ceil(math.log(max(count, 1), ratio)))
        graph = self.program.graph
        size = max(1, *(var.size for var in graph.inputs[: self._own] + graph.outputs))
        room = _MANY_NUMBERS if 2 * count * size > _MANY_NUMBERS else _FEW_NUMBERS
        # A loop over tiles is half of the compilation. It is not needed for heavy tiles, or for a few very wide ones.
        wide = power_of_two_below(min(room / size, _NEGLIGIBLE / max(cost.per_run, 1)))
        if room == _FEW_NUMBERS and 2 * _FEW_CALLS * wide * size >= _MANY_NUMBERS and not self._is_reference:
            return Tiles(wide, 1)
        if cost.of_tile(width) > _WORTH_A_CALL and machine.is_cpu(device):
            return Tiles(width, 1)
        return Tiles(width, max(1, min(room // (width * size), int(_LONGEST_CALL / cost.of_tile(width)))))

    def compile(self, tiles: Tiles, device: jax.Device) -> Callable[..., list[jax.Array]]:
        """The executable for these tiles, which is made once."""
        # The reference is traced from the Python itself, so it shares nothing with any other call.
        kind = self.cost, self._is_loop, self._is_alone
        key = None if self._is_reference else (self.program.digest, self._own, kind, self._context, tiles, device)
        with self._lock:
            if (tiles, device) not in self._executables:
                self._executables[tiles, device] = cached(key, partial(self._compiled, tiles, device))
        return self._executables[tiles, device]

    def _compiled(self, tiles: Tiles, device: jax.Device) -> Callable[..., list[jax.Array]]:
        cost, on_cpu = self.cost, machine.is_cpu(device)
        boundary = Boundary(self.program.graph, self._own) if on_cpu and not self._is_reference else None
        graph, count = (boundary.graph, boundary.own) if boundary else (self.program.graph, self._own)
        own = [jax.ShapeDtypeStruct((*var.shape, tiles.runs), var.dtype) for var in graph.inputs[:count]]
        shared = [jax.ShapeDtypeStruct(var.shape, var.dtype) for var in graph.inputs[count:]]
        example = (jax.ShapeDtypeStruct((), np.int32), own, shared)

        def reference(used: jax.Array, own: list[jax.Array], shared: list[jax.Array]) -> list[jax.Array]:
            return _over_tiles(lambda own: grid.over_runs(self._on_leaves)(own, shared), own, used, tiles, graph)

        def faster(tables: list[jax.Array], used: jax.Array, own: list[jax.Array], shared: list[jax.Array]) -> Tree:
            return _over_tiles(rewritten.for_tiles([*shared, *tables]), own, used, tiles, graph)

        with self._context.applied():
            if self._is_reference:
                return xla.executable(reference, example, device, {})
            rewritten = rewriting.Rewritten(graph, count, tiles.width, uses_scalars=cost.uses_scalars, on_cpu=on_cpu)
            options = xla.options(cost, tiles.width, is_loop=self._is_loop, is_alone=self._is_alone)
            is_one_kernel = self._is_loop and on_cpu and rewritten.is_elementwise and jax.__version_info__ < (0, 12)
            compile = xla.one_kernel if is_one_kernel else xla.executable
            compiled = compile(faster, (shapes(rewritten.tables), *example), device, options)
            call = partial(compiled, jax.device_put(rewritten.tables, device))
        if boundary is None:
            return call
        return lambda used, own, shared: boundary.results(call(used, boundary.arguments(own), shared))

    def _on_leaves(self, own: Sequence[Any], shared: Sequence[Any]) -> list[jax.Array]:
        return jax.tree.leaves(self._function(*self._structure.unflatten([*own, *shared])))

    def _one_by_one(self, own: list[np.ndarray], shared: list[Any], runs: int, tiles: Tiles) -> Tree:
        """Under `jax.disable_jit()` there is no `vmap` either, so that a debugger sees one run's own numbers."""
        with self._context.applied(eagerly=True):
            shared = list(map(jnp.asarray, shared))
            each = [self._on_leaves([jnp.asarray(x[..., run]) for x in own], shared) for run in range(runs)]
        return self.program.unflatten(tiles.padded(np.stack(parts, -1)) for parts in zip(*each, strict=True))


def _over_tiles(
    tile: rewriting.TileFunction, own: list[jax.Array], used: jax.Array, tiles: Tiles, graph: Graph
) -> Tree:
    """Runs the first `used` tiles, one after another, so that each stays in the cache through all its steps."""
    if tiles.number == 1:
        return tile(own)

    def fill(number: jax.Array, results: list[jax.Array]) -> list[jax.Array]:
        where: dict[str, Any] = {"start_index": number * tiles.width, "axis": -1, "allow_negative_indices": False}
        parts = tile([lax.dynamic_slice_in_dim(x, slice_size=tiles.width, **where) for x in own])
        return [lax.dynamic_update_slice_in_dim(*pair, **where) for pair in zip(results, parts, strict=True)]

    # Any array of the right type can be overwritten. Copying an argument needs no kernel, as filling with zeros does.
    alike = {(x.shape[:-1], x.dtype): x for x in own}
    blank = [alike.get((var.shape, var.dtype), jnp.zeros((*var.shape, tiles.runs), var.dtype)) for var in graph.outputs]
    return lax.fori_loop(0, used, fill, blank)
