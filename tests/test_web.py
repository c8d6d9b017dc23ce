from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from browser import PHONE, chromium, visit  # noqa: F401
from commands import empty_folder  # noqa: F401
from commands import jaxgd as command
from jax import lax
from matplotlib.backend_bases import MouseEvent
from matplotlib.figure import Figure

import jaxgd
from jaxgd import InputError, Problem
from jaxgd._compiler import Context
from jaxgd.web.javascript import Module, NotExportable

# ruff: noqa: F811
ROWS = np.random.default_rng(0).normal(size=(200, 2))
X = [338, 333, 328, 207, 226, 25, 179, 60, 208, 606]
Y = [640, 633, 619, 393, 428, 27, 193, 66, 226, 1591]
LESSON, START = jaxgd.least_squares(X, Y, "sum"), {"b": -120, "w": -4}
MARKUP = "</script><img src=x onerror=alert(1)>{{ 7 * 7 }}"


def settled(tab):
    tab.wait_for_function("() => frame === null")
    return tab


def path_in(tab, index):
    return np.reshape(settled(tab).evaluate(f"runs[{index}].path.join()").split(","), (-1, 2)).astype(float)


def path_of(problem, optimizer, **options):
    return problem.layout.flatten(jaxgd.descend(problem, optimizer, every=1, **options).path)


@pytest.fixture(scope="module")
def lesson():
    optimizers = {"gd": jaxgd.gd(1e-6), "adagrad": {"learning_rate": 1.0}}
    window = {"b": [-200, -101], "w": [-5, 4.9]}
    return jaxgd.explore(LESSON, optimizers, steps=100_000, init=START, window=window)


def test_lesson_1_ends_where_the_lesson_does_by_the_same_path(lesson, visit):
    tab = visit(lesson.html)
    assert len(lesson.html.encode()) < 100_000
    chex.assert_trees_all_close(path_in(tab, 0)[-1], np.array([-149.22912849448707, 2.556789952179512]), rtol=1e-9)
    expected = path_of(LESSON, jaxgd.adagrad(1.0), steps=100_000, init=START)
    chex.assert_trees_all_close(path_in(tab, 1), expected, rtol=1e-9, atol=1e-9)
    text = tab.inner_text("aside")
    assert "w ← −4 − 10⁻⁶ × (−1.131×10⁷) = 7.307" in text and "b ← −120 − 1 × (−1) = −119" in text
    assert text.count("limit 1") == 1 and "limit 1.145×10⁻⁶" in text
    tab.get_by_role("textbox", name="gd: step size").fill("1e-5")
    tab.keyboard.press("Enter")
    assert "diverged by step 24" in settled(tab).inner_text("aside")


def test_mouse_and_keyboard_change_the_view_and_a_link_brings_it_back(lesson, visit):
    tab = visit(lesson.html, "#steps=300&zoom=junk")
    box, (x, y) = tab.locator("#landscape").bounding_box(), tab.evaluate("[landscape.x(-150), landscape.y(1)]")
    tab.mouse.move(box["x"] + 100, box["y"] + 100)
    tab.mouse.down()
    tab.mouse.move(box["x"] + x, box["y"] + y)
    tab.mouse.up()
    tab.keyboard.press("Shift+ArrowUp")
    tab.get_by_role("slider", name="adagrad: step size").press("End")
    tab.get_by_label("One step on").click()
    tab.wait_for_url("**step=1*")
    chex.assert_trees_all_close(path_in(tab, 1)[:2], np.array([[-150, 1.99], [-50, 101.99]]), atol=0.3)
    again = settled(visit(lesson.html, tab.evaluate("location.hash")))
    assert again.inner_text("main") == tab.inner_text("main")
    again.click("#play")
    again.wait_for_function("() => view.step > 1")
    again.click("#reset")
    assert (settled(again).inner_text("#clock"), again.inner_text("#play")) == ("step 0", "Play")


def test_the_page_runs_inside_a_notebooks_frame(lesson, visit):
    tab = visit(f"<meta charset=utf-8>{lesson._repr_html_()}")
    cell = tab.frame_locator("iframe")
    cell.get_by_label("One step on").click()
    cell.get_by_text("w ← 7.307 −").wait_for()
    tab.frames[1].evaluate("writeAddress()")


def test_a_typed_function_on_a_phone(visit):
    assert command("explore", "-(3x^2 - x^4 - x)", "--html", "quartic.html", "--set", "init=2").exit_code == 0
    tab = visit(Path("quartic.html").read_text("utf-8"), "#momentum.on=1&momentum.momentum=0.5", **PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    right, _, left = sorted(np.roots([4, 0, -6, 1]), reverse=True)
    chex.assert_trees_all_close(np.ravel(tab.evaluate("model.minima")), np.array([right, left]), rtol=1e-9)
    x, y = tab.evaluate("[landscape.x(-1), landscape.y(0)]")
    tab.locator("#landscape").tap(position={"x": x, "y": y})
    limits = settled(tab).evaluate("[runs[0].limit, runs[1].limit]")
    chex.assert_trees_all_close(np.array(limits), np.array([2, 2 + 2 * 0.5]) / (12 * left**2 - 6), rtol=1e-6)


def test_a_users_own_loss_and_optimizer_run_and_their_words_stay_words(visit):
    def own(learning_rate, power):
        def update(gradients, count, params=None):
            return -learning_rate * jnp.tanh(gradients) / (1 + count) ** power, count + 1

        return optax.GradientTransformation(lambda params: 0, update)

    problem = Problem(lambda p, x: optax.huber_loss(p[0] + p[1] * x[:, 0], x[:, 1]).mean(), np.ones(2), ROWS)
    adam = optax.adam(optax.linear_schedule(0.25, 0.125, 32))
    optimizers = {MARKUP: {"optimizer": own, "learning_rate": 0.5, "power": 0.3}, "adam": adam}
    tab = visit(jaxgd.explore(problem, optimizers, steps=20, title=MARKUP).html)
    for index, optimizer in enumerate([own(0.5, 0.3), adam]):
        with jax.enable_x64():
            expected = jaxgd.scan(problem, optimizer, steps=20).path
        chex.assert_trees_all_close(path_in(tab, index)[1:], np.asarray(expected), rtol=1e-9, atol=1e-12)
    assert (tab.title(), tab.inner_text("h1"), tab.inner_text(".card b")) == (MARKUP,) * 3
    assert tab.locator("img").count() == 0


def many_operations(p):
    wide, grid = ROWS @ p, jnp.outer(p, p[::-1]) + jnp.eye(2)
    halved = lax.while_loop(lambda x: x[0] > 0.1, lambda x: (x[0] / 2, x[1] + 1), (jnp.abs(p[0]), 0))
    return [
        jax.grad(lambda p: jax.nn.logsumexp(ROWS * p, axis=1).mean() + p[jnp.array([1, 1, 0])] @ ROWS[:3, 0])(p),
        (jnp.max(wide), jnp.prod(p), jnp.all(wide > p[1]), jnp.any(wide > p[1]), wide[::-7].sum()),
        (grid @ grid.T, jnp.pad(p, 1).at[0].set(p[1]), jnp.concatenate([p, wide]).min(), jnp.clip(p, -1, 0.5)),
        (jnp.round(p * 5), jnp.floor(p).astype(int) // 2, p % 0.4, p**-3, jnp.sqrt(p), p.astype(jnp.float32) * 0.1),
        (jax.grad(lambda p: (jnp.tanh(p) * jax.nn.softplus(p) * jnp.arctan(p) * jnp.abs(p)).sum())(p), halved),
        (lax.erf(p * ROWS[:20]), lax.erfc(3 * p * ROWS[:20]), jnp.cumprod(grid, 1), lax.cumsum(wide**2, reverse=True)),
        lax.cond(p[0] > 0, jnp.sin, jnp.cos, p),
        lax.scan(lambda total, x: (total * x + 1, total), p[0], p, reverse=True),
    ]


def test_javascript_gives_what_jax_gives(visit):
    module = Module(Context.current())
    name, tab = module.function(many_operations, np.zeros(2)), visit("")
    for point in ([0.5, -1.3], [-2.7, 0.3]):
        with jax.enable_x64():
            expected = np.hstack(list(map(np.ravel, jax.tree.leaves(jax.jit(many_operations)(np.array(point))))))
        found = tab.evaluate(f"() => {{ {module.source} const out = []; {name}({point}, out); return out; }}")
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jax.scipy.special.digamma, "the operation digamma"),
        (lambda p: p[p[0].astype(int)], "as an index"),
        (lambda p: jax.random.normal(jax.random.key(p[0].astype(int))), "random numbers"),
        (lambda p: jax.pure_callback(np.sin, p, p), "calls back to Python"),
        (lambda p: jnp.abs(p * 1j), "complex128"),
        (lambda p: (np.sqrt(np.arange(60_000)) * p[0]).sum(), "1 MB"),
    ],
)
def test_what_cannot_be_exported_is_named(function, message):
    with pytest.raises(NotExportable, match=message):
        Module(Context.current()).function(function, np.zeros(2))


def test_a_refusal_names_the_optimizer():
    with pytest.raises(InputError, match="cannot run the optimizer noisy_sgd: it draws random numbers"):
        jaxgd.explore(LESSON, {"noisy_sgd": {"learning_rate": 1e-7}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x^2 + y^2 + z^2"], "has 3"),
        (["sqrt(x - 5)"], "not finite at the start, x = 1.8"),
        (["x^2", "--set", "learning_rate=-1"], "a positive number"),
        (["x^2 +"], "ends too soon"),
        (["rosenbrok"], "did you mean 'rosenbrock'"),
        (["x^2", "--set", "stps=5"], "did you mean 'steps'"),
        (["x^2", "--set", "steps=1e7"], "at most 1,000,000"),
        (["linear_regression", "--set", "batch_size=2"], "minibatches"),
    ],
)
def test_the_command_refuses_in_one_line_and_writes_nothing(arguments, message):
    result = command("explore", *arguments, "--html", "page.html")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and message in result.stderr
    assert not Path("page.html").exists()


def test_a_built_optimizer_has_a_limit_even_at_a_minimum_far_from_the_first_start(visit):
    tab = settled(visit(jaxgd.explore("sin(x^2/4)", {"built": optax.sgd(0.03)}).html, "#start=9"))
    curvature = 5.5 * np.pi  # x²/4, at the minimum near 8.3
    chex.assert_trees_all_close(tab.evaluate("runs[0].limit"), 2 / curvature / 0.03, rtol=1e-6)
    assert "limit 3.858" in tab.inner_text("aside")


def test_the_first_window_holds_a_path_that_swings_wide(visit):
    problem = Problem("(1 - x)^2 + 100(y - x^2)^2")
    tab = visit(jaxgd.explore(problem, {"adam": {"learning_rate": 0.02}}, steps=50).html)
    (low, high), path = np.transpose(tab.evaluate("model.window")), path_in(tab, 0)
    assert path[:, 1].max() > 1.5 and np.all((low < path) & (path < high))


def test_bounds_hold_the_start_and_the_steps(visit):
    problem = Problem("x^2", 3, bounds=(1, np.inf))
    tab = settled(visit(jaxgd.explore(problem, {"gd": jaxgd.gd(0.25)}, steps=3).html))
    assert tab.evaluate("[...runs[0].path]") == [3, 1.5, 1, 1]
    tab.evaluate("load('#start=-4')")
    assert "x ← 1 − 0.25 × 2 = 0.5, projected to 1" in settled(tab).inner_text("aside")


def test_the_window_follows_a_click_with_one_parameter():
    explorer = jaxgd.figures.explore("x^2", {"gd": {"learning_rate": 0.25}}, steps=3, figure=Figure())
    canvas = explorer.figure.canvas
    click = MouseEvent("button_press_event", canvas, *explorer.ax.transData.transform((-2, 1)), 1)
    canvas.callbacks.process(click.name, click)
    chex.assert_trees_all_close(explorer.lines["gd"][0].get_xydata()[:2], np.array([[-2, 4], [-1, 1.0]]), atol=0.1)
