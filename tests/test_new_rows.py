"""New rows are read as the fit's were, or the message says why they cannot be."""

import json
from pathlib import Path

import chex
import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import empty_folder  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import PolynomialFeatures

from jaxgd.errors import InputError
from jaxgd.tables import read_design
from jaxgd.tables.formulas import code_in
from jaxgd.tables.model import Model


def file(text, name="new.csv"):
    Path(name).write_text(text, "utf-8")
    return name


def solved(source, **options):
    """The design, and its model by NumPy's least squares, after the recipe has been through JSON."""
    made = read_design(file(source, "fit.csv") if isinstance(source, str) else source, **options)
    best = np.linalg.lstsq(np.column_stack([np.ones(len(made.y)), made.x]), made.y)[0]
    return made, Model("least_squares", {"b": best[0], "w": best[1:]}, [], json.loads(json.dumps(made.recipe)))


def close(found, expected):
    chex.assert_trees_all_close(np.asarray(found, float), np.asarray(expected, float), rtol=1e-9, atol=1e-9)


BARE = "1,3\n2,5\n3,7\n4,9"  # each of these is y = 2x + 1
GERMAN = "km;y\n100.000;200.001\n150.000;300.001\n20.000;40.001"
PERCENT = "rate,y\n12%,25\n15%,31\n20%,41"
NUMBERED = "".join(f"{n},{n * n / 2},{n * n + 1}\n" for n in range(1, 11))
ASCENDING = "x,y\n" + "".join(f"{x},{2 * x + 1}\n" for x in range(1, 11))


@pytest.mark.parametrize(
    ("fitted", "options", "new", "expected"),
    [
        (BARE, {}, "id,x\n1,10\n2,20", [21, 41]),
        (BARE, {}, ",x\n0,10\n1,20", [21, 41]),
        (BARE, {}, ",0\n0,10\n1,20", [21, 41]),
        (BARE, {}, BARE, [3, 5, 7, 9]),
        (NUMBERED, {}, "11,10\n12,20", [21, 41]),
        (BARE, {}, "column1\n10\n20", [21, 41]),
        (GERMAN, {"decimal": ","}, "km\n100.000\n150.000", [200_001, 300_001]),
        (GERMAN, {"decimal": ","}, "km;note\n100.000;a\n150.000;b", [200_001, 300_001]),
        (GERMAN, {"decimal": ","}, "1,5\n2,5", [4, 6]),
        (GERMAN, {"decimal": ","}, "km\n1.5\n1.250", [4, 3.5]),
        (ASCENDING, {}, "x\n1,5\n2,5", [4, 6]),
        (ASCENDING + "-999.0,5", {"na": "-999"}, "x,n\n-999,1\n2,2", [np.nan, 5]),
        (ASCENDING + "gone,5", {"na": ["gone"]}, "x,n\ngone,1\n2,2", [np.nan, 5]),
        (PERCENT, {}, "rate\n10%", [21]),
        (PERCENT.replace("%", " €"), {}, "rate\n10", [21]),
    ],
)
def test_new_rows_mean_what_the_fitted_ones_did(fitted, options, new, expected):
    close(solved(fitted, **options)[1].predict(file(new)).values, expected)


@pytest.mark.parametrize(
    ("fitted", "options", "new", "message"),
    [
        (BARE, {}, "patient,x\n7,10\n3,20", "'patient' may be an id or an input"),
        ("5,11\n2,5\n3,7", {}, "1,10\n2,20", "'column1' may be an id or an input"),
        (NUMBERED, {}, "10,21\n20,41", "'column1' may be an id or an input"),
        (GERMAN, {"decimal": ","}, "km,note\n100.000,a\n150.000,b", "set decimal"),
        (GERMAN, {"decimal": ","}, "km;litres\n100.000;1.5\n150.000;2.5", "set decimal"),
        (PERCENT, {}, "rate\n0.12", "have no sign, and the fit's are in %"),
        (ASCENDING, {}, "x\n12%", "are in %, and the fit's have no sign"),
        (PERCENT.replace("%", " €"), {}, "rate\n$10", r"are in \$, and the fit's are in €"),
    ],
)
def test_doubt_about_new_rows_stops_the_prediction(fitted, options, new, message):
    with pytest.raises(InputError, match=message):
        solved(fitted, **options)[1].predict(file(new))


@pytest.mark.parametrize(
    "term", ["x / np.max(x)", "x - np.min(x)", "x > np.median(x)", "np.cumsum(x)", "np.argsort(x)"]
)
@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [4, 1, 0, 3, 2]])
def test_a_term_that_depends_on_other_rows_is_refused_in_any_order(term, order):
    x = np.arange(1.0, 6)[order]
    with pytest.raises(InputError, match="depend on other rows"):
        solved({"x": x, "y": 2 * x + 1}, formula=f"y ~ I({term})")[1].predict({"x": [5]})


@pytest.mark.parametrize("term", ["""center(_c0_ + ('"' == 'a'))""", "scale(_c0_, _state=1)", "I(np.add.reduce(_c0_))"])
def test_quotes_private_keywords_and_methods_count_as_code(term):
    assert len(code_in({"terms": f"{term} + np.add(_c0_, 1) + C(_c0_, contr.sum)", "names": ["x"]})) == 1


def test_a_long_file_is_read_like_a_short_one():
    rows = "".join(f"{code};{km}.000;{y},5\n" for km in range(1, 999) for y, code in enumerate(["1.1", "1.10"])) * 30
    made, model = solved("code;km;y\n" + rows, categories=1, decimal=",", model="least_squares")
    close(made.x[:2], [[0, 1000], [1, 1000]])
    close(model.predict("fit.csv").values, np.resize([0.5, 1.5], len(made.y)))


def test_exp10_is_a_power_of_ten():
    close(solved(ASCENDING, formula="y ~ exp10(x)")[0].x[:3, 0], [10, 100, 1000])


def test_a_categorical_is_a_factor_in_its_declared_order():
    size = pd.Categorical(["S", "L", "M", "S", "M", "L"], ["S", "M", "L", "XL"])
    frame = pd.DataFrame({"rank": pd.Categorical([1, 2, 3, 3, 1, 1]), "size": size, "y": [1, 2, 4, 8, 16, 33]})
    made, model = solved(frame)
    assert made.features == ["rank[2]", "rank[3]", "size[M]", "size[L]"]
    close(model.predict({"rank": [2], "size": ["L"]}).values, [2])
    for target, classes in ("rank", ["1", "2", "3"]), ("size", ["S", "M", "L"]):
        made = read_design(frame, target=target)
        assert (made.model, made.classes) == ("softmax", classes)


def test_the_words_for_missing_hold_in_a_categorical():
    frame = pd.DataFrame({"g": pd.Categorical(["a", "b", "na", "gone", None] * 2), "y": range(10)})
    made = read_design(frame, na="gone", features="g")
    assert (made.features, made.rows.tolist()) == (["g[b]"], [1, 2, 6, 7])


def test_a_first_column_that_may_hold_ids_is_named():
    assert "Took 'column1' as a feature; if" in solved("7" + NUMBERED)[0].notes[-1]


@pytest.mark.parametrize("codes", [["1.1", "1.10", "2"], [str(10**18 + n) for n in range(3)], ["2", "10", "011"]])
def test_codes_stay_apart(codes):
    made, model = solved("code,y\n" + "".join(f"{code},{y}\n" for y, code in enumerate(codes)) * 2, categories="code")
    assert made.features == [f"code[{code}]" for code in codes[1:]]
    close(model.predict(file(f"code\n{codes[1]}")).values, [1])


def test_codes_in_memory_and_in_a_workbook():
    assert len(read_design({"id": [10**18, 10**18 + 1] * 2, "y": [1, 2, 3, 5]}, categories="id").features) == 1
    book = openpyxl.Workbook()
    for row in [["dose", "y"], [0.1, 1], [2.5, 2], [0.1, 4]]:
        book.active.append(row)
    book.save("t.xlsx")
    assert read_design("t.xlsx", categories="dose").features == ["dose[2.5]"]


def test_na_among_codes_is_a_label():
    regions = "region,y\n" + "EU,1\nNA,2\nAS,4\n" * 3
    made, model = solved(regions)
    assert (made.features, made.dropped) == (["region[EU]", "region[NA]"], 0)
    assert any("Took 'NA' in 'region' as a label" in note for note in made.notes)
    close(model.predict(file("region\nNA")).values, [2])
    assert solved(regions, na="NA", model="least_squares")[0].dropped == 3
    for first, second in ("YES", "NO"), ("Europe", "Asia"):
        words = regions.replace("EU", first).replace("AS", second)
        assert [solved(words, na=na, model="least_squares")[0].dropped for na in ((), "")] == [3, 0]


@pytest.mark.parametrize("density", [0.5, 1])
def test_libsvm_as_scikit_learn_writes_it(density):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(30, 4)) * (random.random((30, 4)) < density), random.normal(size=30)
    dump_svmlight_file(x, y, "rows.svm", zero_based=False, comment="made up")
    made, model = solved(Path("rows.svm"))
    close(np.column_stack([made.x, made.y]), np.column_stack([x, y]))
    close(model.predict(file("+1 1:0.7 3:-0.3")).values, model.outputs(np.array([[0.7, 0, -0.3, 0]])))
    with pytest.raises(InputError, match="row 2 is not like LIBSVM"):
        model.predict(file("+1 1:0.7\n-1 " + "2:1234 " * 50 + "3:oops"))


def test_the_header_of_a_nist_file():
    rows = "Data:   y    x\n   3   1\n   5   2\n   9   4\n"
    for made, _ in solved(rows), solved("B0  1.0  0.5  7\nB1  2.0  0.25  8\n\n" + rows, skip_rows=2):
        assert (made.target, made.features, made.y.tolist()) == ("y", ["x"], [3, 5, 9])
    assert made.rows.tolist() == [5, 6, 7]
    with pytest.raises(InputError, match="set skip_rows"):
        solved("B0  1.0  0.5  7\n\n" + "3 1\n5 2\n9 4\n")


def test_powers_are_scikit_learns():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["a", "b", "y"])
    made, theirs = read_design(frame, degree=3), PolynomialFeatures(3, include_bias=False)
    close(made.x, theirs.fit_transform(frame[["a", "b"]]))
    assert made.features == [name.replace(" ", "*") for name in theirs.get_feature_names_out()]


CHOICES = [
    {},
    {"degree": 3},
    {"formula": "y ~ poly(km, 2) + scale(rate) * region + C(code)"},
    {"formula": "log(y) ~ bs(km, df=4) + center(rate) + I(region == 'NA') + np.maximum(rate, 9)"},
    {"formula": "y ~ np.fmin(km, 5e4) + np.sinc(rate / 50) + C(rate > 9)"},
]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    options=st.sampled_from(CHOICES),
    marks=st.sampled_from([";,", "\t,", "\t.", ";."]),
    has_target=st.booleans(),
    subset=st.lists(st.integers(0, 23), min_size=1, max_size=8),
)
def test_any_of_the_fitted_rows_in_any_order_get_their_fitted_values(
    tmp_path_factory, options, marks, has_target, subset
):
    folder, random, (delimiter, decimal) = tmp_path_factory.getbasetemp(), np.random.default_rng(0), marks
    columns = {
        "km": [f"{km:,}" for km in random.integers(1000, 99_000, 24)],
        "rate": [f"{rate / 2:g}%" for rate in random.integers(2, 40, 24)],
        "region": ["EU", "NA", "AS"] * 8,
        "code": random.permutation(["1.1", "1.10", "2", "07"] * 6),
        "y": [f"{y:.2f}" for y in random.uniform(1, 9, 24)],
    }
    frame = pd.DataFrame(columns)
    if decimal == ",":
        for name in "km", "rate", "y":
            frame[name] = frame[name].str.translate(str.maketrans(",.", ".,"))
    frame.to_csv(folder / "fit.csv", sep=delimiter, index=False)
    frame.iloc[subset, : 4 + has_target].to_csv(folder / "new.csv", sep=delimiter, index=False)
    made, model = solved(folder / "fit.csv", categories="code", decimal=decimal, **options)
    close(model.predict(folder / "new.csv").values, model.outputs(made.x)[subset])


@pytest.mark.parametrize("term", ["I(center(x) * center(x))", "I(x / np.sqrt(x @ x))"])
def test_arithmetic_that_depends_on_other_rows_is_refused(term):
    with pytest.raises(InputError, match="depend on other rows"):
        solved(ASCENDING, formula=f"y ~ {term}")[1].predict({"x": [1, 2, 3]})


def test_more_words_for_missing_add_to_the_fits():
    found = solved(ASCENDING, na=-999)[1].predict(file("x,y\n-999,1\n2,5"), na="missing").values
    assert np.isnan(found[0])
    close(found[1], 5)


def test_lines_are_skipped_in_the_fitted_file_alone():
    made, _ = solved(f"made by\nhand\n{ASCENDING}", skip_rows=2, test=file("y,x\n3,1\n5,2\n9,4"))
    close(made.held_out[0], [[1], [2], [4]])


def test_numbers_among_objects_are_not_read_with_the_fits_decimal_mark():
    model = solved("t;y\n1,5;3\n2,5;5\n4,5;9")[1]
    close(model.predict(pd.DataFrame({"t": [1.125, "?"]})).values[0], 2.25)


def test_a_libsvm_feature_that_never_occurs_keeps_its_position():
    model = solved("201 1:1.0 3:2.0\n100 3:1.0\n3 1:3.0\n502 1:2.0 3:5.0")[1]
    close(model.predict(np.array([[1.0, 0, 3]])).values, [301])


def test_a_category_called_total_is_no_sum_of_the_rows():
    model = solved("firm,y\nTotal,3\nBP,1\nShell,2\nTotal,3\nBP,1\nShell,2")[1]
    close(model.predict(file("firm,y\nBP,1\nShell,2\nTotal,3")).values, [1, 2, 3])


def test_a_number_for_missing_is_found_in_float32_and_with_an_exponent():
    frame = pd.DataFrame({"x": np.float32([1, 2, 3, -99.9]), "y": [3, 5, 7, 0]})
    close(solved(frame, na=-99.9)[1].params["w"], [2])
    close(solved("x,y\n1,3\n2,5\n3,7\n1e+20,0", na="1e20")[1].params["w"], [2])


def test_libsvm_rows_are_not_matched_by_position():
    with pytest.raises(InputError, match="LIBSVM"):
        solved(BARE)[1].predict(file("3 1:1.0\n5 1:2.0"))
