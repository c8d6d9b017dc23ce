"""`jaxgd fit` on a CSV of 1e6 × 20, from start to exit, against a script of pandas and scikit-learn.

Run as a script, this file is that peer: python fit_csv.py FILE PARSER SOLVER.
"""

import atexit
import compileall
import json
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

ROWS, FEATURES = 10**6, 20
# With these the coefficients agree with jaxgd's to 1e-9. L-BFGS stops short of that at any tolerance.
SOLVERS = {"least_squares": ["lstsq", "cholesky"], "logistic": ["newton-cholesky"]}
PEERS = {"pandas + scikit-learn": "c", "the same with Arrow's parser": "pyarrow"}
peaks = {}


def peer(file, parser, solver):
    import pandas as pd
    from sklearn import linear_model

    frame = pd.read_csv(file, engine=parser)
    model = {
        "lstsq": linear_model.LinearRegression,
        "cholesky": partial(linear_model.Ridge, alpha=0, solver="cholesky"),
        "newton-cholesky": partial(linear_model.LogisticRegression, alpha=0, solver="newton-cholesky", tol=1e-9),
    }[solver]().fit(frame.iloc[:, :-1], frame.iloc[:, -1])
    return np.append(model.intercept_, model.coef_).tolist()


def write_table(file, model, rows):
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    x = random.normal(size=(FEATURES, rows)) + 0.5 * random.normal(size=rows)
    signal = 0.3 * random.normal(size=FEATURES) @ x
    y = signal + random.normal(size=rows) if model == "least_squares" else 1 * (signal > random.logistic(size=rows))
    x = x * random.uniform(0.5, 20, (FEATURES, 1)) + random.uniform(-5, 5, (FEATURES, 1))
    pyarrow.csv.write_csv(pa.table([*x.round(6), y.round(6)], [*(f"x{n}" for n in range(FEATURES)), "y"]), file)


def output_of(name, *arguments):
    """What a process prints. Its peak memory goes into `peaks`."""
    import psutil

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as printed:
        process = psutil.Popen([sys.executable, *arguments], stdout=printed, cwd=folder)
        children = []
        while process.poll() is None:  # the kernel's own figure for a child would include its parent's peak
            with suppress(psutil.Error):
                family = [process, *(children := children or process.children())]
                peaks[name] = max(peaks.get(name, 0), sum(each.memory_info().rss for each in family))
            time.sleep(0.02)
        if process.returncode:
            raise SystemExit(f"{name} failed")
        printed.seek(0)
        return json.load(printed)


def workload(model, *flags):
    from workloads import Workload

    import jaxgd

    compileall.compile_dir(jaxgd.__path__[0], quiet=1)  # as installing does, and did for the peer
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    file, small, title = Path(folder, "large.csv"), Path(folder, "small.csv"), " ".join([model, "by jaxgd", *flags])
    write_table(file, model, ROWS)
    write_table(small, model, 1000)

    def ours(name=title, file=file):
        found = output_of(name, "-m", "jaxgd", "fit", file, "--json", *flags)
        if found["status"] != "converged":
            raise SystemExit(f"{name} did not converge")
        return np.append(found["params"]["b"], found["params"]["w"])

    def theirs(parser, solver):
        return partial(
            output_of, f"{model} by {solver}, parser {parser}", Path(__file__).absolute(), file, parser, solver
        )

    ours(f"{title}, on 1,000 rows", small)
    peers = {name: [theirs(parser, solver) for solver in SOLVERS[model]] for name, parser in PEERS.items()}
    return Workload(ours, peers, np.asarray)


WORKLOADS = {
    " ".join(["fit", model, *flags]): partial(workload, model, *flags)
    for model in SOLVERS
    for flags in ([], ["--no-report"])
}


def report():
    print(f"| Process | Peak, MB | Times the array's {ROWS * FEATURES * 8 / 1e6:.0f} MB |\n|---|--:|--:|")
    for name, peak in peaks.items():
        print(f"| {name} | {peak / 1e6:.0f} | {peak / (ROWS * FEATURES * 8):.1f} |")


if __name__ == "__main__":
    print(json.dumps(peer(*sys.argv[1:])))
