"""Turns an error and the user's constraints into a corridor: each constraint is only a wall."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.fit import refusals
from reluc_core.fit.band import ROUNDING, Band, Tail
from reluc_core.fit.corridor import FREE, Corridor
from reluc_core.fit.estimates import swings
from reluc_core.fit.kernel import End
from reluc_core.fit.result import Constraints
from reluc_core.polyline import Polyline

# A band refined as far as float64 allows is still some tens of ulps thick.
THINNEST = 16 * ROUNDING
_GATE = 2.0**-44


def gates(through: tuple[float, ...], span: float) -> Floats:
    """Vertices just beside each forced point, so that it narrows the corridor nowhere else."""
    sizes = np.abs(through)
    gap = np.maximum(_GATE * np.minimum(span, 1 + sizes), np.spacing(sizes))
    return np.append(through - gap, through + gap)


@dataclass(frozen=True, eq=False)
class Walls:
    """Every path through `corridor(error)` is a valid fit with that error.

    With `relaxed`, the converse: every valid fit with that error is such a path.
    """

    band: Band
    rules: Constraints
    relaxed: bool = False
    clearance: float = 3 * ROUNDING  # with a side, the share of f's size to keep away from it

    def corridor(self, error: float) -> Corridor:
        floor, ceiling = self._around(*self._sides, error)
        if self.rules.through:
            at, (low, high) = self._pinned, self._pinned_range
            floor[at], ceiling[at] = np.maximum(floor[at], low), np.minimum(ceiling[at], high)
        left, right = (self._end(tail, error) for tail in self.band.tails)
        corridor = Corridor(self.band.x, floor, ceiling, left, right)
        if self.rules.keep_range:
            corridor = corridor.within(*self._levels)
        return corridor.monotone(self.direction) if self.rules.monotone else corridor

    def settled(self, shape: Polyline) -> Polyline:
        """The path, less any rounding that took it out of range or against the direction."""
        values = shape.values
        if self.rules.keep_range:
            values = np.clip(values, *self.kept_range)
        if self.rules.monotone:
            values = self.direction * np.maximum.accumulate(self.direction * values)
        return Polyline(shape.knots, values, shape.left_slope, shape.right_slope)

    def trespass(self, shape: Polyline) -> float:
        """How far the shape may be on the wrong side of f, as a share of f's size."""
        if self.rules.side is None:
            return 0.0
        x, fitted, low, high, doubt = self.band.compared(shape)
        wrong = high - fitted if self.rules.side == "above" else fitted - low
        shares = (wrong + doubt) / np.interp(x, self.band.x, self._sizes)
        return float(shares.max(where=wrong + doubt > 0, initial=0))

    def is_pinned(self, shape: Polyline) -> bool:
        """Whether the shape passes through the forced points."""
        if not self.rules.through:
            return True
        (low, high), fitted = self._pinned_range, shape(self.rules.through)
        return bool((np.maximum(low - fitted, fitted - high) <= self._margin[self._pinned]).all())

    @cached_property
    def kept_range(self) -> tuple[float, float]:
        """The levels that the fit stays between: values of f, or limits along its tails."""
        band = self.band
        if not self.rules.keep_range:
            return -math.inf, math.inf
        reached = [
            min(band.values.min(), band.trough.min()),
            max(band.values.max(), band.crest.max()),
        ]
        for outward, tail in zip((-1, 1), band.tails, strict=True):
            if tail:
                reached.append(outward * tail.slope * math.inf if tail.slope else tail.value)
        bottom, top = float(min(reached)), float(max(reached))
        least, most = float(band.low.min()), float(band.high.max())
        if self.relaxed:
            return min(bottom, least), max(top, most)
        # A fit on one side of f has to reach f's extreme on that side, wherever it may hide.
        blur = THINNEST * max(-least, most)
        if self.rules.side == "below" and least < bottom - blur:
            bottom = least
        if self.rules.side == "above" and most > top + blur:
            top = most
        return bottom, top

    @cached_property
    def _levels(self) -> tuple[float, float]:
        """The kept range; with a side, wider by the rounding that it takes to clear f's extreme.

        There the fit has to equal f, so it gets there when it is `settled`.
        """
        bottom, top = self.kept_range
        if self.rules.side == "above" and not self.relaxed:
            top = max(top, float((self.band.high + 2 * self._margin).max()))
        if self.rules.side == "below" and not self.relaxed:
            bottom = min(bottom, float((self.band.low - 2 * self._margin).min()))
        return bottom, top

    @cached_property
    def direction(self) -> int:
        """1 if f mostly rises, -1 if it mostly falls."""
        signs = {int(np.sign(tail.slope)) for tail in self.band.tails if tail} - {0}
        if len(signs) > 1:
            raise refusals.opposite_tails()
        rise, fall = swings(self.band.values)
        return signs.pop() if signs else 1 if rise >= fall else -1

    @cached_property
    def _sides(self) -> tuple[Floats, Floats]:
        band = self.band
        if not self.relaxed:
            return band.low, band.high
        # The kernel decides as exact arithmetic would on walls that are off by this much.
        size = np.abs(band.values)
        blur = 2 * ROUNDING * (size if self.rules.relative else size.max())
        return band.trough + blur, band.crest - blur

    def _absolute(self, error: float, value: Floats | float) -> Floats | float:
        return error * np.abs(value) if self.rules.relative else error

    def _around(self, low: Floats, high: Floats, error: float) -> tuple[Floats, Floats]:
        side = self.rules.side
        floor, ceiling = high - self._absolute(error, high), low + self._absolute(error, low)
        if self.relaxed and self.rules.relative and error > 1:  # walls then move against f
            room = error * np.maximum(np.abs(low), np.abs(high))
            floor, ceiling = high - room, low + room
        if side == "above":
            floor = high if self.relaxed else high + self._margin
        if side == "below":
            ceiling = low if self.relaxed else low - self._margin
        return floor, ceiling

    @cached_property
    def _margin(self) -> Floats:
        """How far a fit on one side of f keeps from it, so that rounding cannot take it across."""
        return self.clearance * self._sizes

    @cached_property
    def _sizes(self) -> Floats:
        """At each vertex, the size of the numbers that a piece there is computed from."""
        sizes = np.abs(self.band.values)
        if self.rules.relative:
            return sizes
        # Vertices crowd where f is small, and a sloped tail has a few where it is huge.
        typical = float(min(sizes.mean(), np.quantile(sizes, 0.9)) or sizes.max())
        return sizes + typical

    def _end(self, tail: Tail | None, error: float) -> End:
        if tail is None:
            return FREE
        # A band holds its tails' spread in its end vertices, but f is only sure to reach the limit.
        if not self.relaxed or (self.rules.relative and tail.slope):
            return tail.slope, -math.inf, math.inf
        blur, room = (self._absolute(e, tail.value) for e in (self.band.resolution, error))
        down, up = (blur + room * (self.rules.side != side) for side in ("above", "below"))
        return tail.slope, float(tail.value - down), float(tail.value + up)

    @cached_property
    def _pinned(self) -> Indices:
        return np.searchsorted(self.band.x, self.rules.through)

    @cached_property
    def _pinned_range(self) -> tuple[Floats, Floats]:
        """Each forced value, give or take rounding: enough that a side can be kept as well."""
        band, at = self.band, self._pinned
        values = band.values[at]
        give = ROUNDING * np.abs(values)
        if self.rules.side or self.relaxed:
            # What is left of the band's thickness when the target's own spread is taken off.
            doubt = (band.high - band.crest + band.trough - band.low)[at] / 2
            # A tangent there must also clear the margin further along, where f may be larger.
            further = np.minimum(16 * self._margin[at], self._absolute(band.resolution, values))
            give = doubt + 2 * self._margin[at] + further
        return values - give, values + give
