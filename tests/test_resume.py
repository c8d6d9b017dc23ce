"""Stored sweeps: interruptions, identity, and what is already at the path."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import xarray as xr

import jaxgd
from jaxgd import InputError, storage
from jaxgd.execution import execute, store
from jaxgd.storage import netcdf

X, Y = np.arange(10.0), np.arange(10.0) ** 2
RATES = {"learning_rate": {"log": [1e-4, 1], "num": 64}}
SCRIPT = """
import os, sys, numpy as np, jaxgd
def progress(share):
    if share > 0.5:
        print("halfway", flush=True)
        sys.stdin.read()
problem = jaxgd.least_squares(np.arange(10.0), np.arange(10.0) ** 2)
rates = {"learning_rate": {"log": [1e-4, 1], "num": 64}}
jaxgd.sweep(problem, "optax.noisy_sgd", rates, steps=50, block_size=8, threads=1, store=sys.argv[1], progress=progress)
"""


def sweep(problem=None, optimizer="optax.adam", settings=RATES, **options):
    options = {"steps": 50, "block_size": 8, "threads": 1} | options
    return jaxgd.sweep(problem or jaxgd.least_squares(X, Y), optimizer, settings, **options)


def stop_halfway(share):
    if share > 0.5:
        raise KeyboardInterrupt


def interrupted(path, **options):
    with pytest.raises(KeyboardInterrupt):
        sweep(store=path, progress=stop_halfway, **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sweep.nc"


@pytest.fixture
def ran(monkeypatch):
    """The blocks that have been run in this process."""
    blocks, run_block = [], execute.run_block
    monkeypatch.setattr(execute, "run_block", lambda *args: blocks.append(args[1]) or run_block(*args))
    return blocks


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_a_process_holds_the_path_and_its_work_outlives_it(path, ran, ending):
    with subprocess.Popen([sys.executable, "-c", SCRIPT, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline() == b"halfway\n"
            with pytest.raises(InputError, match="another sweep is writing"):
                sweep(store=path, steps=7)
        finally:
            other.send_signal(signal.Signals[ending])
            other.wait()
    # With other cores and blocks, the stored plan still holds.
    resumed = sweep(optimizer="optax.noisy_sgd", store=path, threads=2, block_size=None)
    assert sorted((block.first, block.stop) for block in ran) == [(32, 40), (40, 48), (48, 56), (56, 64)]
    xr.testing.assert_identical(resumed, sweep(optimizer="optax.noisy_sgd"))
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(("share", "blocks_left"), [(0.5, 4), (0.99, 0)], ids=["journal", "result"])
def test_a_failed_write_is_explained_and_loses_no_finished_block(path, ran, share, blocks_left):
    resource = pytest.importorskip("resource")  # not on Windows
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(done):
        if done > share:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100 if blocks_left else 4000, limits[1]))

    try:
        with pytest.raises(InputError, match=r"cannot write .*sweep\.nc: File too large"):
            sweep(store=path, progress=fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    ran.clear()
    resumed = sweep(store=path)
    assert len(ran) == blocks_left
    xr.testing.assert_identical(resumed, sweep())


def test_damaged_blocks_are_run_again(path, ran):
    interrupted(path)
    (folder,) = path.parent.glob("*.partial")
    with open(folder / "0-0-8.npz", "r+b") as block:
        block.seek(200)
        block.write(b"rubbish")
    os.truncate(folder / "0-24-32.npz", 100)
    ran.clear()
    resumed = sweep(store=path)
    assert [block.first for block in ran] == [0, 24, 32, 40, 48, 56]
    xr.testing.assert_identical(resumed, sweep())


def bowl(centre=1.0, start=3.0, **fields):
    return jaxgd.Problem(lambda p: (p - centre) ** 2, start, **fields)


def scattered(scale):
    return bowl(start=lambda key: scale * jax.random.normal(key))


def each(name, values, **fixed):
    return [{name: value, **fixed} for value in values]


CHANGES = {
    "steps": each("steps", [50, 51]),
    "tolerance": each("tolerance", [0.5, 0.1]),
    "init": each("init", [{"b": 1}, {"w": 1}]),
    "seed": each("seed", [0, 1], batch_size=2, optimizer="gd"),
    "data": each("problem", [jaxgd.least_squares(X, Y), jaxgd.least_squares(X, Y + 1e-9 * (X == 5))]),
    "reduction": each("problem", [jaxgd.least_squares(X, Y), jaxgd.least_squares(X, Y, "sum")]),
    "number": each("problem", [jaxgd.least_squares(X, Y, l2=l2) for l2 in (1.0, 2.0)]),
    "loss": each("problem", [bowl(1.0), bowl(2.0)]),
    "start": each("problem", [bowl(start=3.0), bowl(start=4.0)]),
    "random start": each("problem", [scattered(1), scattered(2)], settings={"learning_rate": 0.1, "seed": range(64)}),
    "optimizer": each("optimizer", ["optax.adam", "gd"]),
    "setting": each("settings", [RATES | {"b1": b1} for b1 in (0.5, 0.6)]),
    "axis": each("settings", [RATES, {"learning_rate": {"log": [1e-4, 2], "num": 64}}]),
    "whole starts": each("settings", [RATES | {"init": [{"b": 0}, {"b": b}]} for b in (1, 2)]),
    "metric": each("metrics", [{"m": lambda p: p["b"]}, {"m": lambda p: p["w"]}]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_sweep_takes_up_no_old_blocks(path, change):
    before, after = CHANGES[change]
    interrupted(path, **before)
    xr.testing.assert_identical(sweep(store=path, **after), sweep(**after))
    assert len(list(path.parent.glob("*.partial"))) == 1  # the first sweep's, still to be carried on


def test_a_finished_sweep_is_opened_and_a_different_one_is_set_aside(path, ran):
    first = sweep(store=path)
    ran.clear()
    xr.testing.assert_identical(sweep(store=path, threads=2), first)
    assert not ran
    sweep(store=path, steps=60)
    sweep(store=path, steps=70)
    steps = {file.name: storage.attributes(file)["steps"] for file in path.parent.iterdir()}
    assert steps == {"sweep.nc": 70, "sweep.earlier-1.nc": 50, "sweep.earlier-2.nc": 60}


def test_a_part_saved_over_the_result_does_not_pass_for_it(path):
    whole = sweep(store=path)
    xr.load_dataset(path).isel(learning_rate=slice(5)).drop_encoding().to_netcdf(path, engine="h5netcdf")
    xr.testing.assert_identical(sweep(store=path), whole)


def test_a_users_file_or_folder_is_refused_before_any_work(path, ran):
    path.write_text("my notes")
    storage.write(xr.Dataset({"mine": 1}), mine := path.with_name("mine.nc"))
    for place in (path, mine, path.parent):
        with pytest.raises(InputError, match="left as it is"):
            sweep(store=place)
    with pytest.raises(InputError, match="cannot write"):
        sweep(store=path / "inside.nc")
    with pytest.raises(InputError, match="must be the path"):
        sweep(store=True)
    assert path.read_text() == "my notes" and not ran


def test_a_large_result_streams_and_opens_lazily(path, monkeypatch):
    monkeypatch.setattr(store, "_HELD_IN_MEMORY", 0)
    monkeypatch.setattr(netcdf, "_PIECE", 5)
    problem = jaxgd.Problem(lambda p: jnp.sum((p["dense/w"] - 1) ** 2), {"dense/w": np.zeros((2, 3)), "no": np.ones(0)})
    # The groups' runs lie between each other's.
    settings = {"learning_rate": [0.01, 0.1, 2.0], "optimizer": ["gd", "adagrad"], "init.dense/w": [2, 3]}
    results, expected = (sweep(problem, None, settings, curve=7, store=place) for place in (path, None))
    assert "..." in repr(results["loss"]) or "values with dtype" in repr(results["loss"])
    cell = jaxgd.best(results)
    chex.assert_trees_all_close(jaxgd.replay(cell).params["dense/w"], cell["params.dense/w"].values, rtol=1e-9)
    xr.testing.assert_identical(results, expected)


def test_listed_points_and_a_single_run_are_stored(path):
    points = [{"learning_rate": 0.1, "nesterov": True}, {"learning_rate": 0.2, "nesterov": False}]
    for options in ({"settings": {}, "points": points}, {"settings": {"learning_rate": 0.1}}):
        first, opened = sweep(store=path, **options), sweep(store=path, **options)
        xr.testing.assert_identical(opened, first)
        chex.assert_trees_all_close(jaxgd.replay(jaxgd.best(opened)).loss, float(first["loss"].min()), rtol=1e-9)


def test_a_sweep_too_large_for_memory_or_disk_is_refused(path, monkeypatch):
    settings = {"learning_rate": {"log": [1e-4, 1], "num": 4000}, "init": {"linear": [0, 1], "num": 4000}}
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8))
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=10**8))
    with pytest.raises(InputError, match="give `store` a path"):
        sweep(settings=settings, block_size=None)
    with pytest.raises(InputError, match=r"needs 1,312.0 MB in .* 100.0 MB is free"):
        sweep(settings=settings, block_size=None, store=path)
    assert not os.listdir(path.parent)
