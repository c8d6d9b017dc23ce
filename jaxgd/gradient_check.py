"""Checks a gradient that was derived by hand against finite differences of its loss, and names the fault."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxgd.arrays import as_numbers
from jaxgd.errors import InputError, call_user_code
from jaxgd.expressions import named_arguments
from jaxgd.names import Layout, Tree
from jaxgd.signatures import public
from jaxgd.storage.markup import html_prose, text_table

MAX_COORDINATES = 1000
_NEARBY_POINTS, _STEP_SIZES, _SHOWN = 3, 8, 8
_PRECISION = 1e-5  # relative; a smaller fault passes
_COLUMNS = ["parameter", "your gradient", "the loss's slope"]


@dataclass(frozen=True, repr=False)
class GradientCheck:
    """`fault` is None, "sign", "factor", "coordinate", "order", "term", "shape", "not_finite", "other" or "unclear"."""

    fault: str | None
    message: str
    factor: float | None = None  # the gradient over the slope, where that is one number
    coordinates: tuple[str, ...] = ()  # those that are wrong
    rows: tuple[tuple[str, float, float], ...] = ()  # a few coordinates, with the gradient and the slope

    @property
    def ok(self) -> bool:
        return self.fault is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{self.message}\n\n{text_table(_COLUMNS, self.rows)}" if self.rows else self.message

    def _repr_html_(self) -> str:
        return html_prose(self.message, columns=_COLUMNS, rows=self.rows)


@public
def check_gradient(
    loss: Callable[..., Any], gradient: Callable[..., Any], at: Tree, *, args: Sequence[Any] = ()
) -> GradientCheck:
    """Compares `gradient` with central differences of `loss`, at `at` and at three points near it.

    Args:
        loss: from the parameters to one number. It may use NumPy and any Python.
        gradient: from the parameters to the gradient, in their shape.
        at: a number, an array or a dictionary of them. Of over 1,000 numbers, a fixed sample is checked. If its keys
            name the functions' first arguments, as for `loss(b, w)`, the gradient may be a tuple in their order.
        args: more arguments for both functions, such as the data.

    Returns:
        A `GradientCheck`, which has `ok` and prints what is wrong.

    >>> import numpy as np
    >>> from jaxgd import check_gradient
    >>> print(check_gradient(lambda w: np.sum(w**2), lambda w: w, [1.0, 2.0]).message)
    The gradient is 1/2 of what it should be. A square's derivative has a factor of 2, which a ½ in the loss cancels.
    """
    if not (callable(loss) and callable(gradient)):
        raise InputError("check_gradient takes two functions and a point, as in check_gradient(loss, gradient, w)")
    layout = Layout(at := _as_arrays(at))
    args = args if isinstance(args, tuple | list) else [args]
    if isinstance(at, dict) and len(at) > 1:
        loss, gradient = _by_name(loss, at), _by_name(gradient, at)
    if not layout.size:
        raise InputError("at holds no parameters; give a number, an array or a dictionary of them")
    start, random = as_numbers(layout.flatten(jax.tree.map(np.asarray, at)), "at"), np.random.default_rng(0)
    chosen = np.sort(random.permutation(layout.size)[:MAX_COORDINATES])
    names = np.array([name or "the parameter" for name in layout.coordinates()])[chosen].tolist()

    def call(name: str, function: Callable[..., Any], point: np.ndarray) -> Any:
        params = layout.unflatten(point.copy())  # which the function may change
        params = np.asmatrix(params) if isinstance(at, np.matrix) else params
        return call_user_code(f"{name} failed", lambda: function(params, *args))

    def loss_at(point: np.ndarray) -> float:
        try:
            return _one_number(call("the loss", loss, point))
        except InputError:  # a step may leave the loss's domain
            return np.nan

    def gradient_at(point: np.ndarray) -> np.ndarray:
        return layout.flatten(jax.tree.map(np.asarray, _as_arrays(call("the gradient", gradient, point))))

    with np.errstate(all="ignore"), jax.enable_x64():
        value, given = _one_number(call("the loss", loss, start)), _as_arrays(call("the gradient", gradient, start))
        if not np.isfinite(value):
            raise InputError(f"the loss is {value} at this point; check at one where it is finite")
        if loss_at(start) != value:
            raise InputError("the loss differs from call to call; fix its random numbers or its batch first")
        if wrong_shape := _wrong_shape(Layout(given), layout):
            return GradientCheck("shape", wrong_shape)
        if not np.isfinite(gradient_at(start)).all():
            return GradientCheck("not_finite", "The gradient is not finite here, though the loss is. Look for a 0/0.")
        # One point can hide a fault: at 0, σ(z) and σ(−z) are equal.
        offsets = 0.1 * np.where(start, np.abs(start), 1) * random.uniform(-1, 1, (_NEARBY_POINTS, layout.size))
        nearby = [_near(loss_at, start, offset) for offset in offsets]
        points = [start, *(x for x in nearby if np.isfinite(loss_at(x)) and np.isfinite(gradient_at(x)).all())]
        theirs = np.array([gradient_at(point)[chosen] for point in points], float)
        slopes, errors = np.array([[_slope(loss_at, point, index) for point in points] for index in chosen]).T
        # Constants and whole numbers fit any precision, so they are no sign of float32.
        if _is_single_precision(theirs) and np.ptp(theirs, axis=0).any() and (theirs % 1).any():
            errors += _PRECISION * np.abs(theirs).max()
        return _diagnosis(_Slopes(theirs, slopes, errors), np.array(points)[:, chosen], names, layout.size)


def _by_name(function: Callable[..., Any], at: dict[str, Any]) -> Callable[..., Any]:
    """`function(b, w)` as a function of {"b": …, "w": …}, which names the parts of a tuple that it returns."""
    if not (names := named_arguments(function, at, data=None)):
        return function

    def of_dictionary(params: dict[str, Any], *args: Any) -> Any:
        result = function(*(params[name] for name in names), *args)
        has_parts = np.iterable(result) and not isinstance(result, dict) and len(list(result)) == len(names)
        return dict(zip(names, result, strict=True)) if has_parts else result

    return of_dictionary


def _as_arrays(value: Any) -> Tree:
    """A list of numbers is one array, and a list of arrays of several shapes stays a list."""
    if isinstance(value, dict):
        return {name: _as_arrays(part) for name, part in value.items()}
    with suppress(ValueError, TypeError):
        return value if value is None or isinstance(value, np.matrix) else np.array(value, float)
    return list(map(_as_arrays, value)) if isinstance(value, list | tuple) else value


def _one_number(value: Any) -> float:
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "fiu":
        got = f"an array of shape {np.shape(value)}; sum or average it" if np.size(value) != 1 else f"{value!r:.40}"
        raise InputError(f"the loss must return one number, but returned {got}")
    return float(np.asarray(value).item())


def _wrong_shape(given: Layout, wanted: Layout) -> str:
    def described(layout: Layout) -> str:
        parts = [f"{name} of shape {shape}" if name else f"shape {shape}" for name, shape in layout.shapes.items()]
        return ", ".join(parts) or "no numbers"

    if given.shapes == wanted.shapes:
        return ""
    hint = ""
    if given.size == wanted.size and given.shapes.keys() == wanted.shapes.keys():
        hint = " The update would broadcast the two, or fail. Reshape or transpose it."
    elif given.size > wanted.size:
        hint = " Is a sum over the rows missing, or does an (n, 1) array meet an (n,) one?"
    return f"The gradient has the wrong shape: {described(given)}, where the parameters have {described(wanted)}.{hint}"


def _is_single_precision(values: np.ndarray) -> bool:
    return bool(np.array_equal(values, values.astype(np.float32), equal_nan=True))


def _near(loss: Callable[[np.ndarray], float], start: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """`start + offset`, or nearer if the loss more than doubles there: far out, a sigmoid is mostly rounding."""
    value, points = loss(start), [start + offset / 10**power for power in range(5)]
    return next((point for point in points if abs(loss(point) - value) <= abs(value)), points[0])


def _slope(loss: Callable[[np.ndarray], float], point: np.ndarray, index: int) -> tuple[float, float]:
    """A central difference along one coordinate, and a bound on its error, from a ladder of steps."""
    size = abs(point[index]) or 1
    steps = np.geomspace(1e-2 * max(size, 1), 1e-8 * np.clip(size, 1e-6, 1), _STEP_SIZES)
    steps = (point[index] + steps) - point[index]  # as they are after rounding
    along = np.arange(len(point)) == index
    above, below = (np.array([loss(point + sign * step * along) for step in steps]) for sign in (1, -1))
    slopes, value = (above - below) / (2 * steps), loss(point)
    rounding = np.finfo(np.float32 if _is_single_precision(above) else float).eps * np.abs(above) / steps
    # At a kink, any slope between those on its two sides is right.
    kink = np.abs(above + below - 2 * value) / (2 * steps)
    errors = np.nan_to_num(10 * (np.abs(np.diff(slopes)) + rounding[1:]) + kink[1:], nan=np.inf, posinf=np.inf)
    # The longest step that is good enough suffers least from rounding inside the loss.
    best = np.argmin(np.fmax(errors, _PRECISION * np.abs(slopes[1:]).max(initial=0, where=errors < np.abs(slopes[1:]))))
    return (slopes[best + 1], errors[best]) if np.isfinite(errors[best]) else (0.0, np.inf)


@dataclass(frozen=True)
class _Slopes:
    """Each has a row for each point, and a column for each coordinate."""

    theirs: np.ndarray
    true: np.ndarray
    errors: np.ndarray

    def agrees(self, corrected: np.ndarray, slack: float = 1) -> np.ndarray:
        return np.abs(corrected - self.true) <= slack * (self.errors + _PRECISION * np.abs(self.true))

    def columns(self, which: np.ndarray) -> "_Slopes":
        return _Slopes(self.theirs[:, which], self.true[:, which], self.errors[:, which])

    def factor(self) -> float | None:
        """Theirs over the true slope, if that is the same everywhere."""
        surest = np.argmax(np.nan_to_num(np.abs(self.true) / self.errors))
        ratio = float(self.theirs.flat[surest] / self.true.flat[surest])
        if not self.theirs.any():
            return 0.0
        return ratio if np.isfinite(ratio) and self.agrees(self.theirs / ratio, 3).all() else None

    def is_off_by(self, rest: np.ndarray) -> bool:
        """Whether `rest` is the same at all the points, though the slope is not."""
        room = 3 * (self.errors + _PRECISION * np.abs(self.true)).max(axis=0)
        return bool(np.all(np.ptp(rest, axis=0) <= room) and np.any(np.ptp(self.true, axis=0) > 10 * room))


def _diagnosis(slopes: _Slopes, points: np.ndarray, names: list[str], size: int) -> GradientCheck:
    is_wrong = ~slopes.agrees(slopes.theirs)
    wrong, row = is_wrong.max(axis=0), int(np.argmax(is_wrong.any(axis=1)))
    listed = np.argsort(~wrong, kind="stable")[:_SHOWN]
    rows = tuple((names[n], float(slopes.theirs[row, n]), float(slopes.true[row, n])) for n in np.sort(listed))
    if not wrong.any():
        if not np.any(slopes.errors < 0.01 * np.abs(slopes.true)):
            message = "The loss changes too little here, beside its rounding, to judge by. Check at another point."
            return GradientCheck("unclear", message, rows=rows)
        sample = f", in {len(names):,} of its {size:,} coordinates" if len(names) < size else ""
        message = f"The gradient agrees with the loss's slope{sample}."
        is_hidden = np.all(np.abs(slopes.theirs) < slopes.errors, axis=0) & slopes.theirs.any(axis=0)
        if unjudged := np.array(names)[is_hidden].tolist():
            message += f" For {_listing(unjudged)}, rounding hides the slope, so a fault there would not show."
        return GradientCheck(None, message, rows=rows)
    fault, message, factor = _fault(slopes, points, names, wrong)
    if row:
        message += " This does not show at the given point, so the table is for one near it."
    return GradientCheck(fault, message, factor, tuple(np.array(names)[wrong].tolist()), rows)


def _fault(slopes: _Slopes, points: np.ndarray, names: list[str], wrong: np.ndarray) -> tuple[str, str, float | None]:
    """The simplest slip that accounts for every difference."""
    if (factor := slopes.factor()) is not None:
        fault = "sign" if abs(factor + 1) < 1e-3 else "factor"
        return fault, f"The gradient {_is_scaled(factor)}. {_usual_cause(factor)}".strip(), factor
    which, part = np.flatnonzero(wrong), slopes.columns(wrong)
    listing = _listing([names[n] for n in which])
    if len(which) > 1 and all(part.agrees(column[:, None]).all(axis=0).any() for column in part.theirs.T):
        return "order", f"The gradient has the right numbers in the wrong order, for {listing}.", None
    if wrong.all() and slopes.is_off_by(slopes.theirs + slopes.true):
        message = "The sign is flipped in the part of the gradient that depends on the parameters."
        return "sign", f"{message} One cause is 1/(1 + exp(z)) for the sigmoid, which needs exp(−z).", None
    penalty = float(np.median((part.true - part.theirs) / points[:, wrong]))
    if part.theirs.any() and part.factor() is None and part.agrees(part.theirs + penalty * points[:, wrong], 3).all():
        change = f"{'lacks a' if penalty > 0 else 'has an extra'} term of {abs(penalty):.4g} times the parameter"
        return "term", f"For {listing}, the gradient {change}. Check each square, such as an L2 penalty.", None
    if not wrong.all():
        how = "is wrong" if (factor := part.factor()) is None else _is_scaled(factor)
        return "coordinate", f"The gradient for {listing} {how}. The rest is right.", factor
    if slopes.is_off_by(slopes.theirs - slopes.true):
        return "term", "The gradient is off by a constant, so a term is missing or is there in error.", None
    return "other", "The gradient is wrong, and no one sign or factor accounts for it. Derive it term by term.", None


def _listing(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (" and more" if len(names) > _SHOWN else "")


def _is_scaled(factor: float) -> str:
    if factor == 0:
        return "is 0, and should not be"
    amount = f"is {abs(factor):.4g} times" if abs(factor) > 1 else f"is 1/{1 / abs(factor):.4g} of"
    if factor > 0:
        return f"{amount} what it should be"
    return "has its sign flipped" + ("" if abs(factor + 1) < 1e-3 else f", and in size {amount} what it should be")


def _usual_cause(factor: float) -> str:
    if factor == 0:
        return ""
    whole = max(abs(factor), 1 / abs(factor))
    if abs(whole - round(whole)) > 1e-4 * whole:
        return ""
    if round(whole) == 1:
        return "Subtracting it would climb. Look for y − ŷ in place of ŷ − y, or for exp(z) in a sigmoid."
    if round(whole) == 2:
        return "A square's derivative has a factor of 2, which a ½ in the loss cancels."
    sums, averages = ("gradient", "loss") if abs(factor) > 1 else ("loss", "gradient")
    rows = f"If that is the number of rows, or twice or half of it, the {sums} sums where the {averages} averages."
    return f"{rows} If not, look for a factor that the chain rule brings."
