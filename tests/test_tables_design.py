"""Designs give the published coefficients, say what they chose, and can be repeated on new rows."""

import json

import chex
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from jaxgd.errors import InputError
from jaxgd.tables import apply_recipe, design, read

ADMISSIONS = [-3.9899790733, 0.0022644258, 0.8040375493, -0.6754429280, -1.3402039165, -1.5514636769]
WINE = [21.965208, 0.024991, -1.083590, -0.182564, 0.016331, -1.874225, 0.004361, -0.003265, -17.881164]
PUBLISHED = [  # file, options, the first coefficients, and the decimals to compare
    ("ex1data1.txt", {}, [-3.8957808783, 1.1930336442], 9),
    ("ex1data2.txt", {}, [89597.9095428, 139.21067402, -8738.01911233], 6),
    ("ex2data1.txt", {}, [-25.1613335666, 0.2062317133, 0.2014716004], 8),
    ("Advertising.csv", {}, [2.9388893695, 0.0457646455, 0.1885300169, -0.001037493], 9),
    ("Auto.csv", {"target": "mpg", "features": "horsepower"}, [39.9358610212, -0.1578447334], 9),
    ("Auto.csv", {"formula": "mpg ~ horsepower + I(horsepower^2)"}, [56.9001, -0.4662, 0.0012], 4),
    ("Default.csv", {"target": 1}, [-10.8690452127, -0.6467758082, 0.0057365053, 3.0335e-06], 8),
    ("winequality-red.csv", {}, [*WINE, -0.413653, 0.916334, 0.276198], 6),
    ("pokemon.csv", {"target": "cp_new", "features": ["cp"]}, [-119.3455085654, 2.4135050813], 9),
    ("penguins.csv", {"formula": "body_mass_g ~ flipper_length_mm"}, [-5780.831358077, 49.6855664061], 8),
    ("housing.data", {}, [36.459488385, -0.108011358, 0.0464204584], 8),
    ("binary.csv", {"formula": "admit ~ gre + gpa + C(rank)"}, ADMISSIONS, 8),
]


def coefficients(made):
    x = sm.add_constant(made.x)
    fit = sm.Logit(made.y, x).fit(disp=0) if made.model == "logistic" else sm.OLS(made.y, x).fit(method="qr")
    return fit.params


@pytest.mark.parametrize(("file", "options", "expected", "decimals"), PUBLISHED)
def test_published_coefficients(reference_data, file, options, expected, decimals):
    found = coefficients(design(read(reference_data / "tables" / file), **options))
    chex.assert_trees_all_close(found[: len(expected)], np.array(expected), rtol=0, atol=10.0**-decimals)


def test_published_categories(reference_data):
    made = design(read(reference_data / "tables/binary.csv", categories="rank"), target="admit")
    assert made.features == ["gre", "gpa", "rank[2]", "rank[3]", "rank[4]"]
    chex.assert_trees_all_close(coefficients(made), np.array(ADMISSIONS), rtol=0, atol=1e-8)
    iris = design(read(reference_data / "tables/iris.data"))
    assert (iris.model, np.bincount(iris.y).tolist()) == ("softmax", [50, 50, 50])


@pytest.mark.parametrize("file", ["testSet.txt", "testSet_harrington.txt"])
def test_lessons_match_numpy(reference_data, file):
    made = design(read(path := reference_data / "lessons" / file), missing="error")
    assert made.model == "logistic"
    chex.assert_trees_all_equal(np.column_stack([made.x, made.y]), np.loadtxt(path))


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {"a b": rng.uniform(1, 9, 30), "a-b": rng.normal(size=30), "g": list("uvw") * 10}
    return pd.DataFrame(columns | {"C": [1, 2, 3, 4, 5] * 6, "y": rng.uniform(1, 2, 30)})


@pytest.mark.parametrize(
    "labels",
    [
        ["no", "YES", "No", "yes"],
        [False, True, False, True],
        ["-1", "+1", "-1", "1"],
        ["nein", "ja", "Nein", "Ja"],
        ["-", "+", "-", "+"],
    ],
)
def test_the_positive_class(labels):
    made = design(read({"x": [1, 2, 3, 4], "y": labels}))
    assert (made.model, made.y.tolist()) == ("logistic", [0, 1, 0, 1])


def test_a_model_can_be_given(frame):
    made = design(read(frame), target="C", model="softmax")
    assert (made.classes, made.y[:5].tolist()) == (list("12345"), [0, 1, 2, 3, 4])
    assert design(read({"x": [1, 2, 3], "y": [5, 7, 5]}), model="least_squares").y.tolist() == [5, 7, 5]


def test_what_is_left_out_and_dropped_is_said():
    columns = {
        "id": range(8),
        "x": range(8),
        "who": list("abcdefgh"),
        "one": [1] * 8,
        "note": [""] * 7 + ["!"],
    }
    table = read(columns | {"y": [1, 2, None, 4, 5, 7, 8, 9]})
    made = design(table)
    assert (made.features, made.rows.tolist()) == (["x"], [1, 2, 4, 5, 6, 7, 8])
    for said in (
        "'id' (row n",
        "'who' (free text",
        "'one' (constant",
        "'note' (mostly",
        "Dropped 1 row of 8",
    ):
        assert said in " ".join(made.notes)
    with pytest.raises(InputError, match="row 3, column 'y': the value is missing"):
        design(table, missing="error")


def test_categories_keep_their_letter_case_on_request():
    columns = {"gene": ["AA", "Aa", "aa", "bb"] * 2, "y": range(8)}
    assert design(read(columns)).features == ["gene[bb]"]
    assert design(read(columns, categories="gene")).features == ["gene[Aa]", "gene[aa]", "gene[bb]"]


@pytest.mark.parametrize(
    ("towns", "name"),
    [(["köln", "KÖLN", "KÖLN"], "KÖLN"), (["köln", "KÖLN", "Köln"], "Köln"), (["Bad  Ems", "Bad Ems"], "Bad Ems")],
)
def test_a_label_has_its_commonest_or_else_its_tidiest_spelling(towns, name):
    towns = [*towns, "Aachen"] * 2
    assert design(read({"town": towns, "y": range(len(towns))})).features == [f"town[{name}]"]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y %I:%M %p", "%Y-%m-%dT%H:%M:%SZ", "%d %b %Y", "%B %d, %Y", "%H:%M"]
)
def test_dates_are_called_dates(form):
    days = pd.date_range("2024-01-25", periods=12, freq="25h").strftime(form)
    table = read({"day": days, "who": [f"case {n}" for n in range(12)], "x": range(12), "y": range(12)})
    assert "'day' (dates or times); to use them" in (notes := " ".join(design(table).notes))
    assert "'who' (free text)" in notes


def test_many_labels_are_used_on_request():
    columns = {"shop": [f"s{n % 150}" for n in range(600)], "x": range(600), "y": range(600)}
    assert "'shop' (over 100 labels); to use such a column, list it in" in design(read(columns)).notes[1]
    for made in design(read(columns), features="shop,x"), design(read(columns, categories="shop")):
        chex.assert_shape(made.x, (600, 150))


def test_formula_terms(frame):
    made = design(read(frame), formula="log(y) ~ I(`a b`^2) + C(C) - 1")
    assert (made.target, made.intercept, made.features[:2]) == ("log(y)", False, ["I(a b ** 2)", "C(C)[1]"])
    expected = np.column_stack([frame["a b"] ** 2, pd.get_dummies(frame["C"]), np.log(frame["y"])])
    chex.assert_trees_all_close(np.column_stack([made.x, made.y]), expected.astype(float), rtol=1e-14)


@pytest.mark.parametrize(
    "formula",
    [
        None,
        "y ~ .",
        "y ~ poly(`a b`, 3) + poly(`a-b`, 2) + g * scale(`a b`)",
        "y ~ bs(`a b`, df=4) + cr(`a-b`, df=3, constraints='center') + C(C, contr.sum) + I(g == 'u')",
        "y ~ 0 + g + C(C, contr.treatment(base=3))",
    ],
)
def test_a_recipe_repeats_the_features_on_new_rows(frame, formula):
    made = design(read(frame), formula=formula)
    recipe = json.loads(json.dumps(made.recipe, allow_nan=False))
    new = frame.iloc[[4, 7], ::-1].drop(columns="y").assign(g="V")
    chex.assert_trees_all_close(apply_recipe(recipe, read(new)).x, made.x[[4, 7]], rtol=0, atol=1e-12)


def test_a_recipe_lines_up_columns_without_names():
    rows = np.random.default_rng(0).normal(size=(5, 3))
    recipe = design(read(rows), target=1).recipe
    for new in (rows, rows[:, 1:]):
        chex.assert_trees_all_equal(apply_recipe(recipe, read(new)).x, rows[:, 1:])


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        (None, {"g": "z"}, "row 1, column 'g': the fit never saw the category 'z'"),
        (None, {"C": "many"}, "'many' is not a number"),
        ("y ~ C(C)", {"C": 9}, "never saw the category 9"),
        ("y ~ I(C - np.mean(C))", {}, "depend on other rows"),
    ],
)
def test_a_recipe_refuses_what_it_cannot_repeat(frame, formula, change, message):
    recipe = design(read(frame), formula=formula).recipe
    with pytest.raises(InputError, match=message):
        apply_recipe(recipe, read(frame.assign(**change)))


def test_names_are_never_run(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    names = [touch, f"` + {touch} + `", f"{{{touch}}}", "_c0_", "Intercept"]
    table = read({name: np.arange(6.0) ** i for i, name in enumerate([*names, "y"], 1)})
    for formula in (None, "y ~ ."):
        assert design(table, formula=formula).features == names
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "yy"}, "did you mean 'y'"),
        ({"features": "g,y"}, "cannot also be a feature"),
        ({"model": "logistic"}, "needs two values"),
        ({"model": "least_squares", "target": "g"}, "needs numbers"),
        ({"missing": "keep"}, "missing"),
        ({"formula": "y ~ gg"}, "did you mean 'g'"),
        ({"formula": "y ~ a b + g"}, "needs backticks: `a b`"),
        ({"formula": "y ~ C + C^2"}, r"write I\(C\^2\)"),
        ({"formula": "y ~ g +"}, "cannot use the formula"),
        ({"formula": "y ~ log(g)"}, "cannot use the formula"),
        ({"formula": "y ~ log(C - 1)"}, "row 1: log.C - 1. is not finite"),
        ({"formula": "y ~ poly(C, 99999)"}, "limits"),
        ({"formula": "y ~ 1"}, "no features"),
        ({"formula": "y ~ g", "features": "g"}, "already names"),
    ],
)
def test_bad_choices_are_named(frame, options, message):
    with pytest.raises(InputError, match=message):
        design(read(frame), **options)


def test_too_many_categories_are_refused():
    columns = {"x": np.arange(20_000), "y": np.arange(20_000) ** 2}
    with pytest.raises(InputError, match="limit is 1,000"):
        design(read(columns, categories="x"))
    with pytest.raises(InputError, match="limits"):
        design(read(columns), formula="y ~ C(x)")
