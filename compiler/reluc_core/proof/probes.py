"""The inputs on which networks are measured and files are checked."""

import numpy as np

from reluc_core.arrays import Floats, largest, rounded
from reluc_core.domain import Box, Domain
from reluc_core.polyline import Polyline

# Running a network takes time in proportion to its pieces, so probing them all would be quadratic.
_MOST_PROBED_KNOTS = 4096
_FAR_PROBES = 200
_LAST_BITS = 2.0**-48
# Up to here every float16 is tried; a fit with more knots is far finer than that format.
_MOST_KNOTS_FOR_EVERY_HALF = 256
# Stands in for an infinite side of a box in several inputs: far past standardised features.
_WIDE = 100.0


def line_probes(shape: Polyline, domain: Domain, dtype: str, spread: int = 4096) -> Floats:
    """Rising numbers of `dtype` in the domain: at, beside and between knots, and far along tails.

    About `spread` of them lie at random between the knots. The same call gives the same points.
    """
    if dtype == "float16" and len(shape.knots) <= _MOST_KNOTS_FOR_EVERY_HALF:
        magnitudes = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
        x = np.concatenate([-magnitudes[:0:-1], magnitudes])
        return x[(x >= domain.low) & (x <= domain.high)]
    random = np.random.default_rng(0)
    reach = max(np.ptp(shape.knots), 1.0) / 4
    ends = np.array([shape.knots[0] - reach, shape.knots[-1] + reach])
    knots = np.concatenate([shape.knots, np.where(np.isfinite(domain), domain, ends)])
    knots = np.unique(np.clip(knots, *domain))
    pieces = np.arange(max(len(knots) - 1, 1))
    if len(pieces) > _MOST_PROBED_KNOTS:
        chosen = random.choice(pieces, _MOST_PROBED_KNOTS - 2, replace=False)
        pieces = np.concatenate([pieces[[0, -1]], chosen])
    left, right = knots[pieces], knots[np.minimum(pieces + 1, len(knots) - 1)]
    shares = random.random((max(1, spread // len(pieces)), len(pieces)))
    with np.errstate(over="ignore"):
        at = np.append(left, knots[-1]).astype(dtype)
        beside = np.nextafter(at, np.resize(np.array([np.inf, -np.inf], dtype), len(at)))
        far = np.geomspace(reach / 64, max(largest(dtype) / 2, reach), _FAR_PROBES)
        tails = [knots[0] - far, knots[-1] + far, [-largest(dtype), largest(dtype)]]
        # A sum has no bits finer than its larger term's, and those are what a network rounds off.
        between = ((left + shares * (right - left)) * (1 + shares * _LAST_BITS)).ravel()
    x = rounded(np.concatenate([at, beside, between, *tails]), dtype)
    return np.unique(x[np.isfinite(x) & (x >= domain.low) & (x <= domain.high)])


def box_probes(box: Box, dtype: str, count: int = 4096) -> Floats:
    """`[count, inputs]` numbers of `dtype` in the box: inside it, on its faces, at its corners."""
    random = np.random.default_rng(0)
    low, high = np.array(box).T
    low = np.where(np.isfinite(low), low, np.minimum(high, 0) - _WIDE)
    high = np.where(np.isfinite(high), high, np.maximum(low, 0) + _WIDE)
    shares = random.random((count, len(box)))
    # The first rows are corners; later ones have ever fewer coordinates pinned to a face.
    pinned = random.random(shares.shape) < np.linspace(1.25, -3, count)[:, None]
    shares = np.where(pinned, np.round(shares), shares)
    with np.errstate(over="ignore"):
        x = (low + shares * (high - low)).astype(dtype)
    x = np.where(x < low, np.nextafter(x, np.array(np.inf, dtype)), x)
    x = np.where(x > high, np.nextafter(x, np.array(-np.inf, dtype)), x)
    return np.asarray(x, np.float64)
