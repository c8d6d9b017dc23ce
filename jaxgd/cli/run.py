"""`jaxgd run`."""

from typing import Annotated

import typer

from jaxgd.cli import terminal


def command(
    name_or_file: Annotated[str, typer.Argument(help="A bundled experiment (see `jaxgd list`) or a TOML file.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as steps=500 or problem.data=FILE."),
    ] = None,
    out: terminal.Out = None,
    as_json: terminal.AsJson = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run sweeps on this Dask scheduler.")] = None,
) -> None:
    """Run an experiment and store its results, figures and report."""
    with terminal.working() as progress:
        from jaxgd import experiment
        from jaxgd.cli import showing
        from jaxgd.experiment.overview import overview

        results = experiment.prepare(experiment.load(name_or_file, overrides or ()), out, scheduler)(progress)
    if as_json:
        terminal.print_json(results.summary())
    else:
        if results.config.description:
            terminal.say(results.config.description, "")
        showing.show(overview(results).parts)
        terminal.say(f"The results are in {results.folder}, and the report is {results.report}")
