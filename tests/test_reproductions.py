"""Each bundled reproduction against its published claim."""

import re
import runpy

import chex
import numpy as np
import pytest
from sklearn.linear_model import lasso_path

import jaxgd
from jaxgd import experiment
from jaxgd.analysis import follow
from jaxgd.experiment.config import loading


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(name, *settings):
    results = experiment.prepare(experiment.load(name, list(settings)))()
    assert not results.notes
    assert results.figures.keys() >= results.config.figures.keys()
    return results


def close(found, expected, rtol=0.0, atol=0.0):
    chex.assert_trees_all_close(np.asarray(found, float), np.asarray(expected, float), rtol=rtol, atol=atol)


def weights(finished):
    return [finished.params["b"], *finished.params["w"]]


def answers(*settings):
    return [text for _, text in run("logistic_regression", "figures=false", *settings).findings]


def test_momentum_widens_the_stable_range_and_quickens_the_rate():
    results = run("momentum")
    for name, table in results.sweeps.items():
        beta = table["momentum"]
        excess = 25 * table["learning_rate"] / (2 + 2 * beta) * (1 + 2 * beta * (name == "nesterov"))
        assert ((table["status"] == "diverged") == (excess > 1)).where(abs(excess - 1) > 0.005, True).all()
    plain, polyak = results.runs["plain"].path["w"], results.runs["polyak"].path["w"]
    close(plain[-1] / plain[-2], [12 / 13, -12 / 13], rtol=1e-12)
    # Both roots are repeated, so the error is (1 + ct)·(±2/3)^t.
    steps = np.arange(len(polyak))[:, None]
    close(polyak, (1 + steps * [1 / 3, 5 / 3]) * np.array([2 / 3, -2 / 3]) ** steps, rtol=1e-9)
    radius = jaxgd.predict(results.sweeps["heavy_ball"])
    best = radius.isel(radius.argmin(...))
    close([best["learning_rate"], best["momentum"], best], [1 / 9, 4 / 9, 2 / 3], atol=0.01)  # the grid's spacing
    close(jaxgd.predict(results.runs["polyak"]).radius, 2 / 3, atol=1e-6)


def test_the_heavy_ball_cycles_on_a_convex_function():
    results = run("heavy_ball_cycle")
    cycling, status = results.runs["from_3.3"], results.sweeps["starts"]["status"]
    assert [cycling.status, results.runs["from_3.0"].status] == ["oscillating", "converged"]
    close(cycling.path["x"][-4:-1], np.array([792, -2208, 2592]) / 1225, atol=1e-4)
    ends = status.sel({"init.x": [3.06, 3.07, 3.46, 3.47]}, method="nearest")
    assert ends.values.tolist() == ["converged", "oscillating", "oscillating", "converged"]
    assert (status.sel({"init.x": slice(3.065, 3.465)}) == "oscillating").all()
    advice = results.explanations["from_3.3"].advice
    assert {follow(cycling, each).status for each in advice} == {"converged"}


def test_adagrads_conventions_change_the_answer():
    runs = run("adagrad_conventions").runs
    scores = {name: each.metrics["unseen_negative"] for name, each in runs.items()}
    assert list(scores) == ["gd", "textbook_adagrad", "optax_half_mean", "optax_mean", "optax_sum"]
    close(list(scores.values()), [-0.639, 0.25, -0.071, 0.087, 0.249], atol=5e-4)
    assert max(each.loss for each in runs.values()) < 1e-20
    code = runpy.run_path(loading.BUNDLED / "adagrad_conventions.py")
    x, y = code["ROWS"], code["LABELS"]
    close(runs["textbook_adagrad"].params["w"], np.sign(x.T @ y) / 4, atol=1e-10)
    close(runs["gd"].params["w"], np.linalg.pinv(x) @ y, atol=1e-10)


def test_descent_turns_toward_the_widest_margin():
    descent = run("implicit_bias").runs["gd"]
    assert (descent.status, descent.reason) == ("slow", "no_minimum")
    close(0.1 * descent.steps * descent.loss, 0.4999, atol=5e-5)
    errors = 45 - descent.history["degrees"][[10, 100, 1000, 10_000, 100_000]]
    assert np.all(errors[1:] < errors[:-1] / 2) and 0 < errors[-1] < 0.25


def test_sharpness_rises_to_the_edge_of_stability():
    for descent in run("edge_of_stability", "figures.sharpness.samples=3").runs.values():
        edge = jaxgd.curvature(descent, samples=3).largest * descent.settings["learning_rate"] / 2
        assert edge[0] < 0.7
        close(edge[1:], np.ones(2), atol=0.05)
        close(edge[-1], 1.005, atol=0.01)  # 1.00 or 1.01; the path is chaotic, so rounding moves the next digit
        late = descent.losses[4001:].reshape(3, -1).mean(axis=1)
        assert np.all(np.diff(late) < 0) and np.any(np.diff(descent.losses) > 0) and descent.loss < 0.003


def last_losses_beat_the_first(code, hidden_rate, output_rate):
    """The paper's own criterion, by a NumPy loop."""
    x, y, losses = code["X"] * np.sqrt(2) / 4, code["Y"], []
    first, second = code["START"]["hidden"], code["START"]["output"]
    with np.errstate(all="ignore"):
        for _ in range(501):
            units = np.tanh(x @ first)
            errors = units @ second / 16 - y
            losses.append(np.mean(errors**2))
            pull = 2 * errors / len(y) / 16
            first = first - hidden_rate * x.T @ (np.outer(pull, second) * (1 - units**2))
            second = second - output_rate * pull @ units
        return np.mean(losses[-20:]) < losses[0]


def test_the_border_of_trainability_is_straight_from_afar_and_ragged_close_up():
    sizes = {"wide": (4, 7), "close": (4, 48)}
    settings = [
        f"sweeps.{name}.learning_rate.{layer}.num={size}"
        for name in sizes
        for layer, size in zip(("hidden", "output"), sizes[name], strict=True)
    ]
    sweeps = run("trainability_fractal", *settings).sweeps
    wide, near = ((sweeps[name]["trained"] == 1).transpose("learning_rate.hidden", ...) for name in sizes)
    assert (wide == (wide["learning_rate.output"] < 100))[:, 2:].all()
    crossings = np.count_nonzero(np.diff(near.values), axis=1)
    assert crossings.min() >= 1 and crossings.max() >= 5  # a smooth border is crossed once
    assert all((table["status"] == "converged").mean() < 0.05 for table in sweeps.values())
    code = runpy.run_path(loading.BUNDLED / "trainability_fractal.py")
    cells = wide[:3].to_series()
    assert [last_losses_beat_the_first(code, *rates) for rates in cells.index] == cells.tolist()


def test_the_sign_slip_equals_the_lessons_loop_on_the_bundled_sample():
    data = np.loadtxt(loading.BUNDLED / "two_classes.csv", delimiter=",", skiprows=1)
    x, y, expected = np.c_[np.ones(100), data[:, :2]], data[:, 2], np.ones(3)
    with np.errstate(over="ignore"):
        for _ in range(5000):
            expected += 0.001234 * x.T @ (y - 1 / (1 + np.exp(x @ expected)))
    close(weights(run("sigmoid_sign_slip").runs["slipped"]), expected, rtol=1e-10)


def test_the_sign_slip_gives_every_digit_that_the_lesson_prints(reference_data):
    results = run("sigmoid_sign_slip", "figures=false", f"problem.data={reference_data / 'lessons/testSet.txt'}")
    close(weights(results.runs["slipped"]), [-208.44200602, -66.06053372, 3143.37196469], atol=5e-9)


def test_lesson_two_answers_with_the_numbers_of_its_own_file(reference_data):
    file = reference_data / "lessons/testSet.txt"
    zero, negative, doubled, ratios = answers(f"problem.data={file}")
    data = np.loadtxt(file)
    gradient = np.c_[np.ones(100), data[:, :2]].T @ (0.5 - data[:, 2])
    assert zero.startswith("No.") and "({:.4g}, {:.4g}, {:.4g})".format(*gradient) in zero
    assert negative.startswith("No.") and "(9.802, 0.9383, 1.342)" in negative and "(-208.44201, " in negative
    assert "from -0.6991 to -0.6974" in doubled and "(14.44, 1.261, 1.956), whose slope is -0.6449" in doubled
    assert "−b/w₂ = -7.3045 and slope −w₁/w₂ = -0.6983" in ratios


@pytest.mark.parametrize(
    ("x", "y", "said", "unsaid"),
    [
        ([[1, 0], [1, 0], [0, 1], [0, 1], [1, 1], [1, 1]], [0, 1] * 3, "0 is their optimum", "no single optimum"),
        ([-2, -1, 1, 2], [0, 0, 1, 1], "no single optimum (separable)", "slope"),
        ([[900, 1, 0], [-900, 0, 1], [5, 1, 1]], [0, 1, 1], "naive sigmoid overflows", "slope"),
    ],
)
def test_lesson_twos_answers_follow_other_data(x, y, said, unsaid):
    found = answers(f"problem.x={x}", f"problem.y={y}", "steps=200")
    assert len(found) == 4 and said in " ".join(found) and unsaid not in " ".join(found)


def test_the_lasso_path_is_scikit_learns():
    results = run("lasso_path")
    table, (x, y) = results.sweeps["path"], results.problem.data
    penalties = table["problem.l1"].values[::-1]
    expected = lasso_path(x - x.mean(axis=0), y - y.mean(), alphas=penalties, tol=1e-14)[1].T[::-1]
    close(table["params.w"], expected, atol=1e-8)
    assert ((table["params.w"] == 0) == (expected == 0)).all()
    assert re.match(r"w\[0\] at 4.1, w\[1\] at 1.3, w\[2\] at 1.2, w\[4\] at 0.15", results.findings[0][1])


def test_the_best_step_size_transfers_only_when_it_is_divided_by_the_width():
    # At width 16 the two optimizers are the same.
    ends = "sweeps.adam.problem.hidden=[[16, 16], [256, 256]]", "sweeps.adam_by_width.problem.hidden=[[256, 256]]"
    found = dict(run("learning_rate_transfer", "figures=false", "learning_rate=[0.0046, 0.046, 0.22]", *ends).findings)
    assert found["The best step size of adam"] == "0.046 for [16, 16], 0.0046 for [256, 256]."
    assert found["The best step size of adam_by_width"] == "0.046 for [256, 256]."
