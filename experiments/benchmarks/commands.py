"""Every command from start to exit, on a small and a large input."""

import tempfile
from pathlib import Path

from fit_csv import output_of, peaks, write_table
from timing import timed

# The rows of a table of 20 features, and the side of a sweep's grid.
SIZES = {"Small": (100, 10), "Large": (300_000, 200)}
CONFIG = """
steps = 500
learning_rate = 1e-4
problem = {{ kind = "least_squares", data = "table.csv" }}
runs.gd.optimizer = "gd"
runs.adam = {{ optimizer = "optax.adam", learning_rate = 0.01 }}
runs.minibatch = {{ optimizer = "gd", batch_size = 32 }}

[sweeps.stability]
optimizer = "optax.sgd"
learning_rate = {{ log = [1e-5, 1e-2], num = {side} }}
momentum = {{ linear = [0, 0.99], num = {side} }}
"""


def commands(folder, rows, side):
    """Each command's arguments, in an order in which it finds what it needs."""
    write_table(table := folder / "table.csv", "least_squares", rows)
    (config := folder / "config.toml").write_text(CONFIG.format(side=side))
    return {
        "run": [config, "--out", folder / "run"],
        "report": [folder / "run"],
        "fit": [table, "--out", folder / "fit"],
        "predict": [folder / "fit", table],
        "list": [],
    }


def measured(rows, side):
    """Each command's seconds and peak MB."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in commands(Path(folder), rows, side).items():
            seconds, _ = timed(lambda: output_of(folder, "-m", "jaxgd", name, *arguments, "--json"))  # noqa: B023
            found[name] = seconds, peaks.pop(folder) / 1e6
    return found


def report():
    columns = []
    for size in SIZES.values():
        measured(*size)  # fills the cache of compiled code, in another folder so that no sweep is reused
        columns.append(measured(*size))
    print("| Command |", *(f"{name}, s | Peak, MB |" for name in SIZES))
    print("|---|" + "--:|--:|" * len(SIZES))
    for name in columns[0]:
        print(f"| `{name}` |", *("{:.2f} | {:.0f} |".format(*column[name]) for column in columns))
