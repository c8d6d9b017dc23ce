"""What XLA's CPU compiler is asked to do for each kind of work. None of it changes more than rounding."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from jaxgd.execution.sizing import Cost
from jaxgd.execution.vectormath import WORTH_A_LOOP
from jaxgd.names import Tree

# Nanoseconds for one step of a tile.
_TINY, _SMALL = 2.5e3, 1e4
_WORTH_SPLITTING = 2**17  # numbers in one value
_UNROLLED_WIDTH = 32


def options(cost: Cost, width: int, *, is_loop: bool = False, is_alone: bool = False) -> dict[str, Any]:
    """For tiles of this cost and width. `is_loop` means many steps, and `is_alone` that other cores are idle."""
    chosen: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    skipped = []
    if not (cost.is_elementwise and width >= _UNROLLED_WIDTH):
        # The default level unrolls a loop over a few lanes before it can become vector instructions.
        chosen["xla_backend_optimization_level"] = 2
    if not (is_alone and cost.widest >= _WORTH_SPLITTING):
        # XLA's splitting of a loop over threads costs it its vector instructions, and our blocks fill the cores.
        skipped.append("cpu-parallel-task-assigner")
    if jax.__version_info__ < (0, 11) and not cost.is_elementwise and width * cost.widest >= WORTH_A_LOOP.start:
        skipped.append("cse_barrier_expander")  # which removes barriers before they can keep loops apart
    if is_loop and cost.of_tile(width) < _SMALL:
        chosen["xla_cpu_experimental_ynn_fusion_type"] = ""  # calling the matrix library outlasts a small product
    if is_loop and cost.of_tile(width) < _TINY:
        chosen["xla_cpu_multi_thread_eigen"] = False  # which lets XLA write the products into one loop
    return chosen | {"xla_disable_hlo_passes": ",".join(skipped)}


def as_one_kernel(function: Callable[..., Tree]) -> Callable[..., tuple[Tree, jax.Array]]:
    """Ask for one machine-code loop, in place of a dispatch for each operation of each step.

    Left alone, XLA does so only below a size that recorded paths and wide tiles exceed. Before JAX 0.12 it aborts if
    such a call ignores an argument, so `function` must close over no traced value, and gains a result that reads all.
    """

    def tagged(*args: Tree) -> tuple[Tree, jax.Array]:
        def reading_all(*args: Tree) -> tuple[Tree, jax.Array]:
            return function(*args), jnp.stack([leaf.ravel()[0] != 0 for leaf in jax.tree.leaves(args)])

        result, mark = jax.jit(reading_all)(*args)
        return result, set_xla_metadata(mark, xla_cpu_small_call="true", inlineable="false")

    return tagged
