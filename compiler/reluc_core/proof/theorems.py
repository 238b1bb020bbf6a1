"""The bounds of Liu and Liang, "Optimal Function Approximation with ReLU Neural Networks".

They hold for convex and concave functions on a finite domain; each gives None for any other fit.
"""

import math

from reluc_core.fit.result import Constraints, Fit


def theorem_2(fit: Fit) -> tuple[float, float] | None:
    """Bounds on the least error of n pieces: (b - a)^2 |f''| / (16 n^2) at its least and most."""
    if fit.curvature is None or not fit.domain.finite or fit.constraints != Constraints():
        return None
    step = (fit.domain.high - fit.domain.low) / fit.pieces
    least, most = fit.curvature
    return least * step * step / 16, most * step * step / 16


def corollary_1(fit: Fit, neurons: int, hidden_layers: int) -> tuple[float, float] | None:
    """Bounds on the least error of any network of this size.

    It has at most (2 * neurons)^hidden_layers pieces, and fixed-depth makes neurons / 3.
    """
    bounds = theorem_2(fit)
    if bounds is None or neurons < 1:
        return None
    least, most = (bound * fit.pieces**2 for bound in bounds)
    return least * math.exp(-2 * hidden_layers * math.log(2 * neurons)), 9 * most / neurons**2
