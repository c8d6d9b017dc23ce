"""What `compare` returns for one problem."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.api.best import EFFORTS
from jaxgd.comparison import latex, profiles
from jaxgd.comparison.budget import evaluations_curve, rounding
from jaxgd.comparison.causes import Failure, failures_of
from jaxgd.comparison.terms import Effort, Tau
from jaxgd.comparison.tuning import OptimizerResult
from jaxgd.core.problem import Problem
from jaxgd.errors import unknown
from jaxgd.execution.run import Run
from jaxgd.signatures import public
from jaxgd.storage.markup import html_table
from jaxgd.validation import validate

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Table = tuple[list[str], list[list[Any]]]  # the columns' names, and the rows


@dataclass(frozen=True, eq=False)
class Comparison:
    """Optimizers on one problem."""

    results: dict[str, OptimizerResult]  # in the order that they were given
    by: str
    highest: bool  # whether the highest score is the best
    length: str  # what each run may spend, such as "5 epochs"
    evaluations: int | None  # that length, if it is in evaluations
    has_fresh_seeds: bool
    tau: float | None  # what counts as solved, as for `costs`; None if it is to meet the tolerance
    kind: str  # of the problem
    is_projected: bool  # if so, a start may be infeasible, with a loss below the minimum
    problem: Problem | None = field(repr=False)  # if every run had the same

    def __getstate__(self) -> dict[str, Any]:
        # A pickled table cannot be run again, and plain pickle may refuse the problem's loss.
        kept = {name: getattr(self, name) for name in ("runs", "seconds_per_step", "lowest_loss")}
        return vars(self) | kept | {"problem": None}

    @property
    def is_by_effort(self) -> bool:
        """Whether the score is what a run spent to meet its tolerance."""
        return self.by in EFFORTS

    @property
    def standings(self) -> list[OptimizerResult]:
        """The best first."""
        return sorted(
            self.results.values(), key=lambda one: (one.failures, -one.median if self.highest else one.median)
        )

    @property
    def winner(self) -> OptimizerResult | None:
        return self.standings[0] if math.isfinite(self.standings[0].median) else None

    @cached_property
    def runs(self) -> dict[str, Run]:
        """Each optimizer's best trial on its median seed, run again to get its path."""
        return {one.name: one.replay() for one in self.standings}

    @cached_property
    def seconds_per_step(self) -> dict[str, float]:
        """Measured on this machine, when it is first read."""
        return {name: one.time_step() for name, one in self.results.items()}

    @cached_property
    def lowest_loss(self) -> float:
        """The problem's minimum if that is known, and otherwise the lowest that a scored run reached."""
        kept = [one.scored["loss_curve"].values[one.scored["status"] != "diverged"] for one in self.results.values()]
        seen = [loss for curves in kept for loss in curves[:, int(self.is_projected) :].flat if math.isfinite(loss)]
        optimum = self.problem.optimum if self.problem else None
        return float(min(seen + ([optimum.loss] if optimum else []), default=math.nan))

    def gaps(self, runs: "xr.Dataset") -> np.ndarray:
        """For each run and saved step, the share of its first gap to `lowest_loss` that is left; inf if not finite."""
        above = runs["loss_curve"].values.astype(float) - self.lowest_loss
        above[:, 0] = np.abs(above[:, 0])  # an infeasible start has solved nothing
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(above), np.where(above <= 0, 0, above / above[:, :1]), np.inf)

    def spent(self, name: str, effort: str) -> np.ndarray:
        """The "steps", "evaluations" or "seconds" that each scored run of an optimizer had used at each saved step."""
        runs = self.results[name].scored
        if validate("effort", effort, Effort) == "steps":
            return np.minimum(runs["step"].values, runs["steps"].values[:, None])
        if effort == "evaluations":
            return evaluations_curve(runs).values
        # A step that searches for longer takes more than its share.
        steps_each = float(runs["steps"].sum()) / max(float(runs["evaluations"].sum()), 1)
        return evaluations_curve(runs).values * steps_each * self.seconds_per_step[name]

    @public
    def costs(self, effort: str = "evaluations", tau: float | None = None) -> dict[str, np.ndarray]:
        """What each optimizer spent to solve the problem, on each seed; inf where it did not.

        Args:
            effort: "steps", "evaluations" or "seconds".
            tau: a run has solved it once f − f* ≤ tau·(f₀ − f*), unless it diverges. The default is the
                comparison's own.

        Returns:
            The costs by the optimizers' names.
        """
        found, tau = {}, self.tau if tau is None else validate("tau", tau, Tau)
        for name, one in self.results.items():
            spent = self.spent(name, effort)
            if tau is None:
                found[name] = np.where(np.isinf(one.scores), np.inf, spent[:, -1])
                continue
            is_solved = (self.gaps(one.scored) <= tau) & (one.scored["status"].values[:, None] != "diverged")
            found[name] = np.where(is_solved, spent, np.inf).min(axis=1)
        return found

    def merits(self, scores: np.ndarray) -> np.ndarray:
        """The median over the last axis, as a cost. Losses that only rounding keeps from the lowest are equal."""
        merit = np.median(-scores if self.highest else scores, axis=-1)
        if self.by != "loss" or self.highest:
            return merit
        start = self.standings[0].scored["loss_curve"].values[0, 0]
        return np.fmax(merit, self.lowest_loss + rounding(np.array(self.lowest_loss), start))

    @property
    def ranks(self) -> dict[str, float]:
        """From 1, by failures and then by the median. Ties share the mean of their ranks."""
        results = self.results.values()
        by_median = profiles.ranks(np.array([self.merits(one.scores) for one in results]))
        order = np.array([one.failures for one in results]) * len(results) + by_median
        return dict(zip(self.results, profiles.ranks(order).tolist(), strict=True))

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the ranking."""
        notes = []
        for one in self.standings:
            if one.failures:
                notes.append(f"{one.name} failed on {one.failures} of {one.scores.size} seeds even at its best.")
            notes += [
                f"{one.name}'s best {key}, {one.settings[key]:.3g}, is at the {end} edge of its range; widen the range."
                for key, end in one.edges.items()
            ]
        if self.winner and len(self.standings) > 1:
            first, second = self.standings[:2]
            if first.scores.min() <= second.scores.max() and second.scores.min() <= first.scores.max():
                notes.append(f"{first.name} and {second.name} overlap across seeds, so their order is in doubt.")
            if first.evaluations > second.evaluations and self.evaluations is None:
                ratio = f"{first.evaluations:,.0f} evaluations to {second.name}'s {second.evaluations:,.0f}"
                notes.append(f"{first.name} used {ratio}.")
        return notes + [f"{fact}; {advice}." for fact, advice in self.flaws]

    @property
    def flaws(self) -> list[tuple[str, str]]:
        """Where the terms promise more than they gave: each fact, with its advice."""
        found, results = [], self.results.values()
        curves = [np.nan_to_num(one.scored["loss_curve"].values) for one in results]
        if self.has_fresh_seeds and len(curves[0]) > 1 and all(np.all(own == own[0]) for own in curves):
            found.append(("Every seed gave the same run", "set random_starts"))
        if self.evaluations is not None and len({one.batch_size for one in results}) > 1:
            found.append(("Evaluations of batches of unlike size count alike", "give epochs, or one batch_size"))
        return found

    @property
    def seeds(self) -> str:
        count = self.standings[0].scores.size
        return f"{count:,} {'fresh ' if self.has_fresh_seeds else ''}{'seed' if count == 1 else 'seeds'}"

    @property
    def terms(self) -> str:
        return f"{self.by} over {self.seeds}, with {self.length} each"

    def table(self) -> Table:
        """The standings, rounded for reading."""
        rows = [
            [
                one.name,
                *(float(f"{score:.4g}") for score in (one.median, one.scores.min(), one.scores.max())),
                round(one.evaluations),
                one.trials,
                one.tuned,
            ]
            for one in self.standings
        ]
        return ["optimizer", "median", "lowest", "highest", "evaluations", "trials", "tuned to"], rows

    def medians(self, value: str | None = None) -> dict[str, float]:
        """Each optimizer's median over seeds of the score, or else of the loss, a metric or an effort."""
        if value in (None, self.by):
            return {name: one.median for name, one in self.results.items()}
        if value not in (valid := [*self.standings[0].measured, *EFFORTS]):
            raise unknown("value", value, valid)
        return {name: one.median_of(value) for name, one in self.results.items()}

    @public
    def failures(self, tau: float | None = None) -> list[Failure]:
        """The scored runs that did not solve the problem, as `costs` defines that, by status and cause."""
        costs = self.costs(tau=tau)
        return [failure for name, one in self.results.items() for failure in failures_of(one, np.isinf(costs[name]))]

    @public
    def to_dataframe(self, tau: float | None = None) -> "pd.DataFrame":
        """One row for each optimizer, of medians over its seeds. `tau` says what counts as solved, as for `costs`."""
        import pandas as pd

        ranks, costs, rows = self.ranks, self.costs(tau=tau), []
        for name, one in self.results.items():
            row = {"problem": self.kind, "optimizer": name, "rank": ranks[name], "median": one.median}
            row |= {"lowest": one.scores.min(), "highest": one.scores.max()}
            row |= {key: one.median_of(key) for key in (*one.measured, *EFFORTS) if key not in row}
            row |= {
                "seconds_per_step": self.seconds_per_step[name],
                "solved": np.isfinite(costs[name]).mean(),
                "evaluations_to_solve": np.median(costs[name]),
                "failures": one.failures,
                "status": Counter(one.scored["status"].values).most_common(1)[0][0],
                "cause": "; ".join(failure.cause for failure in failures_of(one, np.isinf(costs[name]))),
                "trials": one.trials,
                "tuning_evaluations": one.tuning_evaluations,
            }
            rows.append(row | {key: value for key, value in one.settings.items() if key not in row})
        return pd.DataFrame(rows)

    def latex_cells(self, value: str | None = None) -> dict[str, str]:
        """`medians` for LaTeX. The best is bold, with any that print like it or share the first rank."""
        is_score, ranks = value in (None, self.by), self.ranks
        is_upward = self.highest if is_score else self.standings[0].scored[value].attrs.get("better") == "higher"
        shown = {name: float(f"{median:.3g}") for name, median in self.medians(value).items()}
        best = (max if is_upward else min)(filter(math.isfinite, shown.values()), default=None)
        return {
            name: latex.number(median, is_bold=median == best or (is_score and ranks[name] == min(ranks.values())))
            for name, median in shown.items()
        }

    @public
    def to_latex(self) -> str:
        """The standings, as a LaTeX `tabular`."""
        body, medians = [], self.latex_cells()
        for one in self.standings:
            ends = map(latex.number, (one.scores.min(), one.scores.max()))
            efforts = f"{one.evaluations:,.0f}", f"{one.trials:,}"
            body.append([latex.text(one.name), medians[one.name], *ends, *efforts, latex.text(one.tuned)])
        return latex.tabular(f"The {self.terms}.", "lrrrrrl", [self.table()[0]], body)

    def _repr_html_(self) -> str:
        return as_html(self.table(), [self.terms, *self.notes])

    def __repr__(self) -> str:
        ranks = [
            f"{one.name}: median {self.by} {one.median:.6g}" + (f" with {one.tuned}" if one.settings else "")
            for one in self.standings
        ]
        return "\n".join(ranks + self.notes)


def as_html(table: Table, notes: list[str]) -> str:
    return html_table(*table) + "".join(f"<p>{escape(note)}</p>" for note in notes)
