"""From a table to its coefficients, by a descent whose settings come from the curvature."""

from jaxgd.fitting.fits import Fit, fit, fit_design
from jaxgd.fitting.units import in_units

__all__ = ["Fit", "fit", "fit_design", "in_units"]
