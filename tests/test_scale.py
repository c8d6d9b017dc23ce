"""Several devices, and a real Dask cluster on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import chex
import numpy as np
import pytest
import xarray as xr

import jaxgd
from jaxgd import InputError, usercode

distributed = pytest.importorskip("distributed")

X, Y = np.arange(10.0), np.arange(10.0) ** 2
RATES = {"learning_rate": {"log": [1e-4, 1e-2], "num": 64}}
ON_DEVICES = """
import sys, jax, numpy as np, jaxgd
from jaxgd.execution import execute
jax.config.update("jax_num_cpu_devices", 3)
used, run_block = set(), execute.run_block
execute.run_block = lambda *args: used.add(args[2].id) or run_block(*args)
x = np.linspace(-1, 1, 1200)
problem = jaxgd.logistic(x, np.sin(9 * x) > 0)
jaxgd.sweep(problem, "gd", {"learning_rate": np.arange(1, 65) / 64}, steps=200, store=sys.argv[1])
print(sorted(used))
"""


def assert_agree(found, expected):
    assert (found["reason"] == expected["reason"]).all()
    numbers = [{name: t[name].values for name in t if t[name].dtype != object} for t in (found, expected)]
    chex.assert_trees_all_close(*numbers, rtol=1e-9, atol=1e-14)


def test_blocks_use_every_device_and_agree(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", ON_DEVICES, tmp_path / "devices.nc"], text=True)
    assert printed == "[0, 1, 2]\n"
    x = np.linspace(-1, 1, 1200)
    local = jaxgd.sweep(jaxgd.logistic(x, np.sin(9 * x) > 0), "gd", {"learning_rate": np.arange(1, 65) / 64}, steps=200)
    assert_agree(xr.load_dataset(tmp_path / "devices.nc"), local)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Two one-thread workers, in a folder that holds none of the user's files."""
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:

        def start(*arguments):
            options = ["--scheduler-file", "scheduler.json", "--host", "127.0.0.1", "--no-dashboard"]
            command = [sys.executable, "-m", "dask", *arguments, *options, "--dashboard-address", "127.0.0.1:0"]
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)).kill)

        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        deadline = time.monotonic() + 120
        while not (folder / "scheduler.json").exists():
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.1)
        client = distributed.Client(scheduler_file=folder / "scheduler.json", set_as_default=False)
        stack.enter_context(client).wait_for_workers(2, timeout=120)
        yield client


def plugins(client):
    return client.run(lambda dask_worker: [name for name in dask_worker.plugins if name.startswith("jaxgd")])


def test_a_users_file_and_its_neighbour_travel(client, tmp_path):
    (tmp_path / "jaxgd_test_neighbour.py").write_text("def square(x):\n    return x * x\n")
    (tmp_path / "mine.py").write_text(
        "import jax.numpy as jnp, jaxgd_test_neighbour\n"
        "CENTRE = jnp.array([0.1, 1 / 3])\n"
        "def loss(p, data):\n    return jnp.sum(jaxgd_test_neighbour.square(p - CENTRE) * data)\n"
    )
    problem = jaxgd.Problem(usercode.load(f"{tmp_path}/mine.py:loss"), np.ones(2), np.array([1.0, 9.0]))
    for file in tmp_path.glob("*.py"):
        file.unlink()
    arguments, options = (problem, lambda learning_rate: jaxgd.gd(learning_rate), RATES), {"steps": 99, "block_size": 8}
    remote = jaxgd.sweep(*arguments, **options, client=client.scheduler.address)
    xr.testing.assert_identical(remote, jaxgd.sweep(*arguments, **options))
    assert not any(plugins(client).values())


def test_an_equinox_model_travels(client):
    linear = pytest.importorskip("equinox").nn.Linear
    problem = jaxgd.Problem(lambda model: (model(np.ones(2)) ** 2).sum(), lambda key: linear(2, 1, key=key))
    arguments = problem, "gd", {"learning_rate": 0.1, "seed": [0, 1]}
    assert_agree(jaxgd.sweep(*arguments, steps=5, client=client), jaxgd.sweep(*arguments, steps=5))


def test_a_comparison_travels(client, tmp_path):
    arguments = {"line": jaxgd.least_squares(X, Y)}, {"gd": {"learning_rate": {"log": [1e-3, 0.1]}}}
    terms = {"evaluations": 20, "budget": 3, "seeds": 1, "final_seeds": 3, "random_starts": 0.1}
    remote, local = (jaxgd.compare(*arguments, **terms, **more) for more in ({"client": client, "store": tmp_path}, {}))
    np.testing.assert_allclose(remote["line"].winner.scores, local["line"].winner.scores, rtol=1e-9)
    assert remote["line"].winner.settings == local["line"].winner.settings


def test_a_loss_that_cannot_travel_is_explained(client):
    with socket.socket() as unpicklable, pytest.raises(InputError, match="cannot be sent to the workers"):
        jaxgd.sweep(jaxgd.Problem(lambda p: p**2 * bool(unpicklable), 1.0), "gd", RATES, steps=5, client=client)


def test_a_sweep_outlives_a_worker(client, tmp_path):
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one(share):
        if share > 0.1 and victims:
            os.kill(victims.pop(), 9)

    arguments, options = (jaxgd.least_squares(X, Y), "gd", RATES), {"steps": 200_000, "block_size": 1}
    remote = jaxgd.sweep(*arguments, **options, client=client, progress=kill_one, store=tmp_path / "sweep.nc")
    assert len(client.nthreads()) == 1
    xr.testing.assert_identical(remote, jaxgd.sweep(*arguments, **options))


def test_a_scheduler_that_does_not_answer_is_explained(monkeypatch):
    monkeypatch.setattr("jaxgd.execution.cluster._CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="no Dask scheduler answers"):
        jaxgd.sweep(jaxgd.least_squares(X, Y), "gd", RATES, steps=5, client=f"127.0.0.1:{silent.getsockname()[1]}")


def test_a_missing_extra_is_explained(monkeypatch):
    monkeypatch.delitem(sys.modules, "jaxgd.execution.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"jaxgd\[cluster\]"):
        jaxgd.sweep(jaxgd.least_squares(X, Y), "gd", RATES, steps=5, client=object())
