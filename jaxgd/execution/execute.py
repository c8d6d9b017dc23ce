"""Carries out a plan: `map` says where its blocks run, and `sink` where their results go."""

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import jax

from jaxgd import machine
from jaxgd.execution.block import Outcome, run_block
from jaxgd.execution.plan import Block, Plan
from jaxgd.machine import as_finished

# Hears the share of the work that is done, from 0 to 1. It may be called from any thread.
Progress = Callable[[float], None]
# Runs the blocks and yields their outcomes in any order, telling its callback of each run's worth of work.
Map = Callable[[Plan, Sequence[Block], Callable[[float], None]], Generator[Outcome, None, None]]


def execute(
    plan: Plan,
    map: Map,
    sink: Callable[[Outcome], None],
    progress: Progress | None = None,
    blocks: Sequence[Block] | None = None,
) -> None:
    """Run `blocks`, by default all of the plan's."""
    blocks = plan.blocks if blocks is None else blocks
    done, lock = float(plan.space.size - sum(block.stop - block.first for block in blocks)), threading.Lock()

    def advanced(runs: float) -> None:
        nonlocal done
        with lock:
            done += runs
            if progress is not None:
                progress(min(done / plan.space.size, 1.0))

    try:
        with closing(map(plan, blocks, advanced)) as outcomes:
            for outcome in outcomes:
                sink(outcome)
    finally:
        progress = None  # after a failure, other threads take a moment to stop


def local_workers() -> int:
    """One thread for each core that this process may use, and at least one for each device."""
    return max(jax.local_device_count(), machine.cores())


def on_threads(threads: int) -> Map:
    """Blocks on a pool of threads, dealt to every local device in turn."""

    def map(plan: Plan, blocks: Sequence[Block], advanced: Callable[[float], None]) -> Generator[Outcome, None, None]:
        stop = threading.Event()
        used = 1 if plan.groups[0].objective.context.is_eager else threads  # a debugger needs the caller's thread
        spare = max(1, used // max(len(blocks), 1))

        def work(number: int) -> Outcome:
            devices = plan.groups[blocks[number].group].devices
            return run_block(plan, blocks[number], devices[number % len(devices)], stop, advanced, spare)

        try:
            yield from as_finished(work, range(len(blocks)), min(used, len(blocks)))
        finally:
            stop.set()

    return map
