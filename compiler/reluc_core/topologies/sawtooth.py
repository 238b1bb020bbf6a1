"""`sawtooth`: n even pieces of a quadratic from about 3.6 * ln(n) neurons.

Count x in pieces, as s. Then s^2 is its own chords between the multiples of a cell length L, less
d * (L - d), where d is the distance from s to an even multiple of L. That remainder is the same
quadratic on one cell, so each layer folds r cells onto one and adds their chords to a running
sum, from r + 1 neurons. Safran and Shamir's construction is the case r = 2.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.chain import Cargo, Chain, Lane, Ramp, shifted, tail_lane
from reluc_core.topologies.request import Request

# A fitter's float64 rounding leaves the knots this share of the values away from a true parabola.
_FITTING_NOISE = 1e-13
# Below a fold of 8, no two layers do its work with fewer neurons.
_FOLDS = range(2, 8)


def is_parabola(shape: Polyline) -> bool:
    """Whether the polyline is, to rounding, the chords of a quadratic between even knots."""
    knots, values = shape.knots, shape.values
    pieces = len(knots) - 1
    if pieces < 2:
        return True
    step = np.arange(pieces + 1)
    with np.errstate(all="ignore"):
        even = np.linspace(knots[0], knots[-1], pieces + 1)
        chords = np.linspace(values[0], values[-1], pieces + 1) - _curve(shape) * step * step[::-1]
        # Two polylines differ most at a knot of one of them.
        apart = np.abs([shape(even) - chords, np.interp(knots, even, chords) - values]).max()
        placing = 4 * epsilon("float64") * np.abs(knots).max() * np.abs(shape.slopes[1:-1]).max()
    return bool(apart <= _FITTING_NOISE * np.abs(values).max() + placing)


def _curve(shape: Polyline) -> float:
    """The quadratic's coefficient of s^2."""
    pieces = len(shape.knots) - 1
    middle, values = pieces // 2, shape.values
    if not middle:
        return 0.0
    share = (shape.knots[middle] - shape.knots[0]) / (shape.knots[-1] - shape.knots[0])
    sag = values[0] + share * (values[-1] - values[0]) - values[middle]
    return float(sag / (share * (1 - share) * pieces**2))


@dataclass(frozen=True, eq=False)
class Sawtooth:
    shape: Polyline
    dtype: str
    halved: bool  # whether the ramps start at the middle, so that they make a fold of their own

    @property
    def _pieces(self) -> int:
        """The pieces that one ramp runs over; when halved, the first may be half of one."""
        pieces = len(self.shape.knots) - 1
        return (pieces + 1) // 2 if self.halved else pieces

    @property
    def _lanes(self) -> tuple[Lane | None, Lane]:
        """The lane of the tails alone, and of the running sum."""
        tails = tail_lane(self.shape, self.dtype)
        return tails, tails or Lane(1 if _curve(self.shape) > 0 else -1)

    @property
    def _folds(self) -> tuple[int, ...]:
        return _cheapest_folds(self._pieces, self._lanes[1].neurons)
