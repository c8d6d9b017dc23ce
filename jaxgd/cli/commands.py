"""The commands. Each imports what it needs when it runs, so `--help` is quick."""

import typer

from jaxgd.cli import experiments, fits
from jaxgd.cli.terminal import guarded

app = typer.Typer(
    help="A gradient-descent laboratory. Start with: jaxgd run linear_regression",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (experiments.run, experiments.compare, experiments.report, fits.fit, fits.predict):
    app.command()(guarded(command))
# A function may begin with a minus sign.
app.command("explore", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})(
    guarded(experiments.explore)
)
app.command("list")(guarded(experiments.list_all))
