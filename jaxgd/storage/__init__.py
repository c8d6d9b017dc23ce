"""Files and formats. Names are imported on first use, as h5netcdf and xarray are slow to import."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
