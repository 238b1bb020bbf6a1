"""A formula as a series, far along a tail or close beside a point."""

import operator
from collections.abc import Callable
from functools import partial, reduce

from flint import arb, arb_series

from reluc_core.proof.balls import Ball
from reluc_core.proof.series import (
    FLAT,
    LOG,
    UNIT,
    Scale,
    Series,
    Undecided,
    is_constant,
    peak,
    power_of_t,
    rate_of,
)
from reluc_core.targets.calculus import defined
from reluc_core.targets.expr import Expr, nodes

# The terms that can stand in an exponent, in the order of a scale's rates.
_EXPONENTS = (power_of_t(3), power_of_t(2), power_of_t(1), LOG)
# Any other exponential decay is bounded by this power of its exponent.
_DECAY_ORDER = 8
_MOST_FACTORS = 8


def expand(expr: Expr, x: Series) -> Series | None:
    """The formula's series, given that of x; None if there is none. Needs Arb at `PRECISION`."""
    known: dict[Expr, Series | None] = {}
    for node in nodes(defined(expr)):
        args = [known[arg] for arg in node.args]
        try:
            known[node] = _combined(node.op, args) if args else _leaf(node, x)
        except Undecided:
            known[node] = None
    return known[defined(expr)]


def _leaf(node: Expr, x: Series) -> Series:
    if node.op == "var":
        return x
    return x.term(arb.pi() if node.op == "pi" else arb.const_e() if node.op == "e" else node.value)


def _combined(op: str, args: list[Series | None]) -> Series | None:
    condition, *branches = args
    if condition is not None and op == "either":
        large, small = branches
        rises = condition.terms and condition.terms[0][1] > 0
        return (large or small) if rises else (small or large)
    if condition is not None and op in ("where", "pick") and condition.sign is not None:
        return branches[0] if condition.sign > 0 else branches[1]
    if condition is not None and op == "where" and not condition.terms[0][1].contains(0):
        return None  # it changes branch farther out, where it may jump
    return None if any(arg is None for arg in args) else _RULES[op](*args)


def _scaled(scale: Scale, factor: Ball | int) -> Scale:
    if isinstance(factor, int):
        return tuple(rate * factor for rate in scale)
    if factor.is_integer():
        return _scaled(scale, rate_of(factor))
    return tuple(rate and rate_of(rate * factor) for rate in scale)


def _factored(u: Series) -> tuple[Scale, Series]:
    """The leading scale of a positive sum, and the bounded sum that multiplies it."""
    if u.sign != 1:
        raise Undecided
    scale = u.terms[0][0]
    return scale, u * u.term(1, _scaled(scale, -1))


def _exp(u: Series) -> Series:
    large = u.part(FLAT.__lt__)
    plain = [(scale, c) for scale, c in large.terms if scale in _EXPONENTS and is_constant(c)]
    rest = large.part(lambda scale: scale not in dict(plain))
    if rest.terms and not all(c < 0 and scale < rest.terms[0][0] for scale, c in plain):
        return _decay(u)
    kept = Series(plain, u.length)
    rates = (rate_of(kept.coefficient(scale) * UNIT) for scale in _EXPONENTS)
    result = u.term(1, (*rates, 0)) * u.part(FLAT.__ge__).through(arb_series.exp)
    return result * _decay(rest) if rest.terms else result


def _decay(u: Series) -> Series:
    """A bound on exp(u), for u below -c*m: exp(-c*m) * m^n falls once c*m is past n."""
    scale, size = u.leading()
    rate, least = -size.upper(), (1 / peak(_scaled(scale, -1))).lower()
    if not rate * least >= _DECAY_ORDER:
        raise Undecided
    bound = (_DECAY_ORDER * least.log() - rate * least).exp()
    return u.term(bound.union(arb(0)), _scaled(scale, -_DECAY_ORDER))


def _log(u: Series) -> Series:
    (*rates, log_power), rest = _factored(u)
    if log_power:
        raise Undecided
    terms = [(scale, arb(rate) / UNIT) for scale, rate in zip(_EXPONENTS, rates, strict=True)]
    return Series(terms, u.length) + rest.through(arb_series.log)


def _power(u: Series, exponent: Series) -> Series:
    a = exponent.coefficient()
    if any(scale != FLAT for scale, _ in exponent.terms) or not is_constant(a):
        return _exp(exponent * _log(u))
    if a.is_integer() and 0 <= a <= _MOST_FACTORS:
        return reduce(operator.mul, [u] * rate_of(a), u.term(1))
    if a.is_integer() and u.sign == -1:
        return u.term((-1) ** a) * _power(-u, exponent)
    if u.sign == 0 and a > 0:
        return u
    scale, rest = _factored(u)
    return u.term(1, _scaled(scale, a)) * rest.through(partial(_binomial, a))


def _binomial(a: Ball, around: Ball) -> Ball:
    """The power as a series whose coefficients are exact wherever they can be."""
    coefficients = [around[0] ** a]
    for k in range(1, around.prec):
        coefficients.append(coefficients[-1] * (a - k + 1) / k / around[0])
    return arb_series(coefficients, prec=around.prec)


def _reciprocal(u: Series) -> Series:
    return _power(u, u.term(-1))


def _wave(function: Callable[[Ball], Ball], u: Series) -> Series:
    return u.term(arb(0, 1)) if u.grows else u.through(function)


def _atan(u: Series) -> Series:
    if not u.grows:
        return u.through(arb_series.atan)
    return -_reciprocal(u).through(arb_series.atan) + u.term(arb.pi() / 2 * (u.sign or 0))


def _erfc(u: Series) -> Series:
    if not u.grows:
        return u.through(arb_series.erfc)
    if u.sign == -1:
        return u.term(2) - _erfc(-u)
    # What the asymptotic series leaves out is a share, from 0 to 1, of its next term.
    inverse = _reciprocal(u)
    square, correction = inverse * inverse, u.term(arb(0.5, 0.5))
    for k in reversed(range(u.length)):
        correction = u.term(1) - u.term(k + 0.5) * square * correction
    return _exp(-(u * u)) * inverse * correction * u.term(arb.pi().rsqrt())


def _floor(u: Series) -> Series:
    whole = u.term(u.coefficient().mid().floor().mid())
    for candidate in (whole, whole - u.term(1)):
        excess = u - candidate
        if excess.sign in (0, 1) and (excess - u.term(1)).sign == -1:
            return candidate
    return u - u.term(arb(0.5, 0.5))


def _max(a: Series, b: Series) -> Series:
    sign = (a - b).sign
    return a.union(b) if sign is None else a if sign > 0 else b


_RULES: dict[str, Callable[..., Series]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **dict.fromkeys(("where", "pick"), lambda _, yes, no: yes.union(no)),
    "div": lambda a, b: a * _reciprocal(b),
    "pow": _power,
    "exp": _exp,
    "log": _log,
    "sin": partial(_wave, arb_series.sin),
    "cos": partial(_wave, arb_series.cos),
    "atan": _atan,
    "erfc": _erfc,
    "floor": _floor,
    "max": _max,
    "min": lambda a, b: -_max(-a, -b),
    "atleast": lambda value, _: value,
}
