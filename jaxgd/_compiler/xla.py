"""Compiles for one device, with XLA's CPU options chosen for the kind of work."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from jaxgd import machine
from jaxgd._compiler.cost_model import Cost
from jaxgd._compiler.tracing import exclusively
from jaxgd._compiler.vector_math import WORTH_A_LOOP
from jaxgd.names import Tree

# Nanoseconds for one step of a tile.
_TINY, _SMALL = 2.5e3, 1e4
_WORTH_SPLITTING = 2**17  # numbers in one value
_UNROLLED_WIDTH = 32


def options(cost: Cost, width: int, *, is_loop: bool, is_alone: bool) -> dict[str, Any]:
    """For tiles of this cost and width. `is_loop` means many steps, and `is_alone` that other cores are idle."""
    # The default level, 3, unrolls a loop over a few lanes before it can become vector instructions.
    # Level 1 vectorises as well as 2, and compiles a quarter faster.
    level = 3 if cost.is_elementwise and width >= _UNROLLED_WIDTH else 1
    chosen: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": level}
    skipped = []
    if not (is_alone and cost.widest >= _WORTH_SPLITTING):
        # XLA's splitting of a loop over threads costs it its vector instructions, and our blocks fill the cores.
        skipped.append("cpu-parallel-task-assigner")
    if jax.__version_info__ < (0, 11) and not cost.is_elementwise and width * cost.widest >= WORTH_A_LOOP.start:
        skipped.append("cse_barrier_expander")  # which removes barriers before they can keep loops apart
    if is_loop and cost.uses_scalars:
        chosen["xla_cpu_copy_insertion_use_region_analysis"] = True  # fewer copies; too slow for a large program
    if is_loop and cost.of_tile(width) < _SMALL:
        chosen["xla_cpu_experimental_ynn_fusion_type"] = ""  # calling the matrix library outlasts a small product
    if is_loop and cost.of_tile(width) < _TINY:
        chosen["xla_cpu_multi_thread_eigen"] = False  # which lets XLA write the products into one loop
    return chosen | {"xla_disable_hlo_passes": ",".join(skipped)}


def executable(
    function: Callable[..., Tree], example: Tree, device: jax.Device, cpu_options: Mapping[str, Any]
) -> Callable[..., Tree]:
    placement = jax.sharding.make_single_device_sharding(device)
    with exclusively():
        lowered = jax.jit(function, in_shardings=placement, out_shardings=placement).lower(*example)
    # XLA calls back on threads of its own, where JAX would round to float32. There is no public way to tell them.
    callbacks = lowered._lowering.compile_args["host_callbacks"]  # type: ignore[attr-defined]
    is_x64 = jax.dtypes.canonicalize_dtype(float) == np.float64
    callbacks[:] = [partial(_in_precision, is_x64, callback) for callback in callbacks]
    if cpu_options and machine.is_cpu(device):
        with suppress(jax.errors.JaxRuntimeError):  # a later XLA may have dropped an option
            return lowered.compile(dict(cpu_options))
    return lowered.compile()


def one_kernel(
    function: Callable[..., Tree], example: Tree, device: jax.Device, cpu_options: Mapping[str, Any]
) -> Callable[..., Tree]:
    """An executable that is one machine-code loop, with no dispatch for each operation of each step.

    JAX 0.12 makes one unasked. Earlier versions abort if such a call ignores an argument, so one result reads all.
    """

    def reading_all(*args: Tree) -> tuple[Tree, jax.Array]:
        return function(*args), jnp.stack([leaf.ravel()[0] != 0 for leaf in jax.tree.leaves(args)])

    def tagged(*args: Tree) -> tuple[Tree, jax.Array]:
        result, mark = jax.jit(reading_all)(*args)
        return result, set_xla_metadata(mark, xla_cpu_small_call="true", inlineable="false")

    compiled = executable(tagged, example, device, cpu_options)
    return lambda *args: compiled(*args)[0]


def _in_precision(is_x64: bool, callback: Callable[..., Any], *args: Any) -> Any:
    with jax.enable_x64(is_x64):
        return callback(*args)
