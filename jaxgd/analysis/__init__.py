"""Theory beside measurement: curvature, predicted rates and limits, and each run's explanation."""

from jaxgd.analysis.prediction import Prediction, predict
from jaxgd.analysis.spectrum import Curvature, curvature

__all__ = ["Curvature", "Prediction", "curvature", "predict"]
