"""The x and y columns of a CSV file, as people save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.errors import RelucError
from reluc_core.targets.csv_numbers import decimal_mark, is_number, numbers_in, tidy

# In order of trust: a comma may also be a decimal mark, and a space may pad any of the others.
_DELIMITERS = ("\t", ";", "|", ",", " ")
# The layout is judged from this many rows, which leaves room for an instrument's preamble.
_SAMPLE_ROWS = 1000
# What programs and spreadsheets write where a number should be: such a row is data, and is refused.
_is_missing = re.compile(r"(?i:nan|[+-]?inf|n/?a|null|none)|#N/A|#[A-Z/0]+[!?]").fullmatch

Row = tuple[int, list[str]]  # its line number, from 1, and its cells


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]  # empty if there is none
    first_line: int  # where the data begin, from 1
    sample: list[list[str]]  # the first rows of data

    @property
    def doubtful_marks(self) -> str:
        """The marks that may group thousands. Where semicolons part columns, a point often does."""
        return ",." if self.delimiter == ";" else ","


def read_columns(
    path: Path, columns: Sequence[str | int] | None, decimal: str | None
) -> tuple[Floats, Floats]:
    try:
        # A byte that is not UTF-8 can only be in a name or make its own cell no number.
        lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        layout = _find_layout(lines)
        x, y = _choose_columns(layout, columns)
        return _plain_values(lines, layout, x, y, decimal) or _values(lines, layout, x, y, decimal)
    except OSError as error:
        raise RelucError(f"cannot read {path}: {error.strerror}; check the path") from None
    except csv.Error as error:
        raise RelucError(f"{path} is not a CSV file ({error}); save it as UTF-8 CSV") from None
    except RelucError as refusal:
        raise RelucError(f"{path}: {refusal}") from None


def _rows(lines: list[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that hold something and are no comment, without their empty last cells."""
    body: Iterator[str] = islice(lines, first_line - 1, None)
    if delimiter == " ":
        body = (line.strip().replace("\t", " ") for line in body)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells and not (cells[0].startswith("#") and not _is_missing(cells[0])):
            yield reader.line_num + first_line - 1, cells


def _count_numbers(cells: list[str]) -> int:
    return sum(is_number(cell) or bool(_is_missing(cell.strip())) for cell in cells)


def _find_layout(lines: list[str]) -> _Layout:
    samples = {mark: list(islice(_rows(lines, mark), _SAMPLE_ROWS)) for mark in _DELIMITERS}
    counts = {mark: [_count_numbers(cells) for _, cells in rows] for mark, rows in samples.items()}

    def evidence(mark: str) -> tuple[int, int]:
        rows = zip(samples[mark], counts[mark], strict=True)
        words = [len(cells) - numbers for (_, cells), numbers in rows if numbers >= 2]
        return len(words), -sum(words)

    delimiter = max(_DELIMITERS, key=evidence)
    if not evidence(delimiter)[0]:
        delimiter = max(_DELIMITERS, key=lambda mark: sum(counts[mark]))
    rows, numbers = samples[delimiter], counts[delimiter]
    if not any(numbers) or max(len(cells) for _, cells in rows) < 2 or "\0" in lines[0]:
        raise RelucError(
            "there is no row of two numbers; save x and y as two columns of a UTF-8 CSV file"
        )
    start = next(k for k, count in enumerate(numbers) if count >= min(2, max(numbers)))
    # A row with one number just above is a broken row of data, which must not pass for a title.
    while start and numbers[start - 1] and len(rows[start - 1][1]) <= len(rows[start][1]):
        if len(rows[start - 1][1]) == 1 and not any(count == 0 for count in numbers[: start - 1]):
            break
        start -= 1
    sample = [cells for _, cells in rows[start:]]
    # The names come first among the rows of words just above the data; units may follow them.
    header: list[str] = []
    for (_, cells), count in zip(rows[:start][::-1], numbers[:start][::-1], strict=True):
        if count or len(cells) < max(2, len(header)) or (header and len(cells) > len(header)):
            break
        header = [cell.strip() for cell in cells]
    if delimiter == " " and len(header) != len(sample[0]):
        header = []
    return _Layout(delimiter, header, rows[start][0], sample)


def _choose_columns(layout: _Layout, columns: Sequence[str | int] | None) -> tuple[int, int]:
    names = [name.casefold() for name in layout.header]
    width = max(map(len, layout.sample))
    numeric = [
        k for k in range(width) if any(is_number(row[k]) for row in layout.sample if k < len(row))
    ]
    listed = ", ".join(_name(layout, k) for k in range(min(width, 20)))
    if columns is not None:
        x, y = (_find_column(column, names, width, listed) for column in columns)
        return x, y
    if names.count("x") == names.count("y") == 1:
        return names.index("x"), names.index("y")
    if len(numeric) == 3 and names[:1] == [""]:
        numeric = numeric[1:]  # the unnamed row numbers that pandas and R write
    if len(numeric) > 2:
        raise RelucError(
            f"more than two columns hold numbers ({listed}); choose x and y with --columns X Y "
            "or reluc.read_table(path, columns)"
        )
    return (numeric[0], numeric[1]) if len(numeric) == 2 else (0, 1)


def _find_column(column: str | int, names: list[str], width: int, listed: str) -> int:
    wanted = str(column).strip().casefold()
    if names.count(wanted) == 1:
        return names.index(wanted)
    if wanted.isdecimal() and 1 <= int(wanted) <= width:
        return int(wanted) - 1
    raise RelucError(
        f"{names.count(wanted) or 'no'} columns are named {column!r}; choose from {listed}, "
        "by name or by number from 1"
    )


def _name(layout: _Layout, column: int) -> str:
    name = layout.header[column] if column < len(layout.header) else ""
    return repr(name) if name else f"column {column + 1}"


def _plain_values(
    lines: list[str], layout: _Layout, x: int, y: int, decimal: str | None
) -> tuple[Floats, Floats] | None:
    """NumPy reads a body of nothing but plain numbers ten times faster; None for any other."""
    seen = [cell.strip() for row in layout.sample for cell in row]
    mark = decimal or decimal_mark(seen)
    if "." in layout.doubtful_marks and not mark:
        return None
    body = lines[layout.first_line - 1 :]
    if mark == ",":
        if layout.delimiter == "," or "." in (text := "\n".join(body)):
            return None
        body = text.replace(",", ".").split("\n")
    try:
        delimiter = layout.delimiter.strip(" ") or None
        table = np.loadtxt(body, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
    except ValueError:
        return None
    fits = max(x, y) < table.shape[1] <= (len(layout.header) or table.shape[1])
    return (table[:, x], table[:, y]) if fits and np.isfinite(table[:, [x, y]]).all() else None


def _values(
    lines: list[str], layout: _Layout, x: int, y: int, decimal: str | None
) -> tuple[Floats, Floats]:
    width = len(layout.header) or len(layout.sample[0])
    places: list[int] = []
    columns: tuple[list[str], list[str]] = [], []
    for line, cells in _rows(lines, layout.delimiter, layout.first_line):
        if len(cells) > width and any(map(is_number, cells[width:])):
            raise RelucError(
                f"row {line} has {len(cells)} cells where the table has {width} columns; if its "
                "numbers hold commas, quote them or separate the columns with semicolons"
            )
        places.append(line)
        for column, k in zip(columns, (x, y), strict=True):
            column.append(tidy(cells[k]) if k < len(cells) else "")
    marks = [decimal or decimal_mark(column) for column in columns]
    if not any(marks):
        for column in columns:
            _refuse_doubt(column, places, layout.doubtful_marks)
    first, second = (
        _column_values(column, own or other or ".", places, _name(layout, k))
        for column, k, own, other in zip(columns, (x, y), marks, marks[::-1], strict=True)
    )
    return first, second


def _refuse_doubt(cells: list[str], places: list[int], marks: str) -> None:
    for line, cell in zip(places, cells, strict=True):
        if any(mark in cell for mark in marks) and is_number(cell):
            raise RelucError(
                f"the mark in {cell!r} in row {line} may be decimal or may group thousands; say "
                "which mark is decimal with --decimal or reluc.read_table(path, decimal=...)"
            )


def _column_values(cells: list[str], decimal: str, places: list[int], name: str) -> Floats:
    values = numbers_in(cells, decimal)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        cell = cells[bad[0]]
        rule = f"with {decimal!r} as its decimal mark, like the others" if is_number(cell) else ""
        raise RelucError(
            f"{name} is {repr(cell[:40]) if cell else 'empty'} in row {places[bad[0]]}, but must "
            f"be a finite number {rule}".rstrip()
            + "; fix or remove that row"
        )
    return values
