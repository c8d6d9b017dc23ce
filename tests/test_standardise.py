"""Standardising, against scikit-learn's scaler."""

from pathlib import Path

import chex
import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import jaxgd
from jaxgd import descend, experiment, gd

X = np.random.default_rng(0).normal([2000, 0, 7], [9, 0.01, 0], size=(60, 3))
Y = 1.0 * (X[:, 0] + 900 * X[:, 1] > 2000)
SCALER = StandardScaler().fit(X[:40])


@pytest.mark.parametrize("kind", ["least_squares", "logistic", "softmax", "network"])
def test_held_out_rows_get_the_training_rows_scaling_in_python_and_in_a_config(kind, tmp_path, monkeypatch):
    def trained(problem, held_out):
        run = descend(problem, gd(0.1), steps=5, metrics={"test": held_out})
        return run.loss, run.metrics["test"]

    make, scaled = getattr(jaxgd, kind), SCALER.transform(X)
    expected = trained(make(scaled[:40], Y[:40]), make(scaled[40:], Y[40:]))
    problem, held_out = make(X[:40], Y[:40]).standardised(), make(X[40:], Y[40:])
    chex.assert_trees_all_close(
        trained(problem, held_out), trained(problem, held_out.standardised()), expected, rtol=1e-9
    )

    monkeypatch.chdir(tmp_path)
    for name, rows in {"train.csv": slice(40), "test.csv": slice(40, None)}.items():
        np.savetxt(name, np.column_stack([X[:, :2], Y])[rows], delimiter=",", header="a,b,y", comments="")
    Path("it.toml").write_text(f"""
        figures = false
        problem = {{ kind = "{kind}", data = "train.csv", standardise = true }}
        runs.a = {{ optimizer = "gd", learning_rate = 0.1, steps = 5, metrics.test.data = "test.csv" }}
    """)
    run = experiment.prepare(experiment.load("it.toml"))().runs["a"]
    expected = trained(make(scaled[:40, :2], Y[:40]), make(scaled[40:, :2], Y[40:]))
    chex.assert_trees_all_close((run.loss, run.metrics["test"]), expected, rtol=1e-9)


def test_without_an_intercept_the_best_fit_stays_the_same():
    problem = jaxgd.least_squares(X[:, :2], Y, intercept=False)
    chex.assert_trees_all_close(problem.standardised().optimum.loss, problem.optimum.loss, rtol=1e-9)


def test_a_figure_shows_x_in_its_own_units():
    run = descend(jaxgd.least_squares(X[:, 0], 3 * X[:, 0] + 1).standardised(), gd(0.5), steps=3)
    x, y = max((line.get_xydata() for line in jaxgd.figures.fit(run).lines), key=len).T
    assert x.min() > 1900
    chex.assert_trees_all_close(y, 3 * x + 1, rtol=1e-6)


def test_a_problem_with_no_x_is_refused():
    with pytest.raises(jaxgd.InputError, match="pair of arrays"):
        jaxgd.rosenbrock().standardised()
