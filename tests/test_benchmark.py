import pickle
import re
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import chex
import jax
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr
from commands import as_json, empty_folder  # noqa: F401
from commands import jaxgd as command
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from test_counting import BOWL, extragradient, halving, halving_in_numpy

import jaxgd
from jaxgd import figures
from jaxgd.comparison import latex
from jaxgd.comparison.budget import within_budget
from jaxgd.execution import execute

# Moré, Garbow and Hillstrom's, to the six digits that they print. The others are 0.
MINIMA = {
    "jennrich_sampson": 124.362,
    "bard": 8.21487e-3,
    "gaussian": 1.12793e-8,
    "meyer": 87.9458,
    "kowalik_osborne": 3.07505e-4,
    "brown_dennis": 85822.2,
    "osborne_1": 5.46489e-5,
}
# Two problems of one shape, which share their compiled programs.
PROBLEMS = {"bowl": BOWL, "a_b & 5%": jaxgd.quadratic([0.001, 10])}
RATES = {"learning_rate": {"log": [1e-3, 0.064]}}
OPTIMIZERS = {"gd": RATES, r"$\eta$-extra": {"optimizer": extragradient, **RATES}}
TERMS = {"evaluations": 120, "budget": 4, "seeds": 2, "final_seeds": 3, "random_starts": 0.1}


@cache
def benchmark():
    return jaxgd.compare(PROBLEMS, OPTIMIZERS, **TERMS)


def drawn(figure, result, **options):
    return figure(result, ax=Figure().add_subplot(), **options)


def test_the_classic_problems_have_the_published_minima():
    problems = jaxgd.suite("classic")
    assert len(problems) == 18

    @jax.jit
    def measure(minima):
        def around(problem, x):  # the loss at the start and at the minimum, and a little way along each axis
            moves = 1e-5 * np.vstack([np.eye(len(x)), -np.eye(len(x))]) * (abs(x) + (x == 0))
            return jax.vmap(lambda x: problem.loss({"x": x}))(jax.numpy.vstack([problem.init["x"], x, x + moves]))

        return {name: around(problem, minima[name]) for name, problem in problems.items()}

    with jax.enable_x64():
        losses = jax.device_get(measure({name: problem.minima[0]["x"] for name, problem in problems.items()}))
    for name, (start, least, *nearby) in losses.items():
        chex.assert_trees_all_close(least, MINIMA.get(name, 0.0), rtol=5e-6, atol=1e-22)
        assert start > min(nearby) > least, name
    starts = [losses[name][0] for name in ("rosenbrock", "helical_valley", "powell_singular", "wood")]
    chex.assert_trees_all_close(starts, [24.2, 2500.0, 215.0, 19192.0], rtol=1e-12)


def test_the_learning_suite_holds_rows_out():
    from sklearn import datasets, linear_model

    problems, (x, y) = jaxgd.suite("learning"), datasets.load_diabetes(return_X_y=True)
    is_held, y = np.arange(len(y)) % 4 == 3, y / y.std()
    errors = linear_model.LinearRegression().fit(x[~is_held], y[~is_held]).predict(x[is_held]) - y[is_held]
    line, digits = problems["diabetes_least_squares"], problems["digits_softmax"]
    with jax.enable_x64():
        held_out = line.metrics["held_out"](line.optimum.params, None), digits.metrics["held_out"](digits.init, None)
    # With no weights every digit is taken for a 0.
    expected = np.mean(errors**2), np.mean(datasets.load_digits().target[3::4] != 0)
    chex.assert_trees_all_close(jax.device_get(held_out), expected, rtol=1e-6)


def test_a_budget_in_evaluations_is_scored_on_fresh_random_starts():
    frame = benchmark().to_dataframe().set_index(["problem", "optimizer"])
    assert frame["evaluations"].tolist() == [120] * 4
    assert frame["steps"].tolist() == [120, 60] * 2
    assert frame["tuning_evaluations"].tolist() == [4 * 2 * 120] * 4
    assert (frame["seconds_per_step"] > 0).all()
    starts = 1 + 0.1 * np.array([np.random.default_rng(seed).normal(size=2) for seed in (2, 3, 4)])
    for name, one in benchmark()["bowl"].results.items():
        step = one.settings["learning_rate"] * np.array([1, 25])
        shrunk = (1 - step) ** 120 if name == "gd" else (1 - step + step**2) ** 60
        chex.assert_trees_all_close(one.scores, (starts * shrunk) ** 2 @ [0.5, 12.5], rtol=1e-9)
    chex.assert_trees_all_close(one.replay().loss, one.median, rtol=1e-9)


def test_a_search_of_any_length_is_cut_at_the_budget():
    one = jaxgd.compare(BOWL, {"halving": {"optimizer": halving, "learning_rate": 0.7}}, evaluations=50, seeds=1).winner
    paid = [(loss, calls) for loss, calls in halving_in_numpy(0.7, 50) if calls <= 50]
    chex.assert_trees_all_close((one.median, one.evaluations), paid[-1], rtol=1e-9)
    assert (one.median_of("steps"), one.scored["reason"].item()) == (len(paid) - 1, "out_of_budget")


@pytest.mark.parametrize(("constant", "error", "status"), [(0, 0, "converged"), (1e9, 1e-2, "slow")])
def test_a_constant_in_the_loss_does_not_hide_that_a_run_converged_after_its_budget(constant, error, status):
    losses = constant + np.array([1.0, error**2, 0])
    ends = {"loss": losses[-1], "steps": 2, "evaluations": 5, "status": "converged", "reason": "at_minimum"}
    curves = {"loss_curve": ("step", losses), "evaluations_curve": ("step", [0, 2, 5])}
    table = xr.Dataset(ends | curves, {"step": [0, 1, 2]}, {"steps": 2}).expand_dims("point")
    assert within_budget(table, 2)["status"].item() == status


def test_an_infeasible_start_solves_nothing():
    problem = jaxgd.Problem(lambda w: w[0] ** 2 + 3 * w[1] ** 2, np.zeros(2), project=lambda w: w + (1 - w.sum()) / 2)
    result = jaxgd.compare(problem, {"warm": jaxgd.gd(0.125), "cold": jaxgd.gd(1e-6)}, steps=30, seeds=1)
    chex.assert_trees_all_close(result.lowest_loss, 0.75, rtol=1e-9)
    # The first step gives a loss of 1, and each later one quarters the gap: 0.25 / 4**5 is the first below 7.5e-4.
    assert {name: cost.item() for name, cost in result.costs().items()} == {"warm": 6, "cold": np.inf}


def test_a_short_curve_takes_nothing_from_the_budget():
    def contenders(rate):
        return {"halving": {"optimizer": halving, "learning_rate": rate}}

    for rate in (0.7, 0.09):
        one = jaxgd.compare(BOWL, contenders(rate), evaluations=700, seeds=1, curve=2, store="kept").winner
        assert 693 <= one.evaluations <= 700
        expected = halving_in_numpy(rate, int(one.median_of("steps")))[-1]
        chex.assert_trees_all_close((one.median, one.evaluations), expected, rtol=1e-9)
    rivals = {"extra": OPTIMIZERS[r"$\eta$-extra"]}
    assert jaxgd.compare(BOWL, rivals, **TERMS, curve=16).winner.tuning_evaluations == 4 * 2 * 120


def test_terms_that_mislead_are_noted():
    wild = {"gd": {"learning_rate": 1e30}}
    result = jaxgd.compare({"bowl": BOWL}, wild, steps=120, seeds=1, final_seeds=3)
    assert result.notes == ["Every seed gave the same run on bowl; set random_starts."]
    assert result.standings[0].wins == 0
    assert not any("seed gave" in note or "batches" in note for note in benchmark().notes)
    line, still = jaxgd.least_squares([0, 1, 2], [0, 1, 3]), {"optimizer": "gd", "learning_rate": 0.1}
    result = jaxgd.compare(line, {"all": still, "one": {**still, "batch_size": 1}}, evaluations=4, seeds=1)
    assert result.notes[-1].startswith("Evaluations of batches of unlike size")
    with pytest.raises(jaxgd.InputError, match="the same starts"):
        jaxgd.compare(BOWL, {"gd": {**RATES, "init.w": 0.0}}, steps=5, random_starts=0.1)


def test_costs_and_failures_follow_the_closed_form():
    result = jaxgd.compare(
        PROBLEMS, {"gd": {"learning_rate": 0.064}, "wild": {"optimizer": "gd", "learning_rate": 9}}, steps=120, seeds=1
    )
    steps = np.arange(121)[:, None]
    losses = [(1 - 0.064 * np.array(each)) ** (2 * steps) @ each for each in ([1, 25], [0.001, 10])]
    assert result.costs(tau=1e-3)["gd"].ravel().tolist() == [np.argmax(each <= 1e-3 * each[0]) for each in losses]
    assert result.costs(tau=1e-6)["gd"][1, 0] == np.inf
    strict = jaxgd.compare(PROBLEMS, {"gd": {"learning_rate": 0.064}}, steps=120, seeds=1, tau=1e-6)
    assert (strict.standings[0].solved, r"runs solved & 50\%" in strict.to_latex()) == (0.5, True)
    failures = result.failures(tau=1e-6)["a_b & 5%"]
    assert [(each.optimizer, each.status) for each in failures] == [("gd", "slow"), ("wild", "diverged")]
    assert [tuple(one) for one in result.standings] == [("gd", 1, 2, 1), ("wild", 2, 0, 0)]
    assert r"a\_b \& 5\% & {\boldmath$4.92\times10^{-4}$} & -- \\" in result.to_latex()


def test_a_run_that_was_thrown_uphill_is_not_said_to_be_on_its_way():
    def kicked(learning_rate):
        return optax.sgd(lambda step: learning_rate * jax.numpy.where(step == 0, 1000, 1))

    result = jaxgd.compare(BOWL, {"kicked": {"optimizer": kicked, "learning_rate": 1e-3}}, steps=40, seeds=1)
    (failure,) = result.failures()
    assert (failure.status, failure.cause) == ("slow", "the loss rose, and ended above its start")
    chex.assert_trees_all_close(failure.loss, 12.5 * (24 * 0.975**39) ** 2, rtol=1e-6)


def test_random_starts_keep_to_the_bounds_and_a_list_is_named_by_kind():
    problems = [jaxgd.quadratic([1, 25], bounds=(1, 2)), BOWL]
    result = jaxgd.compare(problems, {"gd": {"learning_rate": 0.01}}, steps=0, seeds=4, random_starts=0.1)
    starts = 1 + 0.1 * np.array([np.random.default_rng(seed).normal(size=2) for seed in range(4)])
    expected = {"quadratic 1": starts.clip(1, 2) ** 2 @ [0.5, 12.5], "quadratic 2": starts**2 @ [0.5, 12.5]}
    chex.assert_trees_all_close({name: each.winner.scores for name, each in result.items()}, expected, rtol=1e-12)


def test_the_profiles_of_dolan_and_more():
    costs = {"A": [1, 2, np.inf], "B": [2, 1, 3]}

    def shares(figure, *places):
        lines = drawn(figure, costs).lines
        return [[line.get_ydata()[np.searchsorted(line.get_xdata(), x, "right") - 1] for x in places] for line in lines]

    chex.assert_trees_all_close(
        shares(figures.performance_profile, 1, 1.9, 2), [[1 / 3, 1 / 3, 2 / 3], [2 / 3, 2 / 3, 1.0]]
    )
    chex.assert_trees_all_close(shares(figures.data_profile, 1, 2, 3), [[1 / 3, 2 / 3, 2 / 3], [1 / 3, 2 / 3, 1.0]])
    with pytest.raises(jaxgd.InputError, match="a positive cost for each problem"):
        figures.performance_profile.scene({"A": [1, 2], "B": [1]})


def test_the_figures_show_the_scores_and_keep_each_colour():
    result, one = benchmark(), benchmark()["bowl"]
    kinds = (figures.performance_profile, figures.data_profile, figures.convergence, figures.sensitivity)
    pictures = [drawn(kind, subject) for kind in (*kinds, figures.rank_by_budget) for subject in (result, one)]
    colours = {tuple(to_hex(line.get_color()) for line in ax.lines) for ax in pictures}
    ranked = drawn(figures.comparison, one).lines[::2]
    by_name = {each.name: to_hex(line.get_color()) for each, line in zip(one.standings, ranked, strict=True)}
    assert colours == {tuple(by_name[name] for name in OPTIMIZERS)}

    curve, trials = pictures[5].lines[1], pictures[7].lines[0]
    chex.assert_trees_all_close(curve.get_xydata()[-1], np.array([120, one.results[r"$\eta$-extra"].median]), rtol=1e-9)
    chex.assert_trees_all_close(trials.get_ydata(), np.median(one.results["gd"].trial_scores, axis=1), rtol=1e-9)
    assert [line.get_ydata()[-1] for line in pictures[9].lines] == [1, 2]


def test_tied_seeds_stand_apart_and_a_legend_can_drop_the_status():
    result = jaxgd.compare(BOWL, {"gd": {"learning_rate": 0.064}}, steps=120, seeds=3)
    dots = drawn(figures.comparison, result).lines[0]
    assert (len(set(dots.get_xdata())), len(set(dots.get_ydata()))) == (1, 3)
    assert [text.get_text() for text in drawn(figures.loss, result, status=False).get_legend().get_texts()] == ["gd"]


def test_mathematics_is_typeset_only_in_what_the_user_wrote():
    run = jaxgd.descend(jaxgd.least_squares([0, 1], [0, 1]), jaxgd.gd(0.1), steps=2)
    runs = {r"$\eta$ = 1": run, "$5 to $10": run, r"$\bad{$": run}
    scene = figures.fit.scene(runs, features=r"$\alpha$", title=r"$\alpha$ for $2", status=False)
    texts = ElementTree.fromstring(figures.render(scene, "svg")).iter("{http://www.w3.org/2000/svg}text")
    shown = {re.sub(r"\s", "", "".join(text.itertext())) for text in texts}
    assert {r"$\alpha$", "$5to$10", r"$\bad{$"} <= shown
    assert {"".join(sorted(text)) for text in ("η=1", "αfor$2")} <= {"".join(sorted(text)) for text in shown}
    assert latex.text(r"[\input{x}] $#~") == r"{[}\textbackslash{}input\{x\}] \$\#\textasciitilde{}"


def test_a_stored_comparison_carries_on(monkeypatch):
    def stop_halfway(share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxgd.compare(PROBLEMS, OPTIMIZERS, store="kept", progress=stop_halfway, **TERMS)
    curvatures, run_block = set(), execute.run_block
    monkeypatch.setattr(
        execute,
        "run_block",
        lambda plan, *rest: curvatures.add(plan.groups[0].problem.data[0][1]) or run_block(plan, *rest),
    )
    result = jaxgd.compare(PROBLEMS, OPTIMIZERS, store="kept", **TERMS)
    assert curvatures == {10}  # only the second problem was left
    chex.assert_trees_all_close(result.medians(), benchmark().medians(), rtol=1e-9)
    assert pickle.loads(pickle.dumps(result)).to_latex() == benchmark().to_latex()


@pytest.mark.parametrize(
    ("problems", "options", "words"),
    [
        (PROBLEMS, {}, "one of steps, epochs and evaluations"),
        (PROBLEMS, {"steps": 5, "evaluations": 5}, "not steps and evaluations"),
        (PROBLEMS, {"steps": 5, "random_starts": -1}, "relative spread"),
        (PROBLEMS, {"steps": 5, "final_seed": 3}, "did you mean 'final_seeds'"),
        (PROBLEMS, {"steps": 5, "highest": "no"}, "highest must be"),
        (PROBLEMS, {"steps": 5, "metrics": 3}, "cannot name a metric"),
        (PROBLEMS, {"steps": 5, "progress": True}, "progress must be a function"),
        ({}, {"steps": 5}, "problems by name"),
        ({"odd": 3}, {"steps": 5}, "odd: the problem must be"),
    ],
)
def test_an_unclear_benchmark_is_refused(problems, options, words):
    with pytest.raises(jaxgd.InputError, match=words):
        jaxgd.compare(problems, {"gd": RATES}, **options)


def test_the_command_tunes_a_built_optimizer_against_its_rivals():
    Path("mine.py").write_text("import optax\nhalf = optax.scale(-0.5)\n")
    settings = ["problems=['beale']", "steps=30", "budget=5", "seeds=1", "final_seeds=2", "explain=[]", "formats=svg"]
    settings += ["tau=2e-5"]
    settings += [f"optimizers.{name}=" for name in ("momentum", "adam", "lbfgs")] + ["figures.data_profile={}"]
    arguments = ["compare", "mine.py:half", "--suite", "classic", *(f"--set={each}" for each in settings)]
    found = as_json(*arguments)
    comparison = found["comparisons"]["classic"]
    ours, rival = (comparison["problems"]["beale"]["optimizers"][name] for name in ("half", "gd"))
    assert (ours["settings"].keys(), ours["evaluations"], len(rival["scores"])) == ({"step_scale"}, 30, 2)
    frame = pd.read_csv(comparison["tables"]["csv"])
    chex.assert_trees_all_close(frame["median"].tolist(), [rival["median"], ours["median"]], rtol=1e-12)
    assert "problem & gd & half" in Path(comparison["tables"]["tex"]).read_text()
    assert all(words in Path(found["report"]).read_text() for words in ("still on its way", "within 2e-05 of"))
    again = command(*arguments)
    assert ("classic: 100%" in again.stderr, "mean rank" in again.stdout) == (True, True)
    assert "did you mean 'classic'" in command("compare", "mine.py:half", "--suite", "clasic").stderr
    assert "already an optimizer called adam" in command("compare", "optax.adam").stderr


def test_a_config_names_problems_of_its_own():
    Path("rows.csv").write_text("x,y\n0,1\n1,3\n2,4\n")
    Path("two.toml").write_text(
        "steps = 9\nfigures = false\n[comparisons.both]\nevaluations = 30\nseeds = 1\nexplain = 'gd'\n"
        "optimizers.gd.learning_rate = 0.01\nproblems.'=bowl' = {kind = 'quadratic', eigenvalues = [1, 25]}\n"
        "problems.line = {kind = 'least_squares', data = 'rows.csv'}\n"
    )
    found = as_json("run", "two.toml")
    comparison = found["comparisons"]["both"]
    chex.assert_trees_all_close(
        comparison["problems"]["=bowl"]["optimizers"]["gd"]["median"], (0.99**60 + 25 * 0.75**60) / 2
    )
    assert (found["optimum"], found["notes"]) == (None, [])
    assert pd.read_csv(comparison["tables"]["csv"])["problem"].tolist() == ["'=bowl", "line"]
    assert "gd on line" in Path(found["report"]).read_text()
