"""What a formula does where plain evaluation fails: at infinity, and at removable singularities."""

import math
import operator
from functools import lru_cache, reduce

from flint import arb, ctx

from reluc_core.domain import Domain
from reluc_core.proof.balls import Ball, ball_value, float_bounds
from reluc_core.proof.cells import FARTHEST, least_power
from reluc_core.proof.expand import expand
from reluc_core.proof.interval import EPSILON, Interval
from reluc_core.proof.series import (
    CERTAIN_BITS,
    FLAT,
    PRECISION,
    START,
    UNIT,
    Series,
    Undecided,
    is_constant,
    power_of_t,
)
from reluc_core.targets.calculus import with_derivatives
from reluc_core.targets.enclosed import Patch, Tail
from reluc_core.targets.expr import Expr, X, call, constant

_TAIL_TERMS = 4
_PATCH_TERMS = 9  # the most that python-flint's series hold by default
_NEGLIGIBLE = 1e-300
# Steps of a quadratic iteration: a few to find the root's basin, a dozen to reach `PRECISION`.
_ROOT_STEPS = 24
_ROOT_BITS = CERTAIN_BITS + 200


def _along(expr: Expr, direction: int, start: float, length: int) -> Series | None:
    return expand(expr, Series([(power_of_t(1), arb(direction * start) / START)], length))


def _beside(expr: Expr, centre: Ball, offset: float) -> Series | None:
    x = [(FLAT, centre), (power_of_t(-1), arb(offset) * START)]
    return expand(expr, Series(x, _PATCH_TERMS))


def _values(series: Series) -> Interval:
    """All that a bounded series can be."""
    if series.grows:
        raise Undecided
    decay = Interval(*float_bounds(series.decay())).hull(Interval.of(0.0))
    level = Interval(*float_bounds(series.coefficient()))
    return level + decay if decay.magnitude else level


@lru_cache(maxsize=1024)
def formula_tail(expr: Expr, direction: int, start: float) -> Tail | None:
    """See `Enclosed.tail`."""
    with ctx.workprec(PRECISION):
        series = _along(expr, direction, start, _TAIL_TERMS)
        if series is None:
            return None
        slope = series.coefficient(power_of_t(1)) * START / (direction * start)
        level, rounded = series.coefficient(), Interval(*float_bounds(slope))
        try:
            gap = _values(series.part(power_of_t(1).__ne__))
        except Undecided:
            return None
        if not (is_constant(slope) and rounded.bounded and gap.bounded):
            return None
        return Tail(rounded, gap, (float(slope), float(level)) if is_constant(level) else None)


def _powers(series: Series | None, u: Expr, side: int, inverse: bool) -> tuple[Expr, float, bool]:
    """The plain powers in a series, as a tree in u; a bound on the rest; whether it is negligible.

    u has the sign of `side`, and |u| is `t / START`, or its inverse.
    """
    if series is None or (inverse and series.grows):
        raise Undecided
    plain = {s: c for s, c in series.terms if s == (0, 0, 0, s[3], 0) and is_constant(c)}
    terms, size = [], 0.0
    for scale, coefficient in plain.items():
        exponent = arb(scale[3]) / UNIT
        power = float(exponent) * (-1 if inverse else 1)
        weight = float(coefficient * START**exponent)
        rounded = constant(power) if exponent == float(exponent) else call("about", power)
        base = u if power.is_integer() else call("abs", u)
        factor = call("about", weight * side**power if base is u else weight)
        terms.append(factor * base**rounded if power else factor)
        # The terms that stay when u leaves the edge of the patch set the standard of accuracy.
        size = size or abs(weight)
    blur = float(_values(series.part(lambda scale: scale not in plain)).magnitude)
    if not math.isfinite(blur + size):
        raise Undecided
    tree = reduce(operator.add, reversed(terms)) if terms else constant(0)
    return tree, blur, blur <= max(EPSILON / 2 * size, _NEGLIGIBLE)


@lru_cache(maxsize=256)
def tail_patch(expr: Expr, direction: int) -> Patch | None:
    """A stand-in for the formula far out, where its own terms overflow or cancel."""

    @lru_cache
    def attempt(start: float) -> Patch | None:
        try:
            series = _along(expr, direction, start, _PATCH_TERMS)
            tree, blur, exact = _powers(series, X / start, direction, inverse=False)
        except Undecided:
            return None
        stretch = Domain(*sorted((direction * start, direction * math.inf)))
        return Patch(stretch, tree, blur) if exact else None

    with ctx.workprec(PRECISION):
        start = least_power(attempt, guess=5)
        return None if start is None else attempt(start)


def point_patch(expr: Expr, cause: Expr, stretch: Domain) -> Patch | None:
    """A stand-in for the formula around the zero of `cause` in the stretch, if it is bounded."""
    with ctx.workprec(PRECISION):
        centre = _root(cause, stretch)
        if centre is None:
            return None
        exact = centre.is_exact() and centre == float(centre)
        offset = X - (float(centre) if exact else call("about", float(centre)))
        sides = [side for side in (-1, 1) if _has_limit(expr, centre, side)]

        @lru_cache
        def attempt(nearness: float) -> list[tuple[Expr, float, bool]]:
            try:
                return [
                    _powers(_beside(expr, centre, side / nearness), offset * nearness, side, True)
                    for side in sides
                ]
            except Undecided:
                return []

        def negligible(nearness: float) -> bool:
            return bool(attempt(nearness)) and all(good for *_, good in attempt(nearness))

        if not sides:
            return None
        # However slowly the limit is approached, the patch must reach the next floats.
        nearest = min(0.25 / math.ulp(float(centre)), FARTHEST)
        nearness = min(least_power(negligible, guess=5) or nearest, nearest)
        if not attempt(nearness):
            return None
        trees, blurs, _ = zip(*attempt(nearness), strict=True)
        low, high = (centre + side / nearness * (side in sides) for side in (-1, 1))
        covered = Domain(float_bounds(low)[1], float_bounds(high)[0])
    tree = trees[0] if trees[0] is trees[-1] else call("where", offset, trees[1], trees[0])
    return Patch(covered, tree, max(blurs))


def _has_limit(expr: Expr, centre: Ball, side: int) -> bool:
    """Whether the formula has a limit on that side, which is its value if it has one."""
    series = _beside(expr, centre, side / FARTHEST)
    if series is None or series.grows or not is_constant(series.coefficient()):
        return False
    return bool(ball_value(expr, centre).overlaps(series.coefficient()))


def _root(expr: Expr, stretch: Domain) -> Ball | None:
    """A zero in the stretch, by Schroeder's iteration, which is quadratic at multiple zeros too."""
    if stretch.low <= 0 <= stretch.high and ball_value(expr, arb(0)).contains(0):
        return arb(0)
    x = (arb(stretch.low) + stretch.high) / 2
    for _ in range(_ROOT_STEPS):
        value, slope, bend = (ball_value(tree, x) for tree in with_derivatives(expr))
        step = value * slope / (slope * slope - value * bend)
        if not step.is_finite() or step.contains(0):
            break
        x = (x - step).mid()
        if not math.isfinite(float(x)):
            return None
    nearest = float(x)
    if not stretch.low <= nearest <= stretch.high:
        return None
    if ball_value(expr, arb(nearest)).is_zero():
        return arb(nearest)
    ball = x * (1 + arb(0, 1) / 2**_ROOT_BITS)
    return ball if ball_value(expr, ball).contains(0) else None
