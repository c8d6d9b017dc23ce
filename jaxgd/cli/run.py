"""`jaxgd run`."""

from typing import Annotated

import typer

from jaxgd.cli import terminal


def command(
    name_or_file: terminal.NameOrFile,
    overrides: terminal.Overrides = None,
    out: terminal.Out = None,
    as_json: terminal.AsJson = False,
    client: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run sweeps on this Dask scheduler.")] = None,
) -> None:
    """Run an experiment and store its results, figures and report."""
    with terminal.working() as progress:
        from jaxgd.cli import showing
        from jaxgd.experiment.config.loading import load
        from jaxgd.experiment.work.preparing import prepare

        work = prepare(load(name_or_file, overrides or ()), out, client)
        results = work(progress)
    if as_json:
        terminal.print_json(results.summary())
    else:
        if results.config.description:
            terminal.say(results.config.description, "")
        showing.show(results.overview().parts)
        terminal.say(f"The results are in {results.folder}, and the report is {results.report}")
