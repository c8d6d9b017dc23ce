"""The keys of a config, other than an optimizer's or a problem's own, and the type of each.

A key that is left out takes the default of the Python call, so the None here is never passed on.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator

from jaxgd.execution.options import Backend, Epochs, FloatName, Sampling, Steps, Tolerance
from jaxgd.validation import Count, FirstStepCount, Flag, Number, Schema, Seed, Text, Whole, expected

_Column = Annotated[str | int, expected("a name or a position")]
_Columns = Annotated[str | int | list[str | int], expected("a name or a list of names")]
Points = Annotated[list[dict[str, Any]], expected("a list of tables")]
NameList = Annotated[
    list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x), expected("a name or a list of names")
]


class DescentOptions(Schema):
    steps: Steps | None = None
    epochs: Epochs | None = None
    tolerance: Tolerance | None = None
    batch_size: Count | None = None
    sampling: Sampling | None = None
    seed: Seed | None = None
    dtype: FloatName | None = None
    backend: Backend | None = None


class _ManyDescents(DescentOptions):
    curve: Annotated[bool | int, expected("true or a number of steps")] | None = None
    threads: Whole | None = None
    block_size: Whole | None = None


class RunOptions(DescentOptions):
    record: NameList | None = None
    every: Whole | None = None
    first_steps: FirstStepCount | None = None


class SweepOptions(_ManyDescents):
    keep_params: Flag | None = None
    points: Points | None = None
    sample: Whole | None = None


class ComparisonOptions(_ManyDescents):
    evaluations: Count | None = None
    budget: Whole | None = None
    seeds: Whole | None = None
    final_seeds: Whole | None = None
    random_starts: Number | None = None
    tau: Number | None = None
    suite: Text | None = None
    explain: NameList | None = None
    by: Text | None = None
    highest: Flag | None = None


class ReadingOptions(Schema):
    """Those of `tables.read`."""

    sheet: _Column | None = None
    header: Flag | None = None
    categories: _Columns | None = None
    delimiter: Text | None = None
    decimal: Text | None = None
    encoding: Text | None = None
    skip_rows: Whole | None = None
    na: Annotated[str | int | float | list[str | int | float], expected("a word or a list of words")] | None = None


class DataOptions(ReadingOptions):
    """A file, with the options of `tables.read_design`."""

    data: Annotated[str, expected("the name of a file")]
    target: _Column | None = None
    features: _Columns | None = None
    formula: Text | None = None
    model: Text | None = None
    missing: Text | None = None
    degree: Whole | None = None
    test: Number | None = None


SECTIONS: dict[str, type[Schema]] = {"runs": RunOptions, "sweeps": SweepOptions, "comparisons": ComparisonOptions}
