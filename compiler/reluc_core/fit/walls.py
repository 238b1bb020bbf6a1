"""Turns an error and the user's constraints into a corridor: each constraint is only a wall."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.errors import RelucError
from reluc_core.fit.band import ROUNDING, Band, Tail
from reluc_core.fit.corridor import FREE, Corridor
from reluc_core.fit.kernel import End
from reluc_core.fit.result import Constraints
from reluc_core.polyline import Polyline

# A band refined as far as float64 allows is still some tens of ulps thick.
THINNEST = 16 * ROUNDING


@dataclass(frozen=True, eq=False)
class Walls:
    """Every path through `corridor(error)` is a valid fit with that error.

    With `relaxed`, the converse: every valid fit with that error is such a path.
    """

    band: Band
    rules: Constraints
    relaxed: bool = False
    clearance: float = 0.0  # with a side, how far to keep from f so that rounding cannot cross it

    def corridor(self, error: float) -> Corridor:
        floor, ceiling = self._around(*self._sides, error)
        if self.rules.through:
            at, (low, high) = self._pinned, self._pinned_range
            floor[at], ceiling[at] = np.maximum(floor[at], low), np.minimum(ceiling[at], high)
        if self.rules.keep_range and not self.relaxed:
            # f itself is in its range, so the band need not be cleared where it pokes out.
            if self.rules.side == "above":
                floor = np.minimum(floor, self.kept_range[1])
            if self.rules.side == "below":
                ceiling = np.maximum(ceiling, self.kept_range[0])
        left, right = (self._end(tail, error) for tail in self.band.tails)
        corridor = Corridor(self.band.x, floor, ceiling, left, right)
        if self.rules.keep_range:
            corridor = corridor.within(*self.kept_range)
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
        """How far the shape may be on the wrong side of f."""
        if self.rules.side is None:
            return 0.0
        _, fitted, low, high, doubt = self.band.compared(shape)
        bottom, top = self.kept_range
        if self.rules.side == "above":
            wrong = np.minimum(high + doubt, top) - fitted
        else:
            wrong = fitted - np.maximum(low - doubt, bottom)
        return max(float(wrong.max()), 0.0)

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
    def direction(self) -> int:
        """1 if f mostly rises, -1 if it mostly falls."""
        signs = {int(np.sign(tail.slope)) for tail in self.band.tails if tail} - {0}
        if len(signs) > 1:
            raise RelucError(
                "no monotone fit can follow f, which rises along one tail and falls along the "
                "other; drop monotone or give a finite domain"
            )
        y = self.band.values
        rise, fall = (y - np.minimum.accumulate(y)).max(), (np.maximum.accumulate(y) - y).max()
        return signs.pop() if signs else 1 if rise >= fall else -1

    @cached_property
    def _sides(self) -> tuple[Floats, Floats]:
        band = self.band
        if not self.relaxed:
            return band.low, band.high
        blur = self._kernel_rounding
        return band.trough + blur, band.crest - blur

    @cached_property
    def _kernel_rounding(self) -> Floats:
        """The kernel decides as exact arithmetic would on walls that are off by this much."""
        size = np.abs(self.band.values)
        return 2 * ROUNDING * (size if self.rules.relative else np.full_like(size, size.max()))

    def _around(self, low: Floats, high: Floats, error: float) -> tuple[Floats, Floats]:
        relative, side = self.rules.relative, self.rules.side
        floor = high - (error * np.abs(high) if relative else error)
        ceiling = low + (error * np.abs(low) if relative else error)
        if side == "above":
            floor = high + self._margin
        if side == "below":
            ceiling = low - self._margin
        return floor, ceiling

    @cached_property
    def _margin(self) -> Floats | float:
        return 0.0 if self.relaxed else 2 * self._kernel_rounding + self.clearance

    def _end(self, tail: Tail | None, error: float) -> End:
        if tail is None:
            return FREE
        # A band holds its tails' spread in its end vertices, but f is only sure to reach the limit.
        if not self.relaxed or (self.rules.relative and tail.slope):
            return tail.slope, -math.inf, math.inf
        blur = 2 * ROUNDING * abs(tail.value) + self.band.resolution * (not self.rules.relative)
        room = error * abs(tail.value) if self.rules.relative else error
        down, up = (blur + room * (self.rules.side != side) for side in ("above", "below"))
        return tail.slope, tail.value - down, tail.value + up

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
            give = doubt + 4 * self._kernel_rounding[at] + 2 * self.clearance
        return values - give, values + give
