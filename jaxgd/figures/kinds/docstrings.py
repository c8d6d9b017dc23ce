"""Each figure's docstring. Figures share their options, so each option is described once, here."""

import inspect
import textwrap
from collections.abc import Sequence

_RESULTS = {
    "runs": "a run, a list of runs, a dictionary from labels to runs, or a comparison.",
    "sweep": "a table from `sweep`.",
    "comparison": "what `compare` returns.",
}
_OPTIONS = {
    "along": "the coordinate that varies.",
    "at": "the parameters that the slice goes through; by default the end of the best run.",
    "ax": "the axes to draw on. Without `ax` or `file`, the figure is a new pyplot one.",
    "classes": "the names of the classes.",
    "classify": "whether `predict` gives logits.",
    "coordinates": "the names of those to show, such as `w[0]`.",
    "data": "`(x, y)`, of shapes (n,) or (n, d) and (n,), in place of the problem's own.",
    "expand": "a NumPy function that makes the problem's features from the columns of `data`.",
    "features": "the names of the columns of x.",
    "file": "where to save it: a .png, .svg or .pdf, or a .gif for an animation.",
    "frames": "how many pictures, from 3 to 500.",
    "label": "the name of the values that are shown.",
    "levels": 'how many contours. Giving it makes them even, unless `scale` is "log".',
    "limits": "`(low, high)` of the values that are shown.",
    "note": "the line above the figure.",
    "per_row": "whether to divide the loss by the number of rows.",
    "plane": 'two coordinates, or the directions "path", "hessian" or "random".',
    "preconditioned": "whether to show the Hessian as the optimizer's preconditioner scales it.",
    "predict": "`predict(params, x)`, in place of the problem's own.",
    "problem": "the name of one of several problems.",
    "resolution": "the points along each side of the grid.",
    "samples": "at how many steps to find the eigenvalue.",
    "scale": '"linear" or "log", for the values.',
    "seed": "for a random plane.",
    "select": 'values of further axes, as in `{"seed": 0}`.',
    "setting": "a tuned setting; by default the step size.",
    "status": "whether the legend says how each run ended.",
    "target": "the name of y.",
    "tau": "a run has solved its problem once at most this share of its first gap to the minimum is left.",
    "theory": "whether to draw what `predict` gives.",
    "title": "in place of the figure's own.",
    "value": "the name of the result to show: the loss, a metric or, of a sweep, any other.",
    "view": "the elevation and the azimuth, in degrees.",
    "window": 'the range of each coordinate, as in `{"w": (-5, 5)}`.',
    "x": "the axis of the sweep that runs across.",
    "xlabel": "in place of the figure's own.",
    "xscale": '"linear" or "log", for the horizontal axis.',
    "y": "the axis of the sweep that runs up.",
    "ylabel": "in place of the figure's own.",
}
_OF_COMPARISONS = _OPTIONS | {"x": 'what is spent: "evaluations", "steps" or "seconds".'}
_SETUPS = {
    "runs": """\
>>> problem = jaxgd.least_squares([0, 1, 2], [1, 3, 4], "sum")
>>> results = jaxgd.descend(problem, jaxgd.gd(0.1), steps=100)""",
    "sweep": """\
>>> settings = {"learning_rate": [0.01, 0.05, 0.1], "momentum": [0.0, 0.5]}
>>> results = jaxgd.sweep(jaxgd.quadratic([1, 25]), "sgd", settings, steps=300)""",
    "comparison": """\
>>> rates = {"learning_rate": {"log": [1e-3, 0.07]}}
>>> results = jaxgd.compare(jaxgd.quadratic([1, 25]), {"gd": rates}, steps=20, budget=4, seeds=2)""",
}


def docstring(name: str, summary: str, takes: str, options: Sequence[str]) -> str:
    """The `summary`, followed by the arguments, the result and an example."""
    meanings, is_animation = _OF_COMPARISONS if takes == "comparison" else _OPTIONS, "frames" in options
    arguments = [f"results: {_RESULTS[takes]}", *(f"{option}: {meanings[option]}" for option in options)]
    returns = "A matplotlib `FuncAnimation` or, with `file`, the axes." if is_animation else "The matplotlib axes."
    call = f">>> {'animation' if is_animation else 'ax'} = jaxgd.figures.{name}(results)"
    sections = [
        inspect.cleandoc(summary),
        "Args:\n" + textwrap.indent("\n".join(arguments), "    "),
        f"Returns:\n    {returns}",
        f">>> import jaxgd\n{_SETUPS[takes]}\n{call}",
    ]
    return "\n\n".join(sections)
