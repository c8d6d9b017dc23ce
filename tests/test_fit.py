import re

import chex
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression, Ridge

import jaxgd
from jaxgd.analysis import follow

# The file, fit's options, statsmodels' formula over the columns c1, c2, …, and the published coefficients.
PUBLISHED = [
    ("ex1data1.txt", {}, "c2 ~ c1", "-3.8957808783 1.1930336442"),
    ("ex1data2.txt", {}, "c3 ~ c1 + c2", "89597.9095428 139.21067402 -8738.01911233"),
    ("ex2data1.txt", {}, "c3 ~ c1 + c2", "-25.1613335666 0.2062317133 0.2014716004"),
    ("Advertising.csv", {}, "c5 ~ c2 + c3 + c4", "2.9388893695 0.0457646455 0.1885300169 -0.001037493"),
    ("Auto.csv", {"target": "mpg", "features": "horsepower"}, "c1 ~ c4", "39.9358610212 -0.1578447334"),
    ("Auto.csv", {"formula": "mpg ~ horsepower + I(horsepower^2)"}, "c1 ~ c4 + I(c4**2)", "56.9001 -0.4662 0.0012"),
    (
        "Default.csv",
        {"target": "default"},
        "I(1 * (c1 == 'Yes')) ~ c2 + c3 + c4",
        "-10.8690452127 -0.6467758082 0.0057365053 0.0000030335",
    ),
    (
        "winequality-red.csv",
        {},
        "c12 ~ " + " + ".join(f"c{n}" for n in range(1, 12)),
        "21.965208 0.024991 -1.083590 -0.182564 0.016331 -1.874225 0.004361 -0.003265 -17.881164 -0.413653 "
        "0.916334 0.276198",
    ),
    ("pokemon.csv", {"target": "cp_new", "features": "cp"}, "cp_new ~ cp", "-119.3455085654 2.4135050813"),
    ("penguins.csv", {"formula": "body_mass_g ~ flipper_length_mm"}, "c6 ~ c5", "-5780.831358077 49.6855664061"),
    (
        "housing.data",
        {},
        "c14 ~ " + " + ".join(f"c{n}" for n in range(1, 14)),
        "36.459488385 -0.108011358 0.0464204584",
    ),
    (
        "binary.csv",
        {"target": "admit", "categories": "rank"},
        "c1 ~ c2 + c3 + I(1 * (c4 == 2)) + I(1 * (c4 == 3)) + I(1 * (c4 == 4))",
        "-3.9899790733 0.0022644258 0.8040375493 -0.6754429280 -1.3402039165 -1.5514636769",
    ),
]
FORMS = {
    "semicolons and decimal commas": lambda frame, file: frame.to_csv(file, index=False, sep=";", decimal=","),
    "UTF-16 tabs": lambda frame, file: frame.to_csv(file, index=False, sep="\t", encoding="utf-16"),
    "row numbers, a mark and CR": lambda frame, file: frame.to_csv(file, encoding="utf-8-sig", lineterminator="\r"),
    "a Chinese title": lambda frame, file: file.write_text(
        "这是用于回归分析的数据表格，请勿修改\n\n" + frame.to_csv(index=False, na_rep="?"), "gb18030"
    ),
    "aligned": lambda frame, file: file.write_text(frame.to_string(index=False, na_rep="NA", float_format=str)),
    "xlsx": lambda frame, file: frame.to_excel(file, index=False, startrow=2),
}


def flat(params):
    return np.append(params["b"], params["w"])


def close(actual, expected, rtol=1e-8):
    chex.assert_trees_all_close(np.asarray(actual, float), np.asarray(expected, float), rtol=rtol, atol=0)


def as_frame(file):
    header = 0 if file.suffix == ".csv" else None
    mark = {"winequality-red.csv": ";", "housing.data": r"\s+"}.get(file.name, ",")
    return pd.read_csv(file, sep=mark, header=header, na_values="?")


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 2)) * [1, 1000] + [5, 1e4]
    return x, x @ [1, 0.002] - 25 + random.logistic(size=200)


@pytest.mark.parametrize(("name", "options", "formula", "published"), PUBLISHED, ids=[case[0] for case in PUBLISHED])
def test_public_tables_give_published_values_and_statsmodels(reference_data, name, options, formula, published):
    fit = jaxgd.fit(file := reference_data / "tables" / name, **options)
    assert fit.status == "converged"
    for found, text in zip(flat(fit.params), published.split(), strict=False):
        assert abs(found - float(text)) <= max(0.5 * 10.0 ** -len(text.partition(".")[2]), 1e-8 * abs(found))
    frame = as_frame(file)
    frame = frame.assign(**{f"c{n}": frame[column] for n, column in enumerate(frame, 1)})
    if fit.design.classes:
        theirs = smf.logit(formula, frame).fit(tol=1e-12, disp=False)
        close(fit.scores["accuracy"], np.trace(theirs.pred_table()) / theirs.nobs)
    else:
        theirs = smf.ols(formula, frame).fit()
        close(fit.scores["r_squared"], theirs.rsquared)
    assert len(fit.design.y) == theirs.nobs
    close([flat(fit.params), flat(fit.optimum.params)], [theirs.params, theirs.params])
    close(flat(fit.standard_errors), theirs.bse, 1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("name", "target"), [("ex2data1.txt", "v2"), ("penguins.csv", "v5")])
def test_a_table_saved_again_gives_the_same_coefficients(reference_data, tmp_path, name, target, form):
    frame = as_frame(original := reference_data / "tables" / name)
    frame.columns = [f"v{n}" for n in range(frame.shape[1])]
    FORMS[form](frame, file := tmp_path / ("table.xlsx" if form == "xlsx" else "table.txt"))
    expected = jaxgd.fit(original, target=int(target[1:]) + 1)
    close(flat(jaxgd.fit(file, target=target).params), flat(expected.params))


def test_separable_classes_are_explained_and_the_advice_mends_them(reference_data):
    fit = jaxgd.fit(file := reference_data / "tables/iris.data")
    assert (fit.design.model, fit.status, fit.optimum, fit.standard_errors) == ("softmax", "slow", None, None)
    assert "separable" in str(fit.explanation)
    mended = jaxgd.fit(file, l2=fit.explanation.advice[0].settings["problem.l2"])
    assert mended.status == "converged"
    assert mended.scores["accuracy"] > 0.97


@pytest.mark.parametrize(
    ("name", "degree"), [("Norris", 1), ("Pontius", 2), ("NoInt1", 1), ("Filip", 10), ("Longley", 1), ("Wampler1", 5)]
)
def test_certified_digits(reference_data, name, degree):
    lines = (reference_data / f"nist/{name}.dat").read_text().splitlines()
    certified = np.array([line.split()[1:] for line in lines[:60] if re.match(r"\s*B\d+\s", line)], float)
    y, x = np.split(np.loadtxt(lines[60:]), [1], axis=1)
    x, has_intercept = x ** np.arange(1, degree + 1), name != "NoInt1"
    fit = jaxgd.fit(x, y[:, 0], formula=None if has_intercept else "y ~ x1 - 1")
    descent, exact, errors = np.array([row[1:] for row in fit.table()[1]]).T

    def digits(values):
        return -np.log10(np.abs(values / certified[:, 0] - 1).max() + 1e-15)

    assert digits(exact) >= digits(sm.OLS(y, sm.add_constant(x) if has_intercept else x).fit(method="qr").params) - 1
    assert fit.status == "converged"
    close(descent, exact, fit.run.options.tolerance)
    assert digits(descent) >= 7
    chex.assert_trees_all_close(errors, certified[:, 1], rtol=1e-6, atol=1e-8 * (name == "Wampler1"))


def test_softmax_equals_statsmodels(rows):
    x, score = rows
    labels = np.array(["a", "b", "c"])[np.digitize(score, [-1, 1])]
    fit, theirs = jaxgd.fit(x, labels), sm.MNLogit(labels, sm.add_constant(x)).fit(tol=1e-12, disp=False)
    close(flat(fit.params), np.ravel(theirs.params))
    close(flat(fit.standard_errors), np.ravel(theirs.bse), 1e-6)
    predicted = fit.predict(x)
    close(np.transpose(list(predicted.probabilities.values())), theirs.predict())
    assert np.mean(predicted.values == labels) == fit.scores["accuracy"]


def test_a_column_that_gives_the_target_away_is_named():
    a, b = np.random.default_rng(0).normal(size=(2, 60))
    cases = [
        ({"tax": 0.2 * b, "y": b}, "'tax' alone gives 'y'"),
        ({"score": b, "y": b > 0}, "'score' alone separates the rows"),
        ({"flag": b > 1, "y": b > 0}, "'flag[True]' alone separates some rows"),
        ({"size": b, "y": np.where(b > 0.5, "big", np.resize(["red", "blue"], 60))}, "whether 'y' is 'big'"),
    ]
    for columns, said in cases:
        assert said in jaxgd.fit({"a": a, **columns}, steps=5000).warnings[0]
    assert jaxgd.fit({"a": a, "b": b, "y": a + b}).warnings == []


def test_a_categorical_beside_an_array_and_rows_to_test_on():
    x, labels = np.random.default_rng(0).normal(size=(40, 2)), pd.Categorical([3, 1, 2, 1] * 10, [3, 2, 1])
    fit = jaxgd.fit(x, labels, test=(x, labels))
    assert (fit.design.classes, fit.test_scores["accuracy"]) == (["3", "2", "1"], fit.scores["accuracy"])


def test_a_penalty_is_in_the_users_units(rows):
    fit, theirs = jaxgd.fit(*rows, l2=0.5), Ridge(0.5 * len(rows[1])).fit(*rows)
    close(flat(fit.params), np.append(theirs.intercept_, theirs.coef_))
    assert fit.standard_errors is None


@pytest.mark.parametrize("optimizer", ["gd", "adam", "adagrad"])
def test_an_optimizer_takes_the_steps_that_it_would_on_standardised_columns(rows, optimizer):
    x, y = rows
    fit = jaxgd.fit(x, y, optimizer=optimizer, learning_rate=0.05, steps=12)
    plain = jaxgd.least_squares((x - x.mean(0)) / x.std(0), y)
    theirs = jaxgd.descend(plain, optimizer, {"learning_rate": 0.05}, steps=12)
    close(fit.run.losses, theirs.losses)
    close(fit.params["w"] * x.std(0), theirs.params["w"])
    assert fit.status != "converged"


def test_without_standardising_descent_crawls_and_says_why(rows):
    fit = jaxgd.fit(*rows, standardise=False)
    assert fit.status == "slow"
    assert follow(fit.run, next(x for x in fit.explanation.advice if x.action == "standardise")).status == "converged"


def test_the_stated_limit_of_the_step_size_holds(rows):
    wild = jaxgd.fit(*rows, learning_rate=5.0)
    limit = float(re.search(r"below (\d\.\d+)", str(wild.explanation))[1])
    statuses = [jaxgd.fit(*rows, learning_rate=share * limit).status for share in (0.98, 1.02)]
    assert statuses == ["converged", "diverged"]
    with pytest.raises(jaxgd.InputError, match="diverged"):
        wild.predict(rows[0])


@pytest.mark.parametrize("classes", [2, 3])
def test_scikit_learns_alpha_converts_as_documented(classes):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(50, 2)), random.integers(classes, size=50)
    theirs = LogisticRegression(alpha=3, tol=1e-12, solver="newton-cholesky").fit(x, y)
    fit = jaxgd.fit(x, y, model="logistic" if classes == 2 else "softmax", l2=3 / (2 * 50))
    close(np.transpose(list(fit.predict(x).probabilities.values())), theirs.predict_proba(x), 1e-6)


def test_collinear_columns_get_the_answer_of_least_norm_and_no_standard_error(rows):
    x, y = np.column_stack([rows[0], 2 * rows[0][:, 0], 0 * rows[1]]), rows[1]
    fit = jaxgd.fit(x, y, features=[1, 2, 3, 4])
    close(flat(fit.params)[:-1], np.linalg.pinv(sm.add_constant(x[:, :3]), 1e-12) @ y, 1e-7)
    assert np.isnan(flat(fit.standard_errors)).tolist() == [False, True, False, True, True]
    assert "collinear" in str(fit.explanation)


@pytest.mark.parametrize("has_rare_feature", [False, True])
def test_a_long_table_starts_warm_where_a_sample_allows(has_rare_feature):
    random = np.random.default_rng(1)
    x = random.normal(size=(45_000, 2))
    y = 1 * (x @ [1, -1] > random.logistic(size=len(x)))
    if has_rare_feature:  # the sample sees it in one class only
        x[:, 1], y[:4] = np.arange(len(x)) < 4, [1, 0, 1, 0]
    fit = jaxgd.fit(x, y)
    assert (fit.status, "started from" in str(fit.tuning)) == ("converged", not has_rare_feature)
    close(flat(fit.params), sm.Logit(y, sm.add_constant(x)).fit(tol=1e-12, disp=False).params)


@pytest.mark.parametrize("seed", range(4))
def test_the_answer_holds_in_any_units(rows, seed):
    random = np.random.default_rng(seed)
    scales, (x, y) = 10.0 ** random.integers(-8, 9, 3), rows
    fit = jaxgd.fit((x + 1e4 * random.normal(size=2)) * scales[:2], (y + 1e4 * random.normal()) * scales[2])
    assert fit.status == "converged"
    close(fit.params["w"] * scales[:2] / scales[2], sm.OLS(y, sm.add_constant(x)).fit().params[1:], 1e-7)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1, 2, 3], [1, 2]), {}, "a row for each value of y"),
        (("table.csv", "price"), {}, "set target"),
        (([1, 2, 3], [1, 2, 4]), {"learning_rate": -1}, "must be positive"),
        (([1e-200, 0, 3e-200], [1, 2, 4]), {}, "other units"),
        (([0, 0, 0], [1, 2, 4]), {"formula": "y ~ x1 - 1"}, "every feature is 0"),
        (([1, 2, 3], [1, 2, 4]), {"l2": -1}, "not negative"),
        (([1, 2, 3], [1, 2, 4]), {"optimizer": "adamm"}, "did you mean 'adam"),
        ((np.eye(3, 3001) + np.arange(3)[:, None], [1, 2, 4]), {}, "the limit is 3,000"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(jaxgd.InputError, match=message):
        jaxgd.fit(*arguments, **options)
