"""Straight asymptotes, and how far a target strays from a line along an infinite tail."""

import math
from typing import NamedTuple

from reluc_core.errors import RelucError
from reluc_core.proof.cells import FARTHEST
from reluc_core.proof.interval import Interval
from reluc_core.targets.base import Target
from reluc_core.targets.enclosed import Enclosed
from reluc_core.targets.syntax import shortened


class Asymptote(NamedTuple):
    """The line that f tends to, to the nearest float64."""

    slope: float
    intercept: float


def asymptote(target: Target, direction: int) -> Asymptote | None:
    """The asymptote towards `direction * inf`, if the target provably has one."""
    tail = target.tail(direction, FARTHEST) if isinstance(target, Enclosed) else None
    return Asymptote(*tail.line) if tail and tail.line else None


def require_asymptote(target: Target, direction: int) -> Asymptote:
    if line := asymptote(target, direction):
        return line
    raise no_asymptote(target, direction)


def no_asymptote(target: Target, direction: int) -> RelucError:
    return RelucError(
        f"no straight asymptote of {shortened(target.label)} was found as x goes to "
        f"{direction * math.inf:+}, and a ReLU network ends in a straight line; give the domain a "
        "finite end there"
    )


def tail_gap(
    target: Enclosed, direction: int, start: float, slope: float, intercept: float, rate: float = 0
) -> tuple[float, float]:
    """Bounds on `f - line` wherever `direction * x >= start > 0`, give or take `rate * |line|`."""
    tail = target.tail(direction, start)
    if tail is None:
        return -math.inf, math.inf
    gap, mismatch = tail.gap - intercept, tail.slope - slope
    if mismatch.magnitude > rate * abs(slope):
        gap += mismatch * Interval(start, math.inf) * direction
    elif mismatch.magnitude and intercept:
        # x is (line - intercept) / slope, and the rate pays for the first of those terms.
        gap -= mismatch * intercept / slope
    return float(gap.low), float(gap.high)
