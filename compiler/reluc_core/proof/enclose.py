"""Bounds on an expression, and on its first two derivatives, over intervals."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, Mask
from reluc_core.proof.interval import EPSILON, EVERYTHING, LARGEST, TINY, Interval
from reluc_core.targets.calculus import derivative, expanded
from reluc_core.targets.catalogue import CONSTANTS, PRIMITIVES, Primitive
from reluc_core.targets.expr import Expr, variable
from reluc_core.targets.program import Program
from reluc_core.targets.values import power

POWER_ULPS = 4
_ZERO = Interval.of(0.0)


class Jet(NamedTuple):
    """Enclosures of a function and of its derivatives along one direction.

    `second` is unbounded across a kink, and `first` too wherever the function may jump or end.
    """

    value: Interval
    first: Interval
    second: Interval
    blur: Floats | float = 0.0  # the derivatives are those of a function this close to it


def enclose(expr: Expr, inputs: Mapping[str, Interval]) -> Interval:
    """All the values that the expression takes while each variable stays in its interval."""
    return enclose_all((expanded(expr),), inputs)[0]


def enclose_jet(expr: Expr, inputs: Mapping[str, Jet]) -> Jet:
    """The jet of the expression, given each variable's along the same direction."""
    parts = {name + "'" * k: part for name, jet in inputs.items() for k, part in enumerate(jet[:3])}
    value, first, second = enclose_all(_jet_trees(expr, tuple(inputs)), parts)
    return Jet(value, first, second)


def enclose_all(roots: tuple[Expr, ...], inputs: Mapping[str, Interval]) -> list[Interval]:
    """`enclose` for several trees that are already expanded."""
    shapes = {value.low.shape for value in inputs.values()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    with np.errstate(all="ignore"):
        return [result.broadcast(shape) for result in _program(roots).run(inputs)]


@lru_cache(maxsize=256)
def _program(roots: tuple[Expr, ...]) -> Program[Interval]:
    return Program(roots, _RULES)


@lru_cache(maxsize=256)
def _jet_trees(expr: Expr, names: tuple[str, ...]) -> tuple[Expr, ...]:
    rates = {variable(n + mark): variable(n + mark + "'") for n in names for mark in ("", "'")}
    first = derivative(expanded(expr), rates)
    return expanded(expr), first, derivative(first, rates)


def _widened(low: Floats, high: Floats, ulps: int, underflows: bool | Mask) -> Interval:
    """Allow for a library function's error. A zero is exact, unless the function underflows."""
    share = ulps * EPSILON
    low = low - (np.abs(low) * share + np.where(low, TINY, 0.0))
    high = high + (np.abs(high) * share + np.where((high != 0) | underflows, TINY, 0.0))
    # After an overflow these are NaN, which fmin and fmax pass over.
    return Interval(np.fmin(low, LARGEST * (1 - share)), np.fmax(high, -LARGEST * (1 - share)))


def _reaches(x: Interval, phase: float, period: float) -> Mask:
    """Whether x may hold `(phase + k) * period` for a whole k. No float is such a point."""
    slack = x.magnitude * (4 * EPSILON / period) + EPSILON
    first, last = x.low / period - (phase + slack), x.high / period - (phase - slack)
    return (np.floor(last) >= first) & (x.low < x.high)


def _apply(primitive: Primitive, argument: Interval) -> Interval:
    x = abs(argument) if primitive.shape == "even" else argument
    start, end = primitive.domain
    if start > -math.inf:
        x = x.meet(Interval(start, end))
    low = primitive.value(x.low)
    high = low if x.low is x.high else primitive.value(x.high)
    if primitive.shape == "falling":
        low, high = high, low
    elif primitive.shape in ("sine", "cosine") and x.low is not x.high:
        crest = 0.25 if primitive.shape == "sine" else 0.0
        low, high = (
            np.where(_reaches(x, crest + 0.5, 2 * math.pi), -1.0, np.minimum(low, high)),
            np.where(_reaches(x, crest, 2 * math.pi), 1.0, np.maximum(low, high)),
        )
    if not primitive.ulps:
        return Interval(low, high)
    y = _widened(low, high, primitive.ulps, primitive.underflows)
    if primitive.shape == "tangent":
        return EVERYTHING.where(_reaches(x, 0.5, math.pi), y)
    least, most = primitive.span
    if least > -math.inf:
        y = Interval(np.maximum(y.low, least), np.minimum(y.high, most))
    return y if start == -math.inf else y.where(x.low <= x.high, EVERYTHING)


def _power(base: Interval, exponent: Interval) -> Interval:
    fixed = exponent.low.ndim == 0 and exponent.low == exponent.high
    if fixed and float(exponent.low).is_integer():
        return _whole_power(base, float(exponent.low))
    # On a base that is not negative, the power is monotone in each argument.
    ends = np.where(base.low > 0, base.low, 0.0), np.abs(base.high)
    powers = (exponent.low,) if fixed else (exponent.low, exponent.high)
    corners = np.array([end**a for end in ends for a in powers])
    y = _widened(corners.min(axis=0), corners.max(axis=0), POWER_ULPS, True)
    # A negative base has a value only at whole exponents, and there it has either sign.
    signed = (base.low < 0) & (np.floor(exponent.high) >= exponent.low)
    return EVERYTHING.where(signed | (base.high < 0), Interval(np.maximum(y.low, 0), y.high))


def _whole_power(base: Interval, exponent: float) -> Interval:
    if exponent < 0:
        return _whole_power((base if exponent % 2 else abs(base)).reciprocal(), -exponent)
    if exponent == 2:
        return base.squared()
    if exponent % 2 == 0:
        size = abs(base)
        y = _widened(size.low**exponent, size.high**exponent, POWER_ULPS, size.high > 0)
        return Interval(np.maximum(y.low, 0), y.high)
    y = _widened(power(base.low, exponent), power(base.high, exponent), POWER_ULPS, base.high > 0)
    return Interval(np.where(base.low < 0, np.minimum(y.low, -TINY), np.maximum(y.low, 0)), y.high)


def _where(condition: Interval, yes: Interval, no: Interval) -> Interval:
    return yes.where(condition.low > 0, no.where(condition.high <= 0, yes.hull(no)))


def _pick(condition: Interval, yes: Interval, no: Interval) -> Interval:
    return no.where(condition.high <= 0, yes.where(condition.low >= 0, yes.hull(no)))


def _kink(condition: Interval) -> Interval:
    high = np.where((condition.low < 0) & (condition.high > 0), np.inf, 0.0)
    return Interval(np.zeros_like(high), high)


_RULES: dict[str, Callable[..., Interval]] = {
    **{name: partial(_apply, primitive) for name, primitive in PRIMITIVES.items()},
    **{name: partial(Interval.around, value) for name, value in CONSTANTS.items()},
    "const": lambda value: Interval.of(value) if math.isfinite(value) else Interval.around(value),
    "about": lambda value: Interval.around(value.low),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "pow": _power,
    "max": lambda a, b: Interval(np.maximum(a.low, b.low), np.maximum(a.high, b.high)),
    "min": lambda a, b: Interval(np.minimum(a.low, b.low), np.minimum(a.high, b.high)),
    "atleast": lambda a, least: Interval(np.maximum(a.low, least.low), a.high),
    "where": _where,
    "pick": _pick,
    "kink": _kink,
    "rough": lambda steps: EVERYTHING.where(steps.low < steps.high, _ZERO),
}
