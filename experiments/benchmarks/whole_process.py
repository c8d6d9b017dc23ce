"""`jaxgd run linear_regression` from start to exit, against the lesson as a plain script."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from workloads import Workload


def output_of(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(subprocess.run([sys.executable, *arguments, folder], capture_output=True, check=True).stdout)


def lesson():
    def ours():
        runs = output_of("-m", "jaxgd", "run", "linear_regression", "--json", "--out")["runs"]
        return [[run["params"]["b"], run["params"]["w"]] for run in runs.values()]

    def script():
        return output_of(Path(__file__).with_name("lesson_script.py"))

    return Workload(ours, {"plain script": [script]}, lambda ends: np.array(ends, float))
