"""What a run's own path shows, beside what theory predicts for it."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from jaxgd.analysis.curves import Overfit, Spike, overfit_of, path_points, spike_of
from jaxgd.analysis.faults import Fault, first_fault
from jaxgd.analysis.inspection import Layer
from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.prediction import Prediction, predict_in
from jaxgd.execution.run import Run
from jaxgd.names import named_leaves
from jaxgd.status.rule import FEWEST_NOISY_STEPS

_LAST_ROWS, _SHARPEST_TURNS = 200, 3
_LARGE_INPUT = 8
_FAR_TARGETS = 30  # times both 1 and the size of a network's first outputs, above them or below


@dataclass(frozen=True)
class Symptoms:
    run: Run
    model: LocalModel
    prediction: Prediction

    @classmethod
    def of(cls, run: Run) -> "Symptoms":
        model, is_at_rest = LocalModel.of(run), run.status == "converged" or run.reason == "saddle"
        return cls(run, model, Prediction("none", "the run has come to rest") if is_at_rest else predict_in(model, run))

    @property
    def end(self) -> np.ndarray:
        return self.run.problem.layout.flatten(self.run.params)

    @property
    def degeneracy(self) -> str | None:
        """Why the problem has no single answer."""
        model = self.model
        if model.degeneracy:
            return "flat" if model.is_solved and not model.problem.structure.is_linear_model else model.degeneracy
        is_flat = model.minimum is not None and model.curvature.smallest == 0 and not self.without_gradient
        is_flat = is_flat and bool(model.gradient(model.here).all())  # dead units are flat too, and no minimum
        return "flat" if (is_flat or self.run.reason == "flat_minimum") and not model.only_looks_flat else None

    @property
    def is_at_rest(self) -> bool:
        """At a minimum, or at a saddle that idle units do not account for."""
        return self.run.status == "converged" or (self.run.reason == "saddle" and self.idle_layer is None)

    @property
    def has_risen(self) -> bool:
        return bool(self.run.loss - self.run.losses[0] > 0.1 * abs(self.run.losses[0]))

    @property
    def floor(self) -> float:
        """The least loss: the minimum's, or else 0 for a loss that has stayed above it."""
        if self.model.minimum is not None:
            return self.model.loss(self.model.minimum)
        if self.run.problem.is_constrained and (optimum := self.run.problem.optimum):
            return optimum.loss
        return min(0.0, 2 * float(np.nanmin(self.run.losses)))

    @property
    def has_little_left(self) -> bool:
        """Whether the loss has made 99% of the fall to its floor, on a problem with no minimum to come nearer to."""
        is_low = self.run.loss - self.floor < 0.01 * (self.run.losses[0] - self.floor)
        return bool(is_low and self.model.minimum is None and not self.spike)

    @cached_property
    def fault(self) -> Fault | None:
        return None if self.is_at_rest else first_fault(self.run, self.model)

    @property
    def is_beyond_settings(self) -> bool:
        """Whether the trouble is in the loss, the start or the update rule, where no step size can fix it."""
        if self.broadcast_rows or (self.fault and not self.fault.step_size_may_help) or self.model.is_unbounded:
            return True
        is_still = self.run.reason == "no_gradient" or (self.run.reason == "stalled" and self.model.is_on_plateau)
        return is_still and not self.unscaled

    @property
    def batch_size(self) -> int | None:
        return self.run.options.batch_size

    @property
    def is_too_short(self) -> bool:
        """Whether it has had too few random steps to settle."""
        run = self.run
        return run.reason == "crawling" and run.options.is_noisy_on(run.problem) and run.steps < FEWEST_NOISY_STEPS

    @cached_property
    def is_falling(self) -> bool:
        """Whether a slow run is still getting somewhere: for one that crawls, at every sample in its second half."""
        run = self.run
        samples = np.unique(np.searchsorted(run.path_steps, np.linspace(0.5, 1, 9) * run.steps, "right") - 1)
        is_steady = run.reason == "crawling" and bool(np.all(np.diff(run.losses[samples]) < 0))
        return (is_steady or run.reason == "improving") and bool(run.loss < run.losses[0])

    @property
    def last_move(self) -> int | None:
        """The first step on the path from which no parameter changes, if that is before the last tenth."""
        path = path_points(self.run, slice(None))
        step = int(self.run.path_steps[np.argmax((path == path[-1]).all(axis=1))])
        return step if step < 0.9 * self.run.steps else None

    @cached_property
    def is_stuck(self) -> bool:
        """Whether rounding holds the worst coordinate still, though the optimizer would move it."""
        if not self.prediction.excess or self.run.status != "slow" or not self.run.steps or self.model.minimum is None:
            return False
        earlier, end = path_points(self.run, [len(self.run.path_steps) // 2 - 1, -1])
        index = self.model.farthest(end)
        return bool((earlier[index] == end[index] or self.run.reason == "stalled") and self.model.gradient(end)[index])

    @cached_property
    def curvature_vanishes(self) -> bool:
        """Whether the minimum is flatter than any quadratic, as that of x⁴ is."""
        model = self.model
        if model.minimum is None or model.is_solved or self.run.status != "slow":
            return False
        error = model.here - model.minimum
        there, near = (error @ model.derivatives(model.minimum + share * error, error)[1] for share in (0, 0.1))
        return bool(there < 1e-4 * near)

    @cached_property
    def has_kink(self) -> bool:
        """Whether, just before a late, sharp turn, the slope changes more than the curvature accounts for."""
        is_explained = self.batch_size or (self.prediction.excess or 0) >= 1 or self.model.is_solved
        if self.run.reason != "bouncing" or is_explained or self.model.is_network:
            return self.run.reason == "kink"

        def jumps(before: np.ndarray, after: np.ndarray) -> bool:
            step = after - before
            slopes, curvatures = (
                np.array([self.model.derivatives(at, step) for at in np.linspace(before, after, 5)]) @ step
            ).T
            return bool(slopes[-1] - slopes[0] > 1.2 * np.abs(curvatures).max() + 3 * np.ptp(curvatures))

        path = path_points(self.run, slice(-min(_LAST_ROWS, len(self.run.path_steps) // 2 + 1), None))
        turns = np.argsort(np.abs(np.diff(path, 2, axis=0)).max(axis=1))[-_SHARPEST_TURNS:]
        return any(jumps(path[row], path[row + 1]) for row in turns)

    @cached_property
    def is_rounded(self) -> bool:
        """Whether it is as low as a known minimum, to the last digits of the loss, and can get no further."""
        model, run = self.model, self.run
        if not model.is_solved or model.minimum is None or not run.steps or run.status == "converged":
            return False
        is_level = run.loss - self.floor <= 64 * np.finfo(run.options.dtype).eps * abs(self.floor)
        is_still = run.reason in ("stalled", "bouncing") or np.ptp(run.losses[-3:]) == 0
        return bool(is_still and (is_level or not model.gradient(model.here).any()))

    @property
    def is_lost_in_rounding(self) -> bool:
        return self.is_rounded or (self.is_stuck and not self.fault)

    @cached_property
    def without_gradient(self) -> list[str]:
        """The parameters whose gradient is exactly 0 at the end: each whole array, or else its entries."""
        if self.run.reason != "no_gradient":
            return []
        layout, is_zero = self.run.problem.layout, self.model.gradient(self.model.here) == 0
        if self.model.is_on_plateau:
            return list(layout.shapes)
        is_zero &= self.model.here == self.model.start  # one that has come to rest at its best has none either
        whole = [name for name, span in layout.spans.items() if is_zero[span].all()]
        for name in whole:
            is_zero[layout.spans[name]] = False
        return whole + list(compress(layout.coordinates(), is_zero))

    @property
    def broadcast_rows(self) -> int | None:
        return None if self.run.problem.is_built_in else self.model.traced.broadcast_rows

    @cached_property
    def idle_layer(self) -> Layer | None:
        """The layer with most dead or saturated units, if that is half of them. `idle` is at the start and the end."""
        if self.model.is_solved or self.run.status in ("converged", "diverged"):
            return None
        layers = self.model.traced.layers(np.column_stack([self.model.start, self.model.here]))
        # A classifier's sigmoid ought to saturate, and a network that has learnt can spare some units.
        has_learnt = self.run.loss < 0.5 * self.run.losses[0] and self.run.reason != "collapsed"
        layers = [each for each in layers if each.number or not has_learnt]
        worst = max(layers, key=lambda layer: layer.idle[1], default=None)
        return worst if worst and worst.idle[1] >= (0.9 if has_learnt else 0.5) else None

    @cached_property
    def unscaled(self) -> float | None:
        """The typical size of x's largest column, if it is far from 1; or of one that is far smaller than that."""
        problem = self.run.problem
        if problem.is_constrained:  # standardising would change what the constraints mean
            return None
        if problem.scaling is not None or not problem.structure.has_rows or (x := problem.features) is None:
            return None
        if not isinstance(problem.data, tuple | list) and not (self.model.is_network and self.idle_layer):
            return None  # a lone array may hold the targets too, so changing it is a last resort
        sizes = np.sqrt(np.mean(np.square(x[:: 1 + len(x) // 1000], dtype=float), axis=0))
        largest, smallest = float(sizes.max()), float(np.min(sizes, initial=np.inf, where=sizes > 0))
        if largest > _LARGE_INPUT or 0 < largest < 0.05:
            return largest
        return smallest if smallest < 0.01 * largest and not self.model.is_network else None

    @cached_property
    def input_size(self) -> float | None:
        """As `unscaled`, but of whatever the first layer reads, if that is large and `standardised` cannot reach it."""
        if self.unscaled:
            return self.unscaled
        size = self.model.traced.input_size(self.model.start)
        return size if size > _LARGE_INPUT else None

    @property
    def unscaled_targets(self) -> list[float]:
        """The sizes of a network's first outputs and of its targets, if those are far apart and it has not settled."""
        if not self.model.is_network or self.run.status == "settled":
            return []
        outputs, targets = sizes = self.model.traced.output_and_target_sizes(self.model.start) or [1, 1]
        is_far = targets > _FAR_TARGETS * max(outputs, 1) or 0 < targets < min(outputs, 1) / _FAR_TARGETS
        return sizes if is_far else []

    @cached_property
    def spike(self) -> Spike | None:
        # Swings at the edge of stability, or from momentum near a minimum, are no spikes.
        is_steady = self.run.status in ("converged", "diverged") or self.prediction.kind == "linear"
        is_usual = self.run.reason == "edge_of_stability" or (is_steady and not self.model.is_network)
        return None if is_usual else spike_of(self.run)

    @property
    def has_second_moment(self) -> bool:
        """Whether the optimizer divides by a moving average of squared gradients, which optax calls `nu`."""
        return any("nu" in re.split(r"\W", name) for name in named_leaves(self.run.state.optimizer_state.inner))

    @cached_property
    def overfit(self) -> Overfit | None:
        return overfit_of(self.run)

    @cached_property
    def overshoots(self) -> bool:
        """Whether momentum has carried some parameter past the minimum and back, and still does in the second half."""
        if not self.prediction.rings or self.model.minimum is None:
            return False
        rows = np.unique(np.searchsorted(self.run.path_steps, np.linspace(0, self.run.steps, _LAST_ROWS)))
        errors = path_points(self.run, rows.tolist()) - self.model.minimum
        crosses = (errors[1:] * errors[:-1] < 0)[:, self.model.farthest(self.end)]
        return bool(crosses.sum() >= 2 and crosses[len(crosses) // 2 :].any())

    @cached_property
    def leaves_peak(self) -> bool:
        """Whether it began almost at rest, and is gathering speed where the loss curves down."""
        model = self.model
        if self.run.status != "slow" or model.is_convex or model.is_network or not self.run.loss < self.run.losses[0]:
            return False
        gradient = model.gradient(model.here)
        is_faster = np.linalg.norm(gradient) > 2 * np.linalg.norm(model.gradient(model.start))
        return bool(is_faster and gradient @ model.derivatives(model.here, gradient)[1] < 0)
