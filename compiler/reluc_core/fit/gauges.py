"""What the grid asks of a target: bounds at points, over cells and along tails."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.domain import Domain
from reluc_core.fit import refusals
from reluc_core.fit.horizon import find_horizon
from reluc_core.proof.asymptotes import require_asymptote, tail_gap
from reluc_core.proof.interval import EPSILON, Interval
from reluc_core.proof.promise import tail_rate
from reluc_core.proof.sag import sag
from reluc_core.targets.base import Target
from reluc_core.targets.enclosed import Enclosed
from reluc_core.targets.sampled import Sampled

Pair = tuple[float, float]


class Gauge(Protocol):
    @property
    def target(self) -> Target: ...

    def first_grid(self, span: Domain) -> Floats:
        """Points of the span to start from, in any order."""

    def points(self, x: Floats, within: float) -> tuple[Floats, Floats, Floats]:
        """f, and bounds on it that are about `within` apart or closer."""

    def sag(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """How far f goes below and above its chord on the cells `x[0]` to `x[1]`; f(x) is y."""

    def extremes(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """Bounds on f over each cell; infinite if unknown."""

    def asymptote(self, direction: int) -> Pair:
        """Its slope and intercept. Refuses if there is none."""

    def tail_gap(self, direction: int, start: float) -> Pair:
        """Bounds on f less its asymptote wherever `direction * x >= start`."""


@dataclass(frozen=True)
class Prover:
    """Rigorous bounds, from enclosures."""

    target: Enclosed

    def first_grid(self, span: Domain) -> Floats:
        # Enclosures find whatever lies between, so this need only show the scale of things.
        return np.append(np.linspace(*span, 385), self.target.seams)

    def points(self, x: Floats, within: float) -> tuple[Floats, Floats, Floats]:
        bounds = self.target.enclose_points(x, within)
        return np.fmin(np.fmax(self.target(x), bounds.low), bounds.high), bounds.low, bounds.high

    def sag(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        return sag(self.target, x[0], x[1])

    def extremes(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        if not len(left):
            return left, right
        values = self.target.jet(Interval(left, right)).value
        return values.low, values.high

    def asymptote(self, direction: int) -> Pair:
        return require_asymptote(self.target, direction)

    def tail_gap(self, direction: int, start: float) -> Pair:
        line = self.asymptote(direction)
        return tail_gap(self.target, direction, start, *line, rate=tail_rate("float64"))


# What a few operations in float64 usually lose; a coarser result is only rounded once more.
_ARITHMETIC = 16 * EPSILON
# Near the middle of a cell, but at no simple fraction, which a periodic function could hide from.
_PROBE = 0.4801
# A kink anywhere in a cell strays at most this many times as far as the probe shows.
_KINK = 1 / _PROBE


class Sampler:
    """Estimates of the same bounds, from values alone."""

    def __init__(self, target: Sampled) -> None:
        self.target = target
        self._horizon = cache(partial(find_horizon, target))

    def first_grid(self, span: Domain) -> Floats:
        # On a wide domain, what happens usually happens near zero.
        near_zero = np.geomspace(1e-6, 1, 256) * max(map(abs, span))
        return np.concatenate([np.linspace(*span, 2049), near_zero, -near_zero, [0.0]])

    def points(self, x: Floats, within: float) -> tuple[Floats, Floats, Floats]:
        values = self._finite(x)
        blur = max(2 * self.target.epsilon, _ARITHMETIC) * np.abs(values)
        return values, values - blur, values + blur

    def sag(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        probes = x[0] + _PROBE * (x[1] - x[0])
        chord = y[0] + (probes - x[0]) / (x[1] - x[0]) * (y[1] - y[0])
        stray = _KINK * (self._finite(probes) - chord)
        # With no float between its ends, a cell can show a jump only by their difference.
        stray = np.where((probes == x[0]) | (probes == x[1]), y[1] - y[0], stray)
        return np.maximum(-stray, 0), np.maximum(stray, 0)

    def extremes(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        return np.full_like(left, -np.inf), np.full_like(right, np.inf)

    def asymptote(self, direction: int) -> Pair:
        return self._horizon(direction)[:2]

    def tail_gap(self, direction: int, start: float) -> Pair:
        return self._horizon(direction).gap_beyond(start)

    def _finite(self, x: Floats) -> Floats:
        values = self.target(x)
        for at in np.flatnonzero(~np.isfinite(values)):
            values[at] = self._limit(x[at], values[at])
        return values

    def _limit(self, place: float, value: float) -> float:
        """The value that fills a hole, as in sin(x)/x at 0."""
        reason = self.target.failure_at(place)
        steps = np.array([[-1e-9, 1e-9], [-1e-11, 1e-11]]) * max(abs(place), 1.0)
        around = self.target(place + steps)
        around = around[:, np.isfinite(around).all(axis=0)]
        if np.isinf(value) or not around.size or np.ptp(around) > 1e-7 * max(*abs(around[0]), 1):
            raise refusals.not_finite(place, value, reason)
        return float(around[1].mean())
