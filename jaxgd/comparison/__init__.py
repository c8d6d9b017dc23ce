"""Fair comparisons of optimizers, made of sweeps: one to tune each on each problem, and one to score it."""

from jaxgd.comparison.benchmark import Benchmark
from jaxgd.comparison.comparing import compare, prepare_comparison
from jaxgd.comparison.results import Comparison
from jaxgd.comparison.tuning import OptimizerResult

__all__ = ["Benchmark", "Comparison", "OptimizerResult", "compare", "prepare_comparison"]
