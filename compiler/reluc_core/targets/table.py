"""A target that is itself piecewise linear: rows of a table, or the pieces of a ReLU network."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import Floats
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.polyline import Polyline
from reluc_core.targets.base import Kind, Target


@dataclass(eq=False)
class Table(Target):
    """Every function between two polylines on the same knots.

    They differ where rows repeat an x with different y; otherwise `low is high`. An error
    against a table is the larger of the errors against the two, plus `slack`.
    """

    low: Polyline
    high: Polyline
    extent: Domain
    label: str
    kind: Kind = "table"
    slack: float = 0.0  # a proved bound on the rounding in `low` and `high` themselves

    @property
    def own_domain(self) -> Domain:
        return self.extent

    def __call__(self, x: Floats) -> Floats:
        return self.low(x) if self.low is self.high else self.low(x) / 2 + self.high(x) / 2


def table_through(x: ArrayLike, y: ArrayLike, label: str) -> Table:
    """The polyline through points in any order, which may repeat an x."""
    xs, ys = _column(x, "x"), _column(y, "y")
    if len(xs) != len(ys):
        raise RelucError(f"the table has {len(xs)} x and {len(ys)} y values; give one y for each x")
    if np.any(xs[1:] < xs[:-1]):
        order = np.argsort(xs)
        xs, ys = xs[order], ys[order]
    firsts = np.flatnonzero(np.diff(xs, prepend=-np.inf))
    if len(firsts) < 2:
        raise RelucError(f"{label} has fewer than two different x, so it is no line; add rows")
    extent = Domain(float(xs[0]), float(xs[-1]))
    if len(firsts) == len(xs):
        line = Polyline(xs, ys)
        return Table(line, line, extent, label)
    low = Polyline(xs[firsts], np.minimum.reduceat(ys, firsts))
    high = Polyline(xs[firsts], np.maximum.reduceat(ys, firsts))
    return Table(low, low if np.array_equal(low.values, high.values) else high, extent, label)


def _column(values: ArrayLike, name: str) -> Floats:
    try:
        column = np.asarray(values)
    except ValueError:
        column = np.asarray(values, dtype=object)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise RelucError(f"the table's {name} has shape {column.shape}; give a flat array")
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        column = np.where(values.mask.ravel(), "masked", column.astype(object))
    numbers = column if column.dtype.kind in "biuf" else np.array([*map(_number, column.tolist())])
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise RelucError(
            f"{name} is {column[bad[0]]} in row {bad[0] + 1} of the table (index {bad[0]}), but "
            "must be a finite number; fix or remove that row"
        )
    return numbers.astype(np.float64, copy=False)


def _number(cell: object) -> float:
    try:
        return float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return np.nan
