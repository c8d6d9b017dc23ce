"""The figures. To add one, write its two stages under `@figure`, and import it in `figures/__init__.py`.

Every module here is imported by both stages, so each imports JAX, xarray and matplotlib inside its functions.
"""
