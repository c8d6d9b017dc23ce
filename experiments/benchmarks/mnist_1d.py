"""Test accuracy on MNIST-1D (Greydanus), which is published as 32% for softmax regression and 68% for this network.

pip install mnist1d    # which makes the data offline
python experiments/benchmarks/mnist_1d.py
"""

from dataclasses import replace
from functools import partial

from mnist1d.data import make_dataset

import jaxgd

MODELS = {
    "softmax regression": jaxgd.softmax,
    "100-100 ReLU network": partial(jaxgd.network, hidden=[100, 100], activation="relu", classify=True),
}

data = make_dataset()
for name, make in MODELS.items():
    held_out = make(data["x_test"], data["y_test"])
    metrics = {"accuracy": replace(held_out, loss=held_out.metrics["accuracy"])}
    settings = {"learning_rate": 0.01, "seed": [0, 1, 2]}
    table = jaxgd.sweep(make(data["x"], data["y"]), "adam", settings, steps=6000, batch_size=100, metrics=metrics)
    scores = table["accuracy"].values
    print(f"{name}: {scores.mean():.1%}, from {scores.min():.1%} to {scores.max():.1%} over {len(scores)} seeds")
