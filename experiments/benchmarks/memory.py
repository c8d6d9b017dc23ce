"""Peak memory and time of the large jobs, each in a process of its own."""

import resource
import subprocess
import sys
import time

import numpy as np
from workloads import START, X, Y, classes

import jaxgd


def line_sweep(runs):
    settings = {"learning_rate": np.geomspace(1e-8, 1e-5, runs)}
    jaxgd.sweep(jaxgd.least_squares(X, Y, "sum"), jaxgd.gd, settings, steps=1000, init=START)


def logistic_surface(rows):
    axis = np.linspace(-3, 3, 1000)
    jaxgd.surface(jaxgd.logistic(*classes(rows, 2)), {"w[0]": axis, "w[1]": axis})


def long_run(steps):
    jaxgd.descend(jaxgd.least_squares(X, Y, "sum"), jaxgd.adagrad(1.0), steps=steps, init=START)


JOBS = {
    "1e6 two-parameter runs of 1000 steps": (line_sweep, 10**6),
    "1000 × 1000 logistic surface over 2000 rows": (logistic_surface, 2000),
    "one run of 1e8 steps": (long_run, 10**8),
}


def report():
    print("| Job | Peak, MB | Time, s | Against a tenth of the size |\n|---|--:|--:|--:|")
    for name, (_, size) in JOBS.items():
        (_, tenth), (peak, seconds) = (
            map(float, subprocess.check_output([sys.executable, __file__, name, str(n)]).split())
            for n in (size // 10, size)
        )
        print(f"| {name} | {peak:.0f} | {seconds:.2f} | {seconds / tenth:.1f}× |", flush=True)


if __name__ == "__main__":
    job, size = JOBS[sys.argv[1]][0], int(sys.argv[2])
    job(size)
    start = time.perf_counter()
    job(size)
    seconds = time.perf_counter() - start
    if sys.platform == "linux":  # where ru_maxrss would include the parent's peak
        with open("/proc/self/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(peak / 1e6, seconds)
