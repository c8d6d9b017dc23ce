"""`jaxgd run`, `compare`, `report`, `explore` and `list`."""

from itertools import starmap
from pathlib import Path
from typing import Annotated

import typer

from jaxgd import experiment
from jaxgd.cli import terminal
from jaxgd.errors import InputError

NameOrFile = Annotated[str, typer.Argument(help="A bundled experiment (see `jaxgd list`) or a TOML file.")]
Client = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run sweeps on this Dask scheduler.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as steps=500 or problem.data=FILE."),
]


def run(
    name_or_file: NameOrFile,
    overrides: Overrides = None,
    out: terminal.Out = None,
    as_json: terminal.AsJson = False,
    client: Client = None,
) -> None:
    """Run an experiment and store its results, figures and report."""
    with terminal.working() as progress:
        results = experiment.prepare(experiment.load(name_or_file, overrides or ()), out, client)(progress)
    _show(results, as_json)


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
        results = work(bar or terminal.progress_in_lines())
    _show(results, as_json)
    if not as_json:
        terminal.say(f"The table for LaTeX is {results.files['comparisons', suite]['tex']}")


def _show(results: "experiment.Results", as_json: bool) -> None:
    if as_json:
        terminal.print_json(results.summary())
    else:
        if results.config.description:
            terminal.say(results.config.description, "")
        terminal.show(results.overview().parts)
        terminal.say(f"The results are in {results.folder}, and the report is {results.report}")


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that run or fit wrote.")],
    as_json: terminal.AsJson = False,
) -> None:
    """Redraw a folder's figures and report without running anything."""
    writer, page = experiment.redraw(folder)
    if as_json:
        files_of = {name: [str(file.absolute()) for file in files] for name, files in writer.drawn.items()}
        terminal.print_json({"notes": writer.notes, "figures": files_of, "report": str(page.absolute())})
    else:
        terminal.say(*writer.notes, f"The report is {page}")


def explore(
    context: typer.Context,
    subject: Annotated[
        str, typer.Argument(help='A function such as "x^4 - 3x^2 + x", a problem, an experiment or a TOML file.')
    ],
    overrides: Overrides = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page that needs only a browser, and open no window.")
    ] = None,
) -> None:
    """Explore a problem, with a click for the start and sliders for the step sizes."""
    if subject == "-h":  # as an option, it would match the h in "-tanh(x)"
        terminal.say(*context.get_help().splitlines())
        return
    if subject.startswith("--"):
        raise InputError(f"there is no option {subject}; see jaxgd explore --help")
    config = experiment.load_subject(subject, overrides or ())
    if html is None:
        experiment.explore(config)
    else:
        terminal.say(f"The explorer is {experiment.page(config).save(html)}")


def list_all(as_json: terminal.AsJson = False) -> None:
    """List the bundled experiments, the problems and the optimizers."""
    found = experiment.inventory()
    if as_json:
        terminal.print_json(found)
        return
    terminal.show_table(["experiment", "shows"], list(found["experiments"].items()))
    for kind, title in (("problem", "keys"), ("optimizer", "hyperparameters and defaults")):
        rows = [(name, ", ".join(starmap(_with_default, takes.items()))) for name, takes in found[f"{kind}s"].items()]
        terminal.show_table([kind, title], rows)


def _with_default(key: str, default: object) -> str:
    return key if default == experiment.REQUIRED else f"{key}={default}"
