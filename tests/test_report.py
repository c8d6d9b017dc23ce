import html
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest
from commands import as_json, empty_folder  # noqa: F401
from matplotlib.figure import Figure
from PIL import Image
from typer.testing import CliRunner

import jaxgd
from jaxgd import experiment, figures
from jaxgd.cli import app, cache
from jaxgd.experiment.work import preparing
from jaxgd.experiment.work.exploring import explore
from jaxgd.experiment.work.preparing import MAX_EXPLAINED
from jaxgd.figures.drawing import axes

BOWL = 'steps = 20\noptimizer = "gd"\nlearning_rate = 0.1\nproblem = { kind = "quadratic", eigenvalues = [1, 4] }\n'
HOSTILE = "<script>alert('$x$')</script>"


def run(text, *overrides, out=None):
    Path("mine.toml").write_text(text)
    return experiment.prepare(experiment.load("mine.toml", overrides), out)()


def command(*arguments, flags=(), **environment):
    line = [sys.executable, *flags, "-m", "jaxgd", *arguments]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_lesson_one_is_drawn_explained_and_redrawn_without_jax():
    done = command("run", "linear_regression", "--out", "out", "--json", flags=["-X", "importtime"])
    found = json.loads(done.stdout)
    assert not re.search(r" (xarray|pandas)\n", done.stderr)
    assert "8.7 times the limit of 1.145e-6" in found["runs"]["gd_1e-5"]["explanation"]["text"]
    assert list(found["figures"]) == [*(f"contour-{name}" for name in found["runs"]), "valley", "zigzag", "fit", "gap"]

    scene = figures.load_scene("out/scenes/contour-gd_1e-5.npz").content
    x, y = experiment.load("linear_regression").problem["x"], experiment.load("linear_regression").problem["y"]
    b, w = np.meshgrid(np.arange(-200, -100), np.arange(-50, 50) / 10)
    lesson = np.mean((np.array(y) - b[..., None] - w[..., None] * x) ** 2, axis=-1)
    chex.assert_trees_all_close(scene["losses"]["values"], lesson, rtol=1e-9)
    assert scene["levels"] == 50

    page = Path(found["report"]).read_text("utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == 8
    runs = re.findall("<article.*?</article>", page, re.DOTALL)
    assert [each.count("<img") for each in runs] == [1] * 4
    assert "Plain descent with step size 10⁻⁵ diverges" in runs[2] and "8.7 times the limit" in runs[2]
    assert all(words in page for words in ("ŷ = b + w·x", "Σ (ŷ − y)²", "θ ← θ − η·g/√G", "<dt>Condition number"))
    assert html.unescape(re.search('srcdoc="([^"]*)"', page)[1]) == Path("out/explorer.html").read_text("utf-8")
    assert not re.search("href|http:|https:", page)

    before = contents("out")
    for file in [Path(found["report"]), *Path("out/figures").iterdir()]:
        file.unlink()
    done = command("report", "out", flags=["-X", "importtime"])
    assert (done.returncode, " jax\n" in done.stderr) == (0, False)
    assert contents("out") == before


@pytest.mark.parametrize(
    ("section", "kind"),
    [
        ("learning_rate = [0.01, 0.1]\nseed = [0, 1]", "final_loss"),
        (
            'optimizer = "optax.sgd"\nmomentum = {linear = [0, 0.9], num = 5}\nlearning_rate = RANGE\ninit = [1, 2]',
            "phase",
        ),
        ('"init.w[0]" = RANGE\n"init.w[1]" = RANGE', "basins"),
    ],
)
def test_a_sweep_gets_the_figure_that_suits_it(section, kind):
    results = run(f"{BOWL}[sweeps.map]\n" + section.replace("RANGE", "{linear = [0.1, 1], num = 6}"))
    assert figures.load_scene(results.folder / "scenes/sweep-map.npz").kind == kind


def test_each_run_gets_its_own_picture_and_a_usual_figure_that_does_not_apply_is_left_out():
    results = run(f"{BOWL}[runs.one]\n[runs.two]\n[sweeps.single]\n")
    assert (list(results.figures), results.notes) == (["loss", "contour", "contour-one", "contour-two"], [])
    assert results.report.read_text("utf-8").count('<article class="pictured">') == 2


def test_chosen_figures_have_their_formats_and_a_failed_one_costs_nothing():
    tables = "[runs.one]\n[figures.race]\nframes = 12\nresolution = 20\n[figures.fit]\n[figures.gap]\n"
    results = run(BOWL + tables, 'formats=["svg", "pdf"]')
    race, svg, pdf = (file for files in results.figures.values() for file in files)
    assert Image.open(race).n_frames == 12
    assert (b"<svg" in svg.read_bytes(), pdf.read_bytes()[:4]) == (True, b"%PDF")
    assert "The figure fit was not drawn" in results.notes[0]
    assert results.notes[0] in results.report.read_text("utf-8")
    assert run(Path(results.folder, "resolved.toml").read_text(), out=results.folder).figures == results.figures


def test_dpi_sets_the_size_of_a_picture_and_is_kept_for_a_redraw():
    results = run(f"dpi = 60\n{BOWL}[runs.one]\n[figures.loss]\n[figures.gap]\ndpi = 120")
    files = [results.figures[name][0] for name in ("loss", "gap")]
    before = contents(results.folder)
    assert Image.open(files[1]).width == 2 * Image.open(files[0]).width
    files[0].unlink()
    assert as_json("report", str(results.folder))["figures"] == results.summary()["figures"]
    assert contents(results.folder) == before


def test_a_title_that_speaks_of_a_file_stays_as_it_is():
    results = run(f'{BOWL}[runs.one]\n[figures.loss]\ntitle = "From old.py:loss"')
    assert figures.load_scene(results.folder / "scenes/loss.npz").words["title"] == "From old.py:loss"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("figures.a.kind=contur", "did you mean 'contour'"),
        ("figures.contour={levls=5}", "did you mean 'levels'"),
        ("figures.contour={levels=-5}", "levels"),
        ("figures.contour={window={q=[0, 1]}}", "'q'"),
        ("figures.contour={window={'w[0]'=[1, 0]}}", "two finite numbers"),
        ("figures.loss={runs=['on']}", "did you mean 'one'"),
        ("figures.loss={value='accuracy'}", "unknown value"),
        ("figures.loss={formats=['gif']}", "unknown format"),
        ("figures.phase={x='learning_rat'}", "did you mean 'learning_rate'"),
        ("figures.phase={runs='one'}", "takes sweep"),
        ("figures.comparison={}", "this config has none"),
        ("sweeps.rates.points=true", "points must be a list of tables"),
        ("figures=3", "must be a table"),
        ("dpi=1e6", "dpi must be at most 1,200"),
        ("figures.race={dpi=600}", "dpi must be at most 200"),
        ("formats=jpeg", "unknown format"),
        ("findings=absent.py:find", "there is no file"),
        ("findings=find", "file.py:function"),
    ],
)
def test_a_bad_figure_is_refused_before_any_work(override, words):
    with pytest.raises(jaxgd.InputError, match=re.escape(words)):
        run(f"{BOWL}[runs.one]\n[sweeps.rates]\nlearning_rate = [0.1, 0.2]\n[figures.final_loss]", override)
    assert not Path("results").exists()


def test_new_data_drops_the_old_window():
    assert "window.b" in experiment.load("linear_regression").figures["contour"]
    assert "window.b" not in experiment.load("linear_regression", ["problem.data=new.csv"]).figures["contour"]


@pytest.mark.parametrize("file", ["report.html", "report.json", "figures/loss.png", "scenes/contour.npz"])
def test_no_file_of_the_users_is_replaced(file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("mine")
    with pytest.raises(jaxgd.InputError, match="already holds"):
        run(f"{BOWL}[runs.one]", out=".")
    assert CliRunner().invoke(app, ["report", "."]).exit_code == 2
    assert Path(file).read_text() == "mine"


def test_findings_come_from_the_results_and_text_stays_text():
    Path("mine.py").write_text("def find(results): return [(name, run.steps) for name, run in results.runs.items()]")
    config = f'description = "{HOSTILE}"\nfindings = "mine.py:find"\nfigures = false\n{BOWL}[runs."{HOSTILE}"]'
    results = run(config)
    assert results.summary()["findings"] == [{"heading": HOSTILE, "text": "20"}]
    assert f"Findings\n{HOSTILE}\n  20\n" in CliRunner().invoke(app, ["run", "mine.toml"]).stdout
    comparison = jaxgd.compare(results.problem, {HOSTILE: {"optimizer": "gd", "learning_rate": 0.1}}, steps=20, seeds=1)
    one = jaxgd.descend(jaxgd.Problem(lambda p: p[HOSTILE] ** 2, {HOSTILE: 1.0}), jaxgd.gd(0.1), steps=1)
    for page in (results.report.read_text("utf-8"), *(each._repr_html_() for each in (results, comparison, one))):
        assert "<script" not in page
        assert "&lt;script" in page


def test_failed_findings_and_many_runs_leave_notes():
    Path("mine.py").write_text("def find(results): return 1 / 0")
    runs = "".join(f"[runs.r{number}]\n" for number in range(MAX_EXPLAINED + 1))
    found = run(BOWL + runs, "findings=mine.py:find", "figures=false").summary()
    assert [each["explanation"] is None for each in found["runs"].values()] == [False] * MAX_EXPLAINED + [True]
    assert "ZeroDivisionError" in found["notes"][1]


def test_the_explorer_opens_on_the_configs_start_window_and_optimizers():
    explorer = explore(experiment.load("linear_regression"), Figure())
    assert list(explorer.runs) == ["gd", "momentum", "adagrad", "adam"]
    chex.assert_trees_all_close(explorer.runs["adagrad"].params["b"], -188.3668387495323, rtol=1e-9)
    assert explorer.limits.tolist() == [[-200, -101], [-5, 4.9]]
    assert len(explore(experiment.load("basins", ["steps=5"]), Figure()).runs) == 4


def test_explore_says_when_there_is_no_display():
    done = command("explore", "basins", MPLBACKEND="agg")
    assert (done.returncode, done.stderr.count("\n"), "needs a display" in done.stderr) == (2, 1, True)


@pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")
def test_compiled_code_is_kept_privately_and_damage_to_it_is_harmless(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    Path("mine.toml").write_text(f"figures = false\n{BOWL}[runs.one]")
    first = command("run", "mine.toml", "--json", XDG_CACHE_HOME=str(tmp_path))
    (folder,) = Path("jaxgd").iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    entries = list(folder.glob("*-cache"))
    entries[0].write_bytes(entries[0].read_bytes()[:100])
    again = command("run", "mine.toml", "--json", XDG_CACHE_HOME=str(tmp_path))
    assert (again.returncode, again.stdout, again.stderr) == (0, first.stdout, "")


@pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")
def test_a_cache_that_others_can_write_or_that_cannot_be_made_is_not_used(tmp_path, monkeypatch):
    Path("jaxgd").mkdir()
    Path("jaxgd").chmod(0o777)
    Path("file").touch()
    for home in (tmp_path, tmp_path / "file"):
        monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(home)})
        cache.keep_compiled_code()
        assert list(os.environ) == ["XDG_CACHE_HOME"]


def test_a_sweep_runs_on_a_scheduler():
    distributed = pytest.importorskip("distributed")
    Path("mine.toml").write_text(f"figures = false\n{BOWL}[sweeps.rates]\nlearning_rate = [0.4, 9]")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        done = CliRunner().invoke(app, ["run", "mine.toml", "--json", "--client", cluster.scheduler_address])
        assert cluster.scheduler.n_tasks > 0
    counts = json.loads(done.stdout)["sweeps"]["rates"]["counts"]
    assert (counts["converged"], counts["diverged"]) == (1, 1)


def test_a_folder_of_version_0_1_is_redrawn():
    shutil.copytree(Path(__file__).parent / "data" / "report-0.1", "old")
    found = as_json("report", "old")
    assert (list(found["figures"]), found["notes"]) == (["contour", "loss", "phase"], [])
    assert "Raise the step size to 0.24." in Path(found["report"]).read_text("utf-8")


def fail(*_, **__):
    raise KeyError("ours")


@pytest.mark.parametrize(
    ("owner", "name", "lost"),
    [
        (figures.loss, "compose", "The figure loss"),
        (axes, "set_scale", "The figure loss"),
        (preparing, "explain", "no explanation"),
    ],
    ids=["compose", "paint", "explain"],
)
def test_a_bug_of_ours_is_called_one_and_costs_nothing_else(monkeypatch, owner, name, lost):
    monkeypatch.setattr(owner, name, fail)
    with pytest.warns(RuntimeWarning, match="Traceback"):
        results = run(f"{BOWL}[runs.one]")
    (note,) = results.notes
    assert lost in note and "a bug in jaxgd: KeyError" in note
    assert "a bug in jaxgd" in results.report.read_text("utf-8")
    assert "contour" in results.figures and results.files["runs", "one"][""].is_file()


def test_a_usual_figure_is_silently_left_out_only_if_it_does_not_suit(monkeypatch):
    def refuse(*_, **__):
        raise jaxgd.InputError("another cause")

    monkeypatch.setattr(figures.loss, "compose", refuse)
    assert run(f"{BOWL}[runs.one]").notes == ["The figure loss was not drawn: another cause"]


def test_a_bug_in_a_built_in_problem_is_not_blamed_on_the_config(monkeypatch):
    monkeypatch.setitem(jaxgd.problems.KINDS, "beale", lambda: fail())
    with pytest.raises(KeyError, match="ours"):
        run('steps = 1\nproblem.kind = "beale"\nruns.one = { optimizer = "gd", learning_rate = 0.1 }')
