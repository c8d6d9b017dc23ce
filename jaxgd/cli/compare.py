"""`jaxgd compare`."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from jaxgd import experiment
from jaxgd.cli import terminal
from jaxgd.cli.experiments import Client, show_results


def compare(
    optimizers: Annotated[
        list[str],
        typer.Argument(
            metavar="OPTIMIZER...",
            help="FILE.py:NAME, for a function from a step size to an optax transformation or for one that is built; "
            "or a name such as optax.lion. Write LABEL= before it to choose its label.",
        ),
    ],
    suite: Annotated[str, typer.Option(metavar="NAME", help="The problems: classic or learning.")] = "classic",
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as evaluations=500 or final_seeds=20."),
    ] = None,
    out: terminal.Out = None,
    as_json: terminal.AsJson = False,
    client: Client = None,
) -> None:
    """Tune an optimizer and its usual rivals on a suite of problems, and write the tables and figures for a paper."""
    with terminal.working() as bar:
        work = experiment.prepare(experiment.against_rivals(optimizers, suite, overrides or ()), out, client)
        results = work(bar or _progress_in_lines())
    show_results(results, as_json)
    if not as_json:
        terminal.say(f"The table for LaTeX is {results.files['comparisons', suite]['tex']}")


def _progress_in_lines() -> Callable[[str, float], None]:
    """For a log, where a bar cannot be drawn: a line for each tenth of the work."""
    shown: set[tuple[str, int]] = set()

    def advance(title: str, share: float) -> None:
        if (tenth := (title, int(10 * share))) not in shown:
            shown.add(tenth)
            print(f"{terminal.escape_controls(title)}: {10 * tenth[1]}%", file=sys.stderr, flush=True)

    return advance
