"""Redraws the pictures in docs/images: python docs/draw_images.py"""

import tempfile
from pathlib import Path

import jaxgd
from jaxgd import experiment, figures

FOLDER = Path(__file__).with_name("images")


def save(name, scene):
    (FOLDER / name).write_bytes(figures.render(scene, dpi=90))


def results_of(name):
    with tempfile.TemporaryDirectory() as folder:
        return experiment.prepare(experiment.load(name, ["figures=false"]), folder)()


FOLDER.mkdir(exist_ok=True)
runs = results_of("linear_regression").runs
arriving = {name: run for name, run in runs.items() if run.status != "diverged"}
save("paths.png", figures.scene("contour", arriving, title="Plain descent crawls, and Adagrad arrives"))

ones = results_of("logistic_regression").runs["ones"]
save("boundary.png", figures.scene("fit", ones, title="Logistic regression"))

settings = {"learning_rate": {"linear": [0.001, 0.17], "num": 200}, "momentum": {"linear": [0, 0.99], "num": 150}}
table = jaxgd.sweep(jaxgd.quadratic([1, 25]), "optax.sgd", settings, steps=300, tolerance=1e-3)
save("phase.png", figures.scene("phase", table, title="30,000 runs, with theory on top"))
