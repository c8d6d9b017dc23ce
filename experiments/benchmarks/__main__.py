"""The benchmark suite.

With no names it runs the first five of these, which compare warm calls with JAX written by hand.

small        two parameters, thousands of runs
logistic     logistic regression
networks     small networks, mostly on minibatches
single       one run
other        a surface, and runs that end early
wide         random shapes and features; --seed and --draws choose which
gpu          a million runs
first-call   each in a fresh process
lesson       jaxgd run linear_regression, from start to exit
fit          jaxgd fit on a large CSV, with its memory
commands     every command, on a small and a large input
explorer     the HTML explorer redrawing lesson 1, in Chromium
memory       the peak memory of large jobs
gpu-kernels  the kernels that a loop would launch on an H100, which needs no GPU
"""

import argparse
import platform
from functools import partial
from pathlib import Path

import commands
import explorer
import first_call
import fit_csv
import gpu_kernels
import jax
import memory
import timing
import whole_process
import wide
import workloads
import xarray  # noqa: F401  (imported now, so that no first call pays for it)
from matplotlib.figure import Figure

from jaxgd import machine


def chart(comparisons, path):
    figure = Figure((7, 1.2 + 0.26 * len(comparisons)), layout="constrained")
    ax = figure.subplots()
    ratios = [each.ratio for each in comparisons]
    names = [f"{each.name} / {each.peer}" for each in comparisons]
    bars = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color="#0072b2")
    ax.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=3, fontsize=8)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlim=(min(1, *ratios) / 2, 2 * max(ratios)), xlabel="times as fast as the peer")
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["small", "logistic", "networks", "single", "other"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--chart", type=Path, default=Path("results/benchmarks.png"))
    asked = parser.parse_args()

    groups = workloads.GROUPS | {"lesson": {"lesson 1, whole process": whole_process.lesson}, "fit": fit_csv.WORKLOADS}
    groups["wide"] = dict(wide.draw((asked.seed, number)) for number in range(asked.draws))
    reports = {
        "first-call": partial(first_call.report, asked.repeats),
        "fit": fit_csv.report,
        "commands": commands.report,
        "explorer": explorer.report,
        "memory": memory.report,
        "gpu-kernels": gpu_kernels.report,
    }
    if strays := set(asked.names) - groups.keys() - reports.keys():
        parser.error(f"there is no benchmark named {min(strays)}")
    chosen = {name: make for group in asked.names for name, make in groups.get(group, {}).items()}
    device = jax.devices()[0].device_kind
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {device}, {machine.cores()} cores\n")
    if chosen:
        print(timing.HEADER)
    comparisons = []
    for name, make in chosen.items():
        for comparison in timing.compare(name, make(), asked.repeats):
            comparisons.append(comparison)
            print(comparison, flush=True)
    if comparisons:
        chart(comparisons, asked.chart)
        print(f"\n{timing.summary(comparisons)}\nChart: {asked.chart}\n")
    for name in asked.names:
        if name in reports:
            reports[name]()


main()
