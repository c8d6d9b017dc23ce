"""How many kernels jaxgd's loop would launch on an H100. It compiles for one without a GPU, and runs nothing.

It needs JAX's CUDA plugin, as from `pip install "jax[cuda13]"`, and `JAX_PLATFORMS=cpu` where there is no GPU.
"""

import re
from unittest import mock

import numpy as np
import workloads
from jax.experimental import topologies

import jaxgd
from jaxgd._compiler import Tiles, xla
from jaxgd.execution import block, kernel, on_device, plan, space
from jaxgd.execution.options import Options

RUNS = 2**18
# The card's published figures, in the form of XLA's GpuTargetConfigProto.
H100 = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}


class Compiled(Exception):
    """Carries the executable out, before anything tries to run it."""


def compiled_loop(problem, optimizer, settings):
    """The text of the program that a sweep of step sizes would run."""
    card = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {card} }}'
    device = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices[0]
    runs = space.grid({"learning_rate": np.geomspace(1e-8, 1e-6, RUNS), **settings})
    planned = plan.make_plan(problem, optimizer, runs, Options(10_000))
    whole = plan.Block(0, 0, RUNS, Tiles(RUNS, 1), 16)
    executable = xla.executable

    def compile_only(*arguments):
        raise Compiled(executable(*arguments))

    objective = planned.groups[0].objective
    objective.data_on = lambda device: objective.data  # nothing can be placed on a device that is not there
    planned.groups[0].kernel.is_new()  # or the judging would compile beside the loop
    with mock.patch.object(xla, "executable", compile_only), mock.patch.object(on_device, "suits", lambda *_: False):
        try:
            block.run_block(planned, whole, device, stop=None)
        except Compiled as compiled:
            return compiled.args[0].as_text()


def kernels(text):
    """Of the loop whose body is most work: its kernels over all runs, and its others."""
    bodies = [text.split(f"\n{name} ")[1].split("\n}")[0] for name in re.findall(r"body=(%[\w.\-]+)", text)]

    def work(body):
        fused = re.findall(r"calls=(%[\w.\-]+)", body)
        return sum(text.split(f"\n{name} ")[1].split("\n}")[0].count("\n") for name in fused)

    launches = [
        line.split(" = ")[1] for line in max(bodies, key=work).splitlines() if re.search(r" (fusion|copy)\(", line)
    ]
    large = sum(str(RUNS) in re.split(r" fusion\(| copy\(", launch)[0] for launch in launches)
    return large, len(launches) - large


def report():
    problems = {
        "line": jaxgd.least_squares(workloads.X, workloads.Y),
        "own function": jaxgd.Problem(workloads.rosenbrock, np.array([-1.2, 1.0])),
    }
    rules = {"gd": ("gd", {}), "momentum": ("sgd", {"momentum": 0.9}), "adagrad": ("adagrad", {}), "adam": ("adam", {})}
    print(f"| For {kernel.UNROLL} steps | Kernels over all runs | Small kernels |\n|---|--:|--:|")
    for name, problem in problems.items():
        for rule, (optimizer, settings) in rules.items():
            large, small = kernels(compiled_loop(problem, optimizer, settings))
            print(f"| {name}, {rule} | {large} | {small} |", flush=True)
