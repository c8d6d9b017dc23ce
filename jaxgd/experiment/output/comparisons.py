"""A comparison as parts of a report, as JSON, and as the files of its tables."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxgd import storage
from jaxgd.analysis import Explanation
from jaxgd.comparison import Benchmark, Comparison
from jaxgd.comparison.tuning import short
from jaxgd.experiment.output.report import Part
from jaxgd.tables.writing import escape_formula

# By the names of a problem and an optimizer.
Explanations = Mapping[tuple[str, str], Explanation]
_FIELDS = ("settings", "median", "scores", "failures", "evaluations", "tuning_evaluations", "trials", "edges", "file")


def parts(name: str, result: Comparison | Benchmark, explanations: Explanations) -> list[Part]:
    found = [Part(f"Comparison {name}: {result.terms}", *result.table(), notes=result.notes)]
    if isinstance(result, Benchmark):
        first = result.first
        columns = ["problem", *first.results]
        for value in dict.fromkeys([first.by, *first.standings[0].measured]):
            medians = result.medians(value).items()
            rows: list[list[Any]] = [[problem, *(float(f"{x:.4g}") for x in row.values())] for problem, row in medians]
            found.append(Part(f"The median {value}", columns, rows))
        rows = [
            [problem, *(float(f"{1e6 * seconds:.2g}") for seconds in each.seconds_per_step.values())]
            for problem, each in result.items()
        ]
        found.append(Part("Microseconds for one step, apart from compiling", columns, rows))
        found += [*_tuned_settings(result), _failures(result)]
    points = [
        [f"{optimizer} on {problem}", " ".join(why.sentences), *(advice.text for advice in why.advice)]
        for (problem, optimizer), why in explanations.items()
    ]
    return found + ([Part("Some of the failures, explained", points=points)] if points else [])


def _tuned_settings(result: Benchmark) -> list[Part]:
    """A table for each setting, with a column for each optimizer that tuned it."""
    found, results = [], result.first.results
    for key in dict.fromkeys(key for one in results.values() for key in one.settings):
        names = [name for name, one in results.items() if key in one.settings]
        rows = [
            [problem, *(short(each.results[name].settings[key]) for name in names)] for problem, each in result.items()
        ]
        found.append(Part(f"The tuned {key}", ["problem", *names], rows))
    return found


def _failures(result: Benchmark) -> Part:
    rows: list[list[Any]] = [
        [each.optimizer, problem, len(each.seeds), each.status, each.cause]
        for problem, failures in result.failures().items()
        for each in failures
    ]
    rows.sort(key=lambda row: list(result.first.results).index(row[0]))
    rule = "it meets its tolerance"
    if tau := result.first.tau:
        rule = f"its loss comes within {tau:g} of its first gap to the minimum, or to the lowest loss seen"
    return Part(
        "Failures" if rows else "No run failed",
        ["optimizer", "problem", "seeds", "status", "cause"],
        rows,
        notes=[f"A run solves a problem if {rule}."],
    )


def summary(result: Comparison | Benchmark, tables: Mapping[str, Path]) -> dict[str, Any]:
    """What `--json` prints of it."""
    found = {"winner": result.winner and result.winner.name, "notes": result.notes, "tables": tables}
    if isinstance(result, Comparison):
        return found | _of_one_problem(result)
    optimizers = {one.name: {key: getattr(one, key) for key in one._fields[1:]} for one in result.standings}
    problems = {problem: _of_one_problem(each) for problem, each in result.items()}
    return found | {"by": result.first.by, "optimizers": optimizers, "problems": problems}


def _of_one_problem(result: Comparison) -> dict[str, Any]:
    return {
        "by": result.by,
        "winner": result.winner and result.winner.name,
        "optimizers": {one.name: {key: getattr(one, key) for key in _FIELDS} for one in result.standings},
        "failures": [failure._asdict() for failure in result.failures()],
    }


def write_tables(result: Comparison | Benchmark, files: Mapping[str, Path]) -> None:
    """To the file under "tex" and, if there is one, that under "csv"."""
    storage.write_file(files["tex"], result.to_latex().encode(errors="replace"))
    if "csv" in files:
        frame = result.to_dataframe().map(escape_formula).rename(columns=escape_formula)
        # Text is quoted, so that a spreadsheet which splits at semicolons finds no new cell inside it.
        text = frame.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        storage.write_file(files["csv"], text.encode("utf-8-sig", "replace"))
