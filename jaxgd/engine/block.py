"""Runs one block: advances its runs call by call, drops those that have ended, and judges them all."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd import status
from jaxgd.engine import compiling, minimum
from jaxgd.engine.lanes import tiled, untiled
from jaxgd.engine.plan import Block, Plan, merged
from jaxgd.engine.scan import State
from jaxgd.names import Tree, under

_CALL_NANOSECONDS = 1e8  # so that Ctrl-C and the progress bar are prompt
_WORTH_A_LOOK = 1e7  # work that makes an early look for ended runs pay
_FINITE_STEPS = -2  # among the leaves of a `State`
_BLOW_UP = 10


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
    with compiling.precision(plan.options.dtype), np.errstate(all="ignore"):
        runs = _Runs(plan, block, device or jax.local_devices()[0], threads)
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
        flat = np.tile(
            layout.flatten(problem.start(space.fixed.get("seed", plan.options.seed))).astype(float), (len(runs), 1)
        )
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
        self.history = {
            name: np.empty((len(plan.ticks), *shape.shape, len(runs)), shape.dtype)
            for name, shape in self.kernel.records.items()
        }
        self.steps = np.full(len(runs), self.options.steps)  # taken by the time that each run ended
        self.last_tick = np.full(len(runs), len(plan.ticks) - 1)
        self.overflowed = np.zeros(len(runs), bool)
        self.arrived = np.full(len(runs), -1, np.int8)  # the reason, for a run stopped by the tolerance
        self.state: list[Any] = self.kernel.blank_state(self.shape)

    def numbers(self, runs: Any = slice(None)) -> dict[str, np.ndarray]:
        return {name: self.each[f"problem.{name}"][runs] for name in self.group.judged.swept}

    def calls(self) -> Iterator[tuple[np.ndarray, int, int]]:
        """Each call's strides, and the span of the plan's ticks that it passes; a last stride may end between two."""
        ticks, steps = self.plan.ticks, self.options.steps
        each_step = self.shape.tiles * self.kernel.cost.of_tile(self.shape.width)
        pace = max(1, int(_CALL_NANOSECONDS / each_step))
        looks = [steps // 32, steps // 8, steps // 3] if steps * each_step > _WORTH_A_LOOK else []
        reached, first = 0, 0
        for pause in merged(self.options.check_steps, np.array([*looks, steps])).tolist():
            while reached < pause or first == 0:
                limit = min(pause, reached + pace)
                stop = min(int(np.searchsorted(ticks, limit, "right")), first + self.shape.ticks)
                strides = np.zeros(self.shape.ticks, np.int32)
                strides[: stop - first] = np.diff(ticks[first:stop], prepend=reached)
                reached = int(ticks[stop - 1]) if stop > first else reached
                if stop - first < self.shape.ticks:
                    strides[stop - first], reached = limit - reached, limit
                self.reached = reached
                yield strides, first, stop
                first = stop

    def advance(self) -> Iterator[float]:
        """Take all the steps, and yield the share of them that each call took."""
        (width, tiles, _), count, kernel = self.shape, len(self.steps), self.kernel
        live, done, data = np.arange(count), 0.0, self.group.stepped.data_on(self.device)
        inputs = jax.tree.map(lambda x: tiled(x, tiles, width), (self.start, self.each))
        for strides, first, stop in self.calls():
            strides = strides * (np.arange(tiles, dtype=np.int32)[:, None] * width < len(live))
            arguments = (self.state, *inputs, self.group.shared, data, strides, np.bool_(first == 0))
            self.state, seen = kernel.executable(self.shape, self.device, arguments)(*arguments)
            for name, history in self.history.items():
                history[first:stop, ..., live if len(live) < count else slice(None)] = untiled(
                    np.asarray(seen[name])[:, : stop - first], len(live)
                )

            finite_steps = untiled(np.asarray(self.state[_FINITE_STEPS]), len(live))
            ended = finite_steps < self.reached
            gone = live[ended]
            self.steps[gone], self.overflowed[gone], self.last_tick[gone] = finite_steps[ended], True, stop - 1
            if self.options.tolerance and self.reached in self.options.check_steps:
                ended[~ended] = self.arrive(live[~ended])
            share = 1.0 if ended.all() else self.reached / max(self.options.steps, 1)
            yield share - done
            done = share
            if ended.all():
                return
            if ended.any() and self.reached < self.options.steps:
                # Close ranks, so that whole tiles fall idle.
                self.state = [
                    tiled(untiled(np.asarray(leaf), len(live))[..., ~ended], tiles, width) if varies else leaf
                    for leaf, varies in zip(self.state, kernel.varies, strict=True)
                ]
                live = live[~ended]
                inputs = jax.tree.map(lambda x, live=live: tiled(x[..., live], tiles, width), (self.start, self.each))

    def nearest(self, params: np.ndarray, runs: Any = slice(None)) -> status.Nearest:
        group, start = self.group, self.start[:, runs]
        return minimum.nearest(
            group.problem, group.judged, params, start, self.numbers(runs), self.options.bound, **self.where
        )

    def arrive(self, runs: np.ndarray) -> np.ndarray:
        """Which runs are within the tolerance. Each is stopped where it came within it to stay."""
        looks = self.options.tolerance_steps
        looks = np.searchsorted(self.plan.ticks, looks[looks <= self.reached])
        here = self.history["params"][looks[-1]][:, runs]
        nearest = self.nearest(here, runs)
        arrived = (nearest.distance(here) <= self.options.bound) & (nearest.reason <= status.Reason.flat_minimum)
        if arrived.any():
            runs, nearest, looks = runs[arrived], status.Nearest(*(part[..., arrived] for part in nearest)), looks[-17:]
            within = nearest.distance(self.history["params"][looks][..., runs]) <= self.options.bound
            self.last_tick[runs] = looks[len(looks) - np.logical_and.accumulate(within[::-1]).sum(axis=0)]
            self.steps[runs], self.arrived[runs] = self.plan.ticks[self.last_tick[runs]], nearest.reason
        return arrived

    def at(self, name: str, steps: np.ndarray) -> np.ndarray:
        """A record at some of the ticks. After its end a run stays where it stopped, or is NaN if it overflowed."""
        ticks, history = self.plan.ticks, self.history[name]
        rows = (
            slice(None)
            if len(steps) == len(ticks) and steps is self.options.kept_steps
            else np.searchsorted(ticks, steps)
        )
        values = history[rows]
        if (early := np.flatnonzero(self.overflowed | (self.steps < self.options.steps))).size:
            last = np.moveaxis(history[self.last_tick[early], ..., early], 0, -1)
            if history.dtype.kind == "f":
                last = np.where(self.overflowed[early], np.nan, last)
            is_over = (steps[:, None] >= self.steps[early]).reshape(len(steps), *[1] * (history.ndim - 2), -1)
            values[..., early] = np.where(is_over, last, values[..., early])
        return values

    def results(self) -> dict[str, np.ndarray]:
        options, judged, where = self.options, self.group.judged, self.where
        self.overflowed |= (self.arrived < 0) & ~np.isfinite(self.history["params"][-1]).all(axis=0)
        probes = self.at("params", status.probe_steps(options.steps))
        end = probes[-1]
        arrays = {"params": end, "steps": self.steps, "evaluations": self.steps.copy()}
        if "extra_evaluations" in self.history:
            arrays["evaluations"] += self.at("extra_evaluations", np.array([options.steps]))[0]

        kept = options.kept_steps
        path = self.at("params", kept) if kept.size else end[None]
        points = np.moveaxis(path, 0, 1).reshape(len(end), -1)
        for name, landscape in {"loss": judged, **self.group.metrics}.items():
            numbers = {key: np.tile(values, len(path)) for key, values in self.numbers().items() if name == "loss"}
            curve = _where_finite(landscape.loss, points, numbers, where).reshape(len(path), -1)
            arrays |= {name: curve[-1], f"{name}_curve": curve} if kept.size else {name: curve[-1]}
        if not self.plan.space.axes:
            arrays |= {f"path:{name}": path if name == "params" else self.at(name, kept) for name in self.history}

        blew_up = status.grows_geometrically(probes)
        if blew_up.any():
            first_loss = judged.loss(self.start[:, blew_up], self.numbers(blew_up), **where)
            blew_up[blew_up] = np.abs(arrays["loss"][blew_up]) > _BLOW_UP * np.abs(first_loss)
        is_open = (self.arrived < 0) & ~blew_up & np.isfinite(arrays["loss"])
        nearest = self.nearest(np.where(is_open, end, np.nan))
        problem = self.group.problem
        has_minimum = not minimum.is_solvable(problem, judged) or problem.optimum is not None
        reason = status.classify(probes, arrays["loss"], nearest, blew_up, has_minimum, options.bound)
        return arrays | {"reason": np.where(self.arrived < 0, reason, self.arrived)}

    def only_state(self) -> Tree:
        pairs = zip(self.state, self.kernel.varies, strict=True)
        return self.kernel.unpack(
            [np.asarray(leaf)[0, ..., 0] if varies else np.asarray(leaf) for leaf, varies in pairs]
        )


def _where_finite(
    function: Callable[..., np.ndarray], points: np.ndarray, numbers: dict[str, np.ndarray], where: Any
) -> np.ndarray:
    if (finite := np.isfinite(points).all(axis=0)).all():
        return function(points, numbers, **where)
    values = np.full(len(finite), np.nan, points.dtype)
    values[finite] = function(points[:, finite], {name: x[finite] for name, x in numbers.items()}, **where)
    return values
