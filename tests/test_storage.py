"""The stored format."""

import _thread
import threading
import time
from pathlib import Path

import chex
import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxgd import InputError, storage
from jaxgd.storage import netcdf


def test_a_version_1_result_opens_whole():
    """gd on b² + 4‖w‖² from 1, for 3 steps: each step multiplies b by 1 − 2·rate and w by 1 − 8·rate."""
    path, rates, steps = Path(__file__).parent / "data" / "version-1.nc", np.array([0.125, 0.25, 0.5]), np.arange(4)
    b, w = (1 - 2 * rates[:, None]) ** steps, (1 - 8 * rates[:, None]) ** steps
    dims, losses = "learning_rate", b**2 + 8 * w**2
    expected = xr.Dataset(
        {
            "loss": (dims, losses[:, -1]),
            "loss_curve": ((dims, "step"), losses),
            "status": (dims, ["slow", "oscillating", "slow"]),
            "reason": (dims, ["crawling", "bouncing", "crawling"]),
            "steps": (dims, [3, 3, 3]),
            "evaluations": (dims, [3, 3, 3]),
            "params.b": (dims, b[:, -1]),
            "params.w": ((dims, "params.w.axis0"), w[:, [-1, -1]]),
        },
        {dims: rates, "step": steps},
    )
    for opener in (storage.open, xr.open_dataset):
        with opener(path) as found:
            xr.testing.assert_equal(found, expected)
            assert found.attrs["steps"] == 3


def test_a_newer_format_and_other_files_are_refused(tmp_path):
    storage.write(xr.Dataset({"loss": ("x", [1.0])}), tmp_path / "newer.nc")
    with h5py.File(tmp_path / "newer.nc", "r+") as file:
        file.attrs["jaxgd_format"] = storage.FORMAT_VERSION + 1
    xr.Dataset({"loss": 1}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    (tmp_path / "notes.nc").write_text("notes")
    causes = {"newer": "format 3.*upgrade", "foreign": "not a jaxgd result", "notes": "cannot be read", "no": "no file"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            storage.open(tmp_path / f"{name}.nc")


def test_atomic_keeps_the_old_file_until_the_new_one_is_whole(tmp_path):
    (path := tmp_path / "page.html").write_text("old")
    with pytest.raises(KeyboardInterrupt), storage.atomic(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"page.html": "old"}
    with storage.atomic(path) as temporary:
        temporary.write_text("new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"page.html": "new"}


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.text(" ./%2F[]é名\n-a", min_size=1, max_size=5), min_size=4, max_size=4, unique=True),
    st.lists(st.text("aé名 ", max_size=4), min_size=20, max_size=20),
)
def test_any_names_and_words_survive(tmp_path_factory, names, words):
    (dim, label, number, word), path = names, tmp_path_factory.mktemp("names") / "result.nc"
    dataset = xr.Dataset(
        {number: (dim, np.arange(20.0)), word: (dim, words), "one": "word"},
        {dim: np.arange(20), label: (dim, np.arange(20) > 4)},
    )
    storage.write(dataset, path)
    with storage.open(path) as found:
        xr.testing.assert_identical(found, dataset)
        assert found[label].dtype == bool
    with xr.open_dataset(path) as plain:
        assert (len(plain.coords), len(plain.data_vars)) == (2, 3)


@pytest.mark.parametrize("piece", [1, 5, 24, 1000])
def test_pieces_of_any_size_fill_the_whole_array(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(netcdf, "_PIECE", piece)
    values = np.arange(3 * 5 * 7.0).reshape(3, 5, 7)
    storage.write(xr.Dataset({"x": (("a", "b", "c"), values)}), tmp_path / "x.nc")
    chex.assert_trees_all_equal(xr.load_dataset(tmp_path / "x.nc")["x"].values, values)


def test_many_statuses_are_small_and_read_in_part(tmp_path):
    words = np.array(["converged", "slow", "oscillating", "diverged"], object)
    status = words[np.add.outer(np.arange(600), np.arange(500)) // 275]
    storage.write(xr.Dataset({"status": (("a", "b"), status)}), path := tmp_path / "status.nc")
    assert path.stat().st_size < status.size / 4
    for opener in (storage.open, xr.open_dataset):
        with opener(path) as found:
            assert found["status"][[599, 3], 7::100].values.tolist() == status[[599, 3], 7::100].tolist()
            assert found["status"][0, 0] == "converged"
            assert (found["status"] == "slow").sum() == (status == "slow").sum()


def test_ctrl_c_while_writing_leaves_nothing(tmp_path, monkeypatch):
    # As on a busy machine, the writer's thread gets going before the call that starts it returns.
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (start(thread), time.sleep(0.2)))
    threads, spans = set(threading.enumerate()), []

    def read(span):
        spans.append(span)
        time.sleep(0.01)
        if span.start == 0:
            _thread.interrupt_main()  # which wakes no waiting thread, like Ctrl-C on Windows
        return np.zeros(span.stop - span.start, np.int8)

    with pytest.raises(KeyboardInterrupt):
        storage.write(xr.Dataset(), tmp_path / "x.nc", {"x": storage.Stream({"x": 10**8}, np.dtype(np.int8), read)})
    assert not list(tmp_path.iterdir()) and set(threading.enumerate()) <= threads
    assert spans[-1].stop < 10**8
