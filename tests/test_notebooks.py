from base64 import b64decode
from io import BytesIO
from pathlib import Path

import chex
import matplotlib
import nbformat
import numpy as np
import pandas
import pytest
from matplotlib import pyplot
from PIL import Image

import jaxgd
from jaxgd import InputError, figures
from jaxgd.experiment.config.loading import BUNDLED

NOTEBOOKS = Path(__file__).parent.parent / "docs/notebooks"


@pytest.fixture(autouse=True)
def no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def run_notebook(name):
    """The notebook's variables. Its own cells assert that NumPy, JAX and jaxgd agree."""
    notebook, names = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4), {}
    nbformat.validate(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            exec(compile(cell.source, cell.id, "exec"), names)
    return names


def test_lesson_1_reaches_the_lessons_numbers_three_ways():
    names = run_notebook("linear_regression")
    for way in (names["by_hand"], names["with_jax"][1], names["with_jaxgd"]):
        chex.assert_trees_all_close(way[-1], np.array([-149.22912849448707, 2.556789952179512]), rtol=1e-9)
    chex.assert_trees_all_close(names["ax"].lines[1].get_xydata()[:300], names["by_hand"][:300], rtol=1e-12)
    assert "<p>It has not converged" in jaxgd.explain(names["run"])._repr_html_()
    assert ">313418" in jaxgd.curvature(names["problem"])._repr_html_()


def test_lesson_2_uses_the_bundled_sample_and_finds_the_slip():
    names = run_notebook("logistic_regression")
    sample = np.loadtxt(BUNDLED / "two_classes.csv", delimiter=",", skiprows=1)
    chex.assert_trees_all_close(np.column_stack([names["x"], names["y"]]), sample, atol=1e-12)
    chex.assert_trees_all_close(names["with_jaxgd"][0], np.array([8.288, 0.560, 1.117]), atol=1e-3)
    assert "1/(1 + exp(z))" in names["check"]._repr_html_()


@pytest.fixture(scope="module")
def halving():
    return jaxgd.descend(jaxgd.Problem("x^2", 8), jaxgd.gd(0.25), steps=2)


def test_a_race_in_one_dimension_plays_in_a_notebook(halving):
    scene = figures.scene("race", halving, window=[-9, 9])
    assert scene.content["paths"][0]["places"].tolist() == [[8, 64], [4, 16], [2, 4]]
    gif = b64decode(figures.draw(scene)._repr_html_().partition("base64,")[2].removesuffix('">'))
    assert Image.open(BytesIO(gif)).n_frames == 3
    assert not pyplot.get_fignums()


def test_a_history_gets_its_losses_from_its_problem_or_the_run_beside_it(halving):
    for history in (np.array([3.0, -1.0]), [[3], [-1]], [{"x": 3}, {"x": -1}]):
        assert figures.scene("loss", [halving, history]).content["lines"][1]["values"].tolist() == [9, 1]
    assert figures.scene("loss", figures.History([3, -1], "x^2")).content["lines"][0]["values"].tolist() == [9, 1]
    assert "diverged" in figures.scene("profile", [[1, np.inf], halving]).content["paths"][0]["label"]
    with pytest.raises(InputError, match="of 1 numbers: x"):
        figures.scene("loss", [halving, np.ones((4, 2))])
    with pytest.raises(InputError, match="runs alone"):
        figures.scene("step_sizes", [halving, [1.0]])


def test_a_fit_shows_its_coefficients_and_its_names_stay_text():
    shown = jaxgd.fit(pandas.DataFrame({"<i>": [0, 1, 2, 3], "y": [1, 3, 5, 7.5]}))._repr_html_()
    assert "R² is 0.99" in shown and ">&lt;i&gt;</td>" in shown and ">2.15<" in shown
