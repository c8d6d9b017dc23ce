"""A fit's folder, as release 0.1 wrote it. `test_storage` has that release's sweep, and `test_report` its report."""

import shutil
from pathlib import Path

import chex
import numpy as np
from commands import as_json, empty_folder, jaxgd  # noqa: F401


def test_a_released_fit_still_predicts_and_repeats():
    shutil.copytree(Path(__file__).parent / "data" / "fit-0.1", "old")
    Path("new.csv").write_text("area,town\n60,Chur\n")
    rows = np.column_stack([np.ones(5), [54, 71, 88, 40, 63], [0, 1, 0, 1, 0]])
    exact = np.linalg.lstsq(rows, [310, 355, 505, 198, 372])[0]
    chex.assert_trees_all_close(as_json("predict", "old", "new.csv")["predictions"][0], exact @ [1, 60, 1], rtol=1e-9)
    run = as_json("run", "old/resolved.toml", "--set", "figures=false")["runs"]["fit"]
    chex.assert_trees_all_close(np.append(run["params"]["b"], run["params"]["w"]), exact, rtol=1e-9)


def test_a_released_formula_still_predicts_unless_it_was_misread():
    shutil.copytree(Path(__file__).parent / "data" / "fit-formula-0.1", "old")  # log(y) ~ poly(x, 2) + C(g)
    Path("new.csv").write_text("x,g,y\n2.5,b,4\n")
    rows = np.column_stack([np.vander(np.arange(1, 9), 3), [0, 1] * 4])
    exact = np.linalg.lstsq(rows, np.log([2.7, 3.1, 4.6, 5.2, 7.9, 9.4, 13.8, 17.1]))[0]
    found = as_json("predict", "old", "new.csv")
    chex.assert_trees_all_close(found["predictions"][0], exact @ [6.25, 2.5, 1, 1], rtol=1e-9)
    assert found["scores"] is None  # y is not log(y)
    saved = Path("old/fit.json")
    saved.write_text(saved.read_text().replace("poly(_c0_, 2)", "exp10(_c0_)"))
    assert "in place of exp10" in jaxgd("predict", "old", "new.csv").stderr
