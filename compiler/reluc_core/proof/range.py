"""The values that a target takes on a domain."""

import math
from functools import lru_cache

import numpy as np

from reluc_core.domain import Domain
from reluc_core.polyline import Polyline
from reluc_core.proof.asymptotes import asymptote
from reluc_core.proof.distance import distance
from reluc_core.proof.examine import examine
from reluc_core.proof.interval import Interval
from reluc_core.targets.enclosed import Enclosed

# As a share of the range. Extremes are smooth or at an end, so this costs only a round or two.
_PRECISION = 1e-9


def value_range(target: Enclosed, domain: Domain) -> tuple[float, float]:
    """A tight proved enclosure of the values; infinite where they are unbounded."""
    outer, _ = _ranges(target, domain)
    return float(outer.low), float(outer.high)


def spanned_range(target: Enclosed, domain: Domain) -> tuple[float, float]:
    """The widest stretch that the values were shown to span, counting their limits on tails."""
    _, (low, high) = _ranges(target, domain)
    for direction, end in zip((-1, 1), domain, strict=True):
        if math.isfinite(end):
            limit = float(target(np.array([end]))[0])
        elif line := asymptote(target, direction):
            limit = line.slope * end if line.slope else line.intercept
        else:
            continue
        low, high = min(low, limit), max(high, limit)
    return low, high


@lru_cache(maxsize=64)
def _ranges(target: Enclosed, domain: Domain) -> tuple[Interval, tuple[float, float]]:
    examine(target, domain)
    # Measured from a value of its own, the distance is of the size of the range.
    x = np.clip([0.0], *domain)
    level = target(x)
    found = distance(target, Polyline(x, level), domain, precision=_PRECISION)
    outer = Interval(-found.above, found.below) + level[0]
    plain = target.jet(Interval([domain.low], [domain.high])).value[0]
    lowest, highest = (Interval.of(extreme) + level[0] for extreme in found.spanned)
    return outer.meet(plain), (float(lowest.high), float(highest.low))
