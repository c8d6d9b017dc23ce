"""The `[problem]` table as a `Problem`, with its rows and the starts and metrics that belong to it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import optax
from numpy.typing import ArrayLike
from pydantic import Field

import jaxgd
from jaxgd import usercode
from jaxgd.arrays import as_numbers
from jaxgd.errors import InputError, call_user_code, located, unknown
from jaxgd.experiment.config.dotted import DottedTable, head
from jaxgd.experiment.config.schema import DataOptions, DescentOptions, NameList, ReadingOptions
from jaxgd.expressions import is_typed
from jaxgd.names import Tree, within
from jaxgd.problems import KINDS, Problem
from jaxgd.problems.remaking import arguments_of, made_by
from jaxgd.usercode import Load
from jaxgd.validation import Flag, Number, Text, Whole, validate

if TYPE_CHECKING:
    from jaxgd.tables import Design

Rows = tuple[ArrayLike, ArrayLike]
# How an argument of a built-in problem is checked, by its annotation.
_ARGUMENT_TYPES = {bool: Flag, str: Text, float: Number, int | None: Annotated[Whole, Field(ge=0)]}
_CONSTRAINTS = ("bounds", "project")  # l1 is a number
_DATA_KEYS = ("x", "y", "standardise", *DataOptions.model_fields)
_PROJECTIONS = ("non_negative", "simplex", "l1_ball", "l2_ball", "linf_ball", "l1_sphere", "l2_sphere")


@dataclass(frozen=True)
class Setup:
    problem: Problem
    load: Load
    design: "Design | None" = None  # of data from a file
    table: DottedTable = field(default_factory=dict)  # which says how that file was read

    def started_by(self, reference: str) -> Problem:
        """The problem with the user's `init(key)` as its start."""
        own = self.problem
        started = replace(own, init=self.load(reference))
        if started.layout != own.layout:
            raise InputError(f"init gives parameters {started.layout.shapes}; expected {own.layout.shapes}")
        return started

    def metrics(self, settings: DottedTable) -> dict[str, Any]:
        """What is under `metrics`, as `descend` takes it."""
        found = {}
        for name, table in metric_tables(settings).items():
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
        reading = {key: value for key, value in ReadingOptions.read(self.table).items() if key != "sheet"}
        reading |= DataOptions.read(table)
        source = jaxgd.tables.read(reading.pop("data"), **reading, like=self.design.recipe)
        missing = self.table.get("missing", "error")
        found = jaxgd.tables.apply_recipe(self.design.recipe, source, missing=missing, with_target=True)
        rows = _features(found.x), np.asarray(found.y, float)
        # A penalty belongs to training, not to the score.
        numbers = {} if self.problem.is_built_in else self.problem.numbers
        held_out = replace(self.problem, data=rows, numbers=numbers, scaling=None, l1=None)
        if (measure := str(table.get("measure", "loss"))) == "loss":
            return held_out
        if not usercode.is_reference(measure) and measure not in held_out.metrics:
            raise unknown("measure", measure, ["loss", *held_out.metrics])
        return replace(held_out, loss=held_out.metrics.get(measure) or self.load(measure), numbers={})


def metric_tables(settings: DottedTable) -> dict[str, DottedTable]:
    """What is under `metrics`, by each metric's name."""
    listed = validate("metrics", settings.get("") or [], NameList)
    tables = {metric.rpartition(":")[2]: {"": metric} for metric in listed}
    return tables | {head(name): within(head(name), settings) for name in settings if head(name)}


def build(table: DottedTable, load: Load) -> Setup:
    table = {name: value for name, value in table.items() if name not in (*_CONSTRAINTS, "l1") or value != ""}
    if "make" in table:
        return _made(table, load)
    if not isinstance(kind := table.pop("kind", None), str):
        raise InputError(f'kind must be "file.py:function", a function such as "x^2", or one of {", ".join(KINDS)}')
    constraints = _take_keywords(table, _CONSTRAINTS, load)
    start = within("init", table)
    others = {name: value for name, value in table.items() if head(name) != "init"}
    if usercode.is_reference(kind):
        state = _take_keywords(others, ("model_state",), load)
        rows, design = _rows(others, kind)
        problem = Problem(load(kind), _start(start, load), rows and _as_arrays(*rows), **constraints, **state)
        _ = problem.layout  # refuses a bad start
        return Setup(_finished(problem, others, [*_DATA_KEYS, "init"]), load, design, table)
    if is_typed(kind):
        return Setup(Problem(kind, start.get("", start), numbers=others, **constraints), load)
    if kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    return _built_in(kind, table, constraints, load)


def _built_in(kind: str, table: DottedTable, constraints: dict[str, Any], load: Load) -> Setup:
    takes = inspect.signature(KINDS[kind]).parameters
    keys, design = list(takes), None
    arguments = {
        name: validate(name, value, _ARGUMENT_TYPES.get(takes[name].annotation, Any))
        for name, value in table.items()
        if name in takes
    }
    if "x" in takes:
        keys += _DATA_KEYS
        _refuse_unknown(table, keys)
        rows, design = _rows(table, kind)
        if rows is None:
            raise InputError(f'{kind} needs data; give data = "FILE", or x and y')
        arguments["x"], arguments["y"] = rows
        if design and not design.intercept and "intercept" in takes:
            arguments["intercept"] = False
    for name, parameter in takes.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise InputError(f"{kind} needs a value for {name}")
    return Setup(_finished(KINDS[kind](**arguments, **constraints), table, keys), load, design, table)


def _finished(problem: Problem, table: DottedTable, keys: list[str]) -> Problem:
    """The problem, standardised if that is asked for. What is not among `keys` is a number of its loss."""
    if "standardise" in keys and validate("standardise", table.get("standardise", False), Flag):
        problem = problem.standardised()
    keywords = list(inspect.signature(problem.loss).parameters.values())[1 if problem.data is None else 2 :]
    if not any(keyword.kind is keyword.VAR_KEYWORD for keyword in keywords):
        _refuse_unknown(table, [*keys, *_CONSTRAINTS, "l1", *(keyword.name for keyword in keywords)])
    numbers = {name: value for name, value in table.items() if name not in keys}
    if problem.is_built_in:
        numbers = {name: validate(name, value, Number) for name, value in numbers.items()}
    return problem.with_numbers(**numbers)


def _made(table: DottedTable, load: Load) -> Setup:
    """The problem that the user's function builds from the table's other keys."""
    if not usercode.is_reference(table["make"]) or "kind" in table:
        raise InputError('make must be "file.py:function", for a function that returns a Problem, in place of kind')
    settings = {name: value for name, value in table.items() if name != "make"}
    problem = made_by(load(table["make"]), settings)
    numbers = {name: value for name, value in settings.items() if name not in arguments_of(problem)}
    return Setup(problem.with_numbers(**numbers), load)


def _take_keywords(table: DottedTable, names: tuple[str, ...], load: Load) -> dict[str, Any]:
    """Takes those of `Problem`'s own keywords out of the table."""
    found = {}
    for name in names:
        if parts := {key: table.pop(key) for key in [*table] if head(key) == name}:
            parts = within(name, parts)
            found[name] = _start(parts, load) if name == "model_state" else parts.get("", parts)
    if "project" in found:
        found["project"] = _projection(found["project"], load)
    if callable(found.get("model_state")):
        found["model_state"] = call_user_code("model_state failed", found["model_state"])
    return found


def _projection(given: Any, load: Load) -> Callable[[Tree], Tree]:
    """From a name or "file.py:function", alone or as the `kind` of a table that holds its other arguments."""
    arguments = dict(given) if isinstance(given, dict) else {"kind": given}
    kind = validate("project.kind" if isinstance(given, dict) else "project", arguments.pop("kind", None), Text)
    if not usercode.is_reference(kind) and kind not in _PROJECTIONS:
        raise unknown("projection", kind, _PROJECTIONS)
    function = getattr(optax.projections, f"projection_{kind}") if kind in _PROJECTIONS else load(kind)
    return partial(function, **arguments) if arguments else function


def _refuse_unknown(settings: DottedTable, valid: list[str]) -> None:
    for name in settings:
        if name not in valid and name in (*DescentOptions.model_fields, "optimizer", "learning_rate"):
            raise InputError(f"{name} belongs to a run; move it under one, or above the first [table] as a default")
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


def _rows(table: DottedTable, kind: str) -> tuple[Rows | None, "Design | None"]:
    inline = [key for key in ("x", "y") if key in table]
    if "data" not in table:
        for key in table:
            if key in DataOptions.model_fields:
                raise InputError(f'{key} is for data from a file; give data = "FILE", or leave {key} out')
        if len(inline) == 1:
            raise InputError(f"{inline[0]} is given alone; give both x and y")
        if isinstance(y := table.get("y"), list) and any(isinstance(entry, list) for entry in y):
            as_numbers(y, "y")  # only a flat list may hold labels
        return (table["x"], table["y"]) if inline else None, None
    if inline:
        raise InputError("give either data, or x and y, not both")
    model = kind if kind in ("logistic", "softmax") else "softmax" if table.get("classify") else "least_squares"
    options = {"model": model, "missing": "error"} | DataOptions.read(table)
    design = jaxgd.tables.read_design(options.pop("data"), **options)
    return (_features(design.x), design.y), design


def _as_arrays(x: ArrayLike, y: ArrayLike) -> Rows:
    """Rows for a user's loss. Class indices stay integers."""
    x = as_numbers(x, "x")
    if not (isinstance(y, np.ndarray) and y.dtype.kind == "i"):
        y = as_numbers(y, "y")
    if x.shape[:1] != y.shape[:1] or not x.ndim:
        raise InputError(f"x and y must be lists of the same length, but have shapes {x.shape} and {y.shape}")
    return x, y


def _features(x: np.ndarray) -> np.ndarray:
    """One feature has one scalar weight."""
    return x[:, 0] if x.shape[1] == 1 else x
