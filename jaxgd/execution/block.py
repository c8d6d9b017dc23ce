"""Runs one block: advances its runs call by call, drops those that have ended, and judges them all."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd import status
from jaxgd.buffers import reuse_freed_memory
from jaxgd.execution import compiling
from jaxgd.execution.history import History
from jaxgd.execution.plan import Block, Plan, merged
from jaxgd.execution.scan import State
from jaxgd.execution.threads import map_on_threads
from jaxgd.execution.tiles import padded
from jaxgd.names import Tree, under
from jaxgd.objective import BatchedObjective
from jaxgd.status import minimum

# Nanoseconds of estimated work.
_LONGEST_CALL = 1e8  # so that Ctrl-C and the progress bar are prompt
_WORTH_A_LOOK = 1e6  # after which an early look for ended runs costs little
_SOONEST_LOOK = 16  # steps, as a look copies the state
_ACCELERATION = 1000  # of a card over one core
_JUDGED_AT_ONCE = 2**15
_BLOW_UP = 10
_FAR_AHEAD = 1e9  # steps like the last


class Interrupted(Exception):
    pass


class Outcome(NamedTuple):
    """The block's results, with the run as the last axis of each array."""

    block: Block
    arrays: dict[str, np.ndarray]
    state: State | None = None  # of a single run, where it was last advanced to


def run_block(
    plan: Plan,
    block: Block,
    device: Any = None,
    stop: threading.Event | None = None,
    advanced: Callable[[float], None] = lambda runs: None,
    threads: int = 1,
) -> Outcome:
    """`advanced` hears of progress, in whole runs' worth."""
    reuse_freed_memory()
    with compiling.precision(plan.options.dtype), np.errstate(all="ignore"):
        runs = _Runs(plan, block, device or plan.groups[block.group].devices[0], threads)
        for share in runs.advance():
            advanced(share * (block.stop - block.first))
            if stop is not None and stop.is_set():
                raise Interrupted
        return Outcome(block, runs.results(), None if plan.space.axes else runs.only_state())


def starts(plan: Plan, runs: np.ndarray) -> np.ndarray:
    """The runs' first parameters: the problem's, then `init`, then any `init.…` setting or axis."""
    problem, space, layout = plan.problem, plan.space, plan.problem.layout
    if problem.has_random_start and "seed" in space.axes:
        seeds, back = np.unique(space.axes["seed"][space.positions("seed", runs)], return_inverse=True)
        flat = layout.flatten(jax.vmap(problem.start)(seeds.astype(np.uint32)))[back].astype(float)
    else:
        flat = np.tile(layout.flatten(problem.start(plan.seed)).astype(float), (len(runs), 1))
    if plan.options.init is not None:
        layout.assign(flat, "", plan.options.init)
    # The more particular name wins, as `init.b` over `init`.
    for name in sorted([*space.fixed, *space.axes], key=len):
        if (part := under("init", name)) is None:
            continue
        if name in space.fixed:
            layout.assign(flat, part, space.fixed[name])
        elif space.axes[name].dtype != object:
            flat[:, layout.locate(part)[0]] = space.axes[name][space.positions(name, runs), None]
        else:
            for row, value in zip(flat, space.axes[name][space.positions(name, runs)], strict=True):
                layout.assign(row, part, value)
    return flat.T.astype(plan.options.dtype, order="C")


class _Runs:
    def __init__(self, plan: Plan, block: Block, device: Any, threads: int) -> None:
        self.plan, self.options, self.shape = plan, plan.options, block.shape
        self.group, self.device, self.where = plan.groups[block.group], device, {"device": device, "threads": threads}
        self.kernel, runs = self.group.kernel, plan.runs(block)
        self.start = starts(plan, runs)
        self.each = {
            name: plan.space.axes[name][plan.space.positions(name, runs)].astype(
                np.uint32 if name == "seed" else self.options.dtype
            )
            for name in self.group.swept
        }
        self.history = History(self.kernel.records, plan.ticks, len(runs))
        self.extra_evaluations = np.zeros(len(runs), int)
        self.state: list[Any] = self.kernel.blank_state(self.shape)
        self.reached = 0

    def numbers(self, runs: Any) -> dict[str, np.ndarray]:
        return {name: self.each[f"problem.{name}"][runs] for name in self.group.judged.swept}

    def calls(self) -> Iterator[tuple[np.ndarray, slice]]:
        """Each call's strides, and the plan's ticks that it passes; a last stride may end between two."""
        ticks, steps, length = self.plan.ticks, self.options.steps, self.shape.ticks
        each_step = self.shape.tiles * self.kernel.cost.of_tile(self.shape.width)
        each_step /= 1 if self.device.platform == "cpu" else _ACCELERATION
        pace = max(1, int(_LONGEST_CALL / each_step))
        soonest = max(_SOONEST_LOOK, _WORTH_A_LOOK / each_step)
        looks = [steps // share for share in (64, 16, 4) if steps / share > soonest]
        first = 0
        for pause in merged(self.options.check_steps, np.array([*looks, steps])).tolist():
            while self.reached < pause or first == 0:
                limit = min(pause, self.reached + pace)
                stop = min(int(np.searchsorted(ticks, limit, "right")), first + length)
                ends = np.full(length + 1, limit, np.int32)
                ends[0], ends[1 : stop - first + 1] = self.reached, ticks[first:stop]
                self.reached = int(ends[-1])
                yield np.diff(ends), slice(first, stop)
                first = stop

    def advance(self) -> Iterator[float]:
        """Take all the steps, and yield the share of them that each call took."""
        shape, kernel, history = self.shape, self.kernel, self.history
        live, done, data = np.arange(history.count), 0.0, self.group.stepped.data_on(self.device)
        inputs = self.inputs(live)
        for strides, ticks in self.calls():
            passed = ticks.stop - ticks.start
            used = (-(-len(live) // shape.width), passed + strides[passed:].any(), ticks.start == 0)
            arguments = (self.state, *inputs, self.group.shared, data, strides, np.array(used, np.int32))
            self.state, seen = kernel.executable(shape, self.device, arguments)(*arguments)
            for name, values in seen.items():
                history.write(name, ticks, live, np.asarray(values)[:passed, ..., : len(live)])
            ended = self.find_ended(live)
            share = 1.0 if ended.all() else self.reached / max(self.options.steps, 1)
            yield share - done
            done = share
            if ended.all():
                return
            if ended.any() and self.reached < self.options.steps:
                # Close ranks, so that whole tiles fall idle.
                self.state = [
                    padded(np.compress(~ended, np.asarray(leaf), -1), shape.width, shape.tiles) if varies else leaf
                    for leaf, varies in zip(self.state, kernel.varies, strict=True)
                ]
                live = live[~ended]
                inputs = self.inputs(live)

    def inputs(self, live: np.ndarray) -> Tree:
        return jax.tree.map(
            lambda x: padded(np.take(x, live, -1), self.shape.width, self.shape.tiles), (self.start, self.each)
        )

    def find_ended(self, live: np.ndarray) -> np.ndarray:
        def counter(leaf: Any) -> np.ndarray:
            return np.asarray(leaf)[: len(live)] if leaf.ndim else np.asarray(leaf)

        finite_steps, self.extra_evaluations[live] = map(counter, self.state[-2:])  # the last fields of a State
        ended = finite_steps < self.reached
        self.history.steps[live[ended]], self.history.overflowed[live[ended]] = finite_steps[ended], True
        if self.options.tolerance and self.reached in self.options.check_steps:
            ended[~ended] = self.arrive(live[~ended])
        return ended

    def nearest(self, params: np.ndarray, runs: Any) -> status.Nearest:
        group, start, bound = self.group, self.start[:, runs], self.options.bound
        return minimum.nearest(group.problem, group.judged, params, start, self.numbers(runs), bound, **self.where)

    def arrive(self, runs: np.ndarray) -> np.ndarray:
        """Which runs are within the tolerance. Each is stopped where it came within it to stay."""
        history, bound = self.history, self.options.bound
        looks = np.searchsorted(history.ticks, self.options.looks_until(self.reached))
        here = history.records["params"][:, looks[-1], runs]
        nearest = self.nearest(here, runs)
        arrived = (nearest.distance(here) <= bound) & (nearest.reason <= status.Reason.flat_minimum)
        if arrived.any():
            runs, nearest = runs[arrived], status.Nearest(*(part[..., arrived] for part in nearest))
            within = nearest.distance(history.records["params"][:, looks[:, None], runs].swapaxes(0, 1)) <= bound
            stops = looks[len(looks) - np.logical_and.accumulate(within[::-1]).sum(axis=0)]
            history.steps[runs], history.arrived[runs] = history.ticks[stops], nearest.reason
            if "extra_evaluations" in history.records:
                self.extra_evaluations[runs] = history.records["extra_evaluations"][stops, runs]
        return arrived

    def results(self) -> dict[str, np.ndarray]:
        history, kept = self.history, self.options.kept_steps
        history.overflowed |= (history.arrived < 0) & ~np.isfinite(history.records["params"][:, -1]).all(axis=0)
        probes = history.at("params", status.probe_steps(self.options.steps)).swapaxes(0, 1)
        arrays = {"steps": history.steps, "evaluations": history.steps + self.extra_evaluations}
        arrays["params"] = probes[-1].copy()  # a view would keep every probe alive
        path = history.at("params", kept) if kept.size else probes[-1][:, None]
        for name, landscape in {"loss": self.group.judged, **self.group.metrics}.items():
            numbers = {key: np.tile(self.each[f"problem.{key}"], path.shape[1]) for key in landscape.swept}
            curve = self.where_finite(landscape, path.reshape(len(path), -1), numbers).reshape(path.shape[1:])
            arrays |= {name: curve[-1]} | ({f"{name}_curve": curve} if kept.size else {})
        if kept.size and not self.plan.space.axes:
            for name in history.records:
                arrays[f"path:{name}"] = np.moveaxis(path if name == "params" else history.at(name, kept), -2, 0)
        reasons = np.empty(history.count, np.int8)

        def judge(first: int) -> None:
            runs = slice(first, first + _JUDGED_AT_ONCE)
            with np.errstate(all="ignore"):
                reasons[runs] = self.reasons(runs, probes[..., runs], arrays["loss"][runs])

        map_on_threads(judge, range(0, history.count, _JUDGED_AT_ONCE), self.where["threads"])
        return arrays | {"reason": reasons}

    def where_finite(
        self, landscape: BatchedObjective, points: np.ndarray, numbers: dict[str, np.ndarray]
    ) -> np.ndarray:
        if not self.history.overflowed.any():
            return landscape.loss(points, numbers, **self.where)
        finite, values = np.isfinite(points).all(axis=0), np.full(points.shape[1], np.nan, points.dtype)
        numbers = {name: each[finite] for name, each in numbers.items()}
        values[finite] = landscape.loss(np.compress(finite, points, 1), numbers, **self.where)
        return values

    def reasons(self, runs: slice, probes: np.ndarray, loss: np.ndarray) -> np.ndarray:
        problem, judged, arrived = self.group.problem, self.group.judged, self.history.arrived[runs]
        blew_up = status.grows_geometrically(probes)
        if blew_up.any():
            blew_up[blew_up] = self.loss_ran_away(
                probes[..., blew_up], loss[blew_up], self.numbers(runs.start + np.flatnonzero(blew_up))
            )
        nearest = self.nearest(np.where((arrived < 0) & ~blew_up & np.isfinite(loss), probes[-1], np.nan), runs)
        has_minimum = not minimum.is_solvable(problem, judged) or problem.optimum is not None
        reason = status.classify(probes, loss, nearest, blew_up, has_minimum, self.options.bound)
        return np.where(arrived < 0, reason, arrived)

    def loss_ran_away(self, probes: np.ndarray, loss: np.ndarray, numbers: dict[str, np.ndarray]) -> np.ndarray:
        start, previous, end = probes[0], probes[-2], probes[-1]
        first = self.group.judged.loss(start, numbers, **self.where)
        ran_away = np.abs(loss) > _BLOW_UP * np.abs(first)
        if (fell := ran_away & (loss < first)).any():
            # Leaving a saddle for a valley looks like falling for ever, until one looks far ahead.
            ahead = self.group.judged.loss(end + _FAR_AHEAD * (end - previous), numbers, **self.where)
            ran_away &= ~fell | ~(ahead > loss)
        return ran_away

    def only_state(self) -> Tree:
        pairs = zip(self.state, self.kernel.varies, strict=True)
        return self.kernel.unpack([np.asarray(leaf)[..., 0] if varies else np.asarray(leaf) for leaf, varies in pairs])
