"""The sets of inputs on which an error bound holds."""

import math
from typing import NamedTuple


class Domain(NamedTuple):
    """A closed interval with `low < high`; either end may be infinite."""

    low: float
    high: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    def __str__(self) -> str:
        return f"[{self.low:.10g}, {self.high:.10g}]"


Box = tuple[Domain, ...]
"""One domain for each input of a network, in order."""

WHOLE_LINE = Domain(-math.inf, math.inf)
