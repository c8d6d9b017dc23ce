"""What a run's own path shows, beside what theory predicts for it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import jax
import numpy as np

from jaxgd.analysis.curves import Overfit, Spike, overfit_of, spike_of
from jaxgd.analysis.inspection import Layer, NotFinite, TracedLoss
from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.prediction import Prediction, predict_in
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.names import named_leaves
from jaxgd.objective import BatchedObjective

_LAST_ROWS, _SHARPEST_TURNS = 200, 3
_LARGE_INPUT = 8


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
        return min(0.0, 2 * float(np.nanmin(self.run.losses)))

    @property
    def has_little_left(self) -> bool:
        """Whether the loss has made 99% of the fall to its floor, on a problem with no minimum to come nearer to."""
        is_low = self.run.loss - self.floor < 0.01 * (self.run.losses[0] - self.floor)
        return bool(is_low and self.model.minimum is None and not self.spike)

    @property
    def is_beyond_settings(self) -> bool:
        """Whether the fault is in the loss, the start or the update rule, where no step size can mend it."""
        model = self.model
        if not np.isfinite(self.run.losses[0]) or self.has_no_gradient or self.ignores_gradient:
            return True
        is_still = self.run.reason == "no_gradient" or (self.run.reason == "stalled" and model.is_on_plateau)
        if self.has_identical_units:
            return True
        is_slip = self.broadcast_rows or self.wrong_slope or (self.not_finite and self.not_finite.is_probability)
        return bool(is_slip or model.is_unbounded or (is_still and not self.unscaled))

    @property
    def batch_size(self) -> int | None:
        return self.run.options.batch_size

    def points(self, rows: list[int] | slice) -> np.ndarray:
        """Some rows of the path, flat."""
        return self.run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[rows], self.run.path)).astype(float)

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
        leaves = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(self.run.path)]
        is_at_end = np.all([(leaf == leaf[-1]).all(axis=1) for leaf in leaves], axis=0)
        step = int(self.run.path_steps[np.argmax(is_at_end)])
        return step if step < 0.9 * self.run.steps else None

    @cached_property
    def is_stuck(self) -> bool:
        """Whether rounding holds the worst coordinate still, though the optimizer would move it."""
        if not self.prediction.excess or self.run.status != "slow" or not self.run.steps or self.model.minimum is None:
            return False
        earlier, end = self.points([len(self.run.path_steps) // 2 - 1, -1])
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

        path = self.points(slice(-min(_LAST_ROWS, len(self.run.path_steps) // 2 + 1), None))
        turns = np.argsort(np.abs(np.diff(path, 2, axis=0)).max(axis=1))[-_SHARPEST_TURNS:]
        return any(jumps(path[row], path[row + 1]) for row in turns)

    @cached_property
    def has_no_gradient(self) -> bool:
        """Whether it overflowed from an ordinary point, at which the gradient is not finite."""
        run = self.run
        if run.reason != "overflow" or len(run.losses) < 2 or not -np.inf < run.losses[-2] <= run.losses[0]:
            return False
        return not np.isfinite(self.model.gradient(self.points([-2])[0])).all()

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
        return self.is_rounded or (self.is_stuck and not self.ignores_gradient)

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
    def has_identical_units(self) -> bool:
        """Whether each of a network's arrays began as one number, and some matrix still has equal rows or columns."""
        leaves = jax.tree.leaves(self.run.path)
        if not self.model.is_network or self.run.status == "diverged" or any(np.ptp(leaf[0]) for leaf in leaves):
            return False
        matrices = [leaf[-1] for leaf in leaves if leaf.ndim == 3]
        return any(len(each) > 1 and np.allclose(each, each[0], atol=0) for w in matrices for each in (w, w.T))

    @cached_property
    def unscaled(self) -> float | None:
        """The typical size of x's largest column, if it is far from 1; or of one that is far smaller than that."""
        problem = self.run.problem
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

    @cached_property
    def not_finite(self) -> NotFinite | None:
        """Why the loss was first undefined, in the run's own precision. A run that had blown up needs no such cause."""
        losses = self.run.losses
        row = int(np.argmin(np.isfinite(losses)))
        if np.isfinite(losses[row]) or self.run.problem.is_built_in or not np.isfinite(self.points([row])).all():
            return None
        traced = TracedLoss(BatchedObjective(self.run.problem, self.run.options.context))
        found = traced.first_not_finite(self.points([row])[0])
        return found if row == 0 or losses[row - 1] <= losses[0] else None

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
    def goes_uphill(self) -> bool:
        """Whether its first move, on all the rows, has a positive slope."""
        run = self.run
        if not run.steps or run.loss <= run.losses[0] or run.status == "converged":
            return False
        is_in_doubt = run.recipe.identity is None or min(run.recipe.values.values(), default=0) < 0
        if self.batch_size and is_in_doubt:
            with suppress(InputError):
                run = run.rerun(steps=2, batch_size=None, metrics=())
        moves = np.diff(run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[:3], run.path)), axis=0)
        first = moves[np.argmax(moves.any(axis=1))]  # a warm-up begins with a step of 0
        return bool(is_in_doubt and first @ self.model.gradient(self.model.start) > 0)

    @cached_property
    def ignores_gradient(self) -> bool:
        """Whether a user's stateless update has died away though the gradient has not, and not by rounding."""
        run, path_steps = self.run, self.run.path_steps
        is_own = run.recipe.identity is None and not jax.tree.leaves(run.state.optimizer_state.inner)
        if not is_own or self.batch_size or run.status not in ("slow", "settled") or run.steps < 2:
            return False
        start, second, previous, end = self.points([0, 1, -2, -1])
        first_size = np.linalg.norm(second - start) / path_steps[1] / np.linalg.norm(self.model.gradient(start))
        expected = first_size * np.linalg.norm(self.model.gradient(end))
        taken = np.linalg.norm(end - previous) / (path_steps[-1] - path_steps[-2])
        return bool(taken + np.finfo(run.options.dtype).eps * np.linalg.norm(end) < 0.01 * expected < np.inf)

    @cached_property
    def wrong_slope(self) -> tuple[float, float] | None:
        """The slope by the gradient and by finite differences, if a custom rule or `stop_gradient` parts them."""
        model = self.model
        is_plain = model.objective.identity and "stop_gradient" not in model.objective.values.program.primitives
        if self.run.problem.is_built_in or is_plain or self.run.status == "converged":
            return None
        # A little off the start, which may be at a kink.
        offset, direction = np.random.default_rng(0).normal(size=(2, len(model.start))) * np.abs(model.start).clip(0.1)
        point, lengths = model.start + 0.01 * offset, 10.0 ** np.arange(-7, -2)
        ahead, behind = (model.objective.loss(point[:, None] + np.outer(way * direction, lengths)) for way in (1, -1))
        slope, measured = model.gradient(point) @ direction, (ahead - behind) / (2 * lengths)
        is_measured = abs(measured[2] - measured[3]) < 1e-3 * abs(measured[3])
        if is_measured and np.all(np.abs(measured - slope) > 0.02 * abs(measured[3])):
            return float(slope), float(measured[3])
        return None

    @cached_property
    def overshoots(self) -> bool:
        """Whether momentum has carried some parameter past the minimum and back, and still does in the second half."""
        if not self.prediction.rings or self.model.minimum is None:
            return False
        rows = np.unique(np.searchsorted(self.run.path_steps, np.linspace(0, self.run.steps, _LAST_ROWS)))
        errors = self.points(rows.tolist()) - self.model.minimum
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
