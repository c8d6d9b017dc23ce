"""R-style formulas, through formulaic.

formulaic evaluates terms as Python. It never sees a column's name: each is replaced by an alias
such as `_c3_` on the way in, and put back in the names of features on the way out.
"""

import ast
import keyword
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.tables.table import Column, Table, check_size

_ALIAS = re.compile(r"_c(\d+)_")
_POWER = re.compile(r"(_c\d+_)\s*\*\*")
_TOKEN = re.compile(
    r"""`(?P<ticked>[^`]*)` | \bQ\((?P<q>["'])(?P<quoted>.*?)(?P=q)\) | "[^"]*" | '[^']*' | \^
    | (?<![\w.)\]]) (?P<word>[^\W\d][\w.]*+) (?!\s*(\(|=(?!=)))  # but not a function or its keyword
    """,
    re.VERBOSE,
)
_DOT = re.compile(r""" "[^"]*" | '[^']*' | (?<![\w.)\]]) (\.) (?![\w.]) """, re.VERBOSE)

# Each takes and gives plain data.
_KNOWN = re.compile(
    r"_c\d+_|abs|round|pow|log(2|10)?|exp(2|10)?|I|C|center|scale|standardize|poly|bs|cc|cr|cs"
    r"|contr\.(treatment|SAS|sum|helmert|diff|poly)|Treatment|Sum|Helmert|Diff|Poly|np\.(where|clip|round|pi|e)"
)
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop, ast.List, ast.Tuple, ast.Load)
_CORRECTED = {"exp10": lambda x: 10.0**x}  # formulaic's is x¹⁰
_MAX_PROBES = 20


def _is_plain(node: ast.AST) -> bool:
    if isinstance(node, ast.Name | ast.Attribute):
        name = ast.unparse(node)
        return bool(_KNOWN.fullmatch(name)) or (name[:3] == "np." and isinstance(vars(np).get(name[3:]), np.ufunc))
    if isinstance(node, ast.Constant):  # formulaic pastes a call's text into a string, which a quote would end
        return not re.search(r"""["'`\\]""", str(node.value))
    if isinstance(node, ast.keyword):
        return node.arg is not None and not node.arg.startswith("_") and _is_plain(node.value)
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)
    return (is_call or isinstance(node, _ARITHMETIC)) and all(map(_is_plain, ast.iter_child_nodes(node)))


def code_in(saved: dict[str, Any]) -> list[str]:
    """The terms that hold more than arithmetic, NumPy's ufuncs and the known transforms. Nothing is evaluated."""
    from formulaic import Formula

    if not isinstance(saved["terms"], str) or "~" in saved["terms"]:  # formulaic evaluates a left side as it parses
        return [restored(str(saved["terms"]), saved["names"])]
    with _explained(saved["names"]):
        terms: Any = Formula(saved["terms"])
        factors = [factor.expr for term in terms for factor in term.factors]
        code = [text for text in factors if "`" in text or not _is_plain(ast.parse(text, mode="eval").body)]
    return [restored(text, saved["names"]) for text in code]


def aliased(formula: str, table: Table) -> tuple[str, str]:
    """The formula's left and right sides, with aliases for columns, and `^` as the power that R means."""
    from formulaic.transforms import TRANSFORMS

    def swap(token: re.Match[str]) -> str:
        word = token["word"]
        if word and word not in table.columns and (keyword.iskeyword(word) or word.split(".")[0] in TRANSFORMS):
            return word
        if word and word not in table.columns:
            whole = next((name for name in table.names if name.startswith(word) and name in formula), None)
            if whole and not whole.isidentifier():
                raise InputError(f"in a formula, a name such as {whole!r} needs backticks: `{whole}`")
        if name := token["ticked"] or token["quoted"] or word:
            return f"_c{table.names.index(table.find(name))}_"
        return "**" if token[0] == "^" else token[0]

    left, _, right = _TOKEN.sub(swap, formula).rpartition("~")
    if not right.strip():
        raise InputError(f"formula {formula!r} has no terms; write it like y ~ a + b")
    return left.strip(), right.strip()


def restored(text: str, names: list[str]) -> str:
    return _ALIAS.sub(lambda alias: names[i] if (i := int(alias[1])) < len(names) else alias[0], text)


def mentioned(text: str, names: list[str]) -> list[str]:
    return list(dict.fromkeys(restored(alias[0], names) for alias in _ALIAS.finditer(text)))


@contextmanager
def _explained(names: list[str]) -> Iterator[None]:
    from formulaic.errors import DataMismatchWarning

    try:
        with warnings.catch_warnings(action="ignore"):  # values that are not finite are reported by row
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except InputError:
        raise
    except DataMismatchWarning as warning:
        unseen = re.sub(r"np\.\w+\((.*?)\)", r"\1", str(warning).partition("{")[2].rpartition("}")[0])
        raise InputError(f"the fit never saw the category {unseen}; remove its rows, or fit again") from None
    except Exception as error:  # a formula is code, so it can raise anything
        cause = restored(str(error).strip().split("\n")[0], names)
        raise InputError(f"cannot use the formula: {cause}; write it like y ~ a + log(b) + C(c)") from None


def resolve(right: str, names: list[str], others: Callable[[], list[str]]) -> tuple[str, list[str]]:
    """The right side with `.` written out as `others()`, and the columns that its terms use."""
    from formulaic import Formula, SimpleFormula

    if any(token[1] for token in _DOT.finditer(right)):
        everything = " + ".join(f"_c{names.index(name)}_" for name in others())
        right = _DOT.sub(lambda token: f"({everything})" if token[1] else token[0], right)
    with _explained(names):
        terms = Formula(right)
        if not isinstance(terms, SimpleFormula):
            raise ValueError("it has more than one part")
    if lost := set(_POWER.findall(right)) - set(_POWER.findall(str(terms))):
        name = restored(min(lost), names)
        raise InputError(f"in a formula, {name}^2 is just {name}, as in R; for a power, write I({name}^2)")
    return right, mentioned(str(terms), names)


def _to_json(state: Any) -> Any:
    """Dicts become pairs, because JSON would turn their integer keys into strings."""
    if isinstance(state, dict):
        return {"pairs": [[key, _to_json(value)] for key, value in state.items()]}
    if isinstance(state, np.ndarray):
        return {"array": state.tolist()}
    if isinstance(state, list | tuple):
        return [_to_json(item) for item in state]
    return state.item() if isinstance(state, np.generic) else state


def _from_json(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    return np.array(state["array"]) if "array" in state else {k: _from_json(v) for k, v in state["pairs"]}


def _evaluate(saved: dict[str, Any], table: Table, columns: dict[str, Column]) -> tuple[np.ndarray, list[str], Any]:
    import pandas as pd
    from formulaic import Formula, ModelSpec
    from formulaic.parser.types import Factor

    names = saved["names"]
    data = {
        f"_c{names.index(name)}_": c.values if c.labels is None else pd.Categorical.from_codes(c.values, c.labels)
        for name, c in columns.items()
    }
    frame = pd.DataFrame(data, index=range(len(table)))
    with _explained(names):
        terms: Any = Formula(saved["terms"])
        check_size("with the formula's terms, the table", len(table), sum(_width(term, frame) for term in terms))
        levels = _from_json(saved.get("levels", {"pairs": []}))
        matrix = ModelSpec(
            formula=terms,
            output="numpy",
            na_action="ignore",
            transform_state=_from_json(saved.get("state", {"pairs": []})),
            encoder_state={k: (Factor.Kind.CATEGORICAL, {"categories": v}) for k, v in levels.items()},
        ).get_model_matrix(frame, context=_CORRECTED)
        spec: Any = matrix.model_spec
        kept = [i for i, name in enumerate(spec.column_names) if name != "Intercept"]
        x = np.asarray(matrix, float)[:, kept]
    features = [restored(re.sub(r"\[(?:T\.)?(.*?)(?:\.0)?\]", r"[\1]", spec.column_names[i]), names) for i in kept]
    if not np.isfinite(x).all():
        row, column = np.argwhere(~np.isfinite(x))[0]
        raise table.error(f"{features[column]} is not finite here; correct the row or the formula", row)
    return x, features, spec


def _width(term: Any, frame: Any) -> int:
    """About how many columns a term makes, worked out before they are made."""

    def width(code: str) -> int:
        columns = [frame[alias[0]] for alias in _ALIAS.finditer(code)]
        counts = [c.nunique() for c in columns if code.startswith("C(") or c.dtype == "category"]
        degree = re.match(r"(?:poly|bs|cr|cc|cs)\(.*?[ =](\d+)[,)]", code)
        return int(degree[1]) if degree else 1 if re.search("[<>]|==", code) else max(counts, default=1)

    return math.prod(width(factor.expr) for factor in term.factors)


def learn(
    terms: str, names: list[str], table: Table, columns: dict[str, Column]
) -> tuple[np.ndarray, list[str], dict[str, Any]]:
    """The features, their names, and what `replay` needs to make them again."""
    saved: dict[str, Any] = {"terms": terms, "names": names}
    x, features, spec = _evaluate(saved, table, columns)
    levels = {k: state["categories"] for k, (_, state) in spec.encoder_state.items() if "categories" in state}
    saved |= {"state": _to_json(spec.transform_state), "levels": _to_json(levels)}
    saved["intercept"] = "Intercept" in spec.column_names
    saved["rowwise"] = _is_rowwise(saved, table, columns, x)
    return x, features, saved


def _is_rowwise(saved: dict[str, Any], table: Table, columns: dict[str, Column], x: np.ndarray) -> bool:
    """Whether the rows at the features' extremes give the same alone. I(x / np.max(x)) remembers nothing, so fails."""
    extremes = np.column_stack([x.argmin(axis=0), x.argmax(axis=0)]).ravel()
    for row in list(dict.fromkeys([0, len(x) - 1, *extremes]))[:_MAX_PROBES]:
        one = slice(row, row + 1)
        try:
            alone = _evaluate(saved, replace(table, rows=table.rows[one]), {k: c.take(one) for k, c in columns.items()})
        except InputError:
            return False
        if alone[0].shape != x[one].shape or (abs(alone[0] - x[one]) > 1e-9 * abs(x).max(axis=0)).any():
            return False
    return True


def replay(saved: dict[str, Any], table: Table, columns: dict[str, Column]) -> np.ndarray:
    x = _evaluate(saved, table, columns)[0] if saved["rowwise"] else None
    if x is None or not _is_rowwise(saved, table, columns, x):
        raise InputError(
            f"the terms {restored(saved['terms'], saved['names'])!r} depend on other rows, so they cannot be "
            "applied to a new table; fit again with center(), scale() or fixed numbers"
        )
    return x
