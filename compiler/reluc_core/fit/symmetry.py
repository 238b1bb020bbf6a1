"""Symmetric fits of symmetric functions, so that a network can share neurons between the halves."""

import math
from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.fit.band import Band
from reluc_core.fit.corridor import FREE, Corridor
from reluc_core.polyline import Polyline
from reluc_core.targets.base import Target

# Only a filter: a symmetric path is judged by the corridor and by its measured error.
_NEARLY = 1e-6
_SHARES = np.array([0.0, 0.0313, 0.127, 0.291, 0.463, 0.719, 0.997])


@dataclass(frozen=True)
class Mirror:
    """f(centre - t) = offset + tilt * t + sign * f(centre + t): even if sign is 1, odd if -1."""

    centre: float
    sign: int
    offset: float
    tilt: float

    def path(self, corridor: Corridor, most: int) -> Polyline | None:
        """A symmetric path of at most that many pieces, if there is one."""
        x, floor, ceiling = self._folded(corridor)
        if self.sign < 0:  # the middle piece runs through the centre of symmetry
            floor[0], ceiling[0] = max(floor[0], self.offset / 2), min(ceiling[0], self.offset / 2)
        # Even: the centre is a knot, or lies in a piece parallel to the linear term.
        straddles = self.sign > 0 and most % 2 == 1
        left = (-self.tilt / 2, -math.inf, math.inf) if straddles else FREE
        half = Corridor(x, floor, ceiling, left, corridor.right).path((most + 1) // 2)
        if half is None:
            return None
        bent = self.sign > 0 and not straddles
        beyond = half.knots > self.centre
        knots, values = half.knots[beyond], half.values[beyond]
        middle = slice(int(bent or not len(knots)))
        mirrored = np.clip(2 * self.centre - knots[::-1], corridor.x[0], None)
        if math.isnan(corridor.left[0]):
            mirrored[0] = corridor.x[0]
        knots, distinct = np.unique(np.r_[mirrored, half.knots[middle], knots], return_index=True)
        images = self._image(half.knots[beyond], values)[::-1]
        values = np.concatenate([images, half.values[middle], values])[distinct]
        return Polyline(knots, values, np.nan_to_num(corridor.left[0]), half.right_slope)

    def _image(self, x: Floats, y: Floats) -> Floats:
        return self.offset + self.tilt * (x - self.centre) + self.sign * y

    def _folded(self, corridor: Corridor) -> tuple[Floats, Floats, Floats]:
        """The right half of the corridor, narrowed by the mirror image of the left."""
        whole = corridor.x
        x = np.maximum(whole, 2 * self.centre - whole)
        if math.isnan(corridor.right[0]):
            x = np.minimum(x, whole[-1])
        x = np.unique(np.append(x, self.centre))
        slopes = np.nan_to_num([corridor.left[0], corridor.right[0]])
        walls = corridor.floor, corridor.ceiling
        low, high = (Polyline(whole, wall, *slopes)(x) for wall in walls)
        level = self._image(x, np.zeros(1))
        turned = (Polyline(2 * self.centre - whole[::-1], w[::-1], *-slopes[::-1]) for w in walls)
        floor, ceiling = [self.sign * (wall(x) - level) for wall in turned][:: self.sign]
        return x, np.maximum(low, floor), np.minimum(high, ceiling)


def find_mirror(target: Target, band: Band) -> Mirror | None:
    """The symmetry that f seems to have on the band's domain, if any."""
    left, right = band.tails
    if (left is None) != (right is None):
        return None
    ends = _level_crossings(target, band) if left else band.x[[0, -1]]
    if ends is None:
        return None
    centre, reach = float(ends[0] / 2 + ends[1] / 2), float(ends[1] / 2 - ends[0] / 2)
    if left and reach > 0:
        centre = round(centre, 7 - math.ceil(math.log10(reach))) + 0.0
    steps = reach * _SHARES
    behind, ahead = target(centre + np.outer([-1, 1], steps))
    nearly = _NEARLY * np.ptp([behind, ahead])
    if np.ptp(behind + ahead) <= nearly and not (left and right and left.slope != right.slope):
        return Mirror(centre, -1, 2 * float(ahead[0]), 0.0)
    tilt = -(left.slope + right.slope) if left and right else (behind - ahead)[-1] / steps[-1]
    if np.abs(behind - ahead - tilt * steps).max() <= nearly:
        return Mirror(centre, 1, 0.0, float(tilt) if abs(tilt) * reach > nearly or left else 0.0)
    return None


def _level_crossings(target: Target, band: Band) -> Floats | None:
    """Coming in along each tail, where f first strays a set distance from that asymptote."""

    def stray(end: int, x: Floats, y: Floats) -> Floats:
        tail = band.tails[end]
        assert tail is not None
        return np.asarray(np.abs(y - tail.value - tail.slope * (x - band.x[end])))

    strays = [stray(end, band.x, band.values) for end in (0, -1)]
    level = np.minimum(*strays).max() / 3
    places = []
    for end, inward in ((0, 1), (-1, -1)):
        first = int(np.argmax(strays[end][::inward] > level))
        if first == 0:
            return None
        x = np.linspace(band.x[::inward][first - 1], band.x[::inward][first], 257)
        places.append(np.interp(level, stray(end, x, target(x)), x))
    return np.array(places)
