"""What a formula does where plain evaluation fails: at infinity, and at removable singularities."""

import math
import operator
from collections.abc import Callable
from functools import cache, lru_cache, reduce
from typing import NamedTuple

from flint import arb

from reluc_core.domain import Domain
from reluc_core.proof.balls import Ball, ball_value, float_bounds, working_precision
from reluc_core.proof.cells import FARTHEST, least_power
from reluc_core.proof.enclose import enclose
from reluc_core.proof.expand import expand
from reluc_core.proof.interval import EPSILON, EVERYTHING, UNDERFLOWED, Interval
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
_USUAL_BINADE = 5  # patches of ordinary formulas start 32 out along a tail, or 1/32 from a point
_USELESS = 1000  # times as wide as the plain enclosure
# Steps of a quadratic iteration: a few to find the root's basin, a dozen to reach `PRECISION`.
_ROOT_STEPS = 24
_ROOT_BITS = CERTAIN_BITS + 200


def _along(expr: Expr, direction: int, start: float, length: int) -> Series | None:
    return expand(expr, Series([(power_of_t(1), arb(direction * start) / START)], length))


def _beside(expr: Expr, centre: Ball, offset: float) -> Series | None:
    x = [(FLAT, centre), (power_of_t(-1), arb(offset) * START)]
    return expand(expr, Series(x, _PATCH_TERMS))


def _values(series: Series) -> Interval:
    """All that a series can be."""
    try:
        decay = Interval(*float_bounds(series.decay())).hull(Interval.of(0.0))
    except Undecided:
        return EVERYTHING
    level = EVERYTHING if series.grows else Interval(*float_bounds(series.coefficient()))
    return level + decay if decay.magnitude else level


@lru_cache(maxsize=1024)
def formula_tail(expr: Expr, direction: int, start: float) -> Tail | None:
    """See `Enclosed.tail`."""
    with working_precision(PRECISION):
        series = _along(expr, direction, start, _TAIL_TERMS)
        if series is None:
            return None
        slope = series.coefficient(power_of_t(1)) * START / (direction * start)
        level, rounded = series.coefficient(), Interval(*float_bounds(slope))
        gap = _values(series.part(power_of_t(1).__ne__))
        if not (is_constant(slope) and rounded.bounded and gap.bounded):
            return None
        return Tail(rounded, gap, (float(slope), float(level)) if is_constant(level) else None)


class _Powers(NamedTuple):
    tree: Expr  # the plain powers in a series
    blur: float  # a bound on the rest
    negligible: bool


def _rounded(ball: Ball) -> Expr:
    return constant(float(ball)) if ball == float(ball) else call("about", float(ball))


def _powers(series: Series | None, u: Expr, side: int, inverse: bool) -> _Powers | None:
    """The series in terms of u, which has the sign of `side`; |u| is `t / START` or its inverse."""
    if series is None or (inverse and series.grows):
        return None
    # Beside a point a logarithm would have no value at the point itself.
    plain = {
        scale: c
        for scale, c in series.terms
        if not any(scale[:3]) and scale[4] in (0, UNIT * (not inverse)) and is_constant(c)
    }
    rest = _values(series.part(lambda scale: scale not in plain))
    terms, weights = [], []
    for scale, coefficient in plain.items():
        exponent = arb(scale[3]) / UNIT
        weights.append(coefficient * START**exponent)
        if exponent.is_integer():
            weight, base = weights[-1] * side**exponent, u
        else:
            weight, base = weights[-1], call("abs", u)
        power = base ** _rounded(-exponent if inverse else exponent)
        term = _rounded(weight) * power if scale[3] else _rounded(weight)
        terms.append(term * (call("log", side * u) + call("log", START)) if scale[4] else term)
    sizes = [abs(float(weight)) for weight in weights] or [0.0]
    if not math.isfinite(rest.magnitude + max(sizes)):
        return None
    tree = reduce(operator.add, reversed(terms)) if terms else constant(0)
    # The leading term sets the standard of accuracy, since the others fall away inside the patch.
    blur = float(rest.magnitude)
    return _Powers(tree, blur, blur <= max(EPSILON / 2 * sizes[0], UNDERFLOWED))


def _widest(
    attempt: Callable[[float], _Powers | None], tightest: float
) -> tuple[float, _Powers | None]:
    """The least power of two at which the blur is negligible, and the attempt there."""
    attempt = cache(attempt)
    scale = 2.0**_USUAL_BINADE
    # A series with no remainder holds at any scale, and an extreme one would only underflow.
    if (usual := attempt(scale)) is None or usual.blur:
        found = least_power(lambda s: (p := attempt(s)) and p.negligible, _USUAL_BINADE)
        scale = found or FARTHEST
    scale = min(scale, tightest)
    return scale, attempt(scale)


@lru_cache(maxsize=256)
def tail_patch(expr: Expr, direction: int) -> Patch | None:
    """A stand-in for the formula far out, where its own terms overflow or cancel."""

    def attempt(start: float) -> _Powers | None:
        series = _along(expr, direction, start, _PATCH_TERMS)
        return _powers(series, X / start, direction, inverse=False)

    with working_precision(PRECISION):
        start, found = _widest(attempt, FARTHEST)
    if found is None or not found.negligible:
        return None
    return Patch(Domain(*sorted((direction * start, direction * math.inf))), found.tree, found.blur)


def point_patch(expr: Expr, cause: Expr, stretch: Domain) -> Patch | None:
    """A stand-in for the formula around the zero of `cause` in the stretch, if it has a limit."""
    with working_precision(PRECISION):
        centre = _root(cause, stretch)
        sides = [] if centre is None else [s for s in (-1, 1) if _has_limit(expr, centre, s)]
        return _around(expr, centre, sides, stretch.low == centre) if sides else None


def _around(expr: Expr, centre: Ball, sides: list[int], from_right: bool) -> Patch | None:
    """Where the two limits differ, the centre takes the one `from_right`, or else the left."""
    offset = X - _rounded(centre)

    def attempt(nearness: float) -> _Powers | None:
        found = [
            _powers(_beside(expr, centre, side / nearness), offset * nearness, side, inverse=True)
            for side in sides
        ]
        left, right = found[0], found[-1]
        if left is None or right is None:
            return None
        branches = (
            (-offset, left.tree, right.tree) if from_right else (offset, right.tree, left.tree)
        )
        tree = left.tree if left.tree is right.tree else call("where", *branches)
        return _Powers(tree, max(left.blur, right.blur), left.negligible and right.negligible)

    # However slowly the limit is approached, the patch must reach the next floats.
    nearness, found = _widest(attempt, 0.25 / math.ulp(float(centre)))
    low, high = (centre + side / nearness * (side in sides) for side in (-1, 1))
    covered = Domain(float_bounds(low)[1], float_bounds(high)[0])
    # A limit as slow as that of 1/log(x) has no useful series, and plain intervals do better.
    if found is None or found.blur > _USELESS * enclose(expr, {"x": Interval(*covered)}).width:
        return None
    return Patch(covered, found.tree, found.blur)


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
    if (value := ball_value(expr, arb(nearest))).is_finite() and value.contains(0):
        return arb(nearest)
    ball = x * (1 + arb(0, 1) / 2**_ROOT_BITS)
    value = ball_value(expr, ball)
    return ball if value.is_finite() and value.contains(0) else None
