"""A formula in x as a target."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.limits import MAX_SINGULARITIES
from reluc_core.proof.asymptotes import asymptote
from reluc_core.proof.cells import divisible
from reluc_core.proof.enclose import Jet, enclose, enclose_all
from reluc_core.proof.interval import UNDERFLOWED, Interval
from reluc_core.targets.calculus import expanded, with_derivatives
from reluc_core.targets.catalogue import PRIMITIVES
from reluc_core.targets.enclosed import Enclosed, Tail
from reluc_core.targets.expr import Expr, nodes
from reluc_core.targets.mending import Mender
from reluc_core.targets.syntax import formula_text
from reluc_core.targets.values import evaluate_expr, filled, float_program

# Past this size, terms that cancel take half of float64's digits with them.
_LARGE = 2.0**26
# Arb takes some microseconds an operation, so one call sends it no more points than this.
_MOST_SHARPENED = 10_000
_MOST_FAILED_MENDS = 4
_GOOD_ENOUGH = 1e-11  # a value this certain, as a share of itself, is left as float64 gave it
_ROUNDED_END = 4  # ulps


class Formula(Enclosed):
    """At a removable singularity, such as sin(x)/x has at 0, its value is the limit."""

    def __init__(self, expr: Expr, label: str | None = None) -> None:
        self.kind = "formula"
        self.expr = expr
        self.label = formula_text(expr) if label is None else label
        self._mender = Mender(expr)

    def __reduce__(self) -> tuple[Any, ...]:
        # With the nodes in order, pickling a long sum does not recurse.
        return _from_nodes, (nodes(self.expr), self.label)

    @property
    def own_domain(self) -> Domain | None:
        """The whole line, if there is a straight asymptote at each end."""
        return WHOLE_LINE if asymptote(self, -1) and asymptote(self, 1) else None

    def __call__(self, x: Floats) -> Floats:
        points = (given := np.asarray(x, dtype=np.float64)).ravel()
        try:
            with np.errstate(all="raise", under="ignore"):
                y = filled(float_program(expanded(self.expr)).run({"x": points})[0], [points])
            doubtful = np.abs(points) > _LARGE
        except FloatingPointError:
            y, doubtful = evaluate_expr(self.expr, {"x": points}), np.ones(len(points), bool)
        if doubtful.any():
            self._correct(points, y, np.flatnonzero(doubtful & np.isfinite(points)))
        for patch, inside in self._mender.covering(points):
            y[inside] = evaluate_expr(patch.expr, {"x": points[inside]})
        return y.reshape(given.shape)

    def _correct(self, x: Floats, y: Floats, doubtful: Indices) -> None:
        """Where overflow or cancellation has spoilt a value in `y`, patch it or put it right."""
        bounds = self.enclose_points(x[doubtful])
        doubt = np.where(bounds.wider_than(UNDERFLOWED, _GOOD_ENOUGH), bounds.width, 0.0)
        doubt[np.isnan(y[doubtful])] = np.inf
        doubtful = doubtful[np.argsort(-doubt, kind="stable")[: np.count_nonzero(doubt)]]
        if not len(doubtful):
            return
        for direction in (-1, 1):
            farthest = float(np.max(direction * x[doubtful]))
            if farthest > _LARGE or (farthest > 0 and self._mender.overflows(direction * farthest)):
                self._mender.mend_tail(direction)
        # Holes come first, and each may be mended; a few failures show that the rest are none.
        failures = 0
        places = x[self._mender.uncovered(x, doubtful)[:MAX_SINGULARITIES]]
        for place in dict.fromkeys(places.tolist()):
            failures += not self.mend(Domain(place, place))
            if failures == _MOST_FAILED_MENDS:
                break
        doubtful = self._mender.uncovered(x, doubtful)[:_MOST_SHARPENED]
        y[doubtful] = self._precise(x[doubtful], y[doubtful])

    def _precise(self, x: Floats, plain: Floats) -> Floats:
        """The values by Arb, or the best that can be said of the plain ones where it has none."""
        from reluc_core.proof.balls import sharp_points

        sharp, bounds = sharp_points(self.expr, x, UNDERFLOWED), self.enclose_points(x)
        with np.errstate(over="ignore"):
            step = _ROUNDED_END * np.spacing(x)
            before, after = (evaluate_expr(self.expr, {"x": x + s}) for s in (-step, step))
        # The end of a domain may be rounded to just past the formula's own: sqrt(2 - x^2) at √2.
        at_end = np.isnan(plain) & (np.isnan(before) != np.isnan(after)) & bounds.bounded
        plain = np.where(at_end, bounds.middle, plain)
        # A finite value with no bounds came by way of an infinity, as in 1/(1/0).
        plain[np.isfinite(plain) & ~bounds.bounded] = np.nan
        return np.where(sharp.wider_than(UNDERFLOWED), plain, sharp.middle)

    def derivatives(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        with np.errstate(all="ignore"):
            slopes = float_program(*with_derivatives(self.expr)[1:]).run({"x": x})
            value, first, second = self(x), filled(slopes[0], [x]), filled(slopes[1], [x]).copy()
            for patch, inside in self._mender.covering(x):
                program = float_program(*with_derivatives(patch.expr)[1:])
                first[inside], second[inside] = program.run({"x": x[inside]})
        return value, first, second

    def enclose_points(self, x: Floats, within: float = math.inf) -> Interval:
        points = Interval.of(x)
        values = enclose(self.expr, {"x": points})
        for patch, inside in self._mender.covering(points):
            near = enclose(patch.expr, {"x": points[inside]}) + Interval(-patch.blur, patch.blur)
            values = values.replaced(inside, near)
        if within < math.inf and len(wide := np.flatnonzero(values.wider_than(within))):
            from reluc_core.proof.balls import sharp_points

            wide = wide[np.argsort(-values.width[wide], kind="stable")[:_MOST_SHARPENED]]
            sharp = sharp_points(self.expr, x[wide], within)
            values = values.replaced(wide, sharp.meet(values[wide]))
        return values

    def jet(self, cells: Interval, unit: float = 1.0) -> Jet:
        parts = enclose_all(with_derivatives(self.expr, unit), {"x": cells})
        blur: Floats | float = 0.0
        for patch, inside in self._mender.covering(cells):
            near = enclose_all(with_derivatives(patch.expr, unit), {"x": cells[inside]})
            near[0] += Interval(-patch.blur, patch.blur)
            parts = [part.replaced(inside, new) for part, new in zip(parts, near, strict=True)]
            blur = np.full(len(cells.low), blur)
            blur[inside] = patch.blur
        if self._has_stairs:
            parts[0] = self._across_steps(cells, parts[0], parts[1])
        return Jet(parts[0], parts[1], parts[2], blur)

    @cached_property
    def _has_stairs(self) -> bool:
        ops = {node.op for node in nodes(self.expr)}
        return any(PRIMITIVES[op].shape == "stairs" for op in ops & PRIMITIVES.keys())

    def _across_steps(self, cells: Interval, values: Interval, slopes: Interval) -> Interval:
        """Between neighbouring floats lies no input; abs(x - round(x)) is continuous only so."""
        steps = np.flatnonzero(~divisible(cells.low, cells.high) & values.bounded & ~slopes.bounded)
        if not len(steps):
            return values
        left, right = (self.enclose_points(x[steps], UNDERFLOWED) for x in (cells.low, cells.high))
        return values.replaced(steps, left.hull(right).meet(values[steps]))

    def tail(self, direction: int, start: float) -> Tail | None:
        from reluc_core.proof.patches import formula_tail

        return formula_tail(self.expr, direction, start)

    @property
    def seams(self) -> Floats:
        return self._mender.seams

    def mend(self, stretch: Domain) -> bool:
        return self._mender.mend(stretch)

    def mend_ends(self, domain: Domain) -> None:
        self._mender.mend_ends(domain)


def _from_nodes(order: list[Expr], label: str) -> Formula:
    return Formula(order[-1], label)
