"""`jaxgd list`."""

from jaxgd.cli import terminal


def command(as_json: terminal.AsJson = False) -> None:
    """List the bundled experiments, the problems and the optimizers."""
    from jaxgd.cli.showing import show
    from jaxgd.experiment.inventory import REQUIRED, inventory
    from jaxgd.experiment.output.report import Part

    found = inventory()
    if as_json:
        terminal.print_json(found)
        return
    show([Part("", ["experiment", "shows"], list(found["experiments"].items()))])
    for kind, title in (("problem", "keys"), ("optimizer", "hyperparameters and defaults")):
        rows = [
            (name, ", ".join(key if default == REQUIRED else f"{key}={default}" for key, default in takes.items()))
            for name, takes in found[f"{kind}s"].items()
        ]
        show([Part("", [kind, title], rows)])
