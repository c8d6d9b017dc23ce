"""The figures of an experiment: those that its config asks for, or else the usual ones."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jaxgd import figures, usercode
from jaxgd.api.best import best
from jaxgd.errors import InputError
from jaxgd.execution.space import flatten
from jaxgd.experiment.config.dotted import Settings, head, located, within
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.config.sections import Section
from jaxgd.experiment.output.report import Writer
from jaxgd.experiment.output.results import Results
from jaxgd.experiment.work.problem import Setup
from jaxgd.figures import options as checks
from jaxgd.figures.output import STILL_FORMATS, checked_format
from jaxgd.validation import check_int

if TYPE_CHECKING:
    import xarray as xr

_MOST_FIGURES = 200
_LEAST_DPI, _MOST_DPI, _MOST_ANIMATED_DPI = 30, 1200, 200
_USUAL_RUNS, _USUAL_SECTIONS, _USUAL_CELLS = 8, 12, 2**21
_SECTIONS = {"runs": "runs", "sweep": "sweeps", "comparison": "comparisons"}


@dataclass(frozen=True)
class Picture:
    kind: str | None  # None leaves the choice to the shape of the sweep
    takes: str
    subjects: list[str]  # the names of its runs, or of its one sweep or comparison
    formats: list[str]
    dpi: int | None
    options: Settings = field(default_factory=dict)


def plan(config: Config, sections: list[Section], setup: Setup) -> dict[str, Picture]:
    """Every figure by its name, checked."""
    formats = [checks.choice("format", format, STILL_FORMATS) for format in checks.names("formats", config.formats)]
    dpi = _dpi(config.dpi, _MOST_DPI)
    if config.figures is None:
        return _usual(config, setup, formats, dpi)
    pictures: dict[str, Picture] = {}
    for title, settings in config.figures.items():
        with located(f"figures.{title}"):
            for name, picture in _asked(title, settings, sections, setup, formats, dpi).items():
                if pictures.setdefault(name, picture) is not picture:
                    raise InputError(f"two figures would be named {name}; rename one")
            if len(pictures) > _MOST_FIGURES:
                raise InputError(f"an experiment may have {_MOST_FIGURES} figures; ask for fewer")
    return pictures


def _dpi(value: Any, most: int) -> int | None:
    return None if value is None else check_int("dpi", value, _LEAST_DPI, most)


def _usual(config: Config, setup: Setup, formats: list[str], dpi: int | None) -> dict[str, Picture]:
    pictures, problem = {}, setup.problem
    if runs := list(config.sections["runs"]):
        title = {"title": f"The first {_USUAL_RUNS} of {len(runs):,} runs"} if len(runs) > _USUAL_RUNS else {}
        kinds = ["loss", "contour" if problem.layout.size > 1 else "profile", *["fit"] * bool(problem.predict)]
        pictures = {kind: Picture(kind, "runs", runs[:_USUAL_RUNS], formats, dpi, title) for kind in kinds}
    for takes, kind in (("sweep", None), ("comparison", "comparison")):
        for name in list(config.sections[_SECTIONS[takes]])[:_USUAL_SECTIONS]:
            pictures[f"{takes}-{name}"] = Picture(kind, takes, [name], formats, dpi, {"title": name})
    return pictures


def _asked(
    title: str, flat: Settings, sections: list[Section], setup: Setup, formats: list[str], dpi: int | None
) -> dict[str, Picture]:
    options: Settings = {key: flat[key] if key in flat else within(key, flat) for key in map(head, flat) if key}
    kind = figures.find(str(options.pop("kind", title)))
    takes = "comparison" if kind.takes == "runs" and "comparison" in options else kind.takes
    known = {section.name: section for section in sections if section.kind == _SECTIONS[takes]}
    if not known:
        raise InputError(f"the figure {kind.name} draws {_SECTIONS[takes]}, and this config has none")
    for key in (key for key in _SECTIONS if key in options and key != takes):
        raise InputError(f"the figure {kind.name} takes {takes}, not {key}")
    subjects = checks.names(takes, options.pop(takes, list(known)))
    for name in subjects:
        checks.choice(takes.removesuffix("s"), name, list(known))
    formats, dpi, most = (["gif"], None, _MOST_ANIMATED_DPI) if kind.is_animation else (formats, dpi, _MOST_DPI)
    formats = [checked_format(kind.name, each) for each in checks.names("formats", options.pop("formats", formats))]
    dpi = _dpi(options.pop("dpi", dpi), most)
    is_each = checks.flag("each", options.pop("each", takes != "runs" and len(subjects) > 1))
    if not is_each and takes != "runs" and len(subjects) > 1:
        raise InputError(f"the figure {kind.name} draws one {takes}; name it, or leave each out")
    kind.check(options)
    for name in subjects:
        checks.values(kind.name, options, setup.problem.layout, *_names_in(known[name]))
    if usercode.is_reference(options.get("predict")):
        options["predict"] = setup.load(options["predict"])
    if not is_each:
        return {title: Picture(kind.name, takes, subjects, formats, dpi, options)}
    return {
        f"{title}-{name}": Picture(kind.name, takes, [name], formats, dpi, {"title": name} | options)
        for name in subjects
    }


def _names_in(section: Section) -> tuple[list[str], list[str]]:
    """The settings of a section that may be axes, and its metrics."""
    axes = [key for key, value in section.settings.items() if isinstance(value, list | dict)]
    axes += [key for point in section.settings.get("points", []) for key in flatten(point)]
    listed = checks.names("metrics", section.settings.get("metrics") or "loss")
    return axes, [*(name.rpartition(":")[2] for name in listed), *map(head, within("metrics", section.settings))]


def compose(pictures: dict[str, Picture], results: Results, writer: Writer) -> None:
    """Hand each figure's scene to `writer`. A usual figure that does not suit these results is left out."""
    for name, picture in pictures.items():
        with writer.attempt(name), suppress(*[InputError] * (results.config.figures is None)):
            writer.add(name, _scene(picture, results))


def _scene(picture: Picture, results: Results) -> figures.Scene:
    found = getattr(results, _SECTIONS[picture.takes])
    subject: Any = (
        {name: found[name] for name in picture.subjects} if picture.takes == "runs" else found[picture.subjects[0]]
    )
    kind, options = (picture.kind, {}) if picture.kind else _suited_to(subject)
    if (design := results.design) and kind in ("fit", "fitting") and "data" not in picture.options:
        options = {"features": design.features, "target": design.target, "classes": design.classes or None}
    return figures.scene(kind, subject, **options | picture.options)


def _suited_to(table: "xr.Dataset") -> tuple[str, Settings]:
    """A map of the two longest axes through the best cell, or else lines along the longest."""
    sizes = {str(axis): size for axis, size in table["loss"].sizes.items() if size > 1}
    measured = sorted((axis for axis in sizes if axis not in ("optimizer", "seed", "point")), key=lambda a: -sizes[a])
    is_map = len(measured) > 1 and sizes[measured[1]] > 4
    shown = measured[:2] if is_map else [*measured[:1], "seed", "point", *[*measured[1:], "optimizer"][-2:]]
    if table["loss"].size > _USUAL_CELLS:
        raise InputError("it is too large to draw unasked")
    others = [axis for axis in table["loss"].dims if axis not in shown]
    cell = best(table[["loss", "status"]]) if others else table
    options = {"select": {axis: cell[axis].item() for axis in others}}
    if not is_map:
        return "final_loss", options
    return "basins" if all(axis.startswith("init") for axis in shown) else "phase", options
