"""Numbers as spreadsheets write them: decimal commas, grouped digits, typeset minus signs."""

import re
from collections.abc import Sequence

import numpy as np

from reluc_core.arrays import Floats

_SPACE_GROUP = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f\u2009](?=\d{3}(?!\d))")


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def tidy(cell: str) -> str:
    """The cell without the marks that never change a number's meaning."""
    return _SPACE_GROUP.sub("", cell.strip().replace("\u2212", "-"))


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(tidy(cell)) for pattern in _PATTERNS.values())


def decimal_mark(cells: Sequence[str]) -> str | None:
    """The mark of the first tidy cell that can be read only one way, if there is one."""
    for cell in cells:
        marks = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            return marks[0]
    return None


def numbers_in(cells: Sequence[str], decimal: str) -> Floats:
    """The values of tidy cells; NaN for each that is no number with this decimal mark."""
    is_valid, group = _PATTERNS[decimal].fullmatch, "," if decimal == "." else "."
    plain = (
        cell.replace(group, "").replace(",", ".") if is_valid(cell) else "nan" for cell in cells
    )
    return np.fromiter(map(float, plain), np.float64, len(cells))
