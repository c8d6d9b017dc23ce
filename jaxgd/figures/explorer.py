"""A live window: a click sets the start, sliders set the step sizes and momentum, and boxes switch optimizers."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import matplotlib
import numpy as np
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.backends import BackendFilter, backend_registry
from matplotlib.figure import Figure
from matplotlib.widgets import CheckButtons, Slider

from jaxgd.api.descend import descend
from jaxgd.errors import InputError
from jaxgd.execution.options import Options
from jaxgd.execution.run import Run, prepare_run
from jaxgd.figures import style
from jaxgd.figures.drawing import axes, runs
from jaxgd.figures.kinds.kind import PlaneChoice, Window
from jaxgd.figures.kinds.landscapes import contour, loss_contours, loss_curve, places_of
from jaxgd.figures.kinds.planes import Slice
from jaxgd.figures.kinds.trajectories import thinned_rows, trajectories_of
from jaxgd.figures.suggestions import MOST_OPTIMIZERS, Suggestions
from jaxgd.problems import Problem
from jaxgd.signatures import passes_to

Optimizers = Mapping[str, Mapping[str, Any]]
_MOMENTUM_SETTINGS = ("momentum", "b1")
_SLIDER_DECADES = 3
_ON_AT_FIRST = 3
_PANEL_LEFT = 0.66


@passes_to(descend, without=("metrics", "record", "every", "progress"))
def explore(
    problem: Problem | str,
    optimizers: Optimizers | None = None,
    *,
    plane: PlaneChoice | None = None,
    window: Window | None = None,
    figure: Figure | None = None,
    **options: Any,
) -> "Explorer":
    """Open the explorer. In a script this waits until the window is closed.

    Args:
        problem: the loss to explore.
        optimizers: names and their settings, as in `compare`; by default gd, momentum, Adagrad and Adam.
        plane, window: as for `contour`.
        figure: a matplotlib figure to draw on, in place of a new window.
        steps: how many each optimizer takes; by default 1,000.
        epochs, init, tolerance, batch_size, sampling, seed, dtype, backend: as for `descend`.

    Returns:
        The explorer, which holds the latest runs.

    >>> from matplotlib.figure import Figure
    >>> from jaxgd import figures, quadratic
    >>> window = figures.explore(quadratic([1, 25]), {"gd": {"learning_rate": 0.05}}, figure=Figure(), steps=500)
    >>> window.runs["gd"].status
    'converged'
    """
    problem = Problem(problem) if isinstance(problem, str) else problem
    view = contour.validated({"plane": plane, "window": window})
    if options.get("steps") is None and options.get("epochs") is None:
        options["steps"] = 1000
    if figure is None:
        _check_display()
    explorer = Explorer(problem, optimizers, options, figure, **view)
    if figure is None:
        pyplot.show()
    return explorer


def _check_display() -> None:
    backend = matplotlib.get_backend().lower()
    if "inline" in backend:
        raise InputError("the explorer needs live figures; install ipympl, and run `%matplotlib widget` first")
    if backend in backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE):
        raise InputError(
            "the explorer needs a display and a window toolkit (Tk or Qt), and matplotlib found none; "
            "use a desktop, `ssh -X`, or a notebook with `%matplotlib widget`, or write a page with --html FILE"
        )


def _window() -> Figure:
    try:
        return pyplot.figure(figsize=(10.5, 5.6))
    except ImportError as error:
        raise InputError(f"the explorer cannot open a window; check that there is a display ({error})") from None


class Explorer:
    """`runs` holds the latest run of each optimizer; `switches`, `sliders` and `momentum` are matplotlib widgets."""

    def __init__(
        self,
        problem: Problem,
        optimizers: Optimizers | None,
        options: dict[str, Any],
        figure: Figure | None,
        plane: PlaneChoice | None = None,
        window: Window | None = None,
    ) -> None:
        self.problem, self.options = problem, options
        suggested = Suggestions(problem, options.get("init"))
        given = suggested.optimizers() if optimizers is None else optimizers
        self.settings = {str(label): {"optimizer": label, **settings} for label, settings in given.items()}
        rates = [each.get("learning_rate") for each in self.settings.values()]
        if not 0 < len(rates) <= MOST_OPTIMIZERS or not all(isinstance(x, int | float) and x > 0 for x in rates):
            raise InputError(f"explore takes 1 to {MOST_OPTIMIZERS} optimizers, each with a positive learning_rate")
        momenta = [each[key] for each in self.settings.values() for key in _MOMENTUM_SETTINGS if key in each]
        # All are run now, so that nothing is compiled later.
        self.runs = {label: self._run(label) for label in self.settings}
        trajectories = trajectories_of(self.runs)
        paint: Callable[..., Any]
        if problem.layout.size == 1:  # the loss is the second axis
            (name,) = problem.layout.coordinates()
            self.view = Slice(trajectories, [name], window or suggested.window(self.runs.values()).tolist())
            content, paint, names = (
                loss_curve(self.view, holds_steps=False),
                runs.profile,
                [name or "parameter", "loss"],
            )
        else:
            self.view = Slice(trajectories, plane, window)
            content, paint, names = loss_contours(self.view), runs.contour, self.view.plane.names
        self.limits = content["limits"]

        self.figure = _window() if figure is None else figure
        self.ax = self.figure.add_axes((0.075, 0.1, 0.47, 0.8))
        note = "" if self.view.plane.is_whole_space else "A slice: the loss under a projected path is not its own."
        axes.label_axes(self.ax, "Click to set the start", note, *names)
        paint(self.ax, paths=[], **content)
        if legend := self.ax.get_legend():  # the switches take its place
            legend.remove()
        self.switches: dict[str, Any] = {}
        self.sliders: dict[str, Any] = {}
        self.lines: dict[str, list[Any]] = {}
        self.verdicts: dict[str, Any] = {}
        for index, (label, look) in enumerate(zip(self.settings, style.named_styles(list(self.settings)), strict=True)):
            self._add_row(index, label, look, optimizers is not None or index < _ON_AT_FIRST)
            self._show(label)
        first = momenta[0] if momenta else 0
        self.momentum = self._slider(0.05, "momentum", 0, 0.999, first, style.FAINT, "{:.3f}".format)
        self.momentum.ax.set_visible(bool(momenta))
        self.momentum.on_changed(self._set_momentum)

        self._background: Any = None
        for artist in self._moving():
            artist.set_animated(self.figure.canvas.supports_blit)
        # Partials, since the canvas would hold bound methods only weakly.
        self.figure.canvas.mpl_connect("draw_event", partial(self._drawn))
        self.figure.canvas.mpl_connect("button_press_event", partial(self._clicked))

    def __repr__(self) -> str:
        return f"<Explorer of {', '.join(self.settings)}>"

    def _run(self, label: str) -> Run:
        settings = dict(self.settings[label])
        optimizer, options = settings.pop("optimizer"), Options(**self.options).on(self.problem)
        # Keeping only the steps that are drawn takes half the time of keeping them all.
        options.save_steps = thinned_rows(options.steps + 1, 100)
        return prepare_run(self.problem, optimizer, settings, options)(None)

    def _slider(self, bottom: float, label: str, low: float, high: float, value: float, colour: str, text: Any) -> Any:
        ax = self.figure.add_axes((_PANEL_LEFT + 0.085, bottom, 0.165, 0.035))
        slider = Slider(ax, label, low, high, valinit=value, valfmt=text, color=colour, initcolor="none")
        slider.drawon = False
        slider.label.set_fontsize(9)
        slider.valtext.set_fontsize(9)
        return slider

    def _add_row(self, index: int, label: str, line_style: dict[str, Any], is_on: bool) -> None:
        top = 0.93 - index * min(0.19, 0.82 / len(self.settings))
        ax = self.figure.add_axes((_PANEL_LEFT, top - 0.045, 0.15, 0.045), frame_on=False)
        colour = line_style["color"]
        look: Any = {"frame_props": {"s": 110, "edgecolor": colour}, "check_props": {"color": colour}}
        self.switches[label] = switch = CheckButtons(ax, [label], [is_on], useblit=False, **look)
        switch.labels[0].set(**axes.literal_text(label, 11))
        switch.drawon = False
        switch.on_clicked(lambda _: self._update([label]))
        middle = np.log10(self.settings[label]["learning_rate"])
        ends = (middle - _SLIDER_DECADES, middle + _SLIDER_DECADES)
        slider = self._slider(top - 0.082, "step size", *ends, middle, colour, lambda x: style.number(10**x))
        slider.on_changed(partial(self._set_rate, label))
        self.sliders[label], self.lines[label] = slider, runs.path_lines(self.ax, line_style)
        self.verdicts[label] = ax.text(0.15, -1.35, "", transform=ax.transAxes, va="center", color=style.FAINT, size=9)

    def _is_on(self, label: str) -> bool:
        return self.switches[label].get_status()[0]

    def _show(self, label: str) -> None:
        run = self.runs[label]
        places = places_of(trajectories_of(run)[0], self.view, self.limits)
        runs.set_path(self.lines[label], places, run.status != "diverged")
        end = f"loss {style.number(run.loss, 5)}" if np.isfinite(run.loss) else f"by step {run.steps:,}"
        self.verdicts[label].set_text(f"{run.status} ({run.reason.replace('_', ' ')}), {end}")
        for artist in (*self.lines[label], self.verdicts[label]):
            artist.set_visible(self._is_on(label))

    def _set_rate(self, label: str, exponent: float) -> None:
        self.settings[label]["learning_rate"] = float(10**exponent)
        self._update([label])

    def _set_momentum(self, value: float) -> None:
        changed = {label: key for label, each in self.settings.items() for key in _MOMENTUM_SETTINGS if key in each}
        for label, key in changed.items():
            self.settings[label][key] = float(value)
        self._update(list(changed))

    def _clicked(self, event: Any) -> None:
        # While the toolbar zooms or pans, it holds the lock.
        if event.inaxes is self.ax and event.button == 1 and not self.figure.canvas.widgetlock.locked():
            place = np.array([event.xdata, event.ydata])[: len(self.view.plane.names)]
            start, constraints = self.view.plane.lift(place), self.problem.constraints
            if constraints.lower is not None:  # a start outside the bounds would be refused
                start = np.clip(start, constraints.lower, constraints.upper)
            self.options["init"] = self.problem.layout.unflatten(start)
            self._update(list(self.settings))

    def _update(self, labels: list[str]) -> None:
        live = [label for label in labels if self._is_on(label)]
        self.runs.update(zip(live, map(self._run, live), strict=True))
        for label in labels:
            self._show(label)
        canvas: Any = self.figure.canvas
        if self._background is None:
            canvas.draw_idle()
        else:
            canvas.restore_region(self._background)
            self._paint()
            canvas.blit(self.figure.bbox)

    def _moving(self) -> list[Artist]:
        """The artists that are painted again over the stored background."""
        artists = [*chain(*self.lines.values()), *self.verdicts.values()]
        for slider in (*self.sliders.values(), self.momentum):
            artists += [slider.poly, *slider.ax.lines, slider.valtext] if slider.ax.get_visible() else []
        return artists + [mark for switch in self.switches.values() for mark in switch.ax.collections]

    def _paint(self) -> None:
        for artist in self._moving():
            self.figure.draw_artist(artist)

    def _drawn(self, event: Any) -> None:
        canvas, self._background = event.canvas, None
        # A saved image holds the moving parts already, and is no background.
        if canvas.supports_blit and not canvas.is_saving():
            self._background = canvas.copy_from_bbox(self.figure.bbox)
            self._paint()
