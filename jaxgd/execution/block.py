"""Runs one block: advances its runs call by call, drops those that have ended, and has them all judged."""

import threading
import timeit
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd import machine, status
from jaxgd.core.step import State
from jaxgd.execution import on_device, schedule
from jaxgd.execution.carry import Arrival, Carry, RunInputs, Target
from jaxgd.execution.plan import Block, Plan
from jaxgd.execution.results import Scoring

# Nanoseconds of estimated work.
_WORTH_A_PAUSE = 1e7  # after which an early look for runs that have overflowed costs little
_LONGEST_CALL = 4e8  # so that Ctrl-C and the progress bar are prompt
_SOONEST_PAUSE = 16  # steps, as a pause copies the state
_ACCELERATION = 1000  # of a GPU over one core
_SHORTEST_REST = 4  # steps


class Interrupted(Exception):
    """The block was told to stop."""


class Outcome(NamedTuple):
    """The block's results, with the run as the last axis of each array."""

    block: Block
    arrays: dict[str, np.ndarray]
    state: State | None  # of a single run


class _Live(NamedTuple):
    """The runs that are still going, all at one step."""

    runs: np.ndarray  # positions in the block
    step: int
    carry: Carry
    inputs: RunInputs


def _arrival(live: _Live) -> Arrival:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[..., : len(live.runs)], live.carry.arrival)


def run_block(
    plan: Plan,
    block: Block,
    device: jax.Device,
    stop: threading.Event,
    advanced: Callable[[float], None] = lambda runs: None,
    threads: int = 1,
) -> Outcome:
    """Takes all the steps of a block, unless `stop` is set. `advanced` hears of progress, in whole runs' worth."""
    machine.reuse_freed_memory()
    runs, done = _BlockRuns(plan, block, device, threads), 0.0
    with np.errstate(all="ignore"), ThreadPoolExecutor(1, "jaxgd") as pool:
        if block.first == 0 and runs.kernel.is_new() and not machine.is_tracing.get():
            pool.submit(runs.scoring.compile_ahead, runs.start)
        for share in runs.advance():
            advanced((share - done) * (block.stop - block.first))
            done = share
            if stop.is_set():
                raise Interrupted
        return Outcome(block, runs.scoring.results(runs.arrived, runs.extra_evaluations), runs.state)


def time_block(plan: Plan, block: Block, steps: int) -> float:
    """One run's share of the seconds for one step of a block's compiled loop, over at most its first `steps`."""
    runs = _BlockRuns(plan, block, plan.groups[block.group].devices[0], 1)
    live, strides = runs.begin(), np.zeros(block.strides, np.int32)
    jax.block_until_ready(runs.call_kernel(live, strides))  # which compiles it, and takes no step
    strides[0] = max(1, min(steps, int(_LONGEST_CALL / runs.step_time)))
    seconds = min(timeit.repeat(lambda: jax.block_until_ready(runs.call_kernel(live, strides)), number=1, repeat=3))
    return seconds / int(strides[0]) / len(live.runs)


class _BlockRuns:
    def __init__(self, plan: Plan, block: Block, device: jax.Device, threads: int) -> None:
        self.group, self.block, self.device, self.threads = plan.groups[block.group], block, device, threads
        self.kernel, self.options = self.group.kernel, self.group.options
        numbers = plan.runs(block)
        self.start, self.values = plan.starts(self.group, numbers), plan.values(self.group, numbers)
        self.stays_on_device = on_device.suits(self.group, block.tiles, device)
        if self.stays_on_device:
            self.scoring: Scoring = on_device.DeviceScoring(
                self.group, len(numbers), self.values, device, threads, block.tiles
            )
        else:
            self.scoring = Scoring(self.group, len(numbers), self.values, device, threads)
        self.observations = self.scoring.observations
        self.resumption = plan.resumption
        self.extra_evaluations = np.zeros(len(numbers), int)
        self.arrived = np.full(len(numbers), status.OPEN, np.int8)  # the reason, for a run that the tolerance stopped
        self.state: State | None = None
        self.step_time = block.tiles.number * self.kernel.cost.of_tile(block.tiles.width)
        self.step_time /= 1 if machine.is_cpu(device) else _ACCELERATION

    def begin(self) -> _Live:
        target = None
        if self.options.tolerance:
            target = self.target(status.known_minimum(self.scoring.objective, self.start, self.options.bound))
        inputs = RunInputs(self.values, target)
        arrays = jax.tree.map(self.block.tiles.padded, (self.kernel.first_carry(self.start, inputs), inputs))
        return _Live(np.arange(self.observations.count), 0, *arrays)

    def advance(self) -> Iterator[float]:
        """Takes all the steps, and after each call yields the share of them that is done."""
        steps, checks = self.options.steps, schedule.check_steps(self.options)
        soonest = max(_SOONEST_PAUSE, _WORTH_A_PAUSE / self.step_time)
        early = [steps // share for share in (64, 16, 4) if steps / share > soonest]
        live = checked = self.begin()
        row = 0  # of the next observation
        if self.resumption is not None:
            state, known_steps, known_params = self.resumption
            live = checked = live._replace(step=int(state.step), carry=self.kernel.carry_at(state))
            earlier = self.observations.observed_steps[self.observations.observed_steps < live.step]
            nearest = np.abs(earlier[:, None] - known_steps).argmin(axis=1)
            self.observations.write("params", slice(0, row := len(earlier)), live.runs, known_params[nearest, :, None])
        first_row, pauses = row, schedule.merged(checks, np.array([*early, steps]))
        for pause in pauses[(pauses > live.step) | (pauses == steps)].tolist():
            while live.runs.size and (live.step < pause or row == first_row):
                live, row = self.call(live, pause, row)
                live = self.without_overflowed(live)
                yield live.step / max(steps, 1)
            if live.runs.size and pause in checks:
                live = checked = yield from self.without_arrived(live, checked)
        yield 1.0

    def call(self, live: _Live, until: int, row: int | None = None) -> tuple[_Live, int]:
        """One call of the loop, toward the step `until`. It observes from `row` on, and gives the next row."""
        limit = min(until, live.step + max(1, int(_LONGEST_CALL / self.step_time)))
        due = self.observations.observed_steps[row:][: self.block.strides] if row is not None else np.zeros(0, int)
        due = due[: np.searchsorted(due, limit, "right")]
        ends = np.full(self.block.strides + 1, limit)
        ends[0], ends[1 : len(due) + 1] = live.step, due
        carry, seen = self.call_kernel(live, np.diff(ends).astype(np.int32))
        if row is not None:
            for name, values in seen.items():
                self.observations.write(name, slice(row, row + len(due)), live.runs, values)
        return live._replace(step=int(ends[-1]), carry=carry), (row or 0) + len(due)

    def call_kernel(self, live: _Live, strides: np.ndarray) -> tuple[Carry, dict[str, Any]]:
        return self.kernel.advance(live.carry, live.inputs, len(live.runs), strides, self.block.tiles, self.device)

    def select(self, live: _Live, positions: np.ndarray) -> _Live:
        """Moves these runs to the front, so that the tiles after them can be skipped."""
        if len(positions) == len(live.runs):
            return live
        if not len(positions):
            return live._replace(runs=positions)
        arrays = jax.tree.map(lambda x: self.block.tiles.padded(np.take(np.asarray(x), positions, -1)), live[2:])
        return _Live(live.runs[positions], live.step, *arrays)

    def without_overflowed(self, live: _Live) -> _Live:
        state, count = live.carry.state, len(live.runs)
        if (evaluations := state.optimizer_state.extra_evaluations) is not None:
            self.extra_evaluations[live.runs] = np.asarray(evaluations)[:count]
        finite_steps = np.asarray(state.finite_steps)[:count]
        overflowed = finite_steps < live.step
        if live.step == self.options.steps:  # no later step will count the last parameters
            overflowed |= ~self.observations.is_finite_at_end(live.runs)
        if (is_new := overflowed & ~self.observations.has_ended_early[live.runs]).any():
            self.observations.end(live.runs[is_new], finite_steps[is_new], {})
        if self.stays_on_device and not overflowed.all():  # one tile holds all the runs, so none could be skipped
            return live
        if self.group.is_single and (overflowed.any() or live.step == self.options.steps):
            self.state = jax.tree.map(lambda leaf: np.asarray(leaf)[..., 0], state)
        return self.select(live, np.flatnonzero(~overflowed))

    def target(self, nearest: status.Nearest) -> Target:
        dtype = self.options.dtype
        return Target(nearest.point.astype(dtype), (self.options.bound * nearest.scale).astype(dtype))

    def without_arrived(self, live: _Live, checked: _Live) -> Generator[float, None, _Live]:
        """Ends each run that is at rest within the tolerance, at the step since which it has been within it.

        `checked` holds the runs as they were at the check before.
        """
        observations, bound = self.observations, self.options.bound
        row = int(np.searchsorted(observations.observed_steps, live.step))
        here = observations.records["params"][:, row, live.runs]
        nearest = status.nearest_minimum(
            self.scoring.judged(row).select(live.runs), here, self.start[:, live.runs], bound
        )
        has_arrived = (nearest.distance(here) <= bound) & (nearest.reason <= status.Reason.flat_minimum)
        if not has_arrived.any():
            return live
        arrived = self.select(live, np.flatnonzero(has_arrived))
        runs, count = arrived.runs, len(arrived.runs)
        target = self.target(nearest.select(has_arrived))
        if not all(
            np.array_equal(new, used[:, :count]) for new, used in zip(target, arrived.inputs.target or (), strict=True)
        ):
            # The loop did not know this minimum, so the steps since the last check are taken again.
            arrived = self.select(checked, np.searchsorted(checked.runs, runs))
            arrived = arrived._replace(inputs=arrived.inputs._replace(target=target))
            arrived = yield from self.unobserved(arrived, live.step, live.step)

        # A run that has only just come within the tolerance may be passing through, so see whether it stays.
        rest, stays = max(_SHORTEST_REST, live.step // 8), np.ones(count, bool)
        if (recent := np.flatnonzero(_arrival(arrived).step > live.step - rest)).size:
            later = yield from self.unobserved(self.select(arrived, recent), live.step + rest, live.step)
            stays[recent] = _arrival(later).step <= live.step
        if not stays.any():
            return live
        has_arrived[has_arrived] = stays
        arrived = self.select(arrived, np.flatnonzero(stays))
        runs, arrival = arrived.runs, _arrival(arrived)
        last = {f"model_state[{n}]": leaf for n, leaf in enumerate(jax.tree.leaves(arrival.model_state))}
        last["params"] = arrival.params
        if arrival.state is not None:
            self.state = jax.tree.map(lambda leaf: leaf[..., 0], arrival.state)
            there = arrived._replace(carry=Carry(arrival.state, arrival))
            seen = self.call_kernel(there, np.zeros(self.block.strides, np.int32))[1]
            last = {name: np.asarray(values)[0] for name, values in seen.items()}
        observations.end(runs, arrival.step, last)
        self.arrived[runs] = nearest.reason[has_arrived]
        if arrival.extra_evaluations is not None:
            self.extra_evaluations[runs] = arrival.extra_evaluations
        return self.select(live, np.flatnonzero(~has_arrived))

    def unobserved(self, live: _Live, until: int, done: int) -> Generator[float, None, _Live]:
        """Takes steps that are not observed, while the progress stays at the step `done`."""
        while True:
            live = self.call(live, until)[0]
            yield done / max(self.options.steps, 1)
            if live.step == until:
                return live
