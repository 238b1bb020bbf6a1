"""sqrt(a² + b²) as a polygon's norm, from about 3 neurons for each fourfold gain in accuracy.

A mirror through the middle of a sector folds it onto one of half the angle and keeps every length
(Ben-Tal and Nemirovski 2001). In the last sector, hinges add the polygon's sides one at a time.
"""

import math
from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import Floats, Indices, epsilon, rounded
from reluc_core.compose.menu import Built, Menu, Offer, Replacement
from reluc_core.ir.build import Affine, Builder, stack
from reluc_core.proof.interval import Interval

# Doubling from 3, 4 or 5 sides by a fold is no dearer than more hinges; 2^26 sides exhaust float64.
_SIDES = np.unique([1, 2, *(sides << folds for sides in (3, 4, 5) for folds in range(25))])
# A weight is off by its angle's rounding, its sine's, and that of two products and their sum.
_ULPS_A_TERM = 16


@dataclass(frozen=True, eq=False)
class HypotMenu(Menu):
    """For a layer of two units, a and b. The first takes the length, and the second is zero."""

    sides: Interval  # the ranges of a and b
    longest: float
    dtype: str

    @property
    def sector(self) -> tuple[float, float]:
        """Where the angle of (|a|, |b|) starts, and how wide it is."""
        size = abs(self.sides)
        start = math.atan2(size.low[1], size.high[0])
        return start, math.atan2(size.high[1], size.low[0]) - start

    def rough(self) -> Replacement:
        return _Polygon(self, 16)

    def offer(self, wanted: Floats) -> Offer:
        polygons = [_Polygon(self, sides) for sides in _SIDES.tolist()]
        errors = np.transpose([polygon.errors for polygon in polygons])
        return Offer(_SIDES, errors, np.transpose([polygon.neurons for polygon in polygons]))

    def make(self, sizes: Indices) -> Replacement:
        return _Polygon(self, int(sizes[0]))


class _Polygon(Replacement):
    def __init__(self, menu: HypotMenu, sides: int) -> None:
        self._menu, self._folds = menu, 0
        self._half = menu.sector[1] / (2 * sides)
        while sides > 5:
            sides, self._folds = sides // 2, self._folds + 1
        self._sides = sides
        # Stretched by this, the polygon lies as far outside the circle as inside it.
        self._stretch = 1 / math.cos(self._half / 2) ** 2
        self.errors = np.array([menu.longest * math.tan(self._half / 2) ** 2, 0])
        self.neurons = np.array([4 + 3 * self._folds + sides, 0.0])

    def slopes(self, sums: Interval) -> Interval:
        return Interval(-self._stretch, self._stretch)

    def build(self, drift: Floats, folded: bool) -> Built:
        builder = Builder(2)
        point = mirrored(builder, self._menu.sides)
        start, width = self._menu.sector
        # Turns are stored as they are written here. A fold stretches nothing, so their errors add
        # up, where a bound taken neuron by neuron would double them at each fold.
        skew = 0.0
        for _ in range(self._folds):
            width /= 2
            exact, start = _axes(start + width), 0.0
            turn = rounded(exact, self._menu.dtype)
            skew += (1 + skew) * float(np.linalg.norm(turn - exact, 2))
            point = builder.layer(point.map([*turn, -turn[1]])).map([[1, 0, 0], [0, 1, 1]])
        length = point.map(_axes(start + self._half)[:1])
        if self._sides > 1:
            corners = start + 2 * self._half * np.arange(1, self._sides)
            hinges = builder.layer(point.map([_axes(corner)[1] for corner in corners]))
            length += hinges.map(np.full((1, len(hinges)), 2 * math.sin(self._half)))
        # In float64, each step has fewer terms than there are steps.
        skew += _ULPS_A_TERM * epsilon("float64") * (self._folds + self._sides + 2) ** 2
        stray = self._stretch * skew * (self._menu.longest + drift.sum())
        return Built(builder.finish(length * np.array([self._stretch, 0])), np.array([stray, 0]))


def _axes(angle: float) -> Floats:
    """The unit vectors along and across a direction."""
    return np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])


def mirrored(builder: Builder, ranges: Interval) -> Affine:
    """The absolute value of each input; a known sign saves its two neurons."""
    signs = np.where(ranges.low >= 0, 1.0, np.where(ranges.high <= 0, -1.0, 0.0))
    point, unknown = builder.input, np.flatnonzero(signs == 0)
    if not len(unknown):
        return point * signs
    halves = builder.layer(stack([point[unknown], -point[unknown]]))
    return point * signs + halves.map(np.eye(2)[:, np.tile(unknown, 2)])
