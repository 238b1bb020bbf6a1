"""The values that a target takes on a domain."""

import numpy as np

from reluc_core.domain import Domain
from reluc_core.polyline import Polyline
from reluc_core.proof.distance import distance
from reluc_core.proof.examine import examine
from reluc_core.proof.interval import Interval
from reluc_core.targets.enclosed import Enclosed

# As a share of the range. Extremes are smooth or at an end, so this costs only a round or two.
_PRECISION = 1e-9


def value_range(target: Enclosed, domain: Domain) -> tuple[float, float]:
    """A tight proved enclosure of the values; infinite where they are unbounded."""
    examine(target, domain)
    # Measured from a value of its own, the distance is of the size of the range.
    x = np.clip([0.0], *domain)
    level = target(x)
    found = distance(target, Polyline(x, level), domain, precision=_PRECISION)
    # The plain enclosure is loose as a rule, but it knows that a sigmoid stays within [0, 1].
    plain = target.jet(Interval([domain.low], [domain.high])).value[0]
    values = plain.meet(Interval(-found.above, found.below) + level[0])
    return float(values.low), float(values.high)
