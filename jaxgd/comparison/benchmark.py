"""What `compare` returns for several problems."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxgd.comparison import latex
from jaxgd.comparison.causes import Failure
from jaxgd.comparison.results import Comparison, Table, as_html
from jaxgd.signatures import public
from jaxgd.storage.markup import text_table

if TYPE_CHECKING:
    import pandas as pd


class Standing(NamedTuple):
    """One optimizer over all the problems."""

    name: str
    mean_rank: float
    wins: int  # problems on which none did better, and not all failed
    solved: float  # the share of its scored runs


@dataclass(frozen=True, eq=False)
class Benchmark(Mapping[str, Comparison]):
    """Optimizers on several problems: a `Comparison` for each, by the problem's name."""

    comparisons: dict[str, Comparison]

    @classmethod
    def of(cls, result: "Comparison | Benchmark") -> "Benchmark":
        """Whatever `compare` returned, by problem."""
        return cls({result.kind: result}) if isinstance(result, Comparison) else result

    def __getitem__(self, name: str) -> Comparison:
        return self.comparisons[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.comparisons)

    def __len__(self) -> int:
        return len(self.comparisons)

    @property
    def first(self) -> Comparison:
        """The first problem's, whose optimizers and terms all share."""
        return next(iter(self.values()))

    @public
    def costs(self, effort: str = "evaluations", tau: float | None = None) -> dict[str, np.ndarray]:
        """Those of `Comparison.costs`, with a row for each problem and a column for each seed."""
        found = [each.costs(effort, tau) for each in self.values()]
        return {name: np.array([costs[name] for costs in found]) for name in self.first.results}

    @property
    def standings(self) -> list[Standing]:
        """By mean rank, the best first."""
        ranks, costs, found = [each.ranks for each in self.values()], self.costs(), []
        decided = [own for own, each in zip(ranks, self.values(), strict=True) if each.winner]
        for name in self.first.results:
            wins = sum(own[name] == min(own.values()) for own in decided)
            mean_rank = float(np.mean([own[name] for own in ranks]))
            found.append(Standing(name, mean_rank, wins, float(np.isfinite(costs[name]).mean())))
        return sorted(found, key=lambda one: one.mean_rank)

    @property
    def winner(self) -> Standing | None:
        return self.standings[0] if any(each.winner for each in self.values()) else None

    @property
    def terms(self) -> str:
        return f"{self.first.terms}, on " + (f"{len(self):,} problems" if len(self) > 1 else "one problem")

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the ranking."""
        found: dict[tuple[str, str], list[str]] = {}
        for problem, each in self.items():
            edges = [
                (f"{one.name}'s best {key} is at the {end} edge of its range", "widen the range")
                for one in each.results.values()
                for key, end in one.edges.items()
            ]
            for note in [*edges, *each.flaws]:
                found.setdefault(note, []).append(problem)
        return [f"{fact} on {', '.join(problems)}; {advice}." for (fact, advice), problems in found.items()]

    def table(self) -> Table:
        """The standings, rounded for reading."""
        rows = [[one.name, round(one.mean_rank, 2), one.wins, round(100 * one.solved, 1)] for one in self.standings]
        return ["optimizer", "mean rank", "wins", "solved, %"], rows

    def medians(self, value: str | None = None) -> dict[str, dict[str, float]]:
        """Those of `Comparison.medians`, for each problem."""
        return {problem: each.medians(value) for problem, each in self.items()}

    @public
    def failures(self, tau: float | None = None) -> dict[str, list[Failure]]:
        """Those of `Comparison.failures`, for each problem."""
        return {problem: each.failures(tau) for problem, each in self.items()}

    @public
    def to_dataframe(self, tau: float | None = None) -> "pd.DataFrame":
        """One row for each problem and optimizer. `tau` says what counts as solved, as for `costs`."""
        import pandas as pd

        frames = [each.to_dataframe(tau).assign(problem=problem) for problem, each in self.items()]
        return pd.concat(frames, ignore_index=True)

    @public
    def to_latex(self, value: str | None = None) -> str:
        """A LaTeX `tabular` of `medians`, with the best of each row in bold, above the mean ranks and shares solved."""
        first = self.first
        body = [[latex.text(problem), *each.latex_cells(value).values()] for problem, each in self.items()]
        standings = {one.name: one for one in self.standings}
        totals = [
            [f"mean rank by {latex.text(first.by)}", *(f"{standings[name].mean_rank:.2f}" for name in first.results)],
            ["runs solved", *(rf"{100 * standings[name].solved:.0f}\%" for name in first.results)],
        ]
        comment = f"The median {value or first.by}, tuned and ranked by the {self.terms}."
        heading = ["problem", *map(latex.text, first.results)]
        return latex.tabular(comment, "l" + "r" * len(first.results), [heading], body, totals)

    def _repr_html_(self) -> str:
        return as_html(self.table(), [self.terms, *self.notes])

    def __repr__(self) -> str:
        return "\n".join([self.terms, text_table(*self.table()), *self.notes])
