"""Files and formats: results as netCDF, and the journal of unfinished work."""

from jaxgd.storage.files import atomic, write_file
from jaxgd.storage.netcdf import FORMAT_VERSION, Stream, attributes, open, stream_of, write, write_streams

__all__ = [
    "FORMAT_VERSION",
    "Stream",
    "atomic",
    "attributes",
    "open",
    "stream_of",
    "write",
    "write_file",
    "write_streams",
]
