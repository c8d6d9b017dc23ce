import doctest
import io
import subprocess
import sys
from functools import cache
from xml.etree import ElementTree

import chex
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backend_bases import MouseEvent
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image, ImageSequence
from sklearn.metrics import confusion_matrix

import jaxgd
from jaxgd import InputError, descend, figures, gd, sweep
from jaxgd._compiler import xla
from jaxgd.figures import style
from jaxgd.figures.drawing import output

X = np.array([338, 333, 328, 207, 226, 25, 179, 60, 208, 606.0])
Y = np.array([640, 633, 619, 393, 428, 27, 193, 66, 226, 1591.0])
LESSON, START = jaxgd.least_squares(X, Y, "sum"), {"b": -120, "w": -4}
CLASSES = np.repeat([0, 1, 2], 20)
CLOUD = np.random.default_rng(0).normal(size=(60, 3)) + 2 * np.eye(3)[CLASSES]


@cache
def lesson(rate):
    return descend(LESSON, jaxgd.adagrad(rate) if rate == 1 else gd(rate), steps=100_000, init=START)


@cache
def momentum_map():
    axes = {"learning_rate": np.linspace(0.002, 0.18, 60), "momentum": np.linspace(0, 0.9, 40)}
    return sweep(jaxgd.quadratic([1, 25]), "optax.sgd", axes, steps=300)


def drawn(figure, results, **options):
    canvas = FigureCanvasAgg(Figure(layout="constrained"))
    return figure(
        results, ax=canvas.figure.add_subplot(projection="3d" if figure is figures.surface else None), **options
    )


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def colour_at(ax, x, y):
    ax.figure.canvas.draw()
    across, up = ax.transData.transform((x, y)).astype(int)
    return to_hex(np.asarray(ax.figure.canvas.buffer_rgba())[::-1][up, across] / 255)


def finite(places):
    return places[np.isfinite(places).all(axis=1)]


def test_the_lessons_picture_has_its_window_levels_and_zigzag():
    ax = drawn(figures.contour, lesson(1e-6), window={"w": [-5, 4.9], "b": [-200, -101]}, levels=50)
    assert (ax.get_xlim(), ax.get_ylim(), ax.get_xlabel(), ax.get_ylabel()) == ((-200, -101), (-5, 4.9), "b", "w")
    assert len(ax.collections[0].levels) == 51
    star, path = (line.get_xydata() for line in ax.lines[:2])
    chex.assert_trees_all_close(star[0], np.array([-188.4331966573, 2.6694549668]), rtol=1e-9)
    chex.assert_trees_all_close(path[:300, 1], lesson(1e-6).path["w"][:300], rtol=0)
    chex.assert_trees_all_close(path[-1], np.array([-149.22912849448707, 2.556789952179512]), rtol=1e-9)
    assert len(path) < 1500


def test_the_mean_loss_lies_under_runs_on_the_sum():
    scene = figures.contour.scene(lesson(1e-6), window=[[-200, -101], [-5, 4.9]], levels=5, resolution=9, per_row=True)
    expected = [[np.mean((b + w * X - Y) ** 2) for b in np.linspace(-200, -101, 9)] for w in np.linspace(-5, 4.9, 9)]
    chex.assert_trees_all_close(scene.content["losses"]["values"], np.array(expected), rtol=1e-9)


def test_a_diverged_run_leaves_the_window_without_stretching_it():
    ax = drawn(figures.contour, lesson(1e-5))
    assert -250 < ax.get_xlim()[0] < -188.5 and 2.7 < ax.get_ylim()[1] < 30
    assert legend(ax)[0].endswith("diverged")
    low, high = drawn(figures.loss, [lesson(1e-5), lesson(1)]).get_ylim()
    assert low < lesson(1).loss and lesson(1).losses[0] < high < 1e12


def test_paths_in_three_dimensions_lie_on_the_ground():
    run = descend(jaxgd.quadratic([1, 3]), gd(0.1), steps=30)
    x, y, height = drawn(figures.surface, run, scale="linear").lines[1].get_data_3d()
    chex.assert_trees_all_close(height, (x**2 + 3 * y**2) / 2, atol=1e-3)


def test_a_slice_says_how_much_it_leaves_out():
    run = descend(jaxgd.quadratic([3, 1, 2]), gd(0.05), steps=40)
    squares = (run.path["w"] - run.params["w"]) ** 2

    def note(plane):
        return figures.contour.scene(run, plane=plane, resolution=8).words["note"]

    assert f" {squares[:, 2].sum() / squares.sum():.1%}" in note(["w[0]", "w[1]"])
    assert f" {squares[:, 1].sum() / squares.sum():.1%}" in note("hessian")
    assert " 0.0%" in note("path") and " 0.0%" not in note("random")


def test_curves_hold_the_runs_own_numbers():
    run = lesson(1)
    steps, gaps = drawn(figures.gap, run).lines[0].get_data()
    chex.assert_trees_all_close(gaps, run.losses[steps.astype(int)] - 101936.72989589, atol=1e-6)
    steps, values = drawn(figures.parameters, run, coordinates="w").lines[0].get_data()
    chex.assert_trees_all_close(values, run.path["w"][steps.astype(int)], rtol=0)
    sizes = drawn(figures.step_sizes, descend(LESSON, gd(1e-6), steps=20, init=START)).lines[0].get_ydata()
    chex.assert_trees_all_close(sizes, np.full(21, 1e-6), rtol=1e-9)


@pytest.mark.parametrize("size", [2, 30])
def test_sharpness_stands_against_two_over_the_step_size(size):
    run = descend(jaxgd.quadratic(np.linspace(1, 25, size)), gd(0.05), steps=9)
    measured, limit = (np.array(line.get_ydata()) for line in drawn(figures.sharpness, run, samples=4).lines)
    chex.assert_trees_all_close((measured, limit), (np.full(4, 25.0), np.full(2, 40.0)), rtol=1e-4)


def test_a_vertical_boundary_is_drawn():
    run = descend(jaxgd.logistic(CLOUD[:, :2], CLASSES == 0), gd(0.1), steps=0, init={"b": -1, "w": [2, 0]})
    ax = drawn(figures.fit, run)
    boundary = finite(ax.lines[2].get_xydata())
    chex.assert_trees_all_close(boundary[:, 0], np.full(len(boundary), 0.5), atol=1e-9)
    chex.assert_trees_all_close(np.ptp(boundary[:, 1]), np.ptp(ax.get_ylim()), rtol=1e-9)


def test_softmax_regions_and_counts_follow_the_logits():
    for width in (2, 3):
        run = descend(jaxgd.softmax(CLOUD[:, :width], CLASSES), gd(0.5), steps=50)
        content = figures.fit.scene(run).content
        rows = CLOUD if width == 3 else finite(content["lines"][0]["places"])
        logits = np.pad(run.params["b"] + rows @ run.params["w"], [(0, 0), (1, 0)])
        if width == 3:
            assert np.array_equal(content["table"]["counts"], confusion_matrix(CLASSES, logits.argmax(axis=1)).T)
        else:
            assert np.diff(np.sort(logits))[:, -1].max() < 0.05 and set(content["regions"].flat) == {0, 1, 2}


def test_a_networks_curve_uses_its_own_activation():
    run = descend(jaxgd.network(CLOUD[:, 0], CLOUD[:, 1], hidden=(3,), activation="relu"), gd(0.1), steps=5)
    x, y = figures.fit.scene(run).content["lines"][0]["places"].T
    first, last = run.params["layers"]
    chex.assert_trees_all_close(
        y, np.maximum(x[:, None] * first["w"] + first["b"], 0) @ last["w"][:, 0] + last["b"], atol=1e-12
    )


def test_the_phase_diagram_has_polyaks_border_and_best_setting():
    ax = drawn(figures.phase, momentum_map(), theory=True)
    rate, momentum = finite(ax.lines[0].get_xydata()).T
    chex.assert_trees_all_close(rate, (2 + 2 * momentum) / 25, atol=0.003)
    chex.assert_trees_all_close(ax.lines[1].get_xydata()[0], np.array([1 / 9, 4 / 9]), rtol=0.06)
    assert colour_at(ax, 0.13, 0.1) == style.STATUS_COLOURS["diverged"] != colour_at(ax, 0.13, 0.8)


def test_a_heatmap_is_not_transposed_and_sorts_its_axes():
    table = momentum_map()
    scene = figures.heatmap.scene(table.isel(momentum=slice(None, None, -1)), value="steps", scale="linear")
    assert np.array_equal(scene.content["shaded"]["values"], table["steps"].values.T)


def test_basins_name_each_of_himmelblaus_minima():
    starts = {"init.x": np.linspace(-4, 4, 24), "init.y": np.linspace(-4, 4, 16)}
    ax = drawn(figures.basins, sweep(jaxgd.himmelblau(), gd(0.005), starts, steps=400))
    keys = dict(zip(legend(ax), ax.get_legend().legend_handles, strict=True))
    for label, (x, y) in {"to (3, 2)": (2, 3), "to (−2.81, 3.13)": (-2, 2), "to (3.58, −1.85)": (3, -3)}.items():
        assert colour_at(ax, x, y) == to_hex(keys[label].get_facecolor())


def test_final_loss_shows_the_median_over_seeds_and_marks_divergence():
    table = sweep(LESSON, gd, {"learning_rate": [1e-8, 1e-7, 1e-2], "seed": [0, 1, 2]}, steps=200, batch_size=2)
    line, lost = drawn(figures.final_loss, table).lines
    chex.assert_trees_all_close(line.get_ydata()[:2], np.median(table["loss"][:2], axis=1), rtol=1e-12)
    assert lost.get_xdata().tolist() == [1e-2]


def test_a_comparison_lists_the_best_first():
    rates = {"learning_rate": {"log": [1e-3, 1]}}
    result = jaxgd.compare(jaxgd.quadratic([1, 25]), {"gd": rates, "adagrad": rates}, steps=20, budget=4, seeds=2)
    ax = drawn(figures.comparison, result)
    assert [text.get_text() for text in ax.get_yticklabels()] == [one.name for one in result.standings]
    chex.assert_trees_all_close(ax.lines[2].get_xdata(), result.standings[1].scores, rtol=0)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_text_comes_through_as_typed_and_no_setting_changes():
    before, texts = dict(matplotlib.rcParams), ["_under", "$5 & $\\bad{", '<b>"it\'s"', "价格"]
    scene = figures.fit.scene({texts[0]: lesson(1)}, features=texts[1], target=texts[2], title=texts[3])
    shown = set(ElementTree.fromstring(figures.render(scene, "svg")).itertext())
    assert {"_under: converged", *texts[1:]} <= shown
    assert figures.render(scene, "pdf").startswith(b"%PDF")
    assert dict(matplotlib.rcParams) == before


def test_a_stored_scene_is_drawn_alike_without_jax(tmp_path):
    scenes = [figures.contour.scene(lesson(1e-5)), figures.fit.scene(lesson(1)), figures.phase.scene(momentum_map())]
    for index, scene in enumerate(scenes):
        figures.save_scene(scene, tmp_path / f"{index}.npz")
    script = """
import sys
from jaxgd import figures
scenes = [figures.load_scene(f"{index}.npz") for index in range(3)]
for index, scene in enumerate(scenes):
    figures.draw(scene, file=f"{index}.png")
assert not {"jax", "xarray", "pandas", "matplotlib.pyplot"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert all((tmp_path / f"{n}.png").read_bytes() == figures.render(scene) for n, scene in enumerate(scenes))


def test_an_animation_with_no_file_plays_in_pyplot():
    matplotlib.use("agg")
    page = figures.race(lesson(1), frames=12, resolution=8).to_jshtml()
    pyplot.close()
    assert page.count("data:image/png") == 12


def test_a_scene_is_made_without_matplotlib():
    script = """
import sys, jaxgd
assert jaxgd.figures.available() and jaxgd.figures.scene("contour", jaxgd.himmelblau(), resolution=4)
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["race", "fitting"])
def test_animations_show_the_first_steps_and_the_last(name):
    scene = figures.scene(name, lesson(1), frames=14)
    assert scene.content["frames"].tolist() == [*range(11), 215, 4642, 100_000]
    frames = [
        np.asarray(one.convert("RGB")) for one in ImageSequence.Iterator(Image.open(io.BytesIO(figures.render(scene))))
    ]
    assert len(frames) == 14 and frames[0][0, 0].tolist() == [255] * 3
    assert (frames[0][:250] != frames[-1][:250]).any()  # above the step counter


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("name", ["contour", "surface", "profile", "loss", "gap", "parameters", "sharpness", "fit"])
def test_runs_that_never_move_or_overflow_at_once_are_drawn(name):
    for run in (descend(LESSON, gd(1e-6), steps=0), descend(LESSON, gd(1e300), steps=5)):
        ax = drawn(figures.find(name), run)
        ax.figure.canvas.draw()
        assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all() and ax.get_xlabel()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: figures.scene("contuor", lesson(1)), "did you mean 'contour'"),
        (lambda: figures.race.check(["level"]), "did you mean 'levels'"),
        (lambda: figures.contour(lesson(1), window={"b": [1, 0]}), r"\[low, high\]"),
        (lambda: figures.contour([lesson(1), descend(jaxgd.least_squares(X, -Y, "sum"), gd(0), steps=0)]), "different"),
        (lambda: figures.contour(lesson(1), window=[[0, 1]]), "for each of b, w"),
        (lambda: figures.profile(lesson(1), window=[[0, 1], [0, 1]]), "for each of b"),
        (lambda: figures.contour(lesson(1), plane="hesian"), "did you mean 'hessian'"),
        (lambda: figures.contour(lesson(1), plane=["b"]), "two names"),
        (lambda: figures.surface(lesson(1), view=30), "two angles"),
        (lambda: figures.gap(lesson(1), xscale="lg"), "did you mean 'log'"),
        (lambda: figures.phase(momentum_map(), select=0.5), "axes to values"),
        (lambda: figures.fit(lesson(1), predict=lambda params, x: params["c"]), "predict failed: KeyError"),
        (lambda: figures.loss(momentum_map()), "takes a run"),
        (lambda: figures.explore(LESSON, step=9, figure=Figure()), "did you mean 'steps'"),
        (lambda: figures.phase(lesson(1)), "takes the table"),
        (lambda: figures.final_loss(momentum_map()), "use select"),
        (lambda: figures.loss(lesson(1), file="loss.jpeg"), "png, svg, pdf"),
        (lambda: figures.load_scene(io.BytesIO(b"text")), "not a stored figure"),
    ],
)
def test_bad_input_gets_one_message(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_the_explorer_follows_the_mouse_without_compiling(monkeypatch):
    canvas = FigureCanvasAgg(Figure((10.5, 5.6)))
    given = {
        "gd": {"learning_rate": 1e-6},
        "heavy": {"optimizer": "optax.sgd", "learning_rate": 1e-6, "momentum": 0.9},
    }
    explorer = figures.explore(LESSON, given, steps=100_000, init=START, figure=canvas.figure)
    canvas.draw()
    chex.assert_trees_all_close(explorer.runs["gd"].params["b"], -149.22912849448707, rtol=1e-9)
    monkeypatch.setattr(xla, "executable", lambda *_: pytest.fail("compiled again"))

    def click(transform, place):
        for name in ("button_press_event", "button_release_event"):
            canvas.callbacks.process(name, MouseEvent(name, canvas, *transform.transform(place), button=1))

    click(explorer.ax.transData, (-150, 1))
    chex.assert_trees_all_close(explorer.lines["heavy"][0].get_xydata()[0], np.array([-150, 1.0]), atol=0.3)
    click(explorer.momentum.ax.transData, (0.5, 0.5))
    chex.assert_trees_all_close(explorer.runs["heavy"].settings["momentum"], 0.5, atol=0.01)
    click(explorer.sliders["gd"].ax.transData, (-5, 0.5))
    assert explorer.verdicts["gd"].get_text().startswith("diverged")
    click(explorer.switches["heavy"].ax.transAxes, (0.15, 0.5))
    assert explorer.lines["gd"][0].get_visible() and not explorer.lines["heavy"][0].get_visible()
    patched = np.array(canvas.buffer_rgba())
    canvas.draw()
    assert np.mean(patched != np.asarray(canvas.buffer_rgba())) < 1e-4


def test_the_explorer_says_when_there_is_no_display(monkeypatch):
    monkeypatch.setattr(matplotlib, "get_backend", lambda: "agg")
    with pytest.raises(InputError, match="needs a display"):
        figures.explore(LESSON)


def test_a_failed_optimizer_does_not_stretch_a_comparison():
    rates = {"gd": {"learning_rate": 0.01}, "sgd": {"learning_rate": 10}}
    result = jaxgd.compare(jaxgd.quadratic([1, 25]), rates, steps=300, seeds=1)
    low, high = drawn(figures.comparison, result).get_xlim()
    assert result.standings[1].failures and 0 < low < result.winner.median < high < 1


def test_sharpness_shows_momentums_own_limit_and_none_for_adam():
    bowl = jaxgd.quadratic([1, 25])
    runs = [descend(bowl, "sgd", {"learning_rate": 0.05, "momentum": 0.5}, steps=9)]
    runs += [descend(bowl, "adam", {"learning_rate": 0.05}, steps=9)]
    (rule,) = figures.sharpness.scene(runs).content["rules"]
    chex.assert_trees_all_close(rule["value"], (2 + 2 * 0.5) / 0.05, rtol=1e-6)


def test_losses_from_one_factory_share_a_picture_only_if_they_are_equal():
    def run(centre, dtype="float64"):
        return descend(jaxgd.Problem(lambda p: ((p - centre) ** 2).sum(), np.zeros(2)), gd(0.1), steps=3, dtype=dtype)

    assert len(figures.contour.scene([run(1.0), run(1.0, "float32")], resolution=4).content["paths"]) == 2
    with pytest.raises(InputError, match="different problems"):
        figures.contour.scene([run(1.0), run(2.0)])


def test_a_profile_holds_the_steps_that_lie_off_its_curve():
    run = descend(jaxgd.quadratic([1, 25]), gd(0.01), steps=5)
    low, high = drawn(figures.profile, run).get_ylim()
    assert low < 0 < run.losses[0] < high


def test_the_explorers_first_step_sizes_are_stable_at_the_minima():
    explorer = figures.explore(jaxgd.himmelblau(), figure=FigureCanvasAgg(Figure()).figure)
    assert [explorer.runs[name].status for name in ("gd", "momentum")] == ["converged"] * 2


def test_the_window_holds_all_of_a_path_that_swings_wide_and_arrives():
    settings = {"learning_rate": 4 / 31**2, "momentum": (29 / 31) ** 2}
    run = descend(jaxgd.quadratic([1, 900]), "optax.sgd", settings, steps=400, init=1)
    ax = drawn(figures.contour, run)
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    assert np.abs(run.path["w"]).max() > 10 and np.all((low < run.path["w"]) & (run.path["w"] < high))


def test_pictures_of_a_typed_function_find_its_minima():
    content = figures.profile.scene("x^4 - 3x^2 + x").content
    right, _, left = sorted(np.roots([4, 0, -6, 1]), reverse=True)
    chex.assert_trees_all_close(content["minima"][:, 0], np.array([right, left]), rtol=1e-9)
    assert content["limits"][0, 0] < left and content["limits"][0, 1] > 1.8
    ax = drawn(figures.contour, "x^2 + y^2", resolution=4)
    assert ax.get_aspect() == 1 and ax.get_xlim()[0] < -1.8
    run = descend(jaxgd.Problem("(x - 1)^2 + 5", 3), gd(0.25), steps=3)
    chex.assert_trees_all_close(
        figures.gap.scene(run).content["lines"][0]["values"], 4 / 4.0 ** np.arange(4), rtol=1e-9
    )
    assert figures.race.scene(run, frames=3).content["frames"].tolist() == [0, 1, 3]


def test_runs_of_one_optimizer_are_named_by_what_differs():
    runs = [descend(LESSON, gd(1e-6), steps=0, init={"b": b, "w": 1}) for b in (0, 2.5)]
    labels = [line["label"] for line in figures.loss.scene(runs, status=False).content["lines"]]
    assert labels == ["gd, learning_rate=1e-06, from (0, 1)", "gd, learning_rate=1e-06, from (2.5, 1)"]


def test_first_use_from_several_threads_at_once():
    script = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
names = ["contour", "phase", "loss", "fit", "comparison", "race", "final_loss", "gap"]
barrier = threading.Barrier(len(names))
def use(name):
    barrier.wait()
    return getattr(jaxgd.figures, name).name, len(jaxgd.figures.available())
for _ in range(5):
    import jaxgd
    assert list(ThreadPoolExecutor(len(names)).map(use, names)) == [(name, 21) for name in names]
    for module in [module for module in sys.modules if module.startswith("jaxgd")]:
        del sys.modules[module]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_figure_and_problem_is_a_public_name():
    assert all(getattr(figures, name) is kind and name in figures.__all__ for name, kind in figures.available().items())
    assert figures.available().keys() == output._PAINTERS.keys()
    assert all(getattr(jaxgd, name) is make for name, make in jaxgd.problems.KINDS.items())


def test_a_confusion_matrix_counts_every_row():
    x, y = np.random.default_rng(0).normal(size=(10_000, 3)), np.arange(10_000) % 4 == 0
    run = jaxgd.descend(jaxgd.logistic(x, y), "gd", {"learning_rate": 1.0}, steps=20)
    assert figures.scene("fit", run).content["table"]["counts"].tolist() == [[7500, 2500], [0, 0]]


@pytest.mark.parametrize("name", figures.available())
@pytest.mark.filterwarnings("ignore:Animation was deleted")
def test_a_figures_example_runs(name):
    """pytest's own search for doctests does not find the docstrings that are put together."""
    matplotlib.use("agg")
    example = doctest.DocTestParser().get_doctest(figures.find(name).__doc__, {}, name, None, 0)
    try:
        results = doctest.DocTestRunner().run(example)
        assert results.attempted and not results.failed and pyplot.gcf().axes[0].has_data()
    finally:
        pyplot.close("all")
