"""Cells of text become columns: numbers as people write them, missing values, and labels."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxgd.errors import InputError
from jaxgd.tables.table import Column

# Spelled out, not matched in any case: "Na" is sodium.
MISSING = ["", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null"]
NO_NUMBER = [*MISSING, "-", "--", "–", "—", ".", "None", "none"]  # among labels, these are labels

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

    def __init__(self, text: pa.ChunkedArray | pa.Array) -> None:
        self.text = pc.utf8_trim(text, " \t\r\n\0\u00a0\u3000\u200b\ufeff")
        self.normalised = self.text if pc.all(pc.string_is_ascii(text)).as_py() else self._normalised()
        self.fits = {mark: _matches(self.normalised, pattern) for mark, pattern in _NUMBER.items()}
        self.absent = _among(self.text, NO_NUMBER)
        numbers = self.fits["."] | self.fits[","]
        self.numeric = numbers.any() and 2 * (numbers | _matches(self.normalised, _DEBIT)).sum() >= (~self.absent).sum()
        if not self.numeric:
            self.absent = _among(self.text, MISSING)

    def _normalised(self) -> pa.Array:
        return pc.replace_substring(pc.utf8_normalize(self.text, "NFKC"), "−", "-")

    def example(self, mask: np.ndarray) -> str | None:
        return self.text[int(mask.argmax())].as_py() if self.numeric and mask.any() else None

    def column(self, decimal: str) -> Column:
        """Numbers if every cell is one or is missing, else labels."""
        if not self.numeric:
            return self._labels(None)
        fits = self.fits[decimal].copy()
        if (signed := fits & _matches(self.normalised, _UNIT)).any():  # a sign must be the same all the way down
            unit = re.findall(_UNIT, self.normalised[int(signed.argmax())].as_py())[0]
            fits &= _matches(self.normalised, re.escape(unit)) | (~signed & (unit != "%"))
        if (strays := ~fits & ~self.absent).any():
            return self._labels(int(strays.argmax()))
        digits = pc.replace_substring_regex(where(self.normalised, fits), rf"[^-+\w{decimal}]", "")
        values = np.full(len(fits), np.nan)
        values[fits] = floats(pc.replace_substring(digits, decimal, "."))
        return Column(values)

    def _labels(self, stray: int | None) -> Column:
        labels = pc.unique(self.text)
        codes = floats(pc.index_in(self.text, value_set=labels))
        return Column(np.where(_among(self.text, MISSING), np.nan, codes), labels.to_pylist(), stray)


def decimal_mark(columns: Iterable[tuple[str, Cells]], usual: str | None) -> str | None:
    """The mark that the cells prove, or None where it makes no difference or `usual` holds.

    "1,234" proves nothing, nor does "1.234". They need another cell to settle them, or a `usual` mark.
    """
    proofs: dict[str, str] = {}
    doubt = None
    for name, cells in columns:
        for mark, other in (".,", ",."):
            if cell := cells.example(cells.fits[mark] & ~cells.fits[other]):
                proofs.setdefault(mark, f"{cell!r} in column {name!r}")
        if cells.numeric and not proofs and not doubt:
            doubtful = _matches(cells.normalised, "," if usual else "[.,]") & cells.fits["."]
            doubt = (cell := cells.example(doubtful)) and f"{cell!r} in column {name!r}"
    fix = 'set decimal to "." or ","'
    if len(proofs) == 2:
        raise InputError(f"{proofs['.']} has a decimal point but {proofs[',']} a comma; correct one, or {fix}")
    if doubt and not proofs:
        raise InputError(f"{doubt} may have a decimal mark or a thousands mark; {fix}")
    return next(iter(proofs), None)
