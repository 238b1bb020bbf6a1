"""A target as the corridor fitter sees it: caught between two polylines on one grid."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.polyline import Polyline
from reluc_core.proof.interval import EPSILON

# Reading a polyline between two knots takes six roundings of half an ulp each.
ROUNDING = 4 * EPSILON
LEAST_ERROR = 1e-307  # float64 loses digits below this
_MOST_EXACT_POINTS = 256  # rational arithmetic takes some 30 microseconds a point


class Tail(NamedTuple):
    """The asymptote at an infinite end: its slope, and its value at the band's end vertex."""

    slope: float
    value: float


@dataclass(frozen=True, eq=False)
class Band:
    """Everything is linear between the vertices `x`, and runs on along a tail where there is one.

    The target lies between `low` and `high`, so a fit close to both is close to it: that gives
    upper bounds. It goes down to `trough` and up to `crest` at least, so a fit close to it is
    at most that much above the one and below the other: that gives lower bounds.
    """

    x: Floats
    values: Floats
    low: Floats
    high: Floats
    trough: Floats
    crest: Floats
    tails: tuple[Tail | None, Tail | None]
    resolution: float  # a smaller error would be mostly rounding
    exact: bool = False  # whether it is so thin that even rounding would show in the error

    def error_of(self, shape: Polyline, relative: bool, tol: float = math.inf) -> float:
        """A bound on the distance from the target to a shape that follows the same tails.

        It leaves room for the rounding in evaluating them, unless that is all the error there is
        or is what would miss `tol`: then an exact band is compared in rational arithmetic.
        """
        x, fitted, low, high, doubt = self.compared(shape)
        if relative:
            gaps = [(np.abs(fitted - side) + doubt) / np.abs(side) for side in (low, high)]
            return float(np.max(gaps)) * (1 + ROUNDING)
        gap = np.maximum(high - fitted, fitted - low)
        bound = (gap + doubt) * (1 + ROUNDING)
        error = float(bound.max())
        if self.exact and (error > tol or error < 4 * self.resolution):
            worst = np.unique(x[bound >= np.max(gap - doubt)])
            if len(worst) <= _MOST_EXACT_POINTS:
                return round_up(self._exact_gap(shape, worst))
        return error

    def compared(self, shape: Polyline) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Wherever either bends: x, the shape, `low`, `high`, and a bound on their rounding."""
        knots = shape.knots
        cells = np.minimum(np.searchsorted(self.x, knots, "right"), len(self.x) - 1)
        low, high = (np.interp(knots, self.x, side) for side in (self.low, self.high))
        sides = np.array([side[at] for side in (self.low, self.high) for at in (cells - 1, cells)])
        knot_doubt = np.abs(sides).sum(axis=0)
        size = np.abs(np.concatenate([shape.values[:1], shape.values, shape.values[-1:]]))
        fitted = shape(self.x)
        doubt = np.interp(self.x, knots, np.maximum(size[:-2], size[2:])) + np.abs(fitted)
        vertices = np.where(self.x[cells] == knots, cells, cells - 1)
        shared = self.x[vertices] == knots
        knot_doubt[shared] = doubt[vertices[shared]] = 0  # nothing is interpolated there
        return (
            np.concatenate([self.x, knots]),
            np.concatenate([fitted, shape.values]),
            np.concatenate([self.low, low]),
            np.concatenate([self.high, high]),
            ROUNDING * np.concatenate([doubt, knot_doubt / 2]),
        )

    def thinned(self, block: int) -> "Band":
        """Of each block of vertices, only its ends and those that stray furthest from its chord."""
        starts = np.arange(0, len(self.x) - block, block)
        x, low, high = (
            row[: len(starts) * block].reshape(-1, block) for row in (self.x, self.low, self.high)
        )
        rises = self.values[starts + block] - self.values[starts]
        chords = (x - x[:, :1]) * (rises / (self.x[starts + block] - x[:, 0]))[:, None]
        strays = starts + np.argmin(low - chords, axis=1), starts + np.argmax(high - chords, axis=1)
        kept = np.union1d(np.append(starts, strays), np.arange(len(starts) * block, len(self.x)))
        rows = ("x", "values", "low", "high", "trough", "crest")
        return replace(self, **{name: getattr(self, name)[kept] for name in rows})

    def _exact_gap(self, shape: Polyline, places: Floats) -> Fraction:
        sides = [self.low] if self.low is self.high else [self.low, self.high]
        lines = [Polyline(self.x, side) for side in sides]
        return max(abs(exact_value(shape, x) - exact_value(f, x)) for x in places for f in lines)


def exact_value(shape: Polyline, place: float | Fraction) -> Fraction:
    """The shape's value with no rounding."""
    knots, values = shape.knots, shape.values
    after = int(np.searchsorted(knots, float(place), "right"))
    after -= after > 0 and place < float(knots[after - 1])
    at = max(after - 1, 0)
    if place == float(knots[at]):
        return Fraction(values[at])
    if 0 < after < len(knots):
        rise = Fraction(values[after]) - Fraction(values[at])
        slope = rise / (Fraction(knots[after]) - Fraction(knots[at]))
    else:
        slope = Fraction(shape.right_slope if after else shape.left_slope)
    return Fraction(values[at]) + slope * (Fraction(place) - Fraction(knots[at]))


def round_up(value: Fraction) -> float:
    nearest = float(value)
    return nearest if nearest >= value else float(np.nextafter(nearest, np.inf))
