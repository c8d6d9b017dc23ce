"""`read` takes tables as people save them, and `design` turns them into arrays."""

from jaxgd.tables.designs import Design, design, read_design
from jaxgd.tables.recipes import apply_recipe
from jaxgd.tables.sources import read
from jaxgd.tables.table import Table

__all__ = ["Design", "Table", "apply_recipe", "design", "read", "read_design"]
