"""The explorer, opened on a config's problem."""

from typing import TYPE_CHECKING, Any

from jaxgd import figures, usercode
from jaxgd.experiment.config import sections
from jaxgd.experiment.config.dotted import head, located
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.config.schema import RunOptions
from jaxgd.experiment.work import calls, figure_plan, problem
from jaxgd.figures.explorer import MOST_OPTIMIZERS, Explorer, usual_optimizers
from jaxgd.names import within

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHARED = ("steps", "tolerance", "batch_size", "seed", "dtype", "backend")
_NOT_THE_OPTIMIZERS = ("init", "metrics", "problem", *RunOptions.model_fields)


def explore(config: Config, figure: "Figure | None" = None) -> Explorer:
    """The first section gives the steps and the start, and the first `contour` figure the view."""
    load = usercode.loader()
    with located(config.source):
        parts = sections.resolve(config, load)
        with located("problem"):
            setup = problem.build(config.problem, load)
        first = parts[0]
        # What a sweep varies has no one value to take.
        fixed = {
            key: value
            for key, value in first.settings.items()
            if first.kind != "sweeps" or not isinstance(value, dict if key in first.inherited else list | dict)
        }
        start = setup.started_by(fixed.pop("init")) if usercode.is_reference(fixed.get("init")) else setup.problem
        options = {key: fixed[key] for key in _SHARED if key in fixed} | {"init": within("init", fixed) or None}
        contours = [each.options for each in figure_plan.plan(config, parts, setup).values() if each.kind == "contour"]
        options |= {key: view[key] for view in contours[:1] for key in ("plane", "window") if key in view}
        optimizers = usual_optimizers(start, options["init"]) | _optimizers(parts, load)
    return figures.explore(start, dict(list(optimizers.items())[:MOST_OPTIMIZERS]), figure=figure, **options)


def _optimizers(parts: list[sections.Section], load: usercode.Load) -> dict[str, Any]:
    """The first run of each optimizer whose step size a slider can set."""
    found: dict[str, Any] = {}
    for part in (part for part in parts if part.kind == "runs"):
        own = {key: value for key, value in part.settings.items() if head(key) not in _NOT_THE_OPTIMIZERS}
        if isinstance(rate := own.get("learning_rate"), int | float) and rate > 0:
            name = str(own["optimizer"]).rpartition(":")[2].removeprefix("optax.")
            found.setdefault("momentum" if name == "sgd" and "momentum" in own else name, calls.loaded(own, load))
    return found
