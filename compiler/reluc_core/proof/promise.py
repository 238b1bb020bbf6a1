"""The rule by which a file is judged: its error bound, plus a few ulps on a sloped infinite tail.

No bound can hold to the end of such a tail, because the format's own spacing grows with |f|.
"""

import math

import numpy as np

from reluc_core.arrays import Floats, epsilon, rounded
from reluc_core.domain import Domain
from reluc_core.fit.result import Fit
from reluc_core.polyline import Polyline

TAIL_ULPS = 4
"""Half an ulp each for the stored slope, the input's shift, the product and the sum; doubled."""


def tail_rate(dtype: str) -> float:
    """The allowance on a sloped infinite tail, as a fraction of |f|."""
    return TAIL_ULPS * epsilon(dtype)


def file_range(fit: Fit, dtype: str) -> tuple[float, float]:
    """The numbers of the format between which a file's outputs stay, on the domain.

    They lie inside the kept range. But a side and a range meet at the target's extreme value,
    which the format may not hold; then the side wins, by less than one ulp.
    """
    low, high = fit.kept_range or (-math.inf, math.inf)
    side = fit.constraints.side
    return _toward(low, side != "below", dtype), _toward(high, side == "above", dtype)


def _toward(value: float, up: bool, dtype: str) -> float:
    nearest = float(rounded(value, dtype))
    if nearest == value or (nearest > value) == up:
        return nearest
    return float(np.nextafter(np.array(nearest, dtype), np.array(np.inf if up else -np.inf, dtype)))


def tail_allowance(shape: Polyline, domain: Domain, dtype: str, x: Floats) -> Floats:
    """What the promise adds to the error bound at each x: zero except on a sloped infinite tail."""
    left = math.isinf(domain.low) and shape.left_slope != 0
    right = math.isinf(domain.high) and shape.right_slope != 0
    on_tail = (left & (x < shape.knots[0])) | (right & (x > shape.knots[-1]))
    return np.where(on_tail, tail_rate(dtype) * np.abs(shape(x)), 0.0)
