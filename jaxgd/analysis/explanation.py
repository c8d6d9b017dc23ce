"""Why a run ended as it did, in a few sentences made from its own numbers."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np

from jaxgd.analysis.advice import Advice
from jaxgd.analysis.prediction import Prediction, predict_in
from jaxgd.analysis.remedies import Remedies
from jaxgd.analysis.story import Story
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.valley import Valley
from jaxgd.errors import InputError
from jaxgd.execution.run import Run


@dataclass(frozen=True)
class Explanation:
    """`str` gives the sentences and then the advice. A number that is not known is None."""

    status: str
    reason: str
    sentences: tuple[str, ...]
    advice: tuple[Advice, ...]
    degeneracy: str | None  # why the problem has no single answer
    numbers: dict[str, float | None]
    prediction: Prediction

    def __str__(self) -> str:
        return " ".join([*self.sentences, *(advice.text for advice in self.advice)])

    def as_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON."""
        return {"text": str(self)} | jax.tree.map(_plain, asdict(self))


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def explain(run: Run) -> Explanation:
    """Why a run ended as it did, and what to change. For a cell of a sweep, explain its `replay`.

    >>> from jaxgd import descend, gd, quadratic
    >>> explain(descend(quadratic([1, 25]), gd(0.1), steps=100)).sentences[1]
    'The step size 0.1 is 1.25 times the limit of 0.08, which the steepest curvature, 25, sets.'
    """
    if not isinstance(run, Run):
        raise InputError(f"explain needs a run, from descend or replay, not {run!r:.60}")
    with np.errstate(all="ignore"):
        valley = Valley.of(run)
        is_settled = run.status == "converged" or run.reason == "saddle"
        prediction = Prediction("none", "the run has come to rest") if is_settled else predict_in(valley, run)
        seen, found = Symptoms(run, valley, prediction), valley.curvature
        story = Story(seen)
        numbers = {"largest": found.largest, "smallest": found.smallest, "condition": found.condition}
        numbers["distance"] = math.nan if valley.minimum is None else valley.distance(story.end)
        return Explanation(
            run.status,
            run.reason,
            tuple(story),
            tuple(Remedies(seen)),
            story.degeneracy,
            {name: _plain(value) for name, value in numbers.items()},
            prediction,
        )
