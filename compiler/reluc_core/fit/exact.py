"""Recognises a formula that is piecewise linear, in rational arithmetic, so that it stays exact."""

import math
from bisect import bisect_right
from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from reluc_core.arrays import frozen
from reluc_core.domain import Domain
from reluc_core.fit.band import exact_value, round_up
from reluc_core.polyline import Polyline
from reluc_core.proof.distance import distance
from reluc_core.proof.promise import tail_rate
from reluc_core.targets.calculus import expanded
from reluc_core.targets.expr import Expr, X, constant, nodes, substitute
from reluc_core.targets.formula import Formula
from reluc_core.targets.table import Table
from reluc_core.targets.values import evaluate_expr

# Nested folds double the pieces each time, and rationals are slow: past this, use the corridor.
_MOST_WORK = 20_000


class _Line(NamedTuple):
    slope: Fraction
    intercept: Fraction

    def at(self, x: Fraction) -> Fraction:
        return self.slope * x + self.intercept

    def times(self, factor: Fraction | int) -> "_Line":
        return _Line(self.slope * factor, self.intercept * factor)

    def plus(self, other: "_Line") -> "_Line":
        return _Line(self.slope + other.slope, self.intercept + other.intercept)


Place = Fraction | float  # only infinite places are floats
Pieces = list[tuple[Place, _Line]]
"""Each line, with the place where it starts."""
Choice = tuple[_Line, _Line, _Line]
"""A line, what holds where it is above zero, and what holds elsewhere."""

_ZERO = _Line(Fraction(0), Fraction(0))


class _Curved(Exception):
    """The formula is not piecewise linear, or not plainly so."""


def _level(line: _Line) -> Fraction:
    if line.slope:
        raise _Curved
    return line.intercept


def _power(base: _Line, exponent: _Line) -> _Line:
    power = _level(exponent)
    if power == 1:
        return base
    if power.denominator > 1 or abs(power) * len(str(_level(base))) > 1000:
        raise _Curved
    return _Line(Fraction(0), _level(base) ** int(power))


_LINEAR: dict[str, Callable[..., _Line]] = {
    "add": _Line.plus,
    "sub": lambda a, b: a.plus(b.times(-1)),
    "neg": lambda a: a.times(-1),
    "mul": lambda a, b: a.times(_level(b)) if a.slope else b.times(a.intercept),
    "div": lambda a, b: a.times(1 / _level(b)),
    "pow": _power,
    "atleast": lambda a, _: a,
}
_CHOOSING: dict[str, Callable[..., Choice]] = {
    "relu": lambda a: (a, a, _ZERO),
    "abs": lambda a: (a, a, a.times(-1)),
    "max": lambda a, b: (a.plus(b.times(-1)), a, b),
    "min": lambda a, b: (a.plus(b.times(-1)), b, a),
    "where": lambda test, a, b: (test, a, b),
}
_KNOWN = {"var", "const", *_LINEAR, *_CHOOSING}


def as_table(formula: Formula, domain: Domain) -> Table | None:
    """The formula's own pieces on the domain, if it is continuous and piecewise linear there."""
    order = nodes(expanded(formula.expr))
    varying = {X}
    for node in order:
        if varying.intersection(node.args):
            if node.op not in _KNOWN:
                return None
            varying.add(node)
    irrational = [node for node in order if node.op not in _KNOWN]
    if irrational:
        nearest = {node: constant(float(evaluate_expr(node, {}))) for node in irrational}
        order = nodes(substitute(order[-1], nearest))
    start, stop = (end if math.isinf(end) else Fraction(end) for end in domain)
    made: dict[Expr, Pieces] = {}
    work = 0
    try:
        for node in order:
            made[node] = _apply(node, [made[arg] for arg in node.args], start, stop)
            if (work := work + len(made[node])) > _MOST_WORK:
                return None
        shape, slack = _rounded(made[order[-1]], stop, domain)
    except (_Curved, ArithmeticError, ValueError):
        return None
    if irrational:
        slack = distance(formula, shape, domain, tail_rate=tail_rate("float64")).upper
    return Table(shape, shape, domain, formula.label, "formula", slack)


def _apply(node: Expr, args: list[Pieces], start: Place, stop: Place) -> Pieces:
    if node.op == "var":
        return [(start, _Line(Fraction(1), Fraction(0)))]
    if isinstance(node.value, float):
        return [(start, _Line(Fraction(0), Fraction(node.value)))]
    pieces: Pieces = []
    for left, right in pairwise([*sorted({place for arg in args for place, _ in arg}), stop]):
        lines = [_line_at(arg, left) for arg in args]
        if node.op in _LINEAR:
            parts = [(left, _LINEAR[node.op](*lines))]
        else:
            parts = _choose(*_CHOOSING[node.op](*lines), left, right)
        runs_on = bool(pieces) and parts[0][1] == pieces[-1][1]
        pieces += parts[runs_on:]
    return pieces


def _line_at(pieces: Pieces, place: Place) -> _Line:
    return pieces[bisect_right(pieces, place, key=lambda piece: piece[0]) - 1][1]


def _choose(test: _Line, above: _Line, below: _Line, left: Place, right: Place) -> Pieces:
    if not test.slope:
        return [(left, above if test.intercept > 0 else below)]
    root = -test.intercept / test.slope
    before, after = (below, above) if test.slope > 0 else (above, below)
    if left < root < right and before != after:
        return [(left, before), (root, after)]
    return [(left, after if root <= left else before)]


def _rounded(pieces: Pieces, stop: Place, domain: Domain) -> tuple[Polyline, float]:
    """The nearest polyline in float64, with a bound on how far that is."""
    for (_, before), (place, after) in pairwise(pieces):
        if before.at(Fraction(place)) != after.at(Fraction(place)):
            raise _Curved
    places = [Fraction(p) for p in (*(p for p, _ in pieces), stop) if abs(p) != math.inf]
    knots = sorted({float(place) for place in places}) or [0.0]

    def value(place: Fraction) -> Fraction:
        return _line_at(pieces, place).at(place)

    ends = zip(domain, (pieces[0][1], pieces[-1][1]), strict=True)
    slopes = [line.slope if math.isinf(end) else Fraction(0) for end, line in ends]
    values = [float(value(Fraction(x))) for x in knots]
    shape = Polyline(frozen(knots), frozen(values), *map(float, slopes))
    slack = max(abs(exact_value(shape, p) - value(p)) for p in {*places, *map(Fraction, knots)})
    # A rounded tail is excused a few ulps of |f|, which is no excuse until f has passed zero.
    for outward, slope, end in zip((-1, 1), slopes, shape.values[[0, -1]], strict=True):
        if outward * slope * Fraction(end) < 0:
            slack += abs((Fraction(float(slope)) - slope) * Fraction(end) / slope)
    return shape, round_up(slack)
