import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import chex
import numpy as np
import pytest
import xarray as xr
from commands import as_json, empty_folder, jaxgd  # noqa: F401

from jaxgd.experiment.config import loading
from jaxgd.figures import load_scene
from jaxgd.optimizers import catalogue
from jaxgd.storage.markup import text_table

COMMAND = [sys.executable, "-m", "jaxgd"]
BOWL = 'steps = 20\n[problem]\nkind = "quadratic"\neigenvalues = [1, 4]\n'
GD = 'optimizer = "gd"\nlearning_rate = 0.1\n'


def close(actual, expected, rtol=1e-9):
    chex.assert_trees_all_close(np.array(actual), np.array(expected), rtol=rtol, atol=0)


def test_lesson_one():
    found = as_json("run", "linear_regression", "--set", "figures=false")  # test_report draws it
    runs = list(found["runs"].values())
    assert [run["status"] for run in runs] == ["slow", "slow", "diverged", "converged"]
    assert (runs[2]["steps"], runs[2]["loss"], runs[2]["params"]) == (249, None, {"b": None, "w": None})
    expected = [
        (-123.6921749751593, 2.4834016183794727),
        (-149.22912849448707, 2.556789952179512),
        (-188.3668387495323, 2.6692640713379903),
        (-188.4331966573, 2.6694549668),
    ]
    close([(end["params"]["b"], end["params"]["w"]) for end in [*runs[:2], runs[3], found["optimum"]]], expected)
    with xr.open_dataset(runs[3]["file"]) as stored:
        assert stored["status"] == "converged"
        close([stored["path.b"].sel(step=1), stored["path.w"].sel(step=1)], [-119.0, -3.0])


def test_lesson_two(reference_data):
    data = os.path.relpath(reference_data / "lessons/testSet.txt")
    found = as_json("run", "logistic_regression", "--set", f"problem.data={data}")
    runs = found["runs"].values()
    assert [(run["status"], round(run["metrics"]["accuracy"], 9)) for run in runs] == [("slow", 0.95)] * 4
    expected = [
        (9.855894187529817, 0.9422087946411477, 1.3492852146921557),
        (9.822357810200632, 0.9397843489613901, 1.3448983037254705),
        (9.801881010875451, 0.9383034565266838, 1.3422200979540746),
        (9.921858165947562, 0.9469741787446774, 1.3579162153512665),
        (14.4441481304, 1.2614787377, 1.9560497900),
    ]
    close([(end["params"]["b"], *end["params"]["w"]) for end in [*runs, found["optimum"]]], expected)


def test_lesson_two_on_the_bundled_sample_equals_a_numpy_loop():
    data = np.loadtxt(loading.BUNDLED / "two_classes.csv", delimiter=",", skiprows=1)
    x, y, weights = np.c_[np.ones(100), data[:, :2]], data[:, 2], np.array([1.0, 2.0, 1.0])
    for _ in range(5000):
        weights += 0.001234 * x.T @ (y - 1 / (1 + np.exp(-x @ weights)))
    end = as_json("run", "logistic_regression", "--set", "init.w[0]=2")["runs"]["ones"]["params"]
    close([end["b"], *end["w"]], weights)


def gaps_drawn_in(folder):
    return [line["middle"] for line in load_scene(f"{folder}/scenes/final_loss.npz").content["lines"]]


def test_the_step_size_sweep_finds_the_stability_limit():
    summary = as_json("run", "learning_rate_sweep")
    found, (plain, adagrad, _) = summary["sweeps"]["step_sizes"], gaps_drawn_in(summary["folder"])
    assert np.nanmin(plain) > 3000 and adagrad[-1] < 1e-6  # of a loss of 101,937
    with xr.open_dataset(found["file"]) as table:
        rates, status = table["learning_rate"], table["status"]
        assert found["counts"] == {word: (status == word).sum() for word in found["counts"]}
        assert ((status.sel(optimizer="gd") == "diverged") == (rates > 1.144931e-6)).all()
        assert (status.sel(optimizer=["adagrad", "optax.adagrad"], learning_rate=slice(1, None)) == "converged").all()


def test_the_four_basins_share_the_starts():
    with xr.open_dataset(as_json("run", "basins")["sweeps"]["starts"]["file"]) as table:
        assert (table["status"] == "converged").all()
        shares = np.unique(table["params.x"].round(2), return_counts=True)[1] / 128**2
    chex.assert_trees_all_close(shares, np.full(4, 0.25), atol=0.05)


def test_the_shootout_is_won_by_lbfgs_which_pays_for_its_line_search():
    found = as_json("run", "optimizer_shootout")["comparisons"]["shootout"]
    assert [found["winner"], list(found["optimizers"])[1]] == ["lbfgs", "adam"]
    assert found["optimizers"]["lbfgs"]["evaluations"] > found["optimizers"]["adam"]["evaluations"] == 500
    assert "lbfgs used" in " ".join(found["notes"])


def test_list_shows_everything():
    text, found = jaxgd("list").stdout, as_json("list")
    assert all(name in text for name in [*loading.bundled(), *catalogue.optimizers(), "rosenbrock", "b1=0.9"])
    assert (found["optimizers"]["optax.adam"]["b2"], found["problems"]["rosenbrock"]["b"]) == (0.999, 100)


def test_a_table_lines_up_wide_letters_and_wraps_its_text():
    table = text_table(["run", "n", "why"], [["学习率", 1000, "word " * 9], ["gd", None, ""]], width=45)
    assert table.splitlines()[2:] == ["学习率  1,000  word word word word word word", " " * 15 + "word word word", "gd"]


def test_each_experiment_opens_with_its_command():
    for name, file in loading.bundled().items():
        assert file.read_text("utf-8").startswith(f"# jaxgd run {name}\n")


RANGE = "sweeps.step_sizes.learning_rate"


@pytest.mark.parametrize(
    ("name", "override", "words"),
    [
        ("linear_regresion", "steps=1", "did you mean 'linear_regression'"),
        ("absent.toml", "steps=1", "absent.toml: cannot read"),
        ("linear_regression", "stpes=1", "did you mean 'steps'"),
        ("linear_regression", "momentum=0.9", "nothing here takes the default 'momentum'"),
        ("optimizer_shootout", "learning_rate=1", "--set learning_rate would change nothing"),
        ("linear_regression", "steps", "KEY=VALUE"),
        ("linear_regression", "steps=-5", "negative"),
        ("linear_regression", "steps=many", "steps must be a whole number"),
        ("linear_regression", "runs.adagrad.learning_rat=1", "runs.adagrad: unknown key 'learning_rat'; did you mean"),
        ("linear_regression", "runs.adagard.steps=1", "did you mean 'adagrad'"),
        ("linear_regression", "optimizer=optax.adamm", "did you mean 'optax.adam'"),
        ("linear_regression", "learning_rate=1", "--set runs.gd_1e-7.learning_rate="),
        ("linear_regression", "adagrad.learning_rate=1", "write runs.adagrad.learning_rate"),
        ("linear_regression", "problem.steps=5", "steps belongs to a run"),
        ("linear_regression", "problem.reducton=sum", "did you mean 'reduction'"),
        ("linear_regression", "problem.kind=least_square", "did you mean 'least_squares'"),
        ("linear_regression", "problem.data=absent.csv", "absent.csv: cannot read"),
        ("linear_regression", "problem.data=gap.csv", "row 3, column 'y': the value is missing"),
        ("linear_regression", "problem.y[2]=nan", "NaN at index [2]"),
        ("linear_regression", "problem.y=[1, 2]", "same length"),
        ("linear_regression", "problem={kind='logistic', y=[[1], [1, 2]]}", "y must hold real numbers"),
        ("linear_regression", "problem.kind=logistic", "two classes"),
        ("linear_regression", "init.w=[1, 2]", "init.w has shape (2,)"),
        ("linear_regression", "problem.kind=mine.py:vector", "scalar"),
        ("linear_regression", "problem.kind=mine.py:vectr", "did you mean 'vector'"),
        ("linear_regression", "problem.kind=broken.py:loss", "broken.py failed to import"),
        ("learning_rate_sweep", "sweeps.step_sizes.momentum=[0, 0.9]", "'momentum'"),
        ("learning_rate_sweep", f"{RANGE}=[]", "learning_rate is empty"),
        ("learning_rate_sweep", f"{RANGE}=[1, inf]", "learning_rate must be finite"),
        ("learning_rate_sweep", f"{RANGE}.log=[-1, 1]", "through zero"),
        (
            "learning_rate_sweep",
            "sweeps.step_sizes.init={b={linear=[0, 1], num=1e4}, w={linear=[0, 1], num=1e4}}",
            "76,800,000,000 runs",
        ),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(name, override, words):
    Path("gap.csv").write_text("x,y\n1,2\n2,NaN\n3,5\n4,9\n")
    Path("mine.py").write_text("def vector(p, data, reduction): return p['w'] * data[0]")
    Path("broken.py").write_text("import absent")
    result = jaxgd("run", name, "--set", override, "--json")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr
    assert not Path("results").exists()


def test_results_never_replace_different_ones_or_other_files():
    Path("bowl.toml").write_text(f"{BOWL}[runs.one]\n{GD}")
    first = as_json("run", "bowl.toml")
    assert as_json("run", "bowl.toml") == first
    assert as_json("run", "results/bowl/resolved.toml", "--out", "results/bowl") == first
    kept = Path("results/bowl/runs/one.nc").read_bytes()
    assert as_json("run", "bowl.toml", "--set", "steps=3")["folder"].endswith("bowl-2")
    assert jaxgd("run", "bowl.toml", "--set", "steps=3", "--out", "results/bowl").exit_code == 2
    assert Path("results/bowl/runs/one.nc").read_bytes() == kept

    Path("runs").mkdir()
    Path("runs/one.nc").write_text("mine")
    assert [jaxgd("run", "bowl.toml", "--out", out).exit_code for out in (".", "bowl.toml", "bowl.toml/in")] == [2] * 3
    assert Path("runs/one.nc").read_text() == "mine"


def test_names_stay_text_even_in_an_ascii_locale():
    names = ["../../up", "[/bold]", "学习率", "Adam", "adam", "nul", "x" * 300, "\x1b[2J"]
    runs = "".join(f"[runs.{json.dumps(name)}]\n" for name in names)
    Path("odd.toml").write_text(GD + BOWL + runs)
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([*COMMAND, "run", "odd.toml"], capture_output=True, env=plain, check=True)
    assert b"[/bold]" in done.stdout
    assert b"\x1b" not in done.stdout
    files = list(Path().rglob("*.nc"))
    assert {file.parent for file in files} == {Path("results/odd/runs")}
    assert len({file.name.lower() for file in files}) == len(names)
    assert {xr.load_dataset(file).attrs["name"] for file in files} == set(names)


def test_what_a_users_file_prints_stays_out_of_the_json():
    Path("mine.py").write_text("print('hello')\ndef loss(p): return p**2")
    Path("own.toml").write_text(f'steps = 1\ninit = 1\n[problem]\nkind = "mine.py:loss"\n[runs.one]\n{GD}')
    close(as_json("run", "own.toml")["runs"]["one"]["params"], 0.8)


def test_help_imports_no_jax():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "run", "--help"], capture_output=True)
    assert b"--client" in done.stdout
    assert b" jax\n" not in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_cleanly():
    command = [*COMMAND, "run", "basins", "--set", "steps=2_000_000_000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not list(Path().glob("results/basins/sweeps/*.partial")):
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, output, errors.count("\n")) == (130, "", 1)


def test_a_new_title_repeats_no_comparison_and_replaces_nothing():
    tuned = "[comparisons.all]\nbudget = 2\nseeds = 1\noptimizers.gd = {learning_rate = [0.1, 0.2]}\n"
    Path("bowl.toml").write_text(f'{BOWL}{tuned}[figures.loss]\ncomparison = "all"\n')
    first = as_json("run", "bowl.toml")
    picture, store = Path(first["figures"]["loss"][0]), Path("results/bowl/comparisons/all/gd.nc")
    kept = picture.read_bytes()
    with store.open("ab") as stream:
        stream.write(b"a mark that a new run would lack")
    second = as_json("run", "bowl.toml", "--set", "figures.loss.title=Tuned")
    assert Path(second["comparisons"]["all"]["optimizers"]["gd"]["file"]).read_bytes() == store.read_bytes()
    assert picture.read_bytes() == kept != Path(second["figures"]["loss"][0]).read_bytes()
    shorter = as_json("run", "bowl.toml", "--set", "steps=3")
    assert shorter["comparisons"]["all"]["optimizers"]["gd"]["evaluations"] == 3


def test_runs_that_differ_only_in_their_start_share_an_explanation():
    runs = f"[runs.a]\n{GD}[runs.b]\n{GD}init = 3\n[runs.c]\n{GD}steps = 10\n"
    Path("bowl.toml").write_text(f"figures = false\n{BOWL}{runs}")
    said = jaxgd("run", "bowl.toml").stdout
    assert (said.count("It has not converged"), said.count("Only the start differs from 'a',")) == (2, 1)


def test_a_step_size_with_a_decimal_comma_is_named():
    refused = jaxgd("run", "linear_regression", "--set", "runs.adagrad.learning_rate=0,1")
    assert refused.exit_code == 2 and "learning_rate must be a number such as 0.1" in refused.stderr
