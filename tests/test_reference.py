"""The API reference: every public function is in it, with its arguments, its result and an example."""

import inspect
import pkgutil
import pydoc
import re
from pathlib import Path

import pytest

import jaxgd
from jaxgd import figures

PAGE = (Path(__file__).parent.parent / "docs/api.rst").read_text("utf-8")
LISTED = [f"jaxgd.{name}" for name in re.findall(r"^   ([\w.]+)$", PAGE, re.MULTILINE)]
FUNCTIONS = [name for name in LISTED if name.rpartition(".")[2].islower()]


def test_every_public_name_is_listed():
    for package in (jaxgd, figures):
        names = {f"{package.__name__}.{name}" for name in package.__all__ if callable(getattr(package, name))}
        assert names <= set(LISTED)


@pytest.mark.parametrize("name", [*FUNCTIONS, "jaxgd.Problem", "jaxgd.figures.History"])
def test_each_argument_is_described(name):
    function = pkgutil.resolve_name(name)
    text, signature = inspect.getdoc(function), inspect.signature(function)
    arguments = text.partition("Args:\n")[2].partition("\n\n")[0]
    described = ", ".join(re.findall(r"^    (\w[\w, ]*):", arguments, re.MULTILINE))
    assert set(re.findall(r"\w+", described)) == set(signature.parameters)
    assert "Returns:" in text or signature.return_annotation is None or inspect.isclass(function)
    assert ">>> " in text


def test_help_shows_the_keywords_that_are_passed_on():
    def shown(function):
        return "".join(pydoc.plain(pydoc.render_doc(function)).split())  # each has a line of its own

    assert "budget:int=32" in shown(jaxgd.compare) and "degree:int=1" in shown(jaxgd.fit)
    assert all("steps=<unchanged>" in shown(function) for function in (jaxgd.replay, jaxgd.Run.rerun))
    assert "contour(results,/,*,plane=None" in shown(figures.contour)


@pytest.mark.parametrize(
    ("name", "arguments", "wrong", "right"),
    [
        ("descend", 2, "step", "steps"),
        ("descend", 2, "tol", "tolerance"),
        ("compare", 2, "trials", "budget"),
        ("Run.rerun", 1, "max_iter", "steps"),
        ("sweep", 2, "batchsize", "batch_size"),
        ("compare", 2, "budgets", "budget"),
        ("compare", 2, "tolerence", "tolerance"),
        ("fit", 1, "standardize", "standardise"),
        ("replay", 1, "step", "steps"),
        ("least_squares", 2, "bound", "bounds"),
        ("gd", 0, "learningrate", "learning_rate"),
        ("figures.loss", 1, "fiel", "file"),
        ("Problem", 2, "number", "numbers"),
    ],
)
def test_a_wrong_keyword_names_the_function_and_the_nearest(name, arguments, wrong, right):
    message = f"^{name.removeprefix('figures.')}: unknown keyword '{wrong}'; did you mean '{right}'"
    with pytest.raises(TypeError, match=message) as caught:
        pkgutil.resolve_name(f"jaxgd.{name}")(*[None] * arguments, **{wrong: 1})
    assert isinstance(caught.value, jaxgd.InputError)
