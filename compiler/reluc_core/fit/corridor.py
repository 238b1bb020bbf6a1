"""The region that a fit must stay in, and the path through it with the fewest pieces."""

import math
from dataclasses import dataclass, replace

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.fit.kernel import End
from reluc_core.fit.machine import run_kernel
from reluc_core.polyline import Polyline

FREE: End = (math.nan, -math.inf, math.inf)
BLOCKED = 2**62
"""The count of pieces where the walls cross."""
_WIDENING = 1.5  # about how much longer than its neighbour a piece beside a tail tends to be


@dataclass(frozen=True, eq=False)
class Corridor:
    """Two walls, straight between the vertices `x`. An end piece may have a set slope."""

    x: Floats
    floor: Floats
    ceiling: Floats
    left: End = FREE
    right: End = FREE

    def count(self, most: int) -> int:
        """The fewest pieces that pass, or some number above `most`."""
        if (self.floor > self.ceiling).any():
            return BLOCKED
        return run_kernel(self.x, self.floor, self.ceiling, self.left, self.right, most)[0]

    def path(self, most: int) -> Polyline | None:
        """Those pieces, if `most` are enough. An end piece with a set slope has no end knot."""
        if (self.floor > self.ceiling).any():
            return None
        count, links = run_kernel(self.x, self.floor, self.ceiling, self.left, self.right, most)
        if count > most:
            return None
        # An end piece that starts at the last vertex is counted but has no row.
        rows = int(np.argmax(links[:count, 3] == self.x[-1])) + 1
        return self._drawn_in(self._joined(links[:rows], late_end=rows < count))

    def _drawn_in(self, shape: Polyline) -> Polyline:
        """The path, turning onto its right tail sooner if it can.

        With room to spare the last link drifts far out, where a network rounds more.
        """
        tail, knots, values = self.right[0], shape.knots, shape.values
        if math.isnan(tail) or len(knots) < 3:
            return shape
        beyond = self.x > knots[-2]
        runs = self.x[beyond] - knots[-2]
        floor, ceiling = ((wall[beyond] - values[-2]) for wall in (self.floor, self.ceiling))
        lowest, highest = (
            _slopes_through(runs, floor, tail),
            -_slopes_through(runs, -ceiling, -tail),
        )
        # Keeping the link's direction keeps a monotone path so.
        slope = shape.slopes[-2]
        slopes = np.maximum(np.minimum(slope, highest), lowest)
        before, last = np.diff(knots[-3:])
        tidier = (runs > _WIDENING * before) & (runs < last / _WIDENING)
        fits = tidier & (lowest <= highest) & (slopes * slope >= 0)
        if not fits.any():
            return shape
        at = np.argmax(fits)
        knots = np.append(knots[:-1], self.x[beyond][at])
        values = np.append(values[:-1], values[-2] + slopes[at] * runs[at])
        return Polyline(knots, values, shape.left_slope, shape.right_slope)

    def _joined(self, links: Floats, late_end: bool) -> Polyline:
        x, y, slope, opens, closes = links.T
        left, right = self.left[0], self.right[0]

        def heights(rows: slice, places: Floats) -> Floats:
            return np.asarray(y[rows] + slope[rows] * (places - x[rows]))

        before, after = slice(None, -1), slice(1, None)
        closes = closes[before]
        back = (heights(after, closes) - heights(before, closes)) / np.diff(slope)
        bends = np.fmax(np.fmin(closes - back, closes), opens[before])
        # Rounding a knot moves it off both lines; the flatter one has less room to absorb that.
        steepness = np.abs(slope)
        steepness[0] *= math.isnan(left)
        steepness[-1] *= math.isnan(right) or late_end
        on_after = steepness[after] < steepness[before]
        values = np.where(on_after, heights(after, bends), heights(before, bends))
        knots = np.concatenate([self.x[:1], bends, self.x[-1:]])
        first, last = heights(slice(1), knots[:1]), heights(slice(-1, None), knots[-1:])
        values = np.concatenate([first, values, last])
        start, stop = int(not math.isnan(left)), len(knots) - (not (math.isnan(right) or late_end))
        knots, values = knots[start:stop], values[start:stop]
        if start == stop:  # one straight line from tail to tail
            knots = np.clip(np.zeros(1), self.x[0], self.x[-1])
            values = heights(slice(1), knots)
        distinct = np.append(True, knots[1:] > knots[:-1])
        slopes = (0.0 if math.isnan(end) else end for end in (left, right))
        return Polyline(knots[distinct], values[distinct], *slopes)

    def within(self, bottom: float, top: float) -> "Corridor":
        """The part between two levels."""
        finer = self._split_at(bottom, top)
        floor, ceiling = np.maximum(finer.floor, bottom), np.minimum(finer.ceiling, top)
        return replace(finer, floor=floor, ceiling=ceiling)

    def monotone(self, direction: int) -> "Corridor":
        """The part that a rising (1) or falling (-1) path can use.

        Its walls are monotone, and a link runs from one point of a wall to a later one, so the
        shortest path is monotone by itself.
        """
        floor, ceiling = self._running_extremes(direction)
        near, far = (slice(None, -1), slice(1, None))[::direction]
        finer = self._split_at(floor[near], ceiling[far])
        floor, ceiling = finer._running_extremes(direction)
        return replace(finer, floor=floor, ceiling=ceiling)

    def _running_extremes(self, direction: int) -> tuple[Floats, Floats]:
        floor = np.maximum.accumulate(self.floor[::direction])[::direction]
        return floor, np.minimum.accumulate(self.ceiling[::-direction])[::-direction]

    def _split_at(self, bottom: Floats | float, top: Floats | float) -> "Corridor":
        """With a vertex wherever a wall crosses its level, which may differ from cell to cell."""
        places = np.union1d(self._crossings(self.floor, bottom), self._crossings(self.ceiling, top))
        at = np.searchsorted(self.x, places)
        floor, ceiling = (
            np.insert(wall, at, np.interp(places, self.x, wall))
            for wall in (self.floor, self.ceiling)
        )
        return replace(self, x=np.insert(self.x, at, places), floor=floor, ceiling=ceiling)

    def _crossings(self, wall: Floats, level: Floats | float) -> Floats:
        starts, ends = wall[:-1] - level, wall[1:] - level
        cells = np.flatnonzero((starts < 0) != (ends < 0))
        left, right = self.x[cells], self.x[cells + 1]
        places = left + (right - left) * (starts[cells] / (starts[cells] - ends[cells]))
        inside: Floats = places[(left < places) & (places < right)]
        return inside


def _slopes_through(x: Floats, floor: Floats, tail: float) -> Floats:
    """The least slope from the origin that clears the floor, turning to `tail` at each vertex."""
    onward = np.maximum.accumulate((floor - tail * x)[::-1])[::-1]
    return np.maximum(np.maximum.accumulate(floor / x), onward / x + tail)
