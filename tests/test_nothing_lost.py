"""Results are never overwritten, served damaged or mixed up, and no interruption blocks a folder."""

import gc
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest
import xarray as xr
from commands import empty_folder  # noqa: F401

import jaxgd
from jaxgd import InputError, experiment, storage
from jaxgd.execution import store

CONFIG = 'steps = 1\noptimizer = "gd"\nlearning_rate = 0.25\ninit = 0\nfigures = false\n'
COMMAND = [sys.executable, "-m", "jaxgd"]


def prepared(text, *overrides):
    Path("trial.toml").write_text(CONFIG + text)
    return experiment.prepare(experiment.load("trial.toml", overrides))


def sweep(runs=300, steps=20, **options):
    rates = {"learning_rate": np.linspace(0.001, 0.07, runs) if runs else 0.01}
    return jaxgd.sweep(jaxgd.quadratic([1, 25]), "gd", rates, steps=steps, **options)


@pytest.mark.parametrize(
    ("module", "head", "body"),
    [
        ("lab/lib/consts.py", "from lib import consts", "pass"),
        ("lab/lib/consts.py", "import lib", "from lib import consts"),
        ("common/consts.py", "import sys; sys.path.insert(0, 'common'); import consts", "pass"),
    ],
    ids=["in a package", "on first use", "in another folder"],
)
def test_editing_an_imported_module_makes_a_new_folder(monkeypatch, module, head, body):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for folder in ("lab/lib", "common"):
        Path(folder).mkdir(parents=True)
    code = f"{head}\ndef loss(p): return (p - 2) ** 2\ndef far(p):\n    {body}\n    return consts.SCALE * p"
    Path("lab/mine.py").write_text(code)
    found = []
    for scale in (3, 5, 3):
        Path(module).write_text(f"SCALE = {scale}")
        os.utime(module, (1e9, 1e9))  # as if within one second
        found.append(prepared('problem.kind = "lab/mine.py:loss"\n[runs.a]\nmetrics = "lab/mine.py:far"')())
    assert [each.folder.name for each in found] == ["trial", "trial-2", "trial"]
    stored = [xr.load_dataset(each.folder / "runs/a.nc")["far"].item() for each in found]
    chex.assert_trees_all_close(stored, [3.0, 5.0, 3.0], rtol=1e-12)


@pytest.mark.parametrize("runs", [0, 5, 700])
def test_zeros_anywhere_in_a_file_are_noticed(runs):
    whole, content = sweep(runs, store="whole.nc"), Path("whole.nc").read_bytes()
    for first in range(0, len(content.rstrip(b"\0")), 2048):
        damaged = content[:first] + bytes(4096) + content[first + 4096 :]
        (path := Path(f"{first}.nc")).write_bytes(damaged[: len(content)])
        with pytest.raises(InputError, match=f"{path} (is damaged|cannot be read)"):
            storage.open(path).load()
    xr.testing.assert_equal(storage.open("whole.nc"), whole)


@pytest.mark.parametrize("held", [0, 2**24])
def test_a_damaged_sweep_is_set_aside_and_run_again(monkeypatch, held):
    monkeypatch.setattr(store, "_HELD_IN_MEMORY", held)
    whole = sweep(3000, store="a.nc").load()
    whole.close()
    content = Path("a.nc").read_bytes()
    first = content.index(whole["loss"].values[1000:1010].tobytes())
    Path("a.nc").write_bytes(damaged := content[:first] + bytes(4096) + content[first + 4096 :])
    with pytest.raises(OSError, match="read"):
        xr.load_dataset("a.nc")
    xr.testing.assert_identical(sweep(3000, store="a.nc"), whole)
    assert Path("a.earlier-1.nc").read_bytes() == damaged


def test_a_lazy_table_gives_its_own_numbers_or_none(monkeypatch):
    monkeypatch.setattr(store, "_HELD_IN_MEMORY", 0)
    closed, kept = sweep(store="a.nc"), sweep(store="a.nc")
    pickled = pickle.dumps(sweep(store="a.nc"))
    closed.close()
    xr.testing.assert_equal(pickle.loads(pickled), expected := sweep())
    gc.collect()
    sweep(steps=30, store="a.nc")
    xr.testing.assert_equal(kept, expected)
    for table in (closed, pickle.loads(pickled)):
        with pytest.raises(InputError, match="now holds another result"):
            table.load()


def test_experiments_that_start_together_get_a_folder_each():
    text = 'problem.kind = "beale"\n[sweeps.a]\nseed = [0, 1]'
    waiting = [prepared(text, f"steps={steps}") for steps in (2, 3)]
    found = [run() for run in waiting]
    assert [each.folder.name for each in found] == ["trial", "trial-2"]
    assert [storage.attributes(each.folder / "sweeps/a.nc")["steps"] for each in found] == [2, 3]


@pytest.mark.parametrize("left", ["resolved.toml", ".resolved.toml.lock", ".writing-0.toml"])
def test_a_folder_whose_making_was_cut_short_is_used(left):
    Path("results/trial").mkdir(parents=True)
    Path("results/trial", left).touch()
    assert prepared('problem.kind = "beale"\n[runs.a]')().folder.name == "trial"
    assert experiment.load("results/trial/resolved.toml").problem["kind"] == "beale"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["list", "--json"], ["--help"]])
def test_output_that_cannot_be_written_gets_one_line(arguments):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "jaxgd: cannot write the output: No space left on device\n")


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize("library", ["typer", "jaxlib"])
def test_ctrl_c_while_starting_gets_one_line(library):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0].startswith({library!r}):
        signal.raise_signal({int(signal.SIGINT)})
sys.addaudithook(interrupt)
from jaxgd.cli import main
main()
"""
    done = subprocess.run([sys.executable, "-c", script, "run", "basins"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (130, "", 1)


def test_a_fit_is_kept_when_its_optimizers_module_is_edited():
    Path("line.csv").write_text("x,y\n1,3\n2,5\n3,8\n")
    Path("own.py").write_text(
        "import optax, factor\ndef make(learning_rate): return optax.sgd(factor.K * learning_rate)"
    )
    flags = ["--optimizer", "own.py:make", "--learning-rate", "0.01", "--steps", "5", "--no-report"]
    for factor in ("0.25", "1"):
        Path("factor.py").write_text(f"K = {factor}")
        subprocess.run([*COMMAND, "fit", "line.csv", *flags], check=True, capture_output=True)
    assert sorted(os.listdir("results")) == ["line", "line-2"]
