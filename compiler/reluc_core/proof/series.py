"""Sums of terms `c * exp(r3*t^3 + r2*t^2 + r1*t) * t^p * log(t)^k` that enclose a function.

The sum holds for every t from `START` on. Each coefficient c is a ball, and may move about in it
as t changes; that is how remainders and oscillations are kept. Large terms cancel exactly here,
which no interval can do.
"""

import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from typing import Any

from flint import arb, arb_series

from reluc_core.proof.balls import Ball, working_precision

START = 256
PRECISION = 3584
CERTAIN_BITS = 800
"""A ball this narrow is taken for a constant, and for zero if it holds zero after cancelling."""

# Rates are whole multiples of 1/UNIT: so fine that rounding one cannot be seen at the cube of the
# largest float, and exact for small fractions such as a cube root's.
UNIT = 5040 * 2**3300
Scale = tuple[int, ...]
"""(r3, r2, r1, p, k). Tuples compare as their terms do for large t."""
FLAT: Scale = (0, 0, 0, 0, 0)
LOG: Scale = (0, 0, 0, 0, UNIT)
_BOUND_PRECISION = 96


class Undecided(Exception):
    """The function has no such sum, or none that holds from as near as `START`."""


def power_of_t(exponent: int) -> Scale:
    return (0, 0, 0, exponent * UNIT, 0)


def is_constant(ball: Ball) -> bool:
    return bool(ball.rel_accuracy_bits() >= CERTAIN_BITS)


def rate_of(ball: Ball) -> int:
    """The whole number nearest to a constant."""
    if not is_constant(ball):
        raise Undecided
    # In whole numbers, so that the rates of exp(u) and exp(-u) cancel however large they are.
    mantissa, exponent = map(int, ball.mid().man_exp())
    return round(mantissa * Fraction(2) ** exponent)


def _cancelled(ball: Ball, size: Ball) -> bool:
    return bool(ball.contains(0) and ball.rad() * 2**CERTAIN_BITS <= size.abs_upper())


@lru_cache(maxsize=4096)
def peak(scale: Scale) -> Ball:
    """An upper bound on a decaying term, which is its value at `START` if it only falls."""
    with working_precision(_BOUND_PRECISION):
        r3, r2, r1, p, k = (arb(rate) / UNIT for rate in scale)
        t = arb(START)
        # Each part of t*(log term)' outgrows the next, so sums that start negative stay so.
        parts = (3 * r3 * t**3, 2 * r2 * t**2, r1 * t, p, k / t.log())
        if not all(total <= 0 for total in accumulate(parts)):
            raise Undecided
        return (r3 * t**3 + r2 * t**2 + r1 * t + p * t.log() + k * t.log().log()).exp().upper()


def _up_to(ball: Ball) -> Ball:
    return ball.union(arb(0))


def _collapsed(terms: list[tuple[Scale, Ball]]) -> tuple[Scale, Ball]:
    (scale, total), *rest = terms
    for lesser, coefficient in rest:
        total += _up_to(coefficient * peak(tuple(map(operator.sub, lesser, scale))))
    return scale, total


class Series:
    """`terms` falls in size; past `length` terms, the rest become one remainder."""

    def __init__(self, terms: Iterable[tuple[Scale, Ball]], length: int) -> None:
        sums: dict[Scale, Ball] = {}
        for scale, coefficient in terms:
            total = sums.pop(scale, 0) + coefficient
            if not total.is_finite():
                raise Undecided
            if not _cancelled(total, coefficient):
                sums[scale] = total
        self.length = length
        self.terms = sorted(sums.items(), key=operator.itemgetter(0), reverse=True)
        if len(self.terms) > length + 1:
            scale, remainder = _collapsed(self.terms[length:])
            self.terms[length:] = [(scale, _up_to(remainder))]

    def term(self, coefficient: Ball | float, scale: Scale = FLAT) -> "Series":
        """A single term, with this sum's length."""
        return Series([(scale, arb(coefficient))], self.length)

    def part(self, kept: Callable[[Scale], bool]) -> "Series":
        return Series([term for term in self.terms if kept(term[0])], self.length)

    def coefficient(self, scale: Scale = FLAT) -> Ball:
        return dict(self.terms).get(scale, arb(0))

    def leading(self) -> tuple[Scale, Ball]:
        """The whole sum as one term."""
        return _collapsed(self.terms) if self.terms else (FLAT, arb(0))

    @property
    def grows(self) -> bool:
        return bool(self.terms) and self.terms[0][0] > FLAT

    @property
    def sign(self) -> int | None:
        """The sign that it keeps throughout, if that is known."""
        try:
            _, size = self.leading()
        except Undecided:
            return None
        return 1 if size > 0 else -1 if size < 0 else None if self.terms else 0

    def decay(self) -> Ball:
        """The decaying terms lie between zero and some member of this ball."""
        small = self.part(FLAT.__gt__)
        scale, size = small.leading()
        return size * peak(scale)

    def __neg__(self) -> "Series":
        return Series([(scale, -c) for scale, c in self.terms], self.length)

    def __add__(self, other: "Series") -> "Series":
        return Series(self.terms + other.terms, self.length)

    def __sub__(self, other: "Series") -> "Series":
        return self + -other

    def __mul__(self, other: "Series") -> "Series":
        products = (
            (tuple(map(operator.add, first, second)), a * b)
            for first, a in self.terms
            for second, b in other.terms
        )
        return Series(products, self.length)

    def union(self, other: "Series") -> "Series":
        """Encloses a function that follows now one sum, now the other."""
        scales = {scale for scale, _ in self.terms + other.terms}
        joined = ((s, self.coefficient(s).union(other.coefficient(s))) for s in scales)
        return Series(joined, self.length)

    def through(self, function: Callable[[Any], Any]) -> "Series":
        """An analytic function of a bounded sum, by Taylor's theorem with its remainder."""
        if self.grows:
            raise Undecided
        centre, small = self.coefficient(), self.part(FLAT.__gt__)
        order = self.length if small.terms else 0
        known = _taylor(function, centre, order)
        if centre.is_zero() or is_constant(centre):
            size = sum(coefficient.abs_upper() for coefficient in _taylor(function, centre, 2))
            known = [arb(0) if _cancelled(c, size) else c for c in known]
        if order:
            with working_precision(_BOUND_PRECISION):
                known[-1] = _taylor(function, centre + _up_to(self.decay()), order)[-1]
        result = self.term(known.pop())
        for coefficient in reversed(known):
            result = result * small + self.term(coefficient)
        return result


def _taylor(function: Callable[[Any], Any], centre: Ball, order: int) -> list[Ball]:
    try:
        series = function(arb_series([centre, 1], prec=order + 1))
    except (ValueError, ZeroDivisionError):
        raise Undecided from None
    return [series[k] for k in range(order + 1)]
