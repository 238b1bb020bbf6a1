"""Many polylines at once, each on its own knots and with a bound on its own rounding."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reluc_core.arrays import AnyArray, Floats, Indices, Mask
from reluc_core.ir.precision import LONG, Precision, size
from reluc_core.ir.runs import run_of_each, spans, starts_of
from reluc_core.polyline import Polyline

INTERPOLATION_EPS = 6
"""Five roundings of a difference of up to twice the larger value, and one of the sum."""


@dataclass(frozen=True, eq=False)
class Bundle:
    """Row i has the knots `x[starts[i]:starts[i + 1]]`, at least one, and the values `y` there.

    Beyond its end knots it grows by `rates[i]` for each unit of distance, leftwards and rightwards.
    `rates` holds roundings of exact numbers. With the exact ones, the row is within `error[i]` of
    the function that it stands for, all along the line.
    """

    starts: Indices
    x: AnyArray
    y: AnyArray
    rates: AnyArray  # (rows, 2)
    error: Floats

    @classmethod
    def single(cls, x: AnyArray, y: AnyArray, rates: AnyArray, error: float = 0.0) -> "Bundle":
        return cls(np.array([0, len(x)]), x, y, rates.reshape(1, 2), np.array([error]))

    @classmethod
    def of(cls, shape: Polyline) -> "Bundle":
        rates = [-shape.left_slope, shape.right_slope]
        return cls.single(LONG.of(shape.knots), LONG.of(shape.values), LONG.of(rates))

    def __len__(self) -> int:
        return len(self.error)

    @cached_property
    def counts(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def rows(self) -> Indices:
        """The row of each knot."""
        return run_of_each(self.starts)

    @cached_property
    def peaks(self) -> Floats:
        """Each row's largest magnitude at a knot."""
        return np.maximum.reduceat(size(self.y), self.starts[:-1])

    def take(self, rows: Indices) -> "Bundle":
        counts = self.counts[rows]
        knots = spans(self.starts[rows], counts)
        parts = (self.x[knots], self.y[knots], self.rates[rows], self.error[rows])
        return Bundle(starts_of(counts), *parts)

    def join(self, *others: "Bundle") -> "Bundle":
        parts = zip(*((b.counts, b.x, b.y, b.rates, b.error) for b in (self, *others)), strict=True)
        counts, x, y, rates, error = map(np.concatenate, parts)
        return Bundle(starts_of(counts), x, y, rates, error)

    def values(self, rows: Indices, x: AnyArray, after: Indices) -> AnyArray:
        """Each given row at its x; `after` is the index of that row's first knot past x."""
        left = np.maximum(after - 1, self.starts[rows])
        right = np.minimum(after, self.starts[rows + 1] - 1)
        y: AnyArray = self.y[left]
        # Many points lie on a knot or on a flat piece, and need no arithmetic.
        inner = np.flatnonzero((y != self.y[right]) & (x != self.x[left]))
        a, b = left[inner], right[inner]
        x_a, y_a = self.x[a], y[inner]
        y[inner] = y_a + (self.y[b] - y_a) * ((x[inner] - x_a) / (self.x[b] - x_a))
        if self.rates.any():
            outer = np.flatnonzero(left == right)
            distance = x[outer] - self.x[left[outer]]
            y[outer] += self.rates[rows[outer], (distance > 0).astype(np.intp)] * np.abs(distance)
        return y

    def __call__(self, x: AnyArray) -> AnyArray:
        """The values of a bundle of one row."""
        return self.values(np.zeros(len(x), np.intp), x, np.searchsorted(self.x, x, side="right"))

    def halves(self, cut: AnyArray, precision: Precision) -> tuple["Bundle", "Bundle"]:
        """The rows left and right of the one number in `cut`, each held level past it."""
        rows, x = np.arange(len(self)), cut.repeat(len(self))
        before, beyond = self.x < cut, self.x > cut
        after = self.starts[1:] - np.add.reduceat(beyond, self.starts[:-1])
        y = self.values(rows, x, after)
        error = self.error + INTERPOLATION_EPS * precision.eps * (self.peaks + size(y))
        # A knot that was already at the cut gives way to the new one.
        both = replace(self, error=error)._with(after, rows, x, y)
        left, right = (
            replace(both._only(np.insert(kept, after, True)), rates=self.rates * np.array(sides))
            for kept, sides in ((before, [1, 0]), (beyond, [0, 1]))
        )
        return left, right

    def relu(self, precision: Precision) -> "Bundle":
        """max(row, 0), which brings rows no further from their functions than they were."""
        bent = self._with_zeros(precision)
        positive = bent.y > 0
        beside = np.zeros(len(positive) + 1, dtype=bool)
        beside[1:-1] = positive[1:] | positive[:-1]
        first, last = bent.starts[:-1], bent.starts[1:] - 1
        beside[first] = False
        kept = positive | beside[1:] | beside[:-1]
        rising = self.rates > 0
        kept[last] |= rising[:, 1]
        kept[first] |= rising[:, 0] | ~np.logical_or.reduceat(kept, first)
        live = bent._only(kept)
        # A row that is below zero by more than its error is exactly zero from here on.
        highest = np.maximum.reduceat(bent.y, first).astype(np.float64)
        silent = (highest < -2 * bent.error) & ~rising.any(axis=1)
        error = np.where(silent, 0.0, bent.error)
        return Bundle(live.starts, live.x, np.maximum(live.y, 0), self.rates * rising, error)

    def _with_zeros(self, precision: Precision) -> "Bundle":
        """The same rows, with a knot wherever they cross zero."""
        x, y, sign = self.x, self.y, _sign(self.y)
        crosses = sign[:-1] * sign[1:] < 0
        crosses[self.starts[1:-1] - 1] = False
        inner = np.flatnonzero(crosses)
        origin, slope = inner, (y[inner + 1] - y[inner]) / (x[inner + 1] - x[inner])
        after = inner + 1
        if self.rates.any():
            ends = np.column_stack([self.starts[:-1], self.starts[1:] - 1])
            row, side = np.nonzero(sign[ends] * _sign(self.rates) < 0)
            origin = np.concatenate([origin, ends[row, side]])
            slope = np.concatenate([slope, self.rates[row, side] * (2 * side - 1)])
            after = np.concatenate([after, ends[row, side] + side])
        zero, rows = x[origin] - y[origin] / slope, self.rows[origin]
        # The row is not quite zero at the rounded crossing, where it is given the value zero.
        missed = np.zeros(len(self))
        np.maximum.at(missed, rows, size(slope * zero) + 4 * size(y[origin]))
        # A crossing that rounds onto a knot is already there.
        new = zero != x[origin]
        new[: len(inner)] &= zero[: len(inner)] < x[inner + 1]
        order = np.flatnonzero(new)[np.argsort((after + rows)[new], kind="stable")]
        rounded = replace(self, error=self.error + precision.eps * missed)
        return rounded._with(after[order], rows[order], zero[order], np.zeros_like(zero[order]))

    def _with(self, before: Indices, rows: Indices, x: AnyArray, y: AnyArray) -> "Bundle":
        """New knots, given in order, each in its row and before the knot with the given index."""
        new = np.zeros(len(self.x) + len(x), dtype=bool)
        new[before + np.arange(len(x))] = True
        old = ~new
        knots, values = np.empty(len(new), x.dtype), np.empty(len(new), x.dtype)
        knots[new], knots[old], values[new], values[old] = x, self.x, y, self.y
        starts = starts_of(self.counts + np.bincount(rows, minlength=len(self)))
        return Bundle(starts, knots, values, self.rates, self.error)

    def _only(self, kept: Mask) -> "Bundle":
        starts = starts_of(np.add.reduceat(kept, self.starts[:-1]))
        return Bundle(starts, self.x[kept], self.y[kept], self.rates, self.error)


def _sign(numbers: AnyArray) -> AnyArray:
    signs: AnyArray = (numbers > 0).view(np.int8) - (numbers < 0).view(np.int8)
    return signs
