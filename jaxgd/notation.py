"""Models, losses and update rules as a reader would see them on a blackboard. Nothing is computed from these."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from jaxgd.core.problem import Problem
from jaxgd.expressions import Expression

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_FUNCTIONS = {
    "rosenbrock": "({a:g} − x)² + {b:g}(y − x²)²",
    "beale": "(1.5 − x + xy)² + (2.25 − x + xy²)² + (2.625 − x + xy³)²",
    "himmelblau": "(x² + y − 11)² + (x + y² − 7)²",
    "rastrigin": "x² + y² + {a:g}(2 − cos 2πx − cos 2πy)",
    "saddle": "x² − y²",
    "quadratic": "½(w − w*)ᵀH(w − w*)",
}
# The prediction from the linear part, and one row's loss.
_MODELS = {
    "least_squares": ("ŷ = {}", "(ŷ − y)²"),
    "logistic": ("p = σ({}), where σ(z) = 1/(1 + e⁻ᶻ)", "[−y·log p − (1 − y)·log(1 − p)]"),
    "softmax": ("p = softmax({})", "[−log p(y)]"),
}
_REDUCTIONS = {"sum": "Σ", "mean": "(1/n) Σ", "half_mean": "(1/2n) Σ"}
# Each optimizer's name in a sentence, and its update.
_OPTIMIZERS = {
    "gd": ("Plain descent", "θ ← θ − η·g"),
    "momentum": ("Momentum", "v ← β·v + g;  θ ← θ − η·v"),
    "nesterov": ("Nesterov's momentum", "v ← β·v + g;  θ ← θ − η·(g + β·v)"),
    "adagrad": ("Adagrad", "G ← G + g²;  θ ← θ − η·g/√G"),
    "optax.adagrad": ("Adagrad (optax)", "G ← G + g²;  θ ← θ − η·g/√(G + ε)"),
    "optax.rmsprop": ("RMSProp", "v ← β·v + (1 − β)·g²;  θ ← θ − η·g/√(v + ε)"),
    "optax.adam": ("Adam", "m, v ← averages of g, g²;  θ ← θ − η·m̂/(√v̂ + ε)"),
}
# Any other setting might change the rule.
_PLAIN_SETTINGS = {"optimizer", "learning_rate", "b1", "b2", "decay"}


def model_text(problem: Problem) -> str:
    """What a built-in linear model predicts; empty for any other problem."""
    if problem.kind not in _MODELS:
        return ""
    return _MODELS[problem.kind][0].format("b + w·x" if "b" in problem.layout.shapes else "w·x")


def loss_text(problem: Problem) -> str:
    """The formula of the loss; empty if it is the user's Python.

    >>> loss_text(Problem("x^4 - 3*x**2 + a x", numbers={"a": 2}))
    'x⁴ − 3·x² + a x, with a = 2'
    """
    smooth = _smooth_text(problem)
    return f"{smooth} + {problem.l1:g}·‖{'w' if problem.is_built_in else 'θ'}‖₁" if smooth and problem.l1 else smooth


def _smooth_text(problem: Problem) -> str:
    loss = inspect.unwrap(problem.loss)
    if problem.kind in _MODELS:
        penalty = f" + {problem.numbers['l2']:g}·‖w‖²" if problem.numbers.get("l2") else ""
        return f"{_REDUCTIONS[loss.reduction]} {_MODELS[problem.kind][1]}{penalty}"
    if isinstance(loss, Expression):
        values = " and ".join(f"{name} = {value:g}" for name, value in problem.numbers.items())
        return f"{_typeset(loss.text)}, with {values}" if values else _typeset(loss.text)
    if problem.kind not in _FUNCTIONS:
        return ""
    defaults = {name: keyword.default for name, keyword in inspect.signature(loss).parameters.items()}
    return _FUNCTIONS[problem.kind].format_map({**defaults, **problem.numbers})


def rule_text(settings: Mapping[str, Any]) -> str:
    """The update of parameters θ by the gradient g and step size η, given a run's settings; empty if not known."""
    family = _family(settings)
    plain = _PLAIN_SETTINGS | {"momentum", "nesterov"} if family in ("momentum", "nesterov") else _PLAIN_SETTINGS
    return _OPTIMIZERS[family][1] if family in _OPTIMIZERS and settings.keys() <= plain else ""


def optimizer_name(settings: Mapping[str, Any]) -> str:
    """What a sentence would begin with.

    >>> optimizer_name({"optimizer": "optax.sgd", "momentum": 0.9}), optimizer_name({"optimizer": "optax.lion"})
    ('Momentum', 'optax.lion')
    """
    family = _family(settings)
    return _OPTIMIZERS[family][0] if family in _OPTIMIZERS else family


def _family(settings: Mapping[str, Any]) -> str:
    if settings["optimizer"] != "optax.sgd":
        return settings["optimizer"]
    return "gd" if settings.get("momentum") is None else "nesterov" if settings.get("nesterov") else "momentum"


def _typeset(text: str) -> str:
    text = text.rpartition("=")[2].strip().replace("**", "^").replace("{", "(").replace("}", ")")
    text = re.sub(r"\^(-?[0-9]+)(?![0-9.eE]|\s*\^)", lambda power: power[1].translate(_RAISED), text)
    return text.replace("*", "·").replace("-", "−")
