"""The predicted border and noise floor of minibatches, against real runs on random problems.

python experiments/benchmarks/minibatch_theory.py --seed 11
"""

import argparse
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxgd

# Rows, features and batch size. A few shapes serve all the problems, since each needs its own compilations.
SHAPES = ((60, 2, 8), (240, 6, 1), (200, 4, 32), (500, 12, 4), (1000, 20, 16))
SHARES = (1 / 20, 1 / 4)  # of the mean-square limit, at which the floor is measured
BORDER_STEPS, FLOOR_STEPS = 20_000, 200_000
OFFSET = 1e-8


class Case(NamedTuple):
    problem: jaxgd.Problem
    momentum: float
    batch_size: int


def generate(seed: int, index: int) -> Case:
    """Correlated columns of unequal spread and off centre, which in every third problem have heavy tails."""
    random = np.random.default_rng([seed, index])
    rows, features, batch_size = SHAPES[index // 4 % len(SHAPES)]
    x = random.standard_t(5 if index % 3 == 0 else 100, (rows, features))
    x = x @ (np.eye(features) + random.normal(size=(features, features)) / (2 * features**0.5))
    x = (x + random.normal(0, 0.3, features)) * 2 ** random.uniform(-1, 1, features)
    signal = x @ random.normal(size=features)
    signal *= random.uniform(0.5, 2) / signal.std()
    if index % 2:
        problem = jaxgd.logistic(x, signal + random.logistic(size=rows) > 0, "mean")
    else:
        problem = jaxgd.least_squares(x, signal + random.normal(size=rows), "half_mean")
    return Case(problem, random.uniform(0.5, 0.9) if index // 2 % 2 else 0.0, batch_size)


def cross_entropy(params: Any, data: Any) -> jax.Array:
    x, probabilities = data
    return jnp.mean(optax.sigmoid_binary_cross_entropy(params["b"] + x @ params["w"], probabilities))


def measured_border(case: Case, rates: np.ndarray, options: dict[str, Any]) -> float:
    """The least of the step sizes at which a run leaves the optimum for good, as the median of three seeds.

    A logistic loss has a bounded gradient, so its runs never blow up. Its labels are therefore replaced by the fitted
    probabilities. That keeps each row's Hessian and removes the noise, so that a stable run stays at the optimum.
    """
    problem, best, far = case.problem, case.problem.optimum.params, 1e12
    start = jax.tree.map(lambda leaf: leaf + OFFSET, best)
    if problem.kind == "logistic":
        x = problem.data[0]
        problem, far = jaxgd.Problem(cross_entropy, best, (x, 1 / (1 + np.exp(-best["b"] - x @ best["w"])))), 1e-4
    axes = {"learning_rate": rates, "seed": [1, 2, 3], "momentum": case.momentum}
    table = jaxgd.sweep(problem, optax.sgd, axes, steps=BORDER_STEPS, init=start, **options)
    has_left = ~(np.abs(table["params.w"].values - best["w"]).max(axis=-1) < far)
    return float(np.median(rates[has_left.argmax(axis=0)]) / np.sqrt(rates[1] / rates[0]))


def measure(case: Case, sampling: str) -> list[float]:
    """Predicted over measured: the border, and then the floor at each share of the limit."""
    options, optimum = {"batch_size": case.batch_size, "sampling": sampling}, case.problem.optimum

    def run(rate: float, steps: int) -> jaxgd.Run:
        settings = {"learning_rate": rate, "momentum": case.momentum}
        # Every 11th step falls on all parts of an epoch.
        return jaxgd.descend(
            case.problem, optax.sgd, settings, steps=steps, init=optimum.params, every=11, seed=1, **options
        )

    found = jaxgd.predict(run(1e-3, 11))
    rates = 2 ** (round(np.log2(found.divergence_limit)) + np.linspace(-1.5, 1.5, 96))  # 2.2% apart
    ratios = [found.divergence_limit / measured_border(case, rates, options)]
    for share in SHARES:
        long = run(share * found.limit, FLOOR_STEPS)
        ratios.append(jaxgd.predict(long).noise_floor / (long.losses[len(long.losses) // 10 :].mean() - optimum.loss))
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--problems", type=int, default=30)
    arguments = parser.parse_args()
    cases = [generate(arguments.seed, index) for index in range(arguments.problems)]
    kinds = np.array([case.problem.kind for case in cases])
    print("sampling, problems: predicted over measured, least to greatest (and how many are within the bound)")
    for sampling in ("reshuffle", "independent"):
        ratios = np.array([measure(case, sampling) for case in cases])
        for kind in np.unique(kinds):
            columns = zip(
                ("border", "floor at 1/20", "at 1/4"), ratios[kinds == kind].T, (0.1, 0.25, 0.25), strict=True
            )
            parts = [
                f"{name} {x.min():.2f} to {x.max():.2f} ({np.sum(abs(x - 1) <= most)})" for name, x, most in columns
            ]
            print(f"{sampling}, {np.sum(kinds == kind)} {kind}: {'; '.join(parts)}", flush=True)


if __name__ == "__main__":
    main()
