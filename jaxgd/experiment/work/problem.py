"""The `[problem]` table as a `Problem`, with the starts and metrics that belong to it."""

import inspect
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from jaxgd import usercode
from jaxgd.arrays import as_numbers
from jaxgd.errors import InputError, unknown
from jaxgd.experiment.config.dotted import DottedTable, head, located, within
from jaxgd.experiment.config.schema import DataOptions, NameList, ReadingOptions
from jaxgd.experiment.work import data
from jaxgd.names import Tree
from jaxgd.problems import KINDS, Problem
from jaxgd.usercode import Load
from jaxgd.validation import Flag, Number, Text, Whole, validate

if TYPE_CHECKING:
    from jaxgd.tables import Design

# How an argument of a built-in problem is checked, by its annotation.
_ARGUMENT_TYPES = {bool: Flag, str: Text, float: Number, int | None: Annotated[Whole, Field(ge=0)]}


@dataclass(frozen=True)
class Setup:
    problem: Problem
    design: "Design | None"  # of data from a file
    reading: DottedTable
    load: Load

    def started_by(self, reference: str) -> Problem:
        """The problem with the user's `init(key)` as its start."""
        own = self.problem
        started = replace(own, init=self.load(reference))
        if started.layout != own.layout:
            raise InputError(f"init gives parameters {started.layout.shapes}; expected {own.layout.shapes}")
        return started

    def metrics(self, settings: DottedTable) -> dict[str, Any]:
        """What is under `metrics`, as `descend` takes it."""
        listed = validate("metrics", settings.get("") or [], NameList)
        listed = [listed] if isinstance(listed, str) else listed
        tables = {metric.rpartition(":")[2]: {"": metric} for metric in listed}
        tables |= {head(name): within(head(name), settings) for name in settings if head(name)}
        found = {}
        for name, table in tables.items():
            with located(f"metrics.{name}"):
                found[name] = self._metric(table)
        return found

    def _metric(self, table: DottedTable) -> Any:
        if isinstance(metric := table.get(""), str) and len(table) == 1:
            return self.load(metric) if usercode.is_reference(metric) else metric
        if "" in table or "data" not in table:
            raise InputError('give a name, "file.py:function", or a held-out file as in {data = "test.csv"}')
        _refuse_unknown(table, ["data", "measure", *ReadingOptions.model_fields])
        if self.design is None:
            raise InputError("a held-out file needs the problem's own data in a file too; set problem.data")
        shared = {key: value for key, value in self.reading.items() if key != "sheet"}
        reading = shared | DataOptions.read(table)
        rows = data.held_out(reading.pop("data"), reading, self.design)
        # A penalty belongs to training, not to the score.
        numbers = {} if self.problem.is_built_in else self.problem.numbers
        held_out = replace(self.problem, data=rows, numbers=numbers)
        if (measure := str(table.get("measure", "loss"))) == "loss":
            return held_out
        if not usercode.is_reference(measure) and measure not in held_out.metrics:
            raise unknown("measure", measure, ["loss", *held_out.metrics])
        return replace(held_out, loss=held_out.metrics.get(measure) or self.load(measure), numbers={})


def build(table: DottedTable, load: Load) -> Setup:
    kind = table.get("kind")
    if not isinstance(kind, str):
        raise InputError(f'kind must be "file.py:function" or one of {", ".join(KINDS)}')
    is_own = usercode.is_reference(kind)
    if not is_own and kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    takes = {} if is_own else inspect.signature(KINDS[kind]).parameters
    data_keys = ["x", "y", *DataOptions.model_fields] if is_own or "x" in takes else []
    keys = ["kind", *takes, *data_keys]
    if is_own:
        keys.append("init")
    others = {
        name: value for name, value in table.items() if name not in keys and not (is_own and head(name) == "init")
    }
    if data_keys and not is_own:
        _refuse_unknown(others, keys)

    arguments = {name: value for name, value in table.items() if name in takes}
    for name, value in arguments.items():
        if takes[name].annotation in _ARGUMENT_TYPES:
            arguments[name] = validate(name, value, _ARGUMENT_TYPES[takes[name].annotation])
    rows, design = data.rows(table, kind) if data_keys else (None, None)
    if is_own:
        problem = Problem(load(kind), _start(within("init", table), load), rows and data.as_arrays(*rows))
        _ = problem.layout  # refuses a bad start
    else:
        if data_keys and rows is None:
            raise InputError(f'{kind} needs data; give data = "FILE", or x and y')
        arguments |= {"x": rows[0], "y": rows[1]} if rows else {}
        arguments |= {"intercept": False} if design and not design.intercept and "intercept" in takes else {}
        for name, parameter in takes.items():
            if parameter.default is parameter.empty and name not in arguments:
                raise InputError(f"{kind} needs a value for {name}")
        problem = KINDS[kind](**arguments)

    keywords = list(inspect.signature(problem.loss).parameters.values())[1 if problem.data is None else 2 :]
    if not any(keyword.kind is keyword.VAR_KEYWORD for keyword in keywords):
        _refuse_unknown(others, [*keys, *(keyword.name for keyword in keywords)])
    if not is_own:
        others = {name: validate(name, value, Number) for name, value in others.items()}
    return Setup(problem.with_numbers(**others), design, ReadingOptions.read(table), load)


def _refuse_unknown(settings: DottedTable, valid: list[str]) -> None:
    for name in settings:
        if name not in valid:
            raise unknown("key", name, dict.fromkeys(valid))


def _start(parts: DottedTable, load: Load) -> Tree:
    """The pytree that dotted names spell out."""
    if not parts:
        raise InputError('your own loss needs a start, as in init = {x = 0.0} or init = "file.py:function"')
    if "" not in parts:
        if indexed := [name for name in parts if "[" in name]:
            raise InputError(f"init.{indexed[0]} needs a shape; give all of it as a list")
        return {key: _start(within(key, parts), load) for key in dict.fromkeys(map(head, parts)) if key}
    if len(parts) > 1:
        raise InputError("init gives the parameters their shapes, so give each of them once")
    if usercode.is_reference(value := parts[""]):
        return load(value)
    if isinstance(value, list) and any(isinstance(part, dict) for part in value):
        return [_start(part if isinstance(part, dict) else {"": part}, load) for part in value]
    return _start(value, load) if isinstance(value, dict) else np.array(as_numbers(value, "init"))
