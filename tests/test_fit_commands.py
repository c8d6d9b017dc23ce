import csv
import html
import json
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import as_json, jaxgd
from sklearn import metrics

from jaxgd import figures

AREA, SOLD = '面积 $m^2$ <b>"x"', "=sold"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    area, town = random.uniform(30, 90, 80), random.choice(["Bern", "Chur"], 80)
    price = 50 * area + 300 * (town == "Bern") + random.normal(0, 900, 80)
    frame = pd.DataFrame({AREA: area, "town": town, "price": price, SOLD: np.where(price > 3000, "=1+1", "007x")})
    frame.drop(columns=SOLD).to_csv("flats.csv", index=False)
    frame.drop(columns="price").to_csv("sales.csv", index=False)
    frame.drop(columns=SOLD).mask(np.eye(80, 3, -3, bool)).to_csv("gaps.csv", index=False)
    return frame


def flat(params):
    return np.append(params.get("b", 0), params["w"])


@pytest.mark.filterwarnings("ignore:Glyph")  # where no Chinese font is installed
def test_choices_come_first_and_names_come_through_as_typed():
    lines = jaxgd("fit", "sales.csv").stdout.splitlines()
    assert lines[0].startswith("The target is '=sold', the last column (set --target for another)")
    assert any(line.startswith(AREA) for line in lines)
    page = Path("results/sales/report.html").read_text("utf-8")
    assert html.escape(AREA) in page
    assert "<b>" not in page
    assert page.count("data:image/png") == len(list(Path("results/sales/figures").iterdir())) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        ["sales.csv", "--l2", "0.01"],
        ["gaps.csv", "--formula", "log(abs(price)) ~ . - 1"],
        ["gaps.csv", "--degree", "2", "--test", "0.25", "--na", "-999", "--skip-rows", "0"],
        ["flats.csv", "--test", "gaps.csv"],
        ["flats.csv", "--features", "1", "--no-standardise", "--optimizer", "adagrad", "--steps", "30"],
    ],
)
def test_the_config_repeats_the_fit(arguments):
    fit = as_json("fit", *arguments, "--no-report", "--out", "first")
    Path("first").rename("moved")
    run = as_json("run", "moved/resolved.toml", "--set", "figures={}")["runs"]["fit"]
    assert (run["status"], run["steps"]) == (fit["status"], fit["steps"])
    chex.assert_trees_all_close(flat(run["params"]), flat(fit["params"]), rtol=1e-13, atol=0)


def test_json_and_predictions_agree_with_numpy(frame):
    fit = as_json("fit", "flats.csv", "--no-report")
    x = np.column_stack([np.ones(80), frame[AREA], frame["town"] == "Chur"])
    best = np.linalg.lstsq(x, frame["price"])[0]
    assert (fit["target"], fit["features"], fit["rows"]) == ("price", [AREA, "town[Chur]"], 80)
    chex.assert_trees_all_close(flat(fit["params"]), flat(fit["optimum"]["params"]), best, rtol=1e-9, atol=0)
    found = as_json("predict", "results/flats", "gaps.csv")
    assert found["notes"][-1].startswith("No prediction on 2 rows of 80")
    assert found["rows"] == list(range(2, 82))
    expected = np.where(np.isin(np.arange(80), [3, 4]), np.nan, x @ best)  # the third gap is in the target
    chex.assert_trees_all_close(np.array(found["predictions"], float), expected, rtol=1e-9, atol=0)


def test_predicted_text_stays_text_and_no_file_is_replaced():
    as_json("fit", "sales.csv", "--no-report")
    for name in ("new.csv", "new.xlsx", "new.csv"):
        assert jaxgd("predict", "results/sales", "flats.csv", "--out", name).exit_code == 0
    with open("new.csv", encoding="utf-8-sig", newline="") as stream:
        assert {row["predicted =sold"] for row in csv.DictReader(stream)} == {"'=1+1", "007x"}
    cells = openpyxl.load_workbook("new.xlsx").active["B"][1:]
    assert {(cell.value, cell.data_type) for cell in cells} == {("=1+1", "s"), ("007x", "s")}
    before = Path("flats.csv").read_bytes()
    assert jaxgd("predict", "results/sales", "flats.csv", "--out", "flats.csv").exit_code == 2
    assert Path("flats.csv").read_bytes() == before


def test_predicting_needs_no_jax():
    as_json("fit", "flats.csv", "--no-report")
    command = [sys.executable, "-X", "importtime", "-m", "jaxgd", "predict", "results/flats", "flats.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(done.stdout.splitlines()) == 81
    assert {"pyarrow", "jax", "pandas"} & set(done.stderr.split()) == {"pyarrow"}


def test_held_out_scores_are_scikit_learns(frame):
    frame[:60].to_csv("train.csv", index=False)
    frame[60:].to_csv("test.csv", index=False)
    for target in "price", SOLD:
        options = ["--target", target, "--features", "1,2", "--l2", "0.1", "--no-report", "--out", target]
        fit, truth = as_json("fit", "train.csv", "--test", "test.csv", *options), frame[target][60:]
        found = as_json("predict", target, "test.csv")
        values = found["predictions"]
        if target == "price":
            theirs = {"loss": metrics.mean_squared_error(truth, values), "r_squared": metrics.r2_score(truth, values)}
        else:
            loss = metrics.log_loss(truth, found["probabilities"]["=1+1"])
            theirs = {"loss": loss, "accuracy": metrics.accuracy_score(truth, values)}
        chex.assert_trees_all_close(fit["test"], found["scores"], theirs | {"rows": 20}, rtol=1e-9)
    assert "On the 20 rows that have 'price', the mean loss is" in jaxgd("predict", "price", "test.csv").stderr
    frame.assign(price="unknown").to_csv("test.csv", index=False)
    found = as_json("predict", "price", "test.csv")
    assert (len(found["predictions"]), found["scores"], found["notes"][-1][:8]) == (80, None, "No score")


def test_a_share_that_is_held_out_takes_no_part_in_the_fit():
    fit = as_json("fit", "flats.csv", "--test", "0.25", "--no-report")
    whole = as_json("predict", "results/flats", "flats.csv")["scores"]
    assert (fit["rows"], fit["test"]["rows"]) == (60, 20)
    chex.assert_trees_all_close(80 * whole["loss"], 60 * fit["loss"] + 20 * fit["test"]["loss"], rtol=1e-9)


@pytest.mark.parametrize("terms", [["--degree", "2"], ["--formula", "y ~ a + b + I(a^2) + I(b^2) + a:b"]])
def test_a_curved_boundary_is_drawn_in_the_tables_own_columns(terms):
    random = np.random.default_rng(0)
    a, b = random.uniform(-2, 2, (2, 1000))
    is_inside = np.hypot(a, b) + random.normal(0, 0.1, 1000) < 1
    pd.DataFrame({"a": a, "b": b, "y": is_inside}).to_csv("disc.csv", index=False)
    as_json("fit", "disc.csv", *terms)
    scene = figures.load_scene("results/disc/scenes/fit.npz")
    radii = np.hypot(*scene.content["lines"][0]["places"].T)
    assert (scene.words["xlabel"], scene.words["ylabel"]) == ("a", "b")
    assert 0.9 < np.nanmin(radii) <= np.nanmax(radii) < 1.1


@pytest.mark.parametrize(
    "term",
    [
        "I(_c0_ * len(open('ran', 'w').name))",
        "I(_c0_ * (np.save('ran', 1) is None))",
        "I(_c0_.to_csv('ran') or _c0_)",
        "I([open('ran', 'w') for _ in [1]] and _c0_)",
    ],
)
def test_a_saved_formula_runs_no_code_without_trust(term):
    as_json("fit", "flats.csv", "--formula", f"price ~ np.sqrt(Q({AREA!r}))", "--no-report", "--out", "fit")
    assert jaxgd("predict", "fit", "flats.csv").exit_code == 0
    saved = json.loads(Path("fit/fit.json").read_text())
    edited = saved["recipe"]["formula"] | {"terms": term}
    for change in {"outcome": saved["recipe"]["outcome"] | {"formula": edited}}, {"formula": edited}:
        Path("fit/fit.json").write_text(json.dumps(saved | {"recipe": saved["recipe"] | change}))
        result = jaxgd("predict", "fit", "flats.csv")
        assert (result.exit_code, "give --trust" in result.stderr, list(Path().glob("ran*"))) == (2, True, [])
    assert jaxgd("predict", "fit", "flats.csv", "--trust").exit_code == 0
    assert list(Path().glob("ran*"))


def test_checking_a_saved_formula_runs_none_of_it():
    as_json("fit", "flats.csv", "--formula", f"price ~ Q({AREA!r})", "--no-report", "--out", "fit")
    saved = json.loads(Path("fit/fit.json").read_text())
    saved["recipe"]["formula"]["terms"] = "I(_c0_+open('ran','w').write('x')) ~ _c0_"
    Path("fit/fit.json").write_text(json.dumps(saved))
    assert (jaxgd("predict", "fit", "flats.csv").exit_code, list(Path().glob("ran*"))) == (2, [])


def test_a_folder_says_that_it_holds_the_rows_and_can_leave_them_out(frame):
    def holds_a_price(folder):
        arrays = [array for file in Path(folder).rglob("*.npz") for array in np.load(file).values()]
        return any(frame["price"][0] in array for array in arrays)

    assert "Your rows can be read from scenes/fit.npz" in jaxgd("fit", "flats.csv").stdout
    fit = as_json("fit", "flats.csv", "--no-rows")
    assert (holds_a_price("results/flats"), holds_a_price(fit["folder"]), fit["files_with_rows"]) == (True, False, [])


def test_another_fit_gets_another_folder():
    options = [[], [], ["--l2", "1"]]
    folders = [Path(as_json("fit", "flats.csv", "--no-report", *more)["folder"]).name for more in options]
    assert folders == ["flats", "flats", "flats-2"]
    saved = Path("results/flats/fit.json").read_bytes()
    assert jaxgd("fit", "gaps.csv", "--out", "results/flats").exit_code == 2
    assert Path("results/flats/fit.json").read_bytes() == saved


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "none.csv"], "none.csv: cannot read it"),
        (["fit", "flats.csv", "--target", "prize"], "did you mean 'price'?"),
        (["fit", "flats.csv", "--model", "logistic"], "set --model to"),
        (["fit", "flats.csv", "--l2", "nan"], "l2 must be finite"),
        (["fit", "flats.csv", "--steps", "-1"], "steps"),
        (["fit", "flats.csv", "--test", "20"], "--test must be a file or a share"),
        (["fit", "flats.csv", "--test", "0.001"], "too few to hold out"),
        (["fit", "flats.csv", "--test", "sales.csv"], "sales.csv: it lacks the target, 'price'"),
        (["fit", "flats.csv", "--degree", "0"], "--degree must"),
        (["predict", ".", "flats.csv"], "give the folder that `jaxgd fit` wrote"),
        (["predict", "flats.csv", "."], "flats.csv is a file; give the folder that `jaxgd fit` wrote, and then"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(arguments, message):
    result = jaxgd(*arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert not Path("results").exists()
