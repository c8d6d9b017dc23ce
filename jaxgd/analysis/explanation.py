"""Why a run ended as it did, in a few sentences made from its own numbers."""

import math
from dataclasses import asdict, dataclass

import jax
import numpy as np

from jaxgd.analysis.advice import Advice
from jaxgd.analysis.messages import Messages
from jaxgd.analysis.prediction import Prediction
from jaxgd.analysis.remedies import Remedies
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.names import Tree
from jaxgd.signatures import public
from jaxgd.storage.markup import html_prose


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
        return "\n- ".join([" ".join(self.sentences), *map(str, self.advice)])

    def _repr_html_(self) -> str:
        return html_prose(" ".join(self.sentences), list(map(str, self.advice)))

    def as_dict(self) -> dict[str, Tree]:
        """Plain values, fit for strict JSON."""
        return {"text": str(self)} | jax.tree.map(_plain, asdict(self))


def _plain(value: Tree) -> Tree:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


@public
def explain(run: Run) -> Explanation:
    """Why a run ended as it did, and what to change.

    Args:
        run: from `descend`, or from `replay` for a cell of a sweep.

    Returns:
        An `Explanation`, whose `str` is the text.

    >>> from jaxgd import descend, explain, gd, quadratic
    >>> explain(descend(quadratic([1, 25]), gd(0.1), steps=100)).sentences[1]
    'The step size 0.1 is 1.25 times the limit of 0.08, which the steepest curvature, 25, sets.'
    """
    if not isinstance(run, Run):
        raise InputError(f"explain needs a run, from descend or replay, not {run!r:.60}")
    with np.errstate(all="ignore"):
        symptoms = Symptoms.of(run)
        model, found, remedies = symptoms.model, symptoms.model.curvature, Remedies(symptoms)
        distance = math.nan if model.minimum is None else model.distance(symptoms.end)
        numbers = known_numbers(found.largest, found.smallest, found.condition, distance)
        sentences, advice = list(Messages(symptoms)), remedies.ranked()
        if symptoms.overshoots and run.status != "diverged" and remedies.is_worse_at_ten_times():
            sentences.append("In a trial, ten times the step size was worse.")
        if run.reason == "saddle" and symptoms.is_at_rest and not advice:
            sentences.append("Start from small random values, or add some to the start.")
    return Explanation(
        run.status, run.reason, tuple(sentences), advice, symptoms.degeneracy, numbers, symptoms.prediction
    )


def known_numbers(largest: float, smallest: float, condition: float, distance: float) -> dict[str, float | None]:
    numbers = {"largest": largest, "smallest": smallest, "condition": condition, "distance": distance}
    return {name: _plain(value) for name, value in numbers.items()}
