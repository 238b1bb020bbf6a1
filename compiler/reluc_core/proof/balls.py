"""Expressions in Arb's ball arithmetic: slow, but of any precision and free of overflow."""

import math
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb, ctx

from reluc_core.arrays import Floats
from reluc_core.proof.interval import Interval
from reluc_core.targets.calculus import defined
from reluc_core.targets.expr import Expr
from reluc_core.targets.program import Program

Ball = Any

# The last outlasts the cancellation of the largest float64 down to the smallest.
_PRECISIONS = (128, 512, 2304)
_lock = threading.RLock()


@contextmanager
def working_precision(bits: int) -> Iterator[None]:
    """Arb's precision is one setting for the whole process, so threads take turns."""
    with _lock, ctx.workprec(bits):
        yield


def _where(condition: Ball, yes: Ball, no: Ball) -> Ball:
    if not condition.is_finite():
        return condition
    return yes if condition > 0 else no if condition <= 0 else yes.union(no)


_RULES: dict[str, Callable[..., Ball]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
    **{
        name: getattr(arb, name)
        for name in ("exp", "log", "sin", "cos", "atan", "erfc", "floor", "max", "min", "pi")
    },
    **dict.fromkeys(("where", "pick"), _where),
    **dict.fromkeys(("kink", "rough"), lambda _: arb(0)),
    "const": arb,
    "e": arb.const_e,
    "div": operator.truediv,
    "either": lambda side, large, small: large if side > 0 else small,
    "atleast": lambda value, _: value,
}


@lru_cache(maxsize=256)
def _program(expr: Expr, precision: int) -> Program[Ball]:
    return Program([defined(expr)], _RULES)


def ball_value(expr: Expr, x: Ball) -> Ball:
    """The value at Arb's current precision; not finite where there is none."""
    return _program(expr, ctx.prec).run({"x": x})[0]


def float_bounds(ball: Ball) -> tuple[float, float]:
    """The floats that enclose a ball."""
    if not ball.is_finite():
        return -math.inf, math.inf
    low, high = float(ball.lower()), float(ball.upper())
    return (
        low if ball >= low else math.nextafter(low, -math.inf),
        high if ball <= high else math.nextafter(high, math.inf),
    )


def sharp_points(expr: Expr, x: Floats, within: float) -> Interval:
    """Each value, to `within` or to the last few bits, as far as the highest precision allows."""
    ends = np.tile([-np.inf, np.inf], (len(x), 1))
    pending = np.arange(len(x))
    for precision in _PRECISIONS:
        with working_precision(precision):
            for k in pending:
                ends[k] = float_bounds(ball_value(expr, arb(float(x[k]))))
        pending = np.flatnonzero(Interval(*ends.T).wider_than(within))
    return Interval(*ends.T)
