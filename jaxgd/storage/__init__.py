"""Files and formats: results as netCDF, and the journal of unfinished work."""

from jaxgd.storage.files import atomic
from jaxgd.storage.netcdf import FORMAT_VERSION, Stream, open, write

__all__ = ["FORMAT_VERSION", "Stream", "atomic", "open", "write"]
