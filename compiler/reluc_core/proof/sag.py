"""How far a function can stray from its chord on a cell."""

import math

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.proof.enclose import Jet
from reluc_core.proof.interval import EPSILON, Interval
from reluc_core.targets.enclosed import Enclosed

CHUNK = 8192
"""Cells enclosed at a time, so that the temporaries stay in the processor's cache."""
# Covers the handful of roundings between a jet and a bound made from it.
SAFE = 1 + 8 * EPSILON
# Within this many binades of 1, powers of a cell's width stay far from underflow.
_ORDINARY_BINADES = 100


def sag(target: Enclosed, left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """`(below, above)` with `-below <= f - chord <= above` on each cell; infinite if unknown."""
    below, above = np.empty(len(left)), np.empty(len(left))
    for start in range(0, len(left), CHUNK):
        part = slice(start, start + CHUNK)
        cells = Interval(left[part], right[part])
        unit = unit_of(cells)
        with np.errstate(all="ignore"):
            jet, width = target.jet(cells, unit), cells.width / unit
            bulge, crude = bulges(jet, width), crude_sag(jet, width)
            below[part] = np.fmin(np.maximum(-bulge.low, 0) + 2 * jet.blur, crude)
            above[part] = np.fmin(np.maximum(bulge.high, 0) + 2 * jet.blur, crude)
    return below, above


def unit_of(cells: Interval) -> float:
    """A power of two in which to measure the cells: 1, unless they are very wide or narrow."""
    middle = len(cells.low) // 2
    _, binade = math.frexp(float(cells.high[middle]) / 2 - float(cells.low[middle]) / 2)
    return 1.0 if abs(binade) <= _ORDINARY_BINADES else math.ldexp(1.0, binade // 32 * 32)


def bulges(jet: Jet, width: Floats) -> Interval:
    """B such that, a share t along a cell, `f - chord` lies in `4*t*(1 - t)*B`, but for blur.

    The end of B that is nearer to 0 may be a few ulps off; ends are NaN where nothing is known.
    """
    eighth = width * (-SAFE / 8)
    return Interval(jet.second.high * width * eighth, jet.second.low * width * eighth).where(
        jet.first.bounded, Interval(-np.inf, np.inf)
    )


def crude_sag(jet: Jet, width: Floats) -> Floats:
    """A bound on `|f - chord|` that needs no second derivative, or even a first."""
    return np.fmin(jet.first.width * width / 4 + 2 * jet.blur, jet.value.width) * SAFE
