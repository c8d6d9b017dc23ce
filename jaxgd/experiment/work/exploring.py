"""The explorers, opened on a config's problem."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from jaxgd import figures, usercode, web
from jaxgd.errors import InputError, located, nearest, unknown
from jaxgd.experiment.config import loading, sections
from jaxgd.experiment.config.dotted import head
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.config.schema import DescentOptions, RunOptions
from jaxgd.experiment.work import calls, figure_plan, problem
from jaxgd.expressions import is_typed
from jaxgd.figures import suggestions
from jaxgd.names import within
from jaxgd.problems import KINDS, Problem
from jaxgd.validation import is_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxgd.figures.explorer import Explorer

_SHARED = tuple(DescentOptions.model_fields)
_NOT_THE_OPTIMIZERS = ("init", "metrics", "problem", *RunOptions.model_fields)
Optimizers = dict[str, dict[str, Any]]


def load_subject(subject: str, overrides: Iterable[str] = ()) -> Config:
    """A config from an experiment's name, a file, a problem's name or a typed function."""
    experiments = loading.bundled()
    if subject in KINDS or (is_typed(subject) and subject not in experiments and not _is_file(subject)):
        return loading.overridden(Config("", "explore", problem={"kind": subject}), overrides)
    if subject not in experiments and not _is_file(subject) and nearest(subject, KINDS):
        raise unknown("problem or experiment", subject, [*KINDS, *experiments])
    return loading.load(subject, overrides)


def explore(config: Config, figure: "Figure | None" = None) -> "Explorer":
    """The explorer in a matplotlib window."""
    subject, own, options = _read(config)
    return figures.explore(subject, _with_usual(subject, own, options["init"]), figure=figure, **options)


def page(config: Config) -> web.Page:
    """The explorer as one HTML file. The config's own optimizers are the ones that are on at first."""
    subject, own, options = _read(config)
    if options.get("batch_size"):
        raise InputError("a page takes whole gradients, and cannot draw minibatches; leave batch_size out")
    if options.get("dtype", "float64") != "float64":
        raise InputError("a page computes in float64; leave dtype out")
    optimizers = _with_usual(subject, own, options["init"]) if own and subject.layout.size <= 2 else None
    taken = {key: options.get(key) for key in ("steps", "init", "window")}
    on = [name for name in own if name in (optimizers or ())]
    return web.explore(subject, optimizers, title=config.description, on=on, **taken)


def _is_file(subject: str) -> bool:
    return os.path.isfile(subject) or os.path.isfile(f"{subject}.toml")  # unlike Path's, False if too long for a name


def _read(config: Config) -> tuple[Problem, Optimizers, dict[str, Any]]:
    """The first section, or else the defaults, gives the steps and the start; the first `contour` gives the view."""
    load = usercode.loader()
    with located(config.source):
        parts = sections.resolve(config, load) if any(config.sections.values()) else []
        with located("problem"):
            setup = problem.build(config.problem, load)
        fixed = dict(config.defaults)
        if parts:  # what a sweep varies has no one value to take
            fixed = {key: value for key, value in parts[0].settings.items() if key not in parts[0].axes}
        start = setup.started_by(fixed.pop("init")) if usercode.is_reference(fixed.get("init")) else setup.problem
        options = {key: fixed[key] for key in _SHARED if key in fixed} | {"init": within("init", fixed) or None}
        if not parts:
            options |= {"window": fixed.get("window", within("window", fixed) or None)}
            return start, _optimizers([{"optimizer": "gd", **fixed}] if _names_a_run(fixed) else [], load), options
        contours = [each.options for each in figure_plan.plan(config, parts, setup).values() if each.kind == "contour"]
        options |= {key: view[key] for view in contours[:1] for key in ("plane", "window") if key in view}
        return start, _optimizers([part.settings for part in parts if part.kind == "runs"], load), options


def _names_a_run(defaults: dict[str, Any]) -> bool:
    """Whether the defaults of a config with no sections describe an optimizer."""
    others = [key for key in defaults if head(key) not in (*_SHARED, "init", "window")]
    if others and "learning_rate" not in others:
        if "optimizer" in others:
            raise InputError("the optimizer needs a step size; add --set learning_rate=0.1")
        raise unknown("key", others[0], [*_SHARED, "init", "window", "optimizer", "learning_rate"])
    if others and not (is_number(rate := defaults["learning_rate"]) and rate > 0):
        raise InputError(f"learning_rate must be a positive number, not {rate!r:.40}")
    return bool(others)


def _optimizers(runs: list[dict[str, Any]], load: usercode.Load) -> Optimizers:
    """The first run of each optimizer whose step size a slider can set."""
    found: Optimizers = {}
    for settings in runs:
        own = {key: value for key, value in settings.items() if head(key) not in (*_NOT_THE_OPTIMIZERS, "window")}
        if isinstance(rate := own.get("learning_rate"), int | float) and rate > 0:
            name = str(own["optimizer"]).rpartition(":")[2].removeprefix("optax.")
            found.setdefault("momentum" if name == "sgd" and "momentum" in own else name, calls.loaded(own, load))
    return found


def _with_usual(subject: Problem, own: Optimizers, init: Any) -> Optimizers:
    usual = suggestions.Suggestions(subject, init).optimizers()
    return dict(list((usual | own).items())[: suggestions.MOST_OPTIMIZERS])
