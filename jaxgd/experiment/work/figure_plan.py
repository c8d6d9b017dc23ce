"""The figures of an experiment: those that its config asks for, or else the usual ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from jaxgd import figures, usercode
from jaxgd.api.best import best
from jaxgd.errors import InputError, located, unknown
from jaxgd.execution.space import flatten
from jaxgd.experiment.config.dotted import DottedTable, head
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.config.sections import Section
from jaxgd.experiment.output import wording
from jaxgd.experiment.output.report import Writer
from jaxgd.experiment.output.results import Results, has_best
from jaxgd.experiment.work.problem import Setup, metric_tables
from jaxgd.figures.kinds.kind import Names
from jaxgd.figures.scenes import file_format
from jaxgd.names import Layout, within
from jaxgd.validation import Flag, Whole, validate

if TYPE_CHECKING:
    import xarray as xr

_MAX_FIGURES = 200
_Dpi = Annotated[Whole, Field(ge=30, le=1200)] | None
_AnimatedDpi = Annotated[Whole, Field(ge=30, le=200)] | None
_USUAL_RUNS, _USUAL_SECTIONS, _USUAL_PROBLEMS, _USUAL_CELLS = 8, 12, 24, 2**21
_SECTIONS = {"runs": "runs", "sweep": "sweeps", "comparison": "comparisons"}


@dataclass(frozen=True)
class PlannedFigure:
    kind: str | None  # None leaves the choice to the shape of the sweep
    takes: str
    subjects: list[str]  # the names of its runs, or of its one sweep or comparison
    formats: list[str]
    dpi: int | None
    options: DottedTable = field(default_factory=dict)

    @property
    def only_run(self) -> str | None:
        return self.subjects[0] if self.takes == "runs" and len(self.subjects) == 1 else None


def plan(
    config: Config, sections: list[Section], setup: Setup, problems: Mapping[str, Collection[str]] | None = None
) -> dict[str, PlannedFigure]:
    """Every figure by its name, checked. `problems` names those that each comparison has of its own."""
    formats = [file_format(each, is_animation=False) for each in validate("formats", config.formats, Names)]
    dpi = validate("dpi", config.dpi, _Dpi)
    if config.figures is None:
        usual = _usual(config, setup, formats, dpi)
        for name in list(config.sections["comparisons"])[:_USUAL_SECTIONS]:
            for title, (kind, options) in _usual_of_comparison(name, list((problems or {}).get(name, ()))).items():
                usual[title] = PlannedFigure(kind, "comparison", [name], formats, dpi, options)
        return usual
    planned: dict[str, PlannedFigure] = {}
    for title, settings in config.figures.items():
        with located(f"figures.{title}"):
            for name, figure in _asked(title, settings, sections, setup, formats, dpi).items():
                if planned.setdefault(name, figure) is not figure:
                    raise InputError(f"two figures would be named {name}; rename one")
            if len(planned) > _MAX_FIGURES:
                raise InputError(f"an experiment may have {_MAX_FIGURES} figures; ask for fewer")
    return planned


def _usual(config: Config, setup: Setup, formats: list[str], dpi: int | None) -> dict[str, PlannedFigure]:
    planned, problem = {}, setup.problem
    if runs := list(config.sections["runs"]):
        title = {"title": f"The first {_USUAL_RUNS} of {len(runs):,} runs"} if len(runs) > _USUAL_RUNS else {}
        kinds = ["loss", "contour" if problem.layout.size > 1 else "profile"]
        if problem.predict:
            kinds.append("fit")
        planned = {kind: PlannedFigure(kind, "runs", runs[:_USUAL_RUNS], formats, dpi, title) for kind in kinds}
        if len(runs) > 1:  # a picture to stand beside each run's explanation
            own = kinds[1] if problem.layout.size <= 2 else "loss"
            planned |= {f"{own}-{run}": PlannedFigure(own, "runs", [run], formats, dpi) for run in runs[:_USUAL_RUNS]}
    for name in list(config.sections["sweeps"])[:_USUAL_SECTIONS]:
        planned[f"sweep-{name}"] = PlannedFigure(None, "sweep", [name], formats, dpi, {"title": name})
    return planned


def _usual_of_comparison(name: str, problems: list[str]) -> dict[str, tuple[str, DottedTable]]:
    """Each figure's kind and options, by its name. Those of several problems have no title, as a paper's have none."""
    if not problems:
        return {f"comparison-{name}": ("comparison", {"title": name})}
    kinds = ("performance_profile", "data_profile", "comparison", "sensitivity", "rank_by_budget")
    usual: dict[str, tuple[str, DottedTable]] = {f"{kind}-{name}": (kind, {}) for kind in kinds}
    usual |= {f"convergence-{name}-by-{x}": ("convergence", {"x": x}) for x in ("evaluations", "steps", "seconds")}
    for problem in problems[:_USUAL_PROBLEMS]:
        for kind in ("convergence", "sensitivity"):
            usual[f"{kind}-{name}-{problem}"] = kind, {"problem": problem, "title": problem}
    return usual


def _asked(
    title: str, table: DottedTable, sections: list[Section], setup: Setup, formats: list[str], dpi: int | None
) -> dict[str, PlannedFigure]:
    options: DottedTable = {key: table[key] if key in table else within(key, table) for key in map(head, table) if key}
    kind = figures.find(str(options.pop("kind", title)))
    takes = "comparison" if kind.takes == "runs" and "comparison" in options else kind.takes
    known = {section.name: section for section in sections if section.kind == _SECTIONS[takes]}
    if not known:
        raise InputError(f"the figure {kind.name} draws {_SECTIONS[takes]}, and this config has none")
    for key in _SECTIONS:
        if key in options and key != takes:
            raise InputError(f"the figure {kind.name} takes {takes}, not {key}")
    subjects = validate(takes, options.pop(takes, list(known)), Names)
    for name in subjects:
        if name not in known:
            raise unknown(takes.removesuffix("s"), name, known)
    if kind.is_animation:
        formats, dpi = ["gif"], None
    formats = validate("formats", options.pop("formats", formats), Names)
    formats = [file_format(each, kind.is_animation) for each in formats]
    dpi = validate("dpi", options.pop("dpi", dpi), _AnimatedDpi if kind.is_animation else _Dpi)
    is_each = validate("each", options.pop("each", takes != "runs" and len(subjects) > 1), Flag)
    if not is_each and takes != "runs" and len(subjects) > 1:
        raise InputError(f"the figure {kind.name} draws one {takes}; name it, or leave each out")
    for name in subjects:
        _check_names(kind.name, kind.validated(options), setup.problem.layout, known[name])
    if usercode.is_reference(options.get("predict")):
        options["predict"] = setup.load(options["predict"])
    if not is_each:
        return {title: PlannedFigure(kind.name, takes, subjects, formats, dpi, options)}
    titles = {name: {} if takes == "runs" else {"title": name} for name in subjects}  # a run's waits for its status
    return {
        f"{title}-{name}": PlannedFigure(kind.name, takes, [name], formats, dpi, titles[name] | options)
        for name in subjects
    }


def _check_names(kind: str, options: DottedTable, layout: Layout, section: Section) -> None:
    """Refuse a coordinate, an axis or a value that the section's results will not have."""
    plane, window, value = options.get("plane", []), options.get("window"), options.get("value", "loss")
    coordinates = [*options.get("along", []), *options.get("coordinates", [])]
    if not isinstance(plane, str) and kind not in ("fit", "fitting"):
        sides = window if isinstance(window, dict) else ()
        coordinates += [*plane, *(side for side in sides if not side.startswith("principal direction"))]
    for coordinate in coordinates:
        layout.index(coordinate)
    layout.assign(np.zeros(layout.size), "", options.get("at", 0))

    axes = [*section.axes, *(key for point in section.settings.get("points", []) for key in flatten(point))]
    along = [options[key] for key in ("x", "y") if key in options and section.kind != "comparisons"]
    for axis in [*along, *options.get("select", ())]:
        if axis not in axes:
            raise unknown("axis", axis, axes)

    values = ["loss", *metric_tables(within("metrics", section.settings))]
    if kind != "loss":
        values += ["steps", "evaluations"]
    if kind == "final_loss":
        values.append("gap")
    if value not in values and (kind == "loss" or not value.startswith("params")):
        raise unknown("value", value, values)


def compose(planned: dict[str, PlannedFigure], results: Results, writer: Writer) -> None:
    """Hand each figure's scene to `writer`. A usual figure that does not suit these results is left out."""
    for name, figure in planned.items():
        writer.add(name, partial(_scene, figure, results), is_optional=results.config.figures is None)


def _scene(figure: PlannedFigure, results: Results) -> figures.Scene:
    found = getattr(results, _SECTIONS[figure.takes])
    subject: Any = (
        {name: found[name] for name in figure.subjects} if figure.takes == "runs" else found[figure.subjects[0]]
    )
    kind, options = (figure.kind, {}) if figure.kind else _suited_to(subject)
    if (design := results.design) and kind in ("fit", "fitting") and "data" not in figure.options:
        options = {"features": design.features, "target": design.target, "classes": design.classes or None}
    if figure.only_run is not None:
        options["title"] = wording.title(found[figure.only_run])
    return figures.scene(kind, subject, **options | figure.options)


def _suited_to(table: "xr.Dataset") -> tuple[str, DottedTable]:
    """A map of the two longest axes through the best cell, or else lines along the longest."""
    sizes = {str(axis): size for axis, size in table["loss"].sizes.items() if size > 1}
    measured = sorted((axis for axis in sizes if axis not in ("optimizer", "seed", "point")), key=lambda a: -sizes[a])
    is_map = len(measured) > 1 and sizes[measured[1]] > 4
    shown = measured[:2] if is_map else [*measured[:1], "seed", "point", *[*measured[1:], "optimizer"][-2:]]
    if table["loss"].size > _USUAL_CELLS:
        raise figures.UnsuitableError("it is too large to draw unasked")
    others = [axis for axis in table["loss"].dims if axis not in shown]
    if others and not has_best(table):
        raise figures.UnsuitableError("every run diverged, so there is no best one to show")
    cell = best(table[["loss", "status"]]) if others else table
    options = {"select": {axis: cell[axis].item() for axis in others}}
    if not is_map:
        return "final_loss", options
    return "basins" if all(axis.startswith("init") for axis in shown) else "phase", options
