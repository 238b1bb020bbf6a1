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
from reluc_core.fit.band import ROUNDING
from reluc_core.fit.estimates import demand
from reluc_core.fit.result import Constraints, Fit
from reluc_core.limits import MAX_PIECES
from reluc_core.proof.curvature import Curvature
from reluc_core.proof.interval import EPSILON, Interval
from reluc_core.targets.enclosed import Enclosed

# Curvature that is out of all proportion is at an end, as in sqrt; so sample densely there.
_EASED = np.sin(np.linspace(0, np.pi / 2, 513)) ** 2
_PILOT_SHARES = _EASED * _EASED * (3 - 2 * _EASED)
_MOST_ROUNDS = 60
# Rounds that may gain next to nothing before a kink is taken to be the cause.
_PATIENCE = 6
_SLIGHT = 1e-4  # a share of a depth or a width that only rounding is left to explain
_MOST_BISECTIONS = 60
# After a Newton step this small, what is left of the error in a depth is about its cube.
_LAST_STEP = 1e-6
# Depths this many times their rounding are still worth having.
_LEAST_DEPTH = 16
# Newton's method takes over once the depths are within this factor of each other.
_NEAR_EQUAL = 1000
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
        chords = self._levelled(self._first_knots(pieces))
        knots = np.append(chords.left, chords.right[-1])
        # The optimum is unique, so that of a symmetric f is symmetric: remove what rounding added.
        skew = ((knots - knots[0]) - (knots[-1] - knots[::-1])) / 2
        if skew.any() and (np.abs(skew[1:]) < _SLIGHT * (chords.right - chords.left)).all():
            mirrored = self._chords_between(knots - skew, chords.shares)[0]
            if np.ptp(mirrored.depths) <= np.ptp(chords.depths) + 2 * chords.noise.max():
                chords = mirrored
        fit = self.certified(chords)
        blur = _LEAST_DEPTH * chords.noise.max()
        return fit if fit.error <= _TIGHT * fit.lower_bound + blur else None

    def fewest(self, tol: float) -> Fit | None:
        """The optimal fit with the fewest pieces that meet the tolerance."""
        estimate = self._demand[-1] * math.sqrt(2 if self.rules.side else 1) / math.sqrt(tol)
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
                if 2 * (most - short + 1) * fit.error < pieces * (fit.error - fit.lower_bound):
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
        finest = np.maximum(EPSILON * np.maximum(-left, right) / widths, EPSILON)
        for _ in range(_MOST_BISECTIONS):
            x = left + shares * widths
            y, first, second = self._derivatives(x)
            tilt = (first - slopes) * widths
            step = np.where(np.abs(tilt) > noise, tilt / (second * widths * widths), 0)
            least, most = np.where(tilt < 0, shares, least), np.where(tilt > 0, shares, most)
            close = np.abs(step) <= _LAST_STEP * np.minimum(shares, 1 - shares) + finest
            aimed = shares - step
            shares = np.where(close | ((least < aimed) & (aimed < most)), aimed, (least + most) / 2)
            if (close | (most - least <= finest)).all():
                break
        depths = y_left + slopes * (x - left) - y + np.where(close, tilt * step / 2, 0)
        return Chords(left, right, slopes, shares, np.maximum(depths, 0), noise + finest * depths)

    def _levelled(self, knots: Floats) -> Chords:
        """Move the knots until the depths are equal, or come no nearer."""
        chords, slopes = self._chords_between(knots, None)
        narrowest, idle = math.inf, 0
        for _ in range(_MOST_ROUNDS):
            deepest = chords.depths.max()
            spread = deepest - chords.depths.min()
            idle = idle + 1 if spread > narrowest / 1.1 else 0
            narrowest = min(spread, narrowest)
            patience = 1 if spread < _SLIGHT * deepest else _PATIENCE
            if idle > patience or not spread > chords.noise.max():
                break
            knots = _moved(knots, slopes, chords)
            if not (knots[1:] > knots[:-1]).all():
                break
            chords, slopes = self._chords_between(knots, chords.shares)
        return chords

    def _chords_between(self, knots: Floats, shares: Floats | None) -> tuple[Chords, Floats]:
        """The chords, and f' at the knots."""
        y, slopes, _ = self._derivatives(knots)
        if shares is None:
            shares = _deepest_of_cubics((y[1:] - y[:-1]) / (knots[1:] - knots[:-1]), slopes)
        return self.chords(knots[:-1], knots[1:], y[:-1], y[1:], shares), slopes

    def values(self, x: Floats) -> Floats:
        return self._sign * self.target(x)

    def certified(self, chords: Chords) -> Fit:
        """The chords, all moved by one amount, with proved bounds."""
        sign, side = self._sign, self.rules.side
        knots = np.append(chords.left, chords.right[-1])
        values = self.values(knots)
        deepest = chords.left + chords.shares * (chords.right - chords.left)
        jet = self.target.jet(Interval.of(deepest))
        widths = Interval.of(knots[1:]) - knots[:-1]
        slopes = (Interval.of(values[1:]) - values[:-1]) / widths
        depths = (
            slopes * (Interval.of(deepest) - knots[:-1]) + values[:-1] - self._turned(jet.value)
        )
        # Chord less f is concave: least at a knot, and nowhere above its tangent.
        at_knots = values - self._turned(self.target.enclose_points(knots))
        tilts = (slopes - self._turned(jet.first)) * widths
        least = float(at_knots.low.min())
        most = float((depths.high + tilts.magnitude + 2 * np.max(jet.blur)).max())
        blur = EPSILON * (float(np.abs(values).max()) + 2 * (most - least))
        if side is None:
            drop = (least + most) / 2
        else:
            drop = least - blur if (side == "above") == (sign > 0) else most + blur
        # Any fit with as many pieces is straight across one of these, so errs by half its depth.
        shallowest = max(float(depths.low.min() - at_knots.high.max()) * (1 - EPSILON), 0.0)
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

    def _turned(self, bounds: Interval) -> Interval:
        return bounds if self._sign > 0 else -bounds

    def _derivatives(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        value, first, second = self.target.derivatives(x)
        return (value, first, second) if self._sign > 0 else (-value, -first, -second)

    @cached_property
    def _pilot(self) -> tuple[Floats, Floats]:
        x = np.unique(np.interp(_PILOT_SHARES, (0, 1), self.domain))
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


def _deepest_of_cubics(chords: Floats, slopes: Floats) -> Floats:
    """How far along each chord the cubic with f's slopes at its ends is deepest; else halfway."""
    ratio = (slopes[1:] - chords) / (chords - slopes[:-1])
    shares = 1 / (2 - ratio + np.sqrt(1 - ratio + ratio * ratio))
    return np.where((ratio > 0) & (shares > 0) & (shares < 1), shares, 0.5)


def _divided(x: Floats, running: Floats, pieces: int) -> Floats:
    """Knots from x[0] to x[-1] that divide a running sum equally."""
    knots = np.interp(np.linspace(0, running[-1], pieces + 1), running, x)
    knots[0], knots[-1] = x[0], x[-1]
    return knots


def _moved(knots: Floats, slopes: Floats, chords: Chords) -> Floats:
    """Knots whose depths are nearer equal. √depth is about proportional to a piece's width."""
    roots = np.sqrt(chords.depths)
    if chords.depths.max() < _NEAR_EQUAL * chords.depths.min():
        steps, widths = _newton_steps(slopes, chords, roots), chords.right - chords.left
        growth = (steps[1:] - steps[:-1]) / widths
        if np.abs(growth).max() < 0.1:
            return knots + steps
        # Long steps are taken in the logarithm of each width, which cannot reorder the knots.
        running = np.append(0, np.cumsum(widths * np.exp(np.clip(growth, -3, 1))))
        return np.asarray(np.interp(running, (0, running[-1]), knots[[0, -1]]))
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
    excess = roots - roots.sum() / len(roots)
    steps = carried * np.cumsum(weights * (weights @ excess / weights.sum() - excess))
    return np.concatenate([[0], steps[:-1], [0]])
