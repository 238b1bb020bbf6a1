"""The largest difference between a network and each kind of target, in exact arithmetic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import AnyArray, Floats
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.ir.pieces import gap
from reluc_core.polyline import Polyline
from reluc_core.targets.base import Target
from reluc_core.targets.enclosed import Enclosed

# Each round samples a callable closely around this many of the worst places so far.
_ZOOMS, _ZOOMED_PLACES, _ZOOM = 6, 32, 16
# Interpolating in float64 rounds a difference, a quotient, a product and a sum.
_INTERPOLATION_ULPS = 4
# Float64 arithmetic cannot bring two bounds closer than this share of themselves.
_FINEST = 1e-14


class Gap(NamedTuple):
    upper: float
    attained: float  # surely reached at `worst_x`
    worst_x: tuple[float, ...]
    late: bool = False  # whether the search ran out of time

    def widened(self, slack: float) -> "Gap":
        """The gap of functions that are known only to within `slack` in all."""
        upper = math.nextafter(self.upper + slack, math.inf) if slack else self.upper
        return self._replace(upper=upper, attained=max(self.attained - slack, 0.0))


def misses(y: AnyArray, f: AnyArray, allowance: Floats | float, relative: bool) -> Floats:
    """The error of each value beyond its allowance; infinite where the value is NaN."""
    with np.errstate(all="ignore"):
        miss = np.abs(np.subtract(y, f, dtype=np.float64)) - allowance
        if relative:
            miss = np.where(miss <= 0, 0.0, miss / np.abs(f))
    return np.asarray(np.fmin(miss, np.inf))


@dataclass(frozen=True)
class Measure:
    """The error of a polyline that is within `slack` of a one-input network."""

    domain: Domain
    relative: bool
    rate: float  # the share of its values that is forgiven on a sloped infinite tail

    def from_enclosed(
        self, shape: Polyline, slack: float, target: Enclosed, goal: float | None
    ) -> Gap:
        from reluc_core.proof.distance import distance
        from reluc_core.proof.range import value_range

        if self.relative:
            low, high = value_range(target, self.domain)
            slack = slack / max(low, -high) if low > 0 or high < 0 else math.inf
        search = partial(
            distance, target, shape, self.domain, relative=self.relative, tail_rate=self.rate
        )
        found = search()
        if goal is not None and 0 < found.attained <= goal - slack < found.upper < math.inf:
            # A file's own bound leaves a margin of only its rounding, so the bounds must close in.
            found = search(precision=max((goal - slack) / found.attained - 1, _FINEST) / 4)
        return Gap(found.upper, found.attained, (found.worst_x,)).widened(slack)

    def from_table(self, shape: Polyline, slack: float, wall: Polyline) -> Gap:
        if self.relative:
            return self._ratio(shape, slack, wall)
        upper, x = gap(shape, wall, self.domain, self.rate)
        attained = abs(shape(x) - wall(x)) - _noise(shape, wall, x) if math.isfinite(x) else 0.0
        return Gap(upper, float(attained), (x,)).widened(slack)

    def _ratio(self, shape: Polyline, slack: float, wall: Polyline) -> Gap:
        """Between knots the ratio of two lines is monotone: it is largest at a knot or far out."""
        x = np.unique(np.concatenate([shape.knots, wall.knots, self.domain]).clip(*self.domain))
        x = x[np.isfinite(x)]
        y, f, doubt = shape(x), wall(x), slack + _noise(shape, wall, x)
        least, upper = misses(y, f, doubt, True), float(misses(y, f, -doubt, True).max())
        signs = set(np.sign(f).tolist())
        tails = zip(self.domain, shape.slopes[[0, -1]], wall.slopes[[0, -1]], strict=True)
        for end, own, other in tails:
            if math.isinf(end) and (own or other):
                upper = max(upper, float(misses(own, other, -np.spacing(abs(own)), True)))
                signs.add(np.sign(other) * np.sign(end))
        worst = int(least.argmax())
        return Gap(upper if len(signs) == 1 else math.inf, float(least[worst]), (float(x[worst]),))

    def from_callable(self, network: Callable[[Floats], Floats], target: Target, x: Floats) -> Gap:
        """The worst error at the rising points, and at ever closer ones around the worst."""
        for _ in range(_ZOOMS):
            f = target(x)
            if not np.isfinite(f).all():
                place = x[~np.isfinite(f)][0]
                raise RelucError(f"{target.label} is not finite at x = {place}; narrow the domain")
            errors = misses(network(x), f, 0.0, self.relative)
            worst = np.argsort(-errors, kind="stable")[:_ZOOMED_PLACES]
            error, worst_x = float(errors[worst[0]]), float(x[worst[0]])
            left, right = x[np.maximum(worst - 1, 0)], x[np.minimum(worst + 1, len(x) - 1)]
            x = np.union1d(np.linspace(left, right, _ZOOM), x[worst])
        return Gap(error, error, (worst_x,))


def _noise(a: Polyline, b: Polyline, x: Floats | float) -> Floats:
    """How far rounding can move the difference of the two at x."""

    def size(line: Polyline) -> Floats:
        before = np.maximum(np.searchsorted(line.knots, x, side="right") - 1, 0)
        return np.asarray(np.abs(line(x)) + np.abs(line.values[before]))

    return np.asarray(_INTERPOLATION_ULPS * np.spacing(size(a) + size(b)))
