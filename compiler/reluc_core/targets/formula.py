"""A formula in x as a target."""

import math
from functools import lru_cache

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.proof.enclose import Jet, enclose, enclose_all
from reluc_core.proof.interval import Interval
from reluc_core.targets.calculus import derivative, expanded
from reluc_core.targets.enclosed import Enclosed, Tail
from reluc_core.targets.expr import Expr, X, constant
from reluc_core.targets.syntax import formula_text
from reluc_core.targets.values import evaluate_expr, filled, float_program


@lru_cache(maxsize=256)
def _with_derivatives(expr: Expr, unit: float = 1.0) -> tuple[Expr, Expr, Expr]:
    first = derivative(expanded(expr), {X: constant(unit)})
    return expanded(expr), first, derivative(first, {X: constant(unit)})


class Formula(Enclosed):
    def __init__(self, expr: Expr, label: str | None = None) -> None:
        self.kind = "formula"
        self.expr = expr
        self.label = formula_text(expr) if label is None else label

    def __call__(self, x: Floats) -> Floats:
        return evaluate_expr(self.expr, {"x": x})

    def derivatives(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        with np.errstate(all="ignore"):
            parts = float_program(*_with_derivatives(self.expr)).run({"x": x})
        value, first, second = (filled(part, [x]) for part in parts)
        return value, first, second

    def enclose_points(self, x: Floats, within: float = math.inf) -> Interval:
        return enclose(self.expr, {"x": Interval.of(x)})

    def jet(self, cells: Interval, unit: float = 1.0) -> Jet:
        value, first, second = enclose_all(_with_derivatives(self.expr, unit), {"x": cells})
        return Jet(value, first, second)

    def tail(self, direction: int, start: float) -> Tail | None:
        return None
