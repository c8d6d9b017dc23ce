"""Cells of text become columns: numbers as people write them, missing values, and labels."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxgd.errors import InputError
from jaxgd.tables.table import Column, Reading

# Spelled out, not matched in any case: "Na" is sodium.
MISSING = ["", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null"]
NO_NUMBER = [*MISSING, "-", "--", "–", "—", ".", "None", "none"]  # among labels, these are labels

_CODE = r"^[A-Z]{2,5}$"  # among labels such as EU and APAC, NA is North America or Namibia
_ANSWERS = ["YES", "NO", "TRUE", "FALSE"]
_SPACERS = " '’\u00a0\u202f"
_UNIT = "[$€£¥₹%]"
_DEBIT = rf"^(\((\d|[., ]|{_UNIT})+\)|[\d., ]+-)$"  # (40.75) or 40.75-: not read, but no sign of a column of labels


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d?\d?([{thousands}{_SPACERS}]\d\d\d)+|[1-9]\d?(,\d\d)+[{thousands}]\d\d\d)"
    digits = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    return rf"^[-+−]?({_UNIT} ?)?({digits}|(?i:inf|infinity))( ?{_UNIT})?$"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))


def looks_numeric(cell: str) -> bool:
    return bool(_ANY_NUMBER.match(cell))


def has_decimal_comma(cell: str) -> bool:
    return "," in cell and bool(re.match(_NUMBER[","], cell))


def floats(array: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """As float64, NaN where null. Arrow's own `to_numpy` would import pandas, which takes 0.4 s."""
    whole = array.cast(pa.float64())
    whole = pa.concat_arrays(whole.chunks) if isinstance(whole, pa.ChunkedArray) and len(whole) else whole
    if not len(whole):
        return np.empty(0)
    if not whole.null_count:
        return np.from_dlpack(whole)
    return pa.RecordBatch.from_arrays([whole], ["values"]).to_tensor(null_to_nan=True).to_numpy()[:, 0]


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return floats(pc.match_substring_regex(cells, pattern)) == 1


def _among(cells: pa.Array, words: list[str]) -> np.ndarray:
    return _matches(cells, f"^({'|'.join(map(re.escape, words))})$")


def where(cells: pa.Array | pa.Table, mask: np.ndarray) -> pa.Array | pa.Table:
    """The rows that `mask` marks, again without pandas."""
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return cells.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))


class Cells:
    """One column of text, with the cells that each decimal mark would make a number."""

    def __init__(self, text: pa.ChunkedArray | pa.Array, name: str, reading: Reading) -> None:
        self.name, self.is_labelled = name, name in reading.labelled
        self.text = pc.utf8_trim(text, " \t\r\n\0\u00a0\u3000\u200b\ufeff")
        self.normalised = self.text if pc.all(pc.string_is_ascii(text)).as_py() else self._normalised()
        self.absent = _among(self.text, NO_NUMBER + reading.na)
        self.fits = {mark: _matches(self.normalised, pattern) & ~self.absent for mark, pattern in _NUMBER.items()}
        numbers = self.fits["."] | self.fits[","]
        self.numeric = numbers.any() and 2 * (numbers | _matches(self.normalised, _DEBIT)).sum() >= (~self.absent).sum()
        levels = reading.labelled.get(name)
        if not self.numeric or levels:
            words = MISSING + reading.na if not self.numeric else NO_NUMBER + reading.na
            labels = levels or (["NA"] if self._is_na_a_label(reading.na) else [])
            self.absent = _among(self.text, [word for word in words if word not in labels])

    def _is_na_a_label(self, na: list[str]) -> bool:
        if "NA" in na or na == [""]:
            return "NA" not in na
        others = pc.unique(where(self.text, ~self.absent))
        return bool(_matches(others, _CODE).all() and not _among(others, _ANSWERS).all())

    def _normalised(self) -> pa.Array:
        return pc.replace_substring(pc.utf8_normalize(self.text, "NFKC"), "−", "-")

    def example(self, mask: np.ndarray) -> str | None:
        return self.text[int(mask.argmax())].as_py() if self.numeric and not self.is_labelled and mask.any() else None

    def column(self, decimal: str) -> Column:
        """Numbers if every cell is one or is missing, else labels."""
        if not self.numeric or self.is_labelled:
            return self._labels(None)
        fits, unit = self.fits[decimal].copy(), ""
        if (signed := fits & _matches(self.normalised, _UNIT)).any():  # a sign must be the same all the way down
            unit = re.findall(_UNIT, self.normalised[int(signed.argmax())].as_py())[0]
            fits &= _matches(self.normalised, re.escape(unit)) | (~signed & (unit != "%"))
        if (strays := ~fits & ~self.absent).any():
            return self._labels(int(strays.argmax()))
        digits = pc.replace_substring_regex(where(self.normalised, fits), rf"[^-+\w{decimal}]", "")
        values = np.full(len(fits), np.nan)
        values[fits] = floats(pc.replace_substring(digits, decimal, "."))
        return Column(values, unit=unit)

    def _labels(self, stray: int | None) -> Column:
        labels = pc.unique(self.text)
        codes = floats(pc.index_in(self.text, value_set=labels))
        return Column(np.where(self.absent, np.nan, codes), labels.to_pylist(), stray)


def decimal_mark(columns: Iterable[Cells], delimiter: str | None, fitted: Mapping[str, str]) -> str | None:
    """The mark that the cells prove, else that of the table that was `fitted`, else None for a point.

    "1,234" proves nothing, nor does "1.234". The latter is taken as a decimal fraction, unless semicolons or the fit
    suggest a decimal comma. `delimiter` is None if the table has none.
    """
    known = fitted.get("decimal")
    is_point_usual = delimiter != ";" and known != ","
    proofs: dict[str, str] = {}
    doubt = None  # from a column that proves nothing by itself
    for cells in columns:
        examples = {mark: cells.example(cells.fits[mark] & ~cells.fits[other]) for mark, other in (".,", ",.")}
        proofs = {mark: f"{cell!r} in column {cells.name!r}" for mark, cell in examples.items() if cell} | proofs
        if cells.numeric and not doubt and not any(examples.values()):
            doubtful = _matches(cells.normalised, "," if is_point_usual else "[.,]") & cells.fits["."]
            doubt = (cell := cells.example(doubtful)) and f"{cell!r} in column {cells.name!r}"
    fix = 'set decimal to "." or ","'
    if len(proofs) == 2:
        raise InputError(f"{proofs['.']} has a decimal point but {proofs[',']} a comma; correct one, or {fix}")
    mark = next(iter(proofs), known if delimiter in (None, fitted.get("delimiter")) else None)
    if doubt and (mark is None or (mark == "." and known == ",")):
        raise InputError(f"{doubt} may have a decimal mark or a thousands mark; {fix}")
    return mark
