"""The rewrites against the reference backend, and that against a Python loop, on generated programs.

JAXGD_PROGRAMS sets how many there are. The first ten hold every piece in `generated` between them.
"""

import os
from types import SimpleNamespace

import chex
import generated
import jax
import numpy as np
import pytest
from plain import cell_params, optax_loop

import jaxgd
from jaxgd._compiler import Context, chunking, cost_model
from jaxgd.execution import kernel
from jaxgd.objective import BatchedObjective

STEPS, RUNS = 6, 9
BLOCK_SIZES = (4, RUNS, 1)
IS_QUICK = "JAXGD_PROGRAMS" not in os.environ  # each program then takes one of the three block sizes, in turn
TOLERANCES = {"rtol": 1e-9, "atol": 1e-11}


def pieces(table, number, count):
    """Each program takes the next few of a shuffled list."""
    laps = [
        np.random.default_rng(lap).permutation(list(table)) for lap in range((number + 1) * count // len(table) + 1)
    ]
    return np.concatenate(laps)[number * count :][:count].tolist()


@pytest.fixture(autouse=True)
def every_rewrite_applies(monkeypatch):
    """Small programs then meet the rewrites that are meant for long loops and for very many rows."""
    monkeypatch.setattr(kernel, "LONG_LOOP", 0)
    monkeypatch.setattr(chunking, "LARGE_VALUE", 0)
    monkeypatch.setattr(chunking, "machine", SimpleNamespace(numbers_in_cache=lambda: 1))


@pytest.mark.parametrize("number", range(int(os.environ.get("JAXGD_PROGRAMS", 10))))
def test_generated_programs_give_the_references_numbers(number, monkeypatch):
    random = np.random.default_rng(number)
    size, rows = [(2, 3), (5, 7), (3, 601), (3, 4)][number % 4]
    if number % 4 in (0, 3):  # scalars, for as much of the program as allows them
        estimate = cost_model._estimate
        monkeypatch.setattr(cost_model, "_estimate", lambda *args: estimate(*args)._replace(uses_scalars=True))
    layers, links = pieces(generated.LAYERS, number, 3), pieces(generated.LINKS, number, 2)
    loss = generated.loss_of(layers, random.choice(list(generated.REDUCTIONS)))
    start = {"s": random.normal(), "v": random.normal(size=size), "m": random.normal(size=(size, size)) / 2}
    problem = jaxgd.Problem(loss, start, (random.normal(size=(rows, size)), random.normal(size=rows)))
    optimizer, rates = generated.optimizer_of(links), np.linspace(0.005, 0.05, RUNS)
    points = [{"learning_rate": rate, "decay": 0.5 + rate} for rate in rates]
    arguments = {"points": points} if random.random() < 0.5 else {"settings": {"learning_rate": rates, "decay": 0.55}}
    batch_size = 2 if random.random() < 0.3 else None

    def sweep(**options):
        return jaxgd.sweep(problem, optimizer, **arguments, steps=STEPS, batch_size=batch_size, curve=True, **options)

    def numbers(table):
        return cell_params(table), table["loss_curve"].values

    reference = sweep(backend="reference")
    assert np.isfinite(reference["loss"]).all(), (layers, links)
    for block_size in [BLOCK_SIZES[number % 3]] if IS_QUICK else BLOCK_SIZES:
        chex.assert_trees_all_close(numbers(sweep(block_size=block_size)), numbers(reference), **TOLERANCES)
    if batch_size is None:
        expected = optax_loop(lambda p: loss(p, problem.data), start, optimizer(rates[-1], 0.5 + rates[-1]), STEPS)
        chex.assert_trees_all_close(jax.tree.map(lambda x: x[-1], cell_params(reference)), expected, **TOLERANCES)

    at, directions = random.normal(size=(2, problem.layout.size, RUNS)) / 2
    found = [BatchedObjective(problem, Context.current(backend=name)) for name in ("auto", "reference")]
    for ours, theirs in zip(*(objective.derivatives(at, directions) for objective in found), strict=True):
        np.testing.assert_allclose(ours, theirs, **TOLERANCES)


def test_a_small_network_gives_the_references_numbers():
    """Its products are written out, and its six leaves are cut from the flat vector outside the program."""
    random = np.random.default_rng(0)
    problem = jaxgd.network(random.normal(size=(20, 6)), np.arange(20) % 3, hidden=[7, 5], classify=True)
    at, directions = random.normal(size=(2, problem.layout.size, RUNS))
    found = []
    for backend in ("auto", "reference"):
        rates = {"learning_rate": np.linspace(0.1, 0.5, RUNS)}
        table = jaxgd.sweep(problem, "gd", rates, steps=STEPS, batch_size=6, backend=backend, threads=1)
        objective = BatchedObjective(problem, Context.current(backend=backend))
        found.append((cell_params(table), table["loss"].values, objective.derivatives(at, directions)))
    chex.assert_trees_all_close(*found, **TOLERANCES)
