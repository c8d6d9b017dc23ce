"""The statuses and the advice on generated runs of networks, as measured by their accuracy or R² alone.

python experiments/benchmarks/verdicts.py --seed 7
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets, linear_model, preprocessing

import jaxgd
from jaxgd.analysis import follow

DATA_SETS = ("iris", "wine", "breast_cancer", "digits", "diabetes")
HIDDEN = ([8], [16], [32], [16, 16])
ACTIVATIONS = ("relu", "tanh", "gelu", "sigmoid")
# Each with its fixed settings, and step sizes from far too cold to far too hot.
OPTIMIZERS = {"sgd": ({}, 1e-5, 1e2), "momentum": ({"momentum": 0.9}, 1e-6, 1e1), "adam": ({}, 1e-6, 1e1)}
RATES, MOST_ROWS = 12, 600
# A run's skill is 0 for the best constant and 1 for no error. These are shares of the best skill on its data.
AT_CHANCE, WELL_TRAINED = 0.05, 0.95
BAD = 0.9  # of the best skill in its family


class Family(NamedTuple):
    """One network on one data set, with one optimizer at many step sizes."""

    name: str
    problem: jaxgd.Problem
    optimizer: str
    settings: dict[str, Any]  # with an array of step sizes
    options: dict[str, Any]  # of `sweep` and `descend`
    linear_skill: float  # of scikit-learn's linear model, which a well-trained network about equals


def skill(problem: jaxgd.Problem, score: Any) -> Any:
    """From the accuracy of a classifier, or the mean squared error of a regression."""
    y = np.asarray(problem.data[1])
    if "accuracy" not in problem.metrics:
        return 1 - score / y.var()
    commonest = np.bincount(y.astype(int)).max() / len(y)
    return (score - commonest) / (1 - commonest)


def families(seed: int, count: int) -> Iterator[Family]:
    random = np.random.default_rng(seed)
    for number in range(count):
        data_set, optimizer = DATA_SETS[number % len(DATA_SETS)], list(OPTIMIZERS)[number % len(OPTIMIZERS)]
        x, y = getattr(datasets, f"load_{data_set}")(return_X_y=True)
        rows, classify = random.permutation(len(x))[:MOST_ROWS], data_set != "diabetes"
        x, y = preprocessing.scale(x[rows]), y[rows] if classify else preprocessing.scale(y[rows])
        hidden, activation = HIDDEN[random.integers(len(HIDDEN))], str(random.choice(ACTIVATIONS))
        problem = jaxgd.network(x, y, hidden=hidden, activation=activation, classify=classify)
        if classify:
            linear_score = linear_model.LogisticRegression(max_iter=1000).fit(x, y).score(x, y)
        else:
            linear_score = np.mean((linear_model.LinearRegression().fit(x, y).predict(x) - y) ** 2)

        fixed, coldest, hottest = OPTIMIZERS[optimizer]
        settings = fixed | {"learning_rate": np.geomspace(coldest, hottest, RATES) * 2 ** random.uniform(-1, 1)}
        batch_size = (None, 16, None, 64)[random.integers(4)]
        steps = int(random.choice([300, 600] if batch_size is None else [600, 2000]))
        options = {"steps": steps, "batch_size": batch_size, "seed": int(random.integers(1000))}
        name = f"{data_set}, {activation} {hidden}, {optimizer}, batch {batch_size or 'full'}, {steps} steps"
        yield Family(
            name, problem, optimizer.replace("momentum", "sgd"), settings, options, skill(problem, linear_score)
        )


def swept(family: Family) -> Any:
    """The family's table, with each run's `skill` and whether it is `at_chance` or `well_trained`."""
    problem = family.problem
    table = jaxgd.sweep(problem, family.optimizer, family.settings, metrics=list(problem.metrics), **family.options)
    table["skill"] = skill(problem, table.get("accuracy", table["loss"])).where(np.isfinite(table["loss"]), -np.inf)
    best = max(family.linear_skill, float(table["skill"].max()))
    table["at_chance"] = table["skill"] <= AT_CHANCE * best
    table["well_trained"] = table["skill"] >= WELL_TRAINED * best
    return table


def gaps_closed(table: Any) -> Iterator[tuple[float, str]]:
    """For each bad run, the share of the gap in skill to its family's best that its first advice closes."""
    best = float(table["skill"].max())
    for index in np.flatnonzero(table["skill"] < BAD * best):
        run = jaxgd.replay(table.isel(learning_rate=index))
        before, advice = max(float(table["skill"][index]), 0), jaxgd.explain(run).advice
        after = follow(run, advice[0]) if advice else run
        reached = skill(run.problem, after.metrics.get("accuracy", after.loss))
        yield (reached - before) / (best - before), advice[0].action if advice else "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--families", type=int, default=20, help=f"of {RATES} runs each")
    arguments = parser.parse_args()
    at_chance: Counter[str] = Counter()
    well_trained: Counter[str] = Counter()
    closed: list[float] = []
    for family in families(arguments.seed, arguments.families):
        table = swept(family)
        status = table["status"].values
        at_chance.update(status[table["at_chance"].values])
        well_trained.update(status[table["well_trained"].values])
        runs = zip(table["skill"].values, table["reason"].values, strict=True)
        print(f"{family.name}\n  " + ", ".join(f"{score:.2g} {reason}" for score, reason in runs), flush=True)
        gaps = list(gaps_closed(table))
        closed += [share for share, _ in gaps]
        print("  advice: " + ", ".join(f"{share:.2f} {action}" for share, action in gaps), flush=True)
    print(f"\n{arguments.families * RATES} runs")
    print(
        f"at chance, yet converged or settled: {at_chance['converged'] + at_chance['settled']} of {at_chance.total()}"
    )
    print(f"well trained and settled: {well_trained['settled']} of {well_trained.total()}")
    print(f"bad, and the first advice closes over half of the gap: {sum(x > 0.5 for x in closed)} of {len(closed)}")


if __name__ == "__main__":
    main()
