"""`jaxgd explore`."""

from jaxgd.cli import terminal


def command(name_or_file: terminal.NameOrFile, overrides: terminal.Overrides = None) -> None:
    """Open a window on an experiment's problem, with a click for the start and sliders for the step sizes."""
    from jaxgd import experiment
    from jaxgd.experiment.work.exploring import explore

    explore(experiment.load(name_or_file, overrides or ()))
