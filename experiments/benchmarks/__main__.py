"""The benchmark suite.

python experiments/benchmarks              W1 to W10, then memory
python experiments/benchmarks W2 W5        some of them
python experiments/benchmarks wide         random shapes; --seed and --draws choose which
python experiments/benchmarks fit          jaxgd fit on a large CSV, with its memory
python experiments/benchmarks commands     every command, on a small and a large input
python experiments/benchmarks explorer     the HTML explorer redrawing lesson 1, in Chromium
python experiments/benchmarks W11          a million runs, for a GPU
"""

import argparse
import platform
from pathlib import Path

import commands
import explorer
import fit_csv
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
    parser.add_argument("names", nargs="*", default=[*(f"W{n}" for n in range(1, 11)), "memory"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--chart", type=Path, default=Path("results/benchmarks.png"))
    asked = parser.parse_args()

    known = workloads.CPU | {"W10": whole_process.w10} | workloads.GPU | fit_csv.WORKLOADS
    chosen = {name: make for name, make in known.items() if name.split()[0] in asked.names}
    if "wide" in asked.names:
        chosen |= dict(wide.draw((asked.seed, number)) for number in range(asked.draws))
    if not chosen and not {"memory", "commands", "explorer"} & set(asked.names):
        parser.error("name W1 to W11, wide, fit, commands, explorer or memory")
    device = jax.devices()[0].device_kind
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {device}, {machine.cores()} cores\n")
    print(timing.HEADER)
    comparisons = []
    for name, make in chosen.items():
        for comparison in timing.compare(name, make(), asked.repeats):
            comparisons.append(comparison)
            print(comparison, flush=True)
    if comparisons:
        chart(comparisons, asked.chart)
        print(f"\n{timing.summary(comparisons)}\nChart: {asked.chart}\n")
    if "fit" in asked.names:
        fit_csv.report()
    if "commands" in asked.names:
        commands.report()
    if "explorer" in asked.names:
        explorer.report()
    if "memory" in asked.names:
        memory.report()


main()
