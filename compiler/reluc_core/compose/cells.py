"""Small boxes that cover a box of inputs, and a formula's values and slopes on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import Floats, Indices, Mask
from reluc_core.domain import Box
from reluc_core.proof.enclose import enclose_all
from reluc_core.proof.interval import Interval
from reluc_core.targets.calculus import derivative, expanded
from reluc_core.targets.expr import Expr, constant, variable


@dataclass(frozen=True, eq=False)
class Cells:
    """The lowest and highest corner of each cell, as `[inputs, cells]`."""

    low: Floats
    high: Floats

    @classmethod
    def grid(cls, box: Box, most: int) -> "Cells":
        """At most `most` equal cells. An infinite range is left whole."""
        whole = cells = cls(*np.array(box).T[..., None])
        while 2 * len(cells) <= most and any(domain.finite for domain in box):
            cells = cells.halved(whole)
        return cells

    def __len__(self) -> int:
        return int(self.low.shape[1])

    def __getitem__(self, picked: Mask | Indices | slice) -> "Cells":
        return Cells(self.low[:, picked], self.high[:, picked])

    @property
    def sides(self) -> Interval:
        return Interval(self.low, self.high)

    @property
    def radius(self) -> Floats:
        """How far each cell reaches from its middle, rounded up."""
        middle = self.sides.middle
        return np.nextafter(np.maximum(self.high - middle, middle - self.low), np.inf)

    def halved(self, whole: "Cells") -> "Cells":
        """Each cell cut across the input of which it spans the largest share."""
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(self.sides.width / whole.sides.width, nan=-1.0)
        cut = np.arange(len(self.low))[:, None] == np.argmax(shares, axis=0)
        middle = self.sides.middle
        return Cells(
            np.hstack([self.low, np.where(cut, middle, self.low)]),
            np.hstack([np.where(cut, middle, self.high), self.high]),
        )


def gradient(expr: Expr, names: Sequence[str], cells: Cells) -> tuple[Interval, Interval]:
    """The formula's values `[cells]`, and its slope along each input `[inputs, cells]`."""
    plain = expanded(expr)
    rates = [{variable(n): constant(n == name) for n in names} for name in names]
    roots = (plain, *(derivative(plain, rate) for rate in rates))
    value, *slopes = enclose_all(roots, {name: cells.sides[k] for k, name in enumerate(names)})
    return value, stacked(slopes)


def overall(ranges: Interval) -> Interval:
    """Each row's range over all the cells."""
    return Interval(ranges.low.min(-1, initial=np.inf), ranges.high.max(-1, initial=-np.inf))


def stacked(rows: Sequence[Interval]) -> Interval:
    """The intervals, one below another."""
    return Interval(np.vstack([row.low for row in rows]), np.vstack([row.high for row in rows]))
