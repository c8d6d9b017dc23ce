import pickle
from math import cos, e, exp, log, pi, sin, sqrt

import chex
import jax.numpy as jnp
import pytest

import jaxgd
from jaxgd import InputError, Problem

x, y = 0.7, -1.3


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x^4 - 3x^2 + x", x**4 - 3 * x**2 + x),
        ("f(x, y) = x² + 10y² − 2·xy", x**2 + 10 * y**2 - 2 * x * y),
        ("-x^2 + 2^-y + 2^3^x", -(x**2) + 2**-y + 2 ** (3**x)),
        ("(1 - x)**2 + 100(y - x^2)^2", (1 - x) ** 2 + 100 * (y - x**2) ** 2),
        ("1/2x^2 - x/y/2 - 1 - 2", x**2 / 2 - x / y / 2 - 3),
        ("sin 2x cos y + sinx", sin(2 * x) * cos(y) + sin(x)),
        ("sin(x)^2 + cos^2 y + sin x^2 + sin(x)y", sin(x) ** 2 + cos(y) ** 2 + sin(x**2) + sin(x) * y),
        ("xe^-x^2 + 2e^x + 1e-3y + 2e", x * exp(-(x**2)) + 2 * exp(x) + 1e-3 * y + 2 * e),
        ("2|y| + |x - 1| + max(x, y) + min(0, y)", 2.6 + 0.3 + x + y),
        ("ln x + log10(x) + √x + cos(2πx) + x⁻¹", log(x) + log(x, 10) + sqrt(x) + cos(2 * pi * x) + 1 / x),
        ("x(x + 1)(y - 1) + y^3 + exp(x)", x * (x + 1) * (y - 1) + y**3 + exp(x)),
        ("eˣ + 2ʸ + e⁻ˣ² + x²⁺¹ + sin²x + e²x", exp(x) + 2**y + exp(-(x**2)) + x**3 + sin(x) ** 2 + e**2 * x),
        ("1½x + ¾y + ½x²", 1.5 * x + 0.75 * y + x**2 / 2),
        ("sin2x + ln2x + log|y|^2 + sin cos x", sin(2 * x) + log(2 * x) + log(y**2) + sin(cos(x))),
        ("e^x sin y + e^xe^y + e^sin x + √2(y)", exp(x) * sin(y) + exp(x + y) + exp(sin(x)) + sqrt(2) * y),
        ("e^{-x^2} + 2^{x y}", exp(-(x**2)) + 2 ** (x * y)),
        ("(" * 400 + "x" + ")" * 400, x),
    ],
    ids=lambda value: str(value)[:20],
)
def test_text_means_what_it_does_on_a_blackboard(text, value):
    chex.assert_trees_all_close(Problem(text)({"x": x, "y": y}), value, rtol=1e-13)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["__import__('os').mkdir('made')"], "'__import__' is unknown"),
        (["x.real"], "'real' is unknown"),
        (["x[0]"], r"'\[' has no meaning"),
        (["sni(x)"], "did you mean 'sin'"),
        (["-log σ(x)"], "'σ' is unknown"),
        (["f(x) = a x^2"], "a is not an argument"),
        ([r"\frac{1}{2}x^2"], "LaTeX"),
        (["(x + 1"], "ends too soon"),
        ([""], "ends too soon"),
        (["x 2"], "'2' is out of place"),
        *(([text], "two readings") for text in ("xe^-2x", "3e^xy", "e^-0.5(x - 1)^2", "3cos 2π(x - 1)")),
        (["max(x)"], "two arguments"),
        (["sin(x, y)"], "one argument"),
        (["2 + pi"], "no parameter"),
        (["x+" * 500 + "x"], "1,000 characters"),
        (["x^2", {"y": 1}], "'y' is given a value"),
        (["x^2 + y", [1, 2, 3]], "each of x, y"),
        (["x^2", {"x": [1, 2]}], "one number"),
        (["x^2", 1, [1, 2]], "takes no data"),
    ],
)
def test_bad_text_is_refused_in_one_sentence(arguments, message):
    with pytest.raises(InputError, match=message):
        Problem(*arguments)


def test_a_huge_power_overflows_at_once():
    assert Problem("x + 9^9^9^9")({"x": 0.0}) == float("inf")


def test_starts_and_numbers_name_the_variables():
    assert Problem("y + x", [1, 2]).init == {"x": 1, "y": 2}
    assert Problem("L(w, b) = (2w + b - 5)^2", [1, 2]).init == {"w": 1, "b": 2}
    assert Problem("L(w) = w1^2 + w2(w2 - 1)", [1, 2]).init == {"w1": 1, "w2": 2}
    assert Problem("f(weight, a) = a(weight - 1)", [3, 2])({"weight": 3.0, "a": 2.0}) == 4
    assert Problem("theta^2 + w1 w2", 3).init == {"theta": 3, "w1": 3, "w2": 3}
    problem = pickle.loads(pickle.dumps(Problem("a weight^2 + e", {"weight": 3, "e": 1}, numbers={"a": 2})))
    assert (problem(problem.init), problem.with_numbers(a=1)(problem.init), problem.keywords) == (19, 10, ["a"])


def test_text_and_named_arguments_descend_like_a_loop():
    start = {"x": -4.0, "y": 1.5}
    expected = {"x": -4 * 0.98**5, "y": 1.5 * 0.8**5}
    for loss in ("x^2 + 10y^2", lambda y, x, a=10.0: x**2 + a * y**2):
        run = jaxgd.descend(Problem(loss, start), jaxgd.gd(0.01), steps=5)
        chex.assert_trees_all_close(run.params, expected, rtol=1e-12)


def test_one_named_argument_is_the_number_or_the_dictionary_as_the_function_needs():
    for loss in (lambda x: jnp.square(x), lambda x: x**2, lambda x: x["x"] ** 2):
        assert Problem(loss, {"x": 3.0})({"x": 3.0}) == 9
    line = Problem(lambda b, w, rows: jnp.sum(b + w * rows), {"w": 2.0, "b": 1.0}, [1.0, 2.0])
    assert line(line.init) == 8


def test_a_config_takes_a_typed_function_with_its_numbers(tmp_path):
    config = tmp_path / "typed.toml"
    config.write_text(
        'figures = false\n[problem]\nkind = "x^2 + a y^2"\na = 10\ninit = { x = -4, y = 1.5 }\n'
        '[sweeps.s]\noptimizer = "gd"\nlearning_rate = 0.01\nsteps = 5\nproblem.a = [10, 20]\n'
    )
    table = jaxgd.experiment.prepare(jaxgd.experiment.load(config), tmp_path / "out")().sweeps["s"]
    chex.assert_trees_all_close(table["params.y"].values.tolist(), [1.5 * 0.8**5, 1.5 * 0.6**5], rtol=1e-12)
