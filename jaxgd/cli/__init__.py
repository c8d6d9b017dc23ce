"""The command line. Commands import what they need when they run, so `--help` is quick."""

import atexit
import gc
import io
import sys

import typer

from jaxgd.cli import cache, experiments, fits
from jaxgd.cli.terminal import guarded

# Imports make some hundred thousand objects and next to no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    help="A gradient-descent laboratory. Start with: jaxgd run linear_regression",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(guarded(experiments.run))
app.command("report")(guarded(experiments.report))
app.command("fit")(guarded(fits.fit))
app.command("predict")(guarded(fits.predict))
app.command("explore")(guarded(experiments.explore))
app.command("list")(guarded(experiments.list_all))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error already does
    cache.keep_compiled_code()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python searches all of JAX for garbage on its way out
    app(prog_name="jaxgd")
