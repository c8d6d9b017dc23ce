"""The figures. To add one, write its two stages under `@figure` in any module here; it is found by name.

Every module here is imported by both stages, so each imports JAX, xarray and matplotlib inside its functions.
"""
