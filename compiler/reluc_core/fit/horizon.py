"""Finds a callable's asymptote from its values far out."""

import math
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.proof.asymptotes import no_asymptote
from reluc_core.targets.sampled import Sampled

# Distances out along a tail, 1 to 1e60, at no multiple of a simple period.
_FAR = 1.07 ** np.arange(2048)
_NEARBY = 64  # of them show f's size
_SETTLED = 24  # an asymptote must hold over this many: five times as far
_CONVERGED = 1e-5  # and to this share of f's size, since rounding hides a slow, sloped tail
_STILL_TO_GO = 8  # times its doubt, that a slow tail may move after noise has hidden it
_ULPS = 32  # the rounding in a value, or in a slope taken from two


class Horizon(NamedTuple):
    slope: float
    intercept: float
    gaps: Floats  # f less the asymptote at each distance, less what rounding explains

    def gap_beyond(self, start: float) -> tuple[float, float]:
        gaps = self.gaps[max(np.searchsorted(_FAR, start) - 1, 0) :]
        return float(gaps.min(initial=0)), float(gaps.max(initial=0))


def find_horizon(target: Sampled, direction: int) -> Horizon:
    """The asymptote in that direction. Refuses if there seems to be none."""
    y = target(direction * _FAR)
    # Functions written with exp overflow long after they have settled.
    stop = np.flatnonzero(np.isfinite(y)).max(initial=0) + 1
    if stop < 2 * _SETTLED or not np.isfinite(y[stop - 2 * _SETTLED : stop]).all():
        raise no_asymptote(target, direction)
    x, y, rounding = direction * _FAR[:stop], y[:stop], _ULPS * target.epsilon
    size = float(np.abs(y[np.isfinite(y)][:_NEARBY]).max())
    steepest = float(np.nanmax(np.abs(np.diff(y[:_NEARBY]) / np.diff(x[:_NEARBY])), initial=0))
    slope = float((y[-1] - y[-_SETTLED // 2]) / (x[-1] - x[-_SETTLED // 2]))
    if abs(slope * x[-1]) < 1e-3 * abs(y[-1]) or abs(slope) < rounding * steepest:
        slope = 0.0
    elif math.isclose(plain := float(f"{slope:.6g}"), slope, rel_tol=rounding):
        slope = plain
    # Terms that grow with x may cancel, as in relu(x) - relu(x - 1), and leave their rounding
    # behind. Allow for that only if it changes the answer, since it hides how a slow tail ends.
    gaps, noise = y - slope * x, rounding * np.abs(y)
    louder = noise + rounding * (size + steepest) * np.abs(x)
    (limit, doubt), (other, other_doubt) = _limit(gaps, noise), _limit(gaps, louder)
    enough = max(_CONVERGED, 4 * rounding) * size
    agree = doubt <= 2 * other_doubt and abs(limit - other) <= _STILL_TO_GO * other_doubt
    if other_doubt <= enough and not agree:
        limit, doubt, noise = other, other_doubt, louder
    if not doubt <= max(enough, _CONVERGED * max(abs(limit), abs(slope))):
        raise no_asymptote(target, direction)
    gaps = np.nan_to_num(gaps - limit)
    return Horizon(slope, limit, gaps - np.clip(gaps, -noise, noise))


def _limit(gaps: Floats, noise: Floats) -> tuple[float, float]:
    """The gap from which later ones stray least, and how far they do, counting its own noise."""
    highest = np.fmax.accumulate((gaps - noise)[::-1])[::-1]
    lowest = np.fmin.accumulate((gaps + noise)[::-1])[::-1]
    doubt = (np.maximum(highest - gaps, gaps - lowest).clip(0) + noise)[:-_SETTLED]
    best = np.nanargmin(doubt)
    return float(gaps[best]) if abs(gaps[best]) > 2 * doubt[best] else 0.0, float(doubt[best])
