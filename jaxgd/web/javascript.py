"""Writes traced JAX functions as JavaScript.

Every value is a double. A small array becomes one local variable for each entry, and a large one a loop over the
array `heap`. What does not depend on a function's arguments is worked out here, by JAX.
"""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxgd._compiler import Context, Interpreter, Op, Var, trace
from jaxgd.errors import InputError
from jaxgd.names import Tree

# An array of objects. Each entry is a JavaScript expression, or an int that is its place in the heap.
type Code = np.ndarray
MOST_CHARACTERS = 850_000
_MOST_UNROLLED = 32  # entries of an array
_LARGEST_ARRAY = 1_000_000

_IN_MATH = "abs acos acosh asin asinh atan atanh cbrt ceil cos cosh exp expm1 floor log log1p log2 sign sin sinh sqrt"
_COMPARISONS = {"eq": "===", "ne": "!==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FORMULAS = {
    **{name: f"Math.{name}({{0}})" for name in (*_IN_MATH.split(), "tan", "tanh")},
    **{name: f"Math.{name}({{0}}, {{1}})" for name in ("atan2", "max", "min", "pow")},
    **{name: f"+({{0}} {sign} {{1}})" for name, sign in _COMPARISONS.items()},
    **dict.fromkeys(["copy", "stop_gradient", "convert_element_type"], "{0}"),
    **dict.fromkeys(["add", "add_any"], "{0} + {1}"),
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rem": "{0} % {1}",
    "neg": "-{0}",
    "square": "{0} * {0}",
    "rsqrt": "1 / Math.sqrt({0})",
    "exp2": "Math.pow(2, {0})",
    "logistic": "1 / (1 + Math.exp(-{0}))",
    "one_minus_square": "(1 - {0}) * (1 + {0})",
    "clamp": "Math.min(Math.max({0}, {1}), {2})",
    "erf": "erf({0})",
    "erfc": "erfc({0})",
    "is_finite": "+Number.isFinite({0})",
}
# Near 0 by the series of positive terms, and in the tails by Laplace's continued fraction.
_ERROR_FUNCTIONS = """
function erf(x) {
  if (Math.abs(x) > 1.5) return Math.sign(x) * (1 - erfc(Math.abs(x)));
  let sum = 0;
  for (let n = 30; n > 0; n--) sum = ((1 + sum) * 2 * x * x) / (2 * n + 1);
  return (2 * x * (1 + sum) * Math.exp(-x * x)) / Math.sqrt(Math.PI);
}
function erfc(x) {
  if (!(x > 1.5)) return 1 - erf(x);
  let fraction = x;
  for (let n = 100; n > 0; n--) fraction = x + n / 2 / fraction;
  return Math.exp(-x * x) / (Math.sqrt(Math.PI) * fraction);
}"""
_OF_BOOLEANS = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "1 - {0}"}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "min", "or": "max"}
_REARRANGING = "broadcast_in_dim concatenate pad reshape rev slice split squeeze stack tile transpose unstack"
# Operations that only move entries, with those of their operands that say where.
_INDEX_OPERANDS = {
    **dict.fromkeys(_REARRANGING.split(), slice(0)),
    **dict.fromkeys(["gather", "scatter", "scatter-add"], slice(1, 2)),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
}


class NotExportable(InputError):
    """The page cannot do something that the function does."""


class Module(Interpreter):
    """Collects functions that share one heap. `source` declares them, as the members of `generated`."""

    def __init__(self, context: Context) -> None:
        self.context, self._names = context, itertools.count()
        self._lines: list[str] = []
        self._functions: list[str] = []
        self._constants: dict[bytes, tuple[int, str]] = {}  # each one's place, and its values as text
        self._heap_size = self._characters = 0

    @property
    def source(self) -> str:
        constants = [f"heap.set({values}, {place});" for place, values in self._constants.values()]
        heap, functions = f"const heap = new Float64Array({self._heap_size});", ", ".join(self._functions)
        return "\n".join([_ERROR_FUNCTIONS, heap, *constants, *self._lines, f"const generated = {{ {functions} }};"])

    def function(self, function: Callable[..., Tree], *example: Tree) -> str:
        """Adds `function`, and gives its name.

        In JavaScript each argument is one flat array of its leaves, and one more receives those of the result.
        That may be one of the arguments, as they are all read first.
        """
        program, name = trace(function, example, self.context), f"f{next(self._names)}"
        arguments = [f"a{number}" for number in range(len(example))]
        self._write(f"function {name}({', '.join([*arguments, 'out'])}) {{")
        inputs = []
        for argument, tree in zip(arguments, example, strict=True):
            entries = (self._local(f"{argument}[{index}]") for index in itertools.count())
            for shape in map(np.shape, jax.tree.leaves(tree)):
                inputs.append(_array(list(itertools.islice(entries, math.prod(shape))), shape))
        with self.context.applied():
            outputs = self.run(program.graph, inputs, {})
        for index, entry in enumerate(entry for output in outputs for entry in self._code(output).flat):
            self._write(f"out[{index}] = {_text(entry)};")
        self._write("}")
        self._functions.append(name)
        return name

    def apply(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op.has_effects or "callback" in op.name:
            raise NotExportable(f"it calls back to Python ({op.name})")
        if max((var.size for var in op.outputs), default=0) > _LARGEST_ARRAY:
            raise NotExportable(f"it makes an array of more than {_LARGEST_ARRAY:,} numbers")
        if not any(map(_is_code, operands)):
            return super().apply(op, operands)
        for var in (*op.inputs, *op.outputs):
            if not isinstance(var.dtype, np.dtype):
                raise NotExportable(f"it draws random numbers ({op.name})")
            if var.dtype.kind not in "biu" and var.dtype not in (np.float32, np.float64):
                raise NotExportable(f"it computes in {var.dtype}")
        if op.name in _INDEX_OPERANDS:
            return self._move(op, operands)
        if op.name == "cond":
            return self._choose(op, operands)
        codes, result = list(map(self._code, operands)), op.outputs[0]
        if op.name == "dot_general":
            return [self._product(*codes, *op.params["dimension_numbers"]).reshape(result.shape)]
        if op.name.startswith("reduce_") and (name := op.name.removeprefix("reduce_")) in _REDUCTIONS:
            terms = _grouped(codes[0], _other_axes(codes[0], op.params["axes"]), op.params["axes"])
            return [self._reduce(_FORMULAS[_REDUCTIONS[name]], terms).reshape(result.shape)]
        if op.name.startswith("cum") and (name := op.name.removeprefix("cum")) in _REDUCTIONS:
            axis, order = op.params["axis"], -1 if op.params["reverse"] else 1
            slices = np.split(codes[0], result.shape[axis], axis)[::order]
            totals = list(itertools.accumulate(slices, partial(self._map, _FORMULAS[_REDUCTIONS[name]])))
            return [np.concatenate(totals[::order], axis)]
        return [self._map(_in_type(_formula(op), op.inputs[0], result), *codes)]

    def loop(self, op: Op, body: Any, operands: list[Any], outer: dict[Var, Any]) -> list[Any]:
        if op.condition is None:
            return self._unroll(op, body, operands, outer)
        carried = [self._each(lambda entry: self._local(entry, "let"), value) for value in operands]
        self._write("for (let turns = 0; ; turns++) {")
        self._write('if (turns > 1e6) throw new RangeError("a loop in the loss or the optimizer does not end");')
        self._write(f"if (!{_text(self._code(self.run(op.condition, carried, outer)[0]).item())}) break;")
        results = [self._each(self._local, value) for value in self.run(body, carried, outer)]
        for names, values in zip(carried, results, strict=True):
            self._write("".join(f"{name} = {value}; " for name, value in zip(names.flat, values.flat, strict=True)))
        self._write("}")
        return carried

    def _unroll(self, op: Op, body: Any, operands: list[Any], outer: dict[Var, Any]) -> list[Any]:
        count, options = op.params["carried"], op.params["options"]
        carried, turns, stacked = operands[:count], range(options["length"]), {}
        for turn in reversed(turns) if options["reverse"] else turns:
            results = self.run(body, [*carried, *(value[turn, ...] for value in operands[count:])], outer)
            carried, stacked[turn] = results[:count], list(map(self._code, results[count:]))
        return [*carried, *map(np.stack, zip(*map(stacked.get, turns), strict=True))]

    def _choose(self, op: Op, operands: list[Any]) -> list[Code]:
        """Takes every branch and selects, as `vmap` does."""
        example = [jax.ShapeDtypeStruct(var.shape, var.dtype) for var in op.inputs[1:]]
        branches = [trace(core.jaxpr_as_fun(branch), example, self.context) for branch in op.params["branches"]]
        results = zip(*(self.run(branch.graph, operands[1:], {}) for branch in branches), strict=True)
        return [self._map(_selection(len(branches)), *map(self._code, [operands[0], *each])) for each in results]

    def _move(self, op: Op, operands: list[Any]) -> list[Code]:
        """Lets JAX move the entries' positions, and looks the entries up afterwards."""
        indices, entries, positions = range(len(operands))[_INDEX_OPERANDS[op.name]], ["NaN"], list(operands)
        if any(_is_code(operands[number]) for number in indices):
            raise NotExportable(f"it uses a computed number as an index ({op.name})")
        for number, operand in enumerate(operands):
            if number not in indices:
                positions[number] = len(entries) + np.arange(np.size(operand), dtype=float).reshape(np.shape(operand))
                entries += self._code(operand).flat
        if op.name == "scatter-add":
            whole, where, parts = positions
            (targets,) = jax.vjp(lambda parts: op.bind(whole, where, parts), parts)[1](whole)
            for target, part in zip(np.ravel(targets).astype(int), parts.astype(int).flat, strict=True):
                entries[target] = self._local(f"{_text(entries[target])} + {_text(entries[part])}")
        moved = [positions[0]] if op.name == "scatter-add" else super().apply(op, positions)
        return [_array(entries, (-1,))[np.nan_to_num(each).astype(int), ...] for each in moved]

    def _map(self, formula: str, *operands: Code) -> Code:
        arrays = np.broadcast_arrays(*operands)
        shape, size = arrays[0].shape, arrays[0].size
        if size <= _MOST_UNROLLED:
            entries = zip(*(array.flat for array in arrays), strict=True)
            return _array([self._local(formula.format(*map(_text, each))) for each in entries], shape)
        if len(shape) > 1 and min(shape) <= _MOST_UNROLLED:  # a loop for each row needs no table of places
            axis = int(np.argmin(shape))
            rows = zip(*(np.moveaxis(array, axis, 0) for array in arrays), strict=True)
            return np.stack([self._map(formula, *row) for row in rows], axis)
        value, place = formula.format(*map(self._entry_i, arrays)), self._allocate(size)
        self._write(f"for (let i = 0; i < {size}; i++) heap[{place} + i] = {value};")
        return _array(range(place, place + size), shape)

    def _reduce(self, formula: str, terms: Code) -> Code:
        """Combines each row of a matrix."""
        if terms.shape[1] <= _MOST_UNROLLED:
            return reduce(lambda total, column: self._map(formula, total, column), terms.T)
        totals = [self._local(row[0], "let") for row in terms]
        for total, row in zip(totals, terms, strict=True):
            self._write(f"for (let i = 1; i < {len(row)}; i++) {total} = {formula.format(total, self._entry_i(row))};")
        return _array(totals, (-1,))

    def _product(self, left: Code, right: Code, summed: Any, batch: Any) -> Code:
        left, right = (
            _grouped(array, batch[side], _other_axes(array, (*batch[side], *summed[side])), summed[side])
            for side, array in enumerate((left, right))
        )
        products = self._map(_FORMULAS["mul"], left[:, :, None], right[:, None])
        return self._reduce(_FORMULAS["add"], products.reshape(-1, left.shape[-1]))

    def _entry_i(self, array: Code) -> str:
        """The expression of the flat array's entry `i`."""
        distinct = dict.fromkeys(array.flat)
        if len(distinct) == 1:
            return _text(array.flat[0])
        for entry in distinct:
            distinct[entry] = entry if isinstance(entry, int) else self._allocate(1)
            if not isinstance(entry, int):
                self._write(f"heap[{distinct[entry]}] = {entry};")
        places = np.array([distinct[entry] for entry in array.flat])
        if np.ptp(strides := np.diff(places)) == 0:
            return f"heap[{places[0]} + {strides[0]} * i]"
        return f"heap[heap[{self._constant(places)} + i]]"

    def _code(self, value: Any) -> Code:
        if _is_code(value):
            return value
        numbers = np.asarray(value, float)
        if numbers.size <= _MOST_UNROLLED or np.all(numbers == numbers.flat[0]):
            return _array([f"({json.dumps(number)})" for number in numbers.ravel().tolist()], numbers.shape)
        place = self._constant(numbers)
        return _array(range(place, place + numbers.size), numbers.shape)

    def _each(self, change: Callable[[str | int], str], value: Any) -> Code:
        return _array(list(map(change, self._code(value).flat)), np.shape(value))

    def _constant(self, numbers: np.ndarray) -> int:
        if (key := numbers.astype(float).tobytes()) not in self._constants:
            text = json.dumps(numbers.ravel().tolist(), separators=(",", ":"))  # NaN and Infinity are JavaScript too
            self._constants[key] = self._allocate(numbers.size), self._counted(text)
        return self._constants[key][0]

    def _allocate(self, size: int) -> int:
        self._heap_size += size
        return self._heap_size - size

    def _local(self, value: str | int, declaration: str = "const") -> str:
        name = f"v{next(self._names)}"
        self._write(f"{declaration} {name} = {_text(value)};")
        return name

    def _write(self, line: str) -> None:
        self._lines.append(self._counted(line))

    def _counted(self, text: str) -> str:
        self._characters += len(text) + 1
        if self._characters > MOST_CHARACTERS:
            raise NotExportable("its data and code would take the page past 1 MB; use fewer rows, or shorter loops")
        return text


def _formula(op: Op) -> str:
    """One entry of an elementwise operation's result, from those of its operands."""
    if op.name == "select_n":
        return _selection(len(op.inputs) - 1)
    if op.name == "integer_pow":
        exponent = op.params["y"]
        return " * ".join(["{0}"] * exponent) if 0 < exponent <= 4 else f"Math.pow({{0}}, {exponent})"
    if op.name == "round":
        away = "Math.sign({0}) * Math.round(Math.abs({0}))"
        is_to_even = op.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN
        return f"Math.abs({{0}} % 1) === 0.5 ? 2 * Math.round({{0}} / 2) : {away}" if is_to_even else away
    formulas = _FORMULAS | _OF_BOOLEANS if op.outputs[0].dtype == bool else _FORMULAS
    if op.name not in formulas:
        raise NotExportable(f"it uses the operation {op.name}, which is not translated to JavaScript")
    return formulas[op.name]


def _selection(cases: int) -> str:
    return "".join(f"{{0}} === {case} ? {{{case + 1}}} : " for case in range(cases - 1)) + f"{{{cases}}}"


def _in_type(formula: str, operand: Var, result: Var) -> str:
    if result.dtype == bool:
        return f"+(({formula}) !== 0)" if operand.dtype != bool else formula
    if result.dtype == jnp.float32:
        return f"Math.fround({formula})"
    return formula if result.dtype.kind == "f" else f"Math.trunc({formula})"


def _is_code(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _text(entry: str | int) -> str:
    return entry if isinstance(entry, str) else f"heap[{entry}]"


def _array(entries: Sequence[str | int], shape: tuple[int, ...]) -> Code:
    return np.array(entries, object).reshape(shape)


def _other_axes(array: Code, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(array.ndim) if axis not in axes]


def _grouped(array: Code, *groups: Sequence[int]) -> Code:
    """With each group of axes merged into one."""
    ordered = array.transpose([axis for group in groups for axis in group])
    return ordered.reshape([math.prod(array.shape[axis] for axis in group) for group in groups])
