"""Losses as people write them: the text `x^4 - 3x^2 + x`, or a function with one argument for each parameter.

Text is parsed by Lark and evaluated from the tables here. None of it is ever run as Python.
"""

import inspect
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import chex
import jax
import jax.numpy as jnp

from jaxgd.errors import InputError, nearest
from jaxgd.names import Tree
from jaxgd.validation import is_number

if TYPE_CHECKING:
    import lark

MOST_CHARACTERS = 1000
FIRST_START, OTHER_STARTS = 1.8, 1.2  # positive, for log and sqrt, and unlikely to be a minimum or on a diagonal
CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    **{name: getattr(jnp, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "sqrt", "cbrt")},
    **{name: getattr(jnp, name) for name in ("asin", "acos", "atan", "arcsin", "arccos", "arctan", "abs", "sign")},
    **{name: getattr(jnp, name) for name in ("log", "log2", "log10", "floor", "ceil")},
    **{name: getattr(jax.nn, name) for name in ("sigmoid", "softplus", "relu")},
    "ln": jnp.log,
    "erf": jax.lax.erf,
    "min": jnp.minimum,
    "max": jnp.maximum,
}
_OF_TWO = ("min", "max")
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_WORD = r"[^\W\d]\w*"
_NUMBER_OR_WORD = re.compile(f"{_NUMBER}|({_WORD})")
_VARIABLE = re.compile(r"(?:[^\W\d_]|alpha|beta|gamma|theta|phi|mu)(?:_?[0-9]+)?")
_SYMBOLS = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/", "√": " sqrt "})
_BRACES = str.maketrans("{}", "()")
_HEADING = re.compile(r"^\s*\w+\s*(?:\(([\w\s,]*)\)\s*)?=")  # f(x, y) =
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁺⁻⁽⁾ⁱⁿʰ-ʸˡˢˣᴬ-ᵡᶛ-ᶿ]+")
_FRACTION = re.compile("([0-9]*)([¼½¾⅐-⅞])")
_FUNCTION = rf"(?:{'|'.join(FUNCTIONS)})\b"
# By precedence `e^-2x` is x/e² and `cos 2π(x - 1)` is x − 1, which is seldom what is meant.
_AMBIGUOUS = re.compile(
    rf"(?<![^\W\d])e\s*\^\s*-?"
    rf"(?:(?>{_NUMBER})\(|(?:(?>{_NUMBER})|(?!{_FUNCTION}){_WORD}\s+)(?!{_FUNCTION}|e\b){_WORD})"
    rf"|(?<![^\W\d])(?!sqrt){_FUNCTION}(?:\s*(?:(?>{_NUMBER})|pi|π))+\("
)
# Where two readings fit, the parser takes the longer, so `sin 2x` is sin(2x). A function's name ends such an argument.
_GRAMMAR = rf"""
    ?start: sum
    ?sum: product | sum "+" product -> add | sum "-" product -> subtract
    ?product: signed | product "*" signed -> multiply | product "/" signed -> divide | product factor -> multiply
    ?signed: factor | numeral | "-" signed -> negate | "+" signed
    ?factor: symbol | raised{{group}} | raised{{call}} | bare_call
    ?symbol: raised{{name}}
    ?numeral: raised{{number}}
    ?raised{{base}}: base | base "^" signed -> power
    ?group: "(" sum ")"
    call: FUNCTION "(" sum ("," sum)* ")"
    bare_call: FUNCTION argument -> call
        | FUNCTION "^" number (argument | group) -> call_to_power
    ?argument: symbol | numeral | raised{{call}} | bare_call | argument symbol -> multiply
    name: NAME
    number: NUMBER
    FUNCTION.2: /{_FUNCTION}/
    NAME: /{_WORD}/
    NUMBER: /{_NUMBER}/
    %ignore /\s+/
"""


def _power(base: chex.Numeric, exponent: chex.Numeric) -> jax.Array:
    # A whole power is a product, whose derivatives are finite at 0.
    is_whole = isinstance(exponent, float) and exponent.is_integer() and abs(exponent) <= 1024
    return jnp.power(base, int(exponent) if is_whole else exponent)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": jnp.add,
    "subtract": jnp.subtract,
    "multiply": jnp.multiply,
    "divide": jnp.divide,
    "negate": lambda value: -value,
    "power": _power,
    "number": float,
    "call": lambda name, *arguments: FUNCTIONS[name](*arguments),
    "call_to_power": lambda name, exponent, argument: _power(FUNCTIONS[name](argument), exponent),
}


@dataclass(frozen=True)
class Expression:
    """A typed loss. Its `numbers` are the names that are not parameters, with their values."""

    text: str
    parameters: tuple[str, ...]
    numbers: tuple[tuple[str, float], ...] = ()

    def __call__(self, params: Mapping[str, chex.Numeric], **numbers: chex.Numeric) -> chex.Numeric:
        values = {**CONSTANTS, **dict(self.numbers), **numbers, **params}
        operations: dict[str, Callable[..., Any]] = {**_OPERATIONS, "name": values.get}
        tree = _parsed(self.text, (*self.parameters, *dict(self.numbers)))
        results: dict[int, chex.Numeric] = {}
        for node in tree.iter_subtrees():  # children come first
            results[id(node)] = operations[node.data](*(results.get(id(part), part) for part in node.children))
        return results[id(tree)]

    @property
    def __signature__(self) -> inspect.Signature:
        numbers = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x) for name, x in self.numbers]
        return inspect.Signature([inspect.Parameter("params", inspect.Parameter.POSITIONAL_ONLY), *numbers])


@dataclass(frozen=True)
class ByName:
    """`function(x, y, …)` as a loss of the one dictionary {"x": …, "y": …}."""

    function: Callable[..., Any]
    parameters: tuple[str, ...]

    def __call__(self, params: Mapping[str, Tree], *data: Tree, **keywords: Any) -> Any:
        return self.function(*(params[name] for name in self.parameters), *data, **keywords)

    @property
    def __signature__(self) -> inspect.Signature:
        rest = list(inspect.signature(self.function).parameters.values())[len(self.parameters) :]
        return inspect.Signature([inspect.Parameter("_params", inspect.Parameter.POSITIONAL_ONLY), *rest])


def is_typed(text: str) -> bool:
    """Whether this is meant as a function, where it could also be the name of a problem or a file.

    >>> [is_typed(text) for text in ("x^2", "x/2", "xy", "rosenbrok", "least-squares", "my runs/x.toml", "runs/first")]
    [True, True, True, False, False, False, False]
    """
    if re.search(r"\.[a-z]{2,4}$", text):
        return False
    has_operator = bool(re.search(r"[^\w\s./\\:~-]", text) or _SUPERSCRIPTS.search(text))
    words = filter(None, _NUMBER_OR_WORD.findall(text))
    return has_operator or all(re.fullmatch(f"(?:{'|'.join(FUNCTIONS)}|[xyz])+|.[0-9]?", word) for word in words)


def as_loss(loss: Any, init: Tree, data: Tree, numbers: Mapping[str, Any]) -> tuple[Any, Tree]:
    """A `Problem`'s loss as a function of one pytree, and its start.

    >>> loss, start = as_loss("3x^2 + sin 2y", {"x": 2}, None, {})
    >>> start, float(loss({"x": 2.0, "y": 0.0}))
    ({'x': 2.0, 'y': 1.2}, 12.0)
    """
    if isinstance(loss, str):
        if data is not None:
            raise InputError("a typed function takes no data; write the loss in Python, as loss(params, data)")
        return _typed(loss, init, numbers)
    names = named_arguments(loss, init, data)
    return (ByName(loss, names) if names else loss), init


def _typed(text: str, init: Tree, numbers: Mapping[str, Any]) -> tuple[Expression, dict[str, float]]:
    given = init if isinstance(init, Mapping) else {}
    tree = _parsed(text, tuple(map(str, [*given, *numbers])))
    used = sorted({str(node.children[0]) for node in tree.find_data("name")})
    if unused := [name for name in [*given, *numbers] if name not in used]:
        raise InputError(f"{unused[0]!r:.40} is given a value, but is not in the function {text!r:.60}")
    names = [name for name in used if name not in numbers and (name in given or name not in CONSTANTS)]
    if not names:
        raise InputError(f"the function {text!r:.60} has no parameter; use one, such as x")
    names = _in_heading_order(text, names, given)
    start = dict.fromkeys(names, OTHER_STARTS) | {names[0]: FIRST_START} | dict(given)
    if init is not None and not isinstance(init, Mapping):
        values = list(init) if getattr(init, "ndim", 0) or isinstance(init, list | tuple) else [init] * len(names)
        if len(values) != len(names):
            raise InputError(f"init has {len(values)} numbers; expected one for each of {', '.join(names)}")
        start = dict(zip(names, values, strict=True))
    for name, value in {**start, **numbers}.items():
        if not is_number(value):
            raise InputError(f"{name} must be one number in a typed function, but is {value!r:.40}")
    fixed = tuple((name, float(value)) for name, value in numbers.items())
    return Expression(text, tuple(names), fixed), {name: float(start[name]) for name in names}


def _arguments(text: str) -> list[str]:
    heading = _HEADING.match(unicodedata.normalize("NFKC", text))
    return re.findall(_WORD, heading[1] or "") if heading else []


def _in_heading_order(text: str, names: list[str], given: Collection[str]) -> list[str]:
    """`L(w, b) = …` says which the parameters are, and their order. `L(w) = w1 + w2` says neither."""
    listed = _arguments(text)
    if not listed or not set(listed) <= set(names):
        return names
    if strays := [name for name in names if name not in listed and name not in given]:
        raise InputError(f"{strays[0]} is not an argument of {text!r:.60}; list it there, or give it a value")
    return list(dict.fromkeys([*listed, *names]))


def named_arguments(loss: Any, init: Tree, data: Tree) -> tuple[str, ...]:
    """The function's first arguments, if they are the names in `init`."""
    if not isinstance(init, dict) or not isinstance(loss, FunctionType | partial | jax.stages.Wrapped):
        return ()
    arguments = [each for each in inspect.signature(loss).parameters.values() if each.kind < each.VAR_POSITIONAL]
    names = tuple(each.name for each in arguments[: len(init)])
    if set(names) != set(init) or len(arguments) < len(init) + (data is not None):
        return ()
    if len(names) == 1:  # `lambda x: x["x"] ** 2` takes the whole dictionary, and `lambda x: x ** 2` cannot
        for start, found in ((init, ()), (init[names[0]], names)):
            try:
                jax.eval_shape(lambda params: loss(params, *([] if data is None else [data])), start)
            except Exception:  # the run will report it, if neither reading works
                continue
            return found
        return ()
    return names


@cache
def _parser() -> "lark.Lark":
    from lark import Lark  # only typed functions need it

    return Lark(_GRAMMAR, parser="lalr", lexer="basic")


@lru_cache(maxsize=64)
def _parsed(text: str, declared: tuple[str, ...]) -> "lark.Tree":
    from lark import UnexpectedCharacters, UnexpectedToken

    if len(text) > MOST_CHARACTERS:
        raise InputError(f"a typed function may have {MOST_CHARACTERS:,} characters; write a longer one in Python")
    failure = f"cannot read the function {text!r:.60}"
    if "\\" in text:
        raise InputError(f"{failure}: it holds a LaTeX command; write it as in 1/2 x^2 + sin(y)")
    spaced = _spaced(_plain(text), (*declared, *_arguments(text)), failure)
    if unclear := _AMBIGUOUS.search(spaced):
        raise InputError(f"{failure}: {unclear[0]!r:.40} has two readings; add brackets, as in e^(2x) or sin(2(x + 1))")
    try:
        tree = _parser().parse(spaced)
    except UnexpectedCharacters as error:
        raise InputError(f"{failure}: {error.char!r} has no meaning here; write it as in x^2 + 3sin(y)") from None
    except UnexpectedToken as error:
        fault = "it ends too soon" if error.token.type == "$END" else f"{str(error.token)!r} is out of place"
        raise InputError(f"{failure}: {fault}; check its brackets and operators") from None
    for node in tree.iter_subtrees():
        if node.data in ("call", "call_to_power"):
            name, count = node.children[0], len(node.children) - 1 if node.data == "call" else 1
            if count != (2 if name in _OF_TWO else 1):
                raise InputError(f"{failure}: {name} takes {'two arguments' if name in _OF_TWO else 'one argument'}")
    return tree


def _plain(text: str) -> str:
    """With one spelling for each operator, and without a leading `f(x) =`."""
    text = _FRACTION.sub(lambda found: f"({found[1]} + {unicodedata.numeric(found[2])})", text)
    text = _SUPERSCRIPTS.sub(_as_power, text)
    text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS | _BRACES).replace("**", "^")
    return re.sub(r"\|([^|]*)\|", r" abs(\1)", _HEADING.sub("", text))


def _as_power(superscripts: re.Match[str]) -> str:
    """`²` as `^2`, and `⁻ˣ²` as `^(-x^2)`."""
    exponent = re.sub(r"(?<=[a-z)])(?=[0-9])", "^", unicodedata.normalize("NFKC", superscripts[0]))
    return f"^{exponent} " if exponent.isdigit() else f"^({exponent})"


def _spaced(text: str, declared: Collection[str], failure: str) -> str:
    """With a space between names that are written together, as in `xy` and `sin2x`."""
    # A letter that only ever stands before a bracket, as in σ(x), is more likely a function than a parameter.
    words = (found[1] or "" for found in _NUMBER_OR_WORD.finditer(text) if not text.startswith("(", found.end()))
    alone = filter(_VARIABLE.fullmatch, words)
    known = sorted({*declared, *alone, *FUNCTIONS, *CONSTANTS, "x", "y", "z"} - {""}, key=len, reverse=True)
    one_name = re.compile("|".join([*map(re.escape, known), "(?<=sin|cos|tan)[0-9]+", "(?<=ln)[0-9]+"]))

    def split(found: re.Match[str]) -> str:
        if (word := found[1]) is None:
            return found[0]
        if "".join(names := one_name.findall(word)) != word:
            guess = nearest(word, FUNCTIONS)
            fix = "write a product as a*(x + 1), and name a parameter with one letter or give it a start"
            fix = f"did you mean {guess!r}? If not, {fix}" if guess else fix
            raise InputError(f"{failure}: {word!r:.40} is unknown; {fix}")
        return " ".join(names)

    return _NUMBER_OR_WORD.sub(split, text)
