"""Files and formats: results as netCDF, and the journal of unfinished work."""

from jaxgd.storage.files import atomic
from jaxgd.storage.netcdf import FORMAT_VERSION, Stream, attributes, open, write

__all__ = ["FORMAT_VERSION", "Stream", "atomic", "attributes", "open", "write"]
