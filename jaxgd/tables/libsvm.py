"""LIBSVM's sparse text, in which a row is a label and then `index:value` for each feature that is not 0."""

import re
from collections.abc import Collection

import numpy as np

from jaxgd.errors import InputError
from jaxgd.tables.table import MAX_COLUMNS, Column, Table, check_size

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_ROW = re.compile(rf"({_NUMBER})(?:\s+qid:\d+)?((?:\s+\d+:{_NUMBER})*)")
_TIME_OF_DAY = re.compile(r"\s+\d\d?:[0-5]\d")


def _rows(text: str) -> dict[int, str]:
    """By number, without comments."""
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    return {number: line for number, line in enumerate(lines, 1) if line}


def is_libsvm(head: str) -> bool:
    rows = [_ROW.fullmatch(line) for line in list(_rows(head).values())[:20]]
    return any(row and row[2] and not _TIME_OF_DAY.fullmatch(row[2]) for row in rows) and bool(rows[0])


def parse_libsvm(source: str, text: str, expected: Collection[str]) -> Table:
    """The columns x1, x2, … up to the last that occurs or is `expected`, and then `label`."""
    rows, labels, entries = _rows(text), [], []
    for number, line in rows.items():
        if not (row := _ROW.fullmatch(line)):
            raise InputError(f"row {number} is not like LIBSVM's `+1 1:0.7 3:-0.3`; correct it, or set delimiter")
        labels.append(float(row[1]))
        entries.append({int(index): float(value) for index, value in re.findall(r"(\d+):(\S+)", row[2])})
    indices = sorted({int(name[1:]) for name in expected if re.fullmatch(r"x\d+", name)}.union(*entries))
    if indices and indices[-1] < MAX_COLUMNS:  # so that each feature keeps its position
        indices = list(range(min(indices[0], 1), indices[-1] + 1))
    check_size("it", len(rows), len(indices))
    columns = {f"x{index}": Column(np.array([entry.get(index, 0.0) for entry in entries])) for index in indices}
    columns["label"] = Column(np.array(labels))
    return Table(source, columns, np.array(list(rows)), True, notes=["Read it as LIBSVM's sparse format."])
