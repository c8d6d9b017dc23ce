"""Theory beside measurement: curvature, predicted rates and limits, and each run's explanation.

Predictions build up from `spectrum` and `local_model` (the loss near its minimum) and `response` (the optimizer's step,
linearised), through `noise` (minibatches), to `prediction` for a run and `maps` for a sweep.

An `explanation` finds `symptoms` and `faults`, tells them in `messages` and `stability`, and ranks `remedies`, which
come from `theory` or from `trials`.
"""

from jaxgd.analysis.advice import Advice, follow
from jaxgd.analysis.explanation import Explanation, explain
from jaxgd.analysis.prediction import Prediction, predict
from jaxgd.analysis.spectrum import Curvature, curvature

__all__ = ["Advice", "Curvature", "Explanation", "Prediction", "curvature", "explain", "follow", "predict"]
