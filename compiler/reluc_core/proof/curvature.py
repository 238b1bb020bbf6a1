"""Proving that a target is convex or concave, with bounds on its second derivative."""

from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.domain import Domain
from reluc_core.proof.cells import split
from reluc_core.proof.interval import EVERYTHING, Interval
from reluc_core.proof.sag import unit_of
from reluc_core.targets.enclosed import Enclosed

_PARTS = 32
# Four rounds narrow an overestimate a million times; a sign still in doubt then is left so.
_ROUNDS = 4
_MOST_SPLIT = 128
_PRECISION = 1e-4


class Curvature(NamedTuple):
    sign: int  # 1 if convex, -1 if concave, 0 if straight
    least: float  # bounds on |f''|
    most: float  # infinite at a kink


@np.errstate(all="ignore")
def curvature(target: Enclosed, domain: Domain) -> Curvature | None:
    """The curvature on a finite domain, if it provably keeps one sign there."""
    left, right = np.array([domain.low]), np.array([domain.high])
    unit = unit_of(Interval(left, right))
    lowest, highest = np.inf, -np.inf  # over the cells that are done with
    falls_to, rises_to = np.inf, -np.inf  # f'' is known to get at least this far
    for remaining in reversed(range(_ROUNDS)):
        grid = split(left, right, _PARTS)
        left, right = grid[:, :-1].ravel(), grid[:, 1:].ravel()
        second = _second_derivative(target, domain, left, right, unit)
        falls_to, rises_to = min(falls_to, second.high.min()), max(rises_to, second.low.max())
        if falls_to < 0 < rises_to:
            return None
        low, high = second.low[: len(left)], second.high[: len(left)]
        loose = (low < falls_to - _PRECISION * abs(falls_to)) & (low > -np.inf)
        loose |= (high > rises_to + _PRECISION * abs(rises_to)) & (high < np.inf)
        unsure = (low < 0) & (high > 0)
        chosen = unsure | loose if np.count_nonzero(loose) <= _MOST_SPLIT else unsure
        if not remaining or np.count_nonzero(unsure) > _MOST_SPLIT:
            chosen[:] = False
        lowest, highest = low[~chosen].min(initial=lowest), high[~chosen].max(initial=highest)
        if lowest < 0 < highest or not chosen.any():
            break
        left, right = left[chosen], right[chosen]
    if lowest < 0 < highest:
        return None
    size = abs(Interval(lowest, highest))
    size = size if unit == 1 else size / unit / unit
    return Curvature(int(highest > 0) - int(lowest < 0), float(size.low), float(size.high))


def _second_derivative(
    target: Enclosed, domain: Domain, left: Floats, right: Floats, unit: float
) -> Interval:
    """On each cell, and then at each left end and the last right one."""
    # Cells overlap by a float, or a kink on the edge between two would go unseen.
    stops = np.nextafter(right, domain.high)
    points = np.append(left, right[-1])
    cells = Interval(np.append(left, points), np.append(stops, points))
    jet = target.jet(cells, unit)
    at_end = (cells.low == domain.low) | (cells.high == domain.high)
    regular = jet.value.bounded & (jet.first.bounded | at_end) & (jet.blur == 0)
    return jet.second.where(regular, EVERYTHING)
