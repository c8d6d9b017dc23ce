"""Theory beside measurement: curvature, predicted rates and limits, and each run's explanation."""

from jaxgd.analysis.advice import Advice, follow
from jaxgd.analysis.explanation import Explanation, explain
from jaxgd.analysis.prediction import Prediction, predict
from jaxgd.analysis.spectrum import Curvature, curvature

__all__ = ["Advice", "Curvature", "Explanation", "Prediction", "curvature", "explain", "follow", "predict"]
