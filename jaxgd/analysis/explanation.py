"""Why a run ended as it did, in a few sentences made from its own numbers."""

import math
from dataclasses import asdict, dataclass

import jax
import numpy as np

from jaxgd.analysis.advice import Advice
from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.messages import Messages
from jaxgd.analysis.prediction import Prediction, predict_in
from jaxgd.analysis.remedies import Remedies
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.names import Tree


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

    def as_dict(self) -> dict[str, Tree]:
        """Plain values, fit for strict JSON."""
        return {"text": str(self)} | jax.tree.map(_plain, asdict(self))


def _plain(value: Tree) -> Tree:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def explain(run: Run) -> Explanation:
    """Why a run ended as it did, and what to change.

    Args:
        run: from `descend`, or from `replay` for a cell of a sweep.

    Returns:
        An `Explanation`, whose `str` is the text.

    >>> from jaxgd import descend, gd, quadratic
    >>> explain(descend(quadratic([1, 25]), gd(0.1), steps=100)).sentences[1]
    'The step size 0.1 is 1.25 times the limit of 0.08, which the steepest curvature, 25, sets.'
    """
    if not isinstance(run, Run):
        raise InputError(f"explain needs a run, from descend or replay, not {run!r:.60}")
    with np.errstate(all="ignore"):
        model = LocalModel.of(run)
        is_at_rest = run.status == "converged" or run.reason == "saddle"
        prediction = Prediction("none", "the run has come to rest") if is_at_rest else predict_in(model, run)
        symptoms = Symptoms(run, model, prediction)
        distance = math.nan if model.minimum is None else model.distance(symptoms.end)
        found = model.curvature
        numbers = known_numbers(found.largest, found.smallest, found.condition, distance)
        sentences, advice = tuple(Messages(symptoms)), tuple(Remedies(symptoms))
        return Explanation(run.status, run.reason, sentences, advice, symptoms.degeneracy, numbers, prediction)


def known_numbers(largest: float, smallest: float, condition: float, distance: float) -> dict[str, float | None]:
    numbers = {"largest": largest, "smallest": smallest, "condition": condition, "distance": distance}
    return {name: _plain(value) for name, value in numbers.items()}
