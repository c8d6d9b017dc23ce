"""The first call, with each contender in a fresh process that has already imported what it needs."""

import subprocess
import sys
import time
from functools import partial
from statistics import median

import jax
import workloads
import xarray  # noqa: F401

import jaxgd

WORK = {
    "a small function": partial(workloads.own_function, "adam", 64),
    "a 40-100-100-10 network": partial(workloads.network, (40, 100, 100, 10), 4000, 100, 16, 600),
    "a network of 120 leaves": partial(workloads.network, (16,) * 60 + (4,), 256, 32, 4, 50),
    "a network of 300 leaves": partial(workloads.network, (16,) * 150 + (4,), 256, 32, 4, 50),
}


def seconds(name, contender):
    return float(subprocess.check_output([sys.executable, __file__, name, contender]))


def report(repeats):
    print("| First call | jaxgd, s | Plain JAX, s | 1.3× that + 0.15 s |\n|---|--:|--:|--:|")
    for name in WORK:
        times = [(seconds(name, "jaxgd"), seconds(name, "plain JAX")) for _ in range(repeats)]
        ours, plain = map(median, zip(*times, strict=True))
        print(f"| {name} | {ours:.2f} | {plain:.2f} | {1.3 * plain + 0.15:.2f} |", flush=True)


if __name__ == "__main__":
    workload = WORK[sys.argv[1]]()
    _ = jaxgd.sweep, jax.jit(abs)(1.0)  # the package's own imports, and XLA's start
    call = workload.ours if sys.argv[2] == "jaxgd" else workload.peers["plain JAX"][-1]
    start = time.perf_counter()
    call()
    print(time.perf_counter() - start)
