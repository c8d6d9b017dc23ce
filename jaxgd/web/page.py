"""From a problem and some optimizers to the explorer's one HTML file."""

import html as markup
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from jaxgd import __version__, notation
from jaxgd.core.constraints import flat_bounds
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, unknown
from jaxgd.execution.options import Options
from jaxgd.execution.run import Run, prepare_run
from jaxgd.figures import style
from jaxgd.figures.kinds.kind import Window
from jaxgd.figures.kinds.planes import overridden
from jaxgd.figures.suggestions import MOST_OPTIMIZERS, Suggestions
from jaxgd.objective import snapshot
from jaxgd.optimizers.handwritten import Rule
from jaxgd.optimizers.recipe import is_built
from jaxgd.signatures import public
from jaxgd.storage.files import PathLike, write_file
from jaxgd.validation import check_int, validate
from jaxgd.web import export
from jaxgd.web.javascript import Module

MOST_STEPS = 1_000_000
USUAL_STEPS = {1: 50, 2: 2000}  # by the number of parameters
_OFF_AT_FIRST = {1: ["momentum", "adagrad", "adam"], 2: ["adagrad"]}  # more paths would crowd the picture
_PROBE_STEPS = 50


@dataclass(frozen=True, repr=False)
class Page:
    """An explorer that needs only a browser. It shows itself in a notebook."""

    html: str

    def save(self, file: PathLike) -> Path:
        """Write the page, and give its path."""
        try:
            return write_file(Path(file), self.html.encode(errors="replace"))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot write {file}: {cause}; choose another place") from None

    def __repr__(self) -> str:
        return f"<Page of {len(self.html) // 1000} kB; save it, or show it in a notebook>"

    def _repr_html_(self) -> str:
        frame = 'title="Explorer" sandbox="allow-scripts" style="width: 100%; height: 720px; border: 0"'
        return f'<iframe {frame} srcdoc="{markup.escape(self.html)}"></iframe>'


@public
def explore(
    problem: Problem | str,
    optimizers: Mapping[str, Any] | None = None,
    *,
    html: PathLike | None = None,
    steps: int | None = None,
    init: Any = None,
    window: Any = None,
    title: str | None = None,
    on: Collection[str] | None = None,
) -> Page:
    """An explorer in one HTML file, which runs the optimizers in the browser.

    Args:
        problem: one of one or two parameters, or a typed function such as "x^4 - 3x^2 + x".
        optimizers: up to six labels, each with its settings as in `compare`, or with a built optimizer. Each number
            among the settings gets a slider. By default gd, momentum, Adagrad and Adam.
        html: a file to write the page to.
        steps: how many each optimizer takes at first; by default 50 with one parameter, and 2,000 with two.
        init: the first start, as for `descend`.
        window: the range to show of each parameter, as for `figures.contour`.
        title: the page's heading; by default the formula.
        on: the optimizers that are switched on at first; by default all that were given.

    Returns:
        The `Page`.

    >>> from jaxgd import explore
    >>> explore("x^2", {"gd": {"learning_rate": 0.1}}).html[:15].lower()
    '<!doctype html>'
    """
    problem = snapshot(Problem(problem) if isinstance(problem, str) else problem)
    size, names = problem.layout.size, [name or "x" for name in problem.layout.coordinates()]
    if size > 2:
        raise InputError(f"a page shows one or two parameters, and this problem has {size:,}; fix the others")
    steps = check_int("steps", USUAL_STEPS[size] if steps is None else steps, 1, MOST_STEPS)
    suggested = Suggestions(problem, init)
    start = suggested.start
    if not np.isfinite(problem(problem.layout.unflatten(start))):
        place = ", ".join(f"{name} = {value:g}" for name, value in zip(names, start, strict=True))
        raise InputError(f"the loss is not finite at the start, {place}; give an init where it is")
    if optimizers is None:
        optimizers = suggested.optimizers()
        on = on or [name for name in optimizers if name not in _OFF_AT_FIRST[size]]
    runs = _probe(problem, optimizers, init)
    if strays := set(on or ()) - runs.keys():
        raise unknown("optimizer", min(strays), runs)
    limits = overridden(
        suggested.window(runs.values()), names, validate("window", {} if window is None else window, Window)
    )

    first = next(iter(runs.values()))
    module = Module(first.objective.context)
    model = {"names": names, "start": start.tolist(), "steps": steps, "mostSteps": MOST_STEPS}
    model |= {"window": limits.tolist(), "minima": suggested.minima.tolist(), "loss": export.loss(module, first)}
    model["hasOneScale"] = size == 2 and problem.data is None and not problem.window and window is None
    model["bounds"] = (
        None if problem.bounds is None else np.transpose(flat_bounds(problem.layout, problem.bounds)).tolist()
    )
    model["fit"] = export.fit(module, problem)
    model["optimizers"] = [
        _described(label, run)
        | export.optimizer(module, label, run)
        | {"colour": look["color"], "isOn": label in (on or runs)}
        for (label, run), look in zip(runs.items(), style.named_styles(list(runs)), strict=True)
    ]
    if any("jacobian" in each for each in model["optimizers"]):
        model["newton"] = export.newton(module, first)
    templates = Environment(loader=PackageLoader("jaxgd.web", "static"), autoescape=True)
    words = _words(problem, names, title)
    page = Page(templates.get_template("page.html").render(words, model=model, module=module, version=__version__))
    if html is not None:
        page.save(html)
    return page


def _probe(problem: Problem, optimizers: Mapping[str, Any], init: Any) -> dict[str, Run]:
    """A short run of each optimizer, which checks its settings and holds its traced step."""
    if not isinstance(optimizers, Mapping) or not 0 < len(optimizers) <= MOST_OPTIMIZERS:
        example = '{"adam": {"learning_rate": 0.1}}'
        raise InputError(f"a page takes 1 to {MOST_OPTIMIZERS} optimizers, as in {example}")
    runs = {}
    for label, given in optimizers.items():
        settings = {"optimizer": label, **given} if isinstance(given, Mapping) else {"optimizer": given}
        if is_built(optimizer := settings.pop("optimizer")) and not isinstance(optimizer, Rule):
            settings.setdefault("step_scale", 1.0)  # the one number that a slider can reach
        runs[str(label)] = prepare_run(problem, optimizer, settings, Options(_PROBE_STEPS, init))(None)
    return runs


def _described(label: str, run: Run) -> dict[str, Any]:
    settings = [{"name": name, "value": value} for name, value in sorted(run.recipe.values.items())]
    return {"label": label, "rule": notation.rule_text(run.settings), "settings": settings}


def _words(problem: Problem, names: list[str], title: str | None) -> dict[str, Any]:
    loss, model = notation.loss_text(problem), notation.model_text(problem)
    formula = f"{'loss' if model else 'f'}({', '.join(names)}) = {loss}" if loss else ""
    lines = [line for line in (title, model and f"Model {model}", formula) if line]
    heading, *rest = lines or [f"Gradient descent on {' and '.join(names)}"]
    return {"heading": heading, "lines": rest}
