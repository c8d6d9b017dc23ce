import math

import numpy as np
import pytest

from jaxgd import InputError, check_gradient

random = np.random.default_rng(0)
X = np.column_stack([np.ones(40), random.normal(size=(40, 2)) * [1, 5]])
Y, W = (random.random(40) < 0.4).astype(float), np.array([0.5, -1.0, 0.2])


def squares(w):
    return np.mean((X @ w - Y) ** 2)


def slope(w):
    return 2 * X.T @ (X @ w - Y) / 40


def entropy(w, sign=-1):
    p = 1 / (1 + np.exp(sign * (X @ w)))
    return -np.sum(Y * np.log(p) + (1 - Y) * np.log(1 - p))


def errors(w, sign=-1):
    return X.T @ (1 / (1 + np.exp(sign * (X @ w))) - Y)


@pytest.mark.parametrize(
    ("loss", "gradient", "at"),
    [
        (squares, slope, W),
        (squares, slope, np.linalg.lstsq(X, Y)[0]),
        (squares, slope, 1e8 * W),
        (lambda w: 1e6 + squares(w), slope, [0, 0, 0]),
        (lambda w: np.float32(squares(w.astype(np.float32))), lambda w: slope(w).astype(np.float32), W),
        (entropy, errors, np.ones(3)),
        (lambda w: entropy(w * [1, 1, 60]), lambda w: errors(w * [1, 1, 60]) * [1, 1, 60], np.zeros(3)),
        (entropy, errors, 2 * np.ones(3)),
        (lambda w: np.abs(w).sum(), np.sign, [0.0, 1.0]),
        (math.log, lambda x: 1 / x, 1e-5),
        (lambda x: math.sin(1000 * x), lambda x: 1000 * math.cos(1000 * x), 30),
        (lambda p: p["b"] * np.sum(p["w"]), lambda p: {"b": sum(p["w"]), "w": [p["b"]] * 2}, {"b": 2, "w": [1, 3]}),
        (lambda w, b: b * np.sum(w), lambda w, b: ([b, b], sum(w)), {"b": 2, "w": [1, 3]}),
        (lambda w: np.sum(np.multiply(w, w, out=w)), lambda w: np.multiply(w, 2, out=w), np.ones((2, 2))),
    ],
)
def test_a_right_gradient_passes(loss, gradient, at):
    found = check_gradient(loss, gradient, at)
    assert found.ok and "agrees" in str(found), found


@pytest.mark.parametrize(
    ("gradient", "fault", "words"),
    [
        (lambda w: -slope(w), "sign", "sign flipped."),
        (lambda w: slope(w) / 2, "factor", "1/2 of"),
        (lambda w: slope(w) * 40, "factor", "40 times what it should be. If that is the number of rows"),
        (lambda w: slope(w) * -20, "factor", "flipped, and in size is 20 times"),
        (np.zeros_like, "factor", "is 0, and should not be"),
        (lambda w: slope(w) * 1.001, "factor", "1.001 times"),
        (lambda w: slope(w) * [1, -1, 1], "coordinate", "for [1] has its sign flipped"),
        (lambda w: slope(w) * [0, 1, 1], "coordinate", "for [0] is 0"),
        (lambda w: slope(w) + np.array([0, 0, np.cos(w[0])]), "coordinate", "for [2] is wrong"),
        (lambda w: slope(w)[[1, 0, 2]], "order", "for [0], [1]"),
        (lambda w: slope(w) - 0.2 * w, "term", "lacks a term of 0.2 times"),
        (lambda w: 2 * X.T @ X @ w / 40, "term", "off by a constant"),
        (lambda w: slope(w)[:, None], "shape", "shape (3, 1), where the parameters have shape (3,)"),
        (lambda w: X * (X @ w - Y)[:, None], "shape", "a sum over the rows"),
        (lambda w: None, "shape", "no numbers"),
        (lambda w: slope(w) / 0, "not_finite", "not finite"),
        (lambda w: slope(w) ** 3, "other", "term by term"),
    ],
)
def test_each_fault_is_named(gradient, fault, words):
    found = check_gradient(squares, gradient, W)
    assert (found.ok, found.fault) == (False, fault) and words in str(found), found


@pytest.mark.parametrize("at", [np.ones(3), np.zeros(3)])
def test_lesson_2s_slip_is_a_sign_whether_or_not_the_loss_shares_it(at):
    assert check_gradient(entropy, errors, at, args=[1]).fault == "sign"
    found = check_gradient(entropy, lambda w: errors(w, 1), at)
    assert found.fault == "sign" and "1/(1 + exp(z))" in found.message
    assert ("does not show at the given point" in found.message) == (not at.any())


def test_a_loss_that_hides_its_slope_is_not_called_right():
    assert check_gradient(lambda w: 1e20 + squares(w), lambda w: 2 * slope(w), W).fault == "unclear"
    found = check_gradient(lambda w: w**2 @ [1e16, 1], lambda w: w * [2e16, -2], [1, 1])
    assert "For [1], rounding hides the slope" in found.message


def test_a_large_constant_slope_does_not_hide_a_small_wrong_one():
    found = check_gradient(lambda w, c: w @ c, lambda w, c: c * [1, -1], [1, 2], args=np.array([1e6, 1]))
    assert found.coordinates == ("[1]",)
    assert not check_gradient(lambda w: w**2 @ [1e5, 10], lambda w: (w * [2e5, 20]).astype(int), [1, 2]).ok


@pytest.mark.parametrize(
    ("loss", "at", "message"),
    [
        (lambda w: X @ w, W, r"shape \(40,\)"),
        (lambda w: w[5], W, "the loss failed: IndexError"),
        (lambda w: np.log(w[1]), W, "the loss is nan"),
        (lambda w: random.random(), W, "from call to call"),
        (squares, "here", "real numbers"),
        (3.0, W, "two functions"),
    ],
)
def test_what_cannot_be_checked_is_refused(loss, at, message):
    with pytest.raises(InputError, match=message):
        check_gradient(loss, slope, at)
