"""Convex and concave functions: the fit is optimal when all pieces have the same error.

That is Theorem 1 of Liu and Liang. A piece's error is half its depth, the largest gap between
its chord and f, and is reached where f is parallel to the chord (their Lemma 1).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.domain import Domain
from reluc_core.fit import refusals
from reluc_core.fit.band import EPS, ROUNDING, demand
from reluc_core.fit.result import Constraints, Fit
from reluc_core.limits import MAX_PIECES
from reluc_core.proof.curvature import Curvature
from reluc_core.proof.interval import Interval
from reluc_core.targets.enclosed import Enclosed

_PILOT_POINTS = 513
_MOST_ROUNDS = 60
_MOST_BISECTIONS = 60
# Depths this many times their rounding are still worth having.
_LEAST_DEPTH = 16
# Newton's method takes over once the depths are within this factor of each other.
_NEAR_EQUAL = 2.0
# Bounds further apart than this, and than rounding explains, mean that f has kinks or flats.
_TIGHT = 1.0005


@dataclass(frozen=True, eq=False)
class Chords:
    """Chords of f, turned over if need be so that it is convex."""

    left: Floats
    right: Floats
    slopes: Floats
    shares: Floats  # how far along each chord f is deepest
    depths: Floats
    noise: Floats  # the rounding in each depth


@dataclass(frozen=True, eq=False)
class Convex:
    """A function that is proved convex or concave on a finite domain."""

    target: Enclosed
    domain: Domain
    curvature: Curvature
    rules: Constraints

    def best(self, pieces: int) -> Fit | None:
        """The optimal fit; None if equal errors could not be reached."""
        pieces = min(pieces, self._most_useful)
        knots, shares = self._first_knots(pieces), np.full(pieces, 0.5)
        spread = math.inf
        for _ in range(_MOST_ROUNDS):
            values, slopes, _ = self._derivatives(knots)
            chords = self.chords(knots[:-1], knots[1:], values[:-1], values[1:], shares)
            depths, shares = chords.depths, chords.shares
            last, spread = spread, depths.max() - depths.min()
            stalled = last / 1.1 < spread < (_TIGHT - 1) / 10 * depths.max()
            if stalled or not spread > chords.noise.max():
                break
            knots = _levelled(knots, slopes, chords)
            if not (knots[1:] > knots[:-1]).all():
                return None
        fit = self.certified(knots, chords)
        blur = _LEAST_DEPTH * chords.noise.max()
        return fit if fit.error <= _TIGHT * fit.lower_bound + blur else None

    def fewest(self, tol: float) -> Fit | None:
        """The optimal fit with the fewest pieces that meet the tolerance."""
        estimate = self._demand[-1] * math.sqrt((2 if self.rules.side else 1) / tol)
        if estimate > 1.05 * MAX_PIECES:
            raise refusals.too_many(tol, estimate)
        short, enough, most = 0, None, min(self._most_useful, MAX_PIECES)
        while short < most:
            pieces = min(max(math.ceil(estimate), short + 1), most)
            if (fit := self.best(pieces)) is None:
                return None
            if fit.error <= tol:
                enough, most = fit, pieces - 1
                # Closer than this, rounding decides which counts pass.
                if most - short < pieces * (1 - fit.lower_bound / fit.error) / 2 - 1:
                    break
            else:
                short = pieces
            estimate = pieces * math.sqrt(fit.error / tol)
        if enough is None and short == MAX_PIECES:
            raise refusals.too_many(tol, estimate)
        if enough is None:
            raise refusals.unresolvable(tol, fit.error if fit else tol)
        return enough

    def chords(
        self, left: Floats, right: Floats, y_left: Floats, y_right: Floats, shares: Floats
    ) -> Chords:
        """Find where f is deepest, by Newton's method from `shares`, kept inside a bracket."""
        widths = right - left
        slopes = (y_right - y_left) / widths
        noise = ROUNDING * (np.maximum(np.abs(y_left), np.abs(y_right)))
        least, most = np.zeros_like(shares), np.ones_like(shares)
        finest = np.maximum(EPS * np.maximum(-left, right) / widths, EPS)
        for _ in range(_MOST_BISECTIONS):
            x = left + shares * widths
            y, first, second = self._derivatives(x)
            tilt = (first - slopes) * widths
            step = tilt / (second * widths * widths)
            depths = y_left + slopes * (x - left) - y
            if ((np.abs(tilt) <= noise) | (np.fmin(np.abs(step), most - least) <= finest)).all():
                break
            least, most = np.where(tilt < 0, shares, least), np.where(tilt > 0, shares, most)
            inside = (least <= shares - step) & (shares - step <= most) & (step != 0)
            shares = np.where(
                inside | (tilt == 0), shares - np.nan_to_num(step), (least + most) / 2
            )
        return Chords(left, right, slopes, shares, np.maximum(depths, 0), noise + EPS * depths)

    def values(self, x: Floats) -> Floats:
        return self._sign * self.target(x)

    def certified(self, knots: Floats, chords: Chords) -> Fit:
        """The chords, all moved by one amount, with proved bounds."""
        sign, side = self._sign, self.rules.side
        values, deepest = self.values(knots), chords.left + chords.shares * np.diff(knots)
        jet = self.target.jet(Interval.of(deepest))
        widths = Interval.of(knots[1:]) - knots[:-1]
        slopes = (Interval.of(values[1:]) - values[:-1]) / widths
        depths = slopes * (Interval.of(deepest) - knots[:-1]) + values[:-1] - jet.value * sign
        # Chord less f is concave: least at a knot, and nowhere above its tangent.
        at_knots = values - self.target.enclose_points(knots) * sign
        tilts = (slopes - jet.first * sign) * widths
        least = float(at_knots.low.min())
        most = float((depths.high + np.maximum(-tilts.low, tilts.high)).max()) + 2 * np.max(
            jet.blur
        )
        blur = EPS * (float(np.abs(values).max()) + 2 * (most - least))
        if side is None:
            drop = (least + most) / 2
        else:
            drop = least - blur if (side == "above") == (sign > 0) else most + blur
        # Any fit with as many pieces is straight across one of these, so errs by half its depth.
        shallowest = max(float(depths.low.min() - at_knots.high.max()) * (1 - EPS), 0.0)
        share = 1.0 if side else 0.5
        return Fit(
            knots,
            sign * (values - drop),
            self.domain,
            error=float(max(most - drop, drop - least) + blur),
            lower_bound=share * shallowest,
            proved=True,
            constraints=self.rules,
            curvature=(self.curvature.least, self.curvature.most),
            piece_errors=share * chords.depths,
            target=self.target,
        )

    @property
    def _sign(self) -> float:
        return float(self.curvature.sign or 1)

    def _derivatives(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        value, first, second = self.target.derivatives(x)
        return (value, first, second) if self._sign > 0 else (-value, -first, -second)

    @cached_property
    def _pilot(self) -> tuple[Floats, Floats]:
        # Curvature that is out of all proportion is at an end, as in sqrt; so sample densely there.
        shares = np.sin(np.linspace(0, np.pi / 2, _PILOT_POINTS)) ** 2
        x = np.unique(np.interp(shares * shares * (3 - 2 * shares), (0, 1), self.domain))
        return x, self.target(x)

    @cached_property
    def _demand(self) -> Floats:
        """At each pilot point, about pieces * √error for the part of the domain before it."""
        x, y = self._pilot
        shares = demand(x, y, relative=False)
        # In samples this close together, rounding can pass for curvature.
        shares = np.fmin(shares, (x[2:] - x[:-2]) / 8 * math.sqrt(self.curvature.most))
        cells = np.append(shares, 0) + np.append(0, shares)
        return np.append(0, np.cumsum(cells / 2))

    @cached_property
    def _most_useful(self) -> int:
        noise = ROUNDING * float(np.abs(self._pilot[1]).max())
        return max(int(self._demand[-1] / math.sqrt(_LEAST_DEPTH / 2 * noise or 1)), 1)

    def _first_knots(self, pieces: int) -> Floats:
        if self.curvature.most <= 1.001 * self.curvature.least:  # a parabola, or nearly
            return np.linspace(*self.domain, pieces + 1)
        return _divided(self._pilot[0], self._demand, pieces)


def _divided(x: Floats, running: Floats, pieces: int) -> Floats:
    """Knots from x[0] to x[-1] that divide a running sum equally."""
    knots = np.interp(np.linspace(0, running[-1], pieces + 1), running, x)
    knots[0], knots[-1] = x[0], x[-1]
    return knots


def _levelled(knots: Floats, slopes: Floats, chords: Chords) -> Floats:
    """Knots whose depths are nearer equal. √depth is about proportional to a piece's width."""
    roots = np.sqrt(chords.depths)
    if chords.depths.max() < _NEAR_EQUAL * chords.depths.min():
        moved = knots + _newton_steps(slopes, chords, roots)
        if (moved[1:] > moved[:-1]).all():
            return moved
    return _divided(knots, np.append(0, np.cumsum(roots)), len(roots))


def _newton_steps(slopes: Floats, chords: Chords, roots: Floats) -> Floats:
    """Solve roots[i] - left[i] * step[i] + right[i] * step[i + 1] = one level, by Lemma 2."""
    even = roots / (chords.right - chords.left)
    left = (1 - chords.shares) * (chords.slopes - slopes[:-1]) / (2 * roots)
    right = chords.shares * (slopes[1:] - chords.slopes) / (2 * roots)
    # Where a parabola would explain them, leave out the rounding, which the product would compound.
    doubt = 4 * even * chords.noise / chords.depths
    left, right = (
        np.where((np.abs(rate - even) > doubt) & (rate > 0) & np.isfinite(rate), rate, even)
        for rate in (left, right)
    )
    carried = np.cumprod(left / right)
    weights = 1 / (right * carried)
    excess = roots - roots.mean()
    steps = carried * np.cumsum(weights * (weights @ excess / weights.sum() - excess))
    return np.concatenate([[0], steps[:-1], [0]])
