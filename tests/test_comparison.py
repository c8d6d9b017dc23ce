import chex
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgd
from jaxgd import storage
from jaxgd.comparison.trials import edges_of, trials_of

BOWL = jaxgd.quadratic([1, 25])


def test_the_tuned_step_is_the_best_by_the_closed_form():
    rates = np.geomspace(1e-3, 1, 16)
    losses = ((1 - rates) ** 60 + 25 * (1 - 25 * rates) ** 60) / 2
    found = jaxgd.compare(BOWL, {"gd": {"learning_rate": {"log": [1e-3, 1]}}}, steps=30, budget=16, seeds=2).winner
    actual = found.settings["learning_rate"], found.median
    chex.assert_trees_all_close(actual, (rates[losses.argmin()], losses.min()), rtol=1e-9)
    assert (found.edges, found.trials, found.evaluations, found.tuning_evaluations) == ({}, 16, 30, 16 * 2 * 30)


def test_edges_and_failures_are_said_and_a_diverged_optimizer_never_wins():
    ranges = {"wild": [10, 100], "timid": [1e-5, 1e-3], "bold": [0.079, 0.2]}
    optimizers = {name: {"optimizer": "gd", "learning_rate": {"log": ends}} for name, ends in ranges.items()}
    found = jaxgd.compare(BOWL, optimizers, steps=500, budget=4, seeds=1)
    assert [(one.name, one.edges.get("learning_rate")) for one in found.standings] == [
        ("bold", "low"),
        ("timid", "high"),
        ("wild", None),
    ]
    assert "wild failed on 1 of 1 seeds even at its best." in found.notes
    assert jaxgd.compare(BOWL, {"wild": optimizers["wild"]}, steps=500, budget=4, seeds=1).winner is None


def test_a_range_that_begins_at_zero_has_no_low_edge():
    trials = trials_of({"momentum": [0, 0.5], "learning_rate": [0.1, 1]}, budget=4, seed=0)
    assert edges_of(trials, {"momentum": 0, "learning_rate": 0.1}) == {"learning_rate": "low"}


def test_each_seed_is_the_run_that_descend_gives():
    problem = jaxgd.least_squares(np.arange(8.0), np.arange(8.0) ** 2)
    ranges = {"learning_rate": {"log": [1e-3, 1e-2]}, "momentum": {"linear": [0, 0.9]}}
    result = jaxgd.compare(problem, {"sgd": ranges}, steps=20, budget=5, seeds=3, batch_size=2)
    found, tuned = result.winner, result.runs["sgd"]
    chex.assert_trees_all_close(tuned.loss, found.median, rtol=1e-9)
    assert tuned.settings["learning_rate"] == found.settings["learning_rate"]
    runs = [jaxgd.descend(problem, "sgd", found.settings, steps=20, batch_size=2, seed=seed) for seed in range(3)]
    chex.assert_trees_all_close(found.scores, np.array([run.loss for run in runs]), rtol=1e-9)
    assert (found.trials, len(set(found.scores))) == (5, 3)


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({"learning_rate": {"log": [1, 2], "num": 9}}, {}, "leave num out"),
        ({"learning_rate": 1, "seed": 2}, {}, "same for every optimizer"),
        ({"learning_rate": 1}, {"store": "one.nc"}, "store must be a folder"),
        ({"learning_rate": 1}, {"by": "los"}, "did you mean 'loss'"),
        ({"learning_rate": 1}, {"by": "evaluations"}, "tolerance"),
    ],
)
def test_an_unfair_or_unclear_request_is_refused(settings, options, words):
    with pytest.raises(jaxgd.InputError, match=words):
        jaxgd.compare(BOWL, {"gd": settings}, steps=5, **options)


def test_epochs_give_each_batch_size_its_own_steps():
    problem, plain = (
        jaxgd.least_squares(np.arange(8.0), np.arange(8.0) ** 2),
        {"optimizer": "gd", "learning_rate": 0.01},
    )
    found = jaxgd.compare(problem, {size: {**plain, "batch_size": size} for size in (2, 4)}, epochs=5, seeds=3)
    assert found.terms == "loss over 3 seeds, with 5 epochs each"
    assert {size: one.median_of("steps") for size, one in found.results.items()} == {2: 20, 4: 10}


def classes():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 2)) * [1, 10] + [3, 0]
    return jaxgd.logistic(x, x[:, 0] + 0.3 * random.normal(size=200) > 3.2)


def hits(params, data):
    return jnp.mean((params["b"] + data[0] @ params["w"] > 0) == data[1])


def test_a_built_in_metric_knows_its_direction(tmp_path):
    problem, rates = classes(), np.geomspace(1e-4, 1, 8)
    metrics = {"score": "accuracy", "held_out": problem.replace(data=tuple(part[:50] for part in problem.data))}
    table = jaxgd.sweep(problem, "adam", {"learning_rate": rates}, steps=99, metrics=metrics, store=tmp_path / "a.nc")
    assert table["score"].max() > 0.9 > 0.7 > table["score"].min()
    with storage.open(tmp_path / "a.nc") as stored:
        for each in (table, stored, table.isel(learning_rate=slice(1, None))):
            assert jaxgd.best(each, by="score")["score"] == table["score"].max()
            assert jaxgd.best(each, by="held_out")["held_out"] == table["held_out"].min()
    assert jaxgd.best(table, by="score", highest=False)["score"] == table["score"].min()
    optimizers = {"cold": {"optimizer": "gd", "learning_rate": 1e-6}, "adam": {"learning_rate": list(rates)}}
    found = jaxgd.compare(problem, optimizers, steps=99, seeds=1, metrics="accuracy", by="accuracy").winner
    assert (found.name, found.median) == ("adam", table["score"].max())


def test_a_metric_that_runs_against_the_loss_needs_its_direction():
    metrics, rates = {"hits": hits, "misses": lambda p, data: 1 - hits(p, data)}, np.geomspace(1e-4, 1, 8)
    table = jaxgd.sweep(classes(), "adam", {"learning_rate": rates}, steps=99, metrics=metrics)
    with pytest.raises(jaxgd.InputError, match="with `highest`"):
        jaxgd.best(table, by="hits")
    assert jaxgd.best(table, by="hits", highest=True)["hits"] == jaxgd.best(table, by="misses")["hits"] > 0.9
    optimizers = {"cold": {"optimizer": "gd", "learning_rate": 1e-6}, "adam": {"learning_rate": 1.0}}
    with pytest.raises(jaxgd.InputError, match="with `highest`"):
        jaxgd.compare(classes(), optimizers, steps=99, seeds=1, metrics=metrics, by="hits")


def test_a_settled_run_has_no_effort_to_rank():
    kink = jaxgd.Problem(lambda p: jnp.abs(p - 0.123), 1.0)
    table = jaxgd.sweep(kink, "gd", {"learning_rate": [0.01, 0.02]}, steps=400, tolerance=1e-6)
    assert set(table["status"].values) == {"settled"}
    with pytest.raises(jaxgd.InputError, match="none converged"):
        jaxgd.best(table, by="steps")
