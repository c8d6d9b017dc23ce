"""The fit's optimizer, which takes its steps in standardised units."""

from pathlib import Path

import numpy as np

from jaxgd.fitting import in_units

gd_in_units = in_units('gd', np.load(Path(__file__).with_name("units.npy")))
