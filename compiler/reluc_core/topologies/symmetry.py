"""Finding that a polyline's left half follows from its right half."""

from typing import NamedTuple

import numpy as np

from reluc_core.polyline import Polyline
from reluc_core.topologies.frames import bearable_noise, shift_noise
from reluc_core.topologies.request import Request

# The halves may differ by this share of the values: what a fitter's own float64 rounding leaves,
FITTING_NOISE = 1e-13
# or, in a narrower format, half an ulp of float32.
_UNSEEN = 2.0**-24


class Symmetry(NamedTuple):
    """Less its tails, the polyline at distance a left of the centre c is

    h(c + a) + tilt * a if it is even, and 2 * h(c) - h(c + a) if it is odd.
    """

    half: Polyline  # h: the polyline less its tails, from the centre on
    odd: bool
    tilt: float = 0.0


def find_symmetry(shape: Polyline, request: Request) -> Symmetry | None:
    count = len(shape.knots)
    if count < 3:
        return None
    centre = float(shape.knots[0] / 2 + shape.knots[-1] / 2)
    knots = np.append(centre, shape.knots[(count + 1) // 2 :])
    reach = knots - centre
    if reach[1] <= 0 or shape.knots[count // 2 - 1] >= centre:
        return None
    # Two polylines differ most at a knot of one of them.
    offsets = np.append(np.abs(shape.knots - centre), 0)
    right, left = shape(centre + offsets), shape(centre - offsets)
    if shift_noise(shape, centre, request).max() > bearable_noise(shape, request):
        return None
    sizes = np.abs([left, right])
    size = sizes.min(axis=0) if request.relative else sizes.max()
    allowed = size * (FITTING_NOISE if request.dtype == "float64" else _UNSEEN)
    right, left = right - shape.right_slope * offsets, left + shape.left_slope * offsets
    half = Polyline(knots, shape(knots) - shape.right_slope * reach)
    for tilt in (0.0, float((left[0] - right[0]) / offsets[0])):
        if np.all(np.abs(left - right - tilt * offsets) <= allowed):
            return Symmetry(half, odd=False, tilt=tilt)
    if not request.relative and np.all(np.abs(left + right - 2 * right[-1]) <= allowed):
        return Symmetry(half, odd=True)
    return None
