"""A live window: a click sets the start, sliders set the step sizes and momentum, and boxes switch optimizers."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.analysis import curvature
from jaxgd.api.descend import descend
from jaxgd.errors import InputError, unknown
from jaxgd.execution.options import Options
from jaxgd.execution.run import Run, prepare_run
from jaxgd.figures import planes, style
from jaxgd.figures.kinds.landscapes import loss_contours, paint_contours, path_lines, set_path
from jaxgd.figures.trajectories import thinned_rows, trajectory_of
from jaxgd.problems import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RUN_OPTIONS = ("tolerance", "batch_size", "seed", "dtype", "backend")
_MOMENTUM_SETTINGS = ("momentum", "b1")
_SLIDER_DECADES = 3
MOST_OPTIMIZERS = 6
_ON_AT_FIRST = 3
_PANEL_LEFT = 0.66


class Explorer:
    """`runs` holds the latest run of each optimizer; `switches`, `sliders` and `momentum` are matplotlib widgets."""

    def __init__(
        self,
        problem: Problem,
        optimizers: Mapping[str, Mapping[str, Any]] | None = None,
        *,
        steps: int = 1000,
        init: Any = None,
        plane: Any = None,
        window: Any = None,
        figure: Any = None,
        **options: Any,
    ) -> None:
        """`optimizers` maps names to settings, as in `compare`. Other options are those of `descend`."""
        if others := options.keys() - _RUN_OPTIONS:
            raise unknown("option", min(others), ["steps", "init", "plane", "window", "figure", *_RUN_OPTIONS])
        self.problem = problem
        self.options: dict[str, Any] = options | {"steps": steps, "init": init}
        given = usual_optimizers(problem, init) if optimizers is None else optimizers
        self.settings = {str(label): {"optimizer": label, **settings} for label, settings in given.items()}
        if not 0 < len(given) <= MOST_OPTIMIZERS or not all(
            isinstance(each.get("learning_rate"), int | float) and each["learning_rate"] > 0
            for each in self.settings.values()
        ):
            raise InputError(f"explore takes 1 to {MOST_OPTIMIZERS} optimizers, each with a positive learning_rate")
        momenta = [each[key] for each in self.settings.values() for key in _MOMENTUM_SETTINGS if key in each]
        # All are run now, so that nothing is compiled later.
        self.runs = {label: self._run(label) for label in self.settings}
        trajectories = [trajectory_of(label, run) for label, run in self.runs.items()]
        self.plane = planes.choose(problem, trajectories, plane, None, 0)
        self.limits = planes.window_limits(problem, self.plane, trajectories, window)

        self.figure = _window() if figure is None else figure
        self.ax = self.figure.add_axes((0.075, 0.1, 0.47, 0.8))
        note = "" if self.plane.is_whole_space else "A slice: the loss under a projected path is not its own."
        style.label_axes(self.ax, "Click to set the start", note, *self.plane.names)
        paint_contours(self.ax, **loss_contours(problem, self.plane, self.limits))
        self.switches: dict[str, Any] = {}
        self.sliders: dict[str, Any] = {}
        self.lines: dict[str, list[Any]] = {}
        self.verdicts: dict[str, Any] = {}
        for index, label in enumerate(self.settings):
            self._add_row(index, label, optimizers is not None or index < _ON_AT_FIRST)
            self._show(label)
        self.momentum = self._slider(
            0.05, "momentum", 0, 0.999, momenta[0] if momenta else 0, style.FAINT, "{:.3f}".format
        )
        self.momentum.ax.set_visible(bool(momenta))
        self.momentum.on_changed(self._set_momentum)

        self._backgrounds: dict[Any, Any] = {}
        for artist in (artist for _, artists in self._regions().values() for artist in artists):
            artist.set_animated(self.figure.canvas.supports_blit)
        # Partials, since the canvas would hold bound methods only weakly.
        self.figure.canvas.mpl_connect("draw_event", partial(self._drawn))
        self.figure.canvas.mpl_connect("button_press_event", partial(self._clicked))

    @classmethod
    def shown(cls, problem: Problem, optimizers: Any = None, **options: Any) -> "Explorer":
        """Open the explorer. In a script this waits until the window is closed; with `figure`, it draws there."""
        if options.get("figure") is not None:
            return cls(problem, optimizers, **options)
        from matplotlib import pyplot

        _require_display()
        explorer = cls(problem, optimizers, **options)
        pyplot.show()
        return explorer

    def __repr__(self) -> str:
        return f"<Explorer of {', '.join(self.settings)}>"

    def _run(self, label: str) -> Run:
        settings = dict(self.settings[label])
        optimizer, options = settings.pop("optimizer"), Options(**self.options)
        # Keeping only the steps that are drawn takes half the time of keeping them all.
        options.save_steps = thinned_rows(options.steps + 1, 100)
        return prepare_run(self.problem, optimizer, settings, options)(None)

    def _slider(self, bottom: float, label: str, low: float, high: float, value: float, colour: str, text: Any) -> Any:
        from matplotlib.widgets import Slider

        ax = self.figure.add_axes((_PANEL_LEFT + 0.085, bottom, 0.165, 0.035))
        slider = Slider(ax, label, low, high, valinit=value, valfmt=text, color=colour, initcolor="none")
        slider.drawon = False
        slider.label.set_fontsize(9)
        slider.valtext.set_fontsize(9)
        return slider

    def _add_row(self, index: int, label: str, is_on: bool) -> None:
        from matplotlib.widgets import CheckButtons

        top, line_style = 0.93 - index * min(0.19, 0.82 / len(self.settings)), style.line_style(index)
        ax = self.figure.add_axes((_PANEL_LEFT, top - 0.045, 0.15, 0.045), frame_on=False)
        look: Any = {
            "frame_props": {"s": 110, "edgecolor": line_style["color"]},
            "check_props": {"color": line_style["color"]},
        }
        self.switches[label] = switch = CheckButtons(ax, [label], [is_on], useblit=False, **look)
        switch.labels[0].set(**style.literal_text(label, 11))
        switch.drawon = False
        switch.on_clicked(lambda _: self._update([label]))
        middle = np.log10(self.settings[label]["learning_rate"])
        ends = (middle - _SLIDER_DECADES, middle + _SLIDER_DECADES)
        slider = self._slider(
            top - 0.082, "step size", *ends, middle, line_style["color"], lambda x: style.number(10**x)
        )
        slider.on_changed(partial(self._set_rate, label))
        self.sliders[label], self.lines[label] = slider, path_lines(self.ax, line_style)
        self.verdicts[label] = ax.text(0.15, -1.35, "", transform=ax.transAxes, va="center", color=style.FAINT, size=9)

    def _is_on(self, label: str) -> bool:
        return self.switches[label].get_status()[0]

    def _show(self, label: str) -> None:
        run = self.runs[label]
        points = trajectory_of(label, run).points
        set_path(self.lines[label], planes.drawable(self.plane.project(points), self.limits), run.status != "diverged")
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
            self.options["init"] = self.problem.layout.unflatten(self.plane.lift(np.array([event.xdata, event.ydata])))
            self._update(list(self.settings))

    def _update(self, labels: list[str]) -> None:
        live = [label for label in labels if self._is_on(label)]
        self.runs.update(zip(live, map(self._run, live), strict=True))
        for label in labels:
            self._show(label)
        canvas = self.figure.canvas
        if not self._backgrounds:
            canvas.draw_idle()
            return
        # Only what has changed is painted again, since each piece of text takes a millisecond or two.
        for name, (box, artists) in self._regions().items():
            if any(artist.stale for artist in artists):
                canvas.restore_region(self._backgrounds[name])
                self._paint(artists)
                canvas.blit(box)

    def _regions(self) -> dict[Any, tuple[Any, list[Any]]]:
        """Separate parts of the window, each with its box and the artists that move in it."""
        from matplotlib.transforms import Bbox

        def strip(ax: "Axes", shift: float = 0) -> Any:
            middle = ax.get_position().intervaly.mean() + shift
            return Bbox([[_PANEL_LEFT - 0.01, middle - 0.019], [1, middle + 0.019]]).transformed(
                self.figure.transFigure
            )

        regions: dict[Any, Any] = {"plot": (self.ax.bbox, [line for lines in self.lines.values() for line in lines])}
        for slider in (*self.sliders.values(), self.momentum):
            if slider.ax.get_visible():
                regions[slider] = strip(slider.ax), [slider.poly, *slider.ax.lines, slider.valtext]
        for label, switch in self.switches.items():
            regions[switch] = strip(switch.ax), list(switch.ax.collections)
            regions[self.verdicts[label]] = strip(self.sliders[label].ax, -0.042), [self.verdicts[label]]
        return regions

    def _paint(self, artists: list[Any]) -> None:
        for artist in artists:
            self.figure.draw_artist(artist)
            artist.stale = False

    def _drawn(self, event: Any) -> None:
        canvas, self._backgrounds = self.figure.canvas, {}
        # A saved image holds the moving parts already, and is no background.
        if canvas.supports_blit and not canvas.is_saving():
            regions = self._regions()
            self._backgrounds = {name: canvas.copy_from_bbox(box.padded(1)) for name, (box, _) in regions.items()}
            self._paint([artist for _, artists in regions.values() for artist in artists])


def usual_optimizers(problem: Problem, init: Any) -> dict[str, dict[str, Any]]:
    start = descend(problem, "gd", {"learning_rate": 0.0}, steps=0, init=init).params
    points = np.vstack([problem.layout.flatten(start), planes.minima(problem)])
    sharpness = max(np.abs(curvature(problem, problem.layout.unflatten(at)).largest) for at in points)
    rate = float(1 / sharpness) if 0 < sharpness < np.inf else 0.01
    stride = np.abs(points - points[0]).max() / 20 or 0.1
    return {
        "gd": {"optimizer": "gd", "learning_rate": rate},
        "momentum": {"optimizer": "optax.sgd", "learning_rate": rate, "momentum": 0.9},
        "adagrad": {"optimizer": "adagrad", "learning_rate": float(stride)},
        "adam": {"optimizer": "optax.adam", "learning_rate": float(stride) / 10, "b1": 0.9},
    }


def _require_display() -> None:
    import matplotlib
    from matplotlib.backends import BackendFilter, backend_registry

    backend = matplotlib.get_backend().lower()
    if "inline" in backend:
        raise InputError("the explorer needs live figures; install ipympl, and run `%matplotlib widget` first")
    if backend in backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE):
        raise InputError(
            "the explorer needs a display and a window toolkit (Tk or Qt), and matplotlib found none; "
            "use a desktop, `ssh -X`, or a notebook with `%matplotlib widget`"
        )


def _window() -> Any:
    from matplotlib import pyplot

    try:
        return pyplot.figure(figsize=(10.5, 5.6))
    except ImportError as error:
        raise InputError(f"the explorer cannot open a window; check that there is a display ({error})") from None
