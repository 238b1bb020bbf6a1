"""Reading untrusted JSON one typed field at a time, with refusals that name the field."""

import json
import math
import reprlib
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.errors import RelucError

INFINITIES = {"inf": math.inf, "-inf": -math.inf}
"""JSON has no infinite numbers, so they are written as these strings."""

_REMEDY = "save the network again with reluc"


@dataclass(frozen=True)
class Field:
    """A value and the place where it was found."""

    value: Any
    source: str
    place: str = ""

    def refuse(self, rule: str) -> NoReturn:
        place = self.place.lstrip(".") or "the top level"
        raise RelucError(
            f"cannot read {self.source}: {place} is {reprlib.repr(self.value)}, but must be "
            f"{rule}; {_REMEDY}"
        )

    def __getitem__(self, key: str) -> "Field":
        if not isinstance(self.value, dict):
            self.refuse("an object")
        place = f"{self.place}.{key}"
        if key not in self.value:
            raise RelucError(f"cannot read {self.source}: {place[1:]} is missing; {_REMEDY}")
        return Field(self.value[key], self.source, place)

    def get(self, key: str, default: Any = None) -> "Field":
        """A field that a file may leave out."""
        if isinstance(self.value, dict) and key not in self.value:
            return Field(default, self.source, f"{self.place}.{key}")
        return self[key]

    def __bool__(self) -> bool:
        """Whether the value is anything but null."""
        return self.value is not None

    def items(self, count: int | None = None) -> list["Field"]:
        if not isinstance(self.value, list) or count not in (None, len(self.value)):
            self.refuse("a list" if count is None else f"a list of {count}")
        return [Field(item, self.source, f"{self.place}[{k}]") for k, item in enumerate(self.value)]

    def text(self) -> str:
        return self.value if isinstance(self.value, str) else self.refuse("a string")

    def label(self) -> str:
        """Text that a report prints as it is."""
        return self.text() if self.text().isprintable() else self.refuse("printable text")

    def flag(self) -> bool:
        return self.value if isinstance(self.value, bool) else self.refuse("true or false")

    def choice(self, options: Collection[str | None]) -> Any:
        if self.value not in tuple(options):
            self.refuse(f"one of {', '.join(map(json.dumps, options))}")
        return self.value

    def integer(self, least: int = 0) -> int:
        """JSON has one kind of number, so 1.0 is as whole as 1."""
        if type(self.value) not in (int, float) or self.value % 1 or self.value < least:
            self.refuse(f"a whole number, at least {least}")
        return int(self.value)

    def number(self) -> float:
        return float(self._finite([self.value], "a finite number")[0])

    def bound(self) -> float:
        """A finite number that is not negative."""
        return self.number() if self.number() >= 0 else self.refuse("at least 0")

    def interval(self) -> tuple[float, float]:
        """Two numbers in order, either of which may be infinite."""
        low, high = (
            INFINITIES[end.choice(INFINITIES)] if isinstance(end.value, str) else end.number()
            for end in self.items(2)
        )
        return (low, high) if low <= high else self.refuse("a low end, then a high end")

    def numbers(self, count: int | None = None) -> Floats:
        rule = "a list of finite numbers" if count is None else f"a list of {count} finite numbers"
        if not isinstance(self.value, list) or count not in (None, len(self.value)):
            self.refuse(rule)
        return self._finite(self.value, rule)

    def matrix(self, rows: int, columns: int) -> Floats:
        rule = f"a list of {rows} rows of {columns} finite numbers, to fit bias and sources"
        if not (isinstance(self.value, list) and len(self.value) == rows) or not all(
            isinstance(row, list) and len(row) == columns for row in self.value
        ):
            self.refuse(rule)
        return self._finite(list(chain.from_iterable(self.value)), rule).reshape(rows, columns)

    def indices(self, below: int, count: int | None = None) -> Indices:
        numbers = self.numbers(count)
        if np.any((numbers < 0) | (numbers >= below) | (numbers % 1 != 0)):
            self.refuse(f"a list of whole numbers from 0 to {below - 1}")
        return numbers.astype(np.intp)

    def _finite(self, values: list[Any], rule: str) -> Floats:
        # NumPy would also convert strings, booleans and nested lists.
        if not set(map(type, values)) <= {int, float}:
            self.refuse(rule)
        try:
            numbers = np.array(values, dtype=np.float64)
        except OverflowError:
            self.refuse(rule)
        return numbers if np.isfinite(numbers).all() else self.refuse(rule)


def parse_object(text: str | bytes, source: str) -> Field:
    """The top-level field of a JSON document."""
    try:
        return Field(json.loads(text), source)
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise RelucError(
            f"cannot read {source}: it is not valid JSON ({cause}); {_REMEDY}"
        ) from error
